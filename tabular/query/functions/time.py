"""Functions of dates and times. Intervals, and adding them, are in `intervals`."""

from __future__ import annotations

import datetime as dt
import re
from functools import partial
from typing import Any

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError, suggestion
from tabular.functions.scalar.arguments import is_integer
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Term
from tabular.query.functions.arguments import constant_of, convert, is_literal
from tabular.query.functions.intervals import (
    MICROSECONDS_IN,
    MONTHS_IN,
    Interval,
    add_interval,
    is_interval,
)
from tabular.query.functions.registry import scalar

_FIRST_MONDAY, _MONDAY_IN_2000 = 4, 10_959  # in days since 1970
_UTC = types.Timestamp("us", "UTC")

_SPELLINGS = {
    spelling: spellings.split()[0]
    for spellings in (
        *("year years y yr yrs", "month months mon mons", "day days d dayofmonth"),
        *("decade decades dec decs", "century centuries cent", "quarter quarters"),
        *("millennium millennia millenniums mil mils", "week weeks w weekofyear"),
        *("hour hours h hr hrs", "minute minutes m min mins", "second seconds s sec secs"),
        *("millisecond milliseconds ms msec msecs", "microsecond microseconds us usec usecs"),
        *("dayofweek dow weekday", "isodow", "dayofyear doy", "isoyear", "yearweek"),
        *("epoch", "era"),
    )
    for spelling in spellings.split()
}
#: The parts that are named otherwise in `dt.part`.
_RENAMED = {"isodow": "weekday", "dayofyear": "ordinal_day", "isoyear": "iso_year"}
#: DuckDB's directives that are spelt otherwise in `dt.strftime`.
_DIRECTIVES = {"%f": "%6f", "%g": "%3f", "%n": "%9f", "%z": "%#z", "%c": "%F %T", "%x": "%F"}


def _op(name: str, term: Term, number: int) -> Term:
    return calls.apply(name, term, constant(number, dtypes.int64))


def _moment(term: Term) -> Term:
    return convert(term, types.Timestamp()) if is_literal(term, types.string) else term


def _part_name(part: Term) -> str:
    spelling = constant_of(part, str, "the part").lower()
    if spelling not in _SPELLINGS:
        raise SchemaError(f"no part of a date {spelling!r}{suggestion(spelling, _SPELLINGS)}")
    return _SPELLINGS[spelling]


