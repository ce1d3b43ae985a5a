"""Table references in FROM: a frame, a CTE, a file, a table function or a subquery."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from sqlglot import exp

from tabular.errors import SchemaError, suggestion
from tabular.frame.base import FrameBase
from tabular.plan import nodes
from tabular.plan.nodes import Plan
from tabular.plan.terms import Term
from tabular.plan.window_terms import window
from tabular.query.binder.expressions import QUERIES, Binder, forbid
from tabular.query.binder.scalar_calls import bind_arguments, build_scalar, unnest
from tabular.query.binder.scope import (
    Binding,
    OuterContext,
    Relation,
    Scope,
    Statement,
    distinct_names,
    spelt_like,
)
from tabular.query.errors import QueryError, unsupported
from tabular.query.functions.arguments import ONE_ROW, constant_of, evaluated, is_constant
from tabular.query.functions.nested import is_json
from tabular.query.functions.time import is_time_series, time_series
from tabular.query.planner.placeholder_lowering import lower_placeholders
from tabular.query.planner.table_functions import READERS, RangeTable, open_file

#: The table functions of one column.
SERIES = ("range", "generate_series", "unnest", "repeat")
TABLE_FUNCTIONS = (*READERS, *SERIES, "json_each")


def plan_table(node: exp.Expr, context: OuterContext) -> Relation:
    """One item of FROM, before its alias."""
    if isinstance(node, QUERIES):
        relation = context.statement.plan_query(node, context)
        return relation._replace(fields=distinct_names(relation.fields))
    if not isinstance(node, exp.Table | exp.Lateral):
        raise unsupported("this in FROM", node)
    if isinstance(node.this, exp.Anonymous) and not node.args.get("db"):
        relation = _plan_table_function(node.this, context)
        return _add_ordinality(relation, context) if node.args.get("ordinality") else relation
    if node.args.get("ordinality"):
        raise unsupported("ORDINALITY without a function", node)
    if isinstance(node.this, exp.Placeholder):
        path = constant_of(Binder(Scope(context)).term(node.this), str, "a file's name")
        statement = context.statement
        return _whole(_open_once("read", path, {}, statement), _stem(path), statement)
    if not isinstance(node, exp.Table) or not all(
        isinstance(x, exp.Identifier) for x in node.parts
    ):
        raise unsupported("this in FROM", node)
    return _plan_named_table(node, context)


def _plan_named_table(node: exp.Table, context: OuterContext) -> Relation:
    statement, name = context.statement, ".".join(part.name for part in node.parts)
    if ctes := spelt_like(name, context.ctes):
        if (cte := context.ctes[ctes[-1]]) is None:
            raise SchemaError(f"{name!r} can read itself only on the right of its last UNION")
        return statement.names.renamed(cte)
    found = spelt_like(name, statement.tables)
    if not found and node.text("db").lower() == "main" and not node.args.get("catalog"):
        found = spelt_like(node.name, statement.tables)
        name = node.name if found else name
    if len(found) > 1:
        raise SchemaError(f"the table name {name!r} is ambiguous; write {' or '.join(found)}")
    is_text = statement.text[node.this.meta.get("start", 0)] == "'"
    if not found and not is_text and not set(name) & set("./"):
        hint = suggestion(name, [*context.ctes, *statement.tables])
        raise SchemaError(
            f"no table {name!r}{hint or '; a file needs single quotes around its name'}"
        )
    if not found:
        return _whole(_open_once("read", name, {}, statement), _stem(name), statement)
    if (key := found[0]) not in statement.opened:
        statement.opened[key] = _plan_of(statement.tables[key], key)
    return _whole(statement.opened[key], name, statement)


def _open_once(reader: str, source: Any, settings: dict[str, Any], statement: Statement) -> Plan:
    if (key := (reader, repr(source), repr(settings))) not in statement.opened:
        statement.opened[key] = open_file(reader, source, settings, statement)
    return statement.opened[key]


def _plan_of(frame: Any, name: str) -> Plan:
    if isinstance(frame, FrameBase):
        return frame._plan
    if hasattr(frame, "__arrow_c_stream__"):
        from tabular.frame.read_scan import from_arrow

        return from_arrow(frame)._plan
    raise SchemaError(f"table {name!r} must be a frame, not a {type(frame).__name__}")


def _stem(path: str) -> str:
    return PurePath(path).name.partition(".")[0]


def _whole(plan: Plan, table: str, statement: Statement) -> Relation:
    fields = [Binding(name, term, table) for name, term in plan.refs().items()]
    return statement.names.renamed(Relation(plan, fields))


def _plan_table_function(call: exp.Anonymous, context: OuterContext) -> Relation:
    name, statement = call.name.lower(), context.statement
    if name not in TABLE_FUNCTIONS:
        raise SchemaError(f"no table function {name!r}{suggestion(name, TABLE_FUNCTIONS)}")
    binder = Binder(Scope(context))
    if name in READERS:
        return _whole(_read(name, call.expressions, binder, statement), name, statement)
    bind = binder.term if name in ("unnest", "json_each") else binder.operand
    arguments, named = bind_arguments(call.expressions, bind)
    forbid(arguments, call, name)
    if named:
        raise SchemaError(f"{name} takes no named arguments")
    if name == "repeat":
        return _repeat(arguments, statement)
    if name == "json_each":
        return _json_each(arguments, statement)
    if name != "unnest" and is_time_series(arguments):
        arguments = [time_series(name, *arguments)]
    elif name != "unnest" and not all(
        is_constant(x) and evaluated(x).value is not None for x in arguments
    ):
        arguments = [build_scalar(name, *arguments)]
    elif name != "unnest":
        bounds = [constant_of(term, int, f"an argument of {name}") for term in arguments]
        return _whole(nodes.Scan(RangeTable(name, bounds)), name, statement)
    plan, (items,) = lower_placeholders(ONE_ROW, [unnest(arguments)], statement.names)
    return Relation(plan, [Binding(name, items, name)])


def _json_each(arguments: Sequence[Term], statement: Statement) -> Relation:
    from tabular.query.functions.json import each_member

    columns = each_member(arguments)
    plan, terms = lower_placeholders(ONE_ROW, [*columns.values()], statement.names)
    pairs = zip(columns, terms, strict=True)
    fields = [Binding(name, x, "json_each", is_json=is_json(x)) for name, x in pairs]
    return statement.names.renamed(Relation(plan, fields))


def _repeat(arguments: Sequence[Term], statement: Statement) -> Relation:
    if len(arguments) != 2 or (count := constant_of(arguments[1], int, "the count")) < 0:
        raise SchemaError("write repeat(value, count), with a count from 0 up")
    rows, name = nodes.Scan(RangeTable("range", [count])), statement.names.fresh("repeat")
    plan = nodes.Project(rows, {name: evaluated(arguments[0], "the value to repeat")})
    return Relation(plan, [Binding("repeat", plan.ref(name), "repeat")])


def _read(name: str, arguments: Sequence[exp.Expr], binder: Binder, statement: Statement) -> Plan:
    if not arguments or isinstance(arguments[0], exp.EQ | exp.Kwarg | exp.PropertyEQ):
        raise SchemaError(f"{name} needs the name of a file first")
    source, settings = constant_value(arguments[0], binder), settings_of(arguments[1:], binder)
    return _open_once(name, source, settings, statement)


def settings_of(arguments: Sequence[exp.Expr], binder: Binder) -> dict[str, Any]:
    """The Python values of arguments written as `name => value`, with `:=` or with `=`."""
    settings: dict[str, Any] = {}
    for argument in arguments:
        if not isinstance(argument, exp.EQ | exp.Kwarg | exp.PropertyEQ):
            raise QueryError("write this setting as name => value", argument)
        if (name := argument.this.name.lower()) in settings:
            raise QueryError(f"{name} is given twice", argument)
        settings[name] = constant_value(argument.expression, binder)
    return settings


def constant_value(node: exp.Expr, binder: Binder) -> Any:
    """A setting. A bare word stands for itself, and a list may mix types."""
    if isinstance(node, exp.Column) and not node.table:
        return node.name
    if isinstance(node, exp.Paren):
        return constant_value(node.this, binder)
    if isinstance(node, exp.Array | exp.Tuple):
        return [constant_value(item, binder) for item in node.expressions]
    if isinstance(node, exp.Struct) and all(
        isinstance(x, exp.PropertyEQ) for x in node.expressions
    ):
        return {x.this.name: constant_value(x.expression, binder) for x in node.expressions}
    return evaluated(binder.term(node), "a setting").value


def _add_ordinality(relation: Relation, context: OuterContext) -> Relation:
    name = context.statement.names.fresh("ordinality")
    plan = nodes.Windows(relation.plan, {name: window("row_number")})
    number = Binding(
        "ordinality", plan.ref(name), relation.fields[0].table if relation.fields else ""
    )
    return Relation(plan, [*relation.fields, number])
