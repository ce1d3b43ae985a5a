"""Binds the functions that take a lambda, and list comprehensions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from sqlglot import exp

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.supertype import common_type
from tabular.plan import calls, lambdas
from tabular.plan.literals import constant
from tabular.plan.terms import Term
from tabular.query.binder.scalar_calls import POSITION
from tabular.query.binder.scope import Binding
from tabular.query.errors import QueryError
from tabular.query.functions.arguments import convert, name_rows
from tabular.query.functions.nested import is_json, mark_json
from tabular.query.parser.call_syntax import LAMBDA_FUNCTIONS

if TYPE_CHECKING:
    from tabular.query.binder.expressions import Binder

#: The type of an accumulator is widened to hold the lambda's result, so many times at most.
_MOST_WIDENINGS = 4


def call(binder: Binder, name: str, arguments: Sequence[exp.Expr]) -> Term:
    job = LAMBDA_FUNCTIONS[name]
    function = arguments[1] if 2 <= len(arguments) <= 2 + (job == "reduce") else None
    if not isinstance(function, exp.Lambda):
        usage = "lambda total, x: ...[, initial]" if job == "reduce" else "lambda x: ..."
        raise SchemaError(f"wrong arguments for {name}; write {name}(list, {usage})")
    lists = binder.term(arguments[0])
    if job == "reduce":
        return _reduce(binder, lists, function, *map(binder.term, arguments[2:]))
    items = _run_through(lists, function.expressions)
    inner = _with_parameters(binder, function.expressions, items)
    if job == "filter":
        return _like(lists, lambdas.keep(lists, items, inner.condition(function.this)))
    return _transform(items, inner.term(function.this))


def comprehension(binder: Binder, node: exp.Comprehension) -> Term:
    """`[value for x, i in list if condition]`, where `i` counts the items that are dropped too."""
    names = [x for x in (node.expression, node.args.get("position")) if x]
    items = _run_through(binder.term(node.args["iterator"]), names)
    inner = _with_parameters(binder, names, items)
    if node.args.get("condition"):
        holds = inner.condition(node.args["condition"])
        items = {x: lambdas.keep(lists, items, holds) for x, lists in items.items()}
    return _transform(items, inner.term(node.this))


def _transform(items: lambdas.Bindings, body: Term) -> Term:
    return _like(body, lambdas.transform(items, body))


def _like(source: Term, result: Term) -> Term:
    return mark_json(result) if is_json(source) else result


def _run_through(lists: Term, names: Sequence[exp.Expr]) -> dict[Term, Term]:
    """A parameter for the item, and one for its position from 1, which may go unnamed."""
    if isinstance(lists.type, types.Map):
        raise SchemaError("a lambda takes a list, not a map; see map_entries")
    if not 1 <= len(names) <= 2:
        raise SchemaError("this lambda takes an item, and may also take its position")
    sources = [lists, lambdas.int_range(1, lambdas.length(lists), inclusive=True)]
    labels = [*(name.name for name in names), POSITION]
    return {lambdas.each_item(x, label): x for x, label in zip(sources, labels, strict=False)}


def _with_parameters(binder: Binder, names: Sequence[exp.Expr], values: lambdas.Bindings) -> Binder:
    own = {
        name.name.lower(): Binding(name.name, _like(source, x))
        for name, (x, source) in zip(names, values.items(), strict=False)
    }
    if len(own) < len(names):
        raise QueryError("each parameter of a lambda needs a name of its own", names[-1])
    own[f"{POSITION}{len(binder.scope.parameters)}"] = Binding(POSITION, [*values][-1])
    return type(binder)(replace(binder.scope, parameters={**binder.scope.parameters, **own}))


def _reduce(binder: Binder, lists: Term, function: exp.Lambda, initial: Term | None = None) -> Term:
    if not 2 <= len(names := function.expressions) <= 3:
        raise SchemaError("this lambda takes the total and an item, and may also take its position")
    items = _run_through(lists, names[1:])
    kind = next(iter(items)).type
    if initial is None:
        is_empty = calls.compare("==", lambdas.length(lists), constant(0))
        checked = calls.refusing(lists, is_empty, "an empty list needs an initial value to reduce")
        initial = calls.function("list.get", checked, constant(0), strict=False)
        items = {x: calls.function("list.slice", own, constant(1)) for x, own in items.items()}
    kind = kind if initial.type is types.null else initial.type
    for _ in range(_MOST_WIDENINGS):
        total = lambdas.parameter(kind, names[0].name)
        body = _with_parameters(binder, names, {total: total, **items}).term(function.this)
        if (wider := _holding(kind, name_rows([total, body])[1].type)) == kind:
            return lambdas.fold(items, total, convert(initial, kind), convert(body, kind))
        kind = wider
    raise SchemaError(f"the total of this lambda has no one type; it has grown to {kind}")


def _holding(total: DataType, result: DataType) -> DataType:
    """A type for the total. Decimals would gain digits, or places, at every step."""
    kind = common_type(total, result)
    if not isinstance(kind, types.Decimal) or kind == total:
        return kind
    is_widest = isinstance(total, types.Decimal) and total.precision == types.DECIMAL_DIGITS
    return dtypes.float64 if is_widest else types.Decimal(types.DECIMAL_DIGITS, kind.scale)