def _part(name: str, moment: Term) -> Term:
    def own(part: str) -> Term:
        return calls.function("dt.part", _moment(moment), part=part)

    if name == "epoch":
        return calls.function("dt.fractional_count", _moment(moment), unit="s")
    if isinstance(moment.type, types.Duration):
        return _part_of_interval(name, moment)
    match name:
        case "dayofweek":
            return _op("remainder", own("weekday"), 7)
        case "millisecond" | "microsecond":
            seconds = _op("multiply", own("second"), 10**6 // MICROSECONDS_IN[name])
            return calls.apply("add", seconds, own(name))
        case "decade":
            return _op("truncated_divide", own("year"), 10)
        case "century" | "millennium":  # which start with the year 1, and have no number 0
            count = _op("floor_divide", _op("subtract", own("year"), 1), MONTHS_IN[name] // 12)
            return calls.apply("add", count, _part("era", moment))
        case "era":
            return convert(calls.compare(">", own("year"), constant(0)), dtypes.int64)
        case "yearweek":
            return calls.apply("add", _op("multiply", own("iso_year"), 100), own("week"))
    return own(_RENAMED.get(name, name))


def _part_of_interval(name: str, span: Term) -> Term:
    if name not in MICROSECONDS_IN or name == "week":
        raise SchemaError(f"a duration has no {name}")
    rest = calls.function("dt.count", span, unit="us", strict=True)
    if whole := {"day": None, "hour": "day", "minute": "hour"}.get(name, "minute"):
        rest = _op("truncated_remainder", rest, MICROSECONDS_IN[whole])
    return _op("truncated_divide", rest, MICROSECONDS_IN[name])


scalar("date_part", "datepart")(lambda part, moment: _part(_part_name(part), moment))
for _spelling in (*set(_SPELLINGS.values()), "dayofmonth", "weekday", "weekofyear"):
    scalar(_spelling)(partial(_part, _SPELLINGS[_spelling]))


def _truncated(moment: Term, **period: Any) -> Term:
    return calls.function("dt.truncate", moment, strict=True, **period)


def _as_timestamp(moment: Term) -> Term:
    moment = _moment(moment)
    return convert(moment, types.Timestamp()) if moment.type in (types.date, types.null) else moment


def _unit_name(part: Term) -> str:
    if (name := _part_name(part)) not in MONTHS_IN | MICROSECONDS_IN:
        raise SchemaError(f"{name} is not a unit of time")
    return name


@scalar("date_trunc", "datetrunc")
def date_trunc(part: Term, moment: Term) -> Term:
    name, moment = _unit_name(part), _as_timestamp(moment)
    if name in MONTHS_IN:
        return _truncated(moment, months=MONTHS_IN[name], origin=-1970 * 12)
    return _truncated(moment, nanoseconds=1000 * MICROSECONDS_IN[name], origin=_FIRST_MONDAY)


@scalar("time_bucket", takes_months=True)
def time_bucket(width: Term, moment: Term) -> Term:
    """Buckets of months start with 2000, and others with its first Monday."""
    if not is_interval(width) or (isinstance(width, Interval) and width.rest is not None):
        raise SchemaError("the width must be an interval of either months or shorter units")
    if isinstance(width, Interval):
        months = constant_of(width.months, int, "the width")
        return _truncated(_moment(moment), months=months, origin=30 * 12)
    length = constant_of(calls.function("dt.count", width, unit="us"), int, "the width")
    bucket = _truncated(_as_timestamp(moment), nanoseconds=1000 * length, origin=_MONDAY_IN_2000)
    return convert(bucket, types.date) if moment.type is types.date else bucket


@scalar("date_diff", "datediff")
def date_diff(part: Term, start: Term, end: Term) -> Term:
    """How many starts of the unit lie between two moments; but of weeks, how many whole ones."""
    name = _unit_name(part)

    def number(moment: Term) -> Term:
        if name in MONTHS_IN:
            month = _op("subtract", _part("month", moment), 1)
            months = calls.apply("add", _op("multiply", _part("year", moment), 12), month)
            return _op("floor_divide", months, MONTHS_IN[name])
        if name in ("day", "week"):
            return calls.function("dt.part", moment, part="days_since_1970")
        ticks = calls.function("dt.count", moment, unit="us", strict=True)
        return _op("floor_divide", ticks, MICROSECONDS_IN[name])

    count = calls.apply("subtract", number(_moment(end)), number(_moment(start)))
    return _op("truncated_divide", count, 7) if name == "week" else count


@scalar("date_add", takes_months=True)
def date_add(moment: Term, span: Term) -> Term:
    if is_interval(span):
        return add_interval(_moment(moment), span)
    return calls.apply("add", moment, span)


@scalar("last_day")
def last_day(moment: Term) -> Term:
    day = calls.function("dt.date", _moment(moment), strict=True)
    return calls.function("dt.month_edge", day, last=True, strict=True)


scalar("dayname")(lambda moment: calls.function("dt.strftime", _moment(moment), format="%A"))
scalar("monthname")(lambda moment: calls.function("dt.strftime", _moment(moment), format="%B"))


@scalar("epoch_ms")
def epoch_ms(value: Term) -> Term:
    """The milliseconds of a moment, or the moment of some milliseconds."""
    if is_integer(value.type):
        return convert(convert(value, types.Timestamp("ms")), types.Timestamp())
    if isinstance(value.type, types.Timestamp):
        value = convert(value, types.Timestamp("ms", value.type.tz))
    return calls.function("dt.count", value, unit="ms", strict=True)


def _microseconds(seconds: Term) -> Term:
    exact = calls.apply("multiply", convert(seconds, dtypes.float64), constant(1e6))
    return convert(exact, dtypes.int64)


scalar("to_timestamp")(lambda seconds: convert(_microseconds(seconds), _UTC))


def _format(format: Term) -> str:
    text = constant_of(format, str, "the format")
    return re.sub("%.", lambda found: _DIRECTIVES.get(found[0], found[0]), text)


@scalar("strftime")
def strftime(moment: Term, format: Term) -> Term:
    if moment.type is types.string and format.type is not types.string:
        moment, format = format, moment
    return calls.function("dt.strftime", _moment(moment), format=_format(format))


def _parsed(text: Term, format: Term, strict: bool) -> Term:
    from tabular.functions.scalar.temporal.time_formats import has_offset

    directives = _format(format)
    unit = "ns" if "%9f" in directives else "us"
    kind = types.Timestamp(unit, "UTC" if has_offset(directives) else None)
    trimmed = calls.function("str.strip", text)
    return calls.function("dt.strptime", trimmed, format=directives, to=kind, strict=strict)


scalar("strptime")(lambda text, format: _parsed(text, format, strict=True))
scalar("try_strptime")(lambda text, format: _parsed(text, format, strict=False))


@scalar("timezone")
def at_time_zone(zone: Term, moment: Term) -> Term:
    """What the zone's clocks show at an instant, or the instant at which they show a time."""
    name, moment = constant_of(zone, str, "the time zone"), _as_timestamp(moment)
    if getattr(moment.type, "tz", None):
        there = calls.function("dt.convert_zone", moment, zone=name)
        return calls.function("dt.replace_zone", there, zone=None)
    choices = {"ambiguous": "latest", "non_existent": "shift"}
    there = calls.function("dt.replace_zone", moment, zone=name, strict=True, **choices)
    return calls.function("dt.convert_zone", there, zone="UTC")


@scalar("now", "current_timestamp", "get_current_timestamp", reads_clock=True)
def now(began: dt.datetime) -> Term:
    return constant(began, _UTC)


scalar("current_date", "today", reads_clock=True)(lambda began: convert(now(began), types.date))
