"""A position as a checkpoint holds it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from csv2wds.errors import Error, escape
from csv2wds.plan import PLAN_VERSION
from csv2wds.plan.order import PassLayout
from csv2wds.plan.schedule import OffsetSet, PassCursor, Position
from csv2wds.records import from_json, to_json

_LARGEST_COUNT = 1 << 60


@dataclass(frozen=True)
class DataIdentity:
    """Which data a state belongs to, wherever that data is stored."""

    fingerprint: str
    blocks: int
    rows: int  # samples
    columns: int
    schema: str  # a digest
    # Only for a view: the calls that made it, and the blocks of each dataset under it.
    view: str | None = None
    parts: list[int] | None = None


@dataclass(frozen=True)
class SavedState:
    """What `Loader.state_dict` returns, before it is turned into plain values."""

    position: Position
    seed: int
    shuffle: bool
    resample: bool
    data: Sequence[DataIdentity]

    def to_dict(self) -> dict[str, Any]:
        """The keys are fixed, and all that varies in length is one string: torch's checkpoints truncate lists."""
        at = self.position
        counters = _SavedCounters(self.seed, self.shuffle, self.resample, at.epoch, at.step, at.steps, at.step_id)
        sources = [_SavedSource.of(*pair) for pair in zip(self.data, at.cursors, strict=True)]
        return {
            "plan_version": PLAN_VERSION,
            **to_json(counters),
            "sources": json.dumps(to_json(sources), separators=(",", ":")),
        }

    @classmethod
    def from_dict(cls, entries: Mapping[str, Any]) -> Self:
        if not isinstance(entries, Mapping) or "plan_version" not in entries:
            raise Error("This is not a Loader's state: it has no plan_version. Pass what state_dict() returned.")
        if entries["plan_version"] != PLAN_VERSION:
            raise Error(
                f"The state has plan_version {entries['plan_version']!r}, and this csv2wds knows {PLAN_VERSION}. "
                "Upgrade csv2wds."
            )
        try:
            saved = from_json(_SavedCounters, dict(entries))
            sources = [from_json(_SavedSource, source) for source in json.loads(entries["sources"])]
            if saved.steps < 1 or not all(0 <= n < _LARGEST_COUNT for n in (saved.epoch, saved.step, saved.clock)):
                raise ValueError("its counts are out of range")
            cursors = tuple(source.cursor() for source in sources)
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise Error(f"The loader's state is damaged: {escape(str(error), 100)}. Use another checkpoint.") from None
        position = Position(saved.epoch, saved.step, saved.steps, saved.clock, cursors)
        return cls(position, saved.seed, saved.shuffle, saved.resample, [source.data for source in sources])


@dataclass(frozen=True)
class _SavedCounters:
    seed: int
    shuffle: bool
    resample: bool
    epoch: int
    step: int
    steps: int
    clock: int  # the stored key of `Position.step_id`


@dataclass(frozen=True)
class _SavedSource:
    data: DataIdentity
    passes: int
    layout: PassLayout | None = None
    left: list[int] | None = None  # the lengths of the ranges of offsets that are done and still to come, in turn

    @classmethod
    def of(cls, data: DataIdentity, cursor: PassCursor) -> Self:
        if cursor.left is None:
            return cls(data, cursor.number, cursor.layout)
        edges = np.stack([cursor.left.starts, cursor.left.starts + cursor.left.lengths], axis=1).ravel()
        return cls(data, cursor.number, cursor.layout, np.diff(edges, prepend=0).tolist())

    def cursor(self) -> PassCursor:
        layout, left = self.layout, self.left
        if layout is None and left is None:
            return PassCursor(self.passes)
        if (
            layout is None
            or not left
            or len(left) % 2
            or min(*left, *layout.lanes) < 0
            or min(left[1::2]) < 1
            or not sum(left) <= sum(layout.lanes) == self.data.rows
            or layout.blocks != self.data.blocks
            or not all(0 < size <= layout.blocks for size in (layout.stratum, layout.run))
            or layout.window_rows < 1
            or layout.parts != self.data.parts
            or (layout.parts and not (0 < (layout.strata or 0) <= layout.blocks and (layout.most_blocks or 0) > 0))
        ):
            raise ValueError("its positions do not fit its dataset")
        return PassCursor(self.passes, layout, OffsetSet(np.cumsum(left)[::2], np.array(left[1::2])))
