"""Builds window terms, checking their types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tabular.functions.window.definition import WINDOW_FUNCTIONS
from tabular.plan import calls
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.literals import constant
from tabular.plan.terms import (
    Extent,
    Items,
    Reduce,
    SortKey,
    Term,
    Window,
    as_options,
    contains,
    inputs_first,
    rewrite,
)

#: Starts the name of a column that numbers the rows for SQL's `random` or `uuid`.
DRAW_PREFIX = "$draw"


def window(name: str, *arguments: Term, **options: Any) -> Window:
    """A window function over all rows in their order, until `over` gives it others."""
    kind = WINDOW_FUNCTIONS[name](**options).dtype or arguments[0].type
    return Window(kind, name, arguments, as_options(options))


def along(key: Term, name: str, *arguments: Term, **options: Any) -> Window:
    """A window function over all rows in the order of a key, which its arguments do not follow."""
    return replace(window(name, *arguments, **options), order_by=(SortKey(key),))


def within(term: Term, extent: Extent | None = None, key: Term | None = None) -> Term:
    """The term with each of its outermost aggregates computed for every row, over `extent`.

    The rows are in the order of `key`, if there is one.
    """

    def convert(part: Term) -> Term | None:
        if not isinstance(part, Reduce):
            return None
        inner = part.map_children(within)
        parts = inner.type, inner.function, inner.arguments, inner.options, inner.where
        return Window(*parts, order_by=(SortKey(key),) if key else (), extent=extent)

    return rewrite(term, convert) if contains(term, Reduce) else term


def moving(reduced: Term, argument: Term, extent: Extent, key: Term | None = None) -> Term:
    """`within`, and null where a frame has fewer than `extent.least` values of `argument`."""
    outermost = inputs_first(reduced, lambda x: () if isinstance(x, Reduce) else x.children)
    if extent.least and not all(x.accumulator for x in outermost if isinstance(x, Reduce)):
        enough = calls.compare(">=", aggregate("count", argument), constant(extent.least))
        reduced, extent = calls.only_if(reduced, enough), extent._replace(least=0)
    return within(reduced, extent, key)


def over(term: Term, partition_by: Sequence[Term], order_by: Sequence[SortKey] = ()) -> Term:
    """The term with all its aggregates and windows computed in these partitions and this order.

    A window that has an order of its own, such as a rank, uses `order_by` only among its ties.
    """

    def place(part: Term) -> Term | None:
        if not isinstance(part, Window):
            return None
        inner = part.map_children(lambda child: rewrite(child, place))
        keeps_ties = inner.order_by and (not inner.declaration or inner.declaration.keeps_ties)
        order = inner.order_by if keeps_ties else (*inner.order_by, *order_by)
        return replace(inner, partition_by=(*partition_by, *inner.partition_by), order_by=order)

    term = without_items(term)
    return rewrite(within(term), place) if contains(term, (Reduce, Window)) else term


def without_items(term: Term) -> Term:
    """The term with a window in place of each part that changes the order of the rows."""
    if not contains(term, Items):
        return term
    from tabular.plan.sequence_terms import as_rows_of_frame

    return as_rows_of_frame(term)
