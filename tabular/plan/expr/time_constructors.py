"""Expression constructors for dates, times and durations, from their parts or from a count."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from tabular import dtypes
from tabular.column import types
from tabular.functions.scalar.arguments import is_integer, is_number, require, require_choice
from tabular.plan import calls, time_terms
from tabular.plan.expr.base import Combined, as_expr
from tabular.plan.expr.expression import Expr
from tabular.plan.expr.namespaces.dt_namespace import WEEKDAYS
from tabular.plan.terms import Term


def from_arguments(label: str, build: Callable[..., Term], *values: Any) -> Expr:
    """An expression of some values, among which a string names a column."""
    text = f"{label}({', '.join(map(repr, values))})"
    return Expr(Combined(build, [*map(as_expr, values)]), text)


def _from_fields(label: str, build: Callable[[dict[str, Term]], Term], **fields: Any) -> Expr:
    """An expression named `label`, of the fields that are not None; of a 0 if none is."""
    given = {name: x for name, x in fields.items() if x is not None} or {next(iter(fields)): 0}
    return from_arguments(
        label, lambda *terms: build(dict(zip(given, terms, strict=True))), *given.values()
    ).alias(label)


def date(year: Any, month: Any, day: Any) -> Expr:
    """What calling the type `tb.date` gives."""
    build = partial(calls.function, "dt.make_date", strict=True)
    return from_arguments("date", build, year, month, day).alias("date")


def time(hour: Any = None, minute: Any = None, second: Any = None, microsecond: Any = None) -> Expr:
    """What calling the type `tb.time` gives."""
    fields = {"hour": hour, "minute": minute, "second": second, "microsecond": microsecond}
    return _from_fields("time", time_terms.make_time, **fields)


def datetime(
    year: Any,
    month: Any,
    day: Any,
    hour: Any = None,
    minute: Any = None,
    second: Any = None,
    microsecond: Any = None,
    *,
    time_unit: str = "us",
    time_zone: str | None = None,
    ambiguous: str = "raise",
) -> Expr:
    """A timestamp from its parts, as the clocks of `time_zone` show them.

    `tb.date(year, month, day)` and `tb.time(hour, minute, second, microsecond)` give its halves.
    A part that is out of range raises. `ambiguous` is as in `dt.replace_time_zone`.

    >>> import tabular as tb
    >>> tb.Frame({"year": [2024], "hour": [6]}).select(tb.datetime("year", 2, 29, "hour")).item()
    datetime.datetime(2024, 2, 29, 6, 0)
    """
    build = partial(time_terms.combine, unit=time_unit, zone=time_zone, ambiguous=ambiguous)
    halves = date(year, month, day), time(hour, minute, second, microsecond)
    return from_arguments("datetime", build, *halves).alias("datetime")


def duration(
    *,
    weeks: Any = None,
    days: Any = None,
    hours: Any = None,
    minutes: Any = None,
    seconds: Any = None,
    milliseconds: Any = None,
    microseconds: Any = None,
    nanoseconds: Any = None,
    time_unit: str | None = None,
) -> Expr:
    """The sum of these amounts, with days of 24 hours: in "us", or in "ns" if it has nanoseconds.

    >>> import tabular as tb
    >>> tb.Frame({"n": [2]}).select(tb.duration(days="n", hours=0.5)).item()
    datetime.timedelta(days=2, seconds=1800)
    """
    unit = types.Duration(time_unit or ("us" if nanoseconds is None else "ns")).unit
    amounts = {"w": weeks, "d": days, "h": hours, "m": minutes, "s": seconds}
    amounts |= {"ms": milliseconds, "us": microseconds, "ns": nanoseconds}
    return _from_fields("duration", partial(time_terms.make_duration, unit=unit), **amounts)


def from_epoch(column: Any, time_unit: str = "s") -> Any:
    """The timestamp so many "s", "ms", "us" or "ns" after 1970, or for "d" the date.

    A `Series` gives a series, and anything else an expression.

    >>> import tabular as tb
    >>> tb.Frame({"t": [86_400.5]}).select(tb.from_epoch("t")).item()
    datetime.datetime(1970, 1, 2, 0, 0, 0, 500000)
    """
    require_choice("time_unit", time_unit, ("d", *types.TICKS_PER_SECOND))
    if hasattr(type(column), "to_frame"):
        return column.to_frame().select(from_epoch(column.name, time_unit))[column.name]
    unit = "ns" if time_unit == "ns" else "us"

    def build(count: Term) -> Term:
        if time_unit == "d":
            require(count.type, is_integer(count.type), "a whole number of days")
            return calls.cast(count, types.date)
        require(count.type, is_number(count.type), "a number")
        since = time_terms.make_duration({time_unit: count}, unit)
        return calls.cast(calls.cast(since, dtypes.int64), types.Timestamp(unit))

    return from_arguments("from_epoch", build, column)


def business_day_count(
    start: Any, end: Any, week_mask: Iterable[bool] = WEEKDAYS, holidays: Iterable[dt.date] = ()
) -> Expr:
    """The business days from one date up to, but without, another; see `dt.is_business_day`.

    >>> import datetime, tabular as tb
    >>> orders = tb.Frame({"sent": [datetime.date(2024, 1, 5)]})
    >>> orders.select(tb.business_day_count("sent", datetime.date(2024, 1, 9))).item()
    2
    """
    calendar = {"week_mask": tuple(week_mask), "holidays": tuple(holidays)}
    build = partial(calls.function, "calendar.business_day_count", **calendar)
    return from_arguments("business_day_count", build, start, end)
