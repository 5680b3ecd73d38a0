"""Fits a loader's `columns` argument to a dataset's statistics, which gives the `Encoding` of its batches."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from csv2wds import patterns
from csv2wds.errors import Error, UsageError, escape, format_names, type_flag, warn
from csv2wds.features.casts import require_castable
from csv2wds.features.dataset_stats import DatasetStats
from csv2wds.features.encoding import Encoding, fitted_schema
from csv2wds.features.entries import Codes, Dates, Entry, Numbers, Plain
from csv2wds.features.fit_codes import fit_categorical, fit_label, is_fitted_by_counts
from csv2wds.features.fit_numbers import fit_numeric
from csv2wds.features.specs import Categorical, DateParts, Feature, Label, Numeric, Text
from csv2wds.features.warnings import warn_of_held_out_split, warn_of_missing_text, warn_of_nan_and_rounding
from csv2wds.types import DATE, INT64, ListType, column_type, list_type
from csv2wds.types.scalars import EXACT_IN_FLOAT64

Columns = Encoding | Mapping[str, str | Iterable[str] | Feature] | Iterable[str] | None


def fit(columns: Columns, data: DatasetStats, stats: DatasetStats | None, *, exact: bool) -> Encoding:
    """Decide the dtype of each entry of a batch, and its means, scales or vocabularies.

    Args:
        columns: The user's argument. An `Encoding` is only checked against the data.
        data: Describes the rows that will be loaded.
        stats: Describes `stats_from`, if the statistics come from another dataset.
        exact: Whether plain columns are delivered as stored, as in Arrow and pandas batches.
    """
    if isinstance(columns, Encoding):
        _check_fitted_types(fitted_schema(columns), data, "the Encoding")
        return columns
    asked, on_itself, stats = _as_mapping(columns, data), stats is None, stats or data
    entries = {key: _fit_entry(key, each, data, stats, exact) for key, each in asked.items()}
    implicit = [entries[key] for key, each in asked.items() if not isinstance(each, Feature)]
    implicit = [entry for entry in implicit if not (exact and isinstance(entry, Plain))]
    if isinstance(columns, Mapping):
        warn_of_nan_and_rounding(implicit, data)
    if columns is not None:
        warn_of_missing_text(implicit, data)
    if on_itself:
        warn_of_held_out_split([key for key in asked if _uses_statistics(asked[key], entries[key], data)], data)
    types = {name: data.arrow_type(name) for entry in entries.values() for name in entry.columns}
    for entry in entries.values():  # A column that is looked up in a vocabulary must have the vocabulary's type.
        for name, vocabulary in entry.vocabularies.items() if isinstance(entry, Codes) else ():
            own, of_words = column_type(types[name]), column_type(vocabulary.words.type)
            types[name] = ((list_type(of_words, own.length) or own) if isinstance(own, ListType) else of_words).arrow
    parts = {key: each.rows for key, each in asked.items() if isinstance(each, Feature) and each.rows is not None}
    _check_fitted_types(schema := pa.schema(types), data, "stats_from")
    return Encoding(entries, schema, parts)


def _check_fitted_types(schema: pa.Schema, data: DatasetStats, origin: str) -> None:
    """`arrow_type` refuses a column that is absent."""
    for field in schema:
        require_castable(data.arrow_type(field.name), field, origin)


def _as_mapping(columns: Any, data: DatasetStats) -> Mapping[str, Any]:
    """Turn every form of the `columns` argument into a dict of entries."""
    if columns is None:
        columns = data.names
    elif isinstance(columns, str):
        if columns.endswith(".json") and not any(columns in schema.names for schema in data.schemas):
            raise UsageError(f"For a saved encoding, pass columns=csv2wds.Encoding.load({columns!r}).")
        columns = [columns]
    if isinstance(columns, Iterable) and not isinstance(columns, Mapping | set | frozenset):
        names = list(columns)
        columns = None
        if all(isinstance(name, str) for name in names):
            columns = {name: name for name in patterns.expand(names, data.names, "columns")}
    if not isinstance(columns, Mapping) or not columns or not all(isinstance(name, str) for name in columns):
        raise UsageError(
            "columns must be a list of names, or a dict that names each entry of a batch, "
            "as in {'x': Numeric(['a', 'b']), 'y': 'label'}."
        )
    return columns


def _fit_entry(key: str, asked: Any, data: DatasetStats, stats: DatasetStats, exact: bool) -> Entry:
    match asked:
        case str() if not _is_pattern(asked, data):
            return Plain(asked, _plain_dtype(asked, data, stats, exact))
        case Text(name, fill):
            if (kind := data.column_type(name)).family != "text":
                raise Error(
                    f"columns[{key!r}]: column '{escape(name)}' is {kind}, not text. Name it without Text, or convert "
                    f"again with {type_flag(name, 'string')}."
                )
            return Plain(name, None, fill)
        case Label(name):
            return fit_label(key, name, data, stats)
        case DateParts():
            return _fit_dates(key, asked, data)
    feature = asked if isinstance(asked, Numeric | Categorical) else Numeric(asked)
    is_one = isinstance(feature.names, str) and not _is_pattern(feature.names, data)
    names = patterns.expand([feature.names] if isinstance(feature.names, str) else feature.names, data.names, "columns")
    if feature.exclude:
        names = patterns.without(names, feature.exclude, data.names, f"columns[{key!r}], exclude")
    _check_shape(key, feature, names, data)
    if isinstance(feature, Categorical):
        return fit_categorical(key, feature, names, is_one, data, stats)
    return fit_numeric(key, feature, names, is_one, data, stats)


def _is_pattern(name: str, data: DatasetStats) -> bool:
    return patterns.is_pattern(name) and all(schema.get_field_index(name) < 0 for schema in data.schemas)


def _check_shape(key: str, feature: Numeric | Categorical, names: list[str], data: DatasetStats) -> None:
    lists = {name: kind for name in names if isinstance(kind := data.column_type(name), ListType)}
    if feature.length and not lists:
        kind = data.column_type(names[0])
        flag = type_flag(names[0], "string[]")
        raise Error(
            f"columns[{key!r}]: length is for lists, but column '{escape(names[0])}' is {kind}. Leave it out, or "
            + (f"convert again with {flag} or the like." if kind.family == "text" else "pad groups in a transform.")
        )
    shape = feature.shape if isinstance(feature, Numeric) else None
    ragged = [name for name, kind in lists.items() if not (feature.length or kind.length)]
    if ragged and (len(names) > 1 or shape):
        raise Error(
            f"columns[{key!r}]: the lists in {format_names(ragged)} differ in length, so they fit no matrix. "
            "Pass length=, or give each an entry of its own."
        )
    width = sum(feature.length or lists[name].length or 0 if name in lists else 1 for name in names)
    if shape is not None and math.prod(shape) != width:
        raise Error(f"columns[{key!r}]: shape={shape} holds {math.prod(shape):,} numbers, but a row has {width:,}.")


def _fit_dates(key: str, feature: DateParts, data: DatasetStats) -> Dates:
    name, kind = feature.name, data.column_type(feature.name)
    parts = [feature.parts] if isinstance(feature.parts, str) else list(feature.parts)
    if kind.family != "temporal":
        raise Error(
            f"columns[{key!r}]: column '{escape(name)}' is {kind}, so it has no parts of a date. Convert again with "
            f"{type_flag(name, 'timestamp')}, and --date-format if it is not written as ISO 8601."
        )
    if kind == DATE and (of_clock := [part for part in parts if part in ("hour", "minute", "second")]):
        raise Error(f"columns[{key!r}]: column '{escape(name)}' holds dates with no time. Leave out {of_clock[0]!r}.")
    if name in data.with_missing and not feature.cyclic:
        warn(f"columns[{key!r}] will hold -1 where '{escape(name)}' is missing. For an nn.Embedding, add 1 to it.")
    return Dates(name, parts, feature.cyclic, isinstance(feature.parts, str) and not feature.cyclic)


def _plain_dtype(name: str, data: DatasetStats, stats: DatasetStats, exact: bool) -> str | None:
    """Choose the dtype of a column that is asked for by its name alone. None stands for a list of Python objects."""
    kind = data.column_type(name).scalar
    if kind.tensor_dtype is None or kind.limits is None:
        return kind.tensor_dtype
    # Integers need floats to hold NaN. Looking at `stats` too gives validation batches the dtype of training batches.
    has_missing = data.has_gaps(name) or stats.has_gaps(name)
    fits = data.magnitude(name) <= EXACT_IN_FLOAT64 if has_missing else data.value_range(name)[1] <= INT64.limits[1]
    if not exact and not fits:
        problem = (
            "has missing values, so it would load as float64, which would round its largest values"
            if has_missing
            else "has values that are too large for int64"
        )
        raise Error(
            f"Column '{escape(name)}' {problem}. Use output='arrow' for the exact values, "
            "leave it out with columns=, or accept rounding with Numeric(name, dtype='float64'). "
            "For identifiers, use Categorical(name)."
        )
    return "float64" if has_missing else kind.tensor_dtype


def _uses_statistics(asked: Any, entry: Entry, data: DatasetStats) -> bool:
    if isinstance(entry, Codes):  # A boolean's codes are always the same.
        counted = [name for name in entry.columns if entry.is_label or is_fitted_by_counts(asked, name)]
        return any(data.column_type(name).scalar.family != "bool" for name in counted)
    return isinstance(entry, Numbers) and isinstance(asked, Numeric) and (asked.normalize or asked.fill == "mean")
