"""A writer's lock for object stores, which a killed writer cannot keep.

The holder rewrites a small file every few seconds, each time on condition that the file is still its own. A second
writer that sees the file change gives up. One that sees no change takes the lock over, and the old holder then stops.
The holder also reads the file before each write, so that a store which ignores conditions still leaves one writer.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Self

from csv2wds.errors import Error
from csv2wds.storage.store import LOCK_NAME, NotFound, WritableStore, WriteConflict, locked_by_another

log = logging.getLogger("csv2wds")

RENEW_SECONDS = 2.0
STALE_SECONDS = 10.0


class Lease:
    """Holds a store's lock during a `with` block.

    `inspect()` returns the lock file's version (None if there is no file), and whether this lease wrote it.
    `put(content, version)` writes the file if it still has that version, and otherwise raises `WriteConflict`.
    """

    def __init__(
        self,
        store: WritableStore,
        inspect: Callable[[], tuple[str | None, bool]],
        put: Callable[[bytes, str | None], None],
    ) -> None:
        self._store, self._inspect, self._put = store, inspect, put
        self._renewed_at = 0.0
        self._renewing, self._released = threading.RLock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_renewing, name="csv2wds-lease", daemon=True)

    def __enter__(self) -> Self:
        try:
            self._store.stat(LOCK_NAME)  # If access is denied, this says why, which a HEAD request does not.
        except NotFound:
            self._claim(None)
        else:
            self._take_over()
        self._thread.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._released.set()
        with suppress(Error), self._store.impatient() if failure else nullcontext():
            self._thread.join(STALE_SECONDS / 2 if failure else None)
            if self._inspect()[1]:
                self._store.delete([LOCK_NAME])

    def renew(self) -> None:
        """Rewrite the lock file, or raise if the lock has been lost."""
        with self._renewing:
            version, is_ours = self._inspect()
            if not is_ours:
                raise self._held_by_another()
            self._claim(version)

    def renew_if_old(self) -> None:
        """Call this before each try of a write: after a pause or an outage, another writer may have taken over."""
        if time.time() - self._renewed_at > STALE_SECONDS / 2:
            self.renew()

    def _held_by_another(self) -> WriteConflict:
        return WriteConflict(f"{locked_by_another(self._store.url)} Its lock is {self._store.locate(LOCK_NAME)}.")

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(Error):  # The writer will get the same error at its next write.
                self.renew()

    def _claim(self, expected_version: str | None) -> None:
        began = time.time()
        try:
            self._put(uuid.uuid4().hex.encode(), expected_version)
        except WriteConflict:
            raise self._held_by_another() from None
        self._renewed_at = began

    def _take_over(self) -> None:
        url = self._store.url
        log.warning("%s is locked; watching for %.0f s to see whether its writer is alive", url, STALE_SECONDS)
        version, deadline = self._inspect()[0], time.monotonic() + STALE_SECONDS
        while version and time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 4)
            if self._inspect()[0] != version:
                raise self._held_by_another()
        self._claim(version)
