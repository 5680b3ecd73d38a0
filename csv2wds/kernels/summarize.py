"""The statistics of one block.

The order of the floating-point operations fixes the last digits of each stored mean and standard deviation, and so of
normalized batches. cpp/summarize.cpp keeps to the same order, here and in the merge of stats/moments.py.
"""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from csv2wds import kernels
from csv2wds.arrays import Ints, contiguous, numbers, present
from csv2wds.kernels.count import Tally, ValueCounts
from csv2wds.kernels.tables import BlockRows
from csv2wds.types import ListType, column_types

Floats = NDArray[np.float64]

BINS = 16
_LONGEST_SUM = 10_000_000  # the largest buffer that NumPy allows

# The fields of a column's moments. All but the second describe its finite values. The mean is kept as its distance
# from the minimum, so that huge values with a small spread lose no digits. The squares are those of the distances from
# the mean, summed. The histogram has the bins that `choose_bins` gives for the range.
COUNT, INFINITE, LOW, HIGH, MEAN_OFFSET, SQUARES = range(6)
HISTOGRAM = slice(6, 6 + BINS)

# The statistics of one column, laid out as `ColumnSummary` in cpp/summarize.h.
_COLUMN = np.dtype([("missing", "i8"), ("moments", "f8", 6 + BINS), ("extremes", "u8", 2), ("items", "i8", 3)])
_NO_VALUES = np.array((0, [0, 0, np.inf, -np.inf, 0, 0, *[0] * BINS], [2**64 - 1, 0], 0), _COLUMN).tobytes()


class Summary(NamedTuple):
    """The statistics of some rows, but for their value counts. Each array is a view, with a line for each column."""

    rows: int
    data: bytearray

    @classmethod
    def blank(cls, rows: int, columns: int) -> Self:
        """Return a summary in which no column has any values."""
        return cls(rows, bytearray(_NO_VALUES) * columns)

    @property
    def columns(self) -> NDArray[np.void]:
        return np.frombuffer(self.data, _COLUMN)

    @property
    def missing(self) -> Ints:
        return self.columns["missing"]

    @property
    def moments(self) -> Floats:
        return self.columns["moments"]

    @property
    def extremes(self) -> NDArray[np.uint64]:
        """The least and the greatest integer, minus the least of `ColumnType.limits`. `moments` may round them."""
        return self.columns["extremes"]

    @property
    def items(self) -> Ints:
        """Of lists, whose moments are those of their items: all items, the missing ones, and the most in a list."""
        return self.columns["items"]

    def count_lists(self, index: int, lists: pa.ChunkedArray, kind: ListType) -> None:
        """Complete a column of lists, whose items have been summarized in its place."""
        lengths = [kind.lengths(chunk) for chunk in lists.chunks]
        longest = max((each.max(initial=0) for each in lengths), default=0)
        self.items[index] = sum(each.sum() for each in lengths), self.missing[index], longest
        self.missing[index] = lists.null_count


def summarize(table: pa.Table, tally: Tally, *, count: bool = True) -> Summary:
    """Return the statistics of a block. With `count`, also add its values to the tally."""
    summary = Summary.blank(len(table), table.num_columns)
    start = 0
    for index, kind in tally.apart.items():
        _fill(summary, table.select(range(start, index)), start, tally, count)
        chunks, start = table.column(index).chunks, index + 1
        if not isinstance(kind, ListType):
            summary.missing[index] = table.column(index).null_count
            continue
        items = pa.chunked_array([chunk.flatten() for chunk in chunks], kind.item.arrow)
        _fill(summary, pa.Table.from_arrays([items], ["items"]), index, tally, count)
        summary.count_lists(index, table.column(index), kind)
    _fill(summary, table.select(range(start, table.num_columns)) if start else table, start, tally, count)
    return summary


def _fill(summary: Summary, table: pa.Table, first: int, tally: Tally, count: bool) -> None:
    """Summarize columns of scalars, as those of `summary` and `tally` from `first` on."""
    if not table.num_columns or not len(table):
        return
    if tally.compiled:
        rows, counts = BlockRows.of(table).compiled(), tally.compiled if count else None
        ((_, _, data),) = kernels.native.encode_blocks([rows], None, counts, first)
        summary.columns[first : first + table.num_columns] = np.frombuffer(data, _COLUMN)
        return
    columns = zip(contiguous(table).columns, column_types(table.schema), strict=True)
    for index, (column, kind) in enumerate(columns, first):
        summary.missing[index] = column.null_count
        if count and tally.wants(index):
            tally.add(index, ValueCounts.of(column))
        if kind.has_moments and column.null_count < len(column):
            values, by_row = numbers(kind.as_number(column.drop_null())), np.full(len(column), np.nan)
            by_row[present(column)] = values
            _fill_moments(summary.moments[index], by_row)
            if kind.limits:
                summary.extremes[index] = int(values.min()) - kind.limits[0], int(values.max()) - kind.limits[0]


def _fill_moments(moments: Floats, by_row: Floats) -> None:
    finite = np.isfinite(by_row)
    moments[INFINITE], values = np.count_nonzero(np.isinf(by_row)), by_row[finite]
    if not len(values):
        return
    moments[COUNT], moments[LOW], moments[HIGH] = len(values), values.min() + 0.0, values.max() + 0.0  # never -0.0
    width, first = choose_bins(moments[LOW], moments[HIGH])
    moments[HISTOGRAM] = np.bincount((np.floor(values * (1 / width)) - first).astype(np.intp), minlength=BINS)
    with np.errstate(over="ignore", invalid="ignore"):
        np.setbufsize(_LONGEST_SUM)  # Older versions of NumPy sum a buffer at a time, in another order.
        moments[MEAN_OFFSET] = np.where(finite, by_row - moments[LOW], 0).sum() / len(values)
        moments[SQUARES] = np.square(values - moments[LOW] - moments[MEAN_OFFSET]).sum()


def choose_bins(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Return the width of the narrowest `BINS` bins that span each range, and the number of the first one.

    The width is a power of two, and bin `n` starts at `n * width`. So two histograms always merge exactly.
    """
    low, high = _finite_or_zero(low), _finite_or_zero(high)
    finest = np.maximum(np.maximum(-low, high) * 2.0**-48, 2.0**-1000)
    width = np.ldexp(1.0, np.frexp(np.maximum(high / BINS - low / BINS, finest))[1])
    width *= 1 + (np.floor(high / width) - np.floor(low / width) >= BINS)
    return width, np.floor(low / width)


def _finite_or_zero(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, 0.0)
