"""Periods such as `"1mo2d"`, and stepping a time key by them."""

from __future__ import annotations

import datetime as dt
import re
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np

from tabular import dtypes
from tabular.column import FixedColumn, types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_integer
from tabular.functions.scalar.cast.time_zones import has_changes
from tabular.functions.scalar.fused import storage_dtype
from tabular.functions.scalar.temporal.ticks import (
    DAY,
    NANOSECONDS_IN,
    is_moment,
    tick_of,
    ticks_of,
    weighted_sum,
)
from tabular.functions.scalar.temporal.truncate_offset import offset
from tabular.jit import Array

PeriodLike: TypeAlias = str | dt.timedelta | int

#: Whether an interval holds its start and its end, for each value of `closed`.
CLOSED = {
    "left": (True, False),
    "right": (False, True),
    "both": (True, True),
    "none": (False, False),
}
FIRST_MONDAY = 4  # in days since 1970
LIMITS = np.iinfo(np.int64)

_MONTHS_IN = {"mo": 1, "q": 3, "y": 12}
_AMOUNT = r"([0-9]{1,18})(ns|us|ms|mo|[smhdwqy])"


class Period(NamedTuple):
    months: int
    days: int
    nanoseconds: int
    in_weeks: bool = False


def parse_period(period: PeriodLike) -> Period:
    if isinstance(period, dt.timedelta):
        return Period(0, 0, period // dt.timedelta(microseconds=1) * 1000)
    if not isinstance(period, str) or not re.fullmatch(f"[-+]?(?:{_AMOUNT})+", period):
        units = ", ".join([*NANOSECONDS_IN, *_MONTHS_IN])
        raise SchemaError(f"{period!r} is not a period; write it like '1d12h', in units of {units}")
    sign = -1 if period.startswith("-") else 1
    amounts = [(sign * int(count), unit) for count, unit in re.findall(_AMOUNT, period)]
    months = sum(count * _MONTHS_IN.get(unit, 0) for count, unit in amounts)
    days = sum(count * {"d": 1, "w": 7}.get(unit, 0) for count, unit in amounts)
    rest = sum(count * NANOSECONDS_IN.get(unit, 0) for count, unit in amounts) - days * DAY
    if max(abs(months), abs(days)) >= 2**63:
        raise SchemaError(f"the period {period!r} is too long")
    return Period(months, days, rest, all(unit == "w" for _, unit in amounts))


class Step(NamedTuple):
    """A period for a key of some type. It has `days` only where they can differ in length."""

    months: int = 0
    days: int = 0
    ticks: int = 0

    @classmethod
    def of(cls, period: PeriodLike, kind: DataType, name: str, positive: bool = True) -> Step:
        """The argument `name`, checked against its key. A timedelta's days follow the calendar."""
        step = cls._counted(period, kind, name) if is_integer(kind) else cls._timed(period, kind)
        if positive and not max(step) > 0:
            raise SchemaError(f"{name} must be positive, not {period!r}")
        if max(abs(step.months), abs(step.days)) >= 2**31 or abs(step.ticks) >= LIMITS.max:
            raise SchemaError(f"the period {period!r} is too long for {kind}")
        return step

    @classmethod
    def _counted(cls, period: PeriodLike, kind: DataType, name: str) -> Step:
        if isinstance(period, str) and re.fullmatch("[-+]?[0-9]{1,19}i", period):
            return cls(ticks=int(period[:-1]))
        if isinstance(period, bool) or not isinstance(period, Integral):
            raise SchemaError(f"for a key of {kind}, {name} is a count like '10i', not {period!r}")
        return cls(ticks=int(period))

    @classmethod
    def _timed(cls, period: PeriodLike, kind: DataType) -> Step:
        if not types.is_temporal(kind):
            raise SchemaError(f"a time key must be a date, a time or an integer, not {kind}")
        months, days, nanoseconds, _ = parse_period(period)
        if isinstance(period, dt.timedelta):
            days = abs(nanoseconds) // DAY * (1 if nanoseconds > 0 else -1)
            nanoseconds -= days * DAY
        if not has_changes(kind):
            days, nanoseconds = 0, nanoseconds + days * DAY
        if months and not is_moment(kind):
            raise SchemaError(f"a {kind} has no months, as {period!r} has")
        if nanoseconds % tick_of(kind):
            raise SchemaError(
                f"{period!r} is not a whole number of the ticks of {kind}; "
                "cast to a finer timestamp first"
            )
        return cls(months, days, nanoseconds // tick_of(kind))

    @property
    def is_fixed(self) -> bool:
        """Whether it has the same length wherever it starts."""
        return not (self.months or self.days)

    def __neg__(self) -> Step:
        return Step(-self.months, -self.days, -self.ticks)

    def length(self, kind: DataType, days_in_month: float = 365.2425 / 12) -> float:
        """In ticks, on average or for months of some length."""
        return (self.months * days_in_month + self.days) * (DAY // tick_of(kind)) + self.ticks

    def advance(self, ticks: Array, kind: DataType, times: Array | int = 1) -> Array:
        """The ticks so many steps on. One that leaves its type's range is a limit of int64."""
        if not len(ticks):
            return ticks
        counts = np.atleast_1d(np.asarray(times, np.int64))
        limit = np.where((counts > 0) == (max(self) > 0), LIMITS.max, LIMITS.min)
        fits = (ticks != LIMITS.max) & (ticks != LIMITS.min)
        if not self.is_fixed:
            months, days = (FixedColumn(dtypes.int64, counts * x) for x in self[:2])
            moved = offset(time_column(ticks, kind), months, days, strict=False)
            ticks, fits = ticks_of(moved), fits if moved.valid is None else fits & moved.valid
        if self.ticks:
            ticks, is_exact = weighted_sum(ticks, 1, counts, self.ticks)
            fits &= is_exact
        return ticks if fits.all() else np.where(fits, ticks, limit)


def time_column(ticks: Array, kind: DataType) -> FixedColumn:
    return FixedColumn(kind, ticks.astype(storage_dtype(kind).numpy, copy=False))


class CalendarDistance(NamedTuple):
    """The edge of a RANGE frame that lies some steps from the key, taken in turn."""

    steps: tuple[Step, ...]

    def edges(self, key: FixedColumn) -> Array:
        ticks = ticks_of(key)
        for step in self.steps:
            ticks = step.advance(ticks, key.type)
        return ticks

    def __str__(self) -> str:
        return " + ".join(map(str, self.steps))


class Hopping(NamedTuple):
    """Windows that start `every` so often, from an origin plus `offset`, and last for `period`."""

    every: Step
    period: Step
    offset: Step
    closed: str
    #: The origin is the first time truncated to this, or with None the first time itself.
    grid: Step | None
    from_monday: bool = False
