"""What a batch of windows or of groups holds."""

import numpy as np
import pandas as pd
import pytest

import csv2wds
from csv2wds import Categorical, Encoding, Error, Label, Loader, Numeric, Text
from csv2wds.dataset import keys, spans
from tests.support.data import with_lists

pytestmark = pytest.mark.filterwarnings("ignore:.* leaves out")


@pytest.mark.parametrize("output", ["torch", "numpy", "arrow", "pandas"])
def test_entries_take_their_parts_of_a_window(stored, output):
    columns = {
        "x": Numeric(["id", "half"], rows=slice(4)),
        "y": Numeric("id", rows=slice(4, None)),
        "every other": Categorical(["label"], rows=slice(None, None, 2)),
        "last": Label("label", rows=-1),
        "text": Text("name", rows=slice(1, 3)),
        "one text": Text("name", rows=0),
        "id": "id",
    }
    view = stored().windows(6, stride=5)
    encoding = Encoding.from_json(Loader(view, 1, columns=columns).encoding.to_json())
    batch = next(iter(Loader(view, 50, columns=encoding, output=output, row_ids=True)))
    if output in ("arrow", "pandas"):
        batch = batch.to_pydict() if output == "arrow" else {name: batch[name].tolist() for name in batch}
    assert len(batch["__row__"]) == 50
    for at, first in enumerate(map(int, batch["__row__"])):
        rows = range(first, first + 6)
        assert {name: nested(batch[name][at]) for name in columns} == {
            "x": [[row, row / 2] for row in rows[:4]],
            "y": list(rows[4:]),
            "every other": [[row % 3 + 1] for row in rows[::2]],
            "last": rows[-1] % 3,
            "text": [f"row {row}" for row in rows[1:3]],
            "one text": f"row {first}",
            "id": list(rows),
        }


def nested(value):
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(nested, value)) if isinstance(value, list) else value


def test_lists_and_vectors_get_a_window_axis_and_a_ragged_keeps_a_list_for_each_row(tmp_path):
    data = csv2wds.convert(with_lists(60), tmp_path, block_rows=7)
    whole = {"v": Numeric("vector", fill=0), "padded": Numeric("history", length=2), "tags": Categorical("tags")}
    parts = {
        "v": whole["v"],
        "padded": Numeric("history", length=2, rows=1),
        "tags": Categorical("tags", rows=slice(2)),
    }
    (rows,) = Loader(data, 60, columns=whole, shuffle=False, output="numpy")
    (batch,) = Loader(data.windows(3), 64, columns=parts, output="numpy", row_ids=True, pad_last=True)
    firsts = batch["__row__"][:, None]
    assert batch["v"].tolist() == rows["v"][firsts + np.arange(3)].tolist()
    assert batch["padded"].tolist() == rows["padded"][firsts[:, 0] + 1].tolist()
    assert batch["tags"].tolist() == [rows["tags"].tolist()[row] for row in (firsts + np.arange(2)).ravel()]
    assert "not shown: &#x27;vector" in data.windows(3)._repr_html_()
    with pytest.raises(Error, match="lists of lists"):
        csv2wds.convert(data.windows(3), tmp_path / "copy")


def test_an_encoding_of_windows_serves_rows_and_decodes_windows(stored):
    loader = Loader(stored().windows(4), 2, columns={"x": Numeric(["id", "half"], True, rows=slice(3))}, shuffle=False)
    batch = next(iter(loader))
    assert loader.encoding(stored()[1:4])["x"].tolist() == batch["x"][1].tolist()
    assert loader.encoding.decode("x", batch["x"])["id"] == pytest.approx([0, 1, 2, 1, 2, 3], abs=1e-3)


def test_a_table_of_groups_has_the_offset_of_each_rows_group(stored):
    batch = next(iter(Loader(stored().groups(["key", "user"]), 9, output="pandas")))
    assert batch["__offsets__"].nunique() == 9
    assert batch["__offsets__"].tolist() == batch.reset_index().groupby("key")["index"].transform("min").tolist()


