"""Decoding a block for the shuffle buffer.

The compiled `BlockWriter`, `ListReader` and `TextReader` go from a block's bytes to samples in one call. The portable
path takes two steps: `read_parquet`, and then samples.py or lists.py.
"""

from collections.abc import Sequence
from itertools import starmap
from math import inf, nan
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from csv2wds import arrays, kernels
from csv2wds.arrays import Empty, Ints
from csv2wds.kernels.lists import ListSpec, encode_lists
from csv2wds.kernels.samples import Array, CodeSpec, NumberSpec, Spec, Vocabulary
from csv2wds.ragged import Ragged
from csv2wds.types import column_type


class BlockWriter:
    """The compiled path for matrices, for blocks that have the schema `stored`.

    `taken` has the numbers of the specs that it writes. It leaves out those with a column that must first be cast to
    its type in `fitted`, and the rarer kinds, such as hashes of dates.
    """

    def __init__(self, specs: Sequence[Spec], stored: pa.Schema, fitted: pa.Schema) -> None:
        self.taken: list[int] = []
        entries = []
        for number, spec in enumerate(specs if kernels.COMPILED else ()):
            columns = [_compile_column(spec, at, stored, fitted) for at in range(len(spec.columns))]
            if all(columns):
                self.taken.append(number)
                entries.append((spec.dtype, list(filter(None, columns))))
        self._compiled = kernels.native.BlockWriter(entries) if entries else None

    def write(self, data: bytes | memoryview, out: Sequence[Array], destinations: Ints) -> bool:
        """Write row `i` of a block to row `destinations[i]` of each taken spec's matrix, unless that is negative.

        Gaps between a matrix's rows may be overwritten. Returns False if it declines the block, as for any fault.
        """
        matrices = [out[number] for number in self.taken]
        return self._compiled is None or self._compiled.write(data, matrices, destinations)


class ListReader:
    """The compiled path for lists. Its arguments and `taken` are as for `BlockWriter`."""

    def __init__(self, specs: Sequence[ListSpec], stored: pa.Schema, fitted: pa.Schema) -> None:
        self.taken: dict[int, ListSpec] = {}
        self._stored, entries = stored, []
        for number, spec in enumerate(specs if kernels.COMPILED else ()):
            is_list = column_type(fitted.field(spec.column).type).family == "list"
            if is_list and (column := _compile_column(spec.items, 0, stored, fitted)):
                self.taken[number] = spec
                entries.append((spec.items.dtype, column, spec.vector_length or 0))
        self._compiled = kernels.native.ListReader(entries) if entries else None

    def read(self, data: bytes | memoryview, rows: int, decoded_bytes: int) -> dict[int, Ragged] | None:
        """Return what `encode_lists` would for each taken spec, or None if it declines the block."""
        if (found := self._compiled.read(data, rows, decoded_bytes) if self._compiled else []) is None:
            return None
        return {
            number: self._with_missing_vectors(Ragged(items.view(spec.items.dtype), offsets), spec)
            for (number, spec), (items, offsets) in zip(self.taken.items(), found, strict=True)
        }

    def _with_missing_vectors(self, lists: Ragged, spec: ListSpec) -> Ragged:
        rows, length = len(lists.offsets) - 1, spec.vector_length
        if not length or len(lists.values) == rows * length:
            return lists
        missing = encode_lists(pa.nulls(1, self._stored.field(spec.column).type), spec).values
        vectors = np.tile(missing, (rows, 1))
        vectors[np.diff(lists.offsets) > 0] = lists.values.reshape(-1, length)
        return Ragged(vectors.reshape(-1), np.arange(rows + 1) * length)


