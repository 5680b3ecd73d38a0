"""Separators, quotes and first lines that are seldom met, and the ordinary files that look like them."""

import gzip
import random

import pytest

from csv2wds import Error
from tests.ingest.support import read, read_in_chunks, write
from tests.ingest.test_units import assert_same, read_apart

TABLE = {"id": [7, 12], "name": ["ida", "max"], "kg": [1.5, 20.25]}
UNNAMED = {f"column_{number}": values for number, values in enumerate(TABLE.values(), 1)}


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("separator", ["::", "\x01", "||", "|~|", "<SEP>", " +++$+++ ", "   "])
def test_an_unusual_separator_is_found(read_text, separator, header):
    lines = ["id,name,kg"] * header + ["7,ida,1.5", "12,max,20.25"]
    assert read_text("\n".join(lines).replace(",", separator)).columns == (TABLE if header else UNNAMED)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        (
            '4::Heat, The::a|b\n5::"Live" Cats::c\n6::Alien: 3::\n',
            [[4, "Heat, The", "a|b"], [5, '"Live" Cats', "c"], [6, "Alien: 3", None]],
        ),
        ('4::"x::y"::1\n5::z::2\n', [[4, "x::y", 1], [5, "z", 2]]),
        (
            "a\x011,2,3\x01x\x02y\x02z\nb\x014,5,6\x01w\x02v\x02u\nc\x017,8,9\x01\\N\n",
            [["a", "1,2,3", "x\x02y\x02z"], ["b", "4,5,6", "w\x02v\x02u"], ["c", "7,8,9", "\\N"]],
        ),
        (" 0.25  18.0   0 \r\n11.75   2.5  24\r\n\r\n", [[0.25, 18.0, 0], [11.75, 2.5, 24]]),
        (
            '18.0   8   307.0\t"red van"\n15.5   6   ?\t"old bus"\n9.5   4   98.5\t"car"\n',
            [[18.0, 8, 307.0, "red van"], [15.5, 6, None, "old bus"], [9.5, 4, 98.5, "car"]],
        ),
        ("1.5\t2\t7\n2.5\t\t3\t9\n4.5\t6\t1\n", [[1.5, 2, 7], [2.5, 3, 9], [4.5, 6, 1]]),
        ("# edges\n5 9\n14 2\n", [[5, 9], [14, 2]]),
        ('"x" "y"\n"1" "a b" 2\n"2" "c" 3\n', [[1, "a b", 2], [2, "c", 3]]),
        ("k,v\n'a, b',1\n'it''s',?\n", [["a, b", 1], ["it's", None]]),
        ("'k', 'v'\n'a;b', 1\n'c;d', 2\n", [["a;b", 1], ["c;d", 2]]),
        ("Survey | wave 2\n31,f,2\n45,m,0\n", [[31, "f", 2], [45, "m", 0]]),
        ("Q1;Q2\nwho,where\nida,Oslo\n", [["ida", "Oslo"]]),
        ("Ratings, all\n4::9::2\n5::1::3\n", [[4, 9, 2], [5, 1, 3]]),
        ("Sensor log\n7,1.5\n9,2.5\n", [[7, 1.5], [9, 2.5]]),
    ],
)
def test_a_table_is_found_whatever_its_cells_and_title_hold(read_text, text, rows):
    assert read_text(text).rows == rows


