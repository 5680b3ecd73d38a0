"""Writes USTAR headers, and reads those of USTAR, PAX and GNU tars. `tarfile` takes 50 times as long for a member."""

import struct
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from csv2wds import kernels
from csv2wds.kernels.encode import RECORD as RECORD

END = bytes(2 * RECORD)  # The marker that ends a tar.

_BLANK = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
_MODE_AND_OWNER, _TIME, _AFTER_CHECKSUM = _BLANK[100:124], _BLANK[135:148], _BLANK[154:]
_FIXED_SUM = sum(_MODE_AND_OWNER + _TIME + b" " * 8 + _AFTER_CHECKSUM[2:])  # It counts its own field as spaces.

# The name, size, checksum, type and magic, and the folder that goes before a long name.
_FIELDS = struct.Struct("100s24x12s12x8sc100x6s82x155s12x")
FILE, _FILE_TYPES = b"0", b"0\x007"
_LONG_NAME, _PAX_TYPES, _OTHER_EXTENSION_TYPES, _TYPES_WITH_NO_CONTENT = b"L", b"xX", b"gK", b"123456"
_SPARSE = b"S"
_MOST_EXTENSION_BYTES = 1 << 24
_ADLER_MODULUS = 65521

# Returns so many bytes from an offset on, or fewer if the tar ends first.
Read = Callable[[int, int], bytes | memoryview]
# The name and type, the offset of the first header, and the offset and size of the content.
Entry = tuple[bytes, bytes, int, int, int]


class BadTar(ValueError):
    """The text says what is wrong with a tar, and where."""


def header(prefix: str, key: int, extension: str, size: int) -> bytes:
    """Return the header of a member with no owner and no time."""
    return _header(f"{prefix}{key:012d}.{extension}".encode(), size)


def _header(name: bytes, size: int) -> bytes:
    digits = b"%011o" % size
    checksum = _FIXED_SUM + _sum(name + digits)
    return b"%b%b%b%b%06o%b" % (name.ljust(100, b"\0"), _MODE_AND_OWNER, digits, _TIME, checksum, _AFTER_CHECKSUM)


def members(
    prefix: str, first_key: int, columns: Sequence[tuple[Sequence[str | None], Sequence[bytes | memoryview | None]]]
) -> bytes:
    """Return samples with consecutive keys. A column has the extension and content of a member of each, or None."""
    names, contents = [], []
    for key, sample in enumerate(zip(*(zip(*column, strict=True) for column in columns), strict=True), first_key):
        start = f"{prefix}{key:012d}."
        for extension, content in sample:
            if extension is not None and content is not None:
                names.append(start + extension)
                contents.append(content)
    if kernels.COMPILED:
        return kernels.native.join_members(_BLANK, names, contents)
    pairs = zip(names, contents, strict=True)
    parts = ((_header(name.encode(), len(each)), each, END[: -len(each) % RECORD]) for name, each in pairs)
    return b"".join(chain.from_iterable(parts))


def padded(offset: int) -> int:
    return offset + -offset % RECORD


def entries(read: Read, *, check: bool = False) -> Iterator[Entry]:
    """Yield each file, folder and link, up to the end marker or the end of the bytes. Every file has the type `FILE`.

    `check` tests each header's own checksum, for bytes that no other checksum has vouched for.
    """
    at = first = 0
    extended: dict[bytes, bytes] = {}
    while len(record := read(at, RECORD)) == RECORD:
        name, digits, checksum, kind, magic, folder = _FIELDS.unpack(record)
        if not name[0] and record == END[:RECORD]:
            break
        try:
            if check and not _has_checksum(record, checksum):
                raise ValueError
            size, start = _number(digits), at + RECORD
            if kind in _FILE_TYPES:
                kind = FILE
            elif kind == _LONG_NAME or kind in _PAX_TYPES or kind in _OTHER_EXTENSION_TYPES:
                extended |= _extension(kind, read, start, size)
                at = padded(start + size)
                continue
            elif kind in _TYPES_WITH_NO_CONTENT:
                size = 0
            name = name.partition(b"\0")[0]
            if folder[0] and magic == b"ustar\0":
                name = folder.partition(b"\0")[0] + b"/" + name
            if extended:
                name, size = extended.get(b"path", name), _natural(extended.get(b"size", size))
                kind = _SPARSE if any(key.startswith(b"GNU.sparse.") for key in extended) else kind
                extended = {}
        except ValueError:
            raise BadTar(f"the header at byte {at:,} is damaged") from None
        yield name, kind, first, start, size
        at = first = start + size + -size % RECORD


def entries_of(block: memoryview) -> Iterator[Entry]:
    """As `entries`, for whole members in memory."""
    for entry in entries(lambda at, size: block[at : at + size]):
        if entry[3] + entry[4] > len(block):
            raise BadTar("its last member is cut short")
        yield entry


def _sum(data: bytes | memoryview) -> int:
    """Add up bytes, modulo `_ADLER_MODULUS`, in a tenth of the time that `sum` takes."""
    return zlib.adler32(data, 0) & 0xFFFF


def _has_checksum(record: bytes | memoryview, field: bytes) -> bool:
    total = _sum(record) - _sum(field) + 8 * ord(" ")
    return (total - _number(field)) % _ADLER_MODULUS == 0


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's form for a number that has too many digits
        return int.from_bytes(field[1:])
    return _natural(int(field.strip(b"\0 ") or b"0", 8))


def _natural(number: bytes | int) -> int:
    if (value := int(number)) < 0:
        raise ValueError
    return value


def _extension(kind: bytes, read: Read, start: int, size: int) -> dict[bytes, bytes]:
    """Return what an extended header says of the next entry."""
    if size > _MOST_EXTENSION_BYTES:
        raise ValueError
    content, found = bytes(read(start, size)), {}
    if len(content) < size:  # The caller finds that the tar has no end marker.
        return {}
    if kind == _LONG_NAME:
        return {b"path": content.partition(b"\0")[0]}
    at = 0
    while kind in _PAX_TYPES and at < size and content[at]:  # Each record is "LENGTH KEY=VALUE\n".
        space = content.index(b" ", at)
        end = at + int(content[at:space])
        if not space < end <= size:
            raise ValueError
        key, _, found[key] = content[space + 1 : end - 1].partition(b"=")
        at = end
    return found
