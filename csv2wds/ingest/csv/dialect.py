"""The dialect of a CSV file, and its grammar: where cells and rows end, and which quotes are out of place.

Arrow, on the portable path, accepts any quoting in silence. So nothing is parsed that this grammar has not passed.
A row is "valid" here if its quotes are in order, whatever the number of its cells.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice

from csv2wds.errors import escape, shell_word
from csv2wds.ingest.csv.text import line_end
from csv2wds.ingest.filenames import Format
from csv2wds.ingest.options import WHITESPACE
from csv2wds.kernels.parse import ValidRows, count_lines, find_valid_rows

COLUMN_LIMIT = 100_000
ESCAPED_NULL = b"\\N"  # a missing value, as databases write it
OPEN_QUOTE = "a quote is not closed at the end of its cell"
OPEN_ESCAPE = "the line ends in an escape character, and the file ends before the row does"
_DELIMITER_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe", " ": "space", WHITESPACE: WHITESPACE}
_END = rb"(?:\r\n?+|\n)"
_QUOTING_TRIAL_BYTES = 1 << 16


@dataclass(frozen=True)
class Dialect:
    """The characters that separate, quote and escape cells."""

    delimiter: str = ","  # one character or several, or WHITESPACE
    quote: str = '"'  # empty where quotes are plain text
    escape: str = ""
    padded_quotes: bool = False  # spaces may stand round a quoted cell
    quoting_unknown: bool = False  # whether quotes are plain text is decided at the first cell that starts with one
    comment: str = ""  # A line that starts with this is no row, unless it is inside a quoted cell.

    @cached_property
    def grammar(self) -> "Grammar":
        return _grammar(self)

    @property
    def delimiter_name(self) -> str:
        return _DELIMITER_NAMES.get(self.delimiter, repr(self.delimiter))

    @property
    def blank(self) -> bytes:
        """The bytes of which a row with no value may be made."""
        return b" \t\r\n" + (b"" if self.delimiter == WHITESPACE else self.delimiter.encode())

    def describe(self) -> str:
        words = [f"{self.delimiter_name}-separated"]
        if not self.quoting_unknown:
            words.append(f"quoted with {self.quote}" if self.quote else "no quoting")
        return ", ".join([*words, f"escaped with {self.escape}"] if self.escape else words)

    def first_quoted_line(self, data: bytes) -> int | None:
        """Return the offset of the first line with a cell that starts with a quote, if there is one."""
        if b'"' not in data:
            return None
        if data.startswith(b'"'):
            return 0
        found = [data.find(before + b'"') for before in (self.delimiter.encode(), b"\n", b"\r")]
        if max(found) < 0:
            return None
        quote = min(at for at in found if at >= 0) + 1
        return max(data.rfind(b"\n", 0, quote), data.rfind(b"\r", 0, quote)) + 1

    def with_quoting_decided(self, data: bytes, width: int, *, complete: bool) -> "Dialect":
        """Decide whether a file uses quoting, from the lines that begin at `first_quoted_line`.

        `complete` says that `data` reaches the end of the file.
        """
        quoted, plain = replace(self, quoting_unknown=False), replace(self, quoting_unknown=False, quote="")
        if len(data) > _QUOTING_TRIAL_BYTES:
            end = line_end(data, _QUOTING_TRIAL_BYTES)
            data, complete = data[:end], complete and end == len(data)
        lines = [line for line in data.splitlines() if line.strip() and not self.is_comment(line)]
        if any(line.count(self.delimiter.encode()) != width - 1 for line in lines):
            return quoted
        end = quoted.grammar.end_of_valid_rows(data)
        if end < len(data) and (complete or len(lines) > 1 or not quoted.grammar.is_unfinished(data, end)):
            # The lines are rows as they stand. Only a quote that opens on the last of them may yet be closed.
            return quoted if not complete and line_end(data, end) == len(data) else plain
        found = (row[0] for row in quoted.grammar.row.finditer(data, 0, end))
        rows = sum(bool(row.strip()) and not self.is_comment(row) for row in found)
        return plain if end == len(data) and rows < len(lines) and width > 1 else quoted

    def is_comment(self, data: bytes, start: int = 0) -> bool:
        return bool(self.comment) and data.startswith(self.comment.encode(), start)


def delimiter_flag(delimiter: str) -> str:
    """Return the flag of `csv2wds convert` that gives this delimiter."""
    return f"--delimiter {_DELIMITER_NAMES.get(delimiter) or shell_word(escape(delimiter))}"


@dataclass(frozen=True)
class TableFormat:
    """All that must be known of a file to read its rows."""

    names: tuple[str, ...]
    dialect: Dialect = Dialect()
    padding: int = 0  # empty cells after the last column, from a separator at the end of every line
    header: bool = True
    format: Format = "csv"

    @property
    def width(self) -> int:
        return len(self.names) + self.padding

    @property
    def group(self) -> str:
        """The `FileGroup` whose notation of numbers and dates this file is taken to share."""
        return self.dialect.delimiter if self.format == "csv" else self.format


class Grammar:
    """The patterns of one dialect. Each takes linear time, and expects data that ends with a line break."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        delimiter, quote, escape = (re.escape(c.encode()) for c in (dialect.delimiter, dialect.quote, dialect.escape))
        first, margin = re.escape(dialect.delimiter[0].encode()), b""  # A margin may start and end a line.
        if dialect.delimiter == WHITESPACE:
            delimiter, first, margin = rb"[ \t]++(?![\r\n])", rb" \t", rb"[ \t]*+"
        self._delimiter = delimiter
        space = b" *+" if dialect.padded_quotes else b""
        escaped = b"|%s." % escape if escape else b""
        others = escaped + (b"|(?!%s)%s" % (delimiter, first) if delimiter != first and not margin else b"")
        bare = _repeated(rb"[^%s%s\r\n]++%s" % (first, escape, others)) if others else rb"[^%s\r\n]*+" % first
        plain = b"[^%s%s]*+" % (quote, escape)
        opened = quote + plain + _repeated(b"(?:%s%s)%s" % (quote * 2, escaped, plain)) if quote else b"(?!)"
        quoted = space + opened + quote + space
        self._cell = b"(?:%s|(?!%s%s)%s)" % (quoted, space, quote, bare) if quote else bare
        self._row = margin + self._cell + _repeated(delimiter + self._cell) + margin + _END
        comment = rb"%s[^\r\n]*+%s" % (re.escape(dialect.comment.encode()), _END) if dialect.comment else b"(?!)"
        line = b"(?>%s|%s)" % (comment, self._row) if dialect.comment else self._row
        self._specials = [c.encode() for c in (dialect.quote, dialect.escape) if c]
        self._pairs_in_bare = re.compile(b"%s(.)" % (escape or b"(?!)"), re.DOTALL)
        self._pairs_in_quoted = re.compile(b"[%s](.)" % (quote + escape or b'"'), re.DOTALL)
        self._pieces = re.compile(
            b"(?>%s%s|.){1,65536}+" % (quote * 2 or b"(?!)", escaped), re.DOTALL
        )  # no pair is cut
        # With what follows it, which is a delimiter or the first byte of a line break.
        self.cell = re.compile(b"%s(%s)(%s|%s.)" % (margin, self._cell, delimiter, margin), re.DOTALL)
        self.row = re.compile(line, re.DOTALL)  # or a comment
        self._rows = re.compile(_repeated(line), re.DOTALL)
        self._leading_cells = re.compile(margin + _repeated(self._cell + delimiter), re.DOTALL)
        self._not_comment, self._comment = b"(?!%s)%s" % (comment, self._row), comment
        self._unfinished = re.compile(rb"(?:%s%s|%s)\Z" % (space, opened, bare), re.DOTALL)
        self._unfinished_bare = re.compile(rb"(?!%s%s)%s\Z" % (space, quote or b"(?!)", bare), re.DOTALL)
        self._padded = re.compile(rb"(?<![^%s\r\n]) *+(%s%s) *+" % (first, opened, quote), re.DOTALL)

    @cached_property
    def rows_and_comments(self) -> re.Pattern[bytes]:
        """Matches some valid rows, and the comments after them."""
        return re.compile(b"(%s)(%s)" % (_repeated(self._not_comment), _repeated(self._comment)), re.DOTALL)

    @cached_property
    def up_to_delimiter(self) -> re.Pattern[bytes]:
        """Matches valid rows up to their next delimiter, or to their end. A margin counts as a delimiter."""
        delimiter = rb"[ \t]++" if self._dialect.delimiter == WHITESPACE else self._delimiter
        return re.compile(rb"(?!\Z)(%s%s)(?:%s|\Z)" % (self._cell, _repeated(_END + self._cell), delimiter), re.DOTALL)

    def is_literal(self, data: bytes) -> bool:
        """Tell whether `data` has no quote and no escape, so that every delimiter and line break in it is one."""
        return not any(special in data for special in self._specials)

    def end_of_valid_rows(self, data: bytes, start: int = 0) -> int:
        """Return the offset at which the whole, valid rows that begin at `start` end."""
        if not start and self.is_literal(data):
            return len(data)
        found = self._valid_rows_if_plain(data, start)
        return found.end if found else _match_end(self._rows, data, start)

    def valid_rows(self, data: bytes, start: int) -> ValidRows:
        """Do as `end_of_valid_rows`, and say more of those rows. `data` must end with a line break."""
        if found := self._valid_rows_if_plain(data, start):
            return found
        end = self.end_of_valid_rows(data, start)
        return ValidRows(end, count_lines(data[start:end]), False)

    def _valid_rows_if_plain(self, data: bytes, start: int) -> ValidRows | None:
        dialect = self._dialect
        # Searching for an escape or a comment from every `start` would take quadratic time.
        has_marks = any(mark and (start or mark.encode() in data) for mark in (dialect.escape, dialect.comment))
        is_plain = len(dialect.delimiter) == 1 and not dialect.padded_quotes and not has_marks
        return find_valid_rows(data, start, dialect.delimiter, dialect.quote) if is_plain else None

    def start_of_bad_cell(self, data: bytes, start: int) -> int:
        """Return the offset of the cell that makes the row at `start` invalid."""
        return _match_end(self._leading_cells, data, start)

    def is_unfinished(self, data: bytes, start: int) -> bool:
        """Tell whether the row at `start` is valid so far, and only lacks its end."""
        return bool(self._unfinished.match(data, self.start_of_bad_cell(data, start)))

    def ends_in_escape(self, row: bytes) -> bool:
        """Tell whether an invalid row has its quotes in order, and only lacks its end because that is escaped."""
        return bool(self._dialect.escape and self._unfinished_bare.match(row, self.start_of_bad_cell(row, 0)))

    def cells(self, row: bytes) -> list[bytes]:
        """Split a valid row, up to just past the limit of columns. This is slow, and meant for a few rows only."""
        return self.split(row) if self.is_literal(row) else list(map(self.unquote, self.cells_as_written(row)))

    def split(self, line: bytes) -> list[bytes]:
        """Split a line at every delimiter, as if it had no quotes."""
        if self._dialect.delimiter == WHITESPACE:
            return re.split(rb"[ \t]++", line.strip(b" \t\r\n"), maxsplit=COLUMN_LIMIT)
        return line.rstrip(b"\r\n").split(self._dialect.delimiter.encode(), COLUMN_LIMIT)

    def cells_as_written(self, row: bytes) -> list[bytes]:
        """As `cells`, but with their quotes and escapes."""
        cells = []
        for cell, following in map(re.Match.groups, islice(self.cell.finditer(row), COLUMN_LIMIT + 1)):
            cells.append(cell)
            if following.endswith((b"\r", b"\n")):
                break
        return cells

    def unquote(self, cell: bytes) -> bytes:
        """Return the text of a cell. An escaped missing value is left as it is."""
        quote, escape = self._dialect.quote.encode(), self._dialect.escape.encode()
        if cell == ESCAPED_NULL:
            return cell
        inner = cell.strip(b" ") if self._dialect.padded_quotes else cell
        quoted = quote and inner.startswith(quote)
        cell = inner[1:-1] if quoted else cell
        if escape and escape in cell:
            pairs = self._pairs_in_quoted if quoted else self._pairs_in_bare
            # Splitting takes an object for each pair, so it gets a piece at a time.
            return b"".join(b"".join(pairs.split(piece)) for piece in self._pieces.findall(cell))
        return cell.replace(quote * 2, quote) if quoted else cell

    def row_classifier(self, width: int, padding: int) -> re.Pattern[bytes]:
        """Compile a pattern that matches a valid row as `good` or `bad` by its width, or empty rows as `empty`.

        The delimiter must be one character.
        """
        delimiter, cell, quotes = self._delimiter, self._cell, re.escape(self._dialect.quote.encode() * 2)
        spaces = b"" if self._dialect.delimiter == " " else b" *+"
        good = b"%s(?>%s%s){%d}+" % (cell, delimiter, cell, width - 1)
        good += b"(?>%s%s(?:%s%s)?){%d}+%s" % (delimiter, spaces, quotes, spaces, padding, _END)
        # Spaces between the right number of separators are cells.
        empty = rb"%s*+%s|(?=[%s \t\x1a]*+[\r\n])(?!%s)[^\r\n]*+%s" % (delimiter, _END, delimiter, good, _END)
        groups = (empty if width + padding > 1 else b"(?!)", good, self._row)
        return re.compile(b"(?P<empty>(?>%s)++)|(?P<good>%s)|(?P<bad>%s)" % groups, re.DOTALL)

    def strip_quote_padding(self, data: bytes) -> bytes:
        """Remove the spaces round the quoted cells of valid rows, which the kernel would take for text."""
        return self._padded.sub(rb"\1", data) if self._dialect.padded_quotes else data


_grammar = lru_cache(maxsize=64)(Grammar)


def _repeated(pattern: bytes) -> bytes:
    # Before Python 3.11.5, a possessive repeat keeps half of a failed last turn unless the turn is atomic.
    return b"(?>%s)*+" % pattern


def _match_end(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    found = pattern.match(data, start)
    return found.end() if found else start
