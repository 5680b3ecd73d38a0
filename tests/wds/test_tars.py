"""Tars with no manifest."""

import json
from itertools import islice

import pyarrow as pa
import pytest
import torch
import webdataset as wds

import csv2wds
from csv2wds import Categorical, Error, Loader, Numeric
from tests.files.support import write_tar

ENDLESS = {"resample": True, "steps_per_epoch": 12}


@pytest.fixture
def foreign(tmp_path):
    with wds.ShardWriter(str(tmp_path / "part-%02d.tar"), maxcount=40, verbose=0) as writer:
        for row in range(80):
            fields = {"id": row, "score": row if row < 60 else row + 0.5, "name": f"row {row}", "tags": {"a": 1}}
            writer.write({"__key__": f"{row:04d}", "json": fields, "pkl": b"never opened"})
    return f"{tmp_path}/part-{{00..01}}.tar"


@pytest.mark.parametrize("layout", ["blocks", "rows"])
@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_ranks_take_equal_full_steps_with_fewer_shards_than_lanes(dataset, layout, workers):
    pattern = csv2wds.Dataset(dataset(400, layout=layout)).pattern
    taken = [list(Loader(pattern, 16, rank=rank, world_size=3, num_workers=workers, **ENDLESS)) for rank in range(3)]
    assert [[len(batch["id"]) for batch in batches] for batches in taken] == [[16] * 12] * 3
    assert all(
        batch["name"] == [f"row {row}" for row in batch["id"].tolist()] for batches in taken for batch in batches
    )
    assert len({tuple(batches[0]["id"].tolist()) for batches in taken}) == 3


@pytest.mark.slow
def test_any_tars_of_json_rows_load_seeded_from_disk_and_http(foreign, tmp_path, serve):
    def epochs(pattern):
        loader = Loader(pattern, 50, columns={"x": ["id", "score"]}, resample=True).with_epoch(20)
        return [torch.cat([batch["x"] for batch in loader]).tolist() for _ in range(2)]

    first, second = epochs(foreign)
    assert first != second
    assert [first, second] == epochs(foreign.replace(str(tmp_path), serve(tmp_path))) == epochs(f"{tmp_path}/*.tar")
    assert {tuple(row) for row in first} == {(row, row if row < 60 else row + 0.5) for row in range(80)}


@pytest.mark.parametrize("ending", ["gz", "bz2", "zst"])
def test_compressed_tars_load(foreign, tmp_path, ending):
    with pa.output_stream(tmp_path / f"packed.tar.{ending}") as packed:
        packed.write((tmp_path / "part-00.tar").read_bytes())
    batches = Loader(tmp_path / f"packed.tar.{ending}", 50, columns=["id"], **ENDLESS)
    assert {row for batch in batches for row in batch["id"].tolist()} == set(range(40))


def test_a_resume_takes_the_steps_that_are_left(foreign):
    stopped, resumed = (Loader(foreign, 8, columns=["id"], **ENDLESS) for _ in range(2))
    list(islice(stopped, 5))
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    assert [len(list(resumed)), len(list(resumed))] == [7, 12]
    assert resumed.metrics.bytes > resumed.metrics.rows * 1024


def test_statistics_come_from_stats_from(dataset):
    columns = {"c": Categorical("label"), "x": Numeric("id", normalize=True), "label": "label"}
    pattern = csv2wds.Dataset(dataset()).pattern
    batch = next(iter(Loader(pattern, 64, columns=columns, stats_from=dataset(), **ENDLESS)))
    assert torch.equal(batch["c"], batch["label"] + 1)
    with pytest.raises(Error, match="stats_from"):
        Loader(pattern, 64, columns=columns, **ENDLESS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "resample=True and steps_per_epoch"),
        ({"resample": True, "columns": ["id"]}, "Pass steps_per_epoch"),
        ({**ENDLESS, "row_ids": True}, "needs an index"),
        ({**ENDLESS, "columns": ["idd"]}, "Did you mean 'id'"),
        (ENDLESS, "'tags' holds struct"),
        ({**ENDLESS, "columns": ["score"]}, "'score' should be int64"),
    ],
)
def test_wrong_use_says_what_to_do(foreign, options, message):
    with pytest.raises(Error, match=message):
        list(Loader(foreign, 8, **options))


def test_a_field_of_no_one_type_is_refused_only_if_it_is_asked_for(tmp_path):
    tar = write_tar(tmp_path / "a.tar", [("0.json", b'{"id": 0, "odd": 1}'), ("1.json", b'{"id": 1, "odd": "x"}')])
    assert next(iter(Loader(tar, 2, columns=["id"], shuffle=False, **ENDLESS)))["id"].tolist() == [0, 1]
    with pytest.raises(Error, match="'odd' holds values of no one type"):
        Loader(tar, 2, **ENDLESS)


@pytest.mark.parametrize("layout", ["blocks", "rows"])
def test_decode_turns_a_stock_sample_into_a_table(dataset, layout):
    data = csv2wds.Dataset(dataset(layout=layout))
    tables = wds.WebDataset(data.pattern, shardshuffle=False).map(csv2wds.decode)
    assert [row for table in tables for row in table.to_pylist()] == list(data)
