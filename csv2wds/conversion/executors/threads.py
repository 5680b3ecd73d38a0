"""The executor of `--engine local`. Tasks run one after the other, and each spreads its work over a pool."""

import weakref
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from csv2wds.conversion.executors.base import Executor, Handle, Reported, Task
from csv2wds.conversion.executors.spill import SpillFile
from csv2wds.ingest.input import Input
from csv2wds.shards.commit import Destination
from csv2wds.shards.packer import ShardSink, StoreSink
from csv2wds.threads import Pool, in_background

T = TypeVar("T")


class ThreadExecutor(Executor):
    """A handle is the payload itself or, once it has been spilled, a function that reads it back."""

    distributed = False
    report_bytes = 0  # A report costs nothing here, so rows and blocks flow on one by one.
    shuffle_bytes = 16 << 20

    def __init__(self, pool: Pool, scratch: Path, *, on_disk: bool) -> None:
        self._pool, self._scratch = pool, scratch
        self._spill_file: Callable[[], SpillFile | None] = lambda: None  # All rounds of a sort share one.
        # One thread that reads, cuts blocks and writes shards cannot feed many, so each of the three then gets its own.
        # That is only for files on disk: Ctrl-C must reach a stalled request, and a user's iterator keeps its thread.
        staged = on_disk and pool.threads > 2
        self.read_ahead, self._write_behind = 2 * staged, min(pool.threads, 16) * staged

    def units(self, source: Input, first_source: int) -> Sequence[Any]:
        return [source.whole(first_source)]

    def run(self, tasks: Iterable[Task[Reported[T]]]) -> Generator[tuple[T, Sequence[Handle]], None, None]:
        for task in tasks:
            yield from in_background(_start(task, self._pool), self._write_behind)

    def chain(self, readers: Iterable[Task[T]]) -> Iterable[Task[T]]:
        return [Task(partial(_run_ahead, readers))]

    def spill(self) -> Callable[[Handle], Handle]:
        file = self._spill_file() or SpillFile(self._scratch)
        self._spill_file = weakref.ref(file)
        return file.add

    def sink(self, destination: Destination) -> ShardSink:
        return StoreSink(destination.store, destination.check_lock)


def _start(task: Task[T], pool: Pool) -> Generator[T, None, None]:
    return task.function(pool, *(handle() if callable(handle) else handle for handle in task.payloads))


def _run_ahead(tasks: Iterable[Task[T]], pool: Pool) -> Generator[T, None, None]:
    """Each of these tasks runs on one of the pool's threads, and so must not wait for the pool."""
    with closing(pool.map(lambda task: list(_start(task, pool)), tasks, ahead=2)) as results:
        for items in results:
            yield from items
