"""`ColumnType`: what every type of column can do."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from csv2wds import arrays
from csv2wds.arrays import Mask


@dataclass(frozen=True)
class ColumnType(ABC):
    name: str  # as in the manifest and in --type
    arrow: pa.DataType
    aliases: tuple[str, ...] = ()  # also taken by --type

    # Types of one family are cast to each other directly, and all others through text. The CSV reader infers the
    # families "number", "bool", "temporal" and "text", and knows their many spellings. Any other is read by `parse`.
    family: ClassVar[str]
    is_numeric: ClassVar[bool] = False  # Its values are numbers to the user too, and JSON holds them unquoted.
    has_variable_size: ClassVar[bool] = False
    # Statistics: range, mean, spread and histogram (of `as_number`); and each value with its count.
    has_moments: ClassVar[bool] = False
    has_counts: ClassVar[bool] = False
    # How a block stores it: delta-packed; plain, unless LZ4 halves it; LZ4; or LZ4 with a dictionary if it repeats.
    encoding: ClassVar[Literal["delta", "plain", "lz4", "dictionary"]] = "lz4"
    # In a batch, where no value is missing. None stands for a list of Python objects.
    tensor_dtype: ClassVar[str | None] = None

    def __str__(self) -> str:
        return self.name

    @property
    def scalar(self) -> "ColumnType":
        """The type that statistics and features work on: this one, or that of a list's items."""
        return self

    def scalars(self, values: pa.Array) -> pa.Array:
        """The values as they are, or the items of all lists."""
        return values

    @abstractmethod
    def parse(self, text: pa.Array) -> pa.Array:
        """Read text in the spelling that `format` gives. Text that is no value of this type comes back as missing."""

    def format(self, values: pa.Array) -> pa.Array:
        """Spell the values as text that reads back exactly."""
        return values.cast(pa.string())

    def show(self, values: pa.Array) -> pa.Array:
        """Spell the values for people to read."""
        return self.format(values)

    def read_back(self, text: pa.Array) -> pa.Array:
        """Undo `format`. A type may do this faster than `parse`, which also has to take other people's text."""
        return self.parse(text)

    def format_json(self, values: pa.Array) -> pa.Array:
        """Spell the values as JSON. Missing ones stay missing."""
        text = self.format(values)
        if self.is_numeric:
            return text
        letters = np.frombuffer(arrays.text_data(text), np.uint8)[slice(*arrays.text_offsets(text)[[0, -1]])]
        for sign in '\\"':
            if ord(sign) in letters:
                text = pc.replace_substring(text, sign, "\\" + sign)
        if letters.min(initial=32) < 32:
            for control in map(chr, range(32)):
                text = pc.replace_substring(text, control, json.dumps(control)[1:-1])
        return pc.binary_join_element_wise(arrays.scalar('"'), text, arrays.scalar('"'), arrays.scalar(""))

    @property
    def json_type(self) -> pa.DataType:
        """The type in which Arrow's reader takes what `format_json` spells."""
        return self.arrow if self.is_numeric else pa.string()

    def from_json(self, values: pa.Array) -> pa.Array:
        return values if self.is_numeric else self.read_back(values)

    def cast(self, values: pa.Array, *, allow_rounding: bool = False) -> pa.Array:
        """Convert values of any storable type. One that does not fit comes back as missing: see `misfits`.

        With `allow_rounding`, a float type takes the nearest value that it has, though never infinity for a number.
        """
        from csv2wds.types import column_type  # The table of types is made of subclasses of this one.

        source = column_type(values.type)
        return self._cast_from(source, source.adopt(values), allow_rounding)

    def _cast_from(self, source: "ColumnType", values: pa.Array, allow_rounding: bool) -> pa.Array:
        if source.arrow == self.arrow:
            return values
        if (source.family, self.family) == ("bool", "number"):
            return self.cast(source.as_number(values))
        if source.family != self.family:
            return self.parse(source.format(values))
        converted = self._nearest(values)
        if allow_rounding and pa.types.is_floating(self.arrow):
            return converted
        return arrays.only(converted, arrays.mask(pc.equal(source._nearest(converted), values)))

    def adopt(self, values: pa.Array) -> pa.Array:
        """Convert values for which `storable_type` gave this type. Nothing is lost, but NaN becomes missing."""
        return values if values.type == self.arrow else values.cast(self.arrow)

    def _nearest(self, values: pa.Array) -> pa.Array:
        """Convert from another type of the same family, with no check that the value stays the same."""
        return values.cast(self.arrow, safe=False)

    @property
    def fixed_bytes(self) -> int:
        """What each value takes in memory, besides `variable_bytes`."""
        return max(1, int(self.arrow.bit_width) // 8)

    def variable_bytes(self, values: pa.Array) -> NDArray[np.int32 | np.int64]:
        """A running total of the sizes beyond `fixed_bytes`, with one more item than there are values."""
        return np.zeros(len(values) + 1, np.int32)

    @property
    def limits(self) -> tuple[int, int] | None:
        """The least and the greatest that `as_number` can give, if it gives integers."""
        return None

    def as_number(self, values: pa.Array) -> pa.Array:
        """The numbers that statistics are taken of. Only for types that have moments."""
        return values

    def from_number(self, number: float) -> object:
        """The Python value that one of `as_number`'s stands for."""
        return number

    def as_tensor_number(self, values: pa.Array) -> pa.Array:
        """The numbers that a batch holds: those of `as_number`, divided by `tensor_unit`."""
        return self.as_number(values)

    @property
    def tensor_unit(self) -> int:
        return 1


def misfits(values: pa.Array, converted: pa.Array) -> Mask:
    """Where `parse` or `cast` could not convert a value."""
    missing = arrays.mask(pc.is_null(values, nan_is_null=True))
    return ~missing & ~arrays.present(converted)
