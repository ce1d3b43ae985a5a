"""The aggregates of `Expr`. Unless they say so, they skip nulls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.plan import calls, window_terms
from tabular.plan.expr.base import ExprBase, as_expr, flattened, whole_number
from tabular.plan.expr.window_methods import sort_keys
from tabular.plan.literals import constant
from tabular.plan.node_builder import ROW_CHOICES, reduce_rows
from tabular.plan.terms import Call, Term, walk


def _filtered(term: Term, condition: Term) -> Term:
    return Call(term.type, "filter", (term, calls.as_condition(condition)))


def _position_of(extreme: str, term: Term) -> Term:
    if any(isinstance(x, Call) and x.function in ROW_CHOICES for x in walk(term)):
        raise SchemaError(
            "a position cannot follow filter() or sort_by(); filter or sort the frame"
        )
    return reduce_rows(extreme, window_terms.window("row_index", first=0), term)


class Aggregates(ExprBase):
    def _reduce(self, name: str, *others: Any, **options: Any) -> Self:
        return self._derive(name, partial(reduce_rows, name, **options), *others)

    def filter(self, condition: Any) -> Self:
        """Only the rows where `condition` is true, for the aggregate that follows.

        >>> import tabular as tb
        >>> x = tb.col("x")
        >>> tb.Frame({"x": [3, -1, 4]}).select(x.filter(x > 0).sum()).item()
        7
        """
        return self._derive("filter", _filtered, as_expr(condition))

    def sort_by(self, by: Any, *more_by: Any, descending: bool | Sequence[bool] = False) -> Self:
        """The rows in the order of other columns, for the `first` or `last` that follows."""
        keys = [as_expr(key) for key in flattened([by, *more_by])]

        def build(term: Term, *terms: Term) -> Term:
            order = tuple(sort_keys(terms, descending, True))
            place = replace(window_terms.window("row_number"), order_by=order)
            return Call(term.type, "sort_by", (term, place))

        return self._derive("sort_by", build, *keys)

    def drop_nulls(self) -> Self:
        """Only the rows that are not null, for the aggregate that follows."""
        return self._derive("drop_nulls", lambda x: _filtered(x, calls.is_not_null(x)))

    def len(self) -> Self:
        """The number of rows, nulls included."""
        return self._derive("len", lambda x: reduce_rows("count", calls.is_null(x)))

    def count(self) -> Self:
        """The number of rows that are not null."""
        return self._reduce("count")

    def null_count(self) -> Self:
        """The number of nulls."""
        return self._derive(
            "null_count",
            lambda x: calls.coalesce(reduce_rows("sum", calls.is_null(x)), constant(0)),
        )

    def n_unique(self) -> Self:
        """The number of distinct values. Null is not one; NaN is."""
        return self._reduce("n_unique")

    def sum(self) -> Self:
        """The sum, as a 64-bit number; null if there are no values. An overflow raises."""
        return self._reduce("sum")

    def product(self) -> Self:
        """The product, as float64."""
        return self._reduce("product")

    def mean(self) -> Self:
        """The mean, as float64. Of a tensor column it is a tensor; see also `.tensor.mean`."""
        return self._reduce("mean")

    def min(self) -> Self:
        """The least value."""
        return self._reduce("min")

    def max(self) -> Self:
        """The greatest value, which is NaN if there is one."""
        return self._reduce("max")

    def min_by(self, by: Any) -> Self:
        """The value in the first row where `by` is least."""
        return self._reduce("min_by", as_expr(by))

    def max_by(self, by: Any) -> Self:
        """The value in the first row where `by` is greatest."""
        return self._reduce("max_by", as_expr(by))

    def arg_min(self) -> Self:
        """The position, from 0, of the first least value."""
        return self._derive("arg_min", partial(_position_of, "min_by"))

    def arg_max(self) -> Self:
        """The position, from 0, of the first greatest value."""
        return self._derive("arg_max", partial(_position_of, "max_by"))

    def first(self, *, ignore_nulls: bool = False) -> Self:
        """The value in the first row, which may be null unless `ignore_nulls`."""
        return (self.drop_nulls() if ignore_nulls else self)._reduce("first")

    def last(self, *, ignore_nulls: bool = False) -> Self:
        """The value in the last row, which may be null unless `ignore_nulls`."""
        return (self.drop_nulls() if ignore_nulls else self)._reduce("last")

    def any(self) -> Self:
        """Whether some value is true."""
        return self._verdict("any", False)

    def all(self) -> Self:
        """Whether no value is false."""
        return self._verdict("all", True)

    def _verdict(self, name: str, of_nothing: bool) -> Self:
        default = constant(of_nothing, dtypes.bool_)
        return self._derive(name, lambda x: calls.coalesce(reduce_rows(name, x), default))

    def var(self, ddof: int = 1) -> Self:
        """The variance of a sample; `ddof=0` for that of a population."""
        return self._reduce("var", ddof=whole_number("ddof", ddof))

    def std(self, ddof: int = 1) -> Self:
        """The standard deviation of a sample; `ddof=0` for that of a population."""
        return self._reduce("std", ddof=whole_number("ddof", ddof))

    def median(self) -> Self:
        """The middle value, or the mean of the middle two."""
        return self._reduce("median")

    def quantile(self, quantile: float, interpolation: str = "nearest") -> Self:
        """The value below which this share of the values lies.

        Between two values, `interpolation` takes the "nearest", the "lower", the "higher",
        their "midpoint" or a "linear" mix.
        """
        return self._reduce("quantile", quantile=quantile, interpolation=interpolation)

    def mode(self) -> Self:
        """The most frequent value; of several, the one that comes first."""
        return self._reduce("mode")

    def top_k(self, k: int = 5) -> Self:
        """A list of the `k` greatest values, the greatest first."""
        return self._reduce("top_k", k=whole_number("k", k), descending=True)

    def bottom_k(self, k: int = 5) -> Self:
        """A list of the `k` least values, the least first."""
        return self._reduce("top_k", k=whole_number("k", k), descending=False)

    def implode(self) -> Self:
        """A list of the values in their order, nulls included."""
        return self._reduce("list")
