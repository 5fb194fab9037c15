"""One language's sentences in markup: IWSLT's tagged text and XML, and WMT's SGM."""

import html
import re
from collections.abc import Iterator
from pathlib import Path

from ...corpora.lines import read_lines
from ...errors import UsageError
from .xml_units import read_units, sentence

_TALK_TAG = re.compile(r"\s*</?(url|keywords|speaker|talkid|title|description|reviewer|translator|doc|transcript)\b")
_SGM_SEGMENT = re.compile(r"<seg\b[^>]*>(.*?)</seg>", re.IGNORECASE)
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")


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
    return (sentence(segment, path) for _, segment in read_units(path, {"seg"}, chunks=lines))
