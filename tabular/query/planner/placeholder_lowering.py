"""Lowers subqueries, windows and UNNEST to plan nodes, leaving terms that work row by row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tabular.plan import calls, nodes
from tabular.plan.literals import constant
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.rewrite import add_filter, terms_of
from tabular.plan.terms import (
    Call,
    Const,
    Reduce,
    Term,
    Window,
    columns_of,
    contains,
    find,
    rewrite,
    walk,
)
from tabular.plan.window_terms import window
from tabular.query.binder.placeholders import Draw, Subquery, Unnest
from tabular.query.binder.scope import NameGenerator
from tabular.query.planner.subqueries import plan_semi_or_anti_join, plan_subquery

_PENDING = (Subquery, Window, Unnest, Draw)


def lower_placeholders(
    plan: Plan, terms: Sequence[Term], names: NameGenerator
) -> tuple[Plan, list[Term]]:
    """The plan with a column for each such part, and the terms that read those."""
    terms = [rewrite(x, _guard_subqueries) if contains(x, Subquery) else x for x in terms]
    while ready := [part for part in find(terms, _PENDING) if _is_ready(part)]:
        columns: dict[Term, Term] = {}
        for part in ready:
            if isinstance(part, Subquery):
                plan, columns[part] = plan_subquery(plan, part, names)
        if windows := {names.fresh(f"${x.function}"): x for x in ready if isinstance(x, Window)}:
            plan = nodes.Windows(plan, windows)
            columns |= {each: plan.ref(name) for name, each in windows.items()}
        # A draw waits for UNNEST to make its rows, unless another of these parts needs it.
        others = find(terms, (Subquery, Window, Unnest))
        for draw in find(others or terms, Draw):
            if draw.name not in plan.schema:
                plan = nodes.Windows(plan, {draw.name: window("row_number")})
            columns[draw] = plan.ref(draw.name)
        if not columns:
            lists = [x for x in ready if isinstance(x, Unnest)]
            level = max(x.level for x in lists)
            plan, columns = plan_unnest(plan, [x for x in lists if x.level == level], names)
        terms = [rewrite(term, columns.get) for term in terms]
    return plan, terms


def lower_windows(
    plan: Plan, terms: Sequence[Term], names: NameGenerator
) -> tuple[Plan, list[Term]]:
    """As `lower_placeholders`, for only the windows and what they need."""
    if not (windows := find(terms, Window)):
        return plan, list(terms)
    plan, columns = lower_placeholders(plan, windows, names)
    replacements: dict[Term, Term] = dict(zip(windows, columns, strict=True))
    return plan, [rewrite(term, replacements.get) for term in terms]


def where(plan: Plan, condition: Term, names: NameGenerator) -> Plan:
    """The rows that meet a condition. Parts go before its subqueries unless they need a guard."""
    parts = calls.parts_of(condition)
    later: list[Term] = []
    for part in parts:
        if contains(part, (Subquery, Draw)) or (later and part.can_fail):
            later.append(part)
    if not later:
        return nodes.Filter(plan, condition)
    plan = add_filter(plan, [part for part in parts if part not in later])
    for part in later:
        if (joined := plan_semi_or_anti_join(plan, part, names)) is None:
            plan, plain = lower_placeholders(plan, [part], names)
            joined = add_filter(plan, plain)
        plan = joined
    return plan


def plan_unnest(
    plan: Plan, parts: Sequence[Unnest], names: NameGenerator
) -> tuple[Plan, dict[Term, Term]]:
    """Lists side by side, the shorter padded with nulls."""
    lists = {names.fresh("unnest"): part.items for part in parts}
    widened = nodes.Project(plan, plan.refs() | lists)
    plan = nodes.Explode(widened, tuple(lists), keep_empty=False, pad=True)
    return plan, {part: plan.ref(name) for part, name in zip(parts, lists, strict=True)}


def _guard_subqueries(term: Term) -> Term | None:
    """A subquery is joined to all rows, so it gets nulls from those that AND or OR has decided."""
    if not contains(term, Subquery):
        return term
    if not (isinstance(term, Call) and term.function in ("and", "or")):
        return None
    left, right = (rewrite(side, _guard_subqueries) for side in term.arguments)
    undecided = calls.coalesce(
        calls.negate(left) if term.function == "or" else left, constant(True)
    )

    def hide(value: Term) -> Term:
        return value if isinstance(value, Const) else calls.choose(undecided, value, constant(None))

    def guard(part: Term) -> Term | None:
        if isinstance(part, Reduce | Window):  # it reads other rows, whatever this one's condition
            return part
        if isinstance(part, Subquery) and _can_fail_on_input(part):
            return part.map_children(hide)
        return None

    return replace(term, arguments=(left, rewrite(right, guard)))


def _can_fail_on_input(subquery: Subquery) -> bool:
    inside = (term for node in nodes.walk_plan(subquery.plan) for term in terms_of(node))
    outers = columns_of(subquery.outers)
    return subquery.can_fail or any(x.fails_itself and x.columns & outers for x in walk(*inside))


def _is_ready(part: Term) -> bool:
    return not any(contains(child, _PENDING) for child in part.children)
