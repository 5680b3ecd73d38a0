"""A stable sort of any amount of data in bounded memory. A true shuffle is a sort by each row's random key.

Rows are scattered into buckets that follow each other in the order, and the executor holds the buckets on disk. Each is
then sorted in memory. A task fills about 64 buckets at most, and one that is too big to sort is scattered again. Going
straight to buckets of the final size would take a number of pieces that grows with the square of the data.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.conversion.executors.base import Executor, Handle, Payload, Reported, Task
from csv2wds.conversion.orders import Order
from csv2wds.conversion.tasks import ReadReport, ReadRows, Rows
from csv2wds.hashing import random_keys
from csv2wds.threads import Pool

_MOST_BITS = 6
_GROWTH_IN_MEMORY = 8  # Rows seldom take more than so many times their stored size, even from a compressed file.
_SAMPLED_ROWS = 1024  # With 16 for each bucket, few buckets come out at twice the size that was meant.
_SAMPLED_PIECES = 128


class _Piece(NamedTuple):
    """What one table gave to one bucket."""

    bucket: int
    rows: int
    size: int


_Bucket = list[tuple[_Piece, Handle]]


def reordered(
    executor: Executor,
    readers: Sequence[Task[Rows]],
    schema: pa.Schema,
    order: Order,
    stored_bytes: int | None,
    on_report: Callable[[ReadReport], None],
) -> Iterable[Task[Rows]]:
    """Run all readers now, and return new ones that give the same rows in this order."""
    bits = _MOST_BITS
    if stored_bytes is not None:  # Enough buckets for the data, and for the cores that so many readers keep busy.
        buckets = max(_GROWTH_IN_MEMORY * stored_bytes // executor.shuffle_bytes, len(readers) // 4)
        bits = min(max(2 * executor.distributed, buckets.bit_length()), _MOST_BITS)
    order = order.divided(bits, None)
    return executor.chain(_sorting_readers(executor, _fill_buckets(executor, readers, order, on_report), schema, order))


def _fill_buckets(
    executor: Executor, readers: Iterable[Task[Rows]], order: Order, on_report: Callable[[ReadReport], None]
) -> dict[int, _Bucket]:
    buckets: dict[int, _Bucket] = {}
    spill = executor.spill()
    tasks = (Task(partial(scatter, read, order), payloads) for read, payloads in readers)
    with closing(executor.run(tasks)) as reports:
        for (report, pieces), handles in reports:
            on_report(report)
            for piece, handle in zip(pieces, handles, strict=True):
                buckets.setdefault(piece.bucket, []).append((piece, spill(handle)))
    return buckets


def _sorting_readers(
    executor: Executor, buckets: dict[int, _Bucket], schema: pa.Schema, order: Order
) -> Iterator[Task[Rows]]:
    """`order` is the one that filled the buckets."""
    for number in sorted(buckets):
        bucket = buckets.pop(number)  # A payload is freed once no handle refers to it.
        size, rows = sum(piece.size for piece, _ in bucket), sum(piece.rows for piece, _ in bucket)
        readers = (Task(partial(_load, schema), handles) for handles in _grouped(bucket, executor.shuffle_bytes))
        if order.all_tie(number):
            yield from readers
        elif size <= 2 * executor.shuffle_bytes or rows == 1:
            yield Task(partial(_sort, schema, order), [handle for _, handle in bucket])
        else:
            bits = min((size // executor.shuffle_bytes).bit_length(), _MOST_BITS)
            finer = order.divided(bits, partial(_sample, executor, bucket, schema))
            smaller = _fill_buckets(executor, executor.chain(readers), finer, lambda _: None)
            yield from _sorting_readers(executor, smaller, schema, finer)


def _grouped(bucket: _Bucket, group_bytes: int) -> Iterator[list[Handle]]:
    """This empties the bucket, so that each payload is freed as soon as it has been read."""
    group, size = [], 0
    bucket.reverse()
    while bucket:
        piece, handle = bucket.pop()
        group.append(handle)
        size += piece.size
        if size >= group_bytes:
            yield group
            group, size = [], 0
    if group:
        yield group


def _sample(executor: Executor, bucket: _Bucket, schema: pa.Schema, names: Sequence[str]) -> pa.RecordBatch:
    """Draw rows from pieces at even steps through the bucket's bytes. Large rows are drawn in smaller numbers."""
    ends = np.cumsum([piece.size for piece, _ in bucket])
    chosen = np.searchsorted(ends, np.linspace(0, ends[-1], _SAMPLED_PIECES))
    affordable = sum(piece.rows for piece, _ in bucket) * executor.shuffle_bytes // ends.item(-1)
    each = max(1, min(_SAMPLED_ROWS, affordable) // _SAMPLED_PIECES)
    numbers, times = np.unique(chosen, return_counts=True)
    tasks = (
        Task(partial(_draw, schema, names, number, count * each), [bucket[number][1]])
        for number, count in zip(numbers.tolist(), times.tolist(), strict=True)
    )
    with closing(executor.run(tasks)) as reports:
        return pa.concat_batches([keys for keys, _ in reports])


def _draw(
    schema: pa.Schema, names: Sequence[str], seed: int, count: int, _pool: Pool, payload: Payload
) -> Generator[Reported[pa.RecordBatch], None, None]:
    rows = pa.ipc.read_record_batch(pa.py_buffer(payload), schema).select(names)
    yield arrays.pick(rows, random_keys(seed, count) % np.uint64(len(rows))), ()


def scatter(
    read: ReadRows, order: Order, pool: Pool, *payloads: Payload
) -> Generator[Reported[tuple[ReadReport, list[_Piece]]], None, None]:
    """The task that divides rows into the order's buckets."""

    def divide(item: Rows) -> Reported[tuple[ReadReport, list[_Piece]]]:
        table, report = item
        pieces, serialized = [], []
        if len(table):
            rows = arrays.contiguous(table)
            buckets = order.buckets(rows)
            if buckets.any():
                rows = arrays.pick(rows, np.argsort(buckets, kind="stable"))
            edges = arrays.edges_of(np.bincount(buckets))
            for bucket in np.flatnonzero(np.diff(edges)).tolist():
                piece = rows[edges.item(bucket) : edges.item(bucket + 1)]
                serialized.append(piece.serialize())
                pieces.append(_Piece(bucket, len(piece), len(serialized[-1])))
        return (report, pieces), serialized

    with closing(read(pool, *payloads)) as tables:
        yield from pool.map(divide, tables, ahead=min(3, 2 * pool.threads - 1))


def _load(schema: pa.Schema, _pool: Pool, *payloads: Payload) -> Generator[Rows, None, None]:
    pieces = [pa.ipc.read_record_batch(pa.py_buffer(payload), schema) for payload in payloads]
    yield pa.Table.from_batches(pieces), ReadReport()


def _sort(schema: pa.Schema, order: Order, pool: Pool, *payloads: Payload) -> Generator[Rows, None, None]:
    for table, report in _load(schema, pool, *payloads):
        rows = arrays.contiguous(table)
        yield pa.Table.from_batches([arrays.pick(rows, order.argsort(rows))]), report
