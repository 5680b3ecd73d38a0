"""A view as the loader needs it: its counts for the plan, its identity for a state, and the rows that fill a buffer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from csv2wds.arrays import Ints
from csv2wds.dataset.balance import Balance, Classes
from csv2wds.dataset.spans import Spans
from csv2wds.dataset.views import Rows, View
from csv2wds.digests import digest, short_digest
from csv2wds.hashing import derive
from csv2wds.plan.order import BlockPart, BlockSizes, BufferPlan, PassLayout
from csv2wds.plan.state import DataIdentity

_SPAN_BYTES = 32  # A shuffle buffer holds the start, the size and the place of each window or group.


class Selection:
    """The samples of one source of a loader: those of a view, or with `balance` a draw from them in each pass."""

    def __init__(self, view: View, balance: Balance | None = None) -> None:
        self.view, self._balance = view, balance
        self._classes = Classes(view, balance) if balance else None
        self._earlier: dict[tuple[int, ...], Selection] = {}
        self._is_plain = view.is_plain and not balance
        self._blocks = [len(part.stored.index) for part in view.rows.parts]

    def __reduce__(self) -> tuple[type["Selection"], tuple[View, Balance | None]]:
        return Selection, (self.view, self._balance)

    @cached_property
    def sizes(self) -> BlockSizes:
        if self._is_plain:
            stored = self.view.rows.first
            index = stored.index
            return _Sizes(index.rows, index.decoded, index.length, stored.manifest.shuffled, of=self, view=self.view)
        return self._sizes_of(self._classes.draw(0) if self._classes else self.view)

    def sizes_in_pass(self, layout: PassLayout, seed: int) -> BlockSizes:
        """A pass that began before an append has the samples that there were then."""
        if layout.parts and layout.parts != self._blocks:
            return self._before_appends(layout.parts).sizes_in_pass(replace(layout, parts=None), seed)
        return self._sizes_of(self._classes.draw(derive(seed, "balance"))) if self._classes else self.sizes

    def identity(self, blocks: int | None = None, parts: Sequence[int] | None = None) -> DataIdentity:
        """Identify the samples that there were with so many blocks in all, and in each dataset. By default, now."""
        subsets, manifest = self.view.rows.parts, self.view.rows.first.manifest
        if not parts or len(parts) != len(subsets):
            parts = [blocks] if blocks and len(subsets) == 1 else self._blocks
        parts = [min(max(1, then), now) for then, now in zip(parts, self._blocks, strict=True)]
        fingerprints = [
            each.manifest.fingerprint
            if count == len(each.index)
            else each.index.fingerprint(each.manifest.schema, count)
            for each, count in zip((subset.stored for subset in subsets), parts, strict=True)
        ]
        schema = short_digest([(column.name, column.type) for column in manifest.columns])
        if self._is_plain:
            samples = self.sizes.total if parts == self._blocks else int(self.sizes.samples[: parts[0]].sum())
            return DataIdentity(fingerprints[0], parts[0], samples, len(manifest.columns), schema)
        view = " with ".join(filter(None, [self.view.description, str(self._balance or "")]))
        samples = (self if parts == self._blocks else self._before_appends(parts)).sizes.total
        return DataIdentity(
            digest((fingerprints, view)), sum(parts), samples, len(manifest.columns), schema, view, parts
        )

    def _before_appends(self, blocks: Sequence[int]) -> "Selection":
        if tuple(blocks) not in self._earlier:
            self._earlier[tuple(blocks)] = Selection(self.view.before_appends(blocks), self._balance)
        return self._earlier[tuple(blocks)]

    def _sizes_of(self, view: View) -> BlockSizes:
        rows, reach = view.rows, 0.0
        memory = rows.decoded_bytes
        if isinstance(view, Spans) and len(view):
            has_samples, blocks_so_far = view.counts > 0, np.cumsum(rows.counts > 0)
            reach = float((blocks_so_far[view.last_blocks] - blocks_so_far)[has_samples].mean())
            growth = (view.stops - rows.edges[:-1]) / np.maximum(rows.counts, 1)
            memory = (memory * np.maximum(growth, 1)).astype(np.int64) + _SPAN_BYTES * view.counts
        memory = np.maximum(memory, rows.stored_bytes)  # A block is fetched whole, however few of its rows are kept.
        shuffled = all(part.stored.manifest.shuffled for part in rows.parts)
        return _Sizes(view.counts, memory, rows.stored_bytes, shuffled, self._blocks, reach, of=self, view=view)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Sizes(BlockSizes):
    """The plan hands these back with each buffer, and so says which view's samples it means."""

    of: Selection
    view: View

    def in_pass(self, layout: PassLayout, seed: int) -> BlockSizes:
        return self.of.sizes_in_pass(layout, seed)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.of, "sizes")


class BufferContent(NamedTuple):
    """What fills one shuffle buffer: `parts` of the blocks of `rows`.

    Where a sample is a row, those are the plan's parts, and each row goes to its shuffled place. For windows and groups
    they are all rows that the plan's samples span, in their stored order, and only the samples' starts are shuffled.
    """

    plan: BufferPlan
    rows: Rows
    parts: list[BlockPart]
    spans: Spans | None

    @classmethod
    def of(cls, plan: BufferPlan) -> "BufferContent":
        assert isinstance(plan.blocks, _Sizes)
        view = plan.blocks.view
        if not isinstance(view, Spans):
            return cls(plan, view.rows, plan.parts, None)
        needed: dict[int, int] = {}
        for part in plan.parts:
            for block in view.blocks_for(part.block):
                size = min(view.rows.counts.item(block), view.stops.item(part.block) - view.rows.edges.item(block))
                needed[block] = max(needed.get(block, 0), size)
        return cls(plan, view.rows, [BlockPart(block, 0, needed[block], None) for block in sorted(needed)], view)

    @property
    def size(self) -> int:
        return sum(part.stop - part.start for part in self.parts)

    def place_spans(self, out: Ints) -> Ints:
        """For the sample at each place, write its first row in the buffer to `out[0]`, and a group's size to `out[1]`.

        The last line of `out` is scratch.
        """
        assert self.spans is not None
        destinations, shifts, first = self.plan.destinations(out[-1]), {}, 0
        for part in self.parts:
            shifts[part.block], first = first - self.rows.edges.item(part.block), first + part.stop
        first = 0
        for part in self.plan.parts:
            (starts, sizes), stop = self.spans.spans(part.block), first + part.stop - part.start
            chosen = part.samples(len(starts))
            places = slice(first, stop) if destinations is None else destinations[first:stop]
            out[0][places], first = starts[chosen] + shifts[part.block], stop
            if not self.spans.length:
                out[1][places] = sizes[chosen]
        return out
