"""Memory for the blocks' columns of an eager read, which last only until they are joined."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from tabular.devices.cpu import empty
from tabular.jit import Array

_SLAB_BYTES = 1 << 25
_ALIGNMENT = 64


class Slabs:
    """Cuts arrays from blocks that are large enough for huge pages, which fault in far sooner."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rest = empty(0, np.uint8)

    def empty(self, length: int, dtype: Any) -> Array:
        size = length * np.dtype(dtype).itemsize
        if size > _SLAB_BYTES // 4:
            return empty(length, dtype)
        with self._lock:
            block = self._rest if size <= len(self._rest) else empty(_SLAB_BYTES, np.uint8)
            self._rest = block[size + -size % _ALIGNMENT :]
        return np.ndarray(length, dtype, block)
