"""Binds calls of aggregates and window functions, with DISTINCT, FILTER, ORDER BY and OVER."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from tabular.column import types
from tabular.errors import SchemaError
from tabular.plan import aggregate_terms, calls
from tabular.plan.literals import constant
from tabular.plan.terms import (
    Extent,
    Lambda,
    Reduce,
    Ref,
    SortKey,
    Term,
    Window,
    as_options,
    contains,
    find,
    rewrite,
)
from tabular.plan.window_terms import window
from tabular.query.binder.placeholders import Refined, Unnest
from tabular.query.binder.scalar_calls import bind_arguments
from tabular.query.binder.scope import OuterRef
from tabular.query.binder.window_spec import Over, bind_over
from tabular.query.errors import unsupported
from tabular.query.functions.arguments import constant_of, evaluated
from tabular.query.functions.nested import list_extract, row, struct_extract_at
from tabular.query.functions.registry import AGGREGATES, WINDOWS
from tabular.query.functions.window import ignoring_nulls
from tabular.query.parser.call_syntax import WrittenCall

if TYPE_CHECKING:
    from tabular.query.binder.expressions import Binder


def reads_many_rows(written: WrittenCall) -> bool:
    return written.name in WINDOWS or written.name in AGGREGATES


def call(binder: Binder, written: WrittenCall) -> Term:
    if written.name in WINDOWS or ("OVER" in written.clauses and written.name in ("first", "last")):
        return _window_function(binder, written)
    return _aggregate(binder, written)


# Aggregates


def _aggregate(binder: Binder, written: WrittenCall) -> Term:
    clauses = written.clauses
    over = bind_over(binder, clauses["OVER"]) if "OVER" in clauses else None
    if over:
        written.refuse_all_but("OVER", "FILTER", "DISTINCT", "ORDER BY")
    else:
        written.refuse_all_but("FILTER", "DISTINCT", "ORDER BY", "WITHIN GROUP")
        binder = binder.among_columns()
    arguments, named = bind_arguments(written.arguments, binder.term)
    where = binder.condition(clauses["FILTER"].expression.this) if "FILTER" in clauses else None
    order = [binder.sort_key(x) for x in clauses.get("ORDER BY", exp.Order()).expressions]
    if "WITHIN GROUP" in clauses:
        arguments, order = _within_group(binder, written, arguments)
    elif AGGREGATES[written.name].is_ordered_set and len(arguments) == 2:
        x, shares = arguments
        if [key[:2] for key in order] == [(x, True)]:
            arguments, order = [x, _from_the_top(shares)], []
    inputs = [*arguments, *named.values(), *([where] if where else []), *(x.term for x in order)]
    _refuse_nesting(inputs, (Window, Unnest) if over else (Window, Unnest, Reduce))
    if "DISTINCT" in clauses and not arguments:
        raise SchemaError("DISTINCT needs a value")
    if where is not None:
        where = calls.as_test(where)
        arguments = [
            calls.choose(where, x, constant(None)) if x.can_fail and contains(x, Ref) else x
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
    if any(contains(term, kinds) for term in terms):
        what = "an aggregate, a window function" if Reduce in kinds else "a window function"
        raise SchemaError(f"this call cannot contain {what} or UNNEST; use a subquery")


def _within_group(
    binder: Binder, written: WrittenCall, arguments: list[Term]
) -> tuple[list[Term], list[SortKey]]:
    node = written.clauses["WITHIN GROUP"]
    order = [binder.sort_key(item) for item in node.expression.expressions]
    if (
        not AGGREGATES[written.name].is_ordered_set
        or len(order) != 1
        or "ORDER BY" in written.clauses
    ):
        raise unsupported(f"WITHIN GROUP of this form with {written.name}()", node)
    if arguments and order[0].descending:
        arguments = [_from_the_top(arguments[0]), *arguments[1:]]
    return [order[0].term, *arguments], [] if arguments else order


def _from_the_top(shares: Term) -> Term:
    """The negative quantiles that stand for these in falling order."""
    is_list = isinstance(shares.type, types.List)
    given = constant_of(shares, list, "a quantile") if is_list else [evaluated(shares).value]
    negated = [-constant_of(constant(share), float, "a quantile") for share in given]
    if any(share > 0 for share in negated):
        raise SchemaError("a quantile is between 0 and 1")
    return constant(negated if is_list else negated[0])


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
    distinct = distinct if part.declaration.duplicate_sensitive else ()
    order = order if part.declaration.order_sensitive else ()
    if not distinct and not order:
        return part
    parts = part.type, part.function, part.arguments, part.options, part.where
    return Refined(*parts, distinct, tuple(order))


def _at_its_level(binder: Binder, aggregate: Reduce) -> Term:
    """An aggregate of nothing but an outer query's columns belongs to that query."""
    read = find([aggregate], Ref) if contains(aggregate, OuterRef) else []
    if not read or not all(isinstance(part, OuterRef) for part in read):
        return aggregate
    boundaries = {part.boundary for part in read if isinstance(part, OuterRef)}
    boundary = next(each for each in binder.scope.context.boundaries() if each in boundaries)
    outside = rewrite(aggregate, boundary.arguments.get)
    _refuse_nesting(outside.children, (Window, Unnest, Reduce))
    return boundary.capture(outside)


