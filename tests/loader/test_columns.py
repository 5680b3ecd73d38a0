import datetime as dt
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import csv2wds
from csv2wds import Categorical, Encoding, Error, Loader, Numeric
from csv2wds.features import scans
from csv2wds.stats import counts

TABLE = pa.table(
    {
        "int": [1, 2, 3, 6],
        "gappy": [1, 2, None, 4],
        "float": [0.5, None, 1.5, 4.0],
        "bool": [True, False, True, True],
        "maybe": [True, False, False, None],
        "text": ["b", None, "a", "b"],
        "day": [dt.date(1970, 1, day) for day in (1, 2, 3, 11)],
        "at": pa.array([0, 1, 10**15, -1], pa.timestamp("us", "UTC")),
        "nanos": pa.array([0, 1999, 5000, -1], pa.timestamp("ns")),
        "same": [7, 7, 7, 7],
    }
)
NAN = float("nan")


@pytest.fixture(scope="module", params=["blocks", "rows"])
def typed(request, tmp_path_factory):
    return csv2wds.convert(TABLE, tmp_path_factory.mktemp("typed"), block_rows=2, layout=request.param)


def whole(source, columns=None, **options):
    (batch,) = Loader(source, 10**6, columns=columns, shuffle=False, **options)
    return batch


def same(tensor, values, dtype):
    torch.testing.assert_close(tensor, torch.tensor(values, dtype=dtype), equal_nan=True)


def test_each_type_has_its_dtype(typed):
    batch = whole(typed)
    assert list(batch) == TABLE.column_names
    same(batch["int"], [1, 2, 3, 6], torch.int64)
    same(batch["gappy"], [1, 2, NAN, 4], torch.float64)
    same(batch["float"], [0.5, NAN, 1.5, 4], torch.float32)
    same(batch["bool"], [True, False, True, True], torch.bool)
    same(batch["maybe"], [1, 0, 0, NAN], torch.float64)
    same(batch["day"], [0, 1, 2, 10], torch.int64)
    same(batch["at"], [0, 1, 10**15, -1], torch.int64)
    same(batch["nanos"], [0, 1, 5, -1], torch.int64)
    assert batch["text"] == ["b", None, "a", "b"]


@pytest.mark.parametrize("output", ["torch", "numpy", "pandas", "arrow"])
def test_a_column_has_the_same_dtype_in_every_batch(typed, output):
    def dtypes(batch):
        return batch.schema if output == "arrow" else tuple(str(getattr(batch[name], "dtype", "")) for name in batch)

    assert len({dtypes(batch) for batch in Loader(typed, 1, output=output)}) == 1


def test_arrow_and_pandas_batches_hold_the_stored_values(typed):
    assert whole(typed, output="arrow") == TABLE
    pd.testing.assert_frame_equal(whole(typed, output="pandas"), typed.to_pandas())
    named = whole(typed, {"n": "gappy", "x": ["int", "same"]}, output="arrow", row_ids=True)
    assert named.to_pylist()[2] == {"n": None, "x": [3, 7], "__row__": 2, "__repeat__": False}


def test_one_warning_names_the_columns_that_will_hold_nan_or_be_rounded(typed):
    with pytest.warns(UserWarning, match="'gappy', 'float' will hold NaN.*'at' will be rounded.*Numeric") as caught:
        batch = whole(typed, {"x": ["int", "gappy", "at", "bool"], "y": "float"})
    assert [warning.filename for warning in caught] == [__file__]
    assert "--drop-missing" in str(caught[0].message)
    same(batch["x"][2], [3, NAN, 1e15, 1], torch.float32)
    assert batch["x"].is_contiguous()
    with warnings.catch_warnings(action="error"):
        whole(typed, {"x": Numeric(["gappy", "at"]), "y": ["int"], "at": "at"})


def test_big_integers_are_exact_or_an_error(tmp_path):
    data = csv2wds.convert(pa.table({"whole": [2**63 - 1, 2**53 + 1], "gappy": [2**53 + 1, None]}), tmp_path)
    assert whole(data, ["whole"])["whole"].tolist() == [2**63 - 1, 2**53 + 1]
    assert whole(data, output="pandas")["gappy"][0] == data.to_pandas()["gappy"][0] == 2**53 + 1
    with pytest.raises(Error, match=r"'gappy'.*would round.*output='arrow'"):
        Loader(data, 2)


