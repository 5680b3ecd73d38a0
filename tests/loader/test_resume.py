import json
import warnings
from itertools import islice

import pytest
import torch
import torch.distributed.checkpoint as dcp

import csv2wds
from csv2wds import Error, Loader
from csv2wds.plan import order
from tests.support.data import numbered
from tests.support.promises import assert_once, ids, loaders, run, seen, state_of

MODES = [
    {},
    {"shuffle": False},
    {"drop_last": True},
    {"pad_last": True},
    {"steps_per_epoch": 30},
    {"resample": True},
    pytest.param({"num_workers": 2}, marks=pytest.mark.slow),
]


@pytest.fixture(autouse=True)
def _several_shuffle_buffers_in_a_lane(monkeypatch):
    monkeypatch.setattr(order, "_BUFFER_BLOCKS", 4)


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_the_batches_after_a_resume_are_those_of_an_unbroken_run(dataset, mode):
    unbroken, stopped = (loaders(dataset(), 2, batch_size=24, **mode) for _ in range(2))
    first, second = run(unbroken), run(unbroken)
    run(stopped, 7)
    resumed = loaders(dataset(), 2, state_of(stopped), batch_size=24, **mode)
    for loader in resumed:
        loader.set_epoch(loader.epoch)
    assert len(resumed[0]) == len(first[0])
    assert run(resumed) == [batches[7:] for batches in first]
    assert run(resumed) == second


@pytest.mark.filterwarnings("ignore:.*repeats one sample")
@pytest.mark.parametrize(
    "mode", [{"batch_size": 1}, {"batch_size": 4, "pad_last": True}, {"batch_size": 1, "shuffle": False}], ids=str
)
@pytest.mark.parametrize("ranks_before", [3, 2])
def test_a_row_that_fills_an_empty_last_batch_is_the_same_after_a_resume(dataset, mode, ranks_before):
    def rest(state):
        return [[ids(batch, repeats=True) for batch in loader] for loader in loaders(dataset(37), 3, state, **mode)]

    run(earlier := loaders(dataset(37), ranks_before, **mode), 3 if ranks_before == 2 else 0)
    unbroken = rest(start := state_of(earlier))
    run(stopped := loaders(dataset(37), 3, start, **mode), len(unbroken[0]) - 1)
    assert rest(state_of(stopped)) == [batches[-1:] for batches in unbroken]


@pytest.mark.parametrize("layout", ["blocks", "rows"])
@pytest.mark.slow
def test_every_row_is_seen_once_through_three_changes_of_ranks_workers_and_batch(dataset, layout):
    state, runs = None, []
    for ranks, workers, batch, steps in [(4, 0, 16, 3), (3, 2, 10, 5), (1, 3, 50, 4), (5, 0, 7, None)]:
        job = loaders(dataset(layout=layout), ranks, state, batch_size=batch, num_workers=workers)
        runs.append(run(job, steps))
        state = state_of(job)
        assert len(json.dumps(state)) < 1000
    assert_once(1000, *runs)
    assert (state["epoch"], state["step"]) == (1, 0)
    assert_once(1000, run(loaders(dataset(layout=layout), 2, state, batch_size=64)))


def test_counted_epochs_carry_their_pass_over_a_change_of_ranks(dataset):
    before = loaders(dataset(), 4, batch_size=10, steps_per_epoch=10)
    first = run(before, 5)
    after = loaders(dataset(), 2, state_of(before), batch_size=10, steps_per_epoch=20)
    rest = run(after)
    assert len(rest[0]) == 10
    assert_once(1000, first, rest, run(after), run(after, 10))


def test_a_resample_resumed_on_other_ranks_gives_the_rest_of_its_draws(dataset):
    unbroken, stopped = (loaders(dataset(), 4, global_batch_size=40, resample=True) for _ in range(2))
    first = run(stopped, 9)
    assert seen(first, run(loaders(dataset(), 2, state_of(stopped), global_batch_size=40, resample=True))) == seen(
        run(unbroken)
    )


@pytest.mark.slow
def test_a_resume_reads_nothing_that_it_has_finished_with(dataset, web):
    stopped = loaders(dataset(4000), 1, batch_size=40)
    run(stopped, 95)
    server = web(dataset(4000))
    run(loaders(server.url, 1, state_of(stopped), batch_size=40))
    assert len(server.shard_requests()) <= 12


def test_a_peek_after_a_resume_loses_and_repeats_nothing(dataset):
    stopped = loaders(dataset(), 1, batch_size=64)
    first = run(stopped, 3)
    resumed = loaders(dataset(), 1, state_of(stopped), batch_size=64)
    run(resumed, 1)
    assert_once(1000, first, run(resumed))


