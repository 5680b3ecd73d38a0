"""Fits a `Numeric`: finds its means and scales, and checks that its columns can become what it asks for."""

import math
from dataclasses import replace

import numpy as np

from csv2wds.errors import Error, escape, format_names, type_flag, warn
from csv2wds.features.dataset_stats import DatasetStats
from csv2wds.features.entries import Numbers
from csv2wds.features.specs import INTEGER_TYPES, Numeric
from csv2wds.kernels.samples import Array, clip_and_log

_FLOAT16_MAX = 65_504


def fit_numeric(
    key: str, feature: Numeric, names: list[str], vector: bool, data: DatasetStats, stats: DatasetStats
) -> Numbers:
    _require_numbers(key, names, data)
    entry = Numbers(
        names,
        feature.dtype,
        vector,
        clip=feature.clip and [None if each is None or math.isinf(each) else float(each) for each in feature.clip],
        log=feature.log or None,
        shape=None if feature.shape is None else list(feature.shape),
        length=feature.length,
        keep_last=feature.keep == "last" or None,
    )
    ranges = np.clip([data.value_range(name) for name in names], *entry.spec.clip)
    if not _are_harmless(feature, ranges):  # A view may have left out the values that are in the way.
        ranges = np.clip([data.value_range(name, exact=True) for name in names], *entry.spec.clip)
    if feature.log and (low := [name for name, (least, _) in zip(names, ranges, strict=True) if least <= -1]):
        raise Error(
            f"columns[{key!r}]: {format_names(low)} can be -1 or less, where log(1 + value) is no number. "
            "Pass clip=(0, None), or leave out log."
        )
    if feature.dtype in INTEGER_TYPES:
        _require_integers(key, feature, dict(zip(names, ranges.tolist(), strict=True)), data)
    if feature.dtype == "float16" and not feature.normalize and not feature.log:
        large = [name for name, ends in zip(names, ranges, strict=True) if abs(ends).max() > _FLOAT16_MAX]
        if large:
            warn(f"{format_names(large)} will hold infinity in float16. Pass normalize=True, or choose another dtype.")
    means = scales = fill = None
    if feature.normalize or feature.fill == "mean":
        _require_moments(f"columns[{key!r}]" if stats is data else "stats_from", names, stats)
        means, scales = stats.means_and_scales(entry.spec)
    if feature.fill == "mean":
        fill = means
    elif feature.fill is not None:
        # It is not clipped, so that it can mark missing values by lying outside the range.
        fill = clip_and_log(np.full(len(names), float(feature.fill)), (-math.inf, math.inf), feature.log).tolist()
        if not math.isfinite(fill[0]):
            raise Error(f"columns[{key!r}]: log(1 + fill) is no number for {feature.fill}. Pass a fill above -1.")
    return replace(entry, shift=means, scale=scales, fill=fill) if feature.normalize else replace(entry, fill=fill)


def _are_harmless(feature: Numeric, ranges: Array) -> bool:
    if feature.dtype in INTEGER_TYPES:
        return bool(np.iinfo(feature.dtype).min <= ranges.min() and ranges.max() <= np.iinfo(feature.dtype).max)
    return not (feature.log and ranges.min() <= -1)


def _require_moments(source: str, names: list[str], stats: DatasetStats) -> None:
    for name in names:
        if not (kind := stats.column_type(name, "stats_from")).scalar.has_moments:
            raise Error(
                f"{source}: column '{escape(name)}' is {kind}, so it has no mean. "
                "Check the dataset, or leave out normalize and fill='mean'."
            )


def _require_integers(key: str, feature: Numeric, ranges: dict[str, list[float]], data: DatasetStats) -> None:
    limits = np.iinfo(feature.dtype)
    for name, (least, greatest) in ranges.items():
        subject = f"columns[{key!r}]: {feature.dtype} cannot hold column '{escape(name)}'"
        if not (kind := data.column_type(name)).scalar.limits:
            raise Error(
                f"{subject}, which is {kind}. Choose a float, or convert again with {type_flag(name, 'int64')}."
            )
        if feature.fill is None and data.has_gaps(name, exact=True):
            raise Error(f"{subject}, which has missing values. Pass fill=.")
        if least < limits.min or greatest > float(limits.max) or data.value_range(name)[1] >= 2**63:
            raise Error(f"{subject}, which runs from {least:,.0f} to {greatest:,.0f}. Pass a wider dtype, or clip=.")
    if not limits.min <= float(feature.fill or 0) <= limits.max:
        raise Error(f"columns[{key!r}]: {feature.dtype} cannot hold fill={feature.fill}. Pass a wider dtype.")


def _require_numbers(key: str, names: list[str], data: DatasetStats) -> None:
    others = [name for name in names if data.column_type(name).scalar.tensor_dtype is None]
    if not others:
        return
    kind = data.column_type(others[0])
    alike = [name for name in others if data.column_type(name) == kind]
    what, advice = kind.name, "Give such a column an entry of its own, by its name alone"
    if kind.family == "text":
        what = "text"
        advice += (
            ", or use Categorical([...]) for codes. If it should hold numbers, convert again with "
            f"{type_flag(alike[0], 'float64')} and with --null for each word that means a missing value; "
            f"or, for lists of them, with {type_flag(alike[0], 'float32[]')}, with any fixed length in the brackets"
        )
    verb = "is" if len(alike) == 1 else "are"
    raise Error(f"columns[{key!r}] is a float matrix, but {format_names(alike)} {verb} {what}. {advice}.")
