"""LanceDB's permutation reader, over ready-made vectors."""

import os
from collections.abc import Iterator
from pathlib import Path

import lancedb
import pyarrow as pa
import torch
from lancedb.permutation import Permutation, permutation_builder

from tools.bench.contenders import Epochs, Reading
from tools.bench.corpora import Corpus
from tools.bench.rows import Batch, pair_of, vectors_of

_CLUMP_ROWS = 256  # It shuffles runs of so many rows, as litData does, which is faster than single rows.
_READ_BYTES = 16 << 20  # Large reads, cut into batches afterwards, are several times as fast as a read for each batch.


def prepare(corpus: Corpus, dest: Path) -> None:
    """LanceDB refuses a vector of floats that holds NaN, so the floats are stored as their bits."""
    table = vectors_of(corpus)
    bits = table["numbers"].combine_chunks().view(pa.list_(pa.int32(), corpus.vector or len(corpus.numbers)))
    table = table.set_column(0, "numbers", bits)
    lancedb.connect(dest).create_table("rows", table, schema=table.schema)


def load(reading: Reading) -> Epochs:
    os.environ["LANCEDB_PERM_BUILDER_MEMORY_LIMIT"] = str(4 << 30)  # With its default, it cannot shuffle the flights.
    table, size = lancedb.connect(reading.url).open_table("rows"), reading.batch_size
    row_bytes = table.head(1000).nbytes // 1000
    share = -(-table.count_rows() // reading.ranks)
    at_once = max(1, _READ_BYTES // row_bytes // size) * size

    def epoch(number: int) -> Iterator[Batch]:
        order = permutation_builder(table).shuffle(seed=number, clump_size=_CLUMP_ROWS).execute()
        permutation = Permutation.from_tables(table, order).with_skip(reading.rank * share).with_take(share)
        for rows in permutation.with_format("arrow").iter(at_once):
            values = {name: _values(rows[name]) for name in rows.schema.names}
            values["numbers"] = values["numbers"].view(torch.float32)
            for start in range(0, len(rows), size):
                batch = {name: each[start : start + size] for name, each in values.items()}
                if "lists" in batch:
                    batch["lists"] = tuple(map(torch.from_numpy, pair_of(batch["lists"])))
                yield batch

    return epoch


def _values(column: pa.Array) -> torch.Tensor | list[str] | pa.Array:
    if not pa.types.is_fixed_size_list(column.type):
        return column if pa.types.is_list(column.type) else column.to_pylist()
    return torch.from_numpy(column.flatten().to_numpy().reshape(len(column), -1))
