"""Statements: a query, or DESCRIBE, EXPLAIN, COPY or SHOW TABLES."""

from __future__ import annotations

from sqlglot import exp

from tabular.column import types
from tabular.errors import SchemaError
from tabular.frame.dispatch import write
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
from tabular.plan import nodes
from tabular.query.binder.expressions import Binder
from tabular.query.binder.scope import OuterContext, Scope, distinct_names
from tabular.query.errors import at
from tabular.query.planner.file_tables import our_settings
from tabular.query.planner.queries import plan_query
from tabular.query.planner.table_refs import settings_of


def plan_statement(tree: exp.Expr, surroundings: OuterContext) -> LazyFrame:
    if isinstance(tree, exp.Show):
        return _text_frame(name=sorted(surroundings.statement.tables))
    if not isinstance(tree, exp.Describe | exp.Copy):
        return _result(tree, surroundings)
    result = _result(tree.this, surroundings)
    if isinstance(tree, exp.Copy):
        with at(tree.args["files"][0]):
            return _copy(result, tree, surroundings)
    if style := tree.args.get("style"):
        return _text_frame(plan=result.explain(analyze=style == "analyze").splitlines())
    kinds = [kind.name for kind in result.schema.values()]
    return _text_frame(column_name=result.columns, column_type=kinds)


def _result(query: exp.Expr, surroundings: OuterContext) -> LazyFrame:
    plan, fields = plan_query(query, surroundings)
    named = nodes.Project(plan, {x.name: x.term for x in distinct_names(fields)})
    return LazyFrame._of(named, surroundings.statement.cluster)


def _text_frame(**columns: list[str]) -> LazyFrame:
    return Frame(columns, dict.fromkeys(columns, types.string)).lazy()


def _copy(result: LazyFrame, copy: exp.Expr, surroundings: OuterContext) -> LazyFrame:
    settings = our_settings(settings_of(copy.args["params"], Binder(Scope(surroundings))))
    if spare := settings.keys() & {"self", "target", "plan"}:
        raise SchemaError(f"COPY has no setting {spare.pop()!r}")
    for name in ("format", "compression"):
        if isinstance(settings.get(name), str):
            settings[name] = settings[name].lower()
    device, limit = settings.pop("device", None), settings.pop("memory_limit", None)
    rows = write(result._plan, copy.args["files"][0].name, device, limit, result._cluster, settings)
    return Frame({"Count": [rows]}).lazy()
