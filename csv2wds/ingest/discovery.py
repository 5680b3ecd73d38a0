"""Expanding the files, folders, patterns and URLs that the user named into a list of source files."""

import glob
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from braceexpand import braceexpand

from csv2wds.errors import Error, UsageError, escape, format_names
from csv2wds.ingest import filenames
from csv2wds.ingest.notices import log
from csv2wds.storage import Entry, NotFound, Store, local_path, open_store, public_url, split_url
from csv2wds.storage.store import AccessDenied, Changed, Unavailable, changed_while_read
from csv2wds.storage.urls import WILDCARD, matches_glob
from csv2wds.threads import Pool

REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class SourceFile:
    """A file to read rows from."""

    name: str  # as the user knows it, and safe to print
    url: str  # absolute, and free of secrets; "-" for standard input or a pipe
    size: int | None  # as stored, so before decompression
    version: str | None
    store: Store = field(repr=False, compare=False)
    key: str = field(repr=False, compare=False)  # its name in the store
    partitions: filenames.Partitions = ()
    format: filenames.Format = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "format", filenames.format_of(self.key))

    @property
    def entry(self) -> Entry:
        return Entry(self.key, self.size, self.version)

    def require_unchanged(self) -> None:
        """Raise unless the file is as it was listed. If it is, all that was read of it so far is of one version."""
        if self.size is None and self.version is None:
            return
        try:
            _, size, version = self.store.stat(self.key)
        except NotFound:
            raise changed_while_read(self.name, "it is no longer there") from None
        except AccessDenied:  # A signed URL may expire during a long download, which is none the worse for that.
            return
        self.entry.require_same(self.name, size, version)

    @contextmanager
    def blaming_changes(self) -> Iterator[None]:
        """If reading fails in the `with` block and the file has changed, report the change, not what it led to."""
        try:
            yield
        except (Changed, Unavailable):
            raise
        except Error:
            self.require_unchanged()
            raise


def find_files(
    specs: Sequence[str], *, dest: str | None, storage_options: Mapping[str, Any] | None, scratch: Path
) -> list[SourceFile]:
    """List the files that `specs` name, each once: in the order given, and in natural order within a folder or glob.

    "-" stands for standard input, which is copied to `scratch`. If `dest` lies inside a source, it is left out.
    """
    if not specs or "" in specs:
        raise UsageError("Name at least one source: a file, a folder, a pattern or a URL. None may be empty.")
    finder = _FileFinder(dest, storage_options, scratch)
    expanded = [name for spec in specs for name in expand_braces(spec)]
    if expanded.count("-") > 1:
        raise UsageError("Standard input can be read only once, but '-' is given twice.")
    with Pool(REQUESTS_AT_ONCE) as pool:
        in_parallel = len(expanded) > 1 and any(finder.parent_of(spec).high_latency for spec in expanded)
        found = list((pool.map if in_parallel else map)(finder.find, expanded))
    if skipped := sorted(finder.skipped):
        count = "1 file that is" if len(skipped) == 1 else f"{len(skipped):,} files that are"
        names = _format_paths(skipped)
        log.warning("Passed over %s hidden, a copy, or not data by name: %s. Name a file to read it.", count, names)
    return _without_duplicates([file for files in found for file in files])


def expand_tar_pattern(pattern: str) -> list[str]:
    """Return the URLs of the tars that a brace pattern or a local glob names. No request is made."""
    try:
        urls = [pattern] if os.path.exists(pattern) else list(braceexpand(pattern, escape=False))
    except ValueError:
        raise UsageError(
            f"{public_url(pattern)}: its braces do not match. Write it like shard-{{000..099}}.tar."
        ) from None
    return [name for url in urls for name in sorted(glob.glob(local_path(url))) or [url]]


