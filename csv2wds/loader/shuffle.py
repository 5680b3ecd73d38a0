"""The shuffle stage: threads write samples to their shuffled places in a buffer, in their final dtypes.

While batches are taken from one shuffle buffer, the next is filled.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from csv2wds import kernels
from csv2wds.arrays import PROMPT_POOL, Empty, Ints, take_rows, text_bytes
from csv2wds.dataset.views import Rows
from csv2wds.features.batch_builder import BatchBuilder
from csv2wds.features.sample_arrays import SampleArrays
from csv2wds.features.span_builder import Gather, SpanBuilder
from csv2wds.kernels.decode import Texts
from csv2wds.kernels.lists import ListPieces
from csv2wds.kernels.samples import Array
from csv2wds.loader.fetch import Fetch, Prefetcher
from csv2wds.loader.select import Samples
from csv2wds.loader.selection import BufferContent
from csv2wds.plan.order import BlockPart
from csv2wds.ragged import Ragged
from csv2wds.shards.reader import Data
from csv2wds.threads import OrderedQueue, Pool
from csv2wds.types import column_type

_LONG_TEXT_BYTES = 64  # in an average value
_STRING_VIEW = pa.binary(16)  # Arrow cannot take from an array of string views, but it can from the bytes of one.


class ShuffledTable:
    """The columns of a shuffle buffer that stay in Arrow, such as text. Its sample `i` is row `order[i]` of `parts`.

    Nothing is moved until a batch takes it. Long text is not even concatenated: only views of it are.
    """

    def __init__(self, parts: Sequence[pa.RecordBatch], order: Ints) -> None:
        self._order, self._schema = order, parts[0].schema
        self._long_text: dict[int, list[pa.Buffer]] = {}  # by column
        columns = []
        for number, pieces in enumerate(zip(*(part.columns for part in parts), strict=True)):
            is_text = column_type(pieces[0].type).family in ("text", "bytes")
            if is_text and sum(map(text_bytes, pieces)) > _LONG_TEXT_BYTES * len(order):
                buffers = pa.concat_arrays([piece.cast(pa.binary_view()) for piece in pieces]).buffers()
                columns.append(pa.Array.from_buffers(_STRING_VIEW, len(order), buffers[:2]))
                self._long_text[number] = buffers[2:]
            else:
                columns.append(pa.concat_arrays(pieces, memory_pool=PROMPT_POOL))
        self._table = pa.RecordBatch.from_arrays(columns, names=self._schema.names)

    def take(self, chosen: slice | Ints, dense: list[Array]) -> SampleArrays:
        """Return a copy of these samples, together with their `dense` arrays."""
        taken = take_rows(self._table, self._order[chosen])
        if not self._long_text:
            return SampleArrays(dense, taken)
        columns = taken.columns
        for number, text in self._long_text.items():
            views = pa.Array.from_buffers(pa.binary_view(), len(taken), columns[number].buffers() + text)
            columns[number] = views.cast(pa.binary(), memory_pool=PROMPT_POOL).view(self._schema[number].type)
        return SampleArrays(dense, pa.RecordBatch.from_arrays(columns, schema=self._schema))


class ShuffledText:
    """The compiled form of `ShuffledTable`, for columns that a batch holds as lists of strings or of bytes."""

    def __init__(self, size: int, names: Sequence[str], schema: pa.Schema) -> None:
        self._names, self._tables = names, list[tuple[pa.RecordBatch, slice | Ints]]()
        self._columns = [kernels.native.TextColumn(size, schema.field(name).type == pa.string()) for name in names]

    def write(self, texts: Mapping[str, Texts], places: slice | Ints) -> None:
        """Put row `i` of each column at `places[i]`, unless that is negative. Several threads may write at once."""
        for name, column in zip(self._names, self._columns, strict=True):
            column.put(*texts[name], _as_array(places))

    def write_later(self, table: pa.RecordBatch, places: slice | Ints) -> None:
        """Leave a block that is in Arrow for `finish`. With blocks of few rows, one loop over all is much faster."""
        self._tables.append((table, places))

    def finish(self) -> "ShuffledText":
        while self._tables:
            table, places = self._tables.pop()
            self.write({name: Texts.of(table.column(name)) for name in self._names}, places)
        return self

    def take(self, chosen: slice | Ints, dense: list[Array]) -> SampleArrays:
        return SampleArrays(dense, None, [column.take(_as_array(chosen)) for column in self._columns])


def _as_array(places: slice | Ints) -> Ints:
    return np.arange(places.start, places.stop) if isinstance(places, slice) else places


class ShuffledLists:
    """The lists of a shuffle buffer, which stay where they were decoded, together with its `text` if it has any."""

    def __init__(self, pieces: Sequence[ListPieces], order: Ints, text: ShuffledTable | ShuffledText | None) -> None:
        self._pieces, self._order, self._text = pieces, order, text

    def take(self, chosen: slice | Ints, dense: list[Array]) -> SampleArrays:
        samples = self._text.take(chosen, dense) if self._text else SampleArrays(dense, None)
        return samples._replace(ragged=[each.take(self._order[chosen]) for each in self._pieces])


class ShuffledSpans:
    """The windows or groups of a buffer, whose rows are in their stored order. `places` is from `place_spans`."""

    def __init__(self, gather: Gather, places: Ints) -> None:
        self._gather, self._starts, self._sizes = gather, places[0], places[1]

    def take(self, chosen: slice | Ints, _: list[Array]) -> SampleArrays:
        return self._gather(self._starts[chosen], self._sizes[chosen])


class BufferSlice(NamedTuple):
    """Samples `start` to `stop` of a full shuffle buffer."""

    dense: list[Array]
    table: ShuffledTable | ShuffledText | ShuffledLists | ShuffledSpans | None
    start: int
    stop: int


class ShuffleBuffer:
    """A shuffle buffer that is being filled. All of its memory comes from `empty`."""

    def __init__(self, builder: BatchBuilder, size: int, empty: Empty = np.empty, *, padded: bool = False) -> None:
        self._builder, self.empty = builder, empty
        self.dense = builder.allocate(size, empty, padded=padded)
        in_place = kernels.COMPILED and builder.text_lists
        self.text = ShuffledText(size, builder.text_lists, builder.schema) if in_place else None
        # All else stays in the order of the input, by the number of its first sample.
        self._tables: dict[int, pa.RecordBatch] = {}
        self._lists: list[dict[int, Ragged]] = [{} for _ in builder.list_specs]
        self._order = empty((size if (builder.has_table and not in_place) or builder.list_specs else 0,), "int64")

    def write(
        self,
        samples: Samples,
        first: int,
        destinations: Ints | None,
        written: Collection[int] = (),
        lists_read: Collection[int] = (),
    ) -> None:
        """Write the input's samples from number `first` on. Input sample `i` goes to `destinations[i]`, or else to `i`.

        Several threads may write at once. The last two have the numbers of the specs and list specs that are done.
        """
        stop = first + len(samples.columns)
        places = slice(first, stop) if destinations is None else destinations[first:stop]
        table, lists = self._builder.write(samples.columns, self.dense, places, written, lists_read)
        self.write_metadata(samples.metadata, places)
        if table is not None and self.text:
            self.text.write_later(table, places)
        elif table is not None:
            self._tables[first] = table
        if len(self._order):
            self.write_lists(lists, first, stop, places)

    def write_lists(self, lists: Mapping[int, Ragged], first: int, stop: int, places: slice | Ints) -> None:
        for number, each in lists.items():
            self._lists[number][first] = each
        self._order[places] = np.arange(first, stop)

    def write_metadata(self, metadata: Mapping[str, Array], places: slice | Ints) -> None:
        for name, values in metadata.items():
            self._builder.metadata_array(self.dense, name)[places] = values

    def finish(self, ranges: Sequence[tuple[int, int]], spans: Ints | None = None) -> list[BufferSlice]:
        """Return these ranges of the buffer, once all rows are written. `spans` has the places of windows or groups."""
        parts = [self._tables.pop(first) for first in sorted(self._tables)]
        table = ShuffledTable(parts, self._order) if parts else self.text and self.text.finish()
        pieces = [
            ListPieces([by_first.pop(first) for first in sorted(by_first)], spec)
            for by_first, spec in zip(self._lists, self._builder.list_specs, strict=True)
        ]
        others = ShuffledLists(pieces, self._order, table) if pieces else table
        if spans is not None and isinstance(self._builder, SpanBuilder):
            shuffled = ShuffledSpans(self._builder.gatherer(self.dense, others.take if others else None), spans)
            return [BufferSlice([], shuffled, start, stop) for start, stop in ranges]
        return [BufferSlice(self.dense, others, start, stop) for start, stop in ranges]


# Decodes a part of a block, and gives its samples to `ShuffleBuffer.write` with the last two arguments.
WritePart = Callable[[Rows, BlockPart, Data, ShuffleBuffer, int, Ints | None], None]


class BufferFiller:
    """Fills one lane's shuffle buffers on `pool`, from the fetched blocks."""

    def __init__(
        self, blocks: Prefetcher, write_part: WritePart, builder: BatchBuilder, pool: Pool, empty: Empty
    ) -> None:
        self._blocks, self._write_part, self._builder, self._pool = blocks, write_part, builder, pool
        self._empty = empty
        self._next_places: Future[Ints | None] | None = None

    def slices(self, batch_size: int) -> Iterator[BufferSlice]:
        """Yield the lane's samples. Drop each slice before asking for the next, so that only two buffers are held."""
        if not (wait := self._start()):
            return
        # Nothing is read ahead until the first batch is out, so that nothing competes with it.
        ready = wait()
        split = min(ready[-1].start + batch_size, ready[-1].stop)
        yield ready[-1]._replace(stop=split)
        ready[-1] = ready[-1]._replace(start=split)
        while True:
            wait = self._start()
            if upcoming := self._blocks.peek():  # All of its blocks will wait for the permutation, so begin it early.
                self._next_places = self._permute(upcoming)
            self._blocks.read_ahead()
            while ready:
                yield ready.pop()
            if not wait:
                return
            ready = wait()

    def _start(self) -> Callable[[], list[BufferSlice]] | None:
        """Begin to fill the next buffer, if any. Return a function that waits for its slices, in reverse order."""
        if not (content := self._blocks.peek()):
            return None
        places, self._next_places = self._next_places or self._permute(content), None
        fetches, writes, first, size = self._blocks.pop(), OrderedQueue[None](), 0, content.size
        # Windows and groups are copied out as runs of rows, which must have no gaps between them.
        buffer = ShuffleBuffer(self._builder, size, self._empty, padded=not isinstance(self._builder, SpanBuilder))

        def write(part: BlockPart, fetch: Fetch, first: int) -> None:
            self._write_part(
                content.rows, part, fetch(), buffer, first, None if content.spans is not None else places.result()
            )

        def wait() -> list[BufferSlice]:
            list(writes.results())
            return buffer.finish(content.plan.ranges[::-1], None if content.spans is None else places.result())

        for part, fetch in zip(content.parts, fetches, strict=True):
            writes.put(self._pool.submit(write, part, fetch, first))
            first += part.stop - part.start
        return wait

    def _permute(self, content: BufferContent) -> Future[Ints | None]:
        if content.spans is None:
            return self._pool.submit(content.plan.destinations, self._empty((content.plan.size,), "int64"))
        lines = 2 if content.spans.length else 3
        return self._pool.submit(content.place_spans, self._empty((lines, content.plan.size), "int64"))
