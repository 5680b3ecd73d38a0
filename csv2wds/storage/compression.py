"""Decompressing streams. The format is recognized by content, so a wrong or missing extension does no harm."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

import pyarrow as pa

# Each format's signature and reader. All of these readers raise if the data is truncated.
_FORMATS: dict[str, tuple[bytes, Callable[[BinaryIO], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](?:1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\0", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", lambda stream: pa.CompressedInputStream(stream, "zstd")),
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%s>%s)" % (name.encode(), magic) for name, (magic, _) in _FORMATS.items()))

# What reading a truncated or damaged stream can raise.
DECOMPRESSION_ERRORS = (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, pa.ArrowException)


def compression_of(head: bytes) -> str | None:
    """Return the name of a file's compression, or None. `head` is its first 10 bytes or more."""
    found = _SIGNATURE.match(head)
    return found.lastgroup if found else None


def decompress(stream: Any) -> tuple[BinaryIO, str | None]:
    """Return a stream's decompressed content and the name of its compression, or None if it has none.

    Closing or dropping the result may close `stream`.
    """
    buffered = io.BufferedReader(stream, 1 << 16)
    name = compression_of(buffered.peek())
    return decompress_as(name, buffered), name


def decompress_as(compression: str | None, stream: BinaryIO) -> BinaryIO:
    """As `decompress`, given what `compression_of` found. A plain stream gets no further buffer."""
    return _FORMATS[compression][1](stream) if compression else stream
