"""Constant folding: computes once the parts of terms that read no column."""

from __future__ import annotations

from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.rewrite import bottom_up, map_terms, terms_of
from tabular.plan.terms import Call, Term, rewrite


def fold_constants(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    def fold(term: Term) -> Term | None:
        if not term.has_constant_call:
            return term
        return estimator.evaluator.constant(term) if _is_constant_call(term) else None

    def folded(node: Plan) -> Plan:
        if not any(term.has_constant_call for term in terms_of(node)):
            return node
        return map_terms(node, lambda term: rewrite(term, fold))

    return bottom_up(plan, folded)


def _is_constant_call(term: Term) -> bool:
    return isinstance(term, Call) and not term.reads_columns
