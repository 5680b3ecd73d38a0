import random
import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path
from unittest.mock import Mock

import pyarrow as pa
import pytest

import csv2wds
from csv2wds import Error
from csv2wds.ingest.csv import dates, values
from csv2wds.ingest.csv.evidence import Trait
from csv2wds.ingest.options import CsvOptions
from csv2wds.kernels.parse import parse_chunk
from tests.ingest.support import read, write

FILLER = "".join(f"{n},{n}\n" for n in range(200))


@pytest.mark.parametrize(
    ("cells", "type", "values"),
    [
        (["12", "-3", "+5", " 7 ", "\u22121"], "int64", [12, -3, 5, 7, -1]),
        (["9223372036854775807", "-9223372036854775808"], "int64", [2**63 - 1, -(2**63)]),
        (["1.5", "1e-3", "inf", "2", ".5"], "double", [1.5, 0.001, float("inf"), 2.0, 0.5]),
        (["0.5", "9007199254740994"], "double", [0.5, 2.0**53 + 2]),
        (["1", "NA", "N/A", "NaN", "null", "None", " ?", "\\N", ""], "int64", [1, *[None] * 8]),
        (["true", "FALSE", "tRUE", "NA"], "bool", [True, False, True, None]),
        (["ZA", "NA", " x ", ""], "string", ["ZA", "NA", " x ", None]),
        (["10.100.100.100"], "string", ["10.100.100.100"]),
        (["NA", ""], "string", ["NA", None]),
        (["", ""], "string", [None, None]),
        (["1,234.5", "12,34,567", "3"], "double", [1234.5, 1234567.0, 3.0]),
        (["1,234,567", "1'000"], "int64", [1234567, 1000]),
        (["1.234", "2.500"], "double", [1.234, 2.5]),
        (
            ["2024-02-29", "2024/3/1", "5 Jan 2024"],
            "date32[day]",
            [date(2024, 2, 29), date(2024, 3, 1), date(2024, 1, 5)],
        ),
        (["March 3rd, 2024", "04-FEB-2024"], "date32[day]", [date(2024, 3, 3), date(2024, 2, 4)]),
        (["2/1/2024", "12/25/2024"], "date32[day]", [date(2024, 2, 1), date(2024, 12, 25)]),
        (
            ["1/13/2024 12:05 AM", "1/2/2024 3:00 pm"],
            "timestamp[us]",
            [datetime(2024, 1, 13, 0, 5), datetime(2024, 1, 2, 15)],
        ),
        (
            ["9999-12-31", "2024-01-01T10:00:00.1234560"],
            "timestamp[us]",
            [datetime(9999, 12, 31), datetime(2024, 1, 1, 10, 0, 0, 123456)],
        ),
        (
            ["2024-01-01T10:00Z", "2024-01-01 11:30:00 +01:30", "2024-01-01 10:00:00 UTC"],
            "timestamp[us, tz=UTC]",
            [datetime(2024, 1, 1, 10, tzinfo=UTC)] * 3,
        ),
    ],
)
def test_cells_are_stored_as_the_table_of_values_says(read_column, cells, type, values):
    result = read_column(cells)
    assert (result.types[0], result.columns["v"]) == (type, values)


def test_nanoseconds_are_kept_where_a_time_has_them(read_column):
    column = read_column(["1970-01-01T00:00:01.000000001", "1970-01-01 00:00:02,5"]).table["v"]
    assert column.type == pa.timestamp("ns")
    assert column.cast(pa.int64()).to_pylist() == [1_000_000_001, 2_500_000_000]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["1", "007"], ["line 3", "'007'", "--type v="]),
        (["1", "0x1F"], ["'0x1F'", "--type"]),
        (["1", "0xFFFFFFFFFFFFFFFF"], ["--type"]),
        (["1.5", "+15551234567"], ["--type"]),
        (["1", "9223372036854775808"], ["--type"]),
        (["1.5", "9007199254740993"], ["round", "--type v=float64"]),
        (["1.5", "1e999"], ["'1e999'"]),
        (["1.50", "NA", "2", "-"], ["line 5", "--null - "]),
        (["kg", "1", "2"], ["line 2", "'kg'", "--on-bad-rows quarantine"]),
        (["2024-01-01", "2024-02-30"], ["'2024-02-30' is not a date"]),
        (["2024-01-01T10:00Z", "2024-01-01T10:00"], ["offset"]),
        (["9999-12-31", "2024-01-01T10:00:00.123456789"], ["nanoseconds"]),
        (["01/02/2024"], ["--date-format"]),
        (["13/02/2024", "02/13/2024"], ["--date-format"]),
        (["25/02/24"], ["--date-format"]),
        (["1,234", "5"], ["--decimal", "--thousands"]),
        (["1,5", "2.5"], ["--decimal"]),
        (["555 123 456"], ["--thousands"]),
        (["$5", "12%"], ["units"]),
    ],
)
def test_a_column_that_is_ambiguous_keeps_its_spelling_and_a_notice_says_why(read_column, cells, words):
    result = read_column(cells)
    assert result.columns["v"] == cells
    assert [word for word in words if word not in result.said] == []


