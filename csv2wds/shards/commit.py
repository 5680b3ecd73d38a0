"""A folder or prefix while a dataset is being written there: its lock, its journal and the commit.

Only the manifest is ever replaced, so a reader finds the old dataset or the new one. The journal says which files
are an unfinished run's, so that the next run can keep or clear them and leave all others alone.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import xxhash

from csv2wds.errors import Error, UsageError
from csv2wds.shards import journal as journals
from csv2wds.shards import manifest as manifests
from csv2wds.shards.companions import companions
from csv2wds.shards.index import Index
from csv2wds.shards.journal import Journal, note_name, put_sealed, read_sealed
from csv2wds.shards.manifest import COMPANION_NAMES, Manifest, SideFile, SourceRecord, Spelling, shard_number
from csv2wds.shards.options import TARS
from csv2wds.shards.packer import Naming, Written
from csv2wds.shards.side_files import read_history, side_file
from csv2wds.stats.counts import History, history_to_parquet
from csv2wds.stats.statistics import Statistics
from csv2wds.storage import NotFound, open_store
from csv2wds.storage.store import Damaged, WritableStore

log = logging.getLogger("csv2wds")

# Gives a digest of a run's sources and options, or None if a source has no version to compare.
RunIdentity = Callable[[], str | None]


class _Occupied(Error):
    """The destination holds a dataset, and no run is unfinished there."""


def checked_dest(dest: object) -> str:
    """Return the argument `dest` as text. An empty one would stand for the current folder."""
    if not isinstance(dest, str | os.PathLike) or not os.fspath(dest):
        raise UsageError(f"dest must be a folder or a URL such as s3://bucket/prefix, not {dest!r}.")
    return os.fspath(dest)


def writable_store(url: str, storage_options: Mapping[str, Any] | None) -> WritableStore:
    store = open_store(url, storage_options)
    if not isinstance(store, WritableStore):
        raise UsageError(
            f"{store.url} can only be read. Write to a folder, s3://, gs:// or az://, and copy or serve it."
        )
    return store


@contextmanager
def claim(
    store: WritableStore, *, overwrite: bool, append: bool = False, identity: RunIdentity = lambda: None
) -> Iterator["Destination"]:
    """Lock a destination for one run, and afterwards delete what is no longer needed."""
    with store.lock() as check_lock:
        destination = Destination(store, check_lock, overwrite, append, identity)
        try:
            yield destination
        except BaseException as error:
            # Splits are tidied last to first, so if a later one is finished, this one's run is over too.
            is_over = destination.done and isinstance(error, _Occupied)
            # Shards with a note are worth keeping for the next run.
            if is_over or not (destination.has_notes or destination.committing):
                with suppress(Error), store.impatient():
                    destination.tidy(others_write=destination.shared)
            raise
        try:
            destination.tidy()
        except Error as error:  # To fail now would invite a second append of the same rows.
            log.warning("%s is whole, but old files are left for the next convert to clear: %s", store.url, error)


class Destination:
    """A locked folder that a run writes to.

    Attributes:
        manifest: The one that is there: the old one, and after `commit` the new one.
        base: Under --append, the manifest that the new rows are added to.
        done: An earlier run of the same command committed, and was stopped before it had tidied up.
        shared: Set while other processes write shards too, since they may go on after this one has failed.
    """

    def __init__(
        self, store: WritableStore, check_lock: Callable[[], None], overwrite: bool, append: bool, identity: RunIdentity
    ) -> None:
        self.store, self.check_lock, self._identity = store, check_lock, identity
        self.manifest, journal = _current_manifest(store, overwrite), Journal.read(store)
        if self.manifest and self.manifest.layout == TARS:
            raise Error(
                f"{store.url} holds an index of tars, and those are never replaced or added to. Write to another "
                "folder. To take in more tars, run `csv2wds index` again with --overwrite."
            )
        current = _digest(self.manifest.to_bytes()) if self.manifest else None
        committed = journal is not None and current is not None and journal.manifest == current
        self.done = bool(
            journal and committed and (append or not journal.base) and journal.job and journal.job == identity()
        )
        if self.manifest and not (overwrite or append or self.done):
            raise _Occupied(
                f"{store.url} already holds a dataset of {self.manifest.rows:,} rows. "
                "Pass --overwrite to replace it, or --append to add to it."
            )
        self.base = self.manifest if append and not self.done else None
        self.committing = self.done
        self.shared = False
        base, listed = current if self.base else None, self._listed_files()
        if journal:
            self._journal = journal
            # The journal is another run's if that got as far as its commit, or appended to another dataset than we do.
            if not self.done and (committed or journal.base != base or any(map(self._is_new_shard, listed))):
                self.tidy()
                journal = None
        if journal is None:
            numbers = map(shard_number, [*listed, *(entry.name for entry in store.list("shard-"))])
            self._journal = Journal(max((number + 1 for number in numbers if number is not None), default=0), base)
            store.delete(self._note_names())  # Without their journal, they may be of any run.
            self._journal.write(store)
        self.has_notes = bool(self._note_names())

    @property
    def naming(self) -> Naming:
        return Naming(self._journal.first_shard, first_key=self.base.rows if self.base else 0)

    def require_room_for_companions(self) -> None:
        """Raise if the folder has a sizes.json or an _info.json that is not this dataset's."""
        for name in set(COMPANION_NAMES) - self._listed_files():
            if any(entry.name == name for entry in self.store.list(name)):
                raise Error(f"{self.store.locate(name)} would be replaced. Move it, or write to another folder.")

    def put_note(self, shard: str, note: bytes) -> None:
        """Record what a later run needs in order to keep a finished shard."""
        put_sealed(self.store, note_name(shard), note)
        self.has_notes = True

    def notes(self) -> Iterator[bytes]:
        """In the order of their shards, without any that are damaged."""
        return filter(None, (read_sealed(self.store, name) for name in self._note_names()))

    def clear(self, keep: Iterable[str] = ()) -> None:
        """Delete what unfinished runs left, but for the shards in `keep` and their notes."""
        self._delete_whole_files(keep)
        self.store.discard_unfinished(
            lambda name: (
                self._is_new_shard(name)
                or name in (manifests.NAME, *COMPANION_NAMES, *self._journal.files)
                or name.startswith(journals.NAME)
            )
        )

    def _delete_whole_files(self, keep: Iterable[str] = ()) -> None:
        self.check_lock()
        kept = set(keep)
        notes = set(map(note_name, kept))
        self.store.delete([name for name in self._note_names() if name not in notes])
        self.has_notes = bool(kept)
        shards = [entry.name for entry in self.store.list("shard-") if self._is_new_shard(entry.name)]
        self.store.delete({*shards, *self._journal.files} - kept - self._listed_files())

    def tidy(self, *, others_write: bool = False) -> None:
        """Delete every file of ours that the manifest does not list, and write those that follow from it.

        If `others_write`, their shards in progress stay, or they would fail with an error that hides the cause. So
        does the journal, by which the next run clears what they leave.
        """
        if others_write:
            self._delete_whole_files()
        else:
            self.clear()
        if self.manifest and self.manifest.has_companions and self._journal.manifest:  # There may have been a commit.
            for name, content in companions(self.manifest, self.store.url.rpartition("/")[2]).items():
                self.store.put(name, content)
        if not others_write:
            self.store.delete([journals.NAME])

    def commit(
        self,
        schema: pa.Schema,
        layout: str,
        parts: Sequence[Written],
        sources: Sequence[SourceRecord],
        *,
        shuffled: bool = False,
        quarantine: tuple[SideFile, Path] | None = None,
        spellings: Sequence[Spelling] = (),
        split: str | None = None,
        files: Mapping[str, str] = {},
        members: Mapping[str, str] = {},
    ) -> Manifest:
        """Make these shards, in this order, the dataset, or under `append` the end of it."""
        base = self.base
        if base:
            statistics = Statistics.continuing(schema, base.rows, base.columns, read_history(self.store, base))
        else:
            statistics = Statistics(schema)
        for part in parts:
            statistics.add_totals(part.totals)
        columns, history = statistics.finish()
        index = Index.joined([*([Index.read(self.store, base)] if base else []), *(part.index for part in parts)])
        contents = side_files_of(index, history)
        index_file, *values_file = (file for file, _ in contents)
        spelled = {(each.column, each.separator): each for each in (*(base.spellings if base else ()), *spellings)}
        manifest = Manifest(
            fingerprint=index.fingerprint(schema),
            layout=layout,
            rows=int(index.starts[-1]),
            columns=columns,
            index=index_file,
            shards=[*(base.shards if base else ()), *(shard for part in parts for shard in part.shards)],
            sources=[*(base.sources if base else ()), *sources],
            shuffled=shuffled and not base,
            values=values_file[0] if values_file else None,
            quarantine=[*(base.quarantine if base else ()), *(quarantine[:1] if quarantine else ())],
            spellings=list(spelled.values()),
            split=split,
            files=dict(files) or None,
            members=dict(members) or None,
        )
        if manifest.has_companions:
            self.require_room_for_companions()
        ours = {*self._journal.files, *(self._listed_files() - manifest.file_names())}
        ours.update(file.name for file in manifest.side_files())
        content = manifest.to_bytes()
        self._journal = replace(self._journal, files=sorted(ours), job=self._identity(), manifest=_digest(content))
        self._journal.write(self.store)
        for file, data in contents:
            self.store.put(file.name, data)
        if quarantine:
            with self.store.create(quarantine[0].name, replace=True) as write, quarantine[1].open("rb") as rows_file:
                while data := rows_file.read(1 << 20):
                    write(data)
        self.check_lock()
        self.committing = True  # From here on, a failure may or may not have left the new manifest in place.
        self.store.put(manifests.NAME, content)
        self.manifest = manifest
        return manifest

    def _is_new_shard(self, name: str) -> bool:
        number = shard_number(name)
        return number is not None and number >= self._journal.first_shard

    def _listed_files(self) -> set[str]:
        return self.manifest.file_names() if self.manifest else set()

    def _note_names(self) -> list[str]:
        names = (entry.name for entry in self.store.list(journals.NOTE_PREFIX))
        return sorted(names, key=lambda name: (len(name), name))


def side_files_of(index: Index, history: History) -> list[tuple[SideFile, bytes]]:
    """Return the index and, if any column has counts, the values file."""
    contents = [side_file("index", len(index), index.to_parquet())]
    if history:
        rows = sum(len(counts.counts) for generations in history.values() for counts in generations)
        contents.append(side_file("values", rows, history_to_parquet(history)))
    return contents


def _current_manifest(store: WritableStore, overwrite: bool) -> Manifest | None:
    try:
        return Manifest.read(store)
    except NotFound:
        return None
    except Damaged:
        if not overwrite:
            raise
    log.warning("%s is damaged, so the old shards are not known and will be left.", store.locate(manifests.NAME))
    return None


def _digest(manifest: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(manifest)
