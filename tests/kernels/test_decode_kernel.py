"""The compiled path from a block to rows gives what the portable path gives, bit for bit, or declines."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from csv2wds import hashing, kernels
from csv2wds.kernels.decode import BlockWriter, TextReader, Texts, padded_width, read_parquet
from csv2wds.kernels.samples import CodeSpec, NumberSpec, Vocabulary, write_samples
from csv2wds.loader.memory import MemoryPool
from csv2wds.types import column_type
from tests.support.blocks import INTEGERS, STYLES, TYPES, parquet_bytes, random_column, random_table

pytestmark = [
    pytest.mark.skipif(not kernels.COMPILED, reason="the kernels are not compiled"),
    pytest.mark.filterwarnings("ignore:invalid value"),
]


def floats_of(names, dtype="float32"):
    return NumberSpec(names, dtype, None, None, None)


def every_spec(rng, table):
    kinds = {field.name: column_type(field.type) for field in table.schema}
    numbers = [name for name, kind in kinds.items() if kind.tensor_dtype]
    shift, scale, fill = (rng.normal(size=(3, len(numbers))) * 100).tolist()
    specs = [
        NumberSpec(numbers, dtype, *options)
        for dtype in ("float16", "float32", "float64")
        for options in [
            *[(None, None, None), (shift, scale, None), (None, None, fill), (shift, scale, fill)],
            *[(None, None, None, (-3.5, 1e6)), (shift, scale, fill, (0, np.inf), True)],
        ]
    ]
    for dtype in ("int64", "bool"):
        if whole := [name for name, kind in kinds.items() if kind.tensor_dtype == dtype and not table[name].null_count]:
            specs.append(NumberSpec(whole, dtype, None, None, None))
    integers = [name for name, kind in kinds.items() if kind.tensor_dtype == "int64"]
    specs.append(NumberSpec(integers, "int64", fill=[-7.0] * len(integers)))
    coded = [name for name, kind in kinds.items() if kind.has_counts]
    words = [Vocabulary(table[name].chunk(0).drop_null()[::3]) for name in coded]
    return [*specs, CodeSpec(coded, words), *(CodeSpec(coded, [size] * len(coded)) for size in (1, 997, 2**63 - 1))]


def matrices(specs, rows):
    return [np.ones((rows, len(spec.columns)), getattr(spec, "dtype", "int64")) for spec in specs]


def compiled(data, schema, specs, destinations):
    writer, out = BlockWriter(specs, schema, schema), matrices(specs, len(destinations))
    assert writer.taken == list(range(len(specs)))
    return [each.tobytes() for each in out] if writer.write(data, out, destinations) else None


def portable(data, schema, specs, destinations):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "COMPILED", False)
        block, out = read_parquet(data, list(range(len(schema))), []), matrices(specs, len(destinations))
        if not block.schema.equals(schema):
            raise ValueError("The block has another schema.")
        for spec, matrix in zip(specs, out, strict=True):
            write_samples(block.filter(destinations >= 0), spec, matrix, destinations[destinations >= 0])
    return [each.tobytes() for each in out]


def assert_same(table, style, specs, destinations):
    arguments = parquet_bytes(table, **STYLES[style]), table.schema, specs, destinations
    assert compiled(*arguments) == portable(*arguments)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("rows", "missing"), [(1, 0), (2, 1), (67, 0.5), (258, 0), (700, 0.1)])
def test_every_type_gives_the_same_rows_in_every_dtype(style, rows, missing):
    rng = np.random.default_rng([rows, list(STYLES).index(style)])
    table = random_table(rng, TYPES, rows, missing)
    destinations = np.where(rng.random(rows) < 0.1, -1, rng.permutation(rows))
    assert_same(table, style, every_spec(rng, table), destinations)


@pytest.mark.parametrize("kind", INTEGERS, ids=str)
def test_deltas_of_every_width_give_the_same_integers(kind):
    table = random_table(np.random.default_rng(0), [kind] * 200, 300)
    names = table.column_names
    specs = [floats_of(names), floats_of(names[:64]), NumberSpec(names, "int64", None, None, None)]
    assert_same(table, "delta-v2", specs, np.arange(300))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_matrices_of_every_width_give_the_same_rows(dtype):
    rng = np.random.default_rng(0)
    table = random_table(rng, [pa.float32()] * 70, 4099)
    specs = [floats_of(table.column_names[:width], dtype) for width in [*range(1, 18), 33, 70]]
    assert_same(table, "plain-v2", specs, rng.permutation(4099))


@pytest.mark.parametrize(("dtype", "width"), [("float32", 14), ("float32", 16), ("float32", 61), ("float64", 26)])
def test_rows_of_whole_cache_lines_give_the_same_rows(dtype, width):
    rng = np.random.default_rng(width)
    table = random_table(rng, [pa.float32()] * width, 4099)
    destinations = np.where(rng.random(4099) < 0.1, -1, rng.permutation(4099))
    data, specs = parquet_bytes(table, **STYLES["plain-v2"]), [floats_of(table.column_names, dtype)]
    out = MemoryPool().empty((4099, padded_width(width, dtype)), dtype)[:, :width]
    out[:] = 1
    assert out.ctypes.data % 64 == out.strides[0] % 64 == 0
    assert BlockWriter(specs, table.schema, table.schema).write(data, [out], destinations)
    assert [out.tobytes()] == portable(data, table.schema, specs, destinations)


def test_lz4_matches_of_every_distance_and_length_give_the_same_text():
    rng = np.random.default_rng(0)
    texts = [rng.bytes(size).hex()[:size] * times for size in range(1, 40) for times in (1, 2, 3, 7, 90)]
    table = pa.table({"text": [*texts, rng.bytes(900).hex()]})
    assert_same(table, "lz4-v2", [CodeSpec(["text"], [2**62])], np.arange(len(table)))


def test_a_huge_integer_is_rounded_twice_only_in_a_wide_matrix():
    table = pa.table({f"c{at}": [2**60 + 2**36 + 1] for at in range(65)})
    specs = [floats_of(table.column_names[:64]), floats_of(table.column_names)]
    narrow, wide = compiled(parquet_bytes(table, **STYLES["delta-v2"]), table.schema, specs, np.arange(1))
    assert (np.frombuffer(narrow, "f4")[0], np.frombuffer(wide, "f4")[0]) == (2**60 + 2**37, 2**60)


def test_columns_that_cannot_be_missing_have_no_levels():
    table = pa.table({"a": range(99)}, pa.schema([pa.field("a", pa.int64(), nullable=False)]))
    for style in STYLES:
        assert_same(table, style, [floats_of(["a"])], np.arange(99))


@pytest.mark.parametrize("style", STYLES)
def test_a_damaged_block_is_declined_or_read_as_pyarrow_reads_it(style):
    rng = np.random.default_rng(list(STYLES).index(style))
    table = random_table(rng, [pa.int64(), pa.int16(), pa.bool_(), pa.float32(), pa.string()], 90, 0.1)
    specs = [floats_of(table.column_names[:4], "float64"), CodeSpec(["c4"], [997])]
    sound, outcomes = parquet_bytes(table, store_schema=False, **STYLES[style]), set()
    for _ in range(400):
        data, at = bytearray(sound), rng.integers(len(sound))
        data[at : at + rng.choice([1, 1, 1, 9])] = [rng.choice([0, 255, data[at] ^ 1 << rng.integers(8)])]
        arguments = bytes(data), table.schema, specs, np.arange(90)
        if (found := compiled(*arguments)) is None:
            outcomes.add("declined")
            continue
        try:
            expected = portable(*arguments)
        except (pa.ArrowException, OSError, ValueError):  # pyarrow also checks parts that the kernel has no use for.
            continue
        outcomes.add("read")
        for ours, theirs, dtype in zip(found, expected, ("f8", "i8"), strict=True):
            np.testing.assert_array_equal(np.frombuffer(ours, dtype), np.frombuffer(theirs, dtype))
    assert outcomes == {"declined", "read"}


def test_what_the_portable_path_must_decide_is_declined():
    table = pa.table({"a": [1, None, 3]})
    data, specs, rows = parquet_bytes(table, compression="none"), [floats_of(["a"])], np.arange(3)
    pq.write_table(table, groups := pa.BufferOutputStream(), row_group_size=2, compression="none")
    assert compiled(data, table.schema, specs, rows)
    assert not compiled(data, table.schema, [floats_of(["a"], "int64")], rows)
    assert not compiled(data, table.schema, specs, rows[:2])
    assert not compiled(data, table.schema, specs, rows + 1)
    assert not compiled(data, pa.schema([("a", pa.float64())]), specs, rows)
    assert not compiled(parquet_bytes(table, compression="zstd"), table.schema, specs, rows)
    assert not compiled(groups.getvalue().to_pybytes(), table.schema, specs, rows)
    assert not any(compiled(data[:size], table.schema, specs, rows) for size in range(len(data)))


def test_entries_that_need_a_cast_or_a_spelling_are_left_out():
    stored = pa.schema([("a", pa.int32()), ("b", pa.int64()), ("day", pa.date32())])
    specs = [floats_of(["a", "b"]), floats_of(["b", "day"]), CodeSpec(["day"], [9])]
    assert BlockWriter(specs, stored, stored.set(0, pa.field("a", pa.int64()))).taken == [1]


@pytest.mark.parametrize("kind", [pa.string(), *INTEGERS], ids=str)
@pytest.mark.parametrize("rows", [0, 1, 300])
def test_hashes_and_codes_of_arrays_are_the_same(monkeypatch, kind, rows):
    values = random_column(np.random.default_rng(rows), kind, rows + 3, 0.1)[3:]
    vocabulary = Vocabulary(values[rows // 2 :].drop_null())
    found = hashing.hash_values(values, 2**64 - 5).tolist(), vocabulary.look_up(values).tolist()
    monkeypatch.setattr(kernels, "COMPILED", False)
    vocabulary = pickle.loads(pickle.dumps(vocabulary))
    assert found == (hashing.hash_values(values, 2**64 - 5).tolist(), vocabulary.look_up(values).tolist())


@pytest.mark.parametrize("seed", range(5))
def test_text_is_taken_from_its_pieces_as_arrow_takes_it(seed):
    rng = np.random.default_rng(seed)
    words = np.array([None, "", "a", "naïve 👍", "\0", "long " * 400, "long " * 40 + "é"], object)
    pieces = [
        pa.array(rng.choice(words[seed % 2 :], size + 3), pa.string())[3:] for size in rng.integers(0, 9, 1 + 7 * seed)
    ]
    pieces.append(pa.array([""]))
    whole, first = pa.concat_arrays(pieces), 0
    places = rng.permutation(len(whole))
    column = kernels.native.TextColumn(len(whole), True)
    for number, piece in enumerate(pieces):
        column.put(*Texts.of(piece.dictionary_encode() if number % 2 else piece), places[first : first + len(piece)])
        first += len(piece)
    rows = rng.integers(0, len(whole), 500)
    assert column.take(places[rows]) == whole.take(rows).to_pylist()


@pytest.mark.parametrize("letter", ["a", "é", b"a"])
def test_values_of_any_size_are_taken_whole(letter):
    values = [letter * size for size in (63, 64, 16_383, 16_384, 32_766, 32_767, 32_768, 65_535, 70_000)]
    column, places = kernels.native.TextColumn(len(values), letter != b"a"), np.arange(len(values))[::-1].copy()
    column.put(*Texts.of(pa.array(values)), places)
    assert column.take(places) == values


def test_a_column_keeps_its_text_alive_and_leaves_out_rows_that_have_no_place():
    column = kernels.native.TextColumn(3, False)
    column.put(*Texts.of(pa.array([b"a" * 300_000, b"b", b""])), np.array([2, -1, 0]))
    pa.array([b"x" * 300_000])  # This would take over the memory.
    assert column.take(np.arange(3)) == [b"", None, b"a" * 300_000]


@pytest.mark.parametrize(
    ("start", "size", "put", "taken", "message"),
    [
        (0, 4, 0, 0, "leaves its data"),
        (3, 1, 0, 0, "leaves its data"),
        (1, 2**32 - 1, 0, 0, "leaves its data"),
        (0, 1, 1, 0, "beyond the column"),
        (0, 1, 0, 1, "beyond the column"),
        (0, 1, 0, -1, "beyond the column"),
        (0, 3, 0, 0, "can't decode"),
    ],
)
def test_text_that_lies_outside_its_data_or_is_not_utf8_is_refused(start, size, put, taken, message):
    def put_and_take():
        column = kernels.native.TextColumn(1, True)
        column.put(memoryview(b"ab\xff"), np.array([start << 32 | size]), np.array([put]))
        column.take(np.array([taken]))

    with pytest.raises(ValueError, match=message):
        put_and_take()


@pytest.mark.parametrize(("offsets", "row"), [([0, 5], 0), ([-1, 1], 0), ([2, 1], 0), ([0, 1], 1), ([0, 1], -1)])
def test_a_list_that_lies_outside_its_piece_is_refused(offsets, row):
    pieces = kernels.native.Pieces([(np.array(offsets, np.int32), memoryview(b"abc"))], 1)
    with pytest.raises(ValueError, match=r"leave the items|beyond the pieces"):
        pieces.lists(np.array([row]), 0, False)


def texts_of(data, table, decoded_bytes=1 << 20):
    reader = TextReader(table.column_names, table.schema, table.schema)
    if (found := reader.read(data, len(table), decoded_bytes, np.empty)) is None:
        return None
    rows, lists = np.arange(len(table)), []
    for field in table.schema:
        column = kernels.native.TextColumn(len(table), field.type == pa.string())
        column.put(*found[field.name], rows)
        lists.append(column.take(rows))
    return lists


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("rows", "missing"), [(1, 0), (2, 1), (67, 0.5), (258, 0), (700, 0.1)])
def test_text_and_bytes_are_found_in_their_pages(style, rows, missing):
    text = random_column(np.random.default_rng(rows), pa.string(), rows, missing)
    table = pa.table({"text": text, "bytes": text.cast(pa.binary()), "same": ["x" * 99] * rows})
    assert texts_of(parquet_bytes(table, **STYLES[style]), table) == list(table.to_pydict().values())


def test_text_is_found_in_many_pages_after_a_dictionary_that_was_outgrown():
    table = pa.table({"text": [None if row % 7 == 0 else str(row // 2) for row in range(3000)]})
    data = parquet_bytes(table, dictionary=True, compression="lz4", data_page_size=300)
    assert texts_of(data, table) == [table["text"].to_pylist()]


def test_text_far_larger_than_the_index_says_is_declined():
    table = pa.table({"text": ["a" * 100_000]})
    assert texts_of(parquet_bytes(table, compression="lz4"), table, decoded_bytes=100) is None


@pytest.mark.parametrize("style", STYLES)
def test_damaged_text_is_declined_or_read_as_pyarrow_reads_it(style):
    rng = np.random.default_rng(list(STYLES).index(style))
    table = pa.table({"bytes": random_column(rng, pa.string(), 90, 0.1).cast(pa.binary())})
    sound, outcomes = parquet_bytes(table, store_schema=False, **STYLES[style]), set()
    for _ in range(400):
        data, at = bytearray(sound), rng.integers(len(sound))
        data[at] = rng.choice([0, 255, data[at] ^ 1 << rng.integers(8)])
        if (found := texts_of(bytes(data), table)) is None:
            outcomes.add("declined")
            continue
        try:
            expected = read_parquet(bytes(data), [0], []).column(0).to_pylist()
        except (pa.ArrowException, OSError, ValueError):
            continue
        outcomes.add("read")
        assert found == [expected]
    assert outcomes == {"declined", "read"}


@pytest.mark.parametrize("count", [0, 1, 2, 3, 63, 64, 4095, 4096, 70_001, 2_500_000])
def test_permutations_are_those_of_numpy(monkeypatch, count):
    seeds = [0, 2**32 - 1, 2**32, 2**64 - 1, *map(hashing.derive, range(100_000 // (count + 500)))]
    found = [hashing.permutation(seed, count) for seed in seeds]
    monkeypatch.setattr(kernels, "COMPILED", False)
    assert all(np.array_equal(ours, hashing.permutation(seed, count)) for seed, ours in zip(seeds, found, strict=True))
