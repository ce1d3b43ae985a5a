"""Output buffers for columns whose number of rows is not yet known."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.column.slabs import SlabAllocator
from tabular.errors import LimitError
from tabular.jit import Array
from tabular.thresholds import thresholds


class ColumnBuffers:
    """Hands out arrays of `capacity` rows. Pages that are never written cost nothing."""

    def __init__(self, capacity: int, columns: int) -> None:
        self.capacity = capacity
        # The many short columns of a wide table share their pages.
        huge = thresholds.huge_page_bytes
        self._slabs = SlabAllocator(4 * huge if capacity * columns > huge else 0)

    def values(self, dtype: np.dtype[Any], cell: tuple[int, ...] = (), extra: int = 0) -> Array:
        return self._slabs.empty((self.capacity + extra, *cell), dtype)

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
