"""csv2wds's Loader, with its defaults."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from csv2wds import Categorical, Loader, convert
from tools.bench.contenders import Epochs, Reading
from tools.bench.corpora import Corpus
from tools.bench.rows import BUCKETS, Batch

warnings.filterwarnings("ignore", "In columns, .* will hold NaN")  # Every contender delivers NaN for a missing value.


def prepare(corpus: Corpus, dest: Path, **options: Any) -> None:
    convert(
        corpus.csv, dest, types=dict.fromkeys(corpus.numbers, "float32") if corpus.narrow else corpus.types, **options
    )


def loader_for(reading: Reading, **more: Any) -> Loader:
    corpus = reading.corpus
    columns: dict[str, Any] = {"numbers": corpus.numbers[0] if corpus.vector else list(corpus.numbers)}
    if corpus.lists:
        columns["lists"] = corpus.lists
    if corpus.categories:
        columns["codes"] = Categorical(corpus.categories, hash_buckets=BUCKETS)
    if corpus.text:
        columns["text"] = corpus.text
    options = {"columns": columns, "storage_options": {"endpoint_url": reading.endpoint}, **reading.options, **more}
    return Loader(reading.url, reading.batch_size, **options)


def load(reading: Reading) -> Epochs:
    loader = loader_for(reading)

    def epoch(number: int) -> Iterator[Batch]:
        loader.set_epoch(number)
        return iter(loader)

    return epoch
