"""Which sample stands at each offset of a pass."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from csv2wds.arrays import Ints, edges_of, ranges
from csv2wds.hashing import GOLDEN, derive, permutation, random_keys

# These choose the layout of a new pass. A state carries its layout, so they can be tuned freely.
# With 64 strata, batches of data sorted by label are about as mixed as in a perfect shuffle.
_BUFFER_BLOCKS = 64
_UNSHUFFLED_BUFFER_BLOCKS = 16
# A loader holds two buffers. This counts all columns, so that the order does not depend on which are chosen.
_BUFFER_BYTES = 160 << 20
_RUN_BYTES = 2 << 20
# Where samples go on in the next block, a run of neighbours needs one block more than its own. With so many blocks for
# each extra one, a pass fetches less than 1.2 times the data. A buffer of few blocks gets shorter runs.
_BLOCKS_PER_EXTRA, _LEAST_RUNS = 5.2, 4


@dataclass(frozen=True, eq=False)
class BlockSizes:
    """All that the plan knows of a dataset: three numbers for each block."""

    samples: NDArray[Any]  # that begin in the block
    decoded_bytes: NDArray[Any]
    stored_bytes: NDArray[Any]
    shuffled: bool = False  # The rows were shuffled when written, so neighbouring blocks may stay together.
    # Only for a view: the blocks of each dataset under it, and how many later blocks the samples of one go on in.
    parts: list[int] | None = None
    reach: float = 0

    def in_pass(self, layout: "PassLayout", seed: int) -> "BlockSizes":
        """Return the sizes in one pass. A subclass may draw other samples in each, as many as the layout has."""
        return self

    @cached_property
    def total(self) -> int:
        return int(self.samples.sum(dtype=np.int64))

    @cached_property
    def typical_bytes(self) -> int:
        """The decoded size of the block that the average byte is in, estimated from at most 65,536 blocks."""
        pages = (self.decoded_bytes[:: len(self.decoded_bytes) // 65_536 + 1] >> 12) + 1
        return int(np.dot(pages, pages)) // int(pages.sum()) << 12


@dataclass(frozen=True)
class PassLayout:
    """The sizes that a pass began with, which together with the seed fix its order. A state stores these fields."""

    blocks: int  # An append adds blocks, but not to a pass that has begun.
    lanes: list[int]  # the samples in each
    window_rows: int  # the samples in a shuffle buffer, under the key that states have for it
    stratum: int  # its length, in runs
    run: int  # the number of neighbouring blocks that stay side by side
    # Only for a view, whose strata are made of the blocks that have samples:
    parts: list[int] | None = None  # the blocks of each dataset
    strata: int | None = None
    most_blocks: int | None = None  # in a shuffle buffer. Some blocks may have far fewer samples than the average.

    @classmethod
    def choose(cls, blocks: BlockSizes, lanes: Ints, shuffle: bool) -> Self:
        if blocks.parts is None:
            return cls._choose(blocks, lanes, _BUFFER_BLOCKS if shuffle else _UNSHUFFLED_BUFFER_BLOCKS)
        used = blocks.samples > 0
        sizes = BlockSizes(blocks.samples[used], blocks.decoded_bytes[used], blocks.stored_bytes[used], blocks.shuffled)
        run = max(1.0, _BLOCKS_PER_EXTRA * blocks.reach)
        wanted = round(_BUFFER_BLOCKS * run) if shuffle else round(_UNSHUFFLED_BUFFER_BLOCKS * max(1, blocks.reach))
        layout = cls._choose(sizes, lanes, wanted)
        in_buffer = -(-len(sizes.samples) // layout.stratum)
        strata = -(-in_buffer // layout.run)
        if run > 1:  # A buffer's edge may cut a run, and a lane's edge a block, which costs two more blocks.
            strata = min(strata, max(_LEAST_RUNS, int(in_buffer / run - 2) // 2 * 2))
        most = min(2 * wanted, 5 * max(1, _BUFFER_BYTES // sizes.typical_bytes) // 4 + 1)
        run = -(-in_buffer // strata)
        return replace(layout, blocks=len(used), run=run, parts=blocks.parts, strata=strata, most_blocks=most)

    @classmethod
    def _choose(cls, blocks: BlockSizes, lanes: Ints, wanted: int) -> Self:
        """`wanted` is the number of blocks in a shuffle buffer."""
        count, longest = len(blocks.samples), int(lanes.max())
        lane_blocks = -(-count * longest // blocks.total)
        most = max(1, _BUFFER_BYTES // blocks.typical_bytes)
        buffers = max((lane_blocks + wanted // 2) // wanted, -(-lane_blocks // most))
        run = 1
        if blocks.shuffled:
            run = max(1, min(-(-_RUN_BYTES * count // int(blocks.stored_bytes.sum())), lane_blocks // buffers // 4))
        buffer_size = -(-longest // buffers)
        stratum = max(1, (blocks.total + buffer_size // 2) // buffer_size)  # A buffer takes one run from each stratum.
        return cls(count, lanes.tolist(), buffer_size, min(stratum, count), run)


class BlockPart(NamedTuple):
    """Samples `start` to `stop` of a block. Where a lane's edge splits a block, `seed` permutes its samples first."""

    block: int
    start: int
    stop: int
    seed: int | None

    def samples(self, in_block: int) -> slice | Ints:
        """Return the numbers of these samples, in a block that has `in_block` of them."""
        chosen = slice(self.start, self.stop)
        return chosen if self.seed is None else permutation(self.seed, in_block)[chosen]


