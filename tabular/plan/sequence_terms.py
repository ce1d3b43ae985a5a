"""Builds the terms of expressions that change length or order, such as `col("x").sort().head(3)`.

Each is the `Items` of a list that is computed once for a group: the values are imploded, and a
list function or an aggregate rearranges them. Other terms are built over `Items` as over a column.
No plan holds one: `reduce_items` and `implode` turn those terms into lambdas over the lists, and
`as_rows_of_frame` into a window that deals each partition's items out to its rows.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tabular.column import types
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import item_type
from tabular.plan import calls, lambdas, node_builder, nodes, window_terms
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.literals import constant
from tabular.plan.node_builder import varies_by_row
from tabular.plan.terms import (
    Call,
    Const,
    Items,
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


def items_of(lists: Term, label: str) -> Items:
    return Items(item_type(lists.type), lists, label)


def implode(term: Term) -> Term:
    """A list of the term's values for each group."""
    if isinstance(term, Items):
        return term.lists
    if not varies_by_row(term):
        return calls.function("list.pack", term)
    return reduce_items("list", [term], {}, whole_rows=False)


def as_sequence(term: Term) -> Term:
    """`top_k`, which is one list, and `mode`, which is one value, as rows. Others as they are."""
    lists = _all_results(term) if isinstance(term, Reduce) else None
    return term if lists is None else items_of(lists, "top_k" if lists == term else "mode")


def _all_results(term: Term) -> Term | None:
    """The list that one of those stands for, however it is nested."""
    if not isinstance(term, Reduce | Call):
        return None
    options = dict(term.options)
    if term.function == "mode":
        return replace(term, type=types.List(term.type), function="seq.modes")
    if term.function == "seq.nested" or term.function == "list.aggregate":
        if (lists := _all_results(options["body"].term)) is None:
            return None
        return replace(term, type=lists.type, options=as_options(options | {"body": Lambda(lists)}))
    return term if term.function == "top_k" else None


def call_on_list(function: str, term: Term, *counts: Term, **options: Any) -> Term:
    """A list function of the term's values, and of arguments that are one value for a group."""
    require_single(*counts)
    return calls.function(function, implode(term), *counts, **options)


def require_single(*terms: Term) -> None:
    if any(map(varies_by_row, terms)):
        raise SchemaError("a position or a length must be one value, not one for each row")
    if any(isinstance(term, Const) and term.value is None for term in terms):
        raise SchemaError("a position or a length cannot be null")


def int_range(start: Term, end: Term, step: int) -> Term:
    require_single(start, end)
    if end == aggregate("len") and step == 1 and start == constant(0):
        return window_terms.window("row_index", first=0)
    return items_of(lambdas.int_range(start, end, step), "int_range")


def positions(term: Term) -> Term:
    """The place, from 0, of each of the term's values."""
    if not contains(term, Items):
        return window_terms.window("row_index", first=0)
    return int_range(constant(0), reduce_items("count", [calls.is_null(term)], {}), 1)


# `filter` and `sort_by` choose rows of the frame, so an aggregate of them needs no list.


class _Chosen(NamedTuple):
    """Terms of the frame's own rows, with which of those are taken, and in what order."""

    terms: list[Term]
    conditions: list[Term]
    order: tuple[SortKey, ...]

    @property
    def where(self) -> Term | None:
        return calls.all_of(self.conditions) if self.conditions else None


def _unwrap_choices(terms: Sequence[Term], whole_rows: bool) -> _Chosen | None:
    """None unless every `Items` in the terms is a plain `filter` or `sort_by`.

    With `whole_rows` those choose for the other columns too. Otherwise all must choose alike.
    Filters that rival each other give None, since their values go side by side by position.
    """
    lists: dict[Term, Reduce] = {}
    for part in find(terms, Items):
        made = part.lists
        if part.label not in ("filter", "sort_by") or not isinstance(made, Reduce):
            return None
        if made.function == "seq.nested":
            return None
        lists[part] = made
    if any(contains(window, Items) for window in find(terms, Window)):
        return None
    conditions = dict.fromkeys(made.where for made in lists.values())
    orders = dict.fromkeys(map(_order_of, lists.values()))
    if lists and not whole_rows and (len(conditions) > 1 or len(orders) > 1 or has_rows(terms)):
        return None
    orders.pop((), None)
    if len(orders) > 1 or _are_rivals(lists.values()):
        return None
    values = {part: made.arguments[0] for part, made in lists.items()}
    plain = [rewrite(term, values.get) for term in terms]
    return _Chosen(plain, [x for x in conditions if x], next(iter(orders), ()))


