"""How many rows each lane takes at each step.

Step number `clock` is made by worker `clock % workers` of every rank. A dealer measures time in ticks of its own,
and a pass lasts a whole number of them. Dealing what is left of a pass, with the same settings, gives each lane just
what it still had; so a resume needs no code of its own.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Literal

import numpy as np

from csv2wds.arrays import Ints

Tail = Literal["share", "drop", "pad"]


@dataclass(frozen=True)
class Dealer(ABC):
    ranks: int
    workers: int
    batch: int

    @abstractmethod
    def tick(self, clock: int) -> int:
        """The tick at which a step begins."""

    @abstractmethod
    def ticks(self, rows: int) -> int:
        """How long so many rows of a pass last."""

    @abstractmethod
    def taken(self, rows: int, start: int, stop: int) -> Ints:
        """If `rows` rows are left at tick `start`: how many each lane takes before tick `stop`, by rank and worker."""


@dataclass(frozen=True)
class Stepped(Dealer):
    """Each pass is a whole number of steps, and a tick is a step. With 3 ranks, batches of 4 and 29 rows:

    share   4 3 3      drop   4 4      pad   4 4 2+2
            4 3 3             4 4            4 4 2+2
            4 3 2             4 4            4 4 1+3
    """

    tail: Tail = "share"

    def tick(self, clock: int) -> int:
        return clock

    def ticks(self, rows: int) -> int:
        return rows // (self.ranks * self.batch) if self.tail == "drop" else -(-rows // (self.ranks * self.batch))

    def last_steps(self, rows: int) -> list[Ints]:
        """The rows that each rank has for the steps that may not be full."""
        steps = self.ticks(rows)
        if self.tail == "drop" or not steps:
            return []
        each, extra = divmod(rows, self.ranks)
        shared = 2 if self.tail == "share" and steps > 1 else 1
        left = each - (steps - shared) * self.batch
        before = [np.full(self.ranks, left - left // 2)] if shared == 2 else []
        return [*before, left // shared + (np.arange(self.ranks) < extra)]

    def taken(self, rows: int, start: int, stop: int) -> Ints:
        last_steps = self.last_steps(rows)
        full_until = start + self.ticks(rows) - len(last_steps)
        workers = np.arange(self.workers)
        full = (min(stop, full_until) - 1 - workers) // self.workers - (start - 1 - workers) // self.workers
        taken = np.tile(full * self.batch, (self.ranks, 1))
        for clock, sizes in zip(range(full_until, stop), last_steps, strict=False):
            taken[:, clock % self.workers] += sizes
        return taken


@dataclass(frozen=True)
class Flowing(Dealer):
    """Passes run into each other, every batch is full, and a tick is a row. For resampling and for mixes.

    In a mix this source fills only its share of each batch, which is the same for every lane in a round of steps.
    """

    weights: Sequence[int] = (1,)
    source: int = 0

    def tick(self, clock: int) -> int:
        rounds, worker = divmod(clock, self.workers)
        before, after = self._rows_in(rounds), self._rows_in(rounds + 1)
        return self.ranks * (self.workers * before + worker * (after - before))

    def ticks(self, rows: int) -> int:
        return rows

    def taken(self, rows: int, start: int, stop: int) -> Ints:
        return self._taken_ever(min(stop, start + rows)) - self._taken_ever(start)

    def shares(self, clock: int) -> Iterator[int]:
        """This source's rows in each batch of one worker, from this step on."""
        before = self._rows_in(clock // self.workers)
        for rounds in count(clock // self.workers + 1):
            after = self._rows_in(rounds)
            yield after - before
            before = after

    def _rows_in(self, rounds: int) -> int:
        """Each source in turn takes its part of what the others left, so the parts add up and never shrink."""
        left, weight_left = rounds * self.batch, sum(self.weights)
        for weight in self.weights[: self.source]:
            left -= left * weight // weight_left
            weight_left -= weight
        return left * self.weights[self.source] // weight_left

    def _taken_ever(self, tick: int) -> Ints:
        lanes = self.ranks * self.workers
        # Rounding costs a source less than a row, and the sources before it only ever leave it more.
        enough = (tick // lanes + 2) * sum(self.weights) // (self.weights[self.source] * self.batch) + 1
        rounds = bisect_right(range(enough + 1), tick // lanes, key=self._rows_in) - 1
        before = self._rows_in(rounds)
        share = self._rows_in(rounds + 1) - before
        in_round = np.clip(tick - lanes * before - np.arange(lanes) * share, 0, share)
        return before + in_round.reshape(self.workers, self.ranks).T
