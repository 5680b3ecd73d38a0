import braceexpand
import numpy as np
import pyarrow as pa
import pytest
import torch
import webdataset as wds

import csv2wds
from csv2wds import Dataset, Error, Numeric, map_batches
from tests.support.processes import ROOT, command, reports, torchrun


def test_each_input_row_gets_one_output_row_in_order_with_kept_columns_exact(dataset, tmp_path):
    model = torch.nn.Linear(2, 1)
    scored = map_batches(
        dataset(),
        tmp_path,
        lambda batch: model(batch["x"]),
        64,
        columns={"x": Numeric(["id", "half"])},
        keep=["name", "half"],
    ).to_pandas()
    assert scored[["name", "half"]].equals(Dataset(dataset()).to_pandas(["name", "half"]))
    expected = model(torch.arange(1000.0)[:, None] * torch.tensor([1, 0.5])).detach()[:, 0]
    np.testing.assert_allclose(scored["prediction"], expected, rtol=1e-4, atol=1e-4)
    assert command("export", tmp_path).stdout.startswith("name,half,prediction\nrow 0,0.0,")


def test_a_matrix_becomes_columns_and_a_reused_buffer_does_no_harm(dataset, tmp_path):
    buffer = np.empty(50)

    def function(batch):
        buffer[:] = batch["id"]
        return {
            "p": np.stack([buffer, -buffer], axis=1),
            "own": buffer,
            "upper": [name.upper() for name in batch["name"]],
        }

    scored = map_batches(dataset(), tmp_path, function, 50, output="numpy")
    assert scored[7] == {"p_0": 7, "p_1": -7, "own": 7, "upper": "ROW 7"}


@pytest.mark.parametrize(
    ("output", "function"), [("pandas", lambda frame: frame[["id"]]), ("arrow", lambda table: table.select(["id"]))]
)
def test_tables_go_in_and_out(dataset, tmp_path, output, function):
    assert map_batches(dataset(), tmp_path, function, 300, output=output).to_arrow() == Dataset(dataset()).to_arrow(
        ["id"]
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: batch["id"][1:], "one value for each"),
        (lambda batch: batch["id"].sum(), "one value for each"),
        (lambda batch: {"name": batch["id"]}, "Rename"),
        (lambda batch: batch["name"] if batch["id"][0] else batch["id"], "does not fit int64"),
    ],
)
def test_a_wrong_result_is_an_error_and_leaves_nothing(dataset, tmp_path, function, message):
    with pytest.raises(Error, match=message):
        map_batches(dataset(), tmp_path, function, 64, keep="name")
    assert not list(tmp_path.iterdir())


def test_overwrite_refuses_text_and_leaves_the_dataset(dataset, tmp_path):
    csv2wds.map_batches(dataset(), tmp_path, lambda batch: batch["id"], 500)
    with pytest.raises(Error, match="overwrite must be True or False, not 'false'"):
        csv2wds.map_batches(dataset(7), tmp_path, lambda batch: batch["id"], 500, overwrite="false")
    assert len(csv2wds.Dataset(tmp_path)) == 1000


def test_one_rank_can_work_alone(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert len(map_batches(dataset(), tmp_path, lambda batch: batch["id"], 500, rank=0, world_size=1)) == 1000


@pytest.mark.slow
def test_three_ranks_write_one_dataset_or_none(dataset, tmp_path):
    torchrun(3, ROOT / "tests/jobs/score.py", dataset(), dataset(2), tmp_path)
    scored = Dataset(tmp_path / "scored")
    assert scored.to_arrow().to_pydict() == {
        "name": [f"row {row}" for row in range(1000)],
        "double": list(range(0, 2000, 2)),
        "rank": [0] * 334 + [1] * 333 + [2] * 333,
    }
    command("verify", scored.url)
    assert len(list(braceexpand.braceexpand(scored.pattern))) == 12
    keys = [sample["__key__"] for sample in wds.WebDataset(scored.pattern, shardshuffle=False)]
    assert len(set(keys)) == len(keys) == 12
    assert list(Dataset(tmp_path / "tiny")) == [{"double": 0, "rank": 0}, {"double": 2, "rank": 1}]
    for rank, (exists, failed) in enumerate(reports(tmp_path)):
        assert "already holds a dataset" in exists
        assert ("rank 1 gives up" if rank == 1 else "no dataset was committed") in failed
    assert not (tmp_path / "failed/manifest.json").exists()
    again = csv2wds.map_batches(dataset(2), tmp_path / "failed", lambda batch: batch["id"], 8)
    assert [path.name for path in (tmp_path / "failed").glob("shard*")] == [again.pattern.rpartition("/")[2]]


def test_an_empty_dest_is_refused_and_not_taken_for_the_current_folder(dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Error, match="dest must be a folder"):
        map_batches(dataset(), "", lambda batch: batch["id"], 500)
    assert not list(tmp_path.iterdir())


def test_a_set_of_kept_columns_has_the_same_order_in_every_process(dataset, tmp_path):
    scored = map_batches(dataset(), tmp_path, lambda batch: batch["id"], 500, keep={"name", "id", "half"})
    assert scored.schema.names == ["half", "id", "name", "prediction"]


def test_types_takes_patterns(dataset, tmp_path):
    def matrices(batch):
        return dict.fromkeys(("p", "v1", "v2"), np.ones((len(batch["id"]), 2)))

    types = {"p_*": "float32", "p_1": "int8", "v{1,2}": "float32[2]"}
    assert map_batches(dataset(), tmp_path, matrices, 500, types=types).schema == pa.schema(
        {"p_0": pa.float32(), "p_1": pa.int8(), "v1": pa.list_(pa.float32(), 2), "v2": pa.list_(pa.float32(), 2)}
    )
