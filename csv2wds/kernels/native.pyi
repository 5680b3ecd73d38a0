"""The compiled kernels. Use them only if `kernels.COMPILED`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

def instruction_set() -> str:
    """Return the vector instructions that were chosen for this processor: "avx2" or "baseline"."""

class ParsedRows:
    """Columns as a struct array of Arrow's C data interface, which can be imported once."""

    @property
    def address(self) -> int: ...
    @property
    def declined(self) -> list[int]:
        """The columns that are text as it was written, though they were asked for in a type."""
    @property
    def has_empty_rows(self) -> bool: ...
    @property
    def has_plain_quotes(self) -> bool: ...
    @property
    def has_escaped_nulls(self) -> bool: ...

def parse_rows(
    data: bytes,
    width: int,
    requests: NDArray[np.int64],
    delimiter: str,
    quote: str,
    decimal_mark: str,
    markers: Sequence[str],
    value_markers: Sequence[str],
    /,
) -> ParsedRows | None:
    """Parse CSV with no escapes. Return None unless it is well-quoted rows of `width` cells: see cpp/csv_parse.h."""

def is_ascii(data: bytes, /) -> bool: ...
def count_lines(data: bytes, /) -> int: ...
def find_valid_rows(data: bytes, start: int, delimiter: str, quote: str, /) -> tuple[int, int, bool]: ...
def join_bytes(parts: Sequence[memoryview], /) -> bytes: ...
def hash_texts(offsets: NDArray[np.int32], data: memoryview, seed: int, out: NDArray[np.uint64]) -> None:
    """Write the keys of `hashing.hash_values`."""

class Vocabulary:
    """A hash table of words."""

    def __init__(self, offsets: NDArray[np.int32], data: memoryview, /) -> None: ...
    def look_up(self, offsets: NDArray[np.int32], data: memoryview, out: NDArray[np.int64]) -> None:
        """Write each value's number among the words, counted from 1, or 0 if it is not among them."""

def join_members(blank: bytes, names: Sequence[str], contents: Sequence[bytes | memoryview], /) -> bytes:
    """Return these members of a tar. Their headers have the other fields of `blank`."""

def find_members(block: memoryview, /) -> tuple[list[bytes], dict[str, NDArray[np.int32]]] | None:
    """The fields of `shards.samples.BlockMembers`, or None if it declines the block."""

class TextColumn:
    """Text or bytes, of which each place points to a value that stays where it is. At first all are missing."""

    def __init__(self, size: int, is_text: bool, /) -> None: ...
    def put(
        self, data: memoryview | NDArray[np.uint8], extents: NDArray[np.int64], places: NDArray[np.int64], /
    ) -> None:
        """The first two are those of `decode.Texts`. A value whose place is negative is left out."""
    def take(self, places: NDArray[np.int64], /) -> list[str | bytes | None]: ...

