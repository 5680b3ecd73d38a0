"""`transformers.Trainer`, with a `Loader` for any of its datasets."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
import transformers.trainer as trainer_module
from numpy.typing import NDArray
from transformers import EvalPrediction
from transformers.trainer_pt_utils import find_batch_size
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, EvalLoopOutput, get_last_checkpoint

from csv2wds.errors import Error, UsageError, warn
from csv2wds.integrations.accelerate import PreparedLoader
from csv2wds.loader.adapter import state_of
from csv2wds.loader.loader import Loader
from csv2wds.loader.options import LoaderOptions
from csv2wds.loader.select import EpochPlan
from csv2wds.ragged import Ragged

__all__ = ["Trainer"]

_STATE_FILE = "loader_state.json"
_IGNORED_LABEL = -100


class Trainer(transformers.Trainer):
    """A `transformers.Trainer` that takes a `Loader` for training, and in `evaluate` and `predict`.

    The loader batches, shuffles and shards, so the trainer's own batch sizes and `data_collator` do not apply to it.
    Each checkpoint holds the loader's position, and resumes on any number of ranks.

    Args:
        train_dataset: A `Loader` whose batches, after its `transform`, are dicts of the model's inputs.
        eval_dataset: Such a `Loader`, or a dict of them. Every row is scored once.
        **others: As for `transformers.Trainer`. Datasets of other kinds are also treated as they are there.

    Example:
        >>> from csv2wds.integrations.transformers import Trainer
        >>> def tokenize(batch):
        ...     return {**tokenizer(batch["review"], padding=True, return_tensors="pt"), "labels": batch["stars"]}
        >>> train = csv2wds.Loader("reviews", 32, transform=tokenize)  # doctest: +SKIP
        >>> Trainer(model, args, train_dataset=train).train()  # doctest: +SKIP
    """

    _loader: PreparedLoader | None = None  # that is being trained on
    _checkpoint: Path | None = None  # that training resumes from
    _last_update: tuple[int, dict[str, Any]] | None = None  # a global step, and the loader's state just after it

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        found = resume_from_checkpoint
        if found is True:
            found = get_last_checkpoint(self.args.output_dir)  # type: ignore[no-untyped-call]
        self._checkpoint = Path(found) if found and not self.args.ignore_data_skip else None
        self._loader = self._last_update = None
        skip = partial(_skip_unless_loader, vars(trainer_module)["skip_first_batches"])
        with _replaced(trainer_module, "skip_first_batches", skip):  # Only the latest versions have a method for it.
            return super().train(found or resume_from_checkpoint, *args, **kwargs)

    def get_train_dataloader(self) -> Any:
        if not isinstance(source := self.train_dataset, Loader):
            return super().get_train_dataloader()
        if self.args.auto_find_batch_size:
            raise UsageError("auto_find_batch_size cannot change a Loader's batch_size. Leave it out.")
        return self._independent_copy(source, state_of(source).options)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        source: Any = self.eval_dataset if eval_dataset is None or isinstance(eval_dataset, str) else eval_dataset
        if isinstance(eval_dataset, str) and source is not None:
            source = source[eval_dataset]
        return self._for_scoring(source) if isinstance(source, Loader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, Loader):
            return self._for_scoring(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def num_examples(self, dataloader: Any) -> int:
        if not isinstance(dataloader, Loader):
            return super().num_examples(dataloader)
        state, rows = state_of(dataloader), len(dataloader) * _rows_in_step(dataloader)
        return min(rows, state.schedule().sources[0].total) if state.options.epoch_is_pass else rows

    def get_total_train_batch_size(self, args: transformers.TrainingArguments) -> int:
        if not isinstance(self.train_dataset, Loader):
            return super().get_total_train_batch_size(args)
        return _rows_in_step(self.train_dataset) * args.gradient_accumulation_steps

    def set_initial_training_values(self, args: transformers.TrainingArguments, dataloader: Any) -> Any:
        """Move the last step on resuming: after a change of ranks, `global_step` no longer says how much is done."""
        epochs, updates, *others, max_steps = super().set_initial_training_values(args, dataloader)
        if isinstance(dataloader, PreparedLoader):
            self._loader = dataloader
            if self._checkpoint:
                global_step = _restore(dataloader, self._checkpoint)
                left = math.ceil(dataloader.steps_left / args.gradient_accumulation_steps)
                surplus = global_step - ((dataloader.epoch + 1) * updates - left)
                if args.max_steps > 0:
                    epochs = math.ceil((max_steps - surplus) / updates)
                else:
                    max_steps += surplus
        return epochs, updates, *others, max_steps

    def _init_training_state(self, *args: Any, **kwargs: Any) -> tuple[int, int]:
        counted = super()._init_training_state(*args, **kwargs)
        if self._loader is None or self._checkpoint is None:
            return counted
        done = len(self._loader) - self._loader.steps_left
        return self._loader.epoch, done - done % self.args.gradient_accumulation_steps

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        # enable_jit_checkpoint saves between fetching an update's batches and applying them.
        if self._loader is not None and self.args.enable_jit_checkpoint:
            self._last_update = self.state.global_step, self._loader.state_dict()
        return super().get_batch_samples(*args, **kwargs)

    def _prepare_input(self, data: Any) -> Any:
        prepare = super()._prepare_input  # It cannot rebuild a named tuple.
        return Ragged(*map(prepare, data)) if isinstance(data, Ragged) else prepare(data)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self._loader is not None and self.args.should_save:
            step = self.state.global_step
            state = (
                self._last_update[1]
                if self._last_update and self._last_update[0] == step
                else self._loader.state_dict()
            )
            folder = Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{step}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _STATE_FILE).write_text(json.dumps({"global_step": step, "loader": state}))
        super()._save_checkpoint(model, trial)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> EvalLoopOutput:
        if not isinstance(dataloader, PreparedLoader):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        evaluation = _Evaluation(self, state_of(dataloader).next_plan())
        with (
            _replaced(self, "prediction_step", evaluation.prediction_step),
            _replaced(self, "compute_metrics", self.compute_metrics and evaluation.compute_metrics),
            _replaced(self, "gather_function", self.accelerator.gather_for_metrics),
            _replaced(self.args, "average_tokens_across_devices", False),  # Each loss is then its batch's mean.
        ):
            output = super().evaluation_loop(dataloader, *args, **kwargs)  # type: ignore[arg-type]
        metrics = dict(output.metrics or {})
        if evaluation.loss is not None:
            metrics[f"{kwargs.get('metric_key_prefix', 'eval')}_loss"] = evaluation.loss
        predictions, labels = evaluation.in_order((output.predictions, output.label_ids))
        return EvalLoopOutput(predictions, labels, metrics, evaluation.rows)

    def _for_scoring(self, source: Loader) -> Loader:
        """Return a copy that gives every row once and in order. It never pads, since repeats would bias the loss."""
        options = state_of(source).options
        batching = replace(options.batching, drop_last=False, pad_last=False)
        shuffle = options.shuffle and not options.epoch_is_pass
        return self._independent_copy(
            source, replace(options, batching=batching, shuffle=shuffle, canonical_ranks=None)
        )

    def _independent_copy(self, source: Loader, options: LoaderOptions) -> Loader:
        """Return a copy with its own position, so that each run starts at epoch 0, and scoring moves no other."""
        collator = self.data_collator
        pads = type(collator) is transformers.DataCollatorWithPadding  # The default where there is a tokenizer.
        if collator is not transformers.default_data_collator and not pads:
            warn("data_collator is not applied to a Loader's batches. Call it in the Loader's transform.")
        loader = PreparedLoader(source, self.accelerator, options)
        self._set_signature_columns_if_needed()
        return loader.map(partial(_model_inputs, self._signature_columns if self.args.remove_unused_columns else None))


class _Evaluation:
    """Stands in for a trainer's `prediction_step` and `compute_metrics` during one evaluation.

    The trainer's own loop weighs a short batch like a full one, and interleaves the rows of the ranks.
    """

    def __init__(self, trainer: Trainer, plan: EpochPlan) -> None:
        self._trainer, self._plan = trainer, plan
        self._predict, self._compute = trainer.prediction_step, trainer.compute_metrics
        # For each step, over all ranks: each row's lane, and its batch's loss.
        self._lanes: list[NDArray[np.int64]] = []
        self._losses: list[torch.Tensor] = []
        self._loss_sum = self._label_count = 0.0

    @property
    def rows(self) -> int:
        return sum(map(len, self._lanes))

    @property
    def loss(self) -> float | None:
        """The mean over all labels, which does not depend on how the rows were batched."""
        return self._loss_sum / self._label_count if self._label_count else None

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> tuple[None, Any, Any]:
        gather, device = self._trainer.accelerator.gather_for_metrics, self._trainer.args.device
        by_row = [value.offsets[1:] if isinstance(value, Ragged) else value for value in inputs.values()]
        rows = find_batch_size(by_row)  # type: ignore[no-untyped-call]
        labels = self._labels_in(inputs) if inputs.get("labels") is not None else rows
        loss, logits, targets = self._predict(model, inputs, *args, **kwargs)
        workers = self._plan.schedule.settings.workers
        lane = self._plan.rank_info.rank * workers + self._plan.worker_of(len(self._lanes))
        # Everything is sent by the row, so that the gather drops what belongs to a repeated one.
        lanes, counts, sizes = gather(torch.tensor([lane, labels, rows], device=device).repeat(rows, 1)).cpu().T
        self._lanes.append(lanes.numpy())
        if loss is not None:
            losses = gather(loss.float().repeat(rows)).cpu()
            weights = counts.double() / sizes
            self._losses.append(losses)
            self._loss_sum += float((losses * weights)[counts > 0].sum())  # With no label, a batch's loss is NaN.
            self._label_count += float(weights.sum())
        return None, logits, targets  # The loop would count a loss as that of a full batch.

    def compute_metrics(self, found: EvalPrediction, **kwargs: Any) -> Any:
        assert self._compute is not None
        args = self._trainer.args
        losses: Any = None
        if "loss" in args.include_for_metrics and self._losses:
            losses = self._losses[-1] if args.batch_eval_metrics else torch.cat(self._losses).numpy()
        parts = (found.predictions, found.label_ids, found.inputs, losses)
        compute: Callable[..., Any] = self._compute
        return compute(EvalPrediction(*(parts if args.batch_eval_metrics else self.in_order(parts))), **kwargs)

    def in_order(self, value: Any) -> Any:
        """Sort arrays that hold all rows by lane. Without shuffling, that is the dataset's order."""
        if not self._trainer.args.eval_do_concat_batches:
            return value
        if isinstance(value, Mapping):
            return {key: self.in_order(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self.in_order, value))
        return value[self._order] if isinstance(value, np.ndarray) and len(value) == self.rows else value

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return np.argsort(np.concatenate(self._lanes), kind="stable")

    def _labels_in(self, inputs: Any) -> int:
        labels = inputs.get("shift_labels")
        if labels is None:
            shifts = self._trainer._loss_shifts_labels and inputs["labels"].ndim > 1
            labels = inputs["labels"][..., 1:] if shifts else inputs["labels"]
        return int(labels.ne(_IGNORED_LABEL).sum()) if isinstance(labels, torch.Tensor) else len(labels)


