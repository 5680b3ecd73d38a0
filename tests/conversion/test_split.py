import numpy as np
import pytest

import csv2wds
from tests.support.data import numbered, write_csv_files


def ids(data):
    return data.to_arrow()["id"].to_pylist()


@pytest.mark.parametrize("shuffled", [False, True])
def test_splits_have_one_schema_each_row_once_and_statistics_of_their_own(tmp_path, shuffled):
    folder = write_csv_files(tmp_path / "data", 10_000, files=3)
    (folder / "part-4.csv").write_text("id,half,label,name\n10000,1,odd,x\n")
    splits = csv2wds.convert(
        folder, tmp_path / "out", split={"train": 0.8, "val": 0.15, "test": 0.05}, shuffle=shuffled
    )
    assert [data.url for data in splits.values()] == [f"{tmp_path}/out/{name}" for name in ("train", "val", "test")]
    assert sorted(row for data in splits.values() for row in ids(data)) == list(range(10_001))
    assert [len(data) / 10_000 for data in splits.values()] == pytest.approx([0.8, 0.15, 0.05], abs=0.012)
    for data in splits.values():
        assert data.schema == splits["train"].schema
        assert data.stats["id"].mean == pytest.approx(np.mean(ids(data)))
        assert (ids(data) != sorted(ids(data))) == shuffled


def test_a_key_stays_in_its_split_when_data_is_added(tmp_path):
    def users(rows, dest, first=0, **options):
        frame = numbered(rows, first).assign(user=lambda frame: frame.id % 500)
        splits = csv2wds.convert(frame, tmp_path / dest, split="train=0.7,val=0.3", split_by="user", **options)
        return {name: set(data.stats["user"].values) for name, data in splits.items()}

    few, more = users(300, "few"), users(5000, "more")
    assert not more["train"] & more["val"]
    assert few["train"] < more["train"]
    assert few["val"] < more["val"]
    assert users(4700, "few", first=300, append=True) == more
    assert sorted(more["val"])[:6] == [2, 3, 4, 12, 20, 24]


def test_appending_to_splits_gives_the_splits_of_one_conversion(tmp_path):
    whole = csv2wds.convert(numbered(200), tmp_path / "whole", split="a=0.5,b=0.5")
    for rows, first in ((199, 0), (1, 199)):
        grown = csv2wds.convert(numbered(rows, first), tmp_path / "grown", split="a=0.5,b=0.5", append=True)
    assert [ids(data) for data in grown.values()] == [ids(data) for data in whole.values()]


def test_shares_far_from_those_asked_for_get_a_notice(tmp_path, caplog):
    frame = numbered(2000).assign(user=lambda frame: frame.id.clip(upper=1000))
    for name, options in {"rows": {}, "ids": {"split_by": "id"}}.items():
        csv2wds.convert(frame, tmp_path / name, split="train=0.8,val=0.2", **options)
    assert not caplog.messages
    splits = csv2wds.convert(frame, tmp_path / "users", split="train=0.8,val=0.2", split_by="user")
    [notice] = caplog.messages
    assert f"val has {len(splits['val']) / 20:.3g}% of the rows, not 20%. --split-by user keeps" in notice


def test_a_split_that_gets_no_key_is_told_that_split_by_does_not_stratify(tmp_path):
    with pytest.raises(csv2wds.Error, match=r"val would get none of the 90 rows.*--split-by label .* not stratify"):
        csv2wds.convert(numbered(90), tmp_path, split="train=0.99,val=0.01", split_by="label")


@pytest.mark.parametrize("columns", [None, ["id"]])
def test_few_keys_get_a_notice_even_if_the_shares_are_right(tmp_path, caplog, columns):
    frames = [numbered(50, 50 * at).assign(kind=kind) for at, kind in enumerate(["ham", "spam"])]
    options = {"split": "a=0.5,b=0.5", "split_by": "kind", "columns": columns, "seed": 0}
    a, b = (["ham", "spam"][ids(data)[0] // 50] for data in csv2wds.convert(frames, tmp_path, **options).values())
    csv2wds.convert(frames, tmp_path, append=True, **options)
    [notice] = caplog.messages
    assert f"only 2 values: a has '{a}'; b has '{b}'. --split-by kind keeps" in notice
