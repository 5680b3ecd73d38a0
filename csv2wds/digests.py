"""Digests of Python values, by which states, journals and caches tell whether two things are the same.

States and the names of cached folders hold them, so the way that they are computed must not change.
"""

import xxhash


def digest(value: object) -> str:
    """Return 32 hex digits for a value whose `repr` is the same in every process. A list and a tuple differ."""
    return xxhash.xxh3_128_hexdigest(ascii(value).encode())


def short_digest(value: object) -> str:
    """As `digest`, with 16 hex digits."""
    return xxhash.xxh3_64_hexdigest(ascii(value).encode())