def _are_rivals(collected: Iterable[Reduce]) -> bool:
    """Whether none has all the conditions of the others. Those of `drop_nulls` do not count."""
    tests = [
        set(calls.parts_of(x.where)) - {calls.is_not_null(x.arguments[0])}
        for x in collected
        if x.where is not None
    ]
    return len(tests) > 1 and set().union(*tests) not in tests


def _order_of(collected: Reduce) -> tuple[SortKey, ...]:
    directions = dict(collected.options).get("directions", ())
    pairs = zip(collected.arguments[1:], directions, strict=True)
    return tuple(SortKey(term, *direction) for term, direction in pairs)


def _collect(term: Term, where: Term | None, order: Sequence[SortKey]) -> Term:
    if not order:
        return aggregate("list", term, where=where)
    directions = tuple(key[1:] for key in order)
    keys = (key.term for key in order)
    return aggregate("seq.sort", term, *keys, where=where, directions=directions)


def filter_items(term: Term, condition: Term) -> Term:
    condition = calls.as_condition(condition)
    if (chosen := _unwrap_choices([term, condition], True)) is None:
        return items_of(nest(_collect(term, condition, ())), "filter")
    term, condition = chosen.terms
    where = calls.all_of([*chosen.conditions, condition])
    return items_of(_collect(term, where, chosen.order), "filter")


def sort_items(term: Term, keys: Sequence[SortKey], label: str) -> Term:
    chosen = _unwrap_choices([term, *(key.term for key in keys)], label == "sort_by")
    if chosen is None:
        return items_of(nest(_collect(term, None, keys)), label)
    term, *plain = chosen.terms
    order = [key._replace(term=x) for key, x in zip(keys, plain, strict=True)]
    return items_of(_collect(term, chosen.where, [*order, *chosen.order]), label)


def reduce_items(
    name: str, arguments: Sequence[Term], options: Mapping[str, Any], whole_rows: bool = True
) -> Term:
    """An aggregate whose arguments may have `Items`."""
    if chosen := _unwrap_choices(arguments, whole_rows):
        if not chosen.order:
            return aggregate(name, *chosen.terms, where=chosen.where, **options)
        if name == "list":
            return _collect(chosen.terms[0], chosen.where, chosen.order)
        if name in ("first", "last"):
            place = replace(window_terms.window("row_number"), order_by=chosen.order)
            extreme = "min_by" if name == "first" else "max_by"
            return aggregate(extreme, *chosen.terms, place, where=chosen.where)
    return nest(aggregate(name, *arguments, **options))


# Nesting


def nest(term: Term) -> Term:
    """A formula of aggregates as one aggregate, so that no window repeats its lists in each row."""
    body, arguments = _abstract(_over_lists(term))
    return aggregate("seq.nested", *arguments, body=body)


def _over_lists(term: Term) -> Term:
    """The term with its aggregates of `Items` as functions of their lists."""
    parameters: dict[Term, Term] = {}
    lists: dict[Term, Term] = {}
    singles: dict[Term, Term] = {}

    def open_up(part: Term) -> Term | None:
        if contains(part, Items) and not isinstance(part, Items):
            return None
        if not varies_by_row(part):  # hidden, or it would be taken over the items
            hidden = Ref(part.type, f"$single{len(singles)}")
            return singles.setdefault(part, hidden) if contains(part, Reduce) else part
        if part not in parameters:
            parameters[part] = lambdas.parameter(part.type)
            lists[parameters[part]] = _as_long_as(part, next(iter(parameters)))
        return parameters[part]

    if not contains(term, Items):
        return term
    _, result = lambdas.per_list(lists, rewrite(rewrite(term, _as_aggregate), open_up))
    return rewrite(result, {hidden: part for part, hidden in singles.items()}.get)


def _as_long_as(term: Term, first: Term) -> Term:
    """The term's list, which must have as many items as that of the first."""
    if term == first:
        return implode(term)
    a, b = (f"{x.label}()" if isinstance(x, Items) else "a whole column" for x in (first, term))
    differs = calls.compare("!=", *(lambdas.length(implode(x)) for x in (first, term)))
    reason = f"{a} and {b} have different numbers of rows, so they cannot go side by side"
    return calls.refusing(implode(term), differs, reason)


def as_rows_of_frame(term: Term) -> Term:
    """The term with windows for its `Items`, which must be as many as their partition's rows."""

    def convert(part: Term) -> Term | None:
        if not isinstance(part, Items):
            return None
        body, arguments = _abstract(part.lists)
        options = as_options({"body": body, "label": part.label})
        return Window(part.type, "seq.items", arguments, options)

    return rewrite(term, convert)


