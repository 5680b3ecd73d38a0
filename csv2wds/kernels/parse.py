"""The hot loops of reading CSV: finding where lines and rows end, and turning whole rows into Arrow columns.

Only the plain spelling of each type is read here. Other parsers take `007` for 7, `0x1F` for 31, `1e999` for infinity
and 2^53 + 1 for its neighbour, all in silence. A column with any such cell is handed back as text.
"""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from csv2wds import arrays, kernels
from csv2wds.types import FLOAT64, INT64, STRING, ColumnType, FloatType, TimestampType
from csv2wds.types.scalars import EXACT_IN_FLOAT64

# These cells are missing values in any column that is not text.
MISSING_MARKERS = (
    *("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NaT"),
    *("null", "NULL", "Null", "None", "?", "\\N"),
)
TRUE, FALSE = ("true", "True", "TRUE"), ("false", "False", "FALSE")
DAY_SECONDS = 86_400
NANOSECOND_REACH = 9_223_372_035  # the seconds either side of 1970 that 64 bits of nanoseconds can count
_MOST_COLUMNS_AT_ONCE = 8192  # Arrow takes 10 KB for each column that it converts.
_PLAIN_DIGITS = r"(?:0|[1-9]\d*)"
_PLAIN_DATE = r"(?:1[7-9]|2[01])\d\d-\d\d-\d\d"  # well within the reach of nanoseconds
_KINDS = ("as written", "string", "integer", "float", "bool", "date", "local time", "zoned time")  # as in csv_parse.h


class ColumnRequest(NamedTuple):
    """A column to parse."""

    name: str
    position: int  # in a row
    type: ColumnType | None = None  # None asks for the cells as they are written, with no missing values
    large_integers: bool = False  # whether an integer may be one that float64 would round

    @property
    def integer_limits(self) -> tuple[int, int]:
        assert self.type and self.type.limits
        (low, high), reach = self.type.limits, 1 << 63 if self.large_integers else EXACT_IN_FLOAT64
        return max(low, -reach if self.large_integers else 1 - reach), min(high, reach - 1)


@dataclass(frozen=True)
class ParseRequest:
    """How to parse chunks. Make it once for many of them: a parse then takes no Python step for each column."""

    columns: Sequence[ColumnRequest]  # at least one, each with a position of its own
    width: int  # the cells in a row
    delimiter: str = ","
    quote: str = '"'  # empty for none, as `escape` is
    escape: str = ""
    decimal_mark: str = "."
    markers: tuple[str, ...] = ()  # missing values in any column, besides `MISSING_MARKERS`

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema((column.name, (column.type or STRING).arrow) for column in self.columns)

    @cached_property
    def as_written(self) -> list[int]:
        return [index for index, column in enumerate(self.columns) if column.type is None]

    @cached_property
    def matrix(self) -> arrays.Ints:
        """The columns as the compiled kernel takes them."""
        return np.array([(column.position, *_describe(column)) for column in self.columns], np.int64)

    def schema_with_text(self, declined: Sequence[int]) -> pa.Schema:
        if not declined:
            return self.schema
        fields = list(self.schema)
        for index in declined:
            fields[index] = fields[index].with_type(STRING.arrow)
        return pa.schema(fields)


class ParsedChunk(NamedTuple):
    rows: pa.RecordBatch  # with a column for each that was requested
    as_written: list[int]  # the columns that are so by request, or for a cell that is not plain or does not fit
    may_have_empty_rows: bool  # False if every row of several cells has more in it than delimiters
    may_have_plain_quotes: bool  # False if no unquoted cell holds a quote
    may_have_escaped_nulls: bool  # False if no cell that came as text is \N


def parse_chunk(data: bytes, request: ParseRequest) -> ParsedChunk | None:
    """Parse whole, well-quoted rows of UTF-8. Return None if one has the wrong number of cells.

    A blank line may count as such a row, or as an empty one.
    """
    if not kernels.COMPILED or (request.escape and request.escape.encode() in data):
        return _parse_with_arrow(data, request)
    dialect = request.delimiter, request.quote, request.decimal_mark
    parsed = kernels.native.parse_rows(data, request.width, request.matrix, *dialect, request.markers, MISSING_MARKERS)
    if parsed is None:
        return None
    rows = pa.RecordBatch._import_from_c(parsed.address, request.schema_with_text(parsed.declined))
    as_written = sorted(request.as_written + parsed.declined)
    return ParsedChunk(rows, as_written, parsed.has_empty_rows, parsed.has_plain_quotes, parsed.has_escaped_nulls)


