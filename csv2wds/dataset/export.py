"""Writes all rows of a dataset as one CSV, JSON Lines or Parquet file."""

import functools
from collections.abc import Callable
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from csv2wds.arrays import text_offsets
from csv2wds.dataset.views import View
from csv2wds.kernels.encode import encode_json_lines
from csv2wds.storage.store import Write
from csv2wds.threads import Pool, usable_cores
from csv2wds.types import ListType, column_type, column_types

# Besides what CSV requires, this covers whatever could mislead a reader that detects the dialect.
_NEEDS_QUOTES = r'[",;|\t\r\n]|^[ #\x{feff}]| $|^$|^sep='
# Values of these families are spelled without any of that.
_NEVER_QUOTED = ("number", "bool", "temporal")
_FORMULA = r"^([=+\-@\t\r])"
_ROW_GROUP_BYTES = 64 << 20


def export_csv(view: View, write: Write, *, for_spreadsheet: bool = False) -> None:
    """Write CSV that converts back to the same values. `for_spreadsheet` puts ' before what looks like a formula."""
    names = view.schema.names
    write((",".join(_quote(pa.array(names), for_spreadsheet).to_pylist()) + "\n").encode())
    _write_lines(view, write, lambda record_batch: _csv_lines(record_batch, for_spreadsheet))


def export_json_lines(view: View, write: Write) -> None:
    _write_lines(view, write, encode_json_lines)


def export_parquet(view: View, write: Write) -> None:
    """Write Parquet with zstd, holding one row group in memory at a time."""
    file = SimpleNamespace(write=lambda data: write(bytes(data)), closed=False)  # all that Arrow needs of a file
    loose = _vectors_with_missing_values(view)
    fields = (pa.field(f.name, pa.list_(loose[f.name].item.arrow)) if f.name in loose else f for f in view.schema)
    with pq.ParquetWriter(file, schema := pa.schema(fields), compression="zstd") as writer:
        row_group, size = [], 0
        for record_batch in view.batches():
            named = zip(schema.names, record_batch.columns, strict=True)
            columns = [loose[name].without_length(values) if name in loose else values for name, values in named]
            row_group.append(pa.RecordBatch.from_arrays(columns, schema=schema))
            size += record_batch.get_total_buffer_size()
            if size > _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(row_group))
                row_group, size = [], 0
        if row_group:
            writer.write_table(pa.Table.from_batches(row_group))


def _vectors_with_missing_values(view: View) -> dict[str, ListType]:
    """Return the columns to write as lists of any length: older versions of pyarrow cannot store a missing vector."""
    missing = {name for part in view.rows.parts for name in part.stored.with_missing}
    kinds = {field.name: column_type(field.type) for field in view.schema if field.name in missing}
    return {name: kind for name, kind in kinds.items() if isinstance(kind, ListType) and kind.length}


def _write_lines(view: View, write: Write, format_lines: Callable[[pa.RecordBatch], pa.Array]) -> None:
    with Pool(usable_cores()) as pool:
        for lines in pool.map(format_lines, view.batches()):
            offsets = text_offsets(lines)
            write(lines.buffers()[2][offsets[0] : offsets[-1]].to_pybytes())


def _csv_lines(record_batch: pa.RecordBatch, for_spreadsheet: bool) -> pa.Array:
    types, cells = column_types(record_batch.schema), []
    for kind, column in zip(types, record_batch.columns, strict=True):
        text = kind.format(column)
        cells.append(text if kind.family in _NEVER_QUOTED else _quote(text, for_spreadsheet))
    if all(column.null_count for column in cells):
        # A line of nothing but separators would be read as no row at all, so one cell spells its missing value out.
        all_missing = functools.reduce(pc.and_, (column.is_null() for column in cells))
        not_text = [index for index, kind in enumerate(types) if kind.family != "text"]
        index, marker = (not_text[0], "NA") if not_text else (0, '""')
        cells[index] = pc.if_else(all_missing, marker, cells[index])
    return pc.binary_join_element_wise(pc.binary_join_element_wise(*cells, ",", null_handling="replace"), "\n", "")


def _quote(column: pa.Array, for_spreadsheet: bool) -> pa.Array:
    if for_spreadsheet:
        column = pc.replace_substring_regex(column, _FORMULA, r"'\1")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(column, _NEEDS_QUOTES), quoted, column)
