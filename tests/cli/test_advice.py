"""Advice works when it is followed: each flag is cut from its message, split by a real shell, and used."""

import re
import subprocess
from datetime import date

import pandas
import pytest
from click.testing import CliRunner

import csv2wds
from csv2wds.cli import main

_WORD = r"""(?:\$?'[^']*'|"[^"]*"|[^\s'"])+"""
_SWITCHES = "header|no-header|trim|fill-short-rows|keep-empty-text|union-columns"
_FLAG = rf"--(?:(?:{_SWITCHES})|[a-z-]+ {_WORD}(?<![.])(?<!\w,))"

# The file, the flags of the first run, how the advice starts, and the rows once it is followed.
CASES = [
    ("a,b,c\n1,x,2\n3,y\n", [], "--fill", [[1, "x", 2], [3, "y", None]]),
    ("a,b\n1,x,\n2,y,\n" + "3,z,\n" * 200 + "4,w\n", [], "--fill", [[1, "x"], [2, "y"], *[[3, "z"]] * 200, [4, "w"]]),
    ("a, b\n1, x\n2, y\n", [], "--trim", [[1, "x"], [2, "y"]]),
    ("a|b\n1|x  \n2|y  \n", [], "--trim", [[1, "x"], [2, "y"]]),
    ("a,b\n1,2\n# paused\n3,4\n", [], "--comment", [[1, 2], [3, 4]]),
    ('a,b\n1,2\n// see,"notes\n3,4\n', [], "--comment", [[1, 2], [3, 4]]),
    ("a,b\nx,p\n# later, maybe\ny,q\n", [], "--comment", [["x", "p"], ["y", "q"]]),
    ("a,b\n1,2\n#cold,start\n3,4\n", [], "--comment", [[1, 2], [3, 4]]),
    ('a,b\n1,""\n2,\n3,x\n', [], "--keep-empty", [[1, ""], [2, None], [3, "x"]]),
    ("a,b\n1,x\n2,\\N\n", [], "--null", [[1, "x"], [2, None]]),
    ("a,b\n1,5\n2,-\n3,7\n", [], "--null", [[1, 5], [2, None], [3, 7]]),
    ("a,b\n1,5\n2,--\n3,7\n", [], "--null", [[1, 5], [2, None], [3, 7]]),
    ("a,b\n1,5\n2,didn't $say\n3,7\n", [], "--null", [[1, 5], [2, None], [3, 7]]),
    ("a,b\n1,5\n2,\x1b*\n3,7\n", [], "--null", [[1, 5], [2, None], [3, 7]]),
    ("Lot no. (a=b),b\n007,1\n", [], "--type", [[7, 1]]),
    ("a,b\n1,5\n2,x\n3,7\n", [], "--type", [[1, 5], [3, 7]]),
    ("a,b\n1,x\n2,y,z\n", [], "--on-bad-rows", [[1, "x"]]),
    ('a;b\n1;"1,234"\n', [], "--decimal", [[1, 1.234]]),
    ('a;b\n1;"1,234"\n', [], "--thousands", [[1, 1234]]),
    ("a,b\n1,1 234\n", [], "--thousands", [[1, 1234]]),
    ("a,b\n01/02/2024,1\n", [], "--date-format", [[date(2024, 2, 1), 1]]),
    ("a,b\n01.02.24,1\n", [], "--date-format", [[date(2024, 2, 1), 1]]),
    ("a,b\n1-Feb-24,1\n", [], "--date-format", [[date(2024, 2, 1), 1]]),
    ("a,b\n01-02-2024,1\n", [], "--date-format .%m", [[date(2024, 1, 2), 1]]),
    ('a,b\n1,"x \\"y\\""\n', [], "--escape", [[1, 'x "y"']]),
    ('a,b\n1,"x" y\n', [], "--quote", [[1, '"x" y']]),
    ("a,b\nx,'p, q'\ny,r\nz,s\n", [], "--quote", [["x", "p, q"], ["y", "r"], ["z", "s"]]),
    ("a,b\nx,'p'\ny,'q'\n", [], "--quote", [["x", "p"], ["y", "q"]]),
    ("a,b\n1,'p'\n2,'q'\n", [], "--quote", [[1, "'p'"], [2, "'q'"]]),
    ('a\tb\n1\t"x\n2\ty"\n', [], "--quote", [[1, "x\n2\ty"]]),
    ("who::city\nida::Oslo\n", [], "--delimiter", [["ida", "Oslo"]]),
    ("who city\nida Oslo\n", [], "--delimiter", [["ida", "Oslo"]]),
    ("who\x1fcity\nida\x1fOslo\n", [], "--delimiter", [["ida", "Oslo"]]),
    ("1.5  20\t3\n2.5  30\t7\n", [], "--delimiter", [[1.5, 20, 3], [2.5, 30, 7]]),
    ("```csv\na,b\n1,2\n```\n", [], "--comment", [[1, 2]]),
    ("# a b c\n1.5 2.5 3.5\n4.5 5.5 6.5\n", ["--skip-rows", "0"], "--delimiter", [[1.5, 2.5, 3.5], [4.5, 5.5, 6.5]]),
    ("who~n\nida~4\n", [], "--delimiter", [["ida", 4]]),
    ("log\n4;9\n5;1;7\n", [], "--delimiter", [[4, 9, None], [5, 1, 7]]),
    ("a;b\n4;9\n", ["--delimiter", "tab"], "--delimiter", [[4, 9]]),
    ("a::b\n4::9\n", [], "--delimiter", [["4::9"]]),
    ("note\nx\ny, z\n", [], "--delimiter", [["x"], ["y, z"]]),
    ("Staff\nwho,city\nida,Oslo\n", [], "--skip-rows", [["ida", "Oslo"]]),
    (" 1.5  20\n12.5   3\n", ["--delimiter", "space"], "--delimiter", [[1.5, 20], [12.5, 3]]),
    (
        " 1.5  20\n12.5   3\n",
        ["--delimiter", "space", "--on-bad-rows", "quarantine"],
        "--delimiter",
        [[1.5, 20], [12.5, 3]],
    ),
    ("#a,b\nx,y\n1,2\n", [], "--skip-rows", [["x", "y"], ["1", "2"]]),
    ("up,red\nup,blue\ndown,green\n", [], "--no-header", [["up", "red"], ["up", "blue"], ["down", "green"]]),
    ("5,7\n1,4\n", [], "--header", [[1, 4]]),
    ('"a, kg","b"\n"r1",1,\n"r2",2,\n', [], "--header", [["r1", 1, None], ["r2", 2, None]]),
    ("Store's name,n\nx,1\ny,2\nTOTAL:,3\n", [], "--where", [["x", 1], ["y", 2]]),
    ("store,n\nx,1\ny,2\n,3\n", [], "--drop-missing", [["x", 1], ["y", 2]]),
    (b"a,b\n1,\xc0\xc1\xc2\xc3\n", [], "--encoding", [[1, "ÀÁÂÃ"]]),
]


