"""The folder of `--files-root`, and reading the files that cells name in it.

A cell may come from a stranger. So it must lead neither to the user's other files nor to another host.
"""

import errno
import os
import posixpath
import re
import stat
from abc import ABC, abstractmethod
from functools import lru_cache
from urllib.parse import unquote

from csv2wds.errors import Error, escape
from csv2wds.shards.manifest import is_inside
from csv2wds.shards.options import MOST_FILE_BYTES
from csv2wds.storage import NotFound, Store, Unavailable, local_path, public_url, split_url
from csv2wds.storage.urls import scheme

_EXTENSION = re.compile(r"(?a)[^/]\.(\w{1,10}(?:\.(?:gz|bz2|xz|zst))?)\Z")
_PIECE_BYTES = 4 << 20
_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # Opening a named pipe would wait for a writer.
_MISSING_ADVICE = "Correct the path, name the folder that it starts from with --files-root"


class BadFile(Exception):
    """Makes a bad row. Its arguments are what is wrong with the file, and what to do."""


def extension_of(cell: str) -> str:
    """Return a file's extension in lower case, with that of what it compresses, or `bin` if it has none."""
    found = _EXTENSION.search(public_url(cell) if "://" in cell else cell)
    return found[1].lower() if found else "bin"


class FileRoot(ABC):
    """Threads may share it."""

    def __init__(self, store: Store) -> None:
        self._store = store.session()

    @staticmethod
    def of(store: Store) -> "FileRoot":
        return _Folder(store) if store.local_path("") else _RemoteFolder(store)

    def read(self, cell: str, most: int = MOST_FILE_BYTES) -> bytes | int:
        """Return the file that a cell names, or only its size if that is over `most` bytes. Raises `BadFile`."""
        found = self._read(cell, most)
        if isinstance(found, int) and found > MOST_FILE_BYTES:
            raise BadFile(f"is larger than {MOST_FILE_BYTES >> 20} MiB, the most that is packed", "Split the file")
        return found

    def close(self) -> None:
        self._store.close()

    @abstractmethod
    def _read(self, cell: str, most: int) -> bytes | int: ...

    def _outside(self, how: str = "leads") -> BadFile:
        return BadFile(
            f"{how} outside --files-root, which is {escape(self._store.url)}",
            "If you trust the source, pass a --files-root that holds its files, and make the paths absolute or start "
            "them from there",
        )

    def _missing(self) -> BadFile:
        return BadFile(f"is not in {escape(self._store.url)}", _MISSING_ADVICE)


class _Folder(FileRoot):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._real_folder = lru_cache(4096)(
            lambda folder: os.path.join(os.path.realpath(os.path.join(store.url, folder)), "")
        )
        self._real = self._real_folder("")

    def _read(self, cell: str, most: int) -> bytes | int:
        try:
            descriptor = self._open(cell)
            try:
                found = os.fstat(descriptor)
                if not stat.S_ISREG(found.st_mode):
                    raise BadFile("is a folder or a device, not a file", "Correct the path")
                if found.st_size > most:
                    return found.st_size
                content = os.read(descriptor, found.st_size + 1)
                while len(content) < found.st_size and (more := os.read(descriptor, found.st_size + 1 - len(content))):
                    content += more
            finally:
                os.close(descriptor)
        except (FileNotFoundError, NotADirectoryError, ValueError):  # The last is for a NUL, which no name holds.
            raise self._missing() from None
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):  # No fault of this file.
                raise Error(f"{escape(cell, 200)}: cannot read: {error.strerror}. Fix that and run again.") from None
            raise BadFile(f"cannot be read: {error.strerror}", "Fix that") from None
        if len(content) != found.st_size:
            raise BadFile("changed while it was being read", "Run again once nothing writes to it")
        return content

    def _open(self, cell: str) -> int:
        if "://" in cell and (of_url := scheme(cell)):
            if of_url != "file":
                raise self._outside()
            cell = local_path(cell)
        folder, slash, name = (cell, "/", "") if cell.endswith("/..") or cell == ".." else cell.rpartition("/")
        path = self._real_folder(folder + slash) + name
        if not path.startswith(self._real):
            as_written = os.path.normpath(os.path.join(self._real, cell))
            raise self._outside("leads through a link" if as_written.startswith(self._real) else "leads")
        try:
            return os.open(path, _OPEN_FLAGS)
        except OSError as error:
            if error.errno != errno.ELOOP:
                raise
        if not (path := os.path.realpath(path)).startswith(self._real):
            raise self._outside("is a link that leads")
        return os.open(path, _OPEN_FLAGS)


class _RemoteFolder(FileRoot):
    def _read(self, cell: str, most: int) -> bytes | int:
        name, pieces, size = self._name(cell), [], 0
        try:
            with self._store.open(name) as stream:
                while size <= most and (piece := stream.read(min(_PIECE_BYTES, most + 1 - size))):
                    pieces.append(piece)
                    size += len(piece)
            return b"".join(pieces) if size <= most else max(size, self._store.stat(name).size or 0)
        except NotFound:
            raise self._missing() from None
        except Unavailable:  # An outage says nothing about the file.
            raise
        except Error as error:
            raise BadFile(f"cannot be read: {escape(str(error), 300).rstrip('.')}", "Fix that") from None

    def _name(self, cell: str) -> str:
        """Only the root's own login and query are ever sent, whatever those of a cell are."""
        if scheme(cell):
            root = self._store.url.rstrip("/") + "/"
            if not (url := public_url(cell)).startswith(root):
                raise self._outside()
            is_escaped = split_url(root + "%20")[1] == " "
            cell = unquote(url[len(root) :]) if is_escaped else url[len(root) :]
        if not is_inside(name := posixpath.normpath(cell)):
            raise self._outside()
        return name
