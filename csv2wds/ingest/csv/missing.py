"""Applies `--null`, `--trim` and `--keep-empty-text`, the options that decide which cells are missing values."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import arrays
from csv2wds.arrays import Mask
from csv2wds.ingest.options import CsvOptions
from csv2wds.kernels.parse import as_text
from csv2wds.types import ColumnType

SPACES = " \t\u00a0"
_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:[.,]([0-9]*))?")
_MAY_HAVE_THOUSANDS = r"-?[1-9]\d{0,2}[.,]\d{3}"


def is_marker(cells: pa.Array, markers: Sequence[str]) -> Mask:
    """Tell which cells are one of the markers, but for spaces round them, and zeros that end a fraction."""
    trimmed = pc.utf8_trim(cells, SPACES)
    found = arrays.among(cells, markers) | arrays.among(trimmed, markers)
    spellings = [
        f"{whole}[.,]{fraction}0*" if fraction else f"{whole}(?:[.,]0*)?" for whole, fraction in _numbers(markers)
    ]
    if spellings and (padded := arrays.matches(trimmed, "|".join(spellings))).any():
        # Only its column shows whether 99.000 is 99, so that is left until it has a value.
        found |= padded & ~arrays.matches(arrays.only(trimmed, padded), _MAY_HAVE_THOUSANDS)
    return found


def apply_options(
    table: pa.Table, types: Sequence[ColumnType], quoted_empty: Mapping[int, Mask], options: CsvOptions
) -> pa.Table:
    """Finish a table of CSV values, in which only the markers' exact spellings are missing so far."""
    if not (options.markers or options.trim or quoted_empty):
        return table
    numbers = arrays.strings([f"{whole}.{fraction}".rstrip(".") for whole, fraction in _numbers(options.markers)])
    by_type = {type: type.parse(numbers).drop_null() for type in set(types) if type.family == "number"}
    columns = list(map(arrays.whole, table.columns))
    for index, (type, values) in enumerate(zip(types, columns, strict=True)):
        if type.family == "text":
            columns[index] = _finished_text(values, quoted_empty.get(index), options)
        elif len(by_type.get(type, ())):
            columns[index] = arrays.only(values, ~arrays.mask(pc.is_in(values, value_set=by_type[type])))
    return pa.Table.from_arrays(columns, schema=table.schema)


def _finished_text(values: pa.Array, quoted_empty: Mask | None, options: CsvOptions) -> pa.Array:
    if options.markers:
        values = arrays.only(values, ~is_marker(values, options.markers))
    if options.trim:
        values = as_text(pc.utf8_trim(values, SPACES), ())
    if quoted_empty is not None and quoted_empty.any():
        empty = arrays.from_numpy(quoted_empty & ~arrays.present(values))
        values = pc.if_else(empty, arrays.strings([""])[0], values)
    return values


def _numbers(markers: Sequence[str]) -> list[tuple[str, str]]:
    """Return the markers that are plainly numbers, each as its whole part and its fraction with no zero at the end."""
    certain = (marker for marker in markers if not ("," in marker and re.fullmatch(_MAY_HAVE_THOUSANDS, marker)))
    return [(found[1], (found[2] or "").rstrip("0")) for found in map(_NUMBER.fullmatch, certain) if found]
