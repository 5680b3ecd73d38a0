"""A CSV file that names files of random bytes, sorted by class, and the trials that pack, index and load them."""

import csv
import gc
import itertools
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, process_time
from typing import Any, Self

import numpy as np
import xxhash

from tools.bench.contenders import Contender
from tools.bench.corpora import building
from tools.bench.processes import peak_bytes
from tools.bench.rows import Keys
from tools.bench.trials import Lap

Batch = tuple[list[bytes], Any]  # the files, and their labels as a tensor
Epochs = Callable[[int], Iterable[Batch]]

_CLASSES = 100


@dataclass(frozen=True)
class Pictures:
    folder: Path

    @classmethod
    def made(cls, folder: Path, count: int, size: int) -> Self:
        """The files have from half to one and a half times `size` bytes. Like JPEG, they do not compress."""
        if not folder.exists():
            rng = np.random.default_rng(0)
            with building(folder) as partial:
                lines = ["path,label"]
                for row in range(count):
                    label = row * _CLASSES // count
                    (partial / str(label)).mkdir(exist_ok=True)
                    (partial / f"{label}/{row}.jpg").write_bytes(rng.bytes(rng.integers(size // 2, size * 3 // 2)))
                    lines.append(f"{label}/{row}.jpg,{label}")
                (partial / "labels.csv").write_text("\n".join([*lines, ""]))
        return cls(folder)

    @property
    def csv(self) -> Path:
        return self.folder / "labels.csv"

    def rows(self) -> list[tuple[str, int]]:
        with self.csv.open() as file:
            return [(row["path"], int(row["label"])) for row in csv.DictReader(file)]

    def keys(self) -> Keys:
        """This also brings the files into the page cache."""
        return np.sort(keys_of(([(self.folder / path).read_bytes()], [label]) for path, label in self.rows()))


@dataclass(frozen=True)
class Reading:
    url: str  # of the contender's own copy
    names: tuple[str, ...]  # of the tars there
    scratch: Path
    endpoint: str | None = None  # of S3
    workers: int = 0
    batch_size: int = 64


def keys_of(batches: Iterable[Batch]) -> Keys:
    """A hash of each file together with its label."""
    pairs = (pair for files, labels in batches for pair in zip(files, map(int, labels), strict=True))
    return np.array([xxhash.xxh3_64_intdigest(file, seed=label) for file, label in pairs], np.uint64)


def epochs(contender: Contender, reading: Reading) -> Iterator[Keys | Lap]:
    """One epoch's keys, and then timed epochs, in which samples are only counted."""
    epoch = contender.function()(reading)
    yield (keys := keys_of(epoch(0)))
    gc.freeze()  # A fork must not pay for copying the pages of its parent's objects.
    for number in itertools.count(1):
        began, cpu = perf_counter(), process_time()
        count = sum(len(files) for files, _ in epoch(number))
        lap = Lap(count, perf_counter() - began, process_time() - cpu)
        if count != len(keys):
            raise RuntimeError(f"Epoch {number} had {count:,} samples, and the first had {len(keys):,}.")
        yield lap


def jobs(contender: Contender, source: Any, dest: Path, count: int) -> Iterator[Lap]:
    """Each runs `function(source, dest)` on `count` samples, into an empty folder."""
    function = contender.function()
    while True:
        shutil.rmtree(dest, ignore_errors=True)
        dest.mkdir(parents=True)
        began, cpu = perf_counter(), process_time()
        function(source, dest)
        yield Lap(count, perf_counter() - began, process_time() - cpu)


def job_peak(contender: Contender, source: Any, dest: Path) -> Iterator[int]:
    contender.function()(source, dest)
    yield peak_bytes()


def loading_peak(contender: Contender, reading: Reading) -> Iterator[tuple[Keys, int]]:
    yield keys_of(contender.function()(reading)(0)), peak_bytes()
