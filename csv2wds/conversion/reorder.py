"""A true shuffle of any amount of data in bounded memory: a sort by each row's random key.

Rows are scattered into buckets by the first bits of their keys, and the executor holds the buckets on disk. Each is
then sorted in memory. A task fills 64 buckets at most, and one that is too big to sort is scattered again, by the next
bits. Going straight to buckets of the final size would take a number of pieces that grows with the square of the data.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.conversion.executors.base import Executor, Handle, Payload, Reported, Task
from csv2wds.conversion.routing import KEY
from csv2wds.conversion.tasks import ReadReport, ReadRows, Rows
from csv2wds.threads import Pool

_MOST_BITS = 6
_KEY_BITS = 64
_GROWTH_IN_MEMORY = 8  # Rows seldom take more than so many times their stored size, even from a compressed file.


class _Piece(NamedTuple):
    """What one table gave to one bucket."""

    bucket: int
    rows: int
    size: int


_Bucket = list[tuple[_Piece, Handle]]


def shuffled(
    executor: Executor,
    readers: Sequence[Task[Rows]],
    schema: pa.Schema,
    stored_bytes: int | None,
    on_report: Callable[[ReadReport], None],
) -> Iterable[Task[Rows]]:
    """Run all readers now, and return new ones that give the same rows in the order of their keys."""
    bits = _MOST_BITS
    if stored_bytes is not None:  # Enough buckets for the data, and for the cores that so many readers keep busy.
        buckets = max(_GROWTH_IN_MEMORY * stored_bytes // executor.shuffle_bytes, len(readers) // 4)
        bits = min(max(2 * executor.distributed, buckets.bit_length()), _MOST_BITS)
    buckets_by_number = _fill_buckets(executor, readers, 0, bits, on_report)
    return executor.chain(_sorting_readers(executor, buckets_by_number, schema.append(KEY), bits))


def _fill_buckets(
    executor: Executor,
    readers: Iterable[Task[Rows]],
    known_bits: int,
    bits: int,
    on_report: Callable[[ReadReport], None],
) -> dict[int, _Bucket]:
    buckets: dict[int, _Bucket] = {}
    spill = executor.spill()
    tasks = (Task(partial(scatter, read, known_bits, bits), payloads) for read, payloads in readers)
    with closing(executor.run(tasks)) as reports:
        for (report, pieces), handles in reports:
            on_report(report)
            for piece, handle in zip(pieces, handles, strict=True):
                buckets.setdefault(piece.bucket, []).append((piece, spill(handle)))
    return buckets


def _sorting_readers(
    executor: Executor, buckets: dict[int, _Bucket], schema: pa.Schema, known_bits: int
) -> Iterator[Task[Rows]]:
    """`known_bits` is how many leading bits the keys of each bucket have in common."""
    most_bytes = 2 * executor.shuffle_bytes
    for number in sorted(buckets):
        bucket = buckets.pop(number)  # A payload is freed once no handle refers to it.
        size, rows = sum(piece.size for piece, _ in bucket), sum(piece.rows for piece, _ in bucket)
        if size <= most_bytes or rows == 1:
            yield Task(partial(_sort, schema), [handle for _, handle in bucket])
            continue
        bits = min((size // executor.shuffle_bytes).bit_length(), _MOST_BITS, _KEY_BITS - known_bits)
        readers = (Task(partial(_load, schema), handles) for handles in _grouped(bucket, executor.shuffle_bytes))
        finer = _fill_buckets(executor, executor.chain(readers), known_bits, bits, lambda _: None)
        bucket.clear()
        yield from _sorting_readers(executor, finer, schema, known_bits + bits)


def _grouped(bucket: _Bucket, group_bytes: int) -> Iterable[list[Handle]]:
    groups: dict[int, list[Handle]] = {}
    before = 0
    for piece, handle in bucket:
        groups.setdefault(before // group_bytes, []).append(handle)
        before += piece.size
    return groups.values()


def scatter(
    read: ReadRows, known_bits: int, bits: int, pool: Pool, *payloads: Payload
) -> Generator[Reported[tuple[ReadReport, list[_Piece]]], None, None]:
    """The task that divides rows by the `bits` of their keys that follow those they have in common."""

    def divide(item: Rows) -> Reported[tuple[ReadReport, list[_Piece]]]:
        table, report = item
        pieces, serialized = [], []
        if len(table):
            rows = arrays.contiguous(table)
            keys = arrays.numbers(rows.column(rows.num_columns - 1))
            buckets = (keys << np.uint64(known_bits) >> np.uint64(_KEY_BITS - bits)).astype(np.uint8)
            rows, edges = arrays.pick(rows, np.argsort(buckets, kind="stable")), arrays.edges_of(np.bincount(buckets))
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


def _sort(schema: pa.Schema, pool: Pool, *payloads: Payload) -> Generator[Rows, None, None]:
    for table, report in _load(schema, pool, *payloads):
        rows = arrays.contiguous(table)
        order = np.argsort(arrays.numbers(rows.column(rows.num_columns - 1)))
        yield pa.Table.from_batches([arrays.pick(rows, order)]), report
