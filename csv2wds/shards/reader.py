"""Fetching blocks from their shards. Neighbours share a request, and each block is checked against its checksum."""

import logging
import threading
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from csv2wds.errors import escape
from csv2wds.hashing import checksum
from csv2wds.shards.decode import Decoder
from csv2wds.shards.index import Block, Index
from csv2wds.shards.manifest import Shard
from csv2wds.shards.side_files import missing_file
from csv2wds.storage.cache import Cache
from csv2wds.storage.retry import retry_if_damaged
from csv2wds.storage.store import Damaged, NotFound, Store
from csv2wds.threads import Pool, usable_cores

log = logging.getLogger("csv2wds")

Data = bytes | memoryview

# Above this size a request's latency no longer matters, and several smaller requests at once are faster.
_REQUEST_BYTES = 4 << 20
_COLUMNS_IN_FLIGHT = 1 << 17


@dataclass
class Traffic:
    """Counts of the bytes fetched, the requests repeated and the blocks found in the cache."""

    bytes: int = 0
    retries: int = 0
    cache_hits: int = 0

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(self.bytes + other.bytes, self.retries + other.retries, self.cache_hits + other.cache_hits)


def reading_threads(least: int, columns: int) -> int:
    """Return how many blocks to read at once. Arrow takes kilobytes for each column of each, so very wide ones wait."""
    return min(max(least, min(16, usable_cores())), max(1, _COLUMNS_IN_FLIGHT // max(1, columns)))


def block_fault(block: Block, data: Data) -> str | None:
    """Say what is wrong with the bytes that were read for a block, or return None if they match its checksum."""
    if checksum(data) == block.checksum:
        return None
    return "is cut short" if len(data) < block.length else "does not match its checksum"


class BlockReader:
    """Reads a dataset's blocks by their numbers, over connections of its own. Threads may share it."""

    def __init__(self, store: Store, shards: Sequence[Shard], index: Index, cache: Cache | None = None) -> None:
        self._store, self._shards, self._index, self._cache = store.session(), shards, index, cache
        self._traffic, self._traffic_lock = Traffic(), threading.Lock()

    @property
    def traffic(self) -> Traffic:
        return self._traffic + Traffic(retries=self._store.retries)

    def close(self) -> None:
        """Break off all reads that are under way."""
        self._store.close()

    def requests(self, numbers: Sequence[int]) -> list[list[int]]:
        """Group the blocks, keeping their order, so that each group is one byte range of one shard."""
        groups: list[list[int]] = []
        size, shard = 0, self._index.shard
        for number in numbers:
            length = self._index.length.item(number)
            is_adjacent = groups and groups[-1][-1] == number - 1 and shard[number] == shard[number - 1]
            if is_adjacent and size + length <= _REQUEST_BYTES:
                groups[-1].append(number)
                size += length
            else:
                groups.append([number])
                size = length
        return groups

    def span_bytes(self, group: Sequence[int]) -> int:
        """Return the size of the byte range that holds one of the groups that `requests` made."""
        offset = self._index.offset
        return int(offset.item(group[-1]) + self._index.length.item(group[-1]) - offset.item(group[0]))

    def fetch(self, group: Sequence[int], memory: memoryview | None = None) -> list[Data]:
        """Return the checked bytes of each block in a group. They go to `memory`, of `span_bytes`, if given."""

        def place(number: int, length: int) -> memoryview | None:
            return memory and memory[self._index.offset.item(number) - self._index.offset.item(group[0]) :][:length]

        found = {number: data for number in group if (data := self._cached(number))} if self._cache else {}
        for number, data in found.items():
            if copy := place(number, len(data)):
                copy[:], found[number] = data, copy
        for wanted in self.requests([number for number in group if number not in found]):
            first, length = self._index[wanted[0]], self.span_bytes(wanted)
            span = memoryview(self._read(first.shard, first.offset, length, place(wanted[0], length)))
            for number in wanted:
                start = self._index.offset.item(number) - first.offset
                found[number] = self._checked(number, span[start : start + self._index.length.item(number)])
        return [found[number] for number in group]

    def decode(self, number: int, data: Data, decoder: Decoder) -> pa.RecordBatch:
        """Decode a fetched block, and check its number of rows against the index."""
        try:
            decoded = decoder.decode(data)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise self._bad_block(number, f"cannot be decoded ({escape(str(error), 120)})") from None
        if (rows := len(decoded)) != self._index.rows[number]:
            raise self._bad_block(number, f"has {rows:,} rows, but the index says {self._index.rows[number]:,}")
        return decoded

    def batches(self, numbers: Sequence[int], decoder: Decoder) -> Generator[pa.RecordBatch, None, None]:
        """Yield a record batch for each block, in order, reading a little ahead. This closes the reader."""

        def read(number: int) -> pa.RecordBatch:
            return self.decode(number, self.fetch([number])[0], decoder)

        with Pool(reading_threads(8, len(decoder.schema))) as pool:
            try:
                yield from pool.map(read, numbers)
            finally:
                self.close()

    def _read(self, shard: int, start: int, length: int, memory: memoryview | None = None) -> Data:
        store, name = self._store, self._shards[shard].name
        try:
            data = memory[: store.read_into(name, start, memory)] if memory else store.read(name, start, length)
        except NotFound:
            raise missing_file(store, name) from None
        with self._traffic_lock:
            self._traffic.bytes += len(data)
        return data

    def _cached(self, number: int) -> Data | None:
        block = self._index[number]
        data = self._cache.get(block.checksum, block.length) if self._cache else None
        if data is None or checksum(data) != block.checksum:
            return None
        with self._traffic_lock:
            self._traffic.cache_hits += 1
        return data

    def _checked(self, number: int, data: Data) -> Data:
        """Return `data` if it is sound, and otherwise the block fetched again. Either way it goes into the cache."""
        block = self._index[number]

        def check(failures: int) -> Data:
            if failures == 1:  # Only once: on a server without ranges, this downloads the whole shard again.
                self._store.forget(self._shards[block.shard].name)
            if failures:
                with self._traffic_lock:
                    self._traffic.retries += 1
            fetched = self._read(block.shard, block.offset, block.length) if failures else data
            if fault := block_fault(block, fetched):
                raise self._bad_block(number, f"{fault}, also when fetched again")
            if failures:
                log.warning("%s arrived damaged, and was fetched again", self._where(number))
            return fetched

        data = retry_if_damaged(check)
        if self._cache:
            self._cache.put(block.checksum, bytes(data))
        return data

    def _where(self, number: int) -> str:
        block = self._index[number]
        return f"{self._store.locate(self._shards[block.shard].name)}, block {number} (at byte {block.offset})"

    def _bad_block(self, number: int, fault: str) -> Damaged:
        return Damaged(
            f"{self._where(number)} {fault}. The shard is damaged or was replaced: "
            "run `csv2wds verify` to list all damage, then restore it or convert again. For indexed tars that you "
            "replaced, run `csv2wds index --overwrite`."
        )
