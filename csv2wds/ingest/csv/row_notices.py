"""Notices about rows that are read as they stand, but may not be meant so: split quotations, and totals."""

import math
import re
from collections.abc import Iterator
from functools import cache

from csv2wds.errors import format_names, shell_word
from csv2wds.ingest.csv.diagnostics import names_argument
from csv2wds.ingest.csv.dialect import Dialect
from csv2wds.ingest.csv.text import excerpt, line_end, with_final_newline
from csv2wds.ingest.notices import Notices
from csv2wds.ingest.options import WHITESPACE
from csv2wds.ingest.rows import Chunk
from csv2wds.kernels.parse import count_lines

_TAIL_BYTES = 1 << 13  # Only so much of a file's end is looked at.
_MOST_BYTES_SUMMED = 1 << 16
_TOTAL = re.compile(
    rb"(?i)(?:(?:grand|sub|overall)[ -]?)?(?:totals?|sum|summe|gesamt(?:summe|ergebnis)?|totaal|totale)"
    rb"(?: general| g\xc3\xa9n\xc3\xa9ral| \(.*\))?:?"
)


def note_paired_quotes(chunk: Chunk, notices: Notices) -> None:
    """Note the first row in which a quote inside one unquoted cell seems to be closed inside a later one."""
    dialect, data, start = chunk.table.dialect, chunk.data, 0
    while not chunk.badly_quoted and (found := _paired_quotes(dialect).search(data, start)):
        first = max(data.rfind(end, start, found.start()) + 1 for end in (b"\n", b"\r"))
        first, start = max(first, start), line_end(data, found.start())
        row = with_final_newline(data[first:start])
        cells = dialect.grammar.cells_as_written(row) if dialect.grammar.row.fullmatch(row) else []
        quote = dialect.quote.encode()
        unpaired = sum(cell.count(quote) % 2 for cell in cells if not cell.startswith(quote))
        if len(cells) == chunk.table.width and unpaired > 1 and not dialect.is_comment(row):
            message = (
                f"{chunk.file}, line {chunk.first_line + count_lines(data[:first])}: two quotes pair up across a "
                f"{dialect.delimiter_name}, but are read as text, since the first does not start its cell: "
                f"'{excerpt(row)}'. If they hold one cell together, put them round the whole of it."
            )
            notices.add("paired quotes", chunk.file, message)
            return


@cache
def _paired_quotes(dialect: Dialect) -> re.Pattern[bytes]:
    """After a digit a quote means inches, and at the edge of a cell it opens or closes nothing but that cell."""
    quote = re.escape(dialect.quote)
    edge = " \t" if dialect.delimiter == WHITESPACE else re.escape(dialect.delimiter)
    opening = rf"{quote}(?<=[^{edge}{quote}\d\r\n]{quote})"
    if dialect.quote == "'":  # Inside a word it is an apostrophe.
        opening += r"(?<!\w')"
    return re.compile(rf"{opening}[^{edge}{quote}\r\n]++[{edge}][^{quote}\r\n]*+(?<![{edge}]){quote}".encode())


def noting_total(chunks: Iterator[Chunk], notices: Notices, *, from_start: bool) -> Iterator[Chunk]:
    """Pass on the chunks that end a file, and note if its last row looks like a total."""
    last, count = None, 0
    for chunk in chunks:
        if chunk.data[-_TAIL_BYTES:].rstrip(chunk.table.dialect.blank):
            last, count = chunk, count + 1
        yield chunk
    if last:
        note_total(last, notices, is_whole_table=from_start and count == 1)


def note_total(chunk: Chunk, notices: Notices, *, is_whole_table: bool) -> None:
    """Note if a chunk's last row is labelled as a total, or has no label and adds up the whole table."""
    table, dialect = chunk.table, chunk.table.dialect
    if table.format != "csv" or table.width == 1 or chunk.badly_quoted:
        return
    offset = max(0, len(chunk.data) - _TAIL_BYTES)
    tail = chunk.data[offset:]
    filled = tail.rstrip(dialect.blank)
    start = max(filled.rfind(b"\n"), filled.rfind(b"\r")) + 1
    if tail[start : start + 1].isalnum() and not _TOTAL.match(tail, start):  # as in nearly every file, of thousands
        return
    row = with_final_newline(tail[start : line_end(tail, start)])
    if (offset and not start) or dialect.is_comment(row) or not dialect.grammar.row.fullmatch(row):
        return
    cells = dialect.grammar.cells(row)[: len(table.names)]
    column, label = next(((column, cell) for column, cell in enumerate(cells) if cell.strip()), (0, b""))
    # A label that other rows have too is a category.
    if _TOTAL.fullmatch(label.strip()) and not re.search(rb"(?<!\w)%s(?!\w)" % re.escape(label.strip()), tail[:start]):
        name = table.names[column]
        name = f'"{name}"' if re.search("[<>=!']", name) else name
        value = label.decode(errors="replace")
        value = value if value == value.strip() else f'"{value}"'
        flag = f"--where {shell_word(f'{name} != {value}')}"
    elif column and is_whole_table and _adds_up(chunk.data[: offset + start], cells, dialect):
        column, flag = 0, f"--drop-missing {names_argument(table.names[:1])}"
    else:
        return
    line = chunk.first_line + count_lines(chunk.data[: offset + start])
    message = (
        f"{chunk.file}, line {line}: the last row looks like a total: '{excerpt(row)}'. To leave it out, with any "
        f"row that has no {format_names([table.names[column]])}, pass {flag}."
    )
    notices.add("total", chunk.file, message)


def _adds_up(data: bytes, last: list[bytes], dialect: Dialect) -> bool:
    """Tell whether a cell of `last` is the sum of several numbers above it, in rows that all have a first cell."""
    if len(data) > _MOST_BYTES_SUMMED or dialect.grammar.end_of_valid_rows(data) < len(data):
        return False
    lines = (
        row for row in dialect.grammar.row.findall(data) if row.strip(dialect.blank) and not dialect.is_comment(row)
    )
    rows = list(map(dialect.grammar.cells, lines))
    if not all(row[0].strip() for row in rows):
        return False
    for total, *above in zip(last, *rows, strict=False):
        numbers = [number for number in map(_number, above) if number]
        if len(numbers) > 1 and math.isclose(sum(numbers), _number(total) or math.nan, rel_tol=1e-6):
            return True
    return False


def _number(cell: bytes) -> float | None:
    try:
        return float(cell.replace(b",", b"" if b"." in cell else b"."))
    except ValueError:
        return None
