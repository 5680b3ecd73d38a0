"""Opening a source file: decompressing it, and reading a zip archive as if it were a folder.

Both are recognized by content, so a wrong or missing extension does no harm.
"""

import io
import os
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from csv2wds.errors import Error, escape, format_names
from csv2wds.ingest import filenames
from csv2wds.ingest.discovery import SourceFile
from csv2wds.ingest.notices import Notices
from csv2wds.storage.compression import DECOMPRESSION_ERRORS, compression_of, decompress

_READ_BYTES = 2 << 20
_FIRST_READ_BYTES = 1 << 16  # Often only the start of a file is wanted.
_LINE_SEARCH_BYTES = 1 << 14
_MOST_COMPRESSION_LAYERS = 3
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")


@dataclass
class Member:
    """A file that holds a table: a source file itself, or one of the files in a zip archive."""

    name: str
    format: filenames.Format
    partitions: filenames.Partitions
    buffers: Iterator[bytes]  # its decompressed content, cut anywhere
    position: Callable[[], int]  # how many of the source's stored bytes have been read
    packed: bool = False  # It is compressed or in an archive, so it can only be read from its start.


def members(
    source: SourceFile, notices: Notices, content: bytes | None = None, start: int = 0, chunk_bytes: int = 0
) -> Generator[Member]:
    """Yield the tables in a source file. Each can be read only until the next one is asked for.

    `content` is the whole file, if it has been fetched already. `start` is an offset in a file known to be plain.
    With `chunk_bytes`, a plain file on disk comes in whole lines of about that size, which become chunks with no copy.
    """
    name, kind = source.name, source.format
    if content is not None and not is_packed(content):
        yield Member(name, kind, source.partitions, iter([content]), content.__len__)
        return
    stream = (
        source.store.open_listed(source.entry, start) if content is None else io.BufferedReader(io.BytesIO(content))
    )
    with stream:
        with _translate_read_errors(name, "file"):
            head = b"" if start else stream.peek()
        if head.startswith(_ZIP_SIGNATURES):
            with source.store.open_seekable(source.key, source.size) if content is None else stream as file:
                yield from _zip_members(source, file, notices)
        else:
            packed = is_packed(head)
            plain, what = _decompressed(stream, name, "file") if packed else (stream, "file")
            is_on_disk = not packed and isinstance(stream.raw, io.FileIO) and stream.seekable()
            buffers = _read_buffers(plain, name, what, chunk_bytes if is_on_disk else 0)
            yield Member(name, kind, source.partitions, buffers, stream.tell, packed)


def is_packed(head: bytes) -> bool:
    """Return whether a file that starts with these bytes is compressed, or a zip archive."""
    return head.startswith(_ZIP_SIGNATURES) or compression_of(head) is not None


def _zip_members(source: SourceFile, file: IO[bytes], notices: Notices) -> Iterator[Member]:
    with _translate_read_errors(source.name, "zip archive"):
        archive = zipfile.ZipFile(file)
    files = [info for info in archive.infolist() if not info.is_dir()]
    entries = {info.filename.removeprefix("./"): info for info in files}
    if "[Content_Types].xml" in entries or {"mimetype", "content.xml"} <= set(entries):
        raise Error(f"{source.name}: this is an Excel or OpenDocument file, not CSV. Save its sheet as CSV.")
    if len(entries) < len(files):
        raise Error(f"{source.name}: two files in this archive have the same name. Unpack it, and name the right ones.")
    names = [name for name in filenames.data_files(list(entries)) if filenames.format_of(name) != "parquet"]
    if not names:
        raise Error(
            f"{source.name}: no CSV files in this archive. It holds {format_names(list(entries), 5) or 'nothing'}."
        )
    if others := sorted(set(entries) - set(names)):
        message = f"{source.name}: passed over {len(others):,} of its files, as not data: {format_names(others, 5)}."
        notices.add("archive", source.name, message)
    for name in names:
        shown = f"{source.name}/{escape(name)}"
        if entries[name].flag_bits & 1:
            raise Error(f"{shown}: this file is encrypted. Unpack it first.")
        partitions = tuple(dict(source.partitions + filenames.partitions("", name)).items())
        with _translate_read_errors(shown, "zip archive"):
            stream = archive.open(entries[name])
        with stream:
            plain, what = _decompressed(stream, shown, "zip archive")
            buffers = _read_buffers(plain, shown, what)
            yield Member(shown, filenames.format_of(name), partitions, buffers, file.tell, packed=True)


def _decompressed(stream: IO[bytes], name: str, what: str) -> tuple[IO[bytes], str]:
    """Remove all layers of compression. Also return what messages call the file: `what`, unless it is compressed."""
    for layer in range(_MOST_COMPRESSION_LAYERS):
        with _translate_read_errors(name, what):
            stream, compression = decompress(stream)
        if not compression:
            break
        what = what if layer else f"{compression} file"
    return stream, what


def _read_buffers(stream: IO[bytes], name: str, what: str, chunk_bytes: int = 0) -> Iterator[bytes]:
    with _translate_read_errors(name, what):
        size, offset = _FIRST_READ_BYTES, stream.tell() if chunk_bytes else 0
        while buffer := stream.read(size):
            yield buffer
            size, offset = max(chunk_bytes or _READ_BYTES, _FIRST_READ_BYTES), offset + len(buffer)
            if chunk_bytes:
                size += os.pread(stream.fileno(), _LINE_SEARCH_BYTES, offset + size).find(b"\n") + 1


@contextmanager
def _translate_read_errors(name: str, what: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except NotImplementedError as error:
        raise Error(f"{name}: cannot read this {what}: {error}. Unpack it first.") from None
    except (*DECOMPRESSION_ERRORS, zipfile.BadZipFile) as error:
        raise Error(f"{name}: this {what} is cut off or damaged ({escape(str(error), 200)}). Get it again.") from None
