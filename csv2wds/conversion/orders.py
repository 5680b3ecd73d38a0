"""The orders that `reorder.py` can put rows in: that of their random keys, or that of some columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from csv2wds import arrays
from csv2wds.arrays import Ints

_KEY_BITS = 64

DrawKeys = Callable[[Sequence[str]], pa.RecordBatch]  # reads these columns of some of the rows that are to be divided


class Order(ABC):
    """Sorts rows in memory. Once `divided`, it also deals rows to buckets whose numbers follow the order."""

    @abstractmethod
    def argsort(self, rows: pa.RecordBatch) -> Ints:
        """Rows that tie stay in their order."""

    @abstractmethod
    def divided(self, bits: int, draw: DrawKeys | None) -> "Order":
        """Return this order with about 2**bits buckets of like size. There is no `draw` before the rows are read."""

    @abstractmethod
    def buckets(self, rows: pa.RecordBatch) -> NDArray[np.uint8]: ...

    def all_tie(self, bucket: int) -> bool:
        return False


@dataclass(frozen=True)
class ByRandomKey(Order):
    """The keys are the last column. They are distinct and uniform, so their leading bits make even buckets."""

    known_bits: int = 0  # All rows at hand have so many leading bits in common.
    bits: int = 0

    def argsort(self, rows: pa.RecordBatch) -> Ints:
        return np.argsort(self._keys(rows))

    def divided(self, bits: int, draw: DrawKeys | None) -> Order:
        known_bits = self.known_bits + self.bits
        return ByRandomKey(known_bits, min(bits, _KEY_BITS - known_bits))

    def buckets(self, rows: pa.RecordBatch) -> NDArray[np.uint8]:
        return (self._keys(rows) << np.uint64(self.known_bits) >> np.uint64(_KEY_BITS - self.bits)).astype(np.uint8)

    def _keys(self, rows: pa.RecordBatch) -> NDArray[np.uint64]:
        return arrays.numbers(rows.column(rows.num_columns - 1))


@dataclass(frozen=True)
class ByColumns(Order):
    """Ascending, with text by code point and missing values last.

    Buckets are bounded by sampled keys. Each bound has a bucket of its own, between those of the rows below and above
    it. So a key with more rows than fit in memory is never sorted, and every division makes the other buckets smaller.
    """

    names: tuple[str, ...]
    bounds: pa.RecordBatch | None = None  # distinct, and in order

    def argsort(self, rows: pa.RecordBatch) -> Ints:
        # With its position in its low bits, each rank is distinct, and NumPy's fastest sort is then a stable one.
        bits = len(rows).bit_length()
        return np.sort(self._ranks(rows) << bits | np.arange(len(rows))) & ((1 << bits) - 1)

    def divided(self, bits: int, draw: DrawKeys | None) -> Order:
        if draw is None:
            return self
        keys = draw(self.names)
        quantiles = self.argsort(keys)[np.arange(1, 1 << bits) * len(keys) >> bits]
        distinct = np.unique(self._ranks(keys)[quantiles], return_index=True)[1]
        return replace(self, bounds=arrays.pick(keys, quantiles[distinct]))

    def buckets(self, rows: pa.RecordBatch) -> NDArray[np.uint8]:
        if self.bounds is None:
            return np.zeros(len(rows), np.uint8)
        both = self._ranks(pa.concat_batches([self.bounds, rows.select(self.names)]))
        bounds, ranks = np.split(both, [len(self.bounds)])
        below = np.searchsorted(bounds, ranks)
        buckets: NDArray[np.uint8] = (2 * below + (np.append(bounds, -1)[below] == ranks)).astype(np.uint8)
        return buckets

    def all_tie(self, bucket: int) -> bool:
        return bucket % 2 == 1

    def _ranks(self, rows: pa.RecordBatch) -> Ints:
        """Return a number below 2**31 for each row. The numbers compare as the rows do."""
        ranks, limit = np.zeros(len(rows), np.int64), 1
        for name in self.names:
            values, indices = arrays.distinct(rows[name])
            places = arrays.numbers(pc.rank(values, tiebreaker="dense"), np.int64) - 1
            ranks, limit = ranks * len(values) + places[indices], limit * len(values)
            if limit > 1 << 31:
                ranks, limit = np.unique(ranks, return_inverse=True)[1], len(rows)
        return ranks
