"""The spellings of dates and times.

Each is a pattern whose groups are named as in `strptime`, and all share one calendar check. `strptime` itself would
differ between platforms, and some of them roll 31 February over into March.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import arrays
from csv2wds.arrays import Ints, Mask
from csv2wds.ingest.inference import kinds

DAY_SECONDS = 86_400
NANOSECOND_REACH = 9_223_372_035  # seconds either side of 1970
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799  # the years 1 to 9999
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "(?P<b>(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?))"
)
_WEEKDAY = "(?i:mon|tue|wed|thu|fri|sat|sun)[A-Za-z]{0,6}"
_ZONE = r"(?P<z>[Zz]|UTC|GMT|[-+]\d\d(?::?\d\d)?)"
_HALF = "(?P<p>[AaPp][Mm])"
_CLOCK = (
    rf"(?:(?:[Tt]|,? +)(?P<H>\d\d?)(?::(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,](?P<f>\d{{1,9}}))?)?)?"
    rf"(?:[ \x{{202f}}]?{_HALF})?(?: ?{_ZONE})?)?"
)
_ARROW_READS = r"\d{4}-\d\d-\d\d(?:[T ]\d\d(?::\d\d(?::\d\d(?:\.\d{1,9})?)?)?(?:Z|[-+]\d\d(?::?\d\d)?)?)?"
_EITHER_ORDER = rf"(?P<d>\d\d?)[-/.](?P<m>\d\d?)[-/.](?P<Y>\d{{4}}){_CLOCK}"
_ONE_ORDER = (
    rf"(?P<Y>\d{{4}})[-/](?P<m>\d\d?)[-/](?P<d>\d\d?){_CLOCK}",
    rf"(?P<Y>\d{{4}})\.(?P<m>\d\d)\.(?P<d>\d\d){_CLOCK}",
    rf"(?:{_WEEKDAY},? )?(?P<d>\d\d?)\.?[-/ ]?{_MONTH}[.,]?[-/ ]?(?P<Y>\d{{4}}){_CLOCK}",
    rf"(?:{_WEEKDAY},? )?{_MONTH}\.?[-/ ](?P<d>\d\d?)(?:st|nd|rd|th)?,?[-/ ](?P<Y>\d{{4}}){_CLOCK}",
)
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
    "p": _HALF,
    "z": _ZONE,
    "%": "%",
}


@dataclass(frozen=True)
class Instants:
    """For each cell, its kind (0 if it is no date) and its time since 1970."""

    kinds: Ints
    seconds: Ints
    nanoseconds: Ints


def read(cells: pa.Array, date_format: str | None, order: int = kinds.DAY_FIRST) -> Instants:
    """Trimmed cells as instants. Their kinds are the same for either `order`."""
    instants = Instants(*np.zeros((3, len(cells)), np.int64))
    rest = np.flatnonzero(arrays.matches(cells, r"\D*\d.*"))
    for pattern in (_pattern(date_format) if date_format else _EITHER_ORDER, *_ONE_ORDER):
        if not len(rest):
            break
        matched = arrays.matches(arrays.pick(cells, rest), pattern)
        places, rest = rest[matched], rest[~matched]
        if len(places):
            these = arrays.pick(cells, places)
            found = _instants(_Fields(these, pattern), order if pattern is _EITHER_ORDER else None)
            usual = pattern is _ONE_ORDER[0] and arrays.matches(these, _ARROW_READS)
            instants.kinds[places] = np.where(usual | (found.kinds == 0), found.kinds, found.kinds | kinds.UNUSUAL)
            instants.seconds[places], instants.nanoseconds[places] = found.seconds, found.nanoseconds
    return instants


@lru_cache
def _pattern(date_format: str) -> str:
    def translated(part: re.Match[str]) -> str:
        if not part[1]:
            return " +" if part[0] == " " else rf"\x{{{ord(part[0]):x}}}"
        # With nothing between two numbers, only their width can part them.
        packed = re.search("%[YymdHIMS]%[YymdHIMS]", date_format)
        return _DIRECTIVES[part[1]].replace(r"\d\d?", r"\d\d") if packed else _DIRECTIVES[part[1]]

    pattern = re.sub("%(.)|.", translated, date_format, flags=re.DOTALL)
    # One flag then serves a file's dates and its times.
    return pattern if re.search("%[HIMSfpz]", date_format) else pattern + _CLOCK


class _Fields:
    def __init__(self, cells: pa.Array, pattern: str) -> None:
        parts = pc.extract_regex(cells, f"^{pattern}$")
        self._parts = dict(zip((field.name for field in parts.type), parts.flatten(), strict=True))
        self._absent = arrays.pick(arrays.strings([""]), np.zeros(len(cells), np.int32))

    def text(self, name: str) -> pa.Array:
        return self._parts.get(name, self._absent)

    def has(self, name: str) -> Mask:
        return arrays.filled(self.text(name))

    def number(self, name: str) -> Ints:
        return _integers(self.text(name))


def _instants(fields: _Fields, order: int | None) -> Instants:
    """`order` is given where day and month may change places."""
    short_year = fields.number("y")
    year = np.where(fields.has("y"), short_year + np.where(short_year < 69, 2000, 1900), fields.number("Y"))
    month, day = fields.number("m"), np.where(fields.has("d"), fields.number("d"), 1)
    if fields.has("b").any():
        names = pc.ascii_lower(pc.utf8_slice_codeunits(fields.text("b"), 0, 3))
        month = arrays.numbers(pc.index_in(names, value_set=arrays.strings(_MONTHS)), np.int32).astype(np.int64) + 1
    days, exists = _days(year, month, day)
    kind = exists * kinds.TIME
    if order is not None:
        swapped, also = _days(year, day, month)
        kind = exists * kinds.DAY_FIRST | also * kinds.MONTH_FIRST | (exists & also & (day != month)) * kinds.SWAPPABLE
        kind |= kinds.ORDERED
        days = np.where(also & ((order == kinds.MONTH_FIRST) | ~exists), swapped, days)

    hour, minute, second = fields.number("H"), fields.number("M"), fields.number("S")
    halved = fields.has("p")
    valid = (kind & kinds.TIME > 0) & np.where(halved, (hour >= 1) & (hour <= 12), hour < 24)
    hour = np.where(halved, hour % 12 + 12 * arrays.matches(fields.text("p"), "[Pp]."), hour)
    zone = _integers(pc.ascii_rpad(pc.replace_substring_regex(fields.text("z"), r"\D", ""), 4, "0"))
    offset = (zone // 100 * 3600 + zone % 100 * 60) * np.where(arrays.matches(fields.text("z"), "-.*"), -1, 1)
    seconds = days * DAY_SECONDS + hour * 3600 + minute * 60 + second - offset
    nanoseconds = _integers(pc.ascii_rpad(fields.text("f"), 9, "0"))
    valid &= (minute < 60) & (second < 60) & (zone < 2400) & (zone % 100 < 60)
    valid &= (seconds >= _FIRST_SECOND) & (seconds <= _LAST_SECOND)

    fine, distant = nanoseconds % 1000 > 0, np.abs(seconds) > NANOSECOND_REACH
    kind |= (
        (fields.has("H") | fields.has("z")) * kinds.CLOCK
        | np.where(fields.has("z"), kinds.ZONED, kinds.LOCAL)
        | fine * kinds.NANOSECONDS
        | distant * kinds.DISTANT
        | (distant | (~fine & arrays.matches(fields.text("f"), r"\d{7,}"))) * kinds.UNUSUAL
    )
    return Instants(kind * valid, seconds, nanoseconds)


def _days(year: Ints, month: Ints, day: Ints) -> tuple[Ints, Mask]:
    """Days since 1970, and whether the calendar has such a day."""
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    first, following = (
        start.astype("datetime64[D]").astype(np.int64) for start in (months, months + np.timedelta64(1, "M"))
    )
    return first + day - 1, (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)


def _integers(digits: pa.Array) -> Ints:
    """0 where empty."""
    return arrays.numbers(pc.ascii_lpad(digits, 1, "0").cast(pa.int64()), np.int64)
