"""What every contender must deliver, and the check that it did.

A batch is a dict: `numbers`, a float32 matrix; `codes`, an int64 matrix of hashed categories; `text`, a list; and
`lists`, a pair of values and offsets.
Each row is reduced to one 64-bit key, so that an epoch can be compared with its source in any order.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from csv2wds.hashing import hash_values, random_keys, scramble
from tools.bench.corpora import Corpus, building

Batch = dict[str, Any]
Keys = NDArray[np.uint64]

BUCKETS = 1 << 20


class WrongRows(Exception):
    """A contender's rows are not those of the source."""


@dataclass(frozen=True)
class Verdict:
    dropped: int = 0
    repeated: int = 0


def batch_of(table: pa.Table, corpus: Corpus) -> Batch:
    """A whole table as one batch."""
    if corpus.vector:
        return {"numbers": matrix_of(table[corpus.numbers[0]])}
    numbers = [table[name].cast(pa.float64()).to_numpy().astype(np.float32) for name in corpus.numbers]
    batch: Batch = {"numbers": np.stack(numbers, axis=1)}
    if corpus.lists:
        batch["lists"] = pair_of(table[corpus.lists].combine_chunks())
    if corpus.categories:
        batch["codes"] = np.stack([codes_of(table[name]) for name in corpus.categories], axis=1)
    if corpus.text:
        batch["text"] = table[corpus.text].to_pylist()
    return batch


def matrix_of(vectors: pa.ChunkedArray) -> NDArray[Any]:
    return vectors.combine_chunks().flatten().to_numpy().reshape(len(vectors), -1)


def pair_of(lists: pa.ListArray) -> tuple[NDArray[Any], NDArray[np.int64]]:
    offsets = lists.offsets.to_numpy().astype(np.int64)
    return lists.flatten().to_numpy(), offsets - offsets[0]


def vectors_of(corpus: Corpus) -> pa.Table:
    """The corpus with each row's numbers, and its codes, as one ready-made vector."""

    def column(name: str, values: Any) -> Any:
        if name == "lists":
            return pa.ListArray.from_arrays(*reversed(values))
        return values if name == "text" else pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])

    batch = batch_of(pa.concat_tables(corpus.tables()), corpus)
    return pa.table({name: column(name, values) for name, values in batch.items()})


def codes_of(column: pa.ChunkedArray) -> NDArray[np.int64]:
    """The codes of `Categorical(hash_buckets=BUCKETS)`. Each distinct value of a chunk is hashed once."""
    chunks = (column if pa.types.is_dictionary(column.type) else pc.dictionary_encode(column)).chunks
    buckets = [(hash_values(chunk.dictionary) % np.uint64(BUCKETS)).astype(np.int64) + 1 for chunk in chunks]
    return np.concatenate([codes[chunk.indices.to_numpy()] for codes, chunk in zip(buckets, chunks, strict=True)])


def codes_version(corpus: Corpus) -> str:
    """A suffix for whatever is kept and holds codes, which changes if csv2wds's hash does."""
    return f"-{codes_of(pa.chunked_array([['0123abcd']]))[0]:x}" if corpus.categories else ""


def keys_of(batch: Batch) -> Keys:
    numbers = np.asarray(batch["numbers"])
    if numbers.dtype != np.float32:
        raise WrongRows(f"its numbers are {numbers.dtype}, not float32")
    cells = np.where(np.isnan(numbers), np.float32("inf"), numbers + np.float32(0))  # One NaN, and one zero.
    keys = cells.view(np.uint32) @ _weights(1, cells.shape[1])
    if "codes" in batch:
        codes = np.asarray(batch["codes"]).view(np.uint64)
        keys += codes @ _weights(2, codes.shape[1])
    if "text" in batch:
        keys += np.array([xxhash.xxh3_64_intdigest(text.encode()) for text in batch["text"]], np.uint64)
    if "lists" in batch:
        values, offsets = map(np.asarray, batch["lists"])
        places = np.arange(len(values)) - np.repeat(offsets[:-1], np.diff(offsets))
        sums = np.cumsum(scramble((values + (places << 40)).view(np.uint64)))
        keys += np.diff(np.r_[np.uint64(0), sums][offsets])
    return scramble(keys)


def source_keys(corpus: Corpus) -> Keys:
    """The keys of the CSV files' rows, sorted."""
    path = corpus.folder / f"keys{codes_version(corpus)}" / "sorted.npy"
    if not path.exists():
        with building(path.parent) as folder:
            keys = np.concatenate([keys_of(batch_of(table, corpus)) for table in corpus.tables()])
            np.save(folder / path.name, np.sort(keys))
    return np.load(path, mmap_mode="r")


def check(delivered: Keys, source: Keys, *, exact: bool = True) -> Verdict:
    """Only a contender that does not claim to be `exact` may drop or repeat rows. None may make one up."""
    if np.array_equal(np.sort(delivered), source):
        return Verdict()
    if garbled := int(np.isin(delivered, source, invert=True).sum()):
        raise WrongRows(f"{garbled:,} of its {len(delivered):,} rows are not in the source")
    distinct, wanted = np.unique(source, return_counts=True)
    surplus = np.bincount(np.searchsorted(distinct, delivered), minlength=len(distinct)) - wanted
    verdict = Verdict(int(-surplus[surplus < 0].sum()), int(surplus[surplus > 0].sum()))
    if exact:
        raise WrongRows(f"it dropped {verdict.dropped:,} and repeated {verdict.repeated:,} of {len(source):,} rows")
    return verdict


@cache
def _weights(seed: int, columns: int) -> Keys:
    """Odd, so that no change to one cell can cancel out."""
    return random_keys(seed, columns) | np.uint64(1)