def test_plain_columns_give_no_notice(read_text):
    assert read_text("a,b,c,d\n1,x,2024-01-01,00ff12ab\n2.5,7,,12e45678\n3,y,NA,a0000000\n").notices == []


def test_one_column_settles_the_decimal_mark_for_its_file_only(tmp_path):
    write(tmp_path, "price;count\n0,75;1.200\n2;1 300\n", "a.csv")
    write(tmp_path, 'price,count\n1.234,"1,400"\n', "b.csv")
    assert read(tmp_path).rows == [[0.75, 1200], [2.0, 1300], [1.234, 1400]]


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1,234"], {"decimal": ","}, [1.234]),
        (["1,234"], {"thousands": ","}, [1234]),
        (["1.234"], {"thousands": "."}, [1234]),
        (["555 123"], {"thousands": "space"}, [555123]),
        (["1_000"], {"thousands": "_"}, [1000]),
        (["01/02/2024"], {"date_format": "%m/%d/%Y"}, [date(2024, 1, 2)]),
        (["01/02/24 10:30"], {"date_format": "%d/%m/%y"}, [datetime(2024, 2, 1, 10, 30)]),
        (["20240131"], {"date_format": "%Y%m%d"}, [date(2024, 1, 31)]),
        (["20240131", "5"], {"date_format": "%Y%m%d"}, [20240131, 5]),
        (["2024-25-01"], {"date_format": "%Y-%d-%m"}, [date(2024, 1, 25)]),
        (["1", "-999", "-"], {"null": ["-999", "-"]}, [1, None, None]),
        (["x", "-", "NA"], {"null": "-"}, ["x", None, "NA"]),
        (["007", "3.0", "+1234567", "NA"], {"types": {"v": "int64"}}, [7, 3, 1234567, None]),
        (["0,5", "9007199254740993"], {"types": {"V": float}}, [0.5, 2.0**53]),
        (["1", "no", "Y"], {"types": {"v": pa.bool_()}}, [True, False, True]),
        (["1.50", "NA"], {"types": {"v": "string"}}, ["1.50", "NA"]),
        (["2024-01-01"], {"types": {"v": "timestamp"}}, [datetime(2024, 1, 1)]),
        (["2024-01-01T01:00+01"], {"types": {"v": "timestamp"}}, [datetime(2024, 1, 1, tzinfo=UTC)]),
    ],
)
def test_options_settle_how_cells_are_read(read_column, cells, options, values):
    column = read_column(cells, **options).columns["v"]
    assert [(type(value), value) for value in column] == [(type(value), value) for value in values]


@pytest.mark.parametrize(
    ("type", "cell", "advice"),
    [
        ("int64", "1.5", "--type"),
        ("int64", "0x1F", "--type"),
        ("int64", "9223372036854775808", "--type"),
        ("float64", "1,234", "--decimal"),
        ("date", "01/02/2024", "--date-format"),
        ("date", "2024-01-01 10:00", "--type"),
        ("bool", "2", "--type"),
    ],
)
def test_a_cell_that_breaks_its_type_is_an_error_with_its_line(read_column, type, cell, advice):
    with pytest.raises(Error, match=rf"(?s)data.csv, line 3: '{cell}' in column 'v'.*{advice}"):
        read_column(["", cell], types={"v": type})


def test_a_late_cell_settles_the_order_of_dates_whose_type_was_given(read_column):
    result = read_column(["01/02/2024"] * 100 + ["02/25/2024"], types={"v": "date"}, chunk_bytes=64)
    assert result.columns["v"] == [date(2024, 1, 2)] * 100 + [date(2024, 2, 25)]


def test_a_row_set_aside_for_its_type_does_not_sway_the_other_columns(read_text):
    result = read_text("a,b\n1,2\na,b\n3,4\n", types={"a": "int64"}, on_bad_rows="quarantine")
    assert result.rows == [[1, 2], [3, 4]]
    assert [(row.line, row.text) for row in result.bad_rows] == [(3, "a,b")]


def test_any_number_of_surprises_costs_one_more_reading_and_each_notice_comes_once(read_text):
    result = read_text(f"a,b\n{FILLER}1.5,1\n{FILLER}1,2.50\n{FILLER}1,x\n", chunk_bytes=256)
    assert (result.readings, result.types) == (2, ["double", "string"])
    assert result.rows[401] == [1.0, "2.50"]
    assert len(result.notices) == 1
    assert "line 604: column 'b' is text, because 'x'" in result.said


def test_no_notice_is_given_for_a_guess_that_is_withdrawn(read_column):
    result = read_column(["01/02/2024"] * 100 + ["25/02/2024"], chunk_bytes=64)
    assert result.columns["v"][0] == date(2024, 2, 1)
    assert "is text" not in result.said


