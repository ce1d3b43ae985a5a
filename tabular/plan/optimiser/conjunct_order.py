"""Predicate reordering: a filter tries first the parts that drop the most rows for their cost."""

from __future__ import annotations

from tabular.column import types
from tabular.plan import calls, nodes
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator, copy_cost
from tabular.plan.optimiser.rewrite import bottom_up
from tabular.plan.statistics import ValueFacts
from tabular.plan.terms import Call, Ref, Term, walk
from tabular.thresholds import thresholds

_MOST_GROUPS = 32
_OP_COST = 0.3
_FUNCTION_COST = 3
_TEXT_SEARCH_COST = 25
# Text with so few values is tested once for each of them, and its rows are only codes.
_FEW_TEXTS = 1000


def order_conjuncts(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Parts that can fail go last and keep their order, so each still has all of its guards."""

    def reorder(node: nodes.Filter) -> Plan:
        if nodes.Scan not in node.classes:  # in memory, cheap parts all run in one loop
            return node
        parts = calls.parts_of(node.condition)
        groups: dict[frozenset[str], list[Term]] = {}
        for part in parts:
            if not part.can_fail:
                groups.setdefault(part.columns, []).append(part)
        if not 1 < len(groups) <= _MOST_GROUPS:
            return node
        if estimator.rows(node.input) < thresholds.conjunct_order_least_rows:
            return node
        pending = {tuple(x): estimator.selectivity(node.input, x) for x in groups.values()}
        costs = {group: _costs(node.input, group, estimator) for group in pending}
        ordered: list[Term] = []
        while pending:
            best = min(pending, key=lambda x: sum(costs[x].values()) / (1.001 - pending[x]))
            del pending[best]
            ordered += best
            for group in pending:  # its columns are loaded now
                costs[group] = {x: cost for x, cost in costs[group].items() if x not in costs[best]}
        ordered += [part for part in parts if part.can_fail]
        return node if ordered == parts else node.replace(condition=calls.all_of(ordered))

    return bottom_up(plan, reorder, nodes.Filter)


def _costs(
    plan: Plan, parts: tuple[Term, ...], estimator: CardinalityEstimator
) -> dict[Term, float]:
    """The cost of loading each column of these conditions, and of each call."""
    terms = list(walk(*parts))
    texts = (x for x in terms if isinstance(x, Ref) and types.is_text(x.type))
    coded = {x.name for x in texts if _has_few_values(estimator.facts(plan, x))}
    costs: dict[Term, float] = {}
    for term in terms:
        if isinstance(term, Ref):
            costs[term] = 1 if term.name in coded else copy_cost(term.type)
        elif not isinstance(term, Call):
            continue
        elif term.declaration is None or term.declaration.is_cheap or term.columns <= coded:
            costs[term] = _OP_COST
        else:
            is_text = types.is_text(term.arguments[0].type)
            costs[term] = _TEXT_SEARCH_COST if is_text else _FUNCTION_COST
    return costs


def _has_few_values(facts: ValueFacts) -> bool:
    return facts.distinct is not None and facts.distinct <= _FEW_TEXTS
