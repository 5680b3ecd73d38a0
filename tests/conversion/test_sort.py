import os
from itertools import product

import numpy as np
import pandas as pd
import pytest

import csv2wds
from csv2wds.conversion.executors.threads import ThreadExecutor


def table(rows=4000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": np.arange(rows),
            "user": rng.choice(["ann", "Bo", "émile", "zoë", "a", "ab"], rows, p=[0.7, 0.1, 0.05, 0.05, 0.05, 0.05]),
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 3000, rows), "s"),
            "x": rng.choice([-np.inf, -1.5, -0.0, 0.0, 2.0, np.nan], rows),
            "flag": rng.random(rows) < 0.5,
            "same": 7,
            "down": -np.arange(rows),
            **{name: rng.integers(-(2**63), 2**63, rows) for name in ("a", "b", "c")},
        }
    )
    frame.loc[rng.random(rows) < 0.05, "user"] = None
    return frame


KEYS = ["user", "user,time", "x,flag", "same", "id", "down", "flag,a,b,c"]


@pytest.mark.parametrize(("keys", "memory"), [*product(KEYS, [1 << 30, 20_000]), ("time", 2000)])
def test_rows_are_sorted_stably_with_missing_values_last_however_little_memory_there_is(
    tmp_path, monkeypatch, keys, memory
):
    monkeypatch.setattr(ThreadExecutor, "shuffle_bytes", memory)
    frame = table()
    frames = (frame[at : at + 500] for at in range(0, len(frame), 500))
    result = csv2wds.convert(frames, tmp_path, sort_by=keys.split(",")).to_pandas()
    expected = frame.sort_values(keys.split(","), kind="stable")
    assert result.id.tolist() == expected.id.tolist()
    assert result.a.tolist() == expected.a.tolist()


def test_a_sort_needs_little_more_disk_than_its_rows_take(tmp_path, monkeypatch):
    monkeypatch.setattr(ThreadExecutor, "shuffle_bytes", 400_000)
    rows, ends, pwrite = 2_000_000, [], os.pwrite
    monkeypatch.setattr(
        os, "pwrite", lambda file, data, at: ends.append((file, at + len(data))) or pwrite(file, data, at)
    )
    keys = np.random.default_rng(0).permutation(rows)
    frames = (pd.DataFrame({"key": part}) for part in np.split(keys, 40))
    assert np.array_equal(csv2wds.convert(frames, tmp_path, sort_by="key").to_pandas().key, np.arange(rows))
    sizes = dict(sorted(ends))
    assert keys.nbytes < sum(sizes.values()) < 1.3 * keys.nbytes


def test_a_sort_changes_neither_the_filter_nor_the_splits_and_its_columns_need_not_be_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(ThreadExecutor, "shuffle_bytes", 10_000)
    frame = table()
    frame.to_csv(tmp_path / "data.csv", index=False)
    options = {"columns": ["id"], "where": "flag == true", "split": "a=0.5,b=0.5"}
    plain = csv2wds.convert(tmp_path / "data.csv", tmp_path / "plain", **options)
    for name, data in csv2wds.convert(tmp_path / "data.csv", tmp_path / "sorted", sort_by="us*", **options).items():
        expected = frame.loc[plain[name].to_pandas().id].sort_values("user", kind="stable")
        assert data.to_pandas().to_dict("list") == {"id": expected.id.tolist()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sort_by": "usr"}, "--sort-by.*'usr'"),
        ({"sort_by": "tags"}, "--sort-by: column 'tags' is int64.*single value"),
        ({"sort_by": "user", "shuffle": True}, "Give one of them"),
    ],
)
def test_a_sort_that_cannot_be_done_is_refused(tmp_path, options, message):
    with pytest.raises(csv2wds.Error, match=message):
        csv2wds.convert(pd.DataFrame({"user": ["a"], "tags": [[1]]}), tmp_path, **options)
