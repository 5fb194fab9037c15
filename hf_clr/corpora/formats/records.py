"""Pairs in records: JSON, Parquet, and what `datasets` has loaded."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from ...data.lines import too_long
from ...data.opening import MAX_LINE_BYTES, first_text
from ...data.records import read_json_array, read_json_lines, read_parquet_rows
from ...errors import UsageError
from .columns import CHECKED_ROWS, NESTED, Columns, Pair


def read_json(path: Path, columns: Columns) -> Iterator[Pair]:
    """Yield the pairs in one array of records, or in JSON Lines. Each is found under the other's extension."""
    if first_text(path).lstrip().startswith("["):
        return read_records(read_json_array(path), columns, f"{path}, record")
    return read_records(read_json_lines(path), columns, f"{path}, line")


def read_parquet(path: Path, columns: Columns) -> Iterator[Pair]:
    return read_records(read_parquet_rows(path), columns, f"{path}, row")


def read_records(records: Iterable[tuple[int, object]], columns: Columns, where: str) -> Iterator[Pair]:
    """Yield the pairs in numbered records that have a `translation` dictionary, or a key for each language."""
    return columns.oriented(_record_cells(records, columns, where), where.rpartition(", ")[0])


def _record_cells(records: Iterable[tuple[int, object]], columns: Columns, where: str) -> Iterator[list[str]]:
    flat = ((number, _flattened(record, where, number)) for number, record in records)
    head = list(islice(flat, CHECKED_ROWS))
    number = 0

    @lru_cache
    def keys_of(names: tuple[str, ...]) -> list[str]:
        rows = [[_as_cell(record.get(name)) for name in names] for _, record in head]
        return [names[place] for place in columns.require(names, rows, f"{where} {number}")]

    for number, record in chain(head, flat):
        cells = [_as_text(record[key], where, number) for key in keys_of(tuple(record))]
        if "\0" in cells[0] or "\0" in cells[1]:
            raise UsageError(f"{where} {number}: holds a NUL byte. Remove it.")
        yield cells


def _flattened(record: object, where: str, number: int) -> dict[str, object]:
    if not isinstance(record, dict):
        raise UsageError(f"{where} {number}: expected an object with a key for each language.")
    if not isinstance(record.get(NESTED), dict):
        return record
    nested = record.pop(NESTED)
    return record | nested


def _as_cell(value: object) -> str:
    # pandas writes a missing value as NaN.
    is_missing = value is None or (isinstance(value, float) and not math.isfinite(value))
    return "" if is_missing else str(value)


def _as_text(value: object, where: str, number: int) -> str:
    if isinstance(value, dict | list | bytes | bool):
        raise UsageError(f"{where} {number}: expected a sentence, but found a {type(value).__name__}.")
    text = _as_cell(value)
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise UsageError(f"{where} {number}: holds half of a surrogate pair, which is no character.") from None
    if size > MAX_LINE_BYTES:
        raise too_long(f"{where} {number}")
    return text
