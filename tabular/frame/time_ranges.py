"""`date_range` and its kin: evenly spaced dates and times, as rows or as a list in each row."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable
from typing import Any

from tabular.column import Batch, Schema, types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.frame.eager import Frame
from tabular.functions.scalar.arguments import require
from tabular.functions.scalar.temporal.periods import PeriodLike, parse_period
from tabular.functions.scalar.temporal.ticks import require_moment, zone_of
from tabular.functions.supertype import finest_unit
from tabular.plan import calls, node_builder, nodes, time_terms
from tabular.plan.expr.base import bind_named
from tabular.plan.expr.expression import Expr
from tabular.plan.expr.time_constructors import from_arguments
from tabular.plan.terms import Term


def _ranges(
    label: str,
    convert: Callable[[Term, Term], Term],
    start: Any,
    end: Any,
    interval: PeriodLike,
    closed: str,
) -> Expr:
    """`convert` gives one end in the type of the range, given the other too."""

    def build(first: Term, last: Term) -> Term:
        ends = convert(first, last), convert(last, first)
        return time_terms.time_range(*ends, interval, closed, "interval")

    return from_arguments(label, build, start, end)


def _result(ranges: Expr, eager: bool, as_rows: bool) -> Any:
    if not eager:
        return ranges.explode(keep_nulls=False) if as_rows else ranges
    terms = bind_named(Schema(), [ranges], {})
    plan = node_builder.project(nodes.Source(Batch({}, 1), Schema()), terms)
    frame = Frame()._then(nodes.Explode(plan, tuple(terms), False) if as_rows else plan)
    return frame[frame.columns[0]]


def _as_date(end: Term, other: Term) -> Term:
    require_moment(end.type)
    return calls.cast(calls.function("dt.date", end, strict=True), types.date)


def date_range(
    start: Any, end: Any, interval: PeriodLike = "1d", *, closed: str = "both", eager: bool = False
) -> Any:
    """The dates from `start` to `end`, as an expression, or if `eager` as a `Series`.

    `closed` says which ends may be among them: "both", "left", "right" or "none".

    >>> import datetime, tabular as tb
    >>> ends = datetime.date(2024, 1, 31), datetime.date(2024, 4, 1)
    >>> tb.date_range(*ends, "1mo", eager=True).dt.to_string().to_list()
    ['2024-01-31', '2024-02-29', '2024-03-31']
    """
    return _result(date_ranges(start, end, interval, closed=closed), eager, True)


def date_ranges(
    start: Any, end: Any, interval: PeriodLike = "1d", *, closed: str = "both", eager: bool = False
) -> Any:
    """A `date_range` for each row, as a list.

    >>> import datetime, tabular as tb
    >>> stays = tb.Frame({"came": [datetime.date(2024, 1, 1)], "left": [datetime.date(2024, 1, 4)]})
    >>> stays.select(nights=tb.date_ranges("came", "left", closed="left").list.len()).item()
    3
    """
    return _result(_ranges("date_ranges", _as_date, start, end, interval, closed), eager, False)


def datetime_range(
    start: Any,
    end: Any,
    interval: PeriodLike = "1d",
    *,
    closed: str = "both",
    time_unit: str | None = None,
    time_zone: str | None = None,
    eager: bool = False,
) -> Any:
    """As `date_range`, for timestamps. An end without a zone is read on the clocks of `time_zone`.

    >>> import datetime, tabular as tb
    >>> ends = datetime.date(2024, 3, 31), datetime.date(2024, 4, 1)
    >>> len(tb.datetime_range(*ends, "1h", closed="left", time_zone="Europe/Paris", eager=True))
    23
    """
    ranges = datetime_ranges(
        start, end, interval, closed=closed, time_unit=time_unit, time_zone=time_zone
    )
    return _result(ranges, eager, True)


def datetime_ranges(
    start: Any,
    end: Any,
    interval: PeriodLike = "1d",
    *,
    closed: str = "both",
    time_unit: str | None = None,
    time_zone: str | None = None,
    eager: bool = False,
) -> Any:
    """A `datetime_range` for each row, as a list."""

    def convert(term: Term, other: Term) -> Term:
        require_moment(term.type)
        kinds: list[DataType] = [
            x.type for x in (term, other) if isinstance(x.type, types.Timestamp)
        ]
        zones = {zone_of(kind) for kind in kinds} - {None}
        if time_zone is None and len(zones) > 1:
            raise SchemaError(
                "the ends of this range are in different zones; name one in time_zone"
            )
        zone = time_zone or next(iter(zones), None)
        is_fine = parse_period(interval).nanoseconds % 1000
        unit = time_unit or ("ns" if is_fine else finest_unit(*kinds) if kinds else "us")
        if zone_of(term.type):
            return calls.cast(term, types.Timestamp(unit, zone))
        return time_terms.in_zone(calls.cast(term, types.Timestamp(unit)), zone)

    return _result(_ranges("datetime_ranges", convert, start, end, interval, closed), eager, False)


def _as_time(end: Term, other: Term) -> Term:
    require(end.type, end.type is types.time, "a time of day")
    return calls.cast(end, types.time)


def time_range(
    start: Any = None,
    end: Any = None,
    interval: PeriodLike = "1h",
    *,
    closed: str = "both",
    eager: bool = False,
) -> Any:
    """As `date_range`, for times of day: by default from midnight to the day's end.

    >>> import tabular as tb
    >>> tb.time_range(interval="12h", eager=True).to_list()
    [datetime.time(0, 0), datetime.time(12, 0)]
    """
    return _result(time_ranges(start, end, interval, closed=closed), eager, True)


def time_ranges(
    start: Any = None,
    end: Any = None,
    interval: PeriodLike = "1h",
    *,
    closed: str = "both",
    eager: bool = False,
) -> Any:
    """A `time_range` for each row, as a list."""
    ends = dt.time.min if start is None else start, dt.time.max if end is None else end
    return _result(_ranges("time_ranges", _as_time, *ends, interval, closed), eager, False)