def test_keys_shorter_than_a_window_are_counted(stored, frame):
    short = frame.key.value_counts().loc[lambda sizes: sizes < 7]
    with pytest.warns(UserWarning, match=f"leaves out {len(short)} keys .* hold {short.sum()} of the 600 rows") as said:
        Loader(stored(11).windows(7, by="key"), 4, columns=["id"])
    assert {each.filename for each in said} == {__file__}


def test_rows_with_no_key_are_one_group(tmp_path):
    data = csv2wds.convert(pd.DataFrame({"id": range(5), "k": ["a", None, None, None, ""]}), tmp_path, block_rows=2)
    assert data.groups("k").to_arrow()["id"].to_pylist() == [[0], [1, 2, 3], [4]]


@pytest.mark.parametrize("keys_in_memory", [3, 1000])
def test_a_key_that_comes_again_is_an_error_that_names_the_cure(tmp_path, monkeypatch, keys_in_memory):
    monkeypatch.setattr(keys, "_KEYS_IN_MEMORY", keys_in_memory)
    frame = pd.DataFrame({"user": [*range(40), 7], "salt": keys_in_memory})
    data = csv2wds.convert(frame, tmp_path / "data", block_rows=4)
    with pytest.raises(Error, match=r"user = 7 are not adjacent.* row 7, .* row 40.*convert --sort-by user"):
        len(data.groups("user"))
    assert len(csv2wds.convert(data, tmp_path / "sorted", sort_by="user").groups("user")) == 40


def test_a_group_too_large_for_memory_is_an_error_that_names_it(stored, frame, monkeypatch):
    monkeypatch.setattr(spans, "MOST_SAMPLE_BYTES", 4000)
    largest = frame.key[frame.groupby("key").id.transform("size").idxmax()]
    with pytest.raises(Error, match=f"the group with key = {largest} has 90 rows"):
        Loader(stored(13).groups("key"), 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: data.windows(0), "length must be a whole number"),
        (lambda data: data.groups(None), "takes a column's name"),
        (lambda data: Loader(data.windows(91, by="key"), 1), "empty: no key has enough rows"),
        (lambda data: Numeric("id", rows=[0, 24]), "must be a forward slice"),
        (lambda data: Loader(data, 1, columns={"x": Numeric("id", rows=0)}), "has no windows"),
        (lambda data: Loader(data.windows(4), 1, columns={"x": Numeric("id", rows=4)}), "within a window of 4"),
        (lambda data: Loader(data.windows(4), 1, columns={"x": Numeric("id", rows=slice(2, 6))}), "within a window"),
        (lambda data: Loader({data.windows(4): 1, data: 1}, 1, steps_per_epoch=1), "cannot share a batch"),
    ],
)
def test_wrong_use_says_what_to_do(stored, make, message):
    with pytest.raises(Error, match=message):
        make(stored())


def test_convert_writes_a_row_of_lists_for_each_sample(stored, frame, tmp_path):
    windows = csv2wds.convert(stored(11).windows(3, stride=2), tmp_path / "windows", columns=["id", "name"])
    assert len(windows) == 299 and windows[5] == {"id": [10, 11, 12], "name": ["row 10", "row 11", "row 12"]}
    groups = csv2wds.convert(stored(11).groups("key"), tmp_path / "groups")
    assert groups.to_arrow()["id"].to_pylist() == frame.groupby("key", sort=False).id.agg(list).tolist()


def test_map_batches_writes_a_row_for_each_window_and_for_each_row_of_a_group(stored, frame, tmp_path):
    def scored(view, name, function):
        return csv2wds.map_batches(view, tmp_path / name, function, 7, columns=["id"], keep="name").to_pandas()

    windows = scored(stored().windows(3), "windows", lambda batch: batch["id"][:, -1])
    assert (windows.name.tolist(), windows.prediction.tolist()) == (frame.name[:-2].tolist(), frame.id[2:].tolist())
    groups = scored(stored().groups("key"), "groups", lambda b: (n := b["__offsets__"].diff()).repeat_interleave(n))
    assert groups.name.tolist() == frame.name.tolist()
    assert groups.prediction.tolist() == frame.groupby("key").id.transform("size").tolist()
