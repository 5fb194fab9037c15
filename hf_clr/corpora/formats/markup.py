"""Sentences in markup: XML read a unit at a time, IWSLT's tagged text and WMT's SGM."""

import html
import re
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from pathlib import Path
from typing import TypeAlias

import regex
from lxml import etree

from ...data.file_kinds import HEAD_BYTES, unreadable_as_text
from ...data.languages import UNSPACED
from ...data.lines import one_line, read_lines, too_long
from ...data.opening import MAX_LINE_BYTES, first_text, open_bytes
from ...errors import UsageError, first_line
from .control_characters import ControlFilter

MAX_UNIT_BYTES = 10_000_000
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_CHUNK_BYTES = 2**16
# The content of these is the original document's formatting.
_INLINE_CODES = {"bpt", "ept", "it", "ph", "ut"}
# These stand for something between two pieces of text, where the others enclose text.
_STANDALONE_CODES = {"ph", "x", "cp"}
# A line break or a tab, as TMX and XLIFF name it, or as HTML, OOXML, RTF and a program's source write it.
_BREAK_TYPES = {"lb", "pb", "cb", "xlf:lb", "xlf:pb", "x-lb", "x-br", "x-tab"}
_BREAK_CODE = re.compile(r"(?i)</?(w:)?(br|cr|tab|p|div|li|td|th|tr|h\d)\b|\\(line|par|tab|[nrt])\b")
_FORMATTING_CODE = re.compile(r"<|\\|&shy;|\xad")
_GAP = "\0"  # No XML holds it.
_GAP_BETWEEN_WORDS = regex.compile(rf"(?V1)(?<=[[\w.,;:!?…%”»)\]]--[{UNSPACED}]])\0++(?=[[\w(„¿¡]--[{UNSPACED}]])")

Element: TypeAlias = etree.ElementBase
# The attributes of an element's ancestors, the nearest winning, and the element.
Unit = tuple[dict[str, str], Element]

_TALK_TAG = re.compile(r"\s*</?(url|keywords|speaker|talkid|title|description|reviewer|translator|doc|transcript)\b")
_SGM_SEGMENT = re.compile(r"<seg\b[^>]*>(.*?)</seg>", re.IGNORECASE)
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")


def root_name(path: Path) -> str | None:
    """Return the name of a file's root element, in lower case and without a namespace prefix."""
    without_comments = re.sub(r"(?s)<!--.*?(-->|$)", "", first_text(path))
    start = re.search(r"<(?:[\w.-]+:)?([a-zA-Z][\w.-]*)", without_comments)
    return start[1].lower() if start else None


def read_units(
    path: Path,
    names: Set[str],
    ignored: Collection[str] = (),
    text: Iterable[str] | None = None,
    note: Callable[[Path, str], None] | None = None,
) -> Iterator[Unit]:
    """Yield each element that has one of the names, less its `ignored` descendants.

    `text` replaces the file's content, and `note` is told of the control characters that had to go.
    """
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{name}" for name in names],
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    pending = 0
    controls = ControlFilter()
    try:
        chunks = _chunks(path) if text is None else (line.encode() for line in text)
        for chunk in controls.filtered(chunks):
            parser.feed(chunk)
            pending += len(chunk)
            if pending > MAX_UNIT_BYTES:
                raise UsageError(f"{path}: a unit is longer than the limit of {MAX_UNIT_BYTES:,} bytes.")
            for _, element in parser.read_events():
                yield _as_unit(element, path, ignored)
                pending = 0
                _forget(element)
        parser.close()
    except UnicodeError:
        raise UsageError(f"{path} begins as UTF-16 does, but is damaged or cut short.") from None
    except etree.XMLSyntaxError as error:
        problem = first_line(error).partition(", line")[0]
        if "XML_PARSE_HUGE" in problem:  # libxml2 advises lifting its limits.
            raise UsageError(f"{path}, line {error.lineno}: past the limit ({problem.rpartition(',')[0]}).") from None
        raise UsageError(f"{path}, line {error.lineno}: malformed XML ({problem}).") from None
    if controls.count and note:
        note(path, f"took out {controls.count:,} control characters, which XML does not allow")


