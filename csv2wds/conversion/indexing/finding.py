"""Finds the tars that the user named, and the one folder that holds them all."""

import os
import re
from collections.abc import Iterator, Sequence

from csv2wds.errors import Error, UsageError, escape
from csv2wds.ingest.discovery import expand_braces, split_glob
from csv2wds.ingest.filenames import natural_key
from csv2wds.shards.manifest import is_inside
from csv2wds.storage import NotFound, Store, open_store, public_url, split_url
from csv2wds.storage.urls import WILDCARD

# Compressed ones are found too, so that they are refused and not passed over.
_TAR = re.compile(r"(?i)(^|/)[^./][^/]*\.(tar(\.(gz|bz2|xz|zst))?|tgz)$")


def find_tars(specs: Sequence[str]) -> tuple[Store, list[str]]:
    """Return the folder, and the name of each tar in it: in the order given, and in natural order within a glob."""
    if "" in specs or "-" in specs:
        raise UsageError("Name the tars by their paths or URLs: they are read in place, also when they are loaded.")
    found = list(dict.fromkeys(pair for spec in specs for name in expand_braces(spec) for pair in _tars_of(name)))
    # For each folder, where it has been raised to so far, and the way back down.
    ways = {folder: (_absolute(folder), "") for folder, _ in found}
    while len({top for top, _ in ways.values()}) > 1:
        folder = max(ways, key=lambda each: len(public_url(ways[each][0])))
        parent, name = split_url(ways[folder][0])
        if not name:
            raise UsageError(
                f"The tars in {public_url(folder)} are not under one folder with the others, or need another query. "
                "Index each place by itself, and load them together with csv2wds.Dataset([a, b])."
            )
        ways[folder] = parent, f"{name}/{ways[folder][1]}"
    store, names = open_store(ways[found[0][0]][0]), [ways[folder][1] + name for folder, name in found]
    for name in names:
        if not is_inside(name):
            raise Error(f"{escape(store.locate(name))}: a manifest cannot list this name. Rename the tar.")
    return store, list(dict.fromkeys(names))


def _absolute(folder: str) -> str:
    store = open_store(folder)
    return store.url if store.local_path("") else folder


def _tars_of(spec: str) -> Iterator[tuple[str, str]]:
    """Yield the folder and the name of a file, or of each tar in a folder or glob."""
    folder, name = split_url(spec)
    parent = open_store(folder)
    path = parent.local_path(name)
    is_file = os.path.isfile(path) if path else bool(_TAR.search(name)) and not WILDCARD.search(spec)
    if is_file or not parent.can_list:
        if not name or "*" in name:
            raise UsageError(f"{public_url(spec)}: this server cannot list. Name the tars, as in part-{{00..99}}.tar.")
        yield folder, name
        return
    if WILDCARD.search(spec) and not (path and os.path.isdir(path)):
        folder, pattern = split_glob(spec)
        entries = open_store(folder or ".").glob(pattern)
    else:
        folder, entries = spec, open_store(spec).list()
    if not (names := sorted((entry.name for entry in entries if _TAR.search(entry.name)), key=natural_key)):
        raise NotFound(f"{escape(public_url(spec))}: there is no such tar, and no folder of tars. Check the name.")
    yield from ((folder.rstrip("/") or folder or ".", name) for name in names)
