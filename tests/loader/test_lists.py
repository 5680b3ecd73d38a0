"""Lists and vectors work wherever a column does."""

import io
import json
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import webdataset as wds
from hypothesis import given, settings
from hypothesis import strategies as st

import csv2wds
from csv2wds import Categorical, Error, Loader, Numeric, Ragged
from tests.support.data import with_lists
from tests.support.processes import command
from tests.support.promises import assert_once, ids, loaders, state_of

ROWS = 200
TABLE = with_lists(ROWS)
TYPES = {"vector": "float32[3]", "history": "int32[]", "tags": "string[]"}
COLUMNS = {
    "id": "id",
    "vector": Numeric("vector", fill=-1),
    "history": "history",
    "recent": Numeric("history", dtype="int16", length=2, keep="last"),
    "tags": "tags",
    "codes": Categorical("tags", vocabulary=["b", "a"]),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return {
        layout: csv2wds.convert(TABLE, tmp_path_factory.mktemp(layout), layout=layout, block_rows=17, shard_rows=90)
        for layout in ("blocks", "rows")
    }


def checked(batch):
    """Return a batch of `COLUMNS`, once each of its entries has proved to be that of its rows."""
    rows = TABLE.take(np.asarray(batch["id"])).to_pydict()
    histories = [each or [] for each in rows["history"]]
    assert batch["vector"].tolist() == [[-1 if x is None else x for x in each or [None] * 3] for each in rows["vector"]]
    assert batch["history"].tolist() == histories
    assert batch["recent"].tolist() == [[*each[-2:], 0, 0][:2] for each in histories]
    assert batch["tags"] == rows["tags"]
    assert batch["codes"].tolist() == [[{"b": 1, "a": 2}.get(tag, 0) for tag in each or []] for each in rows["tags"]]
    return batch


@settings(max_examples=25)
@given(
    st.sampled_from(["blocks", "rows"]),
    st.tuples(st.integers(1, 4), st.integers(1, 4)),
    st.integers(1, 30),
    st.integers(0, 3),
    st.fixed_dictionaries(
        {"shuffle": st.booleans(), "pad_last": st.booleans(), "output": st.sampled_from(["torch", "numpy"])}
    ),
)
def test_every_list_comes_once_with_its_row_across_a_resume(stored, layout, ranks, size, steps, options):
    options = {**options, "columns": COLUMNS, "batch_size": size}
    job = loaders(stored[layout], ranks[0], **options)
    before = [[ids(checked(batch)) for batch in islice(loader, min(steps, len(loader) - 1))] for loader in job]
    after = [
        [ids(checked(batch)) for batch in loader]
        for loader in loaders(stored[layout], ranks[1], state_of(job), **options)
    ]
    assert_once(ROWS, before, after)


@pytest.mark.slow
def test_workers_send_lists(stored):
    batches = list(map(checked, Loader(stored["blocks"], 16, columns=COLUMNS, num_workers=2, row_ids=True)))
    assert_once(ROWS, [list(map(ids, batches))])
    assert type(batches[0]["history"]) is Ragged


def test_a_mix_a_device_and_tars_with_no_manifest_take_lists(stored):
    mix = Loader({stored["blocks"]: 1, stored["rows"]: 2}, 16, steps_per_epoch=20, columns=COLUMNS)
    assert len(list(map(checked, mix))) == 20
    moved = next(iter(Loader(stored["blocks"], 16, columns=["history"], device="meta")))["history"]
    assert (moved.values.device.type, moved.offsets.shape) == ("meta", (17,))
    tars = Loader(stored["blocks"].pattern, 16, resample=True, steps_per_epoch=9, columns=mix.encoding)
    assert len(list(map(checked, tars))) == 9


def test_each_kind_of_missing_has_its_form(tmp_path):
    lists = [[1, None], None, [], [2, 3]]
    table = pa.table({"ints": lists, "vectors": pa.array([*lists[:2], [0, 0], lists[3]], pa.list_(pa.int8(), 2))})
    data = csv2wds.convert(table, tmp_path)
    with pytest.warns(UserWarning, match="'ints', 'vectors' will hold NaN"):
        batch = next(iter(Loader(data, 4, shuffle=False, columns={"a": "ints", "b": "vectors"})))
    assert repr(batch["a"].tolist()) == "[[1.0, nan], [], [], [2.0, 3.0]]"
    assert repr(batch["b"].tolist()) == "[[1.0, nan], [nan, nan], [0.0, 0.0], [2.0, 3.0]]"
    assert next(iter(Loader(data, 4, shuffle=False, output="arrow"))) == data.to_arrow()
    stats = data.stats["ints"]
    assert (stats.missing, stats.items, stats.missing_items, stats.max_length, stats.mean) == (1, 4, 1, 2, 2.0)
    assert stats.values == {1: 1, 2: 1, 3: 1}


def test_vectors_scalars_and_padded_lists_lie_side_by_side(stored):
    columns = {"x": Numeric(["id", "history", "vector"], length=3, fill=9), "r": Categorical("history", hash_buckets=5)}
    loader = Loader(stored["blocks"], 3, columns=columns, shuffle=False)
    assert next(iter(loader))["x"][2].tolist() == [2, 2, 3, 0, 2, 0.5, -2]
    frame = next(iter(Loader(stored["blocks"], 3, columns=columns, shuffle=False, output="pandas")))
    assert ([len(each) for each in frame["r"]], len(frame["x"][0])) == ([0, 1, 2], 7)
    assert loader.encoding.decode("x", [[2, 2, 3, 0, 2, 0.5, -2]]) == {
        "id": [2],
        "history": [[2, 3, 0]],
        "vector": [[2, 0.5, -2]],
    }


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (["id", "history"], "'history' differ in length.*length="),
        (Numeric("id", length=3), "length is for lists"),
        (Numeric("vector", shape=(2, 2)), "holds 4 numbers, but a row has 3"),
        (Numeric("tags"), r"'tags' is string\[\]"),
        (Numeric("vector", dtype="int64"), "int64 cannot hold"),
    ],
)
def test_an_entry_that_lists_do_not_fit_is_refused_at_the_start(stored, entry, message):
    with pytest.raises(Error, match=message):
        Loader(stored["blocks"], 3, columns={"x": entry})


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("layout", ["blocks", "rows"])
def test_an_export_converts_back(stored, layout, extension, tmp_path):
    command("export", stored[layout].url, "-o", file := tmp_path / f"rows.{extension}")
    assert csv2wds.convert(file, tmp_path / "again", types=TYPES).to_arrow() == TABLE
    command("verify", stored[layout].url)


