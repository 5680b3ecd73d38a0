"""The results of scans, kept on disk under a digest of the data and the question.

One process computes a result while the others wait, and all then read the same files.
"""

import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from csv2wds.arrays import Ints
from csv2wds.dataset.column_reads import Unverified
from csv2wds.digests import digest
from csv2wds.errors import Error
from csv2wds.hashing import checksum
from csv2wds.storage.once import compute_once

_PLACE_FIELDS = 3  # before a block's own numbers: the offset, the length and the checksum of its bytes


def default_cache_dir() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "csv2wds")


def cached(question: Sequence[object], answer: Callable[[], pa.Table], cache_dir: str | None) -> pa.Table:
    """Return `answer()`, from the cache if it is there. `question` must hold all that it depends on."""
    return compute_once(_folder(question, cache_dir), lambda folder: _write_table(folder, answer()), _read_table)


class Note(NamedTuple):
    """What a scan found in one block: a few numbers, such as a count, and bytes, such as a bit for each row."""

    block: int
    numbers: Sequence[int] | Ints
    data: bytes = b""


class BlockNotes:
    """A `Note` for each block. The numbers are in memory. The bytes grow with the rows, so they stay on disk."""

    def __init__(self, folder: Path) -> None:
        table = _read_table(folder)
        fields = np.frombuffer(table["fields"].chunk(0).values.buffers()[1], np.int64).reshape(len(table), -1)
        self._places, self.numbers = fields[:, :_PLACE_FIELDS], fields[:, _PLACE_FIELDS:]
        self._folder, self._file = folder, os.open(folder / "data", os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        if os.fstat(self._file).st_size != self._places[:, 1].sum():
            raise _damaged(folder)

    @classmethod
    def cached(
        cls,
        question: Sequence[object],
        shape: tuple[int, int],
        notes: Callable[[bool], Iterable[Note]],
        cache_dir: str | None,
    ) -> "BlockNotes":
        """As `cached`. `shape` counts the blocks, and the numbers of each, which are 0 for a block with no note.

        `notes` gets the argument `by_column` for `scan`.
        """

        def write(folder: Path, by_column: bool = True) -> None:
            fields = np.zeros((shape[0], _PLACE_FIELDS + shape[1]), np.int64)
            try:
                with (folder / "data").open("wb") as file:
                    for block, numbers, data in notes(by_column):
                        fields[block, :_PLACE_FIELDS] = file.tell(), len(data), checksum(data) >> 1
                        fields[block, _PLACE_FIELDS:] = numbers
                        file.write(data)
            except Unverified:
                return write(folder, by_column=False)
            except OSError as error:
                raise Error(f"{folder}: {error.strerror}. Pass a cache_dir that has room.") from None
            flat = pa.Array.from_buffers(pa.int64(), fields.size, [None, pa.py_buffer(fields)])
            return _write_table(folder, pa.table({"fields": pa.FixedSizeListArray.from_arrays(flat, fields.shape[1])}))

        return compute_once(_folder(question, cache_dir), write, cls)

    def data(self, block: int) -> np.typing.NDArray[np.uint8]:
        offset, length, expected = self._places[block].tolist()
        data = os.pread(self._file, length, offset) if length else b""
        if length and checksum(data) >> 1 != expected:
            raise _damaged(self._folder)
        return np.frombuffer(data, np.uint8)


def _folder(question: Sequence[object], cache_dir: str | None) -> Path:
    return Path(cache_dir or default_cache_dir()).expanduser() / "scans" / digest(tuple(question))


def _write_table(folder: Path, table: pa.Table) -> None:
    with pa.ipc.new_file(os.fspath(draft := folder / "answer"), table.schema) as file:
        file.write_table(table.combine_chunks())
    draft.rename(folder / f"{xxhash.xxh3_64_hexdigest(_mapped(draft))}.arrow")


def _read_table(folder: Path) -> pa.Table:
    for path in folder.glob("*.arrow"):
        if xxhash.xxh3_64_hexdigest(content := _mapped(path)) == path.stem:
            return pa.ipc.open_file(content).read_all()
    raise _damaged(folder)


def _mapped(path: Path) -> pa.Buffer:
    with pa.memory_map(os.fspath(path)) as file:
        return file.read_buffer()


def _damaged(folder: Path) -> Error:
    return Error(f"{folder} is damaged. Delete it, and the scan that it holds will be done again.")
