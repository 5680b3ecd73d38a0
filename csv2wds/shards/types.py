"""The column types that a dataset can hold, and their names in the manifest."""

import re

import pyarrow as pa

_BY_NAME = {
    **{f"{sign}int{bits}": pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float32": pa.float32(),
    "float64": pa.float64(),
    "bool": pa.bool_(),
    "string": pa.string(),
    "date": pa.date32(),
}
_NAMES = {kind: name for name, kind in _BY_NAME.items()}
_TIMESTAMP = re.compile(r"timestamp\[(us|ns)(?:, tz=([\w/+:-]+))?\]")


def type_name(kind: pa.DataType) -> str:
    return _NAMES.get(kind) or str(kind)


def named_type(name: str) -> pa.DataType:
    found = _TIMESTAMP.fullmatch(name)
    return pa.timestamp(*found.groups()) if found else _BY_NAME[name]


def storable_type(kind: pa.DataType) -> pa.DataType | None:
    """The type of ours that holds every value of `kind` exactly, if there is one."""
    if pa.types.is_dictionary(kind):
        return storable_type(kind.value_type)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("ns" if kind.unit == "ns" else "us", kind.tz)
    if kind in (pa.large_string(), pa.string_view(), pa.null()):
        return pa.string()
    wider = {pa.float16(): pa.float32(), pa.date64(): pa.date32()}
    return kind if kind in _NAMES else wider.get(kind)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind))


def as_number(column: pa.Array) -> pa.Array:
    """Booleans as 0 and 1; dates and timestamps as days, or ticks of their unit, since 1970."""
    if pa.types.is_boolean(column.type):
        return column.cast(pa.int8())
    if pa.types.is_temporal(column.type):
        return column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return column
