"""The options that say how files are read. docs/csv.md describes each of them."""

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from csv2wds.errors import UsageError, format_names, one_of, text_list, true_or_false, whole_number
from csv2wds.types import TYPE_NAMES, ColumnType, requested_type
from csv2wds.types.lists import DEFAULT_SEPARATOR

WHITESPACE = "whitespace"  # as a delimiter: any run of spaces and tabs, except at the ends of a line
_CHARACTER_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
_CHARACTER_CODE = re.compile(r"\\(?:t|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|0[0-7]{2})")
_LONGEST_MARK = 32  # of a delimiter, or of the start of a comment
_DATE_DIRECTIVES = "YymdbBaAHIMSfpz%"


@dataclass(frozen=True)
class CsvOptions:
    """The checked options. None means that the setting is detected from the files.

    Construction gives each field one spelling, so that equal options have equal reprs, which go into a digest. `types`
    then maps each column to a `ColumnType`.
    """

    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    names: Sequence[str] | None = None
    skip_rows: int | None = None
    quote: str | None = None
    escape: str | None = None
    columns: Sequence[str] | None = None
    types: Mapping[str, Any] | None = None
    null: str | Sequence[str] | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_format: str | None = None
    union_columns: bool = False
    on_bad_rows: str = "error"
    keep_empty_rows: bool = False
    fill_short_rows: bool = False
    trim: bool = False
    comment: str | None = None
    keep_empty_text: bool = False
    exclude: Sequence[str] | None = None
    list_separator: str = DEFAULT_SEPARATOR

    def __post_init__(self) -> None:
        normalized = {
            "delimiter": _delimiter(self.delimiter),
            "quote": _character("quote", self.quote),
            "escape": _character("escape", self.escape) or None,
            "comment": _comment(self.comment),
            "encoding": _encoding(self.encoding),
            "names": _names("names", self.names),
            "columns": _names("columns", self.columns),
            "exclude": _names("exclude", self.exclude),
            "list_separator": _list_separator(self.list_separator),
            "types": _types(self.types),
            "null": None if self.null is None else tuple(sorted(set(_strings("null", self.null)) - {""})) or None,
            "skip_rows": None if self.skip_rows is None else whole_number("skip_rows", self.skip_rows, 0),
            "thousands": " " if self.thousands == "space" else self.thousands,
            "header": None if self.header is None else true_or_false("header", self.header),
        }
        for name in ("union_columns", "keep_empty_rows", "fill_short_rows", "trim", "keep_empty_text"):
            normalized[name] = true_or_false(name, getattr(self, name))
        for name, value in normalized.items():
            object.__setattr__(self, name, value)
        one_of("on_bad_rows", self.on_bad_rows, ("error", "quarantine"))
        if self.decimal is not None:
            one_of("decimal", self.decimal, (".", ","))
        if self.thousands is not None:
            one_of("thousands", self.thousands, (",", ".", " ", "'", "_", "\u00a0", "\u202f", "\u2019"))
            if self.thousands == self.decimal:
                raise UsageError(f"decimal and thousands must differ, but both are {self.decimal!r}.")
        separators = " \t" if self.delimiter == WHITESPACE else self.delimiter or ""
        if twice := set(separators) & {'"' if self.quote is None else self.quote, self.escape}:
            raise UsageError(f"delimiter must differ from quote and escape, but {twice.pop()!r} is used twice.")
        if self.date_format is not None:
            _check_date_format(self.date_format)

    @property
    def markers(self) -> tuple[str, ...]:
        """The cells that `null` makes missing values."""
        return tuple(self.null or ())

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark, if `decimal` or `thousands` settles it."""
        return self.decimal or {",": ".", ".": ","}.get(self.thousands or "")


def _character(argument: str, value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, str):
        if value.lower() in ("", "none"):
            return ""
        character = _CHARACTER_NAMES.get(value.lower(), value)
        if len(character) == 1 and _can_separate(character):
            return character
    raise UsageError(f"{argument} must be one ASCII character, not a letter or digit, or 'none'; not {value!r}.")


def _delimiter(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, str):
        if value.lower() in (WHITESPACE, "\\s+"):
            return WHITESPACE
        spelled = _CHARACTER_NAMES.get(value.lower(), value)
        delimiter = _CHARACTER_CODE.sub(lambda code: code[0].encode().decode("unicode_escape"), spelled)
        if _can_separate(delimiter):
            return delimiter
    raise UsageError(
        f"delimiter must be 'tab', 'whitespace', or up to {_LONGEST_MARK} ASCII characters that are not all letters "
        f"or digits, such as '::' or '\\x01'; not {value!r}."
    )


def _can_separate(text: str) -> bool:
    return 0 < len(text) <= _LONGEST_MARK and text.isascii() and not text.isalnum() and not set(text) & set("\0\r\n")


def _comment(value: object) -> str | None:
    if value is None or (isinstance(value, str) and re.fullmatch(f"[!-~][ -~]{{0,{_LONGEST_MARK - 1}}}", value)):
        return value
    raise UsageError(f"comment must be the ASCII characters that start a comment, such as '#'; not {value!r}.")


def _list_separator(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= _LONGEST_MARK or not value.replace("\t", "").isprintable():
        raise UsageError(f"list_separator must be the text between two items, such as ',' or 'space'; not {value!r}.")
    return _CHARACTER_NAMES.get(value.lower(), value)


def _encoding(value: object) -> str | None:
    if value is None:
        return None
    try:
        "a".encode(str(value))  # Unlike the lookup, this refuses codecs such as base64.
        name = codecs.lookup(str(value)).name
    except (LookupError, ValueError):
        raise UsageError(f"encoding must name a text encoding, such as 'utf-8' or 'cp1252', not {value!r}.") from None
    return "utf-8" if name == "utf-8-sig" else name


def _strings(argument: str, value: object) -> tuple[str, ...]:
    items = text_list(argument, value)
    if any(re.search("[\ud800-\udfff]", item) for item in items):
        raise UsageError(f"{argument} holds bytes that are not text in this terminal's encoding: {value!r}.")
    return tuple(items)


def _names(argument: str, value: object) -> tuple[str, ...] | None:
    if value is None:
        return None
    names = _strings(argument, value)
    if not names or "" in names or isinstance(value, set | frozenset):
        raise UsageError(f"{argument} must be a list of one or more column names, not {value!r}.")
    if len(set(names)) < len(names):
        repeated = sorted({name for name in names if names.count(name) > 1})
        raise UsageError(f"{argument} must not repeat a name, but repeats {format_names(repeated)}.")
    return names


def _types(value: object) -> dict[str, ColumnType] | None:
    if value is None:
        return None
    if not isinstance(value, Mapping) or not all(isinstance(column, str) for column in value):
        raise UsageError(f"types must map column names to types, as in {{'zip': 'string'}}, not {value!r}.")
    types = {}
    for column, given in sorted(value.items()):
        if (found := requested_type(given)) is None:
            raise UsageError(
                f"The type of {format_names([column])} must be one of {format_names(TYPE_NAMES, 20)}, "
                f"a list such as 'string[]', or a vector of numbers such as 'float32[384]'; not {given!r}."
            )
        types[column] = found
    return types or None


def _check_date_format(value: object) -> None:
    used = re.findall("%(.?)", value) if isinstance(value, str) else []
    fields = [{"y": "Y", "b": "m", "B": "m", "I": "H"}.get(letter, letter) for letter in used if letter != "%"]
    known = all(letter and letter in _DATE_DIRECTIVES for letter in used)
    if not known or not {"Y", "m"} <= set(fields) or len(set(fields)) < len(fields):
        raise UsageError(
            f"date_format must give at least a year and a month, as '%d/%m/%Y' does, with each field once, "
            f"from {' '.join('%' + letter for letter in _DATE_DIRECTIVES)}; not {value!r}."
        )
