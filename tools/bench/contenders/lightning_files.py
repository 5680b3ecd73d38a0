"""Lightning's litData on files. A sample is a pair: the file, and its label."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from tools.bench.contenders.lightning import litdata
from tools.bench.pictures import Batch, Epochs, Pictures, Reading


def convert(pictures: Pictures, dest: Path) -> None:
    options = {"chunk_bytes": "64MB", "num_workers": 1, "start_method": "fork", "verbose": False}
    litdata.optimize(
        partial(_sample, pictures.folder, pictures.rows()), list(range(len(pictures.rows()))), str(dest), **options
    )


def _sample(folder: Path, rows: list[tuple[str, int]], number: int) -> tuple[bytes, int]:
    return (folder / rows[number][0]).read_bytes(), rows[number][1]


def load(reading: Reading) -> Epochs:
    def loader(**options: object) -> litdata.StreamingDataLoader:
        dataset = litdata.StreamingDataset(reading.url, shuffle=True, **options)
        return litdata.StreamingDataLoader(
            dataset, batch_size=reading.batch_size, num_workers=reading.workers, collate_fn=_collate
        )

    def remote_epoch(number: int) -> Iterator[Batch]:
        """With a cache that is kept, only the first epoch would read from the store."""
        with tempfile.TemporaryDirectory(dir=reading.scratch, ignore_cleanup_errors=True) as cache:
            yield from loader(seed=number, cache_dir=cache, storage_options={"endpoint_url": reading.endpoint})

    if reading.endpoint:
        return remote_epoch
    local = loader()
    return lambda _: local


def _collate(samples: list[tuple[bytes, int]]) -> Batch:
    return [bytes(file) for file, _ in samples], torch.tensor([label for _, label in samples])
