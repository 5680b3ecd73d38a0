"""From decoded columns to samples in their final dtypes: cast, clipped, filled, normalized, looked up or hashed.

A spec says what to make of some columns. This is the portable path, which also serves rows that come from elsewhere
than a block. decode.py has the compiled one.
"""

from functools import cached_property
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from csv2wds import arrays, kernels
from csv2wds.arrays import Ints
from csv2wds.errors import Error, escape, format_names
from csv2wds.hashing import hash_values
from csv2wds.types import column_type

Array = NDArray[Any]

# The hash of a missing value, and of empty text, which CSV cannot tell from it.
_EMPTY_KEY = hash_values(arrays.strings([""]))[0]

# For each part of a date: Arrow's function, and the length of its cycle.
DATE_PARTS = {
    "year": ("year", None),
    "quarter": ("quarter", 4),
    "month": ("month", 12),
    "week": ("iso_week", 53),
    "day": ("day", 31),
    "dayofyear": ("day_of_year", 366),
    "weekday": ("day_of_week", 7),
    "hour": ("hour", 24),
    "minute": ("minute", 60),
    "second": ("second", 60),
}


class NumberSpec(NamedTuple):
    """A matrix of values that are clipped, put through log1p, filled if missing, and made `(value - shift) / scale`.

    Each list has an item for each column.
    """

    columns: list[str]
    dtype: str
    shift: list[float] | None = None
    scale: list[float] | None = None
    fill: list[float] | None = None
    clip: tuple[float, float] = (-inf, inf)
    log: bool = False

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def in_float64(self) -> bool:
        """Whether values become float64 first, which rounds a huge integer twice. Wide matrices always have."""
        return bool(self.fill or self.shift) or self.log or self.clip != (-inf, inf) or len(self.columns) > 64

    def encode(self, columns: list[pa.Array]) -> Array:
        columns = [column_type(column.type).as_tensor_number(column) for column in columns]
        return _floats(columns, self) if self.dtype.startswith("float") else _integers(columns, self)


class Vocabulary:
    """The words of one column, in the order of their codes."""

    def __init__(self, words: pa.Array) -> None:
        self.words = words

    def __reduce__(self) -> tuple[type["Vocabulary"], tuple[pa.Array]]:
        return Vocabulary, (self.words,)

    @cached_property
    def compiled(self) -> "kernels.native.Vocabulary | None":
        if kernels.COMPILED and column_type(self.words.type).has_counts:
            return kernels.native.Vocabulary(*as_words(self.words))
        return None

    def look_up(self, values: pa.Array) -> Ints:
        """Return each value's number among the words, counted from 1, or 0 if it is not among them."""
        if kernels.COMPILED and self.compiled:
            self.compiled.look_up(*as_words(values), codes := np.empty(len(values), np.int64))
        else:  # Arrow hashes all the words anew at every call, so give it only those that occur.
            occurring = np.flatnonzero(arrays.mask(pc.is_in(self.words, value_set=values)))
            found = pc.index_in(values, value_set=arrays.pick(self.words, occurring))
            codes = np.append(occurring + 1, 0)[np.where(arrays.present(found), arrays.numbers(found), -1)]
        codes *= arrays.present(values)
        return codes


class CodeSpec(NamedTuple):
    """A matrix of codes from 1, and 0 for a missing or unknown value. Labels count from 0, and must all be known."""

    columns: list[str]
    coders: list[Vocabulary | int]  # for each column: its vocabulary, or its number of hash buckets
    is_label: bool = False
    dtype: str = "int64"

    @property
    def width(self) -> int:
        return len(self.columns)

    def encode(self, columns: list[pa.Array]) -> Array:
        codes = np.stack([_codes(column, coder) for column, coder in zip(columns, self.coders, strict=True)]).T
        if not self.is_label:
            return codes
        if not codes.all():
            value = columns[0][int(codes.argmin())].as_py()
            what = "a missing label" if value is None else f"the label {format_names([str(value)])}, which has no code"
            raise Error(
                f"Column '{escape(self.columns[0])}' has {what}. Leave such rows out, or use Categorical, which gives "
                "them code 0. To encode rows that have no labels, use encoding.without(...)."
            )
        return codes - 1


