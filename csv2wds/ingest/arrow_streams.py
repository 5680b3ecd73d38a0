"""Reads tables of other libraries, such as Polars and DuckDB, through Arrow's stream interface."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from csv2wds.errors import Error, escape


def is_arrow_stream(source: object) -> bool:
    """Tell whether this exports a table. A single column, such as a Series of paths, has the interface too."""
    kind = type(source)
    return hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "dtype") and kind is not pa.ChunkedArray


def read_arrow_stream(source: Any, label: str) -> Iterator[pa.Table]:
    """Yield a stream's rows a batch at a time, after an empty table that has its columns. Errors call it `label`."""
    try:
        reader = source if isinstance(source, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(source)
        schema = pa.schema([field.with_type(_decodable(field.type)) for field in reader.schema])
        yield pa.Table.from_batches([], schema)
        for batch in reader:
            yield pa.Table.from_batches([batch if schema == reader.schema else batch.cast(schema)])
    except (pa.ArrowException, OSError) as error:
        raise Error(f"{label} could not be read: {escape(str(error), 300)}") from error


def _decodable(arrow: pa.DataType) -> pa.DataType:
    """Polars gives categories as a dictionary of string views, which Arrow cannot decode."""
    if pa.types.is_dictionary(arrow) and pa.types.is_string_view(arrow.value_type):
        return pa.dictionary(arrow.index_type, pa.large_string())
    return arrow
