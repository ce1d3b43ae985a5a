"""The time-series methods of `Expr`: windows of a period, exponential weights and interpolation."""

from __future__ import annotations

from collections.abc import Callable
from math import expm1, inf, log
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_integer, is_number, require, require_choice
from tabular.plan import calls, coercion, node_builder, window_terms
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.expr.base import ExprBase, as_expr, whole_number
from tabular.plan.terms import Reduce, Term, Window, contains, find

if TYPE_CHECKING:
    from tabular.functions.scalar.temporal.periods import PeriodLike

#: For each way to give the decay: its allowed values, their test, and the `alpha` that one means.
_DECAYS: dict[str, tuple[str, Callable[[float], bool], Callable[[float], float]]] = {
    "com": ("from 0 up", lambda x: 0 <= x < inf, lambda x: 1 / (1 + x)),
    "span": ("from 1 up", lambda x: 1 <= x < inf, lambda x: 2 / (1 + x)),
    "half_life": ("above 0", lambda x: 0 < x < inf, lambda x: -expm1(-log(2) / x)),
    "alpha": ("above 0 and at most 1", lambda x: 0 < x <= 1, float),
}


def _alpha(**decays: float | None) -> float:
    given = {name: value for name, value in decays.items() if value is not None}
    if len(given) != 1:
        raise SchemaError("give exactly one of com, span, half_life and alpha")
    ((name, value),) = given.items()
    allowed, test, convert = _DECAYS[name]
    if not (isinstance(value, Real) and test(value)):
        raise SchemaError(f"{name} must be a number {allowed}, not {value!r}")
    return convert(float(value))


def _as_float(term: Term) -> Term:
    require(term.type, is_number(term.type) or term.type is dtypes.bool_, "a number")
    return calls.cast(term, dtypes.float64)


def _interpolated(term: Term, fill: Callable[[Term], Term]) -> Term:
    """Floats and times keep their type, and other numbers become float64."""
    kind = term.type
    if types.is_temporal(kind):
        return calls.cast(fill(calls.cast(term, dtypes.int64)), kind)
    require(kind, is_number(kind), "a number or a time")
    if is_integer(kind):
        return fill(coercion.cast_losslessly(term, dtypes.float64))
    filled = fill(_as_float(term))
    return calls.cast(filled, kind, strict=False) if getattr(kind, "is_float", False) else filled


