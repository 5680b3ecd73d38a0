from xml.etree import ElementTree

import braceexpand
import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from csv2wds import Dataset, Error, convert
from csv2wds.dataset.brace_pattern import brace_pattern
from csv2wds.shards.manifest import Shard, shard_name


def test_rows_come_by_number_in_the_order_asked(dataset):
    data = Dataset(dataset())
    assert (len(data), data[-1]["id"], data[np.int64(36)]["name"], data[37]["half"]) == (1000, 999, "row 36", 18.5)
    assert data.take([900, 3, 900, 40])["id"].to_pylist() == [900, 3, 900, 40]
    assert data.take([]).schema == data.schema
    assert data.pattern == f"{dataset()}/shard-{{000000..000003}}.tar"
    assert Dataset(f"{dataset()}/manifest.json").url == Dataset(f"file://{dataset()}").url == data.url


def test_a_row_that_is_not_there_is_an_index_error(dataset):
    with pytest.raises(IndexError, match="no row 1,000"):
        Dataset(dataset())[1000]
    with pytest.raises(Error, match="take"):
        Dataset(dataset())[[1, 3]]


@given(st.slices(100))
def test_a_slice_gives_the_rows_that_it_would_of_a_list(dataset, rows):
    assert Dataset(dataset(100))[rows]["id"].to_pylist() == list(range(100))[rows]


@pytest.mark.parametrize("key", ["id", slice("a", "b"), slice(0, 5, 0), 1.5], ids=str)
def test_a_key_that_names_no_rows_is_told_what_does(dataset, key):
    with pytest.raises(Error, match=r"a row number or a slice.*to_pandas"):
        Dataset(dataset())[key]


def test_head_is_the_start_of_the_whole_frame_and_reads_one_block(tmp_path, web):
    table = pa.table({"n": [*range(99), None], "word": ["a", "b"] * 50})
    whole = convert(table, tmp_path, block_rows=10).to_pandas()
    data = Dataset((server := web(tmp_path)).url)
    assert data.head().equals(whole[:5])
    assert len(server.shard_requests()) == 1
    assert data.head(2, "word").equals(whole[["word"]][:2])
    assert data[0] == {"n": 0, "word": "a"}
    assert data.head(500, ["word", "n"]).equals(whole[["word", "n"]])
    assert data.head(0, ["n"]).shape == (0, 1)
    with pytest.raises(Error, match="Did you mean 'word'"):
        data.head(0, ["wrod"])
    with pytest.raises(Error, match="n must be a whole number"):
        data.head(-1)


def test_a_notebook_shows_types_and_first_rows_with_markup_as_text(tmp_path):
    columns = {"<b>&": ["<script>x</script>", None] * 9} | {f"p{at}": [at] * 18 for at in range(784)}
    shown = ElementTree.fromstring(convert(pa.table(columns), tmp_path)._repr_html_())
    rows = [[cell.text for cell in row] for row in shown.iter("tr")]
    assert "18 rows, 785 columns. These are the first 30" in shown.find("p").text
    assert [row[:2] for row in rows[:4]] == [
        ["<b>&", "p0"],
        ["string", "int64"],
        ["<script>x</script>", "0"],
        [None, "0"],
    ]
    assert (len(rows), len(rows[0])) == (7, 30)


def test_a_take_reads_each_block_once(dataset, web):
    server = web(dataset())
    Dataset(server.url).take([0, 500, 1, 501, 2])
    assert len(server.shard_requests()) == 2


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_dataset_works_in_a_data_loader_with_a_distributed_sampler(dataset, workers):
    data, rows = Dataset(dataset(200)), []
    for rank in range(2):
        sampler = torch.utils.data.DistributedSampler(data, num_replicas=2, rank=rank)
        for batch in torch.utils.data.DataLoader(data, batch_size=25, sampler=sampler, num_workers=workers):
            rows += batch["id"].tolist()
    assert sorted(rows) == list(range(200))


@given(
    st.lists(st.integers(0, 30) | st.integers(999_990, 1_000_010), min_size=1, max_size=12, unique=True), st.booleans()
)
def test_the_pattern_expands_to_the_shards_in_order(numbers, ascending):
    names = [shard_name(number) for number in (sorted(numbers) if ascending else numbers)]
    assert list(braceexpand.braceexpand(brace_pattern([Shard(name, 1, 1) for name in names]))) == names
