"""`csv2wds.convert`."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, Never, TypedDict, Unpack, overload

from csv2wds.conversion.options import ConvertOptions
from csv2wds.conversion.run import run
from csv2wds.dataset.dataset import Dataset
from csv2wds.errors import UsageError, format_names, true_or_false, warn
from csv2wds.shards.commit import checked_dest
from csv2wds.sizes import size_text

log = logging.getLogger("csv2wds")

_SECONDS_BETWEEN_LINES = 10.0


class _Keywords(TypedDict, total=False):
    """The keywords of `convert` but `split`, so that each overload need not repeat them."""

    overwrite: bool
    append: bool
    layout: str | None
    shard_size: int | str | None
    shard_rows: int | None
    block_rows: int | None
    files: Mapping[str, str] | None
    files_root: str | os.PathLike[str] | None
    members: Mapping[str, str] | None
    member: Mapping[str, str] | None
    delimiter: str | None
    encoding: str | None
    header: bool | None
    no_header: bool
    names: Sequence[str] | None
    skip_rows: int | None
    quote: str | None
    escape: str | None
    comment: str | None
    columns: Sequence[str] | None
    exclude: Sequence[str] | None
    list_separator: str
    types: Mapping[str, Any] | None
    type: Mapping[str, Any] | None
    null: str | Sequence[str] | None
    trim: bool
    keep_empty_text: bool
    decimal: str | None
    thousands: str | None
    date_format: str | None
    union_columns: bool
    on_bad_rows: str
    fill_short_rows: bool
    keep_empty_rows: bool
    where: str | Sequence[str] | None
    drop_missing: str | Sequence[str] | None
    shuffle: bool
    sort_by: str | Sequence[str] | None
    seed: int
    split_by: str | None
    engine: str
    ray_address: str | None
    threads: int | None
    quiet: bool
    storage_options: Mapping[str, Any] | None


@overload
def convert(
    source: Any, dest: str | os.PathLike[str], *, split: None = None, **options: Unpack[_Keywords]
) -> Dataset: ...


@overload
def convert(
    source: Any, dest: str | os.PathLike[str], *, split: str | Mapping[str, float], **options: Unpack[_Keywords]
) -> dict[str, Dataset]: ...


def convert(
    source: Any,
    dest: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    append: bool = False,
    layout: str | None = None,
    shard_size: int | str | None = None,
    shard_rows: int | None = None,
    block_rows: int | None = None,
    files: Mapping[str, str] | None = None,
    files_root: str | os.PathLike[str] | None = None,
    members: Mapping[str, str] | None = None,
    member: Mapping[str, str] | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    no_header: bool = False,
    names: Sequence[str] | None = None,
    skip_rows: int | None = None,
    quote: str | None = None,
    escape: str | None = None,
    comment: str | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    types: Mapping[str, Any] | None = None,
    type: Mapping[str, Any] | None = None,
    list_separator: str = "|",
    null: str | Sequence[str] | None = None,
    trim: bool = False,
    keep_empty_text: bool = False,
    decimal: str | None = None,
    thousands: str | None = None,
    date_format: str | None = None,
    union_columns: bool = False,
    on_bad_rows: str = "error",
    fill_short_rows: bool = False,
    keep_empty_rows: bool = False,
    where: str | Sequence[str] | None = None,
    drop_missing: str | Sequence[str] | None = None,
    shuffle: bool = False,
    sort_by: str | Sequence[str] | None = None,
    seed: int = 0,
    split: str | Mapping[str, float] | None = None,
    split_by: str | None = None,
    engine: str = "local",
    ray_address: str | None = None,
    threads: int | None = None,
    quiet: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    **unknown: Never,
) -> Dataset | dict[str, Dataset]:
    """Pack rows into WebDataset shards, and open the result. If a run is stopped, the same call finishes it.

    The keywords are the flags of `csv2wds convert`. Whatever is None is detected, or takes its default. Notices are
    warnings of the `csv2wds` logger.

    Example:
        >>> import csv2wds
        >>> summer = csv2wds.convert("data/", "summer", columns=["month", "hour"], where=["month >= 6", "month <= 8"])
        >>> summer.stats["month"].min
        6
        >>> sorted(csv2wds.convert("data/", "splits", split="train=0.9,val=0.1", types={"hour": "int8"}))
        ['train', 'val']

    Args:
        source: A file, folder, glob, brace pattern, URL or dataset, or a list of them. Or a DataFrame of pandas or
            Polars, any table with Arrow's stream interface, or an iterable of them.
        dest: A folder, or a prefix on `s3://`, `gs://` or `az://`.
        overwrite: Replace the dataset at `dest`.
        append: Add the sources that the dataset at `dest` does not list yet.
        layout: "blocks" of Parquet (the default), or "rows" for a `.json` member per row, as with `files`.
        shard_size: The most bytes in a shard, as a number or as text such as "500MB". The default is 128 MiB.
        shard_rows: Instead of a size: exactly so many rows in each shard but the last.
        block_rows: The rows in a block. The default is about 2 MiB of values.
        files: Pack the file that each cell of a column names, as a new column of bytes, as in `{"image": "path"}`.
        files_root: The folder or URL that those paths start from, and may not leave. The default is the source's own.
        members: Also write columns as members with these extensions, for other readers, as in `{"cls": "label"}`.
        member: The same as `members`.
        delimiter: The characters between cells, "tab", or "whitespace" for any run of spaces and tabs.
        encoding: Such as "latin-1" or "shift_jis".
        header: Whether the first row names the columns.
        no_header: The same as `header=False`.
        names: Names for the columns, in place of the header's.
        skip_rows: The lines to skip at the top of each file.
        quote: The quote character, or "none".
        escape: The character that escapes the next one, such as a backslash.
        comment: Skip the lines that start with this, such as "#".
        columns: Keep these columns only. Here and below, a name may be a pattern, such as "pixel*" or "x{0..9}".
        exclude: Leave these columns out.
        types: Types by column, as in `{"zip": "string", "x*": "float32", "tags": "string[]"}`. Types of NumPy and
            Arrow work too.
        type: The same as `types`.
        list_separator: What stands between the items of a list that has no brackets.
        null: Cells that mean a missing value, besides the usual ones.
        trim: Remove the spaces round text cells.
        keep_empty_text: Store a text cell that is written `""` as empty text. One with no quotes is still missing.
        decimal: The decimal mark, "." or ",".
        thousands: The thousands separator.
        date_format: As for `strptime`, such as "%d/%m/%Y".
        union_columns: Where files differ in their columns, fill the gaps with missing values.
        on_bad_rows: "error" to stop at the first bad row, or "quarantine" to set such rows aside in a file.
        fill_short_rows: Take the cells that a row lacks at its end as missing values.
        keep_empty_rows: Keep rows that hold nothing but separators, as missing values.
        where: Keep the rows that meet every condition, such as "month <= 10", "origin in (JFK, LGA)" or
            "delay is missing". A missing value meets no other.
        drop_missing: Leave out the rows that lack a value in any of these columns.
        shuffle: Shuffle all rows, through a temporary file.
        sort_by: Sort all rows by these columns, through a temporary file. Rows that tie keep their order.
        seed: For `shuffle` and `split`.
        split: Write a dataset `dest/name` for each share, as in `{"train": 0.9, "val": 0.1}` or "train=0.9,val=0.1".
        split_by: Keep rows with the same value of this column in the same split.
        engine: "local" for this machine's threads, or "ray" for a Ray cluster.
        ray_address: The cluster's address.
        threads: The default is all cores. The result does not depend on it.
        quiet: Do not log progress, which otherwise goes to the `csv2wds` logger at the INFO level.
        storage_options: Keys, endpoint and deadlines, for the sources and `dest`.

    Returns:
        The dataset or, with `split`, a dict of datasets by name.

    Raises:
        csv2wds.Error: The input or an option is wrong, or storage failed. Any dataset at `dest` is then unchanged.
    """
    keywords = {name: value for name, value in locals().items() if name in _Keywords.__annotations__}
    if unknown:
        raise UsageError(f"convert has no option {format_names(sorted(unknown))}. See help(csv2wds.convert).")
    dest = checked_dest(dest)
    keywords["no_header"] = False if true_or_false("no_header", no_header or False) else None
    for flag, name in (("type", "types"), ("member", "members"), ("no_header", "header")):
        if (value := keywords.pop(flag)) is not None:
            if keywords[name] not in (None, value):
                conflict = f"{flag} and {name} are the same option, and differ here"
                if flag == "member":  # 0.1.0 took both spellings of the other two, and such calls must still work.
                    raise UsageError(f"{conflict}. Give one of them.")
                warn(f"{conflict}, so {name} is ignored. Give one of them.")
            keywords[name] = value
    quiet = true_or_false("quiet", keywords.pop("quiet") or False)
    options = ConvertOptions(dest, split=split, **keywords)
    run(source, options, (lambda *_: None) if quiet else _ProgressLog())
    datasets = [Dataset(url, storage_options) for url in options.urls]
    return {name: datasets[at] for at, (name, _) in enumerate(options.recipe.split)} or datasets[0]


class _ProgressLog:
    def __init__(self) -> None:
        self._due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def __call__(self, stage: str, bytes_done: int, _bytes_total: int | None, rows: int) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_BETWEEN_LINES
            log.info("%s: %s, %s rows", stage, size_text(bytes_done), f"{rows:,}")