class Pieces:
    """Arrays of lists, one after the other. Each is its offsets, and the bytes of its items."""

    def __init__(self, pieces: Sequence[tuple[NDArray[np.int32], memoryview]], item_size: int, /) -> None: ...
    def lists(
        self, rows: NDArray[np.int64], length: int, keep_last: bool, /
    ) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Return the bytes and the offsets of these lists. Unless `length` is 0, each is cut or padded to it."""

class BlockColumn:
    """A stored column, and what to make of it: see `Column` in cpp/decode_column.h."""

    def __init__(
        self,
        number: int,
        kind: str,
        bits: int,
        unit: int,
        *,
        in_float64: bool = False,
        log: bool = False,
        low: float = ...,
        high: float = ...,
        fill: float = ...,
        shift: float = 0,
        factor: float = 1,
        buckets: int = 0,
        vocabulary: Vocabulary | None = None,
        is_label: bool = False,
    ) -> None: ...

class BlockWriter:
    """Each entry is the dtype and the columns of one matrix."""

    def __init__(self, entries: list[tuple[str, list[BlockColumn]]], /) -> None: ...
    def write(self, block: bytes | memoryview, out: list[NDArray[Any]], destinations: NDArray[np.int64]) -> bool:
        """Write each row of a Parquet block to its destination, unless that is negative. False if it declines."""

def read_texts(
    block: bytes | memoryview,
    columns: Sequence[int],
    rows: int,
    most_bytes: int,
    allocate: Callable[[int], NDArray[np.uint8]],
    /,
) -> list[tuple[NDArray[np.uint8], NDArray[np.int64]]] | None:
    """Return each column's pages, and the extent of each row's value in them."""

def permute(seed: int, out: NDArray[np.uint64]) -> None: ...

class ListReader:
    """Each entry is the dtype of a column's items, the column, and its length if it is a vector, or else 0."""

    def __init__(self, entries: list[tuple[str, BlockColumn, int]], /) -> None: ...
    def read(
        self, block: bytes | memoryview, rows: int, most_items: int, /
    ) -> list[tuple[NDArray[np.uint8], NDArray[np.int32]]] | None:
        """Return the bytes of each entry's items, and its offsets. None if it declines."""

def parse_lists(
    offsets: NDArray[np.int32], data: memoryview, present: NDArray[np.bool_], kind: str, separator: str | None, /
) -> tuple[NDArray[np.int64], NDArray[Any], NDArray[np.uint8], NDArray[np.int64]] | None:
    """Read cells as lists of the kind "integer", "float" or "text". Return None if any cell is unusual.

    Else return their lengths, their numbers or the offsets of their text, that text, and which items are missing.
    """

class SharedCounts:
    """Hash tables of the value counts of a schema's columns, which `encode_blocks` fills from any thread."""

    def __init__(self, columns: int, most_values: int, most_bytes: int, /) -> None: ...
    def given_up(self, column: int, /) -> bool: ...
    def take(
        self, column: int, is_text: bool, is_signed: bool, /
    ) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.uint8]] | None:
        """Empty a column's table. Return its counts, its integers or offsets, and its text, sorted by value.

        Return None if the column has passed the limits.
        """

class ArrowTable:
    """The buffers of a table, in a form that is read without the GIL."""

    def __init__(self, table: pa.Table, /) -> None: ...

class FileLayout:
    """What all blocks of one schema share: see cpp/parquet_writer.h."""

    def __init__(
        self, storage: str, storage_with_lz4: str, probed: Sequence[int], footer_head: bytes, footer_tail: bytes, /
    ) -> None: ...

def encode_blocks(
    blocks: Sequence[Sequence[tuple[ArrowTable, int, int]]],
    layout: FileLayout | None,
    counts: SharedCounts | None,
    first_counted: int,
    /,
) -> list[tuple[memoryview | None, int, bytearray]]:
    """Add to `counts`. Return each block's member and size as in `EncodedBlock`, and the data of its `Summary`.

    There is no member without a layout, or if a column would need several pages.
    """

def merge_summaries(parts: Sequence[bytearray], /) -> bytearray: ...

class RowTotals:
    """For each row of a table, and for its end, the bytes of the rows before: their text, and so many for each."""

    def __init__(self, table: ArrowTable, fixed_bytes: int, /) -> None: ...
    def __len__(self) -> int: ...
    def __getitem__(self, row: int, /) -> int: ...

def draw_range(seed: int, first: int, stop: int, inverted: bool, out: NDArray[np.int64]) -> int:
    """Write what `views.draw_range` returns to the start of `out`, which has an item for each row. Return its size."""

def draw_classes(
    seed: int, codes: NDArray[Any], sizes: NDArray[np.int64], quotas: NDArray[np.int64], out: NDArray[np.int64]
) -> int:
    """The same for `views.draw_classes`."""

def take_windows(rows: NDArray[np.uint8], row_bytes: int, starts: NDArray[np.int64], out: NDArray[np.uint8]) -> None:
    """Fill an equal part of `out` from each of these rows on."""
