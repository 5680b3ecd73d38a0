"""Reads cells of text: `classify` finds the traits of each, and `parse_cells` gives its value in a type."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import arrays
from csv2wds.arrays import Ints, Mask, matches
from csv2wds.ingest.csv.dates import ANY_FORMAT, MAY_BE_DATE, parse_instants
from csv2wds.ingest.csv.evidence import Trait
from csv2wds.ingest.csv.missing import SPACES, is_marker
from csv2wds.ingest.lists import look_of_lists
from csv2wds.ingest.options import CsvOptions
from csv2wds.kernels.parse import DAY_SECONDS, FALSE, MISSING_MARKERS, TRUE
from csv2wds.types import BOOL, DATE, ColumnType, FloatType
from csv2wds.types.scalars import EXACT_IN_FLOAT64

_SIGN = "[-+\u2212]?"
_GAPS = "'\u2019\u00a0\u202f\u2009 "  # Between thousands these can mean nothing else.
_SHORT_INTEGER = r"-?(?:0|[1-9]\d{0,14})"
_SHORT_DECIMAL = r"-?(?:0\.\d+|[1-9]\d{0,14}\.(?:\d\d?|\d{4,})|[1-9]\d{3,14}\.\d{3})"  # not 1.234
_INFINITY = rf"{_SIGN}(?i:inf|infinity)"
_IDENTIFIER = rf"{_SIGN}0\d.*|\+\d{{7,}}"
_AMOUNT = r"\p{Nd}[\p{Nd}.,]*"
_NEARLY_NUMBER = (
    rf"[-+]?\p{{Sc}} ?-?{_AMOUNT}|\(\p{{Sc}}?{_AMOUNT}\)|{_AMOUNT}-"
    rf"|[-+]?{_AMOUNT}(?:[ \x{{a0}}]?[%\p{{Sc}}]|[ \x{{a0}}][\pL°/]{{1,4}})"
)
_NEARLY_DATE = r"\d\d?(?:/\d\d?/|-\d\d?-|\.\d\d\.|[- ][A-Za-z]{3}[- ])\d\d(?:\d\d)?(?: \d.*)?"
_BOOLEAN = "[Tt][Rr][Uu][Ee]|[Ff][Aa][Ll][Ss][Ee]"
_HEXADECIMAL = "[-+]?0[xX][0-9a-fA-F]+"
_NUMBER = rf"{_SIGN}[\d.,][\d.,_{_GAPS}]*(?:[eE][-+]?\d+)?|{_INFINITY}"  # or something that only looks like one
# Apart from these two, all that is nearly a number, a date or a list has more in it than letters and digits.
_NOTABLE_WORD = f"{_BOOLEAN}|{_HEXADECIMAL}|(?s:.*[^0-9A-Za-z].*)"


def classify(columns: Sequence[pa.Array], options: CsvOptions, *, point_is_decimal: bool) -> list[Ints]:
    """Return the traits of every cell. The columns are classified together, so each spelling is examined once."""
    if not any(map(arrays.text_bytes, columns)):  # A column that is always empty is classified in every chunk.
        return [np.full(len(column), Trait.MISSING, np.int64) for column in columns]
    spellings, indices = arrays.distinct(pa.concat_arrays(columns))
    found = _spelling_traits(spellings, options)
    if point_is_decimal and options.decimal_mark != ",":
        # Among commas, 1.234 is not a thousand and 10.100.100.100 is an address, whatever else the file holds.
        dotted = found & (Trait.HAS_POINT | Trait.HAS_COMMA) == Trait.HAS_POINT
        found[dotted] &= ~(Trait.COMMA | Trait.GROUPED_BY_COMMA)
    return np.split(found[indices], np.cumsum([len(column) for column in columns[:-1]], dtype=np.int64))


def with_loose_booleans(cells: pa.Array, traits: Ints) -> Ints:
    """Return the traits for a column that the user calls boolean, in which `1` and `yes` count too."""
    loose = arrays.present(BOOL.parse(pc.utf8_trim(cells, SPACES))) & (traits & Trait.VALUE > 0)
    return np.where(loose & (traits & Trait.BOOLEAN == 0), Trait.BOOLEAN | Trait.VALUE | Trait.UNUSUAL, traits)


def parse_cells(
    cells: pa.Array, traits: Ints, type: ColumnType, notation: int, options: CsvOptions, *, requested: bool
) -> pa.Array:
    """Return the values of a column that is not text. A cell that does not fit comes back as missing.

    If the user `requested` the type, `007` may be read as 7 and a large integer may be rounded. A `notation` of both
    decimal marks, or of both orders of day and month, takes only the cells that mean the same under both.
    """
    ambiguous = {Trait.NUMBER: Trait.HAS_POINT | Trait.HAS_COMMA, Trait.TIME: Trait.SWAPPABLE}.get(notation, 0)
    usable = (traits & (notation | Trait.VALUE) == notation | Trait.VALUE) & (traits & ambiguous == 0)
    cells = pc.utf8_trim(cells, SPACES)
    if type.family == "bool":
        return arrays.only(type.parse(cells), usable)
    if type.family == "temporal":
        return _parse_times(cells, traits, usable, type, notation, options)
    mark = Trait.COMMA if notation == Trait.COMMA else Trait.POINT
    needs_respelling = Trait.UNUSUAL | Trait.GROUPED[mark]
    if isinstance(type, FloatType):
        usable &= traits & (Trait.OVERFLOW if requested else Trait.IDENTIFIER | Trait.ROUNDED) == 0
        cells = arrays.only(cells, usable)
        if mark == Trait.COMMA or (traits[usable] & needs_respelling).any():
            cells = _respelled(cells, mark)
        return type.cast(cells.cast(pa.float64()), allow_rounding=True)
    if not requested:
        usable &= traits & (Trait.IDENTIFIER | Trait.BEYOND_INT64) != Trait.IDENTIFIER
    cells = arrays.only(cells, usable)
    if (traits[usable] & (needs_respelling | Trait.FRACTION[mark])).any():
        return type.parse(_respelled(cells, mark))
    return type.cast(cells.cast(pa.int64()))


def rounded_by_float64(values: Ints) -> Mask:
    floats = values.astype(np.float64)
    beyond = floats >= 2.0**63
    result: Mask = beyond | (np.where(beyond, 0, floats).astype(np.int64) != values)
    return result


def _parse_times(
    cells: pa.Array, traits: Ints, usable: Mask, type: ColumnType, order: int, options: CsvOptions
) -> pa.Array:
    if type == DATE:
        refused = Trait.CLOCK
    else:
        refused = Trait.LOCAL if type.arrow.tz else Trait.ZONED
        refused |= Trait.DISTANT if type.arrow.unit == "ns" else Trait.NANOSECONDS
    usable &= traits & refused == 0
    if not (traits[usable] & Trait.UNUSUAL).any():
        return arrays.only(cells, usable).cast(type.arrow)
    spellings, indices = arrays.distinct(cells)
    instants = parse_instants(spellings, options.date_format, order)
    if type == DATE:
        days = (instants.seconds // DAY_SECONDS).astype(np.int32)
        return arrays.only(arrays.from_numpy(days[indices], type.arrow), usable)
    step = 1 if type.arrow.unit == "ns" else 1000
    ticks = instants.seconds * (10**9 // step) + instants.nanoseconds // step
    return arrays.only(arrays.from_numpy(ticks[indices], type.arrow), usable)


def _spelling_traits(spellings: pa.Array, options: CsvOptions) -> Ints:
    cells = pc.utf8_trim(spellings, SPACES)
    found = np.full(len(cells), Trait.VALUE, np.int64)
    # One pass sets aside words and identifiers, which would otherwise take five.
    may_be_date = ANY_FORMAT if options.date_format else MAY_BE_DATE
    notable = np.flatnonzero(matches(cells, f"{_NUMBER}|{may_be_date}|{_NOTABLE_WORD}"))
    found[notable] |= _notable_traits(arrays.pick(cells, notable), options)
    found[arrays.among(cells, MISSING_MARKERS) | ~arrays.present(cells)] = Trait.MISSING
    if options.markers:
        found[is_marker(spellings, options.markers)] = Trait.MISSING
    return found


def _notable_traits(cells: pa.Array, options: CsvOptions) -> Ints:
    found = _number_traits(cells, options.thousands)
    # Under a format such as %Y%m%d, a cell can be both a number and a date.
    rest = np.arange(len(cells)) if options.date_format else np.flatnonzero(found == 0)
    found[rest] |= parse_instants(arrays.pick(cells, rest), options.date_format).traits

    rest = np.flatnonzero(found == 0)
    rest = rest[matches(arrays.pick(cells, rest), _NOTABLE_WORD)]
    words = arrays.pick(cells, rest)
    found[rest] = (
        matches(words, _BOOLEAN) * (Trait.BOOLEAN | ~arrays.among(words, TRUE + FALSE) * Trait.UNUSUAL)
        | matches(words, _HEXADECIMAL) * Trait.IDENTIFIER
        | matches(words, _NEARLY_NUMBER) * Trait.NEARLY_NUMBER
        | matches(words, _NEARLY_DATE) * Trait.NEARLY_DATE
        | look_of_lists(words)
    )
    return found


def _number_traits(cells: pa.Array, thousands: str | None) -> Ints:
    """Return the traits of each trimmed cell, or 0 where it is not a number."""
    found = np.zeros(len(cells), np.int64)
    found[matches(cells, _SHORT_INTEGER)] = Trait.NUMBER
    rest = np.flatnonzero(found == 0)
    found[rest[matches(arrays.pick(cells, rest), _SHORT_DECIMAL)]] = (
        Trait.POINT | Trait.HAS_POINT | Trait.FRACTION_BY_POINT
    )
    rest = np.flatnonzero(found == 0)
    rest = rest[matches(arrays.pick(cells, rest), _NUMBER)]
    for mark in (Trait.POINT, Trait.COMMA) if len(rest) else ():
        found[rest] |= _traits_under_mark(arrays.pick(cells, rest), mark, thousands)
    return found


def _traits_under_mark(cells: pa.Array, mark: int, thousands: str | None) -> Ints:
    """Return the traits of cells as numbers, if `mark` is the decimal mark."""
    point, other = (r"\.", ",") if mark == Trait.POINT else (",", r"\.")
    groups = [rf"[1-9]\d{{0,2}}(?:{gap}\d{{3}})+" for gap in (other, *_GAPS, *"_" * (thousands == "_"))]
    if mark == Trait.POINT:
        groups.append(r"[1-9]\d?(?:,\d\d)+,\d{3}")  # lakhs and crores
    bare = matches(cells, rf"{_SIGN}(?:\d+(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?|{_INFINITY}")
    grouped = matches(cells, rf"{_SIGN}(?:{'|'.join(groups)})(?:{point}\d+)?")
    found = np.zeros(len(cells), np.int64)
    if not len(indices := np.flatnonzero(bare | grouped)):
        return found
    cells, grouped = arrays.pick(cells, indices), grouped[indices]
    plain = _respelled(cells, mark)
    size = np.abs(arrays.numbers(plain.cast(pa.float64()), np.float64))
    integer, fits = matches(plain, r"-?\d+"), _fits_int64(plain)
    spelled_as_identifier = matches(cells, _IDENTIFIER)
    identifier = spelled_as_identifier | (integer & ~fits)
    exact = ~rounded_by_float64(arrays.numbers(arrays.only(plain, fits).cast(pa.int64()), np.int64))
    unusual = identifier | matches(cells, "[+\u2212].*") | (~integer & (size >= EXACT_IN_FLOAT64))
    overflows = np.isinf(size) & ~integer & ~matches(cells, _INFINITY)
    found[indices] = ~overflows * (
        mark
        | matches(cells, r".*\..*") * Trait.HAS_POINT
        | matches(cells, ".*,.*") * Trait.HAS_COMMA
        | matches(cells, rf"{_SIGN}\d+(?: \d+)+") * (thousands != " ") * Trait.SPACED
        | ~integer * Trait.FRACTION[mark]
        | grouped * Trait.GROUPED[mark]
        | identifier * Trait.IDENTIFIER
        | (identifier & ~spelled_as_identifier) * Trait.BEYOND_INT64
        | np.isinf(size) * integer * Trait.OVERFLOW
        | (fits & ~exact) * Trait.ROUNDED
        | unusual * Trait.UNUSUAL
    )
    return found


def _respelled(cells: pa.Array, mark: int) -> pa.Array:
    """Rewrite numbers with a decimal point and no thousands separators, as Arrow reads them."""
    cells = pc.replace_substring_regex(cells, rf"^\+|[{',' if mark == Trait.POINT else '.'}_{_GAPS}]", "")
    cells = pc.replace_substring(cells, "\u2212", "-")
    return cells if mark == Trait.POINT else pc.replace_substring(cells, ",", ".")


def _fits_int64(cells: pa.Array) -> Mask:
    fits = matches(cells, r"-?0*\d{1,18}")
    if len(close := np.flatnonzero(matches(cells, r"-?0*[1-9]\d{18}"))):
        candidates = arrays.pick(cells, close)
        sizes = arrays.numbers(pc.utf8_ltrim(candidates, "-0").cast(pa.uint64()), np.uint64)
        fits[close] = sizes - matches(candidates, "-.*") < np.uint64(1 << 63)
    return fits
