"""Decoding the samples of a tar as Arrow tables. Only Parquet and JSON are read: nothing is ever unpickled."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from csv2wds.errors import Error, escape, format_names
from csv2wds.shards.samples import JSON, member_value
from csv2wds.storage import public_url


def decode(sample: Mapping[str, Any]) -> pa.Table:
    """Decode a sample of a stock webdataset pipeline.

    Args:
        sample: A dict of a sample's members, one of which is `parquet` or `json`.

    Returns:
        A table of a block's rows, or of the one row of a JSON member. JSON has no types for dates and times, so from
        the `rows` layout they come as ISO 8601 text.

    Example:
        >>> import csv2wds, webdataset as wds
        >>> tables = wds.WebDataset(csv2wds.Dataset("flights").pattern, shardshuffle=False).map(csv2wds.decode)
        >>> sum(len(table) for table in tables) == len(csv2wds.Dataset("flights"))
        True
    """
    if "parquet" not in sample:
        return rows_to_table([json_row(sample)])
    try:
        return pq.ParquetFile(pa.BufferReader(sample["parquet"])).read(use_threads=False)
    except (pa.ArrowException, OSError, TypeError) as error:
        raise Error(f"{_where(sample)} is not a Parquet file ({escape(str(error), 100)}). Check the shard.") from None


def json_row(sample: Mapping[str, Any]) -> dict[str, Any]:
    """Return the row in a sample's JSON member."""
    if "json" not in sample:
        members = [name for name in sample if not name.startswith("__")]
        raise Error(
            f"{_where(sample)} has the members {format_names(members)}, but a row needs a .json or .parquet one."
        )
    try:
        row = json.loads(sample["json"]) if isinstance(sample["json"], bytes | str) else sample["json"]
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise Error(f"{_where(sample)} is not a JSON object, with a value for each column. Check the shard.")
    return row


def member_columns(sample: Mapping[str, Any], fields: Collection[str]) -> dict[str, str]:
    """Return the extension of each member but the JSON, by its column. A field of that name keeps it."""
    extensions = (name for name in sample if name != JSON and not name.startswith("__"))
    return {f".{extension}" if extension in fields else extension: extension for extension in extensions}


def typed_member(sample: Mapping[str, Any], extension: str) -> Any:
    """Return a `cls` as an int, or a `txt` as a str."""
    try:
        return member_value(extension, sample[extension])
    except ValueError as wanted:
        raise Error(
            f"{_where(sample)}: its .{extension} is not {wanted}, as those before it are. Leave it out with columns=, "
            f"or run `csv2wds index --bytes {extension}` on the tars."
        ) from None


def rows_to_table(rows: Sequence[dict[str, Any]], names: Sequence[str] | None = None) -> pa.Table:
    """Return these columns of the rows, or all, with the types that Arrow infers."""
    columns = {}
    for name in names or dict.fromkeys(name for row in rows for name in row):
        try:
            columns[name] = pa.array([row.get(name) for row in rows])
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise Error(
                f"Column '{escape(name)}' has values of no one type ({escape(str(error), 100)}). Leave it out with "
                "columns=."
            ) from None
    return pa.table(columns)


def _where(sample: Mapping[str, Any]) -> str:
    return escape(f"{public_url(str(sample.get('__url__', 'The shard')))}, sample {sample.get('__key__')}")
