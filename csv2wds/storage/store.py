"""The interface that every store implements, and the errors that stores raise."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any, BinaryIO, NamedTuple, Self

from csv2wds.errors import Error, UsageError
from csv2wds.storage.urls import WILDCARD, matches_glob

Write = Callable[[bytes], object]

LOCK_NAME = ".csv2wds-lock"
MANIFEST_NAME = "manifest.json"  # the one file of a dataset that is replaced, and so must not be served from a cache
_SEEKABLE_BUFFER_BYTES = 2 << 20
_MOST_FILES_SEARCHED = 20_000


class NotFound(Error):
    """The file does not exist."""


class AccessDenied(Error):
    """The server refused the request, without saying whether the file exists."""


class Unavailable(Error):
    """The server was still failing at the deadline. This says nothing about the file."""


class Damaged(Error):
    """The bytes that were read are not those that were written."""


class Changed(Error):
    """The file changed while it was being read, so its bytes may be of two versions."""


class WriteConflict(Error):
    """Another writer holds the folder's lock, or wrote the file first."""


def locked_by_another(url: str) -> WriteConflict:
    """Return the error for a folder that another process is writing to."""
    return WriteConflict(f"{url}: another csv2wds is writing here. Wait for it to finish, or write somewhere else.")


def changed_while_read(where: str, how: str) -> Changed:
    """Return the error for a file that is no longer as it was found."""
    return Changed(
        f"{where}: the file changed while it was being read: {how}. Run again once nothing writes to it, or use a copy."
    )


class Entry(NamedTuple):
    """A file's name within its store, its size, and a version that changes whenever its content does."""

    name: str
    size: int | None
    version: str | None

    def require_same(self, where: str, size: int | None, version: str | None) -> None:
        """Raise if the file now has another size or version. What either side does not know is not compared."""
        if None not in (self.size, size) and size != self.size:
            raise changed_while_read(where, f"it had {self.size:,} bytes, and now has {size:,}")
        # A proxy may mark an ETag as weak in some answers only.
        if self.version and version and version.removeprefix('W/"') != self.version.removeprefix('W/"'):
            raise changed_while_read(where, "it has another modification time or ETag")


class Store(ABC):
    """A folder of named files. It is safe to share between threads, to fork and to pickle.

    A subclass is constructed with `(url, storage_options)`, and must do no I/O then.
    """

    url: str  # absolute, and free of secrets
    high_latency = False  # Each read costs a round trip, so many should be under way at once.
    can_list = False
    replaces_whole = False  # No file is ever written in place, and `open_listed` refuses another version.
    url_advice = "Check the URL"  # for a message that says that nothing was found here

    @abstractmethod
    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        """Return `length` bytes from `start` on, or all the rest. The result is short if the file ends first."""

    @abstractmethod
    def open(self, name: str, start: int = 0) -> io.BufferedReader:
        """Open a file as a buffered stream, from `start` to its end."""

    @abstractmethod
    def stat(self, name: str) -> Entry:
        """Return a file's size and version, or raise `NotFound`."""

    def read_into(self, name: str, start: int, memory: memoryview) -> int:
        """Fill `memory` with the bytes from `start` on, and return their number. A store may do this with no copy."""
        data = self.read(name, start, len(memory))
        memory[: len(data)] = data
        return len(data)

    def open_listed(self, entry: Entry, start: int = 0) -> io.BufferedReader:
        """As `open`, for a store that needs what `stat` or `list` found to tell that a stream has ended early."""
        return self.open(entry.name, start)

    def open_seekable(self, name: str, size: int | None) -> BinaryIO:
        """Open a file for random access. `size` is from `stat`; if it is not known, the file is read into memory."""
        if size is None:
            return io.BytesIO(self.read(name))
        return io.BufferedReader(_RangeReader(self, name, size), _SEEKABLE_BUFFER_BYTES)

    def glob(self, pattern: str) -> Iterable[Entry]:
        """Return the files that a glob matches, and all files in the folders that it matches, in any order."""
        parts, listed = pattern.rstrip("/").split("/"), self.list(WILDCARD.split(pattern)[0])
        return (entry for entry in listed if matches_glob(parts, entry.name.split("/"), or_parent=True))

    def subfolders_with(self, name: str) -> Iterable[str]:
        """Return the direct subfolders that hold a file of this name. The search ends after 20,000 files."""
        paths = (entry.name.split("/") for entry in islice(self.list(), _MOST_FILES_SEARCHED))
        return (path[0] for path in paths if path[1:] == [name])

    def list(self, prefix: str = "") -> Iterator[Entry]:
        """Yield every file whose name starts with `prefix`, in subfolders too, in any order. Needs `can_list`."""
        raise UsageError(f"{self.url}: this server cannot list a folder. Name the files, as in part-{{0..9}}.csv.")

    def locate(self, name: str) -> str:
        """Return a file's full URL or path, for messages."""
        return f"{self.url.rstrip('/')}/{name}"

    def local_path(self, name: str) -> str | None:
        """Return a file's path if the store is on this machine's file system, and otherwise None."""
        return None

    def identity(self, name: str) -> Hashable:
        """Return a value that is equal for two names, also in two stores, if they lead to the same file."""
        return self.locate(name)

    @property
    def retries(self) -> int:
        """How many requests this session has had to repeat."""
        return 0

    def forget(self, name: str) -> None:  # noqa: B027
        """Have the next read bypass any copy of a file that was found to be damaged or outdated."""

    def session(self) -> Self:
        """Return a store for the same folder with its own connections, which `close` can break."""
        return self

    def close(self) -> None:  # noqa: B027
        """End this session's reads at once, including stalled ones."""


class WritableStore(Store):
    """A store that datasets can be written to."""

    @abstractmethod
    def create(self, name: str, *, replace: bool = False) -> AbstractContextManager[Write]:
        """Write a file, which appears complete when the `with` block ends without an error, or not at all."""

    @abstractmethod
    def delete(self, names: Iterable[str]) -> None:
        """Delete files, ignoring those that do not exist."""

    @abstractmethod
    def discard_unfinished(self, ours: Callable[[str], bool]) -> None:
        """Remove what a killed `create` left behind, for the names that `ours` accepts."""

    @abstractmethod
    def lock(self) -> AbstractContextManager[Callable[[], None]]:
        """Become the folder's only writer. The `with` block gets a function that raises if the lock was lost."""

    def impatient(self) -> AbstractContextManager[None]:
        """Hardly retry within the `with` block, so that cleaning up after a failure does not delay its report."""
        return nullcontext()

    def put(self, name: str, data: bytes) -> None:
        """Write or replace a small file in one step."""
        with self.create(name, replace=True) as write:
            write(data)


class _RangeReader(io.RawIOBase):
    """A seekable file that makes one `Store.read` for each read."""

    def __init__(self, store: Store, name: str, size: int) -> None:
        self._store, self._name, self._size, self._position = store, name, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._store.read(self._name, self._position, max(0, min(len(buffer), self._size - self._position)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
