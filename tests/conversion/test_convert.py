import inspect
import os
import typing

import pytest

import csv2wds
from csv2wds import Error
from tests.support.data import numbered, write_csv_files
from tests.support.processes import command


@pytest.mark.parametrize("source", ["", "/*.csv", "/part-{1..12}.csv"])
def test_files_go_in_natural_order_with_their_values_and_types(tmp_path, source):
    folder = write_csv_files(tmp_path / "data", 120, files=12)
    assert csv2wds.convert(f"{folder}{source}", tmp_path / "out").to_pandas().equals(numbered(120))


@pytest.mark.slow
def test_a_late_surprise_leaves_no_trace_of_the_first_try(tmp_path):
    folder = write_csv_files(tmp_path / "data", 300_000, files=3)
    with (folder / "part-3.csv").open("a") as file:
        file.write("300000,1.5,unknown,last\n")
    data = csv2wds.convert(folder, tmp_path / "out", shard_rows=20_000)
    assert (data[1]["label"], data[-1]["label"], data.stats["id"].max) == ("1", "unknown", 300_000)
    assert sorted(path.name[:5] for path in (tmp_path / "out").iterdir()) == [
        "index",
        "manif",
        *["shard"] * 16,
        "value",
    ]
    assert data.pattern.endswith("{000000..000015}.tar")


def test_a_dataset_is_refused_without_overwrite_and_other_files_are_never_deleted(tmp_path):
    foreign = {"notes.txt", "shard-000001.tar", "index-0123456789abcdef.parquet"}
    for name in foreign:
        (tmp_path / name).write_text("mine")
    csv2wds.convert(numbered(10), tmp_path)
    with pytest.raises(Error, match=r"already holds a dataset of 10 rows.*--overwrite"):
        csv2wds.convert(numbered(20), tmp_path)
    assert len(csv2wds.convert(numbered(20), tmp_path, overwrite=True)) == 20
    assert all((tmp_path / name).read_text() == "mine" for name in foreign)
    assert sorted(path.name[:12] for path in tmp_path.glob("shard*")) == ["shard-000001", "shard-000003"]
    assert len(list(tmp_path.iterdir())) == len(foreign) + 4


def test_another_programs_manifest_is_not_overwritten(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "my app"}')
    with pytest.raises(Error, match="not a csv2wds manifest"):
        csv2wds.convert(numbered(10), tmp_path, overwrite=True)
    assert os.listdir(tmp_path) == ["manifest.json"]


def test_a_dest_inside_the_source_is_not_read_back(tmp_path):
    write_csv_files(tmp_path, 10)
    for _ in range(2):
        assert len(csv2wds.convert(tmp_path, tmp_path / "out", overwrite=True)) == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard_size": "big"}, "such as 500MB"),
        ({"shard_size": "1GB", "shard_rows": 5}, "one of them"),
        ({"block_rows": 0}, "at least 1"),
        ({"layout": "columns"}, "'blocks', 'rows'"),
        ({"shardrows": 1}, "no option 'shardrows'"),
        ({"overwrite": True, "append": True}, "one of them"),
        ({"delimiter": ";"}, "only columns, exclude and types apply"),
        ({"columns": ["nme"]}, "Did you mean 'name'"),
        ({"split": "train=0.9,val=0.2"}, "add up to 1.1"),
        ({"split": "../up=1"}, "plain and distinct"),
        ({"split": "train=0.999999,val=0.000001"}, "would get none"),
        ({"split_by": "id"}, "needs --split"),
        ({"where": "id"}, "not a column, a comparison"),
        ({"where": "id < 0"}, "leave none of the 10 rows"),
        ({"where": "id == __import__('os')"}, "not a value of column 'id'"),
        ({"where": "name < 5"}, "is text"),
        ({"drop_missing": "lable"}, "Did you mean 'label'"),
        ({"split": [0.9, 0.1]}, "must be names and shares"),
        ({"split": "a=0.5,b=0.5", "split_by": ["id", "name"]}, "split_by must be the name of one column"),
        ({"sort_by": {"id", "name"}}, "sort_by needs its columns in order"),
        ({"sort_by": True}, "sort_by must be a string or a list of strings"),
        ({"drop_missing": True}, "drop_missing must be a string or a list of strings"),
        ({"where": len}, "where must be a string or a list of strings"),
        ({"members": {"cls": "id"}, "member": {"txt": "name"}}, "member and members are the same option"),
    ],
)
def test_wrong_options_say_what_to_do_and_leave_no_file(tmp_path, options, message):
    with pytest.raises(Error, match=message):
        csv2wds.convert(numbered(10), tmp_path / "out", **options)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_an_empty_folder_and_a_header_with_no_rows_are_named(tmp_path):
    (tmp_path / "data").mkdir()
    assert "data" in command("convert", tmp_path / "data", "-o", tmp_path / "out", expect=1).stderr
    (tmp_path / "data/empty.csv").write_text("a,b\n")
    assert "no rows" in command("convert", tmp_path / "data", "-o", tmp_path / "out", expect=1).stderr
    assert not (tmp_path / "out").exists()


