"""Planning a statement: any query, with its CTEs, or DESCRIBE, EXPLAIN, COPY or SHOW TABLES."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from sqlglot import exp

from tabular import dtypes
from tabular.column import types
from tabular.devices.stack import recursive
from tabular.errors import SchemaError
from tabular.formats import registry
from tabular.frame.dispatch import write
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
from tabular.plan import calls, nodes
from tabular.plan.terms import Term
from tabular.query.binder.expressions import Binder
from tabular.query.binder.scope import (
    Binding,
    OuterContext,
    Relation,
    Scope,
    distinct_names,
    spelt_like,
)
from tabular.query.errors import QueryError, at, unsupported
from tabular.query.parser.allowlist import name_of
from tabular.query.planner.from_clause import apply_alias
from tabular.query.planner.order_limit import plan_order_limit
from tabular.query.planner.select import plan_select
from tabular.query.planner.set_operations import plan_set_operation, plan_values
from tabular.query.planner.table_functions import our_settings
from tabular.query.planner.table_refs import settings_of


def plan_statement(tree: exp.Expr, context: OuterContext) -> LazyFrame:
    if isinstance(tree, exp.Show):
        return _text_frame(name=sorted(context.statement.tables))
    if not isinstance(tree, exp.Describe | exp.Copy):
        return _result(tree, context)
    if isinstance(tree, exp.Describe):
        return _describe(tree, context)
    result = _result(tree.this, context)
    with at(tree.args["files"][0]):
        return _copy(result, tree, context)


def _describe(tree: exp.Describe, context: OuterContext) -> LazyFrame:
    result = _result(tree.this, context)
    if (style := tree.args.get("style")) == "summarize":
        from tabular.frame.summaries import summarize

        return summarize(result).lazy()
    if style:
        return _text_frame(plan=result.explain(analyze=style == "analyze").splitlines())
    kinds = [kind.name for kind in result.schema.values()]
    return _text_frame(column_name=result.columns, column_type=kinds)


def _result(query: exp.Expr, context: OuterContext) -> LazyFrame:
    plan, fields = plan_query(query, context)
    named = nodes.Project(plan, {x.name: _with_typed_keys(x.term) for x in distinct_names(fields)})
    return LazyFrame._of(named, context.statement.cluster)


def _with_typed_keys(term: Term) -> Term:
    """The keys of `MAP {}` get a type, since neither Arrow nor Parquet can store it without."""
    if isinstance(kind := term.type, types.Map) and kind.key is types.null:
        return calls.cast(term, types.Map(dtypes.int64, kind.value))
    return term


def _text_frame(**columns: list[str]) -> LazyFrame:
    return Frame(columns, dict.fromkeys(columns, types.string)).lazy()


def _copy(result: LazyFrame, copy: exp.Expr, context: OuterContext) -> LazyFrame:
    settings = our_settings(settings_of(copy.args["params"], Binder(Scope(context))))
    if spare := settings.keys() & {"self", "target", "plan", "limits"}:
        raise SchemaError(f"COPY has no setting {spare.pop()!r}")
    for name in ("format", "compression"):
        if isinstance(settings.get(name), str):
            settings[name] = settings[name].lower()
    if "partition_by" in settings:
        settings |= _partition_settings(settings, result, copy.args["files"][0].name, context)
    device, limit = settings.pop("device", None), settings.pop("memory_limit", None)
    rows = write(result._plan, copy.args["files"][0].name, device, limit, result._cluster, settings)
    return Frame({"Count": [rows]}).lazy()


def _partition_settings(
    given: dict[str, Any], result: LazyFrame, target: str, context: OuterContext
) -> dict[str, Any]:
    """DuckDB's defaults, and names in any case."""
    keys = (
        given["partition_by"]
        if isinstance(given["partition_by"], list)
        else [given["partition_by"]]
    )
    return {
        "partition_by": [next(iter(spelt_like(str(x), result.columns)), x) for x in keys],
        "format": given.get("format", None if registry.format_by_suffix(target) else "csv"),
        "write_partition_columns": given.get("write_partition_columns", False),
        "limits": context.statement.limits,
    }


@recursive
def plan_query(node: exp.Expr, context: OuterContext) -> Relation:
    with at(node):
        if node.args.get("with_"):
            context = _with_ctes(node, context)
        if isinstance(node, exp.Select):
            return plan_select(node, context)
        if node.args.get("joins"):
            raise unsupported("JOIN in this place", node.args["joins"][0])
        if node.args.get("pivots") or node.args.get("sample"):
            raise unsupported("PIVOT or SAMPLE in this place", node)
        if isinstance(node, exp.SetOperation):
            relation = plan_set_operation(node, context)
        elif isinstance(node, exp.Values):
            relation = plan_values(node, context)
        elif isinstance(node, exp.Subquery):
            relation = plan_query(node.this, context)
        elif isinstance(node, exp.Describe) and node.args.get("style") in (None, "summarize"):
            plan = _describe(node, context)._plan
            fields = [Binding(name, term) for name, term in plan.refs().items()]
            return context.statement.names.renamed(Relation(plan, fields))
        else:
            raise unsupported(f"{name_of(node)} in this place", node)
        return plan_order_limit(relation, node, context)


def _with_ctes(query: exp.Expr, context: OuterContext) -> OuterContext:
    clause, defined = query.args["with_"], set()
    uses = Counter(table.name.lower() for table in query.find_all(exp.Table))
    for cte in clause.expressions:
        name = cte.alias
        if name.lower() in defined:
            raise QueryError(f"two CTEs are named {name!r}", cte.args["alias"])
        defined.add(name.lower())
        others = {x: known for x, known in context.ctes.items() if x.lower() != name.lower()}
        own = clause.args.get("recursive") and sum(
            table.name.lower() == name.lower() for table in cte.find_all(exp.Table)
        )
        if own:
            plan, fields = _plan_recursive(cte, context)
        else:
            plan, fields = apply_alias(plan_query(cte.this, context), cte.args["alias"])
        plan = nodes.Shared(plan) if uses[name.lower()] - (own or 0) > 1 else plan
        context = replace(context, ctes={**others, name: Relation(plan, fields)})
    return context


def _plan_recursive(cte: exp.Expr, context: OuterContext) -> Relation:
    from tabular.query.planner.recursive_cte import plan_recursive_union

    body, alias = cte.this, cte.args["alias"]
    if not spelt_like(alias.name, [*context.ctes, *context.statement.tables]):
        context = replace(context, ctes={**context.ctes, alias.name: None})
    while isinstance(body, exp.Subquery) and body.is_wrapper:
        body = body.this
    if isinstance(body, exp.Union):
        inside = _with_ctes(body, context) if body.args.get("with_") else context
        with at(body):
            if relation := plan_recursive_union(body, alias, inside):
                return relation
    return apply_alias(plan_query(body, context), alias)
