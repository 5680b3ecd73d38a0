"""Converting dataclasses to JSON values, and back with their types checked.

Callers parse and write the text with the standard `json` module. msgspec's own parser refuses the lone surrogates by
which Python represents file names that are not UTF-8.
"""

import dataclasses
from functools import cache
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
_SCALARS = {str, int, float, bool, type(None)}


def to_json(record: Any) -> Any:
    """Return plain dicts and lists. A field that is None is left out if None is its default."""
    if isinstance(record, list | tuple):
        return [item if type(item) in _SCALARS else to_json(item) for item in record]
    if (fields := _fields(record.__class__)) is None:
        return record
    return {
        name: value if type(value) in _SCALARS else to_json(value)
        for name, is_optional in fields
        if (value := getattr(record, name)) is not None or not is_optional
    }


@cache
def _fields(kind: type) -> list[tuple[str, bool]] | None:
    """Return the name of each field of a dataclass, and whether its default is None."""
    if not dataclasses.is_dataclass(kind):
        return None
    return [(field.name, field.default is None) for field in dataclasses.fields(kind)]


def from_json(kind: type[T], value: object) -> T:
    """Build a `kind` from parsed JSON, or raise a ValueError that names the field with the wrong type.

    Unknown fields are ignored. An int in a `float` field becomes a float; `float | int` keeps it as it is.
    """
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error).replace(" - at `$.", " at `")) from None
    except UnicodeEncodeError as error:  # A lone surrogate in a key, or in a field that is not for text.
        raise ValueError(f"the text {error.object[:40]!a} is out of place") from None
