"""`map_batches`: applies a function to every row of a dataset, on any number of ranks, and writes a new dataset."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack, closing
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from csv2wds import patterns
from csv2wds.arrays import take_rows
from csv2wds.conversion.destination_name import explain_if_named_like_a_file
from csv2wds.dataset.dataset import Dataset
from csv2wds.dataset.spans import Groups
from csv2wds.errors import Error, UsageError, format_names, text_list, true_or_false
from csv2wds.features.fitting import Columns
from csv2wds.features.sample_arrays import SampleArrays
from csv2wds.features.span_builder import WindowBuilder
from csv2wds.ingest.arrow_streams import is_arrow_stream, read_arrow_stream
from csv2wds.ingest.frames import frame_tables, is_frame
from csv2wds.ingest.options import CsvOptions
from csv2wds.loader.device import DeviceTransfer
from csv2wds.loader.feed import DatasetFeed, EpochResources
from csv2wds.loader.group import RankGroup
from csv2wds.loader.opening import OneSource, Path, open_feed
from csv2wds.loader.options import LoaderOptions
from csv2wds.loader.ranks import decoding_threads, detect_rank, given_rank
from csv2wds.loader.select import EpochPlan
from csv2wds.plan.batching import Batching
from csv2wds.ragged import Ragged
from csv2wds.shards.commit import Destination, checked_dest, claim, writable_store
from csv2wds.shards.manifest import SourceRecord
from csv2wds.shards.options import ShardOptions
from csv2wds.shards.packer import Naming, Written, write_shards
from csv2wds.threads import Pool

_DEFAULT_NAME = "prediction"


def map_batches(
    source: OneSource,
    dest: Path,
    function: Callable[[Any], Any],
    batch_size: int,
    *,
    columns: Columns = None,
    keep: str | Sequence[str] = (),
    types: Mapping[str, Any] | None = None,
    output: str = "torch",
    device: str | int | torch.device | None = None,
    stats_from: OneSource | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    overwrite: bool = False,
    layout: str | None = None,
    shard_size: int | str | None = None,
    shard_rows: int | None = None,
    block_rows: int | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Write `function(batch)` for every row of `source` to a new dataset: one row for each, in the same order.

    Under torchrun, call it on every rank. Each does its own rows, and `dest` is committed only if all succeed.
    For groups, too, the function returns a value for each row. For windows it returns one for each window, and `keep`
    copies the window's first row.

    Args:
        source: A dataset's URL, a `Dataset`, or CSV files.
        dest: The folder of the new dataset, or its prefix on `s3://`, `gs://` or `az://`.
        function: Gets each batch, with gradients off. It returns a dict of columns, a DataFrame, an Arrow table, or one
            array, which is named "prediction". A matrix `p` becomes the columns `p_0`, `p_1` and so on, unless `types`
            makes it a vector. A `Ragged`, or a list of lists, becomes a column of lists.
        batch_size: The most rows in a batch.
        columns: What a batch holds, as for `Loader`.
        keep: Input columns to copy to the output, exactly as they are stored.
        types: The types in which to store what `function` returns, by name or pattern: `{"embedding": "float32[384]"}`.
        output: The kind of batch, as for `Loader`.
        device: Where to move the tensors of a batch.
        stats_from: The dataset whose means, scales and vocabularies to use.
        rank: Pass `rank=0, world_size=1` to call this on one rank alone, which would otherwise wait for the others.
        world_size: See `rank`.
        overwrite: Replace a dataset that is already at `dest`.
        layout: "blocks" or "rows", as for `convert`.
        shard_size: The size of a shard, as for `convert`. Each rank's last shard may be smaller.
        shard_rows: The rows in a shard, as for `convert`.
        block_rows: The rows in a block, as for `convert`.
        storage_options: Keys, endpoint and timeouts for S3 and HTTP.

    Returns:
        The new dataset.

    Example:
        >>> import csv2wds
        >>> def to_km(batch):
        ...     return {"km": batch["distance"] * 1.609}
        >>> scored = csv2wds.map_batches("flights", "km", to_km, 4096, columns=["distance"], keep="flight")
        >>> scored.to_arrow().column_names
        ['flight', 'km']
    """
    dest, overwrite = checked_dest(dest), true_or_false("overwrite", overwrite or False)
    if not callable(function):
        raise UsageError(f"function must be a function of a batch, not {function!r}.")
    options = LoaderOptions(Batching(batch_size, None), output, shuffle=False)
    rank_info = given_rank(rank, world_size) or detect_rank()
    if rank_info.world_size > 1 and rank_info != detect_rank():
        raise UsageError("map_batches runs on all ranks of the job, or with rank=0, world_size=1 on this one alone.")
    wanted = CsvOptions(types=types).types or {}
    shards = ShardOptions.parse(layout, shard_size, shard_rows, block_rows)
    keep, transfer = text_list("keep", keep), DeviceTransfer(device, pin_memory=False)
    store = writable_store(dest, storage_options)
    with ExitStack() as stack:
        group = stack.enter_context(closing(RankGroup(rank_info, "no dataset was committed")))
        feed = open_feed(source, options, columns, stats_from, None, None, storage_options, keep=keep)
        if not isinstance(feed, DatasetFeed):
            raise UsageError("map_batches needs a dataset, and these shards have no manifest.")
        schedule = feed.schedule(options, rank_info.world_size, 1)
        data = feed.identity(0)
        ours = f"{data.rows:,} rows ({data.fingerprint[:8]}), batch {batch_size:,}"
        if (first := group.on_rank_zero(lambda: ours)) != ours:
            raise Error(
                f"Rank 0 has {first}, and rank {rank_info.rank} has {ours}. Pass the same on every rank. If the "
                "dataset is being appended to, open it with csv2wds.open_on_all_ranks."
            )
        claimed: list[Destination] = []

        def begin() -> Naming:
            claimed.append(stack.enter_context(claim(store, overwrite=overwrite)))
            claimed[0].shared = rank_info.world_size > 1
            claimed[0].clear()
            return claimed[0].naming

        naming = group.on_rank_zero(begin)
        if rank_info.world_size > 1:
            naming = naming.shared(rank_info.rank, rank_info.world_size)
        plan = EpochPlan(options, rank_info, schedule, schedule.begin(0))
        keep = feed.selections[0].view.rows.first.column_names(keep)
        of_lists = {name for name, kind in wanted.items() if kind.family == "list"}
        results = stack.enter_context(closing(_results(feed, plan, function, keep, of_lists, transfer)))
        first_result = next(results)
        wanted = patterns.by_column(wanted, first_result.column_names, "types")
        schema, tables = frame_tables(chain([first_result], results), "The function's result", types=wanted)
        with Pool(decoding_threads(1)) as pool:
            done = group.gather((schema, write_shards(tables, schema, store, shards, naming, pool)))
        group.on_rank_zero(lambda: _commit(claimed[0], feed, shards.layout, done))
    if rank_info.rank == 0:
        explain_if_named_like_a_file(dest, [dest], "dest")
    return Dataset(dest, storage_options)


