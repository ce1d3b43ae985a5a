"""The physical planner: late materialisation, key encoding, and the order of all passes.

Its choices are flags on the logical nodes, not a second tree. They alternate with the optimiser's
logical passes, so both are listed here.
"""

from __future__ import annotations

from functools import cache

from tabular.column import Batch, BytesColumn, Column, types
from tabular.column.repetition import encoded_if_repetitive
from tabular.devices.cpu import empty
from tabular.devices.stack import recursive
from tabular.engine.operators.sample import sample_evenly
from tabular.engine.physical.order_relaxation import relax_order
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.engine.pipeline.selection import Predicate
from tabular.errors import ComputeError
from tabular.plan import calls, nodes
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.aggregate_merging import merge_scalar_aggregates
from tabular.plan.optimiser.aggregate_pushdown import aggregate_before_joins, drop_dependent_keys
from tabular.plan.optimiser.aggregate_simplification import simplify_aggregates
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.conjunct_order import order_conjuncts
from tabular.plan.optimiser.constant_folding import fold_constants
from tabular.plan.optimiser.cse import eliminate_common_subexpressions, eliminate_common_subplans
from tabular.plan.optimiser.distinct_aggregates import split_distinct_counts
from tabular.plan.optimiser.filter_pushdown import push_down_filters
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
from tabular.plan.statistics import origin
from tabular.plan.terms import Const, Ref, Term, columns_of, substitute
from tabular.thresholds import thresholds

_SAMPLE_ROWS = 1024
_FEW_MATCHES = 0.15
_MOST_ROWS_COMPUTED_WHOLE = 1_000_000


class Sampler:
    def constant(self, term: Term) -> Const | None:
        try:
            return Const(term.type, evaluate([term], Batch({}, 1))[0])
        except ComputeError:
            return None

    def selectivity(self, batch: Batch, condition: Term) -> float:
        sample = sample_evenly(batch.select(columns_of([condition])), _SAMPLE_ROWS)
        passing = Predicate(condition).rows(sample, empty)
        return 1.0 if passing is None else max(len(passing), 0.5) / len(sample)


def pull_up_filters(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Filter a table in memory after a join that keeps far fewer of its rows, not before."""

    def pull_up(node: Plan) -> Plan:
        if not (isinstance(node, nodes.Join) and node.kind in ("inner", "semi") and node.left_keys):
            return node
        if any(calls.can_fail(term) for term in (*node.left_keys, node.condition) if term):
            return node
        renaming = node.left if isinstance(node.left, nodes.Project) else None
        filtering = renaming.input if renaming else node.left
        if not (isinstance(filtering, nodes.Filter) and isinstance(filtering.input, nodes.Source)):
            return node
        terms = renaming.terms if renaming else filtering.refs()
        names = {x.name: node.left.ref(name) for name, x in terms.items() if isinstance(x, Ref)}
        if len(names) < len(terms) or not columns_of([filtering.condition]) <= names.keys():
            return node
        selectivity = estimator.rows(filtering) / estimator.rows(filtering.input)
        if estimator.matches(node) > min(_FEW_MATCHES, selectivity / 2):
            return node
        left = renaming.with_inputs(filtering.input) if renaming else filtering.input
        condition = substitute(filtering.condition, names)
        return nodes.Filter(node.with_inputs(left, node.right), condition)

    return bottom_up(plan, pull_up)


def mark_small_inputs(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """A pipeline costs some Python for every batch, which one with little output does not repay."""

    @cache
    @recursive
    def joins_in_memory(node: Plan) -> tuple[bool, bool]:
        """Whether there is a join at or below a node, and whether all there is in memory."""
        below = list(map(joins_in_memory, node.inputs))
        return (
            isinstance(node, nodes.Join) or any(has_join for has_join, _ in below),
            not isinstance(node, nodes.Scan | nodes.MapBatches) and all(x for _, x in below),
        )

    @cache
    @recursive
    def joins_are_small(node: Plan) -> bool:
        if isinstance(node, nodes.Join) and estimator.rows(node) > _MOST_ROWS_COMPUTED_WHOLE:
            return False
        return all(map(joins_are_small, node.inputs))

    def mark(node: Plan) -> Plan:
        if isinstance(node, nodes.Aggregate) and all(joins_in_memory(node)):
            return node.replace(small_input=True) if joins_are_small(node) else node
        return node

    return bottom_up(plan, mark)


def plan_late_materialisation(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Let a filter or a join over tables in memory pass a selection vector to the node above."""
    if any(isinstance(node, nodes.Scan) for node in nodes.walk_plan(plan)):
        return plan  # a selection vector would keep whole batches of a file alive

    def mark(node: Plan) -> Plan:
        selects = isinstance(node, nodes.Filter | nodes.Join)
        return node.replace(late_materialise=True) if selects else node

    def mark_inputs(node: Plan) -> Plan:
        picks = isinstance(node, nodes.Filter | nodes.Join) or (
            isinstance(node, nodes.Aggregate)
            and node.small_input
            and any(reduce.function == "first" for reduce in node.aggregates.values())
        )
        return node.map_inputs(mark) if picks else node

    return bottom_up(plan, mark_inputs)


def dictionary_encode_keys(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Use codes for plain text in memory that is a key for many of its rows."""
    encoded: dict[Column, Column] = {}
    for node in nodes.walk_plan(plan):
        for rows, key in _keys_of(node):
            known = origin(rows, key) if types.is_text(key.type) else None
            column = known.column if known else None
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
    narrow_inputs,
    eliminate_common_subplans,  # while a plan that is used twice is still one node
    merge_projections,  # keeps a long chain of verbs from being a deep plan
    fold_constants,  # so that scans get plain bounds, and estimates plain conditions
    push_down_filters,  # turns filtered cross joins into keyed ones
    relax_order,
    lift_projections,  # leaves joins next to each other
    push_down_semi_joins,  # a selective one makes its table small before the joins are ordered
    order_joins,
    reduce_by_semi_joins,  # needs to know which side is small
    pull_up_filters,  # once each join has its sides
    inline_projections,
    simplify_aggregates,  # once they read their scans' columns
    split_distinct_counts,
    aggregate_before_joins,
    mark_small_inputs,
    drop_dependent_keys,  # only where the rows will be at hand anyway
    dictionary_encode_keys,
    order_conjuncts,
    push_down_limits,
    eliminate_common_subexpressions,
    prune_columns,  # after all that change what is read
    plan_late_materialisation,
)
_JOIN_PASSES = {lift_projections, push_down_semi_joins, order_joins, reduce_by_semi_joins}
_JOIN_PASSES |= {pull_up_filters, aggregate_before_joins, mark_small_inputs, drop_dependent_keys}
_JOIN_PASSES |= {plan_late_materialisation}


def optimise(plan: Plan) -> Plan:
    estimator, schema = CardinalityEstimator(Sampler()), plan.schema
    for rewrite in PASSES:
        if rewrite in _JOIN_PASSES and nodes.Join not in plan.classes:
            continue
        if (rewritten := rewrite(plan, estimator)) is not plan:
            plan = rewritten
            assert plan.schema == schema, f"{rewrite.__name__} changed the schema"
    return plan
