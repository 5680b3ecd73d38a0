"""Turning a block's bytes into columns, in every layout."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
from numpy.typing import NDArray

from csv2wds import arrays
from csv2wds.kernels.decode import read_parquet
from csv2wds.shards.options import TARS
from csv2wds.shards.samples import (
    JSON,
    KEY,
    TYPED_MEMBERS,
    BlockMembers,
    column_of_field,
    contents,
    field_of_column,
    json_column,
    key_text,
    member_value,
)
from csv2wds.types import BYTES, ListType, column_type, column_types


class Decoder:
    """Decodes only the columns in `names`.

    Text and bytes among `coded` may come as dictionaries. Those of bytes are no copy, but point into the block.
    """

    def __init__(self, layout: str, schema: pa.Schema, names: Sequence[str], coded: Sequence[str] = ()) -> None:
        dictionaries = [name for name in coded if column_type(schema.field(name).type).encoding == "dictionary"]
        self._layout, self._wanted, self._coded = layout, list(map(schema.get_field_index, names)), set(coded)
        self._dictionaries = list(map(schema.get_field_index, dictionaries))
        self.schema = pa.schema(map(schema.field, self._wanted))
        self._types = column_types(self.schema)
        self._lists = {at: kind for at, kind in enumerate(self._types) if isinstance(kind, ListType)}
        # The columns that are members for certain, since a JSON field has had to give up their name.
        self._members = {name for name in TYPED_MEMBERS if column_of_field(name, [name]) in schema.names}
        if layout == "rows":
            # In place of bytes, a row's JSON has the extension of their member, which is text as Base64 would be.
            written = pa.schema(zip(self.schema.names, (kind.json_type for kind in self._types), strict=True))
            self._json_options = pa.json.ParseOptions(explicit_schema=written, unexpected_field_behavior="ignore")

    def decode(self, data: bytes | memoryview) -> pa.RecordBatch:
        if self._layout == "rows":
            return self._read_rows(memoryview(data))
        if self._layout == TARS:
            return self._read_samples(memoryview(data))
        rows = read_parquet(data, self._wanted, self._dictionaries)
        for at, kind in self._lists.items():  # Parquet does not know a vector's length.
            rows = rows.set_column(at, self.schema[at], kind.adopt(rows.column(at)))
        return rows

    def _read_rows(self, block: memoryview) -> pa.RecordBatch:
        members = BlockMembers.of(block)
        rows = self._read_json(b"".join(filter(None, contents(block, members.edges_of(JSON)))))
        for at, kind in enumerate(self._types):
            if kind is BYTES:
                name, edges = self.schema[at].name, _edges_of_each(members, rows.column(at).to_pylist())
                rows = rows.set_column(at, name, self._bytes(name, block, edges))
            elif kind.arrow != kind.json_type:
                rows = rows.set_column(at, self.schema[at], kind.from_json(rows.column(at)))
        return rows

    def _read_json(self, lines: bytes) -> pa.RecordBatch:
        if b"Infinity" in lines:  # JSON has no such number, and not every version of Arrow's reader takes it.
            return pa.RecordBatch.from_pylist(
                list(map(json.loads, lines.splitlines())), self._json_options.explicit_schema
            )
        options = pa.json.ReadOptions(use_threads=False, block_size=len(lines) + 1)
        return arrays.contiguous(pa.json.read_json(pa.BufferReader(lines), options, self._json_options))

    def _read_samples(self, block: memoryview) -> pa.RecordBatch:
        members, objects, columns = BlockMembers.of(block), None, []
        for name, kind in zip(self.schema.names, self._types, strict=True):
            if kind is BYTES:
                columns.append(self._bytes(name, block, members.edges_of(name)))
            elif name == KEY:
                columns.append(json_column(list(map(key_text, members.keys)), kind))
            elif name in self._members or (name in TYPED_MEMBERS and name in members.edges):
                columns.append(json_column(_values(name, block, members), kind))
            else:
                objects, key = objects or _values(JSON, block, members), field_of_column(name)
                columns.append(json_column([each.get(key) if each else None for each in objects], kind))
        if not columns:
            return pa.RecordBatch.from_arrays([pa.nulls(members.size)], ["rows"]).select([])
        return pa.RecordBatch.from_arrays(columns, self.schema.names)

    def _bytes(self, name: str, block: memoryview, edges: NDArray[np.int32]) -> pa.Array:
        if name not in self._coded:
            return BYTES.of(contents(block, edges))
        # Every other value of the dictionary is a member, and those between them are the headers and other members.
        buffers = [None, pa.py_buffer(np.maximum.accumulate(edges)), pa.py_buffer(block)]
        pieces = pa.Array.from_buffers(BYTES.arrow, len(edges) - 1, buffers)
        indices = arrays.only(arrays.from_numpy(np.arange(0, len(edges), 2, dtype=np.int32)), edges[::2] > 0)
        return pa.DictionaryArray.from_arrays(indices, pieces, safe=False)


def _edges_of_each(members: BlockMembers, extensions: Sequence[str | None]) -> NDArray[np.int32]:
    """Return the edges of one member of each sample, given the extension of each."""
    edges, distinct = np.zeros(2 * members.size, np.int32), set(extensions)
    for extension in filter(None, distinct) if len(extensions) == members.size else ():
        own = members.edges_of(extension)
        edges = own if len(distinct) == 1 else edges + own * np.repeat([each == extension for each in extensions], 2)
    if np.count_nonzero(edges) != 2 * (len(extensions) - extensions.count(None)):
        raise ValueError("its members are not those that its rows name")
    return edges


def _values(extension: str, block: memoryview, members: BlockMembers) -> list[Any]:
    found = contents(block, members.edges_of(extension))
    return [None if content is None else member_value(extension, content) for content in found]