class DateSpec(NamedTuple):
    """A matrix of the parts of one column of dates, or of the sine and the cosine of each. Missing is -1, or two 0s."""

    columns: list[str]
    parts: list[str]
    cyclic: bool

    @property
    def dtype(self) -> str:
        return "float32" if self.cyclic else "int64"

    @property
    def width(self) -> int:
        return len(self.parts) * (1 + self.cyclic)

    def encode(self, columns: list[pa.Array]) -> Array:
        present, found = arrays.present(columns[0]), []
        for function, cycle in map(DATE_PARTS.__getitem__, self.parts):
            numbers = np.where(present, arrays.numbers(pc.call_function(function, columns)), -1)
            if self.cyclic and cycle:
                angles = np.arange(cycle + 1) * (2 * np.pi / cycle)
                found += [np.append(wave(angles), 0)[numbers] for wave in (np.sin, np.cos)]
            else:
                found.append(numbers)
        return np.stack(found).T


Spec = NumberSpec | CodeSpec | DateSpec


def write_samples(block: pa.RecordBatch, spec: Spec, out: Array, destinations: slice | Ints) -> None:
    """Write row `i` of `block` to row `destinations[i]` of the row-major matrix `out`."""
    if len(block):
        out[destinations] = encode(list(map(block.column, spec.columns)), spec)


def encode(columns: list[pa.Array], spec: Spec) -> Array:
    """Return the row-major matrix that a spec makes of these columns."""
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(spec.encode(columns), spec.dtype)


def _floats(columns: list[pa.Array], spec: NumberSpec) -> Array:
    values = np.empty((len(columns[0]), len(columns)), np.float64 if spec.in_float64 else spec.dtype, order="F")
    with np.errstate(over="ignore", invalid="ignore"):
        for place, column in enumerate(columns):
            values[:, place] = arrays.numbers(column)
            if column.null_count:
                np.copyto(values[:, place], nan, where=~arrays.present(column))
        missing = np.isnan(values) if spec.fill else False
        values = clip_and_log(values, spec.clip, spec.log)
        if spec.fill:
            np.copyto(values, spec.fill, where=missing)
        if spec.shift and spec.scale:
            values -= spec.shift
            values *= 1 / np.array(spec.scale)
    return values


def clip_and_log(values: NDArray[np.float64], clip: tuple[float, float], log: bool) -> NDArray[np.float64]:
    if clip != (-inf, inf):
        values = np.where(values < clip[0], clip[0], np.where(values > clip[1], clip[1], values))
    if log:  # NumPy's own depends on the processor in its last digit. Arrow's is the C library's, as in the kernel.
        logs = arrays.numbers(pc.log1p(arrays.from_numpy(values.ravel("F"))))
        values = logs.reshape(values.shape, order="F").copy("F")
    return values


def _integers(columns: list[pa.Array], spec: NumberSpec) -> Array:
    values = np.stack(list(map(arrays.numbers, columns)), dtype=spec.dtype, casting="unsafe").T
    if spec.clip != (-inf, inf):
        values = values.clip(int(max(spec.clip[0], -(2**63))), int(min(spec.clip[1], 2**63 - 1)))
    for place, (name, column) in enumerate(zip(spec.columns, columns, strict=True)):
        if column.null_count and not spec.fill:
            raise Error(
                f"Column '{escape(name)}' has a missing value, which {spec.dtype} cannot hold. "
                "Ask for it as Numeric(name, fill=...), or use output='arrow'."
            )
        if column.null_count and spec.fill:
            values[~arrays.present(column), place] = int(spec.fill[place])
    return values


def _codes(values: pa.Array, coder: Vocabulary | int) -> Ints:
    if pa.types.is_dictionary(values.type):  # Look each distinct value up once.
        codes = np.append(_codes(values.dictionary, coder), 0)
        return codes.take(np.where(arrays.present(values), arrays.numbers(values.indices), -1))
    if isinstance(coder, Vocabulary):
        return coder.look_up(values)
    keys = hash_values(values)
    return np.where(keys == _EMPTY_KEY, 0, (keys % np.uint64(coder) + 1).view(np.int64))


def as_words(values: pa.Array) -> tuple[NDArray[np.int32], memoryview]:
    """Return the offsets and the bytes of text, or of integers as eight bytes each."""
    if column_type(values.type).family == "text":
        return arrays.text_offsets(values), arrays.text_data(values)
    words = arrays.numbers(values).astype(np.int64, copy=False)
    return np.arange(0, 8 * len(values) + 1, 8, dtype=np.int32), words.view(np.uint8).data
