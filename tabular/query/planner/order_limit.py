"""ORDER BY, LIMIT and OFFSET."""

from __future__ import annotations

from sqlglot import exp

from tabular.errors import SchemaError
from tabular.plan import nodes
from tabular.plan.nodes import Plan
from tabular.plan.terms import SortKey, Term
from tabular.query.binder.expressions import Binder, forbid, ordered_as, position
from tabular.query.binder.scope import OuterContext, Relation, Scope, named
from tabular.query.binder.select_list import Outputs
from tabular.query.errors import at
from tabular.query.functions.arguments import constant_of, evaluated
from tabular.query.planner.placeholder_lowering import lowered

_MOST_ROWS = 2**62


def sort_keys(query: exp.Expr, outputs: Outputs, binder: Binder) -> list[SortKey]:
    items = query.args["order"].expressions if query.args.get("order") else []
    if len(items) == 1 and _is_all(items[0].this):
        return [ordered_as(items[0], each.term) for each in outputs.fields]
    return [ordered_as(item, result_or_term(item.this, outputs, binder)) for item in items]


def result_or_term(node: exp.Expr, outputs: Outputs, binder: Binder) -> Term:
    """A number or a bare name is first of all a column of the result."""
    bare = node.unnest() if isinstance(node, exp.Paren) else node
    bare = bare.this if isinstance(bare, exp.PositionalColumn) else bare
    if isinstance(bare, exp.Literal) or bare.is_number:
        return outputs.fields[position(bare, len(outputs.fields))].term
    if isinstance(bare, exp.Column) and not bare.table:
        with at(bare):
            if found := named(bare.name, outputs.aliases) or named(bare.name, outputs.fields):
                return found.term
    return binder.term(node)


def limited(plan: Plan, query: exp.Expr, surroundings: OuterContext) -> Plan:
    limit, offset = query.args.get("limit"), query.args.get("offset")
    length = None
    if isinstance(limit, exp.Fetch):
        length = _count(limit.args.get("count") or exp.Literal.number(1), "FETCH", surroundings)
    elif limit and not _is_all(limit.expression):
        length = _count(limit.expression, "LIMIT", surroundings)
    skipped = offset and _count(offset.expression, "OFFSET", surroundings)
    return nodes.Slice(plan, skipped or 0, length) if skipped or length is not None else plan


def ordered(relation: Relation, query: exp.Expr, surroundings: OuterContext) -> Relation:
    """A finished result, such as a union's, after the ORDER BY and LIMIT that follow it."""
    plan = relation.plan
    binder = Binder(Scope(surroundings, relation.fields))
    if keys := sort_keys(query, Outputs(list(relation.fields), []), binder):
        forbid([key.term for key in keys], query.args["order"], "this ORDER BY")
        plan, terms = lowered(plan, [key.term for key in keys], surroundings.statement.names)
        plan = nodes.Sort(plan, tuple(k._replace(term=x) for k, x in zip(keys, terms, strict=True)))
    return relation._replace(plan=limited(plan, query, surroundings))


def _is_all(node: exp.Expr) -> bool:
    is_bare_star = isinstance(node, exp.Star) and not any(node.args.values())
    return is_bare_star or (isinstance(node, exp.Var) and node.name.upper() == "ALL")


def _count(node: exp.Expr, clause: str, surroundings: OuterContext) -> int | None:
    with at(node):
        term = evaluated(Binder(Scope(surroundings)).term(node), clause)
        if term.value is None:
            return None
        if (count := constant_of(term, int, clause)) < 0:
            raise SchemaError(f"{clause} cannot be negative")
    return min(count, _MOST_ROWS - 1)
