"""The loops that turn the rows of one block into bytes: a Parquet file, or lines of JSON."""

import json
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from csv2wds import kernels
from csv2wds.arrays import contiguous, from_numpy, numbers, only, scalar, text_bytes, whole
from csv2wds.kernels.count import Tally, can_compile
from csv2wds.kernels.summarize import Summary, summarize
from csv2wds.kernels.tables import BlockRows
from csv2wds.types import ListType, column_type, column_types

RECORD = 512  # A tar header takes one record, and contents are padded to whole ones.

_PROBED_COLUMNS, _PROBED_ROWS = 16, 1024
# Text is stored with a dictionary if it is shorter than this on average, and each value occurs at least this often.
_LONG_TEXT_BYTES, _LEAST_REPEATS = 100, 4
_LETTERS = {"delta": "d", "plain": "p", "lz4": "z", "dictionary": "y"}
_NO_ROW_GROUPS = b"\x16\x00\x19\x0c"  # In the footer of an empty file: its count of rows, and its list of groups.


class EncodedBlock(NamedTuple):
    member: memoryview  # ready to become a tar member: one blank record, the file, and zeros as padding
    size: int  # of the file
    summary: Summary


class ParquetEncoder:
    """Writes blocks of one schema as Parquet files of one row group. Threads can share it."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema, encodings = schema, [kind.scalar.encoding for kind in column_types(schema)]
        plain = [index for index, encoding in enumerate(encodings) if encoding == "plain"]
        self._probed = plain[:: len(plain) // _PROBED_COLUMNS + 1]
        self._storage = {compress: _storage(encodings, compress) for compress in (False, True)}
        # Parquet's own types can express all of ours, except for the name of a time zone.
        zones = (getattr(kind.scalar.arrow, "tz", None) for kind in column_types(schema))
        self._store_schema = any(zone not in (None, "UTC") for zone in zones)
        self._lists = {at: kind for at, kind in enumerate(column_types(schema)) if isinstance(kind, ListType)}
        self._paths = [name + ".list.element" * (at in self._lists) for at, name in enumerate(schema.names)]
        # The kernel writes lists of integers and floats, which it takes for columns of their items.
        flat = [self._lists[at].item.arrow if self._is_of_numbers(at) else each for at, each in enumerate(schema.types)]
        compiles = can_compile(pa.schema(zip(schema.names, flat, strict=True)))
        self._layout = self._compiled_layout() if compiles else None

    def _is_of_numbers(self, index: int) -> bool:
        return index in self._lists and self._lists[index].item.family == "number"

    def encode(self, blocks: Sequence[BlockRows], tally: Tally, *, count: bool = True) -> list[EncodedBlock]:
        """Return each block's file, and what `summarize` returns. The kernel takes them all in one call."""
        if self._layout and _kernel_writes_as_pyarrow():
            return self._encode_compiled(blocks, tally, count)
        tables = map(BlockRows.to_arrow, blocks)
        return [EncodedBlock(*self._encode_portably(each), summarize(each, tally, count=count)) for each in tables]

    def _encode_compiled(self, blocks: Sequence[BlockRows], tally: Tally, count: bool) -> list[EncodedBlock]:
        spans, counts, encoded = [rows.compiled() for rows in blocks], tally.compiled if count else None, []
        made = kernels.native.encode_blocks(spans, self._layout, counts, 0)
        for rows, (member, size, statistics) in zip(blocks, made, strict=True):
            summary = Summary(rows.count, statistics)
            if self._lists:
                table = rows.to_arrow()
                for index, kind in self._lists.items():
                    summary.count_lists(index, table.column(index), kind)
            if member is None:
                member, size = self._encode_portably(rows.to_arrow())
            encoded.append(EncodedBlock(member, size, summary))
        return encoded

    def _encode_portably(self, table: pa.Table) -> tuple[memoryview, int]:
        rows = contiguous(table)  # The bytes would depend on where the table's chunks end.
        storage = dict(zip(self._paths, self._storage[_lz4_halves(table.select(self._probed))], strict=True))
        columns, repeating = rows.columns, []
        for index, (path, letter) in enumerate(storage.items()):
            values = columns[index]
            if kind := self._lists.get(index):
                columns[index], values = kind.without_length(values), values.flatten()
            if letter == _LETTERS["dictionary"] and text_bytes(values) < _LONG_TEXT_BYTES * len(values):
                encoded = values.dictionary_encode()
                if _LEAST_REPEATS * len(encoded.dictionary) <= len(values):
                    repeating.append(path)
                    # A stored schema would say "dictionary", and so give readers a type that varies with the block.
                    columns[index] = columns[index] if self._store_schema or kind else encoded
        settings: dict[str, Any] = {
            "use_dictionary": repeating,
            "column_encoding": {name: "DELTA_BINARY_PACKED" for name in storage if storage[name] == _LETTERS["delta"]},
            "compression": {name: "none" if letter in "dp" else "lz4" for name, letter in storage.items()},
            "write_statistics": False,
            "write_batch_size": 1 << 16,
            "store_schema": self._store_schema,
        }
        if self._lists or (repeating and not self._store_schema):
            rows = pa.RecordBatch.from_arrays(columns, names=self._schema.names)
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, rows.schema, **settings) as writer:
            writer.write_batch(rows, row_group_size=len(rows))
        file = sink.getvalue()
        return memoryview(bytearray().join([bytes(RECORD), file, bytes(-len(file) % RECORD)])), len(file)

    def _compiled_layout(self) -> "kernels.native.FileLayout":
        """Before and after its rows, each footer has pyarrow's account of the schema and of itself."""
        sink, schema = pa.BufferOutputStream(), self._schema
        for index, kind in self._lists.items():
            schema = schema.set(index, pa.field(schema[index].name, pa.list_(kind.item.arrow)))
        pq.ParquetWriter(sink, schema, store_schema=self._store_schema).close()
        head, _, tail = bytes(sink.getvalue())[4:-8].rpartition(_NO_ROW_GROUPS)
        return kernels.native.FileLayout(self._storage[False], self._storage[True], self._probed, head, tail)


