"""Passes that rewrite a plan into a cheaper one with the same rows."""

from __future__ import annotations

from tabular.plan.nodes import Join, Plan, walk_plan
from tabular.plan.optimiser.aggregate_pushdown import aggregate_before_joins, drop_dependent_keys
from tabular.plan.optimiser.cardinality import Estimates, Runner
from tabular.plan.optimiser.constant_folding import fold_constants
from tabular.plan.optimiser.cse import share_subexpressions, share_subplans
from tabular.plan.optimiser.filter_pushdown import push_predicates
from tabular.plan.optimiser.join_order import order_joins
from tabular.plan.optimiser.limit_pushdown import push_limits
from tabular.plan.optimiser.projection_pushdown import (
    inline_projections,
    lift_projections,
    merge_projections,
    prune_columns,
)
from tabular.plan.optimiser.semi_join_reduction import push_semi_joins, reduce_by_semi_joins
from tabular.plan.optimiser.tactics import (
    defer_gathers,
    delay_filters,
    encode_keys,
    note_small_inputs,
)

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
    aggregate_before_joins,
    note_small_inputs,
    drop_dependent_keys,  # only where the rows will be at hand anyway
    encode_keys,
    push_limits,
    share_subexpressions,
    prune_columns,  # after all that change what is read
    defer_gathers,
)
_OF_JOINS = {lift_projections, push_semi_joins, order_joins, reduce_by_semi_joins, delay_filters}
_OF_JOINS |= {aggregate_before_joins, note_small_inputs, drop_dependent_keys, defer_gathers}


def optimise(plan: Plan, runner: Runner) -> Plan:
    estimates, schema = Estimates(runner), plan.schema
    has_joins = any(isinstance(node, Join) for node in walk_plan(plan))
    for rewrite in PASSES:
        if rewrite in _OF_JOINS and not has_joins:
            continue
        plan = rewrite(plan, estimates)
        assert plan.schema == schema, f"{rewrite.__name__} changed the schema"
    return plan
