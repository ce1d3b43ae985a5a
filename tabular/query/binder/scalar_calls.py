"""Binds calls of scalar functions, and the arguments of any call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from sqlglot import exp

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError, suggestion
from tabular.functions.scalar.arguments import item_type
from tabular.plan.literals import constant
from tabular.plan.terms import Reduce, Term
from tabular.query.binder.placeholders import Unnest
from tabular.query.errors import QueryError
from tabular.query.functions.registry import AGGREGATES, SCALARS, WINDOWS, SqlFunction
from tabular.query.parser.call_syntax import WrittenCall

if TYPE_CHECKING:
    from tabular.query.binder.expressions import Binder

#: Functions that are part of the language, and so in no registry.
SPECIAL_FUNCTIONS = ("unnest", "grouping", "grouping_id")


def call(binder: Binder, written: WrittenCall) -> Term:
    name = written.name
    if name not in SPECIAL_FUNCTIONS and name not in SCALARS:
        raise _unknown(name)
    written.refuse_all_but()
    if name not in SPECIAL_FUNCTIONS:
        return call_scalar(binder, name, written.arguments)
    terms = [binder.term(argument) for argument in written.arguments]
    return unnest(terms) if name == "unnest" else Reduce(dtypes.int64, "grouping", tuple(terms))


def call_scalar(binder: Binder, name: str, arguments: Sequence[exp.Expr]) -> Term:
    if name not in SCALARS:
        raise _unknown(name)
    entry = SCALARS[name]
    if entry.reads_clock:
        entry = SqlFunction(partial(entry.build, binder.scope.context.statement.began))
    bind = binder.operand if entry.takes_months else binder.term
    return entry.call(name, *bind_arguments(arguments, bind))


def build_scalar(name: str, *arguments: Term) -> Term:
    if name not in SCALARS:
        raise _unknown(name)
    return SCALARS[name].call(name, arguments, {})


def bind_arguments(
    arguments: Sequence[exp.Expr], bind: Callable[[exp.Expr], Term]
) -> tuple[list[Term], dict[str, Term]]:
    """The positional arguments, and those given as `name := value` or `name => value`."""
    positional: list[Term] = []
    named: dict[str, Term] = {}
    for argument in arguments:
        if not isinstance(argument, exp.Kwarg | exp.PropertyEQ):
            if named:
                raise QueryError("an argument without a name must come first", argument)
            positional.append(bind(argument))
        elif not argument.this.name or argument.this.name in named:
            raise QueryError("each of these needs a name of its own", argument)
        else:
            named[argument.this.name] = bind(argument.expression)
    return positional, named


def function_names() -> list[str]:
    names = {*SCALARS.names(), *AGGREGATES.names(), *WINDOWS.names(), *SPECIAL_FUNCTIONS}
    return sorted(name for name in names if name.isidentifier())


def _unknown(name: str) -> SchemaError:
    hint = suggestion(name, function_names())
    return SchemaError(f"no function {name!r}{hint if hint.endswith('?') else ''}")


def unnest(arguments: Sequence[Term]) -> Term:
    if len(arguments) != 1:
        raise SchemaError("unnest takes one list")
    (items,) = arguments
    if items.type is types.null:
        items = constant(None, types.List(types.null))
    if not isinstance(items.type, types.List | types.TensorType):
        raise SchemaError(f"unnest takes a list or a tensor in this place, not {items.type}")
    return Unnest(item_type(items.type), items)