class _FileFinder:
    """Finds the files of one name at a time. It is called from several threads."""

    def __init__(self, dest: str | None, storage_options: Mapping[str, Any] | None, scratch: Path) -> None:
        # One store for each folder, so that the folder's files share its connections.
        self._store = cache(lambda folder: open_store(folder or ".", storage_options))
        self._dest = None if dest is None else self._real_folder(dest)
        self._scratch = scratch
        self.skipped: list[str] = []

    def parent_of(self, spec: str) -> Store:
        return self._store(split_url(spec)[0])

    def find(self, spec: str) -> list[SourceFile]:
        if spec == "-":
            return self._copy_of_stream("standard input", sys.stdin.buffer)
        if (parent := self.parent_of(spec)).local_path(""):
            return self._find_on_disk(local_path(spec))
        return self._find_by_listing(spec) if parent.can_list else self._file(spec)

    def _find_on_disk(self, path: str) -> list[SourceFile]:
        if os.path.isdir(path):
            return self._folder(path, self._store(path).list())
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe, as from the shell's <(...).
            with self.parent_of(path).open(split_url(path)[1]) as pipe:
                return self._copy_of_stream(escape(path), pipe)
        if os.path.lexists(path) or not WILDCARD.search(path):
            return self._file(path)
        return self._glob(path)

    def _find_by_listing(self, url: str) -> list[SourceFile]:
        """An object store has no real folders, so try the URL as a file, then as a prefix, and then as a glob."""
        is_pattern = WILDCARD.search(url)
        if split_url(url)[1]:
            try:
                return self._file(url)
            except Error as error:
                if not isinstance(error, NotFound) and not is_pattern:
                    raise
        if entries := list(self._store(url).list()):
            return self._folder(url, entries)
        if not is_pattern:
            raise NotFound(f"{url}: no such file, and no files under that prefix. Check the URL.")
        return self._glob(url)

    def _file(self, spec: str) -> list[SourceFile]:
        folder, key = split_url(spec)
        store = self._store(folder)
        _, size, version = store.stat(key)
        name, partitions = escape(public_url(spec)), filenames.partitions(public_url(folder))
        return [SourceFile(name, store.locate(key), size, version, store, key, partitions)]

    def _folder(self, folder: str, listed: Iterable[Entry]) -> list[SourceFile]:
        entries = self._without_datasets(folder, listed)
        if not (names := filenames.data_files(list(entries))):
            held = _format_paths(sorted(os.path.join(folder, name) for name in entries))
            advice = f"It holds {held}; name a file to read it." if entries else "Check the path."
            raise Error(f"{escape(folder)}: no CSV files in this folder. {advice}")
        return self._select(folder, entries, names)

    def _glob(self, spec: str) -> list[SourceFile]:
        """A glob that ends in `*` selects as a folder does. One that gives an ending also gets files such as `.log`."""
        folder, pattern = split_glob(spec)
        entries = self._without_datasets(folder, self._store(folder).glob(pattern))
        wanted = set(filenames.data_files(list(entries)))
        if not re.search(r"(^|/|\.)\*+/?$", pattern):
            parts = pattern.split("/")
            matches = (name for name in entries.keys() - wanted if matches_glob(parts, name.split("/")))
            wanted.update(name for name in matches if not filenames.is_hidden_or_companion(name))
        if not wanted:
            raise NotFound(f"{escape(spec)}: no CSV files match. Check the pattern.")
        return self._select(folder, entries, sorted(wanted, key=filenames.natural_key))

    def _select(self, folder: str, entries: dict[str, Entry], names: list[str]) -> list[SourceFile]:
        """Make source files of the entries with these names, and count the other entries as skipped."""
        store, prefix = self._store(folder), folder.rstrip("/") + "/" if folder else ""
        files = []
        for key, size, version in map(entries.__getitem__, names):
            # Both tests only save time, in folders of very many files.
            partitions = filenames.partitions(folder, key) if "=" in folder or "=" in key else ()
            name = prefix + key if (prefix + key).isprintable() else escape(prefix + key)
            files.append(SourceFile(name, store.locate(key), size, version, store, key, partitions))
        self.skipped.extend([prefix + name for name in entries.keys() - names])
        return files

    def _without_datasets(self, folder: str, entries: Iterable[Entry]) -> dict[str, Entry]:
        """Leave out the destination, if it lies inside the folder, and the files of any dataset."""
        root = self._real_folder(folder)
        if (dest := self._dest) and dest != root and dest.startswith(root):
            entries = (entry for entry in entries if not (root + entry.name).startswith(dest))
        return {entry.name: entry for entry in entries if not filenames.is_dataset_file(entry.name)}

    def _real_folder(self, folder: str) -> str:
        store = self._store(folder)
        return (os.path.realpath(store.url) if store.local_path("") else store.url).rstrip("/") + "/"

    def _copy_of_stream(self, name: str, stream: BinaryIO) -> list[SourceFile]:
        """Copy a stream to disk, because inferring the types may mean reading it twice."""
        try:
            with tempfile.NamedTemporaryFile(dir=self._scratch, prefix="input-", suffix=".csv", delete=False) as copy:
                shutil.copyfileobj(stream, copy, 1 << 20)
                size = copy.tell()
        except OSError as error:
            raise Error(f"{name}: cannot keep a copy: {error.strerror}. Set TMPDIR to a folder with room.") from None
        store, key = self._store(str(self._scratch)), os.path.basename(copy.name)
        return [SourceFile(name, "-", size, None, store, key)]


def expand_braces(spec: str) -> list[str]:
    if "{" not in spec or os.path.lexists(local_path(spec)):
        return [spec]
    try:
        return list(braceexpand(spec, escape=False))
    except ValueError:  # The braces do not pair up, so they are part of a name.
        return [spec]


def split_glob(spec: str) -> tuple[str, str]:
    """Return the folder that a glob starts in, and the glob below it. A folder that exists is taken literally."""
    parts, fixed = spec.split("/"), 0
    while parts[fixed + 1 :] and (not WILDCARD.search(parts[fixed]) or os.path.isdir("/".join(parts[: fixed + 1]))):
        fixed += 1
    return "".join(part + "/" for part in parts[:fixed]), "/".join(parts[fixed:])


def _without_duplicates(files: list[SourceFile]) -> list[SourceFile]:
    first: dict[Hashable, SourceFile] = {}
    duplicates = []
    # Asking for a file's identity can cost a system call, so it is only done where size and version are shared.
    alike = Counter((file.size, file.version) for file in files)
    for index, file in enumerate(files):
        identity = file.store.identity(file.key) if alike[file.size, file.version] > 1 else index
        if first.setdefault(identity, file) is not file:
            duplicates.append(file.name)
    if duplicates:
        log.warning("Named or linked more than once, but read only once: %s.", _format_paths(duplicates))
    return list(first.values())


def _format_paths(paths: Sequence[str]) -> str:
    """Format a few paths for a message. A long path keeps its end, which says most."""
    return format_names([path if len(path) <= 60 else f"...{path[-57:]}" for path in paths], 5)
