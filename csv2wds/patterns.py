"""Names of columns that stand for several: globs such as `pixel*`, and brace patterns such as `x{0..783}`."""

import fnmatch
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from braceexpand import braceexpand

from csv2wds.errors import UsageError, format_names, unknown_column

T = TypeVar("T")
_MOST_NAMES = 1_000_000
_WILDCARD = re.compile(r"[*?[]")
_RANGE = re.compile(r"(-?\d{1,30})\d*\.\.(-?\d{1,30})")


def is_pattern(name: object) -> bool:
    return isinstance(name, str) and bool(_WILDCARD.search(name) or "{" in name)


def expand(names: Iterable[str], known: Sequence[str], argument: str) -> list[str]:
    """Replace each name that is no column, but a pattern, with the columns that it matches. Other names stay.

    A glob gives its columns in their own order, and braces give theirs in the order written. A pattern leaves out the
    columns that are named in full, or by an earlier pattern.
    """
    names, columns = list(names), set(known)
    taken, expanded = {name for name in names if isinstance(name, str)}, []
    for name in names:
        if not is_pattern(name) or name in columns:
            expanded.append(name)
            continue
        for column in matching(name, known, argument):
            if column not in taken:
                taken.add(column)
                expanded.append(column)
    return expanded


def by_column(given: Mapping[str, T], known: Sequence[str], argument: str) -> dict[str, T]:
    """Expand the keys of a dict. Where several match a column, a full name wins, and else the narrowest pattern."""
    columns, matches = set(known), {name: expand([name], known, argument) for name in given}
    widest_first = sorted(given, key=lambda name: (name in columns, -len(matches[name])))
    return {column: given[name] for name in widest_first for column in matches[name]}


def without(names: Sequence[str], exclude: Iterable[str], known: Sequence[str], argument: str) -> list[str]:
    """Return `names` but for those that `exclude` names. Each of those must be a column, or match one."""
    columns = set(known)
    gone = {each for name in exclude for each in ([name] if name in columns else matching(name, known, argument))}
    if not (left := [name for name in names if name not in gone]):
        raise UsageError(f"{argument} leaves none of the columns {format_names(names)}.")
    return left


def matching(pattern: str, known: Sequence[str], argument: str) -> list[str]:
    """Return the columns that a pattern matches. It must match one, and each name in its braces must too."""
    columns, found = set(known), []
    for part in _braces(pattern, argument):
        matches = [part] if part in columns else fnmatch.filter(known, part) if _WILDCARD.search(part) else []
        if not matches:
            raise unknown_column(part, known, argument)
        found += matches
    return found


def _braces(pattern: str, argument: str) -> list[str]:
    sizes = [abs(int(last) - int(first)) + 1 for first, last in _RANGE.findall(pattern)]
    sizes += [group.count(",") + 1 for group in pattern.split("{")[1:]]
    if math.prod(sizes) > _MOST_NAMES:
        raise UsageError(f"{argument}: {format_names([pattern])} stands for over {_MOST_NAMES:,} names. Use a glob.")
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError:  # The braces do not pair up, so they are part of a name.
        return [pattern]
