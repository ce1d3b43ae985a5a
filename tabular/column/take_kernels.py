"""A fused gather: the same rows of several arrays, in one pass over the selection vector."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from tabular.caching import cached_property
from tabular.devices.cpu import CPU, empty
from tabular.devices.pool import parallel_map
from tabular.jit import Array, Const, ScalarType, i64, kernel, u8, u32, u64
from tabular.jit.language import (
    address_of,
    array_at,
    copy,
    finish_stores,
    load_vector,
    local_array,
    prefetch,
    store,
    store_uncached,
    unroll,
)
from tabular.thresholds import thresholds

_BLOCK = 2048
_AHEAD = 512
# For each array, the table has its address, its result's, and the bytes of a row.
_TABLE_WIDTH = 3


class FusedGather:
    """Hands out a result for each array that it is asked for, and fills them all in `run`.

    `rows` may come in parts. Where `found` is false a row of -1 is allowed, and stands for row 0.
    """

    def __init__(self, rows: Array | list[Array], found: Array | None = None) -> None:
        self._parts, self._found = rows if isinstance(rows, list) else [rows], found
        self._length = sum(map(len, self._parts))
        self._pairs: list[tuple[Array, Array]] = []
        self._validities: list[Array] = []

    def __len__(self) -> int:
        return self._length

    @cached_property
    def rows_in_range(self) -> Array:
        rows = self._parts[0] if len(self._parts) == 1 else np.concatenate(self._parts)
        if self._found is None:
            return rows
        return np.maximum(rows, 0, out=empty(len(self), rows.dtype))

    def of(self, values: Array) -> Array:
        result = empty(
            (self._length, *values.shape[1:]) if values.ndim > 1 else self._length, values.dtype
        )
        if result.size:
            self._pairs.append((np.ascontiguousarray(values), result))
        return result

    def of_validity(self, valid: Array) -> Array:
        """As `of`, but false for a row that was not found."""
        self._validities.append(self.of(valid))
        return self._validities[-1]

    def run(self) -> None:
        if not self._pairs:
            return
        table: list[int] = []
        for values, result in self._pairs:
            table += address_of(values), address_of(result), result.nbytes // self._length
        count = min([len(values) for values, _ in self._pairs])
        width = sum(table[2::_TABLE_WIDTH])
        lowest = 0 if self._found is None else -1
        uncached = width * len(self) >= thresholds.take_least_uncached_bytes
        arguments, cost = (lowest, count, np.array(table, np.int64), uncached), max(width // 8, 1)
        if len(self._parts) == 1:
            CPU.launch(_gather, len(self), self._parts[0], 0, *arguments, cost=cost)
        else:
            parts = zip(self._parts, accumulate(map(len, self._parts), initial=0), strict=False)
            parallel_map(lambda part: _gather(0, len(part[0]), part[0], part[1], *arguments), parts)
        if self._found is not None:
            for valid in self._validities:
                valid &= self._found


@kernel
def _gather(
    start: int,
    stop: int,
    rows: Array,
    skipped: int,
    lowest: int,
    count: int,
    table: Array,
    uncached: Const[bool],
) -> None:
    block = local_array(_BLOCK, i64)
    for first in range(start, stop, _BLOCK):
        size, in_range = min(_BLOCK, stop - first), count > 0
        for k in range(size):
            row = i64(rows[first + k])
            in_range &= (lowest <= row) & (row < count)
            block[k] = max(row, 0)
        assert in_range, "a row number is out of range"
        for entry in range(0, len(table), _TABLE_WIDTH):
            width = table[entry + 2]
            source, target = table[entry], table[entry + 1] + (skipped + first) * width
            if width == 8:
                _copy_words(block[:size], source, count, target, u64, uncached)
            elif width == 4:
                _copy_words(block[:size], source, count, target, u32, uncached)
            elif width == 1:
                _copy_words(block[:size], source, count, target, u8, False)
            else:
                _copy_cells(block[:size], source, count, target, width)
    if uncached:
        finish_stores()


@kernel
def _copy_words(
    rows: Array, source: int, count: int, target: int, kind: ScalarType, uncached: bool
) -> None:
    values, out = array_at(source, count, kind), array_at(target, len(rows), kind)
    if uncached and len(rows) and 0 < rows[len(rows) - 1] - rows[0] < 4 * len(rows):
        # The rows are probably those left by a filter. The next ones then come soon after.
        for base in range(0, len(rows) - 7, 8):
            prefetch(values, rows[base] + _AHEAD)
            prefetch(values, rows[base + 4] + _AHEAD)
            for k in unroll(8):
                store_uncached(out, base + k, values[rows[base + k]])
        rows, out = rows[len(rows) & ~7 :], out[len(rows) & ~7 :]
    for k in range(len(rows)):
        if uncached:
            store_uncached(out, k, values[rows[k]])
        else:
            out[k] = values[rows[k]]


@kernel
def _copy_cells(rows: Array, source: int, count: int, target: int, width: int) -> None:
    data, out = array_at(source, count * width, u8), array_at(target, len(rows) * width, u8)
    for k in range(len(rows)):
        if width == 16:
            store(out, k * 16, load_vector(data, rows[k] * 16, 16))
        elif width == 2:
            store(out, k * 2, load_vector(data, rows[k] * 2, 2))
        else:
            copy(out, k * width, data, rows[k] * width, width)
