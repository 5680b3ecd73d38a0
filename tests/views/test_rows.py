"""Filters, samples, folds, joins and balance: what they keep, their statistics, and their errors."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest

import csv2wds
from csv2wds import Categorical, Dataset, Error, Label, Loader, Numeric
from tests.support.processes import command


def ids(view):
    return view.to_arrow(["id"])["id"].to_pylist()


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    frame = pd.DataFrame(
        {
            "id": range(5),
            "a note": ["is missing", "a, b", None, "(x)", "it's"],
            "x": [-0.0, 2.5, None, 1.0, 7.0],
            "big": [2**53, 2**53 + 1, 0, 1, 2],
            "day": pd.date_range("2024-01-01", periods=5).date,
            "tags": [["a"], None, [], ["b"], None],
        }
    )
    return csv2wds.convert(frame, tmp_path_factory.mktemp("odd"), block_rows=2)


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ("a note == is missing", [0]),
        ("a note is missing", [2]),
        ("'a note' IS NOT  missing", [0, 1, 3, 4]),
        ("""a note in ("a, b", '(x)', it's)""", [1, 3, 4]),
        ("a note not in (is missing)", [1, 3, 4]),
        ("x in (0,2.5)", [0, 1]),
        ("x not in (1)", [0, 1, 4]),
        ("big in (9007199254740993, 0.5)", [1]),
        ("day in(2024-01-02, 2024-01-05)", [1, 4]),
        ("tags is missing", [1, 4]),
    ],
)
def test_a_condition_keeps_the_same_rows_in_a_view_and_in_a_conversion(odd, tmp_path, condition, kept):
    assert ids(odd.filter(condition)) == ids(csv2wds.convert(odd, tmp_path, where=condition)) == kept


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: data.filter(), "needs a condition"),
        (lambda data: data.filter(["id > 1"]), "each condition as an argument"),
        (lambda data: data.windows(3).fold(0, of=2), "Call it before, with by="),
        (lambda data: data.filter("id in ()"), "filter 'id in \\(\\)' is not a column"),
        (lambda data: data.filter("__import__('os').getcwd()"), "is not a column"),
        (lambda data: data.filter("lable in (1)"), "filter: there is no column 'lable'. Did you mean 'label'"),
        (lambda data: data.filter("id in (1, two)"), "'two' is not a value of column 'id'"),
        (lambda data: data.sample(10), "above 0 and at most 1"),
        (lambda data: data.fold(5, of=5), "from 0 to below of"),
        (lambda data: data.fold(0, of=2, by="usr"), "fold: by: there is no column"),
        (lambda data: data.windows(3).filter("id > 1"), "must come last"),
        (lambda data: Dataset([data.groups("key"), data]), "Join the datasets first"),
        (lambda data: data.sample(0.5).pattern, "no shards of its own"),
        (lambda data: Loader(data.filter("id < 9").filter("kind == Rare"), 4), "empty.*Rare.* none of the 9 rows"),
        (lambda data: Loader(data, 4, balance=("label", {0: 1, 1: 1, 2: 1, 5: 1})), "no row of class 5"),
        (lambda data: Loader(data.filter("label == 1"), 4, balance="label"), "no row of any class but 1"),
        (lambda data: Loader(data, 4, balance=("kind", {"rare": 1})), "also has 'most', 'some'"),
        (lambda data: Loader(data, 4, balance=("label", {0: -1})), "each class's share"),
        (lambda data: Loader(data, 4, balance="gappy"), 'no value in 120 rows.*"gappy is not missing"'),
        (lambda data: Loader(data, 4, balance="half"), "is float64"),
        (lambda data: Loader(data.windows(2), 4, balance="label"), "cannot be combined"),
    ],
)
def test_wrong_use_says_what_to_do(stored, make, message):
    with pytest.raises(Error, match=message):
        make(stored())


def test_datasets_with_other_columns_cannot_be_joined(stored, odd):
    with pytest.raises(Error, match=r"has other columns.*lacks 'gappy \(int64\)'"):
        Dataset([stored(), odd])


@pytest.mark.parametrize(("block_rows", "of"), [(11, 4), (11, 25), (250, 7)])
def test_folds_hold_each_row_out_once_and_are_even(stored, block_rows, of):
    data = stored(block_rows).filter("label != 1")
    sides = [list(map(ids, data.fold(index, of=of))) for index in range(of)]
    assert sorted(row for _, val in sides for row in val) == ids(data)
    assert all(sorted(train + val) == ids(data) and abs(len(val) - 400 / of) < 1 for train, val in sides)
    assert ids(data.fold(0, of=of, seed=1)[1]) != sides[0][1]