def _skip_unless_loader(skip_first_batches: Callable[..., Any], dataloader: Any, *args: Any, **kwargs: Any) -> Any:
    """A `Loader` has loaded its state, and has nothing to skip."""
    return dataloader if isinstance(dataloader, Loader) else skip_first_batches(dataloader, *args, **kwargs)


def _model_inputs(names: list[str] | None, batch: Any) -> dict[str, Any]:
    """Rename and drop a batch's entries as the trainer does for other datasets."""
    if not isinstance(batch, Mapping):
        raise UsageError(
            f"The Loader's transform must return the model's inputs as a dict, not {type(batch).__name__}."
        )
    renamed = {"labels" if name in ("label", "label_ids") else name: value for name, value in batch.items()}
    if "labels" in batch:
        renamed["labels"] = batch["labels"]
    return {name: value for name, value in renamed.items() if names is None or name in names}


def _restore(loader: Loader, checkpoint: Path) -> int:
    """Load the loader's state, and return the global step that it was saved at."""
    try:
        saved = json.loads((checkpoint / _STATE_FILE).read_text())
        state, global_step = saved["loader"], int(saved["global_step"])
    except (OSError, ValueError, KeyError, TypeError):
        raise Error(
            f"{checkpoint} has no readable {_STATE_FILE}, so it is not known which rows were seen. Use another "
            "checkpoint, or set ignore_data_skip=True to start its epoch again."
        ) from None
    loader.load_state_dict(state)
    return global_step


def _rows_in_step(loader: Loader) -> int:
    settings = state_of(loader).schedule().settings
    return settings.ranks * settings.batch_size


@contextmanager
def _replaced(owner: object, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for the length of a `with` block."""
    before = {key: item for key, item in vars(owner).items() if key == name}
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name)
        vars(owner).update(before)
