"""A type means the same for every kind of source: in `--type` and `types=`, in an append, and in `where`."""

import datetime as dt
import json
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import csv2wds
from csv2wds.types import TYPE_NAMES
from tests.support.processes import command

FILES = ["csv", "jsonl", "parquet"]
SOURCES = [*FILES, "pandas", "arrow", "dataset"]
LOCAL = [dt.datetime(2024, 2, 29, 23, 59, 59, 123_456), dt.datetime(1969, 12, 31, 1, 2, 3)]
UTC = [time.replace(tzinfo=dt.UTC) for time in LOCAL]

# For each name: the type that is stored, and values that no source would give this type unasked, if there are any.
REQUESTS = {
    **{
        name: (pa.type_for_alias(name), [int(np.iinfo(name).min), int(np.iinfo(name).max)])
        for name in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
    },
    "float32": (pa.float32(), [0.1, -3e38]),
    "float64": (pa.float64(), [7, -2]),
    "bool": (pa.bool_(), [1, 0]),
    "string": (pa.string(), [7, -2]),
    "bytes": (pa.binary(), ["/wA=", "null"]),
    "date": (pa.date32(), ["2024-02-29", "1969-12-31"]),
    "timestamp": (pa.timestamp("us"), LOCAL),
    "timestamp[us]": (pa.timestamp("us"), ["2024-02-29", "1969-12-31"]),
    "timestamp[ns]": (pa.timestamp("ns"), LOCAL),
    "timestamp[ns, tz=UTC]": (pa.timestamp("ns", "UTC"), UTC),
    "timestamp[us, tz=Asia/Tokyo]": (pa.timestamp("us", "Asia/Tokyo"), UTC),
}


def make_source(kind, folder, values):
    """Return a source with `values` as its column `x`, beside a column of text."""
    path = folder / f"data.{kind}"
    plain = [value.isoformat() if isinstance(value, dt.datetime) else value for value in values]
    table = pa.table({"x": pa.array(values, pa.uint64() if 2**64 - 1 in values else None), "s": ["z"] * len(values)})
    if kind == "csv":
        path.write_text("x,s\n" + "".join(f"{'' if value is None else value},z\n" for value in plain))
    elif kind == "jsonl":
        path.write_text("".join(json.dumps({"x": value, "s": "z"}) + "\n" for value in plain))
    elif kind == "parquet":
        pq.write_table(table, path)
    elif kind == "dataset":
        csv2wds.convert(table, path)
    else:
        nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
        return table if kind == "arrow" else table.to_pandas(types_mapper=nullable.get)
    return path


def stored_values(dataset):
    return dataset.to_arrow()["x"].combine_chunks()


def test_every_type_that_help_and_errors_name_is_tested_here():
    assert {name.replace("ZONE", "Asia/Tokyo") for name in TYPE_NAMES} <= set(REQUESTS)


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("name", REQUESTS)
def test_every_storable_type_can_be_asked_of_every_kind_of_source(tmp_path, name, kind):
    arrow, (first, last) = REQUESTS[name]
    source = make_source(kind, tmp_path, values := [first, None, last])
    expected = pa.array(values, arrow) if "int" in name else pa.array(values).cast(arrow)
    expected = pa.array([b"\xff\0", None, b"\x9e\xe9e"]) if name == "bytes" else expected  # from Base64
    assert stored_values(csv2wds.convert(source, tmp_path / "function", types={"x": name})) == expected
    if kind not in ("pandas", "arrow"):
        command("convert", source, "-o", tmp_path / "command", "--type", f"x={name}")
        assert stored_values(csv2wds.Dataset(tmp_path / "command")) == expected


@pytest.mark.parametrize("kind", [*FILES, "pandas", "arrow"])
def test_rows_appended_to_an_int32_dataframe_become_int32(tmp_path, kind):
    csv2wds.convert(pd.DataFrame({"x": np.array([5, 6], np.int32), "s": ["a", "b"]}), tmp_path / "out")
    dataset = csv2wds.convert(make_source(kind, tmp_path, [1]), tmp_path / "out", append=True)
    assert dataset.to_arrow() == pa.table({"x": pa.array([5, 6, 1], pa.int32()), "s": ["a", "b", "z"]})
    assert (dataset.stats["x"].min, dataset.stats["x"].values) == (1, {1: 1, 5: 1, 6: 1})


TOO_LARGE = pytest.mark.parametrize(("name", "good", "bad"), [("int8", 1, 300), ("float32", 0.5, 1e300)])


@TOO_LARGE
@pytest.mark.parametrize("kind", FILES)
def test_an_appended_value_that_is_too_large_is_a_bad_row_with_file_and_line(tmp_path, kind, name, good, bad):
    out, source = tmp_path / "out", make_source(kind, tmp_path, [good, bad, good])
    csv2wds.convert(pd.DataFrame({"x": np.array([7], name), "s": ["a"]}), out)
    line = 3 if kind == "csv" else 2
    with pytest.raises(csv2wds.Error, match=rf"data\.{kind}, line {line}: .* column 'x' .*{name}"):
        csv2wds.convert(source, out, append=True)
    assert len(csv2wds.Dataset(out)) == 1
    dataset = csv2wds.convert(source, out, append=True, on_bad_rows="quarantine")
    assert stored_values(dataset) == pa.array([7, good, good], name)
    (set_aside,) = map(json.loads, next(out.glob("quarantine-*")).read_text().splitlines())
    assert (set_aside["file"], set_aside["line"]) == (str(source), line)


@TOO_LARGE
@pytest.mark.parametrize("kind", ["pandas", "arrow", "dataset"])
def test_a_value_that_is_too_large_in_a_frame_or_dataset_is_an_error_with_its_row(tmp_path, kind, name, good, bad):
    with pytest.raises(csv2wds.Error, match=rf"column 'x' does not fit {name}.*row 1 has"):
        csv2wds.convert(make_source(kind, tmp_path, [good, bad]), tmp_path / "out", types={"x": name})


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize(
    ("options", "kept"), [({"where": "x != 1"}, [2.5]), ({"drop_missing": "x"}, [1, 2.5])], ids=str
)
def test_nan_is_missing_in_every_kind_of_source(tmp_path, kind, options, kept):
    source = make_source(kind, tmp_path, [1.0, math.nan, 2.5, None])
    assert stored_values(csv2wds.convert(source, tmp_path / "out", **options)).to_pylist() == kept


@pytest.mark.parametrize("kind", ["parquet", "pandas", "arrow", "dataset"])
@pytest.mark.parametrize("name", ["int8", "float32"])
def test_a_boolean_column_that_is_asked_for_as_numbers_gives_one_and_zero(tmp_path, kind, name):
    dataset = csv2wds.convert(make_source(kind, tmp_path, [True, None, False]), tmp_path / "out", types={"x": name})
    assert stored_values(dataset) == pa.array([1, None, 0], name)