def test_a_large_integer_early_and_a_fraction_late_make_text(read_text):
    result = read_text(f"a,b\n{FILLER}9007199254740993,1\n{FILLER}0.5,1\n", chunk_bytes=256)
    assert result.columns["a"][200] == "9007199254740993"


def test_a_column_that_is_empty_at_first_takes_the_type_of_its_late_values(read_text):
    assert read_text("a,b\n" + "1,\n" * 300 + "1,5\n", chunk_bytes=64).types == ["int64", "int64"]


def test_an_append_takes_the_names_the_order_and_the_types_of_the_dataset(read_text, tmp_path):
    csv2wds.convert(pa.table({"id": ["a"], "x": [0.5]}), tmp_path / "out")
    result = read_text("X,ID\n1,2\n", dest=tmp_path / "out", append=True)
    assert result.table == pa.table({"id": ["a", "2"], "x": [0.5, 1.0]})


@pytest.mark.parametrize("cell", ["x", "007", "9007199254740993"])
def test_a_cell_that_a_fixed_schema_would_garble_is_an_error(read_text, cell):
    with pytest.raises(Error, match=f"data.csv, line 202: '{cell}' in column 'b'"):
        read_text(f"a,b\n{FILLER}1,{cell}\n", schema=pa.schema({"a": pa.int64(), "b": pa.float64()}), chunk_bytes=64)


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": "ab"},
        {"delimiter": '"'},
        {"quote": "\n"},
        {"encoding": "base64"},
        {"header": "yes"},
        {"names": ["a", "a"]},
        {"columns": []},
        {"skip_rows": -1},
        {"types": {"a": "int128"}},
        {"null": 5},
        {"decimal": ",", "thousands": ","},
        {"date_format": "dd/mm/yyyy"},
        {"on_bad_rows": "skip"},
    ],
)
def test_a_wrong_option_is_refused_before_any_file_is_opened(tmp_path, options):
    with pytest.raises(ValueError, match="must"):
        read(tmp_path / "absent.csv", **options)


@pytest.mark.parametrize("option", ["header", "no_header", "union_columns", "keep_empty_rows"])
def test_a_boolean_option_refuses_text(read_text, option):
    with pytest.raises(ValueError, match=f"{option} must be True or False, not 'false'"):
        read_text("a,b\n1,2\n", **{option: "false"})


def test_options_that_mean_the_same_have_the_same_repr():
    """A stopped run is only continued if the digest of this repr is the same."""
    one = CsvOptions(delimiter="tab", quote="none", types={"b": int, "a": pa.float64()}, null="-", encoding="UTF8")
    other = CsvOptions(delimiter="\t", quote="", types={"a": "float64", "b": "int64"}, null=["-"], encoding="utf-8")
    assert repr(one) == repr(other)


@pytest.mark.parametrize("separator", [",", "\t", ";"])
def test_three_decimals_take_the_fast_typed_parse_and_thousands_do_not(read_text, monkeypatch, separator):
    monkeypatch.setattr("csv2wds.ingest.csv.cells.parse_chunk", kernel := Mock(wraps=parse_chunk))
    assert read_text("x,n\n1.234,1'234\n0.5,5\n".replace(",", separator)).columns == {"x": [1.234, 0.5], "n": [1234, 5]}
    assert [str(column.type) for column in kernel.call_args.args[1].columns] == ["float64", "None"]


@pytest.mark.slow
def test_reading_imports_neither_pandas_nor_torch(tmp_path):
    write(tmp_path, 'a;b;c\n1,5;25.01.2024;"x"\n\n+2;NA;\n3\n', "year=1/a.csv")
    write(tmp_path, '{"a": 1, "c": "y"}\n', "year=2/a.jsonl")
    script = (
        "import sys; from tests.ingest.support import read_in_chunks;"
        "read_in_chunks(sys.argv[1], None, on_bad_rows='quarantine'); assert not {'pandas', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=Path(__file__).parents[3])


def test_the_passes_that_rule_out_plain_words_change_no_trait(monkeypatch):
    rng = random.Random(0)
    parts = [*"0019ex-/.: ,|[]{}$%€T\n", "12", "2024", "Jan", "sept", "MON", "TRUE", "kg", "pm", "0x", "\u0663"]
    cells = ["".join(rng.choices(parts, k=rng.randint(1, 5))) for _ in range(40_000)]
    cells = pa.array([*cells, "1Jan2024", "Mon, 1 May 2024", "Sept. 3rd, 2024 1pm", "2024.01.02", "1/2/2024T10"])
    (found,) = values.classify([cells], CsvOptions(), point_is_decimal=True)
    monkeypatch.setattr(values, "_NOTABLE_WORD", "(?s:.*)")
    monkeypatch.setattr(dates, "MAY_BE_DATE", "(?s:.*)")
    assert found.tolist() == values.classify([cells], CsvOptions(), point_is_decimal=True)[0].tolist()
    assert all(found[-5:] & Trait.TIME)
