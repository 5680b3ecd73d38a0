"""What `accelerator.prepare` does for a DataLoader, without sharding the rows a second time."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator  # type: ignore[import-untyped]
from accelerate.utils import gather_object, honor_type, recursively_apply  # type: ignore[import-untyped]

from csv2wds.errors import Error, UsageError, true_or_false
from csv2wds.loader.adapter import LoaderAdapter, state_of
from csv2wds.loader.loader import Loader
from csv2wds.loader.options import LoaderOptions
from csv2wds.plan.lanes import BatchCounts
from csv2wds.ragged import Ragged

__all__ = ["prepare"]

_MICRO_BATCH = "train_micro_batch_size_per_gpu"


def prepare(accelerator: Accelerator, loader: Loader, *, checkpoint: bool = True) -> Loader:
    """Tie a loader to an accelerator. Use this instead of `accelerator.prepare`, which leaves a `Loader` as it is.

    Under DeepSpeed, call it before `accelerator.prepare`: the first loader gives the micro-batch size that is "auto".

    Args:
        accelerator: The accelerator that trains on the batches.
        loader: The loader itself, not wrapped in a `DataLoader`.
        checkpoint: Whether `accelerator.save_state` and `load_state` include the loader's position.

    Returns:
        A copy of `loader` that shares its position, to iterate in its place. Its batches arrive on
        `accelerator.device`. While it is iterated, `accelerator.accumulate` also steps at the epoch's last batch, and
        `accelerator.gather_for_metrics` gives each row once.

    Example:
        >>> from csv2wds.integrations.accelerate import prepare
        >>> loader = prepare(accelerator, csv2wds.Loader("flights", 256))  # doctest: +SKIP
        >>> for batch in loader:  # doctest: +SKIP
        ...     hours = accelerator.gather_for_metrics(batch["hour"])
    """
    checkpoint = true_or_false("checkpoint", checkpoint or False)
    if not isinstance(loader, Loader):
        raise UsageError(
            f"prepare takes a csv2wds.Loader, not a {type(loader).__name__}. Do not wrap the Loader, and pass "
            "everything else to accelerator.prepare."
        )
    if isinstance(loader, PreparedLoader):
        return loader
    prepared = PreparedLoader(loader, accelerator)
    # Accelerate only looks for a batch size on a DataLoader.
    if (deepspeed := accelerator.deepspeed_plugin) and deepspeed.is_auto(_MICRO_BATCH):
        deepspeed.deepspeed_config[_MICRO_BATCH] = loader.batch_size
    if checkpoint:
        accelerator.register_for_checkpointing(prepared)
    return prepared


class PreparedLoader(LoaderAdapter):
    """A loader that tells Accelerate about its current batch. With `options`, it has a position of its own."""

    def __init__(self, loader: Loader, accelerator: Accelerator, options: LoaderOptions | None = None) -> None:
        _check_ranks(state_of(loader).options, accelerator)
        moves = accelerator.device_placement and accelerator.device.type != "cpu"
        super().__init__(loader, accelerator.device if moves else None, options)
        self._gradient_state = accelerator.gradient_state
        if not isinstance(accelerator.gather_for_metrics, _MetricsGather):
            accelerator.gather_for_metrics = _MetricsGather(accelerator, accelerator.gather_for_metrics)

    def __iter__(self) -> Iterator[Any]:
        plan, step = state_of(self).next_plan(), _CurrentBatch()
        # Repeats are known from the plan, because a transform may drop `__repeat__`. Resampling and mixes have none.
        counts = iter(()) if plan.options.resample or plan.schedule.settings.weights else plan.batch_counts()
        steps, batches = plan.steps, super().__iter__()
        assert isinstance(batches, Generator)
        self._gradient_state._add_dataloader(step)
        try:
            with closing(batches):
                for number, batch in enumerate(batches, 1):
                    step.counts, step.end_of_dataloader = next(counts, ()), number == steps
                    yield batch
        finally:
            self._gradient_state._remove_dataloader(step)


@dataclass(eq=False)
class _CurrentBatch:
    """Describes the current batch. In Accelerate's gradient state, it stands in for the active DataLoader."""

    counts: Sequence[BatchCounts] = ()
    end_of_dataloader: bool = False
    remainder = 0  # Accelerate can only trim the end of what it gathered, and our repeats end each rank's part.

    def without_repeats(self, rows: Any) -> Any:
        """Drop the repeats from a tensor, array or list that has an item for each row of the batch."""
        if all(new == size for _, new, size in self.counts):
            return rows
        keep = np.concatenate([np.arange(size) < new for _, new, size in self.counts])
        if len(rows) != len(keep):
            return rows if keep.any() else rows[:0]
        if isinstance(rows, list):
            return [row for row, kept in zip(rows, keep, strict=True) if kept]
        return rows[np.flatnonzero(keep)]


