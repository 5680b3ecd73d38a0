"""Keys: the values in a view's `by` columns. A scan finds where each begins, and checks that it does once."""

import functools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from csv2wds import arrays
from csv2wds.arrays import Ints, Mask
from csv2wds.dataset.scan_cache import BlockNotes, Note
from csv2wds.dataset.views import Rows
from csv2wds.errors import Error, UsageError, escape, python_literal, shell_word
from csv2wds.hashing import Keys, hash_values, scramble
from csv2wds.shards.stored import StoredDataset
from csv2wds.types import column_type

Key = str | Sequence[str]

_KEY_FAMILIES = ("number", "bool", "temporal", "text")
_KEYS_IN_MEMORY = 1 << 20
_BUCKET_BITS = 8  # Each file then holds 64 MB for a billion keys.


def key_columns(stored: StoredDataset, by: Key | None, argument: str) -> list[str]:
    if by is None:
        return []
    if not isinstance(by, str | list | tuple) or not (by or isinstance(by, str)):
        raise UsageError(f"{argument} takes a column's name or a list of them, not {by!r}.")
    names = list(dict.fromkeys(stored.column_names(by, argument)))
    for name in names:
        if (kind := column_type(stored.manifest.schema.field(name).type)).family not in _KEY_FAMILIES:
            raise Error(f"{argument}: column '{escape(name)}' is {kind}. Choose one of numbers, text or dates.")
    return names


def describe_key(columns: Sequence[str], prefix: str = ", by=") -> str:
    return prefix + python_literal(columns[0] if len(columns) == 1 else list(columns)) if columns else ""


def hash_keys(rows: pa.RecordBatch, seed: int) -> Keys:
    """Hash the values in all columns of each row."""

    def of_column(column: pa.Array) -> Keys:
        if pa.types.is_floating(column.type):  # Adding 0 turns -0.0 into 0.0, which it equals.
            column = pc.add(column, pa.scalar(0, column.type))
        values, places = arrays.distinct(column)  # Keys repeat, and spelling a number as text is slow.
        return hash_values(values, seed)[places]

    return functools.reduce(lambda before, keys: scramble(before) + keys, map(of_column, rows.columns))


def describe_row_key(rows: Rows, columns: Sequence[str], row: int) -> str:
    values = rows.take(np.array([row]), columns).to_pylist()[0]
    return ", ".join(f"{escape(name)} = {escape(str(value), 60)}" for name, value in values.items())


class KeyRuns:
    """Where the rows of each key lie. Rows go by their number in `rows`. With no columns, all have the same key."""

    def __init__(self, rows: Rows, columns: Sequence[str]) -> None:
        self._rows, self._notes, edges = rows, None, rows.edges
        firsts, lasts = np.full(len(edges), edges[-1]), np.zeros(len(edges), np.int64)
        if columns:
            question, shape = [rows.key, "keys", list(columns)], (len(rows.counts), 3)
            self._notes = BlockNotes.cached(question, shape, functools.partial(_scan, rows, columns), rows.cache_dir)
            keys, first, last = self._notes.numbers.T
            firsts[:-1], lasts[1:] = np.where(keys, edges[:-1] + first, edges[-1]), np.where(keys, edges[:-1] + last, 0)
        # For each block: where the last key before it began, and where the first key after it begins.
        self.before: Ints = np.maximum.accumulate(lasts)[:-1]
        self.after: Ints = np.minimum.accumulate(firsts[::-1])[::-1][1:]

    def bounds(self, block: int) -> Ints:
        """Return the first row of each key that has a row in a block, and then the end of the last of them."""
        start, count = self._rows.edges.item(block), self._rows.counts.item(block)
        bits = self._notes.data(block) if self._notes else ()
        inside = np.flatnonzero(np.unpackbits(bits, count=count).view(bool)) + start if len(bits) else self.before[:0]
        before = self.before[block : block + (not len(inside) or inside.item(0) != start)]
        return np.concatenate([before, inside, self.after[block : block + 1]])


