"""Calls of functions, with their DISTINCT, ORDER BY, FILTER and OVER."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from sqlglot import exp

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError, suggestion
from tabular.plan import calls, nodes
from tabular.plan.constants import constant
from tabular.plan.terms import Extent, Reduce, Ref, SortKey, Term, Window, contains, rewrite, walk
from tabular.plan.windows import window
from tabular.query.framing import Over, bind_over
from tabular.query.functions.table import AGGREGATES, SCALARS, WINDOWS, Entry
from tabular.query.pending import Refined, Unnest
from tabular.query.places import QueryError, unsupported
from tabular.query.scope import Outer

if TYPE_CHECKING:
    from tabular.query.expressions import Binder

_NULLS: dict[type[exp.Expr], str] = {exp.IgnoreNulls: "IGNORE NULLS"}
_NULLS |= {exp.RespectNulls: "RESPECT NULLS"}
_AFTER_ARGUMENTS = _NULLS | {exp.Order: "ORDER BY"}
_AFTER_A_CALL = _NULLS | {exp.Window: "OVER", exp.Filter: "FILTER", exp.WithinGroup: "WITHIN GROUP"}

CALLS: tuple[type[exp.Expr], ...] = (exp.Anonymous, *_AFTER_A_CALL)
#: Functions that are part of the language, and so in no table.
SPECIAL_FUNCTIONS = ("unnest", "grouping", "grouping_id")

_ORDER_MATTERS = ("first", "last", "list", "join", "mode", "min_by", "max_by")
_REPEATS_DO_NOT_MATTER = ("min", "max", "n_unique")
_ORDERED_SETS = ("percentile_cont", "percentile_disc", "quantile_cont", "quantile_disc", "mode")


@dataclass
class _Call:
    """A call as it was written. `clauses` are the words of all that was added to it."""

    name: str = ""
    arguments: list[exp.Expr] = field(default_factory=list)
    clauses: dict[str, exp.Expr] = field(default_factory=dict)

    def refuse_all_but(self, *allowed: str) -> None:
        for word, node in self.clauses.items():
            if word not in allowed:
                raise unsupported(f"{word} with {self.name}()", node)


def call(binder: Binder, node: exp.Expr) -> Term:
    written = _as_written(node)
    name, has_over = written.name, "OVER" in written.clauses
    if name in WINDOWS or (has_over and name in ("first", "last")):
        return _window_function(binder, written)
    if name in AGGREGATES:
        return _aggregate(binder, written)
    if name not in SCALARS and name not in SPECIAL_FUNCTIONS:
        raise _unknown(name)
    written.refuse_all_but()
    if name in SCALARS:
        return call_scalar(binder, name, written.arguments)
    terms = [binder.term(argument) for argument in written.arguments]
    return unnest(terms) if name == "unnest" else Reduce(dtypes.int64, "grouping", tuple(terms))


def call_scalar(binder: Binder, name: str, arguments: Sequence[exp.Expr]) -> Term:
    if name not in SCALARS:
        raise _unknown(name)
    entry = SCALARS[name]
    if entry.reads_clock:
        entry = Entry(partial(entry.build, binder.scope.surroundings.statement.began))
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
    names = {*SCALARS, *AGGREGATES, *WINDOWS, *SPECIAL_FUNCTIONS}
    return sorted(name for name in names if name.isidentifier())


def _unknown(name: str) -> SchemaError:
    hint = suggestion(name, function_names())
    return SchemaError(f"no function {name!r}{hint if hint.endswith('?') else ''}")


def _as_written(node: exp.Expr) -> _Call:
    written = _Call()

    def unwrapped(part: exp.Expr, words: Mapping[type[exp.Expr], str]) -> exp.Expr:
        while word := words.get(type(part)):
            if word in written.clauses or part.this is None:
                raise unsupported(f"{word} in this place", part)
            written.clauses[word] = part
            part = part.this
        return part

    function = unwrapped(node, _AFTER_A_CALL)
    if not isinstance(function, exp.Anonymous):
        raise unsupported(f"{next(reversed(written.clauses))} without a function before it", node)
    written.name, arguments = function.name.lower(), list(function.expressions)
    if arguments:
        arguments[-1] = unwrapped(arguments[-1], _AFTER_ARGUMENTS)
    if len(arguments) == 1 and isinstance(arguments[0], exp.Distinct):
        written.clauses["DISTINCT"] = arguments[0]
        arguments = list(arguments[0].expressions)
    is_star = len(arguments) == 1 and isinstance(arguments[0], exp.Star)
    if is_star and written.name == "count" and not any(arguments[0].args.values()):
        arguments = []
    written.arguments = arguments
    return written


def unnest(arguments: Sequence[Term]) -> Term:
    if len(arguments) != 1:
        raise SchemaError("unnest takes one list")
    (items,) = arguments
    if items.type is types.null:
        items = constant(None, types.List(types.null))
    if not isinstance(items.type, types.List | types.TensorType):
        raise SchemaError(f"unnest takes a list or a tensor in this place, not {items.type}")
    return Unnest(nodes.item_type(Ref(items.type, "")), items)


# Aggregates


def _aggregate(binder: Binder, written: _Call) -> Term:
    clauses = written.clauses
    over = bind_over(binder, clauses["OVER"]) if "OVER" in clauses else None
    if over:
        written.refuse_all_but("OVER", "FILTER", "DISTINCT")
    else:
        written.refuse_all_but("FILTER", "DISTINCT", "ORDER BY", "WITHIN GROUP")
        binder = binder.among_columns()
    arguments, named = bind_arguments(written.arguments, binder.term)
    where = binder.condition(clauses["FILTER"].expression.this) if "FILTER" in clauses else None
    order = [binder.sort_key(x) for x in clauses.get("ORDER BY", exp.Order()).expressions]
    if "WITHIN GROUP" in clauses:
        arguments, order = _within_group(binder, written, arguments)
    inputs = [*arguments, *named.values(), *([where] if where else []), *(x.term for x in order)]
    _refuse_nesting(inputs, (Window, Unnest) if over else (Window, Unnest, Reduce))
    if "DISTINCT" in clauses and not arguments:
        raise SchemaError("DISTINCT needs a value")
    if where is not None:
        arguments = [
            calls.choose(where, x, constant(None)) if calls.can_fail(x) and contains(x, Ref) else x
            for x in arguments
        ]
    distinct = tuple(arguments) if "DISTINCT" in clauses else ()

    def finish(part: Term) -> Term | None:
        if not isinstance(part, Reduce):
            return None
        refined = _refined(part, where, distinct, order, counts=written.name == "count")
        return _over(refined, over) if over else _at_its_level(binder, refined)

    return rewrite(AGGREGATES[written.name].call(written.name, arguments, named), finish)


def _refuse_nesting(terms: Sequence[Term], kinds: tuple[type[Term], ...]) -> None:
    if any(isinstance(part, kinds) for part in walk(*terms)):
        what = "an aggregate, a window function" if Reduce in kinds else "a window function"
        raise SchemaError(f"this call cannot contain {what} or UNNEST; use a subquery")


def _within_group(
    binder: Binder, written: _Call, arguments: list[Term]
) -> tuple[list[Term], list[SortKey]]:
    node = written.clauses["WITHIN GROUP"]
    order = [binder.sort_key(item) for item in node.expression.expressions]
    if written.name not in _ORDERED_SETS or len(order) != 1 or "ORDER BY" in written.clauses:
        raise unsupported(f"WITHIN GROUP of this form with {written.name}()", node)
    if order[0].descending:
        raise unsupported("DESC in WITHIN GROUP", node)
    return [order[0].term, *arguments], []


def _refined(
    part: Reduce,
    where: Term | None,
    distinct: tuple[Term, ...],
    order: Sequence[SortKey],
    counts: bool,
) -> Reduce:
    if where is not None:
        part = replace(part, where=calls.all_of([where, part.where]) if part.where else where)
    if distinct and counts:
        part = replace(part, function="n_unique")
    distinct = () if part.function in _REPEATS_DO_NOT_MATTER else distinct
    order = order if part.function in _ORDER_MATTERS else ()
    if not distinct and not order:
        return part
    parts = part.type, part.function, part.arguments, part.options, part.where
    return Refined(*parts, distinct, tuple(order))


def _at_its_level(binder: Binder, aggregate: Reduce) -> Term:
    """An aggregate of nothing but an outer query's columns belongs to that query."""
    read = [part for part in walk(aggregate) if isinstance(part, Ref)]
    if not read or not all(isinstance(part, Outer) for part in read):
        return aggregate
    borders = {part.border for part in read if isinstance(part, Outer)}
    border = next(each for each in binder.scope.surroundings.borders() if each in borders)
    outside = rewrite(aggregate, border.arguments.get)
    _refuse_nesting(outside.children, (Window, Unnest, Reduce))
    return border.capture(outside)


