"""Samples on their way from decoded columns to a batch.

They are held in a few arrays: a row-major matrix for each dense entry, the items of each column of lists, and an Arrow
table for text. Shuffling then moves whole samples, and a batch costs one copy for each array, however many columns
there are.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from csv2wds.arrays import Ints, edges_of, ranges, take_rows
from csv2wds.kernels.lists import join_lists, take_lists
from csv2wds.kernels.samples import Array
from csv2wds.ragged import Ragged


class SampleArrays(NamedTuple):
    """Samples in their final dtypes. The first axis of each array, and of the table, counts samples.

    If a sample has several rows, it counts rows instead. Only the dense arrays of windows have an axis for each.
    """

    dense: list[Array]  # A matrix for each dense entry, and then a vector for each metadata entry.
    table: pa.RecordBatch | pa.Table | None
    lists: Sequence[list[Any]] = ()  # In place of the table, the values of `BatchBuilder.text_lists`.
    ragged: Sequence[Ragged] = ()  # for each of `BatchBuilder.list_specs`
    offsets: Ints | None = None  # of the rows of each window or group

    @property
    def size(self) -> int:
        if self.offsets is not None:
            return len(self.offsets) - 1
        if self.ragged:
            return len(self.ragged[0].offsets) - 1
        return len(self.dense[0] if self.dense else self.lists[0] if self.lists else self.table or ())

    def take(self, samples: Ints) -> "SampleArrays":
        rows, offsets = samples, None
        if self.offsets is not None:
            sizes = np.diff(self.offsets)[samples]
            rows, offsets = ranges(self.offsets[samples], sizes), edges_of(sizes)
        dense = [array.take(samples if len(array) == self.size else rows, 0) for array in self.dense]
        table = None if self.table is None else take_rows(self.table, rows)
        lists = [[values[row] for row in rows.tolist()] for values in self.lists]
        return SampleArrays(dense, table, lists, [take_lists(each, rows) for each in self.ragged], offsets)

    @classmethod
    def concatenate(cls, parts: Sequence["SampleArrays"]) -> "SampleArrays":
        if len(parts) == 1:
            return parts[0]
        dense = [np.concatenate(arrays) for arrays in zip(*(part.dense for part in parts), strict=True)]
        table = None if parts[0].table is None else pa.concat_tables([pa.table(part.table) for part in parts])
        lists = [list(chain(*pieces)) for pieces in zip(*(part.lists for part in parts), strict=True)]
        ragged = list(map(join_lists, zip(*(part.ragged for part in parts), strict=True)))
        sizes = [np.diff(part.offsets) for part in parts if part.offsets is not None]
        return cls(dense, table, lists, ragged, edges_of(np.concatenate(sizes)) if sizes else None)
