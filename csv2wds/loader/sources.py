"""A loader's source as a dataset. Files are converted into a cache by one process, while the others wait."""

import logging
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from csv2wds.conversion.convert import convert
from csv2wds.dataset.views import Rows, View
from csv2wds.digests import short_digest
from csv2wds.errors import Error, UsageError
from csv2wds.ingest.discovery import SourceFile, find_files
from csv2wds.ingest.sources import Datasets, Files, Frames, Tars, resolve
from csv2wds.shards.stored import StoredDataset
from csv2wds.storage import open_store, public_url
from csv2wds.storage.once import compute_once

log = logging.getLogger("csv2wds")


def open_source(source: Any, cache_dir: str, storage_options: Mapping[str, Any] | None) -> View | Tars:
    match resolve(source, storage_options):
        case Frames():
            raise UsageError(
                "A source is a URL, a Dataset, a pattern of shards or CSV files, or a dict of them with weights, "
                f"not this {type(source).__name__}. To load a DataFrame, first call csv2wds.convert(frame, dest)."
            )
        case Datasets(views):
            return Rows.join(views)
        case Tars() as tars:
            return tars
        case Files() as files:
            return Rows.of(_open_files(files, cache_dir, storage_options))


def open_dataset(source: Any, cache_dir: str, storage_options: Mapping[str, Any] | None) -> View:
    """As `open_source`, where statistics or an index are needed: in a mix, and for `stats_from`."""
    if isinstance(opened := open_source(source, cache_dir, storage_options), Tars):
        raise UsageError(
            f"{public_url(opened.names[0])}: shards with no manifest cannot be in a mix or give statistics. "
            "Pass the dataset's folder."
        )
    return opened


def _open_files(source: Files, cache_dir: str, storage_options: Mapping[str, Any] | None) -> StoredDataset:
    if "-" in source.names:
        raise UsageError("A loader cannot read standard input. Run `csv2wds convert - -o DEST` first.")
    try:
        with tempfile.TemporaryDirectory(prefix="csv2wds-") as scratch:
            files = find_files(source.names, dest=cache_dir, storage_options=storage_options, scratch=Path(scratch))
    except Error as error:
        raise source.not_a_dataset or error from None
    try:
        return _converted(source.names, files, cache_dir, storage_options)
    except Error as error:
        # A store that cannot list cannot tell a file from a folder, and may have sent the page of a folder.
        if source.not_a_dataset and not files[0].store.can_list:
            raise Error(f"{source.not_a_dataset}\nNor does it load as a file: {error}") from None
        raise


def _converted(
    names: Sequence[str], files: Sequence[SourceFile], cache_dir: str, storage_options: Mapping[str, Any] | None
) -> StoredDataset:
    if unknown := [file.name for file in files if file.version is None]:
        raise Error(
            f"{unknown[0]} has no ETag or date to tell whether it has changed. Run `csv2wds convert` on it first."
        )
    urls = [open_store(name, storage_options).url for name in names]
    name, made_from = short_digest(urls), [(file.url, file.size, file.version) for file in files]
    conversions = Path(os.path.expanduser(cache_dir), "converted")
    with suppress(Error):  # Version 0.1 converted into this folder, and its loaders' states are of that dataset.
        dataset = StoredDataset.open(str(conversions / name))
        if [(source.url, source.size, source.version) for source in dataset.manifest.sources] == made_from:
            return dataset
    folder = conversions / f"{name}-{short_digest(made_from)}"

    # The dataset's own folder is called alike in every version, so that ranks with different ones are compared.
    def compute(draft: Path) -> None:
        log.warning("Converting %s into %s. Later runs will reuse it.", ", ".join(map(public_url, names[:3])), folder)
        outdated = set(conversions.glob(f"{name}*")) - {folder}
        try:
            convert(names, draft / name, quiet=True, storage_options=storage_options)
        except Error as error:
            raise Error(
                f"{error}\nA loader takes no such flags: run `csv2wds convert` with them, and load the result."
            ) from None
        for each in outdated:
            shutil.rmtree(each, ignore_errors=True)

    return compute_once(folder, compute, lambda result: StoredDataset.open(str(result / name)))
