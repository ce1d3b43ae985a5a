"""Semi-join reduction and pushdown: a small input's keys filter a large one early."""

from __future__ import annotations

from collections.abc import Mapping

from tabular.plan import nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import (
    AGGREGATE_COST,
    BUILD_COST,
    PROBE_COST,
    CardinalityEstimator,
    copy_cost,
)
from tabular.plan.optimiser.rewrite import REACH, bottom_up
from tabular.plan.terms import Ref, Term, columns_of, substitute
from tabular.thresholds import thresholds

# A semi join is worth moving down if its selectivity is likely to be below this.
_MOST_SELECTIVITY = 0.4
_LEAST_GAIN = 1.5


def push_down_semi_joins(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Move a selective semi join down to the table whose keys it tests."""

    def pushed(node: nodes.Join) -> Plan:
        if node.kind != "semi" or not _is_plain(node) or nodes.Join not in node.left.classes:
            return node
        return _push_down(node) if estimator.matched_shares(node)[0] <= _MOST_SELECTIVITY else node

    return bottom_up(plan, pushed, nodes.Join)


def reduce_by_semi_joins(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Before a large right input is aggregated or built on, keep only the keys that the left has.

    The left input is then computed first, and kept until the join can probe with it.
    """

    def add_reducer(node: nodes.Join) -> Plan:
        small, large = node.inputs
        grouped = _grouped_input(large)
        if node.kind == "full" or not (node.keeps_order or grouped):
            return node  # an inner join already builds on the cheaper side
        rows = estimator.rows(grouped or large)
        if rows < thresholds.semi_join_least_rows or not _is_plain(node.replace(condition=None)):
            return node
        work = estimator.rows(large) * BUILD_COST + (rows * AGGREGATE_COST if grouped else 0)
        saved = work * (1 - min(estimator.matched_shares(node)[1], 1))
        kept = estimator.rows(small) * (BUILD_COST + sum(map(copy_cost, small.schema.values())))
        if saved < _LEAST_GAIN * (kept + rows * PROBE_COST):
            return node
        taken = {name for each in nodes.walk_plan(large) for name in each.schema}
        names = [unused_name(f"key{k}_", taken) for k in range(len(node.left_keys))]
        small = small if isinstance(small, nodes.Source | nodes.Shared) else nodes.Shared(small)
        keys = nodes.Project(small, dict(zip(names, node.left_keys, strict=True)))
        reducer = nodes.Join(large, keys, node.right_keys, tuple(keys.refs().values()), "semi")
        reduced = node.with_inputs(small, _push_down(reducer))
        estimator.note_rows(reduced, estimator.rows(node))  # the same keys must not count twice
        return reduced

    return bottom_up(plan, add_reducer, nodes.Join)


def _is_plain(join: nodes.Join) -> bool:
    keys = (*join.left_keys, *join.right_keys)
    return bool(keys) and not (join.condition or join.nulls_equal or any(x.can_fail for x in keys))


def _grouped_input(plan: Plan) -> Plan | None:
    """The input of the aggregate from which a plan's rows come, if they do."""
    while isinstance(plan, nodes.Project | nodes.Filter):
        plan = plan.input
    return plan.input if isinstance(plan, nodes.Aggregate) and plan.keys else None


def _push_down(semi: nodes.Join, reach: int = REACH) -> Plan:
    """A semi join moved below the nodes that only pass its left keys through."""
    node, names = semi.left, columns_of(semi.left_keys)

    def onto(below: Plan, terms: Mapping[str, Term]) -> Plan | None:
        if not all(isinstance(terms.get(name), Ref) for name in names) or any(
            name in below.schema for name in semi.right.schema
        ):
            return None
        keys = tuple(substitute(key, terms) for key in semi.left_keys)
        return _push_down(semi.replace(left=below, left_keys=keys), reach - 1) if reach else None

    match node:
        case nodes.Project(terms=terms) | nodes.Aggregate(keys=terms) if moved := onto(
            node.input, terms
        ):
            return node.with_inputs(moved)
        case nodes.Filter() if not isinstance(node.input, nodes.Scan | nodes.Source) and (
            moved := onto(node.input, node.refs())
        ):
            return node.with_inputs(moved)
        case nodes.Join(kind="inner" | "left" | "semi" | "anti") if moved := onto(
            node.left, node.left.refs()
        ):
            return node.with_inputs(moved, node.right)
        case nodes.Join(kind="inner") if moved := onto(node.right, node.right.refs()):
            return node.with_inputs(node.left, moved)
    return semi
