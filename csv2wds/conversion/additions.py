"""Which sources an append adds. None may give its rows a second time, under its own name or another."""

import functools
import logging
import os
from collections.abc import Sequence

from csv2wds.errors import Error
from csv2wds.ingest.filenames import unpacked
from csv2wds.shards.manifest import SourceRecord
from csv2wds.storage import is_remote

log = logging.getLogger("csv2wds")

FRAMES = "<DataFrame>"
_NAMELESS = (FRAMES, "-")


def new_sources(sources: Sequence[SourceRecord], listed: Sequence[SourceRecord]) -> list[int]:
    """The places of the sources that a manifest does not list, or that gave it no row and have changed since."""
    known = {(record.url, record.size, record.version) for record in listed if record.version}
    given = _Given([record for record in listed if record.rows or record.left_out])
    places = []
    for place, source in enumerate(sources):
        if source.url in _NAMELESS:
            places.append(place)
        elif (source.url, source.size, source.version) not in known:
            given.refuse_if_changed(source)
            given.refuse_if_renamed(source)
            places.append(place)
    return places


class _Given:
    """The sources whose rows a dataset holds."""

    def __init__(self, records: Sequence[SourceRecord]) -> None:
        self._by_url = {record.url: record for record in records}
        self._inode = functools.cache(_inode)
        self._by_plain_url = {unpacked(record.url): record for record in records}
        # On a disk, a file's version is its modification time, which moving, linking and gzip all keep.
        self._alike: dict[tuple[object, object], list[SourceRecord]] = {}
        for record in records:
            for mark in _marks(record):
                self._alike.setdefault(mark, []).append(record)

    def refuse_if_changed(self, source: SourceRecord) -> None:
        if old := self._by_url.get(source.url):
            change = f"has changed since (its size, from {old.size} to {source.size} bytes)"
            if source.version is None:
                change = "has no date or ETag to show that it is the same"
            elif old.size == source.size:
                change = "has changed since (its modification time or ETag)"
            raise Error(
                f"{source.url} is in the dataset already, but {change}. --append only adds new files: move this one "
                "out of the folder or pattern that you convert, or convert everything again with --overwrite."
            )

    def refuse_if_renamed(self, source: SourceRecord) -> None:
        if old := self._by_plain_url.get(unpacked(source.url)):
            raise _twice(source, old, "give it another name")
        for old in (each for mark in _marks(source) for each in self._alike.get(mark, ())):
            if old.size != source.size and os.path.basename(old.url) == os.path.basename(source.url):
                continue
            if is_remote(old.url) or is_remote(source.url):
                log.warning("%s looks like %s, which is in the dataset. It is added all the same.", source.url, old.url)
                return
            if self._inode(old.url) in (None, self._inode(source.url)):
                raise _twice(source, old, "give it a new modification time with `touch`")


def _marks(source: SourceRecord) -> list[tuple[object, object]]:
    """A file that is renamed keeps its size, and one that is packed or unpacked keeps the rest of its name."""
    name = os.path.basename(unpacked(source.url))
    return [(source.version, source.size), (source.version, name)] if source.version else []


def _inode(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _twice(source: SourceRecord, old: SourceRecord, advice: str) -> Error:
    return Error(
        f"{source.url} looks like {old.url}, which is in the dataset already, so its rows would be there twice. "
        f"Move it out of the folder or pattern that you convert or, if its rows are new, {advice}."
    )
