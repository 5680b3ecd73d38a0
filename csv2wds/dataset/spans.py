"""Windows and groups: views whose samples are spans of consecutive rows, which may go on in later blocks."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.arrays import Ints, edges_of, ranges
from csv2wds.dataset.keys import KeyRuns, describe_key, describe_row_key
from csv2wds.dataset.scan_cache import BlockNotes, Note
from csv2wds.dataset.views import Rows, View, Wanted
from csv2wds.errors import Error, counted, warn
from csv2wds.sizes import size_text
from csv2wds.types import column_type, list_type

MOST_SAMPLE_BYTES = 160 << 20  # as much as a whole shuffle buffer
_BYTES_AT_ONCE = 16 << 20  # Windows overlap, so those of one block can take many times its size.


@dataclass(frozen=True, eq=False)
class Spans(View):
    """Here, a row's number is that among the rows of `source`. Read as a table, each column of a sample is a list."""

    source: Rows
    by: Sequence[str]

    @property
    def rows(self) -> Rows:
        return self.source

    @property
    def length(self) -> int | None:
        """The rows in each sample, if all have the same."""
        return None

    @abstractmethod
    def spans(self, block: int) -> tuple[Ints, Ints]:
        """Return the first row of each sample that begins in a block, and its number of rows."""

    @cached_property
    def counts(self) -> Ints:
        return self._survey[:, 0]

    @cached_property
    def stops(self) -> Ints:
        """For each block that has samples, where the last of them ends."""
        return self._survey[:, 1]

    @cached_property
    def last_blocks(self) -> Ints:
        """For each block that has samples, the block in which the last of them ends."""
        return np.searchsorted(self.source.edges, self.stops) - 1

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema((field.name, self._list_of(field.type)) for field in self.source.schema)

    def over(self, rows: Rows) -> Self:
        return replace(self, source=rows)

    def blocks_for(self, block: int) -> list[int]:
        """Return the blocks that hold rows of the samples which begin in this one."""
        return (np.flatnonzero(self.source.counts[block : self.last_blocks[block] + 1]) + block).tolist()

    def read(self, wanted: Sequence[Wanted], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        needed = sorted({each for block, _ in wanted for each in self.blocks_for(block)})
        decoded = zip(needed, self.source.read([(block, None) for block in needed], columns), strict=True)
        held: dict[int, pa.RecordBatch] = {}
        for block, chosen in wanted:
            held = {number: rows for number, rows in held.items() if number >= block}
            while self.last_blocks[block] not in held:
                held.update([next(decoded)])
            rows, (starts, sizes) = pa.concat_batches(list(held.values())), self.spans(block)
            if chosen is not None:
                starts, sizes = starts[chosen], sizes[chosen]
            most_rows = max(1, _BYTES_AT_ONCE * len(rows) // max(1, rows.nbytes))
            cuts = np.flatnonzero(np.diff(edges_of(sizes)[:-1] // most_rows)) + 1
            for some, lengths in zip(
                np.split(starts - self.source.edges[block], cuts), np.split(sizes, cuts), strict=True
            ):
                yield self._as_lists(arrays.take_rows(rows, ranges(some, lengths)), lengths)

    @cached_property
    def _keys(self) -> KeyRuns:
        return KeyRuns(self.source, self.by)

    @cached_property
    def _survey(self) -> Ints:
        """For each block, the numbers that `_measure` gives."""
        return self._measure_all()

    def _measure_all(self) -> Ints:
        blocks, source = np.flatnonzero(self.source.counts).tolist(), self.source

        def notes(_: bool) -> Iterator[Note]:
            return (Note(block, self._measure(block)) for block in blocks)

        return BlockNotes.cached([self.key, "spans"], (len(source.counts), 4), notes, source.cache_dir).numbers

    def _measure(self, block: int) -> Sequence[int]:
        """Count a block's samples, and say where they end, how many keys give none, and how many rows those have."""
        starts, sizes = self.spans(block)
        if not len(starts):
            return 0, 0, 0, 0
        self._require_room(block, starts.item(longest := int(sizes.argmax())), sizes.item(longest))
        return len(starts), starts.item(-1) + sizes.item(-1), 0, 0

    def _require_room(self, block: int, start: int, rows: int) -> None:
        size = rows * self.source.decoded_bytes.item(block) // self.source.counts.item(block)
        if size > MOST_SAMPLE_BYTES:
            what, advice = "a window", "Use shorter windows"
            if self.length is None:
                what = f"the group with {describe_row_key(self.source, self.by, start)}"
                advice = "Leave it out with filter(), group by more columns, or take windows of it"
            raise Error(
                f"{self.name}: {what} has {rows:,} rows, which take about {size_text(size)}. A sample must fit in "
                f"{size_text(MOST_SAMPLE_BYTES)} of memory. {advice}."
            )

    def _list_of(self, arrow: pa.DataType) -> pa.DataType:
        kind = list_type(column_type(arrow), self.length) or list_type(column_type(arrow))
        return kind.arrow if kind else pa.list_(arrow)

    def _as_lists(self, rows: pa.RecordBatch, sizes: Ints) -> pa.RecordBatch:
        offsets, fields = arrays.from_numpy(edges_of(sizes).astype(np.int32)), map(self.schema.field, rows.schema.names)
        schema = pa.schema(fields)
        lists = [
            pa.FixedSizeListArray.from_arrays(column, type=arrow)
            if pa.types.is_fixed_size_list(arrow)
            else pa.ListArray.from_arrays(offsets, column, type=arrow)
            for column, arrow in zip(rows.columns, schema.types, strict=True)
        ]
        return pa.RecordBatch.from_arrays(lists, schema=schema)


@dataclass(frozen=True, eq=False)
class Groups(Spans):
    """A sample is all rows of one key."""

    @property
    def call(self) -> str:
        return f".groups({describe_key(self.by, '')})"

    def spans(self, block: int) -> tuple[Ints, Ints]:
        bounds = self._keys.bounds(block)
        bounds = bounds[int(bounds[0] < self.source.edges[block]) :]
        return bounds[:-1], np.diff(bounds)


@dataclass(frozen=True, eq=False)
class Windows(Spans):
    """A sample is `size` rows of one key. One begins at every `stride`th row of the key, from its first on."""

    size: int
    stride: int

    @property
    def length(self) -> int:
        return self.size

    @property
    def call(self) -> str:
        return f".windows({self.size}, stride={self.stride}{describe_key(self.by)})"

    def spans(self, block: int) -> tuple[Ints, Ints]:
        bounds = self._keys.bounds(block)
        firsts, counts = self._in_each(bounds[:-1], bounds[1:], *self.source.edges[block : block + 2])
        edges = edges_of(counts)
        starts = np.repeat(firsts - edges[:-1] * self.stride, counts)
        starts += np.arange(0, edges[-1] * self.stride, self.stride)
        return starts, np.broadcast_to(np.int64(self.size), len(starts))

    @cached_property
    def counts(self) -> Ints:
        counts, keys, rows = (self._survey[:, at] for at in (0, 2, 3))
        if keys.any() and counts.any():
            warn(
                f"{self.name} leaves out {counted(int(keys.sum()), 'key')} with fewer than {self.size:,} rows each, "
                f"which hold {int(rows.sum()):,} of the {len(self.source):,} rows."
            )
        return counts

    def _measure_all(self) -> Ints:
        if self.by:
            return super()._measure_all()
        edges, none = self.source.edges, np.zeros(len(self.source.counts), np.int64)
        firsts, counts = self._in_each(none, none + edges[-1], edges[:-1], edges[1:])
        if counts.any():
            self._require_room(int(counts.argmax()), 0, self.size)
        stops = np.where(counts, firsts + (counts - 1) * self.stride + self.size, 0)
        return np.column_stack([counts, stops, none, none])

    def _measure(self, block: int) -> Sequence[int]:
        bounds = self._keys.bounds(block)
        sizes = np.diff(bounds)[bounds[:-1] >= self.source.edges[block]]
        short = sizes[sizes < self.size]
        return *super()._measure(block)[:2], len(short), int(short.sum())

    def _in_each(self, key_starts: Ints, key_stops: Ints, start: Ints, stop: Ints) -> tuple[Ints, Ints]:
        """For each key, return the first of its windows that begin from `start` to before `stop`, and their number."""
        firsts = key_starts - np.minimum(key_starts - start, 0) // self.stride * self.stride
        lasts = np.minimum(key_stops - self.size, stop - 1)
        return firsts, np.maximum((lasts - firsts) // self.stride + 1, 0)
