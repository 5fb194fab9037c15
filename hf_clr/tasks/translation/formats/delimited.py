"""Pairs in TSV and CSV, as spreadsheets save them and as Tatoeba and Anki's lists come."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import mode

from ....data.file_kinds import uncompressed_name
from ....data.lines import read_lines, too_long
from ....data.opening import MAX_LINE_BYTES, first_text
from ....errors import UsageError
from ..languages import names_language, same_language
from .columns import ROLES, Columns, Pair, language_columns

_SEPARATORS = "\t,;|"
_LINES_ABOVE_HEADER = 20
# How a spreadsheet writes a TSV cell that holds a quotation mark. Any other quote in a TSV is text.
_QUOTED_CELL = re.compile(r'"[^"]*(""[^"]*)+"')

_ANKI_NAME = re.compile(r"([a-z]{3})\.txt", re.IGNORECASE)


@dataclass(frozen=True)
class _Layout:
    """`header_line` counts from 1, and is 0 for a table with no header."""

    separator: str
    width: int
    positions: tuple[int, ...]
    header_line: int = 0
    is_all_quoted: bool = False


def read_delimited(path: Path, columns: Columns, usual_separator: str) -> Iterator[Pair]:
    return columns.oriented(_wanted_cells(path, columns, usual_separator), path)


def _wanted_cells(path: Path, columns: Columns, usual_separator: str) -> Iterator[list[str]]:
    lines, head, blank = read_lines(path, keep_ends=True), [], 0
    for line in lines:
        if line.strip():
            head = [line, *islice(lines, _LINES_ABOVE_HEADER - 1)]
            break
        blank += 1
    if not head:
        return
    layout = _find_layout(path, head, columns, usual_separator)
    header = head[layout.header_line - 1] if layout.header_line else ""
    body, above = chain(head[layout.header_line :], lines), blank + layout.header_line
    is_quoted = layout.separator != "\t" or header.startswith('"') or layout.is_all_quoted
    rows = _csv_rows(path, body, layout.separator, above) if is_quoted else _tsv_rows(body, above)
    positions, width = layout.positions, layout.width
    names = [_label(_cells(header, layout.separator)[position]) for position in positions] if header else None
    headers, is_first = 0, True
    for number, cells in rows:
        if not "".join(cells).strip():
            continue
        if columns.pads_rows:
            cells += [""] * (max(width, max(positions) + 1) - len(cells))
        labels = [*map(_label, cells)]
        if is_first and not names and max(positions) < len(cells):
            names = _as_header([labels[position] for position in positions], columns)
        is_first = False
        # Tables may have been joined, even with their columns in another order.
        if names and all(name in labels for name in names):
            headers += 1
            if header:
                positions, width = tuple(map(labels.index, names)), _width(cells)
        elif len(cells) < max(width, max(positions) + 1) or "".join(cells[width:]).strip():
            raise UsageError(f"{path}, line {number}: {len(cells)} cells, where the table has {width} columns.")
        else:
            yield [cells[position] for position in positions]
    if headers:
        columns.note(path, f"passed over {headers:,} rows that are a header, and no pair")


def _label(cell: str) -> str:
    return cell.strip(' "\ufeff').lower()


def _width(cells: list[str]) -> int:
    return max((position for position, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _as_header(labels: list[str], columns: Columns) -> list[str] | None:
    """Columns may be given by number though the table has a header."""
    sides = list(zip(columns.languages, ROLES, strict=True))
    named = [[label in roles or names_language(label, code) for code, roles in sides] for label in labels]
    return labels if (named[0][0] and named[1][1]) or (named[0][1] and named[1][0]) else None


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.splitlines())[: csv.field_size_limit()]
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _find_layout(path: Path, head: list[str], columns: Columns, usual: str) -> _Layout:
    separators = sorted(_SEPARATORS, key=lambda separator: separator != usual)
    filled = [line for line in head if line.strip()]
    likeliest = max(separators, key=lambda separator: sum(separator in line for line in filled))
    if columns.numbered:
        likeliest = _only_separator(path, filled, max(columns.numbered) + 1) or likeliest
    first = next((line for line in filled if likeliest in line), filled[0])
    if columns.numbered:
        width = first.count("\t") + 1 if likeliest == "\t" else len(_cells(first, likeliest))
        if row_languages := language_columns(_cells(first, likeliest)):
            return _Layout(likeliest, width, (*columns.numbered, *row_languages), head.index(first) + 1)
        is_all_quoted = columns.pads_rows and all(line.startswith('"') for line in filled)
        return _Layout(likeliest, width, columns.numbered, is_all_quoted=is_all_quoted)
    for number, line in enumerate(head, 1):
        for separator in separators:
            if language_columns(header := _cells(line, separator)):  # The rows below would pass for a header too.
                return _Layout(separator, _width(header), columns.require(header, path), number)
    known = None if any(columns.named) else _tatoeba_layout(path, filled, columns)
    for number, line in enumerate(head, 1):
        for separator in separators:
            # Tatoeba's test sets begin every row with the two codes.
            if (positions := columns.find(header := _cells(line, separator), path)) and not (
                known and min(known.positions) > 1
            ):
                return _Layout(separator, _width(header), positions, number)
    return known or _Layout(likeliest, 0, columns.require(_cells(first, likeliest), path))


def _tatoeba_layout(path: Path, lines: list[str], columns: Columns) -> _Layout | None:
    is_all_quoted = all(line.startswith('"') and '"\t"' in line for line in lines)
    for separator in _SEPARATORS:
        is_bare = separator == "\t" and not is_all_quoted
        rows = [line.rstrip("\r\n").split("\t") if is_bare else _cells(line, separator) for line in lines]
        # The reader then names the line of any row with another width.
        width = mode(map(_width, rows))
        rows = [row[:width] for row in rows if _width(row) == width]
        if positions := tatoeba_columns(path, rows, columns.languages, has_tabs=separator == "\t"):
            return _Layout(separator, width, positions, is_all_quoted=is_all_quoted)
    return None


def _only_separator(path: Path, lines: list[str], needed: int) -> str | None:
    """With no header to go by, the mark that divides the rows, and is not just the sentences' punctuation."""

    def most(votes: Iterable[bool]) -> bool:
        return 2 * sum(votes) > len(lines)

    def cells(line: str, separator: str) -> list[str]:
        with suppress(csv.Error):  # A wrong separator leaves a closing quotation mark in the middle of a cell.
            return next(csv.reader([line], delimiter=separator, strict=True))
        return []

    if most(line.count("\t") + 1 >= needed for line in lines):
        return "\t"
    tables = {separator: [cells(line, separator) for line in lines] for separator in _SEPARATORS[1:]}
    left = [separator for separator, rows in tables.items() if most(len(row) >= needed for row in rows)]
    # Punctuation has a space after it, and its marks vary in number.
    tight = [each for each in left if not most(any(cell[:1] == " " for cell in row[1:]) for row in tables[each])]
    left = tight or left
    left = [separator for separator in left if len({*map(len, tables[separator])} - {0}) == 1] or left
    if len(left) > 1:
        raise UsageError(
            f"{path}: its separator could be {' or '.join(map(repr, left))}. Add a header that names the columns."
        )
    return left[0] if left else None


