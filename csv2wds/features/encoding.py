"""`Encoding`: a fitted `columns=`, which can be saved and applied to other rows."""

import os
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from csv2wds.arrays import contiguous, whole
from csv2wds.errors import Error, UsageError, escape, format_names, one_of, unknown_column, warn
from csv2wds.features import saved
from csv2wds.features.batch_builder import OFFSETS, OUTPUTS, BatchBuilder
from csv2wds.features.decoding import decode_entry
from csv2wds.features.entries import Codes, Entry, Numbers, WindowPart
from csv2wds.features.sample_arrays import SampleArrays
from csv2wds.features.span_builder import GroupBuilder, WindowBuilder
from csv2wds.ingest.arrow_streams import is_arrow_stream, read_arrow_stream
from csv2wds.kernels.lists import ListPieces
from csv2wds.types import column_type, storable_type

_NUMBER_KINDS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)


class Encoding:
    """How a loader turns columns into a batch, with every mean, scale and vocabulary fixed.

    Get one from `loader.encoding` or `Encoding.load`, and do not construct it yourself. Call it on new rows when
    serving, or pass it as another loader's `columns`.

    Example:
        >>> import csv2wds
        >>> columns = {"x": csv2wds.Numeric(["distance"], normalize=True), "c": csv2wds.Categorical(["origin"])}
        >>> encoding = csv2wds.Loader("flights", 256, columns=columns).encoding
        >>> encoding([{"distance": 1400, "origin": "JFK"}])["x"].shape
        torch.Size([1, 1])
    """

    def __init__(self, entries: Mapping[str, Entry], schema: pa.Schema, parts: Mapping[str, WindowPart]) -> None:
        self._entries, self._schema, self._parts = entries, schema, parts

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it reads."""
        return list(self._schema.names)

    def __call__(self, rows: Any, output: str = "torch") -> Any:
        """Encode rows as the batch that a loader would give for them. NaN counts as missing.

        It makes no windows: every entry has all the rows given, whatever its `rows`.

        Args:
            rows: A DataFrame of pandas or Polars, any table with Arrow's stream interface, a dict of columns, or a list
                of dicts. Other columns are ignored.
            output: "torch", "numpy", "arrow" or "pandas", as for `Loader`.

        Returns:
            One batch, with the rows in the order given.

        Example:
            >>> import csv2wds
            >>> encoding = csv2wds.Loader("flights", 256, columns={"x": csv2wds.Numeric("air_time", fill=0)}).encoding
            >>> encoding({"air_time": [95, None]}, output="numpy")["x"].tolist()
            [95.0, 0.0]
        """
        one_of("output", output, OUTPUTS)
        table = self._to_record_batch(rows)
        if hasattr(rows, "iloc"):
            self._warn_of_lost_words(table)
        builder = BatchBuilder(self._entries, self._schema, output)
        dense = builder.allocate(len(table))
        kept, lists = builder.write(table, dense, slice(None))
        ragged = [
            ListPieces([lists[at]], spec).take(np.arange(len(table))) for at, spec in enumerate(builder.list_specs)
        ]
        return builder.formatter()(SampleArrays(dense, kept, (), ragged))

    def without(self, *names: str) -> "Encoding":
        """Leave entries out, such as the label, which rows that are being served do not have.

        Args:
            *names: Keys in `columns`.

        Returns:
            An encoding of the other entries, which needs only their columns.

        Example:
            >>> import csv2wds
            >>> columns = {"x": csv2wds.Numeric(["distance"], log=True), "y": csv2wds.Label("origin")}
            >>> csv2wds.Loader("flights", 256, columns=columns).encoding.without("y").columns
            ['distance']
        """
        entries = {name: entry for name, entry in self._entries.items() if name not in names}
        if unknown := [str(name) for name in names if not isinstance(name, str) or name not in self._entries]:
            raise UsageError(f"{format_names(unknown)}: no such entry. They are {format_names(list(self._entries))}.")
        if not entries:
            raise UsageError("without() would leave no entry. Name fewer of them.")
        used = {column for entry in entries.values() for column in entry.columns}
        parts = {name: part for name, part in self._parts.items() if name in entries}
        return Encoding(entries, pa.schema(field for field in self._schema if field.name in used), parts)

    def cardinalities(self, name: str) -> list[int]:
        """Count the codes of each column of a `Categorical` or `Label` entry, 0 included.

        Args:
            name: The entry's key in `columns`.

        Returns:
            For each of its columns, the size to give `nn.Embedding`.

        Example:
            >>> import csv2wds
            >>> loader = csv2wds.Loader("flights", 256, columns={"c": csv2wds.Categorical(["origin"])})
            >>> loader.encoding.cardinalities("c")
            [4]
        """
        return list(self._entry(name, Codes, "a Categorical").cardinalities)

    def decode(self, name: str, codes: Any) -> dict[str, list[Any]]:
        """Turn an entry back into values: codes into what they stand for, and numbers to before normalize and log.

        Args:
            name: The key in `columns` of a `Numeric`, a `Label`, or a `Categorical` that is not hashed.
            codes: The entry, or a model's prediction of it: a tensor, array, list or `Ragged`, shaped as in a batch.

        Returns:
            A list of values for each of the entry's columns, with None for a `Categorical`'s code 0.

        Example:
            >>> import csv2wds
            >>> encoding = csv2wds.Loader("flights", 256, columns={"c": csv2wds.Categorical("origin")}).encoding
            >>> encoding.decode("c", encoding({"origin": ["JFK", "Paris"]})["c"])
            {'origin': ['JFK', None]}
        """
        entry: Numbers | Codes = self._entry(name, Codes | Numbers, "a Numeric or a Categorical")
        return decode_entry(name, entry, self._schema, codes)

    def to_json(self) -> str:
        """Return the encoding as JSON text, which `Encoding.from_json` reads.

        Example:
            >>> import csv2wds
            >>> text = csv2wds.Loader("flights", 256, columns=["distance"]).encoding.to_json()
            >>> csv2wds.Encoding.from_json(text)
            Encoding('distance')
        """
        return saved.dump(self._entries, self._schema, self._parts)

    @classmethod
    def from_json(cls, text: str) -> "Encoding":
        """Read an encoding from JSON text. See `to_json` for an example.

        Args:
            text: What `to_json` returned.

        Returns:
            An encoding that gives the same batches.
        """
        try:
            return cls(*saved.parse(text))
        except (ValueError, KeyError, TypeError, AttributeError, pa.ArrowException) as error:
            raise Error(f"This is not a saved encoding, or it is damaged ({escape(repr(error), 100)}).") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the encoding to a JSON file.

        Args:
            path: A local file, which is replaced if it exists.

        Example:
            >>> import csv2wds
            >>> csv2wds.Loader("flights", 256, columns=["distance"]).encoding.save("encoding.json")
            >>> csv2wds.Encoding.load("encoding.json").columns
            ['distance']
        """
        try:
            Path(path).write_text(self.to_json())
        except OSError as error:
            raise Error(f"{path}: {error.strerror}. Name a file in a folder that you can write to.") from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Encoding":
        """Read an encoding from a file. See `save` for an example.

        Args:
            path: A local file that `save` wrote.

        Returns:
            An encoding that gives the same batches.
        """
        try:
            return cls.from_json(Path(path).read_text(errors="replace"))
        except OSError as error:
            raise Error(f"{path}: {error.strerror}. Name a file that Encoding.save wrote.") from None

    def __repr__(self) -> str:
        return f"Encoding({format_names(list(self._entries))})"

    def _to_record_batch(self, rows: Any) -> pa.RecordBatch:
        """Take the columns that the encoding reads from any kind of rows, and check them."""
        if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
            rows = {name: [row.get(name) for row in rows] for name in {name for row in rows for name in row}}
        if isinstance(rows, Mapping) and not all(
            isinstance(each, Sized) and not isinstance(each, str) for each in rows.values()
        ):
            raise UsageError("Encoding: a dict needs a list of values for each column. For one row, pass [row].")
        if is_arrow_stream(rows) and not isinstance(rows, pa.Table | pa.RecordBatch) and not hasattr(rows, "iloc"):
            rows = pa.concat_tables(read_arrow_stream(rows, "Encoding: the rows"))
        names = list(rows.schema.names if isinstance(rows, pa.Table | pa.RecordBatch) else rows)
        for name in self._schema.names:
            if name not in names:
                raise unknown_column(name, list(map(str, names)), "Encoding")
        try:
            table = pa.table([_to_array(rows[name]) for name in self._schema.names], names=self._schema.names)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise Error(f"Encoding: give each column one type and one length ({escape(str(error), 120)}).") from None
        for field, column in zip(self._schema, table.columns, strict=True):
            fitted = column_type(field.type)
            holds_numbers = any(is_kind(column.type) for is_kind in _NUMBER_KINDS)
            if not fitted.scalar.is_numeric and holds_numbers and column.null_count < len(column):
                raise Error(
                    f"Column '{escape(field.name)}' was {fitted} when it was fitted, but holds numbers here, which may "
                    "have lost a leading zero or be in another unit. Give it as text, as with read_csv(dtype=str)."
                )
        return contiguous(table)

    def _warn_of_lost_words(self, table: pa.RecordBatch) -> None:
        """pandas reads words such as `NA` as missing, whereas csv2wds keeps them in a column of text."""
        for entry in self._entries.values():
            for name, words in entry.words_like_missing.items() if isinstance(entry, Codes) else ():
                if table[name].null_count:
                    warn(
                        f"Column '{escape(name)}' has missing values here, and {format_names(words)} had a code of its "
                        "own in training. If pandas read this frame from CSV, pass it keep_default_na=False."
                    )

    def _entry(self, name: str, kind: Any, title: str) -> Any:
        if not isinstance(entry := self._entries.get(name), kind):
            known = [key for key, other in self._entries.items() if isinstance(other, kind)]
            raise UsageError(f"{name!r} is not {title} entry of columns. Those are: {format_names(known) or 'none'}.")
        return entry


