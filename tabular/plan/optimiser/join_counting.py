"""Eager counting: a count over an inequality join adds up each left row's number of matches.

Such a join may have a quadratic number of pairs, which a range join can count without listing.
"""

from __future__ import annotations

from tabular import dtypes
from tabular.plan import calls, nodes
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.inequalities import inequalities_of
from tabular.plan.literals import constant
from tabular.plan.node_builder import unused_name
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.rewrite import add_filter, bottom_up
from tabular.plan.terms import Ref, Term, columns_of

# To count for its right rows a join's sides are swapped, if that builds at most so many times more.
_MOST_GROWTH = 8


def count_range_matches(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    return bottom_up(plan, lambda node: _count_matches(node, estimator), nodes.Aggregate)


def _count_matches(node: nodes.Aggregate, estimator: CardinalityEstimator) -> Plan:
    join, counts = node.input, node.aggregates.values()
    if not (isinstance(join, nodes.Join) and join.kind in ("inner", "left") and join.condition):
        return node
    if not counts or any(not x.declaration.counts_rows or x.where for x in counts):
        return node
    counted = {term for x in counts for term in x.arguments}
    if not (all(isinstance(x, Ref) for x in counted) and (inequalities := inequalities_of(join))):
        return node
    # A match has no null in a column that it compares.
    compared = {side for x in inequalities if x.is_exact for side in x.conjunct.children}
    grouped = columns_of(node.keys.values())
    if not set(grouped) <= join.left.schema.keys():
        if join.keeps_order or not set(grouped) <= join.right.schema.keys():
            return node
        is_larger = estimator.rows(join.left) > _MOST_GROWTH * estimator.rows(join.right)
        if is_larger and nodes.Scan in join.left.classes:
            return node
        keys = {"left_keys": join.right_keys, "right_keys": join.left_keys}
        join = join.replace(left=join.right, right=join.left, **keys)
    right, padded = join.right, {x for x in counted if x.columns <= join.right.schema.keys()}
    if nullable := padded - compared:
        # Only one such column can be counted, by leaving out the right rows that lack it.
        if len(counts) > 1 or (node.keys and join.kind == "inner") or join.condition.can_fail:  # type: ignore[union-attr]
            return node
        right = add_filter(right, [calls.is_not_null(nullable.pop())])
    matches = Ref(dtypes.int64, unused_name("$matches", join.left.schema, right.schema))
    rows: Plan = join.replace(right=right, kind="mark", mark=matches.name, counts=True, keep=None)
    pairs: Term = matches
    if join.kind == "left":
        pairs = calls.extreme(">", [matches, constant(1, dtypes.int64)])
    elif node.keys:
        rows = add_filter(rows, [calls.compare(">", matches, constant(0))])
    sums = {}
    for name, x in node.aggregates.items():
        is_padded = not padded.isdisjoint(x.arguments)
        where = None if is_padded or not x.arguments else calls.is_not_null(x.arguments[0])
        sums[name] = aggregate("sum", matches if is_padded else pairs, where=where)
    summed = node.replace(input=rows, aggregates=sums)
    totals = {name: calls.coalesce(x, constant(0)) for name, x in summed.refs(sums).items()}
    return nodes.Project(summed, summed.refs() | totals, node.schema)
