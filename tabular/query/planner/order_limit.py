"""ORDER BY, LIMIT and OFFSET."""

from __future__ import annotations

from collections.abc import Iterator

from sqlglot import exp

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_number
from tabular.plan import calls, nodes
from tabular.plan.literals import constant
from tabular.plan.nodes import Plan
from tabular.plan.terms import Const, SortKey, Term, Window
from tabular.plan.window_terms import window
from tabular.query.binder.expressions import Binder, forbid, make_sort_key, position
from tabular.query.binder.scope import OuterContext, Relation, Scope, named
from tabular.query.binder.select_list import Outputs, expand_columns
from tabular.query.errors import QueryError, at
from tabular.query.functions.arguments import constant_of, convert, evaluated, is_constant
from tabular.query.planner.placeholder_lowering import lower_placeholders, lower_windows, where

_MOST_ROWS = 2**62


def sort_keys(query: exp.Expr, outputs: Outputs, binder: Binder) -> list[SortKey]:
    def terms(node: exp.Expr) -> list[Term]:
        is_compound = not isinstance(query, exp.Select)
        found = _selected_by_operand(node, query, outputs) if is_compound else None
        return [found] if found else key_terms(node, outputs, binder)

    items = query.args["order"].expressions if query.args.get("order") else []
    return [make_sort_key(item, term) for item in items for term in terms(item.this)]


def key_terms(node: exp.Expr, outputs: Outputs, binder: Binder) -> list[Term]:
    """What an item of ORDER BY or DISTINCT ON stands for."""
    if _is_all(node):
        return [each.term for each in outputs.fields]
    return [_result_or_term(x.unalias(), outputs, binder) for x in expand_columns(node, binder)]


def _selected_by_operand(node: exp.Expr, query: exp.Expr, outputs: Outputs) -> Term | None:
    """The column of a set operation that one of its SELECTs has under this name or expression."""
    is_column = isinstance(node, exp.Column) and not node.is_star
    by_name = named(node.name, outputs.fields) if is_column else None
    if isinstance(node, exp.Literal) or _is_all(node) or (by_name and not node.text("table")):
        return None

    def is_meant(item: exp.Expr) -> bool:
        if not is_column:
            return item.unalias() == node
        names = (
            x.alias_or_name for x in (item, item.unalias()) if type(x) in (exp.Alias, exp.Column)
        )
        tables = {item.unalias().text("table").lower(), node.text("table").lower()} - {""}
        return len(tables) < 2 and node.name.lower() in map(str.lower, names)

    found = set()
    for select in _aligned_selects(query):
        items = select.expressions
        if len(items) == len(outputs.fields):  # so a star, if there is one, is one column
            found |= {
                x.term for x, item in zip(outputs.fields, items, strict=True) if is_meant(item)
            }
    if len(found) > 1:
        raise QueryError("this is in several columns of the result; order by a number", node)
    return found.pop() if found else by_name and by_name.term


def _aligned_selects(query: exp.Expr) -> Iterator[exp.Expr]:
    pending = [query]
    while pending:
        if isinstance(node := pending.pop(), exp.Select):
            yield node
        elif isinstance(node, exp.Subquery | exp.SetOperation) and not node.args.get("by_name"):
            pending += filter(None, (node.this, node.expression))


def _result_or_term(node: exp.Expr, outputs: Outputs, binder: Binder) -> Term:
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
    if not (limit or offset):
        return plan
    options = limit and limit.args.get("limit_options")
    is_share = bool(options and options.args.get("percent"))
    length: Term = constant(None, dtypes.int64)
    if isinstance(limit, exp.Fetch):
        length = _count(
            limit.args.get("count") or exp.Literal.number(1), "FETCH", context, is_share
        )
    elif limit and not _is_all(limit.expression):
        length = _count(limit.expression, "LIMIT", context, is_share)
    skipped = _count(offset.expression, "OFFSET", context) if offset else constant(0)
    if isinstance(length, Const) and isinstance(skipped, Const):
        is_whole = not skipped.value and length.value is None
        return plan if is_whole else nodes.Slice(plan, skipped.value or 0, length.value)
    names = context.statement.names
    plan, (row, length) = lower_windows(plan, [window("row_number"), length], names)
    row = calls.apply("subtract", row, calls.coalesce(skipped, constant(0)))
    is_within = calls.coalesce(calls.compare("<=", row, length), constant(True))
    return where(plan, calls.all_of([calls.compare(">", row, constant(0)), is_within]), names)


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


def _count(node: exp.Expr, clause: str, context: OuterContext, is_share: bool = False) -> Term:
    """A number of rows, or null for any number. It is a constant where it can be."""
    with at(node):
        term = Binder(Scope(context)).term(node)
        forbid([term], node, clause)
        if not is_number(term.type) and term.type is not types.null:
            raise SchemaError(f"{clause} must be a whole number, not {term.type}")
        if is_share:
            term = convert(term, dtypes.float64)
            bounds = calls.compare("<", term, constant(0)), calls.compare(">", term, constant(100))
            term = calls.refusing(term, calls.any_of(bounds), "a percentage is from 0 to 100")
            share = calls.apply("divide", term, constant(100.0))
            return calls.apply("multiply", share, Window(dtypes.int64, "len", ()))
        if not is_constant(term):
            term = convert(term, dtypes.int64)
            is_negative = calls.compare("<", term, constant(0))
            return calls.refusing(term, is_negative, f"{clause} cannot be negative")
        if (term := evaluated(term)).value is None:
            return term
        if term.value >= _MOST_ROWS:
            return constant(_MOST_ROWS - 1)
        if (count := constant_of(convert(term, dtypes.int64), int, clause)) < 0:
            raise SchemaError(f"{clause} cannot be negative")
    return constant(count)