def _scan(rows: Rows, columns: Sequence[str], by_column: bool) -> Iterator[Note]:
    """Each block's note has the number of keys that begin in it, their first and last place, and a bit for each row."""

    def look(block: int, keys: pa.RecordBatch) -> tuple[int, Mask, Keys, pa.RecordBatch]:
        begins = np.append(True, _differ(keys[:-1], keys[1:]))
        hashes = hash_keys(arrays.take_rows(keys, np.flatnonzero(begins)), 0)
        return block, begins, hashes, arrays.take_rows(keys, np.array([0, len(keys) - 1]))

    last: Any = None
    with (
        tempfile.TemporaryDirectory(prefix="csv2wds-") as folder,
        closing(rows.scan(columns, look, by_column=by_column)) as blocks,
    ):
        seen = _SeenKeys(rows, columns, Path(folder))
        for block, begins, hashes, ends in blocks:
            if last is not None and not _differ(last, ends[:1])[0]:
                begins[0], hashes = False, hashes[1:]
            last, places = ends[1:], np.flatnonzero(begins)
            if len(places):
                seen.add(hashes, places + rows.edges[block])
                yield Note(block, [len(places), places[0], places[-1]], np.packbits(begins).tobytes())
        seen.finish()


def _differ(some: pa.RecordBatch, others: pa.RecordBatch) -> Mask:
    """Compare two tables row by row. Missing values equal each other."""
    found = np.zeros(len(some), bool)
    for one, other in zip(some.columns, others.columns, strict=True):
        found |= arrays.mask(pc.not_equal(one, other)) | (arrays.present(one) != arrays.present(other))
    return found


class _SeenKeys:
    """Raises if a key begins twice. Many keys go to files by their hash, so that memory stays bounded."""

    def __init__(self, rows: Rows, columns: Sequence[str], folder: Path) -> None:
        self._rows, self._columns, self._folder = rows, columns, folder
        self._held: list[Keys] = []  # pairs of a hash and a row
        self._count = 0

    def add(self, hashes: Keys, rows: Ints) -> None:
        self._held.append(np.column_stack([hashes, rows.view(np.uint64)]))
        self._count += len(rows)
        if self._count >= _KEYS_IN_MEMORY:
            self._spill()

    def finish(self) -> None:
        if any(self._folder.iterdir()):
            self._spill()
        self._checked(self._held)
        for path in self._folder.iterdir():
            self._checked([np.fromfile(path, np.uint64).reshape(-1, 2)])

    def _spill(self) -> None:
        pairs, self._held, self._count = self._checked(self._held), [], 0
        buckets = (pairs[:, 0] >> np.uint64(64 - _BUCKET_BITS)).astype(np.int64)
        for bucket, (start, stop) in enumerate(pairwise(np.searchsorted(buckets, np.arange((1 << _BUCKET_BITS) + 1)))):
            try:
                with (self._folder / str(bucket)).open("ab") as file:
                    file.write(pairs[start:stop].tobytes())
            except OSError as error:
                raise Error(f"{self._folder}: {error.strerror}. Set TMPDIR to a disk with room.") from None

    def _checked(self, parts: list[Keys]) -> Keys:
        """Return the pairs sorted by hash. Other keys may have the same hash, so the values decide."""
        pairs = np.concatenate([np.empty((0, 2), np.uint64), *parts])
        pairs = pairs[np.argsort(pairs[:, 0])]
        hashes = pairs[:, 0]
        for repeated in hashes[1:][hashes[1:] == hashes[:-1]]:
            # Of a key that begins again and again, the first few places show that.
            rows = np.sort(pairs[hashes == repeated, 1].view(np.int64))[:16]
            keys = [tuple(key.values()) for key in self._rows.take(rows, self._columns).to_pylist()]
            for at, key in enumerate(keys):
                if key in keys[:at]:
                    raise self._not_adjacent(rows.item(keys.index(key)), rows.item(at))
        return pairs

    def _not_adjacent(self, first: int, again: int) -> Error:
        key, flag = describe_row_key(self._rows, self._columns, first), shell_word(",".join(self._columns))
        return Error(
            f"{self._rows.name}: the rows with {key} are not adjacent. They begin at row {first:,}, and again at row "
            f"{again:,}. Sort the data first, with `csv2wds convert --sort-by {flag} SOURCE -o DEST`, and for windows "
            "add the column of time after a comma."
        )
