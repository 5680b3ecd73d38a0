"""Loading tars that have no manifest, in webdataset's own way: draw shards with replacement, and stream each.

This replaces the loader's select, fetch and decode stages. The shuffle buffer and the batch stage are the usual ones.
"""

import re
import tarfile
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count, repeat
from typing import Any, BinaryIO, cast

import numpy as np
import pyarrow as pa

from csv2wds.arrays import contiguous
from csv2wds.digests import digest
from csv2wds.errors import Error, UsageError, escape, warn
from csv2wds.features.dataset_stats import NO_ONE_TYPE
from csv2wds.features.sample_arrays import SampleArrays
from csv2wds.hashing import derive, permutation
from csv2wds.loader.batch import cut_batches, join_lanes
from csv2wds.loader.feed import EpochResources, Feed
from csv2wds.loader.options import LoaderOptions
from csv2wds.loader.select import EpochPlan, Samples
from csv2wds.loader.shuffle import BufferSlice, ShuffleBuffer
from csv2wds.plan.order import BlockSizes
from csv2wds.plan.schedule import Schedule
from csv2wds.plan.state import DataIdentity
from csv2wds.shards.reader import Traffic
from csv2wds.shards.samples import JSON, TYPED_MEMBERS
from csv2wds.shards.tar import END, RECORD, padded
from csv2wds.storage import Store, open_store, split_url
from csv2wds.storage.compression import DECOMPRESSION_ERRORS, compression_of, decompress_as
from csv2wds.types import BYTES, storable_type
from csv2wds.wds.compat import current_worker, split, tar_samples
from csv2wds.wds.decode import decode, json_row, member_columns, rows_to_table, typed_member

TarShards = Sequence[tuple[Store, str]]

# A table is one Parquet member, or samples up to the first of these limits.
_TABLE_ROWS, _TABLE_BYTES = 1024, 4 << 20
# A shuffle buffer is full at the first of these limits.
_BUFFER_TABLES, _BUFFER_BYTES = 16, 64 << 20
_MOST_EMPTY_DRAWS_PER_SHARD = 20

_SIZE, _SIZE_AT = re.compile(rb" *[0-7]+"), 124  # the size field of a tar header


@dataclass(eq=False)
class TarFeed(Feed):
    """Gives full batches for `steps_per_epoch` steps. With no index, it cannot promise every row once."""

    shards: TarShards
    first: pa.Schema  # of the first rows

    def schedule(self, options: LoaderOptions, world_size: int, workers: int) -> Schedule:
        if options.steps_per_epoch is None:
            raise UsageError(
                "Shards with no manifest have no known length. Pass steps_per_epoch, or call with_epoch(n)."
            )
        one = np.ones(1, np.int64)  # There are no samples to plan, so the schedule only counts steps and epochs.
        return Schedule(options.settings(world_size, workers, None), [BlockSizes(one, one, one)])

    def identity(self, source: int, blocks: int | None = None, parts: list[int] | None = None) -> DataIdentity:
        names = digest([name for _, name in self.shards])
        return DataIdentity(names, len(self.shards), 0, len(self.encoding.columns), "")

    def sample_arrays(self, plan: EpochPlan, resources: EpochResources) -> Iterator[SampleArrays]:
        size, steps = plan.schedule.settings.batch_size, len(plan.step_ids(current_worker()[0]))
        buffers = self._buffers(plan, resources.streamed)
        return join_lanes([cut_batches(buffers, repeat((size, size, size), steps), self.builder)])

    def _buffers(self, plan: EpochPlan, traffic: Traffic) -> Iterator[BufferSlice]:
        seed = derive(plan.options.seed, "shards", plan.position.epoch, plan.position.step)
        with closing(self._tables(seed, plan, traffic)) as tables:
            for number in count():
                own_seed = derive(seed, plan.rank_info.rank, current_worker()[0], number)
                yield from self._fill_buffer(tables, own_seed if plan.options.shuffle else None)

    def _fill_buffer(self, tables: Iterator[pa.Table], seed: int | None) -> list[BufferSlice]:
        parts: list[pa.Table] = []
        held_bytes = 0
        while len(parts) < _BUFFER_TABLES and held_bytes < _BUFFER_BYTES:
            parts.append(next(tables))
            held_bytes += parts[-1].nbytes
        size, first, destinations = sum(map(len, parts)), 0, None
        if seed is not None:  # Here the permutation says where each sample comes from, so invert it.
            destinations = np.empty(size, np.int64)
            destinations[permutation(seed, size)] = np.arange(size)
        buffer = ShuffleBuffer(self.builder, size)
        for part in filter(len, parts):
            buffer.write(Samples(contiguous(part), {}), first, destinations)
            first += len(part)
        return buffer.finish([(0, size)])

    def _tables(self, seed: int, plan: EpochPlan, traffic: Traffic) -> Generator[pa.Table, None, None]:
        """The draws never end, so every rank and worker gets shards, however few there are."""
        draws = (self.shards[derive(seed, draw) % len(self.shards)] for draw in count())
        empty_draws = 0
        for store, name in split(draws, plan.rank_info.rank, plan.rank_info.world_size):
            empty_draws += 1
            for table in tar_tables(store, name, self.first, self.encoding.columns, traffic):
                empty_draws = 0
                yield table
            if empty_draws > _MOST_EMPTY_DRAWS_PER_SHARD * len(self.shards):
                raise Error(f"{store.locate(name)} and the other shards hold no rows any more.")


def open_shards(urls: Sequence[str], storage_options: Mapping[str, Any] | None) -> TarShards:
    """Return each URL as a store and a name. Shards in one folder share their store."""
    pairs = list(map(split_url, urls))
    stores = {folder: open_store(folder, storage_options) for folder in {folder for folder, _ in pairs}}
    return [(stores[folder], name) for folder, name in pairs]


