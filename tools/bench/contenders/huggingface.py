"""Hugging Face `datasets`, at the Arrow level: whole batches, and no Python step for each row."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from tools.bench.contenders import Epochs, Reading, cores
from tools.bench.corpora import Corpus
from tools.bench.rows import Batch, batch_of, pair_of, vectors_of


def prepare(corpus: Corpus, dest: Path) -> None:
    """Two Parquet files in which a row's numbers, and its codes, are each one ready-made vector."""
    table = vectors_of(corpus)
    for part, half in enumerate((table[: len(table) // 2], table[len(table) // 2 :])):
        pq.write_table(half, dest / f"part-{part}.parquet", row_group_size=(16 << 20) * len(table) // table.nbytes)


def load(reading: Reading) -> Epochs:
    files = [f"{reading.url}/part-{part}.parquet" for part in range(2)]
    storage = {"endpoint_url": reading.endpoint} if reading.endpoint else None
    stream = datasets.load_dataset("parquet", data_files=files, split="train", streaming=True, storage_options=storage)
    # The fastest of the buffers tried. Mixing several files at once, the default, ends each epoch with a 5 s sleep.
    stream = stream.shard(reading.ranks, reading.rank).with_format("arrow")
    stream = stream.shuffle(seed=0, buffer_size=16_384, max_buffer_input_shards=1)

    def epoch(number: int) -> Iterator[Batch]:
        stream.set_epoch(number)
        for table in stream.iter(reading.batch_size):
            yield {name: _values(table[name]) for name in table.column_names}

    return epoch


def _values(column: pa.ChunkedArray) -> Any:
    if pa.types.is_list(column.type):
        return tuple(map(torch.from_numpy, pair_of(column.combine_chunks())))
    if not pa.types.is_fixed_size_list(column.type):
        return column.to_pylist()
    return torch.from_numpy(column.combine_chunks().flatten().to_numpy().reshape(len(column), -1))


def convert(corpus: Corpus, dest: Path) -> None:
    files = list(map(str, corpus.files))
    datasets.load_dataset("csv", data_files=files, cache_dir=str(dest), num_proc=cores(), chunksize=1_000_000)


def read_back(corpus: Corpus, dest: Path) -> Iterator[Batch]:
    for file in dest.rglob("*.arrow"):
        yield batch_of(datasets.Dataset.from_file(str(file)).data.table, corpus)
