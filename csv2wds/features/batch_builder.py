"""How decoded columns become `SampleArrays` in their final dtypes, and those a batch."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from csv2wds import kernels
from csv2wds.arrays import Empty, Ints
from csv2wds.errors import Error, UsageError, format_names
from csv2wds.features.casts import cast_to_fitted
from csv2wds.features.entries import Codes, Dates, Entry, Numbers, Plain, list_specs
from csv2wds.features.sample_arrays import SampleArrays
from csv2wds.kernels.decode import padded_width
from csv2wds.kernels.lists import ListSpec, encode_lists
from csv2wds.kernels.samples import Array, CodeSpec, write_samples
from csv2wds.ragged import Ragged

OUTPUTS = ("torch", "numpy", "arrow", "pandas")
TABLE_OUTPUTS = ("arrow", "pandas")  # These keep plain columns exactly as they are stored.
# The metadata entries, which say where a sample came from.
ROW, REPEAT, SOURCE = "__row__", "__repeat__", "__source__"
OFFSETS = "__offsets__"  # of the groups among the rows of a batch


class BatchBuilder:
    """Decides which array holds each entry of an encoding, writes samples into those, and makes batches of them.

    `metadata` names the metadata entries to add, and `with_missing` the columns that have missing values. `keep` adds
    stored columns to `SampleArrays.table`, but not to the batch.
    """

    def __init__(
        self,
        entries: Mapping[str, Entry],
        schema: pa.Schema,
        output: str,
        *,
        metadata: Sequence[str] = (),
        with_missing: Collection[str] = (),
        keep: Sequence[pa.Field] = (),
    ) -> None:
        if clashes := [name for name in metadata if name in entries]:
            raise UsageError(
                f"row_ids and pad_last add {format_names(clashes)} to a batch. "
                "Give that column another name in columns=."
            )
        if output != "torch" and any(entry.dtype == "bfloat16" for entry in entries.values()):
            raise UsageError("bfloat16 needs output='torch'.")
        self._entries, self._output, self.metadata = entries, output, metadata
        self.schema = pa.schema([*schema, *(field for field in keep if field.name not in schema.names)])
        self._last_schema = self.schema  # The last one that needed no cast: the next block is likely to have it too.

        plain = {name: entry for name, entry in entries.items() if isinstance(entry, Plain)}
        self._nullable = {
            name for name, entry in plain.items() if entry.column in with_missing or entry.dtype == "float64"
        }
        self._in_table = {
            name: entry.column for name, entry in plain.items() if output in TABLE_OUTPUTS or entry.dtype is None
        }
        self._table_columns = list(dict.fromkeys([*self._in_table.values(), *(field.name for field in keep)]))
        # If the table would only be turned into lists of strings or bytes, these are the columns of those lists.
        only_text = all(schema.field(column).type in (pa.string(), pa.binary()) for column in self._in_table.values())
        self.text_lists = (
            list(self._in_table.values()) if only_text and output not in TABLE_OUTPUTS and not keep else []
        )

        # Plain columns of one dtype share a matrix, and are split into vectors only in the batch.
        self._vectors: dict[str, list[str]] = {}
        self._matrices: dict[str, Numbers | Codes | Dates] = {}
        self._of_lists: dict[str, tuple[Numbers | Codes, slice]] = {}  # each with its part of `list_specs`
        self.list_specs: list[ListSpec] = []
        for name, entry in entries.items():
            if name in self._in_table:
                continue
            made = Numbers(entry.columns, entry.dtype or "") if isinstance(entry, Plain) else entry
            if not isinstance(made, Dates) and (specs := list_specs(made, schema)):
                self._of_lists[name] = made, slice(len(self.list_specs), len(self.list_specs) + len(specs))
                self.list_specs += specs
            elif isinstance(entry, Plain):
                self._vectors.setdefault(made.dtype, []).append(name)
            else:
                self._matrices[name] = entry
        shared = [Numbers([plain[name].column for name in names], dtype) for dtype, names in self._vectors.items()]
        self.specs = [entry.spec for entry in (*self._matrices.values(), *shared)]

        every = [*self.specs, *(spec.items for spec in self.list_specs)]
        looked_up = {name for spec in every if isinstance(spec, CodeSpec) for name in spec.columns}
        as_stored = {
            *self._table_columns,
            *(name for spec in every if not isinstance(spec, CodeSpec) for name in spec.columns),
        }
        self.only_looked_up = sorted(looked_up - as_stored)  # These can be decoded as dictionaries.
        # So can these, whose values then stay in their block or page until a batch takes them.
        self.in_place = sorted(set(self.text_lists) - looked_up) if kernels.COMPILED else []
        as_floats = {name for spec in every if spec.dtype.startswith("float") for name in spec.columns}
        as_integers = {name for spec in every if not spec.dtype.startswith("float") for name in spec.columns}
        self._only_floats = as_floats - as_integers - {*self._table_columns, *(each.column for each in plain.values())}
        for entry in entries.values():
            for vocabulary in entry.vocabularies.values() if isinstance(entry, Codes) else ():
                _ = vocabulary.compiled  # Made before any worker is forked, so that all share its memory.

    @property
    def has_table(self) -> bool:
        return bool(self._table_columns)

    def sample_bytes(self, whole_row: int) -> int:
        """Estimate the size of a sample in a batch, given that of a decoded row."""
        dense = sum(spec.width * np.dtype(spec.dtype).itemsize for spec in self.specs)
        padded = sum((spec.length or 0) * np.dtype(spec.items.dtype).itemsize for spec in self.list_specs)
        varies = self.has_table or any(not spec.length for spec in self.list_specs)
        return dense + padded + 8 * len(self.metadata) + whole_row * varies

    def allocate(self, samples: int, empty: Empty = np.empty, *, padded: bool = False) -> list[Array]:
        """Return new dense arrays for so many samples. None of them is marked as a repeat.

        If `padded`, a matrix may have gaps between its rows, which makes it faster to fill in a random order.
        """
        widths = [padded_width(spec.width, spec.dtype) if padded else spec.width for spec in self.specs]
        dense = [
            empty((samples, width), spec.dtype)[:, : spec.width] for spec, width in zip(self.specs, widths, strict=True)
        ]
        metadata = (np.zeros(samples, bool) if name == REPEAT else empty((samples,), "int64") for name in self.metadata)
        return [*dense, *metadata]

    def metadata_array(self, dense: list[Array], name: str) -> Array:
        return dense[len(self.specs) + self.metadata.index(name)]

    def columns_left(self, written: Collection[int], lists_read: Collection[int]) -> list[str]:
        """Return the columns that `write` reads if these of the `specs` and of the `list_specs` are already done."""
        in_dense = (name for number, spec in enumerate(self.specs) if number not in written for name in spec.columns)
        in_lists = (spec.column for number, spec in enumerate(self.list_specs) if number not in lists_read)
        needed = {*self._table_columns, *in_dense, *in_lists}
        return [name for name in self.schema.names if name in needed]

    def write(
        self,
        columns: pa.RecordBatch,
        dense: list[Array],
        destinations: slice | Ints,
        written: Collection[int] = (),
        lists_read: Collection[int] = (),
    ) -> tuple[pa.RecordBatch | None, dict[int, Ragged]]:
        """Write samples to their `destinations` in the dense arrays. Return their table and lists, in input order."""
        if not columns.schema.equals(self._last_schema):
            names = columns.schema.names
            fields = map(self.schema.field, names)
            cast = pa.RecordBatch.from_arrays(list(map(self._cast_to_fitted, columns.columns, fields)), names)
            if cast.schema.equals(columns.schema):
                self._last_schema = columns.schema
            columns = cast
        for number, spec in enumerate(self.specs):
            if number not in written:
                write_samples(columns, spec, dense[number], destinations)
        lists = {
            number: encode_lists(columns.column(spec.column), spec)
            for number, spec in enumerate(self.list_specs)
            if number not in lists_read
        }
        return columns.select(self._table_columns) if self._table_columns else None, lists

    def formatter(self) -> Callable[[SampleArrays], Any]:
        """Return the function that makes the user's batch. It runs at every step, so all else is decided here."""
        format_entries = self._entry_formatter()
        if self._output in TABLE_OUTPUTS:
            return lambda samples: self._to_table(format_entries(samples))
        return format_entries

    def _wrapper(self) -> Callable[[Array], Any]:
        """Return the function that makes an array into what a batch holds."""
        if self._output == "torch":
            import torch

            return torch.from_numpy
        return _to_arrow if self._output in TABLE_OUTPUTS else lambda array: array

    def _entry_formatter(self) -> Callable[[SampleArrays], dict[str, Any]]:
        as_table, wrap = self._output in TABLE_OUTPUTS, self._wrapper()
        matrices = [
            (
                name,
                (-1,) if entry.vector and not entry.shape else entry.shape and (-1, *entry.shape),
                _with_dtype(wrap, entry),
            )
            for name, entry in self._matrices.items()
        ]
        of_lists = [
            (name, part, self._list_formatter(entry, self.list_specs[part], wrap))
            for name, (entry, part) in self._of_lists.items()
        ]
        vectors = list(enumerate(self._vectors.values(), len(matrices)))
        metadata, in_table = list(enumerate(self.metadata, len(self.specs))), list(self._in_table.items())
        filled = [(name, e.fill) for name, e in self._entries.items() if isinstance(e, Plain) and e.fill is not None]
        template = dict.fromkeys([*self._entries, *self.metadata])

        def format_batch(samples: SampleArrays) -> dict[str, Any]:
            batch: dict[str, Any] = template.copy()
            dense, table, lists, ragged, _ = samples
            for (name, shape, finish), array in zip(matrices, dense, strict=False):
                batch[name] = finish(array.reshape(shape) if shape else array)
            for name, part, format_lists in of_lists:
                batch[name] = format_lists(ragged[part])
            for number, names in vectors:
                batch.update(zip(names, map(wrap, np.ascontiguousarray(dense[number].T)), strict=True))
            for number, name in metadata:
                batch[name] = wrap(dense[number])
            if lists:
                batch.update(zip(self._in_table, lists, strict=True))
            elif table is not None:
                for name, column in in_table:
                    batch[name] = table.column(column) if as_table else table.column(column).to_pylist()
            for name, fill in filled:
                texts = batch[name]
                batch[name] = texts.fill_null(fill) if as_table else [fill if text is None else text for text in texts]
            return batch

        return format_batch

    def _list_formatter(
        self, entry: Numbers | Codes, specs: Sequence[ListSpec], wrap: Callable[[Array], Any]
    ) -> Callable[[Sequence[Ragged]], Any]:
        finish, lengths = _with_dtype(wrap, entry), [spec.length or 0 for spec in specs]

        def as_ragged(parts: Sequence[Ragged]) -> Any:
            values, offsets = finish(parts[0].values), wrap(parts[0].offsets)
            return (
                pa.ListArray.from_arrays(offsets, values) if self._output in TABLE_OUTPUTS else Ragged(values, offsets)
            )

        def as_matrix(parts: Sequence[Ragged]) -> Any:
            matrices = [part.values.reshape(-1, length) for part, length in zip(parts, lengths, strict=True)]
            matrix = matrices[0] if len(matrices) == 1 else np.concatenate(matrices, axis=1)
            return finish(matrix.reshape(-1, *entry.shape) if entry.shape else matrix)

        return as_matrix if all(lengths) else as_ragged

    def _to_table(self, batch: dict[str, Any]) -> Any:
        if self._output == "arrow":
            return pa.table(batch)
        from csv2wds.dataset.to_pandas import to_frame

        return to_frame(pa.table(batch), self._nullable)

    def _cast_to_fitted(self, column: pa.Array, field: pa.Field) -> pa.Array:
        if column.type == field.type or (
            field.name in self.only_looked_up + self.in_place and column.type == pa.dictionary(pa.int32(), field.type)
        ):
            return column
        return cast_to_fitted(column, field, only_as_floats=field.name in self._only_floats)


def _with_dtype(wrap: Callable[[Array], Any], entry: Numbers | Codes | Dates) -> Callable[[Array], Any]:
    """Return `wrap`, with the cast to the entry's dtype if its buffer has another."""
    if entry.dtype == entry.spec.dtype:
        return wrap
    if entry.dtype == "bfloat16":
        return lambda array: wrap(array).bfloat16()
    return partial(_narrowed, wrap, entry.dtype, entry.columns)


def _narrowed(wrap: Callable[[Array], Any], dtype: str, columns: list[str], array: Array) -> Any:
    narrow = array.astype(dtype)
    if not np.array_equal(narrow, array):
        value = array[narrow != array][0]
        raise Error(f"{format_names(columns)}: {dtype} cannot hold {value}. Pass a wider dtype, or clip=.")
    return wrap(narrow)


def _to_arrow(array: Array) -> pa.Array:
    lists = pa.array(array.ravel())
    for size in array.shape[:0:-1]:
        lists = pa.FixedSizeListArray.from_arrays(lists, size)
    return lists
