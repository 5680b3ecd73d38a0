"""Finds a file's dialect, where its table begins and what its columns are called, from its first lines.

`detection` judges the dialect, `header` the first lines, and `header_notices` words what the user should check.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from csv2wds.errors import Error, format_names
from csv2wds.ingest.csv import header, header_notices
from csv2wds.ingest.csv.detection import OPENING_QUOTE, best_trial
from csv2wds.ingest.csv.dialect import COLUMN_LIMIT, OPEN_ESCAPE, OPEN_QUOTE, TableFormat
from csv2wds.ingest.csv.header import SplitLine
from csv2wds.ingest.csv.text import excerpt, line_end, repair_utf8
from csv2wds.ingest.notices import Notices
from csv2wds.ingest.options import CsvOptions
from csv2wds.kernels.parse import count_lines

_SEP_LINE = re.compile(rb'"?sep=([^\w\r\n\0"\x80-\xff])"?\1*(?:\r\n?|\n)', re.IGNORECASE)


@dataclass(frozen=True)
class Preamble:
    """The bytes that come before a file's rows, such as titles and the header, and what they showed."""

    table: TableFormat
    data: bytes
    lines: int
    notices: tuple[tuple[str, str], ...] = ()  # topics, and what to say after the file's name
    value_positions: tuple[int, ...] = ()  # of the numbers and dates that showed the first line to be no header

    def add_notices(self, name: str, notices: Notices) -> None:
        for topic, message in self.notices:
            notices.add(topic, name, f"{name}: {message}")

    def also_starts(self, head: bytes, options: CsvOptions) -> bool:
        """Tell whether another file, which starts with `head`, plainly has the same format and needs no sniffing."""
        table, dialect = self.table, self.table.dialect
        spaced = b'"' in head and dialect.delimiter.encode() + b' "' in head
        if not head.startswith(self.data) or spaced or dialect.padded_quotes:
            return False
        row = head[len(self.data) : line_end(head, len(self.data))]
        is_whole_row = row.endswith((b"\n", b"\r")) and dialect.grammar.end_of_valid_rows(row) == len(row)
        if not is_whole_row or row.startswith((b"\n", b"#", b"sep=")) or dialect.is_comment(row):
            return False
        if options.quote is None and (dialect.quote == "'" or OPENING_QUOTE.search(row)):
            return False
        cells = dialect.grammar.cells(row)
        if len(cells) != table.width or any(cells[len(table.names) :]):
            return False
        if table.header or (options.header is False and any(cells) and not self.value_positions):
            return True
        return bool(self.value_positions) and all(header.is_value(cells[position]) for position in self.value_positions)


def sniff(
    head: bytes, name: str, line: int, options: CsvOptions, first_file: TableFormat | None, *, complete: bool
) -> Preamble | None:
    """Find the preamble of the file `name`, or return None if `head` does not reach a row.

    `head` is whole lines from line number `line` on, and is `complete` if it reaches the end of the file.
    """
    sep_line = _SEP_LINE.match(head)
    start = sep_line.end() if sep_line else 0
    delimiter = options.delimiter or (sep_line[1].decode() if sep_line else None)
    body = head[start:]
    if (trial := best_trial(body, delimiter, options, complete=complete)) is None:
        return None
    top, below = trial.top, trial.below
    top_line = line + count_lines(head[: start + top.start])

    def error_at_top(reason: str, advice: str) -> Error:
        return Error(f"{name}, line {top_line}: {reason}\n  {excerpt(body[top.start : top.end])}\n{advice}")

    if len(top.cells) > COLUMN_LIMIT:
        raise error_at_top(f"this row passes the limit of {COLUMN_LIMIT:,} columns", "Check line ends and --delimiter.")
    if options.header is not False and header.starts_with_comment_mark(top, below, trial.dialect):
        top = top._replace(cells=top.cells[1:], filled=top.filled - 1, extent=top.extent - 1)
    unnamed = trial.lacks_first_name or _names_one_more(top, below, options)
    if unnamed:
        top = top._replace(cells=[b"", *top.cells], extent=top.extent + 1)
    has_header, close_call = (True, None) if unnamed else header.is_header(top, below, options)
    if has_header and not top.valid:
        if trial.dialect.grammar.ends_in_escape(body[top.start : top.end]):
            raise error_at_top(OPEN_ESCAPE, "Double it if it is part of the name, or leave out --escape.")
        raise error_at_top(OPEN_QUOTE, "Close it, or pass --quote none.")
    count, padding = _count_columns(top, below if has_header else [top, *below], has_header, options, first_file)
    if options.names and len(options.names) != count:
        reason = f"{count} cells, but --names gives {len(options.names)} names"
        raise error_at_top(reason, "Give a name for each column, from Python as a list. --columns picks among them.")

    padded = count < len(top.cells) or padding > 0
    notices = dict(
        header_notices.about_table(
            trial, options, line + bool(sep_line), padded=padded, delimiter_known=delimiter is not None
        )
    )
    if close_call:
        notices[f"header {has_header}"] = close_call
    names = options.names or [f"column_{number + 1}" for number in range(count)]
    if has_header and not options.names:
        cells = [repair_utf8(cell, name, top_line, options.encoding, Notices()) for cell in top.cells[:count]]
        if cells != top.cells[:count]:
            notices["encoding"] = "a header that is not UTF-8 is read as Windows-1252. If wrong, pass --encoding."
        given = [cell.decode().strip().lstrip("\ufeff") for cell in cells]
        names = header.distinct_names(given)
        if unnamed or (padding and header.may_lack_first_name(top, below)):
            notices["first name"] = header_notices.about_first_name(names, unnamed=unnamed)
        if made := [new for new, old in zip(names, given, strict=True) if new != old][unnamed:]:
            notices["names"] = f"header cells that are blank or repeated are named {format_names(made, 5)}."
    data = head[: start + (top.end if has_header else top.start)]
    table = TableFormat(tuple(names), trial.dialect, padding, has_header)
    values = () if has_header else tuple(index for index, cell in enumerate(top.cells[:50]) if header.is_value(cell))
    return Preamble(table, data, count_lines(data), tuple(notices.items()), values)


def _names_one_more(top: SplitLine, below: Sequence[SplitLine], options: CsvOptions) -> bool:
    """Tell whether `--header` and `--names` say that the rows have one column more than the header names."""
    count = len(options.names or ())
    return bool(options.header and below) and len(top.cells) + 1 == count == len(below[0].cells)


def _count_columns(
    top: SplitLine, rows: Sequence[SplitLine], has_header: bool, options: CsvOptions, first_file: TableFormat | None
) -> tuple[int, int]:
    """Return the number of columns, and of the empty cells that follow them in each row."""
    width = len(top.cells)
    if options.fill_short_rows and not has_header:  # The first row may be a short one too.
        width = max(len(options.names or ()), *(len(row.cells) for row in rows))
    row_width = Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else width
    fitting = [row for row in rows if len(row.cells) == row_width]
    used = max(1, *(line.extent for line in chain([top], fitting)))
    if options.names:
        count = len(options.names) if used <= len(options.names) <= width else width
    elif first_file is not None and first_file.header == has_header and used <= len(first_file.names) <= width:
        count = len(first_file.names)
    elif has_header:
        count = used
    else:
        count = width - 1 if used < width and options.header is None else width
    padded = used <= count <= row_width and (row_width == width or len(fitting) == len(rows))
    return (count, row_width - count) if padded else (width, 0)
