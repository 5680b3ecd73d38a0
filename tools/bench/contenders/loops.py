"""The loops that people write by hand: each epoch, read Parquet whole, and take shuffled batches from memory."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import boto3
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import urllib3

from tools.bench.contenders import Epochs, Reading
from tools.bench.corpora import Corpus
from tools.bench.rows import Batch, codes_of, matrix_of, pair_of

_FILES = ("part-0.parquet", "part-1.parquet")  # one for each of two ranks


def prepare(corpus: Corpus, dest: Path) -> None:
    table = corpus.stored_table()
    middle = len(table) // 2
    for name, half in zip(_FILES, (table[:middle], table[middle:]), strict=True):
        # Dictionaries and compression gain nothing on embeddings, and slow their reading.
        plain = {"use_dictionary": False, "compression": "none"} if corpus.vector else {}
        pq.write_table(half, dest / name, **plain)


def with_pyarrow(reading: Reading) -> Epochs:
    files = files_of(reading)
    return lambda number: shuffled(_read(reading.corpus, files()), reading, number)


def in_memory(reading: Reading) -> Epochs:
    """The limit: all is read and decoded beforehand, and an epoch only draws a permutation and gathers."""
    arrays = _read(reading.corpus, files_of(reading)())
    return lambda number: shuffled(arrays, reading, number)


def with_pandas(reading: Reading) -> Epochs:
    corpus, files = reading.corpus, files_of(reading)

    def epoch(number: int) -> Iterator[Batch]:
        frame = pd.concat([pd.read_parquet(file, columns=corpus.columns) for file in files()])
        arrays = {"numbers": np.ascontiguousarray(frame[list(corpus.numbers)].to_numpy(np.float32))}
        if corpus.categories:
            table = pa.Table.from_pandas(frame[list(corpus.categories)], preserve_index=False)
            codes = [codes_of(table[name]) for name in corpus.categories]
            arrays["codes"] = np.stack(codes, axis=1)
        if corpus.text:
            arrays["text"] = frame[corpus.text].to_numpy(object)
        return shuffled(arrays, reading, number)

    return epoch


def _read(corpus: Corpus, files: list[Any]) -> dict[str, np.ndarray]:
    tables = [pq.ParquetFile(file, read_dictionary=corpus.categories).read(corpus.columns) for file in files]
    return arrays_of(pa.concat_tables(tables), corpus)


def arrays_of(table: pa.Table, corpus: Corpus) -> dict[str, Any]:
    if corpus.vector:
        return {"numbers": matrix_of(table[corpus.numbers[0]])}
    numbers, start = np.empty((len(table), len(corpus.numbers)), np.float32), 0
    # A run of rows at a time, so that turning columns into rows stays in the processor's cache.
    for run in table.select(corpus.numbers).to_batches(max(2048, (1 << 17) // len(corpus.numbers))):
        numbers[start : start + len(run)] = run.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        start += len(run)
    arrays = {"numbers": numbers}
    if corpus.categories:
        arrays["codes"] = np.stack([codes_of(table[name]) for name in corpus.categories], axis=1)
    if corpus.text:
        arrays["text"] = table[corpus.text].to_numpy()
    if corpus.lists:
        arrays["lists"] = table[corpus.lists].combine_chunks()
    return arrays


def shuffled(arrays: dict[str, np.ndarray], reading: Reading, epoch: int) -> Iterator[Batch]:
    order = np.random.default_rng(epoch).permutation(len(arrays["numbers"]))
    for start in range(0, len(order), reading.batch_size):
        rows = order[start : start + reading.batch_size]
        yield {name: _taken(name, array, rows) for name, array in arrays.items()}


def _taken(name: str, array: Any, rows: np.ndarray) -> Any:
    if name == "lists":
        return tuple(map(torch.from_numpy, pair_of(array.take(rows))))
    return array.take(rows).tolist() if name == "text" else torch.from_numpy(array.take(rows, axis=0))


def files_of(reading: Reading, names: tuple[str, ...] = _FILES) -> Callable[[], list[Any]]:
    """This rank's files. A remote one is fetched in one request, which is the fastest way on loopback."""
    urls = [f"{reading.url}/{name}" for name in names[reading.rank :: reading.ranks]]
    if reading.url.startswith("s3://"):
        client, places = boto3.client("s3", endpoint_url=reading.endpoint), [url.split("/", 3)[2:] for url in urls]
        urls = [client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key}) for bucket, key in places]
    if urls[0].startswith("http://"):
        pool = urllib3.PoolManager()
        return lambda: [pa.BufferReader(pool.request("GET", url).data) for url in urls]
    return lambda: urls
