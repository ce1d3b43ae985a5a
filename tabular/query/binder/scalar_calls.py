"""Binds calls of scalar functions, and the arguments of any call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError, suggestion
from tabular.functions.scalar.arguments import item_type
from tabular.plan.literals import constant
from tabular.plan.terms import Reduce, Term
from tabular.query.binder.placeholders import Unnest
from tabular.query.errors import QueryError
from tabular.query.functions.arguments import NullSettingError, constant_of
from tabular.query.functions.nested import is_json, mark_json
from tabular.query.functions.registry import AGGREGATES, SCALARS, WINDOWS, SqlFunction
from tabular.query.parser.call_syntax import LAMBDA_FUNCTIONS, WrittenCall

if TYPE_CHECKING:
    from tabular.query.binder.expressions import Binder

#: Functions that are part of the language, and so in no registry.
SPECIAL_FUNCTIONS = ("unnest", "grouping", "grouping_id")
#: How the hidden parameter of a lambda is named that holds its item's position.
POSITION = "$position"


def call(binder: Binder, written: WrittenCall) -> Term:
    name = written.name
    if name not in SPECIAL_FUNCTIONS and name not in LAMBDA_FUNCTIONS and name not in SCALARS:
        raise _unknown(name)
    written.refuse_all_but()
    if name not in SPECIAL_FUNCTIONS:
        return call_scalar(binder, name, written.arguments)
    if name != "unnest":
        return Reduce(dtypes.int64, "grouping", tuple(map(binder.term, written.arguments)))
    term, depth, _ = bind_unnest(binder, written.arguments)
    if depth and isinstance(term.type, types.Struct):
        raise SchemaError("unnest of a struct gives columns, so it must be a whole item of SELECT")
    return term


def call_scalar(binder: Binder, name: str, arguments: Sequence[exp.Expr]) -> Term:
    if name in LAMBDA_FUNCTIONS:
        from tabular.query.binder import lambdas

        return lambdas.call(binder, name, arguments)
    if name not in SCALARS:
        raise _unknown(name)
    entry = SCALARS[name]
    if name == "struct_pack":  # a column names its own field
        arguments = [
            exp.Kwarg(this=exp.Var(this=x.name), expression=x.copy())
            if isinstance(x, exp.Column | exp.Columns)
            else x
            for x in arguments
        ]
    if entry.is_volatile:
        positions = [
            x.term for key, x in binder.scope.parameters.items() if key.startswith(POSITION)
        ]
        entry = SqlFunction(partial(entry.build, positions))
    if entry.reads_clock:
        began = binder.scope.context.statement.began
        entry = SqlFunction(partial(entry.build, began), entry.takes_months)
    bind = binder.operand if entry.takes_months else binder.term
    terms, named = bind_arguments(arguments, bind)
    try:
        return entry.call(name, terms, named)
    except NullSettingError:
        if not entry.takes_null_settings:
            raise
        return constant(None)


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
    names |= LAMBDA_FUNCTIONS.keys()
    return sorted(name for name in names if name.isidentifier())


def _unknown(name: str) -> SchemaError:
    hint = suggestion(name, function_names())
    return SchemaError(f"no function {name!r}{hint if hint.endswith('?') else ''}")


def bind_unnest(binder: Binder, arguments: Sequence[exp.Expr]) -> tuple[Term, int, bool]:
    """The items of nested lists, the depth left for structs, and whether to keep their names."""
    terms, named = bind_arguments(arguments, binder.term)
    kinds: dict[str, type] = {"recursive": bool, "max_depth": int, "keep_parent_names": bool}
    if unknown := next((name for name in named if name.lower() not in kinds), None):
        raise SchemaError(f"unnest has no option {unknown!r}{suggestion(unknown, kinds)}")
    options: dict[str, Any] = {
        k.lower(): constant_of(x, kinds[k.lower()], k) for k, x in named.items()
    }
    depth = options.get("max_depth", types.MAX_DEPTH if options.get("recursive") else 1)
    if len(terms) != 1 or depth < 1:
        raise SchemaError("unnest takes one list or struct, and a max_depth from 1 up")
    term, kind, levels = terms[0], terms[0].type, 0
    while levels < depth and isinstance(kind, types.List | types.TensorType):
        kind, levels = item_type(kind), levels + 1
    levels = levels or int(not isinstance(kind, types.Struct))
    for level in reversed(range(levels)):
        term = unnest([term], level)
    return term, depth - levels, options.get("keep_parent_names", False)


def unnest(arguments: Sequence[Term], level: int = 0) -> Term:
    if len(arguments) != 1:
        raise SchemaError("unnest takes one list")
    (items,) = arguments
    if items.type is types.null:
        items = constant(None, types.List(types.null))
    if not isinstance(items.type, types.List | types.TensorType):
        raise SchemaError(f"unnest takes a list or a tensor in this place, not {items.type}")
    each = Unnest(item_type(items.type), items, level)
    return mark_json(each) if is_json(items) else each