# Windows


def _over(aggregate: Reduce, over: Over) -> Term:
    where = aggregate.where
    if isinstance(aggregate, Refined):
        if over.extent is not None and over.extent != Extent("groups", None, 0):
            raise SchemaError("DISTINCT with a frame is only supported for count")
        # The first row with each value is the one that counts, in a running frame too.
        alike = (*over.partition_by, *aggregate.distinct, *([where] if where else []))
        number = replace(window("row_number"), partition_by=alike, order_by=over.order_by)
        where = calls.all_of(
            [calls.compare("==", number, constant(1)), *([where] if where else [])]
        )
    return Window(
        aggregate.type, aggregate.function, aggregate.arguments, aggregate.options, where, *over
    )


def _window_function(binder: Binder, written: _Call) -> Term:
    name = written.name + "_value" * (written.name in ("first", "last"))
    if "OVER" not in written.clauses:
        raise SchemaError(f"{name} needs OVER (...)")
    written.refuse_all_but("OVER", "IGNORE NULLS", "RESPECT NULLS")
    over = bind_over(binder, written.clauses["OVER"])
    term = WINDOWS[name].call(name, *bind_arguments(written.arguments, binder.term))
    assert isinstance(term, Window)
    _refuse_nesting(term.children, (Window, Unnest))
    extent = over.extent if term.function in ("first", "last", "nth_value") else None
    term = replace(term, partition_by=over.partition_by, order_by=over.order_by, extent=extent)
    if "IGNORE NULLS" not in written.clauses:
        return term
    if term.function in ("first", "last"):
        return replace(term, where=calls.is_not_null(term.arguments[0]))
    if (by := dict(term.options).get("by")) not in (1, -1):
        advice = "it works with first_value, last_value, and lag and lead by one row"
        raise unsupported("IGNORE NULLS here", written.clauses["IGNORE NULLS"], advice)
    value, fill = term.arguments
    end, extent = (
        ("last", Extent("rows", None, -1)) if by == 1 else ("first", Extent("rows", 1, None))
    )
    keys = over.partition_by, over.order_by
    nearest = Window(term.type, end, (value,), (), calls.is_not_null(value), *keys, extent)
    return calls.coalesce(nearest, fill)
