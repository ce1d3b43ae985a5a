"""Tells sorts and scans how few rows are wanted of them."""

from __future__ import annotations

from dataclasses import replace

from tabular.devices.stack import recursive
from tabular.plan import nodes
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.estimates import Estimates
from tabular.plan.optimiser.rewriting import bottom_up


def push_limits(plan: Plan, estimates: Estimates) -> Plan:
    return bottom_up(plan, _lowered)


@recursive
def _lowered(node: Plan) -> Plan:
    if not isinstance(node, nodes.Slice):
        return node
    if isinstance(node.input, nodes.Project):
        return node.input.with_inputs(_lowered(node.with_inputs(node.input.input)))
    if node.offset < 0 or node.length is None:
        return node
    return node.with_inputs(_limited(node.input, node.offset + node.length))


def _limited(plan: Plan, rows: int) -> Plan:
    """A plan that has the same first `rows` rows, and may stop after them."""
    match plan:
        case nodes.Sort():
            return plan.but(limit=rows if plan.limit is None else min(rows, plan.limit))
        case nodes.Scan():
            return plan.but(request=replace(plan.request, limit=rows))
        case nodes.Union() | nodes.Project():
            return plan.map_inputs(lambda each: _lowered(nodes.Slice(each, 0, rows)))
        case nodes.Join(kind="left" | "mark"):
            return plan.with_inputs(_lowered(nodes.Slice(plan.left, 0, rows)), plan.right)
    return plan
