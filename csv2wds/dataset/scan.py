"""A scan: one parallel pass over some columns of a dataset, for what its stored statistics do not say."""

import logging
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from itertools import chain
from typing import TypeVar

import pyarrow as pa

from csv2wds.dataset.column_reads import ColumnReader
from csv2wds.dataset.number_decoder import NumberDecoder
from csv2wds.errors import format_names
from csv2wds.shards.decode import Decoder
from csv2wds.shards.reader import BlockReader, Data, reading_threads
from csv2wds.shards.stored import StoredDataset
from csv2wds.threads import Pool
from csv2wds.types import column_type

T = TypeVar("T")
log = logging.getLogger("csv2wds")

_SECONDS_BETWEEN_LINES = 10.0
# On a disk, a read and handing a task to a thread each cost as much as decoding a column, so blocks share them.
_TASK_BYTES, _MOST_BLOCKS_IN_A_TASK = 4 << 20, 16


def scan(
    dataset: StoredDataset,
    columns: Sequence[str],
    function: Callable[[int, pa.RecordBatch], T],
    blocks: Sequence[int],
    *,
    by_column: bool = False,
) -> Generator[T, None, None]:
    """Yield `function` of the number and these columns of each block, in order. It runs on several threads at once.

    With `by_column`, it may fetch just those columns' bytes. The results then hold unless it raises `Unverified`.
    """
    manifest = dataset.manifest
    reader = BlockReader(dataset.store, manifest.shards, dataset.index)
    decoder = Decoder(manifest.layout, manifest.schema, columns)
    partly = ColumnReader.if_worthwhile(dataset, reader, decoder, len(blocks)) if by_column else None
    wanted, blocks = set(blocks) if partly else (), range(len(dataset.index)) if partly else blocks
    fitting = _TASK_BYTES // int(dataset.index.length.max(initial=1))
    together = 1 if dataset.store.high_latency else max(1, min(fitting, _MOST_BLOCKS_IN_A_TASK))

    compiled = NumberDecoder.if_possible(manifest, columns)
    floats = [at for at, field in enumerate(decoder.schema) if pa.types.is_floating(field.type)]
    floats = [at for at in floats if columns[at] in dataset.with_missing]

    def decode(block: int, data: Data) -> pa.RecordBatch:
        rows = compiled.decode(data, dataset.index.rows.item(block)) if compiled else None
        return _without_nan(reader.decode(block, data, decoder), floats) if rows is None else rows

    def read(first: int) -> list[T]:
        if partly:
            rows = _without_nan(partly.read(first), floats)
            return [function(first, rows)] if first in wanted else []
        return [
            function(block, decode(block, data))
            for group in reader.requests(blocks[first : first + together])
            for block, data in zip(group, reader.fetch(group), strict=True)
        ]

    def logged(results: Generator[list[T], None, None]) -> Generator[list[T], None, None]:
        due = time.monotonic() + _SECONDS_BETWEEN_LINES
        for done, result in enumerate(results):
            if time.monotonic() >= due:
                due = time.monotonic() + _SECONDS_BETWEEN_LINES
                what, share = f"{format_names(columns, 3)} of {dataset.store.url}", done * together / len(blocks)
                log.warning("Scanning %s: %d%%. Later runs will reuse the result.", what, 100 * share)
            yield result

    threads = reading_threads(16 if dataset.store.high_latency else 2, len(columns))
    with Pool(threads) as pool, closing(reader), closing(partly or reader):
        yield from chain.from_iterable(logged(pool.map(read, range(0, len(blocks), together))))
    if partly:
        partly.verify()


def _without_nan(rows: pa.RecordBatch, columns: Sequence[int]) -> pa.RecordBatch:
    """Version 0.1 could store NaN, which counts as missing."""
    for at in columns:
        rows = rows.set_column(at, rows.schema[at], column_type(rows.schema[at].type).adopt(rows.column(at)))
    return rows