class TimeSeriesMethods(ExprBase):
    def rolling(
        self,
        index_column: Any,
        *,
        period: PeriodLike,
        offset: PeriodLike | None = None,
        closed: str = "right",
    ) -> Self:
        """This aggregate for each row, over the window that `Frame.rolling` would give it.

        >>> import tabular as tb
        >>> log = tb.Frame({"t": [1, 2, 9], "x": [1, 2, 4]})
        >>> log.select(tb.col("x").sum().rolling("t", period="3i")).to_dict()
        {'x': [1, 3, 4]}
        """

        def reduce(term: Term) -> Term:
            if node_builder.varies_by_row(term):
                term = node_builder.as_list(term)
            if any(contains(y, (Reduce, Window)) for x in find([term], Reduce) for y in x.children):
                raise SchemaError("for a window or an aggregate inside another, use Frame.rolling")
            return term

        return self._by_period("rolling", reduce, index_column, period, offset, closed, 0)

    def _by_period(
        self,
        label: str,
        reduce: Callable[[Term], Term],
        by: Any,
        period: PeriodLike,
        offset: PeriodLike | None,
        closed: str,
        least: int,
    ) -> Self:
        from tabular.plan.time_terms import period_extent, time_key

        def build(term: Term, key: Term) -> Term:
            key, name = time_key(key), "period" if label == "rolling" else "window_size"
            extent = period_extent(key.type, period, offset, closed, name)
            moving = window_terms.moving(reduce(term), term, extent._replace(least=least), key)
            return calls.only_if(moving, calls.is_not_null(key))

        return self._derive(label, build, as_expr(by))

    def _rolling_by(
        self, name: str, by: Any, size: PeriodLike, least: int, closed: str, **options: Any
    ) -> Self:
        def reduce(term: Term) -> Term:
            return aggregate(name, term, **options)

        least = whole_number("min_samples", least)
        return self._by_period(f"rolling_{name}_by", reduce, by, size, None, closed, least)

    def rolling_sum_by(
        self, by: Any, window_size: PeriodLike, *, min_samples: int = 0, closed: str = "right"
    ) -> Self:
        """The sum of the rows whose `by` lies in the `window_size` that ends at this row's.

        `closed` says which ends of the window count: "right", "left", "both" or "none". The rows
        may come in any order. With no values, or fewer than `min_samples`, the result is null.

        >>> import datetime, tabular as tb
        >>> days = [datetime.date(2024, 1, day) for day in (1, 2, 9)]
        >>> sales = tb.Frame({"day": days, "x": [1, 2, 4]})
        >>> sales.select(tb.col("x").rolling_sum_by("day", "1w")).to_dict()
        {'x': [1, 3, 4]}
        """
        return self._rolling_by("sum", by, window_size, min_samples, closed)

    def rolling_mean_by(
        self, by: Any, window_size: PeriodLike, *, min_samples: int = 1, closed: str = "right"
    ) -> Self:
        """The mean of a moving period; see `rolling_sum_by`."""
        return self._rolling_by("mean", by, window_size, min_samples, closed)

    def rolling_min_by(
        self, by: Any, window_size: PeriodLike, *, min_samples: int = 1, closed: str = "right"
    ) -> Self:
        """The least value of a moving period; see `rolling_sum_by`."""
        return self._rolling_by("min", by, window_size, min_samples, closed)

    def rolling_max_by(
        self, by: Any, window_size: PeriodLike, *, min_samples: int = 1, closed: str = "right"
    ) -> Self:
        """The greatest value of a moving period; see `rolling_sum_by`."""
        return self._rolling_by("max", by, window_size, min_samples, closed)

    def rolling_median_by(
        self, by: Any, window_size: PeriodLike, *, min_samples: int = 1, closed: str = "right"
    ) -> Self:
        """The median of a moving period; see `rolling_sum_by`."""
        return self._rolling_by("median", by, window_size, min_samples, closed)

    def rolling_var_by(
        self,
        by: Any,
        window_size: PeriodLike,
        *,
        min_samples: int = 1,
        closed: str = "right",
        ddof: int = 1,
    ) -> Self:
        """The variance of a moving period; see `rolling_sum_by`."""
        return self._rolling_by("var", by, window_size, min_samples, closed, ddof=ddof)

    def rolling_std_by(
        self,
        by: Any,
        window_size: PeriodLike,
        *,
        min_samples: int = 1,
        closed: str = "right",
        ddof: int = 1,
    ) -> Self:
        """The standard deviation of a moving period; see `rolling_sum_by`."""
        return self._rolling_by("std", by, window_size, min_samples, closed, ddof=ddof)

    def rolling_quantile_by(
        self,
        by: Any,
        window_size: PeriodLike,
        *,
        quantile: float,
        interpolation: str = "nearest",
        min_samples: int = 1,
        closed: str = "right",
    ) -> Self:
        """A `quantile` of a moving period; see `rolling_sum_by`."""
        rule = {"quantile": quantile, "interpolation": interpolation}
        return self._rolling_by("quantile", by, window_size, min_samples, closed, **rule)

    def _ewm(self, statistic: str, alpha: float, least: int, **flags: bool) -> Self:
        options = {
            "statistic": statistic,
            "alpha": alpha,
            "least": whole_number("min_samples", least),
        }
        options |= {name: bool(flag) for name, flag in flags.items()}
        return self._derive(
            "ewm", lambda x: window_terms.window("series.ewm", _as_float(x), **options)
        )

    def ewm_mean(
        self,
        *,
        com: float | None = None,
        span: float | None = None,
        half_life: float | None = None,
        alpha: float | None = None,
        adjust: bool = True,
        min_samples: int = 1,
        ignore_nulls: bool = False,
    ) -> Self:
        """The mean so far, in which each row counts `1 - alpha` times as much as the next.

        Give `alpha`, or `com` for `1 / (1 + com)`, `span` for `2 / (1 + span)`, or the `half_life`
        in rows. Without `adjust` it is the recurrence `(1 - alpha) * last + alpha * x`. A null
        stays null, and ages the earlier rows unless `ignore_nulls`.

        >>> import tabular as tb
        >>> log = tb.Frame({"x": [4, 0, 0]})
        >>> log.select(tb.col("x").ewm_mean(alpha=0.5, adjust=False)).to_dict()
        {'x': [4.0, 2.0, 1.0]}
        """
        decay = _alpha(com=com, span=span, half_life=half_life, alpha=alpha)
        return self._ewm("mean", decay, min_samples, adjust=adjust, ignore_nulls=ignore_nulls)

    def ewm_var(
        self,
        *,
        com: float | None = None,
        span: float | None = None,
        half_life: float | None = None,
        alpha: float | None = None,
        adjust: bool = True,
        bias: bool = False,
        min_samples: int = 1,
        ignore_nulls: bool = False,
    ) -> Self:
        """The variance with the weights of `ewm_mean`: that of a sample, unless `bias`."""
        decay = _alpha(com=com, span=span, half_life=half_life, alpha=alpha)
        statistic = "biased variance" if bias else "variance"
        return self._ewm(statistic, decay, min_samples, adjust=adjust, ignore_nulls=ignore_nulls)

    def ewm_std(
        self,
        *,
        com: float | None = None,
        span: float | None = None,
        half_life: float | None = None,
        alpha: float | None = None,
        adjust: bool = True,
        bias: bool = False,
        min_samples: int = 1,
        ignore_nulls: bool = False,
    ) -> Self:
        """The square root of `ewm_var`."""
        decay = _alpha(com=com, span=span, half_life=half_life, alpha=alpha)
        variance = self.ewm_var(
            alpha=decay,
            adjust=adjust,
            bias=bias,
            min_samples=min_samples,
            ignore_nulls=ignore_nulls,
        )
        return variance._derive("sqrt", lambda x: calls.apply("sqrt", x))

    def ewm_mean_by(self, by: Any, *, half_life: PeriodLike) -> Self:
        """The mean so far in the order of `by`, where the past fades by half each `half_life`.

        >>> import tabular as tb
        >>> log = tb.Frame({"t": [0, 1, 3], "x": [8, 0, 0]})
        >>> log.select(tb.col("x").ewm_mean_by("t", half_life="1i")).to_dict()
        {'x': [8.0, 4.0, 1.0]}
        """
        from tabular.plan.time_terms import fixed_length, ticks, time_key

        def build(term: Term, key: Term) -> Term:
            length, tick = fixed_length(half_life, (key := time_key(key)).type, "half_life")
            if length <= 0:
                raise SchemaError(f"half_life must be positive, not {half_life!r}")
            values = calls.only_if(_as_float(term), calls.is_not_null(key))
            return window_terms.along(
                key, "series.ewm_by", values, ticks(key), half_life=length / tick
            )

        return self._derive("ewm_mean_by", build, as_expr(by))

    def interpolate(self, method: str = "linear") -> Self:
        """Fill the nulls between two values along a line, or with the "nearest" of them.

        Nulls at either end stay. On a line, integers and decimals become float64.

        >>> import tabular as tb
        >>> tb.Frame({"x": [None, 1, None, 4]}).select(tb.col("x").interpolate()).to_dict()
        {'x': [None, 1.0, 2.5, 4.0]}
        """
        require_choice("method", method, ("linear", "nearest"))

        def build(term: Term) -> Term:
            if method == "nearest":
                return window_terms.window("series.nearest_fill", term)
            return _interpolated(term, lambda x: window_terms.window("series.interpolate", x))

        return self._derive("interpolate", build)

    def interpolate_by(self, by: Any) -> Self:
        """As `interpolate`, along a number or a time that may be unevenly spaced and in any order.

        >>> import tabular as tb
        >>> log = tb.Frame({"t": [0, 1, 4], "x": [0, None, 8]})
        >>> log.select(tb.col("x").interpolate_by("t")).to_dict()
        {'x': [0.0, 2.0, 8.0]}
        """
        from tabular.plan.time_terms import position

        def build(term: Term, key: Term) -> Term:
            key = position(key)
            return _interpolated(
                term, lambda x: window_terms.along(key, "series.interpolate", x, key)
            )

        return self._derive("interpolate_by", build, as_expr(by))
