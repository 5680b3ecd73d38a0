"""`Numeric`, `Categorical` and the like: how a user asks for columns to be turned into a model's inputs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, Literal

from csv2wds.errors import UsageError, one_of, true_or_false, whole_number
from csv2wds.kernels.samples import DATE_PARTS
from csv2wds.types.lists import MOST_ITEMS
from csv2wds.types.scalars import EXACT_IN_FLOAT64

FLOAT_TYPES = ("float16", "bfloat16", "float32", "float64")
INTEGER_TYPES = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32")

_ONE_LIST = "To name several columns, pass them as one list."


@dataclass(frozen=True)
class Numeric:
    """Loads columns as numbers. Use it as an entry of a loader's `columns`.

    Values are clipped, then put through `log1p`, then normalized. Booleans become 0 and 1, dates count days since 1970,
    and timestamps count microseconds. Means and standard deviations come from the dataset, or from the loader's
    `stats_from`. A column of vectors or lists has one of each, for all its items.

    Args:
        names: A list of columns or a pattern such as "pixel*", for a `[batch, columns]` matrix, or one name, for a
            vector. A column of vectors takes as many places as it has items. A column of lists gives a `Ragged`.
        normalize: Subtract each column's mean and divide by its standard deviation. A constant column becomes 0.
        fill: What stands in for a missing value: a number in the column's own units, or "mean". The default is NaN.
        dtype: float16, bfloat16, float32 (the default), float64, or an integer type for columns of whole numbers. It
            can be a type of torch or NumPy, or a name.
        clip: The least and the greatest value, as in `(0, 100)`. Either may be None.
        log: Take `log(1 + value)`.
        exclude: Names or patterns to leave out of `names`.
        shape: The shape of each row, as in `(1, 28, 28)`.
        length: Cut each list to this many items, and pad it with 0 on the right.
        keep: Whether `length` keeps the "first" or the "last" items.
        rows: For windows: the slice of each that this entry takes, or the number of one row, which needs no axis.

    Example:
        >>> import csv2wds
        >>> inputs = csv2wds.Numeric(["dep_delay", "distance"], normalize=True, fill="mean")
        >>> loader = csv2wds.Loader("flights", 256, columns={"x": inputs, "y": csv2wds.Numeric("air_time", fill=0)})
        >>> batch = next(iter(loader))
        >>> batch["x"].shape, batch["y"].shape
        (torch.Size([256, 2]), torch.Size([256]))
    """

    names: str | Iterable[str]
    normalize: bool = False
    fill: float | Literal["mean"] | None = None
    dtype: Any = None
    _: KW_ONLY
    clip: tuple[float | None, float | None] | None = None
    log: bool = False
    exclude: str | Iterable[str] | None = None
    shape: Sequence[int] | None = None
    length: int | None = None
    keep: Literal["first", "last"] = "first"
    rows: slice | int | None = None

    def __post_init__(self) -> None:
        _check_columns(self)
        try:
            _store(self, "normalize", true_or_false("Numeric: normalize", self.normalize))
        except UsageError as error:  # The likely mistake is Numeric("a", "b").
            raise UsageError(f"{error} {_ONE_LIST}") from None
        if self.fill not in (None, "mean") and not (isinstance(self.fill, Real) and math.isfinite(self.fill)):
            raise UsageError(f"Numeric: fill must be a finite number or 'mean', not {self.fill!r}.")
        name = getattr(self.dtype, "__name__", None) or str(self.dtype or "float32").removeprefix("torch.")
        name = {"float": "float64", "int": "int64"}.get(name, name)
        one_of("Numeric: dtype", name, FLOAT_TYPES + INTEGER_TYPES)
        _store(self, "dtype", name)
        _store(self, "log", true_or_false("Numeric: log", self.log))
        if self.shape is not None:
            sizes = self.shape if isinstance(self.shape, Sequence) else [self.shape]
            _store(self, "shape", tuple(whole_number("Numeric: each size in shape", n, 1) for n in sizes))
        limits = [] if self.clip is None else _clip_limits(self.clip)
        if name in INTEGER_TYPES and (self.normalize or self.log or self.fill == "mean"):
            raise UsageError(f"Numeric: normalize, log and fill='mean' give fractions, which {name} cannot hold.")
        if name in INTEGER_TYPES and any(
            each % 1 or abs(each) > EXACT_IN_FLOAT64 for each in [float(self.fill or 0), *limits]
        ):
            raise UsageError(f"Numeric: with {name}, fill and clip must be whole numbers, up to 2**53.")


@dataclass(frozen=True)
class Categorical:
    """Loads columns as int64 codes, such as `nn.Embedding` takes. Use it as an entry of a loader's `columns`.

    The values of a text, integer or boolean column get the codes from 1, in sorted order. Code 0 stands for a missing
    value, and for one that has no code. The values come from the dataset, or from the loader's `stats_from`. A column
    with more of them than its statistics hold is scanned once, for up to 25 million.

    Args:
        names: A list of columns or a pattern such as "id_*", for a `[batch, columns]` matrix, or one name, for a
            vector. A column of lists gives a `Ragged`.
        min_count: Values that occur fewer times than this get code 0.
        hash_buckets: Hash the values to the codes from 1 to this number instead. That needs no statistics, and works
            for any type. A dict gives the number by column, and the columns that it leaves out are not hashed.
        max_values: Only so many of each column's commonest values get a code.
        vocabulary: Your own values, which get the codes from 1 in the order given. A dict gives them by column.
        exclude: Names or patterns to leave out of `names`.
        length: Cut each list to this many items, and pad it with 0 on the right.
        keep: Whether `length` keeps the "first" or the "last" items.
        rows: For windows: the slice of each that this entry takes, or the number of one row, which needs no axis.

    Example:
        >>> import csv2wds
        >>> airport, plane = csv2wds.Categorical("origin"), csv2wds.Categorical("tailnum", hash_buckets=100)
        >>> loader = csv2wds.Loader("flights", 256, columns={"airport": airport, "plane": plane})
        >>> loader.encoding.cardinalities("airport"), loader.encoding.cardinalities("plane")
        ([4], [101])
    """

    names: str | Iterable[str]
    min_count: int = 1
    hash_buckets: int | Mapping[str, int] | None = None
    _: KW_ONLY
    max_values: int | None = None
    vocabulary: Iterable[Any] | Mapping[str, Iterable[Any]] | None = None
    exclude: str | Iterable[str] | None = None
    length: int | None = None
    keep: Literal["first", "last"] = "first"
    rows: slice | int | None = None

    def __post_init__(self) -> None:
        _check_columns(self)
        try:
            _store(self, "min_count", whole_number("Categorical: min_count", self.min_count, 1))
        except UsageError as error:  # The likely mistake is Categorical("a", "b").
            raise UsageError(f"{error} {_ONE_LIST}" if isinstance(self.min_count, str) else str(error)) from None
        if self.max_values is not None:
            _store(self, "max_values", whole_number("Categorical: max_values", self.max_values, 1))
        if isinstance(buckets := self.hash_buckets, Mapping):
            checked = {name: whole_number(f"Categorical: hash_buckets[{name!r}]", buckets[name], 1) for name in buckets}
            _store(self, "hash_buckets", checked)
        elif buckets is not None:
            _store(self, "hash_buckets", whole_number("Categorical: hash_buckets", buckets, 1))
        for words in self.vocabulary.values() if isinstance(self.vocabulary, Mapping) else [self.vocabulary]:
            if words is not None and (isinstance(words, str | set | frozenset) or not hasattr(words, "__len__")):
                raise UsageError("Categorical: a vocabulary is a list of values, in the order of their codes.")
        for_all = [
            name for name in ("hash_buckets", "vocabulary") if not isinstance(getattr(self, name), Mapping | None)
        ]
        counted = ["min_count"] * (self.min_count > 1) + ["max_values"] * (self.max_values is not None)
        if for_all and (others := counted + for_all[1:]):
            what = "hashed values are not counted" if for_all[0] == "hash_buckets" else "a vocabulary is taken as it is"
            raise UsageError(f"Categorical: {what}. Give {others[0]} or {for_all[0]}, not both.")


@dataclass(frozen=True)
class Label:
    """Loads a column of classes as int64 codes from 0, in sorted order, such as `cross_entropy` takes.

    A missing label is an error, and so is one that the dataset, or the loader's `stats_from`, does not have.

    Args:
        name: A column of text, integers or booleans. A column of lists gives a `Ragged`.
        rows: For windows: the part of each that this entry takes, as for `Numeric`.

    Example:
        >>> import csv2wds
        >>> encoding = csv2wds.Loader("flights", 256, columns={"y": csv2wds.Label("origin")}).encoding
        >>> encoding.cardinalities("y"), encoding.decode("y", [0, 2])
        ([3], {'origin': ['EWR', 'LGA']})
    """

    name: str
    _: KW_ONLY
    rows: slice | int | None = None

    def __post_init__(self) -> None:
        _check_one_name(self)


@dataclass(frozen=True)
class DateParts:
    """Loads parts of a date or timestamp, in the column's own time zone. Use it as an entry of a loader's `columns`.

    Args:
        name: The column.
        parts: A list, for a `[batch, parts]` matrix of int64, or one part, for a vector. They are "year", "quarter",
            "month", "week" (ISO), "day" and "dayofyear", which count from 1, and "weekday" (from Monday), "hour",
            "minute" and "second", which count from 0. A missing date gives -1.
        cyclic: Give the sine and the cosine of each part as float32, so that hour 23 lies next to hour 0. A missing
            date gives two zeros.
        rows: For windows: the part of each that this entry takes, as for `Numeric`.

    Example:
        >>> import csv2wds
        >>> when = csv2wds.DateParts("time_hour", ["hour", "weekday"], cyclic=True)
        >>> next(iter(csv2wds.Loader("flights", 256, columns={"when": when})))["when"].shape
        torch.Size([256, 4])
    """

    name: str
    parts: str | Sequence[str]
    cyclic: bool = False
    _: KW_ONLY
    rows: slice | int | None = None

    def __post_init__(self) -> None:
        _check_one_name(self)
        if not isinstance(self.parts, Sequence) or not self.parts:
            raise UsageError(
                f"DateParts needs a part or a list of them, as in ['hour', 'weekday'], not {self.parts!r}."
            )
        for part in (parts := [self.parts] if isinstance(self.parts, str) else self.parts):
            one_of("DateParts: each part", part, DATE_PARTS)
        _store(self, "cyclic", true_or_false("DateParts: cyclic", self.cyclic))
        if self.cyclic and "year" in parts:
            raise UsageError("DateParts: years have no cycle. Give 'year' an entry of its own, without cyclic.")


@dataclass(frozen=True)
class Text:
    """Loads a column of text as a list of `str`, with no None for a tokenizer to trip on.

    Args:
        name: The column.
        fill: What stands in for a missing value, which is what an empty cell of CSV is. None keeps it missing.
        rows: For windows: the part of each that this entry takes, as for `Numeric`.

    Example:
        >>> import csv2wds
        >>> encoding = csv2wds.Loader("flights", 256, columns={"to": csv2wds.Text("dest")}).encoding
        >>> encoding({"dest": ["IAH", None]})
        {'to': ['IAH', '']}
    """

    name: str
    fill: str | None = ""
    _: KW_ONLY
    rows: slice | int | None = None

    def __post_init__(self) -> None:
        _check_one_name(self)
        if not isinstance(self.fill, str | None):
            raise UsageError(f"Text: fill must be a str, not {self.fill!r}.")


Feature = Numeric | Categorical | Label | DateParts | Text


def checked_part(title: str, rows: Any) -> slice | int:
    """Return the argument `rows` in Python's own integers."""
    ends = [rows.start, rows.stop, rows.step] if isinstance(rows, slice) else [rows]
    are_whole = all(isinstance(end, Integral | None) and not isinstance(end, bool) for end in ends)
    if rows is None or not are_whole or (isinstance(rows, slice) and rows.step is not None and rows.step < 1):
        raise UsageError(f"{title}: rows must be a forward slice, such as slice(0, 24), or one number, not {rows!r}.")
    return slice(*(end if end is None else int(end) for end in ends)) if isinstance(rows, slice) else int(rows)


