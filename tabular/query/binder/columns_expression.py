"""Star expansion inside expressions: `COLUMNS(...)`, `UNPACK(...)` and `* LIKE pattern`.

An expression is copied for each column. In a copy, the `Columns` node has that column's name, and
in its `meta` a call that gives its term: copying a tree copies any other kind of `meta`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from sqlglot import exp

from tabular.column import types
from tabular.errors import SchemaError, suggestion
from tabular.plan.literals import constant
from tabular.plan.terms import Term
from tabular.query.binder.expressions import QUERIES, Binder
from tabular.query.binder.scope import Binding, spelt_like
from tabular.query.binder.select_list import filtered_star, star_columns
from tabular.query.errors import QueryError, at
from tabular.query.functions.arguments import evaluated

#: A column, and the groups that a regular expression found in its name.
Chosen: TypeAlias = tuple[Binding, Sequence[str | None]]


def expand(item: exp.Expr, binder: Binder) -> list[exp.Expr]:
    """A copy for each column, under that column's name or else the item's alias."""
    with at(item):
        body = item.unalias()
        if star := filtered_star(body):
            chosen = _matching(star, body, binder)
            copies = [_leaf(each.name, each.value) for each, _ in chosen]
        elif not any(_unexpanded(body)):
            return [item]
        else:
            body = _unpack(body, binder)
            chosen, copies = _copies(body, binder)
        if not copies:
            return [exp.Alias(this=body, alias=item.args["alias"].copy()) if item.alias else body]
        template = item.alias if isinstance(item, exp.Alias) else "\\0"
        names = (exp.Identifier(this=_fill(template, *each)) for each in chosen)
        return [exp.Alias(this=x, alias=name) for x, name in zip(copies, names, strict=True)]


def _own_nodes(root: exp.Expr) -> Iterator[exp.Expr]:
    return root.walk(prune=lambda node: isinstance(node, (*QUERIES, exp.Columns)))


def _unexpanded(root: exp.Expr) -> Iterator[exp.Expr]:
    return (x for x in _own_nodes(root) if isinstance(x, exp.Columns) and "term" not in x.meta)


def _leaf(name: str, term: Term) -> exp.Expr:
    leaf = exp.Columns(this=exp.Identifier(this=name))
    leaf.meta["term"] = lambda: term
    return leaf


def _copies(body: exp.Expr, binder: Binder) -> tuple[list[Chosen], list[exp.Expr]]:
    if not (uses := list(_unexpanded(body))):
        return [], []
    if other := next((x for x in uses if x != uses[0]), None):
        raise QueryError("one expression cannot have two different COLUMNS", other)
    chosen, copies = _choose(uses[0].this, binder), list[exp.Expr]()
    template = exp.Paren(this=body.copy())
    for use in list(_unexpanded(template)):
        use.set("this", None)  # a long list need not be copied for each of its columns
    for each, _ in chosen:
        holder = template.copy()
        for use in list(_unexpanded(holder)):
            use.replace(_leaf(each.name, each.value))
        copies.append(holder.this)
    return chosen, copies


def _unpack(body: exp.Expr, binder: Binder) -> exp.Expr:
    """The expression with the copies of each `UNPACK`'s argument in its place."""
    holder = exp.Paren(this=body.copy())
    calls = (x for x in _own_nodes(holder) if isinstance(x, exp.Anonymous))
    for call in reversed([x for x in calls if x.name.lower() == "unpack"]):
        copies = _copies(call.expressions[0], binder)[1] if len(call.expressions) == 1 else []
        if not copies:
            raise QueryError("UNPACK takes one expression with COLUMNS in it", call)
        place: exp.Expr = call
        while isinstance(place.parent, exp.Paren) and place.parent is not holder:
            place = place.parent
        if place.arg_key != "expressions" and (len(copies) > 1 or place.parent is holder):
            raise QueryError("columns can only be unpacked into a call or a list", call)
        place.replace(copies if place.arg_key == "expressions" else copies[0])
    unpacked: exp.Expr = holder.this
    return unpacked


