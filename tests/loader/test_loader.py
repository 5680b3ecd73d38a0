import io
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from unittest.mock import Mock

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import webdataset as wds
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import csv2wds
from csv2wds import Error, Loader
from csv2wds.plan import order
from tests.support.data import write_csv_files
from tests.support.promises import assert_once, ids, loaders, run, seen


def epoch_of(loader):
    return [batch["id"].tolist() for batch in loader]


@pytest.mark.filterwarnings("ignore:.*repeats one sample")
@settings(max_examples=40)
@given(
    st.sampled_from([1, 2, 7, 100, 333]),
    st.sampled_from(["blocks", "rows"]),
    st.integers(1, 4),
    st.integers(1, 50),
    st.booleans(),
    st.booleans(),
)
@pytest.mark.slow
def test_ranks_take_equal_steps_and_see_every_row_once(dataset, rows, layout, ranks, batch, shuffle, pad_last):
    job = loaders(dataset(rows, layout=layout), ranks, batch_size=batch, shuffle=shuffle, pad_last=pad_last)
    taken = run(job)
    assert_once(rows, taken)
    assert len(job[0]) == len(taken[0]) == -(-rows // (ranks * batch))


def test_batches_that_straddle_many_small_shuffle_buffers_are_whole(dataset, monkeypatch):
    monkeypatch.setattr(order, "_BUFFER_BLOCKS", 2)
    taken = run(loaders(dataset(), 2, batch_size=200))
    assert [len(batch) for batch in taken[0]] == [200, 150, 150]
    assert_once(1000, taken)


def test_global_batch_size_is_shared_between_ranks(dataset):
    assert {len(batch) for batches in run(loaders(dataset(), 4, global_batch_size=40)) for batch in batches} == {10}


def test_without_shuffle_each_rank_gets_consecutive_rows_in_order(dataset):
    taken = run(loaders(dataset(), 3, batch_size=64, shuffle=False))
    assert [row for batches in taken for batch in batches for row in batch] == list(range(1000))


def test_the_order_is_pinned_for_plan_version_1(dataset):
    def start(**options):
        return next(iter(Loader(dataset(), 8, seed=7, rank=1, world_size=2, **options)))["id"].tolist()

    assert start() == [59, 170, 359, 235, 942, 362, 333, 328]
    assert start(resample=True) == [133, 912, 587, 808, 689, 223, 116, 421]


@pytest.mark.slow
def test_the_order_depends_on_seed_and_epoch_and_not_on_columns_threads_or_store(dataset, serve, monkeypatch):
    first = epoch_of(Loader(dataset(), 64))
    monkeypatch.setattr("csv2wds.loader.ranks.usable_cores", lambda **_: 7)
    assert epoch_of(Loader(serve(dataset()), 64, columns=["id"], output="numpy")) == first
    assert epoch_of(Loader(dataset(), 64, seed=1)) != first


def test_a_loop_without_set_epoch_gets_a_new_order_and_set_epoch_replays_one(dataset):
    loader = Loader(dataset(), 64)
    first, second = epoch_of(loader), epoch_of(loader)
    assert first != second
    assert loader.epoch == 2
    loader.set_epoch(1)
    assert epoch_of(loader) == second


def test_the_epoch_moves_on_with_its_last_batch_and_an_abandoned_pass_starts_again(dataset):
    loader = Loader(dataset(), 400)
    peeked = next(iter(loader))["id"].tolist()
    batches = iter(loader)
    assert next(batches)["id"].tolist() == peeked
    next(batches)
    assert (loader.epoch, loader.steps_left) == (0, 1)
    next(batches)
    assert (loader.epoch, loader.steps_left) == (1, 3)
    assert next(batches, None) is None
    assert loader.epoch == 1


def test_iter_does_nothing_until_the_first_next(dataset):
    loader, other = Loader(dataset(), 64), Loader(dataset(), 64)
    batches = iter(loader)
    loader.sampler.set_epoch(5)
    other.set_epoch(5)
    assert [batch["id"].tolist() for batch in batches] == epoch_of(other)


def test_pad_last_adds_a_mask_that_leaves_every_row_once(dataset):
    batches = [batch for rank in range(3) for batch in Loader(dataset(), 64, pad_last=True, rank=rank, world_size=3)]
    assert {len(batch["name"]) for batch in batches} == {64}
    assert sorted(torch.cat([batch["id"][~batch["__repeat__"]] for batch in batches]).tolist()) == list(range(1000))


def test_drop_last_drops_other_rows_each_epoch(dataset):
    job = loaders(dataset(), 3, batch_size=64, drop_last=True)
    first, second = seen(run(job)), seen(run(job))
    assert len(first) == len(second) == 960
    assert first != second


@pytest.mark.parametrize(("rows", "batch"), [(2, 8), (7, 1)])
def test_a_rank_with_nothing_left_repeats_a_row_with_a_warning(dataset, rows, batch):
    with pytest.warns(UserWarning, match="repeats one sample"):
        last = list(loaders(dataset(rows), 3, batch_size=batch)[2])[-1]
    assert last["__repeat__"].tolist() == [True]
    assert len(ids(last, repeats=True)) == 1


def test_steps_per_epoch_takes_the_next_steps_of_passes_that_follow_each_other(dataset):
    job = loaders(dataset(), 2, batch_size=50, steps_per_epoch=4)
    epochs = [run(job) for _ in range(5)]
    assert len(job[0]) == 4
    assert_once(1000, *epochs[:2], [batches[:2] for batches in epochs[2]])
    assert set(seen(*epochs).values()) == {2}
    fresh = loaders(dataset(), 2, batch_size=50, steps_per_epoch=4)
    for loader in fresh:
        loader.set_epoch(3)
    assert run(fresh) == epochs[3]


def test_resample_gives_full_batches_seeded_and_with_replacement(dataset):
    taken = run(loaders(dataset(), 3, batch_size=64, resample=True))
    assert [[len(batch) for batch in batches] for batches in taken] == [[64] * 6] * 3
    assert len(seen(taken)) < 1000
    assert taken == run(loaders(dataset(), 3, batch_size=64, resample=True))


@pytest.mark.slow
def test_ranks_together_fetch_little_more_than_the_dataset(dataset, web):
    server = web(dataset(40_000, block_rows=700, shard_rows=7000))
    job = loaders(server.url, 4, batch_size=640)
    run(job)
    stored = pq.read_table(next(server.folder.glob("index-*")))["length"].to_numpy().sum()
    assert stored <= sum(request.sent for request in server.shard_requests()) < 1.1 * stored
    assert sum(loader.metrics.bytes for loader in job) == sum(request.sent for request in server.shard_requests())
    assert sum(loader.metrics.rows for loader in job) == 40_000


@pytest.mark.slow
def test_opening_takes_two_requests_whatever_the_number_of_shards(dataset, web):
    server = web(dataset(1000, shard_rows=10))
    next(iter(Loader(server.url, 64)))
    assert len(server.log) - len(server.shard_requests()) == 2


@pytest.mark.slow
def test_only_the_first_shuffle_buffer_is_fetched_before_the_first_batch_then_reads_run_ahead(
    dataset, web, monkeypatch
):
    monkeypatch.setattr(order, "_BUFFER_BLOCKS", 10)
    server = web(dataset(1000, shard_rows=10))
    batches = iter(Loader(server.url, 8))
    next(batches)
    assert len(server.shard_requests()) == 10
    next(batches)
    while len(server.shard_requests()) < 90:  # The test's timeout ends this if they never come.
        time.sleep(0.01)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_kept_batch_is_never_overwritten_and_drags_no_shuffle_buffer_along(dataset, workers):
    columns = {"x": ["id", "half"], "id": "id", "label": "label"}
    kept = list(Loader(dataset(20_000, block_rows=2000, shard_rows=20_000), 10, columns=columns, num_workers=workers))
    for batch in kept[::2]:
        batch["x"].zero_()
    assert all(torch.equal(batch["x"][:, 0].long(), batch["id"]) for batch in kept[1::2])
    torch.save(kept[700], saved := io.BytesIO())
    assert saved.tell() < 4000


def test_a_transform_gets_a_generator_seeded_for_its_batch(dataset):
    def noise(**options):
        return list(Loader(dataset(), 300, transform=lambda batch, rng: rng.random(), **options))

    assert noise() == noise()
    assert len({*noise(), *noise(seed=1), *noise(rank=1, world_size=2)}) == 10


def test_loading_leaves_the_users_random_generators_alone(dataset):
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    list(Loader(dataset(), 64))
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()


def test_a_loader_can_be_pickled_in_the_middle_of_an_epoch(dataset):
    loader = Loader(dataset(), 64)
    batches = iter(loader)
    next(batches)
    assert pickle.loads(pickle.dumps(loader)).state_dict() == loader.state_dict()


class TestChainedCalls:
    def test_a_loader_is_a_webloader_whose_copies_share_one_position(self, dataset):
        loader = Loader(dataset(), 100)
        chained = loader.map(lambda batch: {"x": batch["id"]}).map_dict(x=lambda x: x + 1)
        assert isinstance(chained, wds.WebLoader)
        assert len(chained) == 10
        batches = iter(chained)
        assert list(next(batches)) == ["x"]
        assert loader.state_dict()["step"] == 1
        assert len(list(batches)) == 9
        assert loader.epoch == 1

    def test_to_tuple_and_rename_keep_every_row(self, dataset):
        pairs = list(Loader(dataset(), 100).rename(n="id").to_tuple("n", "half"))
        assert sorted(torch.cat([n for n, _ in pairs]).tolist()) == list(range(1000))

    def test_with_epoch_is_steps_per_epoch(self, dataset):
        assert epoch_of(Loader(dataset(), 64).with_epoch(25)) == epoch_of(Loader(dataset(), 64, steps_per_epoch=25))

    @pytest.mark.parametrize(
        "call", ["batched", "unbatched", "shuffle", "select", "slice", "repeat", "rsample", "with_length"]
    )
    def test_a_call_that_would_change_the_batches_raises(self, dataset, call):
        with pytest.raises(Error, match=call):
            getattr(Loader(dataset(), 64), call)(2)

    @pytest.mark.parametrize(
        "stage", [wds.batched(2, collation_fn=None), wds.shuffle(4), wds.slice(3), wds.select(lambda _: False)]
    )
    def test_a_composed_stage_that_changes_the_batches_raises(self, dataset, stage):
        with pytest.raises(Error, match="chained stage"):
            list(Loader(dataset(), 64).compose(stage))


def test_work_goes_through_both_of_webdatasets_splitters(dataset, monkeypatch):
    for name in ("split_by_node", "split_by_worker"):
        monkeypatch.setattr(wds, name, Mock(wraps=getattr(wds, name)))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert epoch_of(Loader(dataset(), 500, shuffle=False)) == [list(range(500, 1000))]
    assert wds.split_by_node.call_count == wds.split_by_worker.call_count == 1
    monkeypatch.setattr(wds, "split_by_node", lambda items: items)
    with pytest.raises(Error, match="splitters"):
        epoch_of(Loader(dataset(), 500))


def test_an_explicit_rank_wins_over_the_environment(dataset, monkeypatch):
    for name, value in {"RANK": "3", "WORLD_SIZE": "4", "WORKER": "1", "NUM_WORKERS": "2"}.items():
        monkeypatch.setenv(name, value)
    assert_once(1000, run(loaders(dataset(), 2, batch_size=64)))


@pytest.mark.parametrize("variable", ["WORLD_SIZE", "LOCAL_RANK", "RANK", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE"])
def test_a_job_that_looks_distributed_but_has_no_rank_is_an_error(dataset, monkeypatch, variable):
    monkeypatch.setenv(variable, "2")
    loader = Loader(dataset(), 64)
    with pytest.raises(Error, match=f"{variable}=2.*init_process_group"):
        next(iter(loader))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["lable"]}, "Did you mean 'label'"),
        ({"columns": {"x": ["id", "name"]}}, "'name' is text.*Categorical"),
        ({"columns": {"id", "half"}}, "list of names"),
        ({"columns": {"x": []}}, "list of them"),
        ({"batch_size": None, "global_batch_size": 10, "rank": 0, "world_size": 4}, "Use 8 or 12"),
        ({"batch_size": None}, "exactly one"),
        ({"global_batch_size": 8}, "exactly one"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"batch_size": 2000, "drop_last": True}, "leaves no step"),
        ({"drop_last": True, "pad_last": True}, "one of them"),
        ({"rank": 1}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "below world_size"),
        ({"output": "tensor"}, "'torch'"),
        ({"steps_per_epoch": 0}, "steps_per_epoch must be"),
        ({"canonical_ranks": 4}, "needs global_batch_size"),
        ({"device": "gpu"}, "not a torch device"),
    ],
)
def test_wrong_use_says_what_to_do(dataset, options, message):
    with pytest.raises(Error, match=message):
        list(Loader(dataset(), **{"batch_size": 8, **options}))


