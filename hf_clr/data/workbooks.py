"""The sheets of an Excel workbook as rows of text, within the limits on size."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..errors import UsageError, first_line
from .file_kinds import HEAD_BYTES, unreadable_as_text
from .lines import too_long
from .opening import MAX_LINE_BYTES, require_modest_expansion

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
# Stands for a cell whose text cannot be known, such as "1-2" that Excel has made a date.
LOST_TEXT = "#VALUE!"
_MAX_ROWS = 2**20  # Excel's own limit.
_PLAIN_FORMATS = ("General", "@", "0")
_ESCAPED_CONTROL = re.compile(r"_x00[01][0-9A-Fa-f]_")
_MERGED_ROWS = re.compile(rb'mergeCell ref="[A-Z]+(\d+):[A-Z]+(?!\1")\d+"')


@dataclass(frozen=True, eq=False)
class Sheet:
    """One sheet of a workbook. `rows` yields each row that is not empty, once, with its number."""

    name: str
    is_visible: bool
    rows: Iterator[tuple[int, list[str]]]


@contextmanager
def open_sheets(path: Path) -> Iterator[tuple[list[Sheet], bool]]:
    """Give a workbook's sheets, and whether any cell of it is merged over several rows."""
    with ExitStack() as stack:

        @cache
        def load(data_only: bool) -> Any:
            from openpyxl import load_workbook  # With defusedxml installed, it refuses custom entities.

            with warnings.catch_warnings(action="ignore"):  # They are about what would be lost in saving.
                book = load_workbook(path, read_only=True, data_only=data_only, keep_links=False)
            return stack.enter_context(closing(book))

        def cells_of(name: str, data_only: bool) -> Iterator[tuple[Any, ...]]:
            sheet = load(data_only)[name]
            sheet.reset_dimensions()  # Some programs state them wrongly.
            return sheet.iter_rows()

        with _naming_faults(path):
            has_merged_rows = _inspect(path)
            sheets = [
                Sheet(sheet.title, sheet.sheet_state == "visible", _rows(path, partial(cells_of, sheet.title)))
                for sheet in load(data_only=False).worksheets
            ]
        yield sheets, has_merged_rows


def _inspect(path: Path) -> bool:
    """Refuse what is no workbook or unpacks to too much. Say whether rows are merged, which openpyxl does not."""
    if not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            kind = unreadable_as_text(file.read(HEAD_BYTES)) or "no Excel workbook. If it is text, name it .csv"
        raise UsageError(f"{path} is {kind}.")
    with zipfile.ZipFile(path) as archive:
        require_modest_expansion(path, path.stat().st_size, sum(member.file_size for member in archive.infolist()))
        return any(_MERGED_ROWS.search(archive.read(name)) for name in archive.namelist() if "worksheets/" in name)


def _rows(path: Path, cells_of: Callable[[bool], Iterator[tuple[Any, ...]]]) -> Iterator[tuple[int, list[str]]]:
    """Yield a sheet's numbered rows as text, without the empty ones.

    openpyxl gives formulas or their results, so a sheet is read a second time once it turns out to have some.
    """
    results = None
    packed = path.stat().st_size
    unpacked = 0
    with _naming_faults(path):
        for number, row in enumerate(_quietly(cells_of(False)), 1):
            if number > _MAX_ROWS:
                raise UsageError(f"{path} has more than the limit of {_MAX_ROWS:,} rows in a sheet.")
            if any(cell.data_type == "f" for cell in row):
                if results is None:
                    results = enumerate(_quietly(cells_of(True)), 1)
                calculated = next(cells for place, cells in results if place == number)
                texts = [_text(result, cell.data_type == "f") for cell, result in zip(row, calculated, strict=True)]
            else:
                texts = [_text(cell) for cell in row]
            size = sum(len(text.encode()) + 1 for text in texts)
            if size > MAX_LINE_BYTES:
                raise too_long(f"{path}, row {number}")
            unpacked += size  # A text that is stored once may be in every row.
            require_modest_expansion(path, packed, unpacked)
            if "".join(texts).strip():
                yield number, texts


def _quietly(rows: Iterator[tuple[Any, ...]]) -> Iterator[tuple[Any, ...]]:
    """Yield the rows with openpyxl's warnings silenced, but not the caller's."""
    while True:
        with warnings.catch_warnings(action="ignore"):
            row = next(rows, None)
        if row is None:
            return
        yield row


def _text(cell: Any, is_formula: bool = False) -> str:
    if cell.value is None:
        was_never_calculated = is_formula and cell.data_type == "n"
        return LOST_TEXT if was_never_calculated else ""
    if cell.data_type == "s":
        return _ESCAPED_CONTROL.sub("", cell.value)
    if cell.data_type == "n" and cell.number_format in _PLAIN_FORMATS:
        return f"{cell.value:.15g}"  # Excel keeps so many digits.
    return LOST_TEXT


@contextmanager
def _naming_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # openpyxl passes on those of zipfile, of the XML parsers and of its own checks.
        raise UsageError(f"Cannot read the Excel workbook {path}: {first_line(error.__cause__ or error)}.") from error
