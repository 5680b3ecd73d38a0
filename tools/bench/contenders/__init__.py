"""csv2wds and its peers. Each module is imported only in the processes that measure it, and may have:

prepare(corpus, dest)       write the copy that it loads from; untimed
a loading function          Reading -> Epochs
a converting function       (corpus, dest) -> None; timed
read_back(corpus, dest)     what was converted, as batches
"""

import importlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tools.bench.corpora import Corpus
from tools.bench.rows import Batch

Epochs = Callable[[int], Iterable[Batch]]  # an epoch's number -> its shuffled batches

STORES = ("disk", "HTTP", "S3")


@dataclass(frozen=True)
class Reading:
    """One rank's task."""

    corpus: Corpus
    url: str  # of the contender's own copy
    scratch: Path
    endpoint: str | None = None  # of S3
    rank: int = 0
    ranks: int = 1
    batch_size: int = 1024
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Contender:
    name: str
    file: str
    entry: str
    subset: int | None = None  # It is too slow for more than so many rows (to load) or bytes (to convert).
    exact: bool = True  # It claims to give every row once.
    stores: tuple[str, ...] = STORES
    build: str = "compiled"  # of csv2wds: or "portable", or a release

    @property
    def module(self) -> str:
        return f"{__name__}.{self.file}"

    def function(self) -> Any:
        return getattr(importlib.import_module(self.module), self.entry)


def cores() -> int:
    return len(os.sched_getaffinity(0))


OURS = Contender("csv2wds", "ours", "load")
IN_MEMORY = Contender("in memory (limit)", "loops", "in_memory", stores=("disk",))
PYARROW_LOOP = Contender("pyarrow loop", "loops", "with_pyarrow")
MOSAIC = Contender("MosaicML Streaming", "mosaic", "load", subset=12_000, exact=False, stores=("disk", "S3"))
WEBDATASET = Contender("webdataset", "stock", "load", subset=12_000)
WEBDATASET_JSON = Contender("webdataset, JSON rows", "stock_json", "load", subset=30_000)
VORTEX_LOOP = Contender("Vortex loop", "vortex_loop", "load")
HUGGING_FACE_STREAM = Contender("Hugging Face datasets", "huggingface", "load")
LANCE = Contender("LanceDB permutation", "lance", "load", stores=("disk",))
LOADERS = (
    OURS,
    PYARROW_LOOP,
    VORTEX_LOOP,
    Contender("pandas loop", "loops", "with_pandas"),
    HUGGING_FACE_STREAM,
    LANCE,
    Contender("litData", "lightning", "load", subset=50_000, exact=False, stores=("disk", "S3")),
    MOSAIC,
    WEBDATASET,
    IN_MEMORY,
)

OUR_CONVERT = Contender("csv2wds", "our_convert", "plain")
HUGGING_FACE = Contender("Hugging Face load_dataset", "huggingface", "convert")
POLARS = Contender("Polars to Parquet", "engines", "with_polars")
DUCKDB = Contender("DuckDB to Parquet", "engines", "with_duckdb")
SHARD_WRITER = Contender("pandas and ShardWriter", "stock_json", "convert", subset=1_000_000)
PARSE = Contender("pyarrow's parse (limit)", "parse", "parse")
CONVERTERS = (
    OUR_CONVERT,
    HUGGING_FACE,
    POLARS,
    DUCKDB,
    Contender("litData optimize", "lightning", "convert", subset=20_000_000),
    SHARD_WRITER,
    PARSE,
)
