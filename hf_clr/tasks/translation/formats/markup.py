"""Sentences in markup: XML read a unit at a time, IWSLT's tagged text and WMT's SGM."""

import html
import re
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Set
from pathlib import Path
from typing import TypeAlias

from lxml import etree

from ....data.file_kinds import HEAD_BYTES, unreadable_as_text
from ....data.lines import read_lines
from ....data.opening import MAX_LINE_BYTES, first_text, open_bytes
from ....errors import UsageError, first_line

MAX_UNIT_BYTES = 10_000_000
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_CHUNK_BYTES = 2**16
# The content of these is the original document's formatting.
_INLINE_CODES = {"bpt", "ept", "it", "ph", "ut"}
_SPACES = re.compile(r"[ \t\r\n]+")

Element: TypeAlias = etree.ElementBase
# The attributes of an element's ancestors, the nearest winning, and the element.
Unit = tuple[dict[str, str], Element]

_TALK_TAG = re.compile(r"\s*</?(url|keywords|speaker|talkid|title|description|reviewer|translator|doc|transcript)\b")
_SGM_SEGMENT = re.compile(r"<seg\b[^>]*>(.*?)</seg>", re.IGNORECASE)
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")


def root_name(path: Path) -> str | None:
    start = re.search(r"<(?:[\w.-]+:)?([a-zA-Z][\w.-]*)", re.sub(r"(?s)<!--.*?(-->|$)", "", first_text(path)))
    return start[1].lower() if start else None


def read_units(
    path: Path, names: Set[str], ignored: Collection[str] = (), text: Iterable[str] | None = None
) -> Iterator[Unit]:
    """Each element with one of the names, less its `ignored` descendants. `text` replaces the file's content."""
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{name}" for name in names],
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    pending = 0
    try:
        for chunk in _chunks(path) if text is None else (line.encode() for line in text):
            parser.feed(chunk)
            if (pending := pending + len(chunk)) > MAX_UNIT_BYTES:
                raise UsageError(f"{path}: a unit is longer than the limit of {MAX_UNIT_BYTES:,} bytes.")
            for _, element in parser.read_events():
                yield _as_unit(element, path, ignored)
                pending = 0
                _forget(element)
        parser.close()
    except etree.XMLSyntaxError as error:
        problem = first_line(error).partition(", line")[0]
        if "XML_PARSE_HUGE" in problem:  # libxml2 advises lifting its limits.
            raise UsageError(f"{path}, line {error.lineno}: past the limit ({problem.rpartition(',')[0]}).") from None
        raise UsageError(f"{path}, line {error.lineno}: malformed XML ({problem}).") from None


def _as_unit(element: Element, path: Path, ignored: Collection[str]) -> Unit:
    for node in element.iter():
        if node.tag is etree.Entity:
            raise UsageError(
                f"{path}, line {element.sourceline}: the custom entity {node.name!r} is not expanded. Spell it out."
            )
        node.tag = node.tag.rpartition("}")[2]
    etree.strip_elements(element, *ignored, with_tail=False)
    return dict(ChainMap(*(ancestor.attrib for ancestor in element.iterancestors()))), element


def _forget(element: Element) -> None:
    """Drop all that has been read, so that memory does not grow with the file."""
    element.clear()
    for node in (element, *element.iterancestors()):
        while node.getparent() is not None and node.getprevious() is not None:
            del node.getparent()[0]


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


def read_talks(path: Path) -> Iterator[str]:
    """The sentences of an IWSLT `train.tags` file."""
    return (line for line in read_lines(path) if not _TALK_TAG.match(line))


def read_sgm(path: Path) -> Iterator[str]:
    """WMT's SGM has a segment a line, and is not well-formed XML."""
    for number, line in enumerate(read_lines(path), 1):
        opened, closed = line.lower().count("<seg"), line.lower().count("</seg>")
        if opened > closed or len(segments := _SGM_SEGMENT.findall(line)) != opened:
            raise UsageError(f"{path}, line {number}: a <seg> is not closed on its line.")
        for segment in segments:
            yield _ENTITY.sub(lambda entity: html.unescape(entity[0]), segment)


def read_xml(path: Path) -> Iterator[str]:
    # Some of IWSLT's releases leave ampersands unescaped.
    lines = (_BARE_AMPERSAND.sub("&amp;", line) for line in read_lines(path, keep_ends=True))
    return (sentence(segment, path) for _, segment in read_units(path, {"seg"}, text=lines))
