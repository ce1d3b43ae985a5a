"""Any query: a SELECT, a set operation, VALUES or one in parentheses, with its CTEs."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from sqlglot import exp

from tabular.devices.stack import recursive
from tabular.plan import nodes
from tabular.query.binder.scope import OuterContext, Relation
from tabular.query.errors import QueryError, at, unsupported
from tabular.query.parser.allowlist import name_of
from tabular.query.planner.from_clause import aliased
from tabular.query.planner.order_limit import ordered
from tabular.query.planner.select import plan_select
from tabular.query.planner.set_operations import plan_set_operation, plan_values


@recursive
def plan_query(node: exp.Expr, surroundings: OuterContext) -> Relation:
    with at(node):
        if node.args.get("with_"):
            surroundings = _with_ctes(node, surroundings)
        if isinstance(node, exp.Select):
            return plan_select(node, surroundings)
        if node.args.get("joins"):
            raise unsupported("JOIN in this place", node.args["joins"][0])
        if isinstance(node, exp.SetOperation):
            relation = plan_set_operation(node, surroundings)
        elif isinstance(node, exp.Values):
            relation = plan_values(node, surroundings)
        elif isinstance(node, exp.Subquery):
            relation = plan_query(node.this, surroundings)
        else:
            raise unsupported(f"{name_of(node)} in this place", node)
        return ordered(relation, node, surroundings)


def _with_ctes(query: exp.Expr, surroundings: OuterContext) -> OuterContext:
    clause, defined = query.args["with_"], set()
    uses = Counter(table.name.lower() for table in query.find_all(exp.Table))
    for cte in clause.expressions:
        name = cte.alias
        if name.lower() in defined:
            raise QueryError(f"two CTEs are named {name!r}", cte.args["alias"])
        defined.add(name.lower())
        others = {x: known for x, known in surroundings.ctes.items() if x.lower() != name.lower()}
        inside = replace(surroundings, ctes={**others, name: None})
        relation = plan_query(cte.this, inside if clause.args.get("recursive") else surroundings)
        plan, fields = aliased(relation, cte.args["alias"])
        plan = nodes.Shared(plan) if uses[name.lower()] > 1 else plan
        surroundings = replace(surroundings, ctes={**others, name: Relation(plan, fields)})
    return surroundings
