"""PIVOT as an aggregate whose groups are spread over columns, and UNPIVOT as an UNNEST."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from sqlglot import exp

from tabular import dtypes
from tabular.column import Batch, FixedColumn, types
from tabular.column.to_python import to_python
from tabular.errors import SchemaError
from tabular.frame.dispatch import collect
from tabular.plan import calls, node_builder, nodes
from tabular.plan.literals import constant, stack_constants
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.rewrite import add_filter, terms_of
from tabular.plan.terms import Reduce, Ref, Term, Window, columns_of, find, rewrite
from tabular.query.binder.expressions import Binder, forbid
from tabular.query.binder.placeholders import Unnest
from tabular.query.binder.scalar_calls import build_scalar, unnest
from tabular.query.binder.scope import (
    Binding,
    OuterContext,
    OuterRef,
    Relation,
    Scope,
    distinct_names,
)
from tabular.query.binder.select_list import expand_columns, result_name, star_columns
from tabular.query.errors import QueryError, at
from tabular.query.functions.arguments import as_text, evaluated, meeting
from tabular.query.planner.decorrelation import or_empty
from tabular.query.planner.grouping_sets import plan_group_by
from tabular.query.planner.join_conditions import JoinKey, JoinSpec
from tabular.query.planner.placeholder_lowering import lower_placeholders

_WHERE = "the pivot"


class _Axis(NamedTuple):
    """One item of ON: its terms, their values in a row for each column, and the columns' labels."""

    keys: list[Term]
    values: Batch
    labels: list[str]


def plan_pivot(source: Relation, node: exp.Expr, context: OuterContext) -> Relation:
    binder = Binder(Scope(context, source.fields))
    reshape = _unpivot if node.args.get("unpivot") else _pivot
    with at(node):
        plan, fields = reshape(source.plan, star_columns(exp.Star(), binder) or [], node, binder)
    return Relation(plan, distinct_names(fields))


def _pivot(plan: Plan, fields: list[Binding], node: exp.Expr, binder: Binder) -> Relation:
    names, limits = binder.scope.names, binder.scope.context.statement.limits
    items = [x for item in node.expressions for x in expand_columns(item, binder)]
    if node.args["fields"] and not items:
        items = [exp.Anonymous(this="count", expressions=[])]
    formulas = [_formula(item.unalias(), binder) for item in items]
    axes = [_axis(plan, key, binder) for key in node.args["fields"]]
    limits.check("columns", prod(len(x.labels) for x in axes) * len(items), _WHERE)
    on = [key for axis in axes for key in axis.keys]
    if group := node.args.get("group"):
        groups = [_column(x, binder) for x in group.expressions]
    else:
        used = columns_of([*on, *formulas])
        groups = [each for each in fields if not each.term.columns <= used]
    keys, reduces = [*(each.term for each in groups), *on], find(formulas, Reduce)
    plan, terms = plan_group_by(plan, [tuple(keys)], [*keys, *reduces], names)
    columns = {x: names.fresh("$pivot") for x in (*keys, *reduces)}
    plan = nodes.Project(
        plan, {columns[x]: y for x, y in zip((*keys, *reduces), terms, strict=True)}
    )
    slot: Term = constant(0, dtypes.int64)
    for axis in axes:
        plan, place = _look_up(plan, [plan.ref(columns[key]) for key in axis.keys], axis, binder)
        slot = calls.apply("add", calls.apply("multiply", slot, constant(len(axis.labels))), place)
    plan = nodes.Project(plan, plan.refs() | {(slots := names.fresh("$slot")): slot})

    cells: dict[str, tuple[str, int]] = {}
    result = [Binding(x.name, plan.ref(columns[x.term])) for x in groups]
    rows = tuple(dict.fromkeys(columns[each.term] for each in groups))
    suffixes = [[x.alias or result_name(x)] for x in items]
    if axes and len(items) == 1 and not items[0].alias:
        suffixes = [[]]
    for k, labels in enumerate(product(*(axis.labels for axis in axes))):
        own: dict[Term, Term] = {}
        for reduce in reduces:
            cells[name := names.fresh("$cell")] = columns[reduce], k
            own[reduce] = or_empty(Ref(reduce.type, name), reduce)
        for formula, suffix in zip(formulas, suffixes, strict=True):
            result.append(Binding("_".join([*labels, *suffix]), rewrite(formula, own.get)))
    if not result:
        raise SchemaError("this PIVOT has no columns")
    plan = nodes.Pivot(plan, rows, slots, cells)
    plan, terms = lower_placeholders(plan, [each.term for each in result], names)
    pairs = zip(result, terms, strict=True)
    return names.renamed(Relation(plan, [each._replace(term=term) for each, term in pairs]))


