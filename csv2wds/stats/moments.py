"""Merges the counts, ranges, means, spreads and histograms of many columns at once."""

from collections.abc import Sequence

import numpy as np

from csv2wds import kernels
from csv2wds.kernels.summarize import BINS, HISTOGRAM, Floats, Summary, choose_bins

_COLUMNS_AT_ONCE = 2048  # A merge takes some 10 KB for each.


def merge_summaries(parts: Sequence[Summary]) -> Summary:
    """Combine the summaries of different rows of the same columns. Many parts cost little more than two."""
    rows = sum(part.rows for part in parts)
    if kernels.COMPILED:
        return Summary(rows, kernels.native.merge_summaries([part.data for part in parts]))
    each = np.stack([part.columns for part in parts], axis=1)
    merged, extremes, items = Summary.blank(rows, len(each)), each["extremes"], each["items"]
    merged.missing[:] = each["missing"].sum(axis=1)
    merged.extremes[:] = np.column_stack([extremes[..., 0].min(axis=1), extremes[..., 1].max(axis=1)])
    merged.items[:] = np.column_stack([items[..., :2].sum(axis=1), items[..., 2].max(axis=1)])
    for start in range(0, len(each), _COLUMNS_AT_ONCE):
        group = slice(start, start + _COLUMNS_AT_ONCE)
        merged.moments[group] = _merge_moments(each["moments"][group])
    return merged


def _merge_moments(parts: Floats) -> Floats:
    """`parts` has the axes column, part and field."""
    counts, infinite, lows, highs, mean_offsets, squares = np.moveaxis(parts[..., : HISTOGRAM.start], 2, 0).copy()
    count, low, high = counts.sum(axis=1), lows.min(axis=1), highs.max(axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = np.where(counts, lows - low[:, None] + mean_offsets, 0)
        mean_offset = (offsets * (counts / np.maximum(count, 1)[:, None])).sum(axis=1)
        between_parts = np.where(counts, (offsets - mean_offset[:, None]) ** 2 * counts, 0)
        all_squares = (squares + between_parts).sum(axis=1)
    (width, first), (widths, firsts) = choose_bins(low, high), choose_bins(lows, highs)
    ratios = np.maximum(widths / width[:, None], 2.0**-60)  # Any less would round a negative bin up to zero.
    bins = np.floor((firsts[..., None] + np.arange(BINS)) * ratios[..., None]) - first[:, None, None]
    slots = np.clip(bins, 0, BINS - 1).astype(np.intp) + BINS * np.arange(len(count))[:, None, None]
    histogram = np.bincount(slots.ravel(), parts[..., HISTOGRAM].ravel(), BINS * len(count)).reshape(-1, BINS)
    return np.column_stack([count, infinite.sum(axis=1), low, high, mean_offset, all_squares, histogram])


def histogram_ranges(low: float, high: float, counts: Sequence[int]) -> list[tuple[float, float, int]]:
    """Return `(start, stop, count)` for each bin of a stored histogram, whose edges follow from the column's range."""
    width, first = (float(array[0]) for array in choose_bins(np.array([float(low)]), np.array([float(high)])))
    return [((first + index) * width, (first + index + 1) * width, count) for index, count in enumerate(counts)]