def _as_unit(element: Element, path: Path, ignored: Collection[str]) -> Unit:
    for node in element.iter():
        if node.tag is etree.Entity:
            raise UsageError(
                f"{path}, line {element.sourceline}: the custom entity {node.name!r} is not expanded. Spell it out."
            )
        node.tag = node.tag.rpartition("}")[2]
    etree.strip_elements(element, *ignored, with_tail=False)
    inherited = ChainMap(*(ancestor.attrib for ancestor in element.iterancestors()))
    return dict(inherited), element


def _forget(element: Element) -> None:
    """Drop all that has been read, so that memory does not grow with the file."""
    element.clear()
    for node in (element, *element.iterancestors()):
        while node.getparent() is not None and node.getprevious() is not None:
            del node.getparent()[0]


def sentence(element: Element, path: Path) -> str:
    """Return the element's text on one line. Inline codes go, and two words that one of them parted stay apart."""
    whole = _text(element)
    if len(whole.encode()) > MAX_LINE_BYTES:
        raise too_long(f"{path}, the segment at line {element.sourceline}")
    if _GAP in whole:
        whole = _GAP_BETWEEN_WORDS.sub(" ", whole).replace(_GAP, "")
    return one_line(whole)


def _text(node: Element) -> str:
    if node.get("mtype") == "x-sdl-deleted":
        return ""
    if node.tag in _INLINE_CODES or node.tag in _STANDALONE_CODES:
        return _left_by(node)
    return (node.text or "") + "".join(_text(child) + (child.tail or "") for child in node)


def _left_by(code: Element) -> str:
    """Return what an inline code leaves in the text.

    A break leaves a space, and formatting leaves nothing. Any other code that stands alone leaves a gap.
    """
    content = "".join(code.itertext()) or code.get("equiv-text") or code.get("equiv") or ""
    is_break = any(code.get(name) in _BREAK_TYPES for name in ("type", "ctype", "subType"))
    if is_break or content.isspace() or _BREAK_CODE.search(content):
        return " "
    return _GAP if code.tag in _STANDALONE_CODES and not _FORMATTING_CODE.match(content) else ""


def _chunks(path: Path) -> Iterator[bytes]:
    with open_bytes(path) as file:
        kind = unreadable_as_text(file.peek(HEAD_BYTES))
        if kind and not kind.startswith("UTF-16"):
            raise UsageError(f"{path} is {kind}.")
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")


def read_talks(path: Path) -> Iterator[str]:
    """Yield the sentences of an IWSLT `train.tags` file."""
    return (line for line in read_lines(path) if not _TALK_TAG.match(line))


def read_sgm(path: Path) -> Iterator[str]:
    """Yield the sentences of WMT's SGM, which has a segment a line and is not well-formed XML."""
    for number, line in enumerate(read_lines(path), 1):
        opened = line.lower().count("<seg")
        closed = line.lower().count("</seg>")
        if opened > closed:
            raise _unclosed_segment(path, number)
        segments = _SGM_SEGMENT.findall(line)
        if len(segments) != opened:
            raise _unclosed_segment(path, number)
        for segment in segments:
            yield _ENTITY.sub(lambda entity: html.unescape(entity[0]), segment)


def _unclosed_segment(path: Path, number: int) -> UsageError:
    return UsageError(f"{path}, line {number}: a <seg> is not closed on its line.")


def read_xml(path: Path) -> Iterator[str]:
    # Some of IWSLT's releases leave ampersands unescaped.
    lines = (_BARE_AMPERSAND.sub("&amp;", line) for line in read_lines(path, keep_ends=True))
    return (sentence(segment, path) for _, segment in read_units(path, {"seg"}, text=lines))