def _choose(choice: exp.Expr, binder: Binder) -> list[Chosen]:
    """The columns that the argument of COLUMNS stands for, in the order of the table."""
    if any(_unexpanded(choice)):
        raise SchemaError("COLUMNS cannot be inside another COLUMNS")
    if fields := star_columns(choice, binder):
        return [(each, ()) for each in fields]
    if star := filtered_star(choice):
        return _matching(star, choice, binder)
    fields = star_columns(exp.Star(), binder) or []
    holder = exp.Paren(this=choice.copy())
    if isinstance(choice, exp.Lambda):
        holder.set("this", exp.Anonymous(this="list_filter", expressions=[exp.Star(), holder.this]))
    for star in [x for x in _own_nodes(holder) if isinstance(x, exp.Star)]:
        star.replace(_names(star_columns(star, binder) or []))
    value = evaluated(binder.term(holder), "the argument of COLUMNS").value
    if isinstance(value, str):
        found = ((each, _compile(value).search(each.name)) for each in fields)
        return _some([(each, match.groups()) for each, match in found if match], fields)
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise SchemaError("COLUMNS takes *, a regular expression, a list of names or a lambda")
    known, wanted = dict.fromkeys(each.name for each in fields), set[str]()
    for name in value:
        if not (spellings := [name] if name in known else spelt_like(name, known)):
            raise SchemaError(f"no column {name!r}{suggestion(name, known)}")
        wanted.update(spellings)
    return _some([(each, ()) for each in fields if each.name in wanted], fields)


def _matching(star: exp.Expr, test: exp.Expr, binder: Binder) -> list[Chosen]:
    """The columns of a star whose names pass the test of which it is the subject."""
    if any(x.args.get("replace") or x.args.get("rename") for x in star.find_all(exp.Star)):
        raise SchemaError("a * with REPLACE or RENAME cannot have a pattern too")
    fields, body = star_columns(star, binder) or [], test.copy()
    subject = filtered_star(body)
    assert subject is not None
    operator = subject.replace(exp.Column(this=exp.Identifier(this="$name"))).parent
    function = exp.Lambda(this=body, expressions=[exp.Identifier(this="$name")])
    passes = evaluated(binder.call("list_transform", _names(fields), function), "the pattern").value
    chosen: list[Chosen] = [(each, ()) for each, ok in zip(fields, passes, strict=True) if ok]
    if chosen and operator is body and isinstance(body, exp.RegexpFullMatch | exp.RegexpLike):
        pattern = _compile(evaluated(binder.term(body.expression)).value)
        find = pattern.search if isinstance(body, exp.RegexpLike) else pattern.fullmatch
        chosen = [(x, match.groups() if (match := find(x.name)) else ()) for x, _ in chosen]
    return _some(chosen, fields)


def _names(fields: Sequence[Binding]) -> exp.Expr:
    return _leaf("*", constant([each.name for each in fields], types.List(types.string)))


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise SchemaError(f"{pattern!r} is not a regular expression: {error}") from None


def _some(chosen: list[Chosen], fields: Sequence[Binding]) -> list[Chosen]:
    if not chosen:
        raise SchemaError(f"this matches no column{suggestion('', [x.name for x in fields])}")
    return chosen


def _fill(template: str, column: Binding, groups: Sequence[str | None]) -> str:
    r"""An alias, in which `\0` is the column's name and `\1` the first group."""
    parts = dict(zip("0123456789", (column.name, *groups), strict=False)) | {"\\": "\\"}

    def part(escape: re.Match[str]) -> str:
        if escape[1] not in parts:
            raise SchemaError(f"the alias has {escape[0]}, but there is no such group")
        return parts[escape[1]] or ""

    return re.sub(r"\\([\d\\])", part, template) or column.name
