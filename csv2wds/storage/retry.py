"""The two kinds of retry: for a request that failed, and for bytes that arrived damaged."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

from csv2wds.storage.store import Damaged, Unavailable

T = TypeVar("T")
log = logging.getLogger("csv2wds")

RETRIED_STATUSES = frozenset({408, 429, 500, 502, 503, 504, *range(520, 530)})
_CHECKSUM_RETRIES = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
# A server that has never answered is more likely a wrong address than an outage.
_FIRST_CONTACT_SECONDS = 5.0
_IMPATIENT_SECONDS = 1.0
_SECONDS_BETWEEN_WARNINGS = 5.0
_jitter = random.SystemRandom()  # The global generator is the user's, and is seeded alike on every rank.


def retry_if_damaged(read_and_check: Callable[[int], T]) -> T:
    """Call a function again while it raises `Damaged`, since the damage may have happened in transit.

    The function gets the number of tries that have failed so far. The error of the fourth try is passed on.
    """
    for failures in range(_CHECKSUM_RETRIES):
        with suppress(Damaged):
            return read_and_check(failures)
    return read_and_check(_CHECKSUM_RETRIES)


class TransientError(Exception):
    """A request failed, but may succeed if it is repeated. The text must hold no URL."""

    def __init__(self, cause: str, *, wait: float = 0.0, unreachable: bool = False, expected: bool = False) -> None:
        super().__init__(cause)
        self.wait = wait  # the least number of seconds to pause
        self.unreachable = unreachable  # No connection was made.
        self.expected = expected  # It is part of an ordinary exchange, and not worth a warning.


def retry_after(header: Callable[[str], str | None]) -> float:
    """Return the seconds that a server asks us to wait, or 0. `header` looks up one of its answer's headers."""
    wait = (header("retry-after") or "").strip()
    if wait.isdecimal():
        return float(wait)
    until, now = parsedate_tz(wait), parsedate_tz(header("date") or "")
    with suppress(ValueError, OverflowError):  # The server's clock counts, since ours may differ.
        return max(0.0, mktime_tz(until) - (mktime_tz(now) if now else time.time())) if until else 0.0
    return 0.0


@dataclass
class ServerState:
    """What is known about a server. All sessions of a store share it."""

    has_answered: bool = False
    has_sent_range: bool = False
    ignores_ranges: bool = False
    redirects: bool = False
    targets: dict[str, str] = field(default_factory=dict, repr=False)  # where each file's last redirect led
    outdated: set[str] = field(default_factory=set)  # the files of which a cache on the way may hold an old copy


class Retrier:
    """Repeats requests with exponential backoff and jitter, for up to `seconds` each."""

    def __init__(self, seconds: float, server: ServerState) -> None:
        self.seconds = seconds
        self.count = 0
        self.cancelled = threading.Event()
        self._server = server
        self._next_warning_at = 0.0

    @contextmanager
    def impatient(self) -> Iterator[None]:
        """Hardly retry within the `with` block."""
        seconds, self.seconds = self.seconds, min(self.seconds, _IMPATIENT_SECONDS)
        try:
            yield
        finally:
            self.seconds = seconds

    def run(self, where: str, request: Callable[[], T]) -> T:
        """Call `request` until it raises no `TransientError`. At the deadline, raise `Unavailable` naming `where`."""
        began, ceiling = time.monotonic(), _FIRST_PAUSE
        while not self.cancelled.is_set():
            try:
                return request()
            except TransientError as error:
                cause, wait, expected = str(error), error.wait, error.expected
                never_reached = error.unreachable and not self._server.has_answered
            if self.cancelled.is_set():
                break
            now = time.monotonic()
            left = began + (min(self.seconds, _FIRST_CONTACT_SECONDS) if never_reached else self.seconds) - now
            if left <= 0 and not (expected and ceiling == _FIRST_PAUSE):  # An expected failure always gets one retry.
                advice = "Check the server, or raise storage_options['retry_seconds'] to wait longer."
                advice = "Check the address, and that the server is up." if never_reached else advice
                raise Unavailable(f"{where}: {cause}. Gave up after {now - began:.0f} s of retries. {advice}")
            self.count += 1
            if now >= self._next_warning_at and not expected:
                self._next_warning_at = now + _SECONDS_BETWEEN_WARNINGS
                log.warning("%s: %s; retrying for up to %.0f s (retry %d)", where, cause, left, self.count)
            self.cancelled.wait(min(left, max(wait, _jitter.uniform(ceiling / 4, ceiling))))
            ceiling = min(2 * ceiling, _LONGEST_PAUSE)
        raise CancelledError
