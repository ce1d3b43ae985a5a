"""Gives subqueries, windows and UNNEST nodes of their own, leaving terms that work row by row."""

from __future__ import annotations

from collections.abc import Sequence

from tabular.plan import calls, nodes
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.rewriting import filtered
from tabular.plan.terms import Term, Window, contains, rewrite, walk
from tabular.query.pending import Subquery, Unnest
from tabular.query.scope import Names
from tabular.query.subqueries import as_filtering_join, attach

_PENDING = (Subquery, Window, Unnest)


def lowered(plan: Plan, terms: Sequence[Term], names: Names) -> tuple[Plan, list[Term]]:
    """The plan with a column for each such part, and the terms that read those."""
    terms = list(terms)
    while ready := [part for part in walk(*terms) if _is_ready(part)]:
        columns: dict[Term, Term] = {}
        for part in ready:
            if isinstance(part, Subquery):
                plan, columns[part] = attach(plan, part, names)
        if windows := {names.fresh(f"${x.function}"): x for x in ready if isinstance(x, Window)}:
            plan = nodes.Windows(plan, windows)
            columns |= {window: plan.ref(name) for name, window in windows.items()}
        if not columns:
            plan, columns = exploded(plan, [x for x in ready if isinstance(x, Unnest)], names)
        terms = [rewrite(term, columns.get) for term in terms]
    return plan, terms


def with_windows(plan: Plan, terms: Sequence[Term], names: Names) -> tuple[Plan, list[Term]]:
    """As `lowered`, for only the windows and what they need."""
    windows = [part for part in walk(*terms) if isinstance(part, Window)]
    plan, columns = lowered(plan, windows, names)
    replacements: dict[Term, Term] = dict(zip(windows, columns, strict=True))
    return plan, [rewrite(term, replacements.get) for term in terms] if windows else list(terms)


def where(plan: Plan, condition: Term, names: Names) -> Plan:
    """The rows that meet a condition. Its parts without subqueries go first."""
    parts = calls.parts_of(condition)
    later = [part for part in parts if contains(part, Subquery)]
    plan = filtered(plan, [part for part in parts if part not in later])
    for part in later:
        if (joined := as_filtering_join(plan, part, names)) is None:
            plan, plain = lowered(plan, [part], names)
            joined = filtered(plan, plain)
        plan = joined
    return plan


def exploded(plan: Plan, parts: Sequence[Unnest], names: Names) -> tuple[Plan, dict[Term, Term]]:
    """Lists side by side, the shorter padded with nulls."""
    lists = {names.fresh("unnest"): part.items for part in parts}
    widened = nodes.Project(plan, plan.refs() | lists)
    plan = nodes.Explode(widened, tuple(lists), keep_empty=False, pad=True)
    return plan, {part: plan.ref(name) for part, name in zip(parts, lists, strict=True)}


def _is_ready(part: Term) -> bool:
    return isinstance(part, _PENDING) and not any(
        isinstance(below, _PENDING) for below in walk(*part.children)
    )
