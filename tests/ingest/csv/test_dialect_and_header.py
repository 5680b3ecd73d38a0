import codecs

import pytest

from csv2wds import Error
from tests.ingest.support import read, write

MANY = "".join(f"{n},plain\n" for n in range(3000))


@pytest.mark.parametrize(
    "text",
    [
        "a,b\r1,x\r2,y",
        "a|b\r\n1|x\n2|y\r\n\r\n\r\n",
        "a\tb\n1\tx\n2\ty\n",
        '"a";"b"\n"1";"x"\n"2";"y"\n',
        '"sep=|"\na|b\n1|x\n2|y\n',
        " a , b \n 1 ,x\n   \n,\n,,,\n2,y\n\x1a",
        'a, b\n1, "x"\n2, "y" \n',
        "a,b,,\n1,x,,\n2,y,,\n",
        "a,b\n1,x,\n2,y,\n",
        "a,b,\n1,x\n2,y\n",
        "\n\n# made by, a tool\n# version 2\na,b\n1,x\n2,y\n",
        "Sales, by store, in 2024\n\na;b\n1;x\n2;y\n",
        'The "Q1 report\n"unclosed\na,b\n1,x\n2,y\n',
        "Report,Sales\nExported,2024-05-01\n\na,b\n1,x\n2,y\n",
        "Report,\n,\na,b\n1,x\n2,y\n",
        "# a long preamble, of comments, here\n" * 2000 + "a,b\n1,x\n2,y\n",
    ],
    ids=lambda text: repr(text[:30]),
)
def test_an_untidy_file_gives_the_rows_of_a_clean_one(read_text, text):
    assert read_text(text).columns == {"a": [1, 2], "b": ["x", "y"]}


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("name, first;city\nLee, A;Oslo\n", {"name, first": ["Lee, A"], "city": ["Oslo"]}),
        ("1,5;2,5\n3,5;4,5\n", {"column_1": [1.5, 3.5], "column_2": [2.5, 4.5]}),
        ("id,tags\n1,a|b|c\n2,d|e|f\n", {"id": [1, 2], "tags": ["a|b|c", "d|e|f"]}),
        ("tags\na;b\nc;d\ne;f\n", {"tags": ["a;b", "c;d", "e;f"]}),
        ("price\n1,5\n2,25\n", {"price": [1.5, 2.25]}),
        ("#id,n\n#f00,1\n", {"#id": ["#f00"], "n": [1]}),
        ("land,2023,2024\nNO,1,2\n", {"land": ["NO"], "2023": [1], "2024": [2]}),
        ("0,1,2\n5,6,8\n", {"0": [5], "1": [6], "2": [8]}),
        (
            ",a,a,A,a_2,column_1\n1,2,3,4,5,6\n",
            {"column_1_2": [1], "a": [2], "a_3": [3], "A": [4], "a_2": [5], "column_1": [6]},
        ),
    ],
)
def test_the_separator_and_the_header_are_found(read_text, text, columns):
    result = read_text(text)
    assert result.columns == columns


@pytest.mark.parametrize(
    ("text", "options", "columns"),
    [
        ("x,y\nz,w\n", {"header": False}, {"column_1": ["x", "z"], "column_2": ["y", "w"]}),
        ("5,7\n1,2\n", {"header": True}, {"5": [1], "7": [2]}),
        ("x,y\nz,w\n", {"names": ["a", "b"]}, {"a": ["x", "z"], "b": ["y", "w"]}),
        ("x,y\n1,2\n", {"names": ["a", "b"]}, {"a": [1], "b": [2]}),
        ('junk,"\nmore,junk\na,b\n1,2\n', {"skip_rows": 2}, {"a": [1], "b": [2]}),
        ("a,b,c\n1,2,3\n", {"columns": ["C", "a"]}, {"c": [3], "a": [1]}),
        ("a b\n1 'x y'\n", {"delimiter": "space", "quote": "'"}, {"a": [1], "b": ["x y"]}),
        ('a,b\n\\N,"x\\"y"\n1,\\\\N\n', {"escape": "\\"}, {"a": [None, 1], "b": ['x"y', "\\N"]}),
        ("a,b\n1,2\n,\n\n", {"keep_empty_rows": True}, {"a": [1, None, None], "b": [2, None, None]}),
    ],
)
def test_flags_overrule_what_would_be_found(read_text, text, options, columns):
    assert read_text(text, **options).columns == columns


