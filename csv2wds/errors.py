"""The errors that csv2wds raises on purpose, and the wording that they share."""

import difflib
import functools
import json
import os
import shlex
import sys
import warnings
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral


class Error(Exception):
    """The base of every error that csv2wds raises on purpose. Its text says where, what, and what to do.

    Example:
        >>> import csv2wds
        >>> try:
        ...     csv2wds.Loader("flights", 64, columns=["huor"])
        ... except csv2wds.Error as error:
        ...     print(error)
        columns: there is no column 'huor'. Did you mean 'hour'? The columns are ...
    """


class UsageError(Error, ValueError):
    """An argument is wrong in itself, whatever the data. The command exits with 2."""


class UnknownColumn(Error):
    """An argument names a column that is not there. `unknown_column` makes it."""

    name: str
    known: Sequence[str]


def escape(text: str, limit: int | None = None) -> str:
    """Spell out control characters, so that text from a file cannot steer a terminal, and cut it at `limit`."""
    if limit is not None and len(text) > limit:
        text = text[:limit] + "..."
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def format_names(names: Sequence[str], most: int = 12) -> str:
    """Return the first `most` names, quoted and escaped, with a count of the rest."""
    shown = ", ".join(f"'{escape(name, 60)}'" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shell_word(text: str) -> str:
    """Quote text as one argument of a command that is safe to print, and runs as pasted."""
    if text.isprintable():
        return shlex.quote(text)
    plain = (c if c.isprintable() and c not in "\\'!" else "".join(f"\\x{b:02x}" for b in os.fsencode(c)) for c in text)
    return f"$'{''.join(plain)}'"


def type_flag(column: str, type: object) -> str:
    """Return the flag of `csv2wds convert` that gives a column a type."""
    return f"--type {shell_word(f'{column}={type}')}"


def python_literal(value: str | list[str]) -> str:
    """Spell text as Python that is safe to print. Python would read JSON's escapes of an emoji as two characters."""
    return escape(json.dumps(value, ensure_ascii=False))


def unknown_column(name: object, known: Sequence[str], argument: str) -> Error:
    folded = {column.casefold(): column for column in known}
    nearest = difflib.get_close_matches(str(name).casefold(), folded, n=1, cutoff=0.5)
    hint = f" Did you mean {format_names([folded[nearest[0]]])}?" if nearest else ""
    if "," in str(name) and all(part.strip() in known for part in str(name).split(",")):
        hint = " From Python, give several columns as a list."
    error = UnknownColumn(
        f"{argument}: there is no column {format_names([str(name)])}.{hint} The columns are {format_names(known)}."
    )
    error.name, error.known = str(name), known
    return error


def whole_number(argument: str, value: object, least: int) -> int:
    """Return an argument as an int, or raise a `UsageError` that gives the rule and the value."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{argument} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def true_or_false(argument: str, value: object) -> bool:
    """Return an argument as a bool. Text is refused, since Python takes even "false" for true."""
    if isinstance(value, str) or value not in (True, False):
        raise UsageError(f"{argument} must be True or False, not {value!r}.")
    return bool(value)


def text_list(argument: str, value: object) -> list[str]:
    """Return None, one text or several as a list. A set is sorted, since its order differs from process to process."""
    if value is None:
        return []
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(item, str) for item in items):
        raise UsageError(f"{argument} must be a string or a list of strings, not {value!r}.")
    return (sorted if isinstance(value, set | frozenset) else list)(map(str, items))


def one_of(argument: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(f"{argument} must be one of {format_names(list(choices))}, not {value!r}.")


def warn(message: str) -> None:
    """Issue a warning that points at the first caller outside this package."""
    package, frame, level = os.path.dirname(__file__) + os.sep, sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith((package, functools.__file__)):  # for cached_property
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
