"""What the commands print. Whatever came from a file is escaped, and nothing here interprets markup."""

from itertools import islice
from typing import Any

import pyarrow as pa

from csv2wds.cli.example import example
from csv2wds.cli.tables import aligned, first_rows
from csv2wds.dataset.dataset import Dataset, stored
from csv2wds.dataset.display import CELL_CHARACTERS
from csv2wds.dataset.statistics import ColumnStats
from csv2wds.errors import counted, escape
from csv2wds.plan.batching import EpochReport
from csv2wds.records import to_json
from csv2wds.shards.manifest import Manifest, SourceRecord
from csv2wds.sizes import size_text
from csv2wds.types import ColumnType, column_type, column_types

_MOST_FILES = 20
_COMMONEST_VALUES = 3
_OF_LISTS = ("items", "missing_items", "max_length")
_BARS = "▁▂▃▄▅▆▇█"


def summary(urls: list[str], manifests: list[Manifest], sources: list[SourceRecord], seconds: float) -> str:
    first, lines = manifests[0], []
    if sources:
        lines.append(f"Read {counted(len(sources), 'source')} in {seconds:.1f} s. {_row_counts(sources)}")
    for url, manifest in zip(urls, manifests, strict=True):
        lines.append(f"{url}: {contents(manifest)}")
    return "\n".join([*lines, type_list(first.schema), "", "Load it with:", "", example(urls, manifests)])


def contents(manifest: Manifest) -> str:
    """Describe a dataset in a line. The size is that of all its files."""
    listed = sum(shard.bytes for shard in manifest.shards) + sum(file.bytes for file in manifest.side_files())
    shards, size = counted(len(manifest.shards), "shard"), size_text(listed + len(manifest.to_bytes()))
    return f"{counted(manifest.rows, 'row')}, {counted(len(manifest.columns), 'column')}, {shards}, {size}"


def dry_run_report(sources: list[tuple[str, str]], rows: pa.Table) -> str:
    if not sources:
        return "Nothing to append: the dataset already holds all these sources."
    files = aligned([(escape(name), how) for name, how in sources[:_MOST_FILES]], indent="  ")
    more = f"\n  and {len(sources) - _MOST_FILES:,} more" if len(sources) > _MOST_FILES else ""
    schema = rows.schema
    return (
        f"{counted(len(sources), 'source')}:\n{files}{more}\n\n"
        f"{counted(len(schema), 'column')}:\n{type_list(schema, len(schema))}\n\n"
        f"{first_rows(rows)}\n\nNothing was written."
    )


def _row_counts(sources: list[SourceRecord]) -> str:
    fields = {"written": "rows", "left out": "left_out", "quarantined": "quarantined", "empty": "empty"}
    counts = {outcome: sum(getattr(source, name) for source in sources) for outcome, name in fields.items()}
    parts = [f"{count:,} {outcome}" for outcome, count in counts.items() if count or outcome == "written"]
    return f"Of {counted(sum(counts.values()), 'row')}: {', '.join(parts)}."


def info_json(dataset: Dataset) -> dict[str, Any]:
    manifest = stored(dataset).manifest
    columns = []
    for column in manifest.columns:
        stats = dataset.stats[column.name]
        low, high = (value.isoformat() if hasattr(value, "isoformat") else value for value in (stats.min, stats.max))
        columns.append(
            {"name": column.name, "type": column.type, "missing": column.missing, "min": low, "max": high}
            | {"mean": stats.mean, "std": stats.std, "distinct": stats.distinct, "histogram": stats.histogram}
            | {name: value for name in _OF_LISTS if (value := getattr(stats, name)) is not None}
        )
    return {
        "url": dataset.url,
        "format_version": manifest.format_version,
        "fingerprint": manifest.fingerprint,
        "layout": manifest.layout,
        "shuffled": manifest.shuffled,
        "rows": manifest.rows,
        "quarantined": sum(file.rows for file in manifest.quarantine),
        "bytes": sum(shard.bytes for shard in manifest.shards),
        "blocks": manifest.index.rows,
        "columns": columns,
        "shards": to_json(manifest.shards),
        "pattern": dataset.pattern,
    }