def _commit(destination: Destination, feed: DatasetFeed, layout: str, done: list[tuple[pa.Schema, Written]]) -> None:
    schema, read = done[0][0], feed.selections[0].view
    for rank, (theirs, written) in enumerate(done):
        if written.shards and theirs != schema:
            raise Error(f"The function gave other columns or types on rank {rank} than on rank 0. Make them the same.")
    done_rows = len(read.rows) if isinstance(read, Groups) else len(read)
    record = SourceRecord(read.name, None, read.key, done_rows)
    destination.commit(schema, layout, [written for _, written in done], [record])


def _results(
    feed: DatasetFeed,
    plan: EpochPlan,
    function: Callable[[Any], Any],
    keep: list[str],
    of_lists: set[str],
    transfer: DeviceTransfer,
) -> Generator[pa.Table, None, None]:
    """Yield this rank's output. Without shuffling, each rank's rows are consecutive, and follow those of the last."""
    format_batch = feed.builder.formatter()

    def prepare(samples: SampleArrays) -> tuple[Any, list[int] | None, Any]:
        """Return the kept columns, the offsets of any groups, and the batch."""
        stored, offsets = samples.table, samples.offsets
        if offsets is not None and isinstance(feed.builder, WindowBuilder):
            return take_rows(stored, offsets[:-1]) if keep else None, None, format_batch(samples)
        return stored, None if offsets is None else offsets.tolist(), format_batch(samples)

    with closing(EpochResources()) as resources:
        # A transfer only touches tensors, so the kept columns can travel with the batch.
        batches = transfer.apply((0, prepare(each)) for each in feed.sample_arrays(plan, resources))
        for [(_, new, size)], (_, (stored, offsets, batch)) in zip(plan.batch_counts(), batches, strict=True):
            if offsets:
                new, size = offsets[new], offsets[size]
            with torch.no_grad():
                made = dict(_columns(function(batch), size, of_lists))
            if clashes := [name for name in keep if name in made]:
                raise Error(
                    f"The function returns {format_names(clashes)}, which keep= also names. Rename one of them."
                )
            yield pa.table({name: stored.column(name) for name in keep} | made).slice(0, new)


