"""The executor of `--engine ray`. Each task takes one core, and payloads stay in Ray's object store.

The driver sees only reports. Since shards are put together from finished blocks, units can be small and shards still
be full. Ray runs a task again if its worker dies, and makes a lost payload anew by running the task that made it.
"""

import math
import os
import secrets
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from typing import Any, Generic, Self, TypeVar

import numpy as np
import ray
from ray.exceptions import RayError

from csv2wds.conversion.executors.base import Executor, Handle, Payload, Reported, Task
from csv2wds.conversion.executors.ray_cluster import connected
from csv2wds.errors import Error, escape
from csv2wds.hashing import checksum
from csv2wds.ingest.input import Input, WrongTypeGuess
from csv2wds.shards import tar
from csv2wds.shards.blocks import BlockInfo
from csv2wds.shards.commit import Destination
from csv2wds.shards.journal import note_name, put_sealed, read_sealed
from csv2wds.shards.manifest import Shard
from csv2wds.shards.packer import ShardSink
from csv2wds.storage import NotFound
from csv2wds.storage.store import Changed, WritableStore
from csv2wds.threads import OrderedQueue, Pool

T = TypeVar("T")
R = TypeVar("R")

# A unit is a few seconds of work at most, so little is lost with a worker, and no straggler holds up the end.
_LEAST_UNIT_BYTES, _MOST_UNIT_BYTES = 256 << 10, 128 << 20
# Small shards share a task, to pay for its connection to the store.
_WRITE_TASK_BYTES, _WRITE_TASK_SHARDS = 16 << 20, 32
# Workers get these with each task. A `runtime_env` would do it too, but Ray writes that to its logs.
_FORWARDED_VARIABLES = (
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"),
    ("AWS_REGION", "AWS_DEFAULT_REGION"),
)
# A file with a random token. A worker that cannot read it has another folder than ours, or has outlived its run.
_TOKEN_FILE = note_name("shard-ray")
_SHARE_ADVICE = "Write to an object store, or to a disk that all nodes share."


class RayExecutor(Executor):
    distributed = True
    report_bytes = 32 << 20
    shuffle_bytes = 128 << 20

    def __init__(self, address: str | None, sources_on_disk: bool) -> None:
        self._address, self._sources_on_disk = address, sources_on_disk

    @contextmanager
    def started(self) -> Iterator[None]:
        try:
            with connected(self._address):
                yield
        except RayError as error:
            cause = escape(str(error).strip().rpartition("\n")[2], 400)
            raise Error(
                f"Ray could not finish a task ({cause}). "
                "Check that every node has this version of csv2wds and memory to spare, and run again."
            ) from error
        except (NotFound, Changed) as error:
            if not self._sources_on_disk:
                raise
            raise type(error)(
                f"{error} On Ray, every node must find the sources at the same paths, on a disk that all nodes share."
            ) from None

    def units(self, source: Input, first_source: int) -> Sequence[Any]:
        """Units grow in size as in number. The cluster has no say, so that any cluster writes the same bytes."""
        assert first_source == 0, "a distributed run keeps no shards of an earlier one"
        size = min(max(_LEAST_UNIT_BYTES, math.isqrt(source.size * _LEAST_UNIT_BYTES)), _MOST_UNIT_BYTES)
        return source.split(size, self.map)

    def run(self, tasks: Iterable[Task[Reported[T]]]) -> Generator[tuple[T, Sequence[Handle]], None, None]:
        with OrderedQueue[Iterator[tuple[T, list[Handle]]]]() as running:
            for task in tasks:
                running.put(RemoteCall(task))
                yield from chain.from_iterable(running.results(keep=_most_tasks()))
            yield from chain.from_iterable(running.results())

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with closing(self.run(Task(partial(_call, function, item)) for item in items)) as results:
            return [result for result, _ in results]

    def sink(self, destination: Destination) -> ShardSink:
        return _RemoteSink(destination)


def _most_tasks() -> int:
    """Two tasks a core keep a cluster busy and make an autoscaler add nodes. More would only fill its store."""
    return max(4, 2 * int(ray.cluster_resources().get("CPU", 0)))


def _call(function: Callable[[T], R], item: T, _pool: Pool) -> Generator[Reported[R], None, None]:
    yield function(item), ()