def is_utf8(data: bytes) -> bool:
    """Unlike `bytes.decode`, this frees the GIL and makes no copy."""
    if kernels.native.is_ascii(data) if kernels.COMPILED else data.isascii():
        return True
    offsets = pa.py_buffer(np.array([0, len(data)], np.int32))
    try:
        pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(data)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def count_lines(data: bytes) -> int:
    """Count the line breaks, each of which is LF, CRLF or CR."""
    if kernels.COMPILED:
        return kernels.native.count_lines(data)
    return data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)


class ValidRows(NamedTuple):
    """The whole, well-quoted rows from some offset on."""

    end: int
    line_count: int
    surely_ascii: bool


def find_valid_rows(data: bytes, start: int, delimiter: str, quote: str) -> ValidRows | None:
    """Find all of that in one pass, or return None to leave it to the grammar's pattern."""
    return ValidRows(*kernels.native.find_valid_rows(data, start, delimiter, quote)) if kernels.COMPILED else None


def join_bytes(parts: Sequence[memoryview]) -> bytes:
    """Copy pieces of `bytes` into one, unless there is one and it is whole. `bytes.join` would hold the GIL."""
    if len(parts) == 1 and isinstance(whole := parts[0].obj, bytes) and len(whole) == len(parts[0]):
        return whole
    return kernels.native.join_bytes(parts) if kernels.COMPILED else b"".join(parts)


def as_text(cells: pa.Array, markers: Sequence[str]) -> pa.Array:
    """Return the values of a text column, in which only empty cells and `markers` are missing."""
    keep = arrays.filled(cells)
    return arrays.only(cells, keep & ~arrays.among(cells, markers) if markers else keep)


def widest(type: ColumnType) -> ColumnType:
    """Return the type in which values of `type` are parsed, before it is checked that they fit."""
    return type if type.family != "number" else FLOAT64 if isinstance(type, FloatType) else INT64


def narrowed(values: pa.Array, type: ColumnType) -> pa.Array | None:
    """Cast values from `widest(type)` to `type`. Return None if one of them does not fit."""
    if values.type == type.arrow:
        return values
    narrow = type.cast(values, allow_rounding=True)
    return narrow if narrow.null_count == values.null_count else None


def _describe(column: ColumnRequest) -> tuple[int, int, int, int]:
    """Return the rest of a `Request` of csv_parse.h: the column's kind, size and limits."""
    type, size, limits = column.type, 0, (0, 0)
    if isinstance(type, TimestampType):
        kind, size = "zoned time" if type.arrow.tz else "local time", _second_digits(type)
    elif isinstance(type, FloatType):
        kind, size = "float", type.fixed_bytes
    elif type and type.family == "number":
        kind, size, limits = "integer", type.fixed_bytes, column.integer_limits
    else:
        kind = type.name if type else "as written"
    return _KINDS.index(kind), size, *limits


def _second_digits(type: ColumnType) -> int:
    return 9 if type.arrow.unit == "ns" else 6


