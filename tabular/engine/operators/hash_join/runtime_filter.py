"""The runtime filter: a join's build keys, by which scans drop rows and morsels early.

It is an exact bitmap over the keys' range, or a Bloom filter where that range is too wide.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabular import dtypes
from tabular.caching import cached_property
from tabular.column import FixedColumn
from tabular.column.hashing import mix
from tabular.column.ordinals import ordinal, ordinal_range, spread_of
from tabular.devices.cpu import CPU, empty, zeros
from tabular.devices.steps import Flow, StepProgram, over_block
from tabular.engine.pipeline.blocks import is_true
from tabular.engine.pipeline.builder import PipelineBuilder
from tabular.engine.pipeline.values import StoredValue, Value
from tabular.jit import Array, Register, Scalar, kernel, u8, u32, u64
from tabular.jit.language import count_ones, grid, select
from tabular.plan import nodes

_MOST_BITS = 1 << 27
# A bitmap this small is cleared in no time, however few keys it has.
_FEW_BITS = 1 << 23
_MOST_BITS_FOR_A_KEY = 256
_BLOOM_BITS_FOR_A_KEY = 16


def fits_bitmap(column: FixedColumn) -> bool:
    low, high = ordinal_range(column)
    return high - low < min(max(_MOST_BITS_FOR_A_KEY * len(column), _FEW_BITS), _MOST_BITS)


class RuntimeFilter:
    def __init__(self, column: FixedColumn) -> None:
        self._low, self._high = ordinal_range(column)
        self.is_exact = fits_bitmap(column)
        values, valid = column.values.numpy(), column.valid
        if self.is_exact:
            # The bit after the last stays clear, for every value outside the range.
            self._range = u64(self._low), u64(self._high - self._low + 1)
            self._words = zeros((self._high - self._low + 1) // 32 + 1, np.uint32)
            #: The number of distinct keys, or for a Bloom filter of all.
            self.count = _set_bits(values, valid, *self._range, self._words)
        else:
            self._words = zeros(
                1 << (len(column) * _BLOOM_BITS_FOR_A_KEY // 64).bit_length(), np.uint64
            )
            _set_bloom_bits(values, valid, self._words)
            self.count = len(column)

    def apply(self, builder: PipelineBuilder, key: Value) -> None:
        """Go on with the rows whose key may be one of these, unless that was done already."""
        if (self, key) in builder.filtered:
            return
        builder.filtered.add((self, key))
        if self.is_exact and _is_sorted_source(builder, key):
            values = builder.fixed(key).values
            builder.program.add(_skip_block, values, builder.count, *self._range, self._words)
        flags = builder.program.vector(np.uint8)
        test, extent = (_test_bits, self._range) if self.is_exact else (_test_bloom_bits, ())
        arguments = *builder.fixed(key), *extent, self._words, flags
        builder.program.add(over_block, builder.count, test, arguments)
        builder.levels.select(is_true, flags)

    def overlaps(self, lows: Array, highs: Array) -> Array:
        """Which of some ranges of ordinals may hold a key."""
        inside: Array = (lows <= np.uint64(self._high)) & (highs >= np.uint64(self._low))
        if self.is_exact and len(lows) > 1:
            _drop_empty_ranges(lows, highs, *self._range, self._words, inside)
        return inside

    def ranks(self, column: FixedColumn) -> FixedColumn:
        """Each value's place among those that this has, or -1: a key with no gaps in its range."""
        ranks = empty(len(column), np.int32)
        arrays = column.values.numpy(), column.valid, *self._range, self._words, self._bits_before
        CPU.launch(_rank, len(column), *arrays, ranks)
        return FixedColumn(dtypes.int32, ranks, column.validity)

    def add_ranks(
        self, program: StepProgram, count: Register, values: Register, valid: Register | None
    ) -> Register:
        """`ranks`, as a step."""
        ranks = program.vector(np.int32)
        arguments = values, valid, *self._range, self._words, self._bits_before, ranks
        program.add(over_block, count, _rank, arguments)
        return ranks

    @cached_property
    def _bits_before(self) -> Array:
        counts = empty(len(self._words), np.int32)
        _count_bits_before(self._words, counts)
        return counts


