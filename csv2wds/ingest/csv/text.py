"""Turns a file's bytes into whole lines of UTF-8, and refuses files that are not text or not tables.

A line ends with LF, CRLF or CR.
"""

import codecs
import json
import re
from collections.abc import Iterator

from csv2wds.errors import Error, escape
from csv2wds.ingest.notices import Notices
from csv2wds.kernels.parse import count_lines, is_utf8, join_bytes

# An unclosed quote makes the rest of a file one row. At this size that is found in a second, within 1 GB.
ROW_LIMIT = 128 << 20
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n|\Z)")
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
# For each format: how its files start, what to call it, and what to do about it.
_BINARY_FORMATS = (
    (rb"\xd0\xcf\x11\xe0", "an Excel workbook", "Save its sheet as CSV."),
    (rb"PK\x03\x04", "a zip archive or an Excel workbook inside another archive", "Unpack it first."),
    (rb"PAR1\x15", "a Parquet file", "Give it, unpacked, the extension .parquet."),
    (rb"ARROW1\0", "an Arrow file", "Save it as CSV or Parquet."),
    (rb"SQLite format 3\0", "an SQLite database", "Export its table as CSV."),
    (rb"%PDF-\d", "a PDF document", "Find the data as CSV."),
    (
        rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18|(?s:.{257})ustar[\0 ]",
        "a tar, 7z, RAR or LZ4 archive",
        "Unpack it. For WebDataset tars, run `csv2wds index`.",
    ),
)
_TEXT_FORMATS = (
    (rb"(?i:\s*<(?:!--|!doctype html|html[\s>]|head>|body[\s>]|table[\s>]))", "an HTML page", "Check the download."),
    (rb"\s*<\?xml\s", "an XML or HTML file", "Export the data as CSV."),
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the file with git lfs pull."),
    (
        rb'\s*(?:\[\s*)?\{\s*"[^"\n]{0,200}"\s*:|\s*\[\s*\n|\s*\[\s*\[\s*["\d-]',
        "JSON",
        "If it has an object on each line, give it the extension .jsonl.",
    ),
)
_CONTROLS = bytes([*range(2, 8), *range(14, 26)])
# Western words have few accented letters in a row. In other scripts, whole words are bytes above 127.
_FOREIGN_WORD = re.compile(rb"[\x80-\x9f\xa1-\xff]{4,}")
# Leaves out \xdf: German puts a closing quote after it.
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xde][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}")


class LineReader:
    """Hands out a stream of bytes in whole lines, and takes back what was not used."""

    def __init__(self, buffers: Iterator[bytes]) -> None:
        self._buffers = buffers
        self._unread: list[tuple[bytes, int]] = []  # buffers and where their unread part starts; the next is last
        self.offset = 0  # of the next byte

    def take(self, size: int, slack: int = 0) -> bytes:
        """Return `size` bytes and the rest of their last line: less at the end, or if a line passes the row limit.

        Up to `slack` more bytes come too if they end both a line and a buffer, since a whole buffer needs no copy.
        """
        parts: list[memoryview] = []
        have = 0
        while have <= size + ROW_LIMIT and not self.at_end():
            buffer, start = self._unread.pop()
            end = _next_line_end(buffer, start + max(0, size - have - 1))
            if end is not None and len(buffer) - end <= slack and buffer.endswith(b"\n"):
                end = len(buffer)
            parts.append(memoryview(buffer)[start:end])
            have += len(parts[-1])
            if end is not None:
                if end < len(buffer):
                    self._unread.append((buffer, end))
                break
        self.offset += have
        return join_bytes(parts)

    def put_back(self, data: bytes, start: int = 0) -> None:
        """Make `data[start:]` the next bytes to be taken."""
        if start < len(data):
            self._unread.append((data, start))
            self.offset -= len(data) - start

    def at_end(self) -> bool:
        while not self._unread:
            if (buffer := next(self._buffers, None)) is None:
                return True
            if buffer:
                self._unread.append((buffer, 0))
        return False


def line_end(data: bytes, start: int) -> int:
    """Return the offset after the line that holds `start`, and after its line break."""
    found = _LINE.match(data, start)
    assert found
    return found.end()


def with_final_newline(data: bytes) -> bytes:
    """Add the last LF, which files often lack."""
    return data if data.endswith(b"\n") or not data else data + b"\n"


def row_too_long(name: str, line: int) -> Error:
    return Error(
        f"{name}, line {line}: this row passes the limit of {ROW_LIMIT >> 20} MiB. "
        "Look for a quote that is never closed; if quotes here are plain text, pass --quote none."
    )


