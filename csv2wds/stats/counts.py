"""The limits on value counts, and the values file that stores the counts."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from csv2wds.arrays import from_numpy, strings, text_bytes
from csv2wds.kernels.count import Limits, ValueCounts
from csv2wds.types import column_type, column_types

# The limits for one column, and for all columns of a dataset together.
MOST_VALUES, _MOST_VALUES_IN_ALL = 100_000, 4_000_000
_MOST_BYTES, _MOST_BYTES_IN_ALL = 8 << 20, 64 << 20
_LONG_TEXT_BYTES, _ALWAYS_STORED_BYTES = 64, 512 << 10


def column_limits(schema: pa.Schema) -> Limits:
    """Return the limits for each column whose type has counts. These columns share the dataset's limits."""
    counted = [kind.scalar for kind in column_types(schema) if kind.scalar.has_counts]
    variable_size = sum(kind.has_variable_size for kind in counted)
    values = min(MOST_VALUES, _MOST_VALUES_IN_ALL // max(1, len(counted)))
    return Limits(values, min(_MOST_BYTES, _MOST_BYTES_IN_ALL // max(1, variable_size)))


def are_worth_storing(counts: ValueCounts) -> bool:
    """Return False for long texts that seldom repeat. They are no categories, and their counts would be a copy."""
    size = text_bytes(counts.values) if column_type(counts.values.type).family == "text" else 0
    return size <= max(_ALWAYS_STORED_BYTES, _LONG_TEXT_BYTES * len(counts.counts)) or bool(counts.counts.mean() >= 2)


# What the values file holds: for each counted column, one generation of counts for the first conversion and one for
# each append. Keeping them apart lets old categories keep their codes after an append, whatever `min_count` is.
History = Mapping[str, Sequence[ValueCounts]]


def history_to_parquet(stored_counts: History) -> bytes:
    """Return the bytes of the values file. It has a row for each column, generation and value, in that order."""
    tables = []
    for name, generations in stored_counts.items():
        for generation, (values, counts) in enumerate(map(ValueCounts.sorted, generations)):
            columns = {
                "column": pa.repeat(strings([name])[0], len(counts)),
                "generation": from_numpy(np.full(len(counts), generation, np.int32)),
                "value": column_type(values.type).format(values),
                "count": from_numpy(counts),
            }
            tables.append(pa.table(columns))
    sink = pa.BufferOutputStream()
    table = pa.concat_tables(tables).combine_chunks()
    pq.write_table(table, sink, compression="zstd", use_dictionary=["column", "generation"], store_schema=False)
    return bytes(sink.getvalue())


def history_from_parquet(data: bytes, types: Mapping[str, pa.DataType]) -> History:
    """Read the values file, given the types of the counted columns. One with no values gets one empty generation."""
    table = pq.ParquetFile(pa.BufferReader(data), read_dictionary=["column"]).read(use_threads=False).combine_chunks()
    table.validate(full=True)
    found: dict[str, list[ValueCounts]] = {name: [] for name in types}
    if len(table):
        names, generations, texts, counts = (column.chunk(0) for column in table.columns)
        changes = np.diff(names.indices.to_numpy()) | np.diff(generations.to_numpy())
        for start, stop in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(table)]):
            name, text = names[start].as_py(), texts[start:stop]
            values = column_type(types[name]).read_back(text)
            found[name].append(ValueCounts(values, counts[start:stop].to_numpy()))
    return {name: found[name] or [ValueCounts.empty(arrow)] for name, arrow in types.items()}
