"""The loops of views: drawing rows from a block, and copying windows out of a shuffle buffer.

A draw is selection sampling: each row in turn gets a random place among the rows that are left, and is drawn if that is
below the number still wanted. It takes exactly so many, in one pass and in their order. States depend on its results.
"""

from collections.abc import Callable
from itertools import accumulate

import numpy as np
from numpy.lib.stride_tricks import as_strided

from csv2wds import kernels
from csv2wds.arrays import Ints, Mask
from csv2wds.hashing import Keys, random_keys
from csv2wds.kernels.samples import Array


def draw_range(seed: int, rows: int, first: int, stop: int, *, inverted: bool = False) -> Ints:
    """Return the rows that a draw of `stop` takes and a draw of `first` does not, or with `inverted` all others.

    With one seed, a larger draw holds a smaller one. So ranges that do not overlap get rows that do not.
    """
    if kernels.COMPILED:
        out = np.empty(rows, np.int64)
        return out[: kernels.native.draw_range(seed, first, stop, inverted, out)]
    keys = random_keys(seed, rows)
    return np.flatnonzero(_drawn(keys, stop) ^ _drawn(keys, first) ^ inverted)


def draw_classes(seed: int, codes: Array, sizes: Ints, quotas: Ints) -> Ints:
    """Draw `quotas[c]` of the `sizes[c]` rows whose code is `c`. The codes are uint8 or uint16."""
    if kernels.COMPILED:
        out = np.empty(len(codes), np.int64)
        return out[: kernels.native.draw_classes(seed, codes, sizes, quotas, out)]
    keys, mask = random_keys(seed, len(codes)), np.zeros(len(codes), bool)
    for code in np.flatnonzero(quotas):
        rows = np.flatnonzero(codes == code)
        mask[rows] = _drawn(keys[rows], quotas.item(code))
    return np.flatnonzero(mask)


def _drawn(keys: Keys, wanted: int) -> Mask:
    if wanted in (0, len(keys)):
        return np.full(len(keys), bool(wanted))
    places = (keys >> np.uint64(32)) * np.arange(len(keys), 0, -1, dtype=np.uint64) >> np.uint64(32)
    left = np.fromiter(accumulate(places.tolist(), lambda count, place: count - (place < count), initial=wanted), int)
    return np.diff(left).astype(bool)


def window_taker(matrix: Array, length: int, part: slice) -> Callable[[Ints], Array]:
    """Return a function that copies a `part` of the `length` rows of a matrix from each of some starts on."""
    rows, width = range(length)[part], matrix.shape[1]
    if not kernels.COMPILED or rows.step != 1:
        windows = as_strided(matrix, (len(matrix) - length + 1, length, width), matrix.strides[:1] + matrix.strides)
        return lambda starts: np.ascontiguousarray(windows[:, part][starts])
    source, row_bytes = matrix[rows.start :].reshape(-1).view(np.uint8), width * matrix.itemsize

    def take(starts: Ints) -> Array:
        out = np.empty(len(starts) * len(rows) * row_bytes, np.uint8)
        kernels.native.take_windows(source, row_bytes, starts, out)
        return out.view(matrix.dtype).reshape(len(starts), len(rows), width)

    return take
