"""Opening a dataset: reading its manifest and its index, and saying what is wrong if there are none."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from glob import glob
from typing import Any, NamedTuple, Self

import pyarrow as pa

from csv2wds import patterns
from csv2wds.errors import UsageError, escape, format_names, text_list, unknown_column
from csv2wds.shards import journal
from csv2wds.shards import manifest as manifests
from csv2wds.shards.decode import Decoder
from csv2wds.shards.elsewhere import MARK, IndexAndTars
from csv2wds.shards.index import Index
from csv2wds.shards.manifest import Manifest
from csv2wds.shards.reader import BlockReader
from csv2wds.shards.side_files import MissingFile, read_history
from csv2wds.stats.counts import History
from csv2wds.storage import NotFound, Store, open_store, split_url


class NoDataset(NotFound):
    """There is no manifest at this URL."""


def open_manifest(url: str, storage_options: Mapping[str, Any] | None = None) -> tuple[Store, Manifest]:
    """Read only a dataset's manifest. `url` is that of the folder or of the manifest."""
    store = _dataset_store(url, storage_options)
    with closing(store.session()) as session:
        return store, _read_manifest(session)


class Version(NamedTuple):
    """All of a dataset that an append replaces. The shards that it lists stay."""

    manifest: Manifest
    blocks: Index
    history: History

    @classmethod
    def read(cls, url: str, storage_options: Mapping[str, Any] | None) -> Self:
        dataset = StoredDataset.open(url, storage_options)
        while True:
            try:
                return cls(dataset.manifest, dataset.index, dataset.history)
            except MissingFile:  # A commit between our reads deletes the old values file.
                before, dataset = dataset, StoredDataset.open(url, storage_options)
                if dataset.manifest == before.manifest:
                    raise


@dataclass(frozen=True, eq=False)
class StoredDataset:
    """A store with a manifest and an index that agree. This is what a public `Dataset` wraps."""

    store: Store
    manifest: Manifest
    index: Index

    @classmethod
    def open(cls, url: str, storage_options: Mapping[str, Any] | None = None) -> Self:
        """Read and check the manifest and the index. `url` is that of the folder or of the manifest."""
        store = _dataset_store(url, storage_options)
        with closing(store.session()) as session:
            manifest = _read_manifest(session)
            if manifest.tars_elsewhere and not isinstance(store, IndexAndTars):
                was = "".join(escape(source.url, 200) for source in manifest.sources[:1])
                raise UsageError(
                    f"{store.url} is an index of tars that are elsewhere. Name their folder too, as in "
                    f"'{store.url}{MARK}{was}'."
                )
            while True:
                try:
                    return cls(store, manifest, Index.read(session, manifest))
                except MissingFile:  # A commit has deleted the old index: between our reads, or behind a cache.
                    session.forget(manifests.NAME)
                    before, manifest = manifest, _read_manifest(session)
                    if manifest == before:
                        raise

    @classmethod
    def at(cls, version: Version, url: str, storage_options: Mapping[str, Any] | None) -> Self:
        """Return a version that was read earlier or elsewhere. This reads nothing."""
        dataset = cls(_dataset_store(url, storage_options), version.manifest, version.blocks)
        vars(dataset)["history"] = version.history
        return dataset

    @cached_property
    def history(self) -> History:
        """The value counts of the counted columns. They are read on first use."""
        with closing(self.store.session()) as session:
            return read_history(session, self.manifest)

    @cached_property
    def with_missing(self) -> frozenset[str]:
        """The names of the columns that have a missing value anywhere."""
        return frozenset(column.name for column in self.manifest.columns if column.missing)

    def check_columns(self, names: Sequence[str], argument: str = "columns") -> None:
        """Raise an error that names `argument` unless all of these are columns."""
        for name in names:
            if not isinstance(name, str) or self.manifest.schema.get_field_index(name) < 0:
                raise unknown_column(name, self.manifest.schema.names, argument)

    def column_names(self, given: str | Sequence[str], argument: str = "columns") -> list[str]:
        """Return the columns that these names or patterns stand for."""
        names = patterns.expand(text_list(argument, given), self.manifest.schema.names, argument)
        self.check_columns(names, argument)
        return names

    def batches(
        self, blocks: Sequence[int] | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield a record batch for each of these blocks, in order. By default, all blocks and all columns."""
        names = self.manifest.schema.names if columns is None else columns
        self.check_columns(names)
        reader = BlockReader(self.store, self.manifest.shards, self.index)
        decoder = Decoder(self.manifest.layout, self.manifest.schema, names)
        return reader.batches(range(len(self.index)) if blocks is None else blocks, decoder)


def _dataset_store(url: str, storage_options: Mapping[str, Any] | None) -> Store:
    index_url, mark, tars_url = url.partition(MARK)
    if mark and not os.path.exists(url):
        return IndexAndTars(_dataset_store(index_url, storage_options), open_store(tars_url, storage_options))
    folder, name = split_url(url)
    return open_store(folder if name == manifests.NAME else url, storage_options)


def _read_manifest(store: Store) -> Manifest:
    try:
        return Manifest.read(store)
    except NotFound:
        raise NoDataset(f"There is no dataset at {store.url}: it has no manifest.json. {_advice(store)}") from None


def datasets_inside(store: Store) -> list[str]:
    """Return the names of the subfolders that hold a manifest, as the splits of one conversion do."""
    return sorted(store.subfolders_with(manifests.NAME))


def _advice(store: Store) -> str:
    """Guess why there is no manifest. Only a local folder is searched, since that costs no requests."""
    if folder := store.local_path(""):
        if os.path.isfile(folder.rstrip("/")):
            return "It is a file: `csv2wds convert FILE --dry-run` shows how it would be read."
        if splits := datasets_inside(store):
            return f"There are datasets in its subfolders: name one of {format_names(splits)}."
        if glob("*.tar", root_dir=folder) and not glob(f"{journal.NAME}*", root_dir=folder):
            return "It has tars: `csv2wds index FOLDER` makes a dataset of WebDataset tars."
        if glob(f"{journal.NAME}*", root_dir=folder) or glob(f"*/{journal.NAME}*", root_dir=folder):
            return "A conversion is running here, or was stopped: the same command will finish it."
    return f"{store.url_advice}, or make a dataset with `csv2wds convert SOURCE -o DEST`."
