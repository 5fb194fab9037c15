"""Numbered records from JSON, whose numbers stay text, and from Parquet. They are read one at a time."""

import io
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from ..errors import UsageError, first_line
from .file_kinds import HEAD_BYTES, named_compression, unreadable_as_text
from .lines import read_lines, too_long
from .opening import MAX_LINE_BYTES, open_bytes, require_modest_expansion

_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)
_SPACE = re.compile(r"[ \t\r\n]*")
# Few, since a value that Parquet stores once is copied into each of its rows.
_PARQUET_BATCH_ROWS = 128


def read_json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            try:
                record = _DECODER.decode(line.removeprefix("\ufeff"))  # Each of several joined files may have a mark.
            except (ValueError, RecursionError) as error:
                raise _malformed(path, number, getattr(error, "msg", first_line(error))) from None
            yield number, record


def read_json_array(path: Path) -> Iterator[tuple[int, Any]]:
    with open_bytes(path) as file:
        if kind := unreadable_as_text(file.peek(HEAD_BYTES)):
            raise UsageError(f"{path} is {kind}.")
        text, number = _JsonWindow(file, path), 0
        text.take("[")
        is_open = text.next_mark() != "]" or not text.take("]")
        while is_open:
            number += 1
            yield number, text.value(f"{path}, record {number}")
            is_open = text.take(",]") == ","
        if text.next_mark():
            raise text.malformed("Extra data")


class _JsonWindow:
    """Holds enough of a JSON text to decode the longest record that is allowed."""

    def __init__(self, file: io.BufferedReader, path: Path) -> None:
        self.file, self.path = io.TextIOWrapper(file, "utf-8-sig"), path
        self.text, self.position, self.lines_before, self.has_ended = "", 0, 0, False

    def next_mark(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        start = self.position
        while True:
            self.position = _SPACE.match(self.text, self.position).end()  # type: ignore[union-attr]
            if self.position - start > MAX_LINE_BYTES:
                raise too_long(f"{self.path}, white space before line {self._line(self.position)}")
            if self.has_ended or len(self.text) - self.position > MAX_LINE_BYTES:
                return self.text[self.position : self.position + 1]
            try:
                more = self.file.read(2 * MAX_LINE_BYTES)
            except UnicodeDecodeError:
                raise UsageError(f"{self.path} is not UTF-8. Save the file as UTF-8.") from None
            self.lines_before, start = self._line(self.position) - 1, start - self.position
            self.text, self.position, self.has_ended = self.text[self.position :] + more, 0, not more

    def take(self, marks: str) -> str:
        if not (mark := self.next_mark()) or mark not in marks:
            raise self.malformed(f"Expecting {' or '.join(map(repr, marks))}")
        self.position += 1
        return mark

    def value(self, place: str) -> Any:
        self.next_mark()
        try:
            record, end = _DECODER.raw_decode(self.text, self.position)
        except json.JSONDecodeError as error:
            is_cut = not self.has_ended and error.msg.startswith("Unterminated")
            if is_cut or error.pos - self.position >= MAX_LINE_BYTES:
                raise too_long(place) from None
            raise _malformed(self.path, self._line(error.pos), error.msg) from None
        except RecursionError:
            raise self.malformed("Nested too deeply") from None
        if end - self.position > MAX_LINE_BYTES:
            raise too_long(place)
        self.position = end
        return record

    def malformed(self, problem: str) -> UsageError:
        return _malformed(self.path, self._line(self.position), problem)

    def _line(self, position: int) -> int:
        return self.lines_before + self.text.count("\n", 0, position) + 1


def _malformed(path: Path, line: int, problem: str) -> UsageError:
    return UsageError(f"{path}, line {line}: malformed JSON ({problem}).")


def read_parquet_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    with ExitStack() as stack:
        file: Any = stack.enter_context(open_bytes(path))
        if not (head := file.peek(HEAD_BYTES)).startswith(b"PAR1") and (kind := unreadable_as_text(head)):
            raise UsageError(f"{path} is {kind}.")
        if named_compression(path):  # Parquet is read from its end.
            shutil.copyfileobj(file, file := stack.enter_context(TemporaryFile()))
        try:
            table, packed, unpacked, number = parquet.ParquetFile(file), path.stat().st_size, 0, 1
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            require_modest_expansion(path, packed, sum(group.total_byte_size for group in groups))
            for batch in table.iter_batches(_PARQUET_BATCH_ROWS, use_threads=False):
                require_modest_expansion(path, packed, unpacked := unpacked + batch.nbytes)
                yield from enumerate(batch.to_pylist(), number)
                number += len(batch)
        except (pa.ArrowException, UnicodeDecodeError) as error:
            raise UsageError(f"Cannot read {path}: {first_line(error)}.") from None
