"""Lists and vectors, from every kind of source."""

import datetime as dt
import re
import shlex

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import csv2wds
from csv2wds import Error
from tests.ingest.support import read, read_in_chunks, write
from tests.support.processes import command


def csv_of(folder, *cells):
    return write(folder, pd.DataFrame({"id": range(len(cells)), "x": cells}).to_csv(index=False))


@pytest.mark.parametrize(
    ("kind", "cell", "expected"),
    [
        *[
            ("float64[2]", cell, [0.5, 2.0])
            for cell in ("[0.5, 2]", "[0.5 2. ]", "{0.5,2}", " [ 5e-1,\n 2 ] ", "0.5|2")
        ],
        ("float64[2]", str([np.float32(0.5), np.int64(2)]), [0.5, 2.0]),
        ("float32[]", "[nan, null, -inf]", [None, None, -np.inf]),
        ("int64[]", str(np.arange(99, 139)), list(range(99, 139))),
        ("uint64[]", f"[{2**64 - 1}]", [2**64 - 1]),
        ("int8[]", "[]", []),
        ("int8[]", "NA", None),
        ("int8[3]", "", None),
        ("bool[]", "[True, false]", [True, False]),
        ("date[]", "['2024-02-29']", [dt.date(2024, 2, 29)]),
        (
            "string[]",
            str(["it's", 'a "b"', "c, d\\", "\n\0\U000e0001", "", None]),
            ["it's", 'a "b"', "c, d\\", "\n\0\U000e0001", "", None],
        ),
        ("string[]", '["\\ud83d\\ude00", "null", null]', ["\U0001f600", "null", None]),
        ("string[]", "['a b' 'c']", ["a b", "c"]),
        ("string[]", '{a b,"c,d",NULL}', ["a b", "c,d", None]),
        ("string[]", "Action| Children's|007", ["Action", "Children's", "007"]),
        ("string[]", "(no genres listed)", ["(no genres listed)"]),
        ("string[]", "NA", ["NA"]),
    ],
)
def test_a_cell_is_read_as_programs_write_it(tmp_path, kind, cell, expected):
    assert read(csv_of(tmp_path, cell), types={"x": kind}).columns["x"] == [expected]


@pytest.mark.parametrize(
    ("kind", "cell", "message"),
    [
        ("float32[3]", "[1, 2]", r"has 2 items, but float32\[3\] has 3"),
        ("float32[]", "[0.1 0.2 ... 0.9]", "was shortened"),
        ("float32[]", "[1e300]", "item '1e300', which is no float32"),
        ("int8[]", "[1, 300]", "item '300', which is no int8"),
        ("int64[]", "[1.5]", "item '1.5'"),
        ("int64[]", "[1,,2]", "item ''"),
        ("int64[]", "1;2", "--list-separator ';'"),
        ("int64[]", "[__import__('os')]", "which is no int64"),
        ("string[]", "['a', 'b", "is not a list"),
        ("string[]", "[['a']]", "is not a list"),
    ],
)
def test_a_cell_that_does_not_fit_is_a_bad_row_with_its_place(tmp_path, kind, cell, message):
    path = csv_of(tmp_path, "[1, 2, 3]", cell, "[4, 5, 6]")
    with pytest.raises(Error, match=rf"(?s)data\.csv, line 3: .* in column 'x' .*{message}"):
        read(path, types={"x": kind})
    result = read_in_chunks(path, 16, types={"x": kind}, on_bad_rows="quarantine")
    assert (result.columns["id"], [row.line for row in result.bad_rows]) == ([0, 2], [3])


@pytest.mark.parametrize(("separator", "cell"), [(",", "a, b"), ("space", " a  b"), ("::", "a::b"), ("·", "a·b")])
def test_a_list_with_no_brackets_is_split_at_the_separator(tmp_path, separator, cell):
    assert read(csv_of(tmp_path, cell), types={"x": "string[]"}, list_separator=separator).columns["x"] == [["a", "b"]]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["[0.1, 2]", "[3, 4]", ""], "float32[2]"),
        (["[1, 2]", "[]"], "int64[]"),
        (["1|2", "3", "4|5|6"], "int64[]"),
        (["Action|Comedy", "Drama"], "string[]"),
        (["['a', 'b']", "['c', 'd']"], "string[]"),
    ],
)
def test_text_that_looks_like_lists_stays_text_with_a_notice_that_works(tmp_path, cells, kind):
    result = read(path := csv_of(tmp_path, *cells))
    assert result.types[1] == "string"
    flag = re.search(r"looks like a list\. Pass (.*) to store", result.said)[1]
    assert "look" not in command("convert", path, "-o", tmp_path / "out", *shlex.split(flag)).stderr
    assert f" {kind} " in command("info", tmp_path / "out").stdout


