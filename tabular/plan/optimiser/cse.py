"""Common subplan and common subexpression elimination (CSE).

Equal terms within one node need no pass: they compare equal, and so are evaluated once.
"""

from __future__ import annotations

from collections import Counter

from tabular.plan import calls, nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.rewrite import bottom_up, calls_user, inputs_first, map_terms, terms_of
from tabular.plan.terms import Call, Term, rewrite, walk
from tabular.plan.user_calls import find_user_calls

_STREAMING = (nodes.Source, nodes.Scan, nodes.Project, nodes.Filter, nodes.Union)
# Each input of a union passes through all the nodes above it alone. So nested unions cost the
# square of their number, or two to its power if their inputs are read twice. At these depths of
# nesting, the rows are gathered.
_NESTED_UNIONS = 32
_NESTED_UNIONS_READ_TWICE = 4


def eliminate_common_subplans(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """A plan with two parents is kept in memory, unless it only streams; one with one is not."""
    if plan.classes.isdisjoint((nodes.Join, nodes.AsofJoin, nodes.Union, nodes.Shared)):
        return plan
    order = inputs_first(plan)
    parents = Counter(each for node in order for each in node.inputs)
    done: dict[Plan, Plan] = {}
    streams: dict[Plan, bool] = {}
    unions: dict[Plan, int] = {}
    for node in order:
        below = all(streams[each] for each in node.inputs)
        streams[node] = (
            below and isinstance(node, (*_STREAMING, nodes.Shared)) and not calls_user(node)
        )
        inner = (
            done[node.input]
            if isinstance(node, nodes.Shared)
            else node.map_inputs(done.__getitem__)
        )
        nested = isinstance(node, nodes.Union) + max(
            map(unions.__getitem__, node.inputs), default=0
        )
        is_kept = nested >= _NESTED_UNIONS or (
            parents[node] > 1 and (not streams[node] or nested >= _NESTED_UNIONS_READ_TWICE)
        )
        done[node], unions[node] = (nodes.Shared(inner), 0) if is_kept else (inner, nested)
    return done[plan]


def extract_user_calls(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Each call of a user's function or a model becomes a column, which is computed once."""
    if not (found := find_user_calls(x for node in inputs_first(plan) for x in terms_of(node))):
        return plan
    from tabular.plan.optimiser.udf_extraction import extract

    return extract(plan, found)


def share_user_calls(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Keep the rows of a plan that calls a function and has two readers."""
    if plan.classes.isdisjoint((nodes.Join, nodes.AsofJoin, nodes.Union)):
        return plan
    order = inputs_first(plan)
    if not (calling := set(filter(calls_user, order))):
        return plan
    parents = Counter(each for node in order for each in node.inputs)
    done: dict[Plan, Plan] = {}
    for node in order:
        done[node] = node.map_inputs(done.__getitem__)
        if node in calling or not (
            isinstance(node, nodes.Shared) or calling.isdisjoint(node.inputs)
        ):
            if parents[node] > 1:
                done[node] = nodes.Shared(done[node])
                calling.discard(node)
            else:
                calling.add(node)
    return done[plan]


def eliminate_common_subexpressions(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """A column function that a filter and the node above it both call becomes a column."""

    def shared(node: Plan) -> Plan:
        if not isinstance(node, nodes.Project) or not isinstance(node.input, nodes.Filter):
            return node
        source, condition = node.input.input, node.input.condition
        if len(calls.parts_of(condition)) > 1:  # its later parts see only some of the rows
            return node
        above = set(walk(*node.terms.values()))
        columns: dict[str, Term] = {}
        for term in calls.unconditional_parts(condition):
            if term in above and isinstance(term, Call) and term.declaration:
                columns[unused_name("common", source.schema, columns)] = term
        if not columns:
            return node
        widened = nodes.Project(source, source.refs() | columns)
        refs: dict[Term, Term] = {term: widened.ref(name) for name, term in columns.items()}
        kept = nodes.Filter(widened, rewrite(condition, refs.get))
        return map_terms(node, lambda term: rewrite(term, refs.get)).with_inputs(kept)

    return bottom_up(plan, shared, nodes.Project)