@pytest.mark.parametrize(
    "cells",
    [
        ["type", "std::map", "std::set"],
        ["std::map", "std::set", "std::list"],
        ["fe80::1", "fe80::2", "fe80::7"],
        ["full name", "Ida Berg", "Max Roth"],
        ["street address", "12 Main", "34 Oak"],
        ["phone no home", "555 123 4567", "555 987 6543"],
        ["token ids", "4 9 2", "5 1 3"],
        ["last readings", " 1.5   2.5   9.0", "11.5   3.5   8.0"],
        ["ids", "4::9::2", "5::1::3"],
        ["word", "'tis", "runnin'", "'twas"],
        ["user ids", "4|9|2", "5|1|3"],
    ],
)
def test_one_column_of_text_is_no_dialect(read_text, cells):
    assert read_text("\n".join(cells)).columns == {cells[0]: cells[1:]}


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("1,std::map\n2,std::set\n", [[1, "std::map"], [2, "std::set"]]),
        ("4||9\n5||1\n", [[4, None, 9], [5, None, 1]]),
        ("a;;b\n4;;9\n", [[4, None, 9]]),
        ("n,said\n1,'tis\n2,'no'\n3,'yes'\n", [[1, "'tis"], [2, "'no'"], [3, "'yes'"]]),
        ("who,said\nida,'no'\nmax,'yes'\n", [["ida", "'no'"], ["max", "'yes'"]]),
        ("4 9 2\t1\n5 1 3\t0\n", [["4 9 2", 1], ["5 1 3", 0]]),
        (" 1.5   2.5\t1\n11.5   3.5\t0\n", [[" 1.5   2.5", 1], ["11.5   3.5", 0]]),
        ("name;price\nA;1,5\nB;2,5\n", [["A", 1.5], ["B", 2.5]]),
        ('"Staff list"\n"name","city"\n"ida","Oslo"\n', [["ida", "Oslo"]]),
        ('"Output"\n"land",2023,2024\n"NO",5,9\n', [["NO", 5, 9]]),
    ],
)
def test_cells_that_look_like_a_dialect_stay_cells(read_text, text, rows):
    assert read_text(text).rows == rows


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("yes,fine by me\nno,not at all\nyes,go on\nno,stop it\nyes,why not\n", {}),
        ("p,x,s\ne,x,y\np,b,s\ne,x,s\np,b,y\n", {}),
        ("5,ida,-\n6,max,2\n9,lou,4\n", {}),
        ("-,1,5\n4,6,8\n", {}),
        ("5\tida\t\\N\n6\tmax\t2\n", {"escape": "\\"}),
    ],
)
def test_a_first_row_that_is_data_is_kept(read_text, text, options):
    result = read_text(text, **options)
    assert (len(result.table), result.table.column_names[0]) == (text.count("\n"), "column_1")
    assert "no header" in result.said


@pytest.mark.parametrize(
    ("text", "in_doubt"),
    [
        ("spam,text\nspam,win a car\nham,see you\nspam,free stuff\n", True),
        ("kind,word\nnoun,word\nverb,run\n", True),
        ("kind,word\nnoun,cat\nkind,word\nverb,run\nkind,word\n", True),
        ("a,x\nb,y\na,x\n" * 20, True),
        ("kind,word\nnoun,cat\nverb,run\n", False),
    ],
)
def test_a_name_that_recurs_below_is_still_a_name(read_text, text, in_doubt):
    result = read_text(text)
    assert (result.table.column_names, "--no-header" in result.said) == (text.split()[0].split(","), in_doubt)


@pytest.mark.parametrize(
    "text",
    [
        '"x","y"\n"r1",1,2\n"r2",2,4\n',
        "x\ty\nr1\t1\t2\nr2\t2\t4\n",
        "My title\n\nx;y\nr1;1;2\nr2;2;4\n",
        "     x  y\nr1   1  2\nr2   2  4\n",
    ],
)
def test_a_header_that_is_one_name_short_leaves_out_the_first_column(read_text, text):
    result = read_text(text)
    assert result.columns == {"column_1": ["r1", "r2"], "x": [1, 2], "y": [2, 4]}
    assert "one name short" in result.said


def test_each_file_has_its_own_quotes(tmp_path):
    for number, row in enumerate(["a,1\nb,2", "'c',3\n'd',4", "'tis,5\ne,6"]):
        write(tmp_path, f"k,v\n{row}\n", f"{number}.csv")
    assert read(tmp_path).columns["k"] == ["a", "b", "c", "d", "'tis", "e"]


@pytest.mark.parametrize("size", [20, None])
def test_null_matches_a_cell_with_spaces_and_a_number_however_it_is_written(read_text, size):
    rows = "1,0.5,a,x\n" * 9 + "-999.0,-999.00, ? ,-999.0\n -999 ,-9.99e2,?,-9990\n2,-999.000,b,-999.5\n"
    result = read_text("i,f,s,t\n" + rows, null=["-999", "?"], chunk_bytes=size)
    assert result.types == ["int64", "double", "string", "string"]
    assert result.rows[9:] == [[None] * 4, [None, None, None, "-9990"], [2, None, "b", "-999.5"]]


def test_null_does_not_match_thousands(read_text):
    assert read_text("n;p\n99.000;0,5\n99;99,0\n1.250.000;1,5\n", null="99").rows == [
        [99_000, 0.5],
        [None, None],
        [1_250_000, 1.5],
    ]


