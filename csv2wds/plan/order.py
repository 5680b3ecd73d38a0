"""Which row stands at each position of a pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from csv2wds.arrays import Ints, edges_of
from csv2wds.hashing import derive, permutation, random_keys

# These choose the layout of a new pass. A state carries its layout, so they can be tuned freely.
# With 64 strata, batches of data sorted by label are about as mixed as in a perfect shuffle.
_WINDOW_BLOCKS = 64
_UNSHUFFLED_WINDOW_BLOCKS = 16
# A loader holds two windows. This counts all columns, so that the order does not depend on which are chosen.
_WINDOW_BYTES = 160 << 20
_RUN_BYTES = 2 << 20

_GOLDEN_RATIO = 0x9E3779B97F4A7C15


@dataclass(frozen=True, eq=False)
class Blocks:
    """All that the plan knows of a dataset."""

    rows: NDArray[Any]
    decoded: NDArray[Any]
    lengths: NDArray[Any]
    shuffled: bool = False  # The rows were shuffled when written, so neighbouring blocks may stay together.

    @cached_property
    def total(self) -> int:
        return int(self.rows.sum(dtype=np.int64))

    @cached_property
    def typical_bytes(self) -> int:
        """The size of the block that the average byte is in. Of very many blocks, a sample tells."""
        pages = (self.decoded[:: len(self.decoded) // 65_536 + 1] >> 12) + 1
        return int(np.dot(pages, pages)) // int(pages.sum()) << 12


@dataclass(frozen=True)
class Layout:
    """What a pass began with."""

    blocks: int  # An append adds blocks, but not to a pass that has begun.
    lanes: list[int]  # the rows in each
    window_rows: int
    stratum: int  # its length, in runs
    run: int  # blocks that stay side by side

    @classmethod
    def choose(cls, blocks: Blocks, lanes: Ints, shuffle: bool) -> Self:
        count, longest = len(blocks.rows), int(lanes.max())
        lane_blocks = -(-count * longest // blocks.total)
        wanted = _WINDOW_BLOCKS if shuffle else _UNSHUFFLED_WINDOW_BLOCKS
        most = max(1, _WINDOW_BYTES // blocks.typical_bytes)
        windows = max((lane_blocks + wanted // 2) // wanted, -(-lane_blocks // most))
        run = 1
        if blocks.shuffled:
            run = max(1, min(-(-_RUN_BYTES * count // int(blocks.lengths.sum())), lane_blocks // windows // 4))
        window_rows = -(-longest // windows)
        stratum = max(1, (blocks.total + window_rows // 2) // window_rows)  # Each window takes one run from each.
        return cls(count, lanes.tolist(), window_rows, min(stratum, count), run)


class Part(NamedTuple):
    """Rows `start` to `stop` of a block. Where a lane's edge splits a block, `seed` permutes its rows first."""

    block: int
    start: int
    stop: int
    seed: int | None


@dataclass(frozen=True)
class Window:
    """Parts that are read together, and the places in their permuted rows that a lane takes."""

    parts: list[Part]
    seed: int | None
    ranges: list[tuple[int, int]]

    @property
    def rows(self) -> int:
        return sum(part.stop - part.start for part in self.parts)

    def places(self, out: Ints | None = None) -> Ints | None:
        """Where each row of the parts goes, or None if it stays. This takes time, so the reader's threads call it."""
        return None if self.seed is None else permutation(self.seed, self.rows, out)


