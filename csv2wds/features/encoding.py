"""`Encoding`: a fitted `columns=`, which can be saved and applied to other rows."""

import json
import os
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from csv2wds.arrays import contiguous, whole
from csv2wds.errors import Error, UsageError, escape, format_names, one_of, unknown_column, warn
from csv2wds.features.batch_builder import OUTPUTS, BatchBuilder, Codes, Numbers, Output, Plain, SampleArrays
from csv2wds.features.specs import FLOAT_TYPES
from csv2wds.ingest.arrow_streams import is_arrow_stream, read_arrow_stream
from csv2wds.records import from_json, to_json
from csv2wds.types import column_type, storable_type, stored_type

_VERSION = 1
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

    def __init__(self, outputs: Mapping[str, Output], schema: pa.Schema) -> None:
        self._outputs, self._schema = outputs, schema

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it reads."""
        return list(self._schema.names)

    def __call__(self, rows: Any, output: str = "torch") -> Any:
        """Encode rows as the batch that a loader would give for them. NaN counts as missing.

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
        builder = batch_builder(self, output)
        dense = builder.allocate(len(table))
        return builder.formatter()(SampleArrays(dense, builder.write(table, dense, slice(None))))

    def cardinalities(self, name: str) -> list[int]:
        """Count the codes of each column of a `Categorical` entry, 0 included.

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
        return list(self._codes(name).cardinalities)

    def decode(self, name: str, codes: Any) -> dict[str, list[Any]]:
        """Turn the codes of a `Categorical` entry back into values. Hashed codes cannot be turned back.

        Args:
            name: The entry's key in `columns`.
            codes: A tensor, array or list of integers, shaped as in a batch.

        Returns:
            A list of values for each of the entry's columns, with None for code 0.

        Example:
            >>> import csv2wds
            >>> encoding = csv2wds.Loader("flights", 256, columns={"c": csv2wds.Categorical("origin")}).encoding
            >>> encoding.decode("c", encoding({"origin": ["JFK", "Paris"]})["c"])
            {'origin': ['JFK', None]}
        """
        entry = self._codes(name)
        if entry.vocabularies is None:
            raise Error(f"{name!r} is hashed, and a hash cannot be turned back into its value.")
        matrix = np.asarray(codes.cpu() if hasattr(codes, "cpu") else codes)
        matrix = matrix.reshape(-1, 1) if len(entry.columns) == 1 else np.atleast_2d(matrix)
        fits = matrix.shape[1:] == (len(entry.columns),) and matrix.dtype.kind in "iu"
        if not fits or (matrix < 0).any() or (matrix >= entry.cardinalities).any():
            raise UsageError(
                f"The codes of {name!r} must be integers in {len(entry.columns)} column(s), from 0 to below its "
                f"cardinalities {entry.cardinalities}."
            )
        return {
            column: vocabulary.take(pa.array(own.astype(np.int64) - 1, mask=own == 0)).to_pylist()
            for column, vocabulary, own in zip(entry.columns, entry.vocabularies, matrix.T, strict=True)
        }

    def to_json(self) -> str:
        """Return the encoding as JSON text, which `Encoding.from_json` reads.

        Example:
            >>> import csv2wds
            >>> text = csv2wds.Loader("flights", 256, columns=["distance"]).encoding.to_json()
            >>> csv2wds.Encoding.from_json(text)
            Encoding('distance')
        """
        types = {field.name: column_type(field.type).name for field in self._schema}
        entries = {name: _save_entry(output) for name, output in self._outputs.items()}
        return json.dumps({"encoding_version": _VERSION, "types": types, "entries": entries})

    @classmethod
    def from_json(cls, text: str) -> "Encoding":
        """Read an encoding from JSON text. See `to_json` for an example.

        Args:
            text: What `to_json` returned.

        Returns:
            An encoding that gives the same batches.
        """
        try:
            saved = json.loads(text)
            if saved["encoding_version"] != _VERSION:
                raise Error(f"The encoding has version {saved['encoding_version']!r}, not {_VERSION}. Upgrade csv2wds.")
            schema = pa.schema([(name, stored_type(kind).arrow) for name, kind in saved["types"].items()])
            return cls({name: _load_entry(entry, schema) for name, entry in saved["entries"].items()}, schema)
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
        return f"Encoding({format_names(list(self._outputs))})"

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
            if not fitted.is_numeric and holds_numbers and column.null_count < len(column):
                raise Error(
                    f"Column '{escape(field.name)}' was {fitted} when it was fitted, but holds numbers here, which may "
                    "have lost a leading zero or be in another unit. Give it as text, as with read_csv(dtype=str)."
                )
        return contiguous(table)

    def _warn_of_lost_words(self, table: pa.RecordBatch) -> None:
        """pandas reads words such as `NA` as missing, whereas csv2wds keeps them in a column of text."""
        for entry in self._outputs.values():
            for name, words in entry.words_like_missing.items() if isinstance(entry, Codes) else ():
                if table[name].null_count:
                    warn(
                        f"Column '{escape(name)}' has missing values here, and {format_names(words)} had a code of its "
                        "own in training. If pandas read this frame from CSV, pass it keep_default_na=False."
                    )

    def _codes(self, name: str) -> Codes:
        if not isinstance(entry := self._outputs.get(name), Codes):
            known = [key for key, output in self._outputs.items() if isinstance(output, Codes)]
            raise UsageError(
                f"{name!r} is not a Categorical entry of columns. Those are: {format_names(known) or 'none'}."
            )
        return entry


def batch_builder(encoding: Encoding, output: str, **options: Any) -> BatchBuilder:
    """Return a builder of this encoding's batches. It is not a method, so that it stays out of the public interface."""
    return BatchBuilder(encoding._outputs, encoding._schema, output, **options)


