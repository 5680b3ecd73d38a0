"""Conditions on a row's values, such as `month <= 10`: how they are written, and which rows meet them."""

import re
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import arrays
from csv2wds.errors import Error, UsageError, escape, unknown_column
from csv2wds.types import ColumnType, TimestampType, column_type

_COMPARISONS = {
    "==": "equal",
    "=": "equal",
    "!=": "not_equal",
    "<=": "less_equal",
    ">=": "greater_equal",
    "<": "less",
    ">": "greater",
}
_QUOTED = r""""[^"]*"|'[^']*'"""
_CONDITION = re.compile(
    rf"""\s*({_QUOTED}|[^<>=!"']+?)\s*({"|".join(_COMPARISONS)})\s*({_QUOTED}|[^<>="'\s][^<>=]*?)\s*"""
)


@dataclass(frozen=True)
class Condition:
    """One `--where`. It is parsed as a column, a comparison and a value, and never evaluated."""

    column: str
    comparison: str
    value: str
    quoted: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _CONDITION.fullmatch(text) if isinstance(text, str) else None
        if not found or not found[1].strip():
            raise UsageError(
                f"--where {text!r} is not a column, a comparison (== != < <= > >=) and a value, as in 'month <= 10'. "
                "Quote a name or value that holds such signs, and repeat --where for several conditions."
            )
        column, comparison, value = found.groups()
        quoted = value[0] in "\"'"
        return cls(column[1:-1] if column[0] in "\"'" else column, comparison, value[1:-1] if quoted else value, quoted)

    def __str__(self) -> str:
        """Spell it so that `parse` reads it back."""
        return f"{_spelled(self.column)} {self.comparison} {_spelled(self.value)}"


def _spelled(text: str) -> str:
    if text and text == text.strip() and not re.search("[<>=!\"']", text):
        return text
    return f"'{text}'" if '"' in text else f'"{text}"'


class Predicate:
    """A condition that has been checked against a schema, and can be applied to its rows."""

    def __init__(self, condition: Condition, schema: pa.Schema) -> None:
        if condition.column not in schema.names:
            raise unknown_column(condition.column, schema.names, "--where")
        self.condition = condition
        self._operand = _operand(condition, column_type(schema.field(condition.column).type))

    def __call__(self, rows: pa.Table) -> pa.ChunkedArray:
        """Return which rows meet it. A missing value meets no condition, and every input gives NaN as missing."""
        column = rows[self.condition.column].cast(self._operand.type, safe=False)
        return pc.call_function(_COMPARISONS[self.condition.comparison], [column, self._operand]).fill_null(False)

    def lacks_its_text(self, rows: pa.Table) -> bool:
        """Tell whether it looks for a text that none of these rows has. Any text is valid, so a slip is no error."""
        if self.condition.comparison[0] in "<>" or column_type(self._operand.type).family != "text":
            return False
        return bool(pc.index(rows[self.condition.column], self._operand).as_py() < 0)


def _operand(where: Condition, column: ColumnType) -> pa.Scalar:
    """The condition's value, in a type that a column of this type can be compared with."""
    if column.family == "list":
        raise Error(f"--where: column '{escape(where.column)}' is {column}, and lists cannot be compared.")
    orders_text = column.family == "text" and not where.quoted and where.comparison[0] in "<>"
    if orders_text and _parsed(where.value, pa.float64()) is not None:
        raise Error(
            f"--where: column '{escape(where.column)}' is text, where 9 sorts after 10. "
            "Give it a numeric type with --type, or quote the value to compare as text."
        )
    if (value := _parsed(where.value, column.arrow)) is not None:
        return value
    # Integers can be compared with 2.5, or with a number past their range.
    if column.family == "number" and (value := _parsed(where.value, pa.float64())) is not None:
        return value
    # A time with no offset is taken as UTC.
    if isinstance(column, TimestampType):
        value = _parsed(where.value, pa.timestamp(column.arrow.unit))
        if value is not None:
            return value.cast(column.arrow)
    if (value := column.parse(arrays.strings([where.value]))[0]).is_valid:
        return value
    raise Error(
        f"--where: '{escape(where.value)}' is not a value of column '{escape(where.column)}', which is {column}. "
        "Write numbers plainly and dates as 2024-12-31; for missing values, use --drop-missing."
    )


def _parsed(text: str, arrow: pa.DataType) -> pa.Scalar | None:
    try:
        return pa.scalar(text).cast(arrow)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
