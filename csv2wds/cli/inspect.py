"""The commands that read a dataset: `info`, `head`, `export`, `verify` and `plan`.

Each imports what it needs when it runs, so that `--help` answers at once.
"""

import functools
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from csv2wds.cli.convert import split_names
from csv2wds.cli.display import progress
from csv2wds.errors import Error, UsageError, counted, escape

if TYPE_CHECKING:
    from csv2wds.dataset.views import View

_POSITIVE = click.IntRange(min=1)
_where = click.option(
    "--where", multiple=True, metavar="CONDITION", help="Only the rows that meet it, as for convert. Repeatable."
)


def _open(url: str, where: Sequence[str]) -> "View":
    from csv2wds.dataset.narrowing import filtered
    from csv2wds.dataset.views import Rows
    from csv2wds.shards.stored import StoredDataset

    view = Rows.of(StoredDataset.open(url))
    if where:
        view = filtered(view, where, "--where")
        view.require_samples()
    return view


@click.command()
@click.argument("url")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs to read.")
def info(url: str, as_json: bool) -> None:
    """Show a dataset's rows, columns, statistics and shards."""
    from csv2wds.cli.reports import info_json, info_text
    from csv2wds.dataset.dataset import Dataset

    dataset = Dataset(url)
    click.echo(json.dumps(info_json(dataset), indent=2) if as_json else info_text(dataset))


@click.command()
@click.argument("url")
@click.option(
    "-n", "--rows", type=click.IntRange(min=0), default=10, metavar="N", help="The number of rows. Default: 10."
)
@click.option(
    "--columns", multiple=True, callback=split_names, metavar="A,B,...", help="Default: as many as suit the terminal."
)
@_where
def head(url: str, rows: int, columns: list[str] | None, where: Sequence[str]) -> None:
    """Show a dataset's first rows."""
    from csv2wds.cli.tables import first_rows
    from csv2wds.dataset.dataset import stored, wrap

    dataset = wrap(_open(url, where))
    columns = columns and stored(dataset).column_names(columns, "--columns")
    click.echo(first_rows(dataset.take(range(min(rows, len(dataset))), columns), all_columns=bool(columns)))


@click.command()
@click.argument("url")
@click.option(
    "-o", "--output", metavar="FILE", help="A .csv, .parquet or .jsonl file. Default: CSV on standard output."
)
@click.option(
    "--for-spreadsheet", is_flag=True, help="Put ' before text that starts with = + - or @, so that it stays text."
)
@_where
def export(url: str, output: str | None, for_spreadsheet: bool, where: Sequence[str]) -> None:
    """Write a dataset's rows as CSV, Parquet or JSON Lines."""
    from csv2wds.dataset.export import export_csv, export_json_lines, export_parquet
    from csv2wds.shards.commit import writable_store
    from csv2wds.storage import split_url

    write_csv = functools.partial(export_csv, for_spreadsheet=for_spreadsheet)
    if output in (None, "-"):
        write_csv(_open(url, where), sys.stdout.buffer.write)
        return
    folder, name = split_url(output or "")
    formats: dict[str, Callable[..., None]] = {
        "csv": write_csv,
        "parquet": export_parquet,
        "jsonl": export_json_lines,
        "ndjson": export_json_lines,
    }
    write_format = formats.get(name.rpartition(".")[2].lower())
    if write_format is None:
        raise UsageError(f"-o {escape(name)}: the extension must be .csv, .parquet or .jsonl, which sets the format.")
    if for_spreadsheet and write_format is not write_csv:
        raise UsageError("--for-spreadsheet applies to CSV only.")
    view = _open(url, where)
    with writable_store(folder, None).create(name, replace=True) as write:
        write_format(view, write)


@click.command()
@click.argument("url")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
def verify(url: str, quiet: bool) -> None:
    """Check every shard, block and count, and list all that is wrong."""
    from csv2wds.cli.reports import contents
    from csv2wds.dataset.verify import verify as find_faults
    from csv2wds.shards.options import TARS
    from csv2wds.shards.stored import StoredDataset

    stored = StoredDataset.open(url)
    total = sum(shard.bytes for shard in stored.manifest.shards)
    with progress(quiet) as show:
        faults = list(find_faults(stored, lambda done, rows: show("verifying", done, total, rows)))
    for fault in faults:
        click.echo(escape(fault))
    if faults:
        again = "run `csv2wds index --overwrite`" if stored.manifest.layout == TARS else "convert again"
        click.echo(
            f"error: {stored.store.url} has {counted(len(faults), 'fault')}. Restore these files, or {again}.",
            err=True,
        )
        sys.exit(1)
    click.echo(f"{stored.store.url} is sound: {contents(stored.manifest)}")


@click.command()
@click.argument("url")
@click.option("--ranks", type=_POSITIVE, default=1, metavar="W", help="Processes that share the data. Default: 1.")
@click.option("--batch-size", type=_POSITIVE, metavar="B", help="Rows in a batch on each rank.")
@click.option("--global-batch-size", type=_POSITIVE, metavar="G", help="Rows in a step, over all ranks.")
@click.option("--drop-last", is_flag=True, help="Full batches only, by dropping rows.")
@click.option("--pad-last", is_flag=True, help="Full batches only, by repeating rows.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
@_where
def plan(url: str, ranks: int, as_json: bool, where: Sequence[str], **options: Any) -> None:
    """Show the real batch size, and the steps and rows of each rank."""
    from csv2wds.cli.reports import plan_text
    from csv2wds.plan.batching import Batching, EpochReport, StepDistributor
    from csv2wds.shards.stored import open_manifest

    batching = Batching(**options)
    distributor = StepDistributor(ranks, 1, batching.per_rank(ranks), batching.tail)
    report = EpochReport.of(len(_open(url, where)) if where else open_manifest(url)[1].rows, distributor)
    if not report.steps_per_rank:
        raise Error(
            f"--drop-last leaves no step: a global batch is more than the {report.rows:,} rows. Use a smaller one."
        )
    click.echo(json.dumps(asdict(report)) if as_json else plan_text(report))
