"""Limit pushdown into scans, unions and joins, and into sorts, which become top-N."""

from __future__ import annotations

from dataclasses import replace

from tabular.plan import nodes
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.rewrite import REACH, bottom_up


def push_down_limits(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    return bottom_up(plan, _push_slice, nodes.Slice)


def _push_slice(node: Plan, reach: int = REACH) -> Plan:
    if not isinstance(node, nodes.Slice) or not reach:
        return node
    if isinstance(node.input, nodes.Project):
        return node.input.with_inputs(_push_slice(node.with_inputs(node.input.input), reach - 1))
    if node.offset < 0 or node.length is None:
        return node
    return node.with_inputs(_apply_limit(node.input, node.offset + node.length, reach - 1))


def _apply_limit(plan: Plan, rows: int, reach: int) -> Plan:
    """A plan that has the same first `rows` rows, and may stop after them."""
    match plan:
        case nodes.Sort():
            return plan.replace(limit=rows if plan.limit is None else min(rows, plan.limit))
        case nodes.Scan():
            return plan.replace(request=replace(plan.request, limit=rows))
        case nodes.Union() | nodes.Project():
            return plan.map_inputs(lambda each: _push_slice(nodes.Slice(each, 0, rows), reach))
        case nodes.Windows() if plan.only_counts_rows:
            return plan.with_inputs(_push_slice(nodes.Slice(plan.input, 0, rows), reach))
        case nodes.Join(kind="left" | "mark"):
            return plan.with_inputs(_push_slice(nodes.Slice(plan.left, 0, rows), reach), plan.right)
    return plan
