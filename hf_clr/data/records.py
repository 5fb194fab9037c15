"""Numbered records from JSON, whose numbers stay text, and from Parquet."""

import json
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
from .lines import read_lines
from .opening import open_bytes, require_modest_expansion

_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)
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
    """Yield the numbered records of a JSON array, which is held in memory whole."""
    with open_bytes(path) as file:
        if kind := unreadable_as_text(file.peek(HEAD_BYTES)):
            raise UsageError(f"{path} is {kind}.")
        try:
            records = _DECODER.decode(file.read().decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise UsageError(f"{path} is not UTF-8. Save the file as UTF-8.") from None
        except json.JSONDecodeError as error:
            raise _malformed(path, error.lineno, error.msg) from None
        except RecursionError:
            raise _malformed(path, 1, "nested too deeply") from None
    yield from enumerate(records, 1)


def _malformed(path: Path, line: int, problem: str) -> UsageError:
    return UsageError(f"{path}, line {line}: malformed JSON ({problem}).")


def read_parquet_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    with ExitStack() as stack:
        file: Any = stack.enter_context(open_bytes(path))
        head = file.peek(HEAD_BYTES)
        kind = None if head.startswith(b"PAR1") else unreadable_as_text(head)
        if kind:
            raise UsageError(f"{path} is {kind}.")
        if named_compression(path):  # Parquet is read from its end.
            seekable = stack.enter_context(TemporaryFile())
            shutil.copyfileobj(file, seekable)
            file = seekable
        try:
            table = parquet.ParquetFile(file)
            packed = path.stat().st_size
            unpacked = 0
            number = 1
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            require_modest_expansion(path, packed, sum(group.total_byte_size for group in groups))
            for batch in table.iter_batches(_PARQUET_BATCH_ROWS, use_threads=False):
                unpacked += batch.nbytes
                require_modest_expansion(path, packed, unpacked)
                yield from enumerate(batch.to_pylist(), number)
                number += len(batch)
        except (pa.ArrowException, UnicodeDecodeError) as error:
            raise UsageError(f"Cannot read {path}: {first_line(error)}.") from None
