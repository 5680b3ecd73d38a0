"""`csv2wds convert`."""

import csv
import re
import time
from typing import Any

import click

from csv2wds.cli.display import progress


def split_names(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> list[str] | None:
    """Comma-separated names, quoted as in CSV if they hold a comma. One between braces is part of a pattern."""
    protected = (re.sub(r"\{[^{}]*\}", lambda braces: braces[0].replace(",", "\0"), text) for text in given)
    rows = (row for text in protected for row in csv.reader([text], skipinitialspace=True))
    return [name.strip().replace("\0", ",") for row in rows for name in row] or None


def _types(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    types = {}
    for text in given:
        # The type comes last and may hold an equals sign of its own, as in timestamp[us, tz=UTC].
        found = re.fullmatch(r"(?s)(.*)=([^=\[\]]*(?:\[[^\[\]]*\])*)", text)
        column, kind = found.groups() if found else ("", "")
        if not column or not kind:
            raise click.BadParameter(f"{text!r} must be COLUMN=TYPE, as in zip=string.")
        types[column] = kind
    return types or None


def _pairs(_context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    pairs: dict[str, str] = {}
    for name, _, column in (text.partition("=") for text in given):
        if not name or not column or name in pairs:
            example = "image=path" if option.name == "files" else "cls=label"
            raise click.BadParameter(f"write {option.metavar}, as in {example}, with each name once.")
        pairs[name] = column
    return pairs or None


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option("-o", "--output", "dest", metavar="DEST", help="A folder, or a prefix on s3://, gs:// or az://.")
@click.option("--overwrite", is_flag=True, help="Replace the dataset at DEST.")
@click.option("--append", is_flag=True, help="Add the sources that the dataset at DEST does not list yet.")
@click.option("--dry-run", is_flag=True, help="Show the files, dialect, types and first rows, and write nothing.")
@click.option(
    "--layout", type=click.Choice(["blocks", "rows"]), help="Parquet blocks (default), or a .json member per row."
)
@click.option("--shard-size", metavar="SIZE", help="The most bytes in a shard. Default: 128MiB.")
@click.option("--shard-rows", type=int, metavar="N", help="Exactly so many rows in each shard but the last.")
@click.option("--block-rows", type=int, metavar="N", help="Rows in a block. Default: about 2 MiB of values.")
@click.option(
    "--files",
    multiple=True,
    callback=_pairs,
    metavar="NAME=COL",
    help="Pack the file that each cell of COL names, as the column NAME, in the rows layout. Repeatable.",
)
@click.option("--files-root", metavar="URL", help="Where those paths start, and must stay. Default: the CSV's folder.")
@click.option(
    "--member",
    "members",
    multiple=True,
    callback=_pairs,
    metavar="EXT=COL",
    help="Also write COL as a member with this extension, as in cls=label. Repeatable.",
)
@click.option(
    "--delimiter", metavar="TEXT", help="Between cells, such as ';', '::', 'tab' or 'whitespace'. Default: detected."
)
@click.option("--encoding", metavar="NAME", help="Such as latin-1 or shift_jis. Default: detected.")
@click.option("--header/--no-header", default=None, help="Whether the first row names the columns. Default: detected.")
@click.option("--names", multiple=True, callback=split_names, metavar="A,B,...", help="Names for the columns.")
@click.option("--skip-rows", type=int, metavar="N", help="Lines to skip at the top of each file. Default: detected.")
@click.option("--quote", metavar="CHAR", help="The quote character, or 'none'.")
@click.option("--escape", metavar="CHAR", help="The character that escapes the next one, such as a backslash.")
@click.option("--comment", metavar="TEXT", help="Skip the lines that start with this, such as '#'.")
@click.option(
    "--columns",
    multiple=True,
    callback=split_names,
    metavar="A,B,...",
    help="Keep these columns only. Patterns such as 'x*' work too.",
)
@click.option("--exclude", multiple=True, callback=split_names, metavar="A,B,...", help="Leave these columns out.")
@click.option(
    "--type",
    "types",
    multiple=True,
    callback=_types,
    metavar="COL=TYPE",
    help="int8 to int64, uint8 to uint64, float32, float64, bool, string, bytes, date or timestamp; a list "
    "such as int64[]; or a vector such as float32[384]. COL may be a pattern. Repeatable.",
)
@click.option(
    "--list-separator", default="|", metavar="TEXT", help="Between the items of a list with no brackets. Default: |"
)
@click.option("--null", multiple=True, metavar="TEXT", help="A cell that means missing. Repeatable.")
@click.option("--trim", is_flag=True, help="Remove the spaces round text cells.")
@click.option("--keep-empty-text", is_flag=True, help='Store a cell written "" as empty text, not as missing.')
@click.option("--decimal", metavar="CHAR", help="The decimal mark. Default: detected.")
@click.option("--thousands", metavar="CHAR", help="The thousands separator. Default: detected.")
@click.option("--date-format", metavar="FORMAT", help="As for strptime, such as %d/%m/%Y.")
@click.option("--union-columns", is_flag=True, help="Where files differ in their columns, fill with missing values.")
@click.option(
    "--on-bad-rows",
    type=click.Choice(["error", "quarantine"]),
    default="error",
    help="Stop (default), or set them aside in a file.",
)
@click.option("--fill-short-rows", is_flag=True, help="Take the cells that a row lacks at its end as missing.")
@click.option("--keep-empty-rows", is_flag=True, help="Keep rows of separators only, as missing values.")
@click.option(
    "--where",
    multiple=True,
    metavar="'COL <= VALUE'",
    help="Keep the rows that meet this, or 'COL in (A, B)', 'COL not in (A, B)' or 'COL is not missing'. Repeatable.",
)
@click.option(
    "--drop-missing",
    multiple=True,
    callback=split_names,
    metavar="A,B,...",
    help="Leave out rows that lack any of these.",
)
@click.option("--shuffle", is_flag=True, help="Shuffle all rows, through a temporary file.")
@click.option(
    "--sort-by", multiple=True, callback=split_names, metavar="A,B,...", help="Sort all rows, through a temporary file."
)
@click.option("--seed", type=int, default=0, metavar="N", help="For --shuffle and --split. Default: 0.")
@click.option("--split", metavar="NAME=SHARE,...", help="Write DEST/NAME for each share, as in train=0.9,val=0.1.")
@click.option("--split-by", metavar="COL", help="Keep rows with the same value of COL in the same split.")
@click.option(
    "--engine", type=click.Choice(["local", "ray"]), default="local", help="This machine (default), or a Ray cluster."
)
@click.option("--ray-address", metavar="ADDRESS", help="The Ray cluster to use.")
@click.option("--threads", type=int, metavar="N", help="Default: all cores.")
@click.option("-q", "--quiet", is_flag=True, help="No progress and no summary. Notices are still shown.")
def convert(sources: tuple[str, ...], dest: str | None, dry_run: bool, quiet: bool, **options: Any) -> None:
    """Pack CSV rows into shards.

    A SOURCE is a file, a folder, a glob, a brace pattern, a URL such as s3://bucket/raw/, a dataset, or - for standard
    input. If a run is stopped, the same command finishes it.
    """
    if not dest and not dry_run:
        raise click.UsageError("Say where the shards go with -o DEST.")
    from csv2wds.cli.reports import dry_run_report, summary
    from csv2wds.conversion.options import ConvertOptions
    from csv2wds.conversion.run import preview, run

    options["null"] = list(options["null"]) or None
    checked = ConvertOptions(dest or "", **options)
    if dry_run:
        click.echo(dry_run_report(*preview(list(sources), checked)))
        return
    began = time.monotonic()
    with progress(quiet) as show:
        manifests, added = run(list(sources), checked, show)
    if not quiet:
        click.echo(summary(checked.urls, manifests, added, time.monotonic() - began))
