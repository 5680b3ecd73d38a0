"""The fetch stage: the bytes of each shuffle buffer's blocks, requested well before they are needed."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

from csv2wds.arrays import Empty
from csv2wds.loader.selection import BufferContent
from csv2wds.plan.order import BufferPlan
from csv2wds.shards.reader import BlockReader, Data
from csv2wds.threads import Pool

# How far to fetch beyond the buffer that is being decoded: enough to hide a tenth of a second at full speed.
_BYTES_AHEAD = 32 << 20
_BUFFERS_AHEAD = 8

# Waits for one block, and returns its checked bytes.
Fetch = Callable[[], Data]


@dataclass
class _QueuedBuffer:
    content: BufferContent
    unsent: deque[tuple[int, list[int]]]  # the dataset and the blocks of each request that has not been sent yet
    sent: dict[tuple[int, int], Fetch] = field(default_factory=dict)  # by dataset and block
    sent_bytes: int = 0


class Prefetcher:
    """A queue of one lane's shuffle buffers, whose blocks are requested on `pool`.

    A store with low latency, such as a disk, gets no requests ahead: the thread that decodes a block also reads it.
    """

    def __init__(
        self,
        plans: Iterator[BufferPlan],
        readers: Sequence[BlockReader],
        remote: Sequence[bool],
        pool: Pool,
        empty: Empty,
    ) -> None:
        """There is a reader for each dataset under the view, and `remote` says which have high latency."""
        self._plans, self._readers, self._remote, self._pool = plans, readers, remote, pool
        self._high_latency, self._empty = any(remote), empty
        self._queue: deque[_QueuedBuffer] = deque()

    def peek(self) -> BufferContent | None:
        """Return the content of the next buffer, if there is one. Nothing is requested."""
        return self._queue[0].content if self._queue or self._extend() else None

    def pop(self) -> list[Fetch]:
        """Request the rest of the buffer that `peek` returned, and return a `Fetch` for each of its parts."""
        buffer = self._queue.popleft()
        while buffer.unsent:
            self._send(buffer)
        places = (buffer.content.rows.locate(part.block) for part in buffer.content.parts)
        return [buffer.sent.get(place) or partial(self._read, *place) for place in places]

    def read_ahead(self) -> None:
        """Request the blocks of later buffers, up to the limits."""
        while self._high_latency and sum(buffer.sent_bytes for buffer in self._queue) < _BYTES_AHEAD:
            if self._queue and self._queue[-1].unsent:
                self._send(self._queue[-1])
            elif len(self._queue) == _BUFFERS_AHEAD or not self._extend():
                break

    def _extend(self) -> bool:
        if plan := next(self._plans, None):
            content, requests = BufferContent.of(plan), deque[tuple[int, list[int]]]()
            blocks = sorted({part.block for part in content.parts}) if self._high_latency else []
            for dataset, places in groupby(map(content.rows.locate, blocks), lambda place: place[0]):
                own = [block for _, block in places] if self._remote[dataset] else []
                requests += [(dataset, each) for each in self._readers[dataset].requests(own)]
            self._queue.append(_QueuedBuffer(content, requests))
        return plan is not None

    def _send(self, buffer: _QueuedBuffer) -> None:
        dataset, blocks = buffer.unsent.popleft()
        memory = self._empty((self._readers[dataset].span_bytes(blocks),), "uint8")
        request = self._pool.submit(self._readers[dataset].fetch, blocks, memory.data)
        buffer.sent.update({(dataset, block): partial(_item_of, request, at) for at, block in enumerate(blocks)})
        buffer.sent_bytes += len(memory)

    def _read(self, dataset: int, block: int) -> Data:
        return self._readers[dataset].fetch([block])[0]


def _item_of(request: Future[list[Data]], number: int) -> Data:
    return request.result()[number]