class Order:
    def __init__(self, blocks: Blocks, layout: Layout, seed: int, *, shuffle: bool, resample: bool) -> None:
        self._layout, self._seed, self._shuffle = layout, seed, shuffle
        self._lanes = edges_of(np.array(layout.lanes))
        rows = blocks.rows[: layout.blocks]
        if resample:
            self._blocks = _drawn(rows, layout, seed)
        else:
            self._blocks = _interleaved(layout, seed) if shuffle else np.arange(layout.blocks)
        self._starts = edges_of(rows[self._blocks])

    def windows(self, runs: Iterator[tuple[int, int]]) -> Iterator[Window]:
        """The windows that hold these runs of positions."""
        window, first, last, cuts = None, 0, 0, np.zeros(1, np.int64)
        for start, stop in runs:
            while start < stop:
                if window is None or not first <= start < last:
                    if window:
                        yield window
                    if not cuts[0] <= start < cuts[-1]:
                        cuts = self._cuts(start)
                    at = int(np.searchsorted(cuts, start, "right"))
                    first, last = int(cuts[at - 1]), int(cuts[at])
                    if not self._shuffle:  # With no permutation, there is no need to read more than is taken.
                        first, last = start, min(last, stop)
                    window = Window(self._parts(first, last), self._seed_for("window", first), [])
                window.ranges.append((start - first, min(stop, last) - first))
                start = min(stop, last)
        if window:
            yield window

    def _cuts(self, position: int) -> Ints:
        """The edges of the windows in this position's lane: evenly spaced, then moved to the nearest block's edge."""
        lane = int(np.searchsorted(self._lanes, position, "right"))
        first, last = int(self._lanes[lane - 1]), int(self._lanes[lane])
        windows = -(-(last - first) // self._layout.window_rows)
        each, extra = divmod(last - first, windows)
        even = first + np.arange(1, windows) * each + np.arange(1, windows) * extra // windows
        after = np.searchsorted(self._starts, even)
        above, below = self._starts[after], self._starts[after - 1]
        inner = np.clip(np.where(above - even <= even - below, above, below), first, last)
        return np.unique(np.concatenate([[first, last], inner]))

    def _parts(self, first: int, last: int) -> list[Part]:
        low, high = int(np.searchsorted(self._starts, first, "right")) - 1, int(np.searchsorted(self._starts, last))
        parts = []
        for place in range(low, high):
            begin, end = self._starts.item(place), self._starts.item(place + 1)
            seed = self._seed_for("block", place) if begin < first or end > last else None
            parts.append(Part(self._blocks.item(place), max(first - begin, 0), min(last, end) - begin, seed))
        return sorted(parts, key=lambda part: part.block) if self._shuffle else parts

    def _seed_for(self, kind: str, place: int) -> int | None:
        return derive(self._seed, kind, place) if self._shuffle else None


def _spread(count: int, seed: int) -> Ints:
    """The numbers below `count`, in an order in which any few neighbours lie far apart."""
    return np.argsort(np.arange(count, dtype=np.uint64) * np.uint64(_GOLDEN_RATIO) + np.uint64(derive(seed, "strata")))


def _blocks_of(runs: NDArray[Any], layout: Layout) -> NDArray[Any]:
    blocks = runs if layout.run == 1 else (runs[:, None] * layout.run + np.arange(layout.run)).ravel()
    return blocks[blocks < layout.blocks]


def _interleaved(layout: Layout, seed: int) -> NDArray[Any]:
    strata = -(-layout.blocks // (layout.run * layout.stratum))
    runs = np.empty((strata, layout.stratum), np.int32)
    for own, stratum in zip(runs, _spread(strata, seed).tolist(), strict=True):
        own[:] = permutation(derive(seed, "stratum", stratum), layout.stratum) + stratum * layout.stratum
    return _blocks_of(runs.T.ravel(), layout)


def _drawn(rows: NDArray[Any], layout: Layout, seed: int) -> Ints:
    """Blocks drawn with replacement, from each stratum in turn, until they hold the rows of a pass."""
    runs, needed = -(-layout.blocks // layout.run), sum(layout.lanes)
    strata = max(1, runs // max(layout.stratum, 4))  # Strata of one run would leave nothing to chance.
    draws = runs + runs // 8 + 8
    while True:
        stratum = np.resize(_spread(strata, seed), draws)
        blocks = _blocks_of(
            (stratum * runs + (random_keys(seed, draws) % np.uint64(runs)).astype(np.int64)) // strata, layout
        )
        if rows[blocks].sum(dtype=np.int64) >= needed:
            return blocks
        draws *= 2
