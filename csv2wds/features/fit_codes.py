"""Fits a `Categorical` or a `Label`: finds each column's vocabulary."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import arrays
from csv2wds.errors import Error, UsageError, escape, format_names, type_flag, unknown_column, warn
from csv2wds.features.dataset_stats import DatasetStats
from csv2wds.features.entries import Codes
from csv2wds.features.specs import Categorical
from csv2wds.kernels.samples import Vocabulary
from csv2wds.types import ColumnType, storable_type


def fit_categorical(
    key: str, feature: Categorical, names: list[str], vector: bool, data: DatasetStats, stats: DatasetStats
) -> Codes:
    for argument in ("hash_buckets", "vocabulary"):
        by_column = getattr(feature, argument)
        if isinstance(by_column, Mapping) and (unknown := [name for name in by_column if name not in names]):
            raise unknown_column(unknown[0], names, f"columns[{key!r}], {argument}")
    coders = [_coder(key, feature, name, data, stats) for name in names]
    codes = Codes(names, vector, coders, None, feature.length, feature.keep == "last" or None)
    if empty := [name for name, vocabulary in codes.vocabularies.items() if not len(vocabulary.words)]:
        cause, advice = (
            (f"no value occurs {feature.min_count:,} times", "Lower min_count, or use hash_buckets.")
            if feature.min_count > 1
            else ("the statistics hold no value", "Check the dataset, or stats_from.")
        )
        warn(f"Every code of {format_names(empty)} will be 0, since {cause}. {advice}")
    return codes


def is_fitted_by_counts(feature: Categorical, name: str) -> bool:
    return _for_column(feature.hash_buckets, name) is None and _for_column(feature.vocabulary, name) is None


def fit_label(key: str, name: str, data: DatasetStats, stats: DatasetStats) -> Codes:
    kind, subject = data.column_type(name), f"columns[{key!r}]: column '{escape(name)}'"
    if not kind.scalar.has_counts and kind.scalar.family != "bool":
        raise Error(
            f"{subject} is {kind}, and classes are text, integers or booleans. For a target of regression use Numeric, "
            f"or else convert again with {type_flag(name, 'int64')}."
        )
    if data.has_gaps(name, exact=True):
        raise Error(
            f"{subject} has missing labels. Convert with --drop-missing, leave them out with filter(), or use "
            "Categorical to give them code 0."
        )
    stats.arrow_type(name, "stats_from")  # Raises if there is no such column.
    words = stats.vocabulary(name)
    for values in data.stored_values(name) if stats is not data else ():
        known = pc.is_in(values.cast(pa.string()), value_set=words.cast(pa.string()))
        if len(unseen := values.filter(pc.invert(known))):
            raise Error(
                f"{subject} has labels that stats_from lacks: {format_names(unseen.cast(pa.string()).to_pylist(), 5)}. "
                "Leave those rows out, or use Categorical to give them code 0."
            )
    return Codes([name], True, [Vocabulary(words)], is_label=True)


def _for_column(argument: Any, name: str) -> Any:
    return argument.get(name) if isinstance(argument, Mapping) else argument


def _coder(key: str, feature: Categorical, name: str, data: DatasetStats, stats: DatasetStats) -> Vocabulary | int:
    kind, buckets, words = (
        data.column_type(name),
        _for_column(feature.hash_buckets, name),
        _for_column(feature.vocabulary, name),
    )
    if not kind.scalar.has_counts and not kind.scalar.has_moments:
        raise Error(
            f"columns[{key!r}]: column '{escape(name)}' is {kind}, which Categorical cannot give codes to. "
            "Give it an entry of its own."
        )
    if buckets and words is not None:
        raise UsageError(f"columns[{key!r}]: column '{escape(name)}' has both hash_buckets and a vocabulary. Give one.")
    if buckets:
        return int(buckets)
    if words is not None:
        return Vocabulary(_checked_words(words, kind.scalar, f"columns[{key!r}]: the vocabulary of '{escape(name)}'"))
    stats.arrow_type(name, "stats_from")  # Raises if there is no such column.
    return Vocabulary(stats.vocabulary(name, feature.min_count, feature.max_values))


def _checked_words(given: Any, kind: ColumnType, subject: str) -> pa.Array:
    if not kind.has_counts and kind.family != "bool":
        raise UsageError(f"{subject} is of no use, since the column is {kind}. Use hash_buckets, or Numeric.")
    try:
        words = given if isinstance(given, pa.Array | pa.ChunkedArray) else pa.array(given, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise UsageError(f"{subject} must be a list of values of one type ({escape(str(error), 100)}).") from None
    words = arrays.whole(words)
    if not len(words) or words.null_count:
        raise UsageError(f"{subject} is empty, or holds a missing value. Those get code 0, so leave it out.")
    own = storable_type(words.type)
    if own is None or own.family != kind.family or (cast := kind.cast(words)).null_count:
        raise UsageError(f"{subject} must hold values of {kind}, the column's type. It is {own or words.type}.")
    values, counts = pc.value_counts(cast).flatten()
    if len(values) < len(cast):
        repeated = values[int(arrays.numbers(counts).argmax())].as_py()
        raise UsageError(f"{subject} holds {format_names([str(repeated)])} more than once. Give each value once.")
    return cast
