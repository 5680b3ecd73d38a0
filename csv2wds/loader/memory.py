"""The memory of shuffle buffers, which is used again from buffer to buffer and from epoch to epoch.

The system clears every fresh page, and that costs a quarter as much as all the rest of loading.
"""

import math
import os
import weakref
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from csv2wds.arrays import CACHE_LINE

_LEAST_BYTES = 1 << 17  # malloc reuses smaller arrays by itself.


class MemoryPool:
    """Makes arrays, and takes back the memory of each once nothing refers to it. Any thread may use it.

    It grows only while all that it has is in use, so keeping memory adds little to the peak. All loaders of a process
    share one, which is freed with the last of them.
    """

    _by_process: ClassVar[weakref.WeakValueDictionary[int, "MemoryPool"]] = weakref.WeakValueDictionary()

    def __init__(self) -> None:
        self._spare: dict[int, NDArray[np.uint8]] = {}  # Oldest first. A thread owns what it pops, so there is no lock.

    @classmethod
    def shared(cls) -> "MemoryPool":
        return cls._by_process.setdefault(os.getpid(), cls())

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return what `np.empty` would. A large array begins at a cache line."""
        count = math.prod(shape)
        if (size := count * np.dtype(dtype).itemsize) < _LEAST_BYTES:
            return np.empty(shape, dtype)
        memory = self._take(size + CACHE_LINE)
        # Its views refer to it, and not past it to `memory`.
        array = np.frombuffer(memory.data, dtype, count, -memory.ctypes.data % CACHE_LINE)
        weakref.finalize(array, self._spare.__setitem__, id(memory), memory)
        return array.reshape(shape)

    def _take(self, size: int) -> NDArray[np.uint8]:
        spare = self._spare.copy()
        for most in (size + size // 4, 2 * size):
            for key, memory in spare.items():
                if size <= len(memory) <= most and self._spare.pop(key, None) is not None:
                    return memory
        freed = 0
        for key in list(spare):
            if freed < size and self._spare.pop(key, None) is not None:
                freed += len(spare.pop(key))
        return np.empty(size + size // 16, np.uint8)  # with room for a later one that is a little larger