BOOLEANS = [
    name for name, each in inspect.signature(csv2wds.convert).parameters.items() if "bool" in str(each.annotation)
]


@pytest.mark.parametrize("option", BOOLEANS)
@pytest.mark.parametrize("value", ["false", "no"])
def test_an_option_that_is_true_or_false_refuses_anything_else(tmp_path, option, value):
    source = write_csv_files(tmp_path / "data", 20)
    csv2wds.convert(numbered(10), tmp_path / "out")
    with pytest.raises(Error, match=f"{option} must be True or False, not {value!r}"):
        csv2wds.convert(source, tmp_path / "out", **{option: value})
    assert len(csv2wds.Dataset(tmp_path / "out")) == 10


def test_a_type_checker_sees_the_keywords_that_convert_takes():
    hints = typing.get_type_hints(csv2wds.convert)
    for overload in typing.get_overloads(csv2wds.convert):
        (keywords,) = typing.get_args(typing.get_type_hints(overload)["options"])
        assert typing.get_type_hints(keywords).items() <= hints.items()
        assert hints.keys() - keywords.__annotations__ == {"source", "dest", "split", "unknown", "return"}


def test_the_aliases_of_the_commands_flags_are_taken(tmp_path):
    (tmp_path / "a.csv").write_text("a,1\nb,2\n")
    data = csv2wds.convert(tmp_path / "a.csv", tmp_path / "out", no_header=True, names=["s", "n"], type={"n": str})
    assert data.to_arrow().to_pydict() == {"s": ["a", "b"], "n": ["1", "2"]}


@pytest.mark.parametrize(
    ("options", "ignored", "rows"),
    [
        ({"types": {"a": str}, "type": {"b": str}}, "types", [(1, "2")]),
        ({"header": True, "no_header": True}, "header", [("a", "b"), ("1", "2")]),
    ],
)
def test_of_two_spellings_that_differ_the_flags_wins_with_a_warning(tmp_path, options, ignored, rows):
    (tmp_path / "a.csv").write_text("a,b\n1,2\n")
    with pytest.warns(UserWarning, match=f"are the same option, and differ here, so {ignored} is ignored"):
        data = csv2wds.convert(tmp_path / "a.csv", tmp_path / "out", **options)
    assert [tuple(row.values()) for row in data] == rows


def test_the_names_of_columns_may_be_a_pandas_index(tmp_path):
    frame = numbered(10)[::-1]
    dataset = csv2wds.convert(frame, tmp_path, sort_by=frame.columns[:2], drop_missing=frame[["id", "name"]].columns)
    assert dataset.to_arrow()["id"].to_pylist() == list(range(10))
