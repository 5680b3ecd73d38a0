"""A thread pool that cannot hold up an exit, an ordered queue of calls, and the number of cores to use."""

import math
import os
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import closing
from itertools import count, islice
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
_Job = tuple[Future[Any], Callable[..., Any], tuple[Any, ...]]

# Long enough for any decode to finish. Only a call that is stuck in the kernel is left behind.
_JOIN_SECONDS = 3.0


def usable_cores(*, bound: bool = True) -> int:
    """Return how many cores this process may run on, within its container's CPU quota.

    With `bound=False`, it is as if the process had not been bound to some of the machine's cores.
    """
    cores = len(os.sched_getaffinity(0)) if bound and hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return max(1, min(cores, math.ceil(quota / period)))
    return cores


class Call(Protocol[R_co]):
    """The methods of a `Future` that `OrderedQueue` needs."""

    def result(self) -> R_co: ...

    def cancel(self) -> object: ...


class OrderedQueue(Generic[R]):
    """Calls that are under way, whose results are taken in the order in which they were put.

    Leaving the `with` block cancels those that were not taken.
    """

    def __init__(self) -> None:
        self._calls: deque[Call[R]] = deque()

    def put(self, call: Call[R]) -> None:
        self._calls.append(call)

    def results(self, keep: int = 0) -> Iterator[R]:
        """Wait for the oldest calls, one by one, until only `keep` are under way."""
        while len(self._calls) > keep:
            yield self._calls.popleft().result()

    def cancel(self) -> None:
        while self._calls:
            self._calls.popleft().cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


class Pool:
    """Runs calls in the order given, on up to `threads` threads that start as they are needed.

    `ThreadPoolExecutor` waits for its running calls at exit, so one stalled read would hold up Ctrl-C.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._started: list[threading.Thread] = []
        self._unfinished: set[Future[Any]] = set()
        self._closed = threading.Event()
        self._lock = threading.Lock()
        # This also runs at exit: a daemon thread that is still inside Arrow then would abort the process.
        self._stop = weakref.finalize(self, _stop, self._jobs, self._started, self._closed, os.getpid())

    def submit(self, function: Callable[..., R], *arguments: Any) -> Future[R]:
        future: Future[R] = Future()
        with self._lock:
            if self._closed.is_set():
                raise CancelledError
            self._unfinished.add(future)
            future.add_done_callback(self._unfinished.discard)
            self._jobs.put((future, function, arguments))
            # No more than there is work for, since malloc keeps what each thread once needed.
            if len(self._started) < min(self.threads, len(self._unfinished)):
                thread = threading.Thread(target=_work, args=(self._jobs, self._closed), name="csv2wds", daemon=True)
                thread.start()
                self._started.append(thread)
        return future

    def map(self, function: Callable[[T], R], items: Iterable[T], ahead: int | None = None) -> Generator[R, None, None]:
        """Yield `function(item)` for each item, in order, running at most `ahead` calls ahead of the consumer."""
        ahead, source = ahead or self.threads + 1, iter(items)
        with OrderedQueue[R]() as calls:
            while True:
                try:
                    calls.put(self.submit(function, next(source)))
                except StopIteration:
                    break
                except Exception:
                    # Earlier items come first, so that the error raised does not depend on how far we ran ahead.
                    yield from calls.results()
                    raise
                yield from calls.results(keep=ahead - 1)
            yield from calls.results()

    def close(self) -> None:
        """Cancel the calls that have not begun, and wait briefly for the others."""
        with self._lock:
            self._closed.set()
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def in_background(items: Generator[T, None, None], ahead: int) -> Generator[T, None, None]:
    """Run a generator on a thread of its own, up to so many items ahead of the consumer. With 0, run it in place."""
    if not ahead:
        yield from items
        return
    with Pool(1) as thread:
        try:
            with closing(thread.map(lambda _: list(islice(items, 1)), count(), ahead + 1)) as results:
                while taken := next(results):
                    yield taken.pop()
        finally:
            wait([thread.submit(items.close)], _JOIN_SECONDS)


def _work(jobs: queue.SimpleQueue[_Job | None], closed: threading.Event) -> None:
    while job := jobs.get():
        if closed.is_set():
            job[0].cancel()
        _run(*job)
        del job  # An idle thread must not keep its last result alive.
    jobs.put(None)  # Relay the stop signal: Ctrl-C may have come between a thread's start and its being listed.


def _run(future: Future[Any], function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)


def _stop(
    jobs: queue.SimpleQueue[_Job | None], threads: list[threading.Thread], closed: threading.Event, owner: int
) -> None:
    if os.getpid() != owner:
        return
    closed.set()
    jobs.put(None)
    deadline = time.monotonic() + _JOIN_SECONDS
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(max(0.0, deadline - time.monotonic()))
