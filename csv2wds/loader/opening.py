"""Opening a loader's `source`, and fitting its `columns`, which gives a `Feed`."""

import math
import os
from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Real
from typing import Any

import pyarrow as pa

from csv2wds import kernels, patterns
from csv2wds.dataset.balance import Balance, BalanceArgument
from csv2wds.dataset.dataset import Dataset
from csv2wds.dataset.scan_cache import default_cache_dir
from csv2wds.dataset.spans import Groups, Windows
from csv2wds.dataset.views import View
from csv2wds.errors import UsageError
from csv2wds.features.batch_builder import REPEAT, ROW, SOURCE, TABLE_OUTPUTS
from csv2wds.features.dataset_stats import DatasetStats
from csv2wds.features.encoding import Encoding, batch_builder
from csv2wds.features.fitting import Columns, fit
from csv2wds.ingest.discovery import expand_tar_pattern
from csv2wds.ingest.sources import Tars
from csv2wds.loader.feed import DatasetFeed, Feed
from csv2wds.loader.options import LoaderOptions
from csv2wds.loader.selection import Selection
from csv2wds.loader.sources import open_dataset, open_source
from csv2wds.sizes import parse_size
from csv2wds.storage.cache import Cache
from csv2wds.wds.tars import TarFeed, first_rows, open_shards

Path = str | os.PathLike[str]
OneSource = Path | Dataset | Sequence[Path | Dataset]
Source = OneSource | Mapping[Any, float]

_DEFAULT_CACHE_SIZE = 10 << 30


def open_feed(
    source: Source,
    options: LoaderOptions,
    columns: Columns,
    stats_from: OneSource | None,
    cache_dir: Path | None,
    cache_size: int | str | None,
    storage_options: Mapping[str, Any] | None,
    keep: Sequence[str] = (),
    balance: BalanceArgument | None = None,
) -> Feed:
    """Return the feed for these arguments of `Loader`. `keep` is that of `map_batches`."""
    folder = default_cache_dir() if cache_dir is None else os.fspath(cache_dir)
    cache = None
    if cache_dir is not None or cache_size is not None:
        cache = Cache(folder, _DEFAULT_CACHE_SIZE if cache_size is None else parse_size("cache_size", cache_size))
    if stats_from is not None and (isinstance(columns, Encoding) or isinstance(stats_from, Encoding)):
        raise UsageError("An Encoding is already fitted: pass it as columns=, with no stats_from.")
    if stats_from is not None and not isinstance(stats_from, str | os.PathLike | Dataset | list | tuple):
        raise UsageError(
            "stats_from takes a dataset or its URL. To reuse a loader's statistics, pass columns=loader.encoding."
        )
    shares = None if balance is None else Balance.parse(balance)

    def ready(view: View) -> View:
        view = view if cache_dir is None else view.with_cache(folder)
        view.require_samples()
        return view

    stats = (
        None if stats_from is None else DatasetStats([ready(open_dataset(stats_from, folder, storage_options)).rows])
    )
    exact = options.output in TABLE_OUTPUTS
    metadata = [ROW, REPEAT] if options.row_ids else [REPEAT] if options.batching.pad_last else []

    weights = None
    if isinstance(source, Mapping):
        weights = _integer_weights(source, options)
        views = [ready(open_dataset(each, folder, storage_options)) for each in source]
        metadata += [SOURCE] if options.row_ids else []
    elif isinstance(opened := open_source(source, folder, storage_options), Tars):
        _check_for_tars(options, cache, shares)
        shards = open_shards([url for name in opened.names for url in expand_tar_pattern(name)], storage_options)
        first = first_rows(shards)
        encoding = fit(columns, DatasetStats(first_rows=first), stats, exact=exact)
        builder = batch_builder(encoding, options.output, metadata=metadata, with_missing=encoding.columns)
        return TarFeed(encoding, builder, shards, first.schema)
    else:
        views = [ready(opened)]

    kernels.advise_if_missing(sum(int(view.rows.decoded_bytes.sum()) for view in views))
    shape, selections = _sample_shape(views), [Selection(view, shares) for view in views]
    data = DatasetStats([view.rows for view in views])
    encoding = fit(columns, data, stats, exact=exact)
    kept = [pa.field(name, data.arrow_type(name, "keep")) for name in patterns.expand(keep, data.names, "keep")]
    builder = batch_builder(
        encoding, options.output, metadata=metadata, with_missing=data.with_missing, keep=kept, **shape
    )
    return DatasetFeed(encoding, builder, selections, weights, cache)


def _sample_shape(views: Sequence[View]) -> dict[str, Any]:
    """Return the arguments of `batch_builder` for these views' samples."""
    shapes = [
        {"window": view.size if isinstance(view, Windows) else None, "groups": isinstance(view, Groups)}
        for view in views
    ]
    for view, shape in zip(views, shapes, strict=True):
        if shape != shapes[0]:
            raise UsageError(
                f"The samples of {views[0].name} and of {view.name} cannot share a batch. The sources of a mix must "
                "all be rows, or all groups, or all windows of one length."
            )
    return shapes[0]


def _check_for_tars(options: LoaderOptions, cache: Cache | None, balance: Balance | None) -> None:
    if not options.resample:
        raise UsageError(
            "Shards with no manifest cannot be planned, so pass resample=True and steps_per_epoch=N for equal steps. "
            "For every row exactly once, pass the dataset's folder, not a pattern of its shards. Any WebDataset tars "
            "become a dataset with `csv2wds index PATTERN`, which leaves them as they are."
        )
    for name, given in (
        ("row_ids", options.row_ids),
        ("canonical_ranks", options.canonical_ranks),
        ("cache_dir", cache),
        ("balance", balance),
    ):
        if given:
            raise UsageError(
                f"{name} needs an index, and shards with no manifest have none. Pass the dataset's folder."
            )


def _integer_weights(mix: Mapping[Any, float], options: LoaderOptions) -> tuple[int, ...]:
    """Return integers in the ratio of the mix's weights, so that shares such as 0.1 come out exact."""
    if mix and all(isinstance(each, Dataset) for each in mix.values()):
        raise UsageError(f"These are the datasets of a split. Load one of them, as in splits[{next(iter(mix))!r}].")
    if not mix or not all(isinstance(weight, Real) and 0 < float(weight) < math.inf for weight in mix.values()):
        raise UsageError(f"A mix needs a weight above 0 for each source, not {list(mix.values())}.")
    if options.steps_per_epoch is None:
        raise UsageError(
            "A mix has no natural end, since each source runs through passes of its own. Pass steps_per_epoch."
        )
    total = sum(map(float, mix.values()))
    shares = [
        Fraction(float(weight) / total).limit_denominator(1 << 24) or Fraction(1, 1 << 24) for weight in mix.values()
    ]
    unit = min(math.lcm(*(share.denominator for share in shares)), 1 << 40)
    return tuple(round(share * unit) for share in shares)
