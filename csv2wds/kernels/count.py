"""How often each value of a column occurs, counted in bounded memory."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import kernels
from csv2wds.arrays import Ints, from_numpy, mask, numbers
from csv2wds.types import (
    BYTES,
    BoolType,
    FloatType,
    IntegerType,
    TemporalType,
    TextType,
    column_type,
    column_types,
)

_ARRAY_OVERHEAD = 100  # An array with nothing in it takes as much memory as this many values.


def can_compile(schema: pa.Schema, *, lists: bool = False) -> bool:
    """Return whether compiled kernels can encode blocks of this schema, or with `lists` just summarize them."""
    known = IntegerType, FloatType, BoolType, TextType, TemporalType
    kinds = [kind.scalar for kind in column_types(schema) if kind is not BYTES] if lists else column_types(schema)
    return kernels.COMPILED and all(isinstance(kind, known) for kind in kinds)


class ValueCounts(NamedTuple):
    """The distinct values of a column, and how often each occurs."""

    values: pa.Array
    counts: Ints

    @classmethod
    def empty(cls, arrow: pa.DataType) -> "ValueCounts":
        return cls(pa.nulls(0, arrow), np.empty(0, np.int64))

    @classmethod
    def of(cls, column: pa.Array) -> "ValueCounts":
        values, counts = pc.value_counts(column.drop_null()).flatten()
        return cls(values, numbers(counts))

    @classmethod
    def merge(cls, parts: Sequence["ValueCounts"]) -> "ValueCounts":
        if len(parts) == 1:
            return parts[0]
        encoded = pa.concat_arrays([part.values for part in parts]).dictionary_encode()
        totals = np.bincount(numbers(encoded.indices), np.concatenate([part.counts for part in parts]))
        return cls(encoded.dictionary, totals.astype(np.int64))

    def sorted(self) -> "ValueCounts":
        if mask(pc.less(self.values[:-1], self.values[1:])).all():  # Most come sorted, and a sort is slow even so.
            return self
        order = pc.sort_indices(self.values)
        return ValueCounts(self.values.take(order), self.counts[numbers(order)])


class Limits(NamedTuple):
    """The most distinct values that are counted in one column, and the most bytes that they may take."""

    values: int
    bytes: int

    def allow(self, counts: ValueCounts) -> bool:
        return len(counts.counts) <= self.values and _variable_bytes(counts.values) <= self.bytes


class Tally:
    """The value counts of a schema's columns, by their index. Those of a list are of its items. Any thread may add.

    A column is given up for good once it passes the limits. Whether it is depends only on its values, and not on their
    order or on how they were cut into blocks.
    """

    def __init__(self, schema: pa.Schema, limits: Limits) -> None:
        self._types = {index: kind.scalar for index, kind in enumerate(column_types(schema)) if kind.scalar.has_counts}
        self._limits, self._lock = limits, threading.Lock()
        self._parts: dict[int, list[ValueCounts]] = {index: [] for index in self._types}  # but for those given up
        self._unmerged = dict.fromkeys(self._types, (0, 0))  # the values and the bytes that came since the last merge
        # The compiled kernels count into hash tables of their own, which `totals` empties.
        self.compiled = kernels.native.SharedCounts(len(schema), *limits) if can_compile(schema, lists=True) else None
        # Lists and bytes are summarized apart from the runs of columns between them.
        self.apart = {at: kind for at, kind in enumerate(column_types(schema)) if kind.family in ("list", "bytes")}

    def wants(self, index: int) -> bool:
        return index in self._parts and not (self.compiled and self.compiled.given_up(index))

    def add(self, index: int, part: ValueCounts | None) -> None:
        """Add the counts of more rows. None means that they were given up, and so the column is given up too."""
        with self._lock:
            if part is None:
                self._parts.pop(index, None)
            elif index in self._parts and len(part.counts):
                self._parts[index].append(part)
                values, size = self._unmerged[index]
                values, size = values + len(part.counts) + _ARRAY_OVERHEAD, size + _variable_bytes(part.values)
                self._unmerged[index] = values, size
                if values > self._limits.values or size > self._limits.bytes:
                    self._merge(index)

    def totals(self, map: Callable[..., Iterable[Any]] = map) -> Mapping[int, ValueCounts | None]:
        """Return each column's counts, or None if it was given up. No thread may be adding. `map` sorts them."""
        if compiled := self.compiled:
            counted = list(self._parts)
            taken = map(lambda index: _take(compiled, index, self._types[index].arrow), counted)
            for index, counts in zip(counted, taken, strict=True):
                self.add(index, counts)
        return {index: self._merge(index) if self.wants(index) else None for index in self._types}

    def _merge(self, index: int) -> ValueCounts | None:
        if not (parts := self._parts[index]):
            return ValueCounts.empty(self._types[index].arrow)
        total = ValueCounts.merge(parts)
        self._parts[index], self._unmerged[index] = [total], (0, 0)
        if self._limits.allow(total):
            return total
        del self._parts[index]
        return None


def _take(compiled: "kernels.native.SharedCounts", index: int, arrow: pa.DataType) -> ValueCounts | None:
    is_text = pa.types.is_string(arrow)
    if (taken := compiled.take(index, is_text, pa.types.is_signed_integer(arrow))) is None:
        return None
    counts, words, text = taken
    if is_text:
        buffers = [None, pa.py_buffer(words.astype(np.int32)), pa.py_buffer(text)]
        return ValueCounts(pa.Array.from_buffers(arrow, len(counts), buffers), counts)
    return ValueCounts(from_numpy(words.astype(f"u{arrow.byte_width}"), arrow), counts)


def _variable_bytes(values: pa.Array) -> int:
    if not (kind := column_type(values.type)).has_variable_size:
        return 0
    totals = kind.variable_bytes(values)
    return int(totals[-1] - totals[0])
