"""Fetching a few columns of every block from a remote store, without the rest of the blocks' bytes.

A checksum covers a whole block, so it cannot vouch for a part. What was read is instead compared, at the end, with the
statistics that the conversion stored for those columns.
"""

import math
import threading
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from csv2wds.kernels.count import ValueCounts
from csv2wds.shards.decode import Decoder
from csv2wds.shards.reader import BlockReader
from csv2wds.shards.stored import StoredDataset
from csv2wds.stats.statistics import Column, Statistics
from csv2wds.storage import NotFound

# It takes two requests or more for a block in place of one, so it must save most of the bytes.
_MOST_SHARE, _LEAST_BLOCK_BYTES = 0.25, 32 << 10
_TRAILER_BYTES = 8  # A Parquet file ends with the size of its footer, and a mark.
_MOST_GAP_BYTES = 8 << 10  # between two columns that share a request


class Unverified(Exception):
    """Columns that were fetched alone differ from their statistics. Whole blocks will show whether any is damaged."""


class ColumnReader:
    """Reads the columns of `decoder`. Threads may share it. Call `verify` after every block has been read once."""

    def __init__(self, dataset: StoredDataset, reader: BlockReader, decoder: Decoder) -> None:
        self._dataset, self._reader, self._decoder = dataset, reader, decoder
        self._numbers = sorted(map(dataset.manifest.schema.get_field_index, decoder.schema.names))
        self._store, self._tail_bytes = dataset.store.session(), _TRAILER_BYTES
        self._statistics, self._lock = Statistics(decoder.schema), threading.Lock()

    @classmethod
    def if_worthwhile(cls, dataset: StoredDataset, reader: BlockReader, decoder: Decoder, blocks: int) -> Self | None:
        """Return one if it fetches far less than so many whole blocks would, and the columns can be verified."""
        manifest, index = dataset.manifest, dataset.index
        if not dataset.store.high_latency or manifest.layout != "blocks" or index.length.mean() < _LEAST_BLOCK_BYTES:
            return None
        columns = [column for column in manifest.columns if column.name in decoder.schema.names]
        is_less = len(columns) / len(manifest.columns) <= _MOST_SHARE * blocks / len(index)
        has_statistics = all(column.mean is not None or column.distinct is not None for column in columns)
        return cls(dataset, reader, decoder) if is_less and has_statistics else None

    def read(self, block: int) -> pa.RecordBatch:
        try:
            rows = self._decoder.decode(self._with_gaps(block))
            rows.validate(full=True)
        except (pa.ArrowException, OSError, ValueError, IndexError, NotFound):
            rows = None
        if rows is None or rows.schema != self._decoder.schema or len(rows) != self._dataset.index.rows[block]:
            rows = self._reader.decode(block, self._reader.fetch([block])[0], self._decoder)  # It says what is wrong.
        summary = self._statistics.summarize(rows)
        with self._lock:
            self._statistics.add(summary)
        return rows

    def verify(self) -> None:
        stored = {column.name: column for column in self._dataset.manifest.columns}
        columns, counts = self._statistics.finish()
        for column in columns:
            if not _have_same_moments(column, stored[column.name]):
                raise Unverified
            if stored[column.name].distinct is not None:
                expected = ValueCounts.merge(self._dataset.history[column.name]).sorted()
                found = counts[column.name][0].sorted() if column.name in counts else None
                if not found or found.values != expected.values or (found.counts != expected.counts).any():
                    raise Unverified

    def close(self) -> None:
        self._store.close()

    def _with_gaps(self, number: int) -> memoryview:
        """Return a block's file with only its footer and our columns, and zeros for the rest."""
        block = self._dataset.index[number]
        shard, file = self._dataset.manifest.shards[block.shard].name, memoryview(bytearray(block.length))

        def fetch(start: int, stop: int) -> None:
            if not 0 <= start < stop <= len(file):
                raise ValueError("the footer points outside the block")
            file[start:stop] = self._store.read(shard, block.offset + start, stop - start)

        fetch(known := max(0, len(file) - self._tail_bytes), len(file))
        tail = int.from_bytes(file[-_TRAILER_BYTES:-4], "little") + _TRAILER_BYTES
        if len(file) - tail < known:
            fetch(len(file) - tail, known)
            self._tail_bytes = tail + tail // 16  # The footers of a dataset are about the same size.
        group, spans = pq.read_metadata(pa.BufferReader(file)).row_group(0), list[list[int]]()
        for chunk in map(group.column, self._numbers):
            start = chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset
            if not spans or start - spans[-1][1] > _MOST_GAP_BYTES:
                spans.append([start, start])
            spans[-1][1] = start + chunk.total_compressed_size
        for start, stop in spans:
            fetch(start, stop)
        return file


def _have_same_moments(found: Column, stored: Column) -> bool:
    """Means that were added up in another order differ in their last digits."""
    if any(getattr(found, name) != getattr(stored, name) for name in ("missing", "infinite", "min", "max")):
        return False
    if found.mean is None or stored.mean is None:
        return found.mean is stored.mean
    return math.isclose(found.mean, stored.mean, rel_tol=1e-15, abs_tol=1e-14 * ((stored.max or 0) - (stored.min or 0)))
