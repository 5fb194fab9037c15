"""IWSLT's tagged text and XML, WMT's SGM, and TMX."""

import html
import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.parsers import expat

from ...corpora.lines import MAX_LINE_BYTES, open_bytes, read_lines
from ...errors import UsageError
from .languages import match_language

logger = logging.getLogger(__name__)

_TALK_TAG = re.compile(r"\s*</?(url|keywords|speaker|talkid|title|description|reviewer|translator|doc|transcript)\b")
_SGM_SEGMENT = re.compile(r"<seg\b[^>]*>(.*?)</seg>", re.IGNORECASE)
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")
# TMX elements whose content is the original document's formatting.
_INLINE_CODES = {"bpt", "ept", "it", "ph", "ut"}
_CHUNK_BYTES = 2**16


def read_talks(path: Path) -> Iterator[str]:
    """The sentences of an IWSLT `train.tags` file."""
    return (line for line in read_lines(path) if not _TALK_TAG.match(line))


def read_sgm(path: Path) -> Iterator[str]:
    """WMT's SGM has a segment a line, and is not well-formed XML."""
    for number, line in enumerate(read_lines(path), 1):
        segments = _SGM_SEGMENT.findall(line)
        if len(segments) != line.lower().count("<seg"):
            raise UsageError(f"{path}, line {number}: a <seg> is not closed on its line.")
        for segment in segments:
            yield _ENTITY.sub(lambda entity: html.unescape(entity[0]), segment)


def read_xml(path: Path) -> Iterator[str]:
    # Some of IWSLT's releases leave ampersands unescaped.
    lines = (_BARE_AMPERSAND.sub("&amp;", line) for line in read_lines(path, keep_ends=True))
    return (text for _, _, text in _Segments(path).parse(lines))


def read_tmx(path: Path, languages: tuple[str, str]) -> Iterator[tuple[str, str]]:
    found = {language for unit in _tmx_units(path) for language in unit}
    sides = [match_language(language, found, path) for language in languages]
    for language, codes in zip(languages, sides, strict=True):
        if not codes:
            raise UsageError(f"{path} has no {language!r}. Its languages are: {', '.join(sorted(found)) or 'none'}.")
    if set(sides[0]) & set(sides[1]):  # As for pt against pt-BR.
        sides = [codes[:1] for codes in sides]
    lacking = 0
    for unit in _tmx_units(path):
        source, target = (next((unit[code] for code in codes if code in unit), None) for codes in sides)
        if source is None or target is None:
            lacking += 1
        else:
            yield source, target
    if lacking:
        logger.warning("%s: passed over %d units that lack one of the two languages.", path, lacking)


def _tmx_units(path: Path) -> Iterator[dict[str, str]]:
    unit: dict[str, str] = {}
    current = 0
    with open_bytes(path) as file:
        for number, language, text in _Segments(path).parse(iter(lambda: file.read(_CHUNK_BYTES), b"")):
            if number != current and unit:
                yield unit
                unit = {}
            current = number
            unit.setdefault(language, text)
    if unit:
        yield unit


class _Segments:
    """Streams the text of each <seg>, with the number of its <tu> and the language of its <tuv>."""

    def __init__(self, path: Path) -> None:
        self.path, self.parser = path, expat.ParserCreate()
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.CharacterDataHandler = self._text
        self.parser.EntityDeclHandler = self.parser.SkippedEntityHandler = self._refuse_entity
        self.unit, self.language, self.code_depth, self.size = 0, "", 0, 0
        self.parts: list[str] | None = None
        self.done: list[tuple[int, str, str]] = []

    def parse(self, chunks: Iterable[str | bytes]) -> Iterator[tuple[int, str, str]]:
        try:
            for chunk in chunks:
                self.parser.Parse(chunk)
                yield from self.done
                self.done.clear()
            self.parser.Parse(b"", True)
        except expat.ExpatError as error:
            raise self._error(f"malformed XML ({expat.ErrorString(error.code)})") from None
        except UsageError:
            raise
        except (ValueError, LookupError) as error:  # An encoding that the parser does not have.
            raise self._error(f"{error}. Export the file as UTF-8 or UTF-16") from None
        yield from self.done

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if name == "tu":
            self.unit += 1
        elif name == "tuv":
            self.language = attributes.get("xml:lang", attributes.get("lang", ""))
        elif name == "seg":
            self.parts, self.size = [], 0
        self.code_depth += name in _INLINE_CODES

    def _end(self, name: str) -> None:
        self.code_depth -= name in _INLINE_CODES
        if name == "seg" and self.parts is not None:
            self.done.append((self.unit, self.language, re.sub(r"[ \t\r\n]+", " ", "".join(self.parts))))
            self.parts = None

    def _text(self, text: str) -> None:
        if self.parts is not None and not self.code_depth:
            self.parts.append(text)
            self.size += len(text)
            if self.size > MAX_LINE_BYTES:
                raise self._error(f"a segment is longer than the limit of {MAX_LINE_BYTES:,} characters")

    def _refuse_entity(self, name: str, *_: object) -> None:
        raise self._error(f"the custom entity {name!r} is not expanded. Write its text out")

    def _error(self, problem: str) -> UsageError:
        return UsageError(f"{self.path}, line {self.parser.CurrentLineNumber}: {problem}.")
