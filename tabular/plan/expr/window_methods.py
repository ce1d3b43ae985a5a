"""The window functions of `Expr`: `over`, shifts, ranks, and cumulative and rolling aggregates."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import inf
from typing import Any, Self

import numpy as np

from tabular import dtypes
from tabular.column import Schema
from tabular.errors import SchemaError, suggestion
from tabular.plan import calls, coercion, window_terms
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.expr.base import Named, bind_each, whole_number
from tabular.plan.expr.time_series_methods import TimeSeriesMethods
from tabular.plan.literals import constant
from tabular.plan.terms import Extent, SortKey, Term

_PLAIN_NUMBERS = dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64
_RANKS = {
    "average": "average_rank",
    "min": "rank",
    "max": "last_rank",
    "dense": "dense_rank",
    "ordinal": "row_number",
}


def sort_keys(
    terms: Sequence[Term], descending: bool | Sequence[bool], nulls_last: bool | Sequence[bool]
) -> list[SortKey]:
    """Keys from flags that are given once for all, or once for each."""
    if isinstance(descending, bool) and isinstance(nulls_last, bool):
        return [SortKey(term, descending, nulls_last) for term in terms]
    flags = [
        np.broadcast_to(x, len(terms)) if np.ndim(x) == 0 else np.array(x)
        for x in (descending, nulls_last)
    ]
    if terms and any(each.shape != (len(terms),) or each.dtype != bool for each in flags):
        raise SchemaError(
            f"descending and nulls_last need one bool, or one for each of {len(terms)} keys"
        )
    return [SortKey(*parts) for parts in zip(terms, *(x.tolist() for x in flags), strict=True)]


def _shifted(term: Term, fill: Term, by: int) -> Term:
    return window_terms.window(
        "shift", *coercion.coerce_to_column(term, fill), by=whole_number("n", by, -inf)
    )


def _rank(term: Term, method: str, descending: bool) -> Term:
    ranked = window_terms.over(window_terms.window(_RANKS[method]), (), [SortKey(term, descending)])
    return calls.only_if(ranked, calls.is_not_null(term))


class WindowMethods(TimeSeriesMethods):
    def over(
        self,
        *partition_by: Any,
        order_by: Any = (),
        descending: bool | Sequence[bool] = False,
        nulls_last: bool | Sequence[bool] = True,
    ) -> Self:
        """Compute within the groups of rows that share a key, and give each row its result.

        Shifts, and cumulative and rolling aggregates, follow `order_by` if it is given.

        >>> import tabular as tb
        >>> runs = tb.Frame({"k": ["a", "b", "a"], "x": [1, 5, 3]})
        >>> runs.select(tb.col("x") - tb.col("x").mean().over("k")).to_dict()
        {'x': [-1.0, 0.0, 1.0]}
        """

        def bind(schema: Schema) -> list[Named]:
            keys, order = (
                [x.term for x in bind_each(schema, by)] for by in (partition_by, [order_by])
            )
            ordered = sort_keys(order, descending, nulls_last)
            return [
                Named(name, window_terms.over(term, keys, ordered))
                for name, term, _ in self._bind(schema)
            ]

        return type(self)(bind, f"{self!r}.over({', '.join(map(repr, partition_by))})")

    def shift(self, n: int = 1, *, fill_value: Any = None) -> Self:
        """The value `n` rows earlier, or later if `n` is negative; else `fill_value`."""
        return self._derive("shift", lambda x, fill: _shifted(x, fill, n), fill_value)

    def diff(self, n: int = 1) -> Self:
        """The change since `n` rows earlier. Unsigned integers give a signed change."""

        def build(term: Term) -> Term:
            if getattr(term.type, "is_unsigned", False):
                term = calls.cast(term, constant(0).type)
            if term.type in _PLAIN_NUMBERS:
                return window_terms.window("difference", term, by=whole_number("n", n, -inf))
            return calls.apply("subtract", term, _shifted(term, constant(None), n))

        return self._derive("diff", build)

    def pct_change(self, n: int = 1) -> Self:
        """The change since `n` rows earlier, as a share of the earlier value."""

        def build(term: Term) -> Term:
            ratio = calls.apply("divide", term, _shifted(term, constant(None), n))
            return calls.apply("subtract", ratio, constant(1))

        return self._derive("pct_change", build)

    def rank(self, method: str = "average", *, descending: bool = False) -> Self:
        """Each value's place in order, from 1; null for a null.

        Ties share their "average", "min" or "max" place. "dense" leaves no gap after a tie,
        and "ordinal" numbers ties in their order.
        """
        if method not in (methods := list(_RANKS)):
            raise SchemaError(f"no rank method {method!r}{suggestion(method, methods)}")
        return self._derive("rank", lambda x: _rank(x, method, descending))

    def _cumulative(self, name: str, reverse: bool) -> Self:
        extent = Extent("rows", 0, None) if reverse else Extent("rows", None, 0)

        def build(term: Term) -> Term:
            running = window_terms.within(aggregate(name, term), extent)
            return running if name == "count" else calls.only_if(running, calls.is_not_null(term))

        return self._derive(f"cum_{name}", build)

    def cum_sum(self, *, reverse: bool = False) -> Self:
        """The running sum. A null stays null and is skipped."""
        return self._cumulative("sum", reverse)

    def cum_prod(self, *, reverse: bool = False) -> Self:
        """The running product, as float64."""
        return self._cumulative("product", reverse)

    def cum_min(self, *, reverse: bool = False) -> Self:
        """The least value so far."""
        return self._cumulative("min", reverse)

    def cum_max(self, *, reverse: bool = False) -> Self:
        """The greatest value so far."""
        return self._cumulative("max", reverse)

    def cum_count(self, *, reverse: bool = False) -> Self:
        """The number of values so far that are not null."""
        return self._cumulative("count", reverse)

    def _rolling(
        self, name: str, size: int, least: int | None, center: bool, **options: Any
    ) -> Self:
        size = whole_number("window_size", size, 1)
        least = size if least is None else whole_number("min_samples", least)
        if least > size:
            raise SchemaError(f"min_samples is {least}, but a window has only {size} rows")
        ahead = (size - 1) // 2 if center else 0
        extent = Extent("rows", ahead + 1 - size, ahead, least)
        return self._derive(
            f"rolling_{name}",
            lambda x: window_terms.moving(aggregate(name, x, **options), x, extent),
        )

    def rolling_sum(
        self, window_size: int, *, min_samples: int | None = None, center: bool = False
    ) -> Self:
        """The sum of the last `window_size` rows, or of those around this one if `center`.

        It is null unless `min_samples` of them, by default all, are not null.
        """
        return self._rolling("sum", window_size, min_samples, center)

    def rolling_mean(
        self, window_size: int, *, min_samples: int | None = None, center: bool = False
    ) -> Self:
        """The mean of a moving window; see `rolling_sum`."""
        return self._rolling("mean", window_size, min_samples, center)

    def rolling_min(
        self, window_size: int, *, min_samples: int | None = None, center: bool = False
    ) -> Self:
        """The least value of a moving window; see `rolling_sum`."""
        return self._rolling("min", window_size, min_samples, center)

    def rolling_max(
        self, window_size: int, *, min_samples: int | None = None, center: bool = False
    ) -> Self:
        """The greatest value of a moving window; see `rolling_sum`."""
        return self._rolling("max", window_size, min_samples, center)

    def rolling_median(
        self, window_size: int, *, min_samples: int | None = None, center: bool = False
    ) -> Self:
        """The median of a moving window; see `rolling_sum`."""
        return self._rolling("median", window_size, min_samples, center)

    def rolling_quantile(
        self,
        quantile: float,
        interpolation: str = "nearest",
        window_size: int = 2,
        *,
        min_samples: int | None = None,
        center: bool = False,
    ) -> Self:
        """A `quantile` of a moving window; see `rolling_sum`."""
        rule = {"quantile": quantile, "interpolation": interpolation}
        return self._rolling("quantile", window_size, min_samples, center, **rule)

    def rolling_var(
        self,
        window_size: int,
        *,
        min_samples: int | None = None,
        center: bool = False,
        ddof: int = 1,
    ) -> Self:
        """The variance of a moving window; see `rolling_sum`."""
        return self._rolling("var", window_size, min_samples, center, ddof=ddof)

    def rolling_std(
        self,
        window_size: int,
        *,
        min_samples: int | None = None,
        center: bool = False,
        ddof: int = 1,
    ) -> Self:
        """The standard deviation of a moving window; see `rolling_sum`."""
        return self._rolling("std", window_size, min_samples, center, ddof=ddof)

    def rolling_skew(
        self,
        window_size: int,
        *,
        bias: bool = True,
        min_samples: int | None = None,
        center: bool = False,
    ) -> Self:
        """The `skew` of a moving window; see `rolling_sum`."""
        return self._rolling("skew", window_size, min_samples, center, bias=bool(bias))

    def rolling_kurtosis(
        self,
        window_size: int,
        *,
        fisher: bool = True,
        bias: bool = True,
        min_samples: int | None = None,
        center: bool = False,
    ) -> Self:
        """The `kurtosis` of a moving window; see `rolling_sum`."""
        excess = self._rolling("kurtosis", window_size, min_samples, center, bias=bool(bias))
        return excess if fisher else excess._derive("+", partial(calls.apply, "add"), 3)

    def forward_fill(self, limit: int | None = None) -> Self:
        """Replace each null with the last value before it, at most `limit` rows back."""
        return self._filled(False, limit)

    def backward_fill(self, limit: int | None = None) -> Self:
        """Replace each null with the first value after it, at most `limit` rows on."""
        return self._filled(True, limit)

    def _filled(self, backward: bool, limit: int | None) -> Self:
        reach = None if limit is None else whole_number("limit", limit)
        return self._derive(
            "backward_fill" if backward else "forward_fill",
            lambda x: window_terms.window("fill", x, backward=backward, limit=reach),
        )

    def is_duplicated(self) -> Self:
        """Whether another row has the same value."""
        return self._derive("is_duplicated", lambda x: _among_equals(aggregate("len"), x, ">"))

    def is_unique(self) -> Self:
        """Whether no other row has the same value."""
        return self._derive("is_unique", lambda x: _among_equals(aggregate("len"), x, "=="))

    def is_first_distinct(self) -> Self:
        """Whether this is the first row with its value."""
        number = window_terms.window("row_number")
        return self._derive("is_first_distinct", lambda x: _among_equals(number, x, "=="))


def _among_equals(measure: Term, term: Term, test: str) -> Term:
    return calls.compare(test, window_terms.over(measure, [term]), constant(1))