def _to_array(values: Any) -> pa.Array | pa.ChunkedArray:
    """Return one column as Arrow, with NaN as missing whether it comes from pandas, NumPy, a list or Arrow."""
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        return pa.array(values, from_pandas=True)
    if pa.types.is_decimal(values.type) and values.type.scale > 0:  # Arrow's direct cast can miss the nearest float.
        return values.cast(pa.string()).cast(pa.float64())
    if (given := storable_type(values.type)) and given.family == "number":
        return given.adopt(whole(values) if isinstance(values, pa.ChunkedArray) else values)
    return values


@dataclass(frozen=True)
class _SavedCodes:
    columns: list[str]
    vector: bool
    vocabularies: list[list[str | int | bool]] | None = None
    buckets: int | None = None


def _save_entry(output: Output) -> dict[str, Any]:
    if isinstance(output, Codes):
        vocabularies = output.vocabularies and [vocabulary.to_pylist() for vocabulary in output.vocabularies]
        return {"categorical": to_json(_SavedCodes(output.columns, output.vector, vocabularies, output.buckets))}
    return {"plain" if isinstance(output, Plain) else "numeric": to_json(output)}


def _load_entry(entry: dict[str, Any], schema: pa.Schema) -> Output:
    if "categorical" in entry:
        saved = from_json(_SavedCodes, entry["categorical"])
        kinds = [schema.field(name).type for name in saved.columns]
        if saved.vocabularies is None and (saved.buckets or 0) > 0:
            return Codes(saved.columns, saved.vector, buckets=saved.buckets)
        return Codes(
            saved.columns, saved.vector, [pa.array(*pair) for pair in zip(saved.vocabularies or (), kinds, strict=True)]
        )
    output = from_json(Plain, entry["plain"]) if "plain" in entry else from_json(Numbers, entry["numeric"])
    lists = [output.shift, output.scale, output.fill] if isinstance(output, Numbers) else []
    if (
        output.dtype not in (*FLOAT_TYPES, "int64", "bool", None)
        or not set(output.columns) <= set(schema.names)
        or any(values is not None and len(values) != len(output.columns) for values in lists)
    ):
        raise ValueError("an entry does not fit its columns")
    return output
