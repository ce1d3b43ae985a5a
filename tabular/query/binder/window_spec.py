"""Binding a window specification (OVER): its partitions, order and frame, or a named window."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlglot import exp

from tabular.column import FixedColumn, types
from tabular.errors import SchemaError, suggestion
from tabular.functions.scalar.arguments import is_integer, is_number
from tabular.plan.terms import Extent, SortKey, Term, Window, contains
from tabular.query.binder.placeholders import Unnest
from tabular.query.binder.scope import spelt_like
from tabular.query.errors import QueryError, at
from tabular.query.functions.arguments import constant_of, evaluated
from tabular.query.functions.intervals import Interval
from tabular.query.functions.window import unscale_decimal

if TYPE_CHECKING:
    from tabular.functions.scalar.temporal.periods import CalendarDistance
    from tabular.query.binder.expressions import Binder

_SECONDS_IN_A_DAY = 86400


class Over(NamedTuple):
    partition_by: tuple[Term, ...]
    order_by: tuple[SortKey, ...]
    extent: Extent | None


def bind_over(binder: Binder, node: exp.Expr) -> Over:
    clauses = _clauses(node, {each.name: each for each in binder.scope.windows})
    partition = tuple(map(binder.term, clauses.get("partition_by", ())))
    order = tuple(map(binder.sort_key, clauses.get("order", exp.Order()).expressions))
    if any(contains(x, (Window, Unnest)) for x in (*partition, *(key.term for key in order))):
        raise QueryError("a window cannot contain a window function or UNNEST", node)
    if "spec" not in clauses:
        return Over(partition, order, Extent("groups", None, 0) if order else None)
    with at(clauses["spec"]):
        return _bind_frame(binder, clauses["spec"], partition, order)


def _clauses(node: exp.Expr, named: dict[str, exp.Window]) -> dict[str, Any]:
    own = {
        name: node.args[name] for name in ("partition_by", "order", "spec") if node.args.get(name)
    }
    if not (base := node.args.get("alias")):
        return own
    if not (found := spelt_like(base.name, named)):
        raise QueryError(f"no window {base.name!r}{suggestion(base.name, named)}", base)
    others = {name: window for name, window in named.items() if name != found[0]}
    inherited = _clauses(named[found[0]], others)
    if own.keys() & inherited.keys():
        raise QueryError(f"this repeats a clause that window {base.name!r} already has", base)
    return inherited | own


def _bind_frame(
    binder: Binder, spec: exp.Expr, partition: tuple[Term, ...], order: tuple[SortKey, ...]
) -> Over:
    unit = spec.text("kind").lower()
    bounds = spec.args.get("start"), spec.args.get("end") or "CURRENT ROW"
    sides = [spec.text(name).lower() for name in ("start_side", "end_side")]
    if unit == "range" and not any(isinstance(bound, exp.Expr) for bound in bounds):
        unit = "groups"
    if unit == "range" and len(order) != 1:
        raise SchemaError("RANGE with a distance needs exactly one ORDER BY key")

    def distance(bound: Any, side: str, outward: str) -> float | CalendarDistance | None:
        if bound == "CURRENT ROW" and not side:
            return 0
        if bound == "UNBOUNDED" and side == outward:
            return None
        if not isinstance(bound, exp.Expr) or not side:
            raise SchemaError("this is not a valid frame")
        term = binder.operand(bound) if unit == "range" else binder.term(bound)
        if isinstance(term, Interval):
            return _calendar_distance(term, order[0], side == "preceding")
        size = (
            _ticks(term, order[0].term)
            if unit == "range"
            else constant_of(term, int, "a frame's size")
        )
        if not size >= 0:
            raise SchemaError("a frame's size cannot be negative")
        return -size if side == "preceding" else size

    start, end = map(distance, bounds, sides, ("preceding", "following"))
    if unit == "range" and isinstance(kind := order[0].term.type, types.Decimal):
        order = (order[0]._replace(term=unscale_decimal(order[0].term, kind)),)
    exclude = spec.text("exclude").lower().replace("no others", "")
    is_whole = start is None and end is None and not exclude
    return Over(partition, order, None if is_whole else Extent(unit, start, end, exclude=exclude))


def _calendar_distance(span: Interval, key: SortKey, precedes: bool) -> CalendarDistance:
    from tabular.functions.scalar.temporal.periods import CalendarDistance, Step
    from tabular.functions.scalar.temporal.ticks import require_moment

    require_moment(key.term.type)
    ticks = 0 if span.rest is None else _ticks(span.rest, key.term)
    step = Step(constant_of(span.months, int, "a frame's size"), 0, int(ticks))
    if min(step) < 0:
        raise SchemaError("a frame's size cannot be negative")
    if ticks != step.ticks:
        raise SchemaError(f"this is not a whole number of the ticks of {key.term.type}")
    return CalendarDistance((-step if precedes != key.descending else step,))


def _ticks(distance: Term, key: Term) -> float:
    """A distance in the units in which the order key is stored."""
    kind, fixed = key.type, evaluated(distance, "a frame's size")
    if fixed.value is None:
        raise SchemaError("a frame's size cannot be NULL")
    if is_number(kind) and is_number(fixed.type):
        if not (is_integer(kind) or isinstance(kind, types.Decimal)):
            return float(fixed.value)
        # Arithmetic on a `Decimal` would round to the precision of the caller's context.
        size = Fraction(fixed.value) if isinstance(fixed.type, types.Decimal) else fixed.value
        ticks = size * 10 ** getattr(kind, "scale", 0)
        return int(ticks) if math.isfinite(ticks) and ticks == int(ticks) else float(ticks)
    if kind is types.date and is_integer(fixed.type):
        return int(fixed.value)
    if not (types.is_temporal(kind) and isinstance(fixed.type, types.Duration)):
        raise SchemaError(f"a distance of {fixed.type} does not apply to a key of {kind}")
    assert isinstance(fixed.column, FixedColumn)
    count, per_second = int(fixed.column.values.numpy()[0]), types.TICKS_PER_SECOND[fixed.type.unit]
    if kind is types.date:
        per_second *= _SECONDS_IN_A_DAY
    else:
        count *= types.TICKS_PER_SECOND[getattr(kind, "unit", "ns")]
    return count / per_second if count % per_second else count // per_second
