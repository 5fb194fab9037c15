"""Pairs in tables: TSV, CSV, JSON Lines, Parquet, and what `datasets` has loaded."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from ...corpora.json_lines import parse_json, read_json_lines
from ...corpora.lines import open_bytes, read_lines
from ...errors import UsageError, first_line
from .languages import match_language

Pair = tuple[str, str]

_NESTED = "translation"
_SEPARATORS = "\t,;|"
_LINES_ABOVE_HEADER = 20
# How a spreadsheet writes a TSV cell that holds a quotation mark. Any other quote in a TSV is text.
_QUOTED_CELL = re.compile(r'"[^"]*(""[^"]*)+"')


@dataclass(frozen=True)
class Columns:
    """Which two columns to take: the named ones, or else those named after the languages."""

    languages: Pair
    named: tuple[str | None, str | None] = (None, None)

    def find(self, names: Sequence[str], where: object) -> tuple[int, int] | None:
        names = [name.strip().removeprefix(f"{_NESTED}.") for name in names]
        positions = []
        for language, named in zip(self.languages, self.named, strict=True):
            if named:
                matches = [name for name in names if name.lower() == named.lower()]
            else:
                matches = match_language(language, names, where)
            if not matches:
                return None
            if [name.lower() for name in names].count(matches[0].lower()) > 1:
                raise UsageError(f"{where} has two columns named {matches[0]!r}. Rename one.")
            positions.append(names.index(matches[0]))
        return (positions[0], positions[1]) if positions[0] != positions[1] else None

    def require(self, names: Sequence[str], where: object) -> tuple[int, int]:
        if positions := self.find(names, where):
            return positions
        wanted = [named or language for named, language in zip(self.named, self.languages, strict=True)]
        raise UsageError(
            f"{where} has no columns for {wanted[0]!r} and {wanted[1]!r}. Found: "
            f"{', '.join(repr(name[:40]) for name in names[:12]) or 'nothing'}. "
            "Name them with --source_column and --target_column (with no header, as 1 and 2)."
        )

    @property
    def numbered(self) -> tuple[int, int] | None:
        numbers = [int(name) - 1 for name in self.named if name and name.isdecimal() and int(name)]
        return (numbers[0], numbers[1]) if len(numbers) == 2 else None


def read_delimited(path: Path, columns: Columns, usual_separator: str) -> Iterator[Pair]:
    lines = read_lines(path, keep_ends=True)
    head = list(islice(lines, _LINES_ABOVE_HEADER))
    if not "".join(head).strip():
        return
    separator, header_line, header, positions = _find_header(path, head, columns, usual_separator)
    body = chain(head[header_line:], lines)
    is_quoted = separator != "\t" or (header_line > 0 and head[header_line - 1].startswith('"'))
    rows = _csv_rows(path, body, separator, header_line) if is_quoted else _tsv_rows(body, header_line)
    while header and not header[-1].strip():
        header.pop()
    for number, cells in rows:
        if not "".join(cells).strip():
            continue
        if len(cells) < max(len(header), max(positions) + 1) or "".join(cells[len(header) :]).strip():
            raise UsageError(f"{path}, line {number}: {len(cells)} cells, where the table has {len(header)} columns.")
        yield cells[positions[0]], cells[positions[1]]


def _find_header(
    path: Path, head: list[str], columns: Columns, usual: str
) -> tuple[str, int, list[str], tuple[int, int]]:
    """The separator, the header's line number (0 for none), its cells, and where the two sides are in them."""

    def cells(line: str, separator: str) -> list[str]:
        line = " ".join(line.splitlines())[: csv.field_size_limit()]
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])

    separators = sorted(_SEPARATORS, key=lambda separator: separator != usual)
    filled = [line for line in head if line.strip()]
    likeliest = max(separators, key=lambda separator: sum(separator in line for line in filled))
    first = next((line for line in filled if likeliest in line), filled[0])
    if columns.numbered:
        width = first.count("\t") + 1 if likeliest == "\t" else len(cells(first, likeliest))
        return likeliest, 0, ["unnamed"] * width, columns.numbered
    for number, line in enumerate(head, 1):
        for separator in separators:
            if positions := columns.find(header := cells(line, separator), path):
                return separator, number, header, positions
    return likeliest, 0, [], columns.require(cells(first, likeliest), path)


def _tsv_rows(lines: Iterable[str], skipped: int) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, skipped + 1):
        cells = line.rstrip("\r\n").split("\t")
        yield number, [cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell for cell in cells]


def _csv_rows(path: Path, lines: Iterable[str], separator: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = skipped + 1
    try:
        for cells in reader:
            yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {number}: malformed CSV ({error}). Is a quotation mark unpaired?") from None


def read_json(path: Path, columns: Columns) -> Iterator[Pair]:
    """One array of records, or JSON Lines. Each is found under the other's extension."""
    with open_bytes(path) as file:
        if not file.read(1024).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
            return read_records(read_json_lines(path), columns, f"{path}, line")
        file.seek(0)
        return read_records(enumerate(parse_json(file.read(), path, None), 1), columns, f"{path}, record")


def read_parquet(path: Path, columns: Columns) -> Iterator[Pair]:
    try:
        rows = (row for batch in pyarrow.parquet.ParquetFile(path).iter_batches(10_000) for row in batch.to_pylist())
        yield from read_records(enumerate(rows, 1), columns, f"{path}, row")
    except (pa.ArrowException, OSError) as error:
        raise UsageError(f"Cannot read {path}: {first_line(error)}.") from None


def read_records(records: Iterable[tuple[int, Any]], columns: Columns, where: str) -> Iterator[Pair]:
    """Numbered records that have a `translation` dictionary, or a key for each language."""
    number = 0

    @cache
    def keys_of(names: tuple[str, ...]) -> list[str]:
        return [names[position] for position in columns.require(names, f"{where} {number}")]

    for number, record in records:
        if not isinstance(record, dict):
            raise UsageError(f"{where} {number}: expected an object with a key for each language.")
        if isinstance(record.get(_NESTED), dict):
            record = record | record.pop(_NESTED)
        source, target = (_as_text(record[key], where, number) for key in keys_of(tuple(record)))
        yield source, target


def _as_text(value: Any, where: str, number: int) -> str:
    if isinstance(value, dict | list | bytes):
        raise UsageError(f"{where} {number}: expected a sentence, but found a {type(value).__name__}.")
    text = "" if value is None else str(value)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UsageError(f"{where} {number}: holds half of a surrogate pair, which is no character.") from None
    return text
