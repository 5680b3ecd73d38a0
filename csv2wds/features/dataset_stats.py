"""`DatasetStats`: what is known about the columns before any row is loaded, for fitting features."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import arrays
from csv2wds.dataset.statistics import ViewStatistics
from csv2wds.dataset.views import Rows
from csv2wds.errors import Error, escape, type_flag, unknown_column
from csv2wds.features.scans import Moments, scan_counts, scan_moments
from csv2wds.kernels.count import ValueCounts
from csv2wds.kernels.samples import NumberSpec
from csv2wds.stats.statistics import Column
from csv2wds.types import FLOAT64, INT64, ColumnType, ListType, column_type, storable_type
from csv2wds.types.scalars import EXACT_IN_FLOAT64

# In the first rows of tars with no manifest, the type of a column whose values have no one type.
NO_ONE_TYPE = pa.struct([("no one type", pa.null())])


class DatasetStats:
    """The types and statistics of one dataset, or of all sources of a mix together.

    For tars with no manifest, `views` is empty. All that is known then is what their first rows show.

    Means, scales and vocabularies are those of a view's own rows, which may take a scan. Gaps and ranges are those of
    the datasets under it, unless asked for as `exact`: that is free, and gives every fold the same dtypes.
    """

    def __init__(self, views: Sequence[Rows] = (), first_rows: pa.Table | None = None) -> None:
        self.views, self.schemas = views, [view.schema for view in views]
        self.with_missing = {name for view in views for name in view.with_missing}
        self._own = list(map(ViewStatistics, views))
        manifests = [part.stored.manifest for view in views for part in view.parts]
        self._stored = [{column.name: column for column in manifest.columns} for manifest in manifests]
        if first_rows is not None:
            self.schemas = [first_rows.schema]
            self.with_missing = {name for name in first_rows.column_names if first_rows[name].null_count}
        self._lists = {field.name for schema in self.schemas for field in schema if field.type.num_fields}

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for schema in self.schemas for name in schema.names))

    def has_gaps(self, name: str, *, exact: bool = False) -> bool:
        """Whether a batch needs a stand-in for a missing value of this column. A missing list is just an empty one."""
        if exact and not self.has_gaps(name):
            return False
        has_missing = name in self.with_missing
        if exact and self.views:
            has_missing = any(column.missing for column in self._columns(name, exact))
        if name in self._lists and isinstance(kind := self.column_type(name), ListType):
            return bool(kind.length and has_missing) or any(each.missing_items for each in self._columns(name, exact))
        return has_missing

    def arrow_type(self, name: str, argument: str = "columns") -> pa.DataType:
        """Return a column's Arrow type. Where sources have different types of number, it is int64 or float64.

        `argument` is the user's argument that named the column, for the error if there is no such column.
        """
        for source, schema in enumerate(self.schemas):
            if not isinstance(name, str) or schema.get_field_index(name) < 0:
                where = f"{argument}, in {self.views[source].name}" if len(self.schemas) > 1 else argument
                raise unknown_column(name, schema.names, where)
        arrow_types = {schema.field(name).type for schema in self.schemas}
        if len(arrow_types) == 1:
            return arrow_types.pop()
        types, detail = list(map(column_type, arrow_types)), ""
        if all(kind.family == "number" for kind in types):
            common = INT64 if all(kind.limits for kind in types) else FLOAT64
            least, most = common.limits or (-EXACT_IN_FLOAT64, EXACT_IN_FLOAT64)
            ends = [end for column in self._columns(name, False) for end in (column.min, column.max)]
            if all(least <= end <= most for end in ends if isinstance(end, int)):
                return common.arrow
            detail = f", with integers that {common} cannot hold exactly"
        raise Error(
            f"Column '{escape(name)}' is {' in one source and '.join(sorted(kind.name for kind in types))} in another"
            f"{detail}. Pass {type_flag(name, 'string')} to convert them with the same type, or leave the column out."
        )

    def column_type(self, name: str, argument: str = "columns") -> ColumnType:
        """Return a column's type. Tars with no manifest can hold types that we lack, and those are an error."""
        arrow = self.arrow_type(name, argument)
        if (found := storable_type(arrow)) is None:
            held = "values of no one type" if arrow == NO_ONE_TYPE else arrow
            raise Error(f"Column '{escape(name)}' holds {held}, which cannot be loaded. Leave it out with columns=.")
        return found

    def value_range(self, name: str, *, exact: bool = False) -> tuple[float, float]:
        """Return the least and the greatest value, in the units of a batch, or zeros if they are not known."""
        ends = [end for column in self._columns(name, exact) for end in (column.min, column.max) if end is not None]
        low, high, unit = min(ends, default=0), max(ends, default=0), self.column_type(name).scalar.tensor_unit
        return (low, high) if unit == 1 else (low / unit, high / unit)  # Dividing by 1 would round large integers.

    def magnitude(self, name: str) -> float:
        """Return the greatest absolute value, in the units of a batch."""
        return max(map(abs, self.value_range(name)))

    def means_and_scales(self, spec: NumberSpec) -> tuple[list[float], list[float]]:
        """Return each column's mean and standard deviation after the spec's clip and log. A scale of 0 becomes 1."""
        self._require_statistics(spec.columns[0])
        if spec.log or spec.clip != (-math.inf, math.inf):
            by_column = list(zip(*(scan_moments(each, spec) for each in self.views), strict=True))
            units = [1] * len(by_column)
        else:
            sizes = list(map(len, self.views))
            by_column = [tuple(map(_stored_moments, self._columns(name, True), sizes)) for name in spec.columns]
            units = [self.column_type(name).scalar.tensor_unit for name in spec.columns]
        pairs = list(zip(map(Moments.pooled, by_column), units, strict=True))
        scales = [math.sqrt(each.squares / max(1, each.size - 1)) / unit or 1.0 for each, unit in pairs]
        return [each.mean / unit for each, unit in pairs], scales

    def vocabulary(self, name: str, min_count: int = 1, max_values: int | None = None) -> pa.Array:
        """Return the values that occur at least `min_count` times, in the order of their codes.

        Those of the first conversion come first, sorted. Each append, and each further source, then adds the values
        that reach `min_count` with its rows. So a value never changes its code, unless the column has to be scanned.
        `max_values` keeps the commonest of these, and of equally common ones the first.
        """
        kind = self.column_type(name).scalar
        if kind.family == "bool":
            return pa.array([False, True])
        self._require_statistics(name)
        if not kind.has_counts:
            raise Error(
                f"Column '{escape(name)}' is {kind}, so it has no vocabulary. Use Categorical(..., hash_buckets=N)."
            )
        total, *later = (
            ValueCounts(values.cast(kind.arrow), counts)
            for view, own in zip(self.views, self._own, strict=True)
            for values, counts in own.history.get(name) or [scan_counts(view, name)]
        )
        vocabulary = _frequent(total, min_count)
        for generation in later:
            frequent = _frequent(total := ValueCounts.merge([total, generation]), min_count)
            new = frequent.filter(pc.invert(pc.is_in(frequent, value_set=vocabulary)))
            vocabulary = pa.concat_arrays([vocabulary, new.sort()])
        if max_values is None or len(vocabulary) <= max_values:
            return vocabulary
        places = arrays.numbers(pc.index_in(vocabulary, value_set=total.values)) if later else total.counts >= min_count
        return arrays.pick(vocabulary, np.sort(np.argsort(-total.counts[places], kind="stable")[:max_values]))

    def stored_values(self, name: str) -> list[pa.Array]:
        """Return those values of a column that its statistics hold."""
        return [counts.values for own in self._own for counts in own.history.get(name, ())]

    def _require_statistics(self, name: str) -> None:
        if not self.views:
            raise Error(
                f"Shards with no manifest have no statistics to encode '{escape(name)}' with. Pass stats_from=."
            )

    def _columns(self, name: str, exact: bool) -> list[Column]:
        """Return the column's statistics in each view, or else those that are stored in each dataset."""
        return [columns[name] for columns in ([own.columns for own in self._own] if exact else self._stored)]


def _stored_moments(column: Column, rows: int) -> Moments:
    size, std = column.finite(rows), column.std or 0.0
    return Moments(0, 0.0, 0.0) if column.mean is None else Moments(size, column.mean, (size - 1) * std * std)


def _frequent(counts: ValueCounts, min_count: int) -> pa.Array:
    """With no copy if all are, so that the processes that mapped a scan's file go on sharing it."""
    return counts.values if min_count == 1 else counts.values.filter(arrays.from_numpy(counts.counts >= min_count))
