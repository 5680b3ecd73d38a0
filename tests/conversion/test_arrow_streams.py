"""Tables of other libraries are sources, can be encoded, and can be a function's result."""

from datetime import date

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import csv2wds
from tests.support.data import write_csv_files

ROWS = [
    {"n": 1, "x": 0.35, "text": "a text too long to be held inline", "kind": "b", "day": date(2024, 2, 29)},
    {"n": None, "x": None, "text": None, "kind": None, "day": None},
    {"n": 3, "x": 2.5, "text": "007", "kind": "a", "day": date(1970, 1, 1)},
]


class OnlyAStream:
    def __arrow_c_stream__(self, requested_schema=None):
        table = pa.Table.from_pylist(ROWS)
        return pa.Table.from_batches(table.to_batches(max_chunksize=1)).__arrow_c_stream__(requested_schema)


def from_duckdb():
    database = duckdb.connect()
    database.register("rows", pa.Table.from_pylist(ROWS))
    return database.sql("select n::hugeint n, x::decimal(9, 2) x, text, kind::enum('a', 'b') kind, day from rows")


TABLES = {
    "polars": lambda: pl.DataFrame(ROWS).with_columns(
        pl.col("x").fill_null(float("nan")), pl.col("kind").cast(pl.Categorical)
    ),
    "polars enum": lambda: pl.DataFrame(ROWS).cast({"kind": pl.Enum(["b", "a"])}),
    "polars batches": lambda: pl.LazyFrame(ROWS).collect_batches(chunk_size=2),
    "duckdb": from_duckdb,
    "reader": lambda: pa.Table.from_pylist(ROWS).to_reader(max_chunksize=2),
    "any other": OnlyAStream,
}
each_table = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)


@each_table
def test_a_stream_is_a_source_alone_or_among_others(tmp_path, table):
    assert csv2wds.convert(table(), tmp_path / "one").to_arrow() == pa.Table.from_pylist(ROWS)
    assert list(csv2wds.convert([table(), table()], tmp_path / "two")) == ROWS * 2


@each_table
def test_a_stream_is_encoded_as_its_dataset_is_loaded(tmp_path, table):
    columns = {
        "x": csv2wds.Numeric(["n", "x", "day"], fill=-1, dtype="float64"),
        "codes": csv2wds.Categorical(["kind", "text", "n"]),
        "text": "text",
    }
    dataset = csv2wds.convert(pa.Table.from_pylist(ROWS), tmp_path)
    loader = csv2wds.Loader(dataset, 3, columns=columns, shuffle=False, output="arrow")
    assert loader.encoding(table(), output="arrow") == next(iter(loader))


@each_table
def test_a_function_may_return_a_stream(dataset, tmp_path, table):
    assert list(csv2wds.map_batches(dataset(3), tmp_path, lambda _: table(), 3)) == ROWS


def test_decimals_keep_their_digits_as_text_and_integers_are_never_rounded(tmp_path):
    query = "select 12345678901234567890.25 x, 12345678901234567890::hugeint n"
    dataset = csv2wds.convert(duckdb.sql(query), tmp_path / "a", types={"x": "string", "n": "uint64"})
    assert list(dataset) == [{"x": "12345678901234567890.25", "n": 12345678901234567890}]
    with pytest.raises(csv2wds.Error, match=r"column 'n' does not fit int64.*row 0 has '12345678901234567890'"):
        csv2wds.convert(duckdb.sql(query), tmp_path / "b")


def test_an_error_counts_rows_from_the_start_of_the_stream(tmp_path):
    with pytest.raises(csv2wds.Error, match=r"DataFrame 1, column 'x' does not fit int8.*row 2 has '300'"):
        csv2wds.convert(pa.table({"x": [1, 2, 300]}).to_reader(max_chunksize=1), tmp_path, types={"x": "int8"})


def test_a_query_that_fails_late_leaves_no_dataset(tmp_path):
    query = "select (case when i < 2500000 then '1' else 'oops' end)::int n from range(2600000) t(i)"
    with pytest.raises(csv2wds.Error, match=r"DataFrame 1 could not be read.*oops"):
        csv2wds.convert(duckdb.connect().sql(query), tmp_path)
    assert not (tmp_path / "manifest.json").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [(pl.LazyFrame(ROWS), r"not a LazyFrame. Pass its \.collect\(\)"), (pl.DataFrame(ROWS).clear(), "no rows")],
    ids=["lazy", "empty"],
)
def test_what_has_no_rows_to_give_is_refused(tmp_path, source, message):
    with pytest.raises(csv2wds.Error, match=message):
        csv2wds.convert(source, tmp_path)


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_a_series_is_a_list_of_paths_or_one_column(tmp_path, series):
    dataset = csv2wds.convert(series([str(write_csv_files(tmp_path / "data", 2))]), tmp_path / "out")
    scored = csv2wds.map_batches(dataset, tmp_path / "scored", lambda _: series([5, 6]), 2)
    assert scored.to_arrow().to_pydict() == {"prediction": [5, 6]}
