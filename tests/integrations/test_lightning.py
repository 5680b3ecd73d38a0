import sys
from collections import Counter
from functools import cache
from unittest.mock import Mock

import pytest

import csv2wds
from tests.integrations.epochs import BATCH, ROWS, VALIDATION_ROWS, after, assert_every_row_once, first, rows_of
from tests.support.processes import python, reports

pytest.importorskip("lightning")

from lightning import Callback
from lightning.fabric.utilities.data import _set_sampler_epoch
from lightning.pytorch.strategies import DeepSpeedStrategy, XLAStrategy

from csv2wds.integrations.lightning import ExactResume
from tests.integrations import lightning_job
from tests.integrations.lightning_job import Model, saving, trainer

MEAN_SQUARE = pytest.approx(sum(row**2 for row in range(VALIDATION_ROWS)) / VALIDATION_ROWS, rel=1e-6)
both_strategies = pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:::lightning.*", "error:.*(ExactResume|left early|which iteration)"),
]


@pytest.fixture(scope="module")
def fit(dataset):
    """Fits in this process, on one rank, where an epoch is 26 steps."""

    def run(*callbacks, checkpoint=None, validate=True, loader=(), **options):
        model = Model(dataset(ROWS), dataset(VALIDATION_ROWS) if validate else None, **dict(loader))
        trainer(*callbacks, **options, limit_val_batches=1.0 if validate else 0).fit(model, ckpt_path=checkpoint)
        return model

    return run


@pytest.fixture(scope="module")
def job(dataset, fit, tmp_path_factory):
    @cache
    def run(strategy):
        folder = tmp_path_factory.mktemp(strategy)
        alone = fit(saving(folder / "alone", every_n_train_steps=15))
        python(lightning_job.__file__, strategy, folder, dataset(ROWS), dataset(VALIDATION_ROWS), cwd=folder)
        return folder, alone

    return run


def part(name, folder):
    found = [report[name] for report in reports(folder)]
    assert len(found) == 2
    return found


@both_strategies
def test_two_ranks_see_every_row_once_in_a_new_order_each_epoch(job, strategy):
    ranks = part("steps", job(strategy)[0] / "whole")
    assert [len(steps) for steps in ranks] == [26, 26]
    assert_every_row_once(2, ranks)
    assert rows_of(0, ranks) != rows_of(1, ranks)


@both_strategies
def test_validation_is_exact_after_the_sanity_check(job, strategy):
    assert part("validations", job(strategy)[0] / "whole") == [[[0, MEAN_SQUARE], [1, MEAN_SQUARE]]] * 2


@both_strategies
def test_a_resume_within_an_epoch_needs_no_callback(job, strategy):
    whole, resumed = job(strategy)[0] / "whole", job(strategy)[0] / "resumed"
    assert part("steps", resumed) == after(5, part("steps", whole))
    assert part("weight", resumed) == part("weight", whole)
    assert part("validations", resumed) == part("validations", whole)


def test_workers_know_their_rank(job):
    assert_every_row_once(2, part("steps", job("ddp")[0] / "workers"))


def test_fabric_needs_only_to_move_the_batches(job):
    ranks = reports(job("ddp")[0])
    assert len(ranks) == 2
    assert_every_row_once(1, ranks)


def test_the_callback_resumes_on_more_ranks(job):
    folder, alone = job("ddp")
    assert_every_row_once(2, [alone.steps[:15]], part("steps", folder / "grown"))
    assert part("validations", folder / "grown")[0] == [[0, MEAN_SQUARE], [1, MEAN_SQUARE]]


def test_the_callback_resumes_on_fewer_ranks(job, fit):
    folder, _ = job("ddp")
    resumed = fit(ExactResume(), checkpoint=folder / "step=5.ckpt")
    assert_every_row_once(2, first(5, part("steps", folder / "whole")), [resumed.steps])
    assert resumed.validations == [[0, MEAN_SQUARE], [1, MEAN_SQUARE]]


def test_without_the_callback_a_resume_on_other_ranks_is_refused(job, fit):
    with pytest.raises(csv2wds.Error, match=r"after 5 of this epoch's 26 steps.* 16 to go.*ExactResume"):
        fit(checkpoint=job("ddp")[0] / "step=5.ckpt")


def test_a_wrong_resume_is_refused_for_users_who_never_import_the_integration(fit, dataset, tmp_path):
    fit(saving(tmp_path, every_n_train_steps=5), validate=False, max_epochs=1)
    script = """
import sys, csv2wds, torch, pytorch_lightning as pl
class Model(pl.LightningModule):
    strict_loading = False
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch): pass
    def configure_optimizers(self): return torch.optim.SGD(self.parameters())
try:
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, logger=False, enable_checkpointing=False)
    trainer.fit(Model(), csv2wds.Loader(sys.argv[1], 3), ckpt_path=sys.argv[2])
finally:
    print("imported:", "csv2wds.integrations.lightning" in sys.modules)
"""
    done = python("-c", script, dataset(ROWS), tmp_path / "step=5.ckpt", expect=1, cwd=tmp_path)
    assert "imported: False" in done.stdout
    assert "Lightning resumes after 5 of" in done.stderr


