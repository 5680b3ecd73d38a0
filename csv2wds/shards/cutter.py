"""Cutting a stream of tables into blocks, at places that do not depend on how the stream was chunked."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from csv2wds.arrays import text_offsets
from csv2wds.shards.options import ShardOptions
from csv2wds.shards.types import is_text

_OFFSET_BYTES = 4


class RowSizes:
    """What rows take in memory, worked out from their values alone."""

    def __init__(self, schema: pa.Schema) -> None:
        self._text = [index for index, field in enumerate(schema) if is_text(field.type)]
        self._fixed = sum(_OFFSET_BYTES if is_text(kind) else max(1, kind.bit_width // 8) for kind in schema.types)

    def running(self, batch: pa.RecordBatch) -> NDArray[np.int64]:
        """The bytes before each row, and after the last."""
        total = np.arange(len(batch) + 1, dtype=np.int64) * self._fixed
        for index in self._text:
            total += text_offsets(batch.column(index))
        total -= total[0]
        return total


class Cutter:
    def __init__(self, schema: pa.Schema, options: ShardOptions) -> None:
        self._sizes = RowSizes(schema)
        self._most_rows, self._most_bytes = options.block_limits(len(schema))
        self._shard_rows = options.shard_rows
        self._held: list[pa.RecordBatch] = []
        self._rows = self._bytes = self._rows_cut = 0

    def add(self, table: pa.Table) -> Iterator[pa.Table]:
        """The blocks that these rows complete."""
        for batch in table.to_batches():
            running, start = self._sizes.running(batch), 0
            while start < len(batch):
                fitting = int(np.searchsorted(running, running[start] + self._most_bytes - self._bytes, "right")) - 1
                stop = min(max(fitting, start + (not self._rows)), start + self._row_limit() - self._rows)
                self._held.append(batch.slice(start, stop - start))
                self._rows += stop - start
                self._bytes += int(running[stop] - running[start])
                if (start := stop) < len(batch):
                    yield from self.flush()

    def flush(self) -> Iterator[pa.Table]:
        """The rows still held, as a last block."""
        held, rows = self._held, self._rows
        self._held, self._rows, self._bytes = [], 0, 0
        self._rows_cut += rows
        if rows:
            yield pa.Table.from_batches(held)

    def _row_limit(self) -> int:
        if self._shard_rows is None:
            return self._most_rows
        return min(self._most_rows, self._shard_rows - self._rows_cut % self._shard_rows)
