"""Randomness and hashes that are the same on every machine and in every version.

NumPy's `Generator` methods promise no stable stream, so none is used. Stored states, splits and category codes all
depend on the exact values computed here.
"""

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from csv2wds import kernels
from csv2wds.arrays import text_data, text_offsets

Keys = NDArray[np.uint64]

GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio
_KEYS_AT_ONCE = 1 << 16
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def checksum(data: bytes | memoryview) -> int:
    return xxhash.xxh3_64_intdigest(data)


def derive(*parts: int | str) -> int:
    """Return a 64-bit seed that depends on all the parts."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode())


def scramble(values: Keys) -> Keys:
    """Apply SplitMix64's finalizer in place. It is one-to-one, so distinct values never tie in a sort."""
    values ^= values >> 30
    values *= 0xBF58476D1CE4E5B9
    values ^= values >> 27
    values *= 0x94D049BB133111EB
    values ^= values >> 31
    return values


def random_keys(seed: int, count: int, first: int = 0) -> Keys:
    """Return items `first` to `first + count` of the seed's endless sequence of distinct keys."""
    return scramble(np.arange(first, first + count, dtype=np.uint64) * GOLDEN + np.uint64(seed))


def fractions(keys: Keys) -> NDArray[np.float64]:
    """Spread keys evenly from 0 up to, but not including, 1."""
    return (keys >> np.uint64(11)) * 2.0**-53


def permutation(seed: int, count: int, out: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    """Shuffle `range(count)` by sorting random keys whose low bits are the index: twice as fast as Fisher-Yates."""
    keys = np.empty(count, np.uint64) if out is None else out.view(np.uint64)
    if kernels.COMPILED and count < 1 << 32:
        kernels.native.permute(seed, keys)
        return keys.view(np.int64)
    low, bits = np.uint64((1 << count.bit_length()) - 1), np.random.PCG64(seed)
    for start in range(0, count, _KEYS_AT_ONCE):
        stop = min(count, start + _KEYS_AT_ONCE)
        some = bits.random_raw(stop - start)  # A bit generator's raw stream is guaranteed stable.
        some &= ~low
        np.bitwise_or(some, np.arange(start, stop, dtype=np.uint64), out=keys[start:stop])
    keys.sort()
    keys &= low
    return keys.view(np.int64)


def hash_values(column: pa.Array | pa.ChunkedArray, seed: int = 0) -> Keys:
    """Hash each value's text, so that 12 and "12" agree. A missing value hashes as the empty string."""
    text = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    text = text.view(pa.string()) if text.type in (pa.string(), pa.binary()) else text.cast(pa.string())
    text = text.fill_null("") if text.null_count else text
    offsets, data = text_offsets(text), text_data(text)
    if kernels.COMPILED:
        kernels.native.hash_texts(offsets, data, seed, keys := np.empty(len(text), np.uint64))
        return keys
    padded = b"".join([data[offsets[0] : offsets[-1]], bytes(8)])
    words = np.ndarray(len(padded) - 7, "<u8", padded, strides=1)  # the eight bytes from each byte on
    starts, left = offsets[:-1] - np.int64(offsets[0]), np.diff(offsets).astype(np.int64)
    keys = scramble(left.view(np.uint64) * GOLDEN + np.uint64(seed))
    keys = scramble(keys ^ (words[starts] & _FIRST_BYTES.take(left, mode="clip")))
    longer = np.flatnonzero(left > 8)
    while len(longer):
        starts[longer] += 8
        left[longer] -= 8
        keys[longer] = scramble(keys[longer] ^ (words[starts[longer]] & _FIRST_BYTES.take(left[longer], mode="clip")))
        longer = longer[left[longer] > 8]
    return keys