# Windows


def _over(aggregate: Reduce, over: Over) -> Term:
    where = aggregate.where
    if isinstance(aggregate, Refined):
        is_running = over.extent in (Extent("groups", None, 0), Extent("rows", None, 0))
        if over.extent is not None and (aggregate.order_by or not is_running):
            return _refine_each_frame(aggregate, over)
    if isinstance(aggregate, Refined) and aggregate.order_by:
        order = (*aggregate.order_by, *over.order_by)
        over = over._replace(order_by=order, extent=Extent("rows", None, None))
    if isinstance(aggregate, Refined) and aggregate.distinct:
        # The first row with each value is the one that counts, in a running frame too.
        alike = (*over.partition_by, *aggregate.distinct, *([where] if where else []))
        number = replace(window("row_number"), partition_by=alike, order_by=over.order_by)
        where = calls.all_of(
            [calls.compare("==", number, constant(1)), *([where] if where else [])]
        )
    return Window(
        aggregate.type, aggregate.function, aggregate.arguments, aggregate.options, where, *over
    )


def _refine_each_frame(part: Refined, over: Over) -> Term:
    """An aggregate with DISTINCT or ORDER BY, of a frame that moves."""
    from tabular.plan.lambdas import aggregate_items

    def of_rows(items: Term) -> Term:
        fields = (struct_extract_at(items, constant(k + 1)) for k in range(len(part.arguments)))
        return Reduce(part.type, part.function, tuple(fields), part.options)

    def of_frame(rows: Term) -> Term:
        return aggregate_items(
            calls.function("list.unique", rows) if part.distinct else rows, of_rows
        )

    rows = row(*part.arguments, *part.distinct)
    return _over(_of_sorted(of_frame, rows, part.order_by, part.where), over)


def _of_sorted(
    build: Callable[[Term], Term], x: Term, order: Sequence[SortKey], where: Term | None
) -> Reduce:
    """A function of the sorted list of a frame's values. Few such lists exist at a time."""
    inputs = x, *(key.term for key in order)
    arguments = (Lambda.argument(each.type, k) for k, each in enumerate(inputs))
    options: dict[str, Any] = {"directions": tuple(key[1:] for key in order)} if order else {}
    body = Lambda(
        build(aggregate_terms.aggregate("seq.sort" if order else "list", *arguments, **options))
    )
    return Reduce(body.type, "seq.nested", inputs, as_options({"body": body}), where)


def _sorted_value(
    name: str, arguments: Sequence[Term], order: Sequence[SortKey], skips_nulls: bool
) -> Reduce:
    """`first_value`, `last_value` or `nth_value` with an ORDER BY of its own."""
    x, *rest = arguments
    n = max(constant_of(rest[0], int, "n"), 0) if rest else -1 if name == "last_value" else 1
    where = calls.is_not_null(x) if skips_nulls else None
    return _of_sorted(lambda items: list_extract(items, constant(n)), x, order, where)


def _window_function(binder: Binder, written: WrittenCall) -> Term:
    name = written.name + "_value" * (written.name in ("first", "last"))
    if "OVER" not in written.clauses:
        raise SchemaError(f"{name} needs OVER (...)")
    written.refuse_all_but(
        "OVER", "IGNORE NULLS", "RESPECT NULLS", *["ORDER BY"] * (name != "fill")
    )
    over = bind_over(binder, written.clauses["OVER"])
    arguments, named = bind_arguments(written.arguments, binder.term)
    order = (*map(binder.sort_key, written.clauses.get("ORDER BY", exp.Order()).expressions),)
    _refuse_nesting([*arguments, *(key.term for key in order)], (Window, Unnest))
    if name == "fill":
        if len(arguments) != 1 or len(over.order_by) != 1:
            raise SchemaError("fill needs one value, and one ORDER BY key in its window")
        arguments.append(over.order_by[0].term)

    def place(term: Term) -> Term | None:
        if not isinstance(term, Window):
            return None
        if "IGNORE NULLS" in written.clauses:
            if (skipping := ignoring_nulls(term)) is None:
                raise unsupported(f"IGNORE NULLS in {name}", written.clauses["IGNORE NULLS"])
            term = skipping
        extent = None if term.declaration and not term.declaration.uses_frame else over.extent
        return replace(term, partition_by=over.partition_by, order_by=over.order_by, extent=extent)

    function = WINDOWS[name].call(name, arguments, named)
    if order and name.endswith("_value"):
        if order == over.order_by:
            return rewrite(function, place)
        return _over(_sorted_value(name, arguments, order, "IGNORE NULLS" in written.clauses), over)
    if order:
        if over.extent is not None:
            raise SchemaError(f"{name} with its own ORDER BY needs a frame of the whole partition")
        has_peers = name in ("rank", "dense_rank", "rank_dense", "percent_rank", "cume_dist")
        over = over._replace(order_by=order if has_peers else order + over.order_by)
    return rewrite(function, place)
