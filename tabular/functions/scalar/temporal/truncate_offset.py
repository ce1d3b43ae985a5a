"""`date_trunc` and calendar offsets, by the calendar and the clocks of a value's own zone."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import FARTHEST, null_if_any, require, require_integers
from tabular.functions.scalar.bounded import Bounded, constant
from tabular.functions.scalar.cast.time_zones import (
    from_wall_clock,
    has_changes,
    to_wall_clock,
    utc_offsets,
)
from tabular.functions.scalar.fused import Fused, Operand, storage_dtype
from tabular.functions.scalar.temporal import calendar
from tabular.functions.scalar.temporal.ticks import (
    DAY,
    SECOND,
    checked,
    days_and_ticks,
    is_moment,
    on_wall_clock,
    require_moment,
    tick_of,
    ticks_of,
    wall_ticks,
    weighted_sum,
    without_zones,
)
from tabular.jit import Array, kernel
from tabular.jit.language import select, unlikely
from tabular.ops.graph import invoke

# More than any timestamp spans, and few enough for their days to fit in int64.
_MOST_MONTHS = 1 << 48


def _moved_type(kind: DataType, *counts: DataType, **options: Any) -> DataType:
    require_moment(kind)
    require_integers(*counts)
    return kind


def _lower_offset(
    x: Operand, months: Operand, days: Operand | None = None, strict: bool = True
) -> Fused:
    (day, ticks), count = days_and_ticks(x), Bounded.of(months).clipped(_MOST_MONTHS)
    day = _moved(day, count.bound, months_later, count.node)
    return _on_day(x, day.plus(Bounded.of(days).clipped(FARTHEST)) if days else day, ticks)


@null_if_any("dt.offset", _moved_type, lower=without_zones(_lower_offset))
def offset(
    moment: Column, months: Column, days: Column | None = None, strict: bool = True
) -> Column:
    """The same time of day, months and then days later. A day that a month lacks is its last."""
    counts = [months] if days is None else [months, days]
    return same_offset(moment, *on_wall_clock(_lower_offset, moment.type, moment, *counts), strict)


def _lower_month_edge(x: Operand, last: bool, strict: bool = True) -> Fused:
    day, ticks = days_and_ticks(x)
    return _on_day(x, _moved(day, 0, _month_edge, last), ticks)


@null_if_any("dt.month_edge", _moved_type, lower=without_zones(_lower_month_edge))
def month_edge(moment: Column, last: bool, strict: bool = True) -> Column:
    """The same time of day on the first or the last day of the month."""
    wall, fits = on_wall_clock(_lower_month_edge, moment.type, moment, last=last)
    return same_offset(moment, wall, fits, strict)


def _moved(day: Bounded, months: int, rule: object, *arguments: object) -> Bounded:
    """The day that a kernel gives, which lies within so many months of this one's."""
    return Bounded(invoke(rule, dtypes.int64, day.node, *arguments), day.bound + 31 * (months + 1))


