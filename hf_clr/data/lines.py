"""Text files, a line at a time. Only a line feed ends a line, so that two sides of a corpus stay aligned."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import IO

from ..errors import UsageError
from .file_kinds import HEAD_BYTES, unreadable_as_text
from .opening import MAX_LINE_BYTES, open_bytes

MAX_BLANK_LINES = 1_000_000
_ASCII_SPACES = re.compile(r"\s+", re.ASCII)
# Unicode's next line, line separator and paragraph separator.
_ESCAPED_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def read_lines(path: Path, *, keep_ends: bool = False) -> Iterator[str]:
    with open_bytes(path) as file:
        yield from split_lines(file, str(path), keep_ends=keep_ends)


def read_raw_lines(path: Path) -> Iterator[bytes]:
    """Yield the lines undecoded, for a format that names its own encoding."""
    with open_bytes(path) as file:
        for number, raw in enumerate(_raw_lines(file, str(path)), 1):
            if len(raw) > MAX_LINE_BYTES:
                raise too_long(f"{path}, line {number}")
            yield raw.removeprefix(codecs.BOM_UTF8)


def one_line(text: str) -> str:
    """Put one space for each run of spaces, tabs and line breaks. A no-break space is part of the text, and stays."""
    return _ASCII_SPACES.sub(" ", text)


def split_lines(file: IO[bytes], name: str, *, keep_ends: bool = False) -> Iterator[str]:
    """Yield each decoded line of a stream as soon as it has arrived."""
    last_filled = 0
    for number, raw in enumerate(_raw_lines(file, name), 1):
        if len(raw) > MAX_LINE_BYTES:
            raise too_long(f"{name}, line {number}")
        try:
            line = raw.decode("utf-8-sig" if number == 1 else "utf-8")
        except UnicodeDecodeError:
            raise UsageError(f"{name}, line {number}: not UTF-8. Save the file as UTF-8.") from None
        if "\0" in line:
            raise UsageError(f"{name}, line {number}: holds a NUL byte. Remove it, as `tr -d '\\000'` does.")
        if not line.isspace():
            last_filled = number
        elif number - last_filled > MAX_BLANK_LINES:
            raise UsageError(f"{name}, line {number}: more than the limit of {MAX_BLANK_LINES:,} blank lines in a row.")
        yield line if keep_ends else line.rstrip("\r\n")


def too_long(place: str) -> UsageError:
    return UsageError(f"{place}: longer than the limit of {MAX_LINE_BYTES:,} bytes.")


def _raw_lines(file: IO[bytes], name: str) -> Iterator[bytes]:
    read_line = partial(file.readline, MAX_LINE_BYTES + 1)
    # A binary file may have a line feed before the bytes that give it away. Peeking waits for no more than one read.
    head = file.peek(HEAD_BYTES) if hasattr(file, "peek") else None
    if head == b"":
        return
    raw = read_line()
    start = max(head or b"", raw, key=len)
    if kind := unreadable_as_text(start[:HEAD_BYTES]):
        raise UsageError(f"{name} is {kind}.")
    # A Mac's spreadsheet may end its lines with a carriage return, and then the file has no line feed at all.
    if b"\r" in raw and b"\n" not in raw:
        while len(raw) <= MAX_LINE_BYTES or b"\r" in raw[:-1]:
            *whole, raw = raw.splitlines(keepends=True)
            yield from whole
            more = read_line()
            if not more:
                break
            if b"\n" in more:
                raise too_long(f"{name}, line 1")
            raw += more
    if raw:
        yield raw
        yield from iter(read_line, b"")


def json_line(content: object) -> str:
    """Return JSON on one line. It allows three more line breaks unescaped, but many readers end a line at them."""
    return json.dumps(content, ensure_ascii=False).translate(_ESCAPED_BREAKS)


def side_by_side(texts: Sequence[Iterable[str]], names: Sequence[object]) -> Iterator[tuple[str, ...]]:
    """Yield each row of the texts as soon as it has arrived, and refuse texts of different lengths.

    A text may go on with blank lines, as an editor leaves them.
    """
    counts = [0] * len(texts)
    is_uneven = False
    rows = zip_longest(*texts)
    for whole_rows, row in enumerate(rows):
        if None not in row:
            yield row
            continue
        # One text has ended. Count the lines of the others, for the message.
        counts = [whole_rows] * len(texts)
        for rest in chain([row], rows):
            counts = [count + (line is not None) for count, line in zip(counts, rest, strict=True)]
            is_uneven |= any(line and line.strip() for line in rest)
    if is_uneven:
        first, second = sorted([counts.index(max(counts)), counts.index(min(counts))])
        if not min(counts):
            raise UsageError(f"{names[counts.index(0)]} is empty.")
        raise UsageError(
            f"Line counts differ: {names[first]} has {counts[first]:,} and {names[second]} has {counts[second]:,}."
        )
