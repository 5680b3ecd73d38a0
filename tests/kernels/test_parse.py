"""The compiled CSV kernels give what the portable path gives, bit for bit."""

import random
import struct
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from csv2wds import kernels
from csv2wds.ingest.csv.dialect import Dialect
from csv2wds.kernels.parse import ColumnRequest, ParseRequest, count_lines, is_utf8, join_bytes, parse_chunk
from csv2wds.types import FLOAT64, INT64, STRING, stored_type

pytestmark = pytest.mark.skipif(not kernels.COMPILED, reason="the kernels are not compiled")

PARTS = [*",;\t\"'\\ \n\r\0", "\r\n", '""', "a", "Zü", "\ufeff", "NA", "-999", "007", "plain text " * 7]
INTEGERS = ["0", "-0", "7", "-12", "99999999", "-9999999", "123456789", "9007199254740991", " 5", "6\t", "-999"]
FLOATS = [*INTEGERS, "0.5", "-.25", "5.", "1.234567", "-0.0", "1e-05", "2E+07", "0e5", "1e-999", "0.30000000000000004"]
DATES = ["2024-02-29", "2000-02-29", "1700-01-01", "2199-12-31", " 1969-12-31"]
TIMES = [
    "2024-02-29T10",
    "1969-12-31 23:59",
    "1700-01-01T00:00:59",
    "2199-12-31 23:59:59.5",
    "1960-01-01T01:02:03.000004",
]
ZONED = [time + zone for time in TIMES for zone in ("Z", "+01", "-0130", "+23:59")]
PLAIN = {
    "int64": INTEGERS,
    "int8": ["-128", "127", "0"],
    "uint8": ["255", "0", "-0"],
    "int16": ["-32768", "32767"],
    "uint32": ["4294967295", "1"],
    "uint64": ["0", "9007199254740991"],
    "float64": FLOATS,
    "float32": FLOATS,
    "bool": ["true", "True", "TRUE", "false", "False", " FALSE"],
    "date": DATES,
    "timestamp[us]": DATES + TIMES,
    "timestamp[ns]": [*DATES, *TIMES, "1960-01-01 10:00:00.123456789"],
    "timestamp[us, tz=UTC]": ZONED,
    "timestamp[ns, tz=Asia/Tokyo]": ZONED,
}
ODD = [
    *(
        "007",
        "-01",
        "00",
        "0x1F",
        "+5",
        "+1234567",
        "00.5",
        "1e999",
        "1e1000",
        "inf",
        "-nan",
        "-",
        ".",
        "-.",
        "e5",
        "1e",
    ),
    *("9007199254740992", "-9007199254740993", "9223372036854775807", "-9223372036854775808", "9223372036854775808"),
    *(
        "18446744073709551617",
        "1 2",
        "1.2.3",
        "1-2",
        "--1",
        "128",
        "-129",
        "256",
        "-1",
        "32768",
        "4294967296",
        "\u0661",
    ),
    *("tRue", "1", "0000-01-01", "1699-12-31", "2200-01-01", "2024-02-30", "1900-02-29", "2023-13-01", "2023-00-10"),
    *("2024-01-01Z", "2024-01-01T24", "2024-01-01T10:60", "2024-01-01 10:00:60", "2024-01-01T10:00:00.", "2024-01-01T"),
    *("2024-01-01T10:00:00.1234567", "2024-01-01T10+24", "2024-01-01T10+01:", "2024-01-01T10-0160", "2024-01-01T10Zx"),
]


