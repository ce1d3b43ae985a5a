"""Required-ordering analysis: which operators must keep their input's row order.

Restoring an order after spilling costs a sort, so it is done only where a result can show it.
"""

from __future__ import annotations

from tabular.plan import nodes


def unordered_nodes(root: nodes.Plan) -> set[nodes.Plan]:
    """The nodes that need not give their rows in the order that they have in memory."""
    ordered = {root}
    pending, seen = [root], {(root, True)}
    while pending:
        node = pending.pop()
        only_tests = isinstance(node, nodes.Join) and node.kind in ("semi", "anti", "mark")
        for place, each in enumerate(node.inputs):
            needed = _sees_order(node, node in ordered) and not (place and only_tests)
            if (each, needed) not in seen:
                seen.add((each, needed))
                pending.append(each)
                ordered.update([each] if needed else [])
    return {node for node, _ in seen} - ordered


def _sees_order(node: nodes.Plan, is_seen: bool) -> bool:
    match node:
        case nodes.Project() | nodes.Filter() | nodes.Explode() | nodes.Union() | nodes.Shared():
            return is_seen
        case nodes.Join():
            return is_seen and node.keeps_order
        case nodes.Aggregate():
            return node.maintain_order or node.is_order_sensitive
    return True
