"""Rows in TSV and CSV, as people and spreadsheets save them: which mark divides them, and how they are quoted."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from ...data.lines import read_lines, too_long
from ...data.opening import MAX_LINE_BYTES
from ...errors import UsageError
from .columns import CHECKED_ROWS, Columns, Pair
from .labels import most
from .table import Layout, NumberedRow, assumed_layout, stated_layout, wanted_cells

_SEPARATORS = "\t,;|"
# How a spreadsheet writes a TSV cell that holds a quotation mark. Any other quote in a TSV is text.
_QUOTED_CELL = re.compile(r'"[^"]*(""[^"]*)+"')


def read_delimited(path: Path, columns: Columns, usual_separator: str) -> Iterator[Pair]:
    return columns.oriented(_wanted_cells(path, columns, usual_separator), path)


def _wanted_cells(path: Path, columns: Columns, usual_separator: str) -> Iterator[list[str]]:
    lines = read_lines(path, keep_ends=True)
    filled = ((count, line) for count, line in enumerate(lines) if line.strip())
    blank_lines, first = next(filled, (0, ""))
    if not first:
        return
    head = [first, *islice(lines, CHECKED_ROWS - 1)]
    separator, layout = _find_layout(path, head, columns, usual_separator)
    body = chain(head[layout.first_row :], lines)
    above = blank_lines + layout.first_row
    has_quoted_header = bool(layout.header) and head[layout.first_row - 1].startswith('"')
    if separator != "\t" or has_quoted_header or _is_quoted_tsv(head, columns):
        rows = _csv_rows(path, body, separator, above)
    else:
        rows = _tsv_rows(body, above)
    yield from wanted_cells(rows, layout, columns, path, "line")


def _is_quoted_tsv(head: list[str], columns: Columns) -> bool:
    """Return whether a TSV's quotation marks enclose cells, and are not part of the text.

    A sentence may be in quotation marks, but a term is not, and nor is every cell of every row.
    """
    if not columns.is_glossary:
        if columns.numbered:
            return False
        return all(line.startswith('"') and '"\t"' in line for line in head if line.strip())
    with suppress(csv.Error):
        rows = list(csv.reader(head, delimiter="\t", strict=True))
        return bool(rows)
    return False


def _find_layout(path: Path, head: list[str], columns: Columns, usual: str) -> tuple[str, Layout]:
    """Return the separator that gives the table a header, or else the one that divides its rows."""
    separators = sorted(_SEPARATORS, key=lambda separator: separator != usual)
    is_quoted = _is_quoted_tsv(head, columns)
    tables = {separator: [_cells(line, separator) for line in head] for separator in separators}
    bare_rows = tables["\t"] if is_quoted else [cells for _, cells in _tsv_rows(head, 0)]
    if not columns.numbered:
        for rows_by_separator in (tables, {"\t": bare_rows}):
            stated = {}
            for separator, rows in rows_by_separator.items():
                layout = stated_layout(rows, columns, path, has_tabs=separator == "\t")
                if layout:
                    stated[separator] = layout
            if stated:
                return min(stated.items(), key=lambda found: found[1].first_row)
    filled = [line for line in head if line.strip()]
    separator = max(separators, key=lambda separator: sum(separator in line for line in filled))
    if columns.numbered or columns.is_glossary:
        needed = max(columns.numbered or (0, 1)) + 1
        separator = _only_separator(path, filled, needed) or separator
    return separator, assumed_layout(bare_rows if separator == "\t" else tables[separator], columns, path)


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.splitlines())[: csv.field_size_limit()]
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _only_separator(path: Path, lines: list[str], needed: int) -> str | None:
    """Return the mark that divides rows with no header, and is not just the sentences' punctuation."""

    def cells(line: str, separator: str) -> list[str]:
        with suppress(csv.Error):  # A wrong separator leaves a closing quotation mark in the middle of a cell.
            return next(csv.reader([line], delimiter=separator, strict=True))
        return []

    if most(line.count("\t") + 1 >= needed for line in lines):
        return "\t"
    tables = {separator: [cells(line, separator) for line in lines] for separator in _SEPARATORS[1:]}
    left = [separator for separator, rows in tables.items() if most(len(row) >= needed for row in rows)]
    # Punctuation has a space after it, and its marks vary in number.
    unspaced = [separator for separator in left if not most(_has_spaced_cell(row) for row in tables[separator])]
    left = unspaced or left
    regular = [separator for separator in left if _has_one_width(tables[separator])]
    left = regular or left
    if len(left) > 1:
        raise UsageError(
            f"{path}: its separator could be {' or '.join(map(repr, left))}. Add a header that names the columns."
        )
    return left[0] if left else None


def _has_spaced_cell(row: list[str]) -> bool:
    return any(cell.startswith(" ") for cell in row[1:])


def _has_one_width(rows: list[list[str]]) -> bool:
    return len({len(row) for row in rows if row}) == 1


def _tsv_rows(lines: Iterable[str], skipped: int) -> Iterator[NumberedRow]:
    for number, line in enumerate(lines, skipped + 1):
        cells = line.rstrip("\r\n").split("\t")
        yield number, [cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell for cell in cells]


def _csv_rows(path: Path, lines: Iterable[str], separator: str, skipped: int) -> Iterator[NumberedRow]:
    number = skipped + 1
    row_size = 0

    def measured() -> Iterator[str]:
        """Yield the lines, and refuse too long a row: quoted cells may go on for any number of lines."""
        nonlocal row_size
        for line in lines:
            row_size += len(line)
            if row_size > MAX_LINE_BYTES:
                raise too_long(f"{path}, the row at line {number}")
            yield line

    reader = csv.reader(measured(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield number, cells
            number = skipped + reader.line_num + 1
            row_size = 0
    except csv.Error as error:
        raise UsageError(f"{path}, line {number}: malformed CSV ({error}). Is a quotation mark unpaired?") from None