class PushedFilter(NamedTuple):
    """A runtime filter on a column of some node, and about what share of the rows it keeps."""

    column: str
    keys: RuntimeFilter
    selectivity: float


def _is_sorted_source(builder: PipelineBuilder, key: Value) -> bool:
    """Whether a key is a frame's ascending column, of which a block's ends can be read for free."""
    if not (isinstance(key, StoredValue) and isinstance(builder.source_node, nodes.Source)):
        return False
    column, is_window = key.column, key.table.home is builder.levels.current
    if not (is_window and isinstance(column, FixedColumn) and key.ordinal_range()):
        return False
    return column.valid is None and spread_of(column).is_ascending


@kernel
def _set_bits(values: Array, valid: Array | None, low: Scalar, size: Scalar, words: Array) -> int:
    for i in range(len(values)):
        if valid is None or valid[i]:
            bit = ordinal(values[i]) - low
            assert bit < size, "a key is outside the range of its column"
            words[bit >> 5] |= u32(1) << u32(bit & 31)
    total = 0
    for i in range(len(words)):
        total += count_ones(words[i])
    return total


@kernel
def _test_bits(
    start: int,
    stop: int,
    values: Array,
    valid: Array | None,
    low: Scalar,
    size: Scalar,
    words: Array,
    flags: Array,
) -> None:
    for i in grid(start, stop):
        bit = u32(min(ordinal(values[i]) - low, size))
        flag = u8(words[bit >> 5] >> (bit & 31) & 1)
        flags[i] = flag if valid is None else flag & u8(valid[i])


@kernel
def _bloom_bits(value: Scalar, words: Array) -> tuple[Scalar, Scalar]:
    """A value's word of a Bloom filter, and its three bits there."""
    hashed = mix(0, ordinal(value))
    bits = u64(1) << (hashed & 63) | u64(1) << (hashed >> 6 & 63) | u64(1) << (hashed >> 12 & 63)
    return hashed >> 32 & u64(len(words) - 1), bits


@kernel
def _set_bloom_bits(values: Array, valid: Array | None, words: Array) -> None:
    for i in range(len(values)):
        if valid is None or valid[i]:
            word, bits = _bloom_bits(values[i], words)
            words[word] |= bits


@kernel
def _test_bloom_bits(
    start: int, stop: int, values: Array, valid: Array | None, words: Array, flags: Array
) -> None:
    for i in range(start, stop):
        word, bits = _bloom_bits(values[i], words)
        flags[i] = (words[word] & bits == bits) & (True if valid is None else valid[i])


@kernel
def _may_have_key(first: Scalar, last: Scalar, low: Scalar, size: Scalar, words: Array) -> bool:
    """Whether a bitmap may have a key from one ordinal to another."""
    if last < low:
        return False
    word, end = (max(first, low) - low) >> 5, min(last - low, size) >> 5
    while word <= end and not words[word]:
        word += 1
    return bool(word <= end)


@kernel
def _drop_empty_ranges(
    lows: Array, highs: Array, low: Scalar, size: Scalar, words: Array, inside: Array
) -> None:
    for k in range(len(inside)):
        inside[k] &= _may_have_key(lows[k], highs[k], low, size, words)


@kernel
def _skip_block(values: Array, count: Array, low: Scalar, size: Scalar, words: Array) -> int:
    first, last = ordinal(values[0]), ordinal(values[count[0] - 1])
    return Flow.NEXT if _may_have_key(first, last, low, size, words) else Flow.BACK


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
    valid: Array | None,
    low: Scalar,
    size: Scalar,
    words: Array,
    before: Array,
    ranks: Array,
) -> None:
    for i in grid(start, stop):
        bit = u32(min(ordinal(values[i]) - low, size))
        word, own = words[bit >> 5], u32(1) << (bit & 31)
        is_present = (word & own != 0) & (True if valid is None else valid[i])
        ranks[i] = select(is_present, before[bit >> 5] + count_ones(word & (own - 1)), -1)
