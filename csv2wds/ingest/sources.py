"""The one rule that says what a source is, for `convert` and `Loader` alike.

1. A DataFrame, or any table with Arrow's stream interface, or an iterable of them, is frames.
2. A `Dataset`, or a name under which a manifest of ours is found, is a dataset. Remote names that look like files or
   patterns are looked up only if the first of them is no file, since that would cost a request for each.
3. Names that end like tars, and are not folders, are WebDataset shards with no manifest.
4. All other names are files, folders or patterns of CSV, Parquet and JSON Lines, which `discovery` then lists.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from csv2wds.dataset.dataset import Dataset, view_of
from csv2wds.dataset.views import Rows, View
from csv2wds.errors import Error, UsageError
from csv2wds.ingest.frames import is_frame
from csv2wds.shards.manifest import TooNew
from csv2wds.shards.side_files import MissingFile
from csv2wds.shards.stored import NoDataset, StoredDataset
from csv2wds.storage import open_store, public_url, split_url
from csv2wds.storage.store import Damaged, Unavailable

# Rarer extensions, such as .data, are left out, since a dataset's folder may well have one.
_FILE_OR_PATTERN = re.compile(r"[*{]|\.(csv|tsv|txt|psv|gz|zst|bz2|xz|zip|parquet|jsonl|ndjson)$", re.IGNORECASE)
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz)\}*$", re.IGNORECASE)
_NAME_TYPES = (str, os.PathLike, Dataset)


@dataclass(frozen=True)
class Frames:
    frames: Iterator[Any]


@dataclass(frozen=True)
class Datasets:
    views: list[View]


@dataclass(frozen=True)
class Tars:
    names: list[str]


@dataclass(frozen=True)
class Files:
    names: list[str]
    # For one name that could have been a dataset's: why it is not. If it is no file either, that may be the news.
    not_a_dataset: Error | None = None


def resolve(source: Any, storage_options: Mapping[str, Any] | None) -> Frames | Datasets | Tars | Files:
    """Apply the rule. No row is read, and of an iterable of frames only the first is taken."""
    if isinstance(source, _NAME_TYPES) or is_frame(source):
        source = [source]
    if isinstance(source, bytes | Mapping) or hasattr(source, "readline") or not isinstance(source, Iterable):
        advice = " Pass its .collect(), or its .collect_batches()." if hasattr(source, "collect_batches") else ""
        raise UsageError(f"The source must be paths, URLs or DataFrames, not a {type(source).__name__}.{advice}")
    rest = iter(source)
    if not (first := list(islice(rest, 1))) or first[0] is None:
        raise UsageError("The source is empty. Give at least one file, folder, URL or DataFrame.")
    if not isinstance(first[0], _NAME_TYPES):
        return Frames(chain(first, rest))
    items = [*first, *rest]
    if not all(isinstance(item, _NAME_TYPES) for item in items):
        raise UsageError("Give DataFrames only, or paths only: one source cannot mix them.")
    found: list[View | Error] = []
    for item in items:
        probe = not found or isinstance(found[0], View)
        found.append(view_of(item) if isinstance(item, Dataset) else _look_up(os.fspath(item), storage_options, probe))
    if datasets := [each for each in found if isinstance(each, View)]:
        if len(datasets) < len(found):
            raise UsageError(
                f"{datasets[0].name} is a dataset, and other sources are files. Convert it, then --append them."
            )
        return Datasets(datasets)
    names = list(map(os.fspath, items))
    if all(_TAR.search(public_url(name)) and not os.path.isdir(name) for name in names):
        return Tars(names)
    could_be_dataset = len(names) == 1 and not _is_file_or_pattern(names[0])
    return Files(names, found[0] if could_be_dataset and isinstance(found[0], Error) else None)


def _is_file_or_pattern(name: str) -> bool:
    return bool(_FILE_OR_PATTERN.search(split_url(name)[1]) or _TAR.search(public_url(name)))


def _look_up(name: str, storage_options: Mapping[str, Any] | None, probe: bool) -> View | Error:
    """The dataset of this name, or the reason why there is none. Only a `probe` asks about a remote file's name."""
    if name in ("", "-"):
        return NoDataset(name)
    like_remote_file = _is_file_or_pattern(name) and open_store(name, storage_options).high_latency
    if like_remote_file and (not probe or _is_remote_file(name, storage_options)):
        return NoDataset(name)
    try:
        return Rows.of(StoredDataset.open(name, storage_options))
    except (MissingFile, TooNew):  # Neither says that there is no dataset.
        raise
    except (Damaged, Unavailable, UsageError) as error:
        if like_remote_file:  # A server may answer anything for a path under a file.
            return error
        raise
    except Error as error:
        return error


def _is_remote_file(name: str, storage_options: Mapping[str, Any] | None) -> bool:
    folder, file = split_url(name)
    try:
        with closing(open_store(folder, storage_options).session()) as store:
            return store.stat(file).version is not None  # A web server's listing of a folder has no version.
    except Unavailable:
        raise
    except Error:
        return False
