"""`--files`: an input whose rows gain the files that their cells name.

Files are read as soon as rows are typed. From there on they are a column like any other, and so are shuffled, split and
encoded by the same code.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.conversion.options import Recipe
from csv2wds.dataset.conditions import Predicate
from csv2wds.errors import Error, escape
from csv2wds.ingest.file_roots import BadFile, FileRoot, extension_of
from csv2wds.ingest.input import BadRow, Findings, Input, Map, ReadUnit, Share, SourceRows
from csv2wds.shards.rows import extensions_column
from csv2wds.storage import Store, public_url
from csv2wds.threads import Pool
from csv2wds.types import BYTES

# Work is divided before any file is seen, on the guess that a row of 50 bytes names 100 KB.
GROWTH = 2048
_LEAST_UNIT_BYTES = 1024
# A file's size is not known until it is opened. Small ones are then read at once, and others when there is room.
_SMALL_FILE_BYTES = 1 << 20
_BYTES_AHEAD = 64 << 20
_TABLE_BYTES, _TABLE_ROWS = 8 << 20, 4096
_LOCAL_THREADS, _LOCAL_FILES_IN_A_TASK, _REMOTE_THREADS = 8, 16, 32

# For each column of files: its content, its size while it waits, what is wrong with it, or None for an empty cell.
_Found = list[bytes | int | BadFile | None]


class SourceFolder(NamedTuple):
    """What a source is called, and the folder that its paths start from."""

    name: str
    root: Store


class InputWithFiles(Input):
    """Its columns are those of `rows` that are `stored`, the files, the others of `rows`, and the files' extensions."""

    def __init__(
        self, rows: Input, recipe: Recipe, stored: Sequence[str] | None, folders: Sequence[SourceFolder]
    ) -> None:
        self._rows, self._recipe, self._stored, self._folders = rows, recipe, stored, folders
        self._follow()

    def _follow(self) -> None:
        rows, files = self._rows, dict(self._recipe.files)
        kept = [field for field in rows.schema if field.name not in files]
        unstored = [field for field in kept if self._stored is not None and field.name not in self._stored]
        self.schema = pa.schema(
            [
                *(field for field in kept if field not in unstored),
                *((name, BYTES.arrow) for name in files),
                *unstored,
                *((extensions_column(name), pa.string()) for name in files),
            ]
        )
        self.settled, self.reading, self.size = rows.settled, rows.reading, GROWTH * getattr(rows, "size", 0)
        self.read = _Reader(rows.read, self._recipe, self.schema, self._folders)
        if not rows.settled:
            self.survey = rows.survey

    def whole(self, first_source: int = 0) -> Any:
        return self._rows.whole(first_source)

    def split(self, size: int, map: Map) -> Sequence[Any]:
        return self._rows.split(max(_LEAST_UNIT_BYTES, size // GROWTH), map)

    def require_unchanged(self, source: int) -> None:
        self._rows.require_unchanged(source)

    def settle_types(self, findings: Iterable[Findings]) -> None:
        self._rows.settle_types(findings)
        self._follow()

    def conclude(self, findings: Iterable[Findings]) -> None:
        try:
            self._rows.conclude(findings)
        finally:
            self._follow()

    def explain_failure(self, findings: Iterable[Findings]) -> None:
        self._rows.explain_failure(findings)

    def spellings(self) -> list[tuple[str, str, str]]:
        return self._rows.spellings()

    def describe(self) -> list[tuple[str, str]]:
        return self._rows.describe()


@dataclass(frozen=True)
class _Reader:
    read: ReadUnit
    recipe: Recipe
    schema: pa.Schema
    folders: Sequence[SourceFolder]  # for each source

    def __call__(self, unit: Any, pool: Pool, findings: Findings) -> Generator[SourceRows, None, None]:
        is_remote = any(folder.root.high_latency for folder in self.folders)
        rows_before: dict[int, int] = {}
        with ExitStack() as stack:
            readers = stack.enter_context(Pool(_REMOTE_THREADS if is_remote else min(pool.threads, _LOCAL_THREADS)))
            current = stack.enter_context(ExitStack())  # Closed before the pool, so that stalled reads end.
            store = root = None
            pieces = stack.enter_context(closing(self.read(unit, pool, findings)))
            for rows in (each for piece in pieces for each in piece.by_share()):
                source = rows.shares[0].source
                if root is None or self.folders[source].root is not store:
                    current.close()
                    root = current.enter_context(closing(FileRoot.of(store := self.folders[source].root)))
                cells = self._cells(rows.table)
                files = _read_files(root, cells, readers, 1 if is_remote else _LOCAL_FILES_IN_A_TASK)
                with closing(files):
                    yield from self._tables(rows, cells, files, rows_before.get(source, 0))
                rows_before[source] = rows_before.get(source, 0) + len(rows.table)

    def _cells(self, table: pa.Table) -> list[tuple[str | None, ...]]:
        """Return each row's paths. A row that is going to be left out has none, so its files need not exist."""
        files, wanted = dict(self.recipe.files), np.ones(len(table), bool)
        masks = [table[name].is_valid() for name in self.recipe.drop_missing if name not in files]
        masks += [Predicate(each, table.schema)(table) for each in self.recipe.where if each.column not in files]
        for mask in masks if len(table) else ():
            wanted &= arrays.mask(arrays.whole(mask))
        columns = (arrays.only(arrays.whole(table[column]), wanted).to_pylist() for column in files.values())
        return list(zip(*columns, strict=True))

    def _tables(
        self, rows: SourceRows, cells: Sequence[tuple[str | None, ...]], files: Iterator[_Found], rows_before: int
    ) -> Iterator[SourceRows]:
        """Divide the rows by the sizes of their files alone. The last part has all else that was said of them."""
        kept: dict[int, _Found] = {}
        bad: list[BadRow] = []
        (share,), size, reported = rows.shares, 0, 0
        for row, found in enumerate(files):
            if faults := [at for at, each in enumerate(found) if isinstance(each, BadFile)]:
                bad.append(self._bad_row(rows, row, rows_before, faults[0], cells[row], found))
                continue
            kept[row] = found
            size += sum(len(each) for each in found if isinstance(each, bytes))
            del found
            if size >= _TABLE_BYTES or len(kept) == _TABLE_ROWS:
                read, count = share.bytes_read * row // len(cells), len(kept)
                yield SourceRows(self._table(rows.table, cells, kept), [Share(share.source, count, read - reported)])
                size, reported = 0, read
        all_bad = tuple(sorted([*share.bad_rows, *bad], key=lambda each: each.line))
        last = share._replace(rows=len(kept), bytes_read=share.bytes_read - reported, bad_rows=all_bad)
        yield SourceRows(self._table(rows.table, cells, kept), [last])

    def _table(self, rows: pa.Table, cells: Sequence[tuple[str | None, ...]], kept: dict[int, Any]) -> pa.Table:
        """Return the rows in `kept` with their files, and empty it."""
        first = next(iter(kept), 0)
        rows = rows.slice(first, next(reversed(kept), -1) + 1 - first)
        if len(rows) > len(kept):
            rows = rows.take(arrays.from_numpy(np.array(list(kept)) - first))
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        for at, (name, _) in enumerate(self.recipe.files):
            columns[name] = BYTES.of([found[at] for found in kept.values()])
            columns[extensions_column(name)] = arrays.strings([extension_of(cells[row][at] or "") for row in kept])
        kept.clear()
        return pa.Table.from_arrays([columns[name] for name in self.schema.names], schema=self.schema)

    def _bad_row(
        self, rows: SourceRows, row: int, rows_before: int, at: int, cells: Sequence[str | None], found: Sequence[Any]
    ) -> BadRow:
        cell, (fault, advice) = cells[at] or "", found[at].args
        reason = f"'{escape(public_url(cell), 200)}' in column '{escape(self.recipe.files[at][1])}' {fault}"
        file, line, text = (
            rows.origin(row) if rows.origin else (self.folders[rows.shares[0].source].name, rows_before + row, cell)
        )
        if self.recipe.csv.on_bad_rows == "quarantine":
            return BadRow(file, line, reason, text)
        raise Error(
            f"{file}, {'line' if rows.origin else 'row'} {line}: {reason}\n"
            f"  {escape(text.replace(cell, public_url(cell)), 160)}\n"
            f"{advice}, or pass --on-bad-rows quarantine to set such rows aside."
        )


def _read_files(
    root: FileRoot, cells: Sequence[tuple[str | None, ...]], pool: Pool, files_in_a_task: int
) -> Generator[_Found, None, None]:
    """Yield each row's files, in order. Those that are read ahead take a bounded amount of memory."""

    def read(cell: str | None, *most: int) -> bytes | int | BadFile | None:
        try:
            return root.read(cell, *most) if cell else None
        except BadFile as fault:
            return fault.with_traceback(None)

    def read_small(start: int) -> list[_Found]:
        return [[read(cell, _SMALL_FILE_BYTES) for cell in row] for row in cells[start : start + step]]

    def read_rest(row: int, found: _Found) -> _Found:
        return [read(cell) if isinstance(each, int) else each for cell, each in zip(cells[row], found, strict=True)]

    step = max(1, files_in_a_task // len(cells[0])) if cells else 1
    waiting: deque[tuple[int, _Found | Future[_Found]]] = deque()
    held = 0

    def oldest() -> _Found:
        nonlocal held
        size, found = waiting.popleft()
        held -= size
        return found.result() if isinstance(found, Future) else found

    with closing(pool.map(read_small, range(0, len(cells), step))) as groups:
        for row, found in enumerate(found for group in groups for found in group):
            is_whole = int not in map(type, found)
            if is_whole and not waiting:
                yield found
                continue
            size = sum(each if isinstance(each, int) else len(each) for each in found if isinstance(each, int | bytes))
            while waiting and (held + size > _BYTES_AHEAD or not isinstance(waiting[0][1], Future)):
                yield oldest()
            waiting.append((size, found if is_whole else pool.submit(partial(read_rest, row, found))))
            held += size
        while waiting:
            yield oldest()
