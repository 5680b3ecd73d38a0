"""The temporary file that holds a conversion's rows while they are shuffled or sorted."""

import os
import tempfile
import threading
import weakref
from collections import deque
from pathlib import Path

from csv2wds.conversion.executors.base import Payload
from csv2wds.errors import Error

_Extent = tuple[int, int]  # an offset and a length


class SpillFile:
    """A file with no name, which is gone once nothing refers to it. Threads may share it.

    New payloads take the place of those that were dropped, so rows that are spilled again need no more room.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._size, self._lock = folder, 0, threading.Lock()
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self.free: deque[_Extent] = deque()
        weakref.finalize(self, self._file.close)

    def add(self, payload: Payload) -> "Spilled":
        data, extents = memoryview(payload), []
        try:
            while data:
                offset, room = self._take_room(len(data))
                length = os.pwrite(self._file.fileno(), data[:room], offset)
                if length < room:
                    self.free.appendleft((offset + length, room - length))
                extents.append((offset, length))
                data = data[length:]
        except OSError as error:
            raise Error(
                f"--shuffle or --sort-by cannot write to {self._folder}: {error.strerror}. "
                "Set TMPDIR to a disk with room for about twice the size of the CSV files and of any --files."
            ) from None
        return Spilled(self, extents)

    def read(self, extents: list[_Extent]) -> bytes:
        return b"".join(os.pread(self._file.fileno(), length, offset) for offset, length in extents)

    def _take_room(self, wanted: int) -> _Extent:
        with self._lock:
            if self.free:
                return self.free.popleft()
            self._size += wanted
            return self._size - wanted, wanted


class Spilled:
    """Call it to read a payload back."""

    __slots__ = ("_extents", "_file")

    def __init__(self, file: SpillFile, extents: list[_Extent]) -> None:
        self._file, self._extents = file, extents

    def __call__(self) -> bytes:
        return self._file.read(self._extents)

    def __del__(self) -> None:
        self._file.free.extend(self._extents)
