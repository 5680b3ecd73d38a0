"""From a block to a batch, with the compiled kernels and without."""

import numpy as np
import pyarrow as pa
import pytest

import csv2wds
from csv2wds import Categorical, Numeric, kernels
from csv2wds.kernels.samples import NumberSpec, Vocabulary, write_samples
from csv2wds.shards import decode
from tests.support.promises import loaders

NAMES = [f"x{number}" for number in range(70)]


@pytest.fixture(autouse=True, params=sorted({False, kernels.COMPILED}), ids=lambda each: f"compiled={each}")
def _path(request, monkeypatch):
    monkeypatch.setattr(kernels, "COMPILED", request.param)


def wide(values):
    ids = np.arange(len(values))
    return pa.table([ids, *values.T, ids.astype(str)], names=["id", *NAMES, "tag"])


def random(rows):
    return np.random.default_rng(0).normal(size=(rows, len(NAMES)))


def test_floats_are_compressed_if_that_halves_them(tmp_path):
    def size(name, values):
        csv2wds.convert(wide(values), tmp_path / name)
        return (tmp_path / name / "shard-000000.tar").stat().st_size / values.nbytes

    assert size("sparse", random(2000) * (random(2000) > 1.5) + 0.0) < 0.5 < 1 < size("dense", random(2000).round(4))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("also", [{}, {"again": "x5"}])
def test_wide_rows_keep_their_values_where_ranks_split_a_block(tmp_path, shuffle, normalize, also):
    values = random(1000)
    values[300:600] = 0  # These blocks are compressed, and the others are not.
    dataset = csv2wds.convert(wide(values), tmp_path, block_rows=150)
    wanted = (values - values.mean(0)) / values.std(0, ddof=1) if normalize else values
    columns = {"x": Numeric(NAMES, normalize=normalize), "id": "id", **also}
    batches = [
        batch for loader in loaders(dataset, 3, batch_size=64, columns=columns, shuffle=shuffle) for batch in loader
    ]
    assert sorted(row for batch in batches for row in batch["id"].tolist()) == list(range(1000))
    for batch in batches:
        np.testing.assert_allclose(batch["x"], wanted[batch["id"]], rtol=1e-6, atol=1e-7)
        if also:
            np.testing.assert_array_equal(batch["again"], values[batch["id"], 5].astype(np.float32))


@pytest.mark.parametrize("output", ["numpy", "arrow"])
def test_long_text_keeps_its_rows_and_a_batch_holds_only_its_own(tmp_path, output):
    texts = [None if row % 7 == 0 else f"é{row}" * (row % 90) for row in range(500)]
    dataset = csv2wds.convert(pa.table({"id": range(500), "text": texts}), tmp_path, block_rows=40)
    for loader in loaders(dataset, 3, batch_size=32, output=output, pad_last=True):
        for batch in loader:
            found = batch["text"].to_pylist() if output == "arrow" else batch["text"]
            assert found == [texts[row] for row in np.asarray(batch["id"])]
            if output == "arrow":
                assert batch["text"].type == pa.string()
                assert batch["text"].get_total_buffer_size() < len("".join(filter(None, found)).encode()) + 1000


@pytest.mark.parametrize("kind", [pa.string(), pa.int64()])
def test_a_few_values_get_their_codes_from_a_large_vocabulary(kind):
    words = Vocabulary(pa.array(range(1000, 0, -1)).cast(kind))
    assert words.look_up(pa.array([1000, None, 1, 5000, 990]).cast(kind)).tolist() == [1, 0, 1000, 0, 11]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("beside", [{}, {"tag": "tag", "coded": Categorical("flag")}])
def test_pyarrow_decodes_only_the_columns_that_the_kernel_leaves(tmp_path, monkeypatch, shuffle, beside):
    ids, decoded, read = np.arange(500), set(), decode.read_parquet
    table = pa.table({"id": ids, "tag": ids.astype(str), "word": (ids % 3).astype(str), "flag": ids % 2 == 1})
    dataset = csv2wds.convert(table, tmp_path, block_rows=70)
    monkeypatch.setattr(decode, "read_parquet", lambda *given: decoded.update(given[1]) or read(*given))
    columns = {"id": "id", "word": Categorical("word"), **beside}
    for loader in loaders(dataset, 3, batch_size=64, columns=columns, shuffle=shuffle, output="numpy"):
        for batch in loader:
            np.testing.assert_array_equal(batch["id"], batch["__row__"])
            np.testing.assert_array_equal(batch["word"], batch["id"] % 3 + 1)
            if beside:
                assert batch["tag"] == batch["id"].astype(str).tolist()
                np.testing.assert_array_equal(batch["coded"], batch["id"] % 2 + 1)
    assert decoded == ({1, 3} if beside else set()) | (set() if kernels.COMPILED else {0, 2})


def test_columns_hashed_together_get_the_codes_that_they_get_alone(tmp_path):
    rows = np.arange(900)
    table = pa.table({"a": rows.astype(str), "b": (rows * 7).astype(str), "few": (rows % 3).astype(str), "n": rows})
    columns = {name: Categorical(name, hash_buckets=997) for name in table.column_names}
    columns["all"] = Categorical(table.column_names, hash_buckets=997)
    (batch,) = csv2wds.Loader(csv2wds.convert(table, tmp_path), 900, columns=columns, output="numpy")
    np.testing.assert_array_equal(batch["all"], np.stack([batch[name] for name in table.column_names], axis=1))
    np.testing.assert_array_equal(batch["a"], batch["n"])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_missing_values_of_a_slice_become_nan_and_the_others_stay(dtype):
    column = pa.array([None if row % 3 == 0 else -0.0 if row == 14 else row for row in range(50)], pa.float64())[13:40]
    block, out = pa.record_batch({"a": column, "b": column.cast(pa.int16())}), np.empty((27, 2), dtype)
    write_samples(block, NumberSpec(["a", "b"], dtype, None, None, None), out, slice(None))
    np.testing.assert_array_equal(out, np.repeat(column.to_numpy(zero_copy_only=False)[:, None], 2, axis=1))
    assert np.signbit(out[1, 0])
