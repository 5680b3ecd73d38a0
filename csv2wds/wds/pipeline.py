"""`pipeline`: the same batches, for a `WebLoader` or `DataLoader` of the user's own."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, Self

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.utils.data import get_worker_info

from csv2wds.dataset.balance import BalanceArgument
from csv2wds.errors import Error, whole_number
from csv2wds.features.fitting import Columns
from csv2wds.loader.agreement import Agreement
from csv2wds.loader.device import snapshot
from csv2wds.loader.feed import EpochResources, Feed
from csv2wds.loader.forks import in_one_process
from csv2wds.loader.opening import OneSource, Path, Source, open_feed
from csv2wds.loader.options import LoaderOptions
from csv2wds.loader.ranks import RankInfo, given_rank
from csv2wds.loader.select import EpochPlan
from csv2wds.plan.batching import Batching
from csv2wds.wds.compat import DataPipeline, current_worker


def pipeline(
    source: Source,
    batch_size: int | None = None,
    *,
    global_batch_size: int | None = None,
    columns: Columns = None,
    output: str = "torch",
    shuffle: bool = True,
    seed: int = 0,
    drop_last: bool = False,
    pad_last: bool = False,
    resample: bool = False,
    steps_per_epoch: int | None = None,
    balance: BalanceArgument | None = None,
    transform: Callable[..., Any] | None = None,
    row_ids: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
    mesh: DeviceMesh | None = None,
    canonical_ranks: int | None = None,
    cache_dir: Path | None = None,
    cache_size: int | str | None = None,
    stats_from: OneSource | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> "Pipeline":
    """Return a `wds.DataPipeline` of this rank's batches, for your own `WebLoader(..., batch_size=None)`.

    It gives the batches of a `Loader` with as many workers. But it has no state for checkpoints, and its epoch changes
    only by `set_epoch`. Stages that you add are not checked: one that drops batches makes the ranks' steps unequal.

    Args:
        source: A dataset's URL, a `Dataset`, CSV files, a pattern of tars, or `{source: weight}` for a mix.
        batch_size: The rows in a batch on each rank. Give this or `global_batch_size`.
        global_batch_size: The rows in a step, over all ranks.
        columns, output, transform, row_ids, stats_from: What a batch holds, as for `Loader`.
        shuffle, seed, drop_last, pad_last, resample, steps_per_epoch, balance: What an epoch is, as for `Loader`.
        rank, world_size, mesh, canonical_ranks: How the rows are divided between ranks, as for `Loader`.
        cache_dir, cache_size, storage_options: How the data is fetched, as for `Loader`.

    Returns:
        A pipeline whose items are batches, with `len`, `set_epoch` and `with_epoch`.

    Example:
        >>> import csv2wds, webdataset as wds
        >>> batches = csv2wds.pipeline("flights", 1024, columns=["distance"])
        >>> loader = wds.WebLoader(batches, batch_size=None)
        >>> batches.set_epoch(1)
        >>> sum(1 for batch in loader) == len(batches)
        True
    """
    batching = Batching(batch_size, global_batch_size, drop_last, pad_last)
    ranks = given_rank(rank, world_size, mesh)
    options = LoaderOptions(
        batching, output, shuffle, seed, resample, steps_per_epoch, transform, row_ids, ranks, canonical_ranks
    )
    feed = open_feed(source, options, columns, stats_from, cache_dir, cache_size, storage_options, balance=balance)
    batches = _BatchSource(feed, options)
    batches.compare_ranks()
    return Pipeline(batches)


class Pipeline(DataPipeline):
    """What `pipeline` returns."""

    def __len__(self) -> int:
        """Return this rank's steps in an epoch, which do not depend on the number of workers."""
        return self._source.plan(workers=1).steps

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, and so the order. This also reaches persistent workers."""
        self._source.epoch.fill_(whole_number("epoch", epoch, 0))
        self._source.compare_ranks()

    def with_epoch(self, nsamples: int = -1, nbatches: int = -1) -> Self:
        """Set `steps_per_epoch`, and return this pipeline. It counts per rank, where webdataset counts per worker."""
        self._source.options = replace(self._source.options, steps_per_epoch=max(nsamples, nbatches))
        return self

    @property
    def _source(self) -> "_BatchSource":
        first: _BatchSource = self.pipeline[0]
        return first


class _BatchSource:
    """The first stage of a `Pipeline`. Copies of the pipeline share it, and workers share its `epoch`."""

    def __init__(self, feed: Feed, options: LoaderOptions) -> None:
        self._feed, self.options = feed, options
        self._parents_ranks: RankInfo | None = None
        self.epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker has no process group, so it is told the rank of the process that starts it."""
        ranks = None
        with suppress(Error):
            ranks = self.options.find_rank()
        return {**self.__dict__, "_parents_ranks": ranks}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.epoch.share_memory_()

    def plan(self, workers: int) -> EpochPlan:
        ranks = (get_worker_info() and self._parents_ranks) or self.options.find_rank()
        schedule = self._feed.schedule(self.options, ranks.world_size, workers)
        return EpochPlan(self.options, ranks, schedule, schedule.begin(int(self.epoch)))

    def compare_ranks(self) -> None:
        """A pipeline's loop runs in workers, which cannot reach the other ranks. So this is done outside the loop."""
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            with suppress(Error):  # Iterating raises it.
                Agreement(self._feed, self.plan(workers=1))

    def __call__(self) -> Iterator[Any]:
        worker, workers = current_worker()
        plan = self.plan(workers)
        if worker == 0:
            plan.warn_of_repeats()
        # A worker sends a batch on another thread, or shares its memory, while the transform makes the next.
        held = self.options.transform is not None and get_worker_info() is not None
        with closing(in_one_process(self._feed.batches(plan, EpochResources()))) as batches:
            yield from (snapshot(batch) if held else batch for _, batch in batches)