def info_text(dataset: Dataset) -> str:
    """Return what `info` prints: a few lines about the dataset, and a table with a line for each column."""
    manifest = stored(dataset).manifest
    lines = [
        f"{dataset.url}: {contents(manifest)}",
        f"layout: {manifest.layout}{', shuffled' if manifest.shuffled else ''}",
        f"shards: {dataset.pattern}",
        *(f"quarantined: {file.rows:,} in {file.name}" for file in manifest.quarantine),
    ]
    table: list[tuple[str, ...]] = [("column", "type", "missing", "distinct", "min", "max", "mean", "std", "values")]
    for (name, stats), kind in zip(dataset.stats.items(), column_types(dataset.schema), strict=True):
        distinct = _format_value(stats.distinct) or ("many" if kind.scalar.has_counts else "")
        # The mean and spread of times count days or ticks, which tell a reader little.
        mean, std = (stats.mean, stats.std) if kind.scalar.is_numeric else (None, None)
        numbers = map(_format_value, (stats.min, stats.max, mean, std))
        distribution = _format_distribution(kind.scalar, stats, stats.items or manifest.rows)
        if kind.has_variable_size and stats.max_length:
            distribution += f" (up to {counted(stats.max_length, 'item')})"
        table.append((escape(name, 40), kind.name, f"{stats.missing:,}", distinct, *numbers, distribution))
    return "\n".join([*lines, "", aligned(table, right=range(2, 8))])


def _format_value(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"{value:,}" if type(value) is int else str(value)[:19]  # A timestamp is cut after its seconds.


def _format_distribution(kind: ColumnType, stats: ColumnStats, rows: int) -> str:
    """Show the share of true values, the commonest values, or a small histogram, whichever suits the column."""
    if kind.family == "bool":
        return "" if stats.mean is None else f"true {stats.mean:.0%}"
    if stats.distinct is not None and (not kind.has_moments or stats.distinct <= _COMMONEST_VALUES):
        commonest = islice((stats.values or {}).items(), _COMMONEST_VALUES)
        return ", ".join(f"{escape(str(value), 20)} {count / rows:.0%}" for value, count in commonest)
    # In a column of integers, the bins that start between two of them are always empty.
    counts = [count for start, _, count in stats.histogram if kind.limits is None or start.is_integer()]
    return "".join(_BARS[(count * len(_BARS) - 1) // max(counts)] if count else " " for count in counts)


def plan_text(report: EpochReport) -> str:
    fewest, most = min(report.rows_per_rank), max(report.rows_per_rank)
    table = [
        ("rows", f"{report.rows:,}"),
        ("ranks", f"{report.ranks:,}"),
        ("batch per rank", f"{report.batch_size:,}"),
        ("global batch", f"{report.global_batch_size:,}"),
        ("steps per rank", f"{report.steps_per_rank:,}"),
        ("rows per rank", f"{most:,}" if fewest == most else f"{fewest:,} or {most:,}"),
        ("smallest batch", f"{report.smallest_batch:,}"),
        ("rows dropped", f"{report.dropped:,}"),
        ("rows repeated", f"{report.repeated:,}"),
    ]
    terms = (
        ("+", report.unfilled, "unfilled in the last batches"),
        ("+", report.repeated, "repeated"),
        ("-", report.dropped, "dropped"),
    )
    return (
        f"{aligned(table)}\n\n{report.ranks:,} ranks x batch {report.batch_size:,} x {report.steps_per_rank:,} steps"
        f" = {report.global_batch_size * report.steps_per_rank:,} = {report.rows:,} rows"
        + "".join(f" {sign} {count:,} {what}" for sign, count, what in terms if count)
    )


def type_list(schema: pa.Schema, most: int = 50) -> str:
    """List the names and types of the first `most` columns."""
    rows = [(escape(field.name, CELL_CHARACTERS), column_type(field.type).name) for field in list(schema)[:most]]
    lines = aligned(rows, indent="  ")
    return lines if len(schema) <= most else f"{lines}\n  and {len(schema) - most:,} more"