def test_numeric_normalizes_and_fills(typed):
    names = ["int", "gappy", "float", "same", "nanos"]
    frame = pd.DataFrame({name: TABLE[name].to_pandas() for name in names[:3]})
    batch = whole(
        typed, {"x": Numeric(names, normalize=True, fill="mean"), "y": Numeric("gappy", fill=-1, dtype=torch.float16)}
    )
    same(batch["x"][:, :3], ((frame - frame.mean()) / frame.std()).fillna(0).to_numpy().tolist(), torch.float32)
    assert batch["x"][:, 3].tolist() == [0] * 4
    assert batch["x"][:, 4].abs().max() < 2
    same(batch["y"], [1, 2, -1, 4], torch.float16)


@pytest.mark.parametrize(
    ("dtype", "expected"), [(np.float64, torch.float64), ("float16", torch.float16), (torch.bfloat16, torch.bfloat16)]
)
def test_numeric_takes_any_spelling_of_a_float_dtype(typed, dtype, expected):
    same(whole(typed, {"x": Numeric(["int"], dtype=dtype)})["x"], [[1], [2], [3], [6]], expected)


def test_categorical_codes_have_cardinalities_and_turn_back_into_values(typed):
    loader = Loader(
        typed,
        4,
        shuffle=False,
        columns={"c": Categorical(["text", "gappy", "maybe"]), "common": Categorical("text", min_count=2)},
    )
    (batch,) = loader
    same(batch["c"], [[2, 1, 2], [0, 2, 1], [1, 0, 1], [2, 3, 0]], torch.int64)
    same(batch["common"], [1, 0, 0, 1], torch.int64)
    assert loader.encoding.cardinalities("c") == [3, 4, 3]
    assert loader.encoding.decode("c", batch["c"]) == TABLE.select(["text", "gappy", "maybe"]).to_pydict()
    with pytest.raises(Error, match="cardinalities"):
        loader.encoding.decode("common", [2])


def test_a_column_whose_codes_are_all_0_gets_a_warning(tmp_path):
    table = pa.table({"rare": ["a", "b"], "common": ["c", "c"], "blank": pa.nulls(2, pa.string())})
    data = csv2wds.convert(table, tmp_path)
    with pytest.warns(UserWarning, match="code of 'rare' will be 0, since no value occurs 2 times. Lower min_count"):
        same(whole(data, {"c": Categorical(["rare", "common"], min_count=2)})["c"], [[0, 1], [0, 1]], torch.int64)
    with pytest.warns(UserWarning, match="code of 'blank' will be 0, since the statistics hold no value"):
        same(whole(data, {"c": Categorical("blank")})["c"], [0, 0], torch.int64)


def test_hashed_codes_are_pinned_and_keep_0_for_missing(typed):
    assert whole(typed, {"c": Categorical(["text", "gappy"], hash_buckets=1000)})["c"].tolist() == [
        [997, 652],
        [0, 753],
        [119, 0],
        [997, 131],
    ]


def test_a_column_past_the_limit_of_a_scan_asks_for_hash_buckets(tmp_path, monkeypatch):
    monkeypatch.setattr(scans, "LIMITS", scans.LIMITS._replace(values=4999))
    monkeypatch.setattr(counts, "MOST_VALUES", 50)
    data = csv2wds.convert(pa.table({"user": [f"user {n}" for n in range(5000)]}), tmp_path)
    with pytest.raises(Error, match=r"'user' has too many values.*4,999.*hash_buckets"):
        Loader(data, 8, columns={"c": Categorical("user")})
    spread = whole(data, {"c": Categorical("user", hash_buckets=10)})["c"].bincount()
    assert spread[0] == 0
    assert spread[1:].min() > 420


def test_stats_from_encodes_with_the_training_sets_statistics(typed, tmp_path):
    held_out = csv2wds.convert(pa.table({"int": [3, 3], "gappy": [4, 9], "text": ["new", "b"]}), tmp_path)
    columns = {"x": Numeric("int", normalize=True), "c": Categorical(["text", "gappy"]), "y": "gappy"}
    batch = whole(held_out, columns, stats_from=typed.url)
    same(batch["x"], [0, 0], torch.float32)
    same(batch["c"], [[0, 3], [2, 0]], torch.int64)
    same(batch["y"], [4, 9], torch.float64)


