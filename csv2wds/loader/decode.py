"""The decode stage: from a block's bytes to its samples in a shuffle buffer."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from csv2wds.arrays import Ints
from csv2wds.dataset.views import Rows
from csv2wds.features.batch_builder import ROW, SOURCE, BatchBuilder
from csv2wds.kernels.decode import BlockWriter, ListReader, TextReader
from csv2wds.kernels.lists import take_lists
from csv2wds.kernels.samples import Array
from csv2wds.loader.select import Samples
from csv2wds.loader.shuffle import ShuffleBuffer
from csv2wds.plan.order import BlockPart
from csv2wds.shards.decode import Decoder
from csv2wds.shards.reader import BlockReader, Data
from csv2wds.shards.stored import StoredDataset


class ViewDecoder:
    """Decodes the rows of source number `source`. Threads may share it."""

    def __init__(self, rows: Rows, source: int, builder: BatchBuilder) -> None:
        self._decoders, first_row = [], 0
        for part in rows.parts:
            self._decoders.append(SampleDecoder(part.stored, first_row, source, builder))
            first_row += part.stored.manifest.rows

    def write(
        self,
        readers: Sequence[BlockReader],
        rows: Rows,
        part: BlockPart,
        data: Data,
        buffer: ShuffleBuffer,
        first: int,
        destinations: Ints | None,
    ) -> None:
        """Write a part of a block of `rows`, given its bytes and a reader for each dataset under `rows`.

        The rest is as for `ShuffleBuffer.write`.
        """
        dataset, block = rows.locate(part.block)
        kept, size = rows.parts[dataset].rows(block), part.stop - part.start
        count = rows.parts[dataset].stored.index.rows.item(block) if kept is None else len(kept)
        chosen: slice | Ints | None = part.samples(count) if kept is None else kept[part.samples(count)]
        if kept is None and part.seed is None and size == count:
            chosen = None
        self._decoders[dataset].write(readers[dataset], block, chosen, size, data, buffer, first, destinations)


class SampleDecoder:
    """Decodes the columns that `builder` needs from one dataset, whose rows are numbered from `first_row`.

    The compiled kernels do what they can. pyarrow decodes the columns that are left.
    """

    def __init__(self, dataset: StoredDataset, first_row: int, source: int, builder: BatchBuilder) -> None:
        self._first_row, self._source, self._metadata = first_row, source, builder.metadata
        manifest, self._index, names = dataset.manifest, dataset.index, builder.schema.names
        # With more distinct values, a block tends to have no dictionary, and making one costs more than it saves.
        few = self._index.rows[0] // 3
        repeating = {column.name for column in manifest.columns if 0 < (column.distinct or 0) <= few}
        files = {name for name in builder.in_place if builder.schema.field(name).type == pa.binary()}
        dictionaries = sorted(repeating.intersection(builder.only_looked_up) | files)
        self._all_columns = Decoder(manifest.layout, manifest.schema, names, dictionaries)
        specs, list_specs = (builder.specs, builder.list_specs) if manifest.layout == "blocks" else ([], [])
        self._kernel = BlockWriter(specs, manifest.schema, builder.schema)
        self._list_kernel = ListReader(list_specs, manifest.schema, builder.schema)
        left = builder.columns_left(self._kernel.taken, self._list_kernel.taken)
        self._columns_left = Decoder(manifest.layout, manifest.schema, left, dictionaries) if left else None
        only_text = manifest.layout == "blocks" and left and set(left) <= set(builder.in_place)
        self._text_kernel = TextReader(left if only_text else [], manifest.schema, builder.schema)

    def write(
        self,
        reader: BlockReader,
        block: int,
        rows: slice | Ints | None,
        size: int,
        data: Data,
        buffer: ShuffleBuffer,
        first: int,
        destinations: Ints | None,
    ) -> None:
        """Write these `size` rows of a block, or with None all of them."""
        count, chosen, is_whole = self._index.rows.item(block), slice(None) if rows is None else rows, rows is None
        places = np.arange(first, first + size) if destinations is None else destinations[first : first + size]
        if not is_whole:
            of_chosen, places = places, np.full(count, -1)
            places[chosen] = of_chosen
        lists = None
        if self._kernel.write(data, buffer.dense, places):
            lists = self._list_kernel.read(data, count, self._index.decoded.item(block))
        if lists is None:
            samples = Samples(reader.decode(block, data, self._all_columns), self._metadata_of(block))
            buffer.write(samples if is_whole else samples.take(chosen), first, destinations)
            return
        if lists:
            own = lists if is_whole else {at: take_lists(each, np.arange(count)[chosen]) for at, each in lists.items()}
            buffer.write_lists(own, first, first + size, places[chosen])
        texts = self._text_kernel.read(data, count, self._index.decoded.item(block), buffer.empty)
        if self._columns_left and not texts:
            samples = Samples(reader.decode(block, data, self._columns_left), self._metadata_of(block))
            buffer.write(samples if is_whole else samples.take(chosen), first, destinations, self._kernel.taken, lists)
            return
        if texts and buffer.text:
            buffer.text.write(texts, places)
        metadata = self._metadata_of(block).items()
        buffer.write_metadata({name: values[chosen] for name, values in metadata}, places[chosen])

    def _metadata_of(self, block: int) -> dict[str, Array]:
        metadata = {}
        if ROW in self._metadata:
            metadata[ROW] = np.arange(*self._index.starts[block : block + 2] + self._first_row)
        if SOURCE in self._metadata:
            metadata[SOURCE] = np.full(self._index.rows[block], self._source)
        return metadata
