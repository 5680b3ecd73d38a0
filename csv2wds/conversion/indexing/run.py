"""One run of `csv2wds index`. It writes a manifest and side files, and deletes nothing but earlier ones of those."""

import logging
import os
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from csv2wds.conversion.accounting import OnProgress
from csv2wds.conversion.indexing.columns import Survey
from csv2wds.conversion.indexing.finding import find_tars
from csv2wds.conversion.indexing.reading import read_tar
from csv2wds.errors import Error, UsageError, counted, escape, format_names
from csv2wds.ingest.discovery import REQUESTS_AT_ONCE, SourceFile
from csv2wds.shards import journal
from csv2wds.shards import manifest as manifests
from csv2wds.shards.commit import side_files_of, writable_store
from csv2wds.shards.elsewhere import MARK
from csv2wds.shards.index import Block, Index
from csv2wds.shards.manifest import Manifest, Shard, SourceRecord, schema_of
from csv2wds.shards.options import TARS
from csv2wds.shards.samples import BadSample
from csv2wds.storage import NotFound, Store
from csv2wds.storage.store import AccessDenied, Damaged, WritableStore
from csv2wds.threads import Pool, usable_cores

log = logging.getLogger("csv2wds")

_ELSEWHERE = "-o FOLDER to put the index elsewhere"


def index_tars(
    specs: Sequence[str],
    dest: str | None,
    *,
    overwrite: bool,
    as_bytes: Collection[str],
    threads: int | None,
    on_progress: OnProgress,
) -> tuple[str, Manifest]:
    """Return the URL by which the tars now load, and their manifest."""
    tars, names = find_tars(specs)
    store = writable_store(dest, None) if dest else tars
    folder = None if dest else store.local_path("")
    if not isinstance(store, WritableStore) or (folder and os.path.isdir(folder) and not os.access(folder, os.W_OK)):
        raise UsageError(f"{store.url} can only be read. Pass {_ELSEWHERE}.")
    is_elsewhere = store.url != tars.url
    with ExitStack() as stack:
        try:
            check_lock = stack.enter_context(store.lock())
        except AccessDenied as error:
            raise AccessDenied(f"{error}\nIf the tars can only be read, pass {_ELSEWHERE}.") from None
        old = _replaced_manifest(store, overwrite)
        shards, index, survey = _read_all(tars, names, as_bytes, threads, on_progress)
        rows = int(index.starts[-1])
        columns, history = survey.finish(rows)
        schema = schema_of(columns)
        # A sample takes room in every column, also in those that it lacks.
        index = replace(index, decoded=index.length + index.rows * np.int64(8 * len(columns)))
        contents = side_files_of(index, history)
        manifest = Manifest(
            fingerprint=index.fingerprint(schema),
            layout=TARS,
            rows=rows,
            columns=columns,
            index=contents[0][0],
            shards=shards,
            sources=[SourceRecord(tars.url, sum(shard.bytes for shard in shards), rows=rows)],
            values=contents[1][0] if history else None,
            tars_elsewhere=is_elsewhere or None,
        )
        for file, data in contents:
            store.put(file.name, data)
        check_lock()
        store.put(manifests.NAME, manifest.to_bytes())
        store.delete({file.name for file in old.side_files()} - manifest.file_names() if old else ())
    return f"{store.url}{MARK}{tars.url}" if is_elsewhere else store.url, manifest


def _replaced_manifest(store: WritableStore, overwrite: bool) -> Manifest | None:
    if any(store.list(journal.NAME)):
        raise Error(f"{store.url} has a conversion that was stopped. Finish it with its command, or pass {_ELSEWHERE}.")
    try:
        old = Manifest.read(store)
    except NotFound:
        return None
    except Damaged:
        if overwrite:
            return None
        raise
    if old.layout != TARS:
        raise Error(f"{store.url} is a converted dataset, which has its index. Load that folder, or pass {_ELSEWHERE}.")
    if not overwrite:
        raise Error(
            f"{store.url} already has an index of {counted(len(old.shards), 'tar')}, from "
            f"{escape(old.shards[0].name)} on. Pass --overwrite to replace it, or for other tars {_ELSEWHERE}."
        )
    return old


def _read_all(
    store: Store, names: Sequence[str], as_bytes: Collection[str], threads: int | None, on_progress: OnProgress
) -> tuple[list[Shard], Index, Survey]:
    shards, indexes, survey, empty, passed_over = [], [], Survey(), [], []
    threads = threads or max(usable_cores(), REQUESTS_AT_ONCE * store.high_latency)
    with Pool(threads) as pool, closing(store.session()) as session:
        files = [
            SourceFile(escape(store.locate(name)), store.locate(name), size, version, session, name)
            for name, size, version in pool.map(session.stat, names)
        ]
        with closing(_Progress(on_progress, sum(file.size or 0 for file in files))) as progress:
            # Results are small, so many may wait for one large tar.
            read = pool.map(lambda file: read_tar(file, as_bytes, progress.add), files, 2 * threads)
            for file, contents in zip(files, read, strict=True):
                if contents.passed_over:
                    passed_over.append((contents.passed_over, contents.first_passed_over, file.name))
                if not contents.blocks:
                    empty.append(file.key)
                    continue
                shards.append(Shard(file.key, contents.rows, contents.bytes))
                indexes.append(Index.of(contents.blocks))
                try:
                    survey.add_totals(contents.columns)
                except BadSample as error:
                    raise Error(f"{file.name}: {error}") from None
    if passed_over:
        count, (_, name, where) = sum(each[0] for each in passed_over), passed_over[0]
        what = counted(count, "file")
        log.warning("Passed over %s with a hidden name or no extension, such as %s in %s.", what, name, where)
    if not shards:
        raise Error(f"The tars in {store.url} hold no samples, which are files such as 0001.jpg. Check the pattern.")
    if empty:
        log.warning("Left out, since they hold no samples: %s.", format_names(empty, 5))
    return shards, Index.joined(indexes), survey


class _Progress:
    """Adds up the blocks of all threads. Once it is closed, it stops each of them at its next block."""

    def __init__(self, on_progress: OnProgress, total: int) -> None:
        self._on_progress, self._total, self._lock = on_progress, total, threading.Lock()
        self._bytes = self._rows = 0
        self._closed = False

    def add(self, block: Block) -> None:
        with self._lock:
            if self._closed:
                raise CancelledError
            self._bytes, self._rows = self._bytes + block.length, self._rows + block.rows
            self._on_progress("indexing", self._bytes, self._total or None, self._rows)

    def close(self) -> None:
        self._closed = True