@dataclass(frozen=True)
class BufferPlan:
    """One shuffle buffer: the parts of blocks that fill it, and the ranges of it that the lane takes once permuted."""

    parts: list[BlockPart]
    seed: int | None
    ranges: list[tuple[int, int]]
    blocks: BlockSizes  # those of its pass

    @property
    def size(self) -> int:
        return sum(part.stop - part.start for part in self.parts)

    def destinations(self, out: Ints | None = None) -> Ints | None:
        """Return where in the buffer each sample of the parts goes, or None if they stay in order. This takes time."""
        return None if self.seed is None else permutation(self.seed, self.size, out)


class PassOrder:
    """The order of the blocks in one pass, and the shuffle buffers that they fall into."""

    def __init__(self, blocks: BlockSizes, layout: PassLayout, seed: int, *, shuffle: bool, resample: bool) -> None:
        self._layout, self._seed, self._shuffle = layout, seed, shuffle
        self._lane_edges = edges_of(np.array(layout.lanes))
        self._sizes = blocks.in_pass(layout, seed)
        if layout.strata:
            samples = self._sizes.samples
            used = np.flatnonzero(samples)
            layout = replace(layout, blocks=len(used))
        else:
            samples, used = self._sizes.samples[: layout.blocks], None
        if resample:
            order = _draw_blocks(samples if used is None else samples[used], layout, seed)
        elif shuffle:
            order = (
                _interleave_pairs(layout, layout.strata, seed) if layout.strata else _interleave_strata(layout, seed)
            )
        else:
            order = np.arange(layout.blocks)
        self._blocks = order if used is None else used[order]
        self._block_edges = edges_of(samples[self._blocks])

    def buffers(self, offsets: Iterator[tuple[int, int]]) -> Iterator[BufferPlan]:
        """Yield the shuffle buffers that hold these ranges of offsets."""
        buffer, first, last, edges = None, 0, 0, np.zeros(1, np.int64)
        for start, stop in offsets:
            while start < stop:
                if buffer is None or not first <= start < last:
                    if buffer:
                        yield buffer
                    if not edges[0] <= start < edges[-1]:
                        edges = self._buffer_edges(start)
                    at = int(np.searchsorted(edges, start, "right"))
                    first, last = int(edges[at - 1]), int(edges[at])
                    if not self._shuffle:  # With no permutation, there is no need to read more than is taken.
                        first, last = start, min(last, stop)
                    # The word "window" is part of the seed, and so of the order.
                    buffer = BufferPlan(self._parts(first, last), self._seed_for("window", first), [], self._sizes)
                buffer.ranges.append((start - first, min(stop, last) - first))
                start = min(stop, last)
        if buffer:
            yield buffer

    def _buffer_edges(self, offset: int) -> Ints:
        """Divide this offset's lane evenly into buffers, and move each edge to the nearest edge of a block."""
        lane = int(np.searchsorted(self._lane_edges, offset, "right"))
        first, last = int(self._lane_edges[lane - 1]), int(self._lane_edges[lane])
        buffers = -(-(last - first) // self._layout.window_rows)
        each, extra = divmod(last - first, buffers)
        even = first + np.arange(1, buffers) * each + np.arange(1, buffers) * extra // buffers
        after = np.searchsorted(self._block_edges, even)
        above, below = self._block_edges[after], self._block_edges[after - 1]
        inner = np.clip(np.where(above - even <= even - below, above, below), first, last)
        edges = np.unique(np.concatenate([[first, last], inner]))
        if not (most := self._layout.most_blocks):
            return edges
        places = np.searchsorted(self._block_edges, edges).tolist()
        cuts = [
            self._block_edges[np.linspace(start, stop, -(-(stop - start) // most), endpoint=False).astype(np.int64)[1:]]
            for start, stop in pairwise(places)
            if stop - start > most
        ]
        return np.unique(np.concatenate([edges, *cuts]))

    def _parts(self, first: int, last: int) -> list[BlockPart]:
        edges, parts = self._block_edges, []
        for at in range(int(np.searchsorted(edges, first, "right")) - 1, int(np.searchsorted(edges, last))):
            begin, end = edges.item(at), edges.item(at + 1)
            if begin == end:  # No sample begins in this block, so it need not be read.
                continue
            seed = self._seed_for("block", at) if begin < first or end > last else None
            parts.append(BlockPart(self._blocks.item(at), max(first - begin, 0), min(last, end) - begin, seed))
        return sorted(parts, key=lambda part: part.block) if self._shuffle else parts

    def _seed_for(self, purpose: str, number: int) -> int | None:
        return derive(self._seed, purpose, number) if self._shuffle else None


def _spread(count: int, seed: int) -> Ints:
    """Return the numbers below `count`, in an order in which any few neighbours lie far apart."""
    return np.argsort(np.arange(count, dtype=np.uint64) * GOLDEN + np.uint64(derive(seed, "strata")))


def _blocks_of(runs: NDArray[Any], layout: PassLayout) -> NDArray[Any]:
    blocks = runs if layout.run == 1 else (runs[:, None] * layout.run + np.arange(layout.run)).ravel()
    return blocks[blocks < layout.blocks]


def _interleave_strata(layout: PassLayout, seed: int) -> NDArray[Any]:
    """Shuffle the runs within each stratum, and take one from each stratum in turn."""
    strata = -(-layout.blocks // (layout.run * layout.stratum))
    runs = np.empty((strata, layout.stratum), np.int32)
    for own, stratum in zip(runs, _spread(strata, seed).tolist(), strict=True):
        own[:] = permutation(derive(seed, "stratum", stratum), layout.stratum) + stratum * layout.stratum
    return _blocks_of(runs.T.ravel(), layout)


def _interleave_pairs(layout: PassLayout, strata: int, seed: int) -> Ints:
    """The same for a view. Runs differ in length by a block at most, so that all strata are equally long.

    With long runs there are few strata. So they go in pairs of neighbours, and a run that lies early in one is taken
    with the run that lies as late in the other. A trend in the data then cancels out.
    """
    rounds = layout.stratum
    edges, runs = np.arange(strata * rounds + 1) * layout.blocks // (strata * rounds), []
    for pair in _spread(-(-strata // 2), seed).tolist():
        order = permutation(derive(seed, "stratum", pair), rounds)
        runs += [2 * pair * rounds + order, (2 * pair + 2) * rounds - 1 - order][: strata - 2 * pair]
    order = np.array(runs).T.ravel()
    return ranges(edges[order], np.diff(edges)[order])


def _draw_blocks(samples: NDArray[Any], layout: PassLayout, seed: int) -> Ints:
    """Draw blocks with replacement, from each stratum in turn, until they hold the samples of a pass."""
    runs, needed = -(-layout.blocks // layout.run), sum(layout.lanes)
    strata = max(1, runs // max(layout.stratum, 4))  # Strata of one run would leave nothing to chance.
    draws = runs + runs // 8 + 8
    while True:
        stratum = np.resize(_spread(strata, seed), draws)
        within = (random_keys(seed, draws) % np.uint64(runs)).astype(np.int64)
        blocks = _blocks_of((stratum * runs + within) // strata, layout)
        if samples[blocks].sum(dtype=np.int64) >= needed:
            return blocks
        draws *= 2
