"""A download that resumes where its connection broke, and notices if the file has changed meanwhile."""

import io
from collections.abc import Callable
from typing import Any

from csv2wds.storage.connections import Response, translate_network_errors
from csv2wds.storage.retry import Retrier, TransientError
from csv2wds.storage.store import Entry, changed_while_read

_MOST_BYTES_AT_ONCE = 4 << 20


def file_size(response: Response) -> int | None:
    """Return the size of the whole file, of which the response may hold only a range."""
    if response.status == 200:
        size = response.headers.get("Content-Length", "")
    else:
        size = response.headers.get("Content-Range", "").rpartition("/")[2]
    return int(size) if size.isdecimal() else None


def file_version(response: Response) -> str | None:
    """Return the file's ETag, or else its date."""
    return response.headers.get("ETag", "").strip('"') or response.headers.get("Last-Modified")


class ResumableDownload(io.RawIOBase):
    """A remote file as a stream. If the connection breaks, `request(offset)` asks for the rest.

    Every answer must agree with what is `known` of the file, and adds to it. The stream ends only at a known size.
    """

    def __init__(
        self, where: str, known: Entry, request: Callable[[int], Response], retrier: Retrier, start: int
    ) -> None:
        self._where, self._request, self._retrier = where, request, retrier
        self._position, self._known = start, known
        self._response: Response | None = None
        self.is_gzipped = False  # whether the server says that it has compressed these bytes
        retrier.run(where, lambda: self._read(0))  # Connect now, so that a missing file fails as with `open`.

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._retrier.run(self._where, lambda: self._read(min(len(buffer), _MOST_BYTES_AT_ONCE)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _read(self, count: int) -> bytes:
        try:
            with translate_network_errors(self._where):
                response = self._response or self._connect()
                if not count or response.status == 416:
                    return b""
                data = response.read(count)
            if not data and response.length:
                raise TransientError("the body was cut short")
            if (size := self._known.size) is not None:
                if not data and self._position < size:
                    raise TransientError("the body was cut short")
                if data and self._position + len(data) > size:
                    raise changed_while_read(self._where, f"it had {size:,} bytes, and now has more")
        except BaseException:
            self._disconnect()
            raise
        return data

    def _connect(self) -> Response:
        self._response = response = self._request(self._position)
        known, size, version = self._known, file_size(response), file_version(response)
        if response.status == 416:  # The file ends before this position, and the headers may be an error page's.
            if self._position < (known.size or 0):
                raise changed_while_read(self._where, f"it had {known.size:,} bytes, and now has fewer")
            return response
        known.require_same(self._where, size, version)
        self.is_gzipped = response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip")
        self._known = Entry(known.name, known.size if size is None else size, version or known.version)
        to_skip = self._position if response.status == 200 else 0  # A server without ranges starts over.
        while to_skip and (skipped := response.read(min(to_skip, _MOST_BYTES_AT_ONCE))):
            to_skip -= len(skipped)
        return response

    def _disconnect(self) -> None:
        if self._response is not None:
            self._response.close()
            self._response = None
