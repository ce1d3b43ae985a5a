"""Subquery unnesting: scalar, EXISTS, IN and ANY subqueries as left, semi, anti or mark joins."""

from __future__ import annotations

from collections.abc import Iterator

from tabular import dtypes
from tabular.column import types
from tabular.plan import calls, nodes
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.literals import constant
from tabular.plan.nodes import Plan
from tabular.plan.terms import Call, Reduce, Ref, Term, columns_of, contains, rewrite
from tabular.query.binder.placeholders import Draw, Subquery
from tabular.query.binder.scope import NameGenerator
from tabular.query.functions.conditional import compare
from tabular.query.planner.decorrelation import Correlation, or_empty, shared
from tabular.query.planner.join_conditions import JoinKey, JoinSpec


def plan_subquery(plan: Plan, subquery: Subquery, names: NameGenerator) -> tuple[Plan, Term]:
    """The plan with more columns, and the term that reads the subquery's value from them."""
    correlation = _correlation(plan, subquery, names)
    if subquery.kind == "scalar":
        return _plan_scalar_subquery(subquery, correlation, names)
    matches = _matches(subquery, correlation, names, needs_unknown=True)
    plan, marks = correlation.outer, []
    for match in matches:
        marks.append(Ref(dtypes.bool_, names.fresh("$found")))
        plan = match.join(plan, "mark", marks[-1].name)
    unknown = [calls.only_if(constant(False), calls.negate(mark)) for mark in marks[1:]]
    return plan, calls.any_of([marks[0], *unknown])


def plan_semi_or_anti_join(plan: Plan, condition: Term, names: NameGenerator) -> Plan | None:
    """The rows that meet a condition, if it is only a test of a subquery or its negation."""
    is_negated = False
    while isinstance(condition, Call) and condition.function == "logical_not":
        condition, is_negated = condition.arguments[0], not is_negated
    if not isinstance(condition, Subquery) or condition.kind == "scalar":
        return None
    if any(contains(child, (Subquery, Draw)) for child in condition.children):
        return None
    correlation = _correlation(plan, condition, names)
    matches = _matches(condition, correlation, names, needs_unknown=is_negated)
    plan = correlation.outer
    for match in matches:
        plan = match.join(plan, "anti" if is_negated else "semi")
    return plan


def _correlation(plan: Plan, subquery: Subquery, names: NameGenerator) -> Correlation:
    arguments = dict(zip(subquery.outers, subquery.arguments, strict=True))
    return Correlation(plan, arguments, names)


def _strip_projections(subquery: Subquery) -> tuple[Plan, list[Term]]:
    """The subquery below its last projections, and its columns as terms of that."""
    plan, values = subquery.plan, list(subquery.values)
    while isinstance(plan, nodes.Project):
        terms: dict[Term, Term] = {plan.ref(name): term for name, term in plan.terms.items()}
        # A literal in a subquery has its own type, and must not adapt to what it is compared with.
        values = [calls.cast(rewrite(value, terms.get), value.type) for value in values]
        plan = plan.input
    return plan, values


def _rename_clashes(
    plan: Plan, values: list[Term], outer: Plan, names: NameGenerator
) -> tuple[Plan, list[Term]]:
    """The plan under other names if it has any of the outer one's, as a CTE's or a frame's may."""
    if not any(name in outer.schema for name in plan.schema):
        return plan, values
    renamed = {ref: Ref(ref.type, names.fresh(name)) for name, ref in plan.refs().items()}
    terms = {new.name: old for old, new in renamed.items()}
    return nodes.Project(plan, terms), [rewrite(value, renamed.get) for value in values]


# EXISTS, IN and ANY


def _matches(
    subquery: Subquery, correlation: Correlation, names: NameGenerator, needs_unknown: bool
) -> list[JoinSpec]:
    """The rows that make the test true; then perhaps those that, failing that, make it null."""
    plan, values = _rename_clashes(*_strip_projections(subquery), correlation.outer, names)
    if subquery.kind == "exists":
        if not correlation.is_dependent(plan):
            return [JoinSpec(nodes.Slice(plan, 0, 1))]
        return [correlation.match(plan)]
    if (
        len(values) == 1
        and not correlation.is_dependent(plan)
        and not correlation.reads_outer(values)
    ):
        return list(
            _plan_uncorrelated(subquery, plan, values[0], correlation.outer, names, needs_unknown)
        )
    match = correlation.match(plan)
    pairs = zip(subquery.operands, values, strict=True)
    tests = [
        compare(subquery.test, operand, correlation.outside(value)) for operand, value in pairs
    ]
    tests = tests if subquery.test == "==" else [calls.any_of(tests)]
    if not needs_unknown:
        return [match.narrow(correlation.outer, tests)]
    match = match._replace(right=shared(match.right))
    unknown = calls.is_null(calls.all_of(tests))
    return [match.narrow(correlation.outer, each) for each in (tests, [unknown])]


