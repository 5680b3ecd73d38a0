"""DataFrames, Arrow tables and streams as input. They bring their own types, and a later frame must fit the first."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from csv2wds import arrays
from csv2wds.errors import Error, UsageError, escape, format_names, unknown_column
from csv2wds.ingest.arrow_streams import is_arrow_stream, read_arrow_stream
from csv2wds.ingest.casting import cast_column, extended, with_requested_types
from csv2wds.ingest.input import Input, Share, SourceRows
from csv2wds.types import (
    ANY_TIMESTAMP,
    BYTES,
    FLOAT64,
    INT64,
    ColumnType,
    TimestampType,
    column_type,
    storable_type,
)

# A big frame is converted a slice at a time, so that no second copy of it is ever made.
_CELLS_AT_ONCE, _ROWS_SAMPLED = 2_000_000, 100


def is_frame(source: object) -> bool:
    return _can_be_sliced(source) or is_arrow_stream(source)


def _can_be_sliced(source: object) -> bool:
    if isinstance(source, pa.Table | pa.RecordBatch):
        return True
    # Importing pandas is slow, and nobody can hold a DataFrame who has not done it.
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


class FrameInput(Input):
    """The frames can be read once, as one unit. `fixed` is the schema of the dataset that is being appended to."""

    def __init__(
        self,
        frames: Iterable[Any],
        columns: Sequence[str] | None,
        types: Mapping[str, ColumnType],
        fixed: pa.Schema | None,
    ) -> None:
        for name, wanted in types.items():
            if fixed and (name in fixed.names or name not in (columns or ())):
                _check_against_dataset(name, wanted, fixed)
        self.schema, tables = frame_tables(frames, "DataFrame", columns, types, fixed)
        self.reading, self.read = "frames", lambda *_: (SourceRows(table, [Share(0, len(table))]) for table in tables)

    def whole(self, first_source: int = 0) -> None:
        return None


def frame_tables(
    frames: Iterable[Any],
    noun: str,
    columns: Sequence[str] | None = None,
    types: Mapping[str, ColumnType] = {},
    fixed: pa.Schema | None = None,
) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """Return the schema, by default the first frame's, and all frames as tables of it. Errors call a frame `noun`."""
    rest = _parts(frames, noun)
    first = next(rest)
    if fixed and set(columns or ()) <= set(fixed.names):
        schema = fixed
    else:
        own = with_requested_types(_schema_of(_chosen(first.rows, columns, first.label), first.label), types)
        schema = extended(fixed, own) if fixed else own

    def tables(parts: Iterator[_Part]) -> Iterator[pa.Table]:
        for label, first_row, frame in parts:
            chosen = _chosen(frame, columns, label)
            if set(chosen) != set(schema.names):
                lacking = [name for name in schema.names if name not in chosen]
                extra = [name for name in chosen if name not in schema.names]
                raise Error(
                    f"{label} has other columns than the rows before it: it lacks [{format_names(lacking)}] "
                    f"and adds [{format_names(extra)}]. Give every frame the same columns."
                )
            step = max(1, _CELLS_AT_ONCE // sum(_cells_in_a_row(chosen[field.name], field) for field in schema))
            for start in range(0, len(frame), step):
                cast = []
                for field in schema:
                    values = _to_arrow(_slice(chosen[field.name], start, step), field.name, label)
                    cast.append(cast_column(values, field, label, first_row + start, requested=field.name in types))
                yield pa.Table.from_arrays(cast, schema=schema)

    return schema, tables(chain(iter([first]), rest))  # A list's iterator lets go of the frame once it has been read.


def frame_columns(frame: Any) -> tuple[Any, list[str]]:
    """Return a frame's columns, and the frame to read in its place, since a stream may be readable only once."""
    if is_frame(frame) and not _can_be_sliced(frame):
        tables = read_arrow_stream(frame, "DataFrame 1")
        first = next(tables)
        batches = (batch for table in chain([first], tables) for batch in table.to_batches())
        return pa.RecordBatchReader.from_batches(first.schema, batches), first.column_names
    return frame, list(_chosen(next(_parts([frame], "DataFrame")).rows, None, "DataFrame 1"))


class _Part(NamedTuple):
    """A frame, or one batch of a stream."""

    label: str
    first_row: int
    rows: Any


def _parts(frames: Iterable[Any], noun: str) -> Iterator[_Part]:
    for number, frame in enumerate(frames, 1):
        label, first_row = f"{noun} {number}", 0
        if not is_frame(frame):
            raise UsageError(
                f"{label} is a {type(frame).__name__}, not a table of pandas, Polars or Arrow. "
                "Give DataFrames only, or paths only."
            )
        for rows in [frame] if _can_be_sliced(frame) else read_arrow_stream(frame, label):
            yield _Part(label, first_row, rows)
            first_row += len(rows)


def _check_against_dataset(name: str, wanted: ColumnType, schema: pa.Schema) -> None:
    if name not in schema.names:
        raise unknown_column(name, schema.names, "types")
    stored = column_type(schema.field(name).type)
    if wanted != stored and not (wanted == ANY_TIMESTAMP and isinstance(stored, TimestampType)):
        raise Error(
            f"types: column '{escape(name)}' is {stored} in the dataset, and an append cannot make it {wanted}. "
            "Leave it out of types, or convert the dataset into a new one with that type."
        )


def _chosen(frame: Any, columns: Sequence[str] | None, label: str) -> dict[str, Any]:
    """Return the columns to store, by name."""
    if isinstance(frame, pa.Table | pa.RecordBatch):
        pairs = list(zip(frame.schema.names, frame.columns, strict=True))
    else:
        if any(name is not None for name in frame.index.names):  # A named index is data.
            frame = frame.reset_index(allow_duplicates=True)
        pairs = [(str(name), column) for name, column in frame.items()]
    found = dict(pairs)
    if len(found) < len(pairs):
        names = format_names([name for name, count in Counter(name for name, _ in pairs).items() if count > 1])
        raise Error(f"{label} needs columns with distinct names, but repeats {names}. Rename or drop the extra ones.")
    if not found or "" in found:
        names = format_names([name for name, _ in pairs])
        raise Error(f"{label} needs columns with distinct names, but has [{names}].")
    for name in columns or ():
        if name not in found:
            raise unknown_column(name, list(found), "columns")
    return {name: found[name] for name in columns} if columns else found


def _cells_in_a_row(column: Any, field: pa.Field) -> int:
    """Estimate how many values a row has in a column, which for lists and bytes is more than one."""
    if not field.type.num_fields and field.type != BYTES.arrow:
        return 1
    first = _to_arrow(_slice(column, 0, _ROWS_SAMPLED), field.name, "A DataFrame")
    if own := storable_type(first.type):  # Older versions of pyarrow cannot size the views that Polars gives.
        with suppress(pa.ArrowInvalid):  # `cast_column` reports it.
            first = own.adopt(arrays.whole(first))
    return 1 + int(first.nbytes) // 8 // max(1, len(first))


def _slice(column: Any, start: int, count: int) -> Any:
    return getattr(column, "iloc", column)[start : start + count]


def _to_arrow(column: Any, name: str, label: str) -> pa.Array | pa.ChunkedArray:
    try:
        return column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise Error(
            f"{label}, column '{escape(name)}' has values of no one type ({escape(str(error), 120)}). "
            "Convert it first, for example with .astype('string')."
        ) from None


def _schema_of(columns: dict[str, Any], label: str) -> pa.Schema:
    fields = []
    for name, column in columns.items():
        # Only a column of Python objects has to be read to know its type.
        arrow = _to_arrow(column if getattr(column, "dtype", None) == "O" else _slice(column, 0, 1), name, label).type
        if pa.types.is_decimal(arrow):  # SQL gives these for prices, and for sums of integers.
            arrow = (FLOAT64 if arrow.scale > 0 else INT64).arrow
        if (stored := storable_type(arrow)) is None:
            raise Error(
                f"{label}, column '{escape(name)}' is of type {arrow}. A dataset holds numbers, booleans, text, "
                "bytes, dates, timestamps and flat lists of them: convert the column, or leave it out with columns=."
            )
        fields.append((name, stored.arrow))
    return pa.schema(fields)
