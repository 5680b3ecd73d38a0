"""The entries of a batch once they are fitted: all that an `Encoding` holds. Their fields are those that it saves."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

import pyarrow as pa

from csv2wds.arrays import among, from_numpy
from csv2wds.features.specs import INTEGER_TYPES
from csv2wds.kernels.lists import ListSpec
from csv2wds.kernels.parse import MISSING_MARKERS
from csv2wds.kernels.samples import CodeSpec, DateSpec, NumberSpec, Vocabulary
from csv2wds.types import ListType, column_type


@dataclass(frozen=True)
class Plain:
    """One column as it is. If `dtype` is None, a batch holds it as a list of Python objects."""

    column: str
    dtype: str | None
    fill: str | None = None  # for missing text

    @property
    def columns(self) -> list[str]:
        return [self.column]


@dataclass(frozen=True)
class Numbers:
    """The steps of a `NumberSpec`. It is a matrix, unless `vector` or `shape` is set, or it is one list."""

    columns: list[str]
    dtype: str
    vector: bool = False
    shift: list[float] | None = None
    scale: list[float] | None = None
    fill: list[float] | None = None
    clip: list[float | None] | None = None
    log: bool | None = None
    shape: list[int] | None = None
    length: int | None = None
    keep_last: bool | None = None

    @cached_property
    def spec(self) -> NumberSpec:
        """NumPy has no bfloat16, and the kernels no narrow integers, so a batch gets those as it is made."""
        dtype = "float32" if self.dtype == "bfloat16" else "int64" if self.dtype in INTEGER_TYPES else self.dtype
        low, high = self.clip or (None, None)
        clip = -inf if low is None else low, inf if high is None else high
        return NumberSpec(self.columns, dtype, self.shift, self.scale, self.fill, clip, bool(self.log))

    def column_spec(self, at: int) -> NumberSpec:
        shift, scale, fill = (each and each[at : at + 1] for each in (self.shift, self.scale, self.fill))
        return self.spec._replace(columns=self.columns[at : at + 1], shift=shift, scale=scale, fill=fill)


@dataclass(frozen=True)
class Codes:
    """The codes of a `CodeSpec`, shaped like `Numbers`."""

    columns: list[str]
    vector: bool
    coders: list[Vocabulary | int]
    is_label: bool | None = None
    length: int | None = None
    keep_last: bool | None = None

    dtype, shape = "int64", None

    @property
    def spec(self) -> CodeSpec:
        return CodeSpec(self.columns, self.coders, bool(self.is_label))

    def column_spec(self, at: int) -> CodeSpec:
        return self.spec._replace(columns=self.columns[at : at + 1], coders=self.coders[at : at + 1])

    @property
    def vocabularies(self) -> dict[str, Vocabulary]:
        """By column, but for those that are hashed."""
        pairs = zip(self.columns, self.coders, strict=True)
        return {name: coder for name, coder in pairs if isinstance(coder, Vocabulary)}

    @property
    def cardinalities(self) -> list[int]:
        return [(not self.is_label) + (each if isinstance(each, int) else len(each.words)) for each in self.coders]

    @cached_property
    def words_like_missing(self) -> dict[str, list[str]]:
        """By column, the words of its vocabulary that other readers of CSV take for missing values."""
        found = {
            name: each.words.filter(from_numpy(among(each.words, MISSING_MARKERS[1:]))).to_pylist()
            for name, each in self.vocabularies.items()
            if column_type(each.words.type).family == "text"
        }
        return {name: words for name, words in found.items() if words}


@dataclass(frozen=True)
class Dates:
    """The parts of a `DateSpec`."""

    column: str
    parts: list[str]
    cyclic: bool
    vector: bool

    shape = None

    @property
    def columns(self) -> list[str]:
        return [self.column]

    @property
    def spec(self) -> DateSpec:
        return DateSpec(self.columns, self.parts, self.cyclic)

    @property
    def dtype(self) -> str:
        return self.spec.dtype


Entry = Plain | Numbers | Codes | Dates
WindowPart = slice | int  # the rows of each window that an entry takes


def list_specs(entry: Numbers | Codes, schema: pa.Schema) -> list[ListSpec]:
    """Return a spec for each column of an entry that has lists or vectors, or nothing for any other entry.

    Their results lie side by side in a batch. Only the one spec of a `Ragged` has no length.
    """
    kinds = [column_type(schema.field(name).type) for name in entry.columns]
    specs = []
    for at, kind in enumerate(kinds if any(isinstance(kind, ListType) for kind in kinds) else ()):
        if not isinstance(kind, ListType):
            specs.append(ListSpec(entry.column_spec(at), 1))
        else:
            specs.append(
                ListSpec(entry.column_spec(at), entry.length or kind.length, bool(entry.keep_last), kind.length)
            )
    return specs