def _plan_uncorrelated(
    subquery: Subquery,
    plan: Plan,
    value: Term,
    outer: Plan,
    names: NameGenerator,
    needs_unknown: bool,
) -> Iterator[JoinSpec]:
    """With one column and no correlation, a summary of the column saves trying every pair."""
    (operand,), test = subquery.operands, subquery.test
    plan = shared(plan) if needs_unknown else plan
    if test == "==" or value.type is types.null:
        yield JoinSpec(plan).narrow(outer, [compare(test, operand, value)])
    else:
        ends = {"<": ["max"], ">": ["min"], "!": ["min", "max"]}[test[0]]
        summary, extremes = _summary(plan, [aggregate(end, value) for end in ends], names)
        yield JoinSpec(summary, (), [calls.any_of(compare(test, operand, x) for x in extremes)])
    if needs_unknown:
        summary, (rows, known) = _summary(
            plan, [aggregate("len"), aggregate("count", value)], names
        )
        is_unknown = calls.any_of([calls.is_null(operand), calls.compare("<", known, rows)])
        yield JoinSpec(summary, (), [calls.compare(">", rows, constant(0)), is_unknown])


def _summary(
    plan: Plan, terms: list[Term], names: NameGenerator
) -> tuple[nodes.Aggregate, list[Term]]:
    aggregates = {names.fresh(f"${x.function}"): x for x in terms if isinstance(x, Reduce)}
    summary = nodes.Aggregate(plan, {}, aggregates)
    return summary, list(summary.refs().values())


# One value


def _plan_scalar_subquery(
    subquery: Subquery, correlation: Correlation, names: NameGenerator
) -> tuple[Plan, Term]:
    plan, (value,) = _strip_projections(subquery)
    if not (isinstance(plan, nodes.Aggregate) and not plan.keys):
        only = aggregate("item", subquery.values[0])
        plan, (value,) = _summary(subquery.plan, [only], names)
    elif correlation.is_dependent(plan) and (
        grouped := _decorrelate_aggregate(plan, correlation, names)
    ):
        match, results = grouped
        value = correlation.outside(rewrite(value, results.get))
        return match.join(correlation.outer, "left"), value
    apart, (value,) = _rename_clashes(plan, [value], correlation.outer, names)
    match = correlation.domain_match(apart) if correlation.is_dependent(apart) else JoinSpec(apart)
    kind: nodes.JoinKind = "left" if match.keys else "inner"
    return match.join(correlation.outer, kind), correlation.outside(value)


def _decorrelate_aggregate(
    plan: nodes.Aggregate, correlation: Correlation, names: NameGenerator
) -> tuple[JoinSpec, dict[Term, Term]] | None:
    """An aggregate correlated only by equalities, as one that is grouped by their inner sides."""
    if correlation.reads_outer(plan.aggregates.values()):
        return None
    if any(name in correlation.outer.schema for name in plan.input.schema):
        return None
    match = correlation.direct_match(plan.input)
    if match is None or not match.keys or columns_of(match.conditions) & set(match.right.schema):
        return None
    keys = {names.fresh("$key"): key.right for key in match.keys}
    aggregates = {names.fresh(name): each for name, each in plan.aggregates.items()}
    grouped = nodes.Aggregate(match.right, keys, aggregates)
    pairs = zip(match.keys, keys, strict=True)
    joining = [JoinKey(key.left, grouped.ref(name), key.nulls_equal) for key, name in pairs]
    results: dict[Term, Term] = {
        plan.ref(old): or_empty(grouped.ref(new), aggregates[new])
        for old, new in zip(plan.aggregates, aggregates, strict=True)
    }
    return JoinSpec(grouped, joining, match.conditions), results
