"""`date_part`: the fields of a date, time, timestamp or duration, all as int64."""

from __future__ import annotations

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.dtypes import DataType
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import (
    null_if_any,
    require,
    require_choice,
    require_integers,
    returning,
)
from tabular.functions.scalar.bounded import Bounded
from tabular.functions.scalar.fused import Fused, Operand
from tabular.functions.scalar.int128 import Rounding
from tabular.functions.scalar.temporal import calendar
from tabular.functions.scalar.temporal.ticks import (
    DAY,
    NANOSECONDS_IN,
    SECOND,
    checked,
    days_and_ticks,
    fused_ticks,
    on_wall_clock,
    require_clock,
    require_moment,
    tick_of,
    ticks_of,
    wall_ticks,
    without_zones,
)
from tabular.jit import Array, Scalar, i32, i64, kernel
from tabular.ops.graph import cast, invoke, invoke_for_pair

_OF_DAYS = {
    "year": calendar.year,
    "quarter": calendar.quarter,
    "month": calendar.month,
    "day": calendar.day_of_month,
    "ordinal_day": calendar.day_of_year,
    "weekday": calendar.weekday,
    "week": calendar.iso_week,
    "iso_year": calendar.iso_year,
    "days_in_month": calendar.days_in_month,
    "days_since_1970": i64,
}
#: The length of each part of a clock, and that of the part that holds it, in nanoseconds.
_OF_CLOCKS = {
    "hour": (3600 * SECOND, DAY),
    "minute": (60 * SECOND, 3600 * SECOND),
    "second": (SECOND, 60 * SECOND),
    "millisecond": (10**6, SECOND),
    "microsecond": (10**3, SECOND),
    "nanosecond": (1, SECOND),
}


def _part_type(kind: DataType, part: str) -> DataType:
    require_choice("the part", part, [*_OF_DAYS, *_OF_CLOCKS, "utc_offset"])
    (require_clock if part in _OF_CLOCKS else require_moment)(kind)
    return dtypes.int64


