"""A cached result that one process computes while the others wait, on any file system that they share.

It takes no lock, since Lustre may have none, and NFS may not show one to other machines. A process claims the work by
making a folder, which only one can do, and keeps rewriting a file in it. If that stops, another makes the next claim.
Claims only save work: each process computes inside its own, and a rename publishes the first result that is complete.
"""

import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from csv2wds.errors import Error
from csv2wds.storage import lease

T = TypeVar("T")
log = logging.getLogger("csv2wds")

_POLL_SECONDS = 0.1


def compute_once(folder: Path, compute: Callable[[Path], object], read: Callable[[Path], T]) -> T:
    """Return `read(folder)`, after having the folder computed if no process has done that yet.

    Args:
        folder: Where the result is kept. Its name must tell it from every other result, as a digest of the inputs does.
        compute: Writes at least one file into the empty folder that it is given. It may run in several processes.
        read: Opens a result. If it raises `Error` or `OSError`, the result is taken for damaged, and computed again.
    """
    claims = [_claim_path(folder, 0)]
    while not (found := _try_read(folder, read)):
        with _cache_errors(folder):
            folder.parent.mkdir(parents=True, exist_ok=True)
            try:
                claims[-1].mkdir()
            except FileExistsError:
                if not _wait_for_release(claims[-1]):
                    claims.append(_claim_path(folder, len(claims)))
                continue
        with _holding(claims[-1]):
            found = _try_read(folder, read) or _compute(folder, claims[-1] / "result", compute, read)
        break
    for claim in claims[:-1]:
        shutil.rmtree(claim, ignore_errors=True)
    return found[0]


def _claim_path(folder: Path, number: int) -> Path:
    return folder.with_name(f".{folder.name}.claim-{number}")


def _try_read(folder: Path, read: Callable[[Path], T]) -> tuple[T] | None:
    with suppress(Error, OSError):
        return (read(folder),) if folder.is_dir() else None
    return None


def _compute(folder: Path, draft: Path, compute: Callable[[Path], object], read: Callable[[Path], T]) -> tuple[T]:
    try:
        with _cache_errors(folder):
            draft.mkdir()
        compute(draft)
    except (Error, OSError):
        # Another process may have taken this one for dead, finished first, and deleted the draft.
        if found := _try_read(folder, read):
            return found
        raise
    with _cache_errors(folder):
        try:
            draft.rename(folder)  # This fails if the folder holds a result, so none is replaced under its readers.
        except OSError:
            if found := _try_read(folder, read):
                return found
            shutil.rmtree(folder, ignore_errors=True)
            draft.rename(folder)
    return (read(folder),)


@contextmanager
def _holding(claim: Path) -> Iterator[None]:
    released = threading.Event()

    def beat() -> None:
        while not released.wait(lease.RENEW_SECONDS):
            with suppress(OSError):
                (claim / "heartbeat").write_text(str(time.time()))

    thread = threading.Thread(target=beat, name="csv2wds-claim", daemon=True)
    try:
        thread.start()
        yield
    finally:
        released.set()
        thread.join()
        shutil.rmtree(claim, ignore_errors=True)


def _wait_for_release(claim: Path) -> bool:
    """Return False if the claim's heartbeat stops first. Only change is looked for, since machines' clocks differ."""
    last, changed_at = b"", time.monotonic()
    while claim.exists():
        with suppress(OSError):
            # Opening a file makes NFS ask the server, which `stat` does not.
            if (heartbeat := (claim / "heartbeat").read_bytes()) != last:
                last, changed_at = heartbeat, time.monotonic()
        if time.monotonic() - changed_at > lease.STALE_SECONDS:
            log.warning("%s was left by a process that has stopped, so its work is done again.", claim)
            return False
        time.sleep(_POLL_SECONDS)
    time.sleep(_POLL_SECONDS)  # NFS may go on denying for a while that a claim exists, and refuse to make it.
    return True


@contextmanager
def _cache_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{folder}: {error.strerror}. Pass a cache_dir that can be written to.") from None
