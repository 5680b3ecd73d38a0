"""Reads Parquet files as cells. Their columns are widened to the types inferred for CSV, so the two can mix."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import arrays
from csv2wds.errors import Error, escape, format_names
from csv2wds.ingest.columns import match_columns
from csv2wds.ingest.csv.evidence import Trait
from csv2wds.ingest.csv.types import InferredSchema
from csv2wds.ingest.csv.values import rounded_by_float64
from csv2wds.ingest.discovery import SourceFile
from csv2wds.ingest.lists import item_trait
from csv2wds.ingest.rows import Cells, Chunk, cell_text
from csv2wds.kernels.parse import DAY_SECONDS, NANOSECOND_REACH, narrowed, widest
from csv2wds.types import BOOL, BYTES, DATE, FLOAT64, INT64, ColumnType, ListType, storable_type, timestamp_type

_MOST_ROWS = 1 << 16
_READ_SETTINGS = {"buffer_size": 1 << 18, "pre_buffer": False}
_MOST_TEXT_BYTES = 16 << 20  # in one read, were each value the longest that its column can repeat
_LONGEST_PREFIX = 1 << 16  # A guess: nothing stored says how much of a value the next one may repeat.


def record_batches(
    source: SourceFile, wanted: Sequence[str] | None, size: int
) -> Iterator[tuple[pa.RecordBatch, float]]:
    """Yield at least one record batch, of about `size` bytes each, with the share of the file that is then read."""
    with _opened(source) as (file, reopen):
        fields = list(file.schema_arrow)
        if wanted is not None:
            chosen = set(match_columns(wanted, [field.name for field in fields]))
            fields = [field for position, field in enumerate(fields) if position in chosen] or fields[:1]
        _check_fields(fields, source.name)
        names, done = [field.name for field in fields], 0
        for records in _joined(_read_batches(file, reopen, names, size), size):
            done += records.num_rows
            yield records, done / max(1, file.metadata.num_rows)
        if not done:
            yield pa.RecordBatch.from_arrays([pa.nulls(0, f.type) for f in fields], schema=pa.schema(fields)), 1.0


def column_names(source: SourceFile) -> list[str]:
    with _opened(source) as (file, _):
        return list(file.schema_arrow.names)


@contextmanager
def _opened(source: SourceFile) -> Iterator[tuple[Any, Callable[..., Any]]]:
    """Give the file, and a function that opens it again with other settings."""
    import pyarrow.parquet as pq  # It takes as long to import as a small CSV file takes to read.

    with source.store.open_seekable(source.key, source.size) as stream:
        try:
            file = pq.ParquetFile(stream, **_READ_SETTINGS)
            yield file, partial(pq.ParquetFile, stream, metadata=file.metadata, **_READ_SETTINGS)
        except (pa.ArrowException, OSError) as error:
            cause = escape(str(error), 200)
            raise Error(f"{source.name}: not Parquet, or cut off or damaged ({cause}). Get it again.") from None


def _read_batches(file: Any, reopen: Callable[..., Any], names: list[str], size: int) -> Iterator[pa.RecordBatch]:
    """Read each row group in batches that fit in memory, which its stored size alone does not tell.

    A text that takes a few bits to repeat is decoded in full for each row.
    """
    wanted = set(names)
    text = [at for at, each in enumerate(file.schema) if each.physical_type == "BYTE_ARRAY" and each.path in wanted]
    of_lists = [
        at for at, each in enumerate(file.schema) if each.max_repetition_level and each.path.rsplit(".", 2)[0] in wanted
    ]
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        rows = min(_MOST_ROWS, size * group.num_rows // max(1, group.total_byte_size, group.num_rows * len(names) * 2))
        if items := sum(group.column(at).num_values for at in of_lists):
            rows = min(rows, size * group.num_rows // (8 * items))
        columns = [group.column(at) for at in text]
        if rows * sum(column.total_uncompressed_size for column in columns) > _MOST_TEXT_BYTES:
            prefixed = [column for column in columns if "DELTA_BYTE_ARRAY" in column.encodings]
            longest = sum(min(column.total_uncompressed_size, _LONGEST_PREFIX) for column in prefixed)
            if coded := [column.path_in_schema for column in columns if column.has_dictionary_page]:
                # The first row brings the whole dictionary with it.
                first = next(reopen(read_dictionary=coded).iter_batches(1, [number], coded, use_threads=False))
                longest += sum(map(_longest_in_dictionary, first.columns))
            rows = min(rows, _MOST_TEXT_BYTES // max(1, longest))
        yield from file.iter_batches(max(1, rows), [number], names, use_threads=False)


def _longest_in_dictionary(values: pa.Array) -> int:
    if not pa.types.is_dictionary(values.type):  # Decimals can be byte arrays too, and are short.
        return 0
    return pc.max(pc.binary_length(values.dictionary)).as_py() or 0


def _joined(batches: Iterator[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Decode dictionaries, and join small batches up to about `size` bytes, since each parse has a fixed cost."""
    held: list[pa.RecordBatch] = []
    rows = total = 0
    for batch in batches:
        columns = [each.dictionary_decode() if pa.types.is_dictionary(each.type) else each for each in batch.columns]
        held.append(pa.RecordBatch.from_arrays(columns, names=batch.schema.names))
        rows, total = rows + len(batch), total + held[-1].nbytes
        if 2 * total >= size or 2 * rows >= _MOST_ROWS:
            yield arrays.contiguous(pa.Table.from_batches(held))
            held, rows, total = [], 0, 0
    if rows:
        yield arrays.contiguous(pa.Table.from_batches(held))


