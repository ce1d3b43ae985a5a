"""Distinct aggregates as two levels of grouping, which stream and spill as any other."""

from __future__ import annotations

from collections.abc import Mapping

from tabular.column import types
from tabular.dtypes import DataType
from tabular.functions.aggregate.definition import is_simple_key
from tabular.plan import calls, nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.rewrite import bottom_up, calls_user, project_columns
from tabular.plan.terms import Reduce, Term
from tabular.thresholds import thresholds

# Each distinct argument takes a pass over the input.
_MOST_ARGUMENTS = 16
# Of a table's rows, up to this share is kept for those passes rather than read again.
_MOST_KEPT = 0.1


def split_distinct_counts(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Compute each distinct count of many rows apart, and join it to the other aggregates."""

    def split(node: nodes.Aggregate) -> Plan:
        counts = {name: x for name, x in node.aggregates.items() if x.function == "n_unique"}
        if not 0 < len(counts) <= _MOST_ARGUMENTS or not is_worth_streaming(node.input, estimator):
            return node
        others = {name: x for name, x in node.aggregates.items() if name not in counts}
        hashed = (*node.keys.values(), *(x.arguments[0] for x in counts.values()))
        if not all(_is_hashed(x.type) for x in hashed) or any(map(_is_holistic, others.values())):
            return node  # the rows would be held anyway
        source = node.input
        if len(counts) + bool(others) > 1 and not _is_cheap_to_repeat(source, estimator):
            source = source if isinstance(source, nodes.Shared) else nodes.Shared(source)
        node = node.with_inputs(source)
        result: Plan | None = node.replace(aggregates=others) if others else None
        for name, count in counts.items():
            if not isinstance(source, nodes.Shared):  # a copy reads only its own columns
                node = node.with_inputs(bottom_up(source, lambda each: each.replace()))
            if result is None:
                result = _count_groups(node, node.keys, name, count)
                continue
            taken = *node.schema, *node.input.schema
            keys = {unused_name(f"same{k}_", taken): x for k, x in enumerate(node.keys.values())}
            right = _count_groups(node.replace(maintain_order=False), keys, name, count)
            pairs = tuple(result.refs(node.keys).values()), tuple(right.refs(keys).values())
            every = frozenset(range(len(keys)))
            joined = nodes.Join(result, right, *pairs, nulls_equal=every, was_left=True)
            result = project_columns(joined, [*result.schema, name])
        assert result is not None
        return project_columns(result, node.schema)

    return bottom_up(plan, split, nodes.Aggregate)


def is_worth_streaming(plan: Plan, estimator: CardinalityEstimator) -> bool:
    """Whether rows may not fit in memory, or are enough to repay the setting up of a pipeline."""
    if nodes.Scan in plan.classes:
        return True
    return estimator.unfiltered_rows(plan) >= thresholds.distinct_least_streamed_rows


def _is_cheap_to_repeat(plan: Plan, estimator: CardinalityEstimator) -> bool:
    only_streams = plan.classes <= {
        nodes.Scan,
        nodes.Source,
        nodes.Project,
        nodes.Filter,
        nodes.Union,
    }
    if any(map(calls_user, nodes.walk_plan(plan))):
        return False
    return only_streams and estimator.rows(plan) > _MOST_KEPT * estimator.unfiltered_rows(plan)


def _is_hashed(kind: DataType) -> bool:
    return is_simple_key(kind) or isinstance(kind, types.Decimal)


def _is_holistic(reduce: Reduce) -> bool:
    return not reduce.accumulator and not reduce.declaration.row_picker(*reduce.argument_types)


def _count_groups(
    node: nodes.Aggregate, keys: Mapping[str, Term], name: str, count: Reduce
) -> Plan:
    (value,) = count.arguments
    value = value if count.where is None else calls.only_if(value, count.where)
    column = unused_name("distinct", keys)
    groups = node.replace(keys={**keys, column: value}, aggregates={})
    total = Reduce(count.type, "count", (groups.ref(column),))
    return nodes.Aggregate(groups, groups.refs(keys), {name: total}, node.maintain_order)
