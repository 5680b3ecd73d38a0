"""What every type of the table must do. A new type needs only its edge values in `edge_values`."""

import math

import numpy as np
import pyarrow as pa
import pytest

from csv2wds import types
from csv2wds.types import column_type, misfits, requested_type, stored_type

ZONED = ["timestamp[us, tz=UTC]", "timestamp[ns, tz=UTC]", "timestamp[us, tz=Europe/Oslo]"]
NAMES = [name for name in types.TYPE_NAMES if name != "timestamp" and "ZONE" not in name] + ZONED
TYPES = list(map(stored_type, NAMES))
every_type = pytest.mark.parametrize("kind", TYPES, ids=NAMES)

INTEGERS = sorted(
    {
        sign * 2**bits + step
        for bits in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    }
)
FLOATS = [
    0.0,
    -0.0,
    0.1,
    -0.5,
    2.5,
    1e-45,
    5e-324,
    1e16,
    1e22,
    3.4028234e38,
    3.5e38,
    1e300,
    -1e300,
    math.inf,
    -math.inf,
]
TEXTS = [
    "",
    " ",
    "a",
    'é\n"\\',
    "NA",
    "true",
    "1",
    "-7",
    "300",
    "2.5",
    "1e300",
    "inf",
    "nan",
    "2024-02-29",
    "2023-02-30",
]
DAYS = [0, 1, -1, 19_782, -719_162, 2_932_896]  # The last two are the ends of the years 1 to 9999.
MICROSECONDS_IN_A_DAY = 86_400 * 10**6


def edge_values(kind):
    """The values at which a type is most likely to go wrong, some random ones, and missing ones."""
    rng = np.random.default_rng(0)
    if kind.family == "number" and kind.limits:
        low, high = kind.limits
        values = [each for each in INTEGERS if low <= each <= high] + rng.integers(low, high, 20, kind.name).tolist()
    elif kind.family == "number":
        doubles = np.array([*FLOATS, *map(float, INTEGERS), *rng.normal(size=20) * 10.0 ** rng.integers(-30, 30, 20)])
        with np.errstate(over="ignore"):
            values = doubles.astype(kind.name).tolist()
    elif kind.name == "date":
        values = DAYS
    elif kind.family == "temporal":
        ends = [2**63 - 1, -9 * 10**18] if kind.arrow.unit == "ns" else [day * MICROSECONDS_IN_A_DAY for day in DAYS]
        values = [0, 1, -1, 1000, MICROSECONDS_IN_A_DAY * 1000, *ends, *rng.integers(-(2**55), 2**55, 20).tolist()]
    else:
        values = {"bool": [True, False] * 5, "string": TEXTS, "bytes": [b"", b"\0", *map(rng.bytes, range(9))]}[
            kind.name
        ]
    return pa.array([None, *values, None], kind.arrow)


def exact(values):
    """Python values that are equal if and only if they mean the same, whatever their types."""
    kind = column_type(values.type)
    if kind.family != "temporal":
        return values.to_pylist()  # Python compares integers with floats exactly.
    nanoseconds = {"ns": 1, "us": 1000, None: 1000 * MICROSECONDS_IN_A_DAY}[getattr(kind.arrow, "unit", None)]
    has_zone = getattr(kind.arrow, "tz", None) is not None
    return [None if ticks is None else (ticks * nanoseconds, has_zone) for ticks in kind.as_number(values).to_pylist()]


@every_type
def test_a_type_is_found_by_its_name_and_by_its_arrow_type(kind):
    assert stored_type(kind.name) == requested_type(kind.name) == column_type(kind.arrow) == kind


@every_type
def test_formatted_values_parse_back_exactly(kind):
    values = edge_values(kind)
    for part in (values, values[3:], values[1:2], values[:1], values[2:2], pa.array([], kind.arrow)):
        parsed = kind.parse(kind.format(part))
        assert parsed.type == kind.arrow
        assert list(map(repr, exact(parsed))) == list(map(repr, exact(part)))  # `repr` tells -0.0 from 0.0.


