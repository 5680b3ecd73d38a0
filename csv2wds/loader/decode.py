"""The decode stage: from a block's bytes to its samples in a shuffle buffer."""

import numpy as np

from csv2wds.arrays import Ints
from csv2wds.errors import Error
from csv2wds.features.batch_builder import ROW, SOURCE, BatchBuilder
from csv2wds.kernels.decode import BlockWriter, ListReader
from csv2wds.kernels.lists import take_lists
from csv2wds.kernels.samples import Array
from csv2wds.loader.select import Samples, Selection
from csv2wds.loader.shuffle import ShuffleBuffer
from csv2wds.plan.order import BlockPart
from csv2wds.shards.decode import Decoder
from csv2wds.shards.reader import BlockReader, Data


class SampleDecoder:
    """Decodes the columns that `builder` and `selection` need, from source number `source`. Threads may share it.

    The compiled kernel writes what it can of the dense arrays and the lists. pyarrow decodes the columns that are left.
    """

    def __init__(self, selection: Selection, source: int, builder: BatchBuilder, reader: BlockReader) -> None:
        self._selection, self._source, self._metadata, self._reader = selection, source, builder.metadata, reader
        manifest, self._index, names = selection.dataset.manifest, selection.dataset.index, builder.schema.names
        self._only_for_picking = [name for name in selection.columns if name not in names]
        # With more distinct values, a block tends to have no dictionary, and making one costs more than it saves.
        few = self._index.rows[0] // 3
        repeating = {column.name for column in manifest.columns if 0 < (column.distinct or 0) <= few}
        dictionaries = sorted(
            {*repeating.intersection(builder.only_looked_up), *builder.in_place}.difference(selection.columns)
        )
        self._all_columns = Decoder(manifest.layout, manifest.schema, names + self._only_for_picking, dictionaries)
        specs, list_specs = (builder.specs, builder.list_specs) if manifest.layout == "blocks" else ([], [])
        self._kernel = BlockWriter(specs, manifest.schema, builder.schema)
        self._list_kernel = ListReader(list_specs, manifest.schema, builder.schema)
        left = builder.columns_left(self._kernel.taken, self._list_kernel.taken)
        self._columns_left = Decoder(manifest.layout, manifest.schema, left, dictionaries) if left else None

    def write(self, part: BlockPart, data: Data, buffer: ShuffleBuffer, first: int, destinations: Ints | None) -> None:
        """Write the samples of a part, given the bytes of its block. The rest is as for `ShuffleBuffer.write`."""
        count, size = int(self._selection.counts[part.block]), part.stop - part.start
        chosen, is_whole = part.samples(count), part.seed is None and size == count
        places = np.arange(first, first + size) if destinations is None else destinations[first : first + size]
        if not is_whole:
            of_chosen, places = places, np.full(count, -1)
            places[chosen] = of_chosen
        lists = None
        if self._selection.takes_all_rows(part.block) and self._kernel.write(data, buffer.dense, places):
            lists = self._list_kernel.read(data, count, self._index.decoded.item(part.block))
        if lists is None:
            samples = self._pick(part.block, data)
            buffer.write(samples if is_whole else samples.take(chosen), first, destinations)
            return
        if lists:
            own = lists if is_whole else {at: take_lists(each, np.arange(count)[chosen]) for at, each in lists.items()}
            buffer.write_lists(own, first, first + size, places[chosen])
        if self._columns_left:
            samples = self._rows(part.block, data, self._columns_left)
            buffer.write(samples if is_whole else samples.take(chosen), first, destinations, self._kernel.taken, lists)
        else:
            metadata = self._metadata_of(part.block).items()
            buffer.write_metadata({name: values[chosen] for name, values in metadata}, places[chosen])

    def _pick(self, block: int, data: Data) -> Samples:
        def read(wanted: int) -> Samples:
            return self._rows(wanted, data if wanted == block else self._reader.fetch([wanted])[0], self._all_columns)

        samples = self._selection.pick(block, read)
        if (count := len(samples.columns)) != (planned := self._selection.counts[block]):
            raise Error(f"Block {block} gave {count:,} samples, but the epoch was planned for {planned:,}.")
        if self._only_for_picking:
            return samples._replace(columns=samples.columns.drop_columns(self._only_for_picking))
        return samples

    def _rows(self, block: int, data: Data, decoder: Decoder) -> Samples:
        return Samples(self._reader.decode(block, data, decoder), self._metadata_of(block))

    def _metadata_of(self, block: int) -> dict[str, Array]:
        metadata = {}
        if ROW in self._metadata:
            metadata[ROW] = np.arange(*self._index.starts[block : block + 2])
        if SOURCE in self._metadata:
            metadata[SOURCE] = np.full(self._index.rows[block], self._source)
        return metadata
