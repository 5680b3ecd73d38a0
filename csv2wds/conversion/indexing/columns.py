"""The columns of indexed tars, with their types and statistics, from one look at each sample.

A JSON field's type is known only once all tars are read. So statistics are kept for each type that some run of samples
gave it, and merged at the end into those of the one type that holds all values.
"""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from csv2wds.errors import Error, escape, format_names
from csv2wds.kernels.count import ValueCounts
from csv2wds.kernels.summarize import Summary
from csv2wds.shards.manifest import schema_of
from csv2wds.shards.samples import (
    JSON,
    KEY,
    TYPED_MEMBERS,
    BadSample,
    column_of_field,
    json_column,
    json_type,
)
from csv2wds.stats.counts import History, column_limits
from csv2wds.stats.statistics import Column, Statistics, Totals
from csv2wds.types import BYTES, FLOAT64, INT64, STRING, ColumnType, list_type
from csv2wds.types.scalars import EXACT_IN_FLOAT64

log = logging.getLogger("csv2wds")

MOST_COLUMNS = 2000
_MANY_ALIKE = 20
_SAMPLES_AT_ONCE, _BYTES_AT_ONCE = 8192, 64 << 20
_TOO_MANY = (
    f"the samples have over {MOST_COLUMNS:,} different extensions and JSON fields, and each would be a column. "
    "For fields, pass --bytes json. A key ends at the first dot of a file's name, so it cannot hold one."
)


class Origin(NamedTuple):
    """Where a column's values are in a sample."""

    name: str  # an extension, or the key of a field
    is_field: bool


# For each column, and each type that its values have had. None stands for values that only JSON's own text holds.
ColumnTotals = dict[Origin, dict[ColumnType | None, Totals]]


class Survey:
    """Gathers the statistics of samples, or of other surveys."""

    def __init__(self) -> None:
        self._statistics: dict[Origin, dict[ColumnType | None, Statistics]] = {}
        self._values: dict[tuple[str, bool], list[Any]] = {}  # those that are present, and not yet in the statistics
        self._samples = self._bytes = 0

    def add(self, members: Mapping[str, Any], size: int) -> None:
        """Add a sample of `size` bytes. A member of bytes has the value None."""
        for extension, value in members.items():
            if extension == JSON and value is not None:
                for key, of_field in value.items():
                    values = self._values.setdefault((key, True), [])
                    if of_field is not None:
                        values.append(of_field)
            else:
                self._values.setdefault((extension, False), []).append(value)
        self._samples, self._bytes = self._samples + 1, self._bytes + size
        if self._samples == _SAMPLES_AT_ONCE or self._bytes > _BYTES_AT_ONCE or len(self._values) > MOST_COLUMNS:
            self._summarize()

    def add_totals(self, totals: ColumnTotals) -> None:
        for origin, by_type in totals.items():
            self._of_column(origin)
            for kind, each in by_type.items():
                self._of_type(origin, kind).add_totals(each)

    def totals(self) -> ColumnTotals:
        self._summarize()
        return {
            origin: {kind: statistics.totals() for kind, statistics in by_type.items()}
            for origin, by_type in self._statistics.items()
        }

    def finish(self, rows: int) -> tuple[list[Column], History]:
        """Return what the manifest and the values file store."""
        totals = self.totals()
        extensions = {origin.name for origin in totals if not origin.is_field}
        columns, as_text = [], []
        history: dict[str, Sequence[ValueCounts]] = {}
        for origin, by_type in sorted(totals.items(), key=lambda column: column[0] == (KEY, False)):
            name = column_of_field(origin.name, extensions) if origin.is_field else origin.name
            if (kind := _common_type(by_type)) is None:
                columns.append(Column(name, STRING.name, rows - sum(each.summary.rows for each in by_type.values())))
                as_text.append(name)
                continue
            column, counts = _merged(name, kind, by_type, rows)
            columns.append(column)
            history.update(counts)
        if len(columns) < 2 or len({column.name for column in columns}) < len(columns):
            raise Error("The samples' JSON has no fields, or one that is named like a member. Pass --bytes json.")
        _notice_dotted_names(extensions)
        if as_text:
            log.warning(
                "The values of %s are nested, or of no one type. They are loaded as text, which is JSON for all but "
                "strings.",
                format_names(as_text),
            )
        limits = column_limits(schema_of(columns))
        history = {name: counts for name, counts in history.items() if limits.allow(counts[0])}
        return [each if each.name in history else replace(each, distinct=None) for each in columns], history

    def _summarize(self) -> None:
        for key, values in self._values.items():
            self._of_column(origin := Origin(*key))
            if not values:
                continue
            if origin.is_field or origin.name == KEY:
                kind = json_type(values)
            else:
                kind = BYTES if values[0] is None else TYPED_MEMBERS[origin.name]
            statistics = self._of_type(origin, kind)
            if kind is None or kind is BYTES:
                statistics.add(Summary.blank(len(values), 1))
            else:
                statistics.add(statistics.summarize(pa.record_batch([json_column(values, kind)], ["values"])))
        self._values, self._samples, self._bytes = {}, 0, 0

    def _of_column(self, origin: Origin) -> dict[ColumnType | None, Statistics]:
        if origin not in self._statistics and len(self._statistics) == MOST_COLUMNS:
            raise BadSample(_TOO_MANY)
        return self._statistics.setdefault(origin, {})

    def _of_type(self, origin: Origin, kind: ColumnType | None) -> Statistics:
        if kind not in (by_type := self._of_column(origin)):
            by_type[kind] = Statistics(pa.schema([("values", (kind or BYTES).arrow)]))
        return by_type[kind]


