"""Binding the select list: aliases, star expansion, UNNEST of a struct, and result names.

A column with no alias gets DuckDB's name, or else its text as it was written.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from tabular.column import types
from tabular.devices.stack import recursive
from tabular.errors import SchemaError, suggestion
from tabular.plan.terms import Term
from tabular.query.binder.expressions import Binder, field_of
from tabular.query.binder.scalar_calls import bind_unnest
from tabular.query.binder.scope import Binding, Scope, spelt_like
from tabular.query.errors import QueryError, at

_INFIX: dict[type[exp.Expr], str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "//",
    exp.Mod: "%",
    exp.EQ: "=",
    exp.NEQ: "!=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.And: "AND",
    exp.Or: "OR",
    exp.DPipe: "||",
    exp.Is: "IS",
}
_PATTERNS = (exp.Like, exp.ILike, exp.Glob, exp.RegexpLike, exp.RegexpFullMatch)


class Outputs(NamedTuple):
    """The result's columns, and those of them that were given a name with AS."""

    fields: list[Binding]
    aliases: list[Binding]


def bind_outputs(select: exp.Expr, scope: Scope) -> Outputs:
    if not select.expressions:
        raise QueryError("SELECT needs at least one column", select, "SELECT")
    outputs = Outputs([], [])
    # An item can use the aliases of those before it, so this scope sees the list as it grows.
    binder = Binder(replace(scope, aliases=outputs.aliases))
    for item in (x for each in select.expressions for x in expand_columns(each, binder)):
        with at(item):
            if fields := _unnested_struct(item.unalias(), binder):
                outputs.fields.extend(fields)
            elif isinstance(item, exp.Alias):
                outputs.aliases.append(Binding(item.alias, binder.term(item.this)))
                outputs.fields.append(outputs.aliases[-1])
            else:
                outputs.fields.extend(_bind_unaliased(item, binder))
    if not outputs.fields:
        raise QueryError("SELECT has no columns left", select.expressions[0])
    return outputs


def expand_columns(item: exp.Expr, binder: Binder) -> list[exp.Expr]:
    """The item; or with `COLUMNS(...)` or `* LIKE`, a copy with an alias for each column."""
    if not (binder.scope.context.statement.uses_columns or filtered_star(item.unalias())):
        return [item]
    from tabular.query.binder.columns_expression import expand

    return expand(item, binder)


def filtered_star(node: exp.Expr) -> exp.Expr | None:
    """The star of `* [NOT] LIKE pattern`, and of the other operators that take a pattern."""
    while isinstance(node, exp.Not | exp.Escape):
        node = node.this
    is_star = isinstance(node, _PATTERNS) and isinstance(node.this, exp.Star | exp.Column)
    return node.this if is_star and node.this.is_star else None


def star_columns(item: exp.Expr, binder: Binder) -> list[Binding] | None:
    """The columns of `*`, `table.*` or `struct.*`; None for any other item."""
    if isinstance(item, exp.Star):
        if not binder.scope.fields:
            raise SchemaError("* needs a table with columns in FROM")
        return _apply_star_modifiers(_star_fields(binder.scope), item, binder)
    if isinstance(item, exp.Column) and isinstance(item.this, exp.Star):
        return _apply_star_modifiers(_all_of(item, binder), item.this, binder)
    if isinstance(item, exp.Dot) and isinstance(item.expression, exp.Star):
        return _apply_star_modifiers(
            _struct_fields(binder.term(item.this)), item.expression, binder
        )
    return None


def _bind_unaliased(item: exp.Expr, binder: Binder) -> list[Binding]:
    if (fields := star_columns(item, binder)) is not None:
        return fields
    term = binder.term(item)
    bare = item.unnest() if isinstance(item, exp.Paren) else item
    if not isinstance(bare, exp.Column):
        return [Binding(result_name(item), term)]
    spellings = (x.name for x in binder.scope.alike(bare.name) if x.term == term)
    return [Binding(next(spellings, bare.name), term)]


def _unnested_struct(item: exp.Expr, binder: Binder) -> list[Binding]:
    """The columns of an UNNEST that ends in a struct; none for any other item."""
    if not (isinstance(item, exp.Anonymous) and item.name.lower() == "unnest"):
        return []
    term, depth, keeps_parents = bind_unnest(binder, item.expressions)

    def leaves(struct: Term, prefix: str, depth: int) -> Iterator[Binding]:
        for name, field, *_ in _struct_fields(struct):
            if depth > 1 and isinstance(field.type, types.Struct):
                yield from leaves(field, f"{prefix}{name}." * keeps_parents, depth - 1)
            else:
                yield Binding(prefix + name, field)

    return [*leaves(term, "", depth)] if depth and isinstance(term.type, types.Struct) else []


