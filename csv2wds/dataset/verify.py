"""Reading a whole dataset to list everything that is wrong with it."""

import tarfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from csv2wds.errors import Error
from csv2wds.shards import tar
from csv2wds.shards.decode import Decoder
from csv2wds.shards.manifest import Shard
from csv2wds.shards.reader import BlockReader, block_fault, reading_threads
from csv2wds.shards.side_files import check_quarantine, read_history
from csv2wds.shards.stored import StoredDataset
from csv2wds.storage.retry import retry_if_damaged
from csv2wds.storage.store import Damaged, Store, Unavailable
from csv2wds.threads import Pool


@dataclass
class _BlockReport:
    """What was found in some blocks. Rows and missing values are counted in the sound blocks only."""

    faults: list[str] = field(default_factory=list)
    missing: Counter[str] = field(default_factory=Counter)
    bytes: int = 0
    rows: int = 0


def verify(stored: StoredDataset, progress: Callable[[int, int], None]) -> Iterator[str]:
    """Yield a line for each fault in any shard, block or side file. `progress` gets the bytes and rows checked."""
    manifest, index, total = stored.manifest, stored.index, _BlockReport()
    with Pool(reading_threads(4, len(manifest.columns))) as pool, closing(stored.store.session()) as store:
        errors = list(pool.map(lambda shard: _error_of(lambda: _check_end(store, shard)), manifest.shards))
        yield from (f"{shard.name}: {error}" for shard, error in zip(manifest.shards, errors, strict=True) if error)
        shard_is_readable = np.array([isinstance(error, Damaged | None) for error in errors])
        blocks = np.flatnonzero(shard_is_readable[index.shard]).tolist()
        requests = BlockReader(store, manifest.shards, index).requests(blocks)
        for report in pool.map(_BlockChecker(store, stored).check, requests):
            yield from report.faults
            total.missing += report.missing
            total.bytes += report.bytes
            total.rows += report.rows
            progress(total.bytes, total.rows)
        for column in manifest.columns if total.rows == manifest.rows else ():
            if (missing := total.missing[column.name]) != column.missing:
                yield f"manifest.json: column '{column.name}' has {missing:,} missing values, not {column.missing:,}"
        errors = [_error_of(partial(read_history, store, manifest))]
        errors += [_error_of(partial(check_quarantine, store, file)) for file in manifest.quarantine]
        yield from map(str, filter(None, errors))


def _error_of(check: Callable[[], object]) -> Error | None:
    """Return what `check` raises. An outage is re-raised: it is no fault of the data, and each block would wait."""
    try:
        check()
    except Unavailable:
        raise
    except Error as error:
        return error
    return None


def _check_end(store: Store, shard: Shard) -> None:
    def read_and_check(_: int) -> None:
        end = store.read(shard.name, shard.bytes - len(tar.END), len(tar.END) + 1)  # One more, in case it is too long.
        if len(end) != len(tar.END):
            size = store.stat(shard.name).size
            raise Damaged(f"has {'another number of' if size is None else f'{size:,}'} bytes, not {shard.bytes:,}")
        if end != tar.END:
            raise Damaged("the tar's end marker is damaged")

    retry_if_damaged(read_and_check)


class _BlockChecker:
    """Checks blocks together with their tar headers and padding, which the loader never looks at."""

    def __init__(self, store: Store, stored: StoredDataset) -> None:
        self._store, self._manifest, self._index = store, stored.manifest, stored.index
        self._decoder = Decoder(self._manifest.layout, self._manifest.schema, self._manifest.schema.names)
        # In the other layout, a block is many members, and its checksum covers their headers.
        self._header_bytes = tar.RECORD if self._manifest.layout == "blocks" else 0

    def check(self, numbers: list[int]) -> _BlockReport:
        """Check blocks that lie side by side in a shard, with one request."""
        name, report = self._manifest.shards[self._index[numbers[0]].shard].name, _BlockReport()
        start, stop = self._extent(numbers[0])[0], self._extent(numbers[-1])[1]

        def check_one(number: int, span: memoryview, failures: int) -> None:
            begin, end = self._extent(number)
            data = self._store.read(name, begin, end - begin) if failures else span[begin - start : end - start]
            rows = self._decode(number, memoryview(data))
            report.rows += len(rows)
            for column, values in zip(rows.schema.names, rows.columns, strict=True):
                report.missing[column] += values.is_null(nan_is_null=True).true_count

        def check_all() -> None:
            span = memoryview(self._store.read(name, start, stop - start))
            report.bytes = len(span)
            for number in numbers:
                try:
                    retry_if_damaged(partial(check_one, number, span))
                except Damaged as error:
                    report.faults.append(f"{name}, block {number} (at byte {self._index[number].offset}): {error}")

        if error := _error_of(check_all):
            report.faults.append(f"{name}, blocks {numbers[0]} to {numbers[-1]}: {error}")
        return report

    def _extent(self, number: int) -> tuple[int, int]:
        """Return where a block begins and ends in its tar, including its header and its padding."""
        block = self._index[number]
        return max(0, block.offset - self._header_bytes), tar.padded(block.offset + block.length)

    def _decode(self, number: int, extent: memoryview) -> pa.RecordBatch:
        """Return a block's rows, or raise `Damaged` to say what is wrong with it."""
        block = self._index[number]
        header, body = extent[: self._header_bytes], extent[self._header_bytes :]
        data, padding = body[: block.length], body[block.length :]
        if fault := block_fault(block, data):
            raise Damaged(fault)
        if any(padding):
            raise Damaged("its padding is damaged")
        try:
            if header and tarfile.TarInfo.frombuf(bytes(header), "ascii", "replace").size != block.length:
                raise Damaged("its tar header gives the wrong size")
            rows = self._decoder.decode(data)
        except tarfile.HeaderError:
            raise Damaged("its tar header is damaged") from None
        except (pa.ArrowException, OSError, ValueError):
            raise Damaged("cannot be decoded") from None
        if len(rows) != block.rows or rows.schema != self._manifest.schema:
            raise Damaged("its rows or columns are not those of the index and manifest")
        return rows
