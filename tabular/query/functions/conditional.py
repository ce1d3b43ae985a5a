"""Comparisons, and the functions that choose between values."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence

from tabular.column import types
from tabular.errors import ComputeError
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Term
from tabular.query.functions.arguments import as_truth, evaluated, is_constant, is_literal, meeting
from tabular.query.functions.intervals import parse_interval
from tabular.query.functions.registry import scalar


def compare(test: str, left: Term, right: Term) -> Term:
    """One of `calls.COMPARISONS`, after SQL's implicit conversions."""
    if calls.is_tensor_and_number(left, right):
        return calls.compare_elements(test, left, right)
    left, right = meeting((left, right))
    return calls.compare(test, _beside(left, right), _beside(right, left))


def not_distinct(left: Term, right: Term) -> Term:
    return calls.not_distinct(*meeting((left, right)))


def is_in(term: Term, values: Sequence[Term]) -> Term:
    term, *values = meeting([term, *values])
    if term.type is types.null:
        return calls.as_condition(term)
    return calls.is_in(term, values)


def as_choice(condition: Term) -> Term:
    """The condition of a CASE. A tensor chooses element by element."""
    return condition if isinstance(condition.type, types.TensorType) else as_truth(condition)


def case(cases: Sequence[tuple[Term, Term]], otherwise: Term) -> Term:
    """The value of the first pair of condition and value whose condition holds."""
    otherwise, *values = meeting([otherwise, *(value for _, value in cases)])
    conditions = (as_choice(condition) for condition, _ in cases)
    return calls.first_case(list(zip(conditions, values, strict=True)), otherwise)


def _beside(term: Term, other: Term) -> Term:
    """A constant in the type of the date or the duration that it is compared with."""
    if isinstance(other.type, types.Duration) and is_literal(term, types.string):
        return parse_interval(term.value)
    # A date plus an interval is a timestamp, but a column of dates need not be widened for it.
    if other.type is not types.date or term.type != types.Timestamp() or not is_constant(term):
        return term
    try:
        moment = evaluated(term).value
    except ComputeError:  # it is an error only if some row comes to need it
        return term
    is_midnight = isinstance(moment, dt.datetime) and moment.time() == dt.time()
    return constant(moment.date()) if is_midnight else term


scalar("coalesce")(lambda first, *others: calls.coalesce(*meeting([first, *others])))
scalar("ifnull")(lambda x, otherwise: calls.coalesce(*meeting([x, otherwise])))
scalar("if")(lambda condition, if_true, otherwise: case([(condition, if_true)], otherwise))
scalar("least")(lambda first, *others: calls.extreme("<", meeting([first, *others])))
scalar("greatest")(lambda first, *others: calls.extreme(">", meeting([first, *others])))
scalar("typeof")(lambda x: constant(x.type.name, types.string))


@scalar("nullif")
def null_if(x: Term, value: Term) -> Term:
    if calls.is_tensor_and_number(x, value):
        return calls.choose(compare("==", x, value), constant(None), x)
    return calls.only_if(x, calls.coalesce(compare("!=", x, value), constant(True)))
