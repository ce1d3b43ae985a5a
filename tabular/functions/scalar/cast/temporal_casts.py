"""Casts among dates, times, timestamps and durations, and to them from integers."""

from __future__ import annotations

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.devices.cpu import CPU, empty
from tabular.dtypes import DataType
from tabular.functions.scalar.cast.failures import CastMode, settled
from tabular.functions.scalar.cast.number_casts import converted_array
from tabular.functions.scalar.cast.time_zones import from_wall_clock, to_wall_clock
from tabular.functions.scalar.int128 import Rounding, rounded
from tabular.jit import Array, i64, i128, kernel, u64, u128
from tabular.jit.language import grid, type_of

_SECONDS_PER_DAY = 86_400


def from_integer(column: FixedColumn, kind: DataType, mode: CastMode) -> Column:
    storage = dtypes.int32 if kind is types.date else dtypes.int64
    return _settled(column, kind, *converted_array(column.values.numpy(), storage), mode)


def between_units(column: FixedColumn, kind: DataType, mode: CastMode) -> Column:
    source, ticks = column.type, column.values.numpy()
    if kind is types.date:
        return _settled(column, kind, *_rescaled(_wall_ticks(column), source, kind), mode)
    is_moment = isinstance(source, types.Timestamp)
    rounding = mode.whole(Rounding.DOWN if is_moment else Rounding.TOWARD_ZERO)
    ticks, fits = _rescaled(ticks, source, kind, rounding)
    if source is types.date and isinstance(kind, types.Timestamp):
        ticks, exists = from_wall_clock(ticks, kind)
        fits = fits & exists
    return _settled(column, kind, ticks, fits, mode)


def time_of_day(column: FixedColumn, kind: DataType, mode: CastMode) -> Column:
    since_midnight = _wall_ticks(column) % _ticks_per_day(column.type)
    return FixedColumn(kind, _rescaled(since_midnight, column.type, kind)[0], column.validity)


def _wall_ticks(column: FixedColumn) -> Array:
    assert isinstance(column.type, types.Timestamp)
    return to_wall_clock(column.values.numpy(), column.type)


def _settled(column: Column, kind: DataType, ticks: Array, fits: Array, mode: CastMode) -> Column:
    if kind is types.time:
        fits = fits & (ticks >= 0) & (ticks < _ticks_per_day(kind))
    return settled(column, FixedColumn(kind, ticks, column.validity), fits, mode)


def _ticks_per_day(kind: DataType) -> int:
    if kind is types.date:
        return 1
    return _SECONDS_PER_DAY * types.TICKS_PER_SECOND[getattr(kind, "unit", "ns")]


def _rescaled(
    ticks: Array, source: DataType, target: DataType, rounding: int = Rounding.DOWN
) -> tuple[Array, Array]:
    old, new = _ticks_per_day(source), _ticks_per_day(target)
    if old == new:
        return ticks, np.ones(1, np.bool_)
    out = empty(len(ticks), np.int32 if target is types.date else np.int64)
    fits = empty(len(ticks), np.bool_)
    if new > old:
        CPU.launch(_multiply, len(ticks), ticks, new // old, out, fits)
    else:
        CPU.launch(_divide, len(ticks), ticks, old // new, int(rounding), out, fits, cost=2)
    return out, fits


@kernel
def _multiply(start: int, stop: int, ticks: Array, factor: int, out: Array, fits: Array) -> None:
    for i in grid(start, stop):
        product = i128(ticks[i]) * factor
        out[i], fits[i] = i64(product), i64(product) == product


@kernel
def _divide(
    start: int, stop: int, ticks: Array, divisor: int, rounding: int, out: Array, fits: Array
) -> None:
    for i in grid(start, stop):
        size, unit = u64(abs(ticks[i])), u64(divisor)
        whole = rounded(u128(size // unit), size % unit, unit, ticks[i] < 0, rounding)
        out[i] = type_of(out)(whole)
        fits[i] = out[i] == whole
