import re
import shlex

import pytest

import csv2wds
from tests.support.data import write_csv_files
from tests.support.processes import command

CSV = """id,month,price,city,day,at,ok
0,1,1.5,New York,2024-01-01,2024-01-01T10:00:00Z,true
1,10,,Oslo,2024-06-01,2024-06-01T10:00:00Z,false
2,11,3.5,a<b,2024-12-31,2024-12-31T10:00:00+01:00,true
3,,4.5,,,,
"""


def ids(data):
    return data.to_arrow()["id"].to_pylist()


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"where": "month <= 10"}, [0, 1]),
        ({"where": "month!=10"}, [0, 2]),
        ({"where": "month > 10.5"}, [2]),
        ({"where": ["month >= 1", "price < 3.5"]}, [0]),
        ({"where": "city = New York"}, [0]),
        ({"where": "'city' == \"a<b\""}, [2]),
        ({"where": "day >= 2024-06-01"}, [1, 2]),
        ({"where": "at < 2024-12-31 09:30"}, [0, 1, 2]),
        ({"where": "at > 2024-06-01T11:00:00+02:00"}, [1, 2]),
        ({"where": "ok == true"}, [0, 2]),
        ({"drop_missing": ["month", "price"]}, [0, 2]),
    ],
    ids=str,
)
def test_where_and_drop_missing_keep_the_right_rows(tmp_path, options, kept):
    (tmp_path / "a.csv").write_text(CSV)
    assert ids(csv2wds.convert(tmp_path / "a.csv", tmp_path / "out", **options)) == kept
    narrow = csv2wds.convert(tmp_path / "a.csv", tmp_path / "narrow", columns=["id"], **options)
    assert list(narrow) == [{"id": row} for row in kept]


def test_the_summary_accounts_for_every_row(tmp_path):
    (tmp_path / "a.csv").write_text(CSV + ",,,,,,\n4,too,few\n")
    flags = "--where", "month <= 10", "--drop-missing", "price,city", "--on-bad-rows", "quarantine"
    summary = command("convert", tmp_path / "a.csv", "-o", tmp_path / "out", *flags).stdout
    assert "Of 6 rows: 1 written, 3 left out, 1 quarantined, 1 empty." in summary


@pytest.mark.parametrize("value", ["Oslo,New York", "Oslo|New York", "('Oslo', 'New York')"])
def test_a_list_in_a_condition_gets_a_notice_with_flags_that_work(tmp_path, value):
    (tmp_path / "a.csv").write_text(CSV)
    arguments = "convert", tmp_path / "a.csv", "-o", tmp_path / "out", "--overwrite"
    notice = command(*arguments, "--where", f"city != {value}").stderr
    assert f"no row that was read has '{value}' in column 'city'" in notice
    assert command(*arguments, *shlex.split(re.search("pass (.*) instead", notice)[1])).stderr == ""
    assert ids(csv2wds.Dataset(tmp_path / "out")) == [2]


def test_a_text_that_leaves_no_row_is_shown_beside_the_values_that_occur(tmp_path):
    (tmp_path / "a.csv").write_text(CSV)
    flags = "--where", "city == oslo", "--where", "city != Oslo"
    notice, error = command("convert", tmp_path / "a.csv", "-o", tmp_path / "out", *flags, expect=1).stderr.splitlines()
    assert re.fullmatch("notice: --where 'city == oslo': no row .* include 'New York', 'Oslo', 'a<b'.", notice)
    assert "leave none of the 4 rows" in error


@pytest.mark.parametrize("row", [0, 89])
def test_a_text_in_one_row_of_one_file_gets_no_notice_even_if_that_row_is_left_out(tmp_path, caplog, row):
    where = [f"id != {row}", f"name != row {row}", "name > a", "label != 7"]
    assert len(csv2wds.convert(write_csv_files(tmp_path / "data", 90, files=3), tmp_path / "out", where=where)) == 89
    assert not caplog.messages


@pytest.mark.parametrize("comparison", ["in", "not in"])
def test_only_the_texts_of_a_list_that_no_file_has_get_a_notice(tmp_path, caplog, comparison):
    where = f"name {comparison} (row 0, row 89, rwo 5, row 90)"
    csv2wds.convert(write_csv_files(tmp_path / "data", 90, files=3), tmp_path / "out", where=where)
    (notice,) = caplog.messages
    assert "no row that was read has 'rwo 5', 'row 90' in column 'name'" in notice
