"""`Dataset`: a converted dataset, or a view of some, as users see it."""

import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np
import pyarrow as pa

from csv2wds.dataset.brace_pattern import brace_pattern
from csv2wds.dataset.display import notebook_html
from csv2wds.dataset.keys import Key, key_columns
from csv2wds.dataset.narrowing import filtered, fold_side, sampled, warn_of_gaps
from csv2wds.dataset.spans import Groups, Windows
from csv2wds.dataset.statistics import ColumnStats, ViewStatistics
from csv2wds.dataset.views import Rows, View
from csv2wds.errors import UsageError, whole_number
from csv2wds.shards.stored import StoredDataset

if TYPE_CHECKING:
    import pandas as pd


class Dataset:
    """A converted dataset in any store, as it was when it was opened, or a view of some of its rows.

    Opening it reads the manifest and the index, and no rows. It also works as a map-style dataset in a `DataLoader`.
    But each row that is read that way costs the decoding of its whole block, so train with `Loader`.

    Args:
        url: The dataset's folder or its `manifest.json`, as a path or a URL, such as an `s3://` one. A list of
            these, or of datasets with the same columns, joins them: one after the other, with nothing copied.
        storage_options: Keys, endpoint and deadlines for a remote store.

    Example:
        >>> import csv2wds
        >>> flights = csv2wds.Dataset("flights")
        >>> flights[0]["year"]
        2013
    """

    def __init__(
        self,
        url: "str | os.PathLike[str] | Sequence[str | os.PathLike[str] | Dataset]",
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        given: Sequence[Any] = url if isinstance(url, list | tuple) else [url]
        if not given:
            raise UsageError("Dataset needs a path or a URL, or a list of datasets, and this list is empty.")
        if wrong := [each for each in given if not isinstance(each, str | os.PathLike | Dataset)]:
            raise UsageError(f"Dataset needs a path or a URL, not a {type(wrong[0]).__name__}, or a list of datasets.")
        self._view: View = Rows.join(
            [
                each._view
                if isinstance(each, Dataset)
                else Rows.of(StoredDataset.open(os.fspath(each), storage_options))
                for each in given
            ]
        )

    @property
    def url(self) -> str:
        """The dataset's folder, without any login or query string. A view has that of its first dataset.

        Example:
            >>> csv2wds.Dataset("flights").url.endswith("flights")
            True
        """
        return stored(self).store.url

    @property
    def schema(self) -> pa.Schema:
        """The names and Arrow types of the columns. For windows and groups, each is a list.

        Example:
            >>> csv2wds.Dataset("flights").schema.field("distance").type
            DataType(int64)
        """
        return self._view.schema

    @property
    def pattern(self) -> str:
        """The URLs of all shards as one brace pattern, for `webdataset.WebDataset`. It has no login or query string.

        Example:
            >>> import csv2wds
            >>> halves = csv2wds.convert("data/", "two-shards", shard_rows=len(csv2wds.Dataset("flights")) // 2 + 1)
            >>> halves.pattern.rpartition("/")[2]
            'shard-{000000..000001}.tar'
        """
        if not self._view.is_plain:
            raise UsageError(
                "A view has no shards of its own. Write them with csv2wds.convert(view, dest), and for files add "
                'their extensions, as in members={"jpg": "image", "cls": "label"}.'
            )
        return stored(self).store.locate(brace_pattern(stored(self).manifest.shards))

    @cached_property
    def stats(self) -> Mapping[str, ColumnStats]:
        """The statistics of each column, by name. They are stored, but for a view's own rows, which take one scan.

        Example:
            >>> month = csv2wds.Dataset("flights").stats["month"]
            >>> month.min, month.max, month.missing
            (1, 12, 0)
        """
        return ViewStatistics(self._view.rows).for_users()

    def filter(self, *conditions: str) -> "Dataset":
        """Return a view of the rows that meet every condition. Their columns are scanned once, and the result cached.

        Args:
            *conditions: As for `--where`: "month <= 10", "origin in (JFK, LGA)", with `not in`, or "delay is missing",
                with `is not missing`. A missing value meets no other condition. They are parsed, never evaluated.

        Returns:
            A view, which copies nothing and goes wherever a dataset does.

        Example:
            >>> summer = csv2wds.Dataset("flights").filter("month in (6, 7, 8)", "arr_delay is not missing")
            >>> summer.stats["month"].min, summer.stats["arr_delay"].missing
            (6, 0)
        """
        if not conditions:
            raise UsageError("filter needs a condition, such as 'month <= 10'.")
        if isinstance(conditions[0], list | tuple):
            raise UsageError("filter takes each condition as an argument. For a list, call filter(*conditions).")
        return wrap(filtered(self._rows("filter"), conditions, "filter"))

    def sample(self, fraction: float, *, seed: int = 0, by: Key | None = None) -> "Dataset":
        """Return a view of a random share of the rows, in their stored order.

        Args:
            fraction: The share, above 0 and at most 1.
            seed: Fixes the draw.
            by: A column, or a list of them. About that share of its values is drawn, each with all its rows.

        Returns:
            A view. Without `by`, it needs no scan.

        Example:
            >>> flights = csv2wds.Dataset("flights")
            >>> abs(len(flights.sample(0.01)) - len(flights) / 100) < 1
            True
        """
        return wrap(sampled(self._rows("sample"), fraction, seed, by))

    def fold(self, index: int, *, of: int, by: Key | None = None, seed: int = 0) -> tuple["Dataset", "Dataset"]:
        """Divide the rows into random folds, and hold one out. Over all values of `index`, each row is held out once.

        Args:
            index: The fold to hold out, from 0.
            of: The number of folds.
            by: A column, or a list of them. Rows with the same value stay in the same fold.
            seed: Fixes the folds.

        Returns:
            A view of the other folds, for training, and a view of this one. Each has statistics of its own rows.

        Example:
            >>> train, val = csv2wds.Dataset("flights").fold(0, of=5, by="tailnum")
            >>> set(train.stats["tailnum"].values) & set(val.stats["tailnum"].values)
            set()
        """
        train, val = (wrap(fold_side(self._rows("fold"), index, of, by, seed, held_out=side)) for side in (False, True))
        return train, val

    def windows(self, length: int, *, stride: int = 1, by: Key | None = None) -> "Dataset":
        """Return a view whose samples are consecutive rows. A loader's entries are then `[batch, length, ...]`.

        Args:
            length: The rows in a window. Keys with fewer give none, and a warning counts them.
            stride: The rows from the start of one window to that of the next, counted from each key's first row.
            by: A column, or a list of them. A window stays within one value of it, whose rows must be adjacent.

        Returns:
            A view that takes no further view. Its `len` counts windows, and as a table it has a list in each cell.

        Example:
            >>> days = csv2wds.Dataset("flights").windows(24, stride=6)
            >>> next(iter(csv2wds.Loader(days, 32, columns={"x": ["distance", "hour"]})))["x"].shape
            torch.Size([32, 24, 2])
        """
        sizes = whole_number("windows: length", length, 1), whole_number("windows: stride", stride, 1)
        if max(sizes) >= 1 << 31:
            raise UsageError(f"windows: length and stride must be below 2**31, not {max(sizes):,}.")
        warn_of_gaps(rows := self._rows("windows"), "windows")
        return wrap(Windows(rows, key_columns(stored(self), by, "windows: by"), *sizes))

    def groups(self, by: Key) -> "Dataset":
        """Return a view whose samples are all rows of one key. A batch has flat rows, and their `__offsets__`.

        Args:
            by: A column, or a list of them. The rows of each value must be adjacent, as `convert --sort-by` makes them.

        Returns:
            A view that takes no further view. Its `len` counts groups, and as a table it has a list in each cell.

        Example:
            >>> import pandas as pd
            >>> clicks = csv2wds.convert(pd.DataFrame({"query": ["a", "a", "b"], "rank": [1, 2, 1]}), "clicks")
            >>> next(iter(csv2wds.Loader(clicks.groups("query"), 2, shuffle=False)))["__offsets__"].tolist()
            [0, 2, 3]
        """
        warn_of_gaps(rows := self._rows("groups"), "groups")
        return wrap(Groups(rows, key_columns(stored(self), () if by is None else by, "groups: by")))

    def __len__(self) -> int:
        """Return the number of rows, or of windows or groups."""
        return len(self._view)

    def __repr__(self) -> str:
        if not self._view.is_plain:  # Its length may take a scan.
            return f"Dataset({self._view.name}, columns={len(self.schema):,})"
        return f"Dataset({self.url!r}, rows={len(self):,}, columns={len(self.schema):,})"

    def _repr_html_(self) -> str:
        """Show the size, the types and the first rows in a notebook. That reads the start of the dataset."""
        return notebook_html(self._view)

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
        for record_batch in self._view.batches():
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
        names = self.schema.names if columns is None else list(dict.fromkeys(stored(self).column_names(columns)))
        return self._view.take(np.asarray(indices), names)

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
        names = self.schema.names if columns is None else stored(self).column_names(columns)
        return pa.Table.from_batches(self._view.batches(names)) if len(self) else self.take([], names)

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

        return to_frame(table, self._view.rows.with_missing)

    def _rows(self, method: str) -> Rows:
        if self._view is not self._view.rows:
            advice = "Call it before" + ", with by= to draw whole keys" * (method in ("sample", "fold")) + "."
            raise UsageError(f"{method}() cannot follow {self._view.call[1:]}, which must come last. {advice}")
        return self._view.rows


def view_of(dataset: Dataset) -> View:
    """Give the rest of the package what is behind a `Dataset`."""
    return dataset._view


def stored(dataset: Dataset) -> StoredDataset:
    """Return the store, manifest and index under a `Dataset`, or under the first of several that are joined."""
    return dataset._view.rows.first


def wrap(view: View | StoredDataset) -> Dataset:
    """The reverse of `view_of` and `stored`."""
    dataset = Dataset.__new__(Dataset)
    dataset._view = view if isinstance(view, View) else Rows.of(view)
    return dataset
