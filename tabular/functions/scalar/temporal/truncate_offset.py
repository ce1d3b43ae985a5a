"""`date_trunc` and calendar offsets, by the calendar and the clocks of a value's own zone."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.column import Column, types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import counts_of, null_if_any, require, require_integers
from tabular.functions.scalar.cast.time_zones import from_wall_clock, to_wall_clock, utc_offsets
from tabular.functions.scalar.temporal import calendar
from tabular.functions.scalar.temporal.calendar import each
from tabular.functions.scalar.temporal.ticks import (
    DAY,
    SECOND,
    checked,
    days_and_ticks,
    is_moment,
    require_moment,
    tick_of,
    ticks_of,
    wall_ticks,
    weighted_sum,
    zone_of,
)
from tabular.jit import Array

# More than any timestamp spans, and few enough for their days to fit in int64.
_MOST_MONTHS = 1 << 48
_ZERO = np.zeros(1, np.int64)


def _moved_type(kind: DataType, *counts: DataType, **options: Any) -> DataType:
    require_moment(kind)
    require_integers(*counts)
    return kind


@null_if_any("dt.offset", _moved_type)
def offset(
    moment: Column, months: Column, days: Column | None = None, strict: bool = True
) -> Column:
    """The same time of day, months and then days later. A day that a month lacks is its last."""
    day, ticks = days_and_ticks(moment)
    month = each(calendar.months_since_1970, day)
    into_month = day - each(calendar.first_day, month)
    month += np.clip(counts_of(months), -_MOST_MONTHS, _MOST_MONTHS)
    day = each(calendar.first_day, month) + np.minimum(into_month, calendar.month_length(month) - 1)
    return _on_day(moment, day if days is None else day + counts_of(days), ticks, strict)


@null_if_any("dt.month_edge", _moved_type)
def month_edge(moment: Column, last: bool, strict: bool = True) -> Column:
    """The same time of day on the first or the last day of the month."""
    day, ticks = days_and_ticks(moment)
    month = each(calendar.months_since_1970, day)
    return _on_day(moment, each(calendar.first_day, month + last) - last, ticks, strict)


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


@null_if_any("dt.truncate", _rounded_type)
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
    kind, tick = moment.type, tick_of(moment.type)
    if months:
        day, ticks = days_and_ticks(moment)
        month = (each(calendar.months_since_1970, day) - origin) // months * months + origin
        start = each(calendar.first_day, month)
        if nearest:
            end, afternoon = each(calendar.first_day, month + months), 2 * ticks * tick >= DAY
            start = np.where(2 * (day - start) + afternoon >= end - start, end, start)
        return _start_of_period(moment, *weighted_sum(start, DAY // tick, _ZERO), strict)
    period, wall = max(nanoseconds // tick, 1), wall_ticks(moment)
    phase = origin * (DAY // tick) % period
    excess = _excess(wall, period, phase)
    if nearest:
        excess -= period * (2 * excess >= period)
    if nanoseconds < DAY and isinstance(kind, types.Timestamp) and _has_changes(kind):
        ticks = ticks_of(moment)
        edges, fits = weighted_sum(ticks, 1, excess, -1)
        if len(rows := _near_a_change(ticks, kind, nanoseconds)):
            edges[rows] = _edge_near_a_change(ticks[rows], kind, period, phase, nearest)
        return checked(moment, kind, edges, fits, strict)
    wall, fits = weighted_sum(wall, 1, excess, -1)
    return _start_of_period(moment, wall % DAY if kind is types.time else wall, fits, strict)


def _excess(wall: Array, period: int, phase: int) -> Array:
    """How far into its period each time is."""
    excess = wall % period
    return (excess - phase) % period if phase else excess


def _has_changes(kind: DataType) -> bool:
    return zone_of(kind) not in (None, "UTC")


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


def _start_of_period(moment: Column, wall: Array, fits: Array, strict: bool) -> Column:
    """A day starts once, even where the clocks show its midnight twice."""
    if isinstance(kind := moment.type, types.Timestamp) and _has_changes(kind):
        wall, exists = _first_instant(wall, kind)
        fits = fits & exists
    return checked(moment, kind, wall, fits, strict)


def _on_day(moment: Column, days: Array, ticks: Array, strict: bool) -> Column:
    """Where the clocks show a time twice, it is the one at the offset that `moment` had."""
    kind = moment.type
    wall, fits = weighted_sum(days, DAY // tick_of(kind), ticks)
    if isinstance(kind, types.Timestamp) and _has_changes(kind):
        unchanged = wall - (wall_ticks(moment) - ticks_of(moment))
        instants, exists = from_wall_clock(wall, kind)
        wall = np.where(to_wall_clock(unchanged, kind) == wall, unchanged, instants)
        fits = fits & exists
    return checked(moment, kind, wall, fits, strict)
