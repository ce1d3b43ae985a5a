"""Semi-join reduction and pushdown: a small input's keys filter a large one early."""

from __future__ import annotations

from collections.abc import Mapping

from tabular.plan import calls, nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator, joint_values
from tabular.plan.optimiser.rewrite import REACH, bottom_up
from tabular.plan.terms import Ref, Term, columns_of, substitute
from tabular.thresholds import thresholds

# A semi join is worth adding, or moving down, if its selectivity is likely to be below this.
_MOST_SELECTIVITY = 0.4


def push_down_semi_joins(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Move a selective semi join down to the table whose keys it tests."""

    def pushed(node: Plan) -> Plan:
        if not isinstance(node, nodes.Join) or node.kind != "semi" or not _is_plain(node):
            return node
        return _push_down(node) if estimator.matches(node) <= _MOST_SELECTIVITY else node

    return bottom_up(plan, pushed)


def reduce_by_semi_joins(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Before a large input is built on or aggregated, keep only the keys that the small one has."""

    def add_reducer(node: Plan) -> Plan:
        if not isinstance(node, nodes.Join) or node.kind == "full":
            return node
        if not _is_plain(node.replace(condition=None)):
            return node
        large_is_left = node.kind == "inner" and _aggregates(node.left)
        small, large = node.inputs[::-1] if large_is_left else node.inputs
        both_keys = node.left_keys, node.right_keys
        small_keys, large_keys = both_keys[::-1] if large_is_left else both_keys
        work = max(estimator.rows(each) for each in (large, *_aggregates(large)))
        if work < max(4 * estimator.rows(small), thresholds.semi_join_least_rows):
            return node
        values = joint_values([estimator.domain(large, key) for key in large_keys], work)
        if estimator.rows(small) > _MOST_SELECTIVITY * min(values, work):
            return node
        taken = {name for each in nodes.walk_plan(large) for name in each.schema}
        names = [unused_name(f"key{k}_", taken) for k in range(len(small_keys))]
        small = small if isinstance(small, nodes.Source | nodes.Shared) else nodes.Shared(small)
        keys = nodes.Project(small, dict(zip(names, small_keys, strict=True)))
        large = _push_down(nodes.Join(large, keys, large_keys, tuple(keys.refs().values()), "semi"))
        return node.with_inputs(*((large, small) if large_is_left else (small, large)))

    return bottom_up(plan, add_reducer)


def _is_plain(join: nodes.Join) -> bool:
    keys = (*join.left_keys, *join.right_keys)
    return bool(keys) and not (join.condition or join.nulls_equal or any(map(calls.can_fail, keys)))


def _aggregates(plan: Plan) -> list[Plan]:
    """The input of the aggregate from which a plan's rows come, if they do."""
    while isinstance(plan, nodes.Project | nodes.Filter):
        plan = plan.input
    return [plan.input] if isinstance(plan, nodes.Aggregate) and plan.keys else []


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
