"""A bit for each value in a key's range, to throw out rows that cannot match before a join."""

from __future__ import annotations

import numpy as np

from tabular.column import FixedColumn
from tabular.column.concat import concat_arrays
from tabular.column.ordinals import ordinal, ordinal_range
from tabular.devices.cpu import empty, zeros
from tabular.devices.pool import parallel_ranges
from tabular.jit import Array, Scalar, kernel, u8, u32, u64
from tabular.jit.language import bitmask, grid, load_vector, local_array, trailing_zeros

_MOST_BITS = 1 << 27
_BLOCK = 256


def share_of_range(column: FixedColumn) -> float:
    """At most what share of its range a key takes; 1 if that range is too wide for a bitmap."""
    low, high = ordinal_range(column)
    return min(len(column) / (high - low + 1), 1) if high - low < _MOST_BITS else 1


class KeyBitmap:
    def __init__(self, column: FixedColumn) -> None:
        low, high = ordinal_range(column)
        # The bit after the last stays clear, for every value outside the range.
        self._range = u64(low), u64(high - low + 1)
        self._words = zeros((high - low + 1) // 32 + 1, np.uint32)
        values, valid = column.values.numpy(), column.valid
        _set_bits(values, valid, *self._range, self._words)

    def rows_among(self, column: FixedColumn) -> Array:
        """The rows of another column, of the same dtype, whose values this one has."""
        values, valid = column.values.numpy(), column.valid

        def share(start: int, stop: int) -> Array:
            rows = empty(stop - start, np.int64)
            return rows[
                : _list_present(start, stop, values, valid, *self._range, self._words, rows)
            ]

        parts = parallel_ranges(share, len(column))
        return parts[0] if len(parts) == 1 else concat_arrays(parts)


@kernel
def _set_bits(values: Array, valid: Array | None, low: Scalar, size: Scalar, words: Array) -> None:
    for i in range(len(values)):
        if valid is None or valid[i]:
            bit = ordinal(values[i]) - low
            assert bit < size, "a key is outside the range of its column"
            words[bit >> 5] |= u32(1) << u32(bit & 31)


@kernel
def _list_present(
    start: int,
    stop: int,
    values: Array,
    valid: Array | None,
    low: Scalar,
    size: Scalar,
    words: Array,
    rows: Array,
) -> int:
    bits, present, count = local_array(_BLOCK, u32), local_array(_BLOCK, u8), 0
    for first in range(start, stop, _BLOCK):
        length = min(_BLOCK, stop - first)
        for k in grid(length):
            bit = min(ordinal(values[first + k]) - low, size)
            bits[k] = bit if valid is None or valid[first + k] else size
        for k in range(length):
            present[k] = words[bits[k] >> 5] >> (bits[k] & 31)
        for base in range(0, length, 64):
            found = bitmask(load_vector(present, base, 64) & 1 != 0) & ~(
                ~u64(0) << u64(length - base)
            )
            while found:
                rows[count] = first + base + trailing_zeros(found)
                found &= found - 1
                count += 1
    return count
