"""The batch stage: copies each step's samples out of the shuffle buffers."""

from collections.abc import Iterator, Sequence

import numpy as np

from csv2wds.features.batch_builder import REPEAT, BatchBuilder
from csv2wds.features.sample_arrays import SampleArrays
from csv2wds.loader.shuffle import BufferSlice
from csv2wds.plan.lanes import BatchCounts


def cut_batches(
    slices: Iterator[BufferSlice], counts: Iterator[BatchCounts], builder: BatchBuilder
) -> Iterator[SampleArrays | None]:
    """Yield one lane's samples for each step, or None at a step for which this source of a mix has none."""
    empty = BufferSlice([], None, 0, 0)
    dense, table, at, end = empty

    def copy(start: int, stop: int) -> SampleArrays:
        """A batch shares no memory with the buffer, which will be overwritten."""
        copies = [array[start:stop].copy() for array in dense]
        return table.take(slice(start, stop), copies) if table else SampleArrays(copies, None)

    for count, new, size in counts:
        if not count:
            yield None
            continue
        if at + count <= end:
            batch = copy(at, at + count)
            at += count
        else:
            parts, needed = [], count
            while needed:
                if at == end:
                    dense, table, at, end = empty  # Free this buffer before the one after the next is begun.
                    dense, table, at, end = next(slices)
                stop = min(end, at + needed)
                parts.append(copy(at, stop))
                at, needed = stop, needed - (stop - at)
            batch = SampleArrays.concatenate(parts)
            del parts
        if new < size:
            batch = batch.take(np.arange(size) % count)
            if REPEAT in builder.metadata:
                marks = builder.metadata_array(batch.dense, REPEAT)  # Groups have one for each row.
                marks[new if batch.offsets is None or len(marks) == size else batch.offsets[new] :] = True
        yield batch
        del batch  # With long text, holding one more batch can cost a hundred megabytes.


def join_lanes(lanes: Sequence[Iterator[SampleArrays | None]]) -> Iterator[SampleArrays]:
    """Concatenate what several lanes give for each step."""
    if len(lanes) == 1:
        return filter(None, lanes[0])
    return (SampleArrays.concatenate(list(filter(None, parts))) for parts in zip(*lanes, strict=True))
