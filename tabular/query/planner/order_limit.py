"""ORDER BY, LIMIT and OFFSET."""

from __future__ import annotations

from sqlglot import exp

from tabular.errors import SchemaError
from tabular.plan import nodes
from tabular.plan.nodes import Plan
from tabular.plan.terms import SortKey, Term
from tabular.query.binder.expressions import Binder, forbid, make_sort_key, position
from tabular.query.binder.scope import OuterContext, Relation, Scope, named
from tabular.query.binder.select_list import Outputs
from tabular.query.errors import at
from tabular.query.functions.arguments import constant_of, evaluated
from tabular.query.planner.placeholder_lowering import lower_placeholders

_MOST_ROWS = 2**62


def sort_keys(query: exp.Expr, outputs: Outputs, binder: Binder) -> list[SortKey]:
    items = query.args["order"].expressions if query.args.get("order") else []
    if len(items) == 1 and _is_all(items[0].this):
        return [make_sort_key(items[0], each.term) for each in outputs.fields]
    return [make_sort_key(item, result_or_term(item.this, outputs, binder)) for item in items]


def result_or_term(node: exp.Expr, outputs: Outputs, binder: Binder) -> Term:
    """A number or a bare name is first of all a column of the result."""
    bare = node.unnest() if isinstance(node, exp.Paren) else node
    bare = bare.this if isinstance(bare, exp.PositionalColumn) else bare
    is_negative = isinstance(bare, exp.Neg) and isinstance(bare.this, exp.Literal)
    if isinstance(bare, exp.Literal) or (is_negative and bare.is_number):
        return outputs.fields[position(bare, len(outputs.fields))].term
    if isinstance(bare, exp.Column) and not bare.table:
        with at(bare):
            if found := named(bare.name, outputs.aliases) or named(bare.name, outputs.fields):
                return found.term
    return binder.term(node)


def plan_limit(plan: Plan, query: exp.Expr, context: OuterContext) -> Plan:
    limit, offset = query.args.get("limit"), query.args.get("offset")
    length = None
    if isinstance(limit, exp.Fetch):
        length = _count(limit.args.get("count") or exp.Literal.number(1), "FETCH", context)
    elif limit and not _is_all(limit.expression):
        length = _count(limit.expression, "LIMIT", context)
    skipped = offset and _count(offset.expression, "OFFSET", context)
    return nodes.Slice(plan, skipped or 0, length) if skipped or length is not None else plan


def plan_order_limit(relation: Relation, query: exp.Expr, context: OuterContext) -> Relation:
    """A finished result, such as a union's, after the ORDER BY and LIMIT that follow it."""
    plan = relation.plan
    binder = Binder(Scope(context, relation.fields))
    if keys := sort_keys(query, Outputs(list(relation.fields), []), binder):
        forbid([key.term for key in keys], query.args["order"], "this ORDER BY")
        plan, terms = lower_placeholders(plan, [key.term for key in keys], context.statement.names)
        plan = nodes.Sort(plan, tuple(k._replace(term=x) for k, x in zip(keys, terms, strict=True)))
    return relation._replace(plan=plan_limit(plan, query, context))


def _is_all(node: exp.Expr) -> bool:
    is_bare_star = isinstance(node, exp.Star) and not any(node.args.values())
    return is_bare_star or (isinstance(node, exp.Var) and node.name.upper() == "ALL")


def _count(node: exp.Expr, clause: str, context: OuterContext) -> int | None:
    with at(node):
        term = evaluated(Binder(Scope(context)).term(node), clause)
        if term.value is None:
            return None
        if (count := constant_of(term, int, clause)) < 0:
            raise SchemaError(f"{clause} cannot be negative")
    return min(count, _MOST_ROWS - 1)
