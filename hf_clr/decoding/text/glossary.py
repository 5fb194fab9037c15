"""Fix the translation of terms, or leave them alone."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unicodedata import normalize

import regex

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
        # A trie of case-folded tokens. Under `_ENTRIES`, a node maps each spelling to its entry's number and text.
        self._tree: dict[str, Any] = {}
        for number, (term, translation) in enumerate(entries, 1):
            tokens = TOKEN.findall(term)
            if not tokens:
                continue
            if len(tokens) > _MOST_TOKENS:
                raise UsageError(f"{name}, entry {number}: a term may have {_MOST_TOKENS} words, not {len(tokens)}.")
            node = self._tree
            for token in tokens:
                node = node.setdefault(_folded(token), {})
            spellings = node.setdefault(_ENTRIES, {})
            spelling = normalize("NFC", " ".join(tokens))
            wanted = one_line(translation).strip()
            first, earlier = spellings.setdefault(spelling, (number, wanted))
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
        # The readers are slow to import, and most translators have no glossary.
        from ...corpora.formats.columns import Columns
        from ...corpora.formats.readers import PairFile

        path = Path(given).expanduser()
        if not path.is_file():
            raise UsageError(f"Cannot read the glossary {path}: there is no such file.")
        columns = Columns((source or "source", target or "target"), is_glossary=True)
        entries = list(PairFile(path).pairs(columns))
        if not any(term.strip() for term, _ in entries):
            raise UsageError(f"The glossary {path} holds no term.")
        lone = sum(1 for term, translation in entries if translation.strip() and not term.strip())
        if lone:
            columns.note(path, f"passed over {lone:,} translations that have no term")
        for note in columns.notes:
            logger.warning(note)
        return cls(entries, str(path), source)

    def apply(self, line: str, hide: Callable[[str], str]) -> str:
        """Replace each term by `hide(translation)`. Of two terms that overlap, the longer wins."""
        if not self._tree:
            return line
        parts = list(line)
        longest_first = sorted(self._matches(line), key=lambda match: match[0] - match[1])
        for start, end, translation in longest_first:
            is_untouched = parts[start:end] == list(line[start:end])
            if is_untouched:
                # The list keeps its length, so that the other matches' offsets stay right.
                parts[start:end] = [""] * (end - start)
                parts[start] = hide(translation or line[start:end])
        return "".join(parts)

    def _matches(self, line: str) -> Iterator[tuple[int, int, str]]:
        """Yield the start, the end and the translation of each term in a line."""
        found = list(TOKEN.finditer(line))
        folded = [_folded(token[0]) for token in found]
        for first in range(len(found)):
            node = self._tree
            for last in range(first, len(found)):
                node = node.get(folded[last], {})
                if not node:
                    break
                if _ENTRIES not in node:
                    continue
                written = normalize("NFC", " ".join(token[0] for token in found[first : last + 1]))
                translation = _translation_of(written, node[_ENTRIES])
                if translation is None:
                    continue
                start = found[first].start()
                end = found[last].end()
                if not translation or self._is_whole(line, start, end):
                    yield start, end, translation

    def _is_whole(self, line: str, start: int, end: int) -> bool:
        """Return whether this range of the line is whole words, and not a part of a compound."""
        before = _JOINT.match(line, start - 1) if start else None
        is_after_article = before and self._elides and before[0] in "'’"
        return not _JOINT.match(line, end) and (not before or bool(is_after_article))


def _translation_of(written: str, spellings: Mapping[str, tuple[int, str]]) -> str | None:
    """Return the translation of the first spelling whose case fits the term as it is written, if one does."""
    fitting = [written, written.lower()]
    if written.isupper():
        fitting.extend(spellings)
    for spelling in fitting:
        if spelling in spellings:
            _, translation = spellings[spelling]
            return translation
    return None


def _folded(token: str) -> str:
    return normalize("NFC", token).casefold()
