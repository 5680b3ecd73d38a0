"""`Input`: rows with one schema, from files, datasets or DataFrames, as the conversion engine sees them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from csv2wds.errors import Error
from csv2wds.ingest.csv.evidence import Evidence
from csv2wds.ingest.notices import Notices
from csv2wds.threads import Pool


@dataclass(frozen=True)
class BadRow:
    """A row that was set aside under `--on-bad-rows quarantine`."""

    file: str
    line: int
    reason: str
    text: str


class Share(NamedTuple):
    """What one source gave to a table."""

    source: int  # its place in the list of sources
    rows: int
    bytes_read: int = 0  # of the source as stored; over all its rows, these add up to its size
    empty_rows: int = 0
    bad_rows: tuple[BadRow, ...] = ()


@dataclass(frozen=True)
class SourceRows:
    """Consecutive rows in the input's schema. Small files share a table, since each table has a fixed cost."""

    table: pa.Table
    shares: Sequence[Share]
    # Gives the file, the line and the text of a row of the table, if it came from a file.
    origin: Callable[[int], tuple[str, int, str]] | None = field(default=None, compare=False)

    def by_share(self) -> Iterator["SourceRows"]:
        """Yield the same rows in a table for each share."""

        def origin(first: int, row: int) -> tuple[str, int, str]:
            assert self.origin
            return self.origin(first + row)

        first = 0
        for share in self.shares:
            yield SourceRows(self.table.slice(first, share.rows), [share], self.origin and partial(origin, first))
            first += share.rows


@dataclass
class Findings:
    """What was learned from reading some rows. It is small, and holds none of them."""

    evidence: Evidence = field(default_factory=Evidence)
    notices: Notices = field(default_factory=Notices)


class NoRows(Error):
    """The sources are empty, or have a header and nothing else."""


class WrongTypeGuess(Exception):
    """The types that were guessed from a sample do not hold. They must be settled, and the rows read again."""


# Yields a unit's rows in order, at least once for each source. It notes in the findings what the cells showed, and
# raises `WrongTypeGuess` only once those cover the whole unit.
ReadUnit = Callable[[Any, Pool, Findings], Generator[SourceRows, None, None]]
# As the built-in `map`, but the calls may run in other processes.
Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


class Input(ABC):
    """An input is read a unit at a time. A unit is consecutive rows, in a form that only its input understands.

    Only files have to guess their types. For other inputs, the methods below `split` have nothing to do.
    """

    schema: pa.Schema
    settled = True  # The schema is final. Until it is, `settle_types` may change it, and with it `reading` and `read`.
    reading: str  # a digest of how cells become values: the same sources and reading give the same rows
    read: ReadUnit  # If the input can be split, this pickles.
    survey: Callable[[Any, Pool], Findings]  # Looks at every cell of a unit, and keeps no rows. Only if not `settled`.
    size: int  # the bytes that `split` divides

    @abstractmethod
    def whole(self, first_source: int = 0) -> Any:
        """Return one unit with all rows from this source on."""

    def split(self, size: int, map: Map) -> Sequence[Any]:
        """Return all rows as units of about `size` bytes, for other processes. Files are opened only inside `map`."""
        raise NotImplementedError

    def require_unchanged(self, source: int) -> None:  # noqa: B027
        """Raise if a source has changed. `read` does so at the source's end, but its rows flow on before that."""

    def settle_types(self, findings: Iterable[Findings]) -> None:  # noqa: B027
        """Fix the schema for good, from findings that cover every row."""

    def conclude(self, findings: Iterable[Findings]) -> None:  # noqa: B027
        """Take the findings of all units, and log the notices. Raises `WrongTypeGuess` if they refute the schema."""

    def explain_failure(self, findings: Iterable[Findings]) -> None:  # noqa: B027
        """Log how the sources were read, which may be why reading failed."""

    def spellings(self) -> list[tuple[str, str, str]]:
        """For each column and separator, the decimal mark or order of dates that an append must follow."""
        return []

    def describe(self) -> list[tuple[str, str]]:
        """For --dry-run: each source's name, and how it is read."""
        return []