def test_a_key_stays_in_one_fold_of_any_dataset_and_folds_nest(stored, frame):
    users = [set(frame.user[ids(stored().fold(index, of=3, by="user")[1])]) for index in range(3)]
    assert sum(map(len, users)) == len(set().union(*users)) == frame.user.nunique()
    assert set(stored(11, start=321).fold(1, of=3, by="user")[1].to_pandas().user) == users[1] & set(frame.user[321:])
    twice = Dataset([stored(), *stored().fold(0, of=2)]).fold(0, of=2, by="user")[1]
    assert set(np.unique(ids(twice), return_counts=True)[1]) == {2}
    assert all(map(len, stored().fold(0, of=2, by="name")[0].fold(0, of=2, by="name")))


def test_a_sample_has_its_share_and_every_row_has_the_same_chance(stored, frame):
    samples = [ids(stored(250).sample(0.25, seed=seed)) for seed in range(200)]
    assert {len(each) for each in samples} == {150}
    times = np.bincount(np.concatenate(samples), minlength=600)
    assert times.std() == pytest.approx((200 * 0.25 * 0.75) ** 0.5, rel=0.15)
    by_user = frame.loc[ids(stored().sample(0.5, by="user"))]
    assert 0 < len(by_user) == frame.user.isin(by_user.user).sum() < 600


def test_draws_are_the_same_in_every_version(stored):
    """Saved states depend on these."""
    data = stored()
    balanced = next(iter(Loader(data, 5, columns=["id"], balance="kind")))["id"].tolist()
    windows = next(iter(Loader(data.windows(3), 5, columns=["id"])))["id"][:, 0].tolist()
    found = [ids(data.sample(0.01)), ids(data.fold(3, of=100)[1]), ids(data.sample(0.01, by="name")), balanced, windows]
    assert found == [
        [78, 165, 284, 367, 498, 574],
        [71, 131, 241, 334, 437, 546],
        [61, 116, 234, 293, 429, 538],
        [489, 470, 292, 122, 75],
        [507, 484, 313, 158, 107],
    ]


def test_a_views_statistics_are_those_of_a_copy_of_it(stored, tmp_path):
    view = Dataset([stored(stop=321).filter("id > 999"), stored(11).fold(0, of=3)[0], stored(start=321)])
    copy = csv2wds.convert(view, tmp_path)
    assert copy.to_arrow() == view.to_arrow()
    for name, own in view.stats.items():
        theirs = copy.stats[name]
        for field in ("missing", "min", "max", "distinct", "values", "histogram"):
            assert getattr(own, field) == getattr(theirs, field), (name, field)
        assert [own.mean, own.std] == pytest.approx([theirs.mean, theirs.std])


def test_features_are_fitted_on_the_training_side_alone(stored, frame):
    train, val = stored().fold(0, of=3, by="user")
    rows = frame.loc[ids(train)]
    columns = {"x": Numeric("half", normalize=True), "log": Numeric("id", True, log=True), "c": Categorical("user")}
    batch = next(iter(loader := Loader(val, 600, columns=columns, stats_from=train, shuffle=False, output="numpy")))
    held_out, logs = frame.loc[ids(val)], np.log1p(rows.id)
    np.testing.assert_allclose(batch["x"], (held_out.half - rows.half.mean()) / rows.half.std(), atol=1e-5)
    np.testing.assert_allclose(batch["log"], (np.log1p(held_out.id) - logs.mean()) / logs.std(), atol=1e-5)
    assert loader.encoding.cardinalities("c") == [rows.user.nunique() + 1] and not batch["c"].any()
    with pytest.warns(UserWarning, match="held-out side of a fold"):
        Loader(val, 8, columns=columns)


def test_a_view_can_leave_out_the_values_that_a_feature_refuses(stored):
    columns = {"y": Label("gappy"), "small": Numeric("id", dtype="int8"), "plain": "gappy"}
    view = stored().filter("id in (1, 2, 127)")
    batch = next(iter(Loader(view.filter("gappy is not missing"), 8, columns=columns, shuffle=False, output="numpy")))
    assert (batch["y"].tolist(), batch["small"].tolist(), batch["plain"].dtype) == ([0, 1, 0], [1, 2, 127], np.int64)
    assert Loader(view, 8, columns={"y": Label("gappy")}).encoding.cardinalities("y") == [2]


def test_a_view_reads_like_a_dataset_also_in_another_process(stored, frame):
    view = pickle.loads(pickle.dumps(stored().filter("label == 2").filter("kind != most")))
    rows = frame[(frame.label == 2) & (frame.kind != "most")].reset_index(drop=True)
    pd.testing.assert_frame_equal(view.to_pandas(), rows, check_dtype=False)
    assert (view[-1]["id"], view.head(2).id.tolist()) == (rows.id.iloc[-1], rows.id[:2].tolist())
    assert [row["id"] for row in view] == rows.id.tolist()
    assert 'filter("label == 2")' in repr(view) and "<table>" in view._repr_html_()
    nothing = view.filter("id < 0")
    assert (len(nothing), nothing.to_pandas().shape, nothing.stats["id"].mean) == (0, (0, 8), None)