@pytest.mark.parametrize("option", ["shuffle", "drop_last", "pad_last", "resample", "row_ids", "pin_memory"])
def test_a_boolean_option_refuses_text(dataset, option):
    with pytest.raises(Error, match=f"{option} must be True or False, not 'false'"):
        Loader(dataset(), 8, **{option: "false"})


def test_a_url_with_no_dataset_says_so(tmp_path, serve):
    for url in (tmp_path, tmp_path / "absent", serve(tmp_path)):
        with pytest.raises(Error, match=r"no dataset at.*csv2wds convert"):
            Loader(url, 8)


class TestDataLoaderAttributes:
    def test_sizes_are_those_of_a_distributed_data_loader(self, dataset):
        for drop_last in (False, True):
            loader = Loader(dataset(), global_batch_size=96, rank=1, world_size=3, drop_last=drop_last).map(dict)
            sampler = torch.utils.data.DistributedSampler(range(1000), 3, 1)
            torchs = torch.utils.data.DataLoader(range(1000), 32, sampler=sampler, drop_last=drop_last)
            for size in ("batch_size", "drop_last", "batch_sampler.batch_size"):
                assert attrgetter(size)(loader) == attrgetter(size)(torchs)
            assert (len(loader.dataset), len(loader.batch_sampler)) == (len(torchs.dataset), len(torchs.batch_sampler))
            assert len(loader.sampler) == (320 if drop_last else len(sampler))

    def test_the_dataset_is_what_the_loader_reads(self, dataset):
        opened = csv2wds.Dataset(dataset())
        assert Loader(opened, 8).dataset is opened
        assert Loader(dataset(), 8).dataset[7]["name"] == "row 7"
        assert len(Loader({dataset(): 1, dataset(100): 1}, 8, steps_per_epoch=5).dataset) == 1100
        assert Loader(opened.pattern, 8, resample=True, steps_per_epoch=5).dataset is None

    def test_code_that_sets_them_by_itself_keeps_working(self, dataset):
        loader = Loader(dataset(), 8)
        loader.batch_size, loader.dataset = 16, "mine"
        assert (loader.batch_size, loader.dataset, len(loader)) == (16, "mine", 125)

    def test_a_data_loader_cannot_be_rebuilt_from_them(self, dataset):
        loader = Loader(dataset(), 8)
        for samplers in ({"sampler": loader.sampler}, {"batch_sampler": loader.batch_sampler}):
            with pytest.raises(Error, match="Iterate the Loader itself"):
                list(torch.utils.data.DataLoader(loader.dataset, **samplers))


