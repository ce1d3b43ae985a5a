"""A slab allocator for the many small arrays of a large read.

A slab is large enough for huge pages, which fault in far sooner. It lives while any of its arrays
does.
"""

from __future__ import annotations

import threading
from math import prod
from typing import Any

import numpy as np

from tabular.devices.cpu import empty
from tabular.jit import Array
from tabular.thresholds import thresholds

_ALIGNMENT = 64


class SlabAllocator:
    """Any thread may allocate. If few bytes are expected in all, each array is its own."""

    def __init__(self, expected_bytes: int) -> None:
        self._slab_bytes = min(expected_bytes, 8 * thresholds.huge_page_bytes)
        self._lock = threading.Lock()
        self._rest = empty(0, np.uint8)

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        size = (prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
        huge = thresholds.huge_page_bytes
        if self._slab_bytes < huge or size >= max(huge, self._slab_bytes // 4):
            return empty(shape, dtype)
        with self._lock:
            slab = self._rest if size <= len(self._rest) else empty(self._slab_bytes, np.uint8)
            self._rest = slab[size + -size % _ALIGNMENT :]
        return np.ndarray(shape, dtype, slab)

    def zeros(self, length: int, dtype: Any) -> Array:
        array = self.empty(length, dtype)
        array.fill(0)
        return array