class RemoteCall(Generic[T]):
    """A task that has been handed to Ray."""

    def __init__(self, task: Task[Reported[T]]) -> None:
        # Where the driver sets one variable of a group, it replaces the whole group. Otherwise a node keeps its own.
        groups = [group for group in _FORWARDED_VARIABLES if any(map(os.environ.get, group))]
        variables = {name: os.environ.get(name) for group in groups for name in group}
        self._results = _remote.remote(variables, task.function, *task.payloads)

    def result(self) -> Iterator[tuple[T, list[Handle]]]:
        while (item := ray.get(self._next())) is not None:
            report, count = item
            if isinstance(report, Exception):
                raise report
            handles: list[Handle] = []
            for _ in range(count):
                handles.append(self._next(handles[-1:]))
            yield report, handles

    def cancel(self) -> None:
        """The task is short, and is left to finish: `ray.cancel` can abort the driver if a task is just starting."""

    def _next(self, before: Sequence[Handle] = ()) -> Handle:
        """A task that fails puts its error in the place of its next result, which we may have taken for a payload."""
        if (result := next(self._results, None)) is None:
            ray.get([*before, self._results.completed()])
            raise RayError("it ended before its last result")
        return result


def _run_on_worker(
    variables: Mapping[str, str | None], function: Callable[..., Iterable[Reported[object]]], *payloads: Payload
) -> Iterator[object]:
    """Yield each report with its number of payloads, then those payloads, and at the end None."""
    before = {name: os.environ.get(name) for name in variables}
    _set_environment(variables)
    try:
        with Pool(1) as pool:
            for report, made in function(pool, *payloads):
                yield report, len(made)
                for payload in made:
                    yield np.frombuffer(payload, np.uint8)  # Ray shares an array between processes without a copy.
        yield None  # A task that has failed also just stops, so the end must be said.
    except (Error, WrongTypeGuess) as error:  # As a value, so that Ray neither wraps it nor logs it.
        yield error, 0
    finally:
        _set_environment(before)


def _set_environment(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


# Only the death of a worker or node is retried. Ray's default of 3 is too few for a long job on spot machines.
_remote: Any = ray.remote(max_retries=10)(_run_on_worker)


# Where a block lies: the place of its payload among a task's payloads, and its start in that payload.
_BlockRef = tuple[int, int, BlockInfo]


class _RemoteSink(ShardSink):
    """Collects where each shard's blocks lie, and has workers write the shards."""

    def __init__(self, destination: Destination) -> None:
        self._destination, self._token = destination, secrets.token_hex().encode()
        self._writing = OrderedQueue[Iterator[tuple[None, list[Handle]]]]()
        self._shards: list[Shard] = []
        # For the next task:
        self._blocks: dict[str, list[_BlockRef]] = {}
        self._payloads: dict[Handle, int] = {}
        self._bytes = 0

    def __enter__(self) -> Self:
        self._destination.shared = True
        put_sealed(self._destination.store, _TOKEN_FILE, self._token)
        return self

    def write(self, shard: str, payload: Handle, start: int, block: BlockInfo) -> None:
        place = self._payloads.setdefault(payload, len(self._payloads))
        self._blocks.setdefault(shard, []).append((place, start, block))

    def end_shard(self, shard: Shard) -> None:
        self._shards.append(shard)
        self._bytes += shard.bytes
        if len(self._blocks) == _WRITE_TASK_SHARDS or self._bytes >= _WRITE_TASK_BYTES:
            self._submit()
            self._wait(keep=_most_tasks())

    def __exit__(self, *failure: Any) -> None:
        if failure[0] is WrongTypeGuess:  # The next attempt uses the same names.
            self._wait()
        elif failure[0] is None:
            self._submit()
            self._wait()
            self._check_shards()
            self._destination.shared = False

    def _submit(self) -> None:
        if self._blocks:
            write = partial(write_shard_files, self._destination.store, self._token, self._blocks)
            self._writing.put(RemoteCall(Task(write, list(self._payloads))))
        self._blocks, self._payloads, self._bytes = {}, {}, 0

    def _wait(self, keep: int = 0) -> None:
        for reports in self._writing.results(keep):
            list(reports)

    def _check_shards(self) -> None:
        store = self._destination.store
        sizes = {entry.name: entry.size for entry in store.list("shard-")}
        for shard in self._shards:
            if sizes.get(shard.name) != shard.bytes:
                raise Error(f"{store.locate(shard.name)} was written by a node, but is not here. {_SHARE_ADVICE}")


def write_shard_files(
    store: WritableStore, token: bytes, shards: dict[str, list[_BlockRef]], _pool: Pool, *payloads: Payload
) -> Generator[Reported[None], None, None]:
    def check_token() -> None:
        if read_sealed(store, _TOKEN_FILE) != token:
            raise Error(f"{store.url} is not the same place on every node, or another run took it. {_SHARE_ADVICE}")

    check_token()
    for name, blocks in shards.items():
        with store.create(name, replace=True) as write:
            for place, start, (entry, size, _) in blocks:
                members = payloads[place][start : start + size]
                # A payload that was lost has been made anew, from the source.
                if checksum(members[entry.offset : entry.offset + entry.length].data) != entry.checksum:
                    raise Error("A source gave other rows when it was read again. Run again once it stops changing.")
                write(members.tobytes())
            write(tar.END)
            check_token()
        yield None, ()
