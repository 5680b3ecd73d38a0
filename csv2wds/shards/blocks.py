"""A block's rows to bytes and back, in both layouts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from csv2wds.arrays import text_bytes
from csv2wds.shards import tar
from csv2wds.shards.floats import float_matrix, float_run, worth_compressing
from csv2wds.shards.text import json_lines
from csv2wds.shards.types import is_text

_SHORT = 100  # bytes a value: longer text seldom repeats


class Encoded(NamedTuple):
    """A block as it stands in a tar. The index points at `members[start : start + length]`."""

    members: bytes
    start: int
    length: int
    checksum: int


def checksum(data: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(data)


class Encoder:
    def __init__(self, layout: str, schema: pa.Schema, key_prefix: str = "") -> None:
        self._layout, self._key_prefix = layout, key_prefix
        self._text = [index for index, kind in enumerate(schema.types) if is_text(kind)]
        self._floats = [index for index, kind in enumerate(schema.types) if pa.types.is_floating(kind)]
        self._parquet = {floats_too: _parquet_settings(schema, floats_too) for floats_too in (False, True)}

    def dictionaries(self, batch: pa.RecordBatch) -> dict[int, pa.DictionaryArray]:
        """Short text as dictionaries, by its column's place. One hashing then serves Parquet and the statistics."""
        columns = ((index, batch.column(index)) for index in self._text)
        return {index: text.dictionary_encode() for index, text in columns if text_bytes(text) < _SHORT * len(batch)}

    def encode(self, batch: pa.RecordBatch, dictionaries: Mapping[int, pa.DictionaryArray], first_row: int) -> Encoded:
        """It takes a batch, not a table, because Parquet's bytes depend on where a table's chunks end."""
        if self._layout == "rows":
            lines = json_lines(batch).cast(pa.binary()).to_pylist()
            run = tar.members(self._key_prefix, first_row, "json", lines)
            return Encoded(run, 0, len(run), checksum(run))
        repeating = {index: coded for index, coded in dictionaries.items() if 4 * len(coded.dictionary) <= len(batch)}
        names, settings = batch.schema.names, self._parquet[worth_compressing(batch, self._floats)]
        # A stored schema would say "dictionary", and so give other readers a type that varies by block.
        if repeating and not settings["store_schema"]:
            batch = pa.RecordBatch.from_arrays([repeating.get(*each) for each in enumerate(batch.columns)], names=names)
        sink, coded_names = pa.BufferOutputStream(), [names[index] for index in repeating]
        with pq.ParquetWriter(sink, batch.schema, use_dictionary=coded_names, **settings) as writer:
            writer.write_batch(batch, row_group_size=len(batch))
        content = memoryview(sink.getvalue())
        member = tar.members(self._key_prefix, first_row, "parquet", [content])
        return Encoded(member, tar.RECORD, len(content), checksum(content))


def _parquet_settings(schema: pa.Schema, compress_floats: bool) -> dict[str, Any]:
    """Packed differences make integers about as small as a dictionary with zstd does, in half the time both ways.

    The rest takes LZ4, which decodes twice as fast as zstd. Timestamps are too coarse for differences to pack well.
    """
    whole = {field.name for field in schema if pa.types.is_integer(field.type) or pa.types.is_date(field.type)}
    floats = set() if compress_floats else {field.name for field in schema if pa.types.is_floating(field.type)}
    # Among many floats, packing a few integers would save nothing, and make each block's footer differ.
    packed = whole if 32 * len(whole) > len(floats) else set()
    raw = whole | floats
    return {
        "column_encoding": dict.fromkeys(packed, "DELTA_BINARY_PACKED"),
        "compression": {name: "none" if name in raw else "lz4" for name in schema.names},
        "write_statistics": False,
        "write_batch_size": 1 << 16,
        # Parquet's own types carry all of ours, but for the name of a time zone.
        "store_schema": any(getattr(field.type, "tz", None) not in (None, "UTC") for field in schema),
    }


class Decoded(NamedTuple):
    columns: pa.RecordBatch
    matrices: dict[int, NDArray[Any]]  # Those that could be read where they lie. `columns` may lack theirs.


class Decoder:
    """Decodes the chosen columns only. Two hints make that quicker, where a block allows.

    Text columns among `coded` may come as dictionaries. Each list of names in `matrices` may come as one matrix.
    """

    def __init__(
        self,
        layout: str,
        schema: pa.Schema,
        names: Sequence[str],
        coded: Sequence[str] = (),
        matrices: Mapping[int, Sequence[str]] | None = None,
    ) -> None:
        self._layout = layout
        self._indices = [schema.get_field_index(name) for name in names]
        self._coded = [schema.get_field_index(name) for name in coded if is_text(schema.field(name).type)]
        self._runs = {key: run for key, each in (matrices or {}).items() if (run := float_run(schema, each))}
        self._others = [index for index in self._indices if not any(index in run[1:] for run in self._runs.values())]
        # Blocks of uncompressed numbers all end alike, and parsing that is half the time of a wide one.
        self._last_footer: tuple[bytes, pq.FileMetaData | None] = b"", None
        self.schema = pa.schema([schema.field(index) for index in self._indices])

    def decode(self, data: bytes | memoryview) -> Decoded:
        if self._layout == "rows":
            return Decoded(contiguous(self._from_json(tar.joined_text(data))), {})
        reader = pq.ParquetReader()  # `ParquetFile` would take a dot in a name for a nested column.
        footer = _footer(data) if self._runs else None
        last, parsed = self._last_footer
        reader.open(
            pa.BufferReader(data),
            read_dictionary=self._coded,
            metadata=parsed if footer == last else None,
            pre_buffer=False,
        )
        if footer:
            self._last_footer = footer, reader.metadata
            block, matrices = contiguous(reader.read_all(column_indices=self._others, use_threads=False)), {}
            for key, run in self._runs.items():
                first = block.column(self._others.index(run[0]))
                if (matrix := float_matrix(data, reader.metadata, run, first)) is not None:
                    matrices[key] = matrix
            if len(matrices) == len(self._runs):
                return Decoded(block, matrices)
        return Decoded(contiguous(reader.read_all(column_indices=self._indices, use_threads=False)), {})

    def _from_json(self, lines: bytes) -> pa.Table:
        as_written = [
            field.with_type(pa.string()) if pa.types.is_temporal(field.type) else field for field in self.schema
        ]
        table = pa.json.read_json(
            pa.BufferReader(lines),
            pa.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
            pa.json.ParseOptions(explicit_schema=pa.schema(as_written), unexpected_field_behavior="ignore"),
        )
        return table.cast(self.schema)


def _footer(file: bytes | memoryview) -> bytes:
    """A Parquet file ends in its footer, the footer's length, and four letters."""
    return bytes(file[-8 - int.from_bytes(file[-8:-4], "little") :])


def contiguous(table: pa.Table) -> pa.RecordBatch:
    """A table's rows as one batch, copied only if they are in several chunks."""
    batches = [batch for batch in table.to_batches() if len(batch)]
    if len(batches) == 1:
        return batches[0]
    return pa.concat_batches(batches) if batches else pa.RecordBatch.from_pylist([], schema=table.schema)
