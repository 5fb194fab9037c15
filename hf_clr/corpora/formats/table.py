"""From the rows of a table, whether it is text or a workbook's sheet, to the cells that are wanted."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mode

from ...data.languages import names_language, same_language
from ...errors import UsageError
from .columns import Columns, Places
from .labels import GLOSSARY_ROLES, ROLES, Row, filled_cells, is_code, language_columns, language_of, most
from .tatoeba import tatoeba_columns

NumberedRow = tuple[int, list[str]]

_LAST_HEADER_ROW = 20
# With no header, rows may begin with their languages, as Tatoeba's test sets do, or end in them, as DeepL's glossaries.
_PLACES_WITH_LANGUAGES = ((2, 3, 0, 1), (0, 1, 2, 3))
_WIDTH_WITH_LANGUAGES = 4
_WORD_LIKE_CODE = 3
# A spreadsheet leaves these in the place of text that it took for a formula.
_SPREADSHEET_ERROR = re.compile(r"#(NAME\?|N/A|REF!|VALUE!|DIV/0!|NUM!|NULL!)")
_OTHER_SEPARATOR = re.compile(r"[\t;|]")


@dataclass(frozen=True)
class Layout:
    """Where a table's pairs are. `first_row` counts from 0, and is the one under the header, if there is one."""

    places: Places
    width: int
    header: Row = ()
    first_row: int = 0


def stated_layout(rows: Sequence[Row], columns: Columns, path: Path, has_tabs: bool = False) -> Layout | None:
    """Return the layout that a table's first rows give: by a header, by each row's languages, or by the file's name."""
    if columns.numbered:
        return None
    usual = _usual_rows(rows)
    if not usual:
        return None
    for number, row in enumerate(rows[:_LAST_HEADER_ROW], 1):
        if language_columns(row):  # The rows below would pass for a header too.
            return Layout(columns.require(row, rows[number:], path), _width(row), row, number)
    width = len(usual[0])
    coded = _columns_of_languages(usual, columns)
    for number, row in enumerate(rows[:_LAST_HEADER_ROW], 1):
        if _names_languages(row, coded, columns):  # It is a row like the others, and no header.
            break
        places = columns.find(row, rows[number:], path)
        if places and not _is_repeated(row, [*rows[: number - 1], *rows[number:]], places):
            if filled_cells(rows[: number - 1], max(places)):  # A title has only its first cell filled.
                columns.note(path, f"passed over the {number - 1:,} rows above its header")
            return Layout(places, _width(row), row, number)
    if any(columns.named):
        return None
    for places in _PLACES_WITH_LANGUAGES:
        if _names_languages(usual[0], coded & set(places[2:]), columns):
            return Layout(places, width)
    places = tatoeba_columns(path, usual, columns.languages, has_tabs)
    return Layout(places, width) if places else None


def assumed_layout(rows: Sequence[Row], columns: Columns, path: Path) -> Layout:
    """Return the layout of a table that states none: the columns that the user numbered, or a glossary's only two."""
    first = next((row for row in rows if _width(row) > 1), None) or next(row for row in rows if _width(row))
    if columns.numbered:
        if row_languages := language_columns(first):
            return Layout((*columns.numbered, *row_languages), len(first), first, rows.index(first) + 1)
        return Layout(columns.numbered, len(first))
    if not columns.is_glossary:
        raise columns.missing(first, path)
    if wide := next((row for row in rows if _width(row) > 2), None):
        raise columns.missing(wide, path)
    _require_no_header([cell.strip() for cell in first[: _width(first)]], columns, path)
    columns.check_cells(("1", "2"), rows, (0, 1), path)
    columns.check_direction(("1", "2"), rows, (0, 1), path)
    # Nothing can show that such a row is no header and no title, so the user is shown how it was read.
    readings = [f"{first[0].strip()!r} becomes {first[1].strip()!r}"] if _width(first) == 2 else []
    lone_term = next((row[0] for row in rows if _width(row) == 1), None)
    if lone_term is not None:
        readings.append(f"{lone_term.strip()!r} is left as it is")
    source, target = columns.languages
    columns.note(path, f"no header names the columns {source} and {target}, so {', and '.join(readings)}")
    return Layout((0, 1), 2)