def is_in_list(term: Term, lists: Term) -> Term:
    """`list.contains`; but a list that an aggregate gives is hashed, not repeated in each row."""
    if calls.is_scalar(lists.type) or types.is_text(lists.type):
        raise SchemaError(f"is_in takes a list, not {lists.type}; for a column, add implode()")
    found = calls.function("list.contains", lists, term)
    is_shared = contains(lists, Reduce) and not varies_by_row(lists)
    if not is_shared or not varies_by_row(term) or contains(found, Items):
        return found
    body, arguments = _abstract(lists)
    return Window(found.type, "seq.is_in", (term, *arguments), as_options({"body": body}))


def _abstract(term: Term) -> tuple[Lambda, tuple[Term, ...]]:
    """A formula of aggregates as a lambda, and its arguments: what those aggregates read."""
    arguments: dict[Term, Term] = {}

    def refer(part: Term) -> Term:
        return arguments.setdefault(part, Lambda.argument(part.type, len(arguments)))

    body = rewrite(term, lambda x: x.map_children(refer) if isinstance(x, Reduce) else None)
    return Lambda(body), tuple(arguments)


def _as_aggregate(term: Term) -> Term | None:
    """Undoes `window_terms.within`, whose result would have the length of the group."""
    if isinstance(term, Window) and not (
        term.declaration or term.extent or term.partition_by or term.order_by
    ):
        return term.as_aggregate()
    return None if contains(term, Items) or isinstance(term, Call) else term


def has_rows(terms: Sequence[Term]) -> bool:
    """Whether these read the frame's own rows, apart from their `Items`."""

    def reads(term: Term) -> bool:
        return any(map(reads, term.children)) if contains(term, Items) else varies_by_row(term)

    return any(reads(rewrite(term, _as_aggregate)) for term in terms)


# `select`


def select_items(plan: nodes.Plan, terms: Mapping[str, Term]) -> nodes.Plan:
    """A row for each item of terms that read no row of the frame but through `Items`."""
    if len(terms) == 1 and (rows := _as_operators(plan, implode(*terms.values()))):
        return nodes.Project(rows, dict.fromkeys(terms, rows.ref("value")))
    if len(terms) == 1:
        lists = node_builder.summarise(plan, {}, terms)
        return nodes.Explode(lists, tuple(terms), keep_empty=False)
    packed = calls.function("struct.pack", *terms.values(), names=tuple(terms))
    rows = select_items(plan, {"value": packed})
    fields = {name: calls.function("struct.field", rows.ref("value"), field=name) for name in terms}
    return nodes.Project(rows, fields)


def _as_operators(plan: nodes.Plan, lists: Term) -> nodes.Plan | None:
    """The items as the column "value" of a frame's own operators, which stream and spill."""
    if isinstance(lists, Call):
        bounds = _slice_bounds(lists)
        rows = _as_operators(plan, lists.arguments[0]) if bounds else None
        return nodes.Slice(rows, *bounds) if rows and bounds else None
    if not isinstance(lists, Reduce):
        return None
    is_unique = lists.function == "seq.unique"
    if not is_unique and not lists.declaration.lists_values:
        return None
    order = _order_of(lists)
    terms = {"value": lists.arguments[0]} | {str(k): x.term for k, x in enumerate(order)}
    if lists.where is None:
        rows = node_builder.project(plan, terms)
    elif any(contains(term, (Reduce, Window)) for term in terms.values()):  # which see every row
        rows = node_builder.project(plan, terms | {"where": lists.where})
        rows = node_builder.filter_rows(rows, rows.ref("where"))
    else:
        rows = nodes.Project(plan, plan.refs(lists.columns))
        rows = nodes.Project(node_builder.filter_rows(rows, lists.where), terms)
    keys = [key._replace(term=rows.ref(str(k))) for k, key in enumerate(order)]
    rows = node_builder.sort(rows, keys)
    return nodes.Distinct(rows, ("value",)) if is_unique else rows


def _slice_bounds(call: Call) -> tuple[int, int | None] | None:
    counts: list[Any] = [x.value if isinstance(x, Const) else None for x in call.arguments[1:]]
    if call.options or not counts or not all(isinstance(count, int) for count in counts):
        return None
    if call.function == "list.slice":
        length = counts[1] if counts[1:] else None
        return (counts[0], length) if length is None or length >= 0 else None
    if call.function == "list.head" and counts[0] >= 0:
        return 0, counts[0]
    return (-counts[0], counts[0]) if call.function == "list.tail" and counts[0] >= 0 else None
