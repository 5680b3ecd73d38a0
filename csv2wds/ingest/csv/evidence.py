"""What cells say about the type of their column.

Each cell has traits: bits that say in which notations it can be read, and what else is notable about it. The evidence
for a column is the set of distinct traits of its cells. Its type is a function of that set, and so cannot depend on
where in the input a cell stands, or on which process read it.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import ClassVar, NamedTuple

# Files are grouped by their separator, or by their format if they are not CSV. The files of a group are taken to come
# from one place, and so to write numbers and dates in one way.
FileGroup = str
EXAMPLE_CHARACTERS = 80  # An example of a cell is cut to this length.


class Trait:
    """The bits of a cell's traits. They are plain integers, since they are kept in NumPy arrays."""

    # Notations. A column can be read in those that all of its cells have.
    POINT = 1 << 0  # a number, if "." is the decimal mark
    COMMA = 1 << 1  # a number, if "," is the decimal mark
    DAY_FIRST = 1 << 2  # a date or time, if 01/02 is in February
    MONTH_FIRST = 1 << 3  # a date or time, if 01/02 is in January
    BOOLEAN = 1 << 4
    SPACED = 1 << 5  # digits in groups of three with plain spaces between, as phone numbers are written too
    NUMBER = POINT | COMMA
    TIME = DAY_FIRST | MONTH_FIRST
    MISSING = NUMBER | TIME | BOOLEAN | SPACED  # A missing cell fits every notation.

    # Other traits. A column has those that any of its cells has.
    VALUE = 1 << 6  # not missing
    UNUSUAL = 1 << 7  # not a plain spelling under either decimal mark, so neither the kernel nor Arrow can read it
    HAS_POINT = 1 << 8
    HAS_COMMA = 1 << 9
    FRACTION_BY_POINT = 1 << 10  # not an integer, under that decimal mark
    FRACTION_BY_COMMA = 1 << 11
    GROUPED_BY_POINT = 1 << 12  # has thousands separators, under that decimal mark
    GROUPED_BY_COMMA = 1 << 13
    IDENTIFIER = 1 << 14  # 007, 0x1F, +15551234567, or an integer that int64 cannot hold
    OVERFLOW = 1 << 15  # an integer too long even for float64
    ROUNDED = 1 << 16  # an integer that float64 cannot hold exactly
    CLOCK = 1 << 17  # has a time of day
    LOCAL = 1 << 18  # a date or time with no offset from UTC
    ZONED = 1 << 19
    NANOSECONDS = 1 << 20  # finer than microseconds
    DISTANT = 1 << 21  # outside the years 1677 to 2262, which nanoseconds can reach
    SWAPPABLE = 1 << 22  # another date if day and month are swapped
    ORDERED = 1 << 23  # written with day and month as numbers before the year, so that their order matters
    NEARLY_NUMBER = 1 << 24  # $5, 12%, (3.5)
    NEARLY_DATE = 1 << 25  # 1/2/24
    BEYOND_INT64 = 1 << 26  # an identifier only because int64 cannot hold it
    LIST = 1 << 27  # of JSON or Parquet
    NEARLY_LIST = 1 << 28  # [1, 2] or a|b. The bits from LENGTH_SHIFT on then hold the number of its items.
    # What either of those has among its items.
    INTEGER_ITEM = 1 << 29
    FLOAT_ITEM = 1 << 30
    TEXT_ITEM = 1 << 31
    BOOLEAN_ITEM = 1 << 32
    LENGTH_SHIFT = 33

    # By decimal mark.
    FRACTION: ClassVar = {
        POINT: FRACTION_BY_POINT,
        COMMA: FRACTION_BY_COMMA,
        NUMBER: FRACTION_BY_POINT | FRACTION_BY_COMMA,
    }
    GROUPED: ClassVar = {POINT: GROUPED_BY_POINT, COMMA: GROUPED_BY_COMMA, NUMBER: GROUPED_BY_POINT | GROUPED_BY_COMMA}


class ExampleCell(NamedTuple):
    """A cell to show in a message. Examples sort in the order of the input."""

    source: int
    file: str
    line: int
    text: str


@dataclass
class TraitCounts:
    """The evidence for one column in one group of files."""

    counts: dict[int, int] = field(default_factory=dict)  # of cells, by their traits
    examples: dict[int, ExampleCell] = field(default_factory=dict)  # the first cell with each set of traits
    notations: int = Trait.MISSING  # those that every cell has
    seen: int = 0  # the other traits that any cell has

    def add(self, traits: int, count: int, example: ExampleCell) -> None:
        self.counts[traits] = self.counts.get(traits, 0) + count
        self.examples[traits] = min(example, self.examples.get(traits, example))
        self.notations &= traits
        self.seen |= traits & ~Trait.MISSING


ColumnEvidence = Mapping[FileGroup, TraitCounts]


def seen_in(column: ColumnEvidence) -> int:
    """Return the traits, other than notations, that any cell of the column has in any file."""
    return reduce(or_, (counts.seen for counts in column.values()), 0)


@dataclass
class Evidence:
    """The evidence for all columns. It can be gathered in any order, and does not grow with the input."""

    columns: dict[int, dict[FileGroup, TraitCounts]] = field(default_factory=dict)
    escaped_nulls: dict[int, ExampleCell] = field(default_factory=dict)  # the first \N of each column that has one

    @classmethod
    def merged(cls, parts: Iterable["Evidence"]) -> "Evidence":
        """Return the sum of the parts, which shares nothing with them."""
        merged = cls()
        for part in parts:
            merged.update(part)
        return merged

    def of(self, column: int, group: FileGroup) -> TraitCounts:
        """Return the counts for a column in a group of files, which start out empty."""
        groups = self.columns.setdefault(column, {})
        return groups.get(group) or groups.setdefault(group, TraitCounts())

    def update(self, other: "Evidence", ignored: Collection[int] = ()) -> bool:
        """Add `other`, but for the `ignored` columns. Return whether it had a cell with traits not seen before."""
        is_new = not other.escaped_nulls.keys() <= self.escaped_nulls.keys()
        for column, cell in other.escaped_nulls.items():
            self.escaped_nulls[column] = min(cell, self.escaped_nulls.get(column, cell))
        for column, groups in other.columns.items():
            if column not in ignored:
                for group, theirs in groups.items():
                    ours = self.of(column, group)
                    is_new = is_new or not theirs.counts.keys() <= ours.counts.keys()
                    for traits, count in theirs.counts.items():
                        ours.add(traits, count, theirs.examples[traits])
        return is_new
