"""Turning a stream of tables into encoded blocks, whose edges do not depend on how the stream was divided."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from csv2wds.errors import Error
from csv2wds.hashing import checksum
from csv2wds.kernels.count import Tally
from csv2wds.kernels.encode import ParquetEncoder, RowSizes
from csv2wds.kernels.summarize import Summary, summarize
from csv2wds.shards import tar
from csv2wds.shards.index import Block
from csv2wds.shards.options import ShardOptions
from csv2wds.shards.row_digest import OtherRows, RowDigest
from csv2wds.shards.rows import encode_rows
from csv2wds.stats.statistics import Statistics
from csv2wds.threads import OrderedQueue, Pool
from csv2wds.types import BYTES

# The rows on their way through the encoders take no more than this, however many threads there are.
_BYTES_IN_FLIGHT = 256 << 20
_BYTES_FOR_A_COLUMN = 2048  # besides its values, in Arrow's objects, its summary and its headers

Members = bytes | memoryview  # the tar members of one block or of several


class BlockInfo(NamedTuple):
    """All that the packer needs to know of an encoded block."""

    entry: Block  # for the index; its offset counts from the start of the block's own tar members
    size: int  # of those members, with their headers and padding
    is_remainder: bool  # it is a later part of a block that was halved to fit in a shard


class _Cutter:
    """Ends a block at its limit of rows or bytes, and wherever --shard-rows ends a shard."""

    def __init__(self, schema: pa.Schema, options: ShardOptions, rows_before: int) -> None:
        self._sizes, self._shard_rows = RowSizes(schema), options.shard_rows
        self._most_rows, self._most_bytes = options.block_limits(len(schema), has_files=BYTES.arrow in schema.types)
        self._held: list[pa.Table] = []
        self._rows = self._bytes = 0
        self._rows_before = rows_before

    def add(self, table: pa.Table) -> Iterator[tuple[pa.Table, int]]:
        """Yield the blocks that these rows complete, each with its bytes in memory."""
        before, start, rows = self._sizes.running_total(table), 0, len(table)
        while start < rows:
            fitting = bisect_right(before, before[start] + self._most_bytes - self._bytes, start) - 1
            # An empty block takes one row, however large.
            stop = min(max(fitting, start + (not self._rows)), start + self._row_limit() - self._rows)
            self._held.append(table.slice(start, stop - start))
            self._rows += stop - start
            self._bytes += int(before[stop] - before[start])
            if (start := stop) < rows:
                yield from self.flush()

    def flush(self) -> Iterator[tuple[pa.Table, int]]:
        """Yield the rows that are still held, if any, as a block."""
        held, rows, size = self._held, self._rows, self._bytes
        self._held, self._rows, self._bytes = [], 0, 0
        self._rows_before += rows
        if rows:
            yield held[0] if len(held) == 1 else pa.concat_tables(held), size

    def _row_limit(self) -> int:
        if self._shard_rows is None:
            return self._most_rows
        return min(self._most_rows, self._shard_rows - self._rows_before % self._shard_rows)


class _BlockEncoder:
    """Encodes blocks as tar members, and takes their statistics. Threads can share it."""

    def __init__(self, schema: pa.Schema, options: ShardOptions, key_prefix: str, tally: Tally) -> None:
        self._schema, self._options, self._key_prefix, self._tally = schema, options, key_prefix, tally
        self._parquet, self._sizes = ParquetEncoder(schema), RowSizes(schema)

    def encode(
        self, table: pa.Table, decoded: int, key: int, *, count: bool = True, is_remainder: bool = False
    ) -> list[tuple[BlockInfo, Members, Summary]]:
        """Encode a block of `decoded` bytes in memory, or its halves if it fits in no shard."""
        stored = table if table.num_columns == len(self._schema) else table.select(range(len(self._schema)))
        if self._options.layout == "rows":
            members = memoryview(encode_rows(table, self._schema, dict(self._options.members), self._key_prefix, key))
            start, size, summary = 0, len(members), summarize(stored, self._tally, count=count)
        else:
            start, (members, size, summary) = tar.RECORD, self._parquet.encode(stored, self._tally, count=count)
            members[:start] = tar.header(self._key_prefix, key, "parquet", size)
        if self._options.has_room(0, 0, len(members)):
            entry = Block(0, start, size, len(table), decoded, checksum(members[start : start + size]))
            return [(BlockInfo(entry, len(members), is_remainder), members, summary)]
        if len(table) == 1:
            raise Error(
                f"Row {key:,} alone takes {len(members) + len(tar.END):,} bytes in a shard, "
                f"but --shard-size is {self._options.shard_size:,}. Raise it."
            )
        # The values have been counted by now.
        first, second = table.slice(0, half := len(table) // 2), table.slice(half)
        return [
            *self.encode(first, self._sizes.total(first), key, count=False, is_remainder=is_remainder),
            *self.encode(second, self._sizes.total(second), key + half, count=False, is_remainder=True),
        ]


class StreamStart(NamedTuple):
    """Where a stream's rows begin in their dataset."""

    key_prefix: str
    first_key: int  # A member's key is the prefix, and the number of its first row counted from this.
    rows_before: int = 0  # that other streams give to the same shards; counted only for --shard-rows
    skip: int = 0  # rows to pass over, since an earlier run's shards hold them
    statistics: Statistics | None = None  # of those shards
    skipped_digest: str | None = None  # of their rows, if those may have changed though the sources have not


