import pytest
import torch
from torch.utils.data import DataLoader

import csv2wds
from tests.integrations.epochs import BATCH, ROWS, VALIDATION_ROWS, after, assert_every_row_once, first, rows_of
from tests.support.processes import reports, torchrun

pytest.importorskip("accelerate")

from accelerate import Accelerator, DataLoaderConfiguration, DeepSpeedPlugin

from csv2wds.integrations.accelerate import prepare
from tests.integrations import accelerate_job

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("accelerate")
    torchrun(2, accelerate_job.__file__, folder, dataset(ROWS), dataset(VALIDATION_ROWS))
    assert len(reports(folder)) == 2
    return folder


def part(folder, run, name):
    return [report[run][name] for report in reports(folder)]


def test_two_ranks_see_every_row_once_in_a_new_order_each_epoch(folder):
    ranks = part(folder, "whole", "steps")
    assert [len(steps) for steps in ranks] == [26, 26]
    assert_every_row_once(2, ranks)
    assert rows_of(0, ranks) != rows_of(1, ranks)


def test_accumulation_ends_with_the_epoch(folder):
    assert part(folder, "whole", "updates") == [[3, 6, 9, 12, 13, 16, 19, 22, 25, 26]] * 2


def test_load_state_resumes_within_an_epoch(folder):
    assert part(folder, "resumed", "steps") == after(6, part(folder, "whole", "steps"))
    assert part(folder, "resumed", "weight") == part(folder, "whole", "weight")


def test_load_state_resumes_on_fewer_ranks(folder, dataset):
    resumed = accelerate_job.train(dataset(ROWS), load=folder / "state")
    assert_every_row_once(2, first(6, part(folder, "whole", "steps")), [resumed["steps"]])


@pytest.mark.parametrize("batches", accelerate_job.SCORED)
def test_gather_for_metrics_gives_each_row_once(folder, batches):
    found, other = part(folder, "scored", batches)
    assert found == other
    assert sorted(found["ids"]) == list(range(VALIDATION_ROWS))
    assert found["pairs"] == [[row, -row] for row in found["ids"]]
    assert found["names"] == [f"row {row}" for row in found["ids"]]
    assert found["ranks"] == [0, 1]


def test_gather_for_metrics_still_serves_a_data_loader(folder):
    assert [report["stock"] for report in reports(folder)] == [list(range(11))] * 2


def test_batches_arrive_on_the_device(dataset, monkeypatch):
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "meta")
    accelerator, loader = Accelerator(), csv2wds.Loader(dataset(ROWS), BATCH)
    assert next(iter(prepare(accelerator, loader)))["id"].is_meta
    chained = loader.map(lambda batch: torch.tensor(batch["id"].tolist()))
    assert next(iter(prepare(accelerator, chained))).is_meta
    assert next(iter(loader))["id"].is_cpu


def test_a_loop_within_a_loop_leaves_the_outer_one_active(dataset):
    accelerator = Accelerator(cpu=True)
    outer, inner = (prepare(accelerator, csv2wds.Loader(dataset(ROWS), 100)) for _ in range(2))
    ends = []
    for _ in outer:
        next(iter(inner))
        ends.append(accelerator.gradient_state.end_of_dataloader)
    assert ends == [False, False, True]
    assert not accelerator.gradient_state.in_dataloader


def test_a_loader_can_stay_out_of_checkpoints(dataset, tmp_path):
    accelerator = Accelerator(cpu=True)
    loader = prepare(accelerator, prepare(accelerator, csv2wds.Loader(dataset(ROWS), BATCH)))
    accelerator.save_state(tmp_path)
    later = prepare(accelerator, csv2wds.Loader(dataset(ROWS), BATCH), checkpoint=False)
    assert len(list(loader)) == len(list(later))
    accelerator.load_state(tmp_path)
    assert (loader.epoch, later.epoch) == (0, 1)


def test_ranks_that_accelerate_does_not_know_of_are_refused(dataset, monkeypatch):
    accelerator = Accelerator(cpu=True)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(csv2wds.Error, match="between 2 ranks, but Accelerate trains 1"):
        prepare(accelerator, csv2wds.Loader(dataset(ROWS), BATCH))


@pytest.mark.parametrize("dispatch", [True, False])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_in_a_data_loader_is_refused(dataset, dispatch, workers):
    accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=dispatch))
    wrapped = DataLoader(csv2wds.Loader(dataset(ROWS), BATCH), num_workers=workers)
    for batches in (wrapped, accelerator.prepare(wrapped)):
        with pytest.raises(csv2wds.Error, match=r"Iterate the Loader itself.*integrations\.accelerate\.prepare"):
            next(iter(batches))
    with pytest.raises(csv2wds.Error, match="not a DataLoader"):
        prepare(accelerator, wrapped)


@pytest.mark.parametrize(("configured", "expected"), [("auto", 24), (8, 8)])
def test_the_first_loader_gives_deepspeeds_automatic_micro_batch(dataset, monkeypatch, configured, expected):
    plugin = DeepSpeedPlugin({"train_micro_batch_size_per_gpu": configured, "zero_optimization": {"stage": 2}})
    monkeypatch.setattr(Accelerator, "deepspeed_plugin", plugin)  # To pass it in would need DeepSpeed itself.
    accelerator = Accelerator()
    for batch_size in (24, 64):
        prepare(accelerator, csv2wds.Loader(dataset(ROWS), batch_size))
    assert plugin.get_value("train_micro_batch_size_per_gpu") == expected
