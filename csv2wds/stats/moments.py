"""Merges the counts, ranges, means, spreads and histograms of many columns at once."""

from collections.abc import Sequence

import numpy as np

from csv2wds.kernels.summarize import BINS, HISTOGRAM, Floats, Summary, choose_bins

_COLUMNS_AT_ONCE = 2048  # A merge takes some 10 KB for each.


def merge_summaries(parts: Sequence[Summary]) -> Summary:
    """Combine the summaries of different rows of the same columns. Many parts cost little more than two."""
    rows, missing, moments, extremes, items = zip(*parts, strict=True)
    each = np.array(extremes)
    overall = np.stack([each[..., 0].min(axis=0), each[..., 1].max(axis=0)], axis=1)
    groups = (slice(start, start + _COLUMNS_AT_ONCE) for start in range(0, len(overall) or 1, _COLUMNS_AT_ONCE))
    merged = [_merge_moments(np.stack([part[group] for part in moments], axis=1)) for group in groups]
    of_lists = np.array(items)
    all_items = np.column_stack([of_lists[..., :2].sum(axis=0), of_lists[..., 2].max(axis=0)])
    return Summary(sum(rows), np.sum(missing, axis=0), np.concatenate(merged), overall, all_items)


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
