"""Fix the translation of terms, or leave them alone."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from unicodedata import normalize

from ....errors import UsageError
from ..formats.columns import Columns, MissingColumn, Pair
from ..formats.readers import PairFile
from ..languages import is_known_language
from .protected import TOKEN

_MOST_TOKENS = 50
_ENTRIES = ""  # The key of a node's own terms. No token is empty.


class Glossary:
    """A term in lower case matches in any case. One with a capital matches as it is spelt, or in capitals."""

    def __init__(self, entries: Iterable[tuple[str, str]] = (), name: str = "The glossary") -> None:
        self._tree: dict[str, Any] = {}
        for number, (term, translation) in enumerate(entries, 1):
            if not (tokens := TOKEN.findall(term)):
                continue
            if len(tokens) > _MOST_TOKENS:
                raise UsageError(f"{name}, entry {number}: a term may have {_MOST_TOKENS} words, not {len(tokens)}.")
            node, wanted = self._tree, " ".join(translation.split())
            for token in tokens:
                node = node.setdefault(_folded(token), {})
            first, earlier = node.setdefault(_ENTRIES, {}).setdefault(
                normalize("NFC", " ".join(tokens)), (number, wanted)
            )
            if (earlier or term.strip()) != (wanted or term.strip()):
                raise UsageError(
                    f"{name} gives {term.strip()!r} two translations: {earlier!r} in entry {first}, "
                    f"and {wanted!r} in entry {number}."
                )

    @classmethod
    def load(
        cls, given: str | os.PathLike[str] | Mapping[str, str], source: str | None, target: str | None
    ) -> "Glossary":
        """A file's columns are named for the languages or their roles. With no header, the terms come first."""
        if isinstance(given, Mapping):
            return cls((str(term), str(translation or "")) for term, translation in given.items())
        if not (path := Path(given).expanduser()).is_file():
            raise UsageError(f"Cannot read the glossary {path}: there is no such file.")
        entries = _read_entries(path, (source or "source", target or "target"))
        if not any(term.strip() for term, _ in entries):
            raise UsageError(f"The glossary {path} holds no term.")
        return cls(entries, str(path))

    def apply(self, line: str, hide: Callable[[str], str]) -> str:
        """Put what `hide` makes of its translation in the place of each term. Of two that overlap, the longer wins."""
        if not self._tree:
            return line
        parts = [*line]
        for start, end, translation in sorted(self._matches(line), key=lambda match: match[0] - match[1]):
            if parts[start:end] == [*line[start:end]]:
                parts[start:end] = [hide(translation or line[start:end]), *[""] * (end - start - 1)]
        return "".join(parts)

    def _matches(self, line: str) -> Iterator[tuple[int, int, str]]:
        found = [*TOKEN.finditer(line)]
        folded = [_folded(token[0]) for token in found]
        for first in range(len(found)):
            node, last = self._tree, first
            while last < len(found) and (node := node.get(folded[last], {})):
                last += 1
                if terms := node.get(_ENTRIES):
                    written = normalize("NFC", " ".join(token[0] for token in found[first:last]))
                    fitting = (written, written.lower(), *(terms if written.isupper() else ()))
                    if entry := next(filter(None, map(terms.get, fitting)), None):
                        yield found[first].start(), found[last - 1].end(), entry[1]


def _folded(token: str) -> str:
    return normalize("NFC", token).casefold()


def _read_entries(path: Path, languages: Pair) -> list[Pair]:
    for names in ((None, None), ("source", "target"), ("term", "translation")):
        with suppress(MissingColumn):
            return [*PairFile(path).pairs(Columns(languages, names, pads_rows=True))]
    entries = [*PairFile(path).pairs(Columns(languages, ("1", "2"), pads_rows=True))]
    if entries and all(len(cell) == 2 and is_known_language(cell) for cell in entries[0]):
        raise UsageError(f"{path} is for {' and '.join(entries[0])}, and not for {' and '.join(languages)}.")
    return entries
