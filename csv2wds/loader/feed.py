"""A feed connects the stages, and makes the batches of one process for `Loader`, `pipeline` or `map_batches`."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any

import numpy as np

from csv2wds.arrays import keep_freed_memory
from csv2wds.dataset.spans import Spans
from csv2wds.features.batch_builder import BatchBuilder
from csv2wds.features.encoding import Encoding
from csv2wds.features.sample_arrays import SampleArrays
from csv2wds.hashing import derive
from csv2wds.loader.batch import cut_batches, join_lanes
from csv2wds.loader.decode import ViewDecoder
from csv2wds.loader.fetch import Prefetcher
from csv2wds.loader.memory import MemoryPool
from csv2wds.loader.options import LoaderOptions
from csv2wds.loader.ranks import decoding_threads
from csv2wds.loader.select import EpochPlan
from csv2wds.loader.selection import Selection
from csv2wds.loader.shuffle import BufferFiller
from csv2wds.plan.schedule import Schedule
from csv2wds.plan.state import DataIdentity
from csv2wds.shards.reader import BlockReader, Traffic
from csv2wds.storage.cache import Cache
from csv2wds.storage.connections import MOST_CONNECTIONS
from csv2wds.threads import Pool
from csv2wds.wds.compat import current_worker


class EpochResources:
    """The threads and connections of one process, for one epoch."""

    def __init__(self) -> None:
        keep_freed_memory()
        self.decoding, self.fetching = Pool(decoding_threads(current_worker()[1])), Pool(MOST_CONNECTIONS)
        self.readers: list[BlockReader] = []
        self.streamed = Traffic()  # of tars with no manifest, which have no `BlockReader`

    def traffic(self) -> Traffic:
        return sum((reader.traffic for reader in self.readers), self.streamed + Traffic())

    def close(self) -> None:
        for reader in self.readers:
            reader.close()
        self.fetching.close()
        self.decoding.close()


@dataclass(eq=False)
class Feed(ABC):
    """An opened source. It has no position and no threads, and can be pickled for a worker process."""

    encoding: Encoding
    builder: BatchBuilder

    @abstractmethod
    def schedule(self, options: LoaderOptions, world_size: int, workers: int) -> Schedule: ...

    @abstractmethod
    def identity(self, source: int, blocks: int | None = None, parts: list[int] | None = None) -> DataIdentity:
        """Identify a source, now or when it had so many `blocks`, and `parts` in each dataset under its view."""

    @abstractmethod
    def sample_arrays(self, plan: EpochPlan, resources: EpochResources) -> Iterator[SampleArrays]:
        """Yield the samples of each of this process's steps."""

    @property
    def source_count(self) -> int:
        return 1

    @property
    def folder_names(self) -> list[str]:
        """What the sources are called, whatever their version and wherever they were copied to."""
        return []

    def sample_bytes(self) -> int:
        """Estimate the size of a sample in a batch."""
        return self.builder.sample_bytes(256)

    def batches(self, plan: EpochPlan, resources: EpochResources) -> Generator[tuple[int, Any], None, None]:
        """Yield this process's batches as the user gets them, each with its number of samples. Closes `resources`."""
        options, format_batch, transform = plan.options, self.builder.formatter(), plan.options.transform
        with closing(resources):
            step_ids = iter(plan.step_ids(current_worker()[0]))
            for samples in self.sample_arrays(plan, resources):
                step_id, batch = next(step_ids), format_batch(samples)
                count = samples.size
                del samples
                if transform is None:
                    yield count, batch
                elif options.transform_takes_rng:
                    seed = derive(options.seed, "transform", plan.position.epoch, step_id, plan.rank_info.rank)
                    yield count, transform(batch, rng=np.random.default_rng(seed))
                else:
                    yield count, transform(batch)


@dataclass(eq=False)
class DatasetFeed(Feed):
    """Reads one dataset, or a mix of them in the ratio of `weights`."""

    selections: Sequence[Selection]
    weights: tuple[int, ...] | None
    cache: Cache | None

    def schedule(self, options: LoaderOptions, world_size: int, workers: int) -> Schedule:
        return Schedule(options.settings(world_size, workers, self.weights), [each.sizes for each in self.selections])

    def identity(self, source: int, blocks: int | None = None, parts: list[int] | None = None) -> DataIdentity:
        return self.selections[source].identity(blocks, parts)

    @property
    def source_count(self) -> int:
        return len(self.selections)

    @property
    def folder_names(self) -> list[str]:
        return [each.view.rows.first.store.url.rstrip("/").rpartition("/")[2] for each in self.selections]

    def sample_bytes(self) -> int:
        views = [each.view for each in self.selections]
        datasets = [part.stored for view in views for part in view.rows.parts]
        whole_row = max(int(dataset.index.decoded.sum()) // dataset.manifest.rows for dataset in datasets)
        rows = max((view.length or len(view.rows) // len(view)) if isinstance(view, Spans) else 1 for view in views)
        return self.builder.sample_bytes(whole_row) * rows

    def sample_arrays(self, plan: EpochPlan, resources: EpochResources) -> Iterator[SampleArrays]:
        builder, sources, lanes = self.builder, [], []
        self._memory = memory = MemoryPool.shared()  # Holding it keeps it for the next epoch.
        for selection, decoder in zip(self.selections, self._decoders, strict=True):
            datasets = [part.stored for part in selection.view.rows.parts]
            readers = [BlockReader(each.store, each.manifest.shards, each.index, self.cache) for each in datasets]
            resources.readers += readers
            remote = [each.store.high_latency for each in datasets]
            sources.append((readers, remote, partial(decoder.write, readers)))
        for lane in plan.own_lanes():
            readers, remote, write_part = sources[lane.source]
            blocks = Prefetcher(lane.buffers(), readers, remote, resources.fetching, memory.empty)
            buffers = BufferFiller(blocks, write_part, builder, resources.decoding, memory.empty)
            lanes.append(cut_batches(buffers.slices(plan.schedule.settings.batch_size), lane.batch_counts(), builder))
        return join_lanes(lanes)

    @cached_property
    def _decoders(self) -> list[ViewDecoder]:
        return [ViewDecoder(each.view.rows, number, self.builder) for number, each in enumerate(self.selections)]

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}
