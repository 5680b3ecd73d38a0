"""Tells the titles, the header and the rows at the top of a file apart.

In a close call the line is kept, or a notice says what was decided. A "value" here is a number or a date.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import count, pairwise, takewhile
from typing import NamedTuple

from csv2wds.errors import format_names
from csv2wds.ingest.columns import match_key
from csv2wds.ingest.csv.dialect import Dialect
from csv2wds.ingest.options import WHITESPACE, CsvOptions
from csv2wds.kernels.parse import MISSING_MARKERS

# In a tie the first wins, since commas are common inside the cells of other dialects.
USUAL_DELIMITERS = "\x01\t;,|"
# Looser than the rules for types: this only asks whether a cell looks more like data than like a name.
_VALUE = re.compile(
    rb"\s*+(?:[+-]?+(?:\d[\d.,']*+|\.\d++)(?:[eE][+-]?\d++)?+"
    rb"|(?:\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[ -][A-Za-z]{3,9}[ -]\d{4}|[A-Za-z]{3,9} \d\d?, \d{4})"
    rb"(?:[T ][\d:.,+ -]++[A-Z]{0,3})?)\s*+"
)
_YEAR = re.compile(rb"\s*(?:19|20)\d\d\s*")
_COMMA_NUMBER = re.compile(rb"\s*+(?:[+-]?\d[\d.]*+(?:,\d+|(?:,\d{3})+(?:\.\d+)?)?)?\s*+")
_MISSING = frozenset(marker.encode() for marker in (*MISSING_MARKERS, "-", "--", "."))
_ROWS_COMPARED = 20


class SplitLine(NamedTuple):
    """One of the first lines of a file, split into cells."""

    start: int
    end: int
    cells: list[bytes]
    filled: int  # cells that are not blank
    extent: int  # cells up to the last of those
    comment: bool
    valid: bool  # its quotes are in order
    quoted: bool  # it starts with a quote

    @classmethod
    def of(cls, data: bytes, start: int, end: int, cells: list[bytes], *, valid: bool = True) -> "SplitLine":
        filled = list(map(bool, map(bytes.strip, cells)))
        extent = len(filled) - filled[::-1].index(True) if True in filled else 0
        comment, quoted = data.startswith((b"#", b"//", b"```"), start), data.startswith((b'"', b"'"), start)
        return cls(start, end, cells, sum(filled), extent, comment, valid, quoted)


def is_value(cell: bytes) -> bool:
    """Tell whether a cell looks like a number or a date."""
    return bool(_VALUE.fullmatch(cell))


def is_text(cell: bytes) -> bool:
    """Tell whether a cell looks like neither a value, nor a boolean, nor a missing one."""
    return not is_value(cell) and cell.strip() not in _MISSING and cell.strip().lower() not in (b"true", b"false")


def are_comma_numbers(lines: Sequence[bytes]) -> bool:
    """Tell whether each line is one number, in which any comma marks decimals or thousands."""
    return b"," in b"".join(lines) and all(map(_COMMA_NUMBER.fullmatch, lines))


def table_start(lines: Sequence[SplitLine], dialect: Dialect, options: CsvOptions) -> int:
    """Return the index of the header, or of the first row where there is none."""
    if _first_line_is_forced(lines, options):
        return 0
    filled = [index for index, line in enumerate(lines) if line.filled]
    if not filled or options.skip_rows is not None:
        return filled[0] if filled else 0
    cells: Counter[int] = Counter()
    for index in [index for index in filled if not lines[index].comment] or filled:
        cells[len(lines[index].cells)] += len(lines[index].cells)
    width = cells.most_common(1)[0][0]  # the width whose rows hold the most cells in all
    comments = takewhile(lambda index: _is_comment(lines, index, width, options), filled[:-1])
    filled = filled[len(list(comments)) :]
    if width == 2 and options.header is None and (after := _header_below_details(lines, filled)):
        return after
    found = next((index for index in filled[:-1] if not _may_be_title(lines[index], width, options)), filled[0])
    rows = [lines[index] for index in filled if index >= found]
    found -= found - 1 in filled and lacks_first_name(lines[found - 1], rows, dialect, options)
    above = [lines[index] for index in filled if index < found]
    below = [lines[index] for index in filled if index > found]
    titled = above and _are_titles(above, lines[found], below, dialect, set_apart=not lines[found - 1].filled)
    return found if titled else filled[0]


def lacks_first_name(top: SplitLine, below: Sequence[SplitLine], dialect: Dialect, options: CsvOptions) -> bool:
    """Tell whether `top` is a header that leaves out the first column, as R does for the names of its rows."""
    width = len(top.cells)
    if options.header is False or not may_lack_first_name(top, below) or all(row.extent <= width for row in below):
        return False
    if any(map(is_value, top.cells)) and not (options.header or _counts_by_one(top)):
        return False
    first, rest = below[0], below[1:]
    has_values = any(map(is_value, first.cells))
    if _names_over_values(first, rest) or (has_values and _years_over_others(first, rest)):
        return False  # It is a title, and the next line is the header.
    if top.quoted and all(row.quoted for row in below):
        return width > 1 or has_values or b" " not in top.cells[0]
    # With no quotes, the extra cell may come from a separator inside text, as in `Houston,TX`.
    later = zip(*(row.cells[1:50] for row in below[:_ROWS_COMPARED]), strict=False)
    return width > 1 and bool(rest) and (dialect.delimiter == "\t" or any(map(_mostly_values, later)))


def starts_with_comment_mark(top: SplitLine, below: Sequence[SplitLine], dialect: Dialect) -> bool:
    """Tell whether `top` is like `# a b c`, as NumPy writes a header, where the mark stands above no column."""
    spaced = dialect.delimiter in (" ", WHITESPACE)
    return spaced and top.cells[0] == b"#" and {len(row.cells) + 1 for row in below} == {len(top.cells)}


def may_lack_first_name(top: SplitLine, below: Sequence[SplitLine]) -> bool:
    """Tell whether the rows have one cell more than `top`, and a first cell that tells them apart."""
    width = len(top.cells)
    if not top.valid or top.filled < width or not below or any(len(row.cells) == width for row in below):
        return False
    keys = [row.cells[0].strip() for row in below if len(row.cells) == width + 1]
    return 10 * len(keys) >= 9 * len(below) and len(set(keys) - {b""}) == len(keys)


def is_header(top: SplitLine, below: Sequence[SplitLine], options: CsvOptions) -> tuple[bool, str | None]:
    """Tell whether the table's first line names its columns. Also return a notice, if that was a close call."""
    if options.header is not None:
        return options.header, None
    shown = format_names([cell.decode(errors="backslashreplace") for cell in top.cells[:100]], 4)
    if options.names:
        keys = [match_key(cell.decode(errors="replace")) for cell in top.cells[: len(options.names)]]
        if keys == list(map(match_key, options.names)) or _names_over_values(top, below):
            return True, f"--names replaces the header ({shown}). If that line is a row, pass --no-header."
        if not any(map(is_value, top.cells)):
            return False, f"the first line ({shown}) is read as a row. If it is a header, pass --header."
        return False, None
    values, has_names = sum(map(is_value, top.cells)), _names_over_values(top, below)
    in_doubt = True, f"the first line ({shown}) is read as a header. If it is a row, pass --no-header."
    if has_names:
        return (True, None) if 2 * values < top.filled else in_doubt
    if values and not (_counts_by_one(top) or _years_over_others(top, below)) and _values_over_values(top, below):
        reason = "holds numbers or dates"
    elif not values and _usual_values(top, below):
        reason = "holds values that recur below it"
    elif any(row.cells == top.cells for row in below):
        return True, (
            f"the first line ({shown}) is read as a header, but the same line is also among the rows. If it is a row, "
            "pass --no-header. If files were joined, convert the original files instead."
        )
    else:
        return in_doubt if values or _marker_over_values(top, below) or _recurs(top, below) else (True, None)
    return False, (
        f"no header, since the first line ({shown}) {reason}. Columns are named column_1 and so on; "
        "pass --names to name them, --no-header to confirm, or --header if that line is one."
    )


