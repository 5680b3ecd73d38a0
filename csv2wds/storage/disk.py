"""A folder on a local or mounted disk."""

import errno
import glob
import io
import os
import secrets
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, BinaryIO

from csv2wds.errors import Error
from csv2wds.storage.locks import file_lock
from csv2wds.storage.store import LOCK_NAME, Entry, NotFound, WritableStore, Write, locked_by_another
from csv2wds.storage.urls import local_path
from csv2wds.threads import Pool

_UNFINISHED_PREFIX = ".csv2wds-unfinished-"
_SYNC_BYTES = 4 << 20
_TRUSTED_BYTES = 16 << 20  # A length may come from a damaged file, and a read reserves all that it asks for.
_TOKEN_DIGITS = 8  # A random token gives two writers of one name a temporary file each.


@contextmanager
def _translate_os_errors(path: str, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if verb == "read" and isinstance(error, FileNotFoundError | NotADirectoryError):
            raise NotFound(f"{path}: no such file. Check the path.") from None
        raise Error(f"{path}: cannot {verb}: {error.strerror or error}. Fix that and run again.") from None


class DiskStore(WritableStore):
    """The files in a folder. A file is written under a temporary name, and renamed when it is complete."""

    can_list = True

    def __init__(self, url: str, storage_options: Mapping[str, Any] | None = None) -> None:
        self.url = os.path.abspath(local_path(url))

    def local_path(self, name: str) -> str:
        return self.locate(name)

    def identity(self, name: str) -> Hashable:
        path = self.locate(name)
        try:
            found = os.stat(path)
        except OSError:
            return path
        # Hard links count as separate files, and some file systems have no inode numbers.
        return (found.st_dev, found.st_ino) if found.st_nlink == 1 and found.st_ino else os.path.realpath(path)

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        path = self.locate(name)
        parts: list[bytes] = []
        left = sys.maxsize if length is None else length
        # A file object would make eight system calls, and after each this thread has to wait for the GIL.
        with _translate_os_errors(path, "read"):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                if left > _TRUSTED_BYTES:
                    left = min(left, os.fstat(descriptor).st_size)
                while left and (part := os.pread(descriptor, left, start)):
                    parts.append(part)
                    start, left = start + len(part), left - len(part)
            finally:
                os.close(descriptor)
        return b"".join(parts)

    def open(self, name: str, start: int = 0) -> io.BufferedReader:
        path = self.locate(name)
        with _translate_os_errors(path, "read"):
            file = open(path, "rb")  # noqa: SIM115
            if start:
                file.seek(start)
            return file

    def open_seekable(self, name: str, size: int | None) -> BinaryIO:
        return self.open(name)

    def stat(self, name: str) -> Entry:
        with _translate_os_errors(self.locate(name), "read"):
            found = os.stat(self.locate(name))
        return Entry(name, found.st_size, str(found.st_mtime_ns))

    def glob(self, pattern: str) -> Iterable[Entry]:
        found: dict[str, Entry] = {}
        for name in {name.rstrip("/") for name in glob.glob(pattern, root_dir=self.url, recursive=True)}:
            entries = self.list(name + "/") if os.path.isdir(self.locate(name)) else [self.stat(name)]
            found.update((entry.name, entry) for entry in entries)
        return found.values()

    def subfolders_with(self, name: str) -> Iterable[str]:
        children = os.listdir(self.url) if os.path.isdir(self.url) and os.access(self.url, os.R_OK) else []
        return (child for child in children if os.path.isfile(self.locate(f"{child}/{name}")))

    def list(self, prefix: str = "") -> Iterator[Entry]:
        return self._walk(prefix[: prefix.rfind("/") + 1], prefix, frozenset())

    def _walk(self, folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[Entry]:
        real = os.path.realpath(self.locate(folder))
        if real in ancestors or not os.path.isdir(real):  # A symbolic link may form a cycle.
            return
        with _translate_os_errors(self.locate(folder), "list"):
            children = [child for child in os.scandir(real) if (folder + child.name).startswith(prefix)]
        for child in children:
            if child.is_dir():
                yield from self._walk(f"{folder}{child.name}/", prefix, ancestors | {real})
            else:
                try:
                    yield self.stat(folder + child.name)
                except NotFound:  # A broken link is still listed, so that reading it is an error.
                    yield Entry(folder + child.name, None, None)

    @contextmanager
    def create(self, name: str, *, replace: bool = False) -> Iterator[Write]:
        path = self.locate(name)
        folder, base = os.path.split(path)
        unfinished = os.path.join(folder, f"{_UNFINISHED_PREFIX}{secrets.token_hex(_TOKEN_DIGITS // 2)}-{base}")
        with _translate_os_errors(path, "write"):
            os.makedirs(folder, exist_ok=True)
            file = open(unfinished, "xb")  # noqa: SIM115

        synced = _SyncedFile(file)

        def write(data: bytes) -> None:
            with _translate_os_errors(path, "write"):
                synced.write(data)

        try:
            yield write
            with _translate_os_errors(path, "write"):
                synced.finish()
                if not replace and os.path.lexists(path):
                    raise locked_by_another(self.url)
                _rename(unfinished, path)
                _sync_folder(folder)
        finally:
            with suppress(OSError):
                synced.close()
            with suppress(OSError):
                os.unlink(unfinished)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            with _translate_os_errors(self.locate(name), "delete"), suppress(FileNotFoundError):
                os.unlink(self.locate(name))

    def discard_unfinished(self, ours: Callable[[str], bool]) -> None:
        base = slice(len(_UNFINISHED_PREFIX) + _TOKEN_DIGITS + 1, None)
        self.delete([entry.name for entry in self.list(_UNFINISHED_PREFIX) if ours(entry.name[base])])

    @contextmanager
    def lock(self) -> Iterator[Callable[[], None]]:
        path = self.locate(LOCK_NAME)
        made_folder = not os.path.isdir(self.url)

        def check() -> None:
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                    return
            raise locked_by_another(self.url)

        with ExitStack() as held:
            with _translate_os_errors(self.url, "write"):
                os.makedirs(self.url, exist_ok=True)
                try:
                    # Where the file system has no locks, `create` still refuses to replace a shard.
                    descriptor = held.enter_context(file_lock(path, wait=False, best_effort=True))
                except BlockingIOError:
                    raise locked_by_another(self.url) from None
            check()  # The last holder may have deleted the file between our opening and our locking it.
            try:
                yield check
            finally:
                with suppress(OSError, Error):
                    check()
                    os.unlink(path)
                    if made_folder:
                        os.rmdir(self.url)  # This fails, as it should, if anything was written.


class _SyncedFile:
    """Syncs on a thread while more is written, so that the last sync has little to wait for."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._thread = file, Pool(1)
        self._unsynced = 0
        self._sync: Future[None] | None = None

    def write(self, data: bytes) -> None:
        self._unsynced += self._file.write(data)
        if self._unsynced >= _SYNC_BYTES and (self._sync is None or self._sync.done()):
            self._wait()
            self._unsynced, self._sync = 0, self._thread.submit(os.fsync, self._file.fileno())

    def finish(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        self._wait()

    def close(self) -> None:
        self._thread.close()
        self._file.close()

    def _wait(self) -> None:
        """Only one sync is told of a failed write, so the result of each counts."""
        if self._sync:
            self._sync.result()


def _rename(source: str, target: str) -> None:
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP):
            raise
        raise Error(
            f"{target}: cannot write: this file system cannot rename a file, which a safe commit needs. If it is a "
            "mounted bucket, as with Mountpoint for S3, write to the bucket's own URL. Loading from the mount works."
        ) from None


def _sync_folder(folder: str) -> None:
    """Make a rename durable, so that after a power cut a manifest is never there without its shards."""
    descriptor = os.open(folder, os.O_RDONLY)
    with suppress(OSError):  # Not every file system can sync a folder.
        os.fsync(descriptor)
    os.close(descriptor)
