"""Functions of dates and times. Intervals, and adding them, are in `intervals`."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError, suggestion
from tabular.functions.scalar.arguments import is_integer, require
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Term
from tabular.query.functions.arguments import (
    as_integer,
    constant_of,
    convert,
    is_constant,
    is_literal,
)
from tabular.query.functions.intervals import (
    MICROSECONDS_IN,
    MONTHS,
    MONTHS_IN,
    SHORT_UNITS,
    UNITS,
    Interval,
    add_interval,
    is_interval,
    months_and_rest,
    parse_interval,
    scale_interval,
    with_months,
)
from tabular.query.functions.registry import SCALARS, scalar

_FIRST_MONDAY, _MONDAY_IN_2000 = 4, 10_959  # in days since 1970
_JULIAN_1970 = 2_440_588
_UTC = types.Timestamp("us", "UTC")

_SPELLINGS = UNITS | SHORT_UNITS
_SPELLINGS |= {
    spelling: spellings.split()[0]
    for spellings in (
        *("day dayofmonth", "week weekofyear", "dayofweek dow weekday", "dayofyear doy"),
        *("isodow", "isoyear", "yearweek", "epoch", "era", "julian jd"),
        *("nanosecond nanoseconds ns nsec nsecs", "timezone", "timezone_hour", "timezone_minute"),
    )
    for spelling in spellings.split()
}
#: The unit that each other part counts, for truncating and subtracting.
_UNIT_OF = dict.fromkeys(("dayofweek", "isodow", "dayofyear", "julian"), "day")
_UNIT_OF |= {"yearweek": "week", "epoch": "second"}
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


def _by_any_part(build: Callable[..., Term]) -> Callable[..., Term]:
    """Lets a function's first argument, a part of a date, vary by row."""

    @wraps(build)
    def chosen(part: Term, *moments: Term) -> Term:
        if is_constant(part) or part.type is not types.string:
            return build(part, *moments)
        word, cases = SCALARS["lower"].build(part), []
        for name in dict.fromkeys(_SPELLINGS.values()):
            spellings = [constant(x) for x, meant in _SPELLINGS.items() if meant == name]
            with suppress(SchemaError):
                cases.append((calls.is_in(word, spellings), build(constant(name), *moments)))
        if not cases:
            return build(constant("day"), *moments)  # which says what is wrong
        is_unknown = calls.negate(calls.any_of(test for test, _ in cases))
        checked = calls.refusing(
            word, is_unknown, "a row names no part of a date that applies here"
        )
        return calls.only_if(calls.first_case(cases, constant(None)), calls.is_not_null(checked))

    return chosen