def _parse_with_arrow(data: bytes, request: ParseRequest) -> ParsedChunk | None:
    if (columns := _split_cells(data, request)) is None:
        return None
    # Arrow makes a row of empty cells of a blank line.
    has_empty_rows = request.width > 1 and not np.logical_or.reduce(list(map(arrays.filled, columns))).all()
    blank_row = rb"(?:\A|\n|\r(?!\n))%s*+[\r\n]" % re.escape(request.delimiter.encode())
    has_empty_rows = has_empty_rows and bool(re.search(blank_row, data))
    alike: dict[ColumnRequest, list[int]] = {}
    for index, column in enumerate(request.columns):
        if column.type == STRING:
            columns[index] = as_text(columns[index], request.markers)
        elif column.type:
            alike.setdefault(column._replace(name="", position=0), []).append(index)
    declined = []
    for column, indices in alike.items():
        # Columns of one type are read together, and each spelling in them once.
        spellings, cells = arrays.distinct(pa.concat_arrays([columns[index] for index in indices]))
        values, known = _read_plain(spellings, column, request)
        for index, own in zip(indices, np.split(cells, len(indices)), strict=True):
            if known.all() or known[own].all():
                columns[index] = arrays.pick(values, own)
            else:
                declined.append(index)
    rows = pa.RecordBatch.from_arrays(columns, schema=request.schema_with_text(declined))
    has_quotes = bool(request.quote) and request.quote.encode() in data
    has_escaped_nulls = b"\\" in data and b"\\N" in data  # One byte is found far sooner than two.
    return ParsedChunk(rows, sorted(request.as_written + declined), has_empty_rows, has_quotes, has_escaped_nulls)


def _split_cells(data: bytes, request: ParseRequest) -> list[pa.Array] | None:
    if not data:
        return [arrays.strings([])] * len(request.columns)
    buffer = codecs.BOM_UTF8 + data if data.startswith(codecs.BOM_UTF8) else data  # Arrow drops one; this is a cell's.
    # Left to cut the data itself, Arrow loses the LF of a quoted CRLF on an edge, and fails on a huge cell.
    names = list(map(str, range(request.width)))
    reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(buffer) + 1)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=request.delimiter,
        quote_char=request.quote or False,
        escape_char=request.escape or False,
        newlines_in_values=True,
        ignore_empty_lines=False,
    )
    columns: list[pa.Array] = []
    for start in range(0, len(request.columns), _MOST_COLUMNS_AT_ONCE):
        wanted = [names[column.position] for column in request.columns[start : start + _MOST_COLUMNS_AT_ONCE]]
        types = dict.fromkeys(wanted, STRING.arrow)
        converting = pyarrow.csv.ConvertOptions(check_utf8=False, include_columns=wanted, column_types=types)
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(buffer), reading, parsing, converting)
        except pa.ArrowInvalid:
            return None
        columns += map(arrays.whole, table.columns)
    return columns


def _read_plain(cells: pa.Array, column: ColumnRequest, request: ParseRequest) -> tuple[pa.Array, arrays.Mask]:
    """Return the values of cells, and which of the cells are either missing or plain values that fit the type."""
    type, trimmed = column.type, pc.ascii_trim(cells, " \t")
    assert type
    missing = arrays.among(cells, request.markers) | arrays.among(trimmed, MISSING_MARKERS + request.markers)
    plain = arrays.only(trimmed, arrays.matches(trimmed, _plain_pattern(type, request.decimal_mark)) & ~missing)
    if isinstance(type, FloatType):
        values = pc.replace_substring(plain, request.decimal_mark, ".").cast(FLOAT64.arrow)
        values = arrays.only(values, np.abs(arrays.numbers(values)) < EXACT_IN_FLOAT64)
    elif type.family == "number":
        values, (low, high) = INT64.parse(plain), column.integer_limits
        values = arrays.only(values, (arrays.numbers(values) >= low) & (arrays.numbers(values) <= high))
    else:
        values = type.parse(plain)
    return type.cast(values, allow_rounding=True), missing | arrays.present(values)


def _plain_pattern(type: ColumnType, decimal_mark: str) -> str:
    if isinstance(type, FloatType):
        return rf"-?(?:{_PLAIN_DIGITS}(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+)(?:[eE][-+]?\d{{1,3}})?"
    if isinstance(type, TimestampType):
        clock = rf"[T ]\d\d(?::\d\d(?::\d\d(?:\.\d{{1,{_second_digits(type)}}})?)?)?"
        return _PLAIN_DATE + (rf"{clock}(?:Z|[-+]\d\d(?::?\d\d)?)" if type.arrow.tz else f"(?:{clock})?")
    return {"number": f"-?{_PLAIN_DIGITS}", "bool": "|".join(TRUE + FALSE), "temporal": _PLAIN_DATE}[type.family]
