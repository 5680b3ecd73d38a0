"""Accounting for every row that is read: the counts by source, the file of quarantined rows, and the progress."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from csv2wds.conversion.routing import Observed
from csv2wds.errors import Error
from csv2wds.ingest.input import BadRow
from csv2wds.shards.manifest import SideFile, SourceRecord
from csv2wds.shards.side_files import quarantine_file

# Gets the name of the stage, the bytes done, the total bytes if known, and the rows done.
OnProgress = Callable[[str, int, int | None, int], None]


class RowCounts(NamedTuple):
    """What became of some rows of one source. Of the rows themselves, it holds only the bad ones."""

    source: int
    kept: int
    left_out: int
    empty: int
    bad_rows: tuple[BadRow, ...]
    bytes_read: int
    observed: Observed


class Ledger:
    """The totals of one attempt at a conversion."""

    def __init__(self, sources: Sequence[SourceRecord], scratch: Path, on_progress: OnProgress) -> None:
        self.sources = [replace(source) for source in sources]
        self.current = 0  # All sources before this one are finished.
        self.rows = 0
        self.observed: Observed | None = None  # in all rows so far
        self._on_progress, self._bytes = on_progress, 0
        sizes = [source.size for source in sources if source.size is not None]
        self.bytes_total = sum(sizes) if len(sizes) == len(sources) else None
        self._quarantine = scratch / "quarantine.jsonl"
        self._quarantine.write_bytes(b"")

    def skip(self, source: SourceRecord) -> None:
        """Take over the counts of a source that an earlier run finished."""
        self.sources[self.current] = source
        self.current += 1
        self.rows += source.rows
        self._bytes += source.size or 0
        self.observed = Observed()  # Its rows may have held anything.

    def add(self, counts: RowCounts) -> None:
        source, self.current = self.sources[counts.source], counts.source
        source.rows += counts.kept
        source.left_out += counts.left_out
        source.quarantined += len(counts.bad_rows)
        source.empty += counts.empty
        self.rows += counts.kept
        self._bytes += counts.bytes_read
        self.observed = self.observed.merge(counts.observed) if self.observed else counts.observed
        if counts.bad_rows:
            try:
                with self._quarantine.open("a") as file:
                    file.writelines(json.dumps(asdict(row)) + "\n" for row in counts.bad_rows)
            except OSError as error:
                raise Error(f"{self._quarantine}: {error.strerror}. Set TMPDIR to a disk with room.") from None
        self._on_progress("converting", self._bytes, self.bytes_total, self.rows)

    def quarantine(self) -> tuple[SideFile, Path] | None:
        """The manifest's record of the quarantined rows and the file that holds them, if there are any."""
        if not (rows := sum(source.quarantined for source in self.sources)):
            return None
        with self._quarantine.open("rb") as content:
            return quarantine_file(rows, content), self._quarantine
