"""Order relaxation: an operator whose row order nothing can see takes a form that is freer."""

from __future__ import annotations

from tabular.column import types
from tabular.engine.physical.properties import unordered_nodes
from tabular.functions.aggregate.definition import is_simple_key
from tabular.plan import nodes
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.distinct_aggregates import is_worth_streaming
from tabular.plan.optimiser.rewrite import inputs_first, is_exact_key


def relax_order(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Free inner joins to be reordered, and make a distinct of whole rows an aggregate."""
    order = inputs_first(plan)
    if not any(getattr(node, "was_left", False) or _only_groups(node) for node in order):
        return plan
    unseen = unordered_nodes(plan)
    arbitrary: set[Plan] = set()
    done: dict[Plan, Plan] = {}
    for node in order:
        new = node.map_inputs(done.__getitem__)
        if _has_arbitrary_order(node, arbitrary):
            arbitrary.add(node)
        is_free = node in unseen or node in arbitrary
        if isinstance(new, nodes.Join) and new.was_left and is_free:
            new = new.replace(was_left=False)
        elif isinstance(new, nodes.Distinct) and _only_groups(new):
            grouped = nodes.Aggregate(new.input, new.input.refs(), {}, maintain_order=not is_free)
            # In memory, an aggregate is the quicker only if it need not restore an order.
            pays = (
                is_worth_streaming(new.input, estimator) if is_free else nodes.Scan in new.classes
            )
            new = grouped if pays else new
        done[node] = new
    return done[plan]


def _only_groups(node: Plan) -> bool:
    if not isinstance(node, nodes.Distinct) or node.keep != "first":
        return False
    kinds = node.schema.values()
    return 0 < len(kinds) == len(set(node.keys)) and all(
        is_exact_key(x) and (is_simple_key(x) or isinstance(x, types.Decimal)) for x in kinds
    )


def _has_arbitrary_order(node: Plan, arbitrary: set[Plan]) -> bool:
    """Whether no order is promised for a node's rows, given the inputs for which none is."""
    match node:
        case nodes.Aggregate():
            return not node.maintain_order
        case nodes.Join(kind="inner" | "left" | "full"):
            return not node.keeps_order or arbitrary.issuperset(node.inputs)
        case nodes.Project() | nodes.Filter() | nodes.Distinct() | nodes.Shared() | nodes.Join():
            return node.inputs[0] in arbitrary
    return False
