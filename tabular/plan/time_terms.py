"""Builds the terms of time series: frames of a period, ranges, and times from their parts."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping
from functools import partial

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import (
    is_integer,
    is_number,
    require,
    require_choice,
    require_integers,
)
from tabular.functions.scalar.temporal.periods import (
    CLOSED,
    CalendarDistance,
    PeriodLike,
    Step,
    parse_period,
)
from tabular.functions.scalar.temporal.ticks import (
    DAY,
    NANOSECONDS_IN,
    require_moment,
    tick_of,
    zone_of,
)
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Extent, Term

#: The unit of each field of a clock, and how many of it make the next.
_CLOCK = {"hour": ("h", 24), "minute": ("m", 60), "second": ("s", 60), "microsecond": ("us", 10**6)}


def time_key(term: Term) -> Term:
    """A date, a time, a timestamp or a duration as it is, and an integer as int64."""
    if not (types.is_temporal(term.type) or is_integer(term.type)):
        raise SchemaError(f"a time key must be a date, a time or an integer, not {term.type}")
    return calls.cast(term, dtypes.int64) if is_integer(term.type) else term


def ticks(term: Term) -> Term:
    """The int64 that stands for a time key."""
    return calls.cast(term, dtypes.int64)


def position(term: Term) -> Term:
    """A number or a time as int64 or float64, between which others can be interpolated."""
    require(term.type, is_number(term.type) or types.is_temporal(term.type), "a number or a time")
    if types.is_temporal(term.type) or is_integer(term.type):
        return ticks(term)
    term = calls.cast(term, dtypes.float64)
    return calls.only_if(term, calls.apply("isfinite", term))


def period_extent(
    kind: DataType, period: PeriodLike, offset: PeriodLike | None, closed: str, name: str = "period"
) -> Extent:
    """The frame that starts `offset` from each key, or else ends at it, and lasts for `period`."""
    require_choice("closed", closed, CLOSED)
    length = Step.of(period, kind, name)
    start = -length if offset is None else Step.of(offset, kind, "offset", positive=False)
    has_start, has_end = CLOSED[closed]
    end = () if start == -length else (start, length)
    return Extent("range", _distance((start,), not has_start), _distance(end, has_end - 1))


def _distance(steps: tuple[Step, ...], extra: int) -> int | CalendarDistance:
    if all(step.is_fixed for step in steps):
        return sum(step.ticks for step in steps) + extra
    return CalendarDistance((*steps, Step(ticks=int(extra))))


def fixed_length(period: PeriodLike, kind: DataType, name: str) -> tuple[int, int]:
    """A period's ticks as a numerator and a denominator, with days of 24 hours."""
    if is_integer(kind):
        return Step.of(period, kind, name, positive=False).ticks, 1
    months, days, nanoseconds, _ = parse_period(period)
    if months:
        raise SchemaError(f"{name} cannot be {period!r}, as months differ in length; give days")
    return days * DAY + nanoseconds, tick_of(kind)


def time_range(start: Term, end: Term, interval: PeriodLike, closed: str, name: str) -> Term:
    """The list of the times from one to another of the same type."""
    step = (constant(x, dtypes.int64) for x in Step.of(interval, start.type, name))
    return calls.function("calendar.range", start, end, *step, closed=closed)


def in_zone(moment: Term, zone: str | None, ambiguous: str = "raise") -> Term:
    """A timestamp without a zone as a time on a zone's clocks."""
    if zone is None:
        return moment
    return calls.function("dt.replace_zone", moment, zone=zone, ambiguous=ambiguous, strict=True)


def duration(nanoseconds: int) -> Term:
    """In the coarsest unit that holds it, so that adding it keeps a timestamp's unit if it can."""
    unit = next(unit for unit in types.TICKS_PER_SECOND if not nanoseconds % NANOSECONDS_IN[unit])
    if abs(count := nanoseconds // NANOSECONDS_IN[unit]) >= 2**63:
        raise SchemaError("this period is too long")
    return calls.cast(constant(count, dtypes.int64), types.Duration(unit))


def make_duration(amounts: Mapping[str, Term], unit: str) -> Term:
    """The sum of some numbers of units such as "h". A fraction is kept to the nearest tick."""
    finest = types.Duration(min(unit, *amounts, "s", key=NANOSECONDS_IN.__getitem__))
    parts = [
        calls.apply("multiply", calls.cast(duration(NANOSECONDS_IN[name]), finest), amount)
        for name, amount in amounts.items()
    ]
    total = calls.balanced(partial(calls.apply, "add"), parts or [constant(dt.timedelta())])
    return calls.cast(total, types.Duration(unit))


def make_time(fields: Mapping[str, Term]) -> Term:
    """The time of day with some of the fields of `_CLOCK`. One that is out of range raises."""
    total: Term = constant(0, dtypes.int64)
    for name, field in fields.items():
        require_integers(field.type)
        field, (unit, count) = calls.cast(field, dtypes.int64), _CLOCK[name]
        tests = calls.compare("<", field, constant(0)), calls.compare(">=", field, constant(count))
        reason = f"the {name} of a time must be from 0 to {count - 1:,}"
        field = calls.refusing(field, calls.any_of(tests), reason)
        nanoseconds = calls.apply("multiply", field, constant(NANOSECONDS_IN[unit]))
        total = calls.apply("add", total, nanoseconds)
    return calls.cast(total, types.time)


def combine(moment: Term, clock: Term, unit: str, zone: str | None, ambiguous: str) -> Term:
    """The timestamp with the date of one value and the time of day of another."""
    require_moment(moment.type)
    require(clock.type, clock.type is types.time, "a time of day")
    midnight = calls.cast(calls.function("dt.date", moment, strict=True), types.Timestamp(unit))
    since = calls.function("dt.count", calls.cast(clock, types.time), unit=unit, strict=True)
    naive = calls.apply("add", midnight, calls.cast(since, types.Duration(unit)))
    return in_zone(naive, zone, ambiguous)


def replace_fields(moment: Term, fields: Mapping[str, Term], ambiguous: str) -> Term:
    """The date or the timestamp with these fields, where they are not null."""

    def field(name: str) -> Term:
        own = calls.function("dt.part", moment, part=name)
        require_integers(fields.get(name, own).type)
        return calls.coalesce(fields[name], own) if name in fields else own

    require_moment(moment.type)
    day = calls.function("dt.make_date", *map(field, ("year", "month", "day")), strict=True)
    if not isinstance(kind := moment.type, types.Timestamp):
        if timed := fields.keys() & _CLOCK:
            raise SchemaError(f"a date has no {min(timed)}; cast it to a timestamp first")
        return day
    clock = make_time({name: field(name) for name in _CLOCK})
    if kind.unit == "ns":
        rest = calls.apply("remainder", field("nanosecond"), constant(1000))
        if "microsecond" in fields:
            rest = calls.choose(calls.is_null(fields["microsecond"]), rest, constant(0))
        clock = calls.apply("add", clock, calls.cast(rest, types.Duration("ns")))
    return combine(day, clock, kind.unit, zone_of(kind), ambiguous)
