"""Memory that a process shares with its workers, outside /dev/shm.

Docker gives /dev/shm 64 MiB, which NCCL needs too, and a process that writes past that limit is killed by SIGBUS.
"""

import math
import mmap
import os
import tempfile
import weakref
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np


class SharedArray:
    """An `array` of bytes, at first zeros, that forked and spawned workers see too."""

    def __init__(self, shape: tuple[int, ...], inherited: Any = None) -> None:
        size = math.prod(shape)
        self._descriptor = inherited.detach() if inherited else _anonymous_file(size)
        weakref.finalize(self, os.close, self._descriptor)
        self.array = np.frombuffer(mmap.mmap(self._descriptor, size), np.uint8).reshape(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedArray, (self.array.shape, DupFd(self._descriptor))


def _anonymous_file(size: int) -> int:
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("csv2wds")
    else:
        descriptor, path = tempfile.mkstemp(prefix="csv2wds-")
        os.unlink(path)
    os.ftruncate(descriptor, size)
    return descriptor
