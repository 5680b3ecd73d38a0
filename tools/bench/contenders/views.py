"""csv2wds's views of the flights, and windows that are gathered from a matrix in memory."""

import shutil
from collections.abc import Callable, Iterator
from time import perf_counter

import numpy as np
import pyarrow as pa
import torch
from numpy.lib.stride_tricks import sliding_window_view

from csv2wds import Dataset, Loader
from tools.bench.contenders import Epochs, Reading, ours
from tools.bench.corpora import Corpus
from tools.bench.processes import peak_bytes
from tools.bench.rows import Batch, batch_of

WINDOW = 24
HALF = "distance < 872"  # It keeps about half of every block, so that none can be left unread.
CLASSES = "origin"  # Its classes are nearly even, so that a balanced epoch is nearly as long as a plain one.

VIEWS: dict[str, Callable[[Dataset], Dataset]] = {
    "plain": lambda data: data,
    "filter": lambda data: data.filter(HALF),
    "fold": lambda data: data.fold(0, of=5)[0],
    "balance": lambda data: data,
    "windows": lambda data: data.windows(WINDOW),
    "groups": lambda data: data.groups("time_hour"),
}


def loader_for(reading: Reading, **more: object) -> Loader:
    name = reading.options["view"]
    options = {"columns": {"numbers": list(reading.corpus.numbers)}, "balance": CLASSES if name == "balance" else None}
    return Loader(VIEWS[name](Dataset(reading.url)), reading.batch_size, **options | more)


def load(reading: Reading) -> Epochs:
    loader = loader_for(reading)

    def epoch(number: int) -> Iterator[Batch]:
        loader.set_epoch(number)
        return map(_flat, loader) if reading.options["view"] == "windows" else iter(loader)

    return epoch


def windows_in_memory(reading: Reading) -> Epochs:
    """Indexing a strided view copies each window in one piece, which is faster than taking its rows."""
    windows = all_windows(reading.corpus)

    def epoch(number: int) -> Iterator[Batch]:
        order = np.random.default_rng(number).permutation(len(windows))
        for start in range(0, len(order), reading.batch_size):
            yield _flat({"numbers": torch.from_numpy(windows[order[start : start + reading.batch_size]])})

    return epoch


def all_windows(corpus: Corpus) -> np.ndarray:
    matrix = batch_of(pa.concat_tables(corpus.tables()), corpus)["numbers"]
    return sliding_window_view(matrix, (WINDOW, matrix.shape[1]))[:, 0]


def first_scans(reading: Reading, cache: str) -> Iterator[tuple[float, float, int]]:
    """The seconds for a filter's scan with an empty cache, those for a plain epoch, and the rows that it kept."""
    loader = ours.loader_for(reading)
    while True:
        shutil.rmtree(cache, ignore_errors=True)
        began = perf_counter()
        kept = len(Dataset(reading.url).filter(HALF))
        scanned = perf_counter()
        sum(1 for _ in loader)
        yield scanned - began, perf_counter() - scanned, kept


def loading_peak(reading: Reading) -> Iterator[tuple[bool, int]]:
    """Whether an epoch had all its steps, and the peak memory after it and any scan."""
    loader = loader_for(reading)
    yield sum(1 for _ in loader) == len(loader), peak_bytes()


def _flat(batch: Batch) -> Batch:
    """A window as one long row, for the check of rows. Nothing is copied."""
    return {"numbers": batch["numbers"].view(len(batch["numbers"]), -1)}