def _columns(result: Any, rows: int, of_lists: set[str]) -> Iterator[tuple[str, Any]]:
    """Yield the name and values of each column in what the function returned. `of_lists` are to stay whole."""
    if result is None or (isinstance(result, tuple) and not isinstance(result, Ragged)):
        raise Error(f"The function returned {'a tuple' if result else result}. Return one array, or a dict of columns.")
    if is_arrow_stream(result) and not hasattr(result, "iloc"):
        result = pa.concat_tables(read_arrow_stream(result, "The function's result"))
        result = dict(zip(result.schema.names, result.columns, strict=True))
    named = list(result.items()) if isinstance(result, Mapping) or is_frame(result) else [(_DEFAULT_NAME, result)]
    of_lists = set(patterns.expand(of_lists, [str(name) for name, _ in named], "types"))
    for name, values in named:
        if isinstance(values, Ragged):
            items, offsets = map(_to_numpy, values)
            values = pa.ListArray.from_arrays(offsets, items)
        values = _to_numpy(values)
        if name in of_lists and isinstance(values, np.ndarray) and values.ndim > 1 and values.size:
            values = pa.FixedSizeListArray.from_arrays(values.ravel(), values.size // len(values))
        shape: Any = values.shape if hasattr(values, "shape") else (len(values),) if isinstance(values, Sized) else ()
        if isinstance(values, str) or len(shape) not in (1, 2) or shape[0] != rows:
            raise Error(
                f"The function must return one value for each of the batch's {rows:,} rows, "
                f"but '{name}' has the shape {tuple(shape)}."
            )
        if len(shape) == 1 or shape[1] == 1:
            yield str(name), _array(name, values if len(shape) == 1 else values[:, 0])
        else:
            yield from ((f"{name}_{at}", _array(name, values[:, at])) for at in range(shape[1]))


def _to_numpy(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    return (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu().numpy()


def _array(name: str, values: Any) -> pa.ChunkedArray:
    """Return a copy, because the function may write its next result over this one, and Arrow shares what it can."""
    try:
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(np.asarray(values) if isinstance(values, np.ndarray) else values, from_pandas=True)
        chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
        return pa.chunked_array([pa.concat_arrays([chunk]) for chunk in chunks], values.type)
    except (pa.ArrowException, OverflowError) as error:
        raise Error(f"The function's '{name}' has values of no one type: {error}") from None
