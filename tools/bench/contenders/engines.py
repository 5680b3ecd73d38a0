"""Polars and DuckDB, streaming CSV into one Parquet file. Both guess types from a sample."""

from collections.abc import Iterator
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq

from tools.bench.corpora import Corpus
from tools.bench.rows import Batch, batch_of


def with_polars(corpus: Corpus, dest: Path) -> None:
    rows = pl.scan_csv(corpus.files, null_values="NA")
    if corpus.vector:  # This is faster than splitting the cells and casting the parts.
        rows = rows.with_columns(pl.col(corpus.numbers).str.json_decode(pl.List(pl.Float32)))
    rows.sink_parquet(dest / "data.parquet", compression="snappy")


def with_duckdb(corpus: Corpus, dest: Path) -> None:
    config = {"preserve_insertion_order": False, "autoinstall_known_extensions": False}
    with duckdb.connect(config=config) as connection:
        # By default it samples ten files at length, which takes as long as converting them.
        types = {"dtype": dict.fromkeys(corpus.numbers, "FLOAT[]")} if corpus.vector else {}
        rows = connection.read_csv(
            list(map(str, corpus.files)), na_values=["NA", ""], files_to_sniff=1, sample_size=100, **types
        )
        rows.write_parquet(str(dest / "data.parquet"))


def read_back(corpus: Corpus, dest: Path) -> Iterator[Batch]:
    yield batch_of(pq.read_table(dest / "data.parquet", columns=corpus.columns), corpus)