class TestRawCsv:
    def test_files_are_converted_once_and_again_when_they_change(self, tmp_path, caplog):

        folder = write_csv_files(tmp_path / "data", 100, files=2)
        for source in (folder, f"{folder}/*.csv"):
            caplog.clear()
            assert_once(100, run(loaders(source, 2, batch_size=8)))
            assert caplog.text.count("Converting") == 1
        write_csv_files(folder, 120, files=3)
        assert_once(120, run(loaders(folder, 2, batch_size=8)))

    @pytest.mark.parametrize("flock", [None, OSError], ids=["unseen", "absent"])
    def test_ranks_share_one_conversion_where_locks_do_not_work(self, tmp_path, monkeypatch, caplog, flock):
        monkeypatch.setattr("fcntl.flock", Mock(side_effect=flock))
        folder = write_csv_files(tmp_path / "data", 1000, files=2)

        def open_rank(rank):
            return Loader(folder, 8, rank=rank, world_size=4, row_ids=True, cache_dir=tmp_path / "cache")

        with ThreadPoolExecutor(4) as ranks:
            assert_once(1000, run(list(ranks.map(open_rank, range(4)))))
        assert caplog.text.count("Converting") == 1

    def test_only_the_latest_conversion_is_kept_and_a_damaged_one_is_made_again(self, tmp_path):
        for rows in (100, 120):
            Loader(write_csv_files(tmp_path / "data", rows), 8, cache_dir=tmp_path / "cache")
        (manifest,) = (tmp_path / "cache").rglob("manifest.json")
        manifest.unlink()
        assert_once(120, run(loaders(tmp_path / "data", 1, batch_size=8, cache_dir=tmp_path / "cache")))

    def test_a_conversion_that_the_first_release_cached_is_still_used(self, tmp_path, caplog):
        folder = write_csv_files(tmp_path / "data", 100)
        name = xxhash.xxh3_64_hexdigest(ascii([str(folder)]).encode())
        cached = csv2wds.convert(folder, tmp_path / "cache/converted" / name)
        assert Loader(folder, 8, cache_dir=tmp_path / "cache").dataset.url == cached.url
        assert "Converting" not in caplog.text

    def test_a_cache_that_cannot_be_written_is_named(self, tmp_path):
        (tmp_path / "file").touch()
        with pytest.raises(Error, match=r"file/converted.*Pass a cache_dir"):
            Loader(write_csv_files(tmp_path / "data", 10), 8, cache_dir=tmp_path / "file")

    def test_a_bad_file_gives_the_readers_error(self, tmp_path):
        (tmp_path / "a.csv").write_text("a,b\n1,2\n3,4\n5,6,7\n")
        with pytest.raises(Error, match=r"a\.csv, line 4"):
            Loader(tmp_path / "a.csv", 8)

    def test_a_folder_of_splits_names_them(self, dataset, tmp_path):
        csv2wds.convert(dataset(), tmp_path, split="train=0.5,val=0.5")
        with pytest.raises(Error, match="'train', 'val'"):
            Loader(tmp_path, 8)
