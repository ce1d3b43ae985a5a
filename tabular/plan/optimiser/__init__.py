"""Passes that rewrite a plan into a cheaper one with the same rows."""

from __future__ import annotations

from tabular.errors import LimitError
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.estimates import Estimates, Runner
from tabular.plan.optimiser.folding import fold_constants
from tabular.plan.optimiser.join_order import order_joins
from tabular.plan.optimiser.limits import push_limits
from tabular.plan.optimiser.predicates import push_predicates
from tabular.plan.optimiser.projections import (
    inline_projections,
    lift_projections,
    merge_projections,
    prune_columns,
)
from tabular.plan.optimiser.semi_joins import push_semi_joins, reduce_by_semi_joins
from tabular.plan.optimiser.sharing import share_subexpressions, share_subplans
from tabular.plan.optimiser.tactics import delay_filters, note_small_inputs

PASSES = (
    share_subplans,  # first, while a plan that is used twice is still one node
    merge_projections,  # keeps a long chain of verbs from being a deep plan
    fold_constants,  # so that scans get plain bounds, and estimates plain conditions
    push_predicates,  # turns filtered cross joins into keyed ones
    lift_projections,  # leaves joins next to each other
    push_semi_joins,  # a selective one makes its table small before the joins are ordered
    order_joins,
    reduce_by_semi_joins,  # needs to know which side is small
    delay_filters,  # once each join has its sides
    inline_projections,
    note_small_inputs,
    push_limits,
    share_subexpressions,
    prune_columns,  # last, since the others change what is read
)


def optimise(plan: Plan, runner: Runner) -> Plan:
    estimates, schema = Estimates(runner), plan.schema
    for rewrite in PASSES:
        try:
            plan = rewrite(plan, estimates)
        except RecursionError:
            raise LimitError("this query has too many steps; collect() part of it first") from None
        assert plan.schema == schema, f"{rewrite.__name__} changed the schema"
    return plan
