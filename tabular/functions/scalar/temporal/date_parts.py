"""`date_part`: the fields of a date, time, timestamp or duration, all as int64."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.column.take import gather
from tabular.dtypes import DataType
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import (
    counts_of,
    null_if_any,
    require,
    require_choice,
    require_integers,
    returning,
    values_of,
)
from tabular.functions.scalar.temporal import calendar
from tabular.functions.scalar.temporal.calendar import each
from tabular.functions.scalar.temporal.ticks import (
    DAY,
    NANOSECONDS_IN,
    SECOND,
    checked,
    days_and_ticks,
    require_clock,
    require_moment,
    tick_of,
    ticks_of,
    wall_ticks,
    weighted_sum,
)
from tabular.jit import Array

_OF_DAYS: dict[str, Callable[[Array], Array]] = {
    "year": lambda days: each(calendar.year, days),
    "quarter": lambda days: each(calendar.months_since_1970, days) % 12 // 3 + 1,
    "month": lambda days: each(calendar.months_since_1970, days) % 12 + 1,
    "day": lambda days: each(calendar.day_of_month, days),
    "ordinal_day": lambda days: each(calendar.day_of_year, days),
    "weekday": calendar.weekday,
    "week": lambda days: (each(calendar.day_of_year, calendar.thursday(days)) + 6) // 7,
    "iso_year": lambda days: each(calendar.year, calendar.thursday(days)),
    "days_in_month": lambda days: calendar.month_length(each(calendar.months_since_1970, days)),
    "days_since_1970": lambda days: days.astype(np.int64),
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


@null_if_any("dt.part", _part_type)
def _part(column: Column, part: str) -> Column:
    return FixedColumn(dtypes.int64, part_of(column, part))


def part_of(column: Column, part: str) -> Array:
    """A part as the calendar and the clocks of the column's zone show it."""
    tick = tick_of(column.type)
    if part in _OF_DAYS:
        is_date = column.type is types.date
        days = values_of(column) if is_date else wall_ticks(column) // (DAY // tick)
        return _once_per_day(_OF_DAYS[part], days)
    if part == "utc_offset":
        return np.asarray((wall_ticks(column) - ticks_of(column)) * tick // SECOND)
    length, whole = _OF_CLOCKS[part]
    return np.asarray(days_and_ticks(column)[1] * tick % whole // length)


def _once_per_day(rule: Callable[[Array], Array], days: Array) -> Array:
    """Through a table, if there are many rows to a day."""
    first, last = int(days.min()), int(days.max())
    if 2 * (last - first + 1) > len(days):
        return rule(days)
    return gather(rule(np.arange(first, last + 1)), days - first)


@null_if_any("dt.date", returning(types.date, require_moment))
def date_of(column: Column, strict: bool = True) -> Column:
    return checked(column, types.date, days_and_ticks(column)[0], np.ones(1, np.bool_), strict)


@null_if_any("dt.time", returning(types.time, require_clock))
def time_of(column: Column) -> Column:
    return FixedColumn(types.time, days_and_ticks(column)[1] * tick_of(column.type))


def _count_type(kind: DataType, unit: str, strict: bool = True) -> DataType:
    require(kind, types.is_temporal(kind), "a date, a time, a timestamp or a duration")
    require_choice("the unit", unit, NANOSECONDS_IN)
    return dtypes.int64


@null_if_any(
    "dt.count",
    _count_type,
    sql=alias("epoch_us", unit="us", strict=True) | alias("epoch_ns", unit="ns", strict=True),
)
def count(column: Column, unit: str, strict: bool = True) -> Column:
    """The whole units since 1970 or midnight, rounded down, or in a duration, toward zero."""
    ticks, old, new = ticks_of(column), tick_of(column.type), NANOSECONDS_IN[unit]
    if old >= new:
        return checked(column, dtypes.int64, *weighted_sum(ticks, old // new, ticks, 0), strict)
    whole = ticks // (new // old)
    if isinstance(column.type, types.Duration):
        whole += (ticks < 0) & (whole * (new // old) != ticks)
    return FixedColumn(dtypes.int64, whole)


def _fractional_type(kind: DataType, unit: str) -> DataType:
    _count_type(kind, unit)
    return dtypes.float64


@null_if_any("dt.fractional_count", _fractional_type)
def fractional_count(column: Column, unit: str) -> Column:
    ticks, old, new = ticks_of(column), tick_of(column.type), NANOSECONDS_IN[unit]
    counts = ticks * float(old // new) if old >= new else ticks / (new // old)
    return FixedColumn(dtypes.float64, counts)


@null_if_any(
    "dt.make_date", returning(types.date, require_integers), sql=alias("make_date", strict=True)
)
def make_date(year: Column, month: Column, day: Column, strict: bool = True) -> Column:
    years, months, days = (np.clip(counts_of(x), -(2**32), 2**32) for x in (year, month, day))
    since_1970 = 12 * (years - 1970) + months - 1
    is_real = (months >= 1) & (months <= 12) & (days >= 1)
    is_real = is_real & (days <= calendar.month_length(since_1970))
    dates = each(calendar.first_day, since_1970) + days - 1
    return checked(year, types.date, dates, is_real, strict, "that year has no such month and day")
