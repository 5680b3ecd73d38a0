import io
import json
import tarfile
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import csv2wds
from csv2wds import Error
from tests.support.data import numbered

VALUES = {
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.int8(): st.integers(-128, 127),
    pa.float64(): st.floats(allow_nan=False),
    pa.float32(): st.floats(allow_nan=False, width=32),
    pa.bool_(): st.booleans(),
    pa.string(): st.text(max_size=8) | st.sampled_from(['"', "\\", "\0", "x" * 600, "\r\n"]),
    pa.date32(): st.dates(),
    pa.timestamp("us"): st.datetimes(),
    pa.timestamp("ns", "UTC"): st.integers(-(2**62), 2**62),
    pa.timestamp("us", "Europe/Oslo"): st.integers(0, 2**50),
}


@st.composite
def tables(draw):
    rows, kinds = draw(st.integers(1, 9)), draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=5))
    cells = [draw(st.lists(st.none() | VALUES[kind], min_size=rows, max_size=rows)) for kind in kinds]
    return pa.table({f'c"{at}.': pa.array(*column) for at, column in enumerate(zip(cells, kinds, strict=True))})


def shards(folder):
    return sorted(folder.glob("shard-*.tar"))


@pytest.mark.slow
@settings(max_examples=120)
@given(tables(), st.sampled_from(["blocks", "rows"]))
def test_values_and_types_come_back_exactly(tmp_path_factory, table, layout):
    data = csv2wds.convert(table, tmp_path_factory.mktemp("exact"), layout=layout, block_rows=4)
    assert data.schema == table.schema
    assert data.to_arrow() == table
    assert [stats.missing for stats in data.stats.values()] == [column.null_count for column in table.columns]


@pytest.mark.parametrize("layout", ["blocks", "rows"])
def test_shards_are_plain_ustar_of_plain_members_with_unique_keys(tmp_path, layout):
    csv2wds.convert(numbered(70), tmp_path, layout=layout, shard_rows=30, block_rows=8)
    csv2wds.convert(numbered(30, first=70), tmp_path, append=True)
    names, rows = [], []
    for path in shards(tmp_path):
        assert path.read_bytes()[257:265] == b"ustar\x0000"
        with tarfile.open(path) as tar:
            for member in tar:
                content = tar.extractfile(member).read()
                names.append(member.name)
                rows += [json.loads(content)] if layout == "rows" else pq.read_table(io.BytesIO(content)).to_pylist()
    assert rows == numbered(100).to_dict("records")
    assert names == sorted(set(names))
    assert {name.count(".") for name in names} == {1}


def test_each_shard_but_the_last_has_exactly_shard_rows(tmp_path):
    csv2wds.convert(numbered(1000), tmp_path, shard_rows=300, block_rows=128)
    assert [shard["rows"] for shard in json.loads((tmp_path / "manifest.json").read_text())["shards"]] == [
        300,
        300,
        300,
        100,
    ]
    assert pq.read_table(next(tmp_path.glob("index-*")))["rows"].to_pylist() == [128, 128, 44] * 3 + [100]


@pytest.mark.parametrize(
    "options", [{}, pytest.param({"layout": "rows"}, marks=pytest.mark.slow), {"block_rows": 20_000}], ids=str
)
def test_shards_are_as_full_as_whole_blocks_allow_and_never_larger(tmp_path, options):
    frame = numbered(3000 if options.get("layout") else 20_000).assign(half=lambda rows: np.sqrt(rows.id))
    assert csv2wds.convert(frame, tmp_path, shard_size="100kB", **options).to_pandas().equals(frame)
    index = pq.read_table(next(tmp_path.glob("index-*"))).to_pandas()
    sizes, first_blocks = (
        [path.stat().st_size for path in shards(tmp_path)],
        index.groupby("shard").length.first().tolist(),
    )
    assert len(sizes) > 1
    assert max(sizes) <= 100_000
    assert all(size + block + 1023 > 100_000 for size, block in zip(sizes, first_blocks[1:], strict=False))


def test_a_row_that_cannot_fit_a_shard_is_an_error(tmp_path):
    with pytest.raises(Error, match=r"Row 1 alone.*--shard-size"):
        csv2wds.convert(pa.table({"text": ["", np.random.default_rng(0).bytes(9000).hex()]}), tmp_path, shard_size=4096)


def test_blocks_have_fewer_rows_where_rows_are_big(tmp_path):
    csv2wds.convert(pa.table({"text": ["x" * 100_000] * 50 + ["y"] * 5}), tmp_path)
    assert pq.read_table(next(tmp_path.glob("index-*")))["rows"].to_pylist() == [10, 10, 10, 10, 15]


@pytest.mark.parametrize("order", [{}, {"shuffle": True}])
def test_the_bytes_are_the_same_when_reading_and_writing_have_threads_of_their_own(tmp_path, order):
    numbered(120_000).to_csv(source := tmp_path / "rows.csv", index=False)
    for threads in (1, 8):
        csv2wds.convert(source, tmp_path / str(threads), threads=threads, shard_size="500kB", **order)
    first, second = ({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in "18")
    assert first == second


def test_an_error_on_the_reading_thread_reaches_the_caller_and_leaves_no_thread(tmp_path):
    (source := tmp_path / "rows.csv").write_text("a,b\n" + "1,2\n" * 2_000_000 + "1,2,3\n")
    before = set(threading.enumerate())
    with pytest.raises(Error, match=r"line 2,?000,?002"):
        csv2wds.convert(source, tmp_path / "out", threads=8)
    assert set(threading.enumerate()) <= before


def test_the_bytes_do_not_depend_on_threads_or_on_how_the_rows_arrive(tmp_path):
    frame = numbered(40_000)
    csv2wds.convert(frame, tmp_path / "a", threads=1, shard_size="150kB")
    csv2wds.convert(
        (frame[at : at + 777] for at in range(0, len(frame), 777)), tmp_path / "b", threads=5, shard_size="150kB"
    )
    first, second = ({path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in "ab")
    assert first == second
