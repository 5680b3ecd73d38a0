"""Pooled HTTP connections, set up for long jobs that make a small request for every block.

urllib3 opens a connection, with its proxy and its TLS. Requests then go through `http.client`, which urllib3 would wrap
at over twice the cost. A stalled read can be broken from another thread, and no secret reaches a log or an error.
"""

import os
import socket
import ssl
import string
import threading
import time
import urllib.request
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any, NamedTuple, cast
from urllib.parse import quote, unquote, urljoin, urlsplit

import urllib3
from urllib3 import exceptions
from urllib3.connection import HTTPSConnection, ProxyConfig

from csv2wds.errors import Error
from csv2wds.storage.options import StorageOptions
from csv2wds.storage.retry import Retrier, ServerState, TransientError

MOST_CONNECTIONS = 64
# A server closes a connection after seconds of silence, so one that was just used need not be checked.
_SURELY_OPEN_SECONDS = 0.1
_DEFAULT_PORTS = {"http": 80, "https": 443}
_tls_locks: dict[int, threading.Lock] = {}  # By process: a lock inherited through a fork may stay held.


class InvalidUrl(Exception):
    """A URL, perhaps that of a redirect or a proxy, cannot be requested."""


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        """As in the Host header."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"


@lru_cache(4096)
def parse_url(url: str) -> tuple[Origin, str]:
    """Return a URL's origin, and its path and query. A `.` or `..` stays in the path, since S3's keys may hold them."""
    try:
        parts = urlsplit(url)
        host, default_port = (parts.hostname or "").encode("idna").decode(), _DEFAULT_PORTS[parts.scheme]
        origin = Origin(parts.scheme, host, parts.port or default_port)
    except (ValueError, KeyError):
        raise InvalidUrl from None
    if not host or " " in host or not host.isprintable():
        raise InvalidUrl
    return origin, quote((parts.path or "/") + (parts.query and f"?{parts.query}"), safe="%/?:@!$&'()*+,;=")


def redirect_target(url: str, location: str) -> str:
    """Return where a Location header leads from `url`."""
    try:
        # Headers are decoded as Latin-1, so this gives back the bytes that were sent.
        return urljoin(url, quote(location, safe=string.punctuation, encoding="latin-1"))
    except ValueError:
        raise InvalidUrl from None


class Response(HTTPResponse):
    """Closing it gives its connection back to the pool, if the body was read to its end."""

    release: Callable[[bool], None] | None = None

    def close(self) -> None:
        release, self.release = self.release, None
        reusable = release and not self.will_close and (self.isclosed() if self.length is None else not self.length)
        super().close()
        if release:
            release(bool(reusable))

    def read_start(self) -> bytes:
        """Return the start of the body, which is all of an error's or a redirect's, and close the response."""
        try:
            return self.read(4096)
        finally:
            self.close()


class _Connection(HTTPConnection):
    """Makes requests on a socket that is already open."""

    response_class = Response
    auto_open = 0

    def __init__(self, origin: Origin, timeout: float, ca_bundle: str | None) -> None:
        super().__init__(origin.host, origin.port)
        self._prefix, self._own_headers = "", {"Host": origin.authority, "User-Agent": "csv2wds"}
        self.idle_since = 0.0
        proxy_url = _proxy_for(origin)
        first = parse_url(proxy_url)[0] if proxy_url else origin
        login = urllib3.make_headers(proxy_basic_auth=url_login(proxy_url or ""))
        if "https" in (origin.scheme, first.scheme):
            with _tls_locks.setdefault(os.getpid(), threading.Lock()):  # An epoch opens all its connections at once.
                tls = _tls_context(ca_bundle, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
            opener: Any = HTTPSConnection(first.host, first.port, timeout=timeout, ssl_context=tls)
        else:
            opener = urllib3.connection.HTTPConnection(first.host, first.port, timeout=timeout)
        if proxy_url and origin.scheme == "https":
            opener.proxy, opener.proxy_config = urllib3.util.parse_url(proxy_url), ProxyConfig(tls, False, None, None)
            opener.set_tunnel(origin.host, origin.port, login, first.scheme)
        elif proxy_url:
            self._prefix = f"http://{origin.authority}"
            self._own_headers |= login
        with _translate_connect_errors(first):
            try:
                opener.connect()
            except BaseException:
                opener.close()
                raise
        self.sock = opener.sock

    def get(self, target: str, headers: Mapping[str, str]) -> Response:
        named = set(map(str.title, headers))
        own = {name: value for name, value in self._own_headers.items() if name.title() not in named}
        self.request("GET", self._prefix + target, headers={**own, **headers})
        return cast(Response, self.getresponse())

    @property
    def was_dropped(self) -> bool:
        is_old = time.monotonic() - self.idle_since > _SURELY_OPEN_SECONDS
        return is_old and urllib3.util.wait_for_read(self.sock, timeout=0)


class HttpSession:
    """A pool of connections and its `Retrier`. It neither follows redirects nor repeats a request."""

    def __init__(self, options: StorageOptions, server: ServerState) -> None:
        self.retrier, self._server = Retrier(options.retry_seconds, server), server
        self._timeout = options.timeout
        self._idle: defaultdict[Origin, list[_Connection]] = defaultdict(list)
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._owner = os.getpid()
        self._close_idle = weakref.finalize(self, _close_all, self._idle)
        self.url_locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def get(self, url: str, headers: Mapping[str, str], ca_bundle: str | None) -> Response:
        """Send one GET. The response's body is not read yet, and the caller must close it."""
        origin, target = parse_url(url)
        connection = self._take_idle(origin) or self._connect(origin, ca_bundle)
        try:
            response = connection.get(target, headers)
        except BaseException:
            connection.close()
            raise
        response.release = partial(self._release, origin, connection)
        self._server.has_answered = True
        return response

    def close(self) -> None:
        """Stop retrying, and break all connections, including those that other threads are reading from."""
        if os.getpid() != self._owner:  # A forked child shares the sockets, and would break its parent's reads.
            return
        self.retrier.cancelled.set()
        with self._lock:
            for open_socket in self._sockets:
                with suppress(OSError):
                    socket.socket.shutdown(open_socket, socket.SHUT_RDWR)  # Wakes a thread that is blocked in recv.
            self._close_idle()

    def _take_idle(self, origin: Origin) -> _Connection | None:
        with self._lock:
            if self.retrier.cancelled.is_set():
                raise CancelledError
            idle = self._idle[origin]
            while idle:
                if not (connection := idle.pop()).was_dropped:
                    return connection
                connection.close()
        return None

    def _connect(self, origin: Origin, ca_bundle: str | None) -> _Connection:
        connection = _Connection(origin, self._timeout, ca_bundle)
        with self._lock:
            if self.retrier.cancelled.is_set():  # A connection made after `close` would never be closed.
                connection.close()
                raise CancelledError
            self._sockets.add(getattr(connection.sock, "socket", connection.sock))  # TLS within TLS wraps a socket.
        return connection

    def _release(self, origin: Origin, connection: _Connection, reusable: bool) -> None:
        # No lock is taken, since the garbage collector may close a response on a thread that holds it.
        if not reusable or len(self._idle[origin]) >= MOST_CONNECTIONS:
            return connection.close()
        connection.idle_since = time.monotonic()
        self._idle[origin].append(connection)
        if self.retrier.cancelled.is_set():
            connection.close()
        return None