def _column(node: exp.Expr, binder: Binder) -> Binding:
    if not isinstance(node, exp.Column):
        raise QueryError("expected the name of a column", node)
    term = binder.term(node)
    spellings = (x.name for x in binder.scope.alike(node.name) if x.value == term)
    return Binding(next(spellings, node.name), term)


def _formula(node: exp.Expr, binder: Binder) -> Term:
    term = binder.term(node)
    forbid([term], node, "PIVOT", Window, Unnest)
    reduces: dict[Term, Term] = {x: constant(None, x.type) for x in find([term], Reduce)}
    outside = find([rewrite(term, reduces.get)], Ref)
    if not reduces or any(type(x) is Ref for x in outside):
        raise QueryError("PIVOT needs an aggregate here, with no column outside it", node)
    return term


def _parts(node: exp.Expr) -> list[exp.Expr]:
    node = node.unnest() if isinstance(node, exp.Paren) else node
    return list(node.expressions) if isinstance(node, exp.Tuple) else [node]


def _axis(plan: Plan, node: exp.Expr, binder: Binder) -> _Axis:
    context, keys = binder.scope.context, [binder.term(x) for x in _parts(node.this)]
    forbid(keys, node, "the key of a PIVOT")
    if not columns_of(keys):
        raise QueryError("the key of a PIVOT must read a column", node.this)
    if node.expressions:
        return _listed_axis(keys, node.expressions, binder)
    values = keys
    if query := node.args.get("query"):
        relation = context.statement.plan_query(query, context)
        plan, values = relation.plan, relation.terms
        if len(values) != len(keys):
            raise QueryError(f"this subquery must have {len(keys)} column(s)", query)
    plan, values = lower_placeholders(plan, values, binder.scope.names)
    plan = nodes.Aggregate(plan, {str(k): x for k, x in enumerate(values)}, {}, bool(query))
    if any(find(terms_of(each), OuterRef) for each in nodes.walk_plan(plan)):
        raise QueryError("a PIVOT that reads an outer query needs its values listed with IN", node)
    if len(keys) == 1:
        plan = nodes.Filter(plan, calls.is_not_null(plan.ref("0")))
    found = collect(plan, True, "cpu", None, context.statement.cluster)
    context.statement.limits.check("columns", len(found), _WHERE)
    labels = [x[0] if len(x) == 1 else f"({', '.join(x)})" for x in _texts(found)]
    labels = [label or "''" for label in labels]
    if query:
        return _Axis(keys, found, labels)
    order = sorted(range(len(labels)), key=labels.__getitem__)
    return _Axis(keys, found.take(np.array(order, np.int64)), [labels[k] for k in order])


def _listed_axis(keys: list[Term], entries: Sequence[exp.Expr], binder: Binder) -> _Axis:
    def value(node: exp.Expr) -> Term:
        is_word = isinstance(node, exp.Column) and not node.table and not node.is_star
        return constant(node.name) if is_word else evaluated(binder.term(node), "a pivot's value")

    rows = [[*map(value, _parts(entry.unalias()))] for entry in entries]
    for row, entry in zip(rows, entries, strict=True):
        if len(row) != len(keys):
            raise QueryError(f"this needs {len(keys)} value(s), one for each key", entry)
    columns = (calls.unify(meeting(column)) for column in zip(*rows, strict=True))
    values = Batch({str(k): stack_constants([*map(evaluated, x)]) for k, x in enumerate(columns)})
    seen: set[tuple[str | None, ...]] = set()
    labels = []
    for entry, row, texts in zip(entries, rows, _texts(values), strict=True):
        same = tuple(None if x.type is types.null else y for x, y in zip(row, texts, strict=True))
        if same in seen:
            raise QueryError("this value is listed twice", entry)
        seen.add(same)
        labels.append(entry.alias or "_".join(texts) or "''")
    return _Axis(keys, values, labels)