def _tsv_rows(lines: Iterable[str], skipped: int) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, skipped + 1):
        cells = line.rstrip("\r\n").split("\t")
        yield number, [cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell for cell in cells]


def _csv_rows(path: Path, lines: Iterable[str], separator: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    number, row_size = skipped + 1, 0

    def measured() -> Iterator[str]:
        """Quoted cells may go on for any number of lines."""
        nonlocal row_size
        for line in lines:
            if (row_size := row_size + len(line)) > MAX_LINE_BYTES:
                raise too_long(f"{path}, the row at line {number}")
            yield line

    reader = csv.reader(measured(), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield number, cells
            number, row_size = skipped + reader.line_num + 1, 0
    except csv.Error as error:
        raise UsageError(f"{path}, line {number}: malformed CSV ({error}). Is a quotation mark unpaired?") from None


def is_anki_list(path: Path, languages: tuple[str, str]) -> bool:
    """As `deu.txt` in manythings.org's `deu-eng.zip`."""
    if not (name := _ANKI_NAME.fullmatch(uncompressed_name(path))) or same_language(name[1], "en"):
        return False
    lines = first_text(path).strip().split("\n") if any(same_language(name[1], code) for code in languages) else [""]
    return all("\t" in line for line in lines[:-1] or lines)


def tatoeba_columns(
    path: Path, rows: list[list[str]], languages: tuple[str, str], has_tabs: bool
) -> tuple[int, int] | None:
    """Where the source and the target are, if these first rows, of one width, are in one of Tatoeba's layouts."""

    def placed(first: str, second: str, positions: tuple[int, int]) -> tuple[int, int] | None:
        for step in (1, -1):
            if all(map(names_language, (first, second), languages[::step])):
                return positions if step == 1 else (positions[1], positions[0])
        return None

    name, width = uncompressed_name(path), len(rows[0])
    if width >= 4 and 2 * sum(row[0].isdecimal() and row[2].isdecimal() for row in rows) > len(rows):
        # tatoeba.org's "Sentence pairs in German-English - 2024-01-31.tsv": each sentence follows its number.
        pairs = re.findall(r"(?=(?<![a-z])([a-z]+)-(?:[A-Z][a-z]+ )?([a-z]+))", name, re.IGNORECASE)
        return next(filter(None, (placed(first, second, (1, 3)) for first, second in pairs)), None)
    if width >= 4 and len(rows) > 1 and len({tuple(row[:2]) for row in rows}) == 1:
        return placed(rows[0][0], rows[0][1], (2, 3))
    # English, the other language, and in newer lists an attribution.
    attributions = [place for place, cell in enumerate(rows[0]) if cell.startswith("CC-BY")]
    is_list = attributions == [2] if attributions else has_tabs and width in (2, 3)
    if is_list and (anki := _ANKI_NAME.fullmatch(name)):
        return placed("en", anki[1], (0, 1))
    return None