def _close_all(idle: Mapping[Origin, list[_Connection]]) -> None:
    for connections in [*idle.values()]:
        while connections:
            connections.pop().close()


def _proxy_for(origin: Origin) -> str | None:
    """Read the environment as boto3 does: a proxy may lack its scheme, and `no_proxy` may give a port."""
    proxy = urllib.request.getproxies().get(origin.scheme)
    if not proxy or urllib.request.proxy_bypass(origin.authority):
        return None
    return proxy if "://" in proxy else f"http://{proxy.removeprefix('//')}"


@lru_cache(8)
def _tls_context(ca_bundle: str | None, *_variables: str | None) -> ssl.SSLContext:
    """Connections share one, because loading the certificates costs as much as a hundred requests."""
    context = urllib3.util.create_urllib3_context()
    try:
        context.load_verify_locations(ca_bundle) if ca_bundle else context.load_default_certs()
    except OSError:
        raise Error(f"{ca_bundle} is not a file of certificates. Check ca_bundle and the variables for it.") from None
    return context


def url_login(url: str) -> str | None:
    """Return the URL's `user:password`, unescaped, if it has one."""
    parts = urlsplit(url)
    return None if parts.username is None else f"{unquote(parts.username)}:{unquote(parts.password or '')}"


def untrusted_certificate(where: str) -> Error:
    """Return the error for a TLS certificate that cannot be verified."""
    return Error(f"{where}: the server's certificate is not trusted. Set storage_options['ca_bundle'].")


@contextmanager
def _translate_connect_errors(origin: Origin) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError:
        raise
    except exceptions.NameResolutionError:
        raise TransientError(f"the name {origin.host} is not known", unreachable=True) from None
    except ssl.SSLError:
        raise TransientError("the TLS connection failed", unreachable=True) from None
    except (exceptions.HTTPError, HTTPException, OSError):
        raise TransientError(f"cannot connect to {origin.authority}", unreachable=True) from None


@contextmanager
def translate_network_errors(where: str) -> Iterator[None]:
    """Replace the exceptions of a request with our own, whose texts hold no query string."""
    try:
        yield
    except ssl.SSLCertVerificationError:
        raise untrusted_certificate(where) from None
    except InvalidUrl:
        raise Error(f"{where}: this is not a valid URL, or its proxy or redirect is not. Check it.") from None
    except TimeoutError:
        raise TransientError("the request timed out") from None
    except (HTTPException, OSError):
        raise TransientError("the connection broke") from None