@pytest.mark.parametrize("inner_steps", [1, None])
def test_another_iteration_inside_the_loop_does_not_move_its_state_or_epoch(dataset, inner_steps):
    plain, disturbed = Loader(dataset(), 100), Loader(dataset(), 100)
    for step, _ in enumerate(zip(plain, disturbed, strict=True)):
        assert disturbed.state_dict() == plain.state_dict()
        if step == 3:
            list(islice(disturbed, inner_steps))
    assert disturbed.epoch == 1


def test_loading_a_state_inside_the_loop_stops_it_and_going_back_before_a_state_warns(dataset):
    loader = Loader(dataset(), 100)
    loader.set_epoch(2)
    batches = iter(loader)
    next(batches)
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(Error, match="Leave the loop"):
        next(batches)
    assert loader.steps_left == 9
    loader.set_epoch(0)
    with pytest.warns(UserWarning, match=r"range\(loader.epoch"):
        next(iter(loader))


def test_a_state_brings_its_seed(dataset):
    stopped = loaders(dataset(), 1, batch_size=64, seed=5)
    assert_once(1000, run(stopped, 3), run(loaders(dataset(), 1, state_of(stopped), batch_size=64)))


def test_random_augmentation_survives_a_resume(dataset):
    whole, stopped, resumed = (Loader(dataset(), 64, transform=lambda batch, rng: rng.random()) for _ in range(3))
    first = list(islice(stopped, 5))
    resumed.load_state_dict(stopped.state_dict())
    assert first + list(resumed) == list(whole)


def test_a_state_survives_torch_save_and_distributed_checkpoint(dataset, tmp_path):
    stopped = loaders(dataset(), 5, batch_size=8)
    run(stopped, 4)
    torch.save(state_of(stopped), tmp_path / "state.pt")
    assert torch.load(tmp_path / "state.pt", weights_only=True) == state_of(stopped)
    fresh = loaders(dataset(), 5, batch_size=8)[0]
    with warnings.catch_warnings(action="ignore"):
        dcp.save({"loader": stopped[0]}, checkpoint_id=tmp_path / "dcp")
        dcp.load({"loader": fresh}, checkpoint_id=tmp_path / "dcp")
    assert fresh.state_dict() == state_of(stopped)


@pytest.mark.parametrize(
    "mode",
    [{}, {"pad_last": True}, {"resample": True}, pytest.param({"num_workers": 2}, marks=pytest.mark.slow)],
    ids=str,
)
def test_canonical_ranks_give_the_same_global_steps_on_any_ranks_that_divide_them(dataset, mode):
    def global_steps(*legs):
        state, steps = None, []
        for ranks, count in legs:
            job = loaders(dataset(), ranks, state, global_batch_size=48, canonical_ranks=4, **mode)
            steps += [[row for batch in step for row in batch] for step in zip(*run(job, count), strict=True)]
            state = state_of(job)
        return steps

    assert global_steps((4, None)) == global_steps((1, None)) == global_steps((2, 6), (4, 3), (1, None))
    with pytest.raises(Error, match="divides it"):
        global_steps((3, None))


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        (numbered(900), "had 1,000 rows.*this has 900"),
        (numbered(1000).drop(columns="half"), "had 4 columns, and this has 3"),
        (numbered(1000).rename(columns={"half": "part"}), "other names or types"),
        (numbered(1000, first=1), "as many rows, but other values"),
    ],
)
def test_a_state_from_other_data_is_refused_with_the_difference(dataset, tmp_path, other, difference):
    loader = Loader(csv2wds.convert(other, tmp_path, block_rows=37, shard_rows=300), 8)
    with pytest.raises(Error, match=difference):
        loader.load_state_dict(Loader(dataset(), 8).state_dict())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: {}, "not a Loader's state"),
        (lambda state: state | {"plan_version": 2}, "Upgrade"),
        (lambda state: state | {"sources": state["sources"][:-9]}, "damaged"),
        (lambda state: state | {"sources": state["sources"].replace('"left":[', '"left":[9')}, "damaged"),
        (lambda state: state | {"epoch": "one"}, "damaged"),
        (lambda state: state | {"shuffle": False}, "shuffle=False"),
    ],
)
def test_a_damaged_state_is_refused(dataset, damage, message):
    loader = Loader(dataset(), 8)
    next(iter(loader))
    with pytest.raises(Error, match=message):
        loader.load_state_dict(damage(loader.state_dict()))


def test_an_append_reaches_neither_a_running_loader_nor_the_epoch_of_an_older_state(tmp_path):
    csv2wds.convert(numbered(500), tmp_path, block_rows=37)
    running = loaders(tmp_path, 2, batch_size=16)
    first = run(running, 5)
    state = state_of(running)
    csv2wds.convert(numbered(200, first=500), tmp_path, append=True)
    assert_once(500, run(running))
    resumed = loaders(tmp_path, 3, state, batch_size=16)
    middle = run(resumed, 2)
    resumed = loaders(tmp_path, 2, state_of(resumed), batch_size=16)
    assert_once(500, first, middle, run(resumed))
    assert_once(700, run(resumed))
