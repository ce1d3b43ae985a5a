"""Required-ordering analysis: which operators must keep their input's row order.

Restoring an order after an exchange costs a sort, so it is done only where a result can show it.
"""

from __future__ import annotations

from tabular.plan import nodes


def unordered_nodes(root: nodes.Plan) -> set[nodes.Plan]:
    """The nodes that need not give their rows in the order that they have in memory."""
    pending, seen = [(root, True)], {(root, True)}
    while pending:
        node, is_seen = pending.pop()
        for place, each in enumerate(node.inputs):
            if (demand := (each, _sees_order(node, place, is_seen))) not in seen:
                seen.add(demand)
                pending.append(demand)
    return {node for node, _ in seen if (node, True) not in seen}


def promises_order(node: nodes.Plan) -> bool:
    """Whether a node's rows come in an order that a result may rely on."""
    if isinstance(node, nodes.Join):
        return node.keeps_order or not node.left_keys
    if isinstance(node, nodes.Aggregate):
        return node.maintain_order and bool(node.keys)
    return not isinstance(node, nodes.Pivot)  # whose rows are an aggregate's groups


def _sees_order(node: nodes.Plan, place: int, is_seen: bool) -> bool:
    """Whether the order of a node's input matters, given whether that of its own rows does."""
    match node:
        case nodes.Project() | nodes.Filter() | nodes.Explode() | nodes.Union() | nodes.Shared():
            return is_seen
        case nodes.Join(kind="semi" | "anti" | "mark") if place:
            return False
        case nodes.Join() | nodes.Pivot():
            return is_seen and promises_order(node)
        case nodes.AsofJoin():  # it picks among right rows that tie by their order
            return is_seen or place == 1
        case nodes.Aggregate():
            return (is_seen and promises_order(node)) or node.is_order_sensitive
        case nodes.Distinct():
            return is_seen or (node.keep != "none" and len(set(node.keys)) < len(node.schema))
    return True
