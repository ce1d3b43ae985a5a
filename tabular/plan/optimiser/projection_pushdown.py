"""Projection pushdown (column pruning), and the merging and inlining of projections."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tabular.formats.protocol import Request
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

    def lift(node: nodes.Join) -> Plan:
        picks = (x for x in node.inputs if isinstance(x, nodes.Project))
        if node.kind != "inner" or not any(isinstance(x.input, nodes.Join) for x in picks):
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

    return bottom_up(plan, lift, nodes.Join)


def merge_projections(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Make one projection of two that follow each other."""
    return _inline_all(plan, into_aggregates=False)


def inline_projections(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Put a projection's terms into the projection or the aggregate above it."""
    return _inline_all(plan, into_aggregates=True)


def _inline_all(plan: Plan, into_aggregates: bool) -> Plan:
    def inline(node: Plan) -> Plan:
        while (merged := inline_one(node)) is not node:
            node = merged
        return node

    def inline_one(node: Plan) -> Plan:
        if not (isinstance(node, nodes.Unary) and isinstance(below := node.input, nodes.Project)):
            return node
        if isinstance(node, nodes.Project):
            # A column that is only picked needs no inlining: its term just moves up.
            terms: Iterable[Term] = [x for x in node.terms.values() if type(x) is not Ref]
        elif into_aggregates and isinstance(node, nodes.Aggregate):
            terms = terms_of(node)
        else:
            return node
        known = below.terms
        if not all(can_inline(known[name]) for name in columns_of(terms)):
            return node
        if isinstance(node, nodes.Project):  # in a chain of verbs, nearly all are picked
            merged = {
                name: known[x.name] if type(x) is Ref else substitute(x, known)
                for name, x in node.terms.items()
            }
            return node.replace(terms=merged, input=below.input)
        return map_terms(node, lambda term: substitute(term, known)).with_inputs(below.input)

    return bottom_up(plan, inline)


def narrow_inputs(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Drop the columns that nothing reads, so that later passes see few, and know their costs."""
    return prune(plan, is_final=False) if nodes.Join in plan.classes else plan


def prune_columns(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """As `narrow_inputs`, and let each filter and join pass on only what is read above it."""
    return prune(plan, is_final=True)


def prune(plan: Plan, is_final: bool) -> Plan:
    order = inputs_first(plan)
    wanted: defaultdict[Plan, set[str]] = defaultdict(set, {plan: set(plan.schema)})
    narrowed: dict[Plan, Plan] = {}
    for node in reversed(order):
        narrowed[node] = _drop_unused_terms(node, wanted[node])
        read = _columns_read(narrowed[node], wanted[node])
        for each in node.inputs:
            wanted[each] |= read & each.schema.keys()
    done: dict[Plan, Plan] = {}
    for node in order:
        inputs = [done[each] for each in node.inputs]
        if is_final or not isinstance(node, nodes.Filter | nodes.Join):
            done[node] = _rebuild_node(narrowed[node], inputs, wanted[node])
        else:
            done[node] = node.with_inputs(*inputs)
    return project_columns(done[plan], plan.schema)


def _drop_unused_terms(node: Plan, wanted: set[str]) -> Plan:
    """The node without the terms that nothing reads."""
    match node:
        case nodes.Project() if len(wanted) < len(node.terms):
            return node.replace(terms={k: term for k, term in node.terms.items() if k in wanted})
        case nodes.Aggregate() if not node.aggregates.keys() <= wanted:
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
    return list(node.terms) == list(source.schema) and all(
        type(x) is Ref and x.name == name for name, x in node.terms.items()
    )


def _rebuild_node(node: Plan, inputs: list[Plan], wanted: set[str]) -> Plan:
    def kept() -> tuple[str, ...]:
        return tuple([name for name in node.schema.keys() if name in wanted])  # noqa: SIM118

    match node:
        case nodes.Project():
            return inputs[0] if _changes_nothing(node, inputs[0]) else node.with_inputs(*inputs)
        case nodes.Scan(request=request):
            return node.replace(request=Request(kept(), request.conditions, request.limit))
        case nodes.Filter():
            return node.replace(input=inputs[0], keep=kept())
        case nodes.Join():
            return node.replace(left=inputs[0], right=inputs[1], keep=kept())
        case nodes.Source() if len(wanted) < len(node.schema):
            return nodes.Source(node.batch.select(kept()), node.schema.select(kept()))
        case nodes.Union():
            return nodes.Union(tuple(project_columns(each, kept()) for each in inputs))
        case nodes.Windows() if not node.windows:
            return inputs[0]
    return node.with_inputs(*inputs)
