"""Gives the stored types to rows that have types of their own: those of DataFrames and of datasets."""

from collections.abc import Mapping

import pyarrow as pa

from csv2wds import arrays
from csv2wds.errors import Error, escape, format_names, unknown_column
from csv2wds.types import (
    ANY_TIMESTAMP,
    ColumnType,
    column_type,
    misfits,
    storable_type,
    timestamp_type,
)


def extended(fixed: pa.Schema, own: pa.Schema) -> pa.Schema:
    """Return a dataset's columns, and then those that an append reads from its source without storing them."""
    stored = set(fixed.names)
    return pa.schema([*fixed, *(field for field in own if field.name not in stored)])


def with_requested_types(schema: pa.Schema, types: Mapping[str, ColumnType]) -> pa.Schema:
    """Apply `types=` to the schema of a source that has types of its own."""
    for name, wanted in types.items():
        if (at := schema.get_field_index(name)) < 0:
            raise unknown_column(name, schema.names, "types")
        if wanted == ANY_TIMESTAMP:
            wanted = timestamp_type("us", getattr(schema[at].type, "tz", None))
        schema = schema.set(at, pa.field(name, wanted.arrow))
    return schema


def cast_column(
    values: pa.Array | pa.ChunkedArray, field: pa.Field, source: str, first_row: int, *, requested: bool
) -> pa.Array | pa.ChunkedArray:
    """Give a column its stored type, or raise an error that names the first row that does not fit.

    Only if the user `requested` the type may floats be rounded, or text be read as numbers and the like.
    """
    if values.null_count == len(values):
        return pa.nulls(len(values), field.type)
    target = column_type(field.type)
    if is_decimal := pa.types.is_decimal(values.type):  # Its digits are read as those of a CSV cell would be.
        values = values.cast(pa.string())
    own = storable_type(values.type)
    reason = f"it is {'decimal' if is_decimal else own or values.type}"
    if own is not None and (requested or target.family == ("number" if is_decimal else own.family)):
        try:
            values = arrays.whole(values) if own != target else values
            if isinstance(values, pa.ChunkedArray):
                return pa.chunked_array(map(own.adopt, values.chunks), field.type)
            values = own.adopt(values)
            if own == target:
                return values
            converted = target.cast(values, allow_rounding=requested)
            if not (unfit := misfits(values, converted)).any():
                return converted
            row = int(unfit.argmax())
            reason = f"row {first_row + row:,} has {format_names(own.format(values[row : row + 1]).to_pylist())}"
        except pa.ArrowInvalid as error:
            reason = escape(str(error), 120)
    why, advice = "the type of the rows before it", "Convert the column to that type first, as with .astype."
    if requested:
        why, advice = "the type that was asked for", "Correct the value, or choose another type."
    raise Error(f"{source}, column '{escape(field.name)}' does not fit {target}, {why}: {reason}. {advice}")
