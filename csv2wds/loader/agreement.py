"""Warns when ranks run one loop with different settings, data or positions. The order never depends on this.

The first rank to begin a loop leaves a description of it in torch's key-value store, and each later one compares its
own with that. A rank that differs leaves its description too, where the others find it. No rank waits for another.
"""

import inspect
import json
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any

import torch.distributed as dist

from csv2wds.digests import short_digest
from csv2wds.errors import warn
from csv2wds.loader.feed import Feed
from csv2wds.loader.select import EpochPlan

_MOST_WAIT_SECONDS = 0.1  # for the store's answer. A later one is picked up at a later step.
_VERSION, _EPOCH, _STEP, _STATE = "the dataset's version", "the epoch", "the step", "the loaded state"
_LOAD_EVERYWHERE = "Call load_state_dict with the same state on every rank."
_CURES = {
    "seed": "Pass the same seed on every rank, and not seed + rank: the ranks share out one order.",
    _VERSION: "If it is being appended to, open it with csv2wds.open_on_all_ranks.",
    _EPOCH: "Call set_epoch before each loop, and load any state on every rank. For a pass on one rank alone, make "
    "another Loader, with rank=0 and world_size=1.",
    _STEP: _LOAD_EVERYWHERE,
    _STATE: _LOAD_EVERYWHERE,
}

_loops_begun: Counter[str] = Counter()
_store_is_inherited = False  # A forked child shares its parent's connection to the store, and must leave it alone.


class Agreement:
    """Compares one loop of this rank with the same loop on the others. Call `look` when step `due` is reached."""

    def __init__(self, feed: Feed, plan: EpochPlan) -> None:
        self.due = -1
        self._steps, self._rank = plan.steps, plan.rank_info.rank
        self._thread: threading.Thread | None = None
        self._theirs: bytes | None = None
        grouped = dist.is_available() and dist.is_initialized() and not _store_is_inherited
        if grouped and plan.rank_info.world_size > 1 and not plan.options.rank_info:
            self._loop, self._key = _name_of_loop(feed), ""
            self._ours = json.dumps([self._rank, _describe(feed, plan)]).encode()
            self.due = 0
            self.look()

    def look(self) -> None:
        """Ask the store. This is due at steps 0, 1, 2, 4 and so on, and at the last."""
        step = self.due
        self.due = min(max(1, 2 * step), self._steps) if step < self._steps else -1
        if not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._quietly, args=[self._ask if step else self._tell], daemon=True)
            self._thread.start()
            self._thread.join(_MOST_WAIT_SECONDS)
        if self._theirs:
            self.due = -1
            _warn(json.loads(self._ours), json.loads(self._theirs))

    def _tell(self, store: Any) -> None:
        key = f"csv2wds/{_run_number(store, self._rank)}/{self._loop}"
        first = store.compare_set(key, "", self._ours)
        if json.loads(first)[1] != json.loads(self._ours)[1]:
            self._theirs = first
            store.compare_set(f"{key}/other", "", self._ours)
        self._key = f"{key}/other"

    def _ask(self, store: Any) -> None:
        if self._key and not self._theirs and store.check([self._key]):
            self._theirs = store.get(self._key)

    def _quietly(self, exchange: Callable[[Any], None]) -> None:
        """The group may have no store, or the rank that served it may have ended. Neither is a reason to stop."""
        try:
            exchange(dist.distributed_c10d._get_default_store())
        except Exception:
            self.due = -1


@cache
def _run_number(store: Any, rank: int) -> int:
    """torchrun keeps its store when it restarts a job, and an earlier run's entries must not be compared with ours."""
    return int(store.add(f"csv2wds/runs/{rank}", 1))


def _name_of_loop(feed: Feed) -> str:
    """Name a loop by its data, the lines of code that led to it, and how often they have done so.

    A pass that one rank makes alone, or a rank that is an epoch ahead, then changes no other loop's name. Iterators
    between the loop and the loader are left out, since a progress bar is often on one rank only.
    """
    lines = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_code.co_flags & inspect.CO_GENERATOR and frame.f_code.co_name != "__next__":
            lines.append((frame.f_code.co_name, frame.f_lineno))
        frame = frame.f_back
    place = short_digest((feed.folder_names, lines))
    _loops_begun[place] += 1
    return f"{place}/{_loops_begun[place]}"


def _describe(feed: Feed, plan: EpochPlan) -> dict[str, str]:
    """Return what decides a loop's steps and rows. Causes come before the things that follow from them."""
    options, settings, position = plan.options, plan.schedule.settings, plan.position
    data = [feed.identity(source) for source in range(feed.source_count)]
    views = [each.view or "" for each in data]
    shares_an_order = (options.shuffle or any("balance=" in each for each in views)) and not options.resample
    offsets = [each.left and (each.left.starts.tolist(), each.left.lengths.tolist()) for each in position.cursors]
    passes = None if options.epoch_is_pass else [each.number for each in position.cursors]
    described = {
        "shuffle": options.shuffle,
        "resample": options.resample,
        "seed": options.seed if shares_an_order else None,
        "canonical_ranks": options.canonical_ranks,
        "global_batch_size": options.batching.global_batch_size,
        "batch_size": options.batching.batch_size,
        "num_workers": settings.workers if settings.workers > 1 else "at most 1",
        "drop_last": options.batching.drop_last,
        "pad_last": options.batching.pad_last,
        "steps_per_epoch": options.steps_per_epoch,
        "the mix": settings.weights,
        "the view": "; ".join(filter(None, views)) or None,
        _VERSION: f"{short_digest(data)[:8]} ({sum(each.rows for each in data):,} rows)" if data[0].rows else None,
        _EPOCH: position.epoch if options.shuffle or not options.epoch_is_pass else None,
        _STEP: position.step,
        _STATE: short_digest((offsets, passes))[:8],
    }
    return {name: str(value) for name, value in described.items()}


def _warn(*pair: tuple[int, dict[str, str]]) -> None:
    (rank, values), (other_rank, other_values) = sorted(pair)
    name = next(name for name in values | other_values if values.get(name) != other_values.get(name))
    warn(
        f"The ranks' loaders disagree: {name} is {values.get(name)} on rank {rank}, and {other_values.get(name)} on "
        f"rank {other_rank}. Rows are lost and repeated, or a rank runs out of batches before the others. "
        + _CURES.get(name, f"Pass the same {name.removeprefix('the ')} on every rank.")
    )


def _note_fork() -> None:
    global _store_is_inherited
    _store_is_inherited = dist.is_available() and dist.is_initialized()


os.register_at_fork(after_in_child=_note_fork)
