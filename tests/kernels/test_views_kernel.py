"""The compiled loops of views give what the portable ones give."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import csv2wds
from csv2wds import kernels
from csv2wds.dataset.dataset import stored
from csv2wds.dataset.number_decoder import NumberDecoder
from csv2wds.kernels.views import draw_classes, draw_range, window_taker
from csv2wds.shards.reader import BlockReader

pytestmark = pytest.mark.skipif(not kernels.COMPILED, reason="the kernels are not compiled")


def both_ways(function):
    compiled = function()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "COMPILED", False)
        np.testing.assert_array_equal(compiled, function(), strict=True)
    return compiled


@settings(max_examples=40)
@given(st.integers(0, 2**64 - 1), st.lists(st.integers(0, 300), min_size=3, max_size=3).map(sorted))
def test_a_draw_takes_as_many_rows_as_asked_and_its_inverse_the_others(seed, sizes):
    first, stop, rows = sizes
    drawn = both_ways(lambda: draw_range(seed, rows, first, stop))
    others = both_ways(lambda: draw_range(seed, rows, first, stop, inverted=True))
    assert len(drawn) == stop - first and sorted([*drawn, *others]) == list(range(rows))


@pytest.mark.parametrize("classes", [1, 3, 700])
def test_each_class_gives_its_quota(classes):
    rng = np.random.default_rng(classes)
    codes = rng.integers(0, classes, 2000).astype(np.uint8 if classes < 256 else np.uint16)
    sizes = np.bincount(codes, minlength=classes)
    quotas = rng.integers(0, sizes + 1)
    drawn = both_ways(lambda: draw_classes(5, codes, sizes, quotas))
    assert np.bincount(codes[drawn], minlength=classes).tolist() == quotas.tolist()


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "int64"])
@pytest.mark.parametrize("part", [slice(None), slice(2, 5), slice(-1, None), slice(None, None, 2)])
def test_windows_are_the_rows_from_each_start(dtype, part):
    matrix, starts = (np.arange(150).reshape(50, 3) % 7).astype(dtype), np.array([44, 0, 7, 44])
    taken = both_ways(lambda: window_taker(matrix, 6, part)(starts))
    assert taken.tolist() == [matrix[start : start + 6][part].tolist() for start in starts]


@pytest.mark.parametrize("start", [-1, 45])
def test_a_window_outside_the_rows_is_refused(start):
    with pytest.raises(ValueError, match="leaves the rows"):
        window_taker(np.zeros((50, 3)), 6, slice(None))(np.array([0, start]))


def test_a_scan_decodes_numbers_and_times_as_they_are_stored(tmp_path):
    types = [
        pa.int8(),
        pa.uint8(),
        pa.uint32(),
        pa.int64(),
        pa.float32(),
        pa.float64(),
        pa.date32(),
        pa.timestamp("us"),
    ]
    columns = [
        pa.array([0, None, 127, 5], pa.int32() if kind == pa.date32() else pa.int64()).cast(kind) for kind in types
    ]
    table = pa.table([*columns, [-(2**53) + 2, None, 2**63 - 1, 0], [255, 0, 1, 2]], names=list("abcdefghij"))
    dataset = stored(csv2wds.convert(table, tmp_path, types={"j": "uint8"}))
    data = BlockReader(dataset.store, dataset.manifest.shards, dataset.index).fetch([0])[0]
    for name in table.column_names:
        assert NumberDecoder.if_possible(dataset.manifest, [name]).decode(data, 4) == next(
            dataset.batches(None, [name])
        )
