"""Random rows of every type, and what the manual says that a batch holds for them, in plain Python.

A time is the integer that Arrow stores, and a missing value is None, also where a batch has NaN.
"""

import base64
import csv
import json
import math
import statistics
import struct
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from itertools import chain
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import csv2wds
from csv2wds import Categorical, DateParts, Label, Numeric, Text
from tests.files.support import write_tar
from tests.support.processes import command

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = [*INTEGERS, "float32", "float64", "bool"]
TIMES = {
    "date": pa.date32(),
    "timestamp[us]": pa.timestamp("us"),
    "timestamp[ns]": pa.timestamp("ns"),
    "timestamp[us, tz=Europe/Oslo]": pa.timestamp("us", "Europe/Oslo"),
}
IN_JSON = ["int64", "float64", "bool", "string"]  # all that a field of an indexed tar can be, or be a list of
LAYOUTS = ["blocks", "rows", "tars"]
WORDS = ["Oslo", "Zürich", "東京", 'a "b"', "a,b", "two\nlines", "007", "back\\slash", "long " * 30 + "text", ""]
_PARTS = {"year": lambda time: time.year, "day": lambda time: time.day, "weekday": datetime.weekday}


def float32(number):
    return struct.unpack("f", struct.pack("f", number))[0]


@dataclass(frozen=True)
class Column:
    name: str
    item: str
    length: int | None = None  # 0 for a list of any length
    gaps: float = 0  # the chance of a missing value, and of a missing item

    @property
    def type(self):
        return self.item if self.length is None else f"{self.item}[{self.length or ''}]"

    @property
    def arrow(self):
        item = TIMES.get(self.item) or pa.type_for_alias(self.item.replace("bytes", "binary"))
        return item if self.length is None else pa.list_(item, self.length or -1)

    def draw(self, rng):
        if rng.random() < self.gaps:
            return None
        if self.length is not None:
            return [replace(self, length=None).draw(rng) for _ in range(self.length or rng.choice([0, 1, 2, 6]))]
        if self.item in INTEGERS:
            # Beyond this, an integer needs output="arrow": see the test of what is refused.
            most = 2**53 if self.gaps else 2**63 - 1
            low, high = max(np.iinfo(self.item).min, -most), min(np.iinfo(self.item).max, most)
            return rng.choice([low, high, rng.randint(low, high), rng.randrange(4), rng.randrange(4)])
        if self.item in TIMES:
            ticks_in_a_day = 1 if self.item == "date" else 86_400 * 10 ** (9 if "[ns" in self.item else 6)
            return rng.randrange(-3000 * ticks_in_a_day, 20_000 * ticks_in_a_day)
        number = rng.choice([0.0, 0.1, rng.uniform(-1000, 1000), rng.uniform(-1, 1) * 1e-9])
        others = {"bool": number > 0, "string": rng.choice(WORDS), "bytes": rng.randbytes(rng.choice([0, 1, 600]))}
        return {"float32": float32(number), "float64": number, **others}[self.item]

    def spell(self, value):
        """The value as a cell of CSV, or in a condition."""
        if value is None:
            return ""
        if isinstance(value, list):
            return json.dumps([self.spell(each) if self.item in TIMES and each is not None else each for each in value])
        if self.item in TIMES:
            unit = "D" if self.item == "date" else TIMES[self.item].unit
            return str(np.datetime64(value, unit)) + "Z" * ("tz" in self.item)
        return base64.b64encode(value).decode() if self.item == "bytes" else str(value)

    def as_number(self, value):
        return value // 1000 if "[ns" in self.item else value

    def items(self, cell):
        """A missing vector has every item missing, and a missing list has none."""
        return [cell] if self.length is None else [None] * self.length if cell is None else cell

    def each(self, function, length=None, keep="first"):
        """Return a function of a cell that applies this one to its value, or to each of its items."""

        def of_cell(cell):
            values = list(map(function, self.items(cell)))
            if length:
                values = values[:length] if keep == "first" else values[-length:]
                values += [0] * (length - len(values))
            return values[0] if self.length is None else values

        return of_cell


def draw_rows(rng, columns, count):
    """The rows of a key are adjacent, and keys are not sorted. One key is the missing value."""
    numbers = [None if number == 5 else number for number in rng.sample(range(count), count)]
    keys = chain.from_iterable([number] * rng.choice([1, 2, 3, 7, 20]) for number in numbers)
    key_type = {"string": "key {}".format, "float32": float, "float64": float}.get(columns[1].item, int)
    class_type = {"string": "class {}".format, "bool": bool}.get(columns[2].item, int)
    return [
        {
            "id": number,
            "key": None if key is None else key_type(key),
            "class": class_type(rng.choice([0, 0, 0, 1, 1, 2])),
            **{column.name: column.draw(rng) for column in columns[3:]},
        }
        for number, key in zip(range(count), keys, strict=False)
    ]


def write_dataset(folder, columns, rows, layout, source, block_rows):
    """Store the rows in `folder / "dataset"`, from a `source` that is "arrow", "csv" or "files"."""
    folder.mkdir(parents=True)
    files = [column.name for column in columns if column.item == "bytes"]
    if layout == "tars":
        for start in range(0, len(rows), block_rows):
            members = []
            for row in rows[start : start + block_rows]:
                fields = {name: value for name, value in row.items() if name not in files and value is not None}
                members += [(f"{row['id']}.{name}", row[name]) for name in files if row[name] is not None]
                members += [(f"{row['id']}.json", json.dumps(fields).encode())]
            write_tar(folder / "dataset" / f"{start:04}.tar", members)
        return command("index", folder / "dataset")
    options = {"layout": layout, "block_rows": block_rows, "shard_rows": 70}
    if source == "arrow":
        table = pa.table({each.name: pa.array([row[each.name] for row in rows], each.arrow) for each in columns})
        return csv2wds.convert(table, folder / "dataset", **options)
    cells = [{each.name: each.spell(row[each.name]) for each in columns} for row in rows]
    packed = {name: name for name in files if source == "files"}
    for name in packed:
        for row, spelled in zip(rows, cells, strict=True):
            if row[name] is not None:
                spelled[name] = f"{row['id']}-{name}.png"
                (folder / spelled[name]).write_bytes(row[name])
    with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([cells[0], *(row.values() for row in cells)])
    types = {each.name: each.type for each in columns if each.name not in packed}
    return csv2wds.convert(folder / "rows.csv", folder / "dataset", types=types, files=packed, **options)


