"""A digest of rows, which does not depend on how they are divided into tables."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import xxhash

from csv2wds import arrays
from csv2wds.types import BYTES, column_types


class OtherRows(Exception):
    """The shards that an earlier run left do not hold the rows that this run reads."""


class RowDigest:
    def __init__(self, schema: pa.Schema) -> None:
        self._types = column_types(schema)
        self._hashes = [(xxhash.xxh3_128(), xxhash.xxh3_128()) for _ in self._types]  # of the lengths, and the values

    def add(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Columns after those of the schema are ignored."""
        for rows in filter(len, batches):
            for kind, column, (lengths, contents) in zip(self._types, rows.columns, self._hashes, strict=False):
                values = column if kind is BYTES else kind.format(column)
                values = values.fill_null(b"" if kind is BYTES else "") if values.null_count else values
                offsets = arrays.text_offsets(values)
                lengths.update(np.where(arrays.present(column), np.diff(offsets), np.int32(-1)).data)
                contents.update(arrays.text_data(values)[offsets[0] : offsets[-1]])

    def value(self) -> str:
        return xxhash.xxh3_128_hexdigest(b"".join(each.digest() for pair in self._hashes for each in pair))