def detect_encoding(head: bytes, given: str | None) -> str:
    """Name the encoding of a file from `--encoding`, its byte order mark, or the zero bytes of UTF-16."""
    marked = next((name for mark, name in _BYTE_ORDER_MARKS if head.startswith(mark)), None)
    if given is not None and (marked or given not in ("utf-16", "utf-32")):
        return given
    if marked:
        return marked
    start = head[:4096]
    even, odd = (start[0::2].count(0), start[1::2].count(0)) if b"\0" in start else (0, 0)
    if given or (max(even, odd) > len(start) / 8 and min(even, odd) <= max(even, odd) / 10):
        return f"{given or 'utf-16'}-{'be' if even > odd else 'le'}"
    return "utf-8"


def transcode(buffers: Iterator[bytes], encoding: str, name: str) -> Iterator[bytes]:
    """Convert a stream to UTF-8, counting its lines so that an error can name one."""
    decoder = codecs.getincrementaldecoder(encoding)()
    line, after_return = 1, False
    try:
        for buffer in buffers:
            if data := decoder.decode(buffer).encode():
                line += count_lines(data) - (after_return and data.startswith(b"\n"))
                after_return = data.endswith(b"\r")
                yield data
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object[: error.start].decode(error.encoding.replace("charmap", "ascii"), "ignore").count("\n")
        raise Error(f"{name}, line {line}: this is not {encoding} text. Pass its encoding with --encoding.") from None


def refuse_other_formats(head: bytes, name: str, *, surely_csv: bool) -> None:
    """Raise an error that says what a file is, if it is not CSV. With `surely_csv`, any text is let through."""
    for pattern, what, advice in _BINARY_FORMATS if surely_csv else _BINARY_FORMATS + _TEXT_FORMATS:
        if re.match(pattern, head):
            raise Error(f"{name}: this is {what}, not CSV. {advice}")
    if surely_csv:
        return
    if head.startswith((b"[", b"{")) and _is_json(head):
        raise Error(f"{name}: this is JSON, not CSV. Export the data as CSV.")
    start = head[:4096]
    if all(b"\x01" in line for line in start.splitlines()[:2]):
        start = start.translate(None, b"\x02\x03")  # Hive puts these between the items of lists and maps.
    if len(start) - len(start.translate(None, _CONTROLS)) > 2 + len(start) / 50 or start.startswith(b"\0"):
        raise Error(f"{name}: this is binary data, not CSV. If it is text, pass --encoding and --delimiter.")


def repair_utf8(data: bytes, name: str, line: int, given: str | None, notices: Notices) -> bytes:
    """Return `data`, with each line that is not UTF-8 read as Windows-1252.

    This goes line by line, so that the result does not depend on where chunks end, and joined files come out right.
    """
    if is_utf8(data):
        return data
    lines = data.splitlines(keepends=True)
    for index, text in enumerate(lines):
        if text.isascii() or _decoded(text, "utf-8") is not None:
            continue
        where = f"{name}, line {line + index}"
        western = _decoded(text, "cp1252")
        foreign = any(len(set(word)) > 2 for word in _FOREIGN_WORD.findall(text))
        if given or western is None or foreign or _UTF8_CHARACTER.search(text):
            raise Error(
                f"{where}: this is not UTF-8{'' if given else ', and does not look like Windows-1252'}\n"
                f"  {excerpt(text)}\nPass the file's encoding, as in --encoding cp1252, cp1251 or shift_jis."
            )
        lines[index] = western.encode()
        advice = "If its letters come out wrong, pass --encoding."
        notices.add("encoding", name, f"{where}: text that is not UTF-8 is read as Windows-1252. {advice}")
    return b"".join(lines)


def excerpt(data: bytes) -> str:
    """Return the start of a row in a form that is safe to show in a message."""
    return escape(data[:800].rstrip(b"\r\n").decode(errors="backslashreplace"), 160)


def _decoded(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return None


def _is_json(data: bytes) -> bool:
    try:
        json.loads(data)
    except (ValueError, RecursionError):
        return False
    return True


def _next_line_end(buffer: bytes, start: int) -> int | None:
    lf = buffer.find(b"\n", start)
    # A CR at the very end of the buffer may be half of a CRLF.
    cr = buffer.find(b"\r", start, len(buffer) - 1 if lf < 0 else max(start, lf - 1))
    return cr + 1 if cr >= 0 else lf + 1 if lf >= 0 else None
