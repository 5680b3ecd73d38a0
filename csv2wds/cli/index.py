"""`csv2wds index`."""

import time

import click

from csv2wds.cli.display import progress


@click.command()
@click.argument("tars", nargs=-1, required=True, metavar="TARS...")
@click.option("-o", "--output", "dest", metavar="DEST", help="A folder for the index. Default: that of the tars.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier index. The tars are never changed.")
@click.option(
    "--bytes",
    "as_bytes",
    multiple=True,
    type=click.Choice(["cls", "txt", "json"]),
    help="Load these members as bytes, as all others are. Repeatable.",
)
@click.option(
    "--threads", type=click.IntRange(min=1), metavar="N", help="Tars read at once. Default: all cores, or 16 if remote."
)
@click.option("-q", "--quiet", is_flag=True, help="No progress and no summary. Notices are still shown.")
def index(
    tars: tuple[str, ...],
    dest: str | None,
    overwrite: bool,
    as_bytes: tuple[str, ...],
    threads: int | None,
    quiet: bool,
) -> None:
    """Make a dataset of WebDataset tars, and leave them as they are.

    TARS are uncompressed tars: files, folders, globs or brace patterns, as paths or URLs. They are read once.
    """
    from csv2wds.cli.reports import summary
    from csv2wds.conversion.indexing.run import index_tars

    began = time.monotonic()
    with progress(quiet) as show:
        url, manifest = index_tars(
            tars, dest, overwrite=overwrite, as_bytes=as_bytes, threads=threads, on_progress=show
        )
    if not quiet:
        click.echo(f"Indexed in {time.monotonic() - began:.1f} s.\n{summary([url], [manifest], [], 0)}")
