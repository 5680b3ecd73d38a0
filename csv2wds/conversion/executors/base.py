"""What the engine asks of an executor: to run tasks in order, and to hold the bytes that pass between them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, NamedTuple, TypeVar

from csv2wds.ingest.input import Input
from csv2wds.shards.commit import Destination
from csv2wds.shards.packer import ShardSink

T = TypeVar("T")

Payload = Any  # bulk bytes, in any object with the buffer protocol
Handle = Any  # an executor's reference to a payload, which the driver passes on and never opens


class Task(NamedTuple, Generic[T]):
    """`function(pool, *payloads)`, a generator, with the handles of those payloads.

    An executor may run a task again and keep what it had already yielded, so it must yield the same every time.
    """

    function: Callable[..., Generator[T, None, None]]
    payloads: Sequence[Handle] = ()


# What a task yields to its executor: a small report for the driver, and the payloads that it describes.
Reported = tuple[T, Sequence[Payload]]


class Executor(ABC):
    # Tasks run in other processes, a unit of the input each. Otherwise one task reads all of it, on many threads.
    distributed: bool
    # The bytes of rows or blocks that a task gathers for one report.
    report_bytes: int
    # The bytes of rows that a shuffle or a sort holds in memory at once, in each task or thread.
    shuffle_bytes: int
    # Above 0, a task reads its unit on a thread of its own, and up to so many tables ahead.
    read_ahead = 0

    def started(self) -> AbstractContextManager[None]:
        """Tasks can be run inside this block."""
        return nullcontext()

    @abstractmethod
    def units(self, source: Input, first_source: int) -> Sequence[Any]:
        """Divide the input, from this source on, into units of work."""

    @abstractmethod
    def run(self, tasks: Iterable[Task[Reported[T]]]) -> Generator[tuple[T, Sequence[Handle]], None, None]:
        """Yield the reports of all tasks, in order. So the first error that is raised is the first there is."""

    def chain(self, readers: Iterable[Task[T]]) -> Iterable[Task[T]]:
        """Regroup many small tasks into as few as keep this executor busy. They yield the same, in the same order."""
        return readers

    def spill(self) -> Callable[[Handle], Handle]:
        """Return a function that gives a payload a handle under which it can wait without filling the memory."""
        return lambda handle: handle

    @abstractmethod
    def sink(self, destination: Destination) -> ShardSink:
        """Return what writes this executor's payloads to shards."""
