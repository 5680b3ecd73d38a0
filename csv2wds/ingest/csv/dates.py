"""Reads dates and times in the spellings that files use.

Each spelling is a pattern whose groups are named as in `strptime`, and all share one calendar check. `strptime` itself
would differ between platforms, and some of them roll 31 February over into March.
"""

import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import arrays
from csv2wds.arrays import Ints, Mask
from csv2wds.ingest.csv.evidence import Trait
from csv2wds.kernels.parse import DAY_SECONDS, NANOSECOND_REACH

_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799  # the years 1 to 9999
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "(?P<b>(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?))"
)
_WEEKDAY = "(?i:mon|tue|wed|thu|fri|sat|sun)[A-Za-z]{0,6}"
_ZONE = r"(?P<z>[Zz]|UTC|GMT|[-+]\d\d(?::?\d\d)?)"
_AM_PM = "(?P<p>[AaPp][Mm])"
_CLOCK = (
    rf"(?:(?:[Tt]|,? +)(?P<H>\d\d?)(?::(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,](?P<f>\d{{1,9}}))?)?)?"
    rf"(?:[ \x{{202f}}]?{_AM_PM})?(?: ?{_ZONE})?)?"
)
# What Arrow's cast reads.
_ISO_FORMAT = r"\d{4}-\d\d-\d\d(?:[T ]\d\d(?::\d\d(?::\d\d(?:\.\d{1,9})?)?)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?"
_EITHER_ORDER = rf"(?P<d>\d\d?)[-/.](?P<m>\d\d?)[-/.](?P<Y>\d{{4}}){_CLOCK}"
_ONE_ORDER = (
    rf"(?P<Y>\d{{4}})[-/](?P<m>\d\d?)[-/](?P<d>\d\d?){_CLOCK}",
    rf"(?P<Y>\d{{4}})\.(?P<m>\d\d)\.(?P<d>\d\d){_CLOCK}",
    rf"(?:{_WEEKDAY},? )?(?P<d>\d\d?)\.?[-/ ]?{_MONTH}[.,]?[-/ ]?(?P<Y>\d{{4}}){_CLOCK}",
    rf"(?:{_WEEKDAY},? )?{_MONTH}\.?[-/ ](?P<d>\d\d?)(?:st|nd|rd|th)?,?[-/ ](?P<Y>\d{{4}}){_CLOCK}",
)
# Each of those begins with a number and a separator, or names a month. This spares other cells five passes.
MAY_BE_DATE = rf"\d+[-/.].*|.*(?i:{'|'.join(_MONTHS)}).*\d.*"
ANY_FORMAT = r"\D*\d.*"  # all that is known of a date under --date-format
_DIRECTIVES = {
    **{letter: rf"(?P<{letter}>\d\d?)" for letter in "mdHMS"},
    "Y": r"(?P<Y>\d{4})",
    "y": r"(?P<y>\d\d)",
    "I": r"(?P<H>\d\d?)",
    "f": r"(?P<f>\d{1,9})",
    "b": _MONTH,
    "B": _MONTH,
    "a": _WEEKDAY,
    "A": _WEEKDAY,
    "p": _AM_PM,
    "z": _ZONE,
    "%": "%",
}


class Instants(NamedTuple):
    """The traits of each cell (0 if it is no date), and its time since 1970."""

    traits: Ints
    seconds: Ints
    nanoseconds: Ints


def parse_instants(cells: pa.Array, date_format: str | None, order: int = Trait.DAY_FIRST) -> Instants:
    """Parse trimmed cells. `order` says how to read `01/02/2024`, and has no effect on the traits."""
    instants = Instants(*np.zeros((3, len(cells)), np.int64))
    rest = np.flatnonzero(arrays.matches(cells, ANY_FORMAT if date_format else MAY_BE_DATE))
    for pattern in (_pattern(date_format) if date_format else _EITHER_ORDER, *_ONE_ORDER):
        if not len(rest):
            break
        matched = arrays.matches(arrays.pick(cells, rest), pattern)
        indices, rest = rest[matched], rest[~matched]
        if len(indices):
            these = arrays.pick(cells, indices)
            found = _instants(these, pattern, order if pattern is _EITHER_ORDER else None)
            is_iso = pattern is _ONE_ORDER[0] and arrays.matches(these, _ISO_FORMAT)
            instants.traits[indices] = found.traits | np.where(is_iso | (found.traits == 0), 0, Trait.UNUSUAL)
            instants.seconds[indices], instants.nanoseconds[indices] = found.seconds, found.nanoseconds
    return instants