@pytest.mark.parametrize("cells", [["[deleted]", "[removed]"], ['{"a": 1, "b": 2}'] * 2, ["a|b", *"cdefg"]])
def test_other_text_gets_no_such_notice(tmp_path, cells):
    assert not read(csv_of(tmp_path, *cells)).notices


TABLE = pa.table(
    {
        "vector": pa.array([[0.5, None], [1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "ids": pa.array([[1, None], None, []], pa.large_list(pa.int16())),
        "tags": [["a", ""], [None], None],
    }
)


@pytest.mark.parametrize("source", ["arrow", "parquet", "polars", "pandas"])
def test_lists_keep_their_own_types(tmp_path, source):
    pq.write_table(TABLE, path := tmp_path / "a.parquet")
    frames = {
        "arrow": TABLE,
        "parquet": path,
        "polars": pl.from_arrow(TABLE),
        "pandas": TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    }
    data = csv2wds.convert(frames[source], tmp_path / "out")
    assert data.schema.types == [pa.list_(pa.float32(), 2), pa.list_(pa.int16()), pa.list_(pa.string())]
    assert list(data) == TABLE.to_pylist()


def test_a_column_of_arrays_can_become_vectors(tmp_path):
    frame = pd.DataFrame({"x": [np.array([0.1, np.nan]), None, np.ones(2)]})
    data = csv2wds.convert(frame, tmp_path / "a", types={"x": "float32[2]"})
    assert [row["x"] for row in data] == [[np.float32(0.1), None], None, [1, 1]]
    with pytest.raises(Error, match=r"column 'x' does not fit float32\[3\].*row 0"):
        csv2wds.convert(frame, tmp_path / "b", types={"x": "float32[3]"})


def test_parquet_files_that_differ_get_a_type_that_holds_both(tmp_path):
    for number, lists in enumerate([[[]], [[1, 2]], [[0.5], None]]):
        pq.write_table(pa.table({"x": lists}), tmp_path / f"{number}.parquet")
    assert read(tmp_path).columns["x"] == [[], [1, 2], [0.5], None]


@pytest.mark.parametrize(
    ("last", "item"),
    [("[2]", "int64"), ("[0.5]", "double"), ('["a"]', "string"), (f"[{2**70}]", "string"), ("null", "int64")],
)
def test_the_type_of_json_arrays_follows_from_all_of_them(tmp_path, last, item):
    path = write(tmp_path, '{"x": []}\n' + '{"x": [1, null]}\n' * 50 + f'{{"x": {last}}}\n', "a.jsonl")
    result = read_in_chunks(path, 64)
    assert (result.types, len(result.rows)) == ([f"list<item: {item}>"], 52)
    assert result.columns["x"][1] == ["1" if item == "string" else 1, None]


@pytest.mark.parametrize(("usual", "odd"), [("[1]", '"[2]"'), ("[1]", "2"), ('"a"', "[2]")])
def test_json_that_mixes_arrays_with_other_values_is_refused(tmp_path, usual, odd):
    path = write(tmp_path, f'{{"x": {usual}}}\n' * 50 + f'{{"x": {odd}}}\n', "a.jsonl")
    with pytest.raises(Error, match=r"line 51: .* in column 'x' is (not )?a list"):
        read_in_chunks(path, 64)


@pytest.mark.parametrize("options", [{"where": "ids == 1"}, {"split": "a=0.5,b=0.5", "split_by": "ids"}])
def test_lists_cannot_be_compared_or_split_by(tmp_path, options):
    with pytest.raises(Error, match=r"column 'ids' is int16\[\]"):
        csv2wds.convert(TABLE, tmp_path, **options)
