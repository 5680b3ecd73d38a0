"""Columns of bytes, from Parquet files and frames."""

import json
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import csv2wds
from csv2wds import Error, Loader, kernels
from tests.support.processes import command

LAYOUTS = pytest.mark.parametrize("layout", ["blocks", "rows"])
RANDOM = np.random.default_rng(0)
VALUES = [b"", None, bytes(1024), b"\xff\n", None, *(RANDOM.bytes(size) for size in RANDOM.integers(1, 3000, 60))]
TABLE = pa.table({"id": range(len(VALUES)), "blob": VALUES, "name": [f"row {row}" for row in range(len(VALUES))]})


@LAYOUTS
@pytest.mark.parametrize("kind", ["pandas", "arrow", "parquet", "dataset"])
def test_bytes_come_back_from_every_source_that_has_them(tmp_path, kind, layout):
    source = {"pandas": TABLE.to_pandas(), "arrow": TABLE}.get(kind, tmp_path / f"source.{kind}")
    if kind == "parquet":
        pq.write_table(TABLE, source, row_group_size=20)
    elif kind == "dataset":
        csv2wds.convert(TABLE, source, layout="rows")
    data = csv2wds.convert(source, tmp_path / "out", layout=layout, block_rows=7, shuffle=True)
    assert data.to_arrow().sort_by("id") == TABLE
    assert data.stats["blob"].missing == 2
    assert json.loads(command("info", "--json", data.url).stdout)["format_version"] == 2
    command("verify", data.url)


@pytest.mark.parametrize("arrow", [pa.large_binary(), pa.binary_view(), pa.binary(2)], ids=str)
def test_every_form_of_bytes_in_arrow_is_stored(tmp_path, arrow):
    data = csv2wds.convert(pa.table({"x": pa.array([b"\xff\0", None], arrow)}), tmp_path)
    assert data.to_arrow() == pa.table({"x": [b"\xff\0", None]})


@LAYOUTS
@pytest.mark.parametrize("compiled", {kernels.COMPILED, False})
@pytest.mark.parametrize("output", ["torch", "arrow", "pandas"])
def test_a_batch_holds_the_bytes_of_its_rows(tmp_path, monkeypatch, layout, compiled, output):
    data = csv2wds.convert(TABLE, tmp_path, layout=layout, block_rows=7)
    monkeypatch.setattr(kernels, "COMPILED", compiled)
    batches = [
        batch.to_pydict() if output == "arrow" else batch
        for rank in range(2)
        for batch in Loader(data, 8, output=output, rank=rank, world_size=2, pad_last=True)
    ]
    got = [(int(row), blob) for batch in batches for row, blob in zip(batch["id"], batch["blob"], strict=True)]
    assert set(got) == set(enumerate(VALUES))
    assert {type(blob) for _, blob in got} == {bytes, type(None)}


def test_a_saved_encoding_takes_bytes_from_a_frame(tmp_path):
    Loader(csv2wds.convert(TABLE, tmp_path / "out"), 8, columns=["blob"]).encoding.save(tmp_path / "encoding.json")
    assert csv2wds.Encoding.load(tmp_path / "encoding.json")(pd.DataFrame({"blob": VALUES})) == {"blob": VALUES}


def test_in_the_rows_layout_bytes_are_a_member_named_by_their_column(tmp_path):
    csv2wds.convert(
        pa.table({"jpg": [b"a", None], "JSON": [b"b", b"c"], "Raw data!": [b"d", None]}), tmp_path, layout="rows"
    )
    with tarfile.open(tmp_path / "shard-000000.tar") as tar:
        members = [(member.name[11:], tar.extractfile(member).read()) for member in tar]
    assert members[:3] == [("0.jpg", b"a"), ("0.json.json", b"b"), ("0.raw.data", b"d")]
    assert json.loads(members[-1][1]) == {"jpg": None, "JSON": "json.json", "Raw data!": None}


def test_bytes_are_shown_by_their_size_and_exported_as_base64(tmp_path):
    csv2wds.convert(TABLE[2:], tmp_path / "out")
    assert "<1.0 kB>" in command("head", tmp_path / "out").stdout
    for name in ("rows.csv", "rows.jsonl", "rows.parquet"):
        command("export", tmp_path / "out", "-o", tmp_path / name)
        again = csv2wds.convert(tmp_path / name, tmp_path / "again", types={"blob": "bytes"}, overwrite=True)
        assert again.to_arrow() == TABLE[2:]


@pytest.mark.parametrize("odd_one", [0, 2])
def test_files_that_disagree_on_whether_a_column_is_bytes_are_refused(tmp_path, odd_one):
    for number in range(6):  # File 2 is not among those that are looked at first.
        pq.write_table(pa.table({"x": [b"abcd" if number == odd_one else "abcd"]}), tmp_path / f"{number}.parquet")
    with pytest.raises(Error, match="'x' holds bytes in some files"):
        csv2wds.convert(tmp_path / "*.parquet", tmp_path / "out")


def test_infinity_comes_back_from_the_rows_layout_beside_every_other_value(tmp_path):
    table = pa.table({"x": [np.inf, None, -np.inf], "list": [[np.inf], [], None], "blob": [b"a", None, b""]})
    table = table.append_column("big", pa.array([2**64 - 1, 0, None], pa.uint64()))
    data = csv2wds.convert(table, tmp_path, layout="rows")
    assert data.to_arrow().to_pydict() == table.to_pydict()
    assert data.to_arrow(["big"]) == table.select(["big"])