def _lower_part(x: Operand, part: str) -> Fused | None:
    if part in _OF_DAYS:
        days, _ = days_and_ticks(x)
        node = cast(days.node, dtypes.int32) if days.bound <= 2**31 else days.node
        return Fused(invoke(_OF_DAYS[part], dtypes.int64, node))
    if part not in _OF_CLOCKS:
        return None
    (length, whole), tick = _OF_CLOCKS[part], tick_of(x.type)
    ticks = Bounded.of(x).modulo(max(whole // tick, 1))
    return (ticks.over(length // tick) if length >= tick else ticks.times(tick // length)).result()


@null_if_any("dt.part", _part_type, lower=without_zones(_lower_part))
def _part(column: Column, part: str) -> Column:
    return FixedColumn(dtypes.int64, part_of(column, part))


def part_of(column: Column, part: str) -> Array:
    """A part as the calendar and the clocks of the column's zone show it."""
    if part == "utc_offset":
        offsets: Array = (wall_ticks(column) - ticks_of(column)) * tick_of(column.type) // SECOND
        return offsets
    return on_wall_clock(_lower_part, dtypes.int64, column, part=part)[0]


def _lower_date(x: Operand, strict: bool = True) -> Fused:
    return Fused(x.node) if x.type is types.date else days_and_ticks(x)[0].result(dtypes.int32)


@null_if_any("dt.date", returning(types.date, require_moment), lower=without_zones(_lower_date))
def date_of(column: Column, strict: bool = True) -> Column:
    return checked(column, types.date, *on_wall_clock(_lower_date, types.date, column), strict)


def _lower_time(x: Operand) -> Fused:
    return days_and_ticks(x)[1].times(tick_of(x.type)).result()


@null_if_any("dt.time", returning(types.time, require_clock), lower=without_zones(_lower_time))
def time_of(column: Column) -> Column:
    return FixedColumn(types.time, on_wall_clock(_lower_time, types.time, column)[0])


def _count_type(kind: DataType, unit: str, strict: bool = True) -> DataType:
    require(kind, types.is_temporal(kind), "a date, a time, a timestamp or a duration")
    require_choice("the unit", unit, NANOSECONDS_IN)
    return dtypes.int64


def _lower_count(x: Operand, unit: str, strict: bool = True) -> Fused:
    ticks, old, new = Bounded.of(x), tick_of(x.type), NANOSECONDS_IN[unit]
    if old >= new:
        return ticks.times(old // new).result(dtypes.int64)
    rounding = Rounding.TOWARD_ZERO if isinstance(x.type, types.Duration) else Rounding.DOWN
    return ticks.over(new // old, rounding).result(dtypes.int64)


@null_if_any(
    "dt.count",
    _count_type,
    lower=_lower_count,
    sql=alias("epoch_us", unit="us", strict=True) | alias("epoch_ns", unit="ns", strict=True),
)
def count(column: Column, unit: str, strict: bool = True) -> Column:
    """The whole units since 1970 or midnight, rounded down, or in a duration, toward zero."""
    counts, fits = fused_ticks(_lower_count, dtypes.int64, column, unit=unit)
    return checked(column, dtypes.int64, counts, fits, strict)


def _fractional_type(kind: DataType, unit: str) -> DataType:
    _count_type(kind, unit)
    return dtypes.float64


def _lower_fractional_count(x: Operand, unit: str) -> Fused:
    ticks, old, new = cast(x.node, dtypes.float64), tick_of(x.type), NANOSECONDS_IN[unit]
    return Fused(ticks * float(old // new) if old >= new else ticks / float(new // old))


@null_if_any("dt.fractional_count", _fractional_type, lower=_lower_fractional_count)
def fractional_count(column: Column, unit: str) -> Column:
    counts, _ = fused_ticks(_lower_fractional_count, dtypes.float64, column, unit=unit)
    return FixedColumn(dtypes.float64, counts)


@null_if_any(
    "dt.age",
    lambda *kinds, part: dtypes.int64 if part == "months" else types.Duration(),
    can_fail=True,
)
def age(end: Column, start: Column, part: str) -> Column:
    """The "months" between two timestamps in microseconds, the "rest", or the "whole" if no months.

    The fields are subtracted one by one, and a month is borrowed at the length of the earlier one.
    """
    per_day = DAY // tick_of(end.type)

    def fields(moment: Column) -> Array:
        year, month, day, length = (
            part_of(moment, name) for name in ("year", "month", "day", "days_in_month")
        )
        into_month = day * per_day + wall_ticks(moment) % per_day
        return np.stack([12 * year + month, into_month, length * per_day])

    later, earlier = fields(end), fields(start)
    sign = np.where(ticks_of(end) < ticks_of(start), -1, 1)
    months, rest = sign * (later[:2] - earlier[:2])
    borrows = (rest < 0) & (months > 0)
    months, rest = months - borrows, rest + borrows * np.where(sign > 0, earlier[2], later[2])
    if part == "months":
        return FixedColumn(dtypes.int64, sign * months)
    reason = "the age has months, which a duration cannot hold; take a date_part of it, or subtract"
    return checked(
        end, types.Duration(), sign * rest, (months == 0) | (part == "rest"), reason=reason
    )


def _lower_make_date(*fields: Operand, strict: bool = True) -> Fused:
    nodes = (Bounded.of(field).clipped(2**32).node for field in fields)
    return Fused(*invoke_for_pair(_make_date, dtypes.int32, *nodes))


@null_if_any(
    "dt.make_date",
    returning(types.date, require_integers),
    lower=_lower_make_date,
)
def make_date(year: Column, month: Column, day: Column, strict: bool = True) -> Column:
    dates, is_real = fused_ticks(_lower_make_date, types.date, year, month, day)
    return checked(year, types.date, dates, is_real, strict, "that year has no such month and day")


@kernel
def _make_date(year: int, month: int, day: int) -> tuple[Scalar, Scalar]:
    months = 12 * (year - 1970) + month - 1
    is_real = (month >= 1) & (month <= 12) & (day >= 1) & (day <= calendar.month_length(months))
    days = calendar.first_day(months) + day - 1
    return i32(days), is_real & (i32(days) == days)
