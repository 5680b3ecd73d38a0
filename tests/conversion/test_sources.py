import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import csv2wds
from csv2wds import Error
from tests.support.data import numbered, write_csv_files


def ids(data):
    return data.to_arrow()["id"].to_pylist()


def converted(source, tmp_path):
    return ids(csv2wds.convert(source, tmp_path / "out", overwrite=True))


def loaded(source, tmp_path):
    loader = csv2wds.Loader(source, 4, shuffle=False, cache_dir=tmp_path / "cache")
    return [row for batch in loader for row in batch["id"].tolist()]


either = pytest.mark.parametrize("read", [converted, loaded])


@either
@pytest.mark.parametrize("name", ["http_logs", "https", "s3_export", "rows.csv", "old.tar"])
@pytest.mark.parametrize("holds", ["files", "a dataset"])
def test_a_local_folder_is_read_whatever_its_name(tmp_path, monkeypatch, read, name, holds):
    monkeypatch.chdir(tmp_path)
    write_csv_files(tmp_path / name, 10) if holds == "files" else csv2wds.convert(numbered(10), name)
    assert read(name, tmp_path) == list(range(10))


@either
@pytest.mark.parametrize("name", ["a.tab", "a.data", "a", "a.tsv"])
def test_a_file_is_read_over_http_as_from_disk(tmp_path, serve, read, name):
    (folder := tmp_path / "data").mkdir()
    numbered(10).to_csv(folder / name, sep="\t", index=False)
    assert read(folder / name, tmp_path) == read(f"{serve(folder)}/{name}", tmp_path) == list(range(10))


class TestFrames:
    def test_they_bring_their_own_types(self, tmp_path):
        frame = pd.DataFrame(
            {
                "small": np.array([1, 2], np.int16),
                "narrow": np.array([0.5, np.nan], np.float32),
                "zip": ["007", None],
                "kind": pd.Categorical(["a", "b"]),
                "at": pd.to_datetime(["2024-01-01", None]).as_unit("s"),
                3: pd.array([None, 5], "Int64"),
            },
            index=pd.Index([10, 20], name="key"),
        )
        data = csv2wds.convert(frame, tmp_path)
        assert list(map(str, data.schema.types)) == [
            "int64",
            "int16",
            "float",
            "string",
            "string",
            "timestamp[us]",
            "int64",
        ]
        assert data[1] == {"key": 20, "small": 2, "narrow": None, "zip": None, "kind": "b", "at": None, "3": 5}

    def test_a_later_frame_may_differ_only_where_no_value_changes(self, tmp_path):
        first = pd.DataFrame({"n": [1], "x": [0.5], "t": ["a"]})
        fitting = pd.DataFrame({"t": [np.nan, np.nan], "x": [1, 2], "n": [2.0, np.nan]})
        assert csv2wds.convert(iter([first, fitting]), tmp_path).to_arrow().to_pydict() == {
            "n": [1, 2, None],
            "x": [0.5, 1.0, 2.0],
            "t": ["a", None, None],
        }
        for change in ({"n": 1.5}, {"n": "1"}, {"t": 1}, {"x": 2**53 + 1}, {"n": True}):
            with pytest.raises(Error, match=f"DataFrame 2, column '{next(iter(change))}' does not fit"):
                csv2wds.convert([first, first.assign(**change)], tmp_path, overwrite=True)
        with pytest.raises(Error, match=r"lacks \['t'\]"):
            csv2wds.convert([first, first[["n", "x"]]], tmp_path, overwrite=True)
        assert len(csv2wds.Dataset(tmp_path)) == 3

    @pytest.mark.parametrize(
        ("source", "message"),
        [
            (pd.DataFrame({"a": [[[1]]]}), "is of type list"),
            (pd.DataFrame({"a": [1, "x"]}), "no one type"),
            (pd.DataFrame([[1, 2]], columns=["a", "a"]), "distinct names"),
            (pd.DataFrame({"a": []}), "no rows"),
            ([], "source is empty"),
            (7, "not a int"),
            ([pd.DataFrame({"a": [1]}), "file.csv"], "DataFrames only"),
        ],
    )
    def test_what_cannot_be_stored_is_refused(self, tmp_path, source, message):
        with pytest.raises(Error, match=message):
            csv2wds.convert(source, tmp_path)


class TestDatasetsAsSources:
    def test_a_subset_needs_no_csv(self, dataset, tmp_path, serve):
        for source in (dataset(), csv2wds.Dataset(dataset()), serve(dataset())):
            subset = csv2wds.convert(
                source, tmp_path, where="id >= 990", columns=["name", "id"], layout="rows", overwrite=True
            )
            assert subset.to_pandas().equals(numbered(10, first=990)[["name", "id"]])

    def test_a_dataset_can_be_reshuffled_in_place(self, tmp_path):
        csv2wds.convert(numbered(100), tmp_path)
        shuffled = ids(csv2wds.convert(tmp_path, tmp_path, shuffle=True, overwrite=True))
        assert shuffled != sorted(shuffled) == list(range(100))

    def test_datasets_with_other_columns_are_refused(self, dataset, tmp_path):
        other = csv2wds.convert(pa.table({"id": ["x"]}), tmp_path / "other")
        with pytest.raises(Error, match=r"adds \['id \(string\)'\]"):
            csv2wds.convert([dataset(), other], tmp_path / "out")