@lru_cache
def _pattern(date_format: str) -> str:
    """Translate `--date-format` into a pattern."""

    def translated(part: re.Match[str]) -> str:
        if not part[1]:
            return " +" if part[0] == " " else rf"\x{{{ord(part[0]):x}}}"
        # With nothing between two numbers, only their width can part them.
        packed = re.search("%[YymdHIMS]%[YymdHIMS]", date_format)
        return _DIRECTIVES[part[1]].replace(r"\d\d?", r"\d\d") if packed else _DIRECTIVES[part[1]]

    pattern = re.sub("%(.)|.", translated, date_format, flags=re.DOTALL)
    # A format with no time also reads cells that have one, so that it serves all columns of a file.
    return pattern if re.search("%[HIMSfpz]", date_format) else pattern + _CLOCK


def _instants(cells: pa.Array, pattern: str, order: int | None) -> Instants:
    """Check cells that match `pattern` against the calendar. `order` is given only if day and month could swap."""
    parts = pc.extract_regex(cells, f"^{pattern}$")
    absent = arrays.pick(arrays.strings([""]), np.zeros(len(cells), np.int32))
    text = defaultdict(lambda: absent, zip((field.name for field in parts.type), parts.flatten(), strict=True))
    has = {name: arrays.filled(text[name]) for name in "ydbpHz"}
    short_year = _integers(text["y"])
    year = np.where(has["y"], short_year + np.where(short_year < 69, 2000, 1900), _integers(text["Y"]))
    month, day = _integers(text["m"]), np.where(has["d"], _integers(text["d"]), 1)
    if has["b"].any():
        names = pc.ascii_lower(pc.utf8_slice_codeunits(text["b"], 0, 3))
        month = arrays.numbers(pc.index_in(names, value_set=arrays.strings(_MONTHS)), np.int32).astype(np.int64) + 1
    days, exists = _days(year, month, day)
    traits = exists * Trait.TIME
    if order is not None:
        swapped, swapped_exists = _days(year, day, month)
        traits = Trait.ORDERED | exists * Trait.DAY_FIRST | swapped_exists * Trait.MONTH_FIRST
        traits |= (exists & swapped_exists & (day != month)) * Trait.SWAPPABLE
        days = np.where(swapped_exists & ((order == Trait.MONTH_FIRST) | ~exists), swapped, days)

    hour, minute, second = _integers(text["H"]), _integers(text["M"]), _integers(text["S"])
    twelve_hour = has["p"]
    valid = (traits & Trait.TIME > 0) & np.where(twelve_hour, (hour >= 1) & (hour <= 12), hour < 24)
    hour = np.where(twelve_hour, hour % 12 + 12 * arrays.matches(text["p"], "[Pp]."), hour)
    zone = _integers(pc.ascii_rpad(pc.replace_substring_regex(text["z"], r"\D", ""), 4, "0"))
    offset = (zone // 100 * 3600 + zone % 100 * 60) * np.where(arrays.matches(text["z"], "-.*"), -1, 1)
    seconds = days * DAY_SECONDS + hour * 3600 + minute * 60 + second - offset
    nanoseconds = _integers(pc.ascii_rpad(text["f"], 9, "0"))
    valid &= (minute < 60) & (second < 60) & (zone < 2400) & (zone % 100 < 60)
    valid &= (seconds >= _FIRST_SECOND) & (seconds <= _LAST_SECOND)

    fine, distant = nanoseconds % 1000 > 0, np.abs(seconds) > NANOSECOND_REACH
    traits |= (
        (has["H"] | has["z"]) * Trait.CLOCK
        | np.where(has["z"], Trait.ZONED, Trait.LOCAL)
        | fine * Trait.NANOSECONDS
        | distant * Trait.DISTANT
        | (distant | (~fine & arrays.matches(text["f"], r"\d{7,}"))) * Trait.UNUSUAL
    )
    return Instants(traits * valid, seconds, nanoseconds)


def _days(year: Ints, month: Ints, day: Ints) -> tuple[Ints, Mask]:
    """Return the days since 1970, and whether the calendar has such a day."""
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, following = np.stack([months, months + np.timedelta64(1, "M")]).astype("datetime64[D]").astype(np.int64)
    return first + day - 1, (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)


def _integers(digits: pa.Array) -> Ints:
    """Parse digits, with 0 for an empty cell."""
    return arrays.numbers(pc.ascii_lpad(digits, 1, "0").cast(pa.int64()), np.int64)
