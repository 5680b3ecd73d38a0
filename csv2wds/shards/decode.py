"""Turning a block's bytes into columns, in both layouts."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.json

from csv2wds.arrays import contiguous
from csv2wds.kernels.decode import read_parquet
from csv2wds.shards import tar
from csv2wds.types import ListType, column_type, column_types


class Decoder:
    """Decodes only the columns in `names`. Text columns among `coded` may come as dictionaries."""

    def __init__(self, layout: str, schema: pa.Schema, names: Sequence[str], coded: Sequence[str] = ()) -> None:
        dictionaries = [name for name in coded if column_type(schema.field(name).type).encoding == "dictionary"]
        self._layout, self._wanted = layout, list(map(schema.get_field_index, names))
        self._dictionaries = list(map(schema.get_field_index, dictionaries))
        self.schema = pa.schema(map(schema.field, self._wanted))
        self._lists = {at: kind for at, kind in enumerate(column_types(self.schema)) if isinstance(kind, ListType)}

    def decode(self, data: bytes | memoryview) -> pa.RecordBatch:
        if self._layout == "rows":
            return self._read_json(tar.joined_text(data))
        rows = read_parquet(data, self._wanted, self._dictionaries)
        for at, kind in self._lists.items():  # Parquet does not know a vector's length.
            rows = rows.set_column(at, self.schema[at], kind.adopt(rows.column(at)))
        return rows

    def _read_json(self, lines: bytes) -> pa.RecordBatch:
        types = column_types(self.schema)
        in_json = [each.json_type for each in types]
        written = pa.schema(zip(self.schema.names, in_json, strict=True))
        table = pa.json.read_json(
            pa.BufferReader(lines),
            pa.json.ReadOptions(use_threads=False, block_size=len(lines) + 1),
            pa.json.ParseOptions(explicit_schema=written, unexpected_field_behavior="ignore"),
        )
        rows = contiguous(table)
        for at, each in enumerate(types):
            if each.arrow != in_json[at]:
                rows = rows.set_column(at, self.schema[at], each.from_json(rows.column(at)))
        return rows
