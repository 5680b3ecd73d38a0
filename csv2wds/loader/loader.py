"""`Loader`: the public class, which joins a feed, a state, worker processes and the transfer to a device."""

import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from time import perf_counter
from types import FrameType
from typing import Any, Self

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.utils.data import ConcatDataset, get_worker_info

from csv2wds.dataset.balance import BalanceArgument
from csv2wds.dataset.dataset import Dataset, view_of, wrap
from csv2wds.errors import Error, UsageError, whole_number
from csv2wds.features.encoding import Encoding
from csv2wds.features.fitting import Columns
from csv2wds.integrations._lightning_checks import check_resume
from csv2wds.loader.agreement import Agreement
from csv2wds.loader.chaining import REFUSED_METHODS, apply_stages, refusal
from csv2wds.loader.device import DeviceTransfer
from csv2wds.loader.feed import DatasetFeed, EpochResources
from csv2wds.loader.forks import in_one_process
from csv2wds.loader.metrics import Meter, Metrics
from csv2wds.loader.opening import OneSource, Path, Source, open_feed
from csv2wds.loader.options import LoaderOptions
from csv2wds.loader.ranks import given_rank
from csv2wds.loader.samplers import BatchSampler
from csv2wds.loader.select import EpochPlan
from csv2wds.loader.state import LoaderState
from csv2wds.loader.workers import batches_from_workers
from csv2wds.plan.batching import Batching
from csv2wds.shards.reader import Traffic
from csv2wds.wds.compat import DataPipeline, WebLoader


