"""Matches columns by name, between files and with the names that options give."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from csv2wds.errors import Error, format_names, unknown_column
from csv2wds.ingest.filenames import Partitions
from csv2wds.ingest.options import CsvOptions

FileColumns = tuple[str, list[str]]  # the name of a file, and of its columns


def match_key(name: str) -> str:
    """Return a key that is the same for names that differ only in letter case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def speller(known: Sequence[str], key: Callable[[str], str]) -> Callable[[str], str]:
    """Return a function that gives a name as `known` spells it, if one of those is the same or has the same key."""
    exact, by_key = set(known), {key(name): name for name in known}
    return lambda name: name if name in exact else by_key.get(key(name), name)


def match_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Return the position of each wanted name among `names`. Exact matches come first, and none is used twice."""
    exact = {name: index for index, name in reversed(list(enumerate(names)))}
    found = [exact.get(name) for name in wanted]
    if None in found:
        taken = set(found)
        free: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            if index not in taken:
                free.setdefault(match_key(name), []).append(index)
        for column, name in enumerate(wanted):
            if found[column] is None and (indices := free.get(match_key(name))):
                found[column] = indices.pop(0)
    return found


def with_partition_keys(names: Sequence[str], partitions: Partitions) -> list[str]:
    """Return a file's own columns, and then those of its `key=value` folders that it does not have itself."""
    return _union(names, [key for key, _ in partitions])


def _union(names: Sequence[str], more: Sequence[str]) -> list[str]:
    return [*names, *(name for name, found in zip(more, match_columns(more, names), strict=True) if found is None)]


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to store, and whether a file may lack some of them or have others."""

    names: tuple[str, ...]
    origin: str  # where they come from, for messages
    may_lack: bool
    may_add: bool

    @classmethod
    def choose(
        cls, files: Sequence[FileColumns], options: CsvOptions, fixed: list[str] | None, *, union: bool
    ) -> "ColumnSelection":
        """Choose among the files' columns. `fixed` are those of the dataset that is appended to, which come first."""
        (origin, names), wanted = files[0], options.columns
        for other in dict.fromkeys(tuple(columns) for _, columns in files[1:] if union):
            names = _union(names, other)
        if fixed is not None:
            more = [
                name for name, at in zip(wanted or (), match_columns(wanted or (), fixed), strict=True) if at is None
            ]
            origin, names = "the dataset", [*fixed, *(names[at] for at in require_columns(more, names, "--columns"))]
        elif wanted is not None:
            origin, names = "--columns", [names[index] for index in require_columns(wanted, names, "--columns")]
        return cls(tuple(names), origin, may_lack=options.union_columns, may_add=wanted is not None)

    def positions_in(self, file: str, names: Sequence[str], *, has_header: bool, sparse: bool) -> list[int | None]:
        """Return the position of each column in a file. A `sparse` format leaves out columns that have no value."""
        found = match_columns(self.names, names)
        taken = set(found)
        lacks = [name for name, position in zip(self.names, found, strict=True) if position is None]
        adds = [name for index, name in enumerate(names) if index not in taken]
        differences = [f"it lacks {format_names(lacks)}"] if lacks and not (self.may_lack or sparse) else []
        differences += [f"it adds {format_names(adds)}"] if adds and not self.may_add else []
        if not differences:
            return found
        advice = "Pass --union-columns to fill the gaps with missing values, or --columns to pick those that all have."
        if self.origin == "the dataset" and adds and not self.may_add:
            advice = "A dataset cannot gain columns. Pick its own with --columns, or convert everything anew."
        if not has_header or "column_1" in lacks:
            advice += " If only some files have a header, pass --names; if none has, --no-header."
        if file == self.origin:  # JSON Lines, whose first lines gave the columns
            raise Error(f"{file}: a later line adds {format_names(adds)} to the keys of the first ones.\n{advice}")
        raise Error(f"{file}: its columns differ from those of {self.origin}: {'; '.join(differences)}.\n{advice}")


def require_every_column(wanted: Sequence[str], fixed: Sequence[str]) -> None:
    """Raise an error unless --columns names just the columns of the dataset that is appended to."""
    picked = set(require_columns(wanted, fixed, "--columns"))
    if left_out := [name for index, name in enumerate(fixed) if index not in picked]:
        raise Error(
            f"--columns leaves out {format_names(left_out)}, but an append cannot take a column from the "
            "dataset. Name them all, or convert everything again with --overwrite."
        )


def require_columns(wanted: Sequence[str], names: Sequence[str], argument: str) -> list[int]:
    """Match the names given in `argument`, and raise an error if one is not a column."""
    found = match_columns(wanted, names)
    if None in found:
        raise unknown_column(wanted[found.index(None)], names, argument)
    return [index for index in found if index is not None]