def _texts(values: Batch) -> list[tuple[str, ...]]:
    source = nodes.Source(values, values.schema)
    terms = {k: calls.coalesce(as_text(x), constant("NULL")) for k, x in source.refs().items()}
    texts = collect(nodes.Project(source, terms), False, None, None, None)
    return list(zip(*map(to_python, texts.columns.values()), strict=True))


def _look_up(plan: Plan, keys: list[Term], axis: _Axis, binder: Binder) -> tuple[Plan, Term]:
    """The plan with each row's place among the values. Text meets any other type as text."""
    names = binder.scope.names
    columns = {names.fresh("$value"): column for column in axis.values.columns.values()}
    places = FixedColumn(dtypes.int64, np.arange(len(axis.labels)))
    batch = Batch(columns | {(place := names.fresh("$place")): places})
    table, pairs = nodes.Source(batch, batch.schema), []
    for key, value in zip(keys, table.refs(columns).values(), strict=True):
        if types.string in (key.type, value.type) or types.null in (key.type, value.type):
            key, value = as_text(key), as_text(value)
        pairs.append(JoinKey(*node_builder.join_keys(key, value), nulls_equal=True))
    return JoinSpec(table, pairs).join(plan, "left"), table.ref(place)


def _unpivot(plan: Plan, fields: list[Binding], node: exp.Expr, binder: Binder) -> Relation:
    (key,), titles = node.args["fields"], [each.name for each in node.expressions]
    if not isinstance(key.this, exp.Column | exp.Identifier | exp.Literal) or not key.expressions:
        raise SchemaError("UNPIVOT needs one name, and a list of columns")
    labels, rows = [], []
    for entry in key.expressions:
        if starred := star_columns(entry, binder):
            entries = [(each.name, [each]) for each in starred]
        else:
            entries = [
                (x.alias, [_stacked_column(part, binder) for part in _parts(x.unalias())])
                for x in expand_columns(entry, binder)
            ]
        for alias, row in entries:
            if len(row) != len(titles):
                raise QueryError(f"this needs {len(titles)} column(s), one for each value", entry)
            labels.append(alias or "_".join(each.name for each in row))
            rows.append([each.term for each in row])
    used = columns_of(term for row in rows for term in row)
    result = [each for each in fields if not each.term.columns <= used]
    result.append(Binding(key.this.name, unnest([constant(labels)])))
    for title, column in zip(titles, zip(*rows, strict=True), strict=True):
        result.append(Binding(title, unnest([build_scalar("list_value", *column)])))
    plan, terms = lower_placeholders(plan, [each.term for each in result], binder.scope.names)
    if not node.args.get("include_nulls"):
        plan = add_filter(plan, map(calls.is_not_null, terms[-len(titles) :]))
    result = [each._replace(term=term) for each, term in zip(result, terms, strict=True)]
    return binder.scope.names.renamed(Relation(plan, result))


def _stacked_column(node: exp.Expr, binder: Binder) -> Binding:
    """An expression, under the name of its one column. A literal is a column's name."""
    if isinstance(node, exp.Literal):
        with at(node):
            return _column(exp.Column(this=exp.Identifier(this=node.name)), binder)
    term = binder.term(node)
    forbid([term], node, "UNPIVOT")
    uses = {x.name.lower(): x for x in node.find_all(exp.Column, exp.Columns)}
    if len(uses) != 1:
        raise QueryError("an expression to unpivot must read exactly one column", node)
    (use,) = uses.values()
    return Binding(_column(use, binder).name if isinstance(use, exp.Column) else use.name, term)