def _storage(encodings: list[Any], compress_plain: bool) -> str:
    """Turn each column's `ColumnType.encoding` into the letter for how a block stores it.

    Delta packing makes integers about as small as a dictionary with zstd does, and takes half the time to write and
    to read. What is compressed uses LZ4, which decodes twice as fast as zstd.
    """
    if compress_plain:
        instead = {"plain": "lz4"}
    else:  # Among many floats, packing a few integers would save nothing, and would make each block's footer differ.
        instead = {} if 32 * encodings.count("delta") > encodings.count("plain") else {"delta": "plain"}
    return "".join(_LETTERS[instead.get(encoding, encoding)] for encoding in encodings)


def _lz4_halves(floats: pa.Table) -> bool:
    """Test whether LZ4 halves the first values of these columns. It is too slow on floats for a smaller gain."""
    columns = (pc.list_flatten(column) if column.type.num_fields else column for column in floats.columns)
    probes = [numbers(whole(values[:_PROBED_ROWS]).drop_null()).tobytes() for values in columns]
    return 2 * sum(len(pa.compress(probe, "lz4_raw")) for probe in probes) < sum(map(len, probes))


@cache
def _kernel_writes_as_pyarrow() -> bool:
    """Return whether the kernel's bytes are those of the pyarrow that is installed, on a block with each kind of page.

    A dataset's fingerprint must not depend on the kernels, and the details of pyarrow's files change between versions.
    """
    row = np.arange(1200)
    integers = only(from_numpy(row * row % 1009), row % 300 > 19)
    text = integers.cast(pa.string())
    few, long = from_numpy(row // 20 % (row % 3 + 2)).cast(text.type), pc.binary_join_element_wise(*[text] * 20, text)
    narrow, flags, times = integers.cast(pa.int16()), from_numpy(row % 50 < 19), integers.view(pa.timestamp("us"))
    noise = from_numpy(np.sin(np.maximum(row, 10)), times.type)  # which LZ4 shrinks by less than 1%
    columns = [integers, narrow, from_numpy(row / 7), flags, times, noise, text, few, long, pa.nulls(1200, text.type)]
    lists = pa.ListArray.from_arrays(from_numpy(np.arange(1201, dtype=np.int32) // 3 * 3), integers, mask=flags)
    table = pa.Table.from_arrays([*columns, lists], names=list("abcdefghijk"))
    encoder = ParquetEncoder(table.schema)
    rows = BlockRows.of(table).compiled()
    ((member, size, _),) = kernels.native.encode_blocks([rows], encoder._layout, None, 0)
    return (member, size) == encoder._encode_portably(table)


def encode_json_lines(record_batch: pa.RecordBatch) -> pa.Array:
    """Return a string for each row: a JSON object and a newline."""
    parts: list[pa.Array | pa.Scalar] = []
    for name, column in zip(record_batch.schema.names, record_batch.columns, strict=True):
        key = ("," if parts else "{") + json.dumps(name, ensure_ascii=False) + ":"
        parts += [scalar(key), column_type(column.type).format_json(column)]
    return pc.binary_join_element_wise(
        *parts, scalar("}\n"), scalar(""), null_handling="replace", null_replacement="null"
    )
