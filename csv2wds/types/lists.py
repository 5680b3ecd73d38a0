"""`ListType`: lists of any length, such as `int64[]`, and vectors of one length, such as `float32[384]`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from csv2wds import arrays
from csv2wds.arrays import Ints, Mask
from csv2wds.types.base import ColumnType, misfits
from csv2wds.types.list_cells import split_cell

MOST_ITEMS = 1 << 20  # in a vector
DEFAULT_SEPARATOR = "|"


@dataclass(frozen=True)
class ListType(ColumnType):
    """A list may be missing or empty, and so may any of its items. Its statistics are those of its items."""

    item: ColumnType = field(kw_only=True)
    length: int | None = field(kw_only=True)  # of a vector

    family = "list"

    @classmethod
    def of(cls, item: ColumnType, length: int | None) -> Self:
        return cls(f"{item}[{length or ''}]", pa.list_(item.arrow, length or -1), item=item, length=length)

    @property
    def scalar(self) -> ColumnType:
        return self.item

    def scalars(self, values: pa.Array) -> pa.Array:
        return values.flatten()

    def lengths(self, values: pa.Array) -> Ints:
        """The number of items in each list, or 0 for a missing one."""
        lengths: Ints = arrays.numbers(pc.list_value_length(values)).astype(np.int64) * arrays.present(values)
        return lengths

    def assemble(self, lengths: Ints, items: pa.Array, present: Mask) -> pa.Array:
        """Make lists of consecutive items. Those that are not `present`, or have the wrong length, are missing."""
        keep = present & (lengths == self.length) if self.length else present
        if not keep.all():
            if self.length:  # A missing vector has its full length in memory.
                starts = arrays.edges_of(lengths)[:-1]
                places = arrays.from_numpy(arrays.ranges(starts, np.full(len(keep), self.length)))
                items = items.take(arrays.only(places, np.repeat(keep, self.length)))
            elif lengths[~keep].any():
                items, lengths = items.filter(arrays.from_numpy(np.repeat(keep, lengths))), lengths * keep
        if self.length:
            return arrays.only(pa.Array.from_buffers(self.arrow, len(keep), [None], children=[items]), keep)
        return _lists(lengths, items, keep)

    def without_length(self, values: pa.Array) -> pa.Array:
        """The same values as lists of any length, which is all that Parquet and JSON know."""
        return _lists(self.lengths(values), values.flatten(), arrays.present(values))

    def parse(self, text: pa.Array, separator: str | None = DEFAULT_SEPARATOR) -> pa.Array:
        """Read lists in brackets. A cell with none is split at `separator`, or without one is no list."""
        spellings, cells = arrays.distinct(text)
        of_numbers, of_text = self.item.is_numeric, self.item.family == "text"
        split = [
            None if cell is None else split_cell(cell, separator, numbers=of_numbers) for cell in spellings.to_pylist()
        ]
        words: Sequence[str | None] = list(chain.from_iterable(filter(None, split)))
        given = np.array([word is not None for word in words], bool)
        written = arrays.only(arrays.strings([word or "" for word in words]), given)
        items = written if of_text else self.item.parse(written)
        lengths = np.array([len(each or ()) for each in split], np.int64)
        fits = np.array([each is not None for each in split], bool) & ~_any_in_list(misfits(written, items), lengths)
        return arrays.pick(self.assemble(lengths, items, fits), cells)

    def format(self, values: pa.Array) -> pa.Array:
        """A JSON array."""
        items = self.item.format_json(values.flatten()).fill_null("null")
        inside = pc.binary_join(_lists(self.lengths(values), items, arrays.present(values)), ",")
        return pc.binary_join_element_wise("[", inside, "]", "")

    def format_json(self, values: pa.Array) -> pa.Array:
        return self.format(values)

    @property
    def json_type(self) -> pa.DataType:
        return pa.list_(self.item.json_type)

    def from_json(self, values: pa.Array) -> pa.Array:
        return self._with_items(values, self.item.from_json(values.flatten()))

    def adopt(self, values: pa.Array) -> pa.Array:
        return self._with_items(values, self.item.adopt(values.flatten()))

    def _with_items(self, values: pa.Array, items: pa.Array) -> pa.Array:
        lists = self.assemble(self.lengths(values), items, arrays.present(values))
        if lists.null_count != values.null_count:
            raise pa.ArrowInvalid(f"a vector does not have {self.length} items")
        return lists

    def _cast_from(self, source: ColumnType, values: pa.Array, allow_rounding: bool) -> pa.Array:
        if not isinstance(source, ListType):
            return self.parse(source.format(values))
        if source == self:
            return values
        given, lengths = values.flatten(), source.lengths(values)
        items = self.item.cast(given, allow_rounding=allow_rounding)
        return self.assemble(lengths, items, arrays.present(values) & ~_any_in_list(misfits(given, items), lengths))

    @property
    def _item_bytes(self) -> int:
        """A batch holds small integers as int64, and that is what must fit in a loader's memory."""
        return 8 if self.item.limits else self.item.fixed_bytes

    @property
    def fixed_bytes(self) -> int:
        return self.length * self._item_bytes if self.length else 4

    def variable_bytes(self, values: pa.Array) -> NDArray[np.int32 | np.int64]:
        if self.length:
            return super().variable_bytes(values)
        edges = arrays.edges_of(self.lengths(values))
        text = self.item.variable_bytes(values.flatten())[edges] if self.item.has_variable_size else 0
        return edges * self._item_bytes + text

    @property
    def has_variable_size(self) -> bool:  # type: ignore[override]
        return not self.length


def _lists(lengths: Ints, items: pa.Array, present: Mask) -> pa.Array:
    offsets = pa.py_buffer(arrays.edges_of(lengths).astype(np.int32))
    lists = pa.Array.from_buffers(pa.list_(items.type), len(lengths), [None, offsets], children=[items])
    return arrays.only(lists, present)


def _any_in_list(of_items: Mask, lengths: Ints) -> Mask:
    found: Mask = np.diff(arrays.edges_of(of_items.view(np.uint8))[arrays.edges_of(lengths)]) > 0
    return found