@pytest.fixture
def portable(monkeypatch):
    def call(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(kernels, "COMPILED", False)
            return function(*arguments)

    return call


@pytest.fixture
def parse_both(portable):
    """Return what the kernel gives, once it is known that the portable path gives the same."""

    def parse(data, request):
        found, expected = parse_chunk(data, request), portable(parse_chunk, data, request)
        if found is None:
            assert expected is None or expected.may_have_empty_rows, data
            return None
        found.rows.validate(full=True)
        assert found.as_written == expected.as_written, data
        assert found.may_have_empty_rows <= expected.may_have_empty_rows, data
        assert found.may_have_plain_quotes <= expected.may_have_plain_quotes, data
        texts = [column.to_pylist() for column in found.rows if column.type == STRING.arrow]
        assert any("\\N" in column for column in texts) <= found.may_have_escaped_nulls, data
        assert found.rows.equals(expected.rows), data
        assert list(map(bits, found.rows)) == list(map(bits, expected.rows)), data
        return found

    return parse


def bits(column):
    """What `equals` overlooks: the sign of a zero, and the size of missing text, by which blocks are cut."""
    if pa.types.is_floating(column.type):
        return (
            column.drop_null().buffers()[1].to_pybytes()[: (len(column) - column.null_count) * column.type.byte_width]
        )
    return column.buffers()[1].to_pybytes()[: 4 * len(column) + 4] if column.type == pa.string() else None


def written(rng, rows, delimiter=",", quote='"'):
    def cell(text):
        must = any(c in text for c in delimiter + "\r\n") or text.startswith(quote)
        return quote + text.replace(quote, 2 * quote) + quote if must or rng.random() < 0.1 else text

    ends = rng.choice([["\n"], ["\r\n"], ["\r"], ["\r\n", "\n"]])
    return "".join(delimiter.join(map(cell, row)) + rng.choice(ends) for row in rows).encode()


def request_for(types, **options):
    return ParseRequest([ColumnRequest(f"c{at}", at, type) for at, type in enumerate(types)], len(types), **options)


@pytest.mark.parametrize("seed", range(4))
def test_plain_cells_of_every_type_are_read_and_none_is_declined(parse_both, seed):
    rng = random.Random(seed)
    for count in (1, 9, 300, 700):
        delimiter, quote, mark = rng.choice(",;\t| "), rng.choice("\"'"), rng.choice(".,")
        names = rng.choices([*PLAIN, "string", None], k=rng.choice([2, 20]))

        def cell(name, mark=mark):
            if name not in PLAIN:
                return "".join(rng.choices(PARTS, k=rng.randint(0, 3)))
            text = rng.choice([*PLAIN[name] * 3, "", "NA", " null ", "\\N"])
            return text.replace(".", mark) if "float" in name else text

        data = written(rng, [list(map(cell, names)) for _ in range(count)], delimiter, quote)
        columns = [ColumnRequest(f"c{at}", at, name and stored_type(name)) for at, name in enumerate(names)]
        columns = rng.sample(columns, rng.choice([len(names), len(names) // 2]))
        request = ParseRequest(columns, len(names), delimiter, quote, "", mark, rng.choice([(), ("-999", "a", '"')]))
        parsed = parse_both(data, request)
        assert (len(parsed.rows), parsed.as_written) == (count, request.as_written)


@pytest.mark.parametrize("name", PLAIN)
def test_an_odd_cell_makes_text_of_its_own_column_only(parse_both, name):
    rng, type = random.Random(name), stored_type(name)

    def changed(text):
        at = rng.randrange(len(text))
        return text[:at] + rng.choice(["", *"0123456789-+.:/eETZ x"]) + text[at + rng.randint(0, 1) :]

    odd = [*ODD, *(changed(rng.choice(PLAIN[name])) for _ in range(300))]
    # Four rows at a time are read with vector instructions.
    rows = [[PLAIN[name][0]] * (len(odd) + 1), [*odd, ""], *[[PLAIN[name][1]] * (len(odd) + 1)] * 2]
    for large in (False, True):
        columns = [ColumnRequest(f"c{at}", at, type, large) for at in range(len(odd) + 1)]
        parsed = parse_both(written(rng, rows), ParseRequest(columns, len(columns)))
        assert set(range(10)) <= set(parsed.as_written) <= set(range(len(odd)))
        assert [parsed.rows[at][1].as_py() for at in parsed.as_written] == [odd[at] for at in parsed.as_written]


def test_a_column_that_is_declined_late_comes_back_whole(parse_both):
    parsed = parse_both(b"1,NA\n" * 1000 + b"2,007\n", request_for([INT64, INT64]))
    assert parsed.rows.to_pydict() == {"c0": [1] * 1000 + [2], "c1": ["NA"] * 1000 + ["007"]}


@pytest.mark.parametrize("padding", [(300, 30, 0), (0, 30, 300), (100_000, 0, 0)])
@pytest.mark.parametrize("quote", ["", '"'])
def test_columns_grow_when_the_first_rows_are_unlike_the_rest(parse_both, padding, quote):
    names = ["string", "string", "bool", "int64", "int16", "float32", "float64", "date"]
    rng, lines = random.Random(0), []
    for size in padding:
        for row in range(min(3000, 300_000 // (size + 1))):
            plain = ["x" * (row % 19), "true", str(row), "7", "0.5", "-1.25", "2024-02-29"]
            cells = [cell if rng.random() < 0.9 else "" for cell in plain]
            lines.append(",".join([f"{quote * (not size)}a{'b' * size}{quote * (not size)}", *cells]) + "\n")
    parsed = parse_both("".join(lines).encode(), request_for(list(map(stored_type, names))))
    assert (len(parsed.rows), parsed.as_written) == (len(lines), [])


@pytest.mark.parametrize("cell", ["2024-02-29 19:59:59", "2100-12-31T23:00:09.5", "1700-10-30 20:01", "2000-02-28"])
def test_a_time_with_any_one_character_changed_is_read_or_declined_as_on_the_portable_path(parse_both, cell):
    changed = [cell[:at] + other + cell[at + 1 :] for at in range(len(cell)) for other in ["", *"0123469/:;-. Té"]]
    parsed = parse_both(f"{','.join(changed)}\n".encode(), request_for([stored_type("timestamp[us]")] * len(changed)))
    assert 0 < len(parsed.as_written) < len(changed)


def test_floats_are_correctly_rounded(parse_both):
    rng, cells = random.Random(0), ["5e-324", "2.2250738585072011e-308", "4503599627370496.5", "4503599627370497.5"]
    for _ in range(3000):
        number = rng.uniform(-1, 1) * 10.0 ** rng.randint(-30, 15)
        tie = (Decimal(number) + Decimal(np.nextafter(number, 0))) / 2
        cells += [repr(number), f"{number:.{rng.randint(0, 8)}f}", f"{number:.18e}", f"{tie:.18e}", f"{tie:f}"]
        cells.append(f"{rng.randrange(1 << 50, 1 << 51)}.{rng.choice(['125', '375', '126', '124'])}")  # exact ties
    parsed = parse_both("".join(f"{cell}\n" for cell in cells).encode(), request_for([FLOAT64]))
    assert bits(parsed.rows[0]) == struct.pack(f"{len(cells)}d", *map(float, cells))


def test_every_plain_date_is_its_own_day():
    days = [date(1700, 1, 1) + timedelta(count) for count in range(0, 182_621, 3)]
    parsed = parse_chunk("".join(f"{day}\n" for day in days).encode(), request_for([stored_type("date")]))
    assert parsed.rows[0].to_pylist() == days


@pytest.mark.parametrize("seed", range(3))
def test_damaged_rows_end_where_the_grammar_says_and_are_parsed_or_refused_alike(portable, parse_both, seed):
    rng = random.Random(seed)
    for _ in range(300):
        width, dialect = rng.randint(1, 4), Dialect(rng.choice(",\t"), rng.choice(['"', '"', ""]))
        rows = [
            ["".join(rng.choices(PARTS, k=rng.randint(0, 2))) for _ in range(width)] for _ in range(rng.randint(0, 9))
        ]
        data = written(rng, rows, dialect.delimiter).decode()
        for _ in range(rng.randint(0, 2)):
            at = rng.randint(0, len(data))
            data = data[:at] + rng.choice(["", '"', *PARTS]) + data[at + rng.randint(0, 2) :]
        data = (data + rng.choice("\r\n")).encode()
        assert count_lines(data) == portable(count_lines, data) == len(data.splitlines())
        for start in (rng.randrange(len(data)), 0):
            end = dialect.grammar.end_of_valid_rows(data, start)
            assert end == portable(dialect.grammar.end_of_valid_rows, data, start), data
            for found in (dialect.grammar.valid_rows(data, start), portable(dialect.grammar.valid_rows, data, start)):
                assert found[:2] == (end, len(data[start:end].splitlines())), data
                assert data[start:end].isascii() or not found.surely_ascii
            assert dialect.grammar.valid_rows(data, start).surely_ascii or not data.isascii()
        request = request_for(
            rng.choices([None, STRING, INT64], k=width), delimiter=dialect.delimiter, quote=dialect.quote
        )
        assert end == len(data) or parse_chunk(data, request) is None
        for rows in (data[:end], data[:end].rstrip(b"\r\n") + b"\n"):
            if dialect.grammar.end_of_valid_rows(rows) == len(rows) and (parsed := parse_both(rows, request)):
                texts = [row[0].rstrip(b"\r\n").decode() for row in dialect.grammar.row.finditer(rows)]
                assert parsed.may_have_empty_rows == (width > 1 and dialect.delimiter * (width - 1) in texts)


@pytest.mark.parametrize(
    ("data", "width", "rows"),
    [
        (b"", 2, 0),
        (b"a,b", 2, None),
        (b"a\nb\n", 2, None),
        (b"a,b,c\nd\n", 2, None),
        (b"\n" * 100_000, 10_000, None),
        (b"," * 9_999 + b"\n", 10_000, 1),
        (b"a,b\n" * 999 + b'a,"' + b'""\n' * 100_000 + b'"\n', 2, 1000),
    ],
    ids=["no rows", "no last break", "narrow", "uneven", "blank", "wide", "huge cell"],
)
def test_only_whole_rows_of_the_right_width_are_parsed(data, width, rows):
    parsed = parse_chunk(data, request_for([STRING] * width))
    assert rows == (parsed and len(parsed.rows))


@pytest.mark.parametrize("wrong", [(2, 0, 0), (-1, 0, 0), (0, 8, 0), (0, 2, 16), (0, 3, 2), (0, 6, 30)])
def test_a_request_that_makes_no_sense_is_refused(wrong):
    with pytest.raises(ValueError, match="cannot parse CSV"):
        kernels.native.parse_rows(b"1,2\n", 2, np.array([[*wrong, 0, 0]]), ",", '"', ".", (), ())


def test_one_byte_that_is_not_utf8_is_found_anywhere():
    for at in range(200):
        assert is_utf8(b"a" * at + "ü".encode() + b"a" * (200 - at))
        assert not is_utf8(b"a" * at + b"\xfc" + b"a" * (199 - at))


def test_joined_bytes_are_copied_only_if_they_must_be():
    data = bytes(range(256)) * 1000
    view = memoryview(data)
    assert join_bytes([view]) is data
    for parts in ([], [view[:0]], [view[5:6]], [view[1:]], [view[7:], view[:0], view]):
        assert join_bytes(parts) == b"".join(parts)
