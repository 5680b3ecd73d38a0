"""The compiled paths for lists give what the portable paths give, bit for bit, or decline."""

import contextlib

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from csv2wds import Error, kernels
from csv2wds.kernels.count import Limits, Tally
from csv2wds.kernels.decode import ListReader
from csv2wds.kernels.lists import ListPieces, ListSpec, encode_lists
from csv2wds.kernels.parse_lists import parse_lists
from csv2wds.kernels.samples import CodeSpec, NumberSpec, Vocabulary
from csv2wds.kernels.summarize import summarize
from csv2wds.shards.decode import Decoder
from csv2wds.types import ListType, column_type, requested_type
from tests.support.blocks import STYLES, TYPES, parquet_bytes, random_table

pytestmark = [
    pytest.mark.skipif(not kernels.COMPILED, reason="the kernels are not compiled"),
    pytest.mark.filterwarnings("ignore:invalid value"),
]
LISTS = [*map(pa.list_, TYPES), pa.list_(pa.float32(), 5), pa.list_(pa.int16(), 1), pa.list_(pa.bool_(), 40)]


@contextlib.contextmanager
def portable():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "COMPILED", False)
        yield


def specs_of(table):
    for field in table.schema:
        kind, names = column_type(field.type), [field.name]
        items = [NumberSpec(names, "float32"), NumberSpec(names, "float16", [1], [3], [2])] * bool(
            kind.item.tensor_dtype
        )
        items += [NumberSpec(names, "int64", fill=[-1])] * (kind.item.tensor_dtype == "int64")
        if kind.item.has_counts:
            words = table[field.name].chunk(0).flatten().drop_null()[::3]
            items += [CodeSpec(names, [Vocabulary(words)]), CodeSpec(names, [997])]
        yield from (ListSpec(each, kind.length, False, kind.length) for each in items)


def plain(lists):
    return lists.values.tobytes(), lists.offsets.tolist()


def read_both_ways(data, table, specs):
    found = ListReader(specs, table.schema, table.schema).read(data, len(table), 1 << 20)
    if found is not None:
        with portable():
            block = Decoder("blocks", table.schema, table.column_names).decode(data)
            for at, spec in enumerate(specs):
                assert plain(found[at]) == plain(encode_lists(block[spec.column], spec)), spec
    return found


@pytest.mark.parametrize("style", STYLES)
def test_lists_of_every_type_are_read_from_every_style_of_block(style):
    rng = np.random.default_rng(sorted(STYLES).index(style))
    for rows, missing in ((1, 0), (2, 0.9), (70, 0), (300, 0.2)):
        # With pages so small, pyarrow writes lists of booleans that it cannot read.
        kinds = [kind for kind in LISTS if kind.value_type != pa.bool_() or style != "pages-v2"]
        table = random_table(rng, kinds, rows, missing)
        assert read_both_ways(parquet_bytes(table, store_schema=False, **STYLES[style]), table, list(specs_of(table)))


def test_a_damaged_block_of_lists_is_declined_or_read_as_pyarrow_reads_it():
    rng, declined = np.random.default_rng(0), 0
    table = random_table(rng, [pa.list_(pa.int64()), pa.list_(pa.float32(), 3), pa.list_(pa.string())], 20, 0.2)
    specs = list(specs_of(table))
    for style in ("delta-v2", "dictionary-v1"):
        whole = parquet_bytes(table, store_schema=False, **STYLES[style])
        for _ in range(400):
            data = bytearray(whole)
            data[rng.integers(len(data))] ^= 1 << rng.integers(8)
            with contextlib.suppress(pa.ArrowException, OSError, Error, UnicodeError):  # Only pyarrow minds.
                declined += read_both_ways(bytes(data), table, specs) is None
    assert declined > 10


def test_a_block_with_more_items_than_its_index_allows_is_declined():
    table = pa.table({"a": [[0] * 5000]})
    reader = ListReader([ListSpec(NumberSpec(["a"], "int64"))], table.schema, table.schema)
    assert reader.read(parquet_bytes(table, compression="none"), 1, 5000)
    assert reader.read(parquet_bytes(table, compression="none"), 1, 4000) is None


@pytest.mark.parametrize(("length", "keep_last"), [(None, False), (1, False), (6, False), (6, True), (900, True)])
def test_lists_are_taken_cut_and_padded_alike(length, keep_last):
    rng = np.random.default_rng(0)
    spec = ListSpec(NumberSpec(["c0"], "float16"), length, keep_last)
    pieces = [encode_lists(random_table(rng, LISTS[:1], rows, 0.2)["c0"].chunk(0), spec) for rows in (30, 1, 50)]
    for rows in (rng.integers(0, 81, 200), np.empty(0, np.int64)):
        taken = ListPieces(pieces, spec).take(rows)
        with portable():
            assert plain(taken) == plain(ListPieces(pieces, spec).take(rows))


