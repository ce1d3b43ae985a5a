"""Common subplans of aggregates: those that read the same tables and joins share one pass.

The tables are compared as a filtered product, so names and the order of conditions do not matter.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tabular.plan import calls, nodes
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.filter_pushdown import push_down_filters
from tabular.plan.optimiser.rewrite import REACH, add_filter, bottom_up, inputs_first
from tabular.plan.terms import Reduce, Ref, Term, substitute

# Every row that passes visits all the aggregates.
_MOST_AGGREGATES = 48
# A plan that joins itself doubles at each level when it is written out as a product.
_MOST_JOINED = 10
_MOST_KEPT = 0.1


class _Query(NamedTuple):
    """An aggregate's input as a filtered product of tables. Column `x` of table `k` is `$k.x`."""

    node: nodes.Aggregate
    #: The conditions that tie tables together, and those on one table.
    ties: dict[Term, None]
    filters: dict[Term, None]
    keys: dict[str, Term]
    aggregates: dict[str, Reduce]


def merge_scalar_aggregates(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """What their filters have in common stays a filter, and the rest of each becomes a `where`."""
    found = [x for x in inputs_first(plan, nodes.Aggregate) if isinstance(x, nodes.Aggregate)]
    if len(found) < 2:
        return plan
    alike: dict[tuple[tuple[Plan, ...], object], list[list[_Query]]] = {}
    for node in found:
        tables: list[Plan] = []
        query = _as_query(node, tables) if _is_mergeable(node) else None
        if query and not any(x.can_fail for x in query.aggregates.values()):
            # With filters on other tables, their OR could narrow none.
            filtered = frozenset().union(*map(_tables_read, query.filters if tables[1:] else ()))
            runs = alike.setdefault((tuple(tables), (frozenset(query.ties), filtered)), [[]])
            if sum(len(x.aggregates) for x in runs[-1]) >= _MOST_AGGREGATES:
                runs.append([])
            runs[-1].append(query)
    merged: dict[Plan, Plan] = {}
    for (leaves, _), runs in alike.items():
        for queries in runs:
            merged.update(_merge(leaves, queries) if len(queries) > 1 else ())
    if not merged:
        return plan
    plan = bottom_up(plan, lambda node: merged.get(node, node), nodes.Aggregate)
    return bottom_up(plan, _join_once, nodes.Join)


def share_aggregate_inputs(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """A join that several aggregates each spell out is computed once, if it leaves few rows."""
    found = [
        x
        for x in inputs_first(plan, nodes.Aggregate)
        if isinstance(x, nodes.Aggregate) and nodes.Join in x.classes and x.depth <= REACH
    ]
    alike: dict[tuple[tuple[Plan, ...], frozenset[Term]], list[_Query]] = {}
    for node in found if len(found) > 1 else ():
        tables: list[Plan] = []
        if not (node.maintain_order or node.is_order_sensitive) and (
            query := _as_query(node, tables)
        ):
            conditions = frozenset([*query.ties, *query.filters])
            alike.setdefault((tuple(tables), conditions), []).append(query)
    merged: dict[Plan, Plan] = {}
    for (leaves, _), (first, *others) in alike.items():
        if not others:
            continue
        rows = add_filter(_product(leaves), [*first.ties, *first.filters])
        estimate = estimator.rows(push_down_filters(rows, estimator))
        if estimate <= _MOST_KEPT * max(map(estimator.rows, leaves)):
            for query in (first, *others):
                grouped = nodes.Aggregate(rows, query.keys, query.aggregates)
                merged[query.node] = nodes.Project(grouped, grouped.refs(), query.node.schema)
    return bottom_up(plan, lambda node: merged.get(node, node), nodes.Aggregate) if merged else plan


def _join_once(join: nodes.Join) -> Plan:
    """One cross join in the place of two that each add some columns of the same single row."""
    rest = join.left
    inner = rest if isinstance(rest, nodes.Join) and _is_cross(rest) else None
    first, second = _single_row(inner.right if inner else rest), _single_row(join.right)
    if not (_is_cross(join) and first and second and first.input is second.input):
        return join
    both = nodes.Project(first.input, {**first.terms, **second.terms})
    return inner.with_inputs(inner.left, both) if inner else both


def _is_cross(join: nodes.Join) -> bool:
    return join.kind == "inner" and not (join.left_keys or join.condition)


def _single_row(plan: Plan) -> nodes.Project | None:
    """Projections of an aggregate without keys, as one."""
    terms = plan.refs()
    while isinstance(plan, nodes.Project) and plan.depth <= 2 * REACH:
        terms, plan = {name: substitute(x, plan.terms) for name, x in terms.items()}, plan.input
    is_one = isinstance(plan, nodes.Aggregate) and not plan.keys
    return nodes.Project(plan, terms) if is_one else None


def _is_mergeable(node: nodes.Aggregate) -> bool:
    if node.keys or node.depth > REACH:
        return False
    return all(
        x.accumulator and not x.declaration.order_sensitive for x in node.aggregates.values()
    )


def _as_query(node: nodes.Aggregate, tables: list[Plan]) -> _Query | None:
    """None unless the input only filters, projects and joins tables, which are added to a list."""
    conditions: list[Term] = []

    def columns_of(plan: Plan) -> dict[str, Term]:
        if not plan.inputs:
            tables.append(plan)
            return {x: Ref(kind, f"${len(tables)}.{x}") for x, kind in plan.schema.items()}
        columns = {name: x for each in plan.inputs for name, x in columns_of(each).items()}
        if isinstance(plan, nodes.Project):
            return {name: substitute(term, columns) for name, term in plan.terms.items()}
        assert isinstance(plan, nodes.Filter | nodes.Join)
        own = calls.parts_of(plan.condition) if plan.condition else []
        if isinstance(plan, nodes.Join):
            pairs = zip(plan.left_keys, plan.right_keys, strict=True)
            own += [calls.compare("==", *pair) for pair in pairs]
        conditions.extend(substitute(part, columns) for part in own)
        return columns

    if not all(map(_only_selects, nodes.walk_plan(node.input))):
        return None
    columns = columns_of(node.input)
    aggregates = {
        name: reduce.map_children(lambda x: substitute(x, columns))
        for name, reduce in node.aggregates.items()
    }
    if any(term.can_fail for term in conditions):
        return None
    keys = {name: substitute(key, columns) for name, key in node.keys.items()}
    ties = dict.fromkeys(x for x in conditions if len(_tables_read(x)) > 1)
    return _Query(
        node, ties, dict.fromkeys(x for x in conditions if x not in ties), keys, aggregates
    )


def _only_selects(node: Plan) -> bool:
    if isinstance(node, nodes.Join):
        return not node.keeps_order and not node.nulls_equal and node.depth <= _MOST_JOINED
    return isinstance(node, nodes.Project | nodes.Filter | nodes.Scan | nodes.Source)


def _tables_read(term: Term) -> set[str]:
    return {name.partition(".")[0] for name in term.columns}


def _product(tables: tuple[Plan, ...]) -> Plan:
    renamed: list[Plan] = [
        nodes.Project(table, {f"${k}.{name}": x for name, x in table.refs().items()})
        for k, table in enumerate(tables, 1)
    ]
    return functools.reduce(lambda left, right: nodes.Join(left, right, (), ()), renamed)


def _merge(tables: tuple[Plan, ...], queries: list[_Query]) -> Iterator[tuple[Plan, Plan]]:
    """Each query's node, and what replaces it."""
    common = [x for x in queries[0].filters if all(x in query.filters for query in queries)]
    rests = [[x for x in query.filters if x not in common] for query in queries]
    either = [calls.any_of(dict.fromkeys(map(calls.all_of, rests)))] if all(rests) else []
    names: dict[Reduce, str] = {}
    outputs: list[dict[str, Term]] = []
    for query, rest in zip(queries, rests, strict=True):
        outputs.append({})
        for name, reduce in query.aggregates.items():
            if rest:
                where = calls.all_of([*rest, *filter(None, [reduce.where])])
                reduce = replace(reduce, where=where)
            outputs[-1][name] = Ref(reduce.type, names.setdefault(reduce, f"$merged{len(names)}"))
    rows = add_filter(_product(tables), [*queries[0].ties, *common, *either])
    totals = nodes.Aggregate(rows, {}, {name: reduce for reduce, name in names.items()})
    for query, terms in zip(queries, outputs, strict=True):
        yield query.node, nodes.Project(totals, terms, query.node.schema)
