"""Projection pushdown (column pruning), and the merging and inlining of projections."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from tabular.devices.stack import recursive
from tabular.ops.catalog import OPS
from tabular.plan import calls, nodes
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.rewrite import (
    bottom_up,
    inputs_first,
    map_terms,
    project_columns,
    terms_of,
)
from tabular.plan.terms import Call, Ref, Term, columns_of, substitute, walk

# A longer formula is worth a column: inlining it again and again would make one huge kernel.
_LARGEST_INLINED = 24


def can_inline(term: Term) -> bool:
    """Whether a term may stand in for its column: it fuses, and gives the same value."""
    if not isinstance(term, Call):
        return True
    parts = [part for part in walk(term) if isinstance(part, Call)]
    fused = all(
        (x.function in OPS or x.function in calls.SPECIAL) and calls.is_scalar(x.type)
        for x in parts
    )
    # A column of small floats is rounded, and a value inside a loop is not.
    return (
        fused and len(parts) <= _LARGEST_INLINED and not getattr(term.type, "is_small_float", False)
    )


def lift_projections(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Move a projection that only picks or renames columns from between two joins to above them."""

    def lift(node: Plan) -> Plan:
        if not isinstance(node, nodes.Join) or node.kind != "inner":
            return node
        inputs, terms = list(node.inputs), node.refs()
        for k, side in enumerate(inputs):
            if not isinstance(side, nodes.Project) or not isinstance(side.input, nodes.Join):
                continue
            only_picks = all(isinstance(term, Ref) for term in side.terms.values())
            if only_picks and not any(name in inputs[1 - k].schema for name in side.input.schema):
                inputs[k], terms = side.input, terms | dict(side.terms)
        if tuple(inputs) == node.inputs:
            return node
        return nodes.Project(
            map_terms(node, lambda x: substitute(x, terms)).with_inputs(*inputs), terms
        )

    return bottom_up(plan, lift)


def merge_projections(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Make one projection of two that follow each other."""
    return _inline_all(plan, into_aggregates=False)


def inline_projections(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Put a projection's terms into the projection or the aggregate above it."""
    return _inline_all(plan, into_aggregates=True)


def _inline_all(plan: Plan, into_aggregates: bool) -> Plan:
    @recursive
    def inline(node: Plan) -> Plan:
        takes_terms = isinstance(node, nodes.Project) or (
            into_aggregates and isinstance(node, nodes.Aggregate)
        )
        if not (
            takes_terms and isinstance(node, nodes.Unary) and isinstance(node.input, nodes.Project)
        ):
            return node
        below = node.input
        # A column that is only picked needs no inlining: its term just moves up.
        terms = [
            x
            for x in terms_of(node)
            if not (isinstance(x, Ref) and isinstance(node, nodes.Project))
        ]
        if not all(can_inline(below.terms[name]) for name in columns_of(terms)):
            return node
        merged = map_terms(node, lambda term: substitute(term, below.terms))
        return inline(merged.with_inputs(below.input))

    return bottom_up(plan, inline)


def prune_columns(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    order = inputs_first(plan)
    wanted: defaultdict[Plan, set[str]] = defaultdict(set, {plan: set(plan.schema)})
    narrowed: dict[Plan, Plan] = {}
    for node in reversed(order):
        narrowed[node] = _drop_unused_terms(node, wanted[node])
        read = _columns_read(narrowed[node], wanted[node])
        for each in node.inputs:
            wanted[each] |= {name for name in read if name in each.schema}
    done: dict[Plan, Plan] = {}
    for node in order:
        kept = [name for name in node.schema if name in wanted[node]]
        done[node] = _rebuild_node(narrowed[node], [done[each] for each in node.inputs], kept)
    return project_columns(done[plan], plan.schema)


def _drop_unused_terms(node: Plan, wanted: set[str]) -> Plan:
    """The node without the terms that nothing reads."""
    match node:
        case nodes.Project():
            return node.replace(terms={k: term for k, term in node.terms.items() if k in wanted})
        case nodes.Aggregate():
            return node.replace(
                aggregates={k: x for k, x in node.aggregates.items() if k in wanted}
            )
        case nodes.Windows():
            return node.replace(windows={k: x for k, x in node.windows.items() if k in wanted})
    return node


def _columns_read(node: Plan, wanted: set[str]) -> set[str]:
    read = columns_of(terms_of(node))
    return read if isinstance(node, nodes.Project | nodes.Aggregate) else read | wanted


def _changes_nothing(node: nodes.Project, source: Plan) -> bool:
    same_width = len(node.terms) == len(source.schema)
    return same_width and list(node.terms.items()) == list(source.refs().items())


def _rebuild_node(node: Plan, inputs: list[Plan], kept: list[str]) -> Plan:
    match node:
        case nodes.Source():
            return nodes.Source(node.batch.select(kept), node.schema.select(kept))
        case nodes.Scan():
            return node.replace(request=replace(node.request, columns=tuple(kept)))
        case nodes.Filter() | nodes.Join():
            return node.with_inputs(*inputs).replace(keep=tuple(kept))
        case nodes.Union():
            return nodes.Union(tuple(project_columns(each, kept) for each in inputs))
        case nodes.Windows() if not node.windows:
            return inputs[0]
        case nodes.Project() if _changes_nothing(node, inputs[0]):
            return inputs[0]
    return node.with_inputs(*inputs)
