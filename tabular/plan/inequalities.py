"""Join condition analysis: the inequalities between a left and a right term, for a range join."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf, isfinite
from typing import NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DType
from tabular.errors import SchemaError
from tabular.ops.graph import integer_range
from tabular.plan import calls, nodes
from tabular.plan.literals import constant
from tabular.plan.terms import Call, Const, Term

_Comparison = tuple[str, Term, Term]
_NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class Inequality(NamedTuple):
    """`right <test> left`, over one type, which holds for every pair that passes `conjunct`."""

    test: str
    right: Term
    left: Term
    conjunct: Term
    #: Whether it holds for no other pair.
    is_exact: bool

    @property
    def is_lower_bound(self) -> bool:
        return self.test[0] == ">"


def inequalities_of(node: nodes.Join) -> list[Inequality]:
    found = []
    on_left, on_right = node.left.schema.keys(), node.right.schema.keys()
    for conjunct in calls.parts_of(node.condition) if node.condition else ():
        compared = calls.compared(conjunct)
        if compared and compared[0] not in _NEGATED:
            continue
        for each in [compared, *_implied_by_distance(conjunct)] if compared else _denied(conjunct):
            for test, a, b in (each, (calls.MIRRORED[each[0]], each[2], each[1])):
                is_across = a.columns <= on_right and b.columns <= on_left
                if is_across and a.columns and b.columns and (pair := _in_one_type(a, b)):
                    right, left, is_exact = pair
                    test = test if is_exact else test[0] + "="
                    is_exact &= each is compared
                    found.append(Inequality(test, right, left, conjunct, is_exact))
    return found


def _in_one_type(a: Term, b: Term) -> tuple[Term, Term, bool] | None:
    """The terms in a type that keeps their order, and whether it also keeps them apart."""
    if isinstance(a.type, DType) and isinstance(b.type, DType):
        kinds = a.type, b.type
        if a.type is b.type and not a.type.is_small_float:
            return a, b, True
        are_whole = all(x.is_integer and x is not dtypes.uint64 for x in kinds)
        kind = dtypes.int64 if are_whole else dtypes.float64
        is_exact = not any(calls.rounds_beside(x, kind) for x in kinds)
        return calls.cast(a, kind), calls.cast(b, kind), is_exact
    if not (calls.is_scalar(a.type) or types.is_text(a.type) or isinstance(a.type, types.Decimal)):
        return None
    try:
        a, b = calls.unify((a, b))
    except SchemaError:
        return None
    return a, b, True


def _denied(conjunct: Term) -> Iterator[_Comparison]:
    """The inequalities of `not (a > b or c > d)`."""
    if _name(conjunct) == "logical_not":
        for found in map(calls.compared, calls.parts_of(conjunct.children[0], "or")):
            if found and found[0] in _NEGATED:
                yield _NEGATED[found[0]], found[1], found[2]


def _implied_by_distance(conjunct: Term) -> Iterator[_Comparison]:
    """What `a - b < 5` or `abs(a - b) < 5` asks of `a` against `b`."""
    if not (found := calls.compared_with_constant(conjunct)) or found[2].value is None:
        return
    test, term, limit = found
    if _name(term) == "cast" and isinstance(term.type, types.Decimal):  # beside a limit of 0.5
        term = term.children[0] if getattr(term.children[0].type, "is_integer", False) else term
    is_absolute = _name(term) == "abs" and test[0] == "<"
    term = term.children[0] if is_absolute else term
    if _name(term) == "subtract":
        a, b = term.children
        yield from _bound_difference(a, b, test[0] == "<", limit, term)
        if is_absolute:
            yield from _bound_difference(b, a, True, limit, term)


def _name(term: Term) -> str:
    return term.function.rpartition(".")[2] if isinstance(term, Call) else ""


def _bound_difference(
    a: Term, b: Term, is_upper: bool, limit: Const, difference: Term
) -> Iterator[_Comparison]:
    """`a` against `b + limit`, loosened wherever `a - b` would round, wrap or be NaN."""
    test, kind = "<=" if is_upper else ">=", difference.type
    if not isinstance(kind, DType):
        is_time = isinstance(limit.type, types.Duration) and isinstance(a.type, types.Timestamp)
        if (is_time and a.type == b.type) or isinstance(limit.type, types.Decimal):
            yield from filter(
                None, [calls.compared(calls.compare(test, a, calls.apply("add", b, limit)))]
            )
        return
    if not all(isinstance(x.type, DType) for x in (a, b)) or not isfinite(
        number := float(limit.value)
    ):
        return
    a, b = calls.cast(a, kind), calls.cast(b, kind)
    if kind in (dtypes.float32, dtypes.float64):
        margin = 4 * float(np.finfo(kind.numpy).eps) * abs(number) + float(
            np.finfo(kind.numpy).tiny
        )
        if abs(number) < 1e37:
            moved = calls.apply("add", b, constant(number + margin * (1 if is_upper else -1), kind))
            loosest = constant(inf if is_upper else -inf, kind)
            yield test, a, calls.choose(calls.apply("isnan", b), loosest, moved)
    elif kind.is_integer and kind.is_signed:
        low, high = integer_range(kind)

        def unless_large(x: Term, value: Term, otherwise: int) -> Term:
            above, below = (constant(end // 2, kind) for end in (low, high))
            is_small = calls.all_of([calls.compare(">", x, above), calls.compare("<", x, below)])
            return calls.choose(is_small, value, constant(otherwise, kind))

        if abs(number) < min(high // 4, 2**53):
            moved = calls.apply("add", b, constant(int(number), kind))
            ends = (low, high) if is_upper else (high, low)
            yield test, unless_large(a, a, ends[0]), unless_large(b, moved, ends[1])
