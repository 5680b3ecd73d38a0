"""Stand-ins for a DataLoader's `sampler` and `batch_sampler`, through which trainers read sizes and set the epoch."""

from typing import NoReturn

from torch.utils.data import SequentialSampler

from csv2wds.errors import Error
from csv2wds.loader.state import LoaderState


def _refuse_iteration() -> NoReturn:
    raise Error(
        "A csv2wds.Loader reads whole blocks, so it has no indices to build a DataLoader from. Iterate the Loader "
        "itself. To skip the batches that were seen, call its load_state_dict."
    )


class Sampler(SequentialSampler):
    """With any other base class, Lightning's `overfit_batches` would try to rebuild the loader as a DataLoader."""

    def __init__(self, state: LoaderState) -> None:
        self._state = state

    def set_epoch(self, epoch: int) -> None:
        self._state.set_epoch(epoch)

    def __len__(self) -> int:
        """Return the most samples that a rank gets in an epoch, as a `DistributedSampler` does."""
        options, schedule = self._state.options, self._state.schedule()
        ranks = options.find_rank().world_size
        full_batches = schedule.steps * options.batching.per_rank(ranks)
        if options.epoch_is_pass and options.batching.tail == "share":
            return -(-schedule.sources[0].total // ranks)
        return full_batches

    def __iter__(self) -> NoReturn:
        _refuse_iteration()


class BatchSampler:
    def __init__(self, state: LoaderState) -> None:
        self._state, self.sampler, self.drop_last = state, Sampler(state), state.options.batching.drop_last

    @property
    def batch_size(self) -> int:
        options = self._state.options  # Only a global batch size needs the ranks, which may not be known yet.
        return options.batching.batch_size or options.batching.per_rank(options.find_rank().world_size)

    def __len__(self) -> int:
        return self._state.schedule().steps

    def __iter__(self) -> NoReturn:
        _refuse_iteration()
