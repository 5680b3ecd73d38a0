"""Indexed tars whose index is in another folder. The user names both, as `INDEX#tars=FOLDER`.

A manifest never says by itself where to read: one from a stranger could then lead to any file or host.
"""

import io
from typing import Self

from csv2wds.shards.manifest import NAME, SIDE_FILE_NAME
from csv2wds.storage import Entry, Store

MARK = "#tars="


class IndexAndTars(Store):
    """Reads the manifest and its side files from one store, and all other files from another."""

    def __init__(self, index: Store, tars: Store) -> None:
        self._index, self._tars = index, tars
        self.url, self.high_latency = f"{index.url}{MARK}{tars.url}", tars.high_latency

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        return self._store_of(name).read(name, start, length)

    def read_into(self, name: str, start: int, memory: memoryview) -> int:
        return self._store_of(name).read_into(name, start, memory)

    def open(self, name: str, start: int = 0) -> io.BufferedReader:
        return self._store_of(name).open(name, start)

    def stat(self, name: str) -> Entry:
        return self._store_of(name).stat(name)

    def locate(self, name: str) -> str:
        return self._store_of(name).locate(name)

    def forget(self, name: str) -> None:
        self._store_of(name).forget(name)

    @property
    def retries(self) -> int:
        return self._index.retries + self._tars.retries

    def session(self) -> Self:
        return type(self)(self._index.session(), self._tars.session())

    def close(self) -> None:
        self._index.close()
        self._tars.close()

    def _store_of(self, name: str) -> Store:
        return self._index if name == NAME or SIDE_FILE_NAME.fullmatch(name) else self._tars
