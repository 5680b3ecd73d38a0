"""What each format makes of a batch: columns of cells, and the lines that gave no row."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from csv2wds.arrays import Ints


class BadLine(NamedTuple):
    line: int  # counted from 0 over the batch
    text: str
    reason: str
    advice: str


@dataclass
class Rows:
    count: int
    columns: dict[int, pa.Array]  # by place in the file: text, or values that are known to be right
    lines: Callable[[], Ints]  # where each row starts; seldom needed, and not free
    text: Callable[[int], str]  # of a row, by its index
    bad: list[BadLine] = field(default_factory=list)
    empty: list[range] = field(default_factory=list)  # of lines
    # For formats that have types of their own:
    kinds: dict[int, int] = field(default_factory=dict)  # the kind that stands for all of a column
    strings: set[int] = field(default_factory=set)  # columns that hold strings, which are never numbers