def _star_fields(scope: Scope) -> list[Binding]:
    """A column of USING is listed under each of its tables, and shown at the first that is left."""
    merged = {each.using: each for each in scope.fields if each.using and not each.hidden}
    return [
        merged[each.using]._replace(table=each.table) if each.using else each
        for each in scope.fields
        if each.hidden or not each.using
    ]


def _all_of(column: exp.Column, binder: Binder) -> list[Binding]:
    parts = [part.name for part in column.parts[:-1]]
    if len(parts) == 1 and (fields := binder.scope.of_table(parts[0])):
        return fields
    if len(parts) == 1 and binder.scope.column(parts[0]) is None:
        tables = dict.fromkeys(each.table for each in binder.scope.fields if each.table)
        raise SchemaError(f"no table or struct {parts[0]!r}{suggestion(parts[0], tables)}")
    term, path = binder.scope.resolve(parts)
    for name in path:
        term = field_of(term, name)
    return _struct_fields(term)


def _struct_fields(term: Term) -> list[Binding]:
    if not isinstance(term.type, types.Struct):
        raise SchemaError(f".* needs a table or a struct, not {term.type}")
    return [Binding(name, field_of(term, name)) for name, _ in term.type.fields]


def _apply_star_modifiers(fields: list[Binding], star: exp.Star, binder: Binder) -> list[Binding]:
    """A star's columns after its EXCLUDE, REPLACE and RENAME."""
    edited: dict[int, Binding] = dict(enumerate(fields))
    touched: set[int] = set()

    def meant(name: exp.Expr) -> list[int]:
        if not isinstance(name, exp.Column | exp.Identifier) or name.args.get("db"):
            raise QueryError("expected the name of a column", name)
        table = name.text("table").lower()
        among = {k: x.name for k, x in enumerate(fields) if not table or x.table.lower() == table}
        if not (spellings := spelt_like(name.name, among.values())):
            raise QueryError(
                f"no column {name.name!r}{suggestion(name.name, among.values())}", name
            )
        found = [k for k, spelling in among.items() if spelling in spellings]
        if touched.intersection(found):
            raise QueryError(f"column {name.name!r} is named twice after this *", name)
        touched.update(found)
        return found

    for name in star.args.get("except_") or ():
        for k in meant(name):
            del edited[k]
    for clause in ("replace", "rename"):
        for item in star.args.get(clause) or ():
            if not isinstance(item, exp.Alias):
                raise QueryError(f"{clause.upper()} needs AS and a name", item)
            for k in meant(item.args["alias"] if clause == "replace" else item.this):
                term = binder.term(item.this) if clause == "replace" else fields[k].term
                edited[k] = Binding(item.alias, term)
    shown: dict[str | int, Binding] = {}
    for k, each in edited.items():
        shown.setdefault(fields[k].using or k, Binding(each.name, each.value))
    return list(shown.values())


class _NoRule(Exception):
    pass


def result_name(node: exp.Expr) -> str:
    try:
        return _print_name(node)
    except _NoRule:
        return " ".join(node.meta.get("text", node.key).split())


@recursive
def _print_name(node: exp.Expr) -> str:
    match node:
        case exp.Column():
            return ".".join(part.name for part in node.parts)
        case exp.Columns():
            return node.name
        case exp.Literal():
            return "'" + node.name.replace("'", "''") + "'" if node.is_string else node.name
        case exp.Null():
            return "NULL"
        case exp.Boolean():
            return "true" if node.this else "false"
        case exp.Paren():
            return _print_name(node.this)
        case exp.Neg():
            is_number = isinstance(node.this, exp.Literal) and node.this.is_number
            return f"-{node.this.name}" if is_number else f"(-({_print_name(node.this)}))"
        case exp.Anonymous(name="+"):
            return f"(+({_print_list(node)}))"
        case exp.Distinct():
            return f"DISTINCT {_print_list(node)}"
        case exp.Filter():
            return f"{_print_name(node.this)} FILTER (WHERE {_print_name(node.expression.this)})"
        case exp.Anonymous() if (name := node.name.lower()) != "interval":
            if name == "count" and all(argument.is_star for argument in node.expressions):
                return "count_star()"
            return f"{'COALESCE' if name == 'coalesce' else name}({_print_list(node)})"
    if type(node) not in _INFIX:
        raise _NoRule
    return f"({_print_name(node.this)} {_INFIX[type(node)]} {_print_name(node.expression)})"


def _print_list(node: exp.Expr) -> str:
    return ", ".join(map(_print_name, node.expressions))
