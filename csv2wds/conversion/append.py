"""The rules of `--append`: which options must stay the same, and which sources are new.

No source may give its rows a second time, under its own name or another.
"""

import functools
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from csv2wds.conversion.options import Recipe, quote_split_flags
from csv2wds.errors import Error, UsageError, shell_word
from csv2wds.ingest.filenames import unpacked
from csv2wds.shards.commit import Destination
from csv2wds.shards.manifest import Manifest, SourceRecord

log = logging.getLogger("csv2wds")

# What a manifest records in place of a URL for sources that have no name. They are always added.
FRAMES, STREAM = "<DataFrame>", "-"


def common_base(destinations: Sequence[Destination], recipe: Recipe) -> Manifest | None:
    """Return the manifest of the dataset that grows, if there is one, after checking that the splits are the same."""
    first, base = destinations[0], destinations[0].base
    for other in destinations[1:]:  # Splits grow together, so they must have grown together so far.
        if (base and base.sources) != (other.base and other.base.sources):
            raise Error(
                f"{first.store.url} and {other.store.url} were not made from the same sources. "
                "Pass the --split that made them, or convert everything again with --overwrite."
            )
    if base and base.split != recipe.split_flags:
        flags = quote_split_flags(base.split or "no --split")
        raise Error(
            f"{first.store.url} was made with `{flags}`. An append needs just the same, "
            "in the same order and with the same DEST, or a row or key could land in two splits."
        )
    return base


def for_append(recipe: Recipe, base: Manifest, *, layout_given: bool) -> Recipe:
    """Return the recipe with the dataset's own layout and members, after checking that the user asked for no others."""
    members = tuple((base.members or {}).items())
    for flag, given, stored in (
        ("--files", dict(recipe.files), base.files or {}),
        ("--member", dict(recipe.shards.members or members), dict(members)),
    ):
        if list(given.items()) != list(stored.items()):
            flags = " ".join(f"{flag} {shell_word(f'{name}={column}')}" for name, column in stored.items())
            raise Error(f"The dataset was made with `{flags or f'no {flag}'}`, and an append needs just the same.")
    if layout_given and recipe.shards.layout != base.layout:
        raise UsageError(f"The dataset has the {base.layout} layout, which --append cannot change. Leave out --layout.")
    return replace(recipe, shards=replace(recipe.shards, layout=base.layout, members=members))


def new_sources(sources: Sequence[SourceRecord], listed: Sequence[SourceRecord]) -> list[int]:
    """Return the numbers of the sources that a manifest does not list, or that gave it no row and have changed."""
    known = {(record.url, record.size, record.version) for record in listed if record.version}
    stored = [record for record in listed if record.rows or record.left_out]
    by_url = {record.url: record for record in stored}
    by_unpacked_url = {unpacked(record.url): record for record in stored}
    by_likeness = defaultdict(list)
    for record in stored:
        for likeness in _likenesses(record):
            by_likeness[likeness].append(record)
    numbers, inode = [], functools.cache(_inode)
    for number, source in enumerate(sources):
        if source.url not in (FRAMES, STREAM):
            if (source.url, source.size, source.version) in known:
                continue
            if old := by_url.get(source.url):
                raise _changed(source, old)
            if old := by_unpacked_url.get(unpacked(source.url)):
                raise _duplicate(source, old, "give it another name")
            _refuse_if_moved(source, (old for each in _likenesses(source) for old in by_likeness[each]), inode)
        numbers.append(number)
    return numbers


def _changed(source: SourceRecord, old: SourceRecord) -> Error:
    change = f"has changed since (its size, from {old.size} to {source.size} bytes)"
    if source.version is None:
        change = "has no date or ETag to show that it is the same"
    elif old.size == source.size:
        change = "has changed since (its modification time or ETag)"
    return Error(
        f"{source.url} is in the dataset already, but {change}. --append only adds new files: move this one "
        "out of the folder or pattern that you convert, or convert everything again with --overwrite."
    )


def _refuse_if_moved(source: SourceRecord, alike: Iterable[SourceRecord], inode: Callable[[str], object]) -> None:
    for old in alike:
        if old.size != source.size and os.path.basename(old.url) == os.path.basename(source.url):
            continue
        # Only paths have inodes, which tell a moved or linked file from another that looks the same.
        if not (os.path.isabs(old.url) and os.path.isabs(source.url)):
            log.warning("%s looks like %s, which is in the dataset. It is added all the same.", source.url, old.url)
            return
        if inode(old.url) in (None, inode(source.url)):
            raise _duplicate(source, old, "give it a new modification time with `touch`")


def _likenesses(source: SourceRecord) -> list[tuple[object, object]]:
    """What a file keeps when it is renamed (its size), and when it is compressed (the rest of its name).

    On a disk, a file's version is its modification time, which moving, linking and gzip all keep.
    """
    name = os.path.basename(unpacked(source.url))
    return [(source.version, source.size), (source.version, name)] if source.version else []


def _inode(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def _duplicate(source: SourceRecord, old: SourceRecord, advice: str) -> Error:
    return Error(
        f"{source.url} looks like {old.url}, which is in the dataset already, so its rows would be there twice. "
        f"Move it out of the folder or pattern that you convert or, if its rows are new, {advice}."
    )
