"""Rewrites rows in a form that the kernel reads: with no comments, and one character between cells.

Every line keeps its place, so messages can still give a row's number and its text as they are in the file.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from csv2wds.arrays import Ints, Mask
from csv2wds.ingest.csv.dialect import ESCAPED_NULL, Dialect
from csv2wds.ingest.options import WHITESPACE
from csv2wds.kernels.parse import count_lines

_STAND_IN = b"\x1f"  # ASCII's unit separator, which text hardly ever holds
_SPACES_TO_STAND_IN = bytes.maketrans(b" \t", _STAND_IN * 2)


class PlainRows:
    """Whole, valid rows as `data` in `dialect`. For most files these are the very bytes that were written."""

    def __init__(self, written: bytes, dialect: Dialect) -> None:
        self._written, self.data, self.dialect = written, written, dialect
        self._kept_lines: Ints | None = None
        self.comment_count = 0
        if dialect.comment and dialect.comment.encode() in written:
            self.data, is_kept = _without_comments(written, dialect)
            self._kept_lines, self.comment_count = np.flatnonzero(is_kept), int((~is_kept).sum())
        if dialect.comment:
            self.dialect = replace(dialect, comment="")
        if len(dialect.delimiter) > 1:
            rewrite = _with_all_quoted if _STAND_IN in self.data else _with_stand_in
            self.data, self.dialect = rewrite(self.data, self.dialect)

    def lines_as_written(self, lines: Ints) -> Ints:
        """Turn numbers of lines in `data` into their numbers among the lines that were written."""
        return lines if self._kept_lines is None else self._kept_lines[lines]

    def line_as_written(self, line: int) -> int:
        return line if self._kept_lines is None else int(self._kept_lines[line])

    def ranges_as_written(self, lines: range) -> list[range]:
        if self._kept_lines is None:
            return [lines]
        return [range(line, line + 1) for line in map(self.line_as_written, lines)]

    def text_as_written(self, line: int, row: bytes) -> str:
        """Return the row of `data` that starts on this line, as the file has it."""
        if self.data is not self._written:
            first = self.line_as_written(line)
            row = b"".join(self._lines[first : first + count_lines(row)])
        return row.decode().rstrip("\r\n")

    @cached_property
    def _lines(self) -> list[bytes]:
        return self._written.splitlines(keepends=True)


def plain_delimiter(dialect: Dialect) -> str:
    """Return the delimiter that rows of this dialect have as `PlainRows`."""
    return dialect.delimiter if len(dialect.delimiter) == 1 else _STAND_IN.decode()


def _without_comments(data: bytes, dialect: Dialect) -> tuple[bytes, Mask]:
    """Return the other lines, and which of all the lines those are."""
    runs = dialect.grammar.rows_and_comments.findall(data)
    counts = [count_lines(lines) for run in runs for lines in run]
    # A CR must not meet the LF of a blank line after the comment.
    kept = b"".join(rows + b"\n" if rows.endswith(b"\r") else rows for rows, _ in runs)
    return kept, np.repeat(np.arange(len(counts)) % 2 == 0, counts)


def _with_stand_in(data: bytes, dialect: Dialect) -> tuple[bytes, Dialect]:
    if not dialect.grammar.is_literal(data):
        data = _STAND_IN.join(dialect.grammar.up_to_delimiter.findall(data))
    elif dialect.delimiter == WHITESPACE:
        data = data.translate(_SPACES_TO_STAND_IN)
        while _STAND_IN * 2 in data:
            data = data.replace(_STAND_IN * 2, _STAND_IN)
    else:
        data = data.replace(dialect.delimiter.encode(), _STAND_IN)
    if dialect.delimiter == WHITESPACE:  # At the ends of a line it separates nothing.
        data = data.removeprefix(_STAND_IN)
        if b"\r" in data:
            data = data.replace(b"\r" + _STAND_IN + b"\n", b"\r\r\n")
        for end in (b"\n", b"\r") if b"\r" in data else (b"\n",):
            data = data.replace(end + _STAND_IN, end).replace(_STAND_IN + end, end)
    return data, replace(dialect, delimiter=_STAND_IN.decode())


def _with_all_quoted(data: bytes, dialect: Dialect) -> tuple[bytes, Dialect]:
    """Protect the cells that hold the stand-in. This takes a Python step for each cell."""
    grammar, has_backslashes = dialect.grammar, dialect.escape == "\\"

    def quoted(cell: bytes) -> bytes:
        if not cell or cell == ESCAPED_NULL:
            return cell
        text = grammar.unquote(cell).replace(b'"', b'""')
        return b'"%s"' % (text.replace(b"\\", b"\\\\") if has_backslashes else text)

    rows = (
        _STAND_IN.join(map(quoted, grammar.cells_as_written(row))) + b"\n"
        if row.strip()
        else row.rstrip(b"\r\n") + b"\n"
        for row in grammar.row.findall(data)
    )
    return b"".join(rows), Dialect(_STAND_IN.decode(), '"', "\\" * has_backslashes)
