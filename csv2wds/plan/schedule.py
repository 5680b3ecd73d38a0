"""Epochs, passes and steps: where a loader stands, and where it will stand so many steps later."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from csv2wds.arrays import Ints, edges_of
from csv2wds.errors import Error
from csv2wds.plan.dealing import Dealer, Flowing, Stepped, Tail
from csv2wds.plan.order import Blocks, Layout
from csv2wds.plan.spans import Spans


@dataclass(frozen=True)
class Settings:
    ranks: int
    batch: int
    workers: int = 1
    shuffle: bool = True
    seed: int = 0
    tail: Tail = "share"
    resample: bool = False
    steps_per_epoch: int | None = None
    weights: tuple[int, ...] | None = None  # of a mix


@dataclass(frozen=True)
class Cursor:
    """A place in one dataset's passes. A pass that has not begun has no layout yet."""

    number: int = 0
    layout: Layout | None = None
    left: Spans | None = None


@dataclass(frozen=True)
class Position:
    epoch: int
    step: int  # of the epoch, counted in an epoch of `steps` steps
    steps: int
    clock: int  # decides which worker makes the next batch, and a mix's rounding
    cursors: tuple[Cursor, ...]


@dataclass(frozen=True)
class Deal:
    """What is left of a pass, shared out between the lanes from tick `start` to tick `stop`."""

    number: int
    layout: Layout
    left: Spans
    start: int
    stop: int
    firsts: Ints  # by rank and worker: where each lane's share begins in `left`


class Schedule:
    def __init__(self, settings: Settings, sources: Sequence[Blocks]) -> None:
        self.settings, self.sources = settings, sources
        shape = (settings.ranks, settings.workers, settings.batch)
        self.dealers: list[Dealer] = [Stepped(*shape, settings.tail)]
        if settings.resample or settings.weights:
            self.dealers = [Flowing(*shape, settings.weights or (1,), source) for source in range(len(sources))]
        elif not self.dealers[0].ticks(sources[0].total):
            raise Error(
                f"drop_last=True leaves no step: {settings.ranks} ranks x batch {settings.batch:,} is more than the "
                f"{sources[0].total:,} rows. Use a smaller batch, or pad_last=True."
            )
        # Otherwise an epoch is a number of steps, and takes up the passes where the epoch before it left off.
        self._epoch_is_pass = settings.steps_per_epoch is None and not settings.resample

    @cached_property
    def steps(self) -> int:
        """The length of a whole epoch."""
        if self._epoch_is_pass:
            return self.dealers[0].ticks(self.sources[0].total)
        return self.settings.steps_per_epoch or -(-self.sources[0].total // (self.settings.ranks * self.settings.batch))

    def begin(self, epoch: int, known: Position | None = None) -> Position:
        """Where an epoch starts, or carries on if `known` lies within it. Later epochs follow on from `known`."""
        if known and known.epoch == epoch:
            if self._epoch_is_pass:
                return replace(known, step=max(0, self.steps - self._pass_steps_left(known)), steps=self.steps)
            return replace(known, step=known.step * self.steps // known.steps, steps=self.steps)
        if self._epoch_is_pass:
            return Position(epoch, 0, self.steps, 0, (Cursor(epoch),))
        if known is None or known.epoch > epoch:
            known = Position(0, 0, self.steps, 0, (Cursor(),) * len(self.sources))
        known = self.begin(known.epoch, known)
        return self._moved(known, (epoch - known.epoch) * self.steps - known.step)

    def steps_left(self, position: Position) -> int:
        return self._pass_steps_left(position) if self._epoch_is_pass else self.steps - position.step

    def advance(self, position: Position, steps: int) -> Position:
        """So many steps later. After an epoch's last step, that is the start of the next."""
        if steps >= self.steps_left(position):
            return self.begin(position.epoch + 1, position)
        return self._moved(position, steps)

    def deals(self, source: int, cursor: Cursor, start: int) -> Iterator[Deal]:
        """The rest of this pass from tick `start`, and then all later passes."""
        while True:
            deal = self._deal(source, cursor, start)
            yield deal
            cursor, start = Cursor(cursor.number + 1), deal.stop

    def _pass_steps_left(self, position: Position) -> int:
        return self.dealers[0].ticks(self._rows_left(0, position.cursors[0]))

    def _rows_left(self, source: int, cursor: Cursor) -> int:
        return self.sources[source].total if cursor.left is None else len(cursor.left)

    def _deal(self, source: int, cursor: Cursor, start: int) -> Deal:
        dealer, rows = self.dealers[source], self._rows_left(source, cursor)
        stop = start + dealer.ticks(rows)
        shares = dealer.taken(rows, start, stop)
        edges = edges_of(shares.ravel())
        layout = cursor.layout
        if layout is None:
            lanes = np.diff(edges[:-1], append=rows)  # Rows that are dropped end the last lane.
            layout = Layout.choose(self.sources[source], lanes, self.settings.shuffle)
        left = Spans.whole(rows) if cursor.left is None else cursor.left
        return Deal(cursor.number, layout, left, start, stop, edges[:-1].reshape(shares.shape))

    def _moved(self, position: Position, steps: int) -> Position:
        if not steps:
            return position
        clock = position.clock + steps
        cursors = tuple(
            self._moved_cursor(source, cursor, dealer.tick(position.clock), dealer.tick(clock))
            for source, (cursor, dealer) in enumerate(zip(position.cursors, self.dealers, strict=True))
        )
        epochs, step = (0, position.step + steps) if self._epoch_is_pass else divmod(position.step + steps, self.steps)
        return Position(position.epoch + epochs, step, self.steps, clock, cursors)

    def _moved_cursor(self, source: int, cursor: Cursor, start: int, tick: int) -> Cursor:
        dealer = self.dealers[source]
        if tick >= (stop := start + dealer.ticks(self._rows_left(source, cursor))):
            passes, into = divmod(tick - stop, dealer.ticks(self.sources[source].total))
            cursor, start = Cursor(cursor.number + 1 + passes), tick - into
        if tick == start:
            return cursor
        deal = self._deal(source, cursor, start)
        taken = dealer.taken(len(deal.left), start, tick)
        return Cursor(cursor.number, deal.layout, deal.left.without(deal.firsts.ravel(), taken.ravel()))