@every_type
def test_parsing_a_slice_gives_that_slice_of_the_whole(kind):
    text = pa.concat_arrays([pa.array(TEXTS), kind.format(edge_values(kind))])
    assert kind.parse(text[5:]) == kind.parse(text)[5:]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("int8", "128"),
        ("uint8", "-1"),
        ("int64", str(2**63)),
        ("int64", str(-(2**63) - 1)),
        ("int64", "2.5"),
        ("int64", "0x1F"),
        ("uint64", str(2**64)),
        ("uint64", "9" * 40),
        ("float32", "1e39"),
        ("float64", "1e999"),
        ("float64", "nan"),
        ("bool", "2"),
        ("bytes", "cat.jpg"),
        ("date", "2023-02-30"),
        ("date", "2024-01-01T10:00"),
        ("timestamp[us]", "2023-02-30T00:00:00"),
        ("timestamp[us]", "2024-01-01T00:00:00.000000001"),
        ("timestamp[us]", "2024-01-01T00:00:00Z"),
        ("timestamp[us, tz=UTC]", "2024-01-01T00:00:00"),
        ("timestamp[ns]", "2300-01-01T00:00:00"),
    ],
)
def test_text_that_is_no_value_of_the_type_becomes_missing_and_spares_its_neighbours(name, text):
    kind = stored_type(name)
    values = edge_values(kind)[1:3]
    before, after = kind.format(values).to_pylist()
    cells = pa.array([before, text, after, None])
    assert kind.parse(cells) == values.take(pa.array([0, None, 1, None]))
    assert misfits(cells, kind.parse(cells)).tolist() == [False, True, False, False]


@every_type
def test_a_cast_within_a_family_keeps_each_value_exactly_or_makes_it_missing(kind):
    held = set(exact(edge_values(kind)))
    for source in (each for each in TYPES if each.family == kind.family):
        values = edge_values(source)
        for before, after in zip(exact(values), exact(kind.cast(values)), strict=True):
            assert after == before or (after is None and before not in held), source


@every_type
def test_a_cast_across_families_reads_the_value_as_a_cell_of_text(kind):
    for source in (each for each in TYPES if each.family != kind.family):
        values = edge_values(source)
        if (source.family, kind.family) == ("bool", "number"):  # The exception: True is 1, and False is 0.
            assert kind.cast(values).to_pylist() == values.to_pylist()
            continue
        assert kind.cast(values) == kind.parse(source.format(values)), source
        if kind.family == "text":
            assert source.cast(kind.cast(values)) == values, source


@every_type
def test_casting_a_slice_gives_that_slice_of_the_whole(kind):
    for source in TYPES:
        values = edge_values(source)
        whole = kind.cast(values)
        assert whole.type == kind.arrow
        for part in (slice(3, None), slice(2, 2), slice(0, 1)):
            assert kind.cast(values[part]) == whole[part], source


@pytest.mark.parametrize("name", ["float32", "float64"])
def test_rounding_gives_the_nearest_float_but_never_infinity_for_a_finite_number(name):
    for source in (each for each in TYPES if each.family == "number"):
        values = edge_values(source)
        present = values.drop_null().to_numpy()
        with np.errstate(over="ignore"):
            nearest = present.astype(name)
        expected = pa.array(nearest, mask=np.isinf(nearest) & np.isfinite(present))
        assert stored_type(name).cast(values, allow_rounding=True)[1:-1] == expected, source


def test_allow_rounding_does_not_round_to_integers():
    assert types.INT64.cast(pa.array([2.5, 2.0, 2.0**63]), allow_rounding=True).to_pylist() == [None, 2, None]


@every_type
def test_nan_becomes_missing_and_is_no_misfit(kind):
    for arrow in (pa.float32(), pa.float64()):
        values = pa.array([math.nan, None], arrow)
        assert kind.cast(values).null_count == 2
        assert not misfits(values, kind.cast(values)).any()