@pytest.mark.parametrize("first", ["1,2,3", "x,1,5"])
def test_a_header_that_might_be_a_row_gets_a_notice(read_text, first):
    assert "--no-header" in read_text(f"{first}\n4,6,8\n").said


def test_what_is_skipped_is_said_or_counted(read_text):
    result = read_text("My title\n\na,b,\n1,x,\n\n,,\nNA,,\n")
    assert result.rows == [[1, "x"], [None, None]]
    assert result.empty_rows == 2
    assert "'My title'" in result.said
    assert "separator at the end" in result.said


@pytest.mark.parametrize("size", [1, 3, None])
def test_in_one_column_a_blank_line_between_values_is_missing(read_text, size):
    result = read_text("v\r\n1\r\n\r\n\r\n2\r\n\r\n\r\n", chunk_bytes=size)
    assert (result.columns, result.empty_rows) == ({"v": [1, None, None, 2]}, 2)


def test_a_quoted_crlf_survives_on_any_edge(read_text):
    for size in range(1, 24):
        assert read_text('a,b\r\n1,"x\r\ny"\r\n2,"\r\n"', chunk_bytes=size).rows == [[1, "x\r\ny"], [2, "\r\n"]]


def test_line_breaks_are_right_across_the_buffers_in_which_a_file_is_read(read_text):
    for shift in range(4):
        result = read_text(
            "a" * (shift + 1) + ",b\r\n" + "1,2\r\n" * 14_000 + "3\r\n", chunk_bytes=65_530, on_bad_rows="quarantine"
        )
        assert (len(result.table), result.empty_rows, result.bad_rows[0].line) == (14_000, 0, 14_002)


@pytest.mark.slow
def test_a_nul_in_long_text_hides_no_separator(read_text):
    cell = "some long text\0 that goes on"
    assert read_text("a,b\n" + f"{cell},{cell}\n" * 40_000).table.group_by(["a", "b"]).aggregate([]).to_pylist() == [
        {"a": cell, "b": cell}
    ]


@pytest.mark.slow
def test_a_cell_far_larger_than_a_chunk_is_read(read_text):
    cell = 'a "long",\r\nline ' * 400_000
    assert read_text('a,b\n1,"' + cell.replace('"', '""') + '"\n2,y\n').rows == [[1, cell], [2, "y"]]


@pytest.mark.slow
def test_passing_a_limit_is_an_error_that_states_it(read_text, monkeypatch):
    with pytest.raises(Error, match="limit of 100,000 columns"):
        read_text("a," * 100_001 + "\n")
    monkeypatch.setattr("csv2wds.ingest.csv.text.ROW_LIMIT", 1 << 20)
    for rest in ('2,"open\n' + MANY * 100, "2," + "x" * 5_000_000):
        with pytest.raises(Error, match="line 3: this row passes the limit of 1 MiB"):
            read_text("a,b\n1,x\n" + rest, on_bad_rows="quarantine")


def test_tabs_without_quoting_are_found_deep_in_a_file(read_text):
    result = read_text("a\tb\n" + MANY.replace(",", "\t") * 3 + '1\t"open\n2\t"Yes" he said\n', chunk_bytes=4096)
    assert result.rows[-2:] == [[1, '"open'], [2, '"Yes" he said']]
    assert "--quote" in result.said


def test_tabs_with_quoting_keep_their_quoted_tabs_and_line_breaks(read_text):
    assert read_text('a\tb\n1\t"x\ty"\n2\t"l\nm ""n"""\n').rows == [[1, "x\ty"], [2, 'l\nm "n"']]


