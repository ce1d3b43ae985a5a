"""The aggregates of `Expr`. Unless they say so, they skip nulls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.plan import calls
from tabular.plan.expr.base import as_expr, whole_number
from tabular.plan.expr.sequence_methods import SequenceMethods, position_of
from tabular.plan.literals import constant
from tabular.plan.node_builder import reduce_rows
from tabular.plan.terms import Term


class Aggregates(SequenceMethods):
    def _reduce(self, name: str, *others: Any, **options: Any) -> Self:
        return self._derive(name, partial(reduce_rows, name, **options), *others)

    def _statistic(self, name: str, skip_nan: bool, weights: Any = None, **options: Any) -> Self:
        if weights is not None:
            return self._reduce(
                "weighted", as_expr(weights), statistic=name, skip_nan=bool(skip_nan)
            )
        if skip_nan:
            return self._reduce("skip_nan", statistic=name, **options)
        return self._reduce(name, **options)

    def len(self) -> Self:
        """The number of rows, nulls included."""
        return self._rearrange("len", lambda x: reduce_rows("count", calls.is_null(x)))

    def count(self) -> Self:
        """The number of rows that are not null."""
        return self._reduce("count")

    def null_count(self) -> Self:
        """The number of nulls."""
        return self._rearrange(
            "null_count",
            lambda x: calls.coalesce(reduce_rows("sum", calls.is_null(x)), constant(0)),
        )

    def n_unique(self) -> Self:
        """The number of distinct values. Null is not one; NaN is."""
        return self._reduce("n_unique")

    def sum(self, *, skip_nan: bool = False, weights: Any = None) -> Self:
        """The sum, as a 64-bit number; null if there are no values. An overflow raises."""
        return self._statistic("sum", skip_nan, weights)

    def dot(self, other: Any) -> Self:
        """The sum of the products with another column."""
        return self._derive("*", partial(calls.apply, "multiply"), as_expr(other)).sum()

    def product(self) -> Self:
        """The product, as float64."""
        return self._reduce("product")

    def mean(self, *, skip_nan: bool = False, weights: Any = None) -> Self:
        """The mean, as float64. Of a tensor column it is a tensor; see also `.tensor.mean`.

        `skip_nan` leaves out NaN, in tensor cells element by element. `weights` is a column with a
        weight for each row, which is left out with its value.

        >>> import tabular as tb
        >>> frame = tb.Frame({"x": [1.0, float("nan"), 4.0], "days": [2, 5, 1]})
        >>> frame.select(tb.col("x").mean(skip_nan=True, weights="days")).item()
        2.0
        """
        return self._statistic("mean", skip_nan, weights)

    def min(self, *, skip_nan: bool = False) -> Self:
        """The least value."""
        return self._statistic("min", skip_nan)

    def max(self, *, skip_nan: bool = False) -> Self:
        """The greatest value, which is NaN if there is one, unless `skip_nan`."""
        return self._statistic("max", skip_nan)

    def min_by(self, by: Any) -> Self:
        """The value in the first row where `by` is least."""
        return self._reduce("min_by", as_expr(by))

    def max_by(self, by: Any) -> Self:
        """The value in the first row where `by` is greatest."""
        return self._reduce("max_by", as_expr(by))

    def arg_min(self) -> Self:
        """The position, from 0, of the first least value."""
        return self._rearrange("arg_min", partial(position_of, "min_by"))

    def arg_max(self) -> Self:
        """The position, from 0, of the first greatest value."""
        return self._rearrange("arg_max", partial(position_of, "max_by"))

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

    def var(self, ddof: int = 1, *, skip_nan: bool = False) -> Self:
        """The variance of a sample; `ddof=0` for that of a population."""
        return self._statistic("var", skip_nan, ddof=whole_number("ddof", ddof))

    def std(self, ddof: int = 1, *, skip_nan: bool = False) -> Self:
        """The standard deviation of a sample; `ddof=0` for that of a population."""
        return self._statistic("std", skip_nan, ddof=whole_number("ddof", ddof))

    def skew(self, *, bias: bool = True) -> Self:
        """The third central moment over the cube of the standard deviation; NaN if that is 0.

        `bias=False` corrects it for the size of the sample, and is null for under 3 values.
        """
        return self._reduce("skew", bias=bool(bias))

    def kurtosis(self, *, fisher: bool = True, bias: bool = True) -> Self:
        """The fourth central moment over the square of the variance, less 3 if `fisher`.

        `bias=False` corrects it for the size of the sample, and is null for under 4 values.
        """

        def build(term: Term) -> Term:
            excess = reduce_rows("kurtosis", term, bias=bool(bias))
            return excess if fisher else calls.apply("add", excess, constant(3))

        return self._derive("kurtosis", build)

    def bitwise_and(self) -> Self:
        """The bits that every integer has."""
        return self._reduce("stats.bit_and")

    def bitwise_or(self) -> Self:
        """The bits that some integer has."""
        return self._reduce("stats.bit_or")

    def bitwise_xor(self) -> Self:
        """The bits that an odd number of the integers have."""
        return self._reduce("stats.bit_xor")

    def entropy(self, base: float = math.e, *, normalize: bool = True) -> Self:
        """`-sum(p * log(p))` of probabilities, which `normalize` first scales to a sum of 1.

        The values are weights; SQL's `entropy` is of how often each value occurs.

        >>> import tabular as tb
        >>> tb.Frame({"count": [3, 3, 0]}).select(tb.col("count").entropy(2).round(9)).item()
        1.0
        """
        if not (base > 0 and base != 1):
            raise SchemaError(f"the base of a logarithm cannot be {base!r}")

        def build(term: Term) -> Term:
            p = calls.cast(term, dtypes.float64)
            product = calls.apply("multiply", p, calls.apply("log", p))
            is_zero = calls.compare("==", p, constant(0))
            total = reduce_rows("sum", calls.choose(is_zero, p, product))
            if normalize:
                weight = reduce_rows("sum", p)
                mean = calls.apply("divide", total, weight)
                total = calls.apply("subtract", mean, calls.apply("log", weight))
            return calls.apply("divide", total, constant(-math.log(base)))

        return self._derive("entropy", build)

    def median(self) -> Self:
        """The middle value, or the mean of the middle two."""
        return self._reduce("median")

    def quantile(self, quantile: float | Sequence[float], interpolation: str = "nearest") -> Self:
        """The value below which this share of the values lies; for several shares, a list.

        Between two values, `interpolation` takes the "nearest", the "lower", the "higher",
        their "midpoint" or a "linear" mix.
        """
        return self._derive("quantile", partial(_quantiles, quantile, interpolation))

    def approx_quantile(self, quantile: float | Sequence[float]) -> Self:
        """One of the values, near this share of the way up; for several shares, a list.

        It is found by exact selection, as `quantile` is, and takes the same memory.
        """

        def build(term: Term) -> Term:
            rule = "nearest" if term.type is dtypes.float64 else "discrete"  # which keeps the type
            return _quantiles(quantile, rule, term)

        return self._derive("approx_quantile", build)

    def mode(self) -> Self:
        """The most frequent value; of several, the one that comes first.

        A method that takes rows, as in `mode().sort().first()` or `mode().implode()`, gets all.
        """
        return self._reduce("mode")

    def top_k(self, k: int = 5) -> Self:
        """A list of the `k` greatest values, the greatest first; `explode` makes rows of it.

        A method that takes rows, as in `top_k(3).sum()`, gets its items.
        """
        return self._reduce("top_k", k=whole_number("k", k), descending=True)

    def bottom_k(self, k: int = 5) -> Self:
        """A list of the `k` least values, the least first."""
        return self._reduce("top_k", k=whole_number("k", k), descending=False)

    def implode(self) -> Self:
        """A list of the values in their order, nulls included."""
        return self._reduce("list")


def _quantiles(shares: float | Sequence[float], rule: str, term: Term) -> Term:
    if isinstance(shares, list | tuple) and shares:
        return calls.function("list.pack", *(_quantiles(x, rule, term) for x in shares))
    return reduce_rows("quantile", term, quantile=shares, interpolation=rule)
