"""A set of positions, as runs in ascending order."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from csv2wds.arrays import Ints, edges_of


@dataclass(frozen=True, eq=False)
class Spans:
    starts: Ints
    lengths: Ints

    @classmethod
    def whole(cls, count: int) -> Self:
        return cls(np.zeros(1, np.int64), np.array([count]))

    def __len__(self) -> int:
        return int(self._edges[-1])

    def runs(self, first: int, last: int) -> Iterator[tuple[int, int]]:
        """The positions from the `first`th up to the `last`th, as starts and stops."""
        span = int(np.searchsorted(self._edges, first, "right")) - 1
        while first < last:
            start = int(self.starts[span] + first - self._edges[span])
            count = min(last, int(self._edges[span + 1])) - first
            yield start, start + count
            first, span = first + count, span + 1

    def without(self, firsts: Ints, counts: Ints) -> Self:
        """What is left when `counts[i]` positions are taken from the `firsts[i]`th on. `firsts` ascends from 0."""
        cuts = np.unique(np.concatenate([self._edges, firsts, firsts + counts]))
        kept = cuts[:-1] >= (firsts + counts)[np.searchsorted(firsts, cuts[:-1], "right") - 1]
        begins, lengths = cuts[:-1][kept], np.diff(cuts)[kept]
        span = np.searchsorted(self._edges, begins, "right") - 1
        starts = self.starts[span] + begins - self._edges[span]
        apart = np.flatnonzero(starts != np.concatenate([[-1], (starts + lengths)[:-1]]))
        return type(self)(starts[apart], np.add.reduceat(lengths, apart) if len(apart) else lengths)

    @cached_property
    def _edges(self) -> Ints:
        return edges_of(self.lengths)
