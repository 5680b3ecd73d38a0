"""Datasets as input, for a subset, a reshuffle, other types or another layout with no CSV."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from csv2wds.dataset.views import View
from csv2wds.errors import Error, format_names
from csv2wds.ingest.casting import cast_column, extended, with_requested_types
from csv2wds.ingest.input import Input, Map, Share, SourceRows
from csv2wds.shards.decode import Decoder
from csv2wds.shards.index import Index
from csv2wds.shards.manifest import Shard
from csv2wds.shards.reader import BlockReader
from csv2wds.storage import Store
from csv2wds.types import ColumnType, column_type, storable_type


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


@dataclass(frozen=True)
class _ViewRange:
    """The samples that begin in some blocks of a view."""

    source: int
    view: View
    blocks: list[int]
    to_cast: list[int]


class DatasetInput(Input):
    """A unit is a list of ranges of blocks. `fixed` is the schema of the dataset that is being appended to."""

    def __init__(
        self,
        views: Sequence[View],
        columns: Sequence[str] | None,
        types: Mapping[str, ColumnType],
        fixed: pa.Schema | None,
    ) -> None:
        schema = None
        for view in views:
            view.rows.first.check_columns(columns or (), "--columns")
            view.require_samples()
            nested = [field.name for field in view.schema if not storable_type(field.type)]
            if wanted := [name for name in nested if not columns or name in columns]:
                raise Error(
                    f"{view.name}: {format_names(wanted)} would hold lists of lists, which cannot be stored. "
                    "Leave them out with --exclude."
                )
            whole = with_requested_types(pa.schema(field for field in view.schema if field.name not in nested), types)
            own = pa.schema([whole.field(name) for name in columns]) if columns else whole
            if schema is None:
                schema = extended(fixed, own) if fixed and columns else fixed or own
            ours, theirs = ({f"{f.name} ({column_type(f.type)})" for f in each} for each in (own, schema))
            if ours != theirs:
                raise Error(
                    f"{view.name} has other columns than the rows before it: it lacks {sorted(theirs - ours)} "
                    f"and adds {sorted(ours - theirs)}. Pick the common ones with --columns, or pass --type."
                )
        self._views, self.schema, self.read = views, schema, partial(_read, schema)
        self.reading, self.size = "datasets", sum(int(view.rows.decoded_bytes.sum()) for view in views)

    def whole(self, first_source: int = 0) -> list[_BlockRange | _ViewRange]:
        return [self._all_blocks(source) for source in range(first_source, len(self._views))]

    def split(self, size: int, map: Map) -> list[list[_BlockRange | _ViewRange]]:
        units: list[list[_BlockRange | _ViewRange]] = []
        for whole in self.whole():
            if isinstance(whole, _ViewRange):
                sizes = whole.view.rows.decoded_bytes[whole.blocks]
                cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // size)) + 1
                units += [[replace(whole, blocks=some.tolist())] for some in np.split(np.array(whole.blocks), cuts)]
                continue
            starts = np.flatnonzero(np.diff(np.cumsum(whole.index.decoded) // size, prepend=-1))
            for start, stop in pairwise([*starts.tolist(), len(whole.index)]):
                index = Index(*(getattr(whole.index, field.name)[start:stop] for field in fields(Index)))
                first, last = index.shard.item(0), index.shard.item(-1)
                index, shards = replace(index, shard=index.shard - np.int32(first)), whole.shards[first : last + 1]
                units.append([replace(whole, shards=shards, index=index, first_row=whole.index.starts.item(start))])
        return units

    def describe(self) -> list[tuple[str, str]]:
        return [(view.name, "a dataset") for view in self._views]

    def _all_blocks(self, source: int) -> _BlockRange | _ViewRange:
        view = self._views[source]
        to_cast = [
            at
            for at, field in enumerate(self.schema)
            if field.type != view.schema.field(field.name).type or field.name in view.rows.with_missing
        ]
        if not view.is_plain:
            return _ViewRange(source, view, np.flatnonzero(view.counts).tolist(), to_cast)
        dataset = view.rows.first
        decoder = Decoder(dataset.manifest.layout, view.schema, self.schema.names)
        return _BlockRange(source, dataset.store, dataset.manifest.shards, dataset.index, 0, decoder, to_cast)


def stored_bytes(view: View) -> int:
    """Return the size of the blocks in which a view's samples begin."""
    return int(view.rows.stored_bytes[view.counts > 0].sum())


def _read(schema: pa.Schema, unit: list[_BlockRange | _ViewRange], *_: object) -> Generator[SourceRows, None, None]:
    for blocks in unit:
        with closing(_of_view(blocks, schema) if isinstance(blocks, _ViewRange) else _of_dataset(blocks)) as decoded:
            for rows, name, first_row, size in decoded:
                if blocks.to_cast:
                    columns = rows.columns
                    for at in blocks.to_cast:
                        columns[at] = cast_column(columns[at], schema[at], name, first_row, requested=True)
                    rows = pa.RecordBatch.from_arrays(columns, schema=schema)
                yield SourceRows(pa.Table.from_batches([rows]), [Share(blocks.source, len(rows), size)])


# Some rows, the name of their source, the number of the first of them, and the bytes that were read for them.
_Decoded = Generator[tuple[pa.RecordBatch, str, int, int], None, None]


def _of_dataset(blocks: _BlockRange) -> _Decoded:
    index = blocks.index
    with closing(BlockReader(blocks.store, blocks.shards, index).batches(range(len(index)), blocks.decoder)) as decoded:
        for number, rows in enumerate(decoded):
            yield rows, blocks.store.url, blocks.first_row + index.starts.item(number), index.length.item(number)


def _of_view(part: _ViewRange, schema: pa.Schema) -> _Decoded:
    view, name = part.view, part.view.name
    sizes = {view.edges.item(block): view.rows.stored_bytes.item(block) for block in part.blocks}
    first_row = view.edges.item(part.blocks[0])
    for rows in view.read([(block, None) for block in part.blocks], schema.names):
        yield rows, name, first_row, sizes.get(first_row, 0)
        first_row += len(rows)