class Texts(NamedTuple):
    """Rows of text or bytes that stay where they were decoded, for the kernels' `TextColumn`."""

    data: memoryview | NDArray[np.uint8]
    extents: Ints  # of each row: `start << 32 | size`, or -1 if it is missing

    @classmethod
    def of(cls, column: pa.Array) -> "Texts":
        """The column may be a dictionary."""
        if pa.types.is_dictionary(column.type):
            data, extents = cls.of(column.dictionary)
            indices = np.where(arrays.present(column), arrays.numbers(column.indices), -1)
            return cls(data, np.append(extents, -1)[indices])
        offsets = arrays.text_offsets(column).astype(np.int64)
        extents = offsets[:-1] << 32 | np.diff(offsets)
        return cls(arrays.text_data(column), np.where(arrays.present(column), extents, -1))


class TextReader:
    """The compiled path for columns of text or bytes that only become Python's objects."""

    def __init__(self, names: Sequence[str], stored: pa.Schema, fitted: pa.Schema) -> None:
        compiles = kernels.COMPILED and all(stored.field(name).type == fitted.field(name).type for name in names)
        self._names, self._numbers = names, list(map(stored.get_field_index, names)) if compiles else []

    def read(self, data: bytes | memoryview, rows: int, decoded_bytes: int, empty: Empty) -> dict[str, Texts] | None:
        """Return each column, in its decompressed pages, or None if it declines the block."""
        if not self._numbers:
            return None
        found = kernels.native.read_texts(
            data, self._numbers, rows, decoded_bytes, lambda size: empty((size,), "uint8")
        )
        return None if found is None else dict(zip(self._names, starmap(Texts, found), strict=True))


def padded_width(width: int, dtype: str) -> int:
    """Return how many values to leave room for in each row of a matrix that `BlockWriter` will fill.

    It writes rows of whole cache lines without reading them first, which is worth up to a quarter more memory.
    """
    size = np.dtype(dtype).itemsize
    padded = width + -width % (arrays.CACHE_LINE // size)
    return padded if kernels.COMPILED and size >= 4 and padded <= 1.25 * width else width


def read_parquet(data: bytes | memoryview, columns: list[int], as_dictionaries: list[int]) -> pa.RecordBatch:
    """Return these columns of a block, given by their numbers in the schema."""
    reader = pq.ParquetReader()  # `ParquetFile` would take a dot in a name for a nested column.
    reader.open(pa.BufferReader(data), read_dictionary=as_dictionaries, pre_buffer=False)
    return arrays.contiguous(reader.read_all(column_indices=columns, use_threads=False))


def _compile_column(spec: Spec, at: int, stored: pa.Schema, fitted: pa.Schema) -> "kernels.native.BlockColumn | None":
    number, arrow = stored.get_field_index(spec.columns[at]), fitted.field(spec.columns[at]).type
    kind = column_type(arrow).scalar
    if stored.field(number).type != arrow or kind.family not in ("number", "temporal", "bool", "text"):
        return None
    if kind.family in ("bool", "text"):
        form, bits = kind.family, 32
    else:
        form = "float" if kind.limits is None else "signed" if kind.limits[0] else "unsigned"
        bits = 8 * kind.fixed_bytes
    source, make = (number, form, bits, kind.tensor_unit), kernels.native.BlockColumn
    if isinstance(spec, NumberSpec) and (spec.dtype.startswith("float") or spec.clip == (-inf, inf)):
        shift, factor = (spec.shift[at], 1 / np.float64(spec.scale[at])) if spec.shift and spec.scale else (0, 1)
        (low, high), fill = spec.clip, spec.fill[at] if spec.fill else nan
        steps = {"low": low, "high": high, "fill": fill, "shift": shift, "factor": float(factor)}
        return make(*source, in_float64=spec.in_float64, log=spec.log, **steps)  # type: ignore[arg-type]
    if not isinstance(spec, CodeSpec) or not kind.has_counts:
        return None
    if isinstance(coder := spec.coders[at], Vocabulary):
        return make(*source, vocabulary=coder.compiled, is_label=spec.is_label)
    return make(*source, buckets=coder) if coder < 2**63 else None