def test_a_saved_encoding_gives_a_dataframe_the_loaders_batch(typed, tmp_path):
    columns = {
        "x": Numeric(["int", "gappy", "float", "day", "at"], normalize=True, fill=0),
        "c": Categorical(["text", "gappy", "bool"]),
        "h": Categorical(["text", "gappy"], hash_buckets=9),
        "y": "int",
    }
    Loader(typed, 4, columns=columns).encoding.save(tmp_path / "encoding.json")
    encoding = Encoding.load(tmp_path / "encoding.json")
    frame = TABLE.to_pandas()
    frame.to_csv(tmp_path / "rows.csv", index=False)
    for batch in (
        encoding(frame),
        encoding(TABLE),
        encoding(pd.read_csv(tmp_path / "rows.csv")),
        whole(typed, encoding),
    ):
        torch.testing.assert_close(batch, whole(typed, columns), rtol=0, atol=0)
    for row in range(4):  # One row alone has other dtypes, where a value is missing.
        alone = encoding(pd.DataFrame([typed[row]]))
        torch.testing.assert_close(alone, {name: value[row : row + 1] for name, value in whole(typed, columns).items()})
    with pytest.raises(Error, match="no column 'text'"):
        encoding(frame.drop(columns="text"))
    with pytest.raises(Error, match="'int' should be int64"):
        encoding(frame.assign(int="many"))
    with pytest.raises(Error, match="'int' has a missing value"):
        encoding(frame.assign(int=None))
    torch.testing.assert_close(encoding(list(typed)), encoding(frame.assign(text=frame.text.fillna(""))))
    for name in ("text", "at"):
        with pytest.raises(Error, match=f"'{name}' was .* holds numbers here"):
            encoding(frame.assign(**{name: 2134}))
    with pytest.raises(Error, match=r"pass \[row\]"):
        encoding(typed[0])
    with pytest.raises(Error, match="damaged"):
        Encoding.from_json(encoding.to_json().replace('"shift": [', '"shift": [1, '))


@pytest.mark.parametrize("output", ["numpy", "arrow"])
def test_an_encoding_takes_nan_as_missing_from_arrow_as_from_pandas(typed, output):
    columns = {"x": Numeric("gappy", fill=9), "c": Categorical("gappy"), "h": Categorical("float", hash_buckets=5)}
    encoding = Loader(typed, 4, columns={**columns, "float": "float"}, output="arrow").encoding
    table = pa.table({"gappy": [2.0, NAN], "float": [0.5, NAN]})
    batch = encoding(table, output)
    assert [np.asarray(batch[name])[1] for name in columns] == [9, 0, 0]
    assert str(batch) == str(encoding(table.to_pandas(), output))


@pytest.mark.parametrize("min_count", [1, 2])
def test_old_categories_keep_their_codes_through_appends(tmp_path, min_count):
    vocabulary = []
    for cities in (["m", "m", "z", "z", "b"], ["a", "a", "b"], ["c", "m"], ["c"]):
        data = csv2wds.convert(pa.table({"city": cities}), tmp_path, append=True)
        encoding = Loader(data, 4, columns={"c": Categorical("city", min_count=min_count)}).encoding
        grown = encoding.decode("c", np.arange(encoding.cardinalities("c")[0]))["city"]
        assert grown[: len(vocabulary)] == vocabulary
        vocabulary = grown
    assert sorted(vocabulary[1:]) == ["a", "b", "c", "m", "z"]


def test_names_with_dots_and_spaces_are_just_names(tmp_path):
    data = csv2wds.convert(pa.table({"a": [1], "a.b": [2], " ü ": ["x"]}), tmp_path)
    assert whole(data, ["a.b", " ü "], output="arrow").to_pydict() == {"a.b": [2], " ü ": ["x"]}


@pytest.mark.parametrize(
    "make",
    [
        lambda: Numeric([]),
        lambda: Numeric("a", "b"),
        lambda: Numeric("a", fill="median"),
        lambda: Numeric("a", dtype=complex),
        lambda: Categorical("a", hash_buckets=0),
    ],
)
def test_features_check_their_arguments(make):
    with pytest.raises(Error, match=r"Numeric|Categorical"):
        make()


def test_serving_warns_where_pandas_may_have_made_a_word_missing(tmp_path):
    (tmp_path / "a.csv").write_text("country,n\nNA,1\nDE,2\n")
    encoding = Loader(
        csv2wds.convert(tmp_path / "a.csv", tmp_path / "out"), 1, columns={"c": Categorical("country")}
    ).encoding
    with pytest.warns(UserWarning, match="'NA' had a code.*keep_default_na"):
        encoding(pd.read_csv(tmp_path / "a.csv"))
    with warnings.catch_warnings(action="error"):
        assert sorted(encoding(pd.read_csv(tmp_path / "a.csv", keep_default_na=False))["c"].tolist()) == [1, 2]


def test_float16_warns_of_values_past_its_range(typed):
    with pytest.warns(UserWarning, match="'at' will hold infinity"):
        assert whole(typed, {"x": Numeric(["int", "at"], dtype="float16")})["x"].isinf().sum() == 1


@pytest.mark.parametrize(
    ("columns", "advice"), [("saved.json", "Encoding.load"), ({"x": ["int", Numeric("float")]}, "an entry of its own")]
)
def test_a_likely_slip_in_columns_gets_its_own_advice(typed, columns, advice):
    with pytest.raises(Error, match=advice):
        whole(typed, columns)
