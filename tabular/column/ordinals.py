"""Ordinals: numbers as uint64 that compare as a frame orders them, with NaN highest."""

from __future__ import annotations

from math import nan
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tabular.column.layouts import FixedColumn
from tabular.devices.pool import parallel_ranges
from tabular.dtypes import DType
from tabular.jit import Array, Scalar, ScalarType, f32, i64, kernel, u32, u64
from tabular.jit.language import bitcast, select, type_of
from tabular.ops.graph import integer_range

_SIGN = 1 << 63


class ValueRange(NamedTuple):
    """A column's extreme ordinals. The other two take the values under nulls as they come."""

    low: int
    high: int
    #: The number of runs of equal values, which bounds that of distinct ones.
    runs: int
    is_ascending: bool


_spreads: WeakKeyDictionary[FixedColumn, ValueRange] = WeakKeyDictionary()


@kernel
def ordinal(value: Scalar) -> Scalar:
    """The ordinal of a key: -0.0 has that of 0.0."""
    return exact_ordinal(value + 0 if type_of(value).is_float else value)


@kernel
def exact_ordinal(value: Scalar) -> Scalar:
    """An ordinal from which `from_ordinal` gives the value back, with -0.0 just below 0.0."""
    kind = type_of(value)
    if not kind.is_float:
        return u64(i64(value)) ^ _SIGN if kind.is_signed else u64(value)
    word = u32 if kind is f32 else u64
    bits, sign = bitcast(select(value != value, kind(nan), value), word), 1 << kind.bits - 1
    return u64(select(bits >= sign, ~bits, bits | sign))


@kernel
def from_ordinal(number: Scalar, kind: ScalarType) -> Scalar:
    if not kind.is_float:
        return kind(number ^ _SIGN if kind.is_signed else number)
    bits, sign = (u32 if kind is f32 else u64)(number), 1 << kind.bits - 1
    return bitcast(select(bits >= sign, bits ^ sign, ~bits), kind)


def possible_range(dtype: DType) -> tuple[int, int]:
    """Bounds on the ordinals of any real dtype, small floats counting as float32."""
    if not dtype.is_integer:
        return 0, 1 if dtype.is_bool else (1 << 8 * max(dtype.itemsize, 4)) - 1
    low, high = integer_range(dtype)
    return (low + _SIGN, high + _SIGN) if dtype.is_signed else (low, high)


def ordinal_range(column: FixedColumn) -> tuple[int, int]:
    """The least and the greatest ordinal of a column of real numbers."""
    dtype = column.values.dtype
    return possible_range(dtype) if dtype.is_small_float else spread_of(column)[:2]


def spread_of(column: FixedColumn) -> ValueRange:
    """The spread of a column of real numbers other than small floats, which is remembered."""
    if (known := _spreads.get(column)) is None:
        values, valid = column.values.numpy(), column.valid
        shares = parallel_ranges(lambda a, b: _survey(a, b, values, valid), len(column))
        lows, highs, rises, falls = zip(*shares, strict=True)
        low, high = min(lows), max(highs)
        if low > high:
            low = high = possible_range(column.values.dtype)[0]
        known = ValueRange(low, high, 1 + sum(rises) + sum(falls), not any(falls))
        _spreads[column] = known
    return known


@kernel
def _survey(start: int, stop: int, values: Array, valid: Array | None) -> tuple[int, int, int, int]:
    low, high, rises, falls = ~u64(0), u64(0), 0, 0
    before = ordinal(values[max(start - 1, 0)]) if start < stop else u64(0)
    for i in range(start, stop):
        number, counts = ordinal(values[i]), True if valid is None else valid[i]
        low, high = min(low, select(counts, number, ~u64(0))), max(high, select(counts, number, 0))
        rises, falls, before = rises + i64(before < number), falls + i64(before > number), number
    return low, high, rises, falls
