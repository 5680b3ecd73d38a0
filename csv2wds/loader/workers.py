"""Making batches in a DataLoader's worker processes, and putting them back in the plan's order.

A DataLoader would give every tensor a shared memory segment and a file descriptor of its own, which is slow, and at 300
columns runs out of descriptors. So a worker sends several batches in one message, with their arrays in one of a few
fixed slots of shared memory.
"""

import io
import os
import pickle
import re
import threading
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from csv2wds.errors import Error
from csv2wds.loader.feed import EpochResources, Feed
from csv2wds.loader.ranks import decoding_threads
from csv2wds.loader.select import EpochPlan
from csv2wds.loader.shared_memory import SharedArray
from csv2wds.shards.reader import Traffic
from csv2wds.wds.compat import current_worker

_MESSAGE_BYTES = 2 << 20
_MOST_SLOT_BYTES = 32 << 20
# In a message. A transform's batches may be slow and big, so there its delay matters more than its fixed cost.
_MOST_BATCHES, _MOST_TRANSFORMED_BATCHES = 256, 8
_SLOTS_PER_WORKER = 4  # A DataLoader asks a worker for two messages at a time, while a third is being unpacked.
_FREE, _FULL, _CANCELLED = range(3)  # in a slot's first byte


def batches_from_workers(feed: Feed, plan: EpochPlan, traffic: list[Traffic]) -> Generator[tuple[int, Any], None, None]:
    """Yield what `feed.batches` yields in each worker, in the order of steps. Updates each worker's `traffic`."""
    workers = plan.schedule.settings.workers
    batch_bytes = max(1, feed.sample_bytes() * plan.options.batching.per_rank(plan.rank_info.world_size))
    most = min(_MESSAGE_BYTES // batch_bytes, _MOST_TRANSFORMED_BATCHES if plan.options.transform else _MOST_BATCHES)
    slots = _SharedSlots(workers, min(max(_MESSAGE_BYTES, batch_bytes) * 5 // 4, _MOST_SLOT_BYTES))
    dataset = _WorkerDataset(feed, plan, slots, max(1, most))
    owner = os.getpid()
    messages: Any = iter(DataLoader(dataset, batch_size=None, num_workers=workers, collate_fn=_unchanged))
    arrived: list[deque[tuple[int, Any]]] = [deque() for _ in range(workers)]
    expected = [plan.step_ids(worker).start for worker in range(workers)]
    try:
        for step in range(plan.steps):
            while not arrived[step % workers]:
                message = _receive(messages)
                if message.first_step_id != expected[message.worker]:
                    raise Error(f"Worker {message.worker} sent other batches than the plan gave it.")
                batches = slots.unpack(message.worker, message.payload)
                arrived[message.worker].extend(batches)
                expected[message.worker] += len(batches) * workers
                traffic[message.worker] = message.traffic
            yield arrived[step % workers].popleft()
    finally:
        if os.getpid() == owner:
            slots.cancel()
            # Dropping the iterator does this too, but a traceback that the user holds would keep it alive.
            getattr(messages, "_shutdown_workers", lambda: None)()
        else:  # A forked child that drops the iterator must not stop its parent's workers.
            messages._shutdown = True


@dataclass(frozen=True)
class _Payload:
    """Only our own worker makes one, from objects in its memory, so unpickling it runs nothing from the data."""

    # For each list of batches: all but its arrays, and for each array its size in the slot, or else its bytes.
    lists: list[tuple[bytes, list[int | bytes]]]
    slot: int | None
    batches: int


@dataclass(frozen=True)
class _Message:
    worker: int
    first_step_id: int
    payload: _Payload
    traffic: Traffic


class _SharedSlots:
    def __init__(self, workers: int, slot_bytes: int) -> None:
        self._memory = SharedArray((workers, _SLOTS_PER_WORKER, 1 + slot_bytes))

    def cancel(self) -> None:
        """Tell the workers that no more batches are wanted."""
        self._memory.array[:, :, 0] = _CANCELLED

    def cancelled(self) -> bool:
        return bool((self._memory.array[:, :, 0] == _CANCELLED).any())

    def pack(self, worker: int, lists: Iterable[list[tuple[int, Any]]]) -> _Payload:
        """Each list of batches is copied before the next is asked for."""
        slots = self._memory.array[worker]
        free = next(map(int, np.flatnonzero(slots[:, 0] == _FREE)), None)
        packed, at, count, end = [], 1, 0, 0 if free is None else slots.shape[1]
        for batches in lists:
            buffers: list[pickle.PickleBuffer] = []
            file = io.BytesIO()
            _TensorPickler(file, protocol=5, buffer_callback=buffers.append).dump(batches)
            places: list[int | bytes] = []
            for array in (buffer.raw() for buffer in buffers):
                if (stop := at + array.nbytes) > end:
                    places.append(bytes(array))
                else:
                    slots[free, at:stop] = np.frombuffer(array, np.uint8)
                    places.append(array.nbytes)
                    at = stop
            packed.append((file.getvalue(), places))
            count += len(batches)
        if free is not None:
            slots[free, 0] = _FULL
        return _Payload(packed, free, count)

    def unpack(self, worker: int, payload: _Payload) -> list[tuple[int, Any]]:
        """Every array is copied to memory of its own, so a batch that the user keeps holds on to nothing else."""
        slot, at, batches = self._memory.array[worker, payload.slot or 0], 1, []
        for pickled, places in payload.lists:
            arrays = []
            for place in places:
                if isinstance(place, bytes):
                    arrays.append(np.frombuffer(place, np.uint8).copy())
                else:
                    arrays.append(slot[at : at + place].copy())
                    at += place
            batches += pickle.loads(pickled, buffers=arrays)
        if payload.slot is not None:
            slot[0] = _FREE
        return batches


class _TensorPickler(pickle.Pickler):
    """Pickles tensors as NumPy arrays, whose data can travel outside the pickle."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor:
            try:
                return torch.from_numpy, (value.contiguous().numpy(),)
            except (TypeError, RuntimeError):  # Such as bfloat16, or a sparse tensor: torch pickles those itself.
                pass
        return NotImplemented


class _WorkerDataset(IterableDataset[_Message | Error]):
    def __init__(self, feed: Feed, plan: EpochPlan, slots: _SharedSlots, most_batches: int) -> None:
        self._feed, self._plan, self._slots, self._most_batches = feed, plan, slots, most_batches
        # A spawned worker has no process group that would tell it how many ranks share the cores.
        self._threads = decoding_threads(plan.schedule.settings.workers)

    def __iter__(self) -> Iterator[_Message | Error]:
        worker, resources = current_worker()[0], EpochResources()
        resources.decoding.threads = self._threads
        step_ids = self._plan.step_ids(worker)
        # Messages start small, so that the first batch comes soon. They grow alike in all workers: the DataLoader takes
        # from each in turn, and would otherwise pile up one worker's batches while waiting for another's.
        sent, size = 0, 1
        threading.Thread(target=self._close_when_cancelled, args=(resources,), daemon=True).start()
        with closing(self._feed.batches(self._plan, resources)) as batches:
            try:
                while (payload := self._slots.pack(worker, self._take(batches, size))).batches:
                    yield _Message(worker, step_ids[sent], payload, resources.traffic())
                    sent, size = sent + payload.batches, min(2 * size, self._most_batches)
            except Error as error:  # If it were raised, the DataLoader would bury its text in a traceback.
                yield error
            except CancelledError:
                return

    def _take(self, batches: Iterator[tuple[int, Any]], count: int) -> Iterable[list[tuple[int, Any]]]:
        """Pickling batches together is faster, but a transform may refill what it returned for the batch before."""
        some = islice(batches, count)
        return ([each] for each in some) if self._plan.options.transform else [list(some)]

    def _close_when_cancelled(self, resources: EpochResources) -> None:
        """A worker in a stalled read cannot hear the DataLoader's shutdown, which would wait five seconds for it."""
        while not self._slots.cancelled():
            time.sleep(0.05)
        resources.close()


def _receive(messages: Iterator[_Message | Error]) -> _Message:
    try:
        message = next(messages)
    except StopIteration:
        raise Error("The workers ended before the epoch did. A transform must not raise StopIteration.") from None
    except RuntimeError as error:
        if not re.match(r"DataLoader worker \(pid", str(error)):
            raise
        raise Error(
            f"{error} If it was killed for memory, use fewer workers; num_workers=0 shows a crash's cause."
        ) from None
    if isinstance(message, Error):
        raise message
    return message


def _unchanged(message: Any) -> Any:
    return message
