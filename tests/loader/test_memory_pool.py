"""Shuffle buffers reuse memory, but never while anything still refers to it."""

import gc
import pickle
import weakref

import numpy as np
import pyarrow as pa

import csv2wds
from csv2wds.loader.memory import MemoryPool

SHAPE = (1000, 100)


def address(array):
    return array.ctypes.data


def test_memory_is_reused_only_once_its_last_view_is_gone():
    pool = MemoryPool()
    first = pool.empty(SHAPE, "float32")
    place, view = address(first), pa.py_buffer(first[5:].reshape(-1))
    del first
    other = pool.empty(SHAPE, "float32")
    assert address(other) != place
    del view
    assert address(pool.empty((1001, 50), "int64")) == place


def test_spare_memory_that_does_not_fit_is_freed_before_more_is_taken():
    pool = MemoryPool()
    small = weakref.ref(pool.empty(SHAPE, "float32").base.base.obj)
    assert small() is not None
    pool.empty((10_000, 100), "float32")
    assert small() is None


def test_loaders_that_take_turns_keep_their_own_rows_and_free_the_pool(tmp_path):
    rows = np.arange(60_000)
    csv2wds.convert(pa.table({"a": rows, "text": [f"row {row}" for row in rows]}), tmp_path / "d", block_rows=20_000)
    gc.collect()
    loaders = [csv2wds.Loader(tmp_path / "d", 5000, seed=seed) for seed in (0, 1)]
    batches = [batch for _ in range(2) for pair in zip(*loaders, strict=True) for batch in pair]
    assert (np.bincount(np.concatenate([batch["a"] for batch in batches])) == 4).all()
    assert all(batch["text"] == [f"row {row}" for row in batch["a"].tolist()] for batch in batches)
    assert len(pickle.dumps(loaders[0])) < 100_000
    pool = weakref.ref(MemoryPool.shared())
    assert pool() is not None
    del loaders
    gc.collect()
    assert pool() is None
