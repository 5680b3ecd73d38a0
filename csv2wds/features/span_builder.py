"""Batches of windows and of groups. Their rows are encoded once, as any others, and only a batch repeats them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from csv2wds import arrays
from csv2wds.arrays import Ints, edges_of, ranges
from csv2wds.errors import UsageError
from csv2wds.features.batch_builder import OFFSETS, TABLE_OUTPUTS, BatchBuilder
from csv2wds.features.entries import Entry, WindowPart
from csv2wds.features.sample_arrays import SampleArrays
from csv2wds.kernels.lists import take_lists
from csv2wds.kernels.samples import Array
from csv2wds.kernels.views import window_taker
from csv2wds.ragged import Ragged

# Takes rows of what is not dense, and puts the given dense arrays with them.
TakeOthers = Callable[[Ints, list[Array]], SampleArrays]
# Takes samples by the first row and the number of rows of each.
Gather = Callable[[Ints, Ints], SampleArrays]


class SpanBuilder(BatchBuilder, ABC):
    """Each sample has several rows, and `SampleArrays.offsets` says which."""

    @abstractmethod
    def gatherer(self, dense: list[Array], others: TakeOthers | None) -> Gather:
        """Return the function that copies samples out of a buffer of rows."""


class GroupBuilder(SpanBuilder):
    """A batch has flat rows, and the offsets of its groups."""

    def gatherer(self, dense: list[Array], others: TakeOthers | None) -> Gather:
        def gather(starts: Ints, sizes: Ints) -> SampleArrays:
            rows = ranges(starts, sizes)
            copies = [array.take(rows, 0) for array in dense]
            return (others(rows, copies) if others else SampleArrays(copies, None))._replace(offsets=edges_of(sizes))

        return gather

    def formatter(self) -> Callable[[SampleArrays], Any]:
        format_rows, wrap = self._entry_formatter(), self._wrapper()

        def format_batch(samples: SampleArrays) -> Any:
            batch, offsets = format_rows(samples), samples.offsets
            assert offsets is not None
            if self._output not in TABLE_OUTPUTS:
                return batch | {OFFSETS: wrap(offsets)}
            # A table has no room for a shorter column, so each row gets the offset of its group.
            return self._to_table(batch | {OFFSETS: wrap(np.repeat(offsets[:-1], np.diff(offsets)))})

        return format_batch


class WindowBuilder(SpanBuilder):
    """Each entry of a batch gets an axis for the `length` rows of a window, or for those that `parts` gives it."""

    def __init__(
        self,
        entries: Mapping[str, Entry],
        schema: pa.Schema,
        output: str,
        length: int,
        parts: Mapping[str, WindowPart],
        **options: Any,
    ) -> None:
        super().__init__(entries, schema, output, **options)
        self._length = length
        self._parts = {name: _within(name, parts.get(name, slice(None)), length) for name in entries}
        self._one_row = {name for name, part in parts.items() if isinstance(part, int)}

    def gatherer(self, dense: list[Array], others: TakeOthers | None) -> Gather:
        length, steps = self._length, np.arange(self._length)
        parts = [self._parts[name] for name in self._matrices] + [slice(None)] * len(self._vectors)
        takers = [window_taker(array, length, part) for array, part in zip(dense, parts, strict=False)]
        takers += [array.take for array in dense[len(takers) :]]  # The metadata of a window is that of its first row.

        def gather(starts: Ints, _: Ints) -> SampleArrays:
            copies = [take(starts) for take in takers]
            offsets = np.arange(0, len(starts) * length + 1, length)
            if not others:
                return SampleArrays(copies, None, offsets=offsets)
            return others((starts[:, None] + steps).ravel(), copies)._replace(offsets=offsets)

        return gather

    def formatter(self) -> Callable[[SampleArrays], Any]:
        format_rows, matrices, length = self._entry_formatter(), len(self.specs), self._length
        steps = {name: np.arange(length)[part] for name, part in self._parts.items()}
        # Matrices were cut as they were gathered.
        lists_to_cut = [
            (steps[name], specs) for name, (_, specs) in self._of_lists.items() if len(steps[name]) < length
        ]
        text_to_cut = [name for name in self._in_table if len(steps[name]) < length]
        with_axis = [(name, len(rows)) for name, rows in steps.items() if name not in self._one_row]

        def format_batch(samples: SampleArrays) -> Any:
            assert samples.offsets is not None
            starts, ragged = samples.offsets[:-1, None], list(samples.ragged)
            for rows, specs in lists_to_cut:
                ragged[specs] = [take_lists(each, (starts + rows).ravel()) for each in ragged[specs]]
            flat = [array.reshape(-1, array.shape[2]) for array in samples.dense[:matrices]]
            batch = format_rows(samples._replace(dense=flat + samples.dense[matrices:], ragged=ragged))
            for name in text_to_cut:
                batch[name] = _take(batch[name], (starts + steps[name]).ravel())
            for name, size in with_axis:
                batch[name] = _in_windows(batch[name], size)
            return self._to_table(batch) if self._output in TABLE_OUTPUTS else batch

        return format_batch


def _within(name: str, part: WindowPart, length: int) -> slice:
    """Check a part against the length of the windows. Python would cut a slice short in silence."""
    ends = [part] if isinstance(part, int) else [end for end in (part.start, part.stop) if end is not None]
    rows = slice(part, part + 1 or None) if isinstance(part, int) else part
    if any(abs(end) > length for end in ends) or not range(length)[rows]:
        raise UsageError(
            f"columns[{name!r}]: rows={part!r} does not lie within a window of {length:,} rows. Make the windows as "
            "long as all their parts together."
        )
    return rows


def _take(values: Any, rows: Ints) -> Any:
    return [values[row] for row in rows.tolist()] if isinstance(values, list) else values.take(arrays.from_numpy(rows))


def _in_windows(values: Any, size: int) -> Any:
    """Divide the rows of an entry into windows. A `Ragged` has no room for an axis, and keeps a list for each row."""
    if isinstance(values, list):
        return [values[start:stop] for start, stop in pairwise(range(0, len(values) + 1, size))]
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return pa.FixedSizeListArray.from_arrays(arrays.whole(values), size)
    return values if isinstance(values, Ragged) else values.reshape(-1, size, *values.shape[1:])
