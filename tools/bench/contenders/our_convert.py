"""csv2wds's convert. It has a module of its own because, like the command, it runs without torch."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from csv2wds import Dataset, convert
from tools.bench.corpora import Corpus
from tools.bench.rows import Batch, batch_of


def plain(corpus: Corpus, dest: Path, **options: Any) -> None:
    convert(corpus.csv, dest, types=corpus.types, **options)


def on_cores(corpus: Corpus, dest: Path, count: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    convert(corpus.csv, dest)


def without_statistics(corpus: Corpus, dest: Path) -> None:
    """Convert with no values counted, which no option does. The moments are part of encoding, and stay."""
    with mock.patch("csv2wds.stats.counts.MOST_VALUES", 0):
        convert(corpus.csv, dest)
    if any(dest.glob("values-*")):
        raise RuntimeError("Statistics were gathered all the same: this patch is out of date.")


def read_back(corpus: Corpus, dest: Path) -> Iterator[Batch]:
    dataset = Dataset(dest)
    step = (200 << 20) * len(dataset) // corpus.size  # 200 MB of CSV at a time
    for start in range(0, len(dataset), step):
        yield batch_of(dataset.take(np.arange(start, min(start + step, len(dataset)))), corpus)
