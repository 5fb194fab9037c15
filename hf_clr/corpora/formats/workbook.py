"""Pairs in an Excel workbook, each of whose sheets is a table."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from ...data.workbooks import open_sheets
from ...errors import UsageError
from .columns import CHECKED_ROWS, Columns, Pair
from .table import Layout, assumed_layout, stated_layout, wanted_cells


def read_workbook(path: Path, columns: Columns) -> Iterator[Pair]:
    """Yield the pairs of every visible sheet whose header has the two columns, or else those of the only sheet."""
    return columns.oriented(_wanted_cells(path, columns), path)


def _wanted_cells(path: Path, columns: Columns) -> Iterator[list[str]]:
    with open_sheets(path) as (sheets, has_merged_rows):
        first_rows = {sheet: list(islice(sheet.rows, CHECKED_ROWS)) for sheet in sheets}
        heads = {sheet: head for sheet, head in first_rows.items() if head}
        tables = {sheet: [cells for _, cells in head] for sheet, head in heads.items() if sheet.is_visible}
        if not tables:
            raise UsageError(f"{path} is empty.")
        stated = {sheet: stated_layout(rows, columns, path) for sheet, rows in tables.items()}
        layouts = {sheet: layout for sheet, layout in stated.items() if layout}
        if not layouts:
            first, *others = tables
            if others:
                names = ", ".join(repr(sheet.name) for sheet in tables)
                raise UsageError(
                    f"{path} has the sheets {names}, and none has a header that names the two columns. "
                    f"Keep only the one that is meant. {columns.advice}"
                )
            layouts[first] = assumed_layout(tables[first], columns, path)
        if unread := [repr(sheet.name) for sheet in heads if sheet not in layouts]:
            columns.note(path, f"passed over the sheets that are hidden or lack the two columns: {', '.join(unread)}")
        if has_merged_rows:
            columns.note(path, "where a cell is merged over several rows, only the first of them has its text")
        for sheet, layout in layouts.items():
            rows = chain(heads[sheet][layout.first_row :], sheet.rows)
            fitted = ((number, _fitted(cells, layout)) for number, cells in rows)
            yield from wanted_cells(fitted, layout, columns, path, f"sheet {sheet.name!r}, row")


def _fitted(cells: list[str], layout: Layout) -> list[str]:
    """Pad or cut a row to the table's width.

    A sheet's columns cannot slip as a text's can, so a short row and a remark in the margin are no faults.
    """
    return (cells + [""] * layout.width)[: layout.width]