class BlockStream:
    """Cuts tables into blocks, encodes them on a pool, and gathers their statistics.

    It yields the blocks in order, in groups of at least `payload_bytes`, each with the bytes of its tar members.
    """

    def __init__(
        self, schema: pa.Schema, options: ShardOptions, start: StreamStart, pool: Pool, payload_bytes: int = 0
    ) -> None:
        self.statistics = start.statistics or Statistics(schema)
        self._pool, self._payload_bytes, self._next_key, self._skip = pool, payload_bytes, start.first_key, start.skip
        self._expected, self._skipped = start.skipped_digest, RowDigest(schema) if start.skipped_digest else None
        self._cutter = _Cutter(schema, options, start.rows_before)
        self._encoder = _BlockEncoder(schema, options, start.key_prefix, self.statistics.tally)
        self._encoding = OrderedQueue[list[tuple[BlockInfo, Members, Summary]]]()
        self._held: list[tuple[BlockInfo, Members]] = []
        self._held_bytes = self._largest = 0

    def close(self) -> None:
        self._encoding.cancel()

    def add(self, table: pa.Table) -> Iterator[tuple[Sequence[BlockInfo], Members]]:
        skipped = min(self._skip, len(table))
        self._skip -= skipped
        if self._skipped and skipped:
            self._skipped.add(table.slice(0, skipped).to_batches())
            if not self._skip and self._skipped.value() != self._expected:
                raise OtherRows
        for block, size in self._cutter.add(table.slice(skipped) if skipped else table):
            self._submit(block, size)
            yield from self._collect(keep=max(2, min(2 * self._pool.threads, _BYTES_IN_FLIGHT // self._largest)))

    def finish(self) -> Iterator[tuple[Sequence[BlockInfo], Members]]:
        if self._skipped and self._skip:
            raise OtherRows
        for block, size in self._cutter.flush():
            self._submit(block, size)
        yield from self._collect(keep=0)
        if self._held:
            yield self._release()

    def _submit(self, block: pa.Table, size: int) -> None:
        self._encoding.put(self._pool.submit(self._encoder.encode, block, size, self._next_key))
        self._next_key += len(block)
        self._largest = max(self._largest, size + _BYTES_FOR_A_COLUMN * block.num_columns)

    def _collect(self, keep: int) -> Iterator[tuple[Sequence[BlockInfo], Members]]:
        for block, members, summary in chain.from_iterable(self._encoding.results(keep)):
            self.statistics.add(summary)
            self._held.append((block, members))
            self._held_bytes += block.size
            if self._held_bytes >= self._payload_bytes:
                yield self._release()

    def _release(self) -> tuple[Sequence[BlockInfo], Members]:
        blocks, members = zip(*self._held, strict=True)
        self._held, self._held_bytes = [], 0
        return blocks, members[0] if len(members) == 1 else b"".join(members)