def distinct_names(cells: Sequence[str]) -> list[str]:
    """Name every column, making up names for blank and repeated cells that collide with no other."""
    if "" not in cells and len(set(cells)) == len(cells):
        return list(cells)
    taken = set(map(match_key, cells))
    seen: set[str] = set()
    suffixes: dict[str, count[int]] = {}
    names = []
    for number, cell in enumerate(cells, 1):
        name = base = cell or f"column_{number}"
        if not cell or cell in seen:
            while match_key(name) in taken:
                name = f"{base}_{next(suffixes.setdefault(base, count(2)))}"
            taken.add(match_key(name))
        seen.add(cell)
        names.append(name)
    return names


def _first_line_is_forced(lines: Sequence[SplitLine], options: CsvOptions) -> bool:
    """Tell whether the options make the first line part of the table, though it may look empty."""
    if options.header is False or options.names:
        return options.keep_empty_rows or all(len(line.cells) == 1 for line in lines)
    width = len(lines[0].cells)
    return bool(options.header) and width > 1 and all(len(line.cells) in (1, width) for line in lines)


def _header_below_details(lines: Sequence[SplitLine], filled: Sequence[int]) -> int | None:
    """Find the header of two columns below lines such as `Exported,2024-05-01` that are as wide as it is."""
    top = next((index for index in filled[1:_ROWS_COMPARED] if not lines[index - 1].filled), None)
    if top is None or any(map(is_value, lines[top].cells)) or lines[top].filled != 2:
        return None
    keys = [lines[index].cells[0] for index in filled if index < top]
    firsts = [lines[index].cells[0] for index in filled if index > top][:_ROWS_COMPARED]
    return top if len(keys) > 1 and firsts and not any(map(is_value, keys)) and all(map(is_value, firsts)) else None