class Loader(WebLoader):
    """Iterates over this rank's batches. Every rank takes `len(loader)` steps, and together they see every row once.

    Make the same loader on every rank: only `rank`, `mesh`, `device` and the cache's arguments may differ. Iterate
    it as it is, and never through a `DataLoader`.

    Args:
        source: A dataset's URL, a `Dataset` or a view, a list of those to join, CSV files (which are converted into a
            cache), a pattern of tars, or `{source: weight}` for a mix.
        batch_size: The rows, windows or groups in a batch on each rank. Give this or `global_batch_size`.
        global_batch_size: The rows in a step, over all ranks.
        columns: What a batch holds: a list of names; a dict from each entry to a name, a list of names, a `Numeric`
            or a `Categorical`; or an `Encoding`. By default, every column under its own name.
        output: "torch" or "numpy" for a dict of tensors or arrays, with text as lists; "arrow" or "pandas" for a table.
        shuffle: Whether each epoch has a new order. If not, each rank gets consecutive rows.
        seed: Fixes the order. It must be the same on every rank, or rows are lost and repeated.
        drop_last: Make all batches full, by dropping the rows that do not fill the last step.
        pad_last: Make all batches full, by repeating rows. `batch["__repeat__"]` marks the repeats.
        resample: Draw blocks with replacement, instead of reading each once.
        steps_per_epoch: Make an epoch so many steps on each rank. It carries on where the epoch before it ended.
        balance: A column of classes, or `(column, {class: share})`. A pass then holds the classes in equal or these
            shares: all rows of the class that runs out first, and a new draw of the others.
        num_workers: Processes that make the batches. Threads already read ahead, so this only helps a slow `transform`.
        transform: A function of a batch, whose result is returned instead. If it has a parameter `rng`, it gets a
            NumPy generator that is seeded for the batch.
        row_ids: Add `__row__` (each row's number in its dataset), `__repeat__`, and in a mix `__source__`.
        pin_memory: Put tensors in pinned memory.
        device: Move tensors to this device. Copies to a GPU run one step ahead.
        rank: This process's data-parallel rank. By default, from `torch.distributed` or the variable `RANK`.
        world_size: The number of data-parallel ranks. Give it together with `rank`.
        mesh: A `DeviceMesh`, whose data-parallel dimensions give `rank` and `world_size`.
        canonical_ranks: Plan for so many ranks, so that each global step is the same on any number of ranks that
            divides it. It needs `global_batch_size`.
        cache_dir: A folder in which to cache blocks, scans, and converted CSV files.
        cache_size: The limit of the cache of blocks, such as "50GiB". The default is 10 GiB.
        stats_from: The dataset whose means, scales and vocabularies to use, such as the training set.
        storage_options: Keys, endpoint and timeouts of a remote store.

    Example:
        >>> import csv2wds
        >>> loader = csv2wds.Loader("flights", 256, columns={"x": ["distance", "hour"], "y": "carrier"})
        >>> for epoch in range(2):
        ...     for batch in loader:
        ...         x, y = batch["x"], batch["y"]
        >>> next(iter(loader))["x"].shape
        torch.Size([256, 2])
    """

    def __init__(
        self,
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
        num_workers: int = 0,
        transform: Callable[..., Any] | None = None,
        row_ids: bool = False,
        pin_memory: bool = False,
        device: str | int | torch.device | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        mesh: DeviceMesh | None = None,
        canonical_ranks: int | None = None,
        cache_dir: Path | None = None,
        cache_size: int | str | None = None,
        stats_from: OneSource | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        batching = Batching(batch_size, global_batch_size, drop_last, pad_last)
        ranks = given_rank(rank, world_size, mesh)
        options = LoaderOptions(
            batching, output, shuffle, seed, resample, steps_per_epoch, transform, row_ids, ranks, canonical_ranks
        )
        self._num_workers = whole_number("num_workers", num_workers, 0)
        self._transfer = DeviceTransfer(device, pin_memory)
        if (device is not None or pin_memory) and output != "torch" and transform is None:
            raise UsageError(f"device and pin_memory apply to tensors, and output={output!r} gives none.")
        feed = open_feed(source, options, columns, stats_from, cache_dir, cache_size, storage_options, balance=balance)
        self._set_state(LoaderState(feed, options, max(1, self._num_workers)))
        # A view's scans are in `cache_dir` if that is given, and only the feed's own copy of the view knows that.
        is_same = isinstance(source, Dataset) and (cache_dir is None or view_of(source).is_plain)
        self._meter, self._source = Meter(), source if is_same else None
        # WebLoader's own __init__ would wrap a DataLoader. The first stage is a placeholder that is never called.
        DataPipeline.__init__(self, self._state)

    def __len__(self) -> int:
        """Return the number of steps in a whole epoch, also after a resume."""
        return self._state.schedule().steps

    @cached_property
    def dataset(self) -> Any:
        """The `Dataset` of all ranks' rows. For a mix it is a `ConcatDataset`, and for tars with no manifest None."""
        feed = self._state.feed
        if self._source is not None or not isinstance(feed, DatasetFeed):
            return self._source
        datasets: list[Any] = [wrap(selection.view) for selection in feed.selections]
        return ConcatDataset(datasets) if feed.weights else datasets[0]

    @property
    def batch_size(self) -> int:
        """The rows in a full batch on this rank, also if `global_batch_size` was given."""
        size: int = vars(self).get("batch_size") or BatchSampler(self._state).batch_size
        return size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        vars(self)["batch_size"] = size  # Code for webdataset notes it on its loaders. The batches do not change.

    @property
    def epoch(self) -> int:
        """The epoch that is running or comes next. It advances when an epoch's last batch is returned."""
        outer = self._state.iterations.outer_loop()
        return outer.epoch if outer else self._state.epoch

    @property
    def steps_left(self) -> int:
        """How many batches of this epoch have not been returned yet, and so would follow a resume from here."""
        schedule, position = self._state.position()
        return schedule.steps_left(position)

    @property
    def encoding(self) -> Encoding:
        """The fitted `columns`, which give the sizes of embeddings and can be saved for serving."""
        return self._state.feed.encoding

    @property
    def metrics(self) -> Metrics:
        """This rank's totals so far: `rows`, `batches`, `bytes`, `retries`, `cache_hits` and `wait_seconds`."""
        return self._meter.read()

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, and so the order. Without this call, epochs count up by themselves.

        Args:
            epoch: A number from 0. If it is the epoch of a loaded state, the position within it is kept.

        Example:
            >>> import csv2wds
            >>> loader = csv2wds.Loader("flights", 256)
            >>> loader.set_epoch(3)
            >>> loader.epoch
            3
        """
        self._state.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that was returned. Batches that were read ahead do not count.

        Nor does a look at the loader inside the loop. If it is unclear which iteration is the loop, there is a warning.

        Returns:
            A small dict of JSON values with fixed keys, for `load_state_dict`. It is the same on every rank.

        Example:
            >>> import csv2wds
            >>> loader = csv2wds.Loader("flights", 256)
            >>> batch = next(iter(loader))
            >>> loader.state_dict()["step"]
            1
        """
        return self._state.save()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a saved position, with its seed. Ranks, workers and batch size may all have changed.

        Args:
            state: What `state_dict` returned. One from other data, or another `shuffle` or `resample`, is an error.

        Example:
            >>> import csv2wds
            >>> stopped, resumed = csv2wds.Loader("flights", 256), csv2wds.Loader("flights", 256)
            >>> batch = next(iter(stopped))
            >>> resumed.load_state_dict(stopped.state_dict())
            >>> len(resumed) - resumed.steps_left
            1
        """
        self._state.load(state)

    def with_epoch(self, nsamples: int = -1, nbatches: int = -1) -> Self:
        """Set `steps_per_epoch`. As in webdataset, this changes the loader itself.

        Args:
            nsamples: The number of batches in an epoch, on each rank. The name is webdataset's.
            nbatches: The same. Give either one.

        Returns:
            This loader.

        Example:
            >>> import csv2wds
            >>> len(csv2wds.Loader("flights", 256).with_epoch(10))
            10
        """
        self._state.options = replace(self._state.options, steps_per_epoch=max(nsamples, nbatches))
        return self

    def with_length(self, n: int, silent: bool = False) -> Self:
        """Check the length, for code that was written for webdataset. A `Loader` knows its own.

        Args:
            n: Must be `len(loader)`. Use `with_epoch` to change that.
            silent: Ignored.

        Returns:
            This loader.
        """
        if n != len(self):
            raise UsageError(
                f"with_length({n}) would be untrue: an epoch is {len(self):,} steps. Use with_epoch to change that."
            )
        return self

    def map(self, f: Callable[[Any], Any], handler: Callable[[Exception], bool] | None = None) -> Self:
        """Apply a function to each batch, in this process and after the move to `device`.

        Args:
            f: Takes a batch, and returns what to give in its place.
            handler: Ignored. Errors are always raised, because skipping a batch would make the ranks' steps unequal.

        Returns:
            A copy of this loader that shares its position.

        Example:
            >>> import csv2wds
            >>> next(iter(csv2wds.Loader("flights", 256).map(lambda batch: len(batch["origin"]))))
            256
        """
        return self.compose(partial(map, f))  # webdataset's own would add a __key__ to each batch.

    def __repr__(self) -> str:
        return f"Loader({self.encoding!r}, epoch={self.epoch})"

    def __iter__(self) -> Iterator[Any]:
        # A generator, so nothing happens before the first next(): trainers load a state and set the epoch after iter().
        state, meter = self._state, self._meter
        _check_callers(self, state)
        iteration = state.begin()
        asked, made = perf_counter(), in_one_process(self._batches(iteration.plan))
        try:
            iteration.plan.warn_of_repeats()
            agreement = Agreement(state.feed, iteration.plan)
            batches = self._transfer.apply(made, may_be_reused=bool(state.options.transform and not self._num_workers))
            if len(self.pipeline) > 1:
                batches = apply_stages(batches, [partial(self.invoke, stage) for stage in self.pipeline[1:]])
            for count, batch in batches:
                if iteration is not state.current:
                    state.return_to(iteration)
                iteration.done += 1
                if iteration.done == agreement.due:
                    agreement.look()
                if iteration.done == iteration.steps:  # End the epoch now: trainers may never ask for another batch.
                    next(batches, None)
                    state.end(iteration)
                meter.rows += count
                meter.batches += 1
                meter.wait_seconds += perf_counter() - asked
                yield batch
                asked = perf_counter()
            state.end(iteration)
        finally:
            state.iterations.close(iteration)
            made.close()

    def _set_state(self, state: LoaderState) -> None:
        self._state, self.batch_sampler = state, BatchSampler(state)
        self.sampler, self.drop_last = self.batch_sampler.sampler, self.batch_sampler.drop_last

    def _batches(self, plan: EpochPlan) -> Generator[tuple[int, Any], None, None]:
        if self._num_workers:
            traffic = [Traffic()] * self._num_workers
            with self._meter.counting(lambda: sum(traffic, Traffic())):
                yield from batches_from_workers(self._state.feed, plan, traffic)
        else:
            resources = EpochResources()
            with self._meter.counting(resources.traffic):
                yield from self._state.feed.batches(plan, resources)


def _check_callers(loader: Loader, state: LoaderState) -> None:
    """A DataLoader or a trainer can lose or repeat rows in silence, and only the call stack shows that one is there."""
    callers: dict[str, FrameType] = {}  # the innermost frame of each module
    frame: FrameType | None = sys._getframe(1)
    while frame:
        callers.setdefault(str(frame.f_globals.get("__name__")), frame)
        frame = frame.f_back
    if get_worker_info() or "torch.utils.data._utils.fetch" in callers:
        raise Error(
            "A csv2wds.Loader is being read by a DataLoader, which would repeat its batches in each worker or shard "
            "them a second time. Iterate the Loader itself, with num_workers= if you need workers. For Accelerate, "
            "use csv2wds.integrations.accelerate.prepare; for transformers.Trainer, use "
            "csv2wds.integrations.transformers.Trainer; for a WebLoader of your own, use csv2wds.pipeline."
        )
    check_resume(loader, state, callers)


for _name in REFUSED_METHODS:
    setattr(Loader, _name, refusal(_name))
