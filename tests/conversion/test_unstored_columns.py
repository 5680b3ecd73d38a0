"""--where, --drop-missing and --split-by may name columns that --columns leaves out."""

import pytest

import csv2wds
from csv2wds import Error
from tests.support.data import numbered
from tests.support.processes import command

ROUTING = {"where": "label != 1", "drop_missing": "half", "split": "a=0.7,b=0.3", "split_by": "name"}


@pytest.fixture(params=["csv", "parquet", "frame", "dataset"])
def source(request, tmp_path):
    def make(rows, first=0):
        frame, path = numbered(rows, first), tmp_path / f"{first}.{request.param}"
        if request.param == "frame":
            return frame
        if request.param == "dataset":
            return csv2wds.convert(frame, path)
        getattr(frame, f"to_{request.param}")(path, index=False)
        return path

    return make


@pytest.mark.parametrize("shuffle", [False, True])
def test_rows_go_where_they_would_with_all_columns_stored_also_in_an_append(source, tmp_path, shuffle):
    for rows in source(300), source(200, first=300):
        options = {**ROUTING, "shuffle": shuffle, "append": True, "types": {"label": "int8"}}
        whole = csv2wds.convert(rows, tmp_path / "whole", **options)
        narrow = csv2wds.convert(rows, tmp_path / "narrow", columns=["id"], **options)
    assert sum(map(len, narrow.values())) == 333
    for name, data in narrow.items():
        assert data.to_arrow() == whole[name].to_arrow(["id"])
        command("verify", data.url)


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"where": "lable > 0"}, "--where"),
        ({"drop_missing": "lable"}, "--drop-missing"),
        ({"split": "a=0.5,b=0.5", "split_by": "lable"}, "--split-by"),
    ],
    ids=["where", "drop", "split"],
)
def test_a_misspelled_column_is_blamed_on_its_own_flag(source, tmp_path, options, flag):
    with pytest.raises(Error, match=f"^{flag}: there is no column 'lable'."):
        csv2wds.convert(source(9), tmp_path / "out", columns=["id"], **options)


@pytest.mark.parametrize(
    ("columns", "message"), [(["id"], "leaves out 'label'"), (["id", "label", "name"], "no column 'name'")]
)
def test_an_append_still_neither_drops_nor_adds_a_column(source, tmp_path, columns, message):
    csv2wds.convert(source(9), tmp_path / "out", columns=["id", "label"])
    with pytest.raises(Error, match=message):
        csv2wds.convert(source(9, first=9), tmp_path / "out", columns=columns, where="label > 0", append=True)


def test_a_column_that_is_left_out_is_read_as_its_file_spells_it_and_leaves_no_trace(tmp_path):
    (tmp_path / "a.csv").write_text("Id;price\n1;1,5\n2;2,5\n")
    arguments = "convert", tmp_path / "a.csv", "-o", tmp_path / "out", "--columns", "id"
    arguments += "--where", "price > 2", "--where", "Id > 0"
    assert "\n\nId\n 2\n\n" in command(*arguments, "--dry-run").stdout
    command(*arguments)
    assert list(csv2wds.Dataset(tmp_path / "out")) == [{"Id": 2}]
    assert "price" not in (tmp_path / "out/manifest.json").read_text()


def test_a_stopped_run_keeps_its_shards_and_does_not_miss_a_text_in_files_that_it_skips(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("csv2wds.ingest.files._CHUNK_BYTES", 1 << 17)  # so that the files are not parsed as one
    (folder := tmp_path / "data").mkdir()
    for at in range(6):
        numbered(20_000, 20_000 * at).to_csv(folder / f"{at}.csv", index=False)
    good = (folder / "5.csv").read_text()
    (folder / "5.csv").write_text(good + "too,few\n")
    options = {"columns": ["id"], "where": "name != row 3", "shard_rows": 10_000, "block_rows": 1000, "threads": 1}
    with pytest.raises(Error, match=r"line 20,?002"):
        csv2wds.convert(folder, tmp_path / "out", **options)
    (folder / "5.csv").write_text(good)
    data = csv2wds.convert(folder, tmp_path / "out", **options)
    [notice] = caplog.messages
    assert "finished shards of an earlier run" in notice
    assert data.to_arrow().to_pydict() == {"id": [row for row in range(120_000) if row != 3]}
