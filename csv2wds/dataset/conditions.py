"""Conditions on a row's values, such as `month <= 10`: how they are written, and which rows meet them."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import arrays
from csv2wds.errors import Error, UsageError, escape, format_names, unknown_column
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

_ITEM = rf"""\s*({_QUOTED}|[^,()"'\s](?:[^,()]*[^,()\s])?)\s*"""
_NAME = rf"""\s*({_QUOTED}|[^"'\s][^"']*?)\s+"""
_MEMBERSHIP = re.compile(rf"{_NAME}(not\s+in|in)\s*\(((?:{_ITEM},)*(?:{_ITEM}|\s*))\)\s*", re.IGNORECASE)
_PRESENCE = re.compile(rf"{_NAME}(is\s+(?:not\s+)?missing)\s*", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d\b|\d\d?([-/.])\d\d?\1\d\d")


@dataclass(frozen=True)
class Condition:
    """One `--where`. It is parsed as a column, a comparison and any values, and never evaluated."""

    column: str
    comparison: str  # a sign, or "in", "not in", "is missing" or "is not missing"
    value: str = ""
    quoted: bool = False
    choices: tuple[str, ...] = field(default=(), repr=False)  # of "in" and "not in", where `value` spells them all

    @classmethod
    def parse(cls, text: str, argument: str = "--where") -> Self:
        given = text if isinstance(text, str) else ""
        # The signs come first, so that `note == is missing` compares with a text.
        if (found := _CONDITION.fullmatch(given)) and found[1].strip():
            return cls(_unquoted(found[1]), found[2], _unquoted(found[3]), found[3][0] in "\"'")
        if found := _PRESENCE.fullmatch(given):
            return cls(_unquoted(found[1]), " ".join(found[2].lower().split()))
        if (found := _MEMBERSHIP.fullmatch(given)) and found[3].strip():
            choices = tuple(map(_unquoted, re.findall(_ITEM, found[3])))
            return cls.among(_unquoted(found[1]), " ".join(found[2].lower().split()), choices)
        several = "repeat --where" if argument == "--where" else "pass one argument each"
        if callable(text):
            raise UsageError(
                f"{argument} takes conditions such as 'month <= 10', and no function, since ranks must know the number "
                "of rows in advance. Store the function's result as a column with map_batches, and filter by that."
            )
        raise UsageError(
            f"{argument} {text!r} is not a column, a comparison (== != < <= > >=) and a value, as in 'month <= 10'. "
            "A list goes in round brackets, as in 'origin in (JFK, LGA)' or 'origin not in (JFK)'. For missing values, "
            "write 'delay is missing' or 'delay is not missing'. "
            f"Quote a name or value that holds such signs, and {several} for several conditions."
        )

    @classmethod
    def among(cls, column: str, comparison: str, choices: Sequence[str]) -> Self:
        return cls(
            column, comparison, f"({', '.join(_spelled(each, '(),') for each in choices)})", False, tuple(choices)
        )

    def __str__(self) -> str:
        """Spell it so that `parse` reads it back."""
        value = _spelled(self.value) if self.comparison in _COMPARISONS else self.value
        return f"{_spelled(self.column)} {self.comparison} {value}".rstrip()


def _unquoted(text: str) -> str:
    return text[1:-1] if text[0] in "\"'" else text


def _spelled(text: str, other_signs: str = "") -> str:
    if text and text == text.strip() and not re.search(f"[<>=!\"'{other_signs}]", text):
        return text
    return f"'{text}'" if '"' in text else f'"{text}"'


class Predicate:
    """A condition that has been checked against a schema, and can be applied to its rows.

    `argument` is what the user passed it as, for errors.
    """

    def __init__(self, condition: Condition, schema: pa.Schema, argument: str = "--where") -> None:
        if condition.column not in schema.names:
            raise unknown_column(condition.column, schema.names, argument)
        self.condition, kind = condition, column_type(schema.field(condition.column).type)
        texts = [condition.value] if condition.comparison in _COMPARISONS else condition.choices
        self._operands = [_operand(condition, text, kind, argument) for text in texts]
        self.looks_for_text = bool(texts) and kind.family == "text" and condition.comparison[0] not in "<>"
        self.orders_text_by_date = _orders_text(condition, kind) and bool(_DATE.match(condition.value))
        # 2.5 among integers is a float, and must not make floats of the others.
        self._choices = [
            pa.array([each for each in self._operands if each.type == arrow], arrow)
            for arrow in ({each.type for each in self._operands} if condition.choices else ())
        ]

    def __call__(self, rows: pa.Table | pa.RecordBatch) -> pa.ChunkedArray | pa.Array:
        """Return which rows meet it. A missing value meets only `is missing`, and every input gives NaN as missing."""
        column, comparison = rows[self.condition.column], self.condition.comparison
        if comparison in _COMPARISONS:
            operand = self._operands[0]
            met = pc.call_function(_COMPARISONS[comparison], [column.cast(operand.type, safe=False), operand])
            return met.fill_null(False) if met.null_count else met
        if not self._choices:
            return column.is_null() if comparison == "is missing" else column.is_valid()
        found = functools.reduce(pc.or_, (_is_among(column, choices) for choices in self._choices))
        return found if comparison == "in" else pc.and_not(column.is_valid(), found)

    def absent_texts(self, rows: pa.Table) -> list[str]:
        """Return the texts that it looks for and none of these rows has. Any text is valid, so a slip is no error."""
        if not self.looks_for_text:
            return []
        column = rows[self.condition.column]
        if not self._choices:
            return [self.condition.value] * (pc.index(column, self._operands[0]).as_py() < 0)
        found = set(column.filter(_is_among(column, self._choices[0])).unique().to_pylist())
        return [text for text in self.condition.choices if text not in found]


def absence_notice(
    condition: Condition, texts: Sequence[str], examples: Sequence[str], spelled: Callable[[Condition], str]
) -> str:
    """Say that no row has these texts of a condition, and what may have been meant. `examples` are texts that occur."""
    column = format_names([condition.column])
    notice = f"{spelled(condition)}: no row that was read has {format_names(texts)} in column {column}."
    parts = [part.strip(" '\"") for part in re.split("[,|]", condition.value.strip("()[]"))]
    if not condition.value:
        meant = Condition(condition.column, "is not missing" if condition.comparison == "!=" else "is missing")
        notice += f" An empty cell is a missing value, for which you can pass {spelled(meant)} instead."
    elif not condition.choices and re.search(r"\s(and|or|&&?)\s", condition.value, re.IGNORECASE):
        notice += " Conditions cannot be joined by `and` or `or`. Pass each by itself, and a row must meet all."
    elif condition.choices or len(parts) < 2:
        notice += " Check the spelling and the case."
    else:
        aim, comparison = (
            ("leave out each of them", "not in") if condition.comparison == "!=" else ("keep several", "in")
        )
        meant = Condition.among(condition.column, comparison, parts)
        notice += f" A comparison takes one value. To {aim}, pass {spelled(meant)} instead."
    return f"{notice} Its values include {format_names(examples)}." if examples else notice


def _is_among(column: pa.ChunkedArray | pa.Array, choices: pa.Array) -> pa.ChunkedArray | pa.Array:
    column = column.cast(choices.type, safe=False)
    if pa.types.is_floating(choices.type):  # Adding 0 turns -0.0 into 0.0, which Arrow would tell apart.
        column, choices = (pc.add(each, pa.scalar(0, each.type)) for each in (column, choices))
    return pc.is_in(column, value_set=choices)


def _orders_text(where: Condition, column: ColumnType) -> bool:
    """Tell whether it orders a column of text by a value that was not marked as text with quotes."""
    return column.family == "text" and not where.quoted and where.comparison[0] in "<>"


def _operand(where: Condition, text: str, column: ColumnType, argument: str) -> pa.Scalar:
    """A value of the condition, in a type that a column of this type can be compared with."""
    if column.family == "list":
        raise Error(f"{argument}: column '{escape(where.column)}' is {column}, and lists cannot be compared.")
    if _orders_text(where, column) and _parsed(text, pa.float64()) is not None:
        raise Error(
            f"{argument}: column '{escape(where.column)}' is text, where 9 sorts after 10. "
            "Give it a numeric type with --type, or quote the value to compare as text."
        )
    if (value := _parsed(text, column.arrow)) is not None:
        return value
    # Integers can be compared with 2.5, or with a number past their range.
    if column.family == "number" and (value := _parsed(text, pa.float64())) is not None:
        return value
    # A time with no offset is taken as UTC.
    if isinstance(column, TimestampType):
        value = _parsed(text, pa.timestamp(column.arrow.unit))
        if value is not None:
            return value.cast(column.arrow)
    if (value := column.parse(arrays.strings([text]))[0]).is_valid:
        return value
    raise Error(
        f"{argument}: '{escape(text)}' is not a value of column '{escape(where.column)}', which is {column}. "
        "Write numbers plainly and dates as 2024-12-31; for missing values, write `is missing` or `is not missing`."
    )


def _parsed(text: str, arrow: pa.DataType) -> pa.Scalar | None:
    try:
        return arrays.strings([text]).cast(arrow)[0]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
