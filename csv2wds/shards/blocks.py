"""Turning a stream of tables into encoded blocks, whose edges do not depend on how the stream was divided."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from csv2wds.errors import Error
from csv2wds.hashing import checksum
from csv2wds.kernels.count import Tally
from csv2wds.kernels.encode import EncodedBlock, ParquetEncoder
from csv2wds.kernels.summarize import Summary, summarize
from csv2wds.kernels.tables import BlockRows, RowSizes, SharedTable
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
# A thread takes the blocks that one table completes together, up to this size. Each call costs time with the GIL.
_GROUP_BYTES = 6 << 20

Members = bytes | memoryview  # the tar members of one block or of several


class BlockInfo(NamedTuple):
    """All that the packer needs to know of an encoded block."""

    entry: Block  # for the index; its offset counts from the start of the block's own tar members
    size: int  # of those members, with their headers and padding
    is_remainder: bool  # it is a later part of a block that was halved to fit in a shard


_Encoded = tuple[BlockInfo, Members, Summary]


class _Cutter:
    """Ends a block at its limit of rows or bytes, and wherever --shard-rows ends a shard."""

    def __init__(self, schema: pa.Schema, options: ShardOptions, rows_before: int) -> None:
        self._sizes, self._shard_rows = RowSizes(schema), options.shard_rows
        self._most_rows, self._most_bytes = options.block_limits(len(schema), has_files=BYTES.arrow in schema.types)
        self._block, self._rows_before = BlockRows(), rows_before

    def add(self, table: pa.Table) -> Iterator[BlockRows]:
        """Yield the blocks that these rows complete."""
        shared, start, rows = SharedTable(table), 0, len(table)
        before = self._sizes.running_total(shared)
        while start < rows:
            block = self._block
            fitting = bisect_right(before, before[start] + self._most_bytes - block.size, start) - 1
            # An empty block takes one row, however large.
            stop = min(max(fitting, start + (not block.count)), start + self._row_limit() - block.count)
            block.add(shared, start, stop, int(before[stop] - before[start]))
            if (start := stop) < rows:
                yield from self.flush()

    def flush(self) -> Iterator[BlockRows]:
        """Yield the rows that are still held, if any, as a block."""
        block, self._block = self._block, BlockRows()
        self._rows_before += block.count
        if block.count:
            yield block

    def _row_limit(self) -> int:
        if self._shard_rows is None:
            return self._most_rows
        return min(self._most_rows, self._shard_rows - self._rows_before % self._shard_rows)


class _BlockEncoder:
    """Encodes blocks as tar members, and takes their statistics. Threads can share it."""

    def __init__(self, schema: pa.Schema, options: ShardOptions, key_prefix: str, tally: Tally) -> None:
        self._schema, self._options, self._key_prefix, self._tally = schema, options, key_prefix, tally
        self._parquet, self._sizes = ParquetEncoder(schema), RowSizes(schema)

    def encode(self, blocks: Sequence[BlockRows], key: int, *, count: bool = True) -> list[_Encoded]:
        """Encode consecutive blocks, the first of which has this key. One that fits in no shard is halved."""
        if self._options.layout == "rows":
            made, start = self._as_rows(blocks, key, count), 0
        else:
            made, start = self._as_files(blocks, key, count), tar.RECORD
        encoded: list[_Encoded] = []
        for rows, (members, size, summary) in zip(blocks, made, strict=True):
            if self._options.has_room(0, 0, len(members)):
                entry = Block(0, start, size, rows.count, rows.size, checksum(members[start : start + size]))
                encoded.append((BlockInfo(entry, len(members), is_remainder=False), members, summary))
            else:
                encoded += self._halved(rows.to_arrow(), key, len(members))
            key += rows.count
        return encoded

    def _as_rows(self, blocks: Sequence[BlockRows], key: int, count: bool) -> Iterator[EncodedBlock]:
        for table in map(BlockRows.to_arrow, blocks):
            members = memoryview(encode_rows(table, self._schema, dict(self._options.members), self._key_prefix, key))
            yield EncodedBlock(members, len(members), summarize(self._stored(table), self._tally, count=count))
            key += len(table)

    def _as_files(self, blocks: Sequence[BlockRows], key: int, count: bool) -> Iterator[EncodedBlock]:
        if blocks[0].column_count > len(self._schema):
            blocks = [BlockRows.of(self._stored(rows.to_arrow())) for rows in blocks]
        for encoded in self._parquet.encode(blocks, self._tally, count=count):
            encoded.member[: tar.RECORD] = tar.header(self._key_prefix, key, "parquet", encoded.size)
            yield encoded
            key += encoded.summary.rows

    def _stored(self, table: pa.Table) -> pa.Table:
        """Leave out the extensions of files, which follow the schema's columns."""
        return table if table.num_columns == len(self._schema) else table.select(range(len(self._schema)))

    def _halved(self, table: pa.Table, key: int, size: int) -> list[_Encoded]:
        if len(table) == 1:
            raise Error(
                f"Row {key:,} alone takes {size + len(tar.END):,} bytes in a shard, "
                f"but --shard-size is {self._options.shard_size:,}. Raise it."
            )
        halves = table.slice(0, half := len(table) // 2), table.slice(half)
        # The values have been counted by now.
        first, *later = self.encode([BlockRows.of(each, self._sizes.total(each)) for each in halves], key, count=False)
        return [first, *((block._replace(is_remainder=True), members, summary) for block, members, summary in later)]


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
        self._encoding = OrderedQueue[list[_Encoded]]()
        self._overhead = _BYTES_FOR_A_COLUMN * len(schema)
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
        yield from self._submit(self._cutter.add(table.slice(skipped) if skipped else table))

    def finish(self) -> Iterator[tuple[Sequence[BlockInfo], Members]]:
        if self._skipped and self._skip:
            raise OtherRows
        yield from self._submit(self._cutter.flush())
        yield from self._collect(keep=0)
        if self._held:
            yield self._release()

    def _submit(self, blocks: Iterator[BlockRows]) -> Iterator[tuple[Sequence[BlockInfo], Members]]:
        """Have these blocks encoded, and yield earlier ones to make room."""
        for group, size in self._grouped(blocks):
            self._encoding.put(self._pool.submit(self._encoder.encode, group, self._next_key))
            self._next_key += sum(block.count for block in group)
            self._largest = max(self._largest, size)
            yield from self._collect(keep=max(2, min(2 * self._pool.threads, _BYTES_IN_FLIGHT // self._largest)))

    def _grouped(self, blocks: Iterator[BlockRows]) -> Iterator[tuple[list[BlockRows], int]]:
        """Yield groups of blocks, each with the memory that it takes."""
        group: list[BlockRows] = []
        size = 0
        for block in blocks:
            group.append(block)
            if (size := size + block.size + self._overhead) >= _GROUP_BYTES:
                yield group, size
                group, size = [], 0
        if group:
            yield group, size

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
