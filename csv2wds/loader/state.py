"""`LoaderState`: a loader's position, which its chained copies share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from csv2wds.errors import Error, escape, warn, whole_number
from csv2wds.loader.feed import Feed
from csv2wds.loader.iterations import Iteration, Iterations
from csv2wds.loader.options import LoaderOptions
from csv2wds.loader.select import EpochPlan
from csv2wds.plan.schedule import Position, Schedule
from csv2wds.plan.state import DataIdentity, SavedState


class LoaderState:
    """Tracks the epoch and the step within it, and saves and loads them."""

    def __init__(self, feed: Feed, options: LoaderOptions, workers: int) -> None:
        self.feed, self.options, self.workers = feed, options, workers
        self.epoch = 0  # of the next iteration
        self.current: Iteration | None = None  # the last to return a batch, until its epoch ends or is changed
        self.iterations = Iterations()
        self.loaded: Position | None = None  # from a loaded state, until an iteration begins
        self._origin: Position | None = None  # Iterations start from this: a loaded state, or the end of an epoch.
        self._loads = 0

    def schedule(self) -> Schedule:
        return self.feed.schedule(self.options, self.options.find_rank().world_size, self.workers)

    def position(self) -> tuple[Schedule, Position]:
        """Return the position after the loop's last batch, with the schedule that it belongs to."""
        if iteration := self.iterations.outer_loop() or self.current:
            return iteration.plan.schedule, iteration.position()
        plan = self.next_plan()
        return plan.schedule, plan.position

    def next_plan(self) -> EpochPlan:
        """Plan what the next iteration will read: the whole epoch, or what a loaded state left of it."""
        schedule = self.schedule()
        return EpochPlan(self.options, self.options.find_rank(), schedule, schedule.begin(self.epoch, self._origin))

    def set_epoch(self, epoch: int) -> None:
        epoch = whole_number("epoch", epoch, 0)
        self.iterations.set_epoch(epoch, changed=epoch != self.epoch)
        if epoch != self.epoch:
            self.epoch, self.current = epoch, None

    def begin(self) -> Iteration:
        plan = self.next_plan()
        if self.loaded and self.epoch < self.loaded.epoch:
            warn(
                f"A state from epoch {self.loaded.epoch} was loaded, but set_epoch({self.epoch}) goes back before it. "
                "To carry on from the state, loop over range(loader.epoch, ...)."
            )
        iteration = Iteration(plan, plan.steps, self._origin, self._loads)
        self.iterations.begin(iteration)
        self.current, self.loaded = iteration, None
        return iteration

    def return_to(self, iteration: Iteration) -> None:
        """Make an iteration the current one again, after another, such as a peek inside its loop, has run."""
        if iteration.loads != self._loads:
            raise Error("A state was loaded while this loop was running. Leave the loop, and iterate the loader again.")
        self.epoch, self._origin, self.current = iteration.plan.position.epoch, iteration.origin, iteration
        self.iterations.return_to(iteration)

    def end(self, iteration: Iteration) -> None:
        """Move to the start of the next epoch, unless that has been done already."""
        if iteration is self.iterations.outer_loop():  # There was a look inside the loop's last step.
            self.return_to(iteration)
        if iteration is self.current:
            self._origin = iteration.plan.schedule.advance(iteration.plan.position, iteration.steps)
            self.epoch, self.current = self._origin.epoch, None

    def save(self) -> dict[str, Any]:
        self.iterations.warn_if_unclear()
        position = self.position()[1]
        data = [
            self.feed.identity(source, layout.blocks, layout.parts) if layout else self.feed.identity(source)
            for source, layout in enumerate(cursor.layout for cursor in position.cursors)
        ]
        return SavedState(position, self.options.seed, self.options.shuffle, self.options.resample, data).to_dict()

    def load(self, entries: Mapping[str, Any]) -> None:
        state = SavedState.from_dict(entries)
        if len(state.data) != self.feed.source_count:
            raise Error(
                f"The state is of {len(state.data)} sources, and this loader has {self.feed.source_count}. Give it the "
                "same ones."
            )
        for source, saved in enumerate(state.data):
            if saved.view != (ours := self.feed.identity(source)).view:
                then, now = (escape(each.view or "the whole dataset", 400) for each in (saved, ours))
                raise Error(
                    f"The state was saved on another view of the data: it had {then}, and this has {now}. Make the "
                    "same view, or leave the state out and call set_epoch to start a new epoch."
                )
            # Blocks that were appended since do not matter.
            if saved != ours and saved != self.feed.identity(source, saved.blocks, saved.parts):
                raise Error(
                    f"The state was saved on other data: {_difference(saved, ours)}. Open "
                    "the dataset that it was saved on, or leave the state out and call set_epoch to start a new epoch."
                )
        for name in ("shuffle", "resample"):
            if getattr(state, name) != getattr(self.options, name):
                raise Error(f"The state was saved with {name}={getattr(state, name)}. Give this loader the same.")
        self._loads += 1
        self.iterations.forget()
        self.options = replace(self.options, seed=state.seed)
        self.epoch, self.current = state.position.epoch, None
        self._origin = self.loaded = state.position


def _difference(saved: DataIdentity, ours: DataIdentity) -> str:
    if saved.schema != ours.schema:
        if saved.columns != ours.columns:
            return f"it had {saved.columns:,} columns, and this has {ours.columns:,}"
        return "its columns had other names or types"
    if not saved.rows:
        return "its shards had other names"
    if saved.rows != ours.rows:
        return f"it had {saved.rows:,} rows, and this has {ours.rows:,}"
    return (
        f"it had as many rows, but other values, order or blocks (fingerprint {saved.fingerprint[:12]}, not "
        f"{ours.fingerprint[:12]})"
    )
