"""An HTTP proxy on loopback that makes a real HTTP or S3 server slow and unreliable.

with Proxy(server_url, faults=0.1, delay=0.03) as proxy:
    ...  # use proxy.url in place of server_url, then look at proxy.log

python -m tools.proxy http://127.0.0.1:8333 --port 9000 --fail 0.1
"""

import argparse
import random
import select
import socket
import struct
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple, Self
from urllib.parse import urlsplit


class Answer(NamedTuple):
    """What a function that picks faults may return, to answer a request in place of the server."""

    status: int
    body: str = ""
    headers: tuple[tuple[str, str], ...] = ()


def s3_error(status: int, code: str, more: str = "", headers: Mapping[str, str] | None = None) -> Answer:
    return Answer(status, f"<Error><Code>{code}</Code>{more}</Error>", tuple((headers or {}).items()))


_PASSING = {
    "slow_down": s3_error(503, "SlowDown"),
    "error": s3_error(500, "InternalError"),
    "throttle": s3_error(429, "TooManyRequests"),
}
_REFUSALS = _PASSING | {"denied": s3_error(403, "AccessDenied"), "expired": s3_error(400, "ExpiredToken")}
# "reset" drops a request before the server sees it, and "lost" drops the answer once the server has acted.
# "cut" and "stall" send half of the body, and then hang up or fall silent. "corrupt" flips one byte of a download.
FAULTS = (*_REFUSALS, "reset", "lost", "cut", "stall", "corrupt")
# What a bare share of failures is made of. A stall costs a whole timeout, and a flipped byte is not a failed request.
QUICK_FAULTS = (*_PASSING, "reset", "lost", "cut")
_THIS_HOP_ONLY = frozenset({"connection", "keep-alive", "transfer-encoding", "expect"})


@dataclass
class Request:
    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    attempt: int  # how many times the same request came before
    fault: str | Answer | None = None
    status: int | None = None
    bytes: int = 0  # of the answer's body, as sent to the client


Faults = float | Mapping[str, float] | Callable[[Request], str | Answer | None]


class Proxy(ThreadingHTTPServer):
    """`faults` is the share of requests that fail, a share for each kind, or a function that picks a request's fault.

    A request's luck follows from `seed`, the request and its attempt, and not from the order in which threads arrive.
    `faults` and `delay` (seconds added to each request) can be changed while the proxy runs.
    """

    request_queue_size = 512

    def __init__(self, upstream: str, faults: Faults = 0.0, delay: float = 0.0, seed: int = 0, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.upstream, self.faults, self.delay, self.seed = urlsplit(upstream), faults, delay, seed
        if isinstance(faults, Mapping) and not set(faults) <= set(FAULTS):
            self.server_close()
            raise ValueError(f"The faults are {FAULTS}, not {list(faults)}.")
        self.url = f"http://127.0.0.1:{self.server_port}{self.upstream.path}"
        self.log: list[Request] = []
        self.stalled = threading.Event()  # set once any request has been left hanging
        self.closed = False
        self._attempts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closed = True
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        if not isinstance(sys.exception(), OSError | HTTPException):  # Either side may hang up.
            traceback.print_exc()

    def admit(self, method: str, target: str, headers: Mapping[str, str]) -> Request:
        path, _, query = target.partition("?")
        key = f"{self.seed} {method} {target} {headers.get('Range')}"
        with self._lock:
            request = Request(method, path, query, headers, self._attempts[key])
            self._attempts[key] += 1
            self.log.append(request)
        faults = self.faults
        if callable(faults):
            request.fault = faults(request)
        elif faults:
            shares = faults if isinstance(faults, Mapping) else dict.fromkeys(QUICK_FAULTS, faults / len(QUICK_FAULTS))
            luck = random.Random(f"{key} {request.attempt}")
            [request.fault] = luck.choices([*shares, None], [*shares.values(), max(0.0, 1 - sum(shares.values()))])
        return request


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        self._upstream = HTTPConnection(self.server.upstream.netloc, timeout=120)
        try:
            super().handle()
        finally:
            self._upstream.close()

    def relay(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        sent = self.rfile.read(length)
        if len(sent) < length or self.server.closed:
            return self._reset()
        request = self.server.admit(self.command, self.path, dict(self.headers))
        if self.server.delay:
            time.sleep(self.server.delay)
        if request.fault == "reset":
            return self._reset()
        if isinstance(answer := _REFUSALS.get(request.fault, request.fault), Answer):
            body = answer.body.encode()
            return self._answer(
                request, answer.status, {"Content-Length": str(len(body)), **dict(answer.headers)}, body
            )
        response, body = self._forward(sent)
        if request.fault == "lost":
            return self._reset()
        headers = {name.title(): value for name, value in response.getheaders() if name.lower() not in _THIS_HOP_ONLY}
        if self.command != "HEAD":
            headers["Content-Length"] = str(len(body))
        return self._answer(request, response.status, headers, body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _forward(self, body: bytes) -> tuple[HTTPResponse, bytes]:
        # Host goes as it came, because it is signed.
        headers = {name: value for name, value in self.headers.items() if name.lower() not in _THIS_HOP_ONLY}
        try:
            self._upstream.request(self.command, self.path, body or None, headers)
            response = self._upstream.getresponse()
        except (OSError, HTTPException):  # The server had closed an idle connection.
            self._upstream.close()
            self._upstream.request(self.command, self.path, body or None, headers)
            response = self._upstream.getresponse()
        return response, response.read()

    def _answer(self, request: Request, status: int, headers: Mapping[str, str], body: bytes) -> None:
        broken, middle = request.fault in ("cut", "stall"), len(body) // 2
        if self.command == "HEAD":
            body = b""
        whole = body
        if broken:
            body = body[:middle]
        elif request.fault == "corrupt" and self.command == "GET" and body:
            body = body[:middle] + bytes([body[middle] ^ 0x01]) + body[middle + 1 :]
        request.status, request.bytes = status, len(body)
        if whole or not broken:  # With no body to break, it is the headers that never come.
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
        if request.fault == "stall":
            self.server.stalled.set()
            with suppress(OSError):
                poll = select.poll()
                poll.register(self.connection, select.POLLIN)
                while not self.server.closed and not poll.poll(50):
                    pass
        self.close_connection |= broken

    def _reset(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()
        self.close_connection = True

    def log_message(self, *_: object) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("upstream", help="the real server, as http://127.0.0.1:PORT")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--fail", type=float, default=0.0, help="the share of requests that fail")
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=QUICK_FAULTS, help="the ways they fail")
    parser.add_argument("--delay", type=float, default=0.0, help="seconds added to each request")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    shares = dict.fromkeys(given.faults, given.fail / len(given.faults)) if given.fail else {}
    with Proxy(given.upstream, shares, given.delay, given.seed, given.port) as proxy, suppress(KeyboardInterrupt):
        print(proxy.url, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
