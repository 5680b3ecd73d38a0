"""The scans that fitting needs: the values of a column that has too many to store, and moments after clip and log."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.dataset.scan_cache import cached
from csv2wds.dataset.views import Rows
from csv2wds.errors import Error, escape
from csv2wds.kernels.count import Limits, Tally, ValueCounts
from csv2wds.kernels.samples import NumberSpec, encode
from csv2wds.kernels.summarize import summarize
from csv2wds.types import column_type

LIMITS = Limits(25_000_000, 1 << 30)


class Moments(NamedTuple):
    """Of the finite values of some rows."""

    size: float
    mean: float
    squares: float  # the sum of those of the distances from the mean

    @classmethod
    def pooled(cls, parts: Sequence["Moments"]) -> "Moments":
        if not (parts := [part for part in parts if part.size]):
            return cls(0, 0.0, 0.0)
        size, origin = sum(part.size for part in parts), parts[0].mean
        overall = origin + sum(rows * (mean - origin) for rows, mean, _ in parts) / size
        return cls(size, overall, sum(own + rows * (mean - overall) * (mean - overall) for rows, mean, own in parts))


def scan_counts(view: Rows, name: str) -> ValueCounts:
    """Return the values of a column, or of its items, in sorted order and with their counts."""

    def count() -> pa.Table:
        tally = Tally(pa.schema([view.schema.field(name)]), LIMITS)
        with closing(view.scan([name], lambda _, rows: summarize(pa.Table.from_batches([rows]), tally))) as blocks:
            is_within_limits = all(tally.wants(0) for _ in blocks)
        if not is_within_limits or (found := tally.totals()[0]) is None:
            raise Error(
                f"Column '{escape(name)}' has too many values for a vocabulary: over {LIMITS.values:,}, or over "
                f"{LIMITS.bytes >> 30} GiB of text. Use Categorical(..., hash_buckets=N), or pass a vocabulary."
            )
        values, counts = found.sorted()
        return pa.table({"values": values, "counts": arrays.from_numpy(counts)})

    values, counts = map(arrays.whole, cached([view.key, "counts", name], count, view.cache_dir).columns)
    return ValueCounts(values, arrays.numbers(counts))


def scan_moments(view: Rows, spec: NumberSpec) -> list[Moments]:
    """Return the moments of each column of a spec, or of its items, after its clip and log."""
    steps = NumberSpec([""], "float64", clip=spec.clip, log=spec.log)

    def of_column(column: pa.Array) -> Moments:
        values = encode([column_type(column.type).scalars(column)], steps)
        values = values[np.isfinite(values)]
        mean = float(values[0] + (values - values[0]).mean()) if len(values) else 0.0
        return Moments(len(values), mean, float(np.square(values - mean).sum()))

    def measure() -> pa.Table:
        names = list(dict.fromkeys(spec.columns))
        totals = dict.fromkeys(names, Moments(0, 0.0, 0.0))
        for block in view.scan(names, lambda _, rows: list(map(of_column, rows.columns))):
            totals = {name: Moments.pooled([totals[name], own]) for name, own in zip(names, block, strict=True)}
        fields = np.array([totals[name] for name in spec.columns], np.float64).T
        return pa.table(list(map(arrays.from_numpy, fields)), names=Moments._fields)

    table = cached([view.key, "moments", spec.columns, spec.clip, spec.log], measure, view.cache_dir)
    return [Moments(**row) for row in table.to_pylist()]
