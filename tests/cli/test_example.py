"""The loops that new users paste: the one that `convert` prints, and the README's."""

import re

import pandas as pd
import pytest
import torch

from tests.support.processes import ROOT, command

pytestmark = pytest.mark.filterwarnings("error")

ROWS = range(60)
COLUMNS = {
    "id": list(ROWS),
    "age": [None if row % 7 == 0 else 20 + row % 9 for row in ROWS],
    "huge": [2**40 + row * row for row in ROWS],
    "ratio": [float("inf") if row == 3 else row / 8 for row in ROWS],
    "day": [f"2024-01-{row % 28 + 1:02d}" for row in ROWS],
    "city": [("Oslo", "Rome", None)[row % 3] for row in ROWS],
    "review": [f"review number {row}" for row in ROWS],
    "blank": [None] * 60,
}


def run_example(tmp_path, columns, *flags):
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    summary = command("convert", tmp_path / "a.csv", "-o", tmp_path / "out", "--header", *flags).stdout
    exec(code := summary.split("Load it with:")[1], found := {})
    return code, found


@pytest.mark.parametrize(
    ("label", "values", "dtype"),
    [
        ("label", [0, 1], torch.int64),
        ("Target", [0.5, 1.5], torch.float32),
        ("is_class", [True, False], torch.bool),
        ("y", ["ham", "spam"], torch.int64),
        ("label", [1, None], torch.float32),
    ],
)
def test_each_column_is_encoded_to_suit_its_type_and_the_label_is_no_feature(tmp_path, label, values, dtype):
    code, found = run_example(tmp_path, {label: values * 30} | COLUMNS)
    assert found["loader"].encoding.columns == ["age", "huge", "day", "city", "review", label]
    assert re.search(rf'"y": .*"{label}".*# YOUR LABEL', code) and code.count(f'"{label}"') == 1 + 2 * (label == "y")
    assert (found["x"].shape, found["codes"].shape, len(found["text"]), found["y"].dtype) == (
        (60, 3),
        (60, 1),
        60,
        dtype,
    )
    assert found["x"].abs().max() < 5


def test_with_no_telling_name_the_last_whole_column_stands_for_the_label(tmp_path):
    code, _ = run_example(tmp_path, {"length": [1.5, 2.5] * 9, "species": ["a", "b"] * 9, "weight": [1, None] * 9})
    assert '"y": csv2wds.Label("species")' in code


@pytest.mark.parametrize(("kinds", "last"), [(2, "hour"), (3, "campaign_id"), (3, "ID")])
def test_a_binary_column_is_a_likely_label_and_an_id_is_not(tmp_path, kinds, last):
    code, _ = run_example(tmp_path, {"state": list("abc"[:kinds]) * (18 // kinds), last: [1, 5, 9] * 6})
    assert '"y": csv2wds.Label("state")' in code


@pytest.mark.parametrize("name", COLUMNS)
def test_the_example_runs_on_any_one_column(tmp_path, name):
    _, found = run_example(tmp_path, COLUMNS, "--columns", name)
    assert found["loader"].encoding.columns == [name]


def test_a_wide_table_gets_a_short_example(tmp_path):
    code, found = run_example(tmp_path, {"label": [1, 2]} | {f"pixel{at}": [0, 9] for at in range(784)})
    assert f"{found['x'].shape[1]} of 784" in code
    assert len(code) < 700


@pytest.mark.parametrize("split", ["val=0.6,train=0.4", "small=0.3,big=0.7"])
def test_the_example_trains_on_the_training_split_and_encodes_the_other_alike(tmp_path, split):
    code, found = run_example(tmp_path, COLUMNS, "--split", split)
    assert re.search(r'^loader = .*/(train|big)"', code, re.MULTILINE)
    assert len(found["y"]) + len(next(iter(found["held_out"]))["y"]) == 60
    assert found["held_out"].encoding is found["loader"].encoding


def test_the_loop_in_the_readme_takes_all_its_steps_when_run_again(flights):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    setup, loop = code.replace('"flights"', repr(flights)).split("\nfor epoch")
    exec(setup, found := {})
    for runs in (1, 2):
        exec(f"for epoch{loop}", found)
        assert found["loader"].metrics.rows == runs * 2 * 20_001