def first_rows(shards: TarShards) -> pa.Table:
    """Return the first table of the shards, which decides the columns and their types."""
    for store, name in shards:
        if (table := _first_table(store, name)) is not None:
            types = [kind.arrow if (kind := storable_type(arrow)) else arrow for arrow in table.schema.types]
            return table.cast(pa.schema(zip(table.column_names, types, strict=True)))
    raise Error(f"{shards[0][0].locate(shards[0][1])} and the other shards hold no rows. Check the pattern.")


class _CheckedTarStream:
    """A stream for `tarfile` that finds out whether the whole tar was read.

    `tarfile` stops with no error at a header that is cut or damaged. No read from this stream goes past the current
    member, so `tarfile` has seen every member only if it went on to ask for the end marker.
    """

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._left = 0  # bytes of the current member
        self.complete = False
        self.failure: Error | None = None  # A copy, because webdataset rewrites the text of an error.

    def read(self, size: int) -> bytes:
        try:
            if not self._left:
                return self._header()
            data = self._stream.read(min(size, self._left))
        except Error as error:
            self.failure = type(error)(*error.args)
            raise
        self._left -= len(data)
        return data

    def _header(self) -> bytes:
        header = self._stream.read(RECORD)
        if header == END[:RECORD]:
            zeros = len(header)
            while (rest := self._stream.read(1 << 16)) and not rest.strip(b"\0"):
                zeros += len(rest)
            self.complete = not rest and zeros >= len(END)
        elif size := _SIZE.match(header, _SIZE_AT, _SIZE_AT + 12):
            self._left = padded(int(size[0], 8))
        return header


def tar_tables(
    store: Store, name: str, first: pa.Schema, columns: Sequence[str], traffic: Traffic
) -> Generator[pa.Table, None, None]:
    """Yield these columns of a shard as tables, and raise if the shard turns out to be cut short or damaged.

    `first` is the schema of the first rows.
    """
    rows, size, wanted = [], 0, set(columns)
    known, typed = {*first.names, *(f".{name}" for name in first.names)}, set(TYPED_MEMBERS)
    as_bytes = {field.name for field in first if field.type == BYTES.arrow}
    with closing(_samples(store, name, traffic)) as samples:
        for sample in samples:
            if "parquet" in sample:
                table = decode(sample)
                if lacking := wanted - set(table.column_names):
                    raise Error(f"{store.locate(name)} lacks the columns {sorted(lacking)}, which the first shard has.")
                yield table.select(columns)
                continue
            rows.append(row := json_row(sample) if JSON in sample else {})
            size += len(sample.get(JSON, b""))
            for column, extension in member_columns(sample, row).items():
                if column in wanted:
                    is_typed = extension in typed and column not in as_bytes
                    row[column] = typed_member(sample, extension) if is_typed else sample[extension]
                    size += len(sample[extension])
                elif column not in known and wanted == set(first.names):
                    known.add(column)
                    warn(
                        f"{store.locate(name)} has .{escape(extension, 40)} members, which are not loaded since the "
                        "first samples have none. Run `csv2wds index` on the tars to get them."
                    )
            if len(rows) == _TABLE_ROWS or size > _TABLE_BYTES:
                yield rows_to_table(rows, columns)
                rows, size = [], 0
    if rows:
        yield rows_to_table(rows, columns)


def _first_table(store: Store, name: str) -> pa.Table | None:
    """Of bytes, it only says whether they are present. A `cls` or `txt` is bytes if any of these is nothing else."""
    rows, size, typed, as_bytes = [], 0, list[tuple[dict[str, Any], str, Any]](), set()
    with closing(_samples(store, name, Traffic())) as samples:
        for sample in samples:
            if "parquet" in sample:
                return decode(sample)
            rows.append(row := json_row(sample) if JSON in sample else {})
            size += len(sample.get(JSON, b""))
            for column, extension in member_columns(sample, row).items():
                row[column] = b""
                try:
                    typed += [(row, column, typed_member(sample, extension))] if extension in TYPED_MEMBERS else []
                except Error:
                    as_bytes.add(column)
            if len(rows) == _TABLE_ROWS or size > _TABLE_BYTES:
                break
    for row, column, value in typed:
        row[column] = b"" if column in as_bytes else value
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: _first_column(rows, name) for name in names}) if rows else None


def _first_column(rows: Sequence[dict[str, Any]], name: str) -> pa.ChunkedArray | pa.Array:
    """A column with no one type is an error only if `columns` asks for it, which is not known yet."""
    try:
        return rows_to_table(rows, [name]).column(0)
    except Error:
        return pa.nulls(len(rows), NO_ONE_TYPE)


def _samples(store: Store, name: str, traffic: Traffic) -> Generator[dict[str, Any], None, None]:
    with closing(store.session()) as session, session.open(name) as file:
        # `tarfile` would decompress too, but would not notice that a file was cut short.
        stream = _CheckedTarStream(decompress_as(compression_of(file.peek()), file))
        try:
            before = replace(traffic)
            for sample in tar_samples(cast(BinaryIO, stream), store.locate(name)):
                traffic.bytes, traffic.retries = before.bytes + file.tell(), before.retries + session.retries
                yield sample
            fault = None if stream.complete else "its members are not followed by an end marker"
        except (Error, tarfile.TarError, *DECOMPRESSION_ERRORS) as error:
            if stream.failure:
                raise stream.failure from None
            fault = str(error.args[0] if error.args else error).partition(" @ ")[0]
    if fault:
        raise Error(f"{store.locate(name)} is cut short, damaged or not a tar: {fault}. Copy or write it again.")