def _require_no_header(cells: list[str], columns: Columns, path: Path) -> None:
    """Refuse a glossary's first row if it is a header after all, but not one for these two languages."""
    codes = [language_of(cell, columns.languages) for cell in cells]
    names_ours = any(same_language(code, own) for code in filter(None, codes) for own in columns.languages)
    # Most words of three letters are some language's code.
    are_languages = all(codes) and (names_ours or all(len(cell) != _WORD_LIKE_CODE for cell in cells))
    if are_languages and len(set(codes)) == 2:
        raise UsageError(f"{path} is for {' and '.join(cells)}, and not for {' and '.join(columns.languages)}.")
    roles = {*GLOSSARY_ROLES[0], *GLOSSARY_ROLES[1]}
    if names_ours or (any(codes) and any(cell.lower() in roles for cell in cells)):
        raise columns.missing(cells, path)


def _usual_rows(rows: Sequence[Row]) -> list[Row]:
    """Return the rows that have the commonest width. The reader later names the line of any other."""
    widths = [_width(row) for row in rows]
    filled_widths = [width for width in widths if width]
    width = mode(filled_widths or [1])
    return [row[:width] for row in rows if _width(row) == width]


def _columns_of_languages(rows: Sequence[Row], columns: Columns) -> set[int]:
    """Return the places of the columns in which most cells name a language."""
    if len(rows) < 2 or len(rows[0]) < _WIDTH_WITH_LANGUAGES:
        return set()
    return {place for place in range(len(rows[0])) if most(_is_language(row[place], columns) for row in rows)}


def _names_languages(row: Row, places: set[int], columns: Columns) -> bool:
    """Return whether a row names a language at two or more of these places."""
    return sum(_is_language(row[place], columns) for place in places if place < len(row)) > 1


def _is_repeated(row: Row, others: Sequence[Row], places: Places) -> bool:
    """Return whether a supposed header says what most cells of its column say, which a real name does not."""
    for place in places:
        name = row[place].strip()
        if most(cell == name for cell in filled_cells(others, place)):
            return True
    return False


def _is_language(cell: str, columns: Columns) -> bool:
    return is_code(cell, columns.languages) or any(names_language(cell, code) for code in columns.languages)


def wanted_cells(
    rows: Iterable[NumberedRow], layout: Layout, columns: Columns, path: Path, unit: str
) -> Iterator[list[str]]:
    """Yield the cells at the layout's places, for each row under the header. A message calls a row a `unit`."""
    places = layout.places
    width = layout.width
    names = [_label(layout.header[place]) for place in places] if layout.header else None
    is_first = True
    headers = 0
    spoilt = []
    for number, cells in rows:
        if not "".join(cells).strip():
            continue
        needed = max(width, max(places) + 1)
        if columns.is_glossary and (len(cells) > 1 or not _OTHER_SEPARATOR.search(cells[0])):
            cells += [""] * (needed - len(cells))
        labels = [_label(cell) for cell in cells]
        if is_first and not names and max(places) < len(cells):
            names = _as_header([labels[place] for place in places], columns)
        is_first = False
        # Tables may have been joined, even with their columns in another order.
        if names and all(name in labels for name in names):
            headers += 1
            if layout.header:
                places = tuple(map(labels.index, names))
                width = _width(cells)
        elif len(cells) < needed or "".join(cells[width:]).strip():
            raise UsageError(f"{path}, {unit} {number}: {len(cells)} cells, where the table has {width} columns.")
        elif any(_SPREADSHEET_ERROR.fullmatch(cells[place]) for place in places):
            spoilt.append(number)
        else:
            yield [cells[place] for place in places]
    if headers:
        columns.note(path, f"passed over {headers:,} rows that are a header, and no pair")
    if spoilt:
        columns.note(
            path,
            f"passed over {len(spoilt):,} rows in which a spreadsheet made the text a date, an amount, a formula or an "
            f"error. The first is at {unit} {spoilt[0]}. Format those cells as text, and type them again",
        )


def _label(cell: str) -> str:
    return cell.strip(' "\ufeff').lower()


def _width(cells: Row) -> int:
    """Return the number of cells up to the last one that is filled."""
    return max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _as_header(labels: list[str], columns: Columns) -> list[str] | None:
    """Return a first row's labels if they are a header after all. Columns may be given by number despite one."""

    def names_side(label: str, side: int) -> bool:
        return label in ROLES[side] or names_language(label, columns.languages[side])

    first, second = labels[:2]
    is_in_order = names_side(first, 0) and names_side(second, 1)
    is_swapped = names_side(first, 1) and names_side(second, 0)
    return labels if is_in_order or is_swapped else None
