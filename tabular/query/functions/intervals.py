"""INTERVAL, and adding one to a date or a time.

Days and less make a duration. No column type holds months, so an interval that has them exists
only while the query is planned, until it is added to something.
"""

from __future__ import annotations

import datetime as dt
import decimal
import re
from fractions import Fraction
from functools import partial

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError, suggestion
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Call, Const, Term
from tabular.query.functions.arguments import as_integer, constant_of, convert, is_literal
from tabular.query.functions.registry import scalar
from tabular.records import frozen

MONTHS = types.SimpleType("an interval of months")

_SECOND = 10**6
MONTHS_IN = {"month": 1, "quarter": 3, "year": 12, "decade": 120}
MONTHS_IN |= {"century": 1200, "millennium": 12000}
MICROSECONDS_IN = {"microsecond": 1, "millisecond": 1000, "second": _SECOND}
MICROSECONDS_IN |= {"minute": 60 * _SECOND, "hour": 3600 * _SECOND, "day": 86400 * _SECOND}
MICROSECONDS_IN |= {"week": 7 * 86400 * _SECOND}
#: The units that may follow an amount, by each of their spellings.
UNITS = {unit + end: unit for unit in (*MONTHS_IN, *MICROSECONDS_IN) for end in ("", "s")}
UNITS |= {"centuries": "century", "millennia": "millennium"}
#: The other spellings that they have in text.
SHORT_UNITS = {
    spelling: spellings.split()[0]
    for spellings in (
        *("millennium mil mils", "century c cent", "decade dec decs", "year y yr yrs"),
        *("month mon mons", "week w", "day d", "hour h hr hrs", "minute m min mins"),
        *("second s sec secs", "millisecond ms msec msecs msecond mseconds"),
        "microsecond us usec usecs usecond useconds",
    )
    for spelling in spellings.split()
}
_NUMBER = r"[-+]?\d{1,19}(?:\.\d+)?"
_PART = re.compile(
    rf"\s*(?:(?P<amount>{_NUMBER})\s*(?P<unit>[a-z]+)"
    r"|(?P<minus>-?)(?P<hour>\d{1,9}):(?P<minute>[0-5]?\d)(?::(?P<second>[0-5]?\d(?:\.\d+)?))?)\s*"
)


@frozen(eq=False)
class Interval(Term):
    """Some months, as int64, and then perhaps a duration."""

    months: Term
    rest: Term | None = None

    @property
    def children(self) -> tuple[Term, ...]:
        return (self.months,) if self.rest is None else (self.months, self.rest)


@scalar("interval")
def interval(amount: Term, unit: Term | None = None) -> Term:
    if unit is None:
        return parse_interval(constant_of(amount, str, "an interval without a unit"))
    if is_literal(amount, types.string):
        if not re.fullmatch(_NUMBER, amount.value.strip()):
            raise SchemaError(f"the amount of an interval must be a number, not {amount.value!r}")
        amount = constant(decimal.Decimal(amount.value))
    return _of_unit(_unit(constant_of(unit, str, "the unit")), amount)


def parse_interval(text: str) -> Term:
    """The interval written as in `1 year 2 days 03:04:05`, `3 weeks ago`, or as seconds."""
    months = ticks = Fraction(0)
    lowered, position = text.lower().strip().removeprefix("@"), 0
    sign, lowered = -1 if lowered.endswith(" ago") else 1, lowered.removesuffix(" ago")
    lowered += " seconds" * bool(re.fullmatch(_NUMBER, lowered))
    while position < len(lowered) or not position:
        if (part := _PART.match(lowered, position)) is None:
            raise SchemaError(f"{text!r} is not an interval; write it like '1 day 2 hours'")
        position = part.end()
        if part["unit"]:
            amount, unit = _exactly(part["amount"]), _unit(part["unit"])
            months += amount * MONTHS_IN.get(unit, 0)
            ticks += amount * MICROSECONDS_IN.get(unit, 0)
        else:
            units = ("hour", "minute", "second")
            clock = sum(_exactly(part[u] or 0) * MICROSECONDS_IN[u] for u in units)
            ticks += -clock if part["minus"] else clock
    months, ticks = sign * months, sign * ticks
    if months != int(months):
        raise SchemaError(f"{text!r} is not a whole number of months")
    if not months:
        return _duration(int(ticks))
    return Interval(MONTHS, _months(int(months)), _duration(int(ticks)) if ticks else None)


def with_months(term: Term) -> Term:
    """An `age` with its months, which it can keep only where an `Interval` may stand."""
    if not (
        isinstance(term, Call) and term.function == "dt.age" and ("part", "whole") in term.options
    ):
        return term
    months, rest = (calls.function("dt.age", *term.arguments, part=x) for x in ("months", "rest"))
    return Interval(MONTHS, months, rest)


