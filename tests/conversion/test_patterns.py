"""Patterns in place of columns' names."""

import duckdb
import pandas as pd
import pytest

import csv2wds
from csv2wds import Categorical, Error, Loader, Numeric
from tests.support.processes import command

FRAME = pd.DataFrame(
    {"label": [1, 2], "x1": [0.5, None], "x2": [1.5, 2], "x10": [2.5, 3], "x*": [7, 8], "y [m]": [1, 2]}
)


@pytest.fixture(params=["csv", "parquet", "frame", "stream", "dataset"])
def source(request, tmp_path):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    FRAME.to_parquet(tmp_path / "a.parquet")
    others = {"frame": FRAME, "stream": duckdb.from_df(FRAME), "dataset": csv2wds.convert(FRAME, tmp_path / "data")}
    return others.get(request.param, tmp_path / f"a.{request.param}")


def test_patterns_choose_columns_and_types_in_every_kind_of_source(source, tmp_path):
    types = {"x[0-9]*": "float32", "x1?": "string", "x2": "float64"}
    data = csv2wds.convert(
        source,
        tmp_path / "out",
        columns=["y [m]", "x?*"],
        exclude=["x*"],
        types=types,
        drop_missing="x{1,2}",
        where="label < 9",
    )
    assert [(field.name, str(field.type)) for field in data.schema] == [
        *[("y [m]", "int64"), ("x1", "float"), ("x2", "double"), ("x10", "string")]
    ]
    assert len(data) == 1


def test_the_command_takes_patterns_and_can_append_with_them(tmp_path):
    flags = ["-o", tmp_path / "out", "--columns", "x{2,1},label", "--type", "x{1..2}=float32"]
    for name, more in (("a.csv", []), ("b.csv", ["--append"])):
        FRAME.to_csv(tmp_path / name, index=False)
        command("convert", tmp_path / name, *flags, *more)
    assert command("head", tmp_path / "out", "--columns", "x?").stdout.split()[:2] == ["x2", "x1"]
    assert csv2wds.Dataset(tmp_path / "out").to_pandas("x*").dtypes.tolist() == ["float32"] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["z*"]}, r"--columns: there is no column 'z\*'"),
        ({"types": {"x{1..3}": "int8"}}, "--type: there is no column 'x3'"),
        ({"exclude": ["lable"]}, "--exclude: .*Did you mean 'label'"),
        ({"exclude": ["*"]}, "leaves none"),
        ({"columns": ["x{0..99999999999}"]}, "stands for over"),
    ],
)
def test_a_pattern_that_matches_nothing_is_an_error(tmp_path, options, message):
    with pytest.raises(Error, match=message):
        csv2wds.convert(FRAME, tmp_path, **options)


def test_a_loader_takes_patterns(tmp_path):
    data = csv2wds.convert(FRAME.fillna(0), tmp_path)
    columns = {"all": Numeric("*", exclude=["label", "y*"]), "one": "x1?", "own": "x*", "c": Categorical("lab*")}
    batch = next(iter(Loader(data, 2, columns=columns, shuffle=False)))
    assert [each[0].tolist() for each in batch.values()] == [[0.5, 1.5, 2.5, 7], [2.5], 7, [1]]
    assert list(next(iter(Loader(data, 2, columns=["x2", "x[0-9]*"])))) == ["x2", "x1", "x10"]
