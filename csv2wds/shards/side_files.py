"""The files beside the shards: the index, the value counts and the quarantined rows.

Each is named by its checksum, so a name never stands for two contents.
"""

from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from csv2wds.hashing import checksum
from csv2wds.shards.elsewhere import MARK, IndexAndTars
from csv2wds.shards.manifest import SIDE_FILE_NAME, Manifest, SideFile, damaged
from csv2wds.stats.counts import History, history_from_parquet
from csv2wds.storage import NotFound, Store
from csv2wds.storage.retry import retry_if_damaged
from csv2wds.types import column_type

_MOST_BYTES = 1 << 32


class MissingFile(NotFound):
    """A file that the manifest lists is not there."""


def missing_file(store: Store, name: str) -> MissingFile:
    if isinstance(store, IndexAndTars) and not SIDE_FILE_NAME.fullmatch(name):
        return MissingFile(f"{store.locate(name)} is missing. Check the folder after {MARK}, which must hold the tars.")
    return MissingFile(
        f"{store.locate(name)} is missing. If the dataset was just replaced or appended to, open it again; "
        "if it was copied, copy all of its files."
    )


def side_file(kind: str, rows: int, data: bytes) -> tuple[SideFile, bytes]:
    """Return the manifest's entry for a Parquet file of the kind "index" or "values", with the file's content."""
    return SideFile(f"{kind}-{checksum(data):016x}.parquet", rows, len(data)), data


def read_side_file(store: Store, file: SideFile) -> bytes:
    """Return the content of the index or the values file, checked against the checksum in its name."""

    def read_and_check(failures: int) -> bytes:
        if failures:
            store.forget(file.name)
        try:
            # Asking for a range also finds out whether the server sends them, before many blocks are asked for at once.
            data = store.read(file.name, 0, min(file.bytes, _MOST_BYTES) + 1)
        except NotFound:
            raise missing_file(store, file.name) from None
        if len(data) != file.bytes or f"-{checksum(data):016x}." not in file.name:
            raise damaged(store.locate(file.name), "it does not match its checksum")
        return data

    return retry_if_damaged(read_and_check)


def read_history(store: Store, manifest: Manifest) -> History:
    """Read the values file, which holds the value counts of the counted columns."""
    if manifest.values is None:
        return {}
    counted = [column.name for column in manifest.columns if column.distinct is not None]
    try:
        types = {name: column_type(manifest.schema.field(name).type).scalar.arrow for name in counted}
        data = read_side_file(store, manifest.values)
        if pq.read_metadata(pa.BufferReader(data)).num_rows != manifest.values.rows:
            raise ValueError("its size is not that of the manifest")
        return history_from_parquet(data, types)
    except (pa.ArrowException, OSError, KeyError, ValueError, AttributeError, TypeError) as error:
        raise damaged(store.locate(manifest.values.name), str(error)) from None


def quarantine_file(rows: int, content: BinaryIO) -> SideFile:
    """Return the manifest's entry for a file of quarantined rows. This reads `content` to its end."""
    digest, size = xxhash.xxh3_64(), 0
    while data := content.read(1 << 20):
        digest.update(data)
        size += len(data)
    return SideFile(f"quarantine-{digest.hexdigest()}.jsonl", rows, size)


def check_quarantine(store: Store, file: SideFile) -> None:
    """Raise `Damaged` unless a file of quarantined rows matches the checksum in its name."""

    def read_and_check(_: int) -> None:
        with store.open(file.name) as content:
            if quarantine_file(file.rows, content) != file:
                raise damaged(store.locate(file.name), "it does not match its checksum")

    retry_if_damaged(read_and_check)