def _notice_dotted_names(extensions: Collection[str]) -> None:
    """Files named `cat.1.jpg`, `cat.2.jpg` and so on are one sample to WebDataset, and seldom to their owner."""
    ending, count = Counter(name.rpartition(".")[2] for name in extensions).most_common(1)[0]
    if count >= _MANY_ALIKE:
        log.warning(
            "The samples have %d members that end in .%s, such as %s, and each is a column. A key ends at the first "
            "dot of a file's name. If each file is a sample, write the tars again with no other dot in the names.",
            count,
            escape(ending, 40),
            format_names(sorted(name for name in extensions if name.endswith(f".{ending}")), 3),
        )


def _common_type(by_type: Mapping[ColumnType | None, Totals]) -> ColumnType | None:
    kinds = [kind for kind in by_type if kind]
    if len(kinds) < len(by_type) or len({kind.family == "list" for kind in kinds}) > 1:
        return None
    are_lists = bool(kinds) and kinds[0].family == "list"
    scalars = {}
    for kind in kinds:
        items, missing_items, _ = by_type[kind].summary.items[0]
        if kind.scalar is not STRING or not are_lists or items > missing_items:  # Lists of nothing suit any type.
            scalars[kind.scalar] = by_type[kind].summary
    if scalars.keys() == {INT64, FLOAT64}:
        extremes = (INT64.limits[0] + extreme for extreme in scalars.pop(INT64).extremes[0].tolist())
        if max(map(abs, extremes)) > EXACT_IN_FLOAT64:
            return None
    scalar = None if len(scalars) > 1 else next(iter(scalars), STRING)
    return list_type(scalar) if are_lists else scalar


def _merged(
    name: str, kind: ColumnType, by_type: Mapping[ColumnType | None, Totals], rows: int
) -> tuple[Column, History]:
    statistics = Statistics(pa.schema([(name, kind.arrow)]))
    for each in by_type.values():
        statistics.add_totals(each)
        rows -= each.summary.rows
    absent = Summary.blank(rows, 1)
    absent.missing[0] = rows
    statistics.add(absent)
    (column,), history = statistics.finish()
    return column, history
