"""Planning a recursive CTE: an anchor, UNION, and a step that reads the CTE's latest rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from sqlglot import exp

from tabular.column import Schema, types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.formats.protocol import Morsel, Request, Table
from tabular.functions.supertype import common_type
from tabular.plan import nodes
from tabular.query.binder.scope import OuterContext, Relation
from tabular.query.errors import QueryError, at, unsupported
from tabular.query.functions.arguments import convert
from tabular.query.planner.decorrelation import is_draw
from tabular.query.planner.from_clause import apply_alias


class WorkingRows(Table):
    """The columns of a recursive CTE. Only its operator has the rows."""

    def __init__(self, name: str, schema: Schema) -> None:
        self.name, self._schema = name, schema

    @property
    def schema(self) -> Schema:
        return self._schema

    def morsels(self, request: Request) -> Iterator[Morsel]:
        raise SchemaError(f"the rows of {self.name!r} are not known while it is being planned")


def plan_recursive_union(
    union: exp.Union, alias: exp.Expr, context: OuterContext
) -> Relation | None:
    """None if the right side does not read the CTE after all."""
    statement, name = context.statement, alias.name
    anchor = apply_alias(statement.plan_query(union.this, context), alias)
    columns = [statement.names.fresh(each.name) for each in anchor.fields]
    others = {x: known for x, known in context.ctes.items() if x.lower() != name.lower()}

    def named(plan: nodes.Plan) -> Relation:
        pairs = zip(anchor.fields, columns, strict=True)
        return Relation(plan, [each._replace(term=plan.ref(column)) for each, column in pairs])

    def project(side: Relation, kinds: list[DataType]) -> nodes.Plan:
        terms = map(convert, side.terms, kinds)
        return nodes.Project(side.plan, dict(zip(columns, terms, strict=True)))

    # The anchor gives the types. Where it has only NULL or [], the step does, at a second try.
    kinds = [term.type for term in anchor.terms]
    for is_last in (False, True):
        table = WorkingRows(name, Schema(dict(zip(columns, kinds, strict=True))))
        working = nodes.WorkingTable(table)
        inside = replace(context, ctes={**others, name: named(working)})
        step = statement.plan_query(union.expression, inside)
        if working not in nodes.walk_plan(step.plan):
            return None
        if len(step.fields) != len(columns):
            widths = f"{len(columns)} and {len(step.fields)} columns"
            raise QueryError(f"the sides of UNION must be equally wide, not {widths}", union)
        untyped = types.null, types.List(types.null)
        if is_last or not any(kind in untyped for kind in kinds):
            break
        pairs = zip(kinds, step.terms, strict=True)
        kinds = [common_type(kind, x.type) if kind in untyped else kind for kind, x in pairs]
    for clause in ("order", "limit", "offset"):
        if union.args.get(clause):
            advice = "put it in the query that reads the CTE"
            raise unsupported(f"{clause.upper()} in a recursive CTE", union.args[clause], advice)
    if any(is_draw(x) and working in nodes.walk_plan(x) for x in nodes.walk_plan(step.plan)):
        advice = "use hash() of a column that counts the steps"
        raise unsupported("a random value in the step of a recursive CTE", union.expression, advice)
    if union.args.get("by_name"):
        raise unsupported("UNION BY NAME in a recursive CTE", union)
    with at(union.expression):
        sides = project(anchor, kinds), project(step, kinds)
    return named(nodes.RecursiveUnion(*sides, table, union.args["distinct"], statement.limits))
