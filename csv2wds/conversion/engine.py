"""The conversion engine: units become encoded blocks, and a packer for each split makes shards of them.

    units --[count]--> --[scatter, sort]--> --encode--> blocks --pack--> shards

Each arrow but the last is a round of tasks on the executor. This module is the driver, which sees only their reports.
Rows are counted first only where there are several units, and a row's number decides its split, order or shard.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from csv2wds.arrays import Ints, keep_freed_memory
from csv2wds.conversion import tasks
from csv2wds.conversion.accounting import Ledger, OnProgress
from csv2wds.conversion.executors.base import Executor, Reported, Task
from csv2wds.conversion.options import Recipe
from csv2wds.conversion.orders import ByColumns, ByRandomKey
from csv2wds.conversion.packed_files import GROWTH
from csv2wds.conversion.reorder import reordered
from csv2wds.conversion.resume import KeptShards, lineage, valid_notes
from csv2wds.conversion.routing import Router
from csv2wds.conversion.tasks import EncodedBlocks, EncodeReport, ReadReport, Rows, SplitSummary, UnitReader
from csv2wds.errors import Error
from csv2wds.ingest.input import Findings, Input, WrongTypeGuess
from csv2wds.shards.blocks import StreamStart
from csv2wds.shards.commit import Destination
from csv2wds.shards.manifest import SourceRecord
from csv2wds.shards.packer import Packer, Written
from csv2wds.shards.row_digest import OtherRows
from csv2wds.stats.statistics import Statistics
from csv2wds.threads import Pool

log = logging.getLogger("csv2wds")


@dataclass
class Engine:
    recipe: Recipe
    input: Input
    sources: Sequence[SourceRecord]
    destinations: dict[int, Destination]  # by split, without those that an earlier run committed
    first_row: int  # under --append, the rows that earlier conversions read
    executor: Executor
    pool: Pool
    scratch: Path
    on_progress: OnProgress

    def __post_init__(self) -> None:
        self._units: Sequence[Any] = ()
        self._findings: dict[int, Findings] = {}  # of the units that have been read to their end

    def run(self) -> tuple[dict[int, Written], Ledger]:
        """Write all shards, and return them by split, with what became of every row.

        The types of a file's columns are guessed from a sample. If the guess proves wrong, however that shows, the
        types are settled from every value, and the conversion starts again. That happens here alone, and at most once.
        """
        keep_freed_memory()
        with self.executor.started():
            self._units = self.executor.units(self.input, 0)
            try:
                try:
                    return self._attempt()
                except WrongTypeGuess:
                    self._settle_types()
                    return self._attempt()
            except Error:
                self.input.explain_failure(self._findings.values())
                raise

    def _settle_types(self) -> None:
        unread = [number for number in range(len(self._units)) if number not in self._findings]
        surveys = (Task(partial(tasks.survey, self.input.survey, self._units[number])) for number in unread)
        with closing(self.executor.run(surveys)) as reports:
            self._findings.update(zip(unread, (findings for findings, _ in reports), strict=True))
        self.input.settle_types(self._all_findings())
        self._findings = {}

    def _attempt(self) -> tuple[dict[int, Written], Ledger]:
        try:
            router = Router(self.input.schema, self.recipe)
        except Error:  # A condition may not suit the guessed type, and yet suit the true one.
            if self.input.settled:
                raise
            raise WrongTypeGuess from None
        ledger = Ledger(self.sources, self.scratch, self.on_progress)
        kept = self._keep_earlier_shards(router, ledger)
        units = self.executor.units(self.input, ledger.current) if ledger.current else self._units
        try:
            written = self._encode_and_pack(self._readers(units, router, ledger), router, kept, ledger)
        except WrongTypeGuess:
            if units is not self._units:  # The findings leave out the sources that were passed over.
                self._findings = {}
            raise
        except OtherRows:
            log.warning("Files have changed since the earlier run, so its shards are written again after all.")
            for destination in self.destinations.values():
                destination.clear()
            return self._attempt()
        return written, ledger

    def _keep_earlier_shards(self, router: Router, ledger: Ledger) -> dict[int, KeptShards]:
        """Delete what stopped runs left, but for the shards that this run would write just the same."""
        # Where blocks end with their unit, a run cannot begin after any shard and still cut the same blocks.
        digests = [] if self.executor.distributed else lineage(self.recipe, self.sources)
        notes = {split: valid_notes(destination, digests) for split, destination in self.destinations.items()}
        if not self.input.settled and any(found[0].reading != self.input.reading for found in notes.values() if found):
            raise WrongTypeGuess  # The earlier run may have met a value that our sample does not hold.
        kept = {
            split: KeptShards(
                self.destinations[split], found, digests, self.input, router.schema, self.recipe, ledger, self.pool
            )
            for split, found in notes.items()
        }
        if not self.recipe.reorders and not self.recipe.split:
            kept[0].skip_finished_sources()
        return kept

    def _readers(self, units: Sequence[Any], router: Router, ledger: Ledger) -> Iterable[Task[Rows]]:
        """Return readers of all rows that are kept, in their final order."""
        executor = self.executor
        gather_bytes = executor.shuffle_bytes if self.recipe.reorders else executor.report_bytes
        readers = [
            UnitReader(self.input.read, unit, number, router, self.first_row, gather_bytes, executor.read_ahead)
            for number, unit in enumerate(units)
        ]
        if router.needs_keys and len(readers) > 1:
            firsts = self._rows_before(list(map(Task, readers)), router, ledger)[0].tolist()
            readers = [replace(each, first_row=self.first_row + firsts[each.number]) for each in readers]
        if not self.recipe.reorders:
            return list(map(Task, readers))
        on_report = partial(self._record, ledger)
        order = ByColumns(self.recipe.sort_by) if self.recipe.sort_by else ByRandomKey()
        size = ledger.bytes_total and ledger.bytes_total * (GROWTH if self.recipe.files else 1)
        return reordered(executor, list(map(Task, readers)), router.selected, order, size, on_report)

    def _encode_and_pack(
        self, readers: Iterable[Task[Rows]], router: Router, kept: dict[int, KeptShards], ledger: Ledger
    ) -> dict[int, Written]:
        statistics = {split: Statistics(router.schema) for split in kept}
        with ExitStack() as stack:
            packers = {}
            for split, each in kept.items():
                sink = stack.enter_context(self.executor.sink(each.destination))
                packers[split] = Packer(sink, self.recipe.shards, each.destination.naming, each.put_note, each.shards)
            encoding = self.executor.run(self._encoding_tasks(readers, router, kept, ledger))
            packed_rows = 0
            for report, handles in stack.enter_context(closing(encoding)):
                match report:
                    case ReadReport():
                        self._record(ledger, report)
                    case EncodedBlocks(split, blocks):
                        packers[split].add(blocks, handles[0])
                        packed_rows += sum(block.entry.rows for block in blocks)
                        if self.recipe.reorders:
                            done = (ledger.bytes_total or 0) * packed_rows // max(1, ledger.rows)
                            stage = "shuffling" if self.recipe.shuffle else "sorting"
                            self.on_progress(stage, done, ledger.bytes_total, packed_rows)
                    case SplitSummary(split, totals):
                        statistics[split].add_totals(totals)
            self.input.conclude(self._all_findings())  # Units that each fit the guess can still refute it together.
            return {split: packer.finish(statistics[split].totals()) for split, packer in packers.items()}

    def _encoding_tasks(
        self, readers: Iterable[Task[Rows]], router: Router, kept: dict[int, KeptShards], ledger: Ledger
    ) -> Iterator[Task[Reported[EncodeReport]]]:
        options, rows_before = self.recipe.shards, None
        if options.shard_rows and self.executor.distributed:
            readers = list(readers)
            rows_before = self._rows_before(readers, router, ledger)[1]
        for number, (read, payloads) in enumerate(readers):
            starts = {}
            for split, each in kept.items():
                if self.executor.distributed:
                    # A task does not know its rows' numbers. The rows that the dataset had tell appends apart.
                    before = 0 if rows_before is None else rows_before.item(number, split)
                    starts[split] = StreamStart(f"{each.next_key}-{number:06d}-", 0, before)
                else:
                    starts[split] = StreamStart(
                        "", each.next_key, 0, each.rows_to_skip, each.statistics, each.rows_digest
                    )
            yield Task(partial(tasks.encode, read, router, options, starts, self.executor.report_bytes), payloads)

    def _rows_before(self, readers: Sequence[Task[Rows]], router: Router, ledger: Ledger) -> tuple[Ints, Ints]:
        """For each reader, the rows that those before it read, and the rows that they give to each split."""
        read = np.zeros(len(readers), np.int64)
        given = np.zeros((len(readers), len(self.recipe.split) or 1), np.int64)
        counting = (
            Task(partial(tasks.count, function, number, router), payloads)
            for number, (function, payloads) in enumerate(readers)
        )
        bytes_done = rows_done = 0
        with closing(self.executor.run(counting)) as reports:
            for (number, report, rows), _ in reports:
                self._findings.update(report.findings)
                read[number] += sum(counts.kept + counts.left_out for counts in report.counts)
                given[number] += rows or 0
                bytes_done += sum(counts.bytes_read for counts in report.counts)
                rows_done += sum(rows)
                self.on_progress("counting", bytes_done, ledger.bytes_total, rows_done)
        return np.cumsum(read) - read, np.cumsum(given, axis=0) - given

    def _record(self, ledger: Ledger, report: ReadReport) -> None:
        self._findings.update(report.findings)
        for counts in report.counts:
            ledger.add(counts)

    def _all_findings(self) -> list[Findings]:
        return [self._findings[number] for number in sorted(self._findings)]
