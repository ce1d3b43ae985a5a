"""Memory for columns whose number of rows is not yet known."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from tabular.devices.cpu import empty
from tabular.errors import LimitError
from tabular.jit import Array
from tabular.thresholds import thresholds


class ColumnBuffers:
    """Hands out arrays of `capacity` rows. Pages that are never written cost nothing."""

    def __init__(self, capacity: int, columns: int) -> None:
        self.capacity = capacity
        self._is_wide = 8 * capacity * columns > 8 * thresholds.csv_huge_page_bytes
        self._slab = empty(0, np.uint8)

    def values(self, dtype: np.dtype[Any], cell: tuple[int, ...] = (), extra: int = 0) -> Array:
        shape = (self.capacity + extra, *cell)
        size = prod(shape) * dtype.itemsize
        if size >= thresholds.csv_huge_page_bytes or not self._is_wide:
            return empty(shape, dtype)
        # The many short columns of a wide table share their pages.
        if size > len(self._slab):
            self._slab = empty(4 * thresholds.csv_huge_page_bytes, np.uint8)
        array = self._slab[:size].view(dtype).reshape(shape)
        self._slab = self._slab[size + -size % 64 :]
        return array

    def null_mask(self) -> Array:
        """A mask that is only written at a null, so that most columns never touch theirs."""
        try:
            return np.zeros(self.capacity, np.bool_)
        except MemoryError as error:
            raise LimitError(f"out of memory: {error}") from None

    def validity(self, null_mask: Array, rows: int, has_nulls: bool) -> Array | None:
        if not has_nulls:
            return None
        mask = cut_down(null_mask, rows)
        np.logical_not(mask, out=mask)
        return mask


def cut_down(array: Array, length: int) -> Array:
    """The start of an array that nothing else views, giving back the rest where it can."""
    if array.base is None and length < len(array):
        array.resize((length, *array.shape[1:]), refcheck=False)
        return array
    return array[:length]


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])