def _part(name: str, moment: Term) -> Term:
    def own(part: str) -> Term:
        return calls.function("dt.part", _moment(moment), part=part)

    if name != "epoch" and isinstance(span := with_months(moment), Interval):
        return _part_of_months(name, span)
    if isinstance(moment, Interval):
        raise SchemaError("months have no fixed number of seconds")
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
        case "nanosecond":
            return calls.apply("add", _op("multiply", own("second"), 10**9), own(name))
        case "julian":
            clock = calls.function("dt.time", _as_timestamp(moment))
            fraction = calls.function("dt.fractional_count", clock, unit="d")
            return calls.apply("add", _op("add", own("days_since_1970"), _JULIAN_1970), fraction)
        case "timezone":
            return own("utc_offset")
        case "timezone_hour":
            return _op("truncated_divide", own("utc_offset"), 3600)
        case "timezone_minute":
            return _op("truncated_divide", _op("truncated_remainder", own("utc_offset"), 3600), 60)
        case "decade":
            return _op("truncated_divide", own("year"), 10)
        case "century" | "millennium":  # which start with the year 1, and have no number 0
            count = _op("floor_divide", _op("subtract", own("year"), 1), MONTHS_IN[name] // 12)
            return calls.apply("add", count, _part("era", moment))
        case "era":
            return convert(calls.compare(">", own("year"), constant(0)), dtypes.int64)
        case "yearweek":
            year, week = own("iso_year"), own("week")
            signed = calls.choose(
                calls.compare(">", year, constant(0)), week, _op("multiply", week, -1)
            )
            return calls.apply("add", _op("multiply", year, 100), signed)
    return own(_RENAMED.get(name, name))


def _part_of_months(name: str, span: Interval) -> Term:
    months, rest = months_and_rest(span)
    if name not in MONTHS_IN:
        return _part_of_interval(name, rest)
    if name not in ("month", "quarter"):
        return _op("truncated_divide", months, MONTHS_IN[name])
    month = _op("truncated_remainder", months, 12)
    return month if name == "month" else _op("add", _op("truncated_divide", month, 3), 1)


def _part_of_interval(name: str, span: Term) -> Term:
    if name in MONTHS_IN:
        return calls.only_if(
            constant(int(name == "quarter"), dtypes.int64), calls.is_not_null(span)
        )
    if name not in MICROSECONDS_IN or name == "week":
        raise SchemaError(f"a duration has no {name}")
    rest = calls.function("dt.count", span, unit="us", strict=True)
    if whole := {"day": None, "hour": "day", "minute": "hour"}.get(name, "minute"):
        rest = _op("truncated_remainder", rest, MICROSECONDS_IN[whole])
    return _op("truncated_divide", rest, MICROSECONDS_IN[name])


@scalar("date_part", "datepart", takes_months=True, takes_null_settings=True)
@_by_any_part
def date_part(part: Term, moment: Term) -> Term:
    """A list of parts gives a struct."""
    if not isinstance(part.type, types.List):
        return _part(_part_name(part), moment)
    names = constant_of(part, list, "the parts")
    if not names or len(set(names)) < len(names):
        raise SchemaError("name one part or more, and each only once")
    fields = [_part(_part_name(constant(name)), moment) for name in names]
    packed = calls.function("struct.pack", *fields, names=tuple(names))
    return calls.only_if(packed, calls.is_not_null(fields[0]))


for _spelling in (*set(_SPELLINGS.values()), "dayofmonth", "weekday", "weekofyear"):
    scalar(_spelling, takes_months=True)(partial(_part, _SPELLINGS[_spelling]))
scalar("days_in_month")(lambda moment: _part("days_in_month", moment))


def _truncated(moment: Term, **period: Any) -> Term:
    return calls.function("dt.truncate", moment, strict=True, **period)


def _as_timestamp(moment: Term) -> Term:
    moment = _moment(moment)
    return convert(moment, types.Timestamp()) if moment.type in (types.date, types.null) else moment


def _unit_name(part: Term) -> str:
    name = _part_name(part)
    if (name := _UNIT_OF.get(name, name)) not in MONTHS_IN | MICROSECONDS_IN:
        raise SchemaError(f"{name} is not a unit of time")
    return name


@scalar("date_trunc", "datetrunc", takes_null_settings=True)
@_by_any_part
def date_trunc(part: Term, moment: Term) -> Term:
    moment = _as_timestamp(moment)
    if _part_name(part) == "isoyear":  # whose first week has the 4th of January
        january = make_date(_part("isoyear", moment), constant(1), constant(4))
        return date_trunc(constant("week"), convert(january, moment.type))
    name = _unit_name(part)
    if name in MONTHS_IN:
        return _truncated(moment, months=MONTHS_IN[name], origin=-1970 * 12)
    return _truncated(moment, nanoseconds=1000 * MICROSECONDS_IN[name], origin=_FIRST_MONDAY)


@scalar("time_bucket", takes_months=True, takes_null_settings=True)
def time_bucket(width: Term, moment: Term, origin: Term | None = None) -> Term:
    """Buckets of months start with 2000, and others with its first Monday.

    `origin` is another start, an interval by which to move them, or the zone to count them in.
    """
    if is_literal(width, types.string):
        width = parse_interval(width.value)
    if not is_interval(width) or (isinstance(width, Interval) and width.rest is not None):
        raise SchemaError("the width must be an interval of either months or shorter units")
    if isinstance(moment, Interval):
        raise SchemaError("time_bucket needs a date or a time after its width")
    stamp = _as_timestamp(moment)
    if origin is None:
        bucket = _bucket(width, stamp)
    elif is_interval(origin):
        back = _negated(origin)
        bucket = add_interval(_bucket(width, add_interval(stamp, back)), origin)
    elif origin.type is types.string and getattr(stamp.type, "tz", None):
        bucket = _bucket_in_zone(width, stamp, constant_of(origin, str, "the time zone"))
    else:
        bucket = _bucket(width, stamp, _as_timestamp(origin))
    return convert(bucket, types.date) if moment.type is types.date else bucket


def _negated(span: Term) -> Term:
    if isinstance(span, Interval):
        return scale_interval(span, constant(-1))
    return calls.apply("negative", span)


def _bucket(width: Term, moment: Term, origin: Term | None = None) -> Term:
    """Of the origin of buckets of months, only the month counts."""
    if isinstance(width, Interval):
        first = (
            2000 * 12 if origin is None else constant_of(_month_number(origin), int, "the origin")
        )
        months = constant_of(width.months, int, "the width")
        return _truncated(moment, months=months, origin=first - 1970 * 12)
    length = _width(width)
    if origin is None:
        return _truncated(moment, nanoseconds=1000 * length, origin=_MONDAY_IN_2000)
    moment, origin = calls.unify([moment, origin])
    since = calls.function(
        "dt.count", calls.apply("subtract", moment, origin), unit="us", strict=True
    )
    start = _op("multiply", _op("floor_divide", since, length), length)
    return calls.apply("add", origin, convert(start, types.Duration()))


def _width(width: Term) -> int:
    length = constant_of(calls.function("dt.count", width, unit="us"), int, "the width")
    if length <= 0:
        raise SchemaError("the width must be positive")
    return length


def _bucket_in_zone(width: Term, moment: Term, zone: str) -> Term:
    """Days and months follow the zone's clocks, and anything shorter counts from its midnight."""
    if isinstance(width, Interval) or not _width(width) % MICROSECONDS_IN["day"]:
        there = _bucket(width, calls.function("dt.convert_zone", moment, zone=zone))
        return convert(there, moment.type)
    origin = at_time_zone(constant(zone), constant(dt.datetime(2000, 1, 3)))
    return _bucket(width, moment, convert(origin, moment.type))


def _month_number(moment: Term) -> Term:
    month = _op("subtract", _part("month", moment), 1)
    return calls.apply("add", _op("multiply", _part("year", moment), 12), month)


def _same_timestamps(*moments: Term) -> list[Term]:
    """Dates and timestamps in microseconds and in one zone."""
    moments = tuple(map(_as_timestamp, moments))
    for moment in moments:
        require(moment.type, isinstance(moment.type, types.Timestamp), "a date or a timestamp")
    zone = next(filter(None, (getattr(x.type, "tz", None) for x in moments)), None)
    return [convert(moment, types.Timestamp("us", zone)) for moment in moments]


@scalar("date_sub", "datesub", takes_null_settings=True)
@_by_any_part
def date_sub(part: Term, start: Term, end: Term) -> Term:
    """How many whole units lie between two moments."""
    name = _unit_name(part)
    if not start.type is end.type is types.time:
        start, end = _same_timestamps(start, end)
    if name not in MONTHS_IN:
        ticks = calls.function(
            "dt.count", calls.apply("subtract", end, start), unit="us", strict=True
        )
        return _op("truncated_divide", ticks, MICROSECONDS_IN[name])
    is_back = calls.compare(">", start, end)
    first, last = calls.choose(is_back, end, start), calls.choose(is_back, start, end)
    months = calls.apply("subtract", _month_number(last), _month_number(first))
    overshoots = calls.compare(">", calls.function("dt.offset", first, months, strict=True), last)
    count = _op("floor_divide", calls.apply("subtract", months, overshoots), MONTHS_IN[name])
    return calls.choose(is_back, calls.apply("negative", count), count)


@scalar("age", reads_clock=True)
def age(began: dt.datetime, end: Term, start: Term | None = None) -> Term:
    """A duration, which raises at a month or more unless `with_months` takes it apart."""
    if start is None:
        end, start = convert(now(began), types.date), end
    return calls.function("dt.age", *_same_timestamps(end, start), part="whole")


def is_time_series(arguments: Sequence[Term]) -> bool:
    if not any(is_interval(x) or types.is_temporal(x.type) for x in arguments):
        return False
    if len(arguments) != 3 or is_integer(arguments[2].type):
        raise SchemaError("a series of times needs a start, a stop and an interval")
    return True


def time_series(name: str, start: Term, stop: Term, step: Term) -> Term:
    """`range` or `generate_series` of timestamps, as a list."""
    months, rest = months_and_rest(step)
    ticks = calls.function("dt.count", rest, unit="us", strict=True)
    arguments = *_same_timestamps(start, stop), months, constant(0, dtypes.int64), ticks
    closed = "left" if name == "range" else "both"
    return calls.function("calendar.range", *arguments, closed=closed, cumulative=True)


@scalar("make_date")
def make_date(year: Term, month: Term | None = None, day: Term | None = None) -> Term:
    """From its three parts, from a struct of them, or from the days since 1970."""
    if month is not None and day is not None:
        return calls.function("dt.make_date", year, month, day, strict=True)
    if month is not None:
        raise SchemaError("make_date takes a year, a month and a day, or one number of days")
    if isinstance(year.type, types.Struct):
        fields = (calls.function("struct.field", year, field=x) for x in ("year", "month", "day"))
        return make_date(*fields)
    return convert(as_integer(year, "the days"), types.date)


def _since_midnight(hour: Term, minute: Term, seconds: Term) -> Term:
    """A duration. A leap second runs into the next minute."""
    from tabular.plan.time_terms import make_time

    start = calls.function("dt.count", make_time({"hour": hour, "minute": minute}), unit="us")
    micros = _microseconds(seconds)
    tests = (
        calls.compare("<", micros, constant(0)),
        calls.compare(">", micros, constant(61 * 10**6)),
    )
    micros = calls.refusing(
        micros, calls.any_of(tests), "the second of a time must be from 0 to 60"
    )
    return convert(calls.apply("add", start, micros), types.Duration())


@scalar("make_time")
def make_time(hour: Term, minute: Term, seconds: Term) -> Term:
    since = calls.function("dt.count", _since_midnight(hour, minute, seconds), unit="ns")
    return convert(since, types.time)


@scalar("make_timestamp")
def make_timestamp(*parts: Term) -> Term:
    if len(parts) == 1:
        return convert(as_integer(parts[0], "the microseconds"), types.Timestamp())
    if len(parts) != 6:
        raise SchemaError("give a year, month, day, hour, minute and second, or microseconds alone")
    return calls.apply("add", _as_timestamp(make_date(*parts[:3])), _since_midnight(*parts[3:]))


@scalar("make_timestamptz")
def make_timestamptz(*parts: Term) -> Term:
    zone = parts[6] if len(parts) == 7 else constant("UTC")
    return at_time_zone(zone, make_timestamp(*(parts[:6] if len(parts) == 7 else parts)))


@scalar("make_timestamp_ms")
def make_timestamp_ms(count: Term) -> Term:
    return epoch_ms(as_integer(count, "the milliseconds"))


scalar("make_timestamp_ns")(
    lambda count: convert(as_integer(count, "the nanoseconds"), types.Timestamp("ns"))
)


@scalar("date_diff", "datediff", takes_null_settings=True)
@_by_any_part
def date_diff(part: Term, start: Term, end: Term) -> Term:
    """How many starts of the unit lie between two moments; but of weeks, how many whole ones."""
    name = "isoyear" if _part_name(part) == "isoyear" else _unit_name(part)

    def number(moment: Term) -> Term:
        if name == "isoyear":
            return _part(name, moment)
        if name in MONTHS_IN:
            return _op("floor_divide", _month_number(moment), MONTHS_IN[name])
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


@scalar("strftime", takes_null_settings=True)
def strftime(moment: Term, format: Term) -> Term:
    if moment.type is types.string and format.type is not types.string:
        moment, format = format, moment
    return calls.function("dt.strftime", _moment(moment), format=_format(format))


def _parsed(text: Term, format: Term, strict: bool) -> Term:
    from tabular.functions.scalar.temporal.time_formats import has_offset

    if isinstance(format.type, types.List):  # the first that fits
        if not (formats := [*map(constant, constant_of(format, list, "the formats"))]):
            raise SchemaError("give one format or more")
        tries = [_parsed(text, x, strict and x is formats[-1]) for x in formats]
        return calls.coalesce(*tries)
    directives = _format(format)
    unit = "ns" if "%9f" in directives else "us"
    kind = types.Timestamp(unit, "UTC" if has_offset(directives) else None)
    trimmed = calls.function("str.strip", text)
    return calls.function("dt.strptime", trimmed, format=directives, to=kind, strict=strict)


scalar("strptime", takes_null_settings=True)(
    lambda text, format: _parsed(text, format, strict=True)
)
scalar("try_strptime", takes_null_settings=True)(
    lambda text, format: _parsed(text, format, strict=False)
)


@scalar("timezone")
def timezone(zone: Term, moment: Term | None = None) -> Term:
    return _part("timezone", zone) if moment is None else at_time_zone(zone, moment)


def at_time_zone(zone: Term, moment: Term) -> Term:
    """What the zone's clocks show at an instant, or the instant at which they show a time."""
    name, moment = constant_of(zone, str, "the time zone"), _as_timestamp(moment)
    if getattr(moment.type, "tz", None):
        there = calls.function("dt.convert_zone", moment, zone=name)
        return calls.function("dt.replace_zone", there, zone=None)
    choices = {"ambiguous": "latest", "non_existent": "shift"}
    there = calls.function("dt.replace_zone", moment, zone=name, strict=True, **choices)
    return calls.function("dt.convert_zone", there, zone="UTC")


@scalar(
    "now", "current_timestamp", "get_current_timestamp", "transaction_timestamp", reads_clock=True
)
def now(began: dt.datetime) -> Term:
    return constant(began, _UTC)


@scalar("ago", reads_clock=True, takes_months=True)
def ago(began: dt.datetime, span: Term) -> Term:
    return add_interval(now(began), _negated(Interval(MONTHS, *months_and_rest(span))))


scalar("current_localtimestamp", "localtimestamp", reads_clock=True)(
    lambda began: constant(began.replace(tzinfo=None))
)
scalar("current_localtime", "localtime", "current_time", "get_current_time", reads_clock=True)(
    lambda began: constant(began.time())
)
scalar("current_date", "today", reads_clock=True)(lambda began: convert(now(began), types.date))