@dataclass(frozen=True)
class Entry:
    """An entry of a loader's `columns`, and what it makes of a cell."""

    column: Column
    feature: object
    expected: Callable
    is_ragged: bool = False  # in a batch of tensors or arrays


class Between:
    """Equal to each integer in a range: the manual does not say which code a hash gives."""

    def __init__(self, low, high):
        self.range = range(low, high + 1)

    def __eq__(self, other):
        return other in self.range


def plain_entry(column, as_table):
    if as_table or column.item in ("string", "bytes"):
        return Entry(column, column.name, lambda cell: cell)
    convert = float32 if column.item.startswith("float") else column.as_number
    expected = column.each(lambda value: None if value is None else convert(value))
    return Entry(column, column.name, expected, column.length == 0)


def _vocabulary(sources, min_count):
    """Each source of a mix adds, in sorted order, the values that reach `min_count` with its own."""
    words, counts = [], Counter()
    for values in sources:
        counts.update(value for value in values if value is not None)
        words += sorted(word for word, count in counts.items() if count >= min_count and word not in words)
    return words


def draw_feature(rng, column, sources, part):
    """Draw a feature that suits the column, as it is fitted to the rows of these sources. `part` is its `rows=`."""
    name = column.name
    by_source = [[value for row in rows for value in column.items(row[name])] for rows in sources]
    values = list(chain(*by_source))
    counts = Counter(value for value in values if value is not None)
    cut = {}
    if column.length is not None and rng.random() < 0.5:
        cut = {"length": rng.choice([1, 4]), "keep": rng.choice(["first", "last"])}
    is_counted = column.item in (*INTEGERS, "string")
    suits = {
        "numeric": column.item != "string",
        "normalized": column.item != "string" and len({column.as_number(value) for value in counts}) > 1,
        "hashed": True,
        "codes": is_counted,
        "label": is_counted and None not in values and counts,
        "text": column.type == "string",
        "parts": column.type in TIMES,
    }
    kind = rng.choice([kind for kind, does in suits.items() if does])
    if kind == "numeric":
        fill, dtype = rng.choice([None, -7]), rng.choice(["float32", "float64"])
        feature = Numeric(name, fill=fill, dtype=dtype, rows=part, **cut)

        def expected(value):
            return fill if value is None else pytest.approx(float(column.as_number(value)), rel=1e-7, abs=0)
    elif kind == "normalized":
        numbers = [float(column.as_number(value)) for value in counts.elements()]
        mean, deviation = statistics.fmean(numbers), statistics.stdev(numbers)
        feature = Numeric(name, normalize=True, fill="mean", rows=part, **cut)

        def expected(value):
            return pytest.approx(0 if value is None else (column.as_number(value) - mean) / deviation, abs=1e-4)
    elif kind == "hashed":
        feature = Categorical(name, hash_buckets=1000, rows=part, **cut)

        def expected(value):
            return 0 if value in (None, "") else Between(1, 1000)
    elif kind == "codes":
        least = rng.choice([1, 3])
        feature, words = Categorical(name, least, rows=part, **cut), _vocabulary(by_source, least)

        def expected(value):
            return words.index(value) + 1 if value in words else 0
    elif kind == "label":
        feature, expected, cut = Label(name, rows=part), _vocabulary(by_source, 1).index, {}
    elif kind == "text":
        feature, expected = Text(name, "?", rows=part), lambda value: "?" if value is None else value
    else:
        feature, zone = (
            DateParts(name, list(_PARTS), rows=part),
            ZoneInfo("Europe/Oslo") if "tz" in column.item else UTC,
        )

        def expected(value):
            if value is None:
                return [-1] * len(_PARTS)
            since = timedelta(value) if column.item == "date" else timedelta(microseconds=column.as_number(value))
            return [part((datetime(1970, 1, 1, tzinfo=UTC) + since).astimezone(zone)) for part in _PARTS.values()]

    return Entry(column, feature, column.each(expected, **cut), column.length == 0 and not cut)


def as_python(batch):
    """A batch of any `output`, or a table, as a dict of lists."""
    if isinstance(batch, pa.Table):
        batch = batch.cast(pa.schema((field.name, _without_times(field.type)) for field in batch.schema)).to_pydict()
    return {name: _plain(values) for name, values in batch.items()}


def _without_times(arrow):
    if pa.types.is_list(arrow) or pa.types.is_fixed_size_list(arrow):
        return pa.list_(_without_times(arrow.value_type), getattr(arrow, "list_size", -1))
    return pa.type_for_alias(f"int{arrow.bit_width}") if pa.types.is_temporal(arrow) else arrow


def _plain(value):
    if isinstance(value, np.ndarray) and value.dtype.kind == "M":
        value = np.where(np.isnat(value), None, value.view(np.int64))
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list):
        return list(map(_plain, value))
    if value is pd.NA or value is pd.NaT or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, pd.Timestamp):
        return int(value.asm8.view(np.int64))
    return (value - date(1970, 1, 1)).days if isinstance(value, date) else value
