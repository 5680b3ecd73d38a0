"""A combination that is not supported is refused by name, and its nearest supported neighbour works."""

import random

import pyarrow as pa
import pytest

from csv2wds import Categorical, Dataset, DateParts, Error, Label, Loader, Numeric, Text, convert
from tests.support.oracle import LAYOUTS, Column, draw_rows, write_dataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COLUMNS = [
    Column("id", "int64"),
    Column("key", "int64"),
    Column("class", "string"),
    Column("price", "float64"),
    Column("image", "bytes"),
    Column("history", "int64", 0),
    Column("tags", "string", 0),
]


def load(source, **options):
    return Loader(source, 4, **{"columns": ["id"], **options})


def mix(*sources, **options):
    return load(dict.fromkeys(sources, 1), steps_per_epoch=5, **options)


def entry(source, feature, **options):
    return load(source, columns={"x": feature}, **options)


def vectors(length):
    return pa.array([[0.5] * length], pa.list_(pa.float32(), length))


# What each error must say, and how to get it from a dataset and a function that makes another from columns.
REFUSED = {
    "balance.* windows": lambda data, _: load(data.windows(2), balance="class"),
    "balance.* groups": lambda data, _: load(data.groups("key"), balance="class"),
    r"balance.*'history'.* int64\[]": lambda data, _: load(data, balance="history"),
    "balance.*'image'.* bytes": lambda data, _: load(data, balance="image"),
    "balance.*'price'.* float64": lambda data, _: load(data, balance="price"),
    "balance.* no manifest": lambda data, _: load(data.pattern, balance="class", resample=True, steps_per_epoch=5),
    "filter.*'history'.* lists": lambda data, _: data.filter("history == 1"),
    "filter.* follow windows": lambda data, _: data.windows(2).filter("id > 1"),
    "sample.* follow groups": lambda data, _: data.groups("key").sample(0.5),
    "fold.* follow windows": lambda data, _: data.windows(2).fold(0, of=2),
    "windows.* follow groups": lambda data, _: data.groups("key").windows(2),
    r"groups.*'tags' is string\[]": lambda data, _: data.groups("tags"),
    "windows.*'image' is bytes": lambda data, _: data.windows(2, by="image"),
    r"fold.*'history' is int64\[]": lambda data, _: data.fold(0, of=2, by="history"),
    "class = .* not adjacent.* --sort-by": lambda data, _: load(data.groups("class")),
    "windows.* cannot be joined": lambda data, _: Dataset([data.windows(2), data.windows(2)]),
    r"lacks .*'id \(int64\)'.* adds 'id \(float64\)'": lambda data, other: Dataset([data, other(id=[0.5])]),
    r"groups\(.*windows\(.* a mix": lambda data, _: mix(data.groups("key"), data.windows(2)),
    r"windows\(2.*windows\(3.* a mix": lambda data, _: mix(data.windows(2), data.windows(3)),
    "no manifest.* a mix": lambda data, _: mix(data, data.pattern),
    "A mix.* steps_per_epoch": lambda data, _: load({data: 1}),
    r"'history' is float64\[] in one source and int64\[]": lambda data, other: mix(
        data, other(history=[[0.5]]), columns=["history"]
    ),
    "'id' is int64 in one source and uint64.* int64 cannot hold": lambda data, other: mix(
        data, other(id=pa.array([2**63], pa.uint64())), output="arrow"
    ),
    "'price' is float64 in one source and int64.* float64 cannot hold": lambda data, other: mix(
        data, other(price=[-(2**53) - 1]), columns=["price"]
    ),
    r"'history' is int64\[], but the Encoding has it as int64\.": lambda data, other: load(
        data, columns=entry(other(history=[1]), "history").encoding
    ),
    r"'id' is int64, but the Encoding has it as int64\[]": lambda data, other: load(
        data, columns=load(other(id=[[1]])).encoding
    ),
    r"'id' is float32\[2], but the Encoding has it as float32\[3]": lambda _, other: load(
        other(id=vectors(2)), columns=load(other(id=vectors(3))).encoding
    ),
    r"'history' is int64\[], but stats_from has it as string\[]": lambda data, other: entry(
        data, Categorical("history"), stats_from=other(history=[["a"]])
    ),
    "Groups add '__offsets__'": lambda data, _: load(data.groups("key"), columns={"__offsets__": "id"}),
    "rows=.* no windows": lambda data, _: entry(data.groups("key"), Numeric("id", rows=0)),
    "rows=2.* a window of 2 rows": lambda data, _: entry(data.windows(2), Numeric("id", rows=2)),
    "float matrix.*'image' is bytes": lambda data, _: entry(data, Numeric("image")),
    "'image' is bytes.* Categorical": lambda data, _: entry(data, Categorical("image", hash_buckets=3)),
    "'price' is float64.* vocabulary": lambda data, _: entry(data, Categorical("price")),
    "'price' is float64.* classes": lambda data, _: entry(data, Label("price")),
    r"'tags' is string\[].* Text": lambda data, _: entry(data, Text("tags")),
    r"'days' is date\[].* parts of a date": lambda _, other: entry(
        other(days=pa.array([[1]], pa.list_(pa.date32()))), DateParts("days", "day")
    ),
    "lists in 'history'.* matrix": lambda data, _: entry(data, ["history", "price"]),
    "'id' has missing values.* would round": lambda _, other: load(other(id=[[2**53 + 1, None]])),
    "'id' has values that are too large for int64": lambda _, other: load(other(id=pa.array([2**63], pa.uint64()))),
    "bfloat16.* output": lambda data, _: entry(data, Numeric("price", dtype="bfloat16"), output="numpy"),
    "device.* output='arrow'": lambda data, _: load(data, device="cpu", output="arrow"),
    "drop_last.* pad_last": lambda data, _: load(data, drop_last=True, pad_last=True),
    "canonical_ranks.* global_batch_size": lambda data, _: load(data, canonical_ranks=2),
}


@pytest.fixture(scope="module")
def in_each_layout(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("layouts"), draw_rows(random.Random(0), COLUMNS, 30)
    for layout in LAYOUTS:
        write_dataset(folder / layout, COLUMNS, rows, layout, "arrow", 11)
    return [Dataset(folder / layout / "dataset") for layout in LAYOUTS]


@pytest.fixture
def other(tmp_path_factory):
    return lambda **columns: convert(pa.table(columns), tmp_path_factory.mktemp("other"))


@pytest.mark.parametrize("message", REFUSED)
def test_an_unsupported_combination_is_refused_by_name_before_any_loop(in_each_layout, other, message):
    for data in in_each_layout:
        with pytest.raises(Error, match=message):
            REFUSED[message](data, other)


@pytest.mark.parametrize(
    ("one", "another"), [([0.5], [-(2**53)]), ([0.5], [2**53]), ([-(2**63)], pa.array([2**63 - 1], pa.uint64()))]
)
def test_a_mix_of_two_types_of_number_takes_every_value_that_their_common_type_holds(other, one, another):
    batch = next(iter(mix(other(id=one), other(id=another), output="arrow")))
    assert batch["id"].to_pylist() == one * 2 + pa.array(another).to_pylist() * 2


def test_an_encoding_of_vectors_takes_lists_and_text_that_hold_them(other):
    encoding = load(other(id=vectors(2))).encoding
    for cells in ([[1, 2]], ["[1, 2]"]):
        assert next(iter(load(other(id=cells), columns=encoding)))["id"].tolist() == [[1, 2]]
