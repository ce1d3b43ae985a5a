"""Planning a statement: any query, with its CTEs, or DESCRIBE, EXPLAIN, COPY or SHOW TABLES."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from sqlglot import exp

from tabular.column import types
from tabular.devices.stack import recursive
from tabular.errors import SchemaError
from tabular.frame.dispatch import write
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
from tabular.plan import nodes
from tabular.query.binder.expressions import Binder
from tabular.query.binder.scope import OuterContext, Relation, Scope, distinct_names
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
    result = _result(tree.this, context)
    if isinstance(tree, exp.Copy):
        with at(tree.args["files"][0]):
            return _copy(result, tree, context)
    if style := tree.args.get("style"):
        return _text_frame(plan=result.explain(analyze=style == "analyze").splitlines())
    kinds = [kind.name for kind in result.schema.values()]
    return _text_frame(column_name=result.columns, column_type=kinds)


def _result(query: exp.Expr, context: OuterContext) -> LazyFrame:
    plan, fields = plan_query(query, context)
    named = nodes.Project(plan, {x.name: x.term for x in distinct_names(fields)})
    return LazyFrame._of(named, context.statement.cluster)


def _text_frame(**columns: list[str]) -> LazyFrame:
    return Frame(columns, dict.fromkeys(columns, types.string)).lazy()


def _copy(result: LazyFrame, copy: exp.Expr, context: OuterContext) -> LazyFrame:
    settings = our_settings(settings_of(copy.args["params"], Binder(Scope(context))))
    if spare := settings.keys() & {"self", "target", "plan"}:
        raise SchemaError(f"COPY has no setting {spare.pop()!r}")
    for name in ("format", "compression"):
        if isinstance(settings.get(name), str):
            settings[name] = settings[name].lower()
    device, limit = settings.pop("device", None), settings.pop("memory_limit", None)
    rows = write(result._plan, copy.args["files"][0].name, device, limit, result._cluster, settings)
    return Frame({"Count": [rows]}).lazy()


@recursive
def plan_query(node: exp.Expr, context: OuterContext) -> Relation:
    with at(node):
        if node.args.get("with_"):
            context = _with_ctes(node, context)
        if isinstance(node, exp.Select):
            return plan_select(node, context)
        if node.args.get("joins"):
            raise unsupported("JOIN in this place", node.args["joins"][0])
        if isinstance(node, exp.SetOperation):
            relation = plan_set_operation(node, context)
        elif isinstance(node, exp.Values):
            relation = plan_values(node, context)
        elif isinstance(node, exp.Subquery):
            relation = plan_query(node.this, context)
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
        inside = replace(context, ctes={**others, name: None})
        relation = plan_query(cte.this, inside if clause.args.get("recursive") else context)
        plan, fields = apply_alias(relation, cte.args["alias"])
        plan = nodes.Shared(plan) if uses[name.lower()] > 1 else plan
        context = replace(context, ctes={**others, name: Relation(plan, fields)})
    return context
