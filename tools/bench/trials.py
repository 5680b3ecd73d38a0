"""What runs inside a measuring process. Each trial is a generator; one that repeats begins with a warm-up."""

import gc
import importlib
import itertools
import os
import shutil
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from time import perf_counter, process_time
from typing import Any, Self

import numpy as np

from tools.bench.contenders import Contender, Reading
from tools.bench.corpora import Corpus
from tools.bench.processes import peak_bytes
from tools.bench.rows import Keys, keys_of


@dataclass(frozen=True)
class Lap:
    amount: int  # rows loaded, or bytes converted, in those seconds
    seconds: float
    cpu_seconds: float  # of this process, without its workers

    @classmethod
    def of_ranks(cls, laps: list[Self]) -> Self:
        """They ran at the same time, and the job is as slow as its slowest rank."""
        amounts, seconds, cpu_seconds = zip(*map(astuple, laps), strict=True)
        return cls(sum(amounts), max(seconds), sum(cpu_seconds))


def epochs(contender: Contender, reading: Reading) -> Iterator[tuple[Keys, int] | Lap]:
    """One epoch's keys and steps, and then timed epochs, in which rows are only counted."""
    if reading.ranks > 1:
        _join_ranks(reading)
    epoch = contender.function()(reading)
    keys = [keys_of(batch) for batch in epoch(0)]
    rows, checked = sum(map(len, keys)), [(np.concatenate(keys), len(keys))]
    del keys
    yield checked.pop()
    gc.freeze()  # A fork must not pay for copying the pages of its parent's objects.
    for number in itertools.count(1):
        began, cpu = perf_counter(), process_time()
        batches = iter(epoch(number))
        free = len(next(batches)["numbers"]) if contender.subset else 0
        if free:  # On a subset, starting up would weigh far more than in a whole epoch.
            began = perf_counter()
        timed = 0
        for batch in batches:
            timed += batch["numbers"].shape[0]
            ended = perf_counter()
        if contender.exact and reading.ranks == 1 and free + timed != rows:
            raise RuntimeError(f"Epoch {number} had {free + timed:,} rows, and the first had {rows:,}.")
        yield Lap(timed, ended - began, process_time() - cpu)


def first_batch(contender: Contender, reading: Reading) -> Iterator[float]:
    """The seconds from making a loader to holding its first batch."""
    importlib.import_module("pandas")  # pyarrow imports it on first use, and imports are not to be timed.
    load, began = contender.function(), perf_counter()
    batches = iter(load(reading)(0))
    next(batches)
    yield perf_counter() - began


def loading_peak(contender: Contender, reading: Reading) -> Iterator[tuple[int, int]]:
    """The rows of an epoch, and the peak memory after it."""
    rows = sum(len(batch["numbers"]) for batch in contender.function()(reading)(0))
    yield rows, peak_bytes()


def idle_peak() -> Iterator[int]:
    yield peak_bytes()


def conversions(
    contender: Contender, warm_up: Corpus, corpus: Corpus, dest: Path, options: dict[str, Any]
) -> Iterator[tuple[Lap, int]]:
    """Each with the peak memory so far."""
    convert = contender.function()
    for source in itertools.chain([warm_up], itertools.repeat(corpus)):
        shutil.rmtree(dest, ignore_errors=True)
        dest.mkdir(parents=True)
        os.sync()  # No converter is to wait while the disk catches up with the one before it.
        began, cpu = perf_counter(), process_time()
        convert(source, dest, **options)
        seconds, cpu = perf_counter() - began, process_time() - cpu
        yield Lap(source.size, seconds, cpu), peak_bytes()


def converted_keys(contender: Contender, corpus: Corpus, dest: Path) -> Iterator[Keys]:
    batches = importlib.import_module(contender.module).read_back(corpus, dest)
    yield np.concatenate(list(map(keys_of, batches)))


def preparation(module: str, corpus: Corpus, dest: Path, options: dict[str, Any]) -> Iterator[None]:
    importlib.import_module(module).prepare(corpus, dest, **options)
    yield


def _join_ranks(reading: Reading) -> None:
    """What torchrun and a training script would do."""
    import torch
    import torch.distributed

    rank, ranks = str(reading.rank), str(reading.ranks)
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=ranks, LOCAL_WORLD_SIZE=ranks)
    torch.set_num_threads(1)
    rendezvous = (reading.scratch / "rendezvous").as_uri()
    torch.distributed.init_process_group("gloo", rendezvous, rank=reading.rank, world_size=reading.ranks)
