"""csv2wds on files, with its defaults. Only loading imports torch."""

from collections.abc import Iterator
from pathlib import Path

import csv2wds
from csv2wds.cli import main
from tools.bench.pictures import Batch, Epochs, Pictures, Reading


def convert(pictures: Pictures, dest: Path) -> None:
    csv2wds.convert(pictures.csv, dest, files={"jpg": "path"}, members={"cls": "label"})


def index(tars: Path, dest: Path) -> None:
    main(["index", str(tars), "-o", str(dest), "--quiet"], standalone_mode=False)


def load(reading: Reading) -> Epochs:
    label = "cls" if "#tars=" in reading.url else "label"
    options = {"endpoint_url": reading.endpoint}
    loader = csv2wds.Loader(reading.url, reading.batch_size, columns=["jpg", label], storage_options=options)

    def epoch(number: int) -> Iterator[Batch]:
        loader.set_epoch(number)
        return ((batch["jpg"], batch[label]) for batch in loader)

    return epoch
