"""A folder on an HTTP server. `S3Store` reads through this class too."""

import copy
import gzip
import io
import os
import re
import secrets
import time
import zlib
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any, Self
from urllib.parse import quote, urlsplit

import urllib3

from csv2wds.errors import Error, UsageError
from csv2wds.storage.connections import (
    HttpSession,
    InvalidUrl,
    Response,
    parse_url,
    redirect_target,
    translate_network_errors,
    url_login,
)
from csv2wds.storage.download import ResumableDownload, file_size, file_version
from csv2wds.storage.options import StorageOptions
from csv2wds.storage.retry import RETRIED_STATUSES, ServerState, TransientError, retry_after
from csv2wds.storage.spool import Spool
from csv2wds.storage.store import MANIFEST_NAME, AccessDenied, Entry, NotFound, Store
from csv2wds.storage.urls import has_unescaped_login, public_url, split_query

READ_STATUSES = (200, 206, 416)  # the whole file, a range of it, or that the range starts past its end
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/")
_REVALIDATE = {"Cache-Control": "no-cache", "Pragma": "no-cache"}
# A host may answer every unknown path with a page, so one in place of the manifest is not waited out for long.
_PAUSES_FOR_PAGE = (0.05, 0.2, 0.5)
_MOST_MANIFEST_BYTES = 257 << 20  # more than any manifest that is accepted
_ReadBody = Callable[[Response], bytes | memoryview]


