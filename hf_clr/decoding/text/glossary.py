"""Fix the translation of terms, or leave them alone."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unicodedata import normalize

import regex

from ...corpora.formats.columns import Columns
from ...corpora.formats.readers import PairFile
from ...data.languages import UNSPACED, standard_language
from ...data.lines import one_line
from ...errors import UsageError
from .protected import TOKEN

logger = logging.getLogger(__name__)

_MOST_TOKENS = 50
_ENTRIES = ""  # The key of a node's own terms. No token is empty.
# A mark between two letters makes one word of them, as in can't, e-mail and invoice.pdf.
_LETTER = rf"[^\W{UNSPACED}]"
_JOINT = regex.compile(rf"(?<={_LETTER})['’.@\u00ad\u2010\u2011-](?={_LETTER})")
# These languages join an article to the next word, as in l'écran.
_ELIDING_LANGUAGES = ("fr", "it", "ca", "oc", "co", "rm", "mt", "ga", "gd", "lb")


class Glossary:
    """Terms, which match whole words, and their translations.

    A term in lower case matches in any case. One with a capital matches as it is spelt, or in capitals. A term with no
    translation changes nothing, and so is kept in a compound too, as in Acme's. `language` is that of the terms.
    """

    def __init__(
        self, entries: Iterable[tuple[str, str]] = (), name: str = "The glossary", language: str | None = None
    ) -> None:
        self._elides = standard_language(language or "") in _ELIDING_LANGUAGES
        self._tree: dict[str, Any] = {}
        for number, (term, translation) in enumerate(entries, 1):
            if not (tokens := TOKEN.findall(term)):
                continue
            if len(tokens) > _MOST_TOKENS:
                raise UsageError(f"{name}, entry {number}: a term may have {_MOST_TOKENS} words, not {len(tokens)}.")
            node = self._tree
            wanted = one_line(translation).strip()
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
        """Read a dict, or any file that a corpus may be. In two columns with no header, the terms come first."""
        if isinstance(given, Mapping):
            return cls(((str(term), str(translation or "")) for term, translation in given.items()), language=source)
        if not (path := Path(given).expanduser()).is_file():
            raise UsageError(f"Cannot read the glossary {path}: there is no such file.")
        columns = Columns((source or "source", target or "target"), is_glossary=True)
        entries = [*PairFile(path).pairs(columns)]
        if not any(term.strip() for term, _ in entries):
            raise UsageError(f"The glossary {path} holds no term.")
        if lone := sum(bool(translation.strip()) for term, translation in entries if not term.strip()):
            columns.note(path, f"passed over {lone:,} translations that have no term")
        for note in columns.notes:
            logger.warning(note)
        return cls(entries, str(path), source)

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
            node = self._tree
            last = first
            while last < len(found) and (node := node.get(folded[last], {})):
                last += 1
                if terms := node.get(_ENTRIES):
                    written = normalize("NFC", " ".join(token[0] for token in found[first:last]))
                    fitting = (written, written.lower(), *(terms if written.isupper() else ()))
                    if entry := next(filter(None, map(terms.get, fitting)), None):
                        start = found[first].start()
                        end = found[last - 1].end()
                        if not entry[1] or self._is_whole(line, start, end):
                            yield start, end, entry[1]

    def _is_whole(self, line: str, start: int, end: int) -> bool:
        before = _JOINT.match(line, start - 1) if start else None
        is_after_article = before and self._elides and before[0] in "'’"
        return not _JOINT.match(line, end) and (not before or bool(is_after_article))


def _folded(token: str) -> str:
    return normalize("NFC", token).casefold()
