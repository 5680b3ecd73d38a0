"""`--dry-run`: what a conversion would make of its sources."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from csv2wds.conversion.additions import new_sources
from csv2wds.conversion.job import Job
from csv2wds.conversion.origin import find_origin
from csv2wds.conversion.routing import Router
from csv2wds.ingest.files import FileInput
from csv2wds.shards.stored import NoDataset, open_manifest
from csv2wds.threads import Pool

_ROWS = 5


@dataclass(frozen=True)
class Preview:
    sources: list[tuple[str, str]]  # each one's name, and how it is read
    rows: pa.Table


def preview(source: Any, job: Job) -> Preview:
    """Reads everything, because the types follow from all values."""
    with tempfile.TemporaryDirectory(prefix="csv2wds-") as scratch, Pool(job.threads) as pool:
        origin = find_origin(source, job, Path(scratch), pool)
        base = None
        with suppress(NoDataset):
            base = open_manifest(job.urls()[0], job.storage_options)[1] if job.append and job.dest else None
        if not (places := new_sources(origin.sources, base.sources if base else ())):
            return Preview([], pa.table({}))
        rows = origin.open(places, base)
        rows.settle()
        router, first = Router(rows.schema, job.recipe), rows.schema.empty_table()
        for piece in rows.pieces():
            first = pa.concat_tables([first, router.select(piece.table, 0).table.slice(0, _ROWS - len(first))])
            if len(first) == _ROWS:
                break
        described = (
            rows.describe() if isinstance(rows, FileInput) else [(origin.sources[at].url, "a dataset") for at in places]
        )
        return Preview(described, first)
