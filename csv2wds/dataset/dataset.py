"""`Dataset` and `ColumnStats`: a converted dataset as users see it, with its rows, schema and statistics."""

import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from csv2wds.dataset.display import html_table
from csv2wds.errors import Error, UsageError, counted, whole_number
from csv2wds.kernels.count import ValueCounts
from csv2wds.shards.manifest import Shard, shard_number
from csv2wds.shards.stored import StoredDataset
from csv2wds.stats.moments import histogram_ranges
from csv2wds.types import stored_type

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_ROWS, _SHOWN_COLUMNS = 5, 30  # in a notebook


class NoSuchRow(Error, IndexError):
    """A row number is outside the dataset."""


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
    _stored: StoredDataset = field(repr=False, compare=False)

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
        values, counts = ValueCounts.merge(self._stored.history[self._name])
        table = pa.table({"value": values, "count": counts})
        table = table.take(pc.sort_indices(table, [("count", "descending"), ("value", "ascending")]))
        return dict(zip(table["value"].to_pylist(), table["count"].to_pylist(), strict=True))


class Dataset:
    """A converted dataset on disk, HTTP or S3, as it was when it was opened.

    Opening it reads the manifest and the index, and no rows. It also works as a map-style dataset in a `DataLoader`.
    But each row that is read that way costs the decoding of its whole block, so train with `Loader`.

    Args:
        url: The dataset's folder or its `manifest.json`, as a path or an `http(s)://` or `s3://` URL.
        storage_options: Keys, endpoint and deadlines for a remote store.

    Example:
        >>> import csv2wds
        >>> flights = csv2wds.Dataset("flights")
        >>> flights[0]["year"]
        2013
    """

    # The number, chosen columns and rows of the last block read, so that reading row after row decodes it once.
    _last_block: tuple[int, list[str] | None, pa.RecordBatch] | None = None

    def __init__(self, url: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(url, str | os.PathLike):
            raise UsageError(f"Dataset needs a path or a URL, not a {type(url).__name__}.")
        self._stored = StoredDataset.open(os.fspath(url), storage_options)

    @property
    def url(self) -> str:
        """The dataset's folder, without any login or query string.

        Example:
            >>> csv2wds.Dataset("flights").url.endswith("flights")
            True
        """
        return self._stored.store.url

    @property
    def schema(self) -> pa.Schema:
        """The names and Arrow types of the columns.

        Example:
            >>> csv2wds.Dataset("flights").schema.field("distance").type
            DataType(int64)
        """
        return self._stored.manifest.schema

    @property
    def pattern(self) -> str:
        """The URLs of all shards as one brace pattern, for `webdataset.WebDataset`. It has no login or query string.

        Example:
            >>> import csv2wds
            >>> halves = csv2wds.convert("data/", "two-shards", shard_rows=len(csv2wds.Dataset("flights")) // 2 + 1)
            >>> halves.pattern.rpartition("/")[2]
            'shard-{000000..000001}.tar'
        """
        return self._stored.store.locate(brace_pattern(self._stored.manifest.shards))

    @cached_property
    def stats(self) -> Mapping[str, ColumnStats]:
        """The statistics of each column, by name. They were gathered during the conversion, so no row is read.

        Example:
            >>> month = csv2wds.Dataset("flights").stats["month"]
            >>> month.min, month.max, month.missing
            (1, 12, 0)
        """
        stats = {}
        for column in self._stored.manifest.columns:
            low, high, histogram = None, None, []
            if column.min is not None and column.max is not None:
                low, high = map(stored_type(column.type).scalar.from_number, (column.min, column.max))
                histogram = histogram_ranges(column.min, column.max, column.histogram or ())
            numbers = column.missing, low, high, column.mean, column.std, column.infinite, column.distinct
            of_lists = column.items, column.missing_items, column.max_length
            stats[column.name] = ColumnStats(*numbers, histogram, *of_lists, column.name, self._stored)
        return stats

    def __len__(self) -> int:
        """Return the number of rows."""
        return self._stored.manifest.rows

    def __repr__(self) -> str:
        return f"Dataset({self.url!r}, rows={len(self):,}, columns={len(self.schema):,})"

    def _repr_html_(self) -> str:
        """Show the size, the types and the first rows in a notebook. That reads the start of the dataset."""
        names = self.schema.names
        caption = f"{self.url}: {counted(len(self), 'row')}, {counted(len(names), 'column')}"
        if len(names) > _SHOWN_COLUMNS:
            caption += f". These are the first {_SHOWN_COLUMNS}: choose others with head(columns=[...])."
        return html_table(self.take(range(min(_SHOWN_ROWS, len(self))), names[:_SHOWN_COLUMNS]), caption)

    @overload
    def __getitem__(self, row: SupportsIndex) -> dict[str, Any]: ...

    @overload
    def __getitem__(self, row: slice) -> pa.Table: ...

    def __getitem__(self, row: SupportsIndex | slice) -> dict[str, Any] | pa.Table:
        """Read one row, or a slice of rows.

        Args:
            row: The row's number, from 0, or a slice as of a list. A negative number counts from the end.

        Returns:
            One row's Python values by column name, with None for a missing one. For a slice, a table as from `take`.

        Example:
            >>> csv2wds.Dataset("flights")[-1]["year"]
            2013
            >>> csv2wds.Dataset("flights")[10:20].shape
            (10, 19)
        """
        try:
            wanted = range(len(self))[row] if isinstance(row, slice) else operator.index(row)
        except (TypeError, ValueError):
            raise UsageError(
                f"A Dataset takes a row number or a slice of them, not {row!r}. "
                "For a list of rows, use take(), and for columns, to_arrow() or to_pandas()."
            ) from None
        return self.take(wanted) if isinstance(wanted, range) else self.__getitems__([wanted])[0]

    def __getitems__(self, rows: Sequence[int]) -> list[dict[str, Any]]:
        """Read several rows as dicts. A `DataLoader` calls this to fetch a whole batch at once."""
        found: list[dict[str, Any]] = self.take(rows).to_pylist()
        return found

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield every row as a dict, in the stored order, without holding them all in memory.

        Example:
            >>> flights = csv2wds.Dataset("flights")
            >>> next(iter(flights)) == flights[0]
            True
        """
        for record_batch in self._stored.batches():
            yield from record_batch.to_pylist()

    def head(self, n: int = 5, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """Read the first rows, and no more blocks than hold them.

        Args:
            n: The number of rows. A shorter dataset gives all that it has.
            columns: The columns to read, in the order wanted. The default is all of them.

        Returns:
            A DataFrame with the dtypes that `to_pandas` gives.

        Example:
            >>> csv2wds.Dataset("flights").head(3, ["origin", "dest"]).shape
            (3, 2)
        """
        return self._to_frame(self.take(range(min(whole_number("n", n, 0), len(self))), columns))

    def take(
        self, indices: Sequence[int] | np.typing.NDArray[np.integer], columns: Sequence[str] | None = None
    ) -> pa.Table:
        """Read rows by number. Each block that holds any of them is read once.

        Args:
            indices: Row numbers in any order, which may repeat. Negative ones count from the end.
            columns: The columns to read, in the order wanted. The default is all of them.

        Returns:
            A table of those rows, in the order given.

        Raises:
            IndexError: A number is outside the dataset. The exception is also a `csv2wds.Error`.

        Example:
            >>> csv2wds.Dataset("flights").take([5, 2, 5]).shape
            (3, 19)
        """
        if columns is not None:
            columns = list(dict.fromkeys(self._stored.column_names(columns)))
        rows = np.asarray(indices)
        if not rows.size:
            return self.schema.empty_table().select(self.schema.names if columns is None else columns)
        if rows.ndim != 1 or rows.dtype.kind not in "iu":
            raise UsageError("take() needs a flat list of row numbers.")
        if len(outside := rows[(rows < -len(self)) | (rows >= len(self))]):
            raise NoSuchRow(f"There is no row {outside[0]:,}: {self.url} has {len(self):,} rows, numbered from 0.")
        rows = rows.astype(np.int64) % len(self)
        order = np.argsort(rows, kind="stable")
        rows, starts = rows[order], self._stored.index.starts
        block_numbers, firsts = np.unique(np.searchsorted(starts, rows, "right") - 1, return_index=True)
        numbers, last = block_numbers.tolist(), self._last_block
        blocks = (
            [last[2]] if last and (numbers, columns) == ([last[0]], last[1]) else self._stored.batches(numbers, columns)
        )
        taken = []
        for block, number, wanted in zip(blocks, numbers, np.split(rows, firsts[1:]), strict=True):
            taken.append(block.take(wanted - starts[number]))
            self._last_block = number, columns, block
        return pa.Table.from_batches(taken).take(np.argsort(order))

    def to_arrow(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Read all rows into memory as an Arrow table.

        Args:
            columns: The columns to read, in the order wanted. The default is all of them.

        Returns:
            A table with the stored types and values.

        Example:
            >>> csv2wds.Dataset("flights").to_arrow(["origin", "dest"]).column_names
            ['origin', 'dest']
        """
        return pa.Table.from_batches(
            self._stored.batches(columns=None if columns is None else self._stored.column_names(columns))
        )

    def to_pandas(self, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """Read all rows into memory as a DataFrame.

        Args:
            columns: The columns to read, in the order wanted. The default is all of them.

        Returns:
            A DataFrame. Integer and boolean columns with missing values get pandas' nullable types, and so stay exact.

        Example:
            >>> frame = csv2wds.Dataset("flights").to_pandas(["distance", "arr_delay"])
            >>> [str(dtype) for dtype in frame.dtypes]
            ['int64', 'Int64']
        """
        return self._to_frame(self.to_arrow(columns))

    def _to_frame(self, table: pa.Table) -> "pd.DataFrame":
        from csv2wds.dataset.to_pandas import to_frame  # Importing pandas is slow.

        return to_frame(table, self._stored.with_missing)


def stored(dataset: Dataset) -> StoredDataset:
    """Give the rest of the package the store, manifest and index behind a `Dataset`."""
    return dataset._stored


def wrap(opened: StoredDataset) -> Dataset:
    """The reverse of `stored`."""
    dataset = Dataset.__new__(Dataset)
    dataset._stored = opened
    return dataset


def brace_pattern(shards: Sequence[Shard]) -> str:
    """Return a pattern such as `shard-{000000..000007}.tar`, which expands to the names of the shards in order."""
    ranges: list[list[int]] = []
    for shard in shards:
        number = shard_number(shard.name) or 0
        if ranges and _continues(ranges[-1], number):
            ranges[-1].append(number)
        else:
            ranges.append([number])
    parts = list(map(_format_range, ranges))
    return f"shard-{parts[0]}.tar" if len(parts) == 1 else f"shard-{{{','.join(parts)}}}.tar"


def _continues(numbers: list[int], number: int) -> bool:
    """A range in braces rises in equal strides, and pads all its numbers to the same width."""
    stride = number - numbers[-1]
    same_width = len(f"{number:06d}") == len(f"{numbers[0]:06d}")
    return stride > 0 and same_width and (len(numbers) == 1 or stride == numbers[1] - numbers[0])


def _format_range(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"{numbers[0]:06d}"
    stride = numbers[1] - numbers[0]
    return f"{{{numbers[0]:06d}..{numbers[-1]:06d}{'' if stride == 1 else f'..{stride}'}}}"
