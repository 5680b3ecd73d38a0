"""Conversions between Arrow and NumPy through their buffers, since `pa.array` and `to_numpy` import pandas."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Empty = Callable[[tuple[int, ...], str], NDArray[Any]]  # makes an array of a shape and a dtype, as `np.empty` does

CACHE_LINE = 64  # bytes

# Arrow's own allocator keeps large buffers after they are freed, which doubles the memory that long text takes.
PROMPT_POOL = pa.system_memory_pool()
_DTYPES = {
    pa.from_numpy_dtype(dtype).id: np.dtype(dtype)
    for dtype in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
}


def keep_freed_memory() -> None:
    """Have glibc reuse buffers of a few megabytes, where it would return each to the system and fault it in again.

    It raises its thresholds to the size of the largest block that has been freed, up to 32 MiB. No page is touched.
    """
    np.empty(30 << 20, np.uint8)


def edges_of(sizes: NDArray[np.integer[Any]]) -> Ints:
    """Return 0 and the running totals: item i spans `edges[i]` to `edges[i + 1]`."""
    edges = np.zeros(len(sizes) + 1, np.int64)
    edges[1:] = sizes
    return np.cumsum(edges, out=edges)


def ranges(starts: Ints, sizes: Ints) -> Ints:
    """Return `sizes[i]` consecutive numbers from each `starts[i]` on, all in one array."""
    edges = edges_of(sizes)
    return np.repeat(starts - edges[:-1], sizes) + np.arange(edges[-1])


def strings(items: Sequence[str]) -> pa.Array:
    encoded = [item.encode() for item in items]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(items), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


@lru_cache(4096)
def scalar(text: str) -> pa.Scalar:
    """Arrow takes longer to convert a Python string than to join it to a few dozen values."""
    return strings([text])[0]


def from_numpy(values: NDArray[Any], type: pa.DataType | None = None) -> pa.Array:
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(type or pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(data)])


def numbers(array: pa.Array, dtype: type[np.number[Any]] | None = None) -> NDArray[Any]:
    """Return the values with no copy. A missing value's slot holds any number."""
    own = np.dtype(dtype) if dtype else _DTYPES[array.type.id]
    if not len(array):
        return np.empty(0, own)
    return np.frombuffer(array.buffers()[1], own, len(array), array.offset * own.itemsize)


def mask(array: pa.Array) -> Mask:
    """Return a boolean array as NumPy, with missing values as false."""
    if not len(array):
        return np.empty(0, bool)
    return _bits(array, 1) & _bits(array, 0) if array.null_count else _bits(array, 1)


def present(array: pa.Array) -> Mask:
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    return _bits(array, 0)


def _bits(array: pa.Array, buffer: int) -> Mask:
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)
    return np.unpackbits(packed, count=array.offset + len(array), bitorder="little")[array.offset :].view(bool)


def matches(cells: pa.Array, pattern: str) -> Mask:
    # Arrow compiles the pattern anew at every call.
    return mask(pc.match_substring_regex(cells, f"^(?:{pattern})$")) if len(cells) else np.empty(0, bool)


def among(cells: pa.Array, choices: Sequence[str]) -> Mask:
    return mask(pc.is_in(cells, value_set=strings(choices)))


def pick(array: pa.Array, indices: NDArray[np.integer[Any]]) -> pa.Array:
    return array.take(from_numpy(indices))


def take_rows(table: pa.RecordBatch, rows: Ints) -> pa.RecordBatch:
    return pc.take(table, from_numpy(rows), memory_pool=PROMPT_POOL)


def only(array: pa.Array, keep: Mask) -> pa.Array:
    """Return `array` with a missing value wherever `keep` is false."""
    if keep.all():
        return array
    if array.offset:
        array = pa.concat_arrays([array])
    validity = np.packbits(keep & present(array) if array.null_count else keep, bitorder="little")
    own, children = array.buffers()[1 : array.type.num_buffers], [array.values] if array.type.num_fields else None
    return pa.Array.from_buffers(array.type, len(array), [pa.py_buffer(validity), *own], children=children)


def text_offsets(column: pa.Array) -> NDArray[np.int32]:
    """Return the `len(column) + 1` offsets of a string array into its data buffer."""
    if not len(column):
        return np.zeros(1, np.int32)
    return np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, 4 * column.offset)


def text_data(column: pa.Array) -> memoryview:
    """Return the buffer that `text_offsets` point into."""
    return memoryview(column.buffers()[2] or b"").cast("B")


def text_bytes(column: pa.Array) -> int:
    offsets = text_offsets(column)
    return int(offsets[-1] - offsets[0])


def filled(cells: pa.Array) -> Mask:
    """Return which strings are not empty."""
    offsets = text_offsets(cells)
    result: Mask = offsets[1:] != offsets[:-1]
    return result


def distinct(cells: pa.Array) -> tuple[pa.Array, NDArray[np.int32]]:
    """Return the distinct cells, and each cell's index among them."""
    encoded = cells.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, numbers(encoded.indices, np.int32)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def contiguous(table: pa.Table) -> pa.RecordBatch:
    """Return a table as one record batch, which is a copy only if it has several chunks."""
    batches = [batch for batch in table.to_batches() if len(batch)]
    if len(batches) == 1:
        return batches[0]
    return pa.concat_batches(batches) if batches else pa.RecordBatch.from_pylist([], schema=table.schema)