def read_cells(chunk: Chunk, positions: Mapping[int, int], inferred: InferredSchema) -> Cells:
    """Return the cells of a record batch. `positions` says where each wanted column of the schema is in it.

    A column that cannot simply be cast to its inferred type becomes text, and is then read as CSV would be.
    """
    records: pa.RecordBatch = chunk.data
    columns: dict[int, pa.Array] = {}

    def row_text(row: int) -> str:
        return ", ".join(str(cell_text(values, row)) for values in columns.values())

    cells = Cells([chunk], records.num_rows, columns, lambda: np.arange(records.num_rows), row_text)
    for column, position in positions.items():
        values, given = records.column(position), inferred.fixed.get(column)
        is_bytes, should_be_bytes = storable_type(values.type) is BYTES, bool(given and given.type is BYTES)
        if is_bytes != should_be_bytes and not (given and given.requested) and values.null_count < len(values):
            raise Error(
                f"{chunk.file}: column {format_names([records.schema.names[position]])} holds bytes in some files, and "
                "other values in others. Give it one type in all of them, or leave it out with --exclude."
            )
        if given and given.reads_itself and (own := storable_type(values.type)):
            columns[column] = own.adopt(values)
            continue
        if isinstance(own := storable_type(values.type), ListType):  # The files do not agree on its type.
            traits_of_list = (
                Trait.VALUE | Trait.LIST | item_trait(own.item) * (values.flatten().null_count < len(values.flatten()))
            )
            columns[column], cells.list_traits[column] = (
                own.format(own.adopt(values)),
                arrays.present(values) * traits_of_list,
            )
            continue
        if given and given.requested and given.type.family == "number" and values.type == BOOL.arrow:
            values = given.type.cast(values)
        try:
            values, traits = _widen(values)
        except pa.ArrowInvalid as error:
            name, cause = format_names([records.schema.names[position]]), escape(str(error), 200)
            raise Error(f"{chunk.file}: cannot store column {name}: {cause}. Leave it out with --columns.") from None
        type = inferred.types[column]
        exact = narrowed(values, type) if values.type == widest(type).arrow else None
        columns[column] = values.cast(pa.string()) if exact is None else exact
        if traits is not None:
            cells.column_traits[column] = traits
    return cells


def own_types(chunks: Sequence[Chunk]) -> dict[str, ColumnType]:
    """Return the columns of lists or bytes on whose type these chunks agree. Unlike others, they keep it as it is."""
    found: dict[str, set[ColumnType]] = {}
    for field in (field for chunk in chunks if isinstance(chunk.data, pa.RecordBatch) for field in chunk.data.schema):
        kind = storable_type(field.type)
        if kind is BYTES or (isinstance(kind, ListType) and not pa.types.is_null(field.type.value_type)):
            found.setdefault(field.name, set()).add(kind)
    return {name: kinds.pop() for name, kinds in found.items() if len(kinds) == 1}


def _check_fields(fields: Sequence[pa.Field], file: str) -> None:
    names = [field.name for field in fields]
    if len(set(names)) < len(names) or not names or "" in names:
        raise Error(f"{file}: each column needs a name of its own, but they are {format_names(names)}. Rename them.")
    for field in fields:
        type = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        # Decimals and times of day have no type of their own, and are read as text.
        if not (storable_type(type) or pa.types.is_decimal(type) or pa.types.is_time(type)):
            what = "nested" if pa.types.is_nested(type) else "of a type that cannot be stored"
            raise Error(
                f"{file}: column {format_names([field.name])} is {what} ({escape(str(type), 80)}). Only numbers, "
                "booleans, text, bytes, times and flat lists of them can be stored: convert it, or pass --exclude."
            )


def _widen(values: pa.Array) -> tuple[pa.Array, int | None]:
    """Return the values in a type that inference gives, and the traits that stand for all of them.

    The traits are None for text that may spell numbers, which has to be classified cell by cell.
    """
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    type = storable_type(values.type)
    if type is None or type.family == "text":
        may_be_numbers = pa.types.is_decimal(values.type) or pa.types.is_null(values.type)
        text = values.cast(pa.string())
        text.validate(full=True)
        return text, None if may_be_numbers else Trait.VALUE
    if type.family == "bool":
        return values, Trait.VALUE | Trait.BOOLEAN
    if type.family == "temporal":
        return _widen_times(type.adopt(values), type)
    if type.family != "number":
        return type.format(type.adopt(values)), Trait.VALUE
    if widest(type) == FLOAT64:
        return FLOAT64.adopt(values), Trait.VALUE | Trait.NUMBER | Trait.FRACTION[Trait.NUMBER]
    try:
        values = INT64.adopt(values)
    except pa.ArrowInvalid:  # Some uint64 is too large.
        return values.cast(pa.string()), None
    large = rounded_by_float64(arrays.numbers(values)[arrays.present(values)]).any()
    return values, Trait.VALUE | Trait.NUMBER | Trait.ROUNDED * bool(large)


def _widen_times(values: pa.Array, type: ColumnType) -> tuple[pa.Array, int]:
    traits = Trait.VALUE | Trait.TIME
    ticks = arrays.numbers(type.as_number(values))[arrays.present(values)].astype(np.int64)
    if type == DATE:
        traits, seconds = traits | Trait.LOCAL, ticks * DAY_SECONDS
    else:
        unit, zone = type.arrow.unit, type.arrow.tz
        values = values.cast(timestamp_type(unit, "UTC" if zone else None).arrow)
        traits, seconds = traits | Trait.CLOCK | (Trait.ZONED if zone else Trait.LOCAL), ticks // 10**6
        if unit == "ns":
            return values, traits | Trait.NANOSECONDS
    return values, traits | Trait.DISTANT * bool((np.abs(seconds) > NANOSECOND_REACH).any())
