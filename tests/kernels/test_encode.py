"""The compiled encoder gives the bytes, statistics and value counts of the portable one."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from csv2wds import kernels
from csv2wds.kernels import encode
from csv2wds.kernels.count import Limits, Tally
from csv2wds.kernels.encode import RECORD, ParquetEncoder
from csv2wds.kernels.summarize import BINS, HISTOGRAM, Summary, summarize
from csv2wds.kernels.tables import BlockRows, RowSizes, SharedTable
from csv2wds.stats.moments import merge_summaries

pytestmark = pytest.mark.skipif(not kernels.COMPILED, reason="The kernels are not built.")

PINNED_PYARROW = json.loads((Path(__file__).parents[1] / "released/0.1.0/pins.json").read_text())["pyarrow"]
LIMITS = Limits(100_000, 8 << 20)
TYPES = [
    *map(pa.type_for_alias, ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]),
    *[pa.float32(), pa.float64(), pa.bool_(), pa.string(), pa.date32(), pa.timestamp("us"), pa.timestamp("ns", "UTC")],
]
# Round the edges of groups of 8, of words, of delta blocks, of 63 packed groups and of a page.
ROWS = [1, 2, 7, 8, 9, 13, 56, 57, 64, 129, 130, 257, 258, 504, 505, 513, 1100, 3000, 20_000]


def in_runs(rng, values):
    return np.repeat(values, rng.integers(1, rng.choice([2, 2, 4, 12, 300]), len(values)))[: len(values)]


def random_values(rng, arrow, rows):
    if arrow == pa.string():
        longest = rng.choice([1, 8, 9, 20, 300] if rows < 5000 else [8, 20])
        words = ["".join(rng.choice(list("a\0bé"), rng.integers(longest + 1))) for _ in range(20)]
        picks = rng.integers(0, rng.choice([1, 2, 20, 300, rows // 4 + 1, 10 * rows]), rows)
        return np.array([words[pick % 20] + str(pick // 20 or "") for pick in picks.tolist()], object)
    if arrow == pa.bool_():
        return rng.random(rows) < rng.choice([0, 0.03, 0.5, 1])
    if pa.types.is_floating(arrow):
        values = rng.normal(rng.choice([0, 1e12]), 1, rows).round(rng.choice([0, 15])) * rng.choice([1, 1e-310, 1e295])
        odd = rng.random(rows) < rng.choice([0, 0, 0.05, 1])
        values[odd] = rng.choice([np.inf, -np.inf, np.nan, -0.0, 1.7e308, -1.7e308, -1e-300], odd.sum())
        with np.errstate(over="ignore"):
            return values.astype(f"f{arrow.byte_width}")
    spread = rng.integers(0, 1 << int(rng.integers(0, rng.choice([17, 65]))), rows, np.uint64)
    start = rng.choice(np.array([0, 2**64 - 9, 2**63 - 9, 2**51 - 9, 2**31 - 9], np.uint64))
    return (spread + start).astype(f"{'u' if pa.types.is_unsigned_integer(arrow) else 'i'}{arrow.byte_width}")


def random_table(rng, types, rows):
    """Its chunks begin anywhere in a byte of their bitmaps, and missing values have others lying under them."""
    columns = []
    for arrow in types:
        values = pa.array(in_runs(rng, random_values(rng, arrow, rows + 3))).view(arrow)
        if share := rng.choice([0, 0, 0.02, 0.5, 1]):
            validity = np.packbits(in_runs(rng, rng.random(rows + 3) >= share), bitorder="little")
            values = pa.Array.from_buffers(arrow, rows + 3, [pa.py_buffer(validity), *values.buffers()[1:]])
        columns.append(values[3:])
    table = pa.table(columns, names=[f"é{index}" for index in range(len(types))])
    edges = [0, *sorted(rng.integers(0, rows + 1, rng.integers(4))), rows]
    return pa.concat_tables(table[start:stop] for start, stop in pairwise(edges))


def described(summary):
    return {
        "rows": summary.rows,
        "missing": summary.missing.tolist(),
        "items": summary.items.tolist(),
        "extremes": summary.extremes.tolist(),
        "moments": [list(map(float.hex, line)) for line in summary.moments.tolist()],
    }


def as_spans(table):
    """Its rows as the end of one table and the start of another."""
    twice, cut = SharedTable(pa.concat_tables([table, table])), len(table) // 3
    return BlockRows([(twice, len(table), len(table) + cut), (SharedTable(table), cut, len(table))], len(table))


def results(tables, limits=LIMITS):
    schema = tables[0].schema
    tally, found = Tally(schema, limits), {}
    encoded = ParquetEncoder(schema).encode(list(map(as_spans, tables)), tally)
    for number, (table, (member, size, summary)) in enumerate(zip(tables, encoded, strict=True)):
        assert summary.moments.tobytes() == summarize(table, tally, count=False).moments.tobytes()
        sizes = list(RowSizes(schema).running_total(SharedTable(table)))
        found[number] = described(summary) | {"sizes": sizes, "file": (size, bytes(member))}
    found["merged"] = described(merge_summaries([block.summary for block in encoded]))
    for index, total in tally.totals().items():
        found[f"counts {index}"] = total and sorted(zip(total.values.to_pylist(), total.counts.tolist(), strict=True))
    return found


@pytest.fixture
def compare(monkeypatch):
    """Returns a function that holds one path to the other, and gives the number of blocks that pyarrow had to write."""
    written = []
    portably = ParquetEncoder._encode_portably
    encode._kernel_writes_as_pyarrow()
    monkeypatch.setattr(ParquetEncoder, "_encode_portably", lambda *given: written.append(1) or portably(*given))

    def run(tables, limits=LIMITS):
        written.clear()
        compiled, declined = results(tables, limits), len(written)
        with monkeypatch.context() as patch:
            patch.setattr(kernels, "COMPILED", False)
            assert compiled == results(tables, limits)
        return declined if pa.__version__ == PINNED_PYARROW else 0

    return run


@pytest.mark.parametrize("arrow", TYPES, ids=str)
def test_each_type_is_encoded_and_summarized_as_on_the_portable_path(compare, arrow):
    rng = np.random.default_rng(TYPES.index(arrow))
    assert compare([random_table(rng, [arrow] * (2 if rows > 5000 else 6), rows) for rows in ROWS[:-1]]) == 0
    assert compare([random_table(rng, [arrow], ROWS[-1])]) == 0


@pytest.mark.parametrize(
    "types",
    [TYPES, [pa.timestamp("us", "Europe/Oslo"), *[pa.string()] * 6], [pa.int64(), pa.date32(), *[pa.float64()] * 70]],
    ids=["all types", "a stored schema", "few integers among floats"],
)
def test_mixed_blocks_are_encoded_as_on_the_portable_path(compare, types):
    rng = np.random.default_rng(0)
    assert compare([random_table(rng, types, rows) for rows in (1, 9, 40, 300, 1500)]) == 0


def random_lists(rng, arrow, rows, length):
    """Lists or vectors in several chunks, where missing ones have items lying under them."""
    longest = rng.choice([1, 2, 9, 200])
    lengths = np.full(rows + 3, length) if length else rng.integers(rng.integers(2), longest + 1, rows + 3)
    items = random_table(rng, [arrow], int(lengths.sum()) + 2)[0].combine_chunks()[2:]
    mask = pa.array(in_runs(rng, rng.random(rows + 3) < rng.choice([0, 0, 0.1, 1])))
    if length:
        lists = pa.FixedSizeListArray.from_arrays(items, length, mask=mask)
    else:
        lists = pa.ListArray.from_arrays(np.r_[0, lengths.cumsum()].astype(np.int32), items, mask=mask)
    return pa.chunked_array([lists[3 : (cut := rng.integers(3, rows + 3))], lists[cut:]])


@pytest.mark.parametrize("length", [None, 1, 37])
@pytest.mark.parametrize("item", ["int8", "uint32", "int64", "float32", "float64"])
def test_lists_of_numbers_are_encoded_as_on_the_portable_path(compare, item, length):
    rng, arrow = np.random.default_rng([len(item), length or 0]), pa.type_for_alias(item)
    for others in ([pa.int64()], [pa.string(), pa.float64(), pa.timestamp("us", "Europe/Oslo")]):
        tables = [
            random_table(rng, others, rows).add_column(1, "lists", random_lists(rng, arrow, rows, length))
            for rows in ROWS[:-3] * 2
        ]
        assert compare(tables) == 0


@pytest.mark.parametrize(("rows", "declined"), [(681, 0), (682, 0), (683, 1), (1500, 1)])
def test_vectors_that_need_several_pages_are_left_to_pyarrow(compare, rows, declined):
    items = np.random.default_rng(0).normal(size=rows * 384).astype(np.float32)
    expected = declined * (pa.__version__ == PINNED_PYARROW)
    assert compare([pa.table({"vectors": pa.FixedSizeListArray.from_arrays(items, 384)})]) == expected


@pytest.mark.parametrize("size", [*range(8, 22), 300, *range(65_540, 65_545), 300_000])
def test_a_page_of_any_size_is_compressed_as_pyarrow_does(compare, size):
    rng = np.random.default_rng(size)
    words = [bytes(rng.integers(97, 123, length, np.uint8)) for length in rng.integers(1, 12, 500)]
    noise = rng.integers(1, 128, size, np.uint8).tobytes()
    prose = b" ".join(words[pick] for pick in rng.zipf(1.2, size // 2) % 500)
    texts = [b"a" * size, prose[:size], noise, (noise[: size // 3] * 4)[:size], (noise[:65_535] * 5)[:size]]
    assert compare([pa.table({"text": [text.decode()]}) for text in texts]) == 0


def test_a_page_that_barely_shrinks_is_stored_as_pyarrow_stores_it(compare):
    noise = np.random.default_rng(0).integers(1, 128, 1996, np.uint8).tobytes().decode()
    assert compare([pa.table({"text": ["a" * run + noise[run:]]}) for run in range(60)]) == 0


def test_blocks_that_need_several_pages_are_left_to_pyarrow_and_still_counted_once(compare):
    expected = pa.__version__ == PINNED_PYARROW
    assert compare([random_table(np.random.default_rng(0), [pa.int64(), pa.string()], 20_001)]) == expected
    assert compare([pa.table({"large dictionary": ["x" * (1 << 20), *["y"] * 15_000]})]) == expected


def test_another_version_of_pyarrow_writes_the_blocks_itself_if_its_bytes_differ(monkeypatch):
    writer = pq.ParquetWriter
    monkeypatch.setattr(pq, "ParquetWriter", lambda *given, **named: writer(*given, **named, data_page_version="1.0"))
    monkeypatch.setattr(encode, "_kernel_writes_as_pyarrow", encode._kernel_writes_as_pyarrow.__wrapped__)
    table = random_table(np.random.default_rng(0), TYPES, 100)
    compiled = results([table])
    monkeypatch.setattr(kernels, "COMPILED", False)
    assert compiled == results([table])


def test_pyarrow_reads_back_the_rows():
    table = random_table(np.random.default_rng(1), [arrow for arrow in TYPES if not pa.types.is_floating(arrow)], 999)
    ((member, size, _),) = ParquetEncoder(table.schema).encode([BlockRows.of(table)], Tally(table.schema, LIMITS))
    assert pq.ParquetFile(pa.py_buffer(member[RECORD : RECORD + size])).read(use_threads=False) == table


@pytest.mark.parametrize("limits", [Limits(300, 1 << 20), Limits(299, 1 << 20), Limits(300, 3600), Limits(300, 3599)])
def test_counts_are_given_up_exactly_at_the_limits(compare, limits):
    values = np.arange(900) % 300
    table = pa.table({"dense": values, "sparse": values**5, "text": [f"{value:012}" for value in values]})
    compare([table[start : start + 100] for start in range(0, 900, 100)], limits)


def test_values_that_differ_only_in_trailing_zero_bytes_are_counted_apart(compare):
    texts = ["a" * (row % 2) + "\0" * (row % 11) for row in range(3000)]
    skewed = np.random.default_rng(0).lognormal(2, 3, 3000).astype(np.int64) - 5
    assert compare([pa.table({"text": texts, "zero": [0] * 3000, "skewed": skewed})] * 3) == 0


@pytest.mark.parametrize("last", [0, 8, 15, 16, 17])
def test_text_is_not_read_past_the_end_of_its_buffer(compare, last):
    """The buffer has no room to spare, so AddressSanitizer would see such a read."""
    sizes = np.array([0, 40, 1, 9, 3, last], np.int32)
    text = np.full(sizes.sum(), ord("x"), np.uint8)
    buffers = [None, pa.py_buffer(sizes.cumsum(dtype=np.int32)), pa.py_buffer(text)]
    assert compare([pa.table({"text": pa.Array.from_buffers(pa.string(), len(sizes) - 1, buffers)})]) == 0


def test_threads_count_into_one_tally_whose_values_come_out_sorted():
    rng = np.random.default_rng(0)
    table = pa.table({name: rng.integers(-5000, 5000, 40_000) * 10**11 for name in ("signed", "unsigned", "text")})
    table = table.cast(pa.schema({"signed": pa.int64(), "unsigned": pa.uint64(), "text": pa.string()}), safe=False)
    table = table.append_column("long", pa.array([f"https://{value}" for value in table["text"].to_pylist()]))
    tally = Tally(table.schema, LIMITS)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda start: summarize(table[start : start + 500], tally), range(0, len(table), 500)))
    for index, (values, counts) in tally.totals().items():
        expected = table.column(index).value_counts().sort(by="values")
        assert (values, counts.tolist()) == (expected.field("values"), expected.field("counts").to_pylist())


def test_arguments_that_do_not_fit_the_table_are_refused():
    offsets = pa.py_buffer(np.array([0, 3, 1, 4], np.int32))
    disordered = pa.Array.from_buffers(pa.string(), 3, [None, offsets, pa.py_buffer(b"abcd")])
    for columns, stop, storage, probed, message in [
        ([[1]], 1, "dd", [], "each column"),
        ([[1]], 2, "d", [], "these rows"),
        ([[1]], 1, "d", [0], "no float"),
        ([[1], [0.5]], 1, "d", [], "different types"),
        ([[{"a": 1}]], 1, "d", [], "type"),
        ([[["a"]]], 1, "d", [], "no lists of lists or of text"),
        ([disordered], 3, "y", [], "offsets"),
    ]:
        layout = kernels.native.FileLayout(storage, storage, probed, b"", b"")
        with pytest.raises(ValueError, match=message):
            spans = [(kernels.native.ArrowTable(pa.table({"x": column})), 0, stop) for column in columns]
            kernels.native.encode_blocks([spans], layout, None, 0)
    with pytest.raises(ValueError, match="different columns"):
        merge_summaries([Summary.blank(1, 1), Summary.blank(1, 2)])


@pytest.mark.parametrize("parts", [1, 2, 7, 8, 9, 17])
def test_summaries_are_merged_as_on_the_portable_path(monkeypatch, parts):
    rng = np.random.default_rng(parts)
    tables = [
        random_table(rng, [*TYPES, *[pa.float64(), pa.int64()] * 20], rng.choice(ROWS[:12])) for _ in range(parts)
    ]
    tally = Tally(tables[0].schema, LIMITS)
    summaries = [summarize(table, tally, count=False) for table in tables]
    compiled = described(merge_summaries(summaries))
    monkeypatch.setattr(kernels, "COMPILED", False)
    assert compiled == described(merge_summaries(summaries))


def test_moments_that_no_values_could_have_stay_within_the_histogram():
    odd = [np.nan, np.inf, -np.inf, 1.7e308, -1.7e308, 5e-324, 0, 1]
    parts = [Summary.blank(1, 2000) for _ in range(3)]
    for seed, part in enumerate(parts):
        part.moments[:] = np.random.default_rng(seed).choice(odd, part.moments.shape)
        part.moments[:, HISTOGRAM] = 1
    assert (merge_summaries(parts).moments[:, HISTOGRAM].sum(axis=1) == 3 * BINS).all()


def test_integers_too_large_to_add_as_floats_get_the_portable_mean(compare):
    rng = np.random.default_rng(0)
    for low in (-(2**53) - 2, -(2**53) + 1, 2**53 - 900, 2**53 - 2, 2**62):
        columns = {str(spread): low + rng.integers(0, spread, 1000) for spread in (1, 800, 2**43, 2**44)}
        table = pa.table({name: pa.array(values, mask=values % 7 == 3) for name, values in columns.items()})
        assert compare([table]) == 0
