"""A bit for each byte of a chunk, so that questions about its shape cost a few passes over an eighth of its size."""

from functools import reduce
from operator import or_

import numpy as np
from numpy.typing import NDArray

from csv2wds.arrays import Ints

Bits = NDArray[np.uint64]
_ONE, _TOP = np.uint64(1), np.uint64(63)
_STEP_BYTES = 1 << 20  # A larger mask would leave the cache.


class Bytes:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._codes = np.frombuffer(data, np.uint8)
        self._mask = np.empty(min(len(data), _STEP_BYTES), bool)
        self._found: dict[str, Bits] = {}
        self._none: Bits = np.zeros(len(data) // 64 + 1, "<u8")
        self._padding = np.zeros(self._none.nbytes - (len(data) + 7) // 8, np.uint8)

    def among(self, characters: str) -> Bits:
        """The result is shared, and must not be changed."""
        for character in characters:
            if character not in self._found and ord(character) in self._data:
                self._found[character] = self._where(np.equal, character)
        found = [self._found[character] for character in characters if character in self._found]
        return reduce(or_, found) if found else self._none

    def at_most(self, character: str) -> Bits:
        return self._where(np.less_equal, character)

    def _where(self, compare: np.ufunc, character: str) -> Bits:
        parts = []
        for start in range(0, len(self._codes), _STEP_BYTES):
            part = self._codes[start : start + _STEP_BYTES]
            parts.append(np.packbits(compare(part, ord(character), out=self._mask[: len(part)]), bitorder="little"))
        return np.concatenate([*parts, self._padding]).view("<u8")


def after(bits: Bits, *, or_first: bool = False) -> Bits:
    """The bytes that follow one of `bits`."""
    moved = bits << _ONE
    moved[1:] |= bits[:-1] >> _TOP
    moved[0] |= np.uint64(or_first)
    return moved


def before(bits: Bits) -> Bits:
    moved = bits >> _ONE
    moved[:-1] |= bits[1:] << _TOP
    return moved


def between(quotes: Bits) -> Bits:
    """From every other one of `quotes` up to the next, which is left out."""
    inside = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= inside << np.uint64(shift)
    inside[1:] ^= -np.bitwise_xor.accumulate(inside[:-1] >> _TOP)
    return inside


def end_of_last(bits: Bits) -> int:
    """The offset after the last of `bits`, or 0."""
    words = np.flatnonzero(bits)
    return int(words[-1]) * 64 + int(bits[words[-1]]).bit_length() if len(words) else 0


def ranks(bits: Bits, counted: Bits) -> Ints:
    """For each of `bits`, in no set order, how many of `counted` come before it."""
    counts = np.bitwise_count(counted)
    places = np.flatnonzero(bits != 0)
    earlier = (np.cumsum(counts, dtype=np.int64) - counts)[places]
    bits, counted = bits[places], counted[places]
    found = [np.empty(0, np.int64)]
    while len(bits):
        lower = bits - _ONE
        found.append(earlier + np.bitwise_count(counted & lower & ~bits))
        bits &= lower
        left = np.flatnonzero(bits != 0)
        bits, counted, earlier = bits[left], counted[left], earlier[left]
    return np.concatenate(found)
