"""Trying again after a fault that may pass."""

import logging
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import TypeVar

from csv2wds.storage.store import Unavailable

T = TypeVar("T")
log = logging.getLogger("csv2wds")

RETRIED_STATUSES = frozenset({408, 429, 500, 502, 503, 504, *range(520, 530)})
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
# A server that has never answered is more likely a wrong address than an outage.
_FIRST_CONTACT_SECONDS = 5.0
_SECONDS_BETWEEN_WARNINGS = 5.0
_jitter = random.SystemRandom()  # The global generator is the user's, and is seeded alike on every rank.


class Transient(Exception):
    """A fault that may pass. Its text holds no URL."""

    def __init__(self, cause: str, *, wait: float = 0.0, unreachable: bool = False, expected: bool = False) -> None:
        super().__init__(cause)
        self.wait = wait
        self.unreachable = unreachable
        self.expected = expected  # part of an ordinary exchange, and not worth a warning


@dataclass
class Server:
    """What a store's sessions have learnt, for all of them."""

    answered: bool = False
    sends_ranges: bool = True  # until it ignores one
    sent_range: bool = False


class Retrier:
    """Exponential backoff with jitter, up to a deadline."""

    def __init__(self, seconds: float, server: Server) -> None:
        self.seconds = seconds
        self._server = server
        self.count = 0
        self.cancelled = threading.Event()
        self._quiet_until = 0.0

    def run(self, where: str, attempt: Callable[[], T]) -> T:
        began, ceiling = time.monotonic(), _FIRST_PAUSE
        while not self.cancelled.is_set():
            try:
                return attempt()
            except Transient as fault:
                cause, wait, expected = str(fault), fault.wait, fault.expected
                never_reached = fault.unreachable and not self._server.answered
            if self.cancelled.is_set():
                break
            now = time.monotonic()
            left = began + (min(self.seconds, _FIRST_CONTACT_SECONDS) if never_reached else self.seconds) - now
            if left <= 0 and not (expected and ceiling == _FIRST_PAUSE):
                advice = (
                    "Check the address, and that the server is up."
                    if never_reached
                    else "Check the server, or raise storage_options['retry_seconds'] to wait longer."
                )
                raise Unavailable(f"{where}: {cause}, and still so after {now - began:.0f} s of retries. {advice}")
            self.count += 1
            if now >= self._quiet_until and not expected:
                self._quiet_until = now + _SECONDS_BETWEEN_WARNINGS
                log.warning("%s: %s; retrying for up to %.0f s (retry %d)", where, cause, left, self.count)
            self.cancelled.wait(min(left, max(wait, _jitter.uniform(ceiling / 4, ceiling))))
            ceiling = min(2 * ceiling, _LONGEST_PAUSE)
        raise CancelledError
