from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from csv2wds import Error
from tests.ingest.support import read, read_in_chunks, write


def parquet(folder, name, **columns):
    pq.write_table(pa.table(columns), folder / name)
    return folder / name


def test_parquet_columns_keep_their_values_in_the_types_that_we_store(tmp_path):
    moment = datetime(2024, 1, 1, 10, tzinfo=UTC)
    path = parquet(
        tmp_path,
        "a.parquet",
        small=pa.array([1, None], pa.int8()),
        whole=pa.array([1.0, float("nan")], pa.float32()),
        digits=pa.array(["007", ""]).dictionary_encode(),
        huge=pa.array([2**64 - 1, 1], pa.uint64()),
        money=[Decimal("1.250"), None],
        day=[date(2024, 2, 29), None],
        at=pa.array([moment, None], pa.timestamp("ms", "Europe/Oslo")),
        unset=pa.array([None, None], pa.bool_()),
    )
    result = read(path)
    assert result.types == [
        "int64",
        "double",
        "string",
        "string",
        "double",
        "date32[day]",
        "timestamp[us, tz=UTC]",
        "bool",
    ]
    assert result.rows == [
        [1, 1.0, "007", str(2**64 - 1), 1.25, date(2024, 2, 29), moment, None],
        [None, None, "", "1", None, None, None, None],
    ]


def test_types_are_settled_over_files_of_all_formats(tmp_path):
    parquet(tmp_path, "1.parquet", a=[1], b=[1], c=[date(2024, 1, 1)])
    write(tmp_path, '{"A": 2.5, "b": 2}\n', "2.jsonl")
    write(tmp_path, "a,b,c\n3,x,2024-01-02 10:00\n", "3.csv")
    assert read(tmp_path).rows == [
        [1.0, "1", datetime(2024, 1, 1)],
        [2.5, "2", None],
        [3.0, "x", datetime(2024, 1, 2, 10)],
    ]


def test_a_given_type_applies_to_parquet_too(tmp_path):
    path = parquet(tmp_path, "a.parquet", a=["1", "x", "3"], b=[1, 2, 3])
    result = read_in_chunks(path, types={"a": "int64", "b": "float64"}, on_bad_rows="quarantine", chunk_bytes=1)
    assert (result.rows, result.bad_rows[0].line) == ([[1, 1.0], [3, 3.0]], 2)


def test_a_nested_column_is_refused_unless_it_is_left_out(tmp_path):
    for path in (
        parquet(tmp_path, "a.parquet", a=[1], tags=[[[1]]]),
        write(tmp_path, '{"a": 1, "tags": [[1]]}', "a.jsonl"),
    ):
        with pytest.raises(Error, match=r"column 'tags' is nested.*--exclude"):
            read(path)
        assert read(path, columns=["a"]).rows == read(path, exclude=["tags"]).rows == [[1]]


def test_cut_parquet_is_an_error(tmp_path):
    data = parquet(tmp_path, "a.parquet", a=[1]).read_bytes()
    with pytest.raises(Error, match="cut off"):
        read(write(tmp_path, data[:-5], "a.parquet"))


def test_json_lines_keep_large_integers_and_strings_as_they_are(read_text):
    text = (
        '{"id": 9007199254740993, "zip": "12", "ok": true, "day": "2024-02-29"}\n\n{"id": null, "zip": "", "x": 1.0}\n'
    )
    result = read_text(text, "a.ndjson")
    assert result.rows == [[2**53 + 1, "12", True, date(2024, 2, 29), None], [None, "", None, None, 1.0]]
    assert result.empty_rows == 1


@pytest.mark.parametrize("line", ['{"a": ', "[1]", '{"a": 1, "a": 2}', '{"a": "\\ud800"}'])
def test_a_line_that_is_no_json_object_is_a_bad_row(read_text, line):
    with pytest.raises(Error, match=r"a\.jsonl, line 2: not a JSON object"):
        read_text(f'{{"a": 1}}\n{line}\n', "a.jsonl")


def test_a_late_key_is_an_error_until_the_columns_are_united(read_text):
    text = '{"a": 1}\n' * 100 + '{"b": 2}\n'
    with pytest.raises(Error, match=r"(?s)adds 'b'.*--union-columns"):
        read_text(text, "a.jsonl", chunk_bytes=64)
    assert read_text(text, "a.jsonl", chunk_bytes=64, union_columns=True).rows[-2:] == [[1, None], [None, 2]]
