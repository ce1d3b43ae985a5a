"""Aggregate pushdown below joins, and removal of functionally dependent group keys."""

from __future__ import annotations

from tabular.column import BytesColumn, Column, FixedColumn
from tabular.column.ordinals import spread_of
from tabular.devices.stack import recursive
from tabular.functions.scalar.arguments import is_integer
from tabular.plan import calls, nodes
from tabular.plan.aggregate_terms import combine_parts
from tabular.plan.literals import constant
from tabular.plan.node_builder import unused_name
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.rewrite import bottom_up, project_columns
from tabular.plan.statistics import origin
from tabular.plan.terms import Reduce, Ref, Term
from tabular.thresholds import thresholds

_LEAST_MATCHES = 4


def aggregate_before_joins(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Where only a join's right rows are aggregated, and many share a key, do that by key first."""

    def rewrite_node(node: Plan) -> Plan:
        if not (isinstance(node, nodes.Aggregate) and isinstance(join := node.input, nodes.Join)):
            return node
        if not _can_aggregate_first(node, join):
            return node
        rows = estimator.rows(join.right)
        if rows < thresholds.aggregate_pushdown_least_rows or estimator.rows(join) < rows / 2:
            return node
        if estimator.matches(join) < _LEAST_MATCHES:
            return node
        keys = {unused_name(f"by{k}_", join.schema): x for k, x in enumerate(join.right_keys)}
        names = {
            name: unused_name(f"part{k}_", join.schema) for k, name in enumerate(node.aggregates)
        }
        partials = nodes.Aggregate(
            join.right, keys, {names[k]: x for k, x in node.aggregates.items()}
        )
        return node.replace(
            input=join.replace(right=partials, right_keys=tuple(partials.refs(keys).values())),
            aggregates={
                k: _merge_term(x, partials.ref(names[k])) for k, x in node.aggregates.items()
            },
        )

    return bottom_up(plan, rewrite_node, nodes.Aggregate)


def _can_aggregate_first(node: nodes.Aggregate, join: nodes.Join) -> bool:
    def splits(reduce: Reduce) -> bool:
        return (
            reduce.declaration.combiner(*reduce.argument_types) is not None
            and not reduce.declaration.can_overflow(*reduce.argument_types)
            and reduce.where is None
            and (join.kind == "inner" or bool(reduce.arguments))
            and all(isinstance(x, Ref) and x.name in join.right.schema for x in reduce.arguments)
        )

    return (
        join.kind in ("inner", "left")
        and bool(node.keys and join.right_keys and not join.condition)
        and all(name in join.left.schema for key in node.keys.values() for name in key.columns)
        and all(map(splits, node.aggregates.values()))
    )


def _merge_term(reduce: Reduce, part: Term) -> Reduce:
    declared = reduce.declaration
    if declared.of_no_rows is not None:  # a left join gives a null for a key that has no rows
        part = calls.coalesce(part, constant(declared.of_no_rows))
    return combine_parts(reduce, part)


def drop_dependent_keys(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Text that depends on another key is taken from each group's first row, and never hashed."""

    def rewrite_node(node: Plan) -> Plan:
        if not isinstance(node, nodes.Aggregate):
            return node
        refs = {name: key for name, key in node.keys.items() if isinstance(key, Ref)}
        texts = [name for name, key in refs.items() if _is_plain_text(node.input, key)]
        for determinant in (key for key in refs.values() if texts and is_integer(key.type)):
            dependent = _dependents(node.input, {determinant.name}) - {determinant.name}
            if any(refs[name].name in dependent for name in texts):
                firsts = {
                    name: Reduce(key.type, "first", (key,))
                    for name, key in refs.items()
                    if key.name in dependent
                }
                keys = {name: key for name, key in node.keys.items() if name not in firsts}
                fewer = node.replace(keys=keys, aggregates={**node.aggregates, **firsts})
                return project_columns(fewer, node.schema)
        return node

    return bottom_up(plan, rewrite_node)


@recursive
def _dependents(plan: Plan, names: set[str]) -> set[str]:
    """The columns in which two of a plan's rows must agree if they agree in these."""
    match plan:
        case nodes.Source() if any(_is_unique(plan.batch[name]) for name in names):
            return set(plan.schema)
        case nodes.Project():
            passing = {name: x.name for name, x in plan.terms.items() if isinstance(x, Ref)}
            below = _dependents(plan.input, {passing[name] for name in names & passing.keys()})
            return names | {name for name, old in passing.items() if old in below}
        case nodes.Filter() | nodes.Shared() | nodes.Join(kind="semi" | "anti"):
            return _dependents(plan.inputs[0], names)
        case nodes.Join(kind="inner"):
            return _dependents_in_join(plan, names)
    return names


def _dependents_in_join(join: nodes.Join, names: set[str]) -> set[str]:
    equal = [
        {a.name, b.name}
        for a, b in zip(join.left_keys, join.right_keys, strict=True)
        if isinstance(a, Ref) and isinstance(b, Ref) and is_integer(a.type)
    ]
    sides = sorted(join.inputs, key=lambda side: names.isdisjoint(side.schema))
    for side in sides:
        if own := names.intersection(side.schema):
            names = names | _dependents(side, own)
        names = names.union(*(pair for pair in equal if pair & names))
    return names


def _is_plain_text(plan: Plan, key: Term) -> bool:
    known = origin(plan, key)
    return known is not None and isinstance(known.column, BytesColumn)


def _is_unique(column: Column) -> bool:
    """Whether a column's values are seen to differ, as they do if they only rise."""
    if not isinstance(column, FixedColumn) or not is_integer(column.type):
        return False
    spread = spread_of(column)
    return column.validity is None and spread.is_ascending and spread.runs == len(column)
