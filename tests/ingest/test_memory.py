"""No shape of input takes memory out of proportion to its rows."""

import json
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import csv2wds
from tests.ingest.support import read, read_in_chunks, write
from tests.support.processes import python

# `ru_maxrss` would count the memory of the process that started this one.
_MEASURE = """
import re, sys
from csv2wds import convert

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

before = peak()
convert(sys.argv[1], sys.argv[2], threads=2, quiet=True)
print(peak() - before)
"""
TEXTS = [letter * 10_000 for letter in "abcdefghij"]


def convert_within(megabytes, source):
    if sys.platform != "linux":
        pytest.skip("the peak of memory is read from /proc")
    assert int(python("-c", _MEASURE, source, source.with_name("out")).stdout) < megabytes
    return csv2wds.Dataset(source.with_name("out"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"store_schema": False},
        {"store_schema": True},
        {"store_schema": False, "use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}},
    ],
    ids=["dictionary pages", "dictionary type", "shared prefixes"],
)
def test_long_texts_that_parquet_repeats_are_decoded_a_few_at_a_time(tmp_path, settings):
    # The first rows give no hint of the 900 MB that follow. Older versions of pyarrow keep more of what they free.
    codes = np.repeat(np.arange(11, dtype=np.int32), 9000)
    text = pa.DictionaryArray.from_arrays(pa.array(codes, mask=np.arange(len(codes)) < 5), ["short", *TEXTS])
    pq.write_table(pa.table({"text": text}), tmp_path / "data.parquet", **settings)
    made = convert_within(500, tmp_path / "data.parquet")
    assert made.stats["text"].values == {"short": 8995} | dict.fromkeys(TEXTS, 9000)


def test_parquet_rows_keep_their_order_across_row_groups_and_small_reads(tmp_path, monkeypatch):
    monkeypatch.setattr("csv2wds.ingest.parquet._MOST_TEXT_BYTES", 70_000)
    table = pa.table({"id": range(500), "text": [TEXTS[n % 10] if n % 7 else None for n in range(500)]})
    with pq.ParquetWriter(tmp_path / "data.parquet", table.schema) as writer:
        for start, rows in ((0, 0), (0, 333), (333, 0), (333, 1), (334, 166)):
            writer.write_table(table.slice(start, rows))
    assert read(tmp_path / "data.parquet").table == table


@pytest.mark.slow
def test_a_huge_cell_of_doubled_quotes_costs_what_a_plain_one_does(tmp_path):
    cell = json.dumps([{"a": "b"}] * 400_000)
    made = convert_within(200, write(tmp_path, 'id,json\n1,"{}"\n2,x\n'.format(cell.replace('"', '""'))))
    assert made.to_arrow()["json"].to_pylist() == [cell, "x"]


def test_a_long_name_with_escapes_is_read_whole(read_text):
    result = read_text('"x' + '\\"a""\\\\' * 30_000 + '",b\n1,2\n', escape="\\", header=True)
    assert result.table.column_names == ["x" + '"a"\\' * 30_000, "b"]


@pytest.mark.slow
def test_blank_lines_in_one_column_are_not_gathered(tmp_path):
    made = convert_within(300, write(tmp_path, "x\n1\n" + "\n" * 12_000_000 + "2\n"))
    assert (len(made), made.stats["x"].missing) == (12_000_002, 12_000_000)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_run_of_blank_lines_is_no_row_and_so_has_no_limit(tmp_path, monkeypatch, end):
    monkeypatch.setattr("csv2wds.ingest.csv.text.ROW_LIMIT", 1 << 16)
    lines = ["x", "1", *[""] * 100_000, '"a"b', "2", *[""] * 100_000]
    result = read_in_chunks(write(tmp_path, end.join([*lines, ""])), 4096, on_bad_rows="quarantine")
    assert result.columns == {"x": [1, *[None] * 100_000, 2]}
    assert ([row.line for row in result.bad_rows], result.empty_rows) == ([100_003], 100_000)


def test_an_escaped_line_break_that_ends_a_cell_is_no_blank_line(read_text):
    for chunk_bytes in (1, 4096):
        result = read_text("x\na\\\n\nb\\\\\n\nc\\\n\n\n", escape="\\", header=True, chunk_bytes=chunk_bytes)
        assert (result.columns, result.empty_rows) == ({"x": ["a\n", "b\\", None, "c\n"]}, 1)


@pytest.mark.slow
def test_twenty_thousand_columns_take_a_few_kilobytes_each(tmp_path):
    numbers = range(20_000)
    made = convert_within(360, write(tmp_path, "".join(",".join(f"{c}{n}" for n in numbers) + "\n" for c in ("c", ""))))
    assert made.to_arrow().to_pylist() == [{f"c{n}": n for n in numbers}]