def _are_titles(
    above: Sequence[SplitLine], top: SplitLine, below: Sequence[SplitLine], dialect: Dialect, *, set_apart: bool
) -> bool:
    """Tell whether the lines `above` are titles. If not, the first is a header that the rows do not fit."""
    if any(line.filled == top.extent > 1 and not line.comment for line in above):
        return False
    has_names = not any(map(is_value, top.cells))
    if _counts_by_one(top) or (has_names and (set_apart or _names_over_values(top, below))):
        return True
    if not all(line.filled == 1 or line.comment for line in above):
        return False
    # One word is more likely the header of one column, whose cells hold separators.
    differ = all(len(line.cells) != len(top.cells) for line in above)
    phrases = differ and b" " in above[0].cells[0].strip()
    if set_apart or (has_names and phrases):
        return True
    rows = [dialect.delimiter.encode().join(row.cells) for row in (top, *below[:_ROWS_COMPARED])]
    if not differ or are_comma_numbers(rows):
        return False
    # No header holds a separator that its rows lack, and no column of its own holds commas without quotes.
    titles = b"".join(cell for line in above for cell in line.cells)
    if separators := set(USUAL_DELIMITERS.encode()) & set(titles):
        return separators.isdisjoint(b"".join(rows))
    return phrases and dialect.delimiter == "," and (top.extent > 2 or all(map(is_value, top.cells)))


def _is_comment(lines: Sequence[SplitLine], index: int, width: int, options: CsvOptions) -> bool:
    """A line that starts with # is a comment, unless it is shaped like the rows and no other line is their header."""
    line = lines[index]
    if not line.comment:
        return False
    if len(line.cells) != width:
        return True
    if options.header is not None or options.names:
        return False
    if width == 1:
        return line.cells[0].startswith(b"# ")
    rest = [line for line in lines[index + 1 : index + 200] if line.filled and not line.comment]
    return bool(rest) and not any(map(is_value, rest[0].cells)) and _names_over_values(rest[0], rest[1:])


