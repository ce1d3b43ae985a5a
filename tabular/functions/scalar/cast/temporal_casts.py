"""Casts among dates, times, timestamps and durations, and to them from integers."""

from __future__ import annotations

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.dtypes import DataType
from tabular.functions.scalar.bounded import Bounded
from tabular.functions.scalar.cast.failures import CastMode, settled
from tabular.functions.scalar.cast.time_zones import from_wall_clock, has_changes, to_wall_clock
from tabular.functions.scalar.fused import Fused, Operand, all_hold, run_fused, storage_dtype
from tabular.functions.scalar.int128 import Rounding

_SECONDS_PER_DAY = 86_400


def lower_from_integer(x: Operand, kind: DataType, mode: CastMode) -> Fused:
    return _in_range(Bounded.of(x), kind)


def lower_between_units(x: Operand, kind: DataType, mode: CastMode) -> Fused | None:
    source, ticks = x.type, Bounded.of(x)
    is_moment = isinstance(source, types.Timestamp)
    reads_clocks = is_moment != isinstance(kind, types.Timestamp)
    if reads_clocks and (has_changes(source) or has_changes(kind)):
        return None
    old, new = _ticks_per_day(source), _ticks_per_day(kind)
    if is_moment and kind is types.time:
        return ticks.modulo(old).times(new // old).result(dtypes.int64)
    if new >= old:
        return _in_range(ticks.times(new // old), kind)
    rounding = mode.whole(Rounding.DOWN if is_moment else Rounding.TOWARD_ZERO)
    return _in_range(ticks.over(old // new, Rounding.DOWN if reads_clocks else rounding), kind)


def from_zoned(column: FixedColumn, kind: DataType, mode: CastMode) -> Column:
    source = column.type
    assert isinstance(source, types.Timestamp)
    ticks = to_wall_clock(column.values.numpy(), source)
    wall = FixedColumn(types.Timestamp(source.unit), ticks, column.validity)
    result, fits = run_fused(_lower_wall_clock, kind, [wall], to=kind)
    return result if fits is None else settled(column, result, fits, mode)


def to_zoned(column: FixedColumn, kind: types.Timestamp, mode: CastMode) -> Column:
    naive = types.Timestamp(kind.unit)
    wall, fits = run_fused(_lower_wall_clock, naive, [column], to=naive)
    ticks, exists = from_wall_clock(wall.values.numpy(), kind)
    result = FixedColumn(kind, ticks, column.validity)
    return settled(column, result, exists if fits is None else fits & exists, mode)


def _lower_wall_clock(x: Operand, to: DataType) -> Fused | None:
    return lower_between_units(x, to, CastMode(strict=False, rounding=False))


def _in_range(ticks: Bounded, kind: DataType) -> Fused:
    value, fits, _ = ticks.result(storage_dtype(kind))
    if kind is types.time:
        fits = all_hold(fits, value >= 0, value < _ticks_per_day(kind))
    return Fused(value, fits)


def _ticks_per_day(kind: DataType) -> int:
    if kind is types.date:
        return 1
    return _SECONDS_PER_DAY * types.TICKS_PER_SECOND[getattr(kind, "unit", "ns")]
