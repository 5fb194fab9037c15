"""Stream the small elements of a large XML file, within the limits on size and with no custom entities."""

import re
from collections.abc import Collection, Iterable, Iterator, Set
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ...corpora.file_kinds import HEAD_BYTES, unreadable_as_text
from ...corpora.opening import MAX_LINE_BYTES, first_text, open_bytes
from ...errors import UsageError

MAX_UNIT_CHARACTERS, MAX_DEPTH = 10_000_000, 100
_ELEMENT_COST = 50  # In characters, so that empty elements count too.
_CHUNK_BYTES = 2**16
# The content of these is the original document's formatting.
_INLINE_CODES = {"bpt", "ept", "it", "ph", "ut"}
_SPACES = re.compile(r"[ \t\r\n]+")

# The attributes of an element's ancestors, the nearest winning, and the element.
Unit = tuple[dict[str, str], Element]


def root_name(path: Path) -> str | None:
    start = re.search(r"<(?:[\w.-]+:)?([a-zA-Z][\w.-]*)", re.sub(r"(?s)<!--.*?(-->|$)", "", first_text(path)))
    return start[1].lower() if start else None


def read_units(
    path: Path, names: Set[str], ignored: Collection[str] = (), chunks: Iterable[str | bytes] | None = None
) -> Iterator[Unit]:
    """Each element with one of the names, less its `ignored` descendants. `chunks` replaces the file's content."""
    return _UnitParser(path, names, ignored).parse(_chunks(path) if chunks is None else chunks)


def sentence(element: Element, path: Path) -> str:
    """The element's text on one line. Inline codes go, and the text around them stays."""

    def text(node: Element) -> str:
        if node.tag in _INLINE_CODES or node.get("mtype") == "x-sdl-deleted":
            return ""
        return (node.text or "") + "".join(text(child) + (child.tail or "") for child in node)

    if len(whole := text(element)) > MAX_LINE_BYTES:
        raise UsageError(f"{path}: a segment is longer than the limit of {MAX_LINE_BYTES:,} characters.")
    return _SPACES.sub(" ", whole)


def _chunks(path: Path) -> Iterator[bytes]:
    with open_bytes(path) as file:
        if (kind := unreadable_as_text(file.peek(HEAD_BYTES))) and not kind.startswith("UTF-16"):
            raise UsageError(f"{path} is {kind}.")
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")


class _UnitParser:
    def __init__(self, path: Path, names: Set[str], ignored: Collection[str]) -> None:
        self.path, self.names, self.ignored, self.parser = path, names, ignored, expat.ParserCreate()
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.CharacterDataHandler, self.parser.buffer_text = self._text, True
        self.parser.EntityDeclHandler = self.parser.SkippedEntityHandler = self._refuse_entity
        self.ancestors: list[dict[str, str]] = [{}]
        self.builder = TreeBuilder()
        self.unit_depth = self.ignored_depth = self.size = 0
        self.done: list[Unit] = []

    def parse(self, chunks: Iterable[str | bytes]) -> Iterator[Unit]:
        fed = 0
        chunk: str | bytes = b""
        try:
            for chunk in chunks:
                self.parser.Parse(chunk)
                fed += len(chunk)
                # The parser holds a tag or a comment until it ends.
                if fed - self.parser.CurrentByteIndex > 2 * MAX_LINE_BYTES + _CHUNK_BYTES:
                    raise self._error(f"a tag or a comment is longer than the limit of {2 * MAX_LINE_BYTES:,} bytes")
                yield from self.done
                self.done.clear()
            self.parser.Parse(b"", True)
        except expat.ExpatError as error:
            at = self.parser.ErrorByteIndex - fed
            is_nul = isinstance(chunk, bytes) and at >= 0 and chunk[at : at + 1] == b"\0"
            problem = "holds a NUL byte" if is_nul else f"malformed XML ({expat.ErrorString(error.code)})"
            raise self._error(problem) from None
        except UsageError:
            raise
        except (ValueError, LookupError) as error:  # An encoding that the parser does not have.
            raise self._error(f"{error}. Export the file as UTF-8 or UTF-16") from None
        yield from self.done

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        name = name.rpartition(":")[2]
        if len(self.ancestors) + self.unit_depth + self.ignored_depth > MAX_DEPTH:
            raise self._error(f"elements are nested deeper than the limit of {MAX_DEPTH}")
        if self.ignored_depth or name in self.ignored:
            self.ignored_depth += 1
        elif self.unit_depth or name in self.names:
            self.unit_depth += 1
            self.builder.start(name, attributes)
            self._grow(_ELEMENT_COST * (1 + len(attributes)) + sum(map(len, attributes.values())))
        else:
            self.ancestors.append(self.ancestors[-1] | attributes)

    def _end(self, name: str) -> None:
        if self.ignored_depth:
            self.ignored_depth -= 1
        elif self.unit_depth:
            self.unit_depth -= 1
            element = self.builder.end(name.rpartition(":")[2])
            if not self.unit_depth:
                self.done.append((self.ancestors[-1], element))
                self.builder, self.size = TreeBuilder(), 0
        else:
            self.ancestors.pop()

    def _text(self, text: str) -> None:
        if self.unit_depth and not self.ignored_depth:
            self.builder.data(text)
            self._grow(len(text))

    def _grow(self, size: int) -> None:
        self.size += size
        if self.size > MAX_UNIT_CHARACTERS:
            raise self._error(f"a unit is longer than the limit of {MAX_UNIT_CHARACTERS:,} characters")

    def _refuse_entity(self, name: str, *_: object) -> None:
        raise self._error(f"the custom entity {name!r} is not expanded. Write its text out")

    def _error(self, problem: str) -> UsageError:
        return UsageError(f"{self.path}, line {self.parser.CurrentLineNumber}: {problem}.")
