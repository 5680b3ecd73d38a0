"""Some rows of one stored dataset: how many of them each block has, and which those are.

Each kind of subset narrows another. What it keeps of a block never depends on later blocks, so an append moves no row
into or out of it.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.arrays import Ints, Mask, edges_of
from csv2wds.dataset.scan import scan
from csv2wds.dataset.scan_cache import BlockNotes, Note
from csv2wds.digests import digest
from csv2wds.hashing import derive
from csv2wds.kernels.views import draw_range
from csv2wds.shards.stored import StoredDataset

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Subset:
    """All rows. A subclass that has a `parent` keeps some of the parent's, and overrides `counts` and `choose`."""

    stored: StoredDataset
    cache_dir: str | None = None
    parent: "Subset | None" = None
    call: str = ""  # that narrowed the parent, such as `sample(0.1, seed=0)`. With `seed`, it identifies the subset.
    seed: int = 0  # of any draw
    held_out: bool = False  # It is the validation side of a fold.
    complete: frozenset[str] = frozenset()  # columns in which the call leaves no missing value

    @cached_property
    def counts(self) -> Ints:
        return self.stored.index.rows.astype(np.int64)

    def choose(self, block: int, rows: Ints | None) -> Ints:
        """Of the parent's `rows` in a block, return ours. This runs on several threads at once."""
        raise NotImplementedError

    def rows(self, block: int) -> Ints | None:
        """Return the numbers of our rows within a block, in ascending order, or None if they are all of its rows."""
        if self.parent is None:
            return None
        if not (count := self.counts[block]):
            return np.empty(0, np.int64)
        of_parent = self.parent.rows(block)
        return of_parent if count == self.parent.counts[block] else self.choose(block, of_parent)

    @property
    def chain(self) -> list["Subset"]:
        """The subsets that narrow the dataset down to this one, in order."""
        return [*self.parent.chain, self] if self.parent else []

    @property
    def description(self) -> str:
        return "".join(f".{each.call}" for each in self.chain)

    @cached_property
    def key(self) -> str:
        """Identifies these rows and their values, wherever they are stored."""
        return digest((self.parent.key, self.call, self.seed)) if self.parent else self.stored.manifest.fingerprint

    @cached_property
    def with_missing(self) -> frozenset[str]:
        """The columns that may have a missing value, as far as is known without a scan."""
        return (self.parent or self.stored).with_missing - self.complete

    def narrowed(self, kind: type[T], call: str, **others: Any) -> T:
        make: Callable[..., T] = kind
        return make(self.stored, self.cache_dir, self, call, **others)

    def with_cache(self, cache_dir: str) -> "Subset":
        return replace(self, cache_dir=cache_dir, parent=self.parent and self.parent.with_cache(cache_dir))

    def keep(self, block: int, decoded: pa.RecordBatch) -> pa.RecordBatch:
        return decoded if (rows := self.rows(block)) is None else arrays.take_rows(decoded, rows)

    def scan(
        self, columns: Sequence[str], function: Callable[[int, pa.RecordBatch], T], *, by_column: bool = False
    ) -> Generator[T, None, None]:
        """As `scan.scan`, over our rows of the blocks that have any."""

        def of_ours(block: int, decoded: pa.RecordBatch) -> T:
            return function(block, self.keep(block, decoded))

        return scan(self.stored, columns, of_ours, np.flatnonzero(self.counts).tolist(), by_column=by_column)

    def __getstate__(self) -> dict[str, Any]:
        """Another process finds the results of scans in the cache, or else scans again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Matching(Subset):
    """The rows whose values in `columns` pass a test, or with `inverted` fail it. A scan keeps a bit for each row."""

    test: Callable[[pa.RecordBatch], Mask]
    columns: Sequence[str]
    question: str  # Tells tests apart. Subsets with the same one share a scan, whatever they narrow.
    inverted: bool = False

    @cached_property
    def counts(self) -> Ints:
        assert self.parent
        parent, passing, everything = self.parent, self._passing, self.stored.index.rows
        counts = np.minimum(passing, parent.counts)
        unclear = np.flatnonzero((counts > 0) & (passing < everything) & (parent.counts < everything))
        if len(unclear):

            def count(_: bool) -> Iterator[Note]:
                return (Note(block, [len(self.choose(block, parent.rows(block)))]) for block in unclear.tolist())

            notes = BlockNotes.cached([self.key, "rows"], (len(counts), 1), count, self.cache_dir)
            counts[unclear] = notes.numbers[unclear, 0]
        return counts

    def choose(self, block: int, rows: Ints | None) -> Ints:
        bits = self._notes.data(block)
        mask = np.unpackbits(~bits if self.inverted else bits, count=self.stored.index.rows[block]).view(bool)
        return np.flatnonzero(mask) if rows is None else rows.compress(mask[rows])

    @property
    def _passing(self) -> Ints:
        passing = self._notes.numbers[:, 0]
        return self.stored.index.rows - passing if self.inverted else passing

    @cached_property
    def _notes(self) -> BlockNotes:
        blocks = len(self.stored.index)

        def note(block: int, rows: pa.RecordBatch) -> Note:
            passing = int(np.count_nonzero(mask := self.test(rows)))
            return Note(block, [passing], np.packbits(mask).tobytes() if 0 < passing < len(rows) else b"")

        def notes(by_column: bool) -> Iterator[Note]:
            return scan(self.stored, self.columns, note, range(blocks), by_column=by_column)

        question = [self.stored.manifest.fingerprint, "matching", self.question]
        return BlockNotes.cached(question, (blocks, 1), notes, self.cache_dir)


@dataclass(frozen=True, eq=False, kw_only=True)
class Drawn(Subset):
    """A random share of the rows, or with `inverted` the others. Each block gives its own share, so nothing is read.

    The share is `step / period`. For folds, the step is 1: rows are counted off round a circle of `period` places, and
    fold number `first` gets as many of each block as land on its place. Which rows those are is left to chance.
    """

    period: int
    step: int = 1
    first: int = 0
    inverted: bool = False

    @cached_property
    def counts(self) -> Ints:
        assert self.parent
        drawn = share_of_each(self.parent.counts, self.step, self.period, (self.seed - self.first - 1) % self.period)
        return self.parent.counts - drawn if self.inverted else drawn

    def choose(self, block: int, rows: Ints | None) -> Ints:
        assert self.parent
        size, start = self.parent.counts.item(block), 0
        drawn = size - self.counts.item(block) if self.inverted else self.counts.item(block)
        if self.first:  # The folds before this one have the smaller draws.
            turns, extra = divmod(size, self.period)
            start = turns * self.first + _overlap(self._places.item(block), extra, self.first, self.period)
        chosen = draw_range(derive(self.seed, block), size, start, start + drawn, inverted=self.inverted)
        return chosen if rows is None else rows[chosen]

    @cached_property
    def _places(self) -> Ints:
        """Where on the circle each block's first row lands, if the step is 1."""
        assert self.parent
        return (edges_of(self.parent.counts) + self.seed % self.period) % self.period


@dataclass(frozen=True, eq=False, kw_only=True)
class FirstBlocks(Subset):
    """The rows that there were before an append."""

    blocks: int

    @cached_property
    def counts(self) -> Ints:
        assert self.parent
        return np.where(np.arange(len(self.parent.counts)) < self.blocks, self.parent.counts, 0)


def share_of_each(counts: Ints, numerator: int, denominator: int, offset: int) -> Ints:
    """Take a share of each count, rounded so that the running total is within one of its exact share.

    `offset`, which is below `denominator`, decides which are rounded up.
    """
    edges = edges_of(counts)
    is_large = edges.item(-1) * numerator + denominator >= 1 << 63
    totals: Ints = (edges.astype(object if is_large else np.int64) * numerator + offset) // denominator
    return (totals[1:] - totals[:-1]).astype(np.int64)


def _overlap(start: int, length: int, below: int, period: int) -> int:
    """Count the places below `below`, among `length` consecutive ones from `start` on round a circle."""
    return max(0, min(start + length, below) - start) + max(0, min(start + length - period, below))
