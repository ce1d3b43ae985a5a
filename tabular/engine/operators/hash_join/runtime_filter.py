"""The runtime filter: drops probe rows that cannot match before they reach the hash table.

It is an exact bitmap over the build key's range, not a Bloom filter.
"""

from __future__ import annotations

import numpy as np

from tabular import dtypes
from tabular.caching import cached_property
from tabular.column import FixedColumn
from tabular.column.concat import concat_arrays
from tabular.column.ordinals import ordinal, ordinal_range
from tabular.devices.cpu import CPU, empty, zeros
from tabular.devices.pool import parallel_ranges
from tabular.jit import Array, Scalar, kernel, u8, u32, u64
from tabular.jit.language import (
    bitmask,
    count_ones,
    grid,
    load_vector,
    local_array,
    select,
    trailing_zeros,
)

_MOST_BITS = 1 << 27
_BLOCK = 256


def key_density(column: FixedColumn) -> float:
    """At most what share of its range a key takes; 1 if that range is too wide for a bitmap."""
    low, high = ordinal_range(column)
    return min(len(column) / (high - low + 1), 1) if high - low < _MOST_BITS else 1


class RuntimeFilter:
    def __init__(self, column: FixedColumn) -> None:
        low, high = ordinal_range(column)
        # The bit after the last stays clear, for every value outside the range.
        self._range = u64(low), u64(high - low + 1)
        self._words = zeros((high - low + 1) // 32 + 1, np.uint32)
        values, valid = column.values.numpy(), column.valid
        _set_bits(values, valid, *self._range, self._words)

    def select_rows(self, column: FixedColumn) -> Array:
        """The rows of another column, of the same dtype, whose values this one has."""
        values, valid = column.values.numpy(), column.valid

        def select_range(start: int, stop: int) -> Array:
            rows = empty(stop - start, np.int64)
            return rows[
                : _list_present(start, stop, values, valid, *self._range, self._words, rows)
            ]

        selections = parallel_ranges(select_range, len(column))
        return selections[0] if len(selections) == 1 else concat_arrays(selections)

    def ranks(self, column: FixedColumn) -> FixedColumn:
        """Each value's place among those that this has, or -1: a key with no gaps in its range."""
        ranks = empty(len(column), np.int32)
        arrays = column.values.numpy(), *self._range, self._words, self._bits_before, ranks
        CPU.launch(_rank, len(column), *arrays)
        return FixedColumn(dtypes.int32, ranks, column.validity)

    @cached_property
    def _bits_before(self) -> Array:
        counts = empty(len(self._words), np.int32)
        _count_bits_before(self._words, counts)
        return counts


@kernel
def _set_bits(values: Array, valid: Array | None, low: Scalar, size: Scalar, words: Array) -> None:
    for i in range(len(values)):
        if valid is None or valid[i]:
            bit = ordinal(values[i]) - low
            assert bit < size, "a key is outside the range of its column"
            words[bit >> 5] |= u32(1) << u32(bit & 31)


@kernel
def _count_bits_before(words: Array, counts: Array) -> None:
    total = 0
    for i in range(len(words)):
        counts[i] = total
        total += count_ones(words[i])


@kernel
def _rank(
    start: int,
    stop: int,
    values: Array,
    low: Scalar,
    size: Scalar,
    words: Array,
    before: Array,
    ranks: Array,
) -> None:
    for i in range(start, stop):
        bit = min(ordinal(values[i]) - low, size)
        word, own = words[bit >> 5], u32(1) << u32(bit & 31)
        ranks[i] = select(word & own != 0, before[bit >> 5] + count_ones(word & (own - 1)), -1)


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
