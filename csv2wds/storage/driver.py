"""Calls to an fsspec driver, with what fsspec leaves out: safety across a fork, time limits, and our own errors."""

import asyncio
import copy
import os
import re
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future
from typing import Any, Self
from urllib.parse import unquote

import fsspec

from csv2wds.errors import Error, UsageError, escape
from csv2wds.storage.options import StorageOptions
from csv2wds.storage.retry import RETRIED_STATUSES, Retrier, ServerState, TransientError
from csv2wds.storage.store import AccessDenied, NotFound, WriteConflict
from csv2wds.storage.urls import SCHEMES, public_url, scheme

# Errors of aiohttp, requests, httpx, google-auth and Azure's library, by name, since any of them may be absent.
_BROKEN_CONNECTION = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "IncompleteReadError",
    "ServiceRequestError",
    "ServiceResponseError",
    "TransportError",
}
_BYTES_IN_A_TIMEOUT = 8 << 20
_PUBLIC_OPTION = re.compile(r"endpoint|host|_name|project", re.IGNORECASE)
_QUERY = re.compile(r"\?\w+=[^\s'\"]*")

# By process and arguments. A forked child keeps its parent's for ever: to close one would break the parent's sockets.
_instances: dict[tuple[int, str], Any] = {}
_locks: dict[tuple[int, str], threading.Lock] = {}


class RangePastEnd(Error):
    """The range begins after the end of the file."""


def driver_class(url: str) -> Any:
    """Return the fsspec class that serves a URL."""
    name = scheme(url)
    try:
        return fsspec.get_filesystem_class(name)
    except ImportError as error:
        module = str(getattr(error.__cause__, "name", None) or name).partition(".")[0]
        raise UsageError(
            f"{public_url(url)}: fsspec's driver for {name}:// is missing ({error}). Run: pip install {module}"
        ) from None
    except ValueError:
        known = ", ".join(f"{each}://" for each in SCHEMES if each)
        raise UsageError(
            f"{public_url(url)}: {name}:// is not supported. Use a path, one of {known}, or a scheme that fsspec "
            "knows. For another store that speaks S3, use s3:// and set AWS_ENDPOINT_URL."
        ) from None


class Driver:
    """One session's access to the fsspec file system for a URL. Each process opens that once."""

    def __init__(self, driver: Any, url: str, storage_options: Mapping[str, Any]) -> None:
        given = dict(storage_options)
        self.options = StorageOptions.parse({name: given.pop(name, None) for name in ("timeout", "retry_seconds")})
        self._class, self._arguments = driver, driver._get_kwargs_from_urls(url) | given
        self._key = fsspec.utils.tokenize(driver, self._arguments)
        self._server = ServerState()
        self._sessions: dict[int, tuple[Retrier, set[Future[Any]]]] = {}  # by process

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_sessions": {}}

    def session(self) -> Self:
        return copy.copy(self)  # This goes through `__getstate__`.

    @property
    def retrier(self) -> Retrier:
        return self._session[0]

    def close(self) -> None:
        """Stop retrying, and cancel the calls that are under way, if the driver is asynchronous."""
        retrier, calls = self._session
        retrier.cancelled.set()
        for call in [*calls]:
            call.cancel()

    def call(
        self, where: str, method: str, *arguments: Any, before: Callable[[], object] = bool, size: int = 0, **named: Any
    ) -> Any:
        """Call a method of the file system, with retries. `before` runs ahead of each try. It sends `size` bytes."""
        seconds = self.options.timeout * (1 + size // _BYTES_IN_A_TIMEOUT)

        def attempt() -> Any:
            nonlocal seconds
            before()
            try:
                result = self._call_once(method, arguments, named, seconds)
            except (CancelledError, MemoryError):
                raise
            except TimeoutError:
                seconds *= 2  # We see no bytes arrive, so a slow transfer looks like a stalled one.
                raise TransientError("the request timed out", unreachable=method == "info") from None
            except Exception as error:
                raise self._translate(error, where) from None
            self._server.has_answered |= method != "invalidate_cache"
            return result

        return self.retrier.run(where, attempt)

    @property
    def _session(self) -> tuple[Retrier, set[Future[Any]]]:
        return self._sessions.get(os.getpid()) or self._sessions.setdefault(
            os.getpid(), (Retrier(self.options.retry_seconds, self._server), set())
        )

    def _call_once(self, method: str, arguments: tuple[Any, ...], named: dict[str, Any], seconds: float) -> Any:
        with _locks.setdefault(key := (os.getpid(), self._key), threading.Lock()):
            if key not in _instances:
                _instances[key] = self._class(skip_instance_cache=True, **self._arguments)
            files = _instances[key]
            if not files.async_impl or not asyncio.iscoroutinefunction(getattr(files, f"_{method}", None)):
                try:  # Such a driver may have one connection, as for FTP, so the lock is held throughout.
                    return getattr(files, method)(*arguments, **named)
                except (ConnectionError, EOFError, TimeoutError):
                    if not files.async_impl:
                        _instances.pop(key, None)
                    raise
        retrier, calls = self._session
        call = asyncio.run_coroutine_threadsafe(getattr(files, f"_{method}")(*arguments, **named), files.loop)
        calls.add(call)
        try:
            if retrier.cancelled.is_set():
                raise CancelledError
            return call.result(seconds)
        finally:
            call.cancel()
            calls.discard(call)

    def _translate(self, error: Exception, where: str) -> Exception:
        """Return the exception to raise in place of a driver's."""
        status, text = _status(error), self._describe(error)
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return Error(f"{where}: the server's certificate is not trusted. Name its authority in SSL_CERT_FILE.")
        kinds = {each.__name__ for each in type(error).__mro__}
        if kinds & _BROKEN_CONNECTION or isinstance(error, EOFError | socket.gaierror):
            return TransientError(f"the connection failed ({type(error).__name__})", unreachable=True)
        self._server.has_answered = True
        if status in RETRIED_STATUSES:
            return TransientError(f"the server answered {status}")
        if status == 404 or isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError):
            return NotFound(f"{where}: not found. Check the URL, and that you have access to it.")
        if status == 412 or kinds & {"FileExistsError", "GenerationMismatchError"}:
            return WriteConflict(f"{where}: another writer got there first. Wait for it, or write somewhere else.")
        if status == 416:
            return RangePastEnd(f"{where}: {text}")
        if status in (401, 403) or isinstance(error, PermissionError) or str(error).startswith("Forbidden"):
            return AccessDenied(f"{where}: access refused ({text}). Check your login, and storage_options.")
        return Error(f"{where}: {self._class.__name__} failed ({text}). Check the URL and storage_options.")

    def _describe(self, error: Exception) -> str:
        """A driver's message may repeat its arguments, or a signed URL."""
        text = str(error)
        for name, value in self._arguments.items():
            if isinstance(value, str) and len(value) > 3 and not _PUBLIC_OPTION.search(name):
                for part in (value, unquote(value), *re.findall(r"(?:Key|Signature)=([^;]+)", value)):
                    text = text.replace(part, "...")
        return escape(f"{type(error).__name__}: {' '.join(_QUERY.sub('', text).split())}", 400)


def _status(error: Exception) -> int | None:
    """Return the HTTP status behind an error, which each library keeps under another name."""
    found = (
        getattr(each, name, None)
        for each in (error, getattr(error, "response", None))
        for name in ("status_code", "status", "code")
    )
    return next((status for status in found if isinstance(status, int)), None)
