"""The two forms that rows take before they are typed: a `Chunk` of bytes, and `Cells` in columns.

The third and last form is `SourceRows`, a table in the input's schema.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.arrays import Ints, Mask
from csv2wds.errors import escape
from csv2wds.ingest.csv.dialect import TableFormat
from csv2wds.ingest.csv.evidence import EXAMPLE_CHARACTERS, ExampleCell
from csv2wds.ingest.filenames import Partitions
from csv2wds.ingest.input import BadRow, Share, SourceRows
from csv2wds.types import BYTES, column_type

NO_TABLE = TableFormat(())  # the format of an empty file


@dataclass(slots=True)
class Chunk:
    """Whole rows of one file, not yet parsed. For Parquet they are a record batch, and each counts as a line."""

    source: int  # the index in the list of sources
    file: str
    table: TableFormat = NO_TABLE
    partitions: Partitions = ()
    data: bytes | pa.RecordBatch = b""
    first_line: int = 1
    line_count: int = 0
    is_ascii: bool = False  # for certain
    badly_quoted: bool = False  # the chunk is one row whose quotes are out of place
    empty_rows: int = 0  # the blank lines that end a file of one column
    bytes_read: int = 0  # of the source as it is stored

    @property
    def size(self) -> int:
        return len(self.data) if isinstance(self.data, bytes) else int(self.data.nbytes)


class BadLine(NamedTuple):
    """A row that cannot be stored, with the parts of the message about it."""

    line: int
    text: str
    reason: str
    advice: str


class ParsedColumns(NamedTuple):
    """What the CSV kernel gave. Those of the columns that are not also in `Cells.columns` have their final values."""

    columns: Sequence[int]  # their indices in the schema, in order
    rows: pa.RecordBatch


@dataclass
class Cells:
    """The cells of chunks that were parsed together, and the way back from each row to its file and line.

    Lines are counted from 0 over all the well-quoted chunks, and traced back to a chunk only where that is needed.
    """

    chunks: Sequence[Chunk]
    row_count: int
    columns: dict[int, pa.Array]  # by index in the schema: text, or values that are known to be right
    row_lines: Callable[[], Ints]  # the line on which each row starts; seldom needed, and not free
    row_text: Callable[[int], str]
    bad_lines: list[BadLine] = field(default_factory=list)  # lines that gave no row
    empty_lines: list[range] = field(default_factory=list)
    badly_quoted: dict[int, BadLine] = field(default_factory=dict)  # by chunk, and numbered as in the file
    column_traits: dict[int, int] = field(default_factory=dict)  # Parquet: traits that stand for a whole column
    json_strings: set[int] = field(default_factory=set)  # JSON: columns with strings, which are never numbers
    list_traits: dict[int, Ints] = field(default_factory=dict)  # JSON, Parquet: of each cell that is a list, or else 0
    parsed: ParsedColumns | None = None
    may_have_escaped_nulls: bool = False  # CSV: a cell of text may be \N
    quoted_empty: dict[int, Mask] = field(default_factory=dict)  # CSV: the cells written "", if they are to be kept
    _rejected: dict[int, BadLine] = field(default_factory=dict)  # by row

    def __post_init__(self) -> None:
        self.is_csv, self.group = self.chunks[0].table.format == "csv", self.chunks[0].table.group
        self.row_lines = cache(self.row_lines)
        self._chunk_starts = [0, *accumulate(0 if chunk.badly_quoted else chunk.line_count for chunk in self.chunks)]

    def add_partition_column(self, column: int, key: str) -> None:
        """Fill a column with the value of each chunk's `key=value` folder."""
        values = arrays.strings([dict(chunk.partitions)[key] for chunk in self.chunks])
        counts = np.diff(np.searchsorted(self.row_lines(), self._chunk_starts)) if len(values) > 1 else self.row_count
        self.columns[column] = arrays.pick(values, np.repeat(np.arange(len(values)), counts))

    def example(self, column: int, row: int) -> ExampleCell:
        """Return a cell with its file and line. A Parquet file with no rows gives an empty one."""
        if row >= self.row_count:
            return ExampleCell(self.chunks[0].source, self.chunks[0].file, 1, "")
        return self.example_in(row, self.text(column, row))

    def example_in(self, row: int, text: str) -> ExampleCell:
        index, line = self._locate(int(self.row_lines()[row]))
        chunk = self.chunks[index]
        return ExampleCell(chunk.source, chunk.file, line, text[:EXAMPLE_CHARACTERS])

    def text_columns(self) -> dict[int, pa.Array]:
        """Return the columns that came as text, whether or not they stay so."""
        parsed = dict(zip(self.parsed.columns, self.parsed.rows.columns, strict=True)) if self.parsed else {}
        return {column: array for column, array in (parsed | self.columns).items() if array.type == pa.string()}

    def text(self, column: int, row: int) -> str:
        return cell_text(self.columns[column], row) or ""

    def reject(self, row: int, reason: str, advice: str) -> None:
        """Make a row a bad row. If it is rejected twice, the first reason stays."""
        self._rejected.setdefault(row, BadLine(int(self.row_lines()[row]), self.row_text(row), reason, advice))

    def kept(self) -> Mask:
        kept = np.ones(self.row_count, bool)
        kept[list(self._rejected)] = False
        return kept

    def first_error(self) -> str | None:
        """Return the error message for the first bad row so far, if there is one."""
        if not (bad := self._all_bad_lines()):
            return None
        index, (line, text, reason, advice) = bad[0]
        return (
            f"{self.chunks[index].file}, line {line}: {reason}\n  {escape(text, 160)}\n"
            f"{advice}, or pass --on-bad-rows quarantine to set such rows aside."
        )

    def source_rows(self, table: pa.Table) -> SourceRows:
        """Take the typed table of all rows, and return it without the rejected rows, with each chunk's share."""
        chunks, starts = self.chunks, self._chunk_starts
        empty = [chunk.empty_rows for chunk in chunks]
        for lines in self.empty_lines:
            for index in range(self._locate(lines[0])[0], self._locate(lines[-1])[0] + 1):
                empty[index] += min(lines.stop, starts[index + 1]) - max(lines.start, starts[index])
        bad: dict[int, list[BadRow]] = {}
        for index, (line, text, reason, _) in self._all_bad_lines():
            bad.setdefault(index, []).append(BadRow(chunks[index].file, line, reason, text))
        if self._rejected:
            table = table.filter(arrays.from_numpy(self.kept()))
        sizes, rows_kept = [len(table)], cache(lambda: np.flatnonzero(self.kept()))

        def origin(row: int) -> tuple[str, int, str]:
            index, line = self._locate(int(self.row_lines()[row := rows_kept().item(row)]))
            return chunks[index].file, line, self.row_text(row)

        if len(chunks) > 1:
            sizes = np.diff(np.searchsorted(self.row_lines()[self.kept()], starts)).tolist()
        shares = [
            Share(chunk.source, sizes[index], chunk.bytes_read, empty[index], tuple(bad.get(index, ())))
            for index, chunk in enumerate(chunks)
        ]
        return SourceRows(table, shares, origin)

    def _all_bad_lines(self) -> list[tuple[int, BadLine]]:
        """Return the bad rows in order, each with the index of its chunk, and numbered as in its file."""
        bad = list(self.badly_quoted.items())
        for each in [*self.bad_lines, *self._rejected.values()]:
            index, line = self._locate(each.line)
            bad.append((index, each._replace(line=line)))
        return sorted(bad)

    def _locate(self, line: int) -> tuple[int, int]:
        """Return the index of the chunk that holds a line, and the line's number in its file."""
        index = bisect_right(self._chunk_starts, line) - 1
        return index, self.chunks[index].first_line + line - self._chunk_starts[index]


def cell_text(values: pa.Array, row: int) -> str | None:
    cell = values.slice(row, 1)
    is_plain = not cell.type.num_fields and cell.type != BYTES.arrow
    text: str | None = (cell.cast(pa.string()) if is_plain else column_type(cell.type).show(cell))[0].as_py()
    return text