def _check_ranks(options: LoaderOptions, accelerator: Accelerator) -> None:
    replicas = accelerator.num_processes // getattr(accelerator.parallelism_config, "non_data_parallel_size", 1)
    if options.rank_info is None and (found := options.find_rank().world_size) != replicas:
        raise Error(
            f"The Loader shares the rows between {found} ranks, but Accelerate trains {replicas} data-parallel "
            "replica(s). With tensor or context parallelism, give the Loader mesh=accelerator.torch_device_mesh. "
            "On CPUs, pass cpu=True to the Accelerator, or use_cpu=True to TrainingArguments."
        )


@dataclass(frozen=True)
class _MetricsGather:
    """Replaces `gather_for_metrics`, which aborts the job if the ranks' last batches differ in size."""

    accelerator: Accelerator
    original: Callable[..., Any]

    def __call__(self, input_data: Any, use_gather_object: bool = False) -> Any:
        step = self.accelerator.gradient_state.active_dataloader
        if not isinstance(step, _CurrentBatch):
            return self.original(input_data, use_gather_object=use_gather_object)
        if isinstance(input_data, Mapping) and not _only_tensors(input_data):
            # Gathered as one object, a batch with text would give only its keys.
            return {name: self(value) for name, value in input_data.items()}
        if not isinstance(input_data, Ragged) and (use_gather_object or not _only_tensors(input_data)):
            by_row = isinstance(input_data, list | np.ndarray | torch.Tensor)
            return gather_object(step.without_repeats(input_data) if by_row else input_data)
        return self._tensors(input_data, step)

    def _tensors(self, data: Any, step: _CurrentBatch) -> Any:
        if isinstance(data, Ragged):
            values, offsets = (torch.as_tensor(each, device=self.accelerator.device) for each in data)
            lengths, rows = offsets.diff(), torch.arange(len(offsets) - 1, device=offsets.device)
            kept = torch.isin(rows, step.without_repeats(rows))
            ends = self._joined(lengths[kept]).cumsum(0)
            return Ragged(self._joined(values[kept.repeat_interleave(lengths)]), torch.cat([ends.new_zeros(1), ends]))
        if isinstance(data, list | tuple):
            return honor_type(data, (self._tensors(each, step) for each in data))
        if isinstance(data, Mapping):
            rebuild: Callable[..., Any] = type(data)
            return rebuild({name: self._tensors(each, step) for name, each in data.items()})
        return self._joined(step.without_repeats(data)) if data.ndim else self.accelerator.gather(data)

    def _joined(self, tensor: torch.Tensor) -> Any:
        """Concatenate the tensors of all ranks, which may differ in length."""
        if self.accelerator.num_processes == 1:
            return tensor
        lengths = self.accelerator.gather(torch.tensor([len(tensor)], device=tensor.device)).tolist()
        if (longest := max(lengths)) == min(lengths):
            return self.accelerator.gather(tensor) if longest else tensor
        padded = torch.cat([tensor, tensor.new_zeros(longest - len(tensor), *tensor.shape[1:])])
        parts = self.accelerator.gather(padded).split(longest)
        return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])


def _only_tensors(data: Any) -> bool:
    try:
        recursively_apply(lambda tensor: tensor, data, error_on_other_type=True)
    except TypeError:
        return False
    return True
