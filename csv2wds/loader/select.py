"""The select stage: which samples this process reads in an epoch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

import pyarrow as pa

from csv2wds.arrays import Ints, take_rows
from csv2wds.errors import Error, warn
from csv2wds.kernels.samples import Array
from csv2wds.loader.options import LoaderOptions
from csv2wds.loader.ranks import RankInfo
from csv2wds.plan.batching import EpochReport, StepDistributor
from csv2wds.plan.lanes import BatchCounts, Lane, worker_step_ids
from csv2wds.plan.schedule import Position, Schedule
from csv2wds.wds.compat import current_worker, split


class Samples(NamedTuple):
    """Decoded rows in their stored types."""

    columns: pa.RecordBatch
    metadata: dict[str, Array]  # such as `__row__`

    def take(self, chosen: slice | Ints) -> "Samples":
        return Samples(
            self.columns[chosen] if isinstance(chosen, slice) else take_rows(self.columns, chosen),
            {name: vector[chosen] for name, vector in self.metadata.items()},
        )


@dataclass(frozen=True)
class EpochPlan:
    """The rest of an epoch, for one rank. A `process` is the number of a DataLoader worker, or 0 if there are none."""

    options: LoaderOptions
    rank_info: RankInfo
    schedule: Schedule
    position: Position

    @property
    def steps(self) -> int:
        return self.schedule.steps_left(self.position)

    def worker_of(self, process: int) -> int:
        """Return which of the plan's workers a process is. Process 0 makes the first batch, as a DataLoader expects."""
        return (self.position.step_id + process) % self.schedule.settings.workers

    def step_ids(self, process: int) -> range:
        return worker_step_ids(self.position, self.steps, self.worker_of(process), self.schedule.settings.workers)

    def lanes(self, process: int) -> list[Lane]:
        """Return the lanes that make up a process's batches. There are several in a mix, or with `canonical_ranks`."""
        held = self.schedule.settings.ranks // self.rank_info.world_size
        return [
            Lane(self.schedule, self.position, source, rank, self.worker_of(process))
            for rank in range(self.rank_info.rank * held, (self.rank_info.rank + 1) * held)
            for source in range(len(self.schedule.sources))
        ]

    def own_lanes(self) -> list[Lane]:
        """Return this process's lanes, after checking that webdataset's splitters give it the same."""
        rank, world_size, process = self.rank_info.rank, self.rank_info.world_size, current_worker()[0]
        everyone = [(each, worker) for worker in range(self.schedule.settings.workers) for each in range(world_size)]
        if (given := list(split(everyone, rank, world_size))) != [(rank, process)]:
            raise Error(
                f"webdataset's splitters gave this process the (rank, worker) pairs {given}, not {(rank, process)}. "
                "Check for code that patches them."
            )
        return self.lanes(process)

    def batch_counts(self) -> Iterator[Sequence[BatchCounts]]:
        """For each step of this rank, yield how many samples each of its lanes gives, and how many are repeats."""
        by_process = [
            zip(*(lane.batch_counts() for lane in self.lanes(process)), strict=True)
            for process in range(self.schedule.settings.workers)
        ]
        return map(next, cycle(by_process))

    def warn_of_repeats(self) -> None:
        distributor = self.schedule.distributors[0]
        if isinstance(distributor, StepDistributor) and distributor.tail == "share":
            report = EpochReport.of(self.schedule.samples_left(0, self.position.cursors[0]), distributor)
            if report.repeated:
                warn(
                    f"{report.rows:,} samples in batches of {report.batch_size} would leave {report.repeated} of "
                    f"{report.ranks} ranks with an empty last batch, so each of those repeats one sample. row_ids=True "
                    "marks it in __repeat__; drop_last=True avoids it."
                )
