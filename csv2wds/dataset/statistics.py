"""The statistics of a view's own rows: as the manifest stores them, and as users see them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import arrays
from csv2wds.dataset.scan_cache import cached
from csv2wds.dataset.subsets import Subset
from csv2wds.dataset.views import Rows
from csv2wds.kernels.count import ValueCounts
from csv2wds.records import from_json, to_json
from csv2wds.stats.counts import History, history_from_parquet, history_to_parquet
from csv2wds.stats.moments import histogram_ranges
from csv2wds.stats.statistics import Column, Statistics
from csv2wds.types import stored_type


@dataclass(frozen=True)
class ColumnStats:
    """The statistics of one column of a dataset.

    `min`, `max`, `mean`, `std` and `histogram` cover the finite values. They are None, or empty, for text and for a
    column with no such values. For dates and timestamps, `mean`, `std` and `histogram` count days, or ticks of the
    column's unit, since 1970.

    Attributes:
        missing: The number of rows that have no value.
        min: The least value, as the Python type of the column's values.
        max: The greatest value.
        mean: The arithmetic mean. For booleans, it is the share that is true.
        std: The sample standard deviation, as in pandas. It needs at least two values.
        infinite: The number of infinite values.
        distinct: The number of distinct values, or None where `values` is None.
        histogram: Up to 16 bins as `(start, stop, rows)`. A bin includes its start, and not its stop.
        items: For lists and vectors, the number of all their items. All statistics but `missing` are of those.
        missing_items: How many of them are missing.
        max_length: The most items in one list.

    Example:
        >>> month = csv2wds.Dataset("flights").stats["month"]
        >>> month.distinct, round(month.std)
        (12, 3)
        >>> start, stop, rows = month.histogram[0]
        >>> start, stop, rows == month.values[1]
        (1.0, 2.0, True)
    """

    missing: int
    min: Any
    max: Any
    mean: float | None
    std: float | None
    infinite: int
    distinct: int | None
    histogram: list[tuple[float, float, int]] = field(repr=False)
    items: int | None = field(repr=False)
    missing_items: int | None = field(repr=False)
    max_length: int | None = field(repr=False)
    _name: str = field(repr=False)
    _statistics: "ViewStatistics" = field(repr=False, compare=False)

    @cached_property
    def values(self) -> dict[Any, int] | None:
        """How often each value of a text or integer column occurs, commonest first.

        It is None for other types, and for a column with too many values: over 100,000, or over 8 MiB of text, and
        fewer in wide tables. It is also None for long texts that seldom repeat. The first use reads the values file.

        Example:
            >>> sorted(csv2wds.Dataset("flights").stats["origin"].values)
            ['EWR', 'JFK', 'LGA']
        """
        if self.distinct is None:
            return None
        values, counts = ValueCounts.merge(self._statistics.history[self._name])
        table = pa.table({"value": values, "count": counts})
        table = table.take(pc.sort_indices(table, [("count", "descending"), ("value", "ascending")]))
        return dict(zip(table["value"].to_pylist(), table["count"].to_pylist(), strict=True))


class ViewStatistics:
    """Whole datasets have theirs stored. For a subset, one scan takes those of all columns, on first use."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    @cached_property
    def columns(self) -> dict[str, Column]:
        columns = self._rows.first.manifest.columns if self._rows.is_plain else self._merged[0]
        return {column.name: column for column in columns}

    @property
    def history(self) -> History:
        return self._rows.first.history if self._rows.is_plain else self._merged[1]

    def for_users(self) -> dict[str, ColumnStats]:
        stats = {}
        for name, column in self.columns.items():
            low, high, histogram = None, None, []
            if column.min is not None and column.max is not None:
                low, high = map(stored_type(column.type).scalar.from_number, (column.min, column.max))
                histogram = histogram_ranges(column.min, column.max, column.histogram or ())
            numbers = column.missing, low, high, column.mean, column.std, column.infinite, column.distinct
            of_lists = column.items, column.missing_items, column.max_length
            stats[name] = ColumnStats(*numbers, histogram, *of_lists, name, self)
        return stats

    @cached_property
    def _merged(self) -> tuple[Sequence[Column], History]:
        schema, parts = self._rows.schema, self._rows.parts
        if len(parts) == 1:
            return _of_subset(parts[0])
        total = Statistics(schema)
        for part in parts:
            columns, history = _of_subset(part)
            by_name = {column.name: column for column in columns}
            own = Statistics.continuing(schema, int(part.counts.sum()), [by_name[name] for name in schema.names], {})
            total.add(own.totals().summary)
            for index, name in enumerate(schema.names):
                total.tally.add(index, ValueCounts.merge(history[name]) if name in history else None)
        columns, history = total.finish()
        return columns, {name: [counts[0].sorted()] for name, counts in history.items()}


def _of_subset(subset: Subset) -> tuple[Sequence[Column], History]:
    manifest = subset.stored.manifest
    if subset.parent is None:
        return manifest.columns, subset.stored.history

    def measure() -> pa.Table:
        statistics = Statistics(manifest.schema)
        for summary in subset.scan(manifest.schema.names, lambda _, rows: statistics.summarize(rows)):
            statistics.add(summary)
        columns, history = statistics.finish()
        parts = json.dumps(to_json(columns)).encode(), history_to_parquet(history) if history else b""
        sizes = arrays.edges_of(np.array(list(map(len, parts))))
        buffers = [None, pa.py_buffer(sizes), pa.py_buffer(b"".join(parts))]
        return pa.table({"files": pa.Array.from_buffers(pa.large_binary(), len(parts), buffers)})

    text, values = cached([subset.key, "statistics"], measure, subset.cache_dir)["files"].to_pylist()
    columns = [from_json(Column, each) for each in json.loads(text)]
    types = {each.name: stored_type(each.type).scalar.arrow for each in columns if each.distinct is not None}
    return columns, history_from_parquet(values, types) if types else {}