def test_parquet_keeps_the_length_of_vectors_unless_one_is_missing(tmp_path):
    vectors = pa.list_(pa.float32(), 2)
    table = pa.table({"whole": pa.array([[1, 2], [3, 4]], vectors), "holed": pa.array([[1, 2], None], vectors)})
    command("export", csv2wds.convert(table, tmp_path / "out").url, "-o", tmp_path / "rows.parquet")
    exported = pq.read_table(tmp_path / "rows.parquet")
    assert exported.schema.types == [vectors, pa.list_(pa.float32())]
    assert exported.to_pydict() == table.to_pydict()


def test_append_shuffle_and_split_keep_each_list_with_its_row(tmp_path):
    options = {"shuffle": True, "split": {"a": 0.5, "b": 0.5}, "block_rows": 17}
    csv2wds.convert(TABLE[:120], tmp_path / "out", **options)
    command("export", csv2wds.convert(TABLE[120:], tmp_path / "rest").url, "-o", tmp_path / "rest.csv")
    splits = csv2wds.convert(tmp_path / "rest.csv", tmp_path / "out", append=True, **options)
    assert pa.concat_tables(each.to_arrow() for each in splits.values()).sort_by("id") == TABLE
    items, stats = splits["a"].to_arrow()["history"].combine_chunks().flatten().to_numpy(), splits["a"].stats["history"]
    assert (stats.items, stats.max, stats.mean, stats.std) == pytest.approx(
        (len(items), items.max(), items.mean(), items.std(ddof=1))
    )


def test_stock_webdataset_and_pyarrow_read_them(stored, dataset):
    samples = wds.WebDataset(stored["blocks"].pattern, shardshuffle=False)
    assert [
        row for each in samples for row in pq.read_table(io.BytesIO(each["parquet"])).to_pylist()
    ] == TABLE.to_pylist()
    versions = [
        json.loads(command("info", url, "--json").stdout)["format_version"] for url in (stored["rows"].url, dataset())
    ]
    assert versions == [2, 1]


def test_map_batches_stores_embeddings_and_token_ids(stored, tmp_path):
    def embed(batch):
        matrix = batch["vector"][:, :2].bfloat16()
        return {
            "e": matrix,
            "p": matrix,
            "same": batch["history"],
            "tokens": [[7] * (row % 2) for row in batch["id"].tolist()],
        }

    types = {"e": "float32[2]", "tokens": "uint16[]"}
    data = csv2wds.map_batches(stored["blocks"], tmp_path, embed, 1, columns=COLUMNS, keep="tags", types=types)
    assert data[3] == {
        "tags": TABLE["tags"][3].as_py(),
        "e": [3, 0.5],
        "p_0": 3,
        "p_1": 0.5,
        "same": [3, 4, 5],
        "tokens": [7],
    }
    assert data.schema.field("e").type == pa.list_(pa.float32(), 2)


def test_a_saved_encoding_serves_lists_from_any_kind_of_rows(stored):
    encoding = csv2wds.Encoding.from_json(Loader(stored["blocks"], 1, columns=COLUMNS).encoding.to_json())
    for rows in (TABLE, TABLE[5:9].to_pandas(), TABLE[:1].to_pylist(), TABLE[:0]):
        checked(encoding(rows))
    only = encoding.without("id", "history", "recent", "tags")
    batch = only({"vector": np.ones((1, 3)), "tags": ["['a', 'new']"]})
    assert (batch["vector"].shape, only.decode("codes", batch["codes"])) == (
        torch.Size([1, 3]),
        {"tags": [["a", None]]},
    )
    for rows in (
        {"vector": [[1, 2]], "tags": [[]]},
        {"vector": [None], "tags": ["a|b"]},
        {"vector": [None], "tags": [[7]]},
    ):
        with pytest.raises(Error, match="should be"):
            only(rows)
