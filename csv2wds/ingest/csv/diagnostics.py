"""Words the messages about types: why a column is text, how odd spellings were read, and why a cell does not fit."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from csv2wds.errors import format_names, shell_word, type_flag
from csv2wds.ingest.csv.evidence import EXAMPLE_CHARACTERS, ColumnEvidence, ExampleCell, Trait, seen_in
from csv2wds.ingest.csv.types import InferredSchema
from csv2wds.ingest.lists import inferred_list, suggested_type
from csv2wds.ingest.options import CsvOptions
from csv2wds.types import ANY_TIMESTAMP, BOOL, DATE, FLOAT64, INT64, STRING, ColumnType, FloatType

_COLUMNS_IN_FULL = 3  # This many columns get a whole notice on each topic. The rest are only named.
_COMMENT = re.compile(r"#(?![A-Z/]+[0!?A]*(?:\W|$)|[0-9a-fA-F]+\b)|//|% |-- |```")  # not #N/A, #12 or #ff0000
_DATE = re.compile(r"\s*\d\d?([-/. ])(\d\d?|[A-Za-z]{3})([-/. ])(\d{4}|\d\d)")
_Diagnostic = tuple[str, ExampleCell, str]  # a topic, the cell that shows it, and what to say


def type_notices(inferred: InferredSchema, options: CsvOptions) -> dict[str, str]:
    """Return the notices about all columns, each under a key that stays the same while the schema does."""
    topics: dict[str, list[tuple[str, ExampleCell, str]]] = {}
    for column, name in enumerate(inferred.schema.names):
        cells = _ColumnSummary(inferred.evidence.columns.get(column, {}), name)
        if inferred.types[column].family != "text":
            found = next(_how_read(cells, partial(inferred.notation, column), options), None)
        else:
            found = None if column in inferred.fixed else next(_why_text(cells, options), None)
        if found:
            topics.setdefault(found[0], []).append((name, *found[1:]))
        if inferred.types[column].family == "text" and (cell := inferred.evidence.escaped_nulls.get(column)):
            message = "is text, and keeps \\N as text. Pass --null '\\N' if that means a missing value."
            topics.setdefault("escaped null", []).append((name, cell, message))
    messages = {}
    for topic, columns in topics.items():
        for name, cell, message in columns[:_COLUMNS_IN_FULL]:
            messages[f"{topic}: {name}"] = f"{cell.file}, line {cell.line}: column {format_names([name])} {message}"
        if others := [name for name, _, _ in columns[_COLUMNS_IN_FULL:]]:
            messages[topic] = f"The same applies to column{'s' * (len(others) > 1)} {format_names(others)}."
    return messages


def comment_flag(line: str) -> str | None:
    """Return the flag that skips lines like this one, if it looks like a comment."""
    found = _COMMENT.match(line)
    return found and f"--comment {shell_word(found[0].strip())}"


def names_argument(names: Sequence[str]) -> str:
    """Spell the argument of a flag that takes a list of columns."""
    text = io.StringIO()
    csv.writer(text).writerow(names)
    return shell_word(text.getvalue().removesuffix("\r\n"))


def explain_misfit(
    name: str, cell: str, traits: int, type: ColumnType, notation: int, *, requested: bool
) -> tuple[str, str]:
    """Return why a cell of the column `name` does not fit its type, and what to do about it."""
    subject = f"{format_names([cell])} in column {format_names([name])}"
    a_type = f"{'an' if type.name.startswith('i') else 'a'} {type}"
    ambiguous, reason = f"{subject} cannot be read as {a_type} with certainty", f"{subject} is not {a_type}"
    if traits & Trait.LIST:
        return f"{subject} is a list, but the column is {type}", f"Pass {type_flag(name, inferred_list(traits))}"
    if notation == Trait.TIME and traits & Trait.ORDERED:
        return ambiguous, f"Pass {_date_format_flags(cell)}"
    if notation & Trait.NUMBER and traits & Trait.NUMBER and (notation == Trait.NUMBER or not traits & notation):
        return ambiguous, "Pass --decimal to give the decimal mark"
    if notation & Trait.TIME and traits & Trait.ORDERED and not traits & notation:
        first = "day" if notation == Trait.DAY_FIRST else "month"
        return f"{reason} with the {first} first, as the others are", "Pass --date-format if this file differs"
    if requested:
        return f"{reason}, as --type asks", "Correct the cell or the type, pass --null if it means a missing value"
    # With --type, a float would take a large integer by rounding it, but an integer type would still refuse it.
    too_large = traits & (Trait.ROUNDED | Trait.BEYOND_INT64)
    if notation & traits & Trait.NUMBER and (isinstance(type, FloatType) if too_large else traits & Trait.IDENTIFIER):
        return f"{reason} as it is written", f"Pass {type_flag(name, type)} to store it as one"
    return f"{reason}, its type in the dataset", "Correct the cell, convert everything again with --overwrite"


class _ColumnSummary:
    """Answers questions about the cells of a column that are not missing. Given `bits`, any of them will do."""

    def __init__(self, groups: ColumnEvidence, name: str) -> None:
        self.groups, self.name, self.seen = groups, name, seen_in(groups)
        self._examples = [
            (counts.examples[traits], traits, count)
            for counts in groups.values()
            for traits, count in counts.counts.items()
            if traits & Trait.VALUE
        ]
        self.total = sum(count for _, _, count in self._examples)

    def count(self, bits: int) -> int:
        return sum(count for _, traits, count in self._examples if traits & bits)

    def counts(self) -> dict[int, int]:
        """Return the number of cells by their traits."""
        counts = Counter[int]()
        for _, traits, count in self._examples:
            counts[traits] += count
        return counts

    def first(self, test: Callable[[int], object]) -> ExampleCell | None:
        return min((cell for cell, traits, _ in self._examples if test(traits)), default=None)

    def having(self, bits: int) -> ExampleCell | None:
        return self.first(lambda traits: traits & bits)


def _why_text(cells: _ColumnSummary, options: CsvOptions) -> Iterator[_Diagnostic]:
    """Yield the reasons why a column is text, the most telling one first."""
    name, total = cells.name, cells.total
    numbers, times = cells.count(Trait.NUMBER), cells.count(Trait.TIME)
    if (cell := cells.having(Trait.NEARLY_LIST)) and (of_lists := suggested_type(cells.counts(), total)):
        advice = f"Pass {type_flag(name, of_lists)} to store lists, or {type_flag(name, STRING)} to confirm."
        yield "lists", cell, f"is text, though {_shown(cell)} looks like a list. {advice}"
    if cells.count(Trait.NUMBER | Trait.IDENTIFIER) == total and (cell := cells.having(Trait.IDENTIFIER)):
        integers, floats, text = (type_flag(name, type) for type in (INT64, FLOAT64, STRING))
        advice = f"Pass {integers} or {floats} to store numbers, or {text} to confirm."
        yield "identifier", cell, f"is text, because {_shown(cell)} looks like an identifier. {advice}"
    for nearly, what in ((Trait.NEARLY_DATE, Trait.TIME), (Trait.NEARLY_NUMBER, Trait.NUMBER)):
        if 2 * cells.count(nearly) > total and cells.count(nearly | what) == total and (cell := cells.having(nearly)):
            advice = "To store numbers, write them without units, symbols or brackets."
            if what == Trait.TIME:
                advice = f"Pass {_date_format_flags(cell.text)} to store dates."
            yield f"nearly {what}", cell, f"is text, because {_shown(cell)} cannot be read with certainty. {advice}"
    for bits, description, type in (
        (Trait.NUMBER, "a number", FLOAT64 if cells.seen & Trait.FRACTION[Trait.NUMBER] else INT64),
        (Trait.TIME, "a date", ANY_TIMESTAMP if cells.seen & Trait.CLOCK else DATE),
        (Trait.BOOLEAN, "true or false", BOOL),
    ):
        stray = cells.first(lambda traits: not traits & bits)  # noqa: B023 (called at once)
        similar = cells.count(bits | Trait.NEARLY_NUMBER * (bits == Trait.NUMBER))
        if stray and 2 * similar >= total and cells.count(bits):
            is_whole = len(stray.text) < EXAMPLE_CHARACTERS
            null = f"--null {shell_word(stray.text)} if that means a missing value, or " if is_whole else ""
            if comment := comment_flag(stray.text):
                null = f"{comment} if it starts a comment, {null or 'or '}"
            advice = f"Pass {null}{type_flag(name, type)} --on-bad-rows quarantine to set such rows aside."
            yield "stray", stray, f"is text, because {_shown(stray)} is not {description}. {advice}"
    if times == total:
        yield from _why_not_times(cells)
    if numbers == total:
        yield from _why_not_numbers(cells, options)


def _why_not_times(cells: _ColumnSummary) -> Iterator[_Diagnostic]:
    if (local := cells.having(Trait.LOCAL)) and (zoned := cells.having(Trait.ZONED)):
        reason = f"{_shown(zoned)} has an offset from UTC and {_shown(local)} has none"
        yield "zones", max(local, zoned), f"is text, because {reason}. Give every time an offset, or none of them."
    if (fine := cells.having(Trait.NANOSECONDS)) and (distant := cells.having(Trait.DISTANT)):
        reason = f"{_shown(fine)} needs nanoseconds, which cannot reach {_shown(distant)}"
        yield "reach", max(fine, distant), f"is text, because {reason}. Pass --null if that date means a missing value."
    day = cells.first(lambda traits: traits & Trait.TIME == Trait.DAY_FIRST)
    if day and (month := cells.first(lambda traits: traits & Trait.TIME == Trait.MONTH_FIRST)):
        reason = f"{_shown(day)} has the day first and {_shown(month)} the month"
        yield "orders", max(day, month), f"is text, because {reason}. Pass {_date_format_flags(day.text)} to say which."
    if cell := cells.having(Trait.SWAPPABLE):
        advice = f"Pass {_date_format_flags(cell.text)} to say which."
        yield "order", cell, f"is text, because {_shown(cell)} may have the day or the month first. {advice}"


def _why_not_numbers(cells: _ColumnSummary, options: CsvOptions) -> Iterator[_Diagnostic]:
    point = cells.first(lambda traits: traits & Trait.NUMBER == Trait.POINT)
    comma = cells.first(lambda traits: traits & Trait.NUMBER == Trait.COMMA)
    if cell := {".": comma, ",": point, None: None}[options.decimal_mark]:
        reason = f"{_shown(cell)} is not a number with the decimal mark '{options.decimal_mark}'"
        yield "mark", cell, f"is text, because {reason}. Check --decimal and --thousands."
    if point and comma:
        reason = f"{_shown(point)} has a decimal point and {_shown(comma)} a decimal comma"
        yield "marks", max(point, comma), f"is text, because {reason}. Pass --decimal, or write them in one way."
    if cell := cells.having(Trait.ROUNDED):
        advice = f"Pass {type_flag(cells.name, FLOAT64)} to accept that."
        yield "rounded", cell, f"is text, because it has fractions and a float would round {_shown(cell)}. {advice}"
    if cell := cells.first(lambda traits: traits & Trait.NUMBER == Trait.NUMBER and traits & Trait.HAS_COMMA):
        advice = "Pass --decimal , or --thousands , to say which."
        yield "comma", cell, f"is text, because the comma in {_shown(cell)} may mark decimals or thousands. {advice}"
    if cell := cells.having(Trait.SPACED):
        yield "spaces", cell, f"is text, because {_shown(cell)} has spaces. Pass --thousands space to store numbers."


def _how_read(cells: _ColumnSummary, notation_of: Callable[[str], int], options: CsvOptions) -> Iterator[_Diagnostic]:
    """Yield what was decided about a column's notation in each group of files that the user may want to overrule."""
    for group, counts in cells.groups.items():
        notation, in_group = notation_of(group), _ColumnSummary({group: counts}, cells.name)
        if notation in (Trait.DAY_FIRST, Trait.MONTH_FIRST):
            if counts.notations & Trait.NUMBER and (cell := in_group.having(Trait.VALUE)):
                advice = f"Pass {type_flag(cells.name, INT64)} if it holds numbers."
                yield "digits", cell, f"is read as dates, since all its cells fit --date-format. {advice}"
            if cell := in_group.first(lambda traits: traits & Trait.ORDERED and traits & Trait.TIME != Trait.TIME):
                first = "day" if notation == Trait.DAY_FIRST else "month"
                advice = "If that is wrong, pass --date-format."
                yield first, cell, f"is read with the {first} first, as in {_shown(cell)}. {advice}"
        elif notation in (Trait.POINT, Trait.COMMA) and not (options.decimal or options.thousands):
            advice = f"Pass --decimal or {type_flag(cells.name, STRING)} if that is wrong."
            if cell := in_group.having(Trait.GROUPED[notation]):
                yield "grouped", cell, f"is read with thousands separators, as in {_shown(cell)}. {advice}"
            if notation == Trait.COMMA and (cell := in_group.having(Trait.HAS_COMMA)):
                yield "decimal comma", cell, f"is read with a decimal comma, as in {_shown(cell)}. {advice}"
            ambiguous = group == ";" and notation == Trait.POINT and counts.notations & Trait.COMMA
            if ambiguous and (cell := in_group.having(Trait.HAS_POINT)):
                advice = "If the point marks thousands, pass --thousands '.'."
                yield "point", cell, f"is read with a decimal point, as in {_shown(cell)}. {advice}"


def _date_format_flags(cell: str) -> str:
    """Return the flags that read a date like this one, with the day first or with the month first."""
    found = _DATE.match(cell)
    first, month, second, year = found.groups() if found else ("/", "01", "/", "2000")
    end = second + ("%Y" if len(year) == 4 else "%y")
    formats = [f"%d{first}%m{end}", f"%m{first}%d{end}"] if month.isdigit() else [f"%d{first}%b{end}"]
    return " or ".join(f"--date-format '{format}'" for format in formats)


def _shown(cell: ExampleCell) -> str:
    return format_names([cell.text])