def _on_day(x: Operand, day: Bounded, ticks: Bounded) -> Fused:
    return day.times(DAY // tick_of(x.type)).plus(ticks).result(storage_dtype(x.type))


@kernel
def months_later(day: int, months: int) -> int:
    month, into_month = calendar.months_since_1970(day) + months, calendar.day_of_month(day)
    if unlikely(into_month > 28):
        into_month = min(into_month, calendar.month_length(month))
    return calendar.first_day(month) + into_month - 1


@kernel
def _month_edge(day: int, last: int) -> int:
    return calendar.first_day(calendar.months_since_1970(day) + last) - last


@kernel
def _period_edge(day: int, months: int, origin: int, nearest: int, afternoon: int) -> int:
    if months == 1 and not nearest:
        return day - calendar.day_of_month(day) + 1
    month = (calendar.months_since_1970(day) - origin) // months * months + origin
    start = calendar.first_day(month)
    if not nearest:
        return start
    end = calendar.first_day(month + months)
    return int(select(2 * (day - start) + afternoon >= end - start, end, start))


def _rounded_type(
    kind: DataType, months: int = 0, nanoseconds: int = 0, **options: Any
) -> DataType:
    is_clock = kind is types.time and not months
    require(kind, is_moment(kind) or is_clock, "a date or a timestamp")
    if (months > 0) == (nanoseconds > 0) or min(months, nanoseconds) < 0:
        raise SchemaError("a period must be positive, and either months or shorter units, not both")
    tick = tick_of(kind)
    if kind is not types.null and nanoseconds % tick and tick % nanoseconds:
        raise SchemaError(f"this period is not a whole number of the ticks of {kind}")
    if months > _MOST_MONTHS or nanoseconds // tick >= 2**62:
        raise SchemaError(f"this period is too long for {kind}")
    return kind


def _lower_truncate(
    x: Operand,
    months: int = 0,
    nanoseconds: int = 0,
    origin: int = 0,
    nearest: bool = False,
    strict: bool = True,
) -> Fused:
    per_day = DAY // tick_of(x.type)
    if months:
        day, ticks = days_and_ticks(x)
        afternoon = ticks.times(2).over(per_day).node if nearest else 0
        edge = _moved(day, months, _period_edge, months, constant(origin).node, nearest, afternoon)
        return _on_day(x, edge, constant(0))
    wall, period = Bounded.of(x), max(nanoseconds // tick_of(x.type), 1)
    excess = wall.modulo(period)
    if phase := origin * per_day % period:
        excess = excess.plus(constant(phase), -1).modulo(period)
    if nearest:
        excess = excess._replace(node=excess.node - period * (2 * excess.node >= period))
    if x.type is types.time:
        return wall.modulo(DAY).plus(excess, -1).modulo(DAY).result()
    return wall.plus(excess, -1).result(storage_dtype(x.type))


@null_if_any("dt.truncate", _rounded_type, lower=without_zones(_lower_truncate))
def truncate(
    moment: Column,
    months: int = 0,
    nanoseconds: int = 0,
    origin: int = 0,
    nearest: bool = False,
    strict: bool = True,
) -> Column:
    """The start of each period, or its nearest edge, the later one in a tie.

    A period starts at `origin`, which counts from 1970 in months if the period does, else in days.
    """
    kind = moment.type
    options = {"months": months, "nanoseconds": nanoseconds, "origin": origin, "nearest": nearest}
    wall, fits = on_wall_clock(_lower_truncate, kind, moment, **options)
    if not (isinstance(kind, types.Timestamp) and has_changes(kind)):
        return checked(moment, kind, wall, fits, strict)
    if months or nanoseconds >= DAY:
        # A day starts once, even where the clocks show its midnight twice.
        instants, exists = _first_instant(wall, kind)
        return checked(moment, kind, instants, fits & exists, strict)
    ticks, period = ticks_of(moment), max(nanoseconds // tick_of(kind), 1)
    edges, fits = weighted_sum(ticks, 1, wall - wall_ticks(moment))
    if len(rows := _near_a_change(ticks, kind, nanoseconds)):
        phase = origin * (DAY // tick_of(kind)) % period
        edges[rows] = _edge_near_a_change(ticks[rows], kind, period, phase, nearest)
    return checked(moment, kind, edges, fits, strict)


def _excess(wall: Array, period: int, phase: int) -> Array:
    """How far into its period each time is."""
    excess = wall % period
    return (excess - phase) % period if phase else excess


def _near_a_change(ticks: Array, kind: types.Timestamp, nanoseconds: int) -> Array:
    """The rows within so long of a change of the clocks."""
    seconds, reach = ticks // types.TICKS_PER_SECOND[kind.unit], nanoseconds // SECOND + 1
    before, after = (utc_offsets(seconds + shift, str(kind.tz)) for shift in (-reach, reach))
    return np.flatnonzero(before != after)


def _edge_near_a_change(
    ticks: Array, kind: types.Timestamp, period: int, phase: int, nearest: bool
) -> Array:
    """`truncate` by less than a day. A time that the clocks show twice starts two periods."""

    def edges(offset: Array, later: int) -> Array:
        wall = ticks + offset - _excess(ticks + offset, period, phase) + later
        is_shown = to_wall_clock(wall - offset, kind) == wall
        return np.where(is_shown, wall - offset, _first_instant(wall, kind)[0])

    best = edges(to_wall_clock(ticks, kind) - ticks, 0)
    for side in (ticks - period, ticks + period):  # in elapsed time, by the clocks of either side
        offset = to_wall_clock(side, kind) - side
        for edge in (edges(offset, shift) for shift in (-period, 0, period)):
            gain = np.abs(best - ticks) - np.abs(edge - ticks)
            is_better = (gain > 0) | ((gain == 0) & (edge > best))
            best = np.where(is_better & (nearest | (edge <= ticks)), edge, best)
    return best


def _first_instant(wall: Array, kind: types.Timestamp) -> tuple[Array, Array]:
    """When the clocks first show these times or jump over them, and which are in range."""
    instants, fits = from_wall_clock(wall, kind)
    gaps = to_wall_clock(instants, kind) - wall
    if len(rows := np.flatnonzero((gaps > 0) & fits)):
        before, after = instants[rows] - gaps[rows], instants[rows]
        while (after - before > 1).any():  # bisect for the jump
            middle = before + (after - before) // 2
            is_past = to_wall_clock(middle, kind) > wall[rows]
            before, after = np.where(is_past, before, middle), np.where(is_past, middle, after)
        instants[rows] = after
    return instants, fits


def same_offset(moment: Column, wall: Array, fits: Array, strict: bool) -> Column:
    """Where the clocks show a time twice, it is the one at the offset that `moment` had."""
    kind = moment.type
    if isinstance(kind, types.Timestamp) and has_changes(kind):
        unchanged = wall - (wall_ticks(moment) - ticks_of(moment))
        instants, exists = from_wall_clock(wall, kind)
        wall = np.where(to_wall_clock(unchanged, kind) == wall, unchanged, instants)
        fits = fits & exists
    return checked(moment, kind, wall, fits, strict)