def _may_be_title(line: SplitLine, width: int, options: CsvOptions) -> bool:
    if len(line.cells) != width:
        return width > 1 and line.extent != width
    # A spreadsheet pads its titles with separators.
    return options.header is None and line.extent < width and line.filled <= max(1, width // 2)


def _columns_below(top: SplitLine, below: Sequence[SplitLine]) -> list[tuple[bytes, list[bytes]]]:
    """Pair each cell of `top` with the cells under it, leaving out all that are missing."""
    rows = [row.cells for row in below[:_ROWS_COMPARED] if len(row.cells) >= top.extent]
    return [
        (cell, [row[index] for row in rows if row[index].strip() not in _MISSING])
        for index, cell in enumerate(top.cells[:500])
        if cell.strip() not in _MISSING
    ]


def _mostly_values(cells: Sequence[bytes]) -> bool:
    return 2 * sum(map(is_value, cells)) > len(cells)


def _names_over_values(top: SplitLine, below: Sequence[SplitLine]) -> bool:
    return any(
        not is_value(cell) and cell.strip().lower().lstrip(b"+-") != b"inf" and _mostly_values(under)
        for cell, under in _columns_below(top, below)
    )


def _marker_over_values(top: SplitLine, below: Sequence[SplitLine]) -> bool:
    """NA above numbers may be a missing value, or North America."""
    marked = [position for position, cell in enumerate(top.cells[:500]) if cell.strip() and cell.strip() in _MISSING]
    rows = [row.cells for row in below[:_ROWS_COMPARED] if len(row.cells) >= top.extent]
    return any(_mostly_values([row[position] for row in rows]) for position in marked)


def _other_rows(top: SplitLine, below: Sequence[SplitLine]) -> list[tuple[bytes, list[bytes]]]:
    """As `_columns_below`, for all rows but those that repeat `top`, as a header does where files were joined."""
    rows = [row.cells for row in below if len(row.cells) == len(top.cells)]
    rows = [cells for cells in rows if cells != top.cells or len(cells) == 1]
    columns = ((cell.strip(), [row[index].strip() for row in rows]) for index, cell in enumerate(top.cells[:500]))
    return [(cell, [each for each in under if each]) for cell, under in columns if cell not in _MISSING]


def _recurs(top: SplitLine, below: Sequence[SplitLine]) -> bool:
    return any(cell in under for cell, under in _other_rows(top, below))


def _usual_values(top: SplitLine, below: Sequence[SplitLine]) -> bool:
    """Tell whether more cells of `top` are among the usual values of their columns than stand out from them."""
    votes = 0
    for cell, under in _other_rows(top, below):
        if count := under.count(cell):
            # Where all cells are the same, they may well have given the column its name.
            votes += 2 <= count < len(under) <= 20 * count
        elif under:
            few_values = 4 * len(set(under)) <= len(under)
            one_word_over_phrases = b" " not in cell and 5 * sum(b" " in each for each in under) >= 4 * len(under)
            votes -= few_values or one_word_over_phrases
    return votes > 0


def _values_over_values(top: SplitLine, below: Sequence[SplitLine]) -> bool:
    return any(
        is_value(cell) and (not under or any(map(is_value, under))) for cell, under in _columns_below(top, below)
    )


def _years_over_others(top: SplitLine, below: Sequence[SplitLine]) -> bool:
    pairs = [(cell, under) for cell, under in _columns_below(top, below) if is_value(cell)]
    return all(_YEAR.fullmatch(cell) and under and not any(map(_YEAR.fullmatch, under)) for cell, under in pairs)


def _counts_by_one(line: SplitLine) -> bool:
    """Tell whether the line's numbers count up or down by one, as years do, or the names that pandas gives."""
    cells = [cell.strip() for cell in line.cells if is_value(cell)]
    if len(cells) < 2 or not all(cell.isdigit() and len(cell) < 10 for cell in cells):
        return False
    steps = {b - a for a, b in pairwise(map(int, cells))}
    if all(map(_YEAR.fullmatch, cells)):
        return steps in ({1}, {-1})
    return steps == {1} and (len(cells) > 2 or (cells[0] == b"0" and line.filled == 2))
