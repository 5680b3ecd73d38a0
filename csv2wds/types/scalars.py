"""The types with one value in a cell: numbers, booleans, text, dates and timestamps."""

from abc import abstractmethod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from csv2wds import arrays
from csv2wds.types.base import ColumnType

EXACT_IN_FLOAT64 = 1 << 53  # Every integer up to this is a float64.


class IntegerType(ColumnType):
    family, encoding, tensor_dtype = "number", "delta", "int64"
    is_numeric = has_moments = has_counts = True

    def parse(self, text: pa.Array) -> pa.Array:
        digits = pc.replace_substring_regex(text, r"^\+?(-?)0*(\d+)(?:\.0*)?$", r"\1\2")
        exact = arrays.only(digits, arrays.matches(digits, r"-?\d{1,20}")).cast(pa.decimal128(20))
        low, high = (arrays.strings([str(limit)]).cast(exact.type)[0] for limit in self.limits)
        fits = arrays.mask(pc.and_(pc.greater_equal(exact, low), pc.less_equal(exact, high)))
        return arrays.only(exact, fits).cast(self.arrow)

    def read_back(self, text: pa.Array) -> pa.Array:
        return text.cast(self.arrow)

    def _nearest(self, values: pa.Array) -> pa.Array:
        numbers, (low, high) = arrays.numbers(values), self.limits
        # Unlike `high`, `high + 1` is a power of two, which a float holds exactly.
        fits = arrays.present(values) & (numbers >= low) & (numbers < high + 1)
        return arrays.only(values, fits).cast(self.arrow, safe=False)

    @property
    def limits(self) -> tuple[int, int]:
        count = 1 << int(self.arrow.bit_width)
        return (0, count - 1) if pa.types.is_unsigned_integer(self.arrow) else (-count // 2, count // 2 - 1)


class FloatType(ColumnType):
    family, encoding, tensor_dtype = "number", "plain", "float32"
    is_numeric = has_moments = True

    def parse(self, text: pa.Array) -> pa.Array:
        finite = arrays.matches(text, r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
        infinite = arrays.matches(text, "[-+]?(?i:inf|infinity)")
        values = arrays.only(text, finite | infinite).cast(pa.float64()).cast(self.arrow, safe=False)
        return arrays.only(values, infinite | np.isfinite(arrays.numbers(values)))

    def format(self, values: pa.Array) -> pa.Array:
        """A whole number keeps its `.0`, and so its type."""
        return pc.replace_substring_regex(values.cast(pa.string()), r"^(-?\d+)$", r"\1.0")

    def format_json(self, values: pa.Array) -> pa.Array:
        """Infinity is spelled as Python's `json` spells it."""
        return pc.replace_substring(pc.replace_substring(self.format(values), "inf", "Infinity"), "nan", "NaN")

    def adopt(self, values: pa.Array) -> pa.Array:
        values = super().adopt(values)
        return arrays.only(values, ~np.isnan(arrays.numbers(values)))

    def _nearest(self, values: pa.Array) -> pa.Array:
        nearest = values.cast(self.arrow, safe=False)
        return arrays.only(nearest, np.isfinite(arrays.numbers(nearest)) | np.isinf(arrays.numbers(values)))


class BoolType(ColumnType):
    family, tensor_dtype, limits = "bool", "bool", (0, 1)
    is_numeric = has_moments = True
    TRUE, FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")

    def parse(self, text: pa.Array) -> pa.Array:
        words = pc.ascii_lower(text)
        true = arrays.among(words, self.TRUE)
        return arrays.only(arrays.from_numpy(true), true | arrays.among(words, self.FALSE))

    def as_number(self, values: pa.Array) -> pa.Array:
        return values.cast(pa.int8())

    def from_number(self, number: float) -> object:
        return bool(number)


class TextType(ColumnType):
    family, encoding = "text", "dictionary"
    has_variable_size = has_counts = True
    fixed_bytes = 4  # its offset

    def parse(self, text: pa.Array) -> pa.Array:
        return text

    def variable_bytes(self, values: pa.Array) -> NDArray[np.int32]:
        return arrays.text_offsets(values)


class TemporalType(ColumnType):
    """A date or a timestamp. As numbers, dates count days since 1970, and timestamps the ticks of their unit."""

    family, tensor_dtype = "temporal", "int64"
    has_moments = True

    def parse(self, text: pa.Array) -> pa.Array:
        return _cast_or_missing(arrays.only(text, arrays.matches(text, self._spelling)), self.arrow)

    @property
    @abstractmethod
    def _spelling(self) -> str: ...

    def read_back(self, text: pa.Array) -> pa.Array:
        return text.cast(self.arrow)

    def _nearest(self, values: pa.Array) -> pa.Array:
        if (getattr(values.type, "tz", None) is None) != (getattr(self.arrow, "tz", None) is None):
            return pa.nulls(len(values), self.arrow)  # A local time names no instant.
        return super()._nearest(values)

    @property
    def limits(self) -> tuple[int, int]:
        half = 1 << int(self.arrow.bit_width) - 1
        return -half, half - 1

    def as_number(self, values: pa.Array) -> pa.Array:
        return values.view(pa.int32() if self.fixed_bytes == 4 else pa.int64())

    def from_number(self, number: float) -> object:
        return pa.scalar(number, self.arrow).as_py()


class DateType(TemporalType):
    encoding = "delta"
    _spelling = r"\d{4}-\d\d-\d\d"


class TimestampType(TemporalType):
    """Stored with LZ4, since most timestamps are too coarse for their differences to pack well."""

    @property
    def _spelling(self) -> str:
        clock = r"[T ]\d\d(?::\d\d(?::\d\d(?:\.\d{1,9})?)?)?"
        return r"\d{4}-\d\d-\d\d" + (rf"{clock}(?:Z|[-+]\d\d(?::?\d\d)?)" if self.arrow.tz else f"(?:{clock})?")

    def parse(self, text: pa.Array) -> pa.Array:
        values = super().parse(text)
        if self.arrow.unit != "ns":
            return values
        # Older versions of Arrow wrap a time round if it is beyond the reach of nanoseconds.
        whole = pc.replace_substring_regex(arrays.only(text, arrays.present(values)), r"\.\d+", "")
        seconds = arrays.numbers(whole.cast(pa.timestamp("s", self.arrow.tz)), np.int64)
        return arrays.only(values, arrays.numbers(values, np.int64) // 10**9 == seconds)

    def format(self, values: pa.Array) -> pa.Array:
        """ISO 8601, in UTC if the column has a zone."""
        text = values.cast(pa.timestamp(self.arrow.unit)).cast(pa.string())
        text = pc.replace_substring_regex(pc.replace_substring(text, " ", "T"), r"\.0+$", "")
        return pc.binary_join_element_wise(text, "Z", "") if self.arrow.tz else text

    def as_tensor_number(self, values: pa.Array) -> pa.Array:
        """In a batch, every timestamp counts microseconds."""
        if self.tensor_unit > 1:
            values = pc.floor_temporal(values.cast(pa.timestamp("ns")), unit="microsecond").cast(pa.timestamp("us"))
        return self.as_number(values)

    @property
    def tensor_unit(self) -> int:
        return 1000 if self.arrow.unit == "ns" else 1


def _cast_or_missing(text: pa.Array, arrow: pa.DataType) -> pa.Array:
    """Arrow refuses a whole array for one value such as 30 February, so halve the array until that one is alone."""
    try:
        return text.cast(arrow)
    except pa.ArrowInvalid:
        if len(text) == 1:
            return pa.nulls(1, arrow)
    half = len(text) // 2
    return pa.concat_arrays([_cast_or_missing(text[:half], arrow), _cast_or_missing(text[half:], arrow)])
