"""Business days, by NumPy's `busday` functions, for a week mask and some holidays."""

from __future__ import annotations

import datetime as dt
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import (
    null_if_any,
    require,
    require_choice,
    require_integers,
    values_of,
)
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.cast.time_zones import has_changes
from tabular.functions.scalar.temporal.date_parts import part_of
from tabular.functions.scalar.temporal.ticks import (
    DAY,
    checked,
    require_moment,
    tick_of,
    ticks_of,
    weighted_sum,
)
from tabular.functions.scalar.temporal.truncate_offset import offset
from tabular.jit import Array


def _calendar(week_mask: tuple[bool, ...], holidays: tuple[dt.date, ...]) -> np.busdaycalendar:
    if len(week_mask) != 7 or not set(week_mask) <= {True, False} or not any(week_mask):
        raise SchemaError("week_mask needs 7 bools from Monday on, of which one or more are true")
    if odd := [day for day in holidays if type(day) is not dt.date]:
        raise SchemaError(f"a holiday must be a date, not {odd[0]!r}")
    return np.busdaycalendar(week_mask, holidays)


def _days(moment: Column) -> Array:
    days = part_of(moment, "days_since_1970")
    return (days if moment.valid is None else days * moment.valid).view("M8[D]")


def _test_type(kind: DataType, **calendar: Any) -> DataType:
    require_moment(kind)
    _calendar(**calendar)
    return dtypes.bool_


@null_if_any("calendar.is_business_day", _test_type)
def is_business_day(moment: Column, **calendar: Any) -> Column:
    return FixedColumn(dtypes.bool_, np.is_busday(_days(moment), busdaycal=_calendar(**calendar)))


def _moved_type(kind: DataType, count: DataType, roll: str, **calendar: Any) -> DataType:
    _test_type(kind, **calendar)
    require_integers(count)
    require_choice("roll", roll, ("raise", "forward", "backward"))
    return kind


@null_if_any("calendar.add_business_days", _moved_type, can_fail=True)
def add_business_days(moment: Column, count: Column, roll: str, **calendar: Any) -> Column:
    days, known = _days(moment), _calendar(**calendar)
    if roll == "raise":
        reason = "which is not a business day, pass roll='forward' or 'backward'"
        is_open = np.is_busday(days, busdaycal=known)
        checked(moment, dtypes.int64, days.view(np.int64), is_open, reason=reason)
    counts = values_of(cast(count, dtypes.int32))
    direction: Any = "backward" if roll == "backward" else "forward"
    gaps = (np.busday_offset(days, counts, direction, busdaycal=known) - days).view(np.int64)
    if not has_changes(kind := moment.type):
        return checked(moment, kind, *weighted_sum(gaps, DAY // tick_of(kind), ticks_of(moment)))
    no_months = FixedColumn(dtypes.int64, np.zeros(1, np.int64))
    return offset(moment, no_months, FixedColumn(dtypes.int64, gaps))


def _count_type(*kinds: DataType, **calendar: Any) -> DataType:
    for kind in kinds:
        require(kind, kind is types.date, "a date")
    _calendar(**calendar)
    return dtypes.int64


@null_if_any("calendar.business_day_count", _count_type)
def business_day_count(start: Column, end: Column, **calendar: Any) -> Column:
    counts = np.busday_count(_days(start), _days(end), busdaycal=_calendar(**calendar))
    return FixedColumn(dtypes.int64, np.asarray(counts))
