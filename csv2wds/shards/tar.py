"""USTAR framing. `tarfile` takes a Python step for each member, which the `rows` layout cannot afford."""

import tarfile
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

RECORD = 512
END = bytes(2 * RECORD)

_KEY_DIGITS = 12
_SIZE, _CHECKSUM, _MAGIC = slice(124, 135), slice(148, 156), 257
_LAST_OF_NAME = 99


def members(prefix: str, first_key: int, extension: str, contents: Sequence[bytes | memoryview]) -> bytes:
    """One member for each content, named by consecutive keys, with no owner and no time."""
    template = tarfile.TarInfo(f"{prefix}{0:0{_KEY_DIGITS}d}.{extension}").tobuf(tarfile.USTAR_FORMAT)
    headers = np.tile(np.frombuffer(template, np.uint8), (len(contents), 1))
    sizes = [len(content) for content in contents]
    headers[:, len(prefix) : len(prefix) + _KEY_DIGITS] = _digits(first_key + np.arange(len(sizes)), 10, _KEY_DIGITS)
    headers[:, _SIZE] = _digits(np.array(sizes), 8, 11)
    headers[:, _CHECKSUM] = ord(" ")
    headers[:, _CHECKSUM][:, :6] = _digits(headers.sum(axis=1, dtype=np.int64), 8, 6)
    headers[:, _CHECKSUM][:, 6] = 0
    parts = zip(map(bytes, headers), contents, (END[: -size % RECORD] for size in sizes), strict=True)
    return b"".join(part for member in parts for part in member)


def joined_text(run: bytes | memoryview) -> bytes:
    """The contents of a run of members, back to back. They must hold no NUL, as JSON does not."""
    records = np.frombuffer(run, np.uint8).reshape(-1, RECORD)
    # Only in a header does anything follow a NUL.
    is_header = (records[:, _LAST_OF_NAME] == 0) & (records[:, _MAGIC] != 0)
    contents = records[~is_header]
    return bytes(contents[contents != 0].data)


def _digits(numbers: NDArray[np.int64], base: int, width: int) -> NDArray[np.int64]:
    return numbers[:, None] // base ** np.arange(width - 1, -1, -1) % base + ord("0")
