"""The proof that a typed parse lost nothing.

Arrow reads `007` as 7, `0x1F` as 31, `1e999` as infinity and 2^53 + 1 as its neighbour, all in silence. Looking at
every cell as text would double the time of a parse. A few passes over the raw bytes and the values are enough.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.ingest.inference.dates import DAY_SECONDS, NANOSECOND_REACH
from csv2wds.ingest.inference.numerals import EXACT_IN_FLOAT
from csv2wds.ingest.syntax import bits
from csv2wds.ingest.syntax.layout import Layout
from csv2wds.ingest.syntax.lines import line_ends

_NUMERIC = (pa.int64().id, pa.float64().id)
_LONG_NUMBER = 7  # digits, after a plus


def misread(
    data: bytes,
    layout: Layout,
    typed: Mapping[int, pa.Array],
    large: Collection[int],
    markers: Sequence[str],
    decimal_mark: str,
) -> set[int]:
    """The places of the typed columns that may hold an odd spelling. `large` are known to hold large integers."""
    numeric = {place for place, array in typed.items() if array.type.id in _NUMERIC}
    if any(_is_padded(marker.encode(), data, layout) for marker in markers):
        return set(typed)
    doubtful = _out_of_range(typed, large)
    return doubtful | (numeric & _with_identifiers(data, layout, decimal_mark)) if numeric else doubtful


def _is_padded(marker: bytes, data: bytes, layout: Layout) -> bool:
    """Arrow looks for markers before it trims a cell, and so would take ` -999` for a number."""
    spaces = (b" ", b"\t") if layout.dialect.delimiter != "\t" else (b" ",)
    return any(space in data and (space + marker in data or marker + space in data) for space in spaces)


def _out_of_range(typed: Mapping[int, pa.Array], large: Collection[int]) -> set[int]:
    by_type: dict[pa.DataType, list[int]] = {}
    for place, array in typed.items():
        by_type.setdefault(array.type, []).append(place)
    doubtful = set()
    for type, places in by_type.items():
        if pa.types.is_boolean(type) or getattr(type, "unit", "us") != "us":
            continue
        dtype = np.float64 if pa.types.is_floating(type) else np.int32 if pa.types.is_date(type) else np.int64
        limit = EXACT_IN_FLOAT if type.id in _NUMERIC else NANOSECOND_REACH * 10**6
        if pa.types.is_date(type):
            limit = NANOSECOND_REACH // DAY_SECONDS
        places = [place for place in places if place not in large or pa.types.is_floating(type)]
        if places:
            values = arrays.numbers(pa.concat_arrays([typed[place] for place in places]), dtype)
            # NaN fails both comparisons.
            if len(values) and not (values.min() > -limit and values.max() < limit):
                inside = ((values > -limit) & (values < limit)).reshape(len(places), -1).all(axis=1)
                doubtful.update(np.array(places)[~inside].tolist())
    return doubtful


def _with_identifiers(data: bytes, layout: Layout, decimal_mark: str) -> set[int]:
    """The places of the columns where a cell may begin as `00`, `0x`, `-00` or `+1234567` do."""
    dialect, text = layout.dialect, bits.Bytes(data)
    if dialect.escape and text.among(dialect.escape).any():
        return set(range(layout.width))
    # One comparison finds commas, tabs, spaces, quotes and line breaks. What else it finds is in text, and harmless.
    edges = text.at_most(",") | text.among("".join(c for c in dialect.delimiter + dialect.quote if c > ","))
    if decimal_mark == "," and "," not in dialect.delimiter + dialect.quote:
        edges &= ~text.among(",")
    signs = text.among("-")
    if plus := b"+" in data and "+" not in dialect.delimiter + dialect.quote:
        edges &= ~text.among("+")
        signs = signs | text.among("+")
    starts = bits.after(edges, or_first=True)
    digits = ~(edges | text.among(decimal_mark))  # In a number, nothing else can follow a zero but an x or an e.
    odd = (starts | bits.after(starts & signs)) & text.among("0") & bits.before(digits)
    if plus and (long := starts & text.among("+")).any():
        for _ in range(_LONG_NUMBER):
            long = bits.after(long) & digits
        odd |= long
    if not odd.any():
        return set()
    if (inside := dialect.grammar.quoted_bytes(text)) is None:
        return set(range(layout.width))
    # Every row has the same number of cells, so the count of cells before a byte tells its column.
    ends = text.among(dialect.delimiter) | line_ends(text)
    return set(np.flatnonzero(np.bincount(bits.ranks(odd, ends & ~inside) % layout.width)).tolist())
