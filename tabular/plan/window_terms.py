"""Builds window terms, checking their types."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.plan.terms import Extent, Reduce, SortKey, Term, Window, as_options, rewrite

_RANKS = ("row_number", "rank", "dense_rank", "last_rank", "ntile")
_SHARES = ("percent_rank", "cume_dist")
_PICKS = ("shift", "nth_value")
#: The window functions that are not aggregates.
FUNCTIONS = (*_RANKS, *_SHARES, *_PICKS)


def window(name: str, *arguments: Term, extent: Extent | None = None, **options: Any) -> Window:
    """A window function over all rows in their order, until `over` gives it others.

    | name | arguments | options | |
    |---|---|---|---|
    | row_number, rank, dense_rank, percent_rank, cume_dist | | | as in SQL, from 1 |
    | last_rank | | | the row number of the last row that ties with this one |
    | ntile | | buckets | |
    | shift | x, fill of the same type | by | `x` from `by` rows earlier, or later if negative |
    | nth_value | x | n | the n-th row of the extent, from 1 |
    """
    for option, value in options.items():
        if not isinstance(value, int) or (option != "by" and value < 1):
            wanted = "a whole number" if option == "by" else "a whole number from 1 up"
            raise SchemaError(f"{name} needs {wanted}, not {value!r}")
    kind = dtypes.int64 if name in _RANKS else dtypes.float64 if name in _SHARES else None
    return Window(kind or arguments[0].type, name, arguments, as_options(options), extent=extent)


def within(term: Term, extent: Extent | None = None) -> Term:
    """The term with each of its outermost aggregates computed for every row, over `extent`."""

    def convert(part: Term) -> Term | None:
        if not isinstance(part, Reduce):
            return None
        inner = part.map_children(within)
        parts = inner.type, inner.function, inner.arguments, inner.options, inner.where
        return Window(*parts, extent=extent)

    return rewrite(term, convert)


def over(term: Term, partition_by: Sequence[Term], order_by: Sequence[SortKey] = ()) -> Term:
    """The term with all its aggregates and windows computed in these partitions and this order.

    A window that has an order of its own, such as a rank, uses `order_by` only among its ties.
    """

    def place(part: Term) -> Term | None:
        if not isinstance(part, Window):
            return None
        inner = part.map_children(lambda child: rewrite(child, place))
        keeps_ties = inner.order_by and inner.function != "row_number"
        order = inner.order_by if keeps_ties else (*inner.order_by, *order_by)
        return replace(inner, partition_by=(*partition_by, *inner.partition_by), order_by=order)

    return rewrite(within(term), place)
