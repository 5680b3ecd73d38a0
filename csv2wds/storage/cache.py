"""A size-limited cache of blocks on local disk, which all processes on a machine can share.

Entries are named by their checksum and length, so datasets cannot collide. The file `ledger` holds the number of bytes
in use, and is also the lock that writers take. Without that lock, only the limit becomes inexact.
"""

import logging
import os
import re
import secrets
from contextlib import suppress

from csv2wds.storage.locks import file_lock

log = logging.getLogger("csv2wds")

_ENTRY = re.compile(r"[0-9a-f]{16}-\d+(\.[0-9a-f]{8})?")
# Evicting takes a scan of the whole folder, so make room for many entries at once.
_FILL_AFTER_EVICTING = 0.9


class Cache:
    """Keeps up to `size` bytes of blocks under `folder`, and evicts the least recently used."""

    def __init__(self, folder: str, size: int) -> None:
        self._folder = os.path.join(os.path.abspath(os.path.expanduser(folder)), "blocks")
        self._size = size
        self._writable = True

    def get(self, checksum: int, length: int) -> bytes | None:
        """Return a cached block, or None. The caller must check it against its checksum."""
        try:
            with open(self._path(checksum, length), "rb") as file:
                with suppress(OSError):
                    os.utime(file.fileno())
                return file.read(length + 1)
        except OSError:
            return None

    def put(self, checksum: int, data: bytes) -> None:
        """Add a block. If the disk fails, warn once and add no more."""
        if not self._writable or len(data) > self._size:
            return
        path = self._path(checksum, len(data))
        # Where locks are absent or unseen, others write at the same time. A leftover of a kill is evicted in its turn.
        unfinished = f"{path}.{secrets.token_hex(4)}"
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with file_lock(os.path.join(self._folder, "ledger"), best_effort=True) as ledger:
                recorded = os.pread(ledger, 20, 0)
                used = int(recorded) if recorded.isdigit() else self._evict(self._size)
                with suppress(FileNotFoundError):
                    replaced_size = os.path.getsize(path)
                    os.unlink(path)
                    used -= min(replaced_size, len(data), used)
                if used + len(data) > self._size:
                    used = self._evict(self._size - len(data))
                # Counted before it is written, so that a kill can only make the ledger too high.
                os.pwrite(ledger, b"%020d" % (used + len(data)), 0)
                try:
                    with open(unfinished, "wb") as file:
                        file.write(data)
                    os.replace(unfinished, path)
                finally:
                    with suppress(OSError):
                        os.unlink(unfinished)
        except OSError as error:
            if self._writable:
                self._writable = False
                log.warning("%s: %s; going on without adding to the cache", self._folder, error.strerror)

    def _path(self, checksum: int, length: int) -> str:
        return os.path.join(self._folder, f"{checksum >> 56:02x}", f"{checksum:016x}-{length}")

    def _evict(self, allowed: int) -> int:
        """If more than `allowed` bytes are in use, delete the least recently used entries. Return the bytes left."""
        entries = []
        for folder, _, names in os.walk(self._folder):
            for name in filter(_ENTRY.fullmatch, names):
                with suppress(FileNotFoundError):  # The user may empty the cache at any time.
                    found = os.stat(path := os.path.join(folder, name))
                    entries.append((found.st_mtime_ns, found.st_size, path))
        used = sum(size for _, size, _ in entries)
        if used > allowed:
            for _, size, path in sorted(entries):
                with suppress(FileNotFoundError):
                    os.unlink(path)
                used -= size
                if used <= allowed * _FILL_AFTER_EVICTING:
                    break
        return used