def test_two_stray_quotes_among_tabs_do_not_swallow_the_rows_between(read_text):
    assert read_text('a\tb\n1\t"x\n2\ty\n3\tz"\n').rows == [[1, '"x'], [2, "y"], [3, 'z"']]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("5,Houston, TX", "3 cells, but the header has 2"),
        ("5", "1 cell, but the header has 2"),
        ('5,"ab"cd', "a quote is not closed"),
        ('5,"never closed', "a quote is not closed"),
    ],
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_bad_row_is_reported_with_its_true_line_and_costs_no_other_row(read_text, row, reason, end):
    text = f'My title\n\na,b\n1,"two\nlines"\n\n{MANY}{row}\n6,after\n7,"last"\n'.replace("\n", end)
    with pytest.raises(Error, match=f"data.csv, line 3007: {reason}.*\n  {row}\n.*--on-bad-rows quarantine"):
        read_text(text, chunk_bytes=5000)
    result = read_text(text, chunk_bytes=5000, on_bad_rows="quarantine")
    assert [(bad.line, bad.text) for bad in result.bad_rows] == [(3007, row)]
    assert result.rows[-3:] == [[2999, "plain"], [6, "after"], [7, "last"]]
    assert (len(result.table), result.empty_rows) == (3003, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nx\ny\\\n", "line 3: the line ends in an escape"),
        ("a\nx\ny\\", "line 3: the line ends in an escape"),
        ('a,b\n1,x\n"2",y\\\nz\\\n', "line 3: the line ends in an escape"),
        ("a\tb\n1\tx\n2\ty\\\n", "line 3: the line ends in an escape"),
        ("a,b\\\n", "line 1: the line ends in an escape"),
        ('a,b\n1,x\n2,"y\\\n', "line 3: a quote is not closed"),
        ('a,b\n1,x\n2,"y\\"\n', "line 3: a quote is not closed"),
    ],
)
def test_an_escape_at_the_end_of_a_file_is_told_from_an_open_quote(read_text, text, message):
    with pytest.raises(Error, match=message):
        read_text(text, escape="\\")


@pytest.mark.parametrize(
    "text", ["a,b\n1,x,y\n2,z,w\n", "name,city\nA,Houston,TX\nB,Austin,TX\n", "a,b,\n" + "1,2,\n" * 300 + "1,2,3\n"]
)
def test_a_header_that_does_not_fit_its_rows_is_not_taken_for_a_title(read_text, text):
    with pytest.raises(Error, match="the header has 2"):
        read_text(text)


def test_a_backslash_before_a_quote_gets_the_flag_that_reads_it(read_text):
    with pytest.raises(Error, match="--escape"):
        read_text('a,b\n1,"x \\"y\\" z"\n')


def test_cell_text_is_escaped_in_messages(read_text):
    with pytest.raises(Error) as caught:
        read_text("a,b\n1,x\n2,\x1b[2J,\x07\n")
    assert "\\x1b[2J" in str(caught.value)
    assert "\x1b" not in str(caught.value) + read_text("\x1b[1m,b\n1,x\n\x1b[2J,y\n").said


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_common_encodings_are_found(read_text, encoding):
    assert read_text("größe,b\n1,„Spaß“ €\n".encode(encoding)).columns == {"größe": [1], "b": ["„Spaß“ €"]}


def test_a_line_that_is_not_utf8_is_read_as_windows_1252_without_harm_to_the_others(read_text):
    result = read_text(f"a,b\n1,café\n{MANY}".encode() + b"2,caf\xe9\n", chunk_bytes=999)
    assert result.rows[0][1] == result.rows[-1][1] == "café"
    assert "line 3003" in result.said
    assert "--encoding" in result.said


@pytest.mark.parametrize(("text", "encoding"), [("Москва", "cp1251"), ("東京", "shift_jis")])
def test_another_encoding_is_refused_until_it_is_named(read_text, text, encoding):
    data = f"a,b\n1,x\n2,{text}\n".encode(encoding)
    for given in (None, "utf-8", "ascii"):
        with pytest.raises(Error, match=r"(?s)line 3.*--encoding"):
            read_text(data, encoding=given)
    assert read_text(data, encoding=encoding).rows[1] == [2, text]


def test_cut_utf16_is_an_error(read_text):
    with pytest.raises(Error, match="not utf-16"):
        read_text(codecs.BOM_UTF16_LE + "a,b\n1,x".encode("utf-16-le")[:-1])


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500), "Excel"),
        (b"PAR1\x15\x04", "Parquet"),
        (b'[\n  {"a": 1}\n]', "JSON"),
        (b'{"a": 1}\n{"a": 2}\n', "JSON"),
        (b"[1, 2]", "JSON"),
        (b"\xef\xbb\xbf <HTML lang=en>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (bytes(range(256)) * 4, "binary"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_refused_as_what_it_is(tmp_path, content, what):
    with pytest.raises(Error, match=f"data.csv: this is .*{what}"):
        read(write(tmp_path, content))