def test_map_batches_and_pipeline_take_a_view(stored, tmp_path):
    view = stored().fold(0, of=4)[1]
    scored = csv2wds.map_batches(view, tmp_path, lambda batch: batch["id"] * 2, 16, columns=["id"], keep="id")
    assert scored.to_arrow().to_pydict() == {"id": ids(view), "prediction": [2 * row for row in ids(view)]}
    batches = [batch["label"] for batch in csv2wds.pipeline(view, 16, columns=["label"], balance="label")]
    assert len(set(np.bincount(np.concatenate(batches)))) == 1


def test_an_append_adds_another_view_of_a_dataset_but_not_the_same_again(stored, tmp_path):
    for condition in ("id < 50", "id >= 590", "id < 50"):
        copy = csv2wds.convert(stored().filter(condition), tmp_path, append=True)
    assert ids(copy) == [*range(50), *range(590, 600)]


def test_plan_head_and_export_take_where(stored, frame):
    where = [stored().url, "--where", "kind in (rare)", "--where", "gappy is not missing"]
    rows = frame[(frame.kind == "rare") & frame.gappy.notna()]
    assert json.loads(command("plan", *where, "--batch-size", 4, "--json").stdout)["rows"] == len(rows)
    assert command("head", *where, "-n", 2, "--columns", "id").stdout.split() == ["id", *map(str, rows.id[:2])]
    assert pd.read_csv(io.StringIO(command("export", *where).stdout)).id.tolist() == rows.id.tolist()
    assert "is empty" in command("export", stored().url, "--where", "id < 0", expect=1).stderr


def test_a_copy_of_a_loader_in_another_process_gives_the_same_batches(stored):
    rows = stored().fold(0, of=3, by="user")[0].filter("label != 1")
    for loader in (Loader(rows, 16, columns=["id"], balance="kind"), Loader(rows.groups("key"), 2, columns=["id"])):
        next(iter(loader))
        copy = pickle.loads(pickle.dumps(loader))
        assert [batch["id"].tolist() for batch in copy] == [batch["id"].tolist() for batch in loader]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda data: data.filter("kind != Rare"), "no row that was read has 'Rare'.*the case.*'most'"),
        (lambda data: data.filter("kind in (rare, sum)"), "has 'sum' in column 'kind'"),
        (lambda data: data.filter("kind != (rare, some)"), 'pass "kind not in \\(rare, some\\)" instead'),
        (lambda data: data.filter("kind != rare and user is missing"), "Pass each by itself"),
        (lambda data: data.fold(0, of=5)[0].windows(3, by="key"), "will have gaps.*by="),
        (lambda data: data.sample(0.5).groups("key"), "will have gaps.*by="),
        (lambda data: Loader(data.fold(0, of=5), 4), "no row is held out"),
    ],
)
def test_a_likely_slip_gets_a_warning(stored, make, message):
    with pytest.warns(UserWarning, match=message):
        make(stored())


@pytest.mark.filterwarnings("error")
def test_sound_views_get_no_warning(stored):
    first, second = stored(stop=3), stored(start=3)
    assert len(Dataset([first, second]).filter("kind == rare", "user >= u")) == 36
    assert len(Dataset([second.fold(0, of=3)[1], second.fold(1, of=3)[1]])) == 398
    assert len(second.fold(0, of=2, by="key")[0].groups("key")) > 0


def test_balance_warns_of_a_class_that_leaves_almost_no_rows(tmp_path):
    data = csv2wds.convert(pd.DataFrame({"kind": ["a", "b"] * 200 + ["typo"]}), tmp_path)
    with pytest.warns(UserWarning, match="only 1 row of class 'typo', so a pass takes just 3 of 401 rows"):
        Loader(data, 4, balance="kind")


def test_text_is_ordered_by_a_date_only_if_that_is_quoted(tmp_path):
    data = csv2wds.convert(pd.DataFrame({"id": [0, 1], "time": ["12/1/23 00:00", "2024-03-01"]}), tmp_path)
    for date in ("2024-02-01", "2024-02", "2024-02-01 08:00", "23.02.2025", "2/1/24"):
        with pytest.raises(Error, match=r"'time' is text.*--date-format"):
            data.filter(f"time < {date}")
    assert ids(data.filter("time >= '2024-02-01'")) == ids(data.filter("time == 2024-03-01")) == [1]


def test_a_function_is_refused_as_a_filter(stored):
    with pytest.raises(Error, match=r"no function.*map_batches"):
        stored().filter(lambda row: row["id"] > 1)
