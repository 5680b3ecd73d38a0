"""What a release stored must open, whole, in every later one. Add a folder to `released/`; never change one."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import csv2wds
from tests.support.processes import command

pytestmark = pytest.mark.filterwarnings("ignore:.*(would leave|leaves out):UserWarning")

RELEASED = Path(__file__).with_name("released")
releases = pytest.mark.parametrize("release", sorted(RELEASED.glob("*[0-9]")), ids=lambda path: path.name)


@releases
@pytest.mark.parametrize("layout", ["blocks", "rows"])
def test_a_released_dataset_opens_whole_and_can_grow(release, layout, tmp_path):
    command("verify", release / layout)
    assert command("export", release / layout).stdout == (release / "rows.csv").read_text()
    stats = csv2wds.Dataset(release / layout).stats
    assert (stats["id"].mean, stats["city"].values) == (11.5, {"Oslo": 6, "Zürich": 6, "東京": 6})
    shutil.copytree(release / layout, tmp_path / "copy")
    assert csv2wds.convert(release / "rows.csv", tmp_path / "copy", append=True).stats["city"].values["Oslo"] == 12


def source_of(release, case):
    """A case names a dataset or a list to join, and the calls that make a view of it; or it is a mix of such."""
    if "mix" in case:
        return {source_of(release, part): part["weight"] for part in case["mix"]}
    names = case["dataset"]
    view = csv2wds.Dataset([release / name for name in names] if isinstance(names, list) else release / names)
    for method, arguments, keywords in case.get("view", ()):
        view = getattr(view, method)(*arguments, **keywords)
        view = view[case["side"]] if method == "fold" else view
    return view


def assert_batch(batch, path):
    """The file has text as it is, and tensors as lists of the default dtypes."""
    expected = json.loads(path.read_text())
    assert list(batch) == list(expected)
    for name, values in batch.items():
        if isinstance(values, list):
            assert values == expected[name]
        else:
            torch.testing.assert_close({name: values}, {name: torch.tensor(expected[name])})


@releases
def test_released_states_resume_with_the_same_batches(release):
    for case in json.loads((release / "states.json").read_text()):
        options = {name: tuple(value) if isinstance(value, list) else value for name, value in case["options"].items()}
        for rank, rest in enumerate(case["rest"]):
            loader = csv2wds.Loader(source_of(release, case), rank=rank, **options)
            loader.load_state_dict(case["state"])
            assert [batch["id"].tolist() for batch in loader] == rest


@releases
def test_a_released_encoding_gives_the_same_batch(release):
    batch = csv2wds.Encoding.load(release / "encoding.json")(csv2wds.Dataset(release / "blocks").to_pandas())
    assert_batch(batch, release / "encoded.json")


def test_a_released_encoding_takes_the_same_parts_of_windows():
    release = RELEASED / "0.2.0"
    windows = csv2wds.Dataset(release / "blocks").windows(3, stride=3, by="user")
    (batch,) = csv2wds.Loader(windows, 24, columns=csv2wds.Encoding.load(release / "encoding.json"), shuffle=False)
    assert_batch(batch, release / "encoded-windows.json")


@pytest.mark.parametrize("layout", ["blocks", "rows"])
def test_released_lists_open_whole_and_their_encoding_gives_the_same_batch(layout):
    release = RELEASED / "0.2.0-lists"
    command("verify", release / layout)
    assert list(csv2wds.Dataset(release / layout)) == json.loads((release / "rows.json").read_text())
    encoding = csv2wds.Encoding.load(release / "encoding.json")
    (batch,) = csv2wds.Loader(release / layout, 24, columns=encoding, shuffle=False)
    expected = json.loads((release / "encoded.json").read_text())
    torch.testing.assert_close(batch.pop("x"), torch.tensor(expected.pop("x")))
    assert {name: values.tolist() for name, values in batch.items()} == expected


@pytest.mark.parametrize(("layout", "label"), [("blocks", "label"), ("rows", "label"), ("tars", "cls")])
def test_released_files_and_indexed_tars_open_whole(layout, label):
    release = RELEASED / "0.2.0-files"
    command("verify", release / layout)
    (batch,) = csv2wds.Loader(release / layout, 4, shuffle=False)
    assert [file.hex() for file in batch["jpg"]] == json.loads((release / "files.json").read_text())
    assert (batch["id"].tolist(), batch[label].tolist()) == ([0, 1, 2, 3], [0, 1, 2, 0])