class HttpStore(Store):
    """The files under an http:// or https:// URL. It can only read, and cannot list."""

    high_latency = True
    _login_advice = "A login or token may be missing or expired: put it in the URL, or in storage_options['headers']."

    def __init__(self, url: str, storage_options: Mapping[str, Any] | None = None) -> None:
        self._options = StorageOptions.parse(storage_options)
        self.url = public_url(url).rstrip("/")
        if has_unescaped_login(url):
            raise UsageError(f"{self.url}: the password in this URL needs escaping. Write / as %2F, and ? as %3F.")
        self._query = split_query(url)[1]
        try:
            self._headers = {**urllib3.make_headers(basic_auth=url_login(url)), **self._options.headers}
            valid = bool(urlsplit(self.url).hostname)
        except ValueError:
            valid = False
        if not valid:
            raise UsageError(f"{public_url(url)}: this is not a valid URL. Check the name after '://'.")
        self._spool = Spool()
        self._server = ServerState()
        self._sessions: dict[int, HttpSession] = {}  # By process: after a fork, the parent's sockets are not ours.

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sessions": {}}

    def session(self) -> Self:
        return copy.copy(self)  # This goes through `__getstate__`.

    def close(self) -> None:
        self._session.close()

    @property
    def retries(self) -> int:
        return self._session.retrier.count

    def read(self, name: str, start: int = 0, length: int | None = None) -> bytes:
        if length is None:
            with self.open(name, start) as stream:
                return stream.read()
        if length == 0:
            return b""
        return bytes(self._read(name, start, length, Response.read))

    def read_into(self, name: str, start: int, memory: memoryview) -> int:
        data = self._read(name, start, len(memory), lambda response: memory[: response.readinto(memory)])
        if isinstance(data, bytes):  # It came from a local copy.
            memory[: len(data)] = data
        return len(data)

    def open(self, name: str, start: int = 0) -> io.BufferedReader:
        if name == MANIFEST_NAME and not start:
            return io.BufferedReader(io.BytesIO(self._read_manifest()))
        return self.open_listed(Entry(name, None, None), start)

    def open_listed(self, entry: Entry, start: int = 0) -> io.BufferedReader:
        return io.BufferedReader(self._download(entry, start), 1 << 16)

    def stat(self, name: str) -> Entry:
        def attempt() -> Entry:
            # A signed URL refuses HEAD.
            with translate_network_errors(self.locate(name)), self._get(name, 0, 1) as response:
                if response.status == 206:
                    response.read()
            return Entry(name, 0 if response.status == 416 else file_size(response), file_version(response))

        return self._session.retrier.run(self.locate(name), attempt)

    def identity(self, name: str) -> Hashable:
        # One path may serve different files, depending on the query or the login.
        return self.locate(name), self._query, tuple(self._headers.items())

    def forget(self, name: str) -> None:
        self._spool.forget(name)
        self._server.targets.pop(name, None)
        self._server.outdated.add(name)

    @property
    def _session(self) -> HttpSession:
        return self._sessions.get(os.getpid()) or self._sessions.setdefault(
            os.getpid(), HttpSession(self._options, self._server)
        )

    def _send(self, url: str, headers: Mapping[str, str]) -> Response:
        return self._session.get(url, headers, self._options.ca_bundle)

    def _download(self, entry: Entry, start: int) -> ResumableDownload:
        name, retrier = entry.name, self._session.retrier
        return ResumableDownload(self.locate(name), entry, lambda at: self._get(name, at), retrier, start)

    def _read_manifest(self) -> bytes:
        """Any other file has a checksum that shows when a server has sent something else in its place."""
        for pause in (*_PAUSES_FOR_PAGE, 0):
            download = self._download(Entry(MANIFEST_NAME, None, None), 0)
            with io.BufferedReader(download) as stream:
                try:
                    data = (gzip.GzipFile(fileobj=stream) if download.is_gzipped else stream).read(_MOST_MANIFEST_BYTES)
                except (gzip.BadGzipFile, EOFError, zlib.error):
                    data = b""
            if data[:100].lstrip().startswith(b"{"):
                return data
            self.forget(MANIFEST_NAME)
            time.sleep(pause)
        if data[:100].lstrip().startswith(b"<"):
            raise Error(
                f"{self.locate(MANIFEST_NAME)}: the server sends a web page in place of this file. It may be busy, or "
                "want a login. Check the URL."
            )
        return data

    def _read(self, name: str, start: int, length: int, body: _ReadBody) -> bytes | memoryview:
        if not self._server.ignores_ranges:
            data = self._session.retrier.run(self.locate(name), lambda: self._read_range(name, start, length, body))
            if data is not None:
                return data
        return self._spool.read(name, start, length, lambda: self.open(name))

    def _read_range(self, name: str, start: int, length: int, body: _ReadBody) -> bytes | memoryview | None:
        """Try once to read a range. Return None if the server ignores Range headers."""
        with translate_network_errors(self.locate(name)), self._get(name, start, length, via_target=True) as response:
            if response.status == 416:
                return b""
            size = file_size(response)
            if response.status == 200:
                self._reject_error_page(response, start + length - 1)
                is_whole_file = size is not None and start == 0 and size <= length
                # A server that has ranges may still answer 200 when the range is the whole file.
                if not is_whole_file or response.headers.get("Accept-Ranges") != "bytes":
                    self._server.ignores_ranges = True
                if not is_whole_file:
                    return None
            data = body(response)
            if len(data) < length and (response.length or len(data) < (size or 0) - start):
                raise TransientError("the body was cut short")
        return data[:length]

    def _reject_error_page(self, response: Response, least_size: int) -> None:
        """Retry if a busy proxy answered 200 with its own page, which would look like damage or a lack of ranges."""
        size = file_size(response)
        unlike_the_file = self._server.has_sent_range if size is None else size < least_size
        if unlike_the_file and response.headers.get("Content-Type", "").startswith("text/html"):
            raise TransientError("the server sent a web page in place of the file")

    def _get(self, name: str, start: int, length: int | None = None, *, via_target: bool = False) -> Response:
        """Return a 200, a 206 that begins at `start`, or a 416 if the file ends before that.

        With `via_target`, go straight to where the file's last redirect led. That will not show a newer version.
        """
        headers = {"Range": f"bytes={start}-{start + length - 1 if length else ''}"} if start or length else {}
        if name == MANIFEST_NAME or name in self._server.outdated:
            headers |= _REVALIDATE
        if via_target and self._server.redirects:
            response = self._request_at_target(name, headers)
        else:
            response = self._request(name, headers)
        self._server.outdated.discard(name)
        if response.status == 206:
            sent = _CONTENT_RANGE.match(response.headers.get("Content-Range", ""))
            if not sent or int(sent[1]) != start:
                response.close()
                raise TransientError("the server sent another range than was asked for")
            self._server.has_sent_range = True
        return response

    def _request_at_target(self, name: str, headers: dict[str, str]) -> Response:
        """A target is kept until it fails, as a signed one does when it expires. One thread then asks for the next."""
        targets = self._server.targets
        for _ in range(2):
            with self._session.url_locks[name]:
                if name not in targets:
                    response = self._request(name, headers)
                    targets.setdefault(name, "")
                    return response
                target = targets[name]
            if not target:  # This file is not redirected.
                break
            is_good = False
            try:
                response = self._send(target, self._headers_for(target) | headers)
                if is_good := response.status in READ_STATUSES:
                    return response
                response.read_start()
                if response.status in RETRIED_STATUSES:
                    raise _busy(response)
            finally:
                if not is_good and targets.get(name) == target:
                    targets.pop(name, None)
        return self._request(name, headers)

    def _request(self, name: str, headers: dict[str, str]) -> Response:
        """Send the GET for a file, and raise unless it is answered with one of `READ_STATUSES`."""
        url = self._url(name)
        response = self._follow(name, url, self._send(url, self._headers | headers), headers)
        if response.status in READ_STATUSES:
            return response
        response.close()
        where, status = self.locate(name), response.status
        if status in RETRIED_STATUSES:
            raise _busy(response)
        if status in (404, 410):
            raise NotFound(f"{where}: not found (HTTP {status}). Check the URL.")
        if status in (401, 403):
            raise AccessDenied(f"{where}: access refused (HTTP {status}). {self._login_advice}")
        raise Error(f"{where}: the server answered HTTP {status}. Check the URL.")

    def _follow(self, name: str, url: str, response: Response, headers: dict[str, str]) -> Response:
        """Follow the redirects that a response from `url` begins, and note where they lead."""
        for hops in range(_MOST_REDIRECTS):
            if response.status not in REDIRECT_STATUSES or not (location := response.headers.get("Location")):
                if hops and response.status in READ_STATUSES:
                    self._server.redirects, self._server.targets[name] = True, url
                return response
            response.read_start()
            url = redirect_target(url, location)
            response = self._send(url, self._headers_for(url) | headers)
        response.close()
        raise Error(f"{self.locate(name)}: the server redirects in a loop. Check the URL.")

    @property
    def _base(self) -> str:
        """The folder's URL as it is requested."""
        return _normalized(self.url)

    def _url(self, name: str) -> str:
        query = self._query
        # Many caches ignore Cache-Control in a request. A query of the user's may be signed, so it is left as it is.
        if name == MANIFEST_NAME and name in self._server.outdated and not query:
            query = f"?fresh={secrets.token_hex(8)}"
        return f"{self._base}/{quote(name, safe='/=,+@:')}{query}"

    def _headers_for(self, target: str) -> dict[str, str]:
        """Another host gets neither the login nor the user's headers."""
        return self._headers if parse_url(target)[0] == parse_url(self._base)[0] else {}


@lru_cache(256)
def _normalized(url: str) -> str:
    try:
        return urllib3.util.parse_url(url).url.rstrip("/")
    except ValueError:
        raise InvalidUrl from None


def _busy(response: Response) -> TransientError:
    return TransientError(f"the server answered {response.status}", wait=retry_after(response.headers.get))
