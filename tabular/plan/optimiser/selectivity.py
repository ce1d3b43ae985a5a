"""Selectivity estimation from bounds, distinct counts and null counts.

There are no histograms: values are taken to be spread evenly, and columns to be independent.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import isfinite, prod

from tabular.column import types
from tabular.plan import calls
from tabular.plan.statistics import ValueFacts, is_whole, stored_value
from tabular.plan.terms import Call, Const, Term

FactsOf = Callable[[Term], ValueFacts]

#: The share of rows that pass a condition of which nothing is known.
USUAL_SELECTIVITY = 0.3
_EQUAL = 0.05
_MATCHING_TEXT = 0.1
_DEEPEST = 16


def selectivity(conjuncts: Iterable[Term], facts_of: FactsOf) -> float:
    """The share of the rows that pass all of these conditions."""
    result = 1.0
    ranges: dict[Term, list[float]] = {}
    for condition in conjuncts:
        test, term, value = calls.compared_with_constant(condition) or ("", condition, None)
        if value and test[0] in "<>":
            below = _share_below(facts_of(term), value, inclusive=test in ("<=", ">"))
            if below is not None:
                ends = ranges.setdefault(term, [0.0, 1.0])
                ends[test[0] == "<"] = (min if test[0] == "<" else max)(ends[test[0] == "<"], below)
                continue
        result *= _selectivity(condition, facts_of)
    for term, (start, end) in ranges.items():
        result *= max(end - start, 0) * (1 - facts_of(term).null_share)
    return min(max(result, 0), 1)


def _selectivity(condition: Term, facts_of: FactsOf) -> float:
    if isinstance(condition, Const):
        return float(bool(condition.value))
    if not isinstance(condition, Call) or condition.depth > _DEEPEST:
        return USUAL_SELECTIVITY
    if found := calls.compared_with_constant(condition):
        test, term, value = found
        if test[0] in "<>":
            return USUAL_SELECTIVITY
        facts = facts_of(term)
        equal = _share_equal(term, facts) if _is_within(facts, value) else 0
        return equal if test == "==" else 1 - facts.null_share - equal
    if sides := calls.compared(condition):
        return {"==": _EQUAL, "!=": 1 - _EQUAL}.get(sides[0], 0.5)
    first = condition.arguments[0]
    match condition.function:
        case "or":
            parts = calls.parts_of(condition, "or")
            shares = [selectivity(calls.parts_of(part), facts_of) for part in parts]
            is_disjoint = len(condition.columns) == 1
            return min(sum(shares), 1) if is_disjoint else 1 - prod(1 - x for x in shares)
        case "is_true":
            return selectivity(calls.parts_of(first), facts_of)
        case "logical_not":
            return 1 - selectivity(calls.parts_of(first), facts_of)
        case "is_null":
            facts = facts_of(first)
            return facts.null_share or _EQUAL * facts.nullable
        case "any.is_in":
            facts, count = facts_of(first), len(dict(condition.options)["values"])
            return min(count * _share_equal(first, facts), 1 if facts.distinct else 0.5)
    return _MATCHING_TEXT if types.is_text(first.type) else USUAL_SELECTIVITY


def _share_equal(term: Term, facts: ValueFacts) -> float:
    # A function of a column may have far fewer values than the column.
    if facts.distinct is None or (isinstance(term, Call) and facts.lowest is None):
        return max(_EQUAL, 1 / (facts.rows or 1 / _EQUAL))
    return (1 - facts.null_share) / facts.distinct


def _is_within(facts: ValueFacts, value: Const) -> bool:
    number = _in_units_of(facts, value)
    return number is None or bool(facts.lowest <= number <= facts.highest)


def _share_below(facts: ValueFacts, value: Const, inclusive: bool) -> float | None:
    """The share of the values that are less than a constant, or if `inclusive` no greater."""
    if (number := _in_units_of(facts, value)) is None:
        return None
    span = facts.highest - facts.lowest
    gaps = (facts.distinct or 1) - 1
    step = span / gaps if gaps else float(is_whole(facts.type))
    if not 0 < span + step < float("inf"):
        return None
    return float(min(max((number - facts.lowest + step * inclusive) / (span + step), 0), 1))


def _in_units_of(facts: ValueFacts, value: Const) -> float | None:
    """A constant as a number to set beside the bounds, if there are such."""
    number = stored_value(value)
    if not (isinstance(number, int | float) and isinstance(facts.lowest, int | float)):
        return None
    scale = getattr(facts.type, "scale", 0) - getattr(value.type, "scale", 0)
    return number * 10**scale if isfinite(number) else None
