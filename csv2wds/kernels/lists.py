"""Lists on their way into a batch: their items in final dtypes, and taken in shuffled order, cut and padded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from csv2wds import arrays, kernels
from csv2wds.arrays import Ints, edges_of, ranges
from csv2wds.kernels.samples import CodeSpec, NumberSpec, encode
from csv2wds.ragged import Ragged
from csv2wds.types import ListType, column_type


class ListSpec(NamedTuple):
    """What to make of one column of lists. A column of scalars counts as lists of one item."""

    items: NumberSpec | CodeSpec  # with this one column
    length: int | None = None  # to which each list is cut or padded
    keep_last: bool = False
    vector_length: int | None = None  # Every list has so many items, or is missing, and then so are they all.

    @property
    def column(self) -> str:
        return self.items.columns[0]


def encode_lists(column: pa.Array, spec: ListSpec) -> Ragged:
    """Return the lists at their own lengths. A missing one is empty, unless it is a vector."""
    kind = column_type(column.type)
    if not isinstance(kind, ListType):
        lengths, items = np.ones(len(column), np.int64), column
    elif kind.length and column.null_count:
        lengths, present = np.full(len(column), kind.length), np.repeat(arrays.present(column), kind.length)
        items = column.flatten().take(arrays.only(arrays.from_numpy(present.cumsum() - 1), present))
    else:
        lengths, items = kind.lengths(column), column.flatten()
    return Ragged(encode([items], spec.items).reshape(-1), edges_of(lengths))


def take_lists(lists: Ragged, rows: Ints) -> Ragged:
    starts = lists.offsets[rows].astype(np.int64)
    sizes = lists.offsets[rows + 1] - starts
    return Ragged(lists.values[ranges(starts, sizes)], edges_of(sizes))


def join_lists(parts: Sequence[Ragged]) -> Ragged:
    sizes = np.concatenate([np.diff(part.offsets) for part in parts])
    return Ragged(np.concatenate([part.values for part in parts]), edges_of(sizes))


class ListPieces:
    """The lists of several blocks, from which batches are taken."""

    def __init__(self, pieces: Sequence[Ragged], spec: ListSpec) -> None:
        self._spec, self._dtype = spec, np.dtype(spec.items.dtype)
        if kernels.COMPILED:
            given = [(each.offsets.astype(np.int32, copy=False), each.values.view(np.uint8).data) for each in pieces]
            self._compiled = kernels.native.Pieces(given, self._dtype.itemsize)
        else:
            self._pieces, self._starts = pieces, edges_of(np.array([len(each.offsets) - 1 for each in pieces]))

    def take(self, rows: Ints) -> Ragged:
        """Return a copy of these lists. With `spec.length`, each is cut to it, or padded with 0."""
        length, keep_last = self._spec.length, self._spec.keep_last
        if kernels.COMPILED:
            values, offsets = self._compiled.lists(rows, length or 0, keep_last)
            return Ragged(values.view(self._dtype), offsets)
        piece_of = np.searchsorted(self._starts, rows, "right") - 1
        places = {piece: np.flatnonzero(piece_of == piece) for piece in np.unique(piece_of).tolist() or [0]}
        taken = [take_lists(self._pieces[piece], rows[at] - self._starts[piece]) for piece, at in places.items()]
        values, offsets = lists = take_lists(join_lists(taken), np.argsort(np.concatenate(list(places.values()))))
        if not length:
            return lists
        sizes = np.minimum(np.diff(offsets), length)
        padded = np.zeros((len(rows), length), self._dtype)
        padded[np.arange(length) < sizes[:, None]] = values[
            ranges(offsets[1:] - sizes if keep_last else offsets[:-1], sizes)
        ]
        return Ragged(padded.reshape(-1), np.arange(len(rows) + 1) * length)