# When a checkpoint is written, its step, and the Trainer's options.
CHECKPOINTS = {
    "within an epoch": ({"every_n_train_steps": 13}, 13, {}),
    "after the last batch": ({"every_n_train_steps": 13}, 26, {}),
    "after validation within an epoch": ({"save_on_train_epoch_end": False}, 13, {"val_check_interval": 0.5}),
    "after the epoch's validation": ({"save_on_train_epoch_end": False}, 26, {}),
    "at the epoch's end": ({"save_on_train_epoch_end": True}, 26, {}),
    "at the end of an epoch with no validation": ({"save_on_train_epoch_end": True}, 26, {"validate": False}),
}
any_checkpoint = pytest.mark.parametrize(("when", "step", "options"), CHECKPOINTS.values(), ids=CHECKPOINTS)


@any_checkpoint
@pytest.mark.parametrize("loader", [{}, {"batch_size": 5, "steps_per_epoch": 26}], ids=["passes", "steps_per_epoch"])
def test_any_checkpoint_resumes_with_the_same_batches(fit, tmp_path, when, step, options, loader):
    whole = fit(saving(tmp_path, **when), loader=loader, **options)
    for callbacks in ([], [ExactResume()]):
        resumed = fit(*callbacks, checkpoint=tmp_path / f"step={step}.ckpt", loader=loader, **options)
        assert resumed.steps == whole.steps[step:]


@any_checkpoint
@pytest.mark.parametrize("batch_size", [5, 8, 20])
@pytest.mark.parametrize("max_steps", [-1, 1000])
def test_the_callback_resumes_any_checkpoint_with_any_batch(fit, tmp_path, when, step, options, batch_size, max_steps):
    before = fit(saving(tmp_path, **when), max_epochs=1, **options)
    checkpoint, loader = tmp_path / f"step={step}.ckpt", {"batch_size": batch_size}
    resumed = fit(ExactResume(), checkpoint=checkpoint, loader=loader, max_steps=max_steps, **options)
    assert_every_row_once(2, [before.steps[:step]], [resumed.steps])


@any_checkpoint
@pytest.mark.parametrize("batch_size", [5, 20])
def test_without_the_callback_another_batch_is_exact_or_refused(fit, tmp_path, when, step, options, batch_size):
    before = fit(saving(tmp_path, **when), max_epochs=1, **options)
    try:
        resumed = fit(checkpoint=tmp_path / f"step={step}.ckpt", loader={"batch_size": batch_size}, **options)
    except csv2wds.Error as error:
        assert "ExactResume" in str(error)
    else:
        assert_every_row_once(2, [before.steps[:step]], [resumed.steps])


def test_a_run_that_stopped_within_an_epoch_finishes_it_or_says_that_it_will_not(fit, tmp_path):
    stopped, checkpoint = fit(saving(tmp_path), max_steps=7), tmp_path / "step=7.ckpt"
    for max_steps in (-1, 1000):
        resumed = fit(ExactResume(), checkpoint=checkpoint, max_steps=max_steps)
        assert_every_row_once(2, [stopped.steps], [resumed.steps])
    with pytest.warns(UserWarning, match="rest of that pass is skipped.*ExactResume"):
        fit(checkpoint=checkpoint)
    with pytest.raises(csv2wds.Error, match="ExactResume"):
        fit(checkpoint=checkpoint, max_steps=1000)


def test_a_pass_over_several_epochs_survives_another_batch_between_them(fit, tmp_path):
    before = fit(saving(tmp_path), loader={"steps_per_epoch": 10}, max_epochs=1)
    later = {"checkpoint": tmp_path / "step=10.ckpt", "loader": {"batch_size": 13, "steps_per_epoch": 10}}
    resumed = fit(ExactResume(), **later)
    assert Counter(rows_of(0, [before.steps]) + rows_of(1, [resumed.steps])) == Counter(range(ROWS))
    with pytest.warns(UserWarning, match="rest of that pass is skipped.*ExactResume"):
        fit(**later)


def test_a_second_resume_is_exact_too(fit, tmp_path):
    whole = fit(saving(tmp_path / "first", every_n_train_steps=26))
    fit(ExactResume(), saving(tmp_path, every_n_train_steps=30), checkpoint=tmp_path / "first" / "step=26.ckpt")
    assert fit(ExactResume(), checkpoint=tmp_path / "step=30.ckpt").steps == whole.steps[30:]