def advice_in(message, start):
    """Return the first run of flags that starts so and is complete, as a shell splits it."""
    found = re.search(rf"(?={start}){_FLAG}(?: {_FLAG})*", message)
    assert found, message
    words = subprocess.run(["bash", "-c", f"printf '%s\\0' {found[0]}"], capture_output=True, check=True, text=True)
    return words.stdout.split("\0")[:-1]


@pytest.mark.parametrize(("content", "flags", "start", "rows"), CASES, ids=lambda value: repr(value)[:24])
def test_the_flags_in_a_message_give_the_right_rows(tmp_path, content, flags, start, rows):
    source = tmp_path / "data.csv"
    source.write_bytes(content.encode() if isinstance(content, str) else content)

    def convert(dest, *more):
        command = ["convert", str(source), "-q", "-o", str(tmp_path / dest), *flags, *more]
        return CliRunner().invoke(main, command, catch_exceptions=False)

    followed = convert("second", *advice_in(convert("first").stderr, start))
    assert followed.exit_code == 0, followed.stderr
    assert [list(row.values()) for row in csv2wds.Dataset(str(tmp_path / "second")).to_arrow().to_pylist()] == rows


def test_columns_of_fixed_width_get_a_notice_with_a_way_to_read_them(tmp_path, caplog):
    (path := tmp_path / "data.txt").write_text(
        "name      city       age\nAnn Lee   New York    30\nBob       Rome        41\n"
    )
    csv2wds.convert(path, tmp_path / "first")
    assert "pandas.read_fwf(path, chunksize=100_000)" in caplog.text
    followed = csv2wds.convert(pandas.read_fwf(path, chunksize=100_000), tmp_path / "second")
    assert followed[0] == {"name": "Ann Lee", "city": "New York", "age": 30}
