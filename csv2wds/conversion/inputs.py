"""The sources that `convert` was given, as the records that a manifest keeps of them and an `Input` that reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from csv2wds.conversion.append import FRAMES, STREAM
from csv2wds.conversion.options import ConvertOptions
from csv2wds.errors import UnknownColumn, UsageError, unknown_column
from csv2wds.ingest.columns import match_key, require_every_column
from csv2wds.ingest.datasets import DatasetInput
from csv2wds.ingest.discovery import find_files
from csv2wds.ingest.files import FileInput
from csv2wds.ingest.frames import FrameInput
from csv2wds.ingest.input import Input
from csv2wds.ingest.options import CsvOptions
from csv2wds.ingest.sources import Datasets, Files, Frames, Tars, resolve
from csv2wds.shards.manifest import Manifest, SourceRecord


@dataclass(frozen=True)
class FoundSources:
    """The sources, found but not yet read."""

    records: list[SourceRecord]
    # Opens the sources with these numbers. Under --append, their rows must fit the dataset of the given manifest.
    open: Callable[[Sequence[int], Manifest | None], Input]
    on_disk: bool = False


def find_sources(source: Any, options: ConvertOptions, scratch: Path) -> FoundSources:
    """Find the sources. Their input has the columns of --columns, and then any others that the recipe tests."""
    resolved, csv = resolve(source, options.storage_options), options.recipe.csv
    if not (stored := csv.columns):
        return _find(resolved, csv, options, scratch)
    key = match_key if isinstance(resolved, Files) else str  # Only the names in files are matched loosely.
    taken = set(map(key, stored))
    tested = {name: flag for name, flag in options.recipe.tested_columns.items() if key(name) not in taken}
    found = _find(resolved, replace(csv, columns=[*stored, *tested]), options, scratch)

    def open_checked(numbers: Sequence[int], base: Manifest | None) -> Input:
        if base:
            require_every_column(stored, base.schema.names)
        try:
            return found.open(numbers, base)
        except UnknownColumn as error:  # The input takes all names to be from --columns.
            if error.name in tested:
                raise unknown_column(error.name, error.known, tested[error.name]) from None
            raise

    return replace(found, open=open_checked)


def _find(
    resolved: Frames | Datasets | Tars | Files, csv: CsvOptions, options: ConvertOptions, scratch: Path
) -> FoundSources:
    chosen = csv.columns, csv.types or {}
    match resolved:
        case Frames(frames):
            _refuse_csv_options(csv, "DataFrames")
            if options.engine == "ray":
                raise UsageError("--engine ray cannot read DataFrames. Save them as Parquet, or use the local engine.")
            return FoundSources(
                [SourceRecord(FRAMES)], lambda _, base: FrameInput(frames, *chosen, base and base.schema)
            )
        case Datasets(datasets):
            _refuse_csv_options(csv, "a dataset")
            return FoundSources(
                [SourceRecord(d.store.url, int(d.index.length.sum()), d.manifest.fingerprint) for d in datasets],
                lambda numbers, base: DatasetInput([datasets[at] for at in numbers], *chosen, base and base.schema),
                any(not each.store.high_latency for each in datasets),
            )
        case Files(names) | Tars(names):  # The reader of files says what to do about a tar.
            return _files(names, csv, options, scratch)


def _files(names: list[str], csv: CsvOptions, options: ConvertOptions, scratch: Path) -> FoundSources:
    _refuse_streams_on_ray(names, options)  # Before standard input is used up.
    files = find_files(names, dest=options.dest or None, storage_options=options.storage_options, scratch=scratch)
    _refuse_streams_on_ray([file.url for file in files], options)

    def open_files(numbers: Sequence[int], base: Manifest | None) -> Input:
        spellings = [(each.column, each.separator, each.reading) for each in base.spellings] if base else []
        chosen = [files[at] for at in numbers]
        return FileInput(chosen, csv, schema=base and base.schema, spellings=spellings)

    records = [SourceRecord(file.url, file.size, file.version) for file in files]
    return FoundSources(records, open_files, any(not file.store.high_latency for file in files))


def _refuse_streams_on_ray(names: Sequence[str], options: ConvertOptions) -> None:
    if options.engine == "ray" and STREAM in names:
        raise UsageError("--engine ray cannot read standard input or a pipe. Save it as a file, or leave out --engine.")


def _refuse_csv_options(csv: CsvOptions, source: str) -> None:
    if replace(csv, columns=None, types=None) != CsvOptions():
        raise UsageError(f"Of the options for reading CSV, only columns and types apply to {source}.")