def fitted_schema(encoding: Encoding) -> pa.Schema:
    """Return the type in which an encoding reads each of its columns."""
    return encoding._schema


def batch_builder(
    encoding: Encoding, output: str, *, window: int | None = None, groups: bool = False, **options: Any
) -> BatchBuilder:
    """Return a builder of this encoding's batches. It is not a method, so that it stays out of the public interface."""
    if window:
        return WindowBuilder(encoding._entries, encoding._schema, output, window, encoding._parts, **options)
    if encoding._parts:
        raise UsageError(
            f"columns[{next(iter(encoding._parts))!r}]: rows= takes a part of each window, and this source has no "
            "windows. Load dataset.windows(n), or leave out rows=."
        )
    if groups and OFFSETS in encoding._entries:
        raise UsageError(f"Groups add '{OFFSETS}' to a batch. Give that column another name in columns=.")
    return (GroupBuilder if groups else BatchBuilder)(encoding._entries, encoding._schema, output, **options)


def _to_array(values: Any) -> pa.Array | pa.ChunkedArray:
    """Return one column as Arrow, with NaN as missing whether it comes from pandas, NumPy, a list or Arrow."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        if getattr(values, "ndim", 1) == 2:  # a vector in each row
            return pa.FixedSizeListArray.from_arrays(pa.array(np.ravel(values), from_pandas=True), values.shape[1])
        return pa.array(values, from_pandas=True)
    if pa.types.is_decimal(values.type) and values.type.scale > 0:  # Arrow's direct cast can miss the nearest float.
        return values.cast(pa.string()).cast(pa.float64())
    if (given := storable_type(values.type)) and given.family == "number":
        return given.adopt(whole(values))
    return values
