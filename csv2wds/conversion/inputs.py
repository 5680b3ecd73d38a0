"""The sources that `convert` was given, as the records that a manifest keeps of them and an `Input` that reads them."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from csv2wds.conversion.append import FRAMES, STREAM
from csv2wds.conversion.column_patterns import has_patterns, with_names
from csv2wds.conversion.options import ConvertOptions, Recipe
from csv2wds.conversion.packed_files import InputWithFiles, SourceFolder
from csv2wds.dataset.views import View
from csv2wds.errors import Error, UnknownColumn, UsageError, escape, unknown_column
from csv2wds.ingest.columns import match_key, require_every_column, speller
from csv2wds.ingest.datasets import DatasetInput, stored_bytes
from csv2wds.ingest.discovery import find_files
from csv2wds.ingest.files import FileInput, column_names
from csv2wds.ingest.frames import FrameInput, frame_columns
from csv2wds.ingest.input import Input
from csv2wds.ingest.options import CsvOptions
from csv2wds.ingest.sources import Datasets, Files, Frames, Tars, resolve
from csv2wds.shards.manifest import Manifest, SourceRecord
from csv2wds.storage import Store, open_store
from csv2wds.types import STRING


@dataclass(frozen=True)
class FoundSources:
    """The sources, found but not yet read."""

    records: list[SourceRecord]
    # Opens the sources with these numbers. Under --append, their rows must fit the dataset of the given manifest.
    open: Callable[[Sequence[int], Manifest | None], Input]
    recipe: Recipe  # with the names of columns in place of any patterns
    on_disk: bool = False


class _Found(NamedTuple):
    """Sources of one kind, before their columns are chosen."""

    records: list[SourceRecord]
    open: Callable[[CsvOptions, Sequence[int], Manifest | None], Input]
    column_names: Callable[[], Sequence[str]]
    on_disk: bool = False
    folders: Sequence[Store | None] = ()  # of the sources that are in one


def find_sources(source: Any, options: ConvertOptions, scratch: Path) -> FoundSources:
    """Find the sources. Their input has the columns of --columns, and then any others that the recipe tests."""
    resolved, recipe = resolve(source, options.storage_options), options.recipe
    key = match_key if isinstance(resolved, Files) else str  # Only the names in files are matched loosely.
    found = _find(resolved, options, scratch)
    if has_patterns(recipe):
        recipe = with_names(recipe, found.column_names(), key)
    if recipe.files:
        found, recipe = _with_files(found, recipe, options, key)
    if not (stored := recipe.csv.columns):
        return FoundSources(found.records, partial(found.open, recipe.csv), recipe, found.on_disk)
    taken = set(map(key, stored))
    tested = {name: flag for name, flag in recipe.tested_columns.items() if key(name) not in taken}

    def open_checked(numbers: Sequence[int], base: Manifest | None) -> Input:
        if base:
            require_every_column(stored, base.schema.names)
        try:
            return found.open(replace(recipe.csv, columns=[*stored, *tested]), numbers, base)
        except UnknownColumn as error:  # The input takes all names to be from --columns.
            if error.name in tested:
                raise unknown_column(error.name, error.known, tested[error.name]) from None
            raise

    return FoundSources(found.records, open_checked, recipe, found.on_disk)


def _with_files(
    found: _Found, recipe: Recipe, options: ConvertOptions, key: Callable[[str], str]
) -> tuple[_Found, Recipe]:
    """Return sources whose inputs have the columns of --files too, and the recipe with those among its columns."""
    known = found.column_names()
    spelled = speller(known, key)
    files = {name: spelled(column) for name, column in recipe.files}
    for name, column in files.items():
        if column not in known:
            raise unknown_column(column, known, "--files")
        if name in known and name != column:
            raise Error(f"--files: the source has a column '{escape(name)}' already. Give the files another name.")
    stored = recipe.csv.columns and [spelled(name) for name in recipe.csv.columns if name not in files]
    # A path is text, also if it looks like a number.
    types = {name: kind for name, kind in (recipe.csv.types or {}).items() if spelled(name) not in files.values()}
    csv = replace(recipe.csv, columns=None if stored is None else [*stored, *files])
    recipe, folders = replace(recipe, csv=csv, files=tuple(files.items())), _source_folders(found, options)

    def open_with_files(csv: CsvOptions, numbers: Sequence[int], base: Manifest | None) -> Input:
        read = [*(spelled(name) for name in csv.columns or () if name not in files), *files.values()]
        csv = replace(
            csv, columns=csv.columns and [*dict.fromkeys(read)], types=types | dict.fromkeys(files.values(), STRING)
        )
        if base:  # The sources have none of the dataset's files, but may have paths under the same name.
            columns = [each for each in base.columns if files.get(each.name, each.name) == each.name]
            base = replace(
                base, columns=[replace(each, type=STRING.name) if each.name in files else each for each in columns]
            )
        return InputWithFiles(found.open(csv, numbers, base), recipe, stored, [folders[at] for at in numbers])

    return found._replace(open=open_with_files), recipe


def _source_folders(found: _Found, options: ConvertOptions) -> list[SourceFolder]:
    given = open_store(options.files_root, options.storage_options) if options.files_root else None
    if given and (folder := given.local_path("")) and not os.path.isdir(folder):
        raise Error(f"--files-root: {escape(given.url)} is not a folder. Check the path.")
    folders = []
    for record, own in zip_longest(found.records, found.folders):
        if not (root := given or own):
            raise UsageError("This source is no file in a folder, so say where its paths start with --files-root.")
        folders.append(SourceFolder(escape(record.url), root))
    return folders


def _find(resolved: Frames | Datasets | Tars | Files, options: ConvertOptions, scratch: Path) -> _Found:
    match resolved:
        case Frames(frames):
            return _frames(iter(frames), options)
        case Datasets(datasets):
            return _datasets(datasets, options)
        case Files(names) | Tars(names):  # The reader of files says what to do about a tar.
            return _files(names, options, scratch)


def _frames(frames: Iterator[Any], options: ConvertOptions) -> _Found:
    _refuse_csv_options(options.recipe, "DataFrames")
    if options.engine == "ray":
        raise UsageError("--engine ray cannot read DataFrames. Save them as Parquet, or use the local engine.")

    def names() -> list[str]:
        nonlocal frames
        first, found = frame_columns(next(frames))
        frames = chain(iter([first]), frames)
        return found

    def open_frames(csv: CsvOptions, _: Sequence[int], base: Manifest | None) -> Input:
        return FrameInput(frames, csv.columns, csv.types or {}, base and base.schema)

    return _Found([SourceRecord(FRAMES)], open_frames, names)


def _datasets(datasets: Sequence[View], options: ConvertOptions) -> _Found:
    _refuse_csv_options(options.recipe, "a dataset")

    def open_datasets(csv: CsvOptions, numbers: Sequence[int], base: Manifest | None) -> Input:
        return DatasetInput([datasets[at] for at in numbers], csv.columns, csv.types or {}, base and base.schema)

    records = [SourceRecord(each.name, stored_bytes(each), each.key) for each in datasets]
    on_disk = any(not part.stored.store.high_latency for each in datasets for part in each.rows.parts)
    return _Found(records, open_datasets, lambda: datasets[0].schema.names, on_disk)


def _files(names: list[str], options: ConvertOptions, scratch: Path) -> _Found:
    _refuse_streams_on_ray(names, options)  # Before standard input is used up.
    files = find_files(names, dest=options.dest or None, storage_options=options.storage_options, scratch=scratch)
    _refuse_streams_on_ray([file.url for file in files], options)

    def open_files(csv: CsvOptions, numbers: Sequence[int], base: Manifest | None) -> Input:
        spellings = [(each.column, each.separator, each.reading) for each in base.spellings] if base else []
        return FileInput([files[at] for at in numbers], csv, schema=base and base.schema, spellings=spellings)

    records = [SourceRecord(file.url, file.size, file.version) for file in files]
    on_disk = any(not file.store.high_latency for file in files)
    folder_of = cache(partial(_subfolder, options))
    folders = [
        None if file.url == STREAM else folder_of(file.store, file.key.rpartition("/")[0])
        for file in (files if options.recipe.files else ())
    ]
    return _Found(records, open_files, partial(column_names, files, options.recipe.csv), on_disk, folders)


def _subfolder(options: ConvertOptions, store: Store, name: str) -> Store:
    return open_store(store.locate(name), options.storage_options) if name else store


def _refuse_streams_on_ray(names: Sequence[str], options: ConvertOptions) -> None:
    if options.engine == "ray" and STREAM in names:
        raise UsageError("--engine ray cannot read standard input or a pipe. Save it as a file, or leave out --engine.")


def _refuse_csv_options(recipe: Recipe, source: str) -> None:
    csv = recipe.csv
    if recipe.files:  # A file that cannot be read makes a bad row of any source.
        csv = replace(csv, on_bad_rows=CsvOptions.on_bad_rows)
    if replace(csv, columns=None, exclude=None, types=None) != CsvOptions():
        raise UsageError(f"Of the options for reading CSV, only columns, exclude and types apply to {source}.")
