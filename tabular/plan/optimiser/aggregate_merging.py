"""Common subplans of aggregates: those that read the same tables and joins share one pass.

The tables are compared as a filtered product, so names and the order of conditions do not matter.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tabular.plan import calls, nodes
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.filter_pushdown import push_down_filters
from tabular.plan.optimiser.join_order import order_joins
from tabular.plan.optimiser.rewrite import (
    REACH,
    add_filter,
    bottom_up,
    calls_user,
    inputs_first,
    is_exact_key,
    terms_of,
)
from tabular.plan.terms import Call, Reduce, Ref, Term, Window, columns_of, substitute

# Every row that passes visits all the aggregates.
_MOST_AGGREGATES = 48
# A plan that joins itself doubles at each level when it is written out as a product.
_MOST_JOINED = 10
_MOST_KEPT = 0.1
# A window holds and sorts its rows, which costs far more for each than a second scan.
_MOST_WINDOWED = 0.02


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


def window_repeated_scans(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """A join to a `min` or `max` by key of the same files becomes a window over the few rows left.

    This is the WinMagic rewrite, as for `x = (select min(x) from t u where u.k = t.k)`.
    """

    def rewrite_join(join: nodes.Join) -> Plan:
        rows, groups = join.inputs
        if not (isinstance(groups, nodes.Aggregate) and groups.keys):
            return join
        if not _only_selects(join.replace(was_left=False)):  # a window keeps the order too
            return join
        if not all(map(_ignores_repeats, groups.aggregates.values())):
            return join
        if (columns := _same_groups(join, groups)) is None:
            return join
        kept = estimator.rows(order_joins(rows, estimator))  # as written, it may be a cross join
        if kept > _MOST_WINDOWED * estimator.unfiltered_rows(groups.input):
            return join
        keys = {name: substitute(key, columns) for name, key in groups.keys.items()}
        windows = {}
        for name, reduce in groups.aggregates.items():
            x = reduce.map_children(lambda term: substitute(term, columns))
            parts = x.type, x.function, x.arguments, x.options, x.where
            windows[name] = Window(*parts, partition_by=(*keys.values(),))
        rows = nodes.Windows(rows, windows)
        both = rows.refs() | keys
        rows = add_filter(rows, [substitute(x, keys) for x in _conjuncts(join)])
        return nodes.Project(rows, {name: both[name] for name in join.schema}, join.schema)

    if not plan.classes.issuperset((nodes.Aggregate, nodes.Scan)):
        return plan
    return bottom_up(plan, rewrite_join, nodes.Join)


def _ignores_repeats(reduce: Reduce) -> bool:
    declared = reduce.declaration
    return not declared.order_sensitive and declared.row_picker(*reduce.argument_types) is not None


def _same_groups(join: nodes.Join, groups: nodes.Aggregate) -> dict[str, Term] | None:
    """The aggregated columns as left ones, if each left row joins its own group, and that is whole.

    It is whole if the left side has the same scans and conditions, and any others read only its
    keys of them. Its rows may be repeated there.
    """
    below = [*nodes.walk_plan(join.left), *nodes.walk_plan(groups.input)]
    if not all(map(_only_selects, below)) or any(map(calls_user, [join, groups, *below])):
        return None
    tables: list[Plan] = []
    numbers: list[int] = []

    def number_of_twin(table: Plan) -> int:
        twins = (k for k, x in enumerate(tables, 1) if k not in numbers and _scan_alike(x, table))
        numbers.append(next(twins, 0))
        return numbers[-1]

    outer_conditions: list[Term] = []
    inner_conditions: list[Term] = []
    outer = _flatten(join.left, partial(_add_table, tables), outer_conditions)
    inner = _flatten(groups.input, number_of_twin, inner_conditions)
    keys = {name: substitute(key, inner) for name, key in groups.keys.items()}
    if 0 in numbers or not all(isinstance(x, Ref) and is_exact_key(x.type) for x in keys.values()):
        return None
    held, shared = set(map(_unsided, outer_conditions)), set(map(_unsided, inner_conditions))
    others = columns_of(x for x in outer_conditions if _unsided(x) not in shared)
    others -= columns_of(keys.values())
    if not shared <= held or any(x.startswith(f"${k}.") for k in numbers for x in others):
        return None
    joined = dict(zip(join.right_keys, join.left_keys, strict=True))
    for name, key in keys.items():
        if (own := joined.get(groups.ref(name))) is None or own.type != key.type:
            return None
        if (own := substitute(own, outer)) != key and frozenset([own, key]) not in held:
            return None
    named = {outer[name]: ref for name, ref in join.left.refs().items()}
    read = columns_of(terms_of(groups))
    return {x: named[inner[x]] for x in read} if all(inner[x] in named for x in read) else None


def _scan_alike(a: Plan, b: Plan) -> bool:
    if type(a) is not nodes.Scan or type(b) is not nodes.Scan:
        return False
    return a.table is b.table and replace(a.request, columns=b.request.columns) == b.request


def _unsided(condition: Term) -> object:
    """The same for `a == b` as for `b == a`."""
    if (
        isinstance(condition, Call)
        and dict(condition.options).get("test", condition.function) == "=="
    ):
        return frozenset(condition.arguments)
    return condition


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
    if not all(map(_only_selects, nodes.walk_plan(node.input))):
        return None
    conditions: list[Term] = []
    columns = _flatten(node.input, partial(_add_table, tables), conditions)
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


def _flatten(plan: Plan, number: Callable[[Plan], int], conditions: list[Term]) -> dict[str, Term]:
    """The columns of a plan that only selects, over its numbered tables. Adds its conditions."""
    if not plan.inputs:
        k = number(plan)
        return {x: Ref(kind, f"${k}.{x}") for x, kind in plan.schema.items()}
    columns: dict[str, Term] = {}
    for each in plan.inputs:
        columns |= _flatten(each, number, conditions)
    if isinstance(plan, nodes.Project):
        return {name: substitute(term, columns) for name, term in plan.terms.items()}
    assert isinstance(plan, nodes.Filter | nodes.Join)
    conditions.extend(substitute(part, columns) for part in _conjuncts(plan))
    return columns


def _add_table(tables: list[Plan], table: Plan) -> int:
    tables.append(table)
    return len(tables)


def _conjuncts(node: nodes.Filter | nodes.Join) -> list[Term]:
    own = calls.parts_of(node.condition) if node.condition else []
    if isinstance(node, nodes.Filter):
        return own
    pairs = zip(node.left_keys, node.right_keys, strict=True)
    return [*(calls.compare("==", *pair) for pair in pairs), *own]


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
