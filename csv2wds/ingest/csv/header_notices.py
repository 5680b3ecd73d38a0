"""Words the notices about a file's first lines: what was decided, what else they may mean, and the flag for that."""

import re
from collections.abc import Iterator, Sequence

from csv2wds.errors import format_names
from csv2wds.ingest.csv import header
from csv2wds.ingest.csv.detection import DialectTrial, long_delimiters
from csv2wds.ingest.csv.diagnostics import comment_flag, names_argument
from csv2wds.ingest.csv.dialect import Dialect, delimiter_flag
from csv2wds.ingest.csv.header import USUAL_DELIMITERS
from csv2wds.ingest.csv.text import excerpt
from csv2wds.ingest.options import WHITESPACE, CsvOptions
from csv2wds.kernels.parse import count_lines

_RARE_DELIMITERS = "\x1f~^:"
_CLOCK_OR_URL = re.compile(rb"(?<!\d)\d\d?:\d\d(?!\d)|://")
_GAP = re.compile(rb"\S  +\S")
_MOST_NAMES_SHOWN = 30
_Notice = tuple[str, str]  # a topic, and what to say after the file's name


def about_table(
    trial: DialectTrial, options: CsvOptions, line: int, *, padded: bool, delimiter_known: bool
) -> Iterator[_Notice]:
    """Yield the notices about the lines of a trial, the first of which has the number `line`."""
    dialect = trial.dialect
    if titles := trial.titles:
        count = "the line" if len(titles) == 1 else f"{len(titles)} lines"
        shown = excerpt(trial.text(titles[0]))
        yield "title", f"skipped {count} above the table: '{shown}'. If that is wrong, pass --skip-rows 0."
    if padded:
        yield "padding", "the separator at the end of each line is skipped. To read a column there, pass --names."
    if trial.instead_of:
        advice = f"If that is wrong, pass {delimiter_flag(trial.instead_of)}."
        yield "delimiter", f"read as {dialect.delimiter_name}-separated, in {trial.width:,} columns. {advice}"
    if dialect.quote == "'" and options.quote is None:
        yield "single quotes", "single quotes enclose the cells. If they are part of the text, pass --quote '\"'."
    if trial.width == 1 and (message := _one_column(trial, line, delimiter_known=delimiter_known)):
        yield "one column", message
    if dialect.delimiter == " " and _is_aligned(trial):
        yield "aligned", "every space separates two cells. If the columns are aligned, pass --delimiter whitespace."
    if trial.has_aligned_numbers and trial.width > 1 and not delimiter_known:
        yield "aligned", "only tabs separate the cells. If runs of spaces do too, pass --delimiter whitespace."
    yield from _about_cells(trial, options)
    for row in trial.below if not options.comment else ():
        text = trial.text(row)
        if text.startswith((b"# ", b"// ")) and 2 * sum(each.comment for each in trial.below) <= len(trial.below):
            where, flag = line + count_lines(trial.data[: row.start]), comment_flag(text[:2].decode() + " ")
            yield "comment", f"line {where} looks like a comment: '{excerpt(text)}'. To skip such lines, pass {flag}."
            break


def about_first_name(names: Sequence[str], *, unnamed: bool) -> str:
    """Say how a header was read whose rows have one more cell. `unnamed` means that this is their first."""
    if unnamed:
        return (
            f"the header is one name short, as R writes it, so the first column is named {format_names(names[:1])}. "
            "If it is another that has no name, pass --header and --names."
        )
    flags = "--header, and --names with one more name in front"
    if len(names) <= _MOST_NAMES_SHOWN:
        flags = f"--header --names {names_argument(header.distinct_names(['', *names]))}"
    return (
        "the header is one name short of the rows, whose last cell is empty and is skipped. "
        f"If it is the first column that has no name, as R writes it, the names are on the wrong columns: pass {flags}."
    )


