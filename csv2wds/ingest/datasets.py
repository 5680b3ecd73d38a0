"""Datasets as input, for a subset, a reshuffle, other types or another layout with no CSV."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from csv2wds.errors import Error
from csv2wds.ingest.frames import cast_column, extended, with_requested_types
from csv2wds.ingest.input import Input, Map, SourceRows
from csv2wds.shards.decode import Decoder
from csv2wds.shards.index import Index
from csv2wds.shards.manifest import Shard
from csv2wds.shards.reader import BlockReader
from csv2wds.shards.stored import StoredDataset
from csv2wds.storage import Store
from csv2wds.types import ColumnType, column_type


@dataclass(frozen=True)
class _BlockRange:
    """Consecutive blocks of a dataset, with no more of its manifest and index than it takes to read them."""

    source: int
    store: Store
    shards: list[Shard]
    index: Index
    first_row: int
    decoder: Decoder
    to_cast: list[int]  # the columns that change their type, or may hold NaN


class DatasetInput(Input):
    """A unit is a list of ranges of blocks. `fixed` is the schema of the dataset that is being appended to."""

    def __init__(
        self,
        datasets: Sequence[StoredDataset],
        columns: Sequence[str] | None,
        types: Mapping[str, ColumnType],
        fixed: pa.Schema | None,
    ) -> None:
        schema = None
        for dataset in datasets:
            dataset.check_columns(columns or (), "--columns")
            whole = with_requested_types(dataset.manifest.schema, types)
            own = pa.schema([whole.field(name) for name in columns]) if columns else whole
            if schema is None:
                schema = extended(fixed, own) if fixed and columns else fixed or own
            ours, theirs = ({f"{f.name} ({column_type(f.type)})" for f in each} for each in (own, schema))
            if ours != theirs:
                raise Error(
                    f"{dataset.store.url} has other columns than the rows before it: it lacks {sorted(theirs - ours)} "
                    f"and adds {sorted(ours - theirs)}. Pick the common ones with --columns, or pass --type."
                )
        self._datasets, self.schema, self.read = datasets, schema, partial(_read, schema)
        self.reading, self.size = "datasets", sum(int(dataset.index.decoded.sum()) for dataset in datasets)

    def whole(self, first_source: int = 0) -> list[_BlockRange]:
        return [self._all_blocks(source) for source in range(first_source, len(self._datasets))]

    def split(self, size: int, map: Map) -> list[list[_BlockRange]]:
        units = []
        for whole in self.whole():
            starts = np.flatnonzero(np.diff(np.cumsum(whole.index.decoded) // size, prepend=-1))
            for start, stop in pairwise([*starts.tolist(), len(whole.index)]):
                index = Index(*(getattr(whole.index, field.name)[start:stop] for field in fields(Index)))
                first, last = index.shard.item(0), index.shard.item(-1)
                index, shards = replace(index, shard=index.shard - np.int32(first)), whole.shards[first : last + 1]
                units.append([replace(whole, shards=shards, index=index, first_row=whole.index.starts.item(start))])
        return units

    def describe(self) -> list[tuple[str, str]]:
        return [(dataset.store.url, "a dataset") for dataset in self._datasets]

    def _all_blocks(self, source: int) -> _BlockRange:
        dataset = self._datasets[source]
        manifest = dataset.manifest
        decoder = Decoder(manifest.layout, manifest.schema, self.schema.names)
        to_cast = [
            at
            for at, field in enumerate(self.schema)
            if field.type != manifest.schema.field(field.name).type or field.name in dataset.with_missing
        ]
        return _BlockRange(source, dataset.store, manifest.shards, dataset.index, 0, decoder, to_cast)


def _read(schema: pa.Schema, unit: list[_BlockRange], *_: object) -> Generator[SourceRows, None, None]:
    for blocks in unit:
        reader = BlockReader(blocks.store, blocks.shards, blocks.index)
        with closing(reader.batches(range(len(blocks.index)), blocks.decoder)) as decoded:
            for number, rows in enumerate(decoded):
                if blocks.to_cast:
                    columns, first_row = rows.columns, blocks.first_row + blocks.index.starts.item(number)
                    for at in blocks.to_cast:
                        columns[at] = cast_column(columns[at], schema[at], blocks.store.url, first_row, requested=True)
                    rows = pa.RecordBatch.from_arrays(columns, schema=schema)
                yield SourceRows(pa.Table.from_batches([rows]), blocks.source, blocks.index.length.item(number))
