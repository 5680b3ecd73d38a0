"""A scan: one parallel pass over some columns of a dataset, for what its stored statistics do not say.

The result is kept on disk under the dataset's fingerprint and the question. One process computes it while the others
wait, and all then map the same file into memory.
"""

import logging
import os
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
import xxhash

from csv2wds.errors import Error, format_names
from csv2wds.shards.decode import Decoder
from csv2wds.shards.reader import BlockReader, reading_threads
from csv2wds.shards.stored import StoredDataset
from csv2wds.storage.once import compute_once
from csv2wds.threads import Pool

T = TypeVar("T")
log = logging.getLogger("csv2wds")

_SECONDS_BETWEEN_LINES = 10.0


def default_cache_dir() -> str:
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "csv2wds")


def cached(
    dataset: StoredDataset, question: Sequence[object], answer: Callable[[], pa.Table], cache_dir: str
) -> pa.Table:
    """Return `answer()`, from the cache if it is there. `question` must hold all else that it depends on."""
    key = xxhash.xxh3_128_hexdigest(ascii([dataset.manifest.fingerprint, *question]).encode())

    def write(folder: Path) -> None:
        table, draft = answer().combine_chunks(), folder / "answer"
        with pa.ipc.new_file(os.fspath(draft), table.schema) as file:
            file.write_table(table)
        draft.rename(folder / f"{_checksum(_mapped(draft))}.arrow")

    def read(folder: Path) -> pa.Table:
        for path in folder.glob("*.arrow"):
            if _checksum(content := _mapped(path)) == path.stem:
                return pa.ipc.open_file(content).read_all()
        raise Error(f"{folder} is damaged. Delete it.")

    return compute_once(Path(cache_dir).expanduser() / "scans" / key, write, read)


def scan(
    dataset: StoredDataset, columns: Sequence[str], function: Callable[[pa.RecordBatch], T]
) -> Generator[T, None, None]:
    """Yield `function` of these columns of each block, in order. It runs on several threads at once."""
    manifest, blocks = dataset.manifest, len(dataset.index)
    reader, decoder = (
        BlockReader(dataset.store, manifest.shards, dataset.index),
        Decoder(manifest.layout, manifest.schema, columns),
    )

    def read(block: int) -> T:
        return function(reader.decode(block, reader.fetch([block])[0], decoder))

    due = time.monotonic() + _SECONDS_BETWEEN_LINES
    with Pool(reading_threads(16 if dataset.store.high_latency else 2, len(columns))) as pool, closing(reader):
        for done, result in enumerate(pool.map(read, range(blocks))):
            if time.monotonic() >= due:
                due = time.monotonic() + _SECONDS_BETWEEN_LINES
                what = f"{format_names(columns, 3)} of {dataset.store.url}"
                log.warning("Scanning %s: %d%%. Later runs will reuse the result.", what, 100 * done // blocks)
            yield result


def _mapped(path: Path) -> pa.Buffer:
    with pa.memory_map(os.fspath(path)) as file:
        return file.read_buffer()


def _checksum(content: pa.Buffer) -> str:
    return xxhash.xxh3_64_hexdigest(content)
