"""A folder on anything that fsspec has a driver for."""

import copy
import io
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, ClassVar, Self

from csv2wds.errors import Error
from csv2wds.storage.driver import Driver, RangePastEnd, driver_class
from csv2wds.storage.store import MANIFEST_NAME, Entry, NotFound, Store, changed_while_read
from csv2wds.storage.urls import public_url

# What drivers call something that changes with a file's content, the most exact first.
_VERSION_KEYS = ("generation", "etag", "ETag", "blob_id", "sha", "mtime", "modify", "last_modified", "created")
# A stream's requests grow, since it may be opened only to look at the first rows.
_FIRST_REQUEST_BYTES, _MOST_REQUEST_BYTES = 1 << 20, 16 << 20


class FsspecStore(Store):
    """The files under a URL whose scheme fsspec knows. It can only read."""

    high_latency = can_list = True
    _defaults: ClassVar[dict[str, Any]] = {}  # arguments of the driver
    _lists_by_prefix = False  # whether the driver's `find` takes one

    def __init__(self, url: str, storage_options: Mapping[str, Any] | None = None) -> None:
        driver = self._driver_class(url)
        self.url = public_url(url).rstrip("/")
        self._root: str = driver._strip_protocol(url).rstrip("/")
        self._driver = Driver(driver, url, {**self._defaults, **(storage_options or {})})

    def session(self) -> Self:
        session = copy.copy(self)
        session._driver = self._driver.session()
        return session

    def close(self) -> None:
        self._driver.close()

    @property
    def retries(self) -> int:
        return self._driver.retrier.count

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        if length == 0:
            return b""
        try:
            span = {"start": start, "end": length and start + length} if start or length else {}
            data: bytes = self._call("cat_file", name, **span)
        except RangePastEnd:
            return b""
        if length and len(data) > length:
            raise Error(
                f"{self.locate(name)}: the store sends the whole file in place of a range, as Google's does if it has "
                "a Content-Encoding. Upload it without one."
            )
        return data

    def open(self, name: str, start: int = 0) -> io.BufferedReader:
        if name == MANIFEST_NAME:  # It may be replaced between two requests.
            return io.BufferedReader(io.BytesIO(self.read(name, start)))
        return self.open_listed(self.stat(name), start)

    def open_listed(self, entry: Entry, start: int = 0) -> io.BufferedReader:
        return io.BufferedReader(_Stream(self, entry, start), 1 << 16)

    def stat(self, name: str) -> Entry:
        self._forget_listings()
        found = self._call("info", name)
        if found["type"] == "directory":
            raise NotFound(f"{self.locate(name)}: this is a folder, and no file. Check the URL.")
        return _entry(name, found)

    def list(self, prefix: str = "") -> Iterator[Entry]:
        self._forget_listings()
        folder, _, start = prefix.rpartition("/")
        narrowed = {"prefix": start} if self._lists_by_prefix else {}
        found = {}
        with suppress(NotFound):
            found = self._call("find", folder, detail=True, **narrowed)
        root = f"{self._root}/".lstrip("/")
        for path, details in found.items() if isinstance(found, Mapping) else ():  # adlfs gives a list for a file.
            if (path := self._as_named(path)).startswith(root + prefix) and not path.endswith("/"):
                yield _entry(path[len(root) :], details)

    def _as_named(self, listed_path: str) -> str:
        """Spell a path from a listing as the URL does, with no slash in front."""
        return listed_path.lstrip("/")

    def _driver_class(self, url: str) -> Any:
        return driver_class(url)

    def _forget_listings(self) -> None:
        self._driver.call(self.url, "invalidate_cache")

    def _call(self, method: str, name: str, *arguments: Any, **named: Any) -> Any:
        path = f"{self._root}/{name}" if name else self._root or "/"
        return self._driver.call(self.locate(name), method, path, *arguments, **named)


def _entry(name: str, details: Mapping[str, Any]) -> Entry:
    version = next(filter(None, map(details.get, _VERSION_KEYS)), None)
    if isinstance(version, datetime):  # A driver may give a number in its listings, and a date for one file.
        version = version.timestamp()
    return Entry(name, details.get("size"), str(version).strip('"') if version else None)


class _Stream(io.RawIOBase):
    """A file as a series of ranges, each of which is retried by itself."""

    def __init__(self, store: Store, entry: Entry, start: int) -> None:
        self._store, self._entry, self._position = store, entry, start
        self._unread, self._request_bytes = memoryview(b""), _FIRST_REQUEST_BYTES

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        name, size, _ = self._entry
        if not self._unread and (size is None or self._position < size):
            length = self._request_bytes if size is None else min(self._request_bytes, size - self._position)
            self._unread = memoryview(self._store.read(name, self._position, length))
            self._request_bytes = min(2 * self._request_bytes, _MOST_REQUEST_BYTES)
            if size is not None and not self._unread:
                raise changed_while_read(self._store.locate(name), f"it had {size:,} bytes, and now has fewer")
        count = min(len(buffer), len(self._unread))
        buffer[:count], self._unread = self._unread[:count], self._unread[count:]
        self._position += count
        return count