def _one_column(trial: DialectTrial, line: int, *, delimiter_known: bool) -> str | None:
    """Name a separator that all the rows of one column hold."""
    top, rows = trial.top.cells[0], [row.cells[0] for row in trial.below or [trial.top] if len(row.cells) == 1]
    if not rows or header.are_comma_numbers(rows) or all(map(header.is_value, rows)):
        return None
    for delimiter in [*long_delimiters(rows), *USUAL_DELIMITERS, *_RARE_DELIMITERS, WHITESPACE]:
        dialect = Dialect(delimiter, quote="")
        widths = {len(dialect.grammar.split(row)) for row in rows}
        top_fits = widths == {len(dialect.grammar.split(top))}
        if 1 in widths or (delimiter_known and not top_fits):
            continue
        if delimiter in _RARE_DELIMITERS and (len(widths) > 1 or (not top_fits and _CLOCK_OR_URL.search(rows[0]))):
            continue
        if delimiter == WHITESPACE and not (
            top_fits or (len(widths) == 1 and any(map(header.is_value, rows[-1].split())))
        ):
            continue
        held = "spaces" if delimiter == WHITESPACE else format_names([delimiter])
        said = f"read as one column, though every row holds {held}."
        if all(row.quoted and trial.text(row) != row.cells[0] for row in trial.below or [trial.top]):
            return f"{said} If it has several, remove the quotes round each line." if top_fits else None
        flags = delimiter_flag(delimiter)
        if len(dialect.grammar.split(top)) == 1:
            flags += f" --skip-rows {line - 1 + count_lines(trial.data[: trial.top.end])}"
        if len(widths) > 1:
            flags += " --fill-short-rows"
        return f"{said} If it has several, pass {flags}."
    if not delimiter_known and all(map(_GAP.search, [top, *rows])):
        return (
            "read as one column, though runs of spaces divide every row. If these are columns of fixed width, "
            "pass pandas.read_fwf(path, chunksize=100_000) to csv2wds.convert."
        )
    return None


def _is_aligned(trial: DialectTrial) -> bool:
    rows = [trial.text(row) for row in trial.below]
    return any(b"  " in row or row.startswith(b" ") for row in rows) and len({len(row.split()) for row in rows}) == 1


def _about_cells(trial: DialectTrial, options: CsvOptions) -> Iterator[_Notice]:
    later = [cell for row in trial.below[:9] for cell in row.cells[1:50] if cell.strip()]
    spaced = [cell for cell in later if cell != cell.strip(b" ")]
    if not options.trim and 2 * len(spaced) > len(later) and not all(map(header.is_value, spaced)):
        yield "indent", "spaces stand beside the separators, and text keeps them. To remove them, pass --trim."
    if options.quote is None and trial.dialect.quote != "'" and b"'" in trial.data and _is_single_quoted(trial):
        yield "apostrophes", """single quotes are kept as text. If they enclose cells, pass --quote "'"."""
    pair = trial.dialect.quote.encode() * 2
    if not options.keep_empty_text and pair and pair in trial.data and _quotes_empty_text(trial, pair):
        yield (
            "empty text",
            f"a cell written {pair.decode()} is stored as missing. To store empty text, pass --keep-empty-text.",
        )


def _is_single_quoted(trial: DialectTrial) -> bool:
    """Tell whether single quotes enclose at least half of the first cells of text."""
    text = [cell.strip() for row in trial.below[:50] for cell in row.cells[:50] if header.is_text(cell)]
    wrapped = sum(len(cell) > 1 and cell[0] == cell[-1] == ord("'") for cell in text)
    return wrapped > 1 and 2 * wrapped >= len(text)


def _quotes_empty_text(trial: DialectTrial, pair: bytes) -> bool:
    """Tell whether a column of text has a pair of quotes in a file that does not simply quote every cell."""
    rows = [trial.written_cells(row) for row in trial.fitting[1:] if trial.width > 1]
    if all(cell.lstrip().startswith(pair[:1]) for row in rows for cell in row):
        return False
    unquote = trial.dialect.grammar.unquote
    columns = (column for column in zip(*rows, strict=False) if pair in column)
    return any(header.is_text(unquote(cell)) for column in columns for cell in column)
