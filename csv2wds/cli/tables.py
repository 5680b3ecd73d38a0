"""Lays text out in columns, and fits rows to the terminal."""

import os
import shutil
import sys
from collections.abc import Collection, Sequence

import pyarrow as pa
from rich.cells import cell_len, set_cell_size

from csv2wds.dataset.display import text_columns
from csv2wds.errors import counted
from csv2wds.types import column_types

_GAP = "  "
_MOST_BANDS = 3  # With the default ten rows, these about fill a screen.


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = (), indent: str = "") -> str:
    """Lay cells out as a table. The columns whose indices are in `right` are aligned to the right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(index: int, cell: str) -> str:
        spaces = " " * (widths[index] - cell_len(cell))
        return spaces + cell if index in right else cell + spaces

    return "\n".join((indent + _GAP.join(pad(*cell) for cell in enumerate(row))).rstrip() for row in rows)


def first_rows(table: pa.Table, *, all_columns: bool = False) -> str:
    """Show all rows of a small table. Columns that do not fit the terminal go on in a few bands below."""
    width, types = _terminal_width(), column_types(table.schema)
    columns = [[_cut(cell, width) for cell in column] for column in text_columns(table)]
    bands = _bands([max(map(cell_len, column)) for column in columns], width)[: None if all_columns else _MOST_BANDS]
    parts = []
    for band in bands:
        right = {place for place, index in enumerate(band) if types[index].has_moments}
        parts.append(aligned(list(zip(*(columns[index] for index in band), strict=True)), right))
    if hidden := len(columns) - sum(map(len, bands)):
        parts.append(f"and {counted(hidden, 'more column')}: choose with --columns")
    return "\n\n".join(parts)


def _terminal_width() -> int:
    """A pipe or a file has no limit, so that other programs get each row whole, on one line."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() or os.environ.get("COLUMNS") else sys.maxsize


def _cut(cell: str, width: int) -> str:
    return cell if cell_len(cell) <= width else set_cell_size(cell, max(0, width - 3)) + "..."


def _bands(widths: Sequence[int], most: int) -> list[list[int]]:
    """Group the indices of consecutive columns, as many as fit side by side."""
    bands: list[list[int]] = []
    room = 0
    for index, width in enumerate(widths):
        if not bands or width > room:
            bands.append([])
            room = most
        bands[-1].append(index)
        room -= width + len(_GAP)
    return bands
