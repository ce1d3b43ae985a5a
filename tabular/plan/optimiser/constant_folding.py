"""Constant folding: computes once the parts of terms that read no column."""

from __future__ import annotations

from tabular.plan import calls, nodes
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.rewrite import add_filter, bottom_up, map_terms
from tabular.plan.terms import Call, Const, Term, contains, rewrite


def fold_constants(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    def fold(term: Term) -> Term | None:
        if not isinstance(term, Call) or not contains(term, Const):
            return term
        return None if term.reads_columns else estimator.evaluator.constant(term)

    def folded(node: Plan) -> Plan:
        node = map_terms(node, lambda term: rewrite(term, fold))
        if isinstance(node, nodes.Filter):
            parts = calls.parts_of(node.condition)
            return add_filter(
                node.input, (x for x in parts if not (isinstance(x, Const) and x.value))
            )
        return node

    return bottom_up(plan, folded)
