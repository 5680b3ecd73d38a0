"""Local copies of whole files, for servers that cannot send ranges."""

import os
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

import xxhash

from csv2wds.errors import Error
from csv2wds.storage.locks import file_lock


class Spool:
    """Worker processes share its temporary folder, which is deleted with this object, in the process that made it."""

    def __init__(self) -> None:
        self._folder = os.path.join(tempfile.gettempdir(), f"csv2wds-{uuid.uuid4().hex}")
        weakref.finalize(self, _remove_folder, self._folder, os.getpid())

    def read(self, name: str, start: int, length: int, download: Callable[[], BinaryIO]) -> bytes:
        """Return a range of a file. The first caller downloads the file while the others wait."""
        path = self._path(name)
        try:
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            with file_lock(path + ".lock", best_effort=True):
                if not os.path.exists(path):
                    # Where there are no locks, several threads may download at once.
                    unfinished = f"{path}.{os.getpid()}.{threading.get_ident()}"
                    with download() as source, open(unfinished, "wb") as partial:
                        shutil.copyfileobj(source, partial, 1 << 20)
                    os.replace(unfinished, path)
                file = open(path, "rb")  # noqa: SIM115
            with file:
                return os.pread(file.fileno(), length, start)
        except OSError as error:
            raise Error(
                f"{self._folder}: cannot keep a copy of {name}, whose server sends no ranges: {error.strerror}. "
                "Set TMPDIR to a disk with room for the dataset, or use a server that honours Range."
            ) from None

    def forget(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(self._path(name))

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, xxhash.xxh3_64_hexdigest(name.encode()))


def _remove_folder(folder: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        shutil.rmtree(folder, ignore_errors=True)