def _store(feature: Feature, name: str, checked: object) -> None:
    """Replace an argument with its checked form. An encoding could not be saved with NumPy's numbers in it."""
    object.__setattr__(feature, name, checked)


def _check_rows(feature: Feature) -> None:
    if feature.rows is not None:
        _store(feature, "rows", checked_part(type(feature).__name__, feature.rows))


def _check_one_name(feature: Label | DateParts | Text) -> None:
    _check_rows(feature)
    if not isinstance(feature.name, str):
        raise UsageError(f"{type(feature).__name__} needs the name of one column, not {feature.name!r}.")


def _check_columns(feature: Numeric | Categorical) -> None:
    """Check the arguments that the two share, and store each iterable of names as a tuple."""
    title, exclude = type(feature).__name__, feature.exclude
    _check_rows(feature)
    one_of(f"{title}: keep", feature.keep, ("first", "last"))
    if feature.length is not None:
        _store(feature, "length", length := whole_number(f"{title}: length", feature.length, 1))
        if length > MOST_ITEMS:
            raise UsageError(f"{title}: length must be at most {MOST_ITEMS:,}, not {length:,}.")
    elif feature.keep != "first":
        raise UsageError(f"{title}: keep says which items length= keeps. Give a length too.")
    if exclude is not None:
        left_out = tuple(exclude) if isinstance(exclude, Iterable) and not isinstance(exclude, str) else (exclude,)
        if not all(isinstance(name, str) for name in left_out):
            raise UsageError(f"{title}: exclude takes names or patterns, not {exclude!r}.")
        _store(feature, "exclude", left_out)
    if isinstance(feature.names, str):
        return
    names = tuple(feature.names) if isinstance(feature.names, Iterable) else ()
    if not names or isinstance(feature.names, set | frozenset):  # A set's order differs from rank to rank.
        raise UsageError(f"{title} needs a column's name or a list of them, not {feature.names!r}.")
    if any(isinstance(name, Feature) for name in names):
        raise UsageError("A list of columns holds names only. Give each Numeric or Categorical an entry of its own.")
    _store(feature, "names", names)


def _clip_limits(clip: Any) -> list[float]:
    """Check `clip`, and return those of its limits that are given and finite."""
    is_pair = isinstance(clip, Sequence) and len(clip) == 2 and all(isinstance(each, Real | None) for each in clip)
    limits = [float(each) for each in clip if each is not None] if is_pair else []
    if not limits or not limits[0] <= limits[-1] or clip[0] == math.inf or clip[1] == -math.inf:
        raise UsageError(f"Numeric: clip must be a least and a greatest value, as in (0, None), not {clip!r}.")
    return list(filter(math.isfinite, limits))
