"""The hidden files in which an unfinished conversion records what it has written: a journal, and a note per shard.

They decide which files are deleted and which rows are skipped on a rerun. So each is sealed, which means that it ends
with its own checksum, and one that does not match counts as absent.
"""

import json
from dataclasses import dataclass, field
from typing import Self

from csv2wds.hashing import checksum
from csv2wds.records import from_json, to_json
from csv2wds.shards.manifest import COMPANION_NAMES, SIDE_FILE_NAME, shard_number
from csv2wds.storage.retry import retry_if_damaged
from csv2wds.storage.store import Damaged, NotFound, Store, WritableStore

NAME = ".csv2wds-journal"
NOTE_PREFIX = f"{NAME}-shard-"


@dataclass
class Journal:
    """Tells the files of an unfinished conversion from those that were in the folder before."""

    first_shard: int  # Every shard from this number on belongs to this conversion.
    base: str | None  # the checksum of the manifest that it appends to
    files: list[str] = field(default_factory=list)  # So do these, unless the manifest lists them.
    job: str | None = None  # a digest of its options and sources, once it is about to commit
    manifest: str | None = None  # the checksum of the manifest that is about to be written

    def write(self, store: WritableStore) -> None:
        put_sealed(store, NAME, json.dumps(to_json(self)).encode())

    @classmethod
    def read(cls, store: Store) -> Self | None:
        """Return the folder's journal, or None if it has none that is sound."""
        try:
            journal = from_json(cls, json.loads(read_sealed(store, NAME) or b""))
        except ValueError:
            return None
        # These files may get deleted, so only names that we could have written are accepted.
        journal.files = [
            name
            for name in journal.files
            if shard_number(name) is not None or SIDE_FILE_NAME.fullmatch(name) or name in COMPANION_NAMES
        ]
        return journal


def note_name(shard: str) -> str:
    return f"{NAME}-{shard}.note"


def put_sealed(store: WritableStore, name: str, content: bytes) -> None:
    """Write a file with its checksum as the last line."""
    store.put(name, b"%s\n%016x" % (content, checksum(content)))


def read_sealed(store: Store, name: str) -> bytes | None:
    """Return what `put_sealed` wrote, or None if the file is missing or damaged."""

    def read_and_check(_: int) -> bytes:
        content, _newline, seal = store.read(name).rpartition(b"\n")
        if seal != b"%016x" % checksum(content):
            raise Damaged(name)
        return content

    try:
        return retry_if_damaged(read_and_check)
    except (NotFound, Damaged):
        return None
