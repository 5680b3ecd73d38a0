"""Chooses a file's dialect, by splitting its first lines in each way that is possible.

The usual separators compete on how well the rows fit. A separator of several characters, white space and single quotes
are common inside cells too, so each is taken only where the lines leave no other reading.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from csv2wds.ingest.csv import header
from csv2wds.ingest.csv.dialect import Dialect
from csv2wds.ingest.csv.header import USUAL_DELIMITERS, SplitLine
from csv2wds.ingest.csv.text import line_end
from csv2wds.ingest.options import WHITESPACE, CsvOptions

OPENING_QUOTE = re.compile(rb"'(?<![\w']')")  # a single one that is no apostrophe in or after a word
_TRIAL_ROWS = 200
_TRIAL_CELLS = 5_000
_TRIAL_BYTES = 1 << 20
_BLANK_LINES = re.compile(rb"[\r\n]+")
_LONG_DELIMITER = re.compile(rb"<SEP>|<sep>| \+\+\+\$\+\+\+ |[:|;~^@#$*]{2,8}+")
_NUMBER = re.compile(rb"[+-]?(?:\d++(?:[.,]\d++|\.)?|\.\d++)(?:[eE][+-]?\d++)?")
_ALIGNED = re.compile(rb"\S(?: [ \t]|\t[ \t])")
_ALIGNED_NUMBERS = re.compile(rb'[^"]*?[\d.]  ++[-.\d]')
_QUOTED_FOR_SPACES = re.compile(rb'\t"[^"\t ]++ [^"\t]*+"')
# One value with spaces in it: 12 345,6 or 555 123 4567 or 06 12 34 56 78.
_SPACED_DIGITS = re.compile(rb"\s*+(?:[+-]?\d{1,4}(?: \d{3,6})++(?:[.,]\d++)?|(?:\+|0\d)[\d ]++)\s*+")


@dataclass(frozen=True)
class DialectTrial:
    """The first lines of a file, as one dialect splits them."""

    data: bytes
    dialect: Dialect
    options: CsvOptions
    lines: list[SplitLine]
    first: int  # the header, or the first row
    instead_of: str | None = None  # if the separator is an unusual one, a usual one under which the lines can be read

    @property
    def top(self) -> SplitLine:
        return self.lines[self.first]

    @cached_property
    def titles(self) -> list[SplitLine]:
        return [line for line in self.lines[: self.first] if line.filled]

    @cached_property
    def below(self) -> list[SplitLine]:
        return [line for line in self.lines[self.first + 1 :] if line.filled]

    @cached_property
    def lacks_first_name(self) -> bool:
        return header.lacks_first_name(self.top, self.below, self.dialect, self.options)

    @cached_property
    def width(self) -> int:
        return len(self.top.cells) + self.lacks_first_name

    @cached_property
    def fitting(self) -> list[SplitLine]:
        """The top line, and those below it that are as wide."""
        rows = [line for line in self.below if line.valid and self.width in (len(line.cells), line.extent)]
        return [self.top, *rows] if self.top.valid and self.top.filled else rows

    @cached_property
    def share(self) -> float:
        """The share of lines that fit. 0 means no table of several columns."""
        share = len(self.fitting) / max(1, bool(self.top.filled) + len(self.below))
        return 0.0 if self.width == 1 or (any(not line.comment for line in self.titles) and share < 0.75) else share

    @property
    def has_aligned_numbers(self) -> bool:
        """Whether tabs separate the cells, but runs of spaces stand between numbers on every line."""
        lines = [self.top, *self.below[:20]]
        return self.dialect.delimiter == "\t" and all(_ALIGNED_NUMBERS.match(self.text(line)) for line in lines)

    def score(self) -> tuple[float, int]:
        """Rate the share of rows as wide as the first, and of cells that are numbers or dates."""
        if not self.share and (self.width == 1 or any(not line.comment for line in self.titles)):
            return 0.0, 0
        cells = [cell for line in self.fitting[:10] for cell in line.cells[:50]]
        values = sum(map(header.is_value, cells)) / max(1, len(cells))
        # No text holds a control character on every line.
        return 1 + self.share + (self.share if self.dialect.delimiter == "\x01" else values) / 2, len(self.fitting)

    def text(self, line: SplitLine) -> bytes:
        return self.data[line.start : line.end].rstrip(b"\r\n")

    def written_cells(self, line: SplitLine) -> list[bytes]:
        """Return the cells of a valid line, with their quotes."""
        return self.dialect.grammar.cells_as_written(self.data[line.start : line.end])


def best_trial(data: bytes, delimiter: str | None, options: CsvOptions, *, complete: bool) -> DialectTrial | None:
    """Try each possible dialect and return the best, or None if `data` does not reach a row."""
    if delimiter:
        return _best_of([delimiter], data, options, complete)
    taken = (options.quote, options.escape)
    usual = _best_of([c for c in USUAL_DELIMITERS if c.encode() in data and c not in taken], data, options, complete)
    if not (usual and usual.score()[0]):
        # One column. A comma is still a separator, and so an error, unless it is part of a number.
        rest = data[:_TRIAL_BYTES].splitlines()[1:_TRIAL_ROWS]
        unused = next(c for c in (";,|" if header.are_comma_numbers(rest) else ",;|") if c not in taken)
        trials = list(_trials(unused, data, options, complete))
        usual = trials[0] if trials else None
    if usual is None:
        return None
    for candidate in _unusual_delimiters(usual):
        trial = _best_of([candidate], data, options, complete)
        if trial and _is_only_reading(trial, usual):
            fits = usual.width == 1 or usual.share >= 0.9
            return replace(trial, instead_of=usual.dialect.delimiter if fits else "\t")
    return usual


def long_delimiters(rows: list[bytes]) -> list[str]:
    """Return the runs of signs that may separate the cells of these rows, the most frequent first."""
    runs = Counter(run for row in rows[-20:] for run in _LONG_DELIMITER.findall(row, 0, 4096))
    return [run.decode() for run, _ in runs.most_common(2) if run.strip(b";")]  # ;; is an empty cell.


def _best_of(delimiters: list[str], data: bytes, options: CsvOptions, complete: bool) -> DialectTrial | None:
    trials = (trial for delimiter in delimiters for trial in _trials(delimiter, data, options, complete))
    return max(trials, key=DialectTrial.score, default=None)


def _trials(delimiter: str, data: bytes, options: CsvOptions, complete: bool) -> Iterator[DialectTrial]:
    """Try the ways of quoting that may go with a delimiter, the one that wins a tie first."""
    if options.quote is None and options.escape != "'" and "'" not in delimiter and OPENING_QUOTE.search(data):
        dialect = _dialects(delimiter, "'", data, options, may_be_padded=True)[0]
        if (trial := _try(data, dialect, options, complete)) and _quotes_all_text(trial):
            yield trial
            return
    quote, found = '"' if options.quote is None else options.quote, options.quote is None and not options.escape
    dialects = _dialects(delimiter, quote, data, options, may_be_padded=found or options.trim)
    # Programs that write these separators often do not quote, and rely on no cell holding one.
    if found and (delimiter in ("\t", "\x01") or (len(delimiter) > 1 and delimiter != WHITESPACE)):
        dialects = [replace(dialects[-1], quoting_unknown=True)]
    yield from filter(None, (_try(data, dialect, options, complete) for dialect in dialects))


def _dialects(delimiter: str, quote: str, data: bytes, options: CsvOptions, *, may_be_padded: bool) -> list[Dialect]:
    dialect = Dialect(
        delimiter, quote, "" if options.escape == quote else options.escape or "", comment=options.comment or ""
    )
    if may_be_padded and quote and len(delimiter) == 1 and delimiter != " " and _has_spaced_quotes(data, dialect):
        return [replace(dialect, padded_quotes=True), dialect]
    return [dialect]


def _has_spaced_quotes(data: bytes, dialect: Dialect) -> bool:
    """Tell whether a quote follows a separator and a space, outside any quoted cell."""
    delimiter, quote = re.escape(dialect.delimiter), re.escape(dialect.quote)
    quoted_cell = rf"(?<![^{delimiter}\r\n]){quote}[^{quote}]*+(?>{quote}{quote}[^{quote}]*+)*+{quote}?"
    spaced = f"{dialect.delimiter} {dialect.quote}".encode()
    return spaced in data and spaced in re.sub(quoted_cell.encode(), b"", data)


def _quotes_all_text(trial: DialectTrial) -> bool:
    """Tell whether single quotes enclose every cell of text in the rows, which apostrophes do not."""
    if not trial.top.valid or not all(line.valid for line in trial.below):
        return False
    top = [cell.strip() for cell in trial.written_cells(trial.top)]
    quoted = []
    for cell in (cell.strip() for line in trial.below for cell in trial.written_cells(line)):
        if cell.startswith(b"'"):
            quoted.append(cell)
        elif header.is_text(cell):
            return False
    if not quoted or any(cell.startswith(b'"') for cell in top):
        return False
    quoted += [cell for cell in top if cell.startswith(b"'")]
    on_one_line = sum(len(cell.splitlines()) == 1 for cell in quoted)
    return len(quoted) > 1 and 2 * on_one_line > len(quoted)


def _unusual_delimiters(usual: DialectTrial) -> list[str]:
    """Return the separators that may suit the lines better than the best of the usual ones."""
    rows, options = [usual.text(line) for line in usual.below or [usual.top]], usual.options
    delimiter, candidates = usual.dialect.delimiter, []
    if usual.share < 0.9 or delimiter in "|;":
        candidates = [each for each in long_delimiters(rows) if usual.share < 0.9 or delimiter in each]
    # Aligned columns may have a tab among them. Text is then quoted for its spaces, which between tabs it need not be.
    is_aligned = usual.has_aligned_numbers and any(_QUOTED_FOR_SPACES.search(row) for row in rows[:20])
    if usual.share < (1 if delimiter == "\t" else 0.5) or is_aligned:
        candidates.append(WHITESPACE)
    taken = {options.quote, options.escape}
    return [each for each in candidates if taken.isdisjoint(" \t" if each == WHITESPACE else each)]


def _is_only_reading(trial: DialectTrial, usual: DialectTrial) -> bool:
    """Tell whether an unusual separator gives a table that cannot be text which happens to hold it."""
    if trial.share < max(0.9, usual.share):
        return False
    has_header = not any(map(header.is_value, trial.top.cells))
    above = trial.lines[trial.first - 1] if trial.first else None
    if above and above.filled and not above.comment and not has_header and usual.width == 1:
        return False  # That line names the one column.
    rows = trial.fitting[has_header:][:50]
    columns = list(zip(*(row.cells[:50] for row in rows), strict=False))
    if trial.dialect.delimiter == WHITESPACE:
        numbers = sum(2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in column) > len(column) for column in columns)
        return _is_spaced_table(trial, [trial.text(row) for row in rows], numbers)
    values = sum(2 * sum(map(header.is_value, column)) > len(column) for column in columns)
    if usual.share >= 0.9:  # Its character is a separator on its own too, as in `1||2`.
        alone = any(usual.dialect.delimiter.encode() in cell for row in trial.fitting for cell in row.cells)
        named = has_header and trial.top.filled == trial.width
        return not alone and (named or trial.width > 2 or len(set(trial.dialect.delimiter)) > 1)
    # With no values these may be `std::map`, and with one beside text, `fe80::1`.
    return values > 0 and (has_header or trial.width > 2 or values == trial.width)


def _is_spaced_table(trial: DialectTrial, rows: list[bytes], number_columns: int) -> bool:
    if not trial.below or all(header.is_value(row) or _SPACED_DIGITS.fullmatch(row) for row in rows):
        return False
    if trial.top.quoted and all(cell[:1] in b"\"'" for cell in trial.written_cells(trial.top)):
        return True  # R quotes its names, and no one cell holds such quotes.
    is_aligned = 2 * sum(bool(_ALIGNED.search(row)) for row in rows) > len(rows)
    if trial.lacks_first_name and not (is_aligned and trial.text(trial.top).startswith(b" ")):
        return False
    if is_aligned and len(rows) > 1:
        return number_columns > 0
    return number_columns > 2 or (number_columns == 2 and trial.width < 4)


def _try(data: bytes, dialect: Dialect, options: CsvOptions, complete: bool) -> DialectTrial | None:
    lines = _split_lines(data, dialect, complete)
    if dialect.quoting_unknown and (start := dialect.first_quoted_line(data)) is not None:
        width = data.count(dialect.delimiter.encode(), start, line_end(data, start)) + 1
        if not (decided := dialect.with_quoting_decided(data[start:], width, complete=complete)).quote:
            lines = _split_lines(data, decided, complete)
        if lines and start <= lines[header.table_start(lines, dialect, options)].start:
            dialect = decided  # The header helped to decide, and will not be read again.
    if not any(line.filled for line in lines) and not (lines and options.names):
        return None
    if not complete and len(data) < _TRIAL_BYTES and all(line.comment or not line.filled for line in lines):
        return None
    return DialectTrial(data, dialect, options, lines, header.table_start(lines, dialect, options))


def _split_lines(data: bytes, dialect: Dialect, complete: bool) -> list[SplitLine]:
    lines: list[SplitLine] = []
    start = rows = cells = 0
    while start < len(data) and rows < _TRIAL_ROWS and (rows < 4 or cells < _TRIAL_CELLS):
        if dialect.is_comment(data, start):
            start = line_end(data, start)
            continue
        if found := dialect.grammar.row.match(data, start):
            line = SplitLine.of(data, start, found.end(), dialect.grammar.cells(found[0]))
        elif not complete and dialect.grammar.is_unfinished(data, start):
            break
        else:
            end = line_end(data, start)
            line = SplitLine.of(data, start, end, dialect.grammar.split(data[start:end]), valid=False)
        if line.filled or not lines or lines[-1].filled:  # One stands for a run of empty lines.
            lines.append(line)
        if line.filled and not line.comment:
            rows, cells = rows + 1, cells + len(line.cells)
        start = line.end
        if not line.filled and (blank := _BLANK_LINES.match(data, start)):
            start = blank.end()
    return lines
