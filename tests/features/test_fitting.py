import re

import pyarrow as pa
import pytest

import csv2wds
from csv2wds import Categorical, Error, Loader, Numeric, types
from tests.support.processes import command


def test_integers_past_int64_are_refused_also_in_a_mix_with_signed_ones(tmp_path):
    signed = csv2wds.convert(pa.table({"n": [-(2**63), 2**63 - 1]}), tmp_path / "signed")
    unsigned = csv2wds.convert(pa.table({"n": pa.array([2**63, 1], pa.uint64())}), tmp_path / "unsigned")
    assert next(iter(Loader(signed, 2, shuffle=False)))["n"].tolist() == [-(2**63), 2**63 - 1]
    with pytest.raises(Error, match=r"'n' has values that are too large for int64.*output='arrow'"):
        Loader(unsigned, 2)
    assert next(iter(Loader(unsigned, 2, shuffle=False, output="arrow")))["n"].to_pylist() == [2**63, 1]
    for output in ("torch", "arrow"):
        with pytest.raises(Error, match="integers that int64 cannot hold exactly") as error:
            Loader({signed: 1, unsigned: 1}, 2, steps_per_epoch=1, output=output)
    for name in ("signed", "unsigned"):
        command("convert", tmp_path / name, "-o", tmp_path / f"{name}-again", "--type", advised_type(error))
    (batch,) = Loader({tmp_path / "signed-again": 1, tmp_path / "unsigned-again": 1}, 4, steps_per_epoch=1)
    assert sorted(map(int, batch["n"])) == [-(2**63), 1, 2**63 - 1, 2**63]


def advised_type(error):
    return re.search(r"--type (\w+=\w+)", str(error.value))[1]


def test_the_type_that_is_advised_for_text_in_a_matrix_works(tmp_path):
    (tmp_path / "a.csv").write_text("n,m\n1,1\nunknown,2\n2.5,3\n")
    with pytest.raises(Error, match="'n' is text") as error:
        Loader(csv2wds.convert(tmp_path / "a.csv", tmp_path / "text"), 3, columns={"x": ["m", "n"]})
    command("convert", tmp_path / "a.csv", "-o", tmp_path / "out", "--type", advised_type(error), "--null", "unknown")
    (batch,) = Loader(tmp_path / "out", 3, shuffle=False, columns={"x": Numeric("n", fill=0)})
    assert batch["x"].tolist() == [1, 0, 2.5]


def test_the_type_that_is_advised_for_sources_that_differ_works(tmp_path):
    for name, cell in (("a", "7"), ("b", "2024-01-31")):
        (tmp_path / f"{name}.csv").write_text(f"n,m\n{cell},1\n")
    mix = {csv2wds.convert(tmp_path / f"{name}.csv", tmp_path / name).url: 1 for name in "ab"}
    with pytest.raises(Error, match="date in one source and int64 in another") as error:
        Loader(mix, 2, steps_per_epoch=1)
    for name in "ab":
        flags = "--type", advised_type(error), "--overwrite"
        command("convert", tmp_path / f"{name}.csv", "-o", tmp_path / name, *flags)
    assert next(iter(Loader(mix, 2, steps_per_epoch=1)))["n"] == ["7", "2024-01-31"]


def test_a_second_name_given_to_numeric_gets_advice():
    with pytest.raises(Error, match=r"normalize must be True or False, not 'b'.*one list"):
        Numeric("a", "b")
    with pytest.raises(Error, match="pass them as one list"):
        Categorical("a", "b")


@pytest.mark.parametrize("text", ["false", "True", ""])
def test_normalize_refuses_text(text):
    with pytest.raises(Error, match="normalize must be True or False"):
        Numeric(["a"], normalize=text)


def test_a_type_without_statistics_or_tensors_is_stored_and_shown_and_features_refuse_it(tmp_path, monkeypatch):
    # Dates stand in for a type that has yet to be written.
    for name, value in {"has_moments": False, "tensor_dtype": None, "limits": None}.items():
        monkeypatch.setattr(types.DateType, name, value)
    table = pa.table({"day": pa.array([1, None], pa.date32()), "n": [1.0, 3.0]})
    csv2wds.convert(table, tmp_path)
    data = csv2wds.convert(table, tmp_path, append=True)
    day = data.stats["day"]
    assert (day.missing, day.min, day.mean, day.values, day.histogram) == (2, None, None, None, [])
    assert data.stats["n"].mean == 2
    assert ["day", "date", "2"] in [line.split() for line in command("info", tmp_path).stdout.splitlines()]
    for feature in (Numeric("day"), Categorical("day"), Categorical("day", hash_buckets=9)):
        with pytest.raises(Error, match="'day' is date"):
            Loader(data, 2, columns={"x": feature})


@pytest.mark.filterwarnings("error")
class TestSplitFittedOnItself:
    TABLE = pa.table({"n": [float(row) for row in range(300)], "code": list("abc") * 100, "flag": [True, False] * 150})

    @pytest.fixture
    def splits(self, tmp_path_factory):
        return csv2wds.convert(self.TABLE, tmp_path_factory.mktemp("splits"), split="train=0.3,val=0.5,test=0.2")

    @pytest.mark.parametrize("feature", [Numeric("n", normalize=True), Numeric("n", fill="mean"), Categorical("code")])
    def test_it_gets_a_warning_that_names_the_entry_and_each_cure_works(self, splits, feature, tmp_path):
        columns, message = (
            {"x": feature, "y": "n"},
            r"(val|test) was split off beside 'train', but 'x' will.*stats_from",
        )
        for source in (splits["val"], splits["test"].url + "/", {splits["val"]: 1, splits["test"]: 1}):
            with pytest.warns(UserWarning, match=message):
                Loader(source, 8, columns=columns, steps_per_epoch=1)
        with pytest.warns(UserWarning, match=message):
            csv2wds.map_batches(splits["val"], tmp_path, lambda batch: batch["y"], 300, columns=columns)
        Loader(splits["val"], 8, columns=Loader(splits["train"], 8, columns=columns).encoding)
        for name in ("train", "val"):
            Loader(splits["val"], 8, columns=columns, stats_from=splits[name])

    def test_features_that_need_no_statistics_get_none(self, splits):
        features = ["n", ["n"], Numeric("n", fill=0), Categorical("code", hash_buckets=9), Categorical("flag")]
        Loader(splits["val"], 8, columns={str(number): feature for number, feature in enumerate(features)})
        Loader(splits["val"], 8)

    def test_a_mix_with_the_training_split_and_a_dataset_that_was_never_split_get_none(self, splits, tmp_path):
        for source in ({splits["train"]: 1, splits["val"]: 1}, csv2wds.convert(self.TABLE, tmp_path / "val")):
            Loader(source, 8, columns={"x": Categorical("code")}, steps_per_epoch=1)

    def test_where_no_split_is_called_train_the_largest_are_taken_for_it(self, tmp_path):
        splits = csv2wds.convert(self.TABLE, tmp_path, split="dev=0.2,a=0.4,b=0.4")
        for name in "ab":
            Loader(splits[name], 8, columns={"x": Categorical("code")})
        with pytest.warns(UserWarning, match="dev was split off beside 'a'"):
            Loader(splits["dev"], 8, columns={"x": Categorical("code")})
