"""`ColumnType`: the one table of the types that a dataset can hold.

A type owns its name, how text becomes its values and back, the checked cast into it, its size in memory, the
statistics that are kept of it, how Parquet encodes it, and its form in a batch. Other modules ask it. To add a
type, write a subclass with a family of its own, and list it in `_TABLE`: tests/types/test_new_type.py does that.
"""

import re
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import arrays
from csv2wds.types.base import ColumnType as ColumnType
from csv2wds.types.base import misfits as misfits
from csv2wds.types.binary import BytesType
from csv2wds.types.lists import MOST_ITEMS
from csv2wds.types.lists import ListType as ListType
from csv2wds.types.scalars import BoolType as BoolType
from csv2wds.types.scalars import DateType
from csv2wds.types.scalars import FloatType as FloatType
from csv2wds.types.scalars import IntegerType as IntegerType
from csv2wds.types.scalars import TemporalType as TemporalType
from csv2wds.types.scalars import TextType as TextType
from csv2wds.types.scalars import TimestampType as TimestampType

INT64 = IntegerType("int64", pa.int64(), ("int", "integer"))
FLOAT32 = FloatType("float32", pa.float32())
FLOAT64 = FloatType("float64", pa.float64(), ("float", "double"))
BOOL = BoolType("bool", pa.bool_(), ("boolean",))
STRING = TextType("string", pa.string(), ("str", "text", "utf8", "large_string"))
BYTES = BytesType("bytes", pa.binary(), ("binary", "large_binary"))
DATE = DateType("date", pa.date32(), ("date32", "date32[day]"))
# Only for --type: a timestamp in the unit and zone that the column's values need.
ANY_TIMESTAMP = TimestampType("timestamp", pa.timestamp("us"), ("datetime",))

# With `timestamp_type` and `list_type`, these are all the types there are.
_TABLE = (
    *(IntegerType(name, pa.type_for_alias(name)) for name in ("int8", "int16", "int32")),
    INT64,
    *(IntegerType(name, pa.type_for_alias(name)) for name in ("uint8", "uint16", "uint32", "uint64")),
    FLOAT32,
    FLOAT64,
    BOOL,
    STRING,
    BYTES,
    DATE,
)
_BY_NAME = {each.name: each for each in _TABLE}
_BY_ALIAS = {alias: each for each in (*_TABLE, ANY_TIMESTAMP) for alias in (each.name, *each.aliases)}
_BY_ARROW_ID = {each.arrow.id: each for each in _TABLE}
_WIDENED = {
    pa.float16(): FLOAT32,
    pa.date64(): DATE,
    **dict.fromkeys((pa.large_string(), pa.string_view(), pa.null()), STRING),
    **dict.fromkeys((pa.large_binary(), pa.binary_view()), BYTES),
}
_TIMESTAMP_NAME = re.compile(r"timestamp\[(us|ns)(?:, ?tz=([\w/+:-]+))?\]", re.IGNORECASE)
_LIST_NAME = re.compile(r"(.+)\[([1-9][0-9]{0,8})?\]")
_LIST_IDS = {make(pa.int8()).id for make in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)}

# For help texts and messages.
TYPE_NAMES = (*_BY_NAME, ANY_TIMESTAMP.name, "timestamp[us]", "timestamp[ns]", "timestamp[us, tz=ZONE]")


@cache
def timestamp_type(unit: str, zone: str | None = None) -> TimestampType:
    arrow = pa.timestamp(unit, zone)
    return TimestampType(str(arrow), arrow)


@cache
def list_type(item: ColumnType | None, length: int | None = None) -> ListType | None:
    """The type of lists of such items, or with a `length` of vectors, which hold numbers. None holds lists or bytes."""
    if (
        item is None
        or item.scalar is not item
        or item is BYTES
        or (length is not None and not (item.is_numeric and length <= MOST_ITEMS))
    ):
        return None
    return ListType.of(item, length)


def storable_type(arrow: pa.DataType) -> ColumnType | None:
    """The type that holds every value of an Arrow type exactly, if there is one."""
    if found := _BY_ARROW_ID.get(arrow.id):
        return found
    if pa.types.is_dictionary(arrow):
        return storable_type(arrow.value_type)
    if pa.types.is_fixed_size_binary(arrow):
        return BYTES
    if pa.types.is_timestamp(arrow):
        return timestamp_type("ns" if arrow.unit == "ns" else "us", arrow.tz)
    if pa.types.is_fixed_size_list(arrow):
        item = storable_type(arrow.value_type)
        return list_type(item, arrow.list_size or None) or list_type(item)
    if arrow.id in _LIST_IDS:
        return list_type(storable_type(arrow.value_type))
    return _WIDENED.get(arrow)


def column_type(arrow: pa.DataType) -> ColumnType:
    """The type of a column that is known to be storable, such as one of a dataset's schema."""
    found = storable_type(arrow)
    assert found is not None, f"{arrow} cannot be stored"
    return found


def column_types(schema: pa.Schema) -> list[ColumnType]:
    return list(map(column_type, schema.types))


def stored_type(name: str) -> ColumnType:
    """The type of this name in a manifest or a saved encoding. Raises `KeyError` if there is none."""
    if (found := _LIST_NAME.fullmatch(name)) and not _LIST_NAME.fullmatch(found[1]):
        return list_type(stored_type(found[1]), int(found[2] or 0) or None) or _BY_NAME[name]
    found = _TIMESTAMP_NAME.fullmatch(name)
    return timestamp_type(found[1].lower(), found[2]) if found else _BY_NAME[name]


def requested_type(given: object) -> ColumnType | None:
    """The type that a user means by a name, a Python class, or a type of NumPy, pandas or Arrow."""
    if isinstance(given, ColumnType):
        return given
    if isinstance(given := getattr(given, "pyarrow_dtype", given), pa.DataType):  # Unwraps pandas' `ArrowDtype`.
        return storable_type(given)
    name = (given.__name__ if isinstance(given, type) else str(given)).replace(" ", "")
    if (found := _LIST_NAME.fullmatch(name)) and not _LIST_NAME.fullmatch(found[1]):
        item = requested_type(found[1])
        return list_type(timestamp_type("us") if item == ANY_TIMESTAMP else item, int(found[2] or 0) or None)
    if found := re.fullmatch(r"datetime64\[(s|ms|us|ns)(?:,(.+))?\]", name):
        name = f"timestamp[{'ns' if found[1] == 'ns' else 'us'}{',tz=' + found[2] if found[2] else ''}]"
    if not (found := _TIMESTAMP_NAME.fullmatch(name)):
        return _BY_ALIAS.get(name.lower())
    unit, zone = found[1].lower(), found[2]
    if zone is None or zone.upper() == "UTC":
        return timestamp_type(unit, zone and "UTC")
    try:
        pc.hour(arrays.from_numpy(np.zeros(1, np.int64), pa.timestamp(unit, zone)))
    except pa.ArrowInvalid:  # The zone is not known.
        return None
    return timestamp_type(unit, zone)