@pytest.mark.parametrize("step", [5, 10])
def test_an_epoch_that_is_limited_on_purpose_stays_so(fit, tmp_path, step):
    whole = fit(saving(tmp_path, every_n_train_steps=5), limit_train_batches=10)
    for callbacks in ([], [ExactResume()]):
        resumed = fit(*callbacks, checkpoint=tmp_path / f"step={step}.ckpt", limit_train_batches=10)
        assert resumed.steps == whole.steps[step:]


def test_a_checkpoint_written_during_a_step_says_that_its_batch_is_lost(fit, tmp_path):
    class Save(Callback):
        def on_before_backward(self, trainer, *_):
            if trainer.global_step == 4:
                trainer.save_checkpoint(tmp_path / "failed.ckpt")

    whole = fit(Save())
    with pytest.warns(UserWarning, match="batch is skipped"):
        resumed = fit(ExactResume(), checkpoint=tmp_path / "failed.ckpt")
    assert (resumed.steps, len(resumed.validations)) == (whole.steps[5:], 2)
    with pytest.raises(csv2wds.Error, match="during a step"):
        fit(checkpoint=tmp_path / "failed.ckpt")


def test_without_the_callback_max_steps_gives_whole_epochs_or_an_error(fit, tmp_path):
    fit(saving(tmp_path / "validated"), max_epochs=1)
    resumed = fit(checkpoint=tmp_path / "validated" / "step=26.ckpt", max_steps=52, max_epochs=-1)
    assert sorted(row for _, rows in resumed.steps for row in rows) == list(range(ROWS))
    fit(saving(tmp_path), max_epochs=1, validate=False)
    with pytest.raises(csv2wds.Error, match="under max_steps"):
        fit(checkpoint=tmp_path / "step=26.ckpt", max_steps=52, validate=False)


def test_the_longest_of_several_loaders_sets_the_epoch(dataset, tmp_path):
    class Paired(Model):
        def train_dataloader(self):
            return [csv2wds.Loader(dataset(VALIDATION_ROWS), 20, columns=["id"]), super().train_dataloader()]

        def training_step(self, batch):
            return super().training_step(batch[1])

    before, resumed = Paired(dataset(ROWS)), Paired(dataset(ROWS), batch_size=20)
    trainer(saving(tmp_path, every_n_train_steps=15), max_epochs=1).fit(before)
    trainer(ExactResume()).fit(resumed, ckpt_path=tmp_path / "step=15.ckpt")
    assert_every_row_once(2, [before.steps[:15]], [resumed.steps])


def test_a_peek_the_sanity_check_and_limited_validations_get_no_warning_of_restarts(dataset):
    validation = csv2wds.Loader(dataset(ROWS), 8, columns=["id"])
    next(iter(validation))
    model = Model(dataset(ROWS))
    model.val_dataloader = lambda: validation
    trainer(limit_val_batches=3, val_check_interval=5, max_epochs=1).fit(model)
    assert len(model.validations) == 5


def test_a_checkpoint_just_after_a_peek_in_a_training_step_resumes_with_the_same_batches(fit, tmp_path):
    class Peek(Callback):
        def on_train_batch_end(self, trainer, *_):
            next(iter(trainer.train_dataloader))

    whole = fit(Peek(), saving(tmp_path, every_n_train_steps=15))
    assert whole.steps == fit().steps
    for step in (15, 30):
        assert fit(checkpoint=tmp_path / f"step={step}.ckpt").steps == whole.steps[step:]


def test_deepspeed_finds_the_batch_size(dataset):
    # The method is Lightning's own, and needs no DeepSpeed.
    fit_loop = Mock(**{"_data_source.dataloader.return_value": csv2wds.Loader(dataset(ROWS), 24)})
    assert DeepSpeedStrategy._auto_select_batch_size(Mock(**{"lightning_module.trainer.fit_loop": fit_loop})) == 24


def test_the_xla_strategy_can_wrap_a_loader_and_set_its_epoch(dataset, monkeypatch):
    class MpDeviceLoader:
        def __init__(self, loader, device):
            self._loader = loader

    monkeypatch.setitem(sys.modules, "torch_xla.distributed.parallel_loader", Mock(MpDeviceLoader=MpDeviceLoader))
    loader = csv2wds.Loader(dataset(ROWS), 24)
    wrapped = XLAStrategy.process_dataloader(Mock(), loader)
    _set_sampler_epoch(wrapped, 3)
    assert (len(wrapped.dataset), loader.epoch) == (ROWS, 3)


def test_overfit_batches_leaves_the_loader_as_it_is(fit):
    steps = fit(overfit_batches=2, loader={"shuffle": False}).steps
    assert rows_of(0, [steps]) == rows_of(1, [steps]) == list(range(2 * BATCH))
