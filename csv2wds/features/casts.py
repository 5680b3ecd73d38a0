"""Giving a column the type that was fitted. Another dataset, or a DataFrame, may have it in another."""

import pyarrow as pa

from csv2wds.errors import Error, escape, format_names, type_flag
from csv2wds.types import FloatType, IntegerType, ListType, column_type, misfits, storable_type


def require_castable(arrow: pa.DataType, field: pa.Field, origin: str) -> None:
    """Refuse a type whose shape can never be cast to that of `field`, which `origin` fitted. Text may spell any."""
    fitted, given = column_type(field.type), storable_type(arrow)
    if given is None or given.family == "text":
        return
    if isinstance(fitted, ListType) and isinstance(given, ListType):
        fits = len({fitted.length, given.length} - {None}) < 2 and not _is_numbers_for_text(given, fitted)
    else:
        fits = "list" not in (fitted.family, given.family)
    if not fits:
        raise Error(
            f"Column '{escape(field.name)}' is {given}, but {origin} has it as {fitted}. Convert again with "
            f"{type_flag(field.name, fitted.name)}, or fit the features on this data."
        )


def cast_to_fitted(column: pa.Array, field: pa.Field, *, only_as_floats: bool) -> pa.Array:
    """If a batch holds the column `only_as_floats`, a fraction where integers were fitted does no harm."""
    fitted, given = column_type(field.type), storable_type(column.type)
    if isinstance(fitted, ListType):
        return _cast_to_lists(column, field.name, fitted)
    if only_as_floats and isinstance(fitted, IntegerType) and isinstance(given, FloatType):
        return column.cast(given.arrow)
    try:
        return column.cast(field.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise Error(
            f"Column '{escape(field.name)}' should be {fitted}, but is {given or column.type} here "
            f"({escape(str(error), 120)}). Give it the same type in all the data."
        ) from None


def _cast_to_lists(column: pa.Array, name: str, fitted: ListType) -> pa.Array:
    """Text must be in brackets, since the separator that a conversion was given is not known here."""
    if (given := storable_type(column.type)) is None:
        raise Error(f"Column '{escape(name)}' should be {fitted}, but is {column.type} here. Give it flat lists.")
    column = given.adopt(column)
    if isinstance(given, ListType) and _is_numbers_for_text(given, fitted) and len(column.flatten()):
        raise Error(f"Column '{escape(name)}' should be {fitted}, but holds numbers here. Give them as text.")
    lists = (
        fitted.cast(column, allow_rounding=True) if given.family == "list" else fitted.parse(given.format(column), None)
    )
    if (unfit := misfits(column, lists)).any():
        shown = format_names(given.format(column[(row := int(unfit.argmax())) : row + 1]).to_pylist())
        advice = "Check its length and its items" if given.family == "list" else "Give it lists, as .str.split() makes"
        raise Error(f"Column '{escape(name)}' should be {fitted}, but has {shown}. {advice}.")
    return lists


def _is_numbers_for_text(given: ListType, fitted: ListType) -> bool:
    return given.item.is_numeric and not fitted.item.is_numeric
