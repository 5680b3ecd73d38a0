"""Blocks are plain Parquet, which other programs read to the same values."""

import tarfile

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import csv2wds
from tests.support.blocks import TYPES, random_table


def with_duckdb(path):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        return pa.table(connection.read_parquet(str(path)).arrow())


READERS = {"pyarrow": pq.read_table, "DuckDB": with_duckdb, "Polars": lambda path: pl.read_parquet(path).to_arrow()}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(("rows", "missing"), [(1, 0), (67, 1), (700, 0.1), (20_000, 0), (20_000, 0.5)])
def test_every_type_reads_back_the_same(tmp_path, reader, rows, missing):
    rng = np.random.default_rng(rows)
    types = [kind for kind in TYPES if getattr(kind, "tz", None) is None]  # DuckDB cuts those to microseconds.
    table = random_table(rng, [*types, pa.timestamp("us", "UTC")], rows, missing)
    table = table.append_column("distinct text", pa.array([f"row {row} of many" for row in range(rows)]))
    table = table.append_column("floats that compress", pa.array(np.arange(rows) // 100 / 4))
    csv2wds.convert(table, tmp_path / "data", quiet=True)
    with tarfile.open(tmp_path / "data/shard-000000.tar") as shard:
        for member in shard:
            (tmp_path / member.name).write_bytes(shard.extractfile(member).read())
    blocks = [READERS[reader](path).cast(table.schema) for path in sorted(tmp_path.glob("*.parquet"))]
    for read, given in zip(pa.concat_tables(blocks).columns, table.columns, strict=True):
        is_float = pa.types.is_floating(given.type)  # NaN is stored as a missing value.
        assert np.array_equal(read, given, equal_nan=True) if is_float else read.equals(given), given.type
