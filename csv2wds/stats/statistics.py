"""Gathers the statistics of a dataset while its shards are written.

Any thread may reduce a block to a `Summary`, and add its values to the `Tally`. `Statistics` adds the summaries up in
the order of the blocks, and gives what the manifest and the values file store. Columns go by their index in the schema.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import pyarrow as pa

from csv2wds.kernels.count import Tally, ValueCounts
from csv2wds.kernels.summarize import BINS, Summary, summarize
from csv2wds.stats.counts import History, are_worth_storing, column_limits
from csv2wds.stats.moments import merge_summaries
from csv2wds.types import ColumnType, ListType, column_types

_MERGED_AT_ONCE = 8  # Another number would change the last digits of the stored means.


@dataclass(frozen=True)
class Column:
    """One column's statistics, as the manifest stores them. The fields' names and order are those of its JSON.

    The fields from `min` on are set only for types that have moments. They cover the finite values, in the numbers
    that `ColumnType.as_number` gives. For lists, `missing` counts whole lists, and all else is about their items.
    """

    name: str
    type: str
    missing: int
    distinct: int | None = None  # None unless the values file has this column
    min: float | int | None = None
    max: float | int | None = None
    mean: float | None = None
    std: float | None = None
    infinite: int = 0
    histogram: list[int] | None = None
    # Only for lists:
    items: int | None = None
    missing_items: int | None = None
    max_length: int | None = None

    def finite(self, rows: int) -> int:
        """The number of values that the moments cover, in a dataset of so many rows."""
        present = rows - self.missing if self.items is None else self.items - (self.missing_items or 0)
        return present - self.infinite


class Totals(NamedTuple):
    """The statistics of some shards. It is small, and can be sent to another process."""

    summary: Summary
    counts: Mapping[int, ValueCounts | None]  # None for a column whose counts were given up


class Statistics:
    """The running total of the statistics of a dataset's blocks."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema, self._limits = schema, column_limits(schema)
        self.tally = Tally(schema, self._limits)
        self._earlier_counts: History = {}
        self._total: list[Summary] = []  # one, after the first merge
        self._unmerged: list[Summary] = []

    @classmethod
    def continuing(cls, schema: pa.Schema, rows: int, columns: Sequence[Column], stored_counts: History) -> Self:
        """Start from the statistics of an existing dataset, in order to append to it."""
        self, summary = cls(schema), Summary.blank(rows, len(schema))
        for index, (column, kind) in enumerate(zip(columns, column_types(schema), strict=True)):
            summary.missing[index], kind = column.missing, kind.scalar
            summary.items[index] = column.items or 0, column.missing_items or 0, column.max_length or 0
            if kind.has_moments:
                summary.moments[index] = _stored_moments(column, rows)
            if kind.limits and column.min is not None and column.max is not None:
                summary.extremes[index] = int(column.min) - kind.limits[0], int(column.max) - kind.limits[0]
            if column.name not in stored_counts:
                self.tally.add(index, None)
        self.add(summary)
        self._earlier_counts = stored_counts
        return self

    def summarize(self, record_batch: pa.RecordBatch) -> Summary:
        """Count a block's values, and return the rest of its statistics for `add`. This can run on any thread."""
        return summarize(pa.Table.from_batches([record_batch]), self.tally)

    def add(self, summary: Summary) -> None:
        self._unmerged.append(summary)
        if len(self._unmerged) == _MERGED_AT_ONCE:
            self._total, self._unmerged = [merge_summaries(self._total + self._unmerged)], []

    def add_totals(self, totals: Totals) -> None:
        self.add(totals.summary)
        for index, counts in totals.counts.items():
            self.tally.add(index, counts)

    def totals(self, map: Callable[..., Iterable[Any]] = map) -> Totals:
        summaries = self._total + self._unmerged or [Summary.blank(0, len(self._schema))]
        return Totals(merge_summaries(summaries), self.tally.totals(map))

    def finish(self) -> tuple[list[Column], History]:
        """Return the columns for the manifest, and the counts for the values file."""
        (summary, latest_counts), columns, stored_counts = self.totals(), [], {}
        for index, (name, kind) in enumerate(zip(self._schema.names, column_types(self._schema), strict=True)):
            distinct = None
            if latest := latest_counts.get(index):
                generations = [*self._earlier_counts.get(name, ()), latest]
                if self._limits.allow(overall := ValueCounts.merge(generations)) and are_worth_storing(overall):
                    stored_counts[name], distinct = generations, len(overall.counts)
            columns.append(_column(name, kind, distinct, summary, index))
        return columns, stored_counts


def _column(name: str, kind: ColumnType, distinct: int | None, summary: Summary, index: int) -> Column:
    if isinstance(kind, ListType):
        items, missing_items, longest = summary.items[index].tolist()
        of_items = _column(name, kind.item, distinct, summary._replace(rows=items), index)
        missing = summary.missing.item(index)
        return replace(
            of_items, type=kind.name, missing=missing, items=items, missing_items=missing_items, max_length=longest
        )
    if not kind.has_moments:
        return Column(name, kind.name, summary.missing.item(index), distinct)
    count, infinite, low, high, mean_offset, squares, *bins = summary.moments[index].tolist()
    missing = summary.rows - int(count) - int(infinite)  # NaN is missing too.
    if not count:
        return Column(name, kind.name, missing, distinct, infinite=int(infinite))
    mean, std = low + mean_offset, math.sqrt(squares / (count - 1)) if count > 1 else math.nan
    finite_mean, finite_std = (value if math.isfinite(value) else None for value in (mean, std))
    if kind.limits:
        low, high = (kind.limits[0] + extreme for extreme in summary.extremes[index].tolist())
    while not bins[-1]:
        bins.pop()
    histogram = list(map(int, bins))
    return Column(name, kind.name, missing, distinct, low, high, finite_mean, finite_std, int(infinite), histogram)


def _stored_moments(column: Column, rows: int) -> list[float]:
    """Undo `_column`. A mean or a standard deviation that overflowed was stored as None, and stays unknown."""
    count = column.finite(rows)
    low, high = (math.inf, -math.inf) if column.min is None or column.max is None else (column.min, column.max)
    mean_offset = 0.0 if not count else math.nan if column.mean is None else column.mean - low
    squares = 0.0 if count < 2 else math.nan if column.std is None else column.std * column.std * (count - 1)
    histogram = [*(column.histogram or ()), *[0] * BINS][:BINS]
    return list(map(float, (count, column.infinite, low, high, mean_offset, squares, *histogram)))
