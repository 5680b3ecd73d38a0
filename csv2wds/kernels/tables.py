"""Rows that wait to be encoded, and their sizes.

A block seldom begins or ends where a table does. Slicing and joining tables takes the GIL for each column, so a block
only says which rows of which tables it has, and the compiled kernels read them where they lie.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from csv2wds import kernels
from csv2wds.arrays import Ints
from csv2wds.kernels.count import can_compile
from csv2wds.types import column_types


@dataclass
class SharedTable:
    """A table that several blocks may have rows of. It is handed to the compiled kernels once, if at all."""

    arrow: pa.Table
    _compiled: "kernels.native.ArrowTable | None" = None

    @property
    def compiled(self) -> "kernels.native.ArrowTable":
        # Not a `cached_property`, which in Python 3.11 has one lock for all tables.
        self._compiled = self._compiled or kernels.native.ArrowTable(self.arrow)
        return self._compiled


@dataclass
class BlockRows:
    """The rows of one block."""

    spans: list[tuple[SharedTable, int, int]] = field(default_factory=list)  # each with its start and stop
    count: int = 0
    size: int = 0  # in memory

    @classmethod
    def of(cls, table: pa.Table, size: int = 0) -> Self:
        return cls([(SharedTable(table), 0, len(table))], len(table), size)

    @property
    def column_count(self) -> int:
        return int(self.spans[0][0].arrow.num_columns)

    def add(self, table: SharedTable, start: int, stop: int, size: int) -> None:
        self.spans.append((table, start, stop))
        self.count += stop - start
        self.size += size

    def to_arrow(self) -> pa.Table:
        parts = [table.arrow.slice(start, stop - start) for table, start, stop in self.spans]
        return parts[0] if len(parts) == 1 else pa.concat_tables(parts)

    def compiled(self) -> "list[tuple[kernels.native.ArrowTable, int, int]]":
        return [(table.compiled, start, stop) for table, start, stop in self.spans]


class RowSizes:
    """What rows take in memory, worked out from their values alone."""

    def __init__(self, schema: pa.Schema) -> None:
        types = column_types(schema)
        self._fixed = sum(each.fixed_bytes for each in types)
        self._variable = [(index, each) for index, each in enumerate(types) if each.has_variable_size]
        self._compiled = can_compile(schema)

    def running_total(self, shared: SharedTable) -> "range | Ints | kernels.native.RowTotals":
        """Return the bytes of the rows before each row, and last those of all rows. Few of them are ever asked for."""
        table = shared.arrow
        if not self._variable:
            return range(0, self._fixed * len(table) + 1, self._fixed)
        if self._compiled:
            return kernels.native.RowTotals(shared.compiled, self._fixed)
        totals = np.arange(0, self._fixed * len(table) + 1, self._fixed, dtype=np.int64)
        for index, kind in self._variable:
            sizes = [np.diff(kind.variable_bytes(chunk)) for chunk in table.column(index).chunks]
            totals += np.concatenate([[0], *sizes]).cumsum()
        return totals

    def total(self, table: pa.Table) -> int:
        return int(self.running_total(SharedTable(table))[len(table)])