def months_and_rest(span: Term) -> tuple[Term, Term]:
    """The months of an interval, and its duration."""
    if is_literal(span, types.string):
        span = parse_interval(span.value)
    if isinstance(span := with_months(span), Interval):
        return span.months, span.rest or _duration(0)
    if not (is_interval(span) or span.type is types.null):
        raise SchemaError(f"expected an interval, not {span.type}")
    return _months(0), span if is_interval(span) else constant(None, types.Duration())


def is_interval(term: Term) -> bool:
    return isinstance(term, Interval) or isinstance(term.type, types.Duration)


def add_interval(moment: Term, span: Term) -> Term:
    """A date, a time or another interval, plus an interval. A date becomes a timestamp."""
    if not is_interval(moment):
        span = with_months(span)
    if isinstance(moment, Interval) or (is_interval(moment) and isinstance(span, Interval)):
        return _sum(moment, span)
    if moved := _move_literal_date(moment, span):
        return moved
    if moment.type is types.date or moment.type is types.null:
        moment = convert(moment, types.Timestamp())
    if not isinstance(span, Interval):
        return calls.apply("add", moment, span)
    shifted = calls.function("dt.offset", moment, span.months, strict=True)
    return shifted if span.rest is None else calls.apply("add", shifted, span.rest)


def _move_literal_date(day: Term, span: Term) -> Const | None:
    """The common `date '1995-01-01' + interval 1 year`, with no kernel to write and compile."""
    step = span.months if isinstance(span, Interval) and span.rest is None else span
    if not (isinstance(day, Const) and type(day.value) is dt.date and isinstance(step, Const)):
        return None
    start = dt.datetime.combine(day.value, dt.time())
    try:
        if step.type == types.Duration() and type(step.value) is dt.timedelta:
            return constant(start + step.value, types.Timestamp())
        if step is not span and step.value is not None:
            years, month = divmod(start.month - 1 + step.value, 12)
            return constant(start.replace(start.year + years, month + 1), types.Timestamp())
    except (ValueError, OverflowError):  # a month that is too short, or a year past Python's
        pass
    return None


def scale_interval(span: Interval, factor: Term) -> Term:
    factor = as_integer(factor, "a multiplier of months")
    rest = span.rest and calls.apply("multiply", span.rest, factor)
    return Interval(MONTHS, calls.apply("multiply", span.months, factor), rest)


def _sum(*spans: Term) -> Term:
    def total(terms: list[Term]) -> Term:
        return calls.balanced(lambda a, b: calls.apply("add", a, b), terms)

    months = [span.months for span in spans if isinstance(span, Interval)]
    rests = [rest for x in spans if (rest := x.rest if isinstance(x, Interval) else x)]
    return Interval(MONTHS, total(months), total(rests) if rests else None)


def _exactly(number: str | int | decimal.Decimal) -> Fraction:
    """Arithmetic on a `Decimal` would round to the precision of the caller's context."""
    return Fraction(decimal.Decimal(number))


def _unit(spelling: str) -> str:
    if unit := UNITS.get(spelling.lower()) or SHORT_UNITS.get(spelling.lower()):
        return unit
    raise SchemaError(f"no unit of time {spelling!r}{suggestion(spelling, UNITS)}")


def _of_unit(unit: str, amount: Term) -> Term:
    keeps_fraction = unit in ("second", "millisecond")
    if isinstance(amount, Const) and type(amount.value) in (int, decimal.Decimal):
        count = _exactly(amount.value) if keeps_fraction else int(amount.value)
        if unit in MONTHS_IN:
            return Interval(MONTHS, _months(int(count) * MONTHS_IN[unit]))
        return _duration(int(count * MICROSECONDS_IN[unit]))
    if keeps_fraction:
        exact, size = convert(amount, dtypes.float64), constant(MICROSECONDS_IN[unit])
        amount, unit = calls.apply("multiply", exact, size), "microsecond"
    whole = calls.cast(amount, dtypes.int64, rounding=keeps_fraction)
    if unit in MONTHS_IN:
        # Through int32, so that the product cannot wrap.
        size = constant(MONTHS_IN[unit], dtypes.int64)
        return Interval(MONTHS, calls.apply("multiply", convert(whole, dtypes.int32), size))
    return calls.apply("multiply", _duration(MICROSECONDS_IN[unit]), whole)


def _months(count: int) -> Term:
    if abs(count) >= 2**31:
        raise SchemaError("this interval is too long")
    return constant(count, dtypes.int64)


def _duration(microseconds: int) -> Term:
    if abs(microseconds) >= 2**63:
        raise SchemaError("this interval is too long")
    return constant(dt.timedelta(microseconds=microseconds), types.Duration())


for _spelling, _name in UNITS.items():
    if _spelling != _name and _spelling not in ("centurys", "millenniums"):
        scalar(f"to_{_spelling}")(partial(_of_unit, _name))
