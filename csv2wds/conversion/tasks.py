"""The tasks of a conversion, which may run in any process.

Rows travel as Arrow tables. A *reader* is a task that yields them, each with a report of what was read to make it.
Readers are not run by themselves: `count`, `encode` and `reorder.scatter` each wrap one, and consume its rows.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa

from csv2wds.conversion.accounting import RowCounts
from csv2wds.conversion.executors.base import Payload, Reported
from csv2wds.conversion.routing import Router
from csv2wds.errors import Error
from csv2wds.ingest.input import Findings, ReadUnit, SourceRows, WrongTypeGuess
from csv2wds.kernels.tables import RowSizes
from csv2wds.shards.blocks import BlockInfo, BlockStream, StreamStart
from csv2wds.shards.options import ShardOptions
from csv2wds.stats.statistics import Totals
from csv2wds.threads import Pool, in_background

_MOST_BAD_ROWS = 50_000  # in one report


@dataclass
class ReadReport:
    counts: list[RowCounts] = field(default_factory=list)
    findings: dict[int, Findings] = field(default_factory=dict)  # by unit, in its last report


Rows = tuple[pa.Table, ReadReport]
ReadRows = Callable[..., Generator[Rows, None, None]]


@dataclass(frozen=True)
class UnitReader:
    """Reads a unit of the input, and yields the rows that the filter keeps."""

    read: ReadUnit
    unit: Any
    number: int  # of the unit
    router: Router
    first_row: int  # the number of the unit's first row in the whole input
    gather_bytes: int  # Tables are joined up to this size, which depends on their values alone.
    read_ahead: int

    def __call__(self, pool: Pool) -> Generator[Rows, None, None]:
        findings, sizes = Findings(), RowSizes(self.router.schema)
        tables: list[pa.Table] = []
        report, size, bad_rows = ReadReport(), 0, 0
        try:
            with closing(in_background(self.read(self.unit, pool, findings), self.read_ahead)) as pieces:
                for table, counts in self._selected(pieces, pool):
                    tables.append(table)
                    report.counts += counts
                    size += sizes.total(table) if self.gather_bytes else 0
                    bad_rows += sum(len(each.bad_rows) for each in counts)
                    if size >= self.gather_bytes or bad_rows >= _MOST_BAD_ROWS:
                        yield self._joined(tables), report
                        tables, report, size, bad_rows = [], ReadReport(), 0, 0
        except (Error, WrongTypeGuess):  # The driver needs the findings to explain the one, and to mend the other.
            yield self._joined([]), ReadReport(findings={self.number: findings})
            raise
        yield self._joined(tables), replace(report, findings={self.number: findings})

    def _selected(self, pieces: Iterator[SourceRows], pool: Pool) -> Iterator[tuple[pa.Table, list[RowCounts]]]:
        def numbered() -> Iterator[tuple[SourceRows, int]]:
            first_row = self.first_row
            # What a filter leaves out is counted for each source.
            for rows in (each for piece in pieces for each in piece.by_share()) if self.router.filters else pieces:
                yield rows, first_row
                first_row += len(rows.table)

        def select(item: tuple[SourceRows, int]) -> tuple[pa.Table, list[RowCounts]]:
            rows, first_row = item
            table = self.router.select(rows.table, first_row)
            left_out, observed = len(rows.table) - len(table), self.router.observe(rows.table, table)
            return table, [
                RowCounts(source, count - left_out, left_out, empty_rows, bad_rows, bytes_read, observed)
                for source, count, bytes_read, empty_rows, bad_rows in rows.shares
            ]

        return pool.map(select, numbered(), ahead=3) if self.router.filters else map(select, numbered())

    def _joined(self, tables: list[pa.Table]) -> pa.Table:
        return tables[0] if len(tables) == 1 else pa.concat_tables(tables) if tables else pa.table({})


def survey(
    survey_unit: Callable[[Any, Pool], Findings], unit: Any, pool: Pool
) -> Generator[Reported[Findings], None, None]:
    yield survey_unit(unit, pool), ()


def count(
    read: ReadRows, number: int, router: Router, pool: Pool, *payloads: Payload
) -> Generator[Reported[tuple[int, ReadReport, list[int]]], None, None]:
    """Yield the reader's number with each of its reports, and the rows that go to each split."""
    with closing(read(pool, *payloads)) as rows:
        for table, report in rows:
            report.counts = [counts._replace(bad_rows=()) for counts in report.counts]
            yield (number, report, list(map(len, router.split(table))) if len(table) else []), ()


class EncodedBlocks(NamedTuple):
    """Describes a payload: consecutive blocks of one split."""

    split: int
    blocks: Sequence[BlockInfo]


class SplitSummary(NamedTuple):
    split: int
    totals: Totals


EncodeReport = ReadReport | EncodedBlocks | SplitSummary


def encode(
    read: ReadRows,
    router: Router,
    options: ShardOptions,
    starts: dict[int, StreamStart],  # by split
    payload_bytes: int,
    pool: Pool,
    *payloads: Payload,
) -> Generator[Reported[EncodeReport], None, None]:
    """Yield each report of the reader before the blocks that hold its rows, and at the end each split's statistics."""
    with ExitStack() as stack:
        streams = {
            split: stack.enter_context(closing(BlockStream(router.schema, options, start, pool, payload_bytes)))
            for split, start in starts.items()
        }
        for table, report in stack.enter_context(closing(read(pool, *payloads))):
            yield report, ()
            if len(table):
                tables = router.split(table)
                for split, stream in streams.items():
                    yield from ((EncodedBlocks(split, blocks), [data]) for blocks, data in stream.add(tables[split]))
        for split, stream in streams.items():
            yield from ((EncodedBlocks(split, blocks), [data]) for blocks, data in stream.finish())
            yield SplitSummary(split, stream.statistics.totals(pool.map)), ()