def test_the_statistics_of_items_are_the_same():
    table = random_table(np.random.default_rng(0), [pa.int8(), *LISTS, pa.string()], 200, 0.1)

    def statistics():
        tally = Tally(table.schema, Limits(10_000, 1 << 20))
        summary = summarize(pa.concat_tables([table[:77], table[77:]]), tally)
        counts = {at: (each.sorted().values, each.sorted().counts.tolist()) for at, each in tally.totals().items()}
        return summary.data, counts

    compiled = statistics()
    with portable():
        assert compiled == statistics()


WORDS = ["0", "7", "-12", "300", "007", "1.", "2.5", "-0.123456789012", "1e-3", "99999999999", "nan", "NaN", "NULL"]
WORDS += ["None", "a", "'b'", '"c,d"', "'e\\''", "''", "é", "[1]", "x'y"]
CELLS = st.builds(
    lambda ends, separator, words, space: space + ends[:1] + separator.join(words) + ends[1:] + space,
    st.sampled_from(["[]", "[]", "{}", "", "", "[", "[}"]),
    st.sampled_from([",", ", ", " , ", " ", "\n ", "|", "| ", ",,"]),
    st.lists(st.sampled_from(WORDS[:4]), max_size=40) | st.lists(st.sampled_from(WORDS), max_size=3),
    st.sampled_from(["", " "]),
)


@settings(max_examples=600)
@given(
    st.lists(CELLS | st.none(), min_size=1, max_size=2),
    st.sampled_from(["int64[]", "uint8[]", "float32[]", "float64[2]", "string[]"]).map(requested_type),
    st.sampled_from(["|", ",", " ", "::"]),
)
def test_cells_are_parsed_alike(cells, kind, separator):
    text = pa.array(["before", *cells], pa.string())[1:]
    assert parse_lists(text, kind, separator) == kind.parse(text, separator)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("float32[2]", "[0.1, -2e-05]"),
        ("int64[]", "{1,NULL}"),
        ("int8[]", "[1\n 2]"),
        ("string[]", "['a', b]"),
        ("string[]", "a|b"),
    ],
)
def test_the_usual_spellings_need_no_portable_path(name, cell, monkeypatch):
    monkeypatch.setattr(ListType, "parse", None)
    assert len(parse_lists(pa.array([cell, None]), requested_type(name), "|")[0]) == 2


@pytest.mark.parametrize("prefix", ["", "user-", "a prefix that is longer than one word, " * 8])
def test_a_large_vocabulary_is_sorted_and_looked_up(prefix):
    numbers = np.random.default_rng(0).permutation(70_000)
    words = pa.array([f"{prefix}{number}" for number in numbers.tolist()])
    tally = Tally(pa.schema({"a": pa.string()}), Limits(10**6, 1 << 30))
    summarize(pa.table({"a": words}), tally)
    assert tally.totals()[0].values == words.sort()
    codes = Vocabulary(words[1000:]).look_up(words)
    assert codes.tolist() == [0] * 1000 + list(range(1, 69_001))


def test_words_that_differ_in_one_byte_or_in_length_get_codes_of_their_own():
    zeros = ["\0" * size for size in range(1, 20)]
    words = zeros + [each[:at] + "x" + each[at + 1 :] for each in zeros for at in range(len(each))]
    codes = Vocabulary(pa.array(words[::2])).look_up(pa.array(words))
    assert codes.tolist() == [0 if at % 2 else at // 2 + 1 for at in range(len(words))]


def test_long_floats_in_lists_are_correctly_rounded_and_odd_ones_are_read_as_without_kernels():
    rng, kind = np.random.default_rng(0), requested_type("float64[]")
    words = [f"{rng.normal() * 10.0 ** rng.integers(-3, 2):.{rng.integers(0, 20)}f}" for _ in range(20_000)]
    cells = pa.array([f"[{', '.join(words[at : at + 50])}]" for at in range(0, len(words), 50)])
    assert parse_lists(cells, kind, "|").flatten().to_numpy().tobytes() == np.array(list(map(float, words))).tobytes()
    for word in words[:400]:
        at = rng.integers(len(word))
        odd = word[:at] + rng.choice(["", ".", "-", "+", "e", " ", "0", ":", "/", "é"]) + word[at + 1 :]
        cells = pa.array([f"[{', '.join(['0.123456789012345'] * 5 + [odd] + ['-0.12345678901'] * 4)}]"])
        assert parse_lists(cells, kind, "|") == kind.parse(cells), odd