def test_empty_text_is_kept_only_where_it_is_quoted_and_text(read_text):
    result = read_text('n,s\n"",""\n1,\n2,"a""b"\n3,""""\n4,  \n5,NA\n', keep_empty_text=True, trim=True, null="NA")
    assert result.rows == [[None, ""], [1, None], [2, 'a"b'], [3, '"'], [4, None], [5, None]]


def test_a_short_first_row_is_filled_too(read_text):
    assert read_text("1,a\n2,b,5\n3\n", fill_short_rows=True).rows == [[1, "a", None], [2, "b", 5], [3, None, None]]
    assert read_text("1,a\n", fill_short_rows=True, names=["x", "y", "z"]).rows == [[1, "a", None]]


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ('9,say "no, thanks"', "line 502: two quotes pair up"),
        ("9,\\N,y", "line 502: column 'b' is text, and keeps \\N"),
        ("Grand Total,,y\n,,\n", "line 502: the last row looks like a total"),
        ('\\N,10",12" wide', None),
        ('9,"say ""no, thanks""",Total', None),
    ],
)
def test_an_odd_row_gets_its_notice_wherever_it_stands(tmp_path, last, words):
    path = write(tmp_path, "a,b,c\n" + "1,x,y\n" * 500 + last)
    result = read_in_chunks(path, 700)
    assert words in result.said if words else not result.said
    assert_same(read_apart(path, 1000)[1], result)


def test_a_category_named_total_is_no_total(read_text):
    assert not read_text("sex,n\nf,1\nTotal,1\nm,2\nTotal,2\n").said


@pytest.mark.parametrize("delimiter", ["ab", "", "a\nb", '"|', "é"])
def test_a_delimiter_that_cannot_work_is_refused(read_text, delimiter):
    with pytest.raises(Error, match="delimiter must"):
        read_text("a,b\n1,2\n", delimiter=delimiter)


@pytest.mark.parametrize("seed", range(24))
def test_rows_and_bad_lines_are_right_in_any_dialect_wherever_the_file_is_cut(tmp_path, seed):
    rng = random.Random(seed)
    delimiter, end = ["::", "whitespace", "|~|", "\x01", ",", "whitespace"][seed % 6], rng.choice(["\n", "\r\n", "\r"])
    fill, is_spaced = seed % 4 < 2, delimiter == "whitespace"
    parts = ["a", "b:c", "é", *(["\x1f"] if seed % 5 == 0 else [])]
    parts += ['"', " ", "::", "|~|", ",", f"{end}#", "\x01"] if seed < 18 else []

    def line_of(cells):
        cells = [cell if cell.isalnum() or seed >= 18 else '"' + cell.replace('"', '""') + '"' for cell in cells]
        if is_spaced:
            return (
                rng.choice(["", "  "])
                + "".join(cell + rng.choice([" ", "\t", " \t "]) for cell in cells[:-1])
                + cells[-1]
                + rng.choice(["", " "])
            )
        return delimiter.join(cells)

    text, rows, bad, empty = f"# it's \"new{end}{line_of(['n', 's', 't'])}{end}", [], [], 0
    for number in range(80):
        cells = [str(number), *("x" + "".join(rng.choices(parts, k=rng.randint(0, 3))) for _ in range(3))]
        cells = cells[: rng.choice([3] * 8 + [2, 4]) if number > 3 else 3]
        written = line_of(cells)
        if len(cells) == 3 or (fill and len(cells) == 2):
            rows.append([number, *cells[1:], None][:3])
        else:
            bad.append((text.count(end) + 1, written))
        after = rng.choice(["", "", "", "", end, f'#,"a::"b c{end}', f"#{end}{end}"])
        text, empty = text + written + end + after, empty + (after in (end, f"#{end}{end}"))
    options = {
        "delimiter": delimiter,
        "quote": '"',
        "comment": "#",
        "fill_short_rows": fill,
        "on_bad_rows": "quarantine",
    }
    path = write(tmp_path, text)
    packed = write(tmp_path, gzip.compress(text.encode()), "data.csv.gz")
    for result in (
        read_in_chunks(packed, None, **options),
        read_in_chunks(path, 30, **options),
        read_apart(path, 400, **options)[1],
    ):
        assert result.rows == rows
        assert ([(row.line, row.text) for row in result.bad_rows], result.empty_rows) == (bad, empty)
