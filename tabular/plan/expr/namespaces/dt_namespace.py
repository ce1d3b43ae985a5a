"""`Expr.dt`: working on dates, times, timestamps and durations."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import require
from tabular.functions.scalar.temporal.periods import FIRST_MONDAY, parse_period
from tabular.functions.scalar.temporal.ticks import (
    DAY,
    NANOSECONDS_IN,
    require_moment,
    tick_of,
    zone_of,
)
from tabular.plan import calls, time_terms
from tabular.plan.expr.base import as_expr
from tabular.plan.expr.namespaces.namespace import Namespace
from tabular.plan.literals import constant
from tabular.plan.terms import Term

if TYPE_CHECKING:
    from tabular.plan.expr.expression import Expr

WEEKDAYS = (True, True, True, True, True, False, False)


class TemporalNamespace(Namespace):
    """Parts are int64, as the calendar and the clocks of a timestamp's own zone show them.

    A period is a `timedelta`, or text such as `"1h30m"` in the units ns, us, ms, s, m, h, d, w, mo,
    q and y. Days and longer units follow the calendar.

    >>> import datetime, tabular as tb
    >>> day = tb.col("day").dt
    >>> days = tb.Frame({"day": [datetime.date(2021, 1, 31)]})
    >>> days.select(week=day.week(), later=day.offset_by("1mo")).to_dict()
    {'week': [4], 'later': [datetime.date(2021, 2, 28)]}
    """

    def year(self) -> Expr:
        """The year. The one before 1 is 0."""
        return self._call("dt.part", part="year")

    def century(self) -> Expr:
        """The century, of which the 21st starts with 2001."""
        return (self.year() - 1) // 100 + 1

    def millennium(self) -> Expr:
        """The millennium, of which the third starts with 2001."""
        return (self.year() - 1) // 1000 + 1

    def iso_year(self) -> Expr:
        """The year to which the ISO `week` belongs."""
        return self._call("dt.part", part="iso_year")

    def is_leap_year(self) -> Expr:
        """Whether the year has 366 days."""
        year = self.year()
        return (year % 4 == 0) & ((year % 100 != 0) | (year % 400 == 0))

    def quarter(self) -> Expr:
        """The quarter, from 1 to 4."""
        return self._call("dt.part", part="quarter")

    def month(self) -> Expr:
        """The month, from 1 to 12."""
        return self._call("dt.part", part="month")

    def days_in_month(self) -> Expr:
        """The length of the month."""
        return self._call("dt.part", part="days_in_month")

    def week(self) -> Expr:
        """The ISO week, from 1 to 53."""
        return self._call("dt.part", part="week")

    def weekday(self) -> Expr:
        """The day of the week, from 1 for Monday to 7 for Sunday."""
        return self._call("dt.part", part="weekday")

    def day(self) -> Expr:
        """The day of the month, from 1."""
        return self._call("dt.part", part="day")

    def ordinal_day(self) -> Expr:
        """The day of the year, from 1."""
        return self._call("dt.part", part="ordinal_day")

    def hour(self) -> Expr:
        """The hour, from 0 to 23."""
        return self._call("dt.part", part="hour")

    def minute(self) -> Expr:
        """The minute, from 0 to 59."""
        return self._call("dt.part", part="minute")

    def second(self, *, fractional: bool = False) -> Expr:
        """The second, from 0 to 59, or as a float with its fraction."""
        whole = self._call("dt.part", part="second")
        return whole + self.nanosecond() / 1e9 if fractional else whole

    def millisecond(self) -> Expr:
        """The milliseconds since the last whole second."""
        return self._call("dt.part", part="millisecond")

    def microsecond(self) -> Expr:
        """The microseconds since the last whole second."""
        return self._call("dt.part", part="microsecond")

    def nanosecond(self) -> Expr:
        """The nanoseconds since the last whole second."""
        return self._call("dt.part", part="nanosecond")

    def date(self) -> Expr:
        """The date of a timestamp."""
        return self._call("dt.date", strict=True)

    def time(self) -> Expr:
        """The time of day of a timestamp."""
        return self._call("dt.time")

    def combine(self, time: dt.time | Expr | str, time_unit: str = "us") -> Expr:
        """The timestamp with this date and that time of day, in this one's zone."""

        def build(term: Term, clock: Term) -> Term:
            return time_terms.combine(term, clock, time_unit, zone_of(term.type), "raise")

        return self._expr._derive("dt.combine", build, as_expr(time))

    def replace(
        self,
        *,
        year: Any = None,
        month: Any = None,
        day: Any = None,
        hour: Any = None,
        minute: Any = None,
        second: Any = None,
        microsecond: Any = None,
        ambiguous: str = "raise",
    ) -> Expr:
        """The value with other parts, which are numbers or columns. A null keeps the old part.

        >>> import datetime, tabular as tb
        >>> days = tb.Frame({"day": [datetime.date(2021, 1, 31)]})
        >>> days.select(tb.col("day").dt.replace(month=6, day=1)).item()
        datetime.date(2021, 6, 1)
        """
        fields = {"year": year, "month": month, "day": day, "hour": hour, "minute": minute}
        fields |= {"second": second, "microsecond": microsecond}
        given = {name: as_expr(x) for name, x in fields.items() if x is not None}

        def build(term: Term, *parts: Term) -> Term:
            return time_terms.replace_fields(term, dict(zip(given, parts, strict=True)), ambiguous)

        return self._expr._derive("dt.replace", build, *given.values())

    def truncate(self, every: str | dt.timedelta) -> Expr:
        """The start of the period that each value is in. Weeks start on Monday."""
        return self._rounded(every, nearest=False)

    def round(self, every: str | dt.timedelta) -> Expr:
        """The nearest start of a period; the later one in a tie.

        Where the clocks change, a period of less than a day is rounded by elapsed time.
        """
        return self._rounded(every, nearest=True)

    def offset_by(self, by: str | dt.timedelta) -> Expr:
        """Each value moved by a period such as `"1mo"` or `"-2d12h"`.

        A day that the new month lacks becomes its last. `"1d"` keeps the time on the clock when
        daylight saving changes, while `"24h"` does not.
        """
        months, days, nanoseconds, _ = parse_period(by)

        def build(term: Term) -> Term:
            require_moment(term.type)
            if months or days:
                counts = constant(months, dtypes.int64), constant(days, dtypes.int64)
                term = calls.function("dt.offset", term, *counts, strict=True)
            return (
                calls.apply("add", term, time_terms.duration(nanoseconds)) if nanoseconds else term
            )

        return self._expr._derive("dt.offset_by", build)

    def month_start(self) -> Expr:
        """The same time of day on the first of the month."""
        return self._call("dt.month_edge", last=False, strict=True)

    def month_end(self) -> Expr:
        """The same time of day on the last of the month."""
        return self._call("dt.month_edge", last=True, strict=True)

    def is_business_day(
        self, *, week_mask: Iterable[bool] = WEEKDAYS, holidays: Iterable[dt.date] = ()
    ) -> Expr:
        """Whether the day is true in `week_mask`, which starts with Monday, and is no holiday."""
        return self._call(
            "calendar.is_business_day", week_mask=tuple(week_mask), holidays=tuple(holidays)
        )

    def add_business_days(
        self,
        n: Any,
        *,
        week_mask: Iterable[bool] = WEEKDAYS,
        holidays: Iterable[dt.date] = (),
        roll: str = "raise",
    ) -> Expr:
        """The same time of day, `n` business days later.

        A day that is no business day raises, unless `roll` is "forward" or "backward".
        """
        calendar = {"week_mask": tuple(week_mask), "holidays": tuple(holidays)}
        return self._call("calendar.add_business_days", as_expr(n), roll=roll, **calendar)

    def timestamp(self, time_unit: str = "us") -> Expr:
        """The same as `epoch`."""
        return self.epoch(time_unit)

    def epoch(self, time_unit: str = "us") -> Expr:
        """The whole units since 1970 in UTC, rounded down: "ns", "us", "ms", "s" or "d"."""
        return self._call("dt.count", unit=time_unit, strict=True)

    def total_days(self, *, fractional: bool = False) -> Expr:
        """The whole days in a duration, cut toward zero; or with their fraction, as a float."""
        return self._total("d", fractional)

    def total_hours(self, *, fractional: bool = False) -> Expr:
        """As `total_days`, in hours."""
        return self._total("h", fractional)

    def total_minutes(self, *, fractional: bool = False) -> Expr:
        """As `total_days`, in minutes."""
        return self._total("m", fractional)

    def total_seconds(self, *, fractional: bool = False) -> Expr:
        """As `total_days`, in seconds."""
        return self._total("s", fractional)

    def total_milliseconds(self, *, fractional: bool = False) -> Expr:
        """As `total_days`, in milliseconds."""
        return self._total("ms", fractional)

    def total_microseconds(self, *, fractional: bool = False) -> Expr:
        """As `total_days`, in microseconds."""
        return self._total("us", fractional)

    def total_nanoseconds(self, *, fractional: bool = False) -> Expr:
        """As `total_days`, in nanoseconds."""
        return self._total("ns", fractional)

    def cast_time_unit(self, time_unit: str) -> Expr:
        """A timestamp or a duration in "s", "ms", "us" or "ns"."""
        return self._cast(
            "dt.cast_time_unit",
            lambda kind: isinstance(kind, types.Timestamp | types.Duration),
            lambda kind: replace(kind, unit=time_unit),  # type: ignore[type-var]
        )

    def convert_time_zone(self, time_zone: str) -> Expr:
        """The same instants, shown in another zone. A timestamp without one is taken as UTC."""
        if time_zone is None:
            raise SchemaError("name a time zone; to drop one, use replace_time_zone(None)")
        return self._call("dt.convert_zone", zone=time_zone)

    def replace_time_zone(
        self, time_zone: str | None, *, ambiguous: str = "raise", non_existent: str = "raise"
    ) -> Expr:
        """The same time on the clock, in another zone or in none.

        A time that comes twice raises, unless `ambiguous` is "earliest", "latest" or "null". A
        skipped time raises, unless `non_existent` is "null", or "shift" to move it on by the gap.
        """
        choices = {"ambiguous": ambiguous, "non_existent": non_existent}
        return self._call("dt.replace_zone", zone=time_zone, strict=True, **choices)

    def dst_offset(self) -> Expr:
        """The duration by which daylight saving has moved the zone's clocks."""
        return self._call("dt.dst_offset")

    def base_utc_offset(self) -> Expr:
        """The duration by which the zone is ahead of UTC, without daylight saving."""
        seconds = self._call("dt.part", part="utc_offset")
        return seconds.cast(types.Duration("s")) - self.dst_offset()

    def strftime(self, format: str) -> Expr:
        """The value as text in a format such as `"%d %b %Y"`."""
        return self._call("dt.strftime", format=format)

    def to_string(self, format: str | None = None) -> Expr:
        """`strftime`, or without a format what a cast to a string gives."""
        if format is None:
            return self._cast("dt.to_string", types.is_temporal, lambda _: types.string)
        return self.strftime(format)

    def _rounded(self, every: str | dt.timedelta, nearest: bool) -> Expr:
        months, days, nanoseconds, in_weeks = parse_period(every)
        return self._call(
            "dt.truncate",
            months=months,
            nanoseconds=days * DAY + nanoseconds,
            origin=FIRST_MONDAY * in_weeks,
            nearest=nearest,
            strict=True,
        )

    def _total(self, unit: str, fractional: bool) -> Expr:
        def build(term: Term) -> Term:
            require(term.type, isinstance(term.type, types.Duration), "a duration")
            if fractional:
                return calls.function("dt.fractional_count", term, unit=unit)
            can_overflow = NANOSECONDS_IN[unit] < tick_of(term.type)
            return calls.function("dt.count", term, unit=unit, strict=can_overflow)

        return self._expr._derive("dt.total", build)

    def _cast(
        self, label: str, fits: Callable[[DataType], bool], target: Callable[[DataType], DataType]
    ) -> Expr:
        def build(term: Term) -> Term:
            if not fits(term.type):
                raise SchemaError(f"{label} does not apply to {term.type}")
            return calls.cast(term, target(term.type))

        return self._expr._derive(label, build)
