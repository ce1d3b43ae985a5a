"""The physical planner: key encoding, and the order of all passes.

`pipelines` then cuts the plan into the pipelines that the executor runs.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabular.column import Batch, BytesColumn, Column, types
from tabular.column.repetition import encoded_if_repetitive
from tabular.engine.operators.sample import sample_evenly
from tabular.engine.physical.order_relaxation import relax_order
from tabular.engine.pipeline.expression_executor import evaluate, true_flags
from tabular.errors import ComputeError
from tabular.jit import Array
from tabular.plan import calls, nodes
from tabular.plan.explain import show
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.aggregate_merging import (
    merge_scalar_aggregates,
    share_aggregate_inputs,
    window_repeated_scans,
)
from tabular.plan.optimiser.aggregate_pushdown import (
    aggregate_before_joins,
    compare_with_extremes,
    drop_dependent_keys,
    group_before_dimensions,
)
from tabular.plan.optimiser.aggregate_simplification import simplify_aggregates
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.conjunct_order import order_conjuncts
from tabular.plan.optimiser.constant_folding import fold_constants
from tabular.plan.optimiser.cse import (
    eliminate_common_subexpressions,
    eliminate_common_subplans,
    extract_user_calls,
    share_user_calls,
)
from tabular.plan.optimiser.distinct_aggregates import split_distinct_counts
from tabular.plan.optimiser.filter_pushdown import push_down_filters
from tabular.plan.optimiser.join_counting import count_range_matches
from tabular.plan.optimiser.join_order import order_joins
from tabular.plan.optimiser.limit_pushdown import push_down_limits
from tabular.plan.optimiser.projection_pushdown import (
    inline_projections,
    lift_projections,
    merge_projections,
    narrow_inputs,
    prune_columns,
)
from tabular.plan.optimiser.rewrite import bottom_up
from tabular.plan.optimiser.semi_join_reduction import push_down_semi_joins, reduce_by_semi_joins
from tabular.plan.statistics import value_facts
from tabular.plan.terms import Const, Term, columns_of
from tabular.thresholds import thresholds

_SAMPLE_ROWS = 1024


class RowTest(NamedTuple):
    """A condition on one column, for a scan to call. Any error is left for the filter to raise."""

    condition: Term

    def __call__(self, column: Column) -> Array:
        batch = Batch(dict.fromkeys(self.condition.columns, column))
        try:
            return true_flags(evaluate([calls.as_test(self.condition)], batch)[0])
        except ComputeError:
            return np.ones(len(column), np.bool_)

    def __repr__(self) -> str:
        return show(self.condition)


class Sampler:
    def row_test(self, condition: Term) -> RowTest:
        return RowTest(condition)

    def constant(self, term: Term) -> Const | None:
        try:
            return Const(term.type, evaluate([term], Batch({}, 1))[0])
        except ComputeError:
            return None

    def selectivity(self, batch: Batch, condition: Term) -> float:
        sample = sample_evenly(batch.select(columns_of([condition])), _SAMPLE_ROWS)
        (passes,) = evaluate([calls.as_test(condition)], sample)
        return max(int(np.count_nonzero(true_flags(passes))), 0.5) / max(len(sample), 1)


def dictionary_encode_keys(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Use codes for plain text in memory that is a key for many of its rows."""
    encoded: dict[Column, Column] = {}
    for node in nodes.walk_plan(plan):
        for rows, key in _keys_of(node):
            column = value_facts(rows, key).column if types.is_text(key.type) else None
            if not isinstance(column, BytesColumn):
                continue
            if thresholds.plan_least_encoded_rows <= len(column) <= 4 * estimator.rows(rows):
                encoded[column] = encoded_if_repetitive(column)

    def with_codes(node: Plan) -> Plan:
        if not isinstance(node, nodes.Source):
            return node
        columns = {name: encoded.get(x, x) for name, x in node.batch.columns.items()}
        return node.replace(batch=Batch(columns, len(node.batch)))

    return bottom_up(plan, with_codes) if encoded else plan


def _keys_of(node: Plan) -> list[tuple[Plan, Term]]:
    if isinstance(node, nodes.Aggregate):
        return [(node.input, key) for key in node.keys.values()]
    return [(node.left, key) for key in node.left_keys] if isinstance(node, nodes.Join) else []


PASSES = (
    merge_scalar_aggregates,  # first, while each table is still one node
    share_aggregate_inputs,
    narrow_inputs,
    eliminate_common_subplans,  # while a plan that is used twice is still one node
    merge_projections,  # keeps a long chain of verbs from being a deep plan
    fold_constants,  # so that scans get plain bounds, and estimates plain conditions
    extract_user_calls,  # while each filter is where it was written
    push_down_filters,  # turns filtered cross joins into keyed ones
    relax_order,
    lift_projections,  # leaves joins next to each other
    window_repeated_scans,  # while a subquery is still joined to all of its outer query
    push_down_semi_joins,  # a selective one makes its table small before the joins are ordered
    order_joins,
    reduce_by_semi_joins,  # needs to know which side is small
    compare_with_extremes,
    inline_projections,
    simplify_aggregates,  # once they read their scans' columns
    split_distinct_counts,
    count_range_matches,
    aggregate_before_joins,
    group_before_dimensions,
    drop_dependent_keys,
    dictionary_encode_keys,
    order_conjuncts,
    push_down_limits,
    eliminate_common_subexpressions,
    share_user_calls,  # after all that give a plan a second reader
    prune_columns,  # after all that change what is read
)
_JOIN_PASSES = {lift_projections, push_down_semi_joins, order_joins, reduce_by_semi_joins}
_JOIN_PASSES |= {aggregate_before_joins, group_before_dimensions, drop_dependent_keys}
_JOIN_PASSES |= {count_range_matches, window_repeated_scans}


def optimise(plan: Plan) -> Plan:
    estimator, schema = CardinalityEstimator(Sampler()), plan.schema
    for rewrite in PASSES:
        if rewrite in _JOIN_PASSES and nodes.Join not in plan.classes:
            continue
        if (rewritten := rewrite(plan, estimator)) is not plan:
            plan = rewritten
            assert plan.schema == schema, f"{rewrite.__name__} changed the schema"
    return plan
