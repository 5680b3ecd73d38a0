"""Clip, log, integer types, vocabularies, labels, parts of dates and text: in a loader, and the same when served."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import csv2wds
from csv2wds import Categorical, DateParts, Encoding, Error, Label, Loader, Numeric, Text
from csv2wds.stats import counts
from tests.support.processes import environment

FRAME = pd.DataFrame(
    {
        "price": [22.0, None, -5.0, 1000.0, 3.0, 3.0],
        "count": pd.array([1, 300, None, 4, 4, 0], "Int64"),
        "city": ["b", "a", "c", "c", "d", "b"],
        "review": ["fine", None, "bad", "", "ok", "ok"],
        "time": pd.to_datetime(["2024-12-30 23:59:00", *["2024-02-29 06:00:00"] * 4, None]).tz_localize("Asia/Tokyo"),
    }
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return csv2wds.convert(FRAME, tmp_path_factory.mktemp("data"), block_rows=4)


def loaded(data, entry, **options):
    """Return the entry for all rows, and the encoding as it was saved, which must serve the same."""
    loader = Loader(data, len(data), columns={"x": entry}, shuffle=False, **options)
    encoding, batch = Encoding.from_json(loader.encoding.to_json()), next(iter(loader))
    served = encoding(data.to_arrow())
    assert repr(served["x"] if isinstance(served["x"], list) else served["x"].tolist()) == repr(
        batch["x"] if isinstance(batch["x"], list) else batch["x"].tolist()
    )
    return batch["x"], encoding


def test_values_are_clipped_then_logged_then_normalized(data):
    x, encoding = loaded(data, Numeric("price", normalize=True, fill="mean", clip=(0, 100), log=True, dtype="float64"))
    logs = np.log1p(FRAME["price"].clip(0, 100))
    np.testing.assert_allclose(x, ((logs - logs.mean()) / logs.std()).fillna(0), atol=1e-12)
    assert encoding.decode("x", x[[0, 3]])["price"] == pytest.approx([22, 100])


def test_a_fill_is_in_the_columns_own_units_and_is_not_clipped(data):
    assert loaded(data, Numeric("price", fill=-1, clip=(0, None)))[0].tolist() == [22, -1, 0, 1000, 3, 3]
    assert loaded(data, Numeric("count", fill=9, log=True))[0][2] == np.float32(np.log(10))


def test_integers_and_shapes(data):
    x, encoding = loaded(data, Numeric(["count"] * 4, dtype=torch.uint8, fill=7, clip=(None, 255), shape=(1, 2, 2)))
    assert (x.dtype, x.shape, x[:, 0, 1, 1].tolist()) == (torch.uint8, (6, 1, 2, 2), [1, 255, 7, 4, 4, 0])
    with pytest.raises(Error, match="uint8 cannot hold -1"):
        encoding({"count": [-1]})


def test_an_int64_entry_is_exact(tmp_path):
    data = csv2wds.convert(pa.table({"id": [2**63 - 1, None]}), tmp_path)
    assert loaded(data, Numeric("id", dtype=int, fill=-1))[0].tolist() == [2**63 - 1, -1]


def test_vocabularies_can_be_cut_given_or_hashed_by_column(data):
    assert loaded(data, Categorical("city", max_values=3))[0].tolist() == [2, 1, 3, 3, 0, 2]
    assert loaded(data, Categorical("city", vocabulary=["d", "z", "b"]))[0].tolist() == [3, 0, 0, 0, 1, 3]
    mixed = Categorical(["city", "count", "review"], hash_buckets={"review": 9}, vocabulary={"count": range(3, 5)})
    x, encoding = loaded(data, mixed)
    assert (encoding.cardinalities("x"), x[3].tolist()) == ([5, 3, 10], [3, 2, 0])


def test_labels_count_from_0_and_must_be_known(data, tmp_path):
    x, encoding = loaded(data, Label("city"))
    assert (x.tolist(), encoding.cardinalities("x"), encoding.decode("x", x)) == (
        [1, 0, 2, 2, 3, 1],
        [4],
        {"city": list("baccdb")},
    )
    other = csv2wds.convert(pa.table({"city": ["a", "Paris"]}), tmp_path)
    with pytest.raises(Error, match="labels that stats_from lacks: 'Paris'"):
        loaded(other, Label("city"), stats_from=data)
    with pytest.raises(Error, match="'city' has the label 'Paris'"):
        next(iter(Loader(other, 2, columns=encoding)))
    with pytest.raises(Error, match=r"a missing label.*without"):
        encoding({"city": [None]})


def test_parts_of_dates_are_in_the_columns_zone(data):
    parts = ["year", "quarter", "month", "week", "day", "dayofyear", "weekday", "hour", "minute", "second"]
    with pytest.warns(UserWarning, match="-1 where 'time' is missing"):
        x, _ = loaded(data, DateParts("time", parts))
    assert (x[0].tolist(), x[5].tolist()) == ([2024, 4, 12, 1, 30, 365, 0, 23, 59, 0], [-1] * 10)
    waves, _ = loaded(data, DateParts("time", "hour", cyclic=True))
    np.testing.assert_allclose(waves[[1, 5]], [[1, 0], [0, 0]], atol=1e-7)


@pytest.mark.filterwarnings("error")
def test_missing_text_gets_a_warning_or_a_fill(data):
    for columns in (["review"], {"text": "review"}):
        with pytest.warns(UserWarning, match=r"'review' will hold None.*csv2wds.Text\(\"review\"\)"):
            Loader(data, 2, columns=columns)
    assert [loaded(data, Text("review", fill))[0][1] for fill in ("", "?", None)] == ["", "?", None]
    assert next(iter(Loader(data, 6, columns={"x": Text("review")}, output="arrow")))["x"].null_count == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Numeric("price", log=True), r"'price' can be -1 or less.*clip=\(0, None\)"),
        (lambda: Numeric("count", log=True, fill=-1), "fill above -1"),
        (lambda: Numeric("price", clip=(2, 1)), "clip must be"),
        (lambda: Numeric("count", dtype="int8", fill=0), "from 0 to 300"),
        (lambda: Numeric("count", dtype="int64"), "Pass fill="),
        (lambda: Numeric("count", dtype="int64", normalize=True), "fractions"),
        (lambda: Numeric("count", keep="last"), "Give a length"),
        (lambda: Categorical("city", vocabulary=["a", "a"]), "'a' more than once"),
        (lambda: Categorical("city", vocabulary=[1]), "must hold values of string"),
        (lambda: Categorical("city", vocabulary={"a"}), "in the order of their codes"),
        (lambda: Categorical("city", hash_buckets={"town": 3}), "no column 'town'"),
        (lambda: Categorical("city", hash_buckets=3, max_values=2), "not both"),
        (lambda: Label("count"), "has missing labels"),
        (lambda: Label("price"), "use Numeric"),
        (lambda: DateParts("city", "hour"), "--type city=timestamp"),
        (lambda: DateParts("time", "year", cyclic=True), "no cycle"),
        (lambda: Text("count"), "not text"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(data, make, message):
    with pytest.raises(Error, match=message):
        Loader(data, 2, columns={"x": make()})


def test_an_encoding_has_version_2_only_if_0_1_0_would_misread_it(data):
    entries = [
        Numeric("price", True),
        Categorical("city", max_values=2),
        Numeric("count", log=True),
        Label("city"),
        Text("city"),
    ]
    assert [json.loads(loaded(data, each)[1].to_json())["encoding_version"] for each in entries] == [1, 1, 2, 2, 2]


@pytest.mark.parametrize("kind", [pa.int64(), pa.string()])
def test_a_column_past_the_stored_limit_is_scanned_once(tmp_path, monkeypatch, kind):
    values = pa.array(np.random.default_rng(0).permutation(np.arange(160_000) % 150_000)).cast(kind)
    data = csv2wds.convert(pa.table({"user": values}), tmp_path / "data")
    assert data.stats["user"].distinct is None
    codes, encoding = loaded(data, Categorical("user"))
    assert codes.tolist() == (np.unique(values.to_numpy(zero_copy_only=False), return_inverse=True)[1] + 1).tolist()
    assert len(encoding.to_json()) < 150_000
    monkeypatch.delattr("csv2wds.dataset.subsets.scan")
    assert loaded(data, Categorical("user", min_count=2))[1].cardinalities("x") == [10_001]
    with pytest.raises(Error, match="damaged"):
        Encoding.from_json(encoding.to_json().replace("UEFSM", "UEFSMAAAA"))


def test_a_damaged_scan_is_done_again_and_an_append_gets_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(counts, "MOST_VALUES", 2)
    data = csv2wds.convert(pa.table({"user": list("cab")}), tmp_path / "data")
    assert loaded(data, Categorical("user"), cache_dir=tmp_path)[0].tolist() == [3, 1, 2]
    (file,) = tmp_path.glob("scans/*/*.arrow")
    file.write_bytes(file.read_bytes().replace(b"abc", b"cba"))
    assert loaded(data, Categorical("user"), cache_dir=tmp_path)[0].tolist() == [3, 1, 2]
    data = csv2wds.convert(pa.table({"user": ["d"]}), tmp_path / "data", append=True)
    assert loaded(data, Categorical("user"), cache_dir=tmp_path)[0].tolist() == [3, 1, 2, 4]


def test_long_distinct_texts_are_not_stored_twice(tmp_path):
    texts = [f"{number} {'word ' * 120}" for number in range(1000)]
    data = csv2wds.convert(pa.table({"text": texts, "repeated": texts[:500] * 2}), tmp_path)
    assert (data.stats["text"].values, data.stats["repeated"].distinct) == (None, 500)
    assert loaded(data, Categorical("text"))[1].cardinalities("x") == [1001]


@pytest.mark.slow
def test_serving_needs_no_torch(data, tmp_path):
    columns = {"x": Numeric("count", log=True), "t": DateParts("time", "hour", cyclic=True), "y": Label("city")}
    Loader(data, 2, columns=columns).encoding.save(tmp_path / "encoding.json")
    script = (
        "import sys, csv2wds; encoding = csv2wds.Encoding.load(sys.argv[1]).without('y');"
        "batch = encoding([{'count': 22, 'time': '2024-01-01T06:00:00+09:00'}], output='numpy');"
        "print(round(float(batch['x'][0]), 2), batch['t'][0, 0], 'torch' in sys.modules)"
    )
    said = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "encoding.json"], env=environment(), text=True
    )
    assert said == "3.14 1.0 False\n"


@pytest.mark.parametrize("true", [np.True_, 1])
def test_arguments_in_numpys_types_give_the_same_saved_encoding(data, true):
    def saved(yes, whole):
        columns = {
            "x": Numeric("count", yes, log=yes),
            "c": Categorical("city", whole(2), max_values=whole(1)),
            "t": DateParts("time", "month", yes),
        }
        return Loader(data, 2, columns=columns).encoding.to_json()

    assert Encoding.from_json(saved(true, np.int64)).to_json() == saved(True, int)
