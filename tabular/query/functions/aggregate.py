"""The aggregates of SQL that rewrite their arguments, or are formulas of declared ones."""

from __future__ import annotations

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DType
from tabular.plan import calls
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.literals import constant
from tabular.plan.terms import Const, Term
from tabular.query.functions.arguments import as_text, as_truth, constant_of, convert, evaluated
from tabular.query.functions.registry import AGGREGATES, SCALARS

entry = AGGREGATES.register


entry("mode", is_ordered_set=True)(lambda x: aggregate("mode", x))
entry("stddev_samp", "stddev")(lambda x: aggregate("std", x, ddof=1))
entry("stddev_pop")(lambda x: aggregate("std", x, ddof=0))
entry("bool_and", "every")(lambda x: aggregate("all", as_truth(x)))
entry("bool_or")(lambda x: aggregate("any", as_truth(x)))
entry("count_if", "countif")(lambda condition: aggregate("sum", as_truth(condition)))
entry("any_value")(lambda x: aggregate("first", x, where=calls.is_not_null(x)))
entry("geomean", "geometric_mean")(
    lambda x: calls.apply("exp", aggregate("mean", SCALARS["ln"].build(x)))
)


@entry("count", "count_star")
def count(x: Term | None = None) -> Term:
    return aggregate("len") if x is None else aggregate("count", x)


@entry("sum")
def total(x: Term) -> Term:
    if isinstance(x.type, DType) and x.type.is_unsigned and x.type is not dtypes.uint64:
        x = convert(x, dtypes.int64)  # so that a difference of sums can be negative
    return aggregate("sum", x)


def _extreme(name: str, x: Term, count: Term | None) -> Term:
    if count is None:
        return aggregate(name, x)
    k = constant_of(count, int, "the number of values")
    return _unless_none(aggregate("top_k", x, k=k, descending=name == "max"), aggregate("count", x))


entry("min")(lambda x, count=None: _extreme("min", x, count))
entry("max")(lambda x, count=None: _extreme("max", x, count))
entry("arg_min", "argmin", "min_by")(
    lambda x, by: aggregate("min_by", x, by, where=calls.is_not_null(x))
)
entry("arg_max", "argmax", "max_by")(
    lambda x, by: aggregate("max_by", x, by, where=calls.is_not_null(x))
)


def _unless_none(result: Term, count: Term) -> Term:
    return calls.only_if(result, calls.compare(">", count, constant(0)))


@entry("list", "array_agg")
def collected(x: Term) -> Term:
    return _unless_none(aggregate("list", x), aggregate("count", calls.is_null(x)))


@entry("string_agg", "group_concat", "listagg")
def joined(x: Term, separator: Term | None = None) -> Term:
    between = "," if separator is None else constant_of(separator, str, "the separator")
    return aggregate("join", as_text(x), separator=between)


def _quantiles(x: Term, shares: Term, interpolation: str) -> Term:
    def one(share: Term) -> Term:
        quantile = constant_of(share, float, "a quantile")
        return aggregate("quantile", x, quantile=quantile, interpolation=interpolation)

    if not isinstance(shares.type, types.List):
        return one(shares)
    each: list[Const] = [constant(share) for share in evaluated(shares, "a quantile").value or ()]
    packed = SCALARS["list_value"].build(*map(one, each))
    return _unless_none(packed, aggregate("count", x))


entry("quantile_cont", "percentile_cont", is_ordered_set=True)(
    lambda x, share: _quantiles(x, share, "linear")
)
entry("quantile_disc", "percentile_disc", is_ordered_set=True)(
    lambda x, share: _quantiles(x, share, "discrete")
)
entry("quantile")(AGGREGATES["quantile_disc"].build)


@entry("approx_quantile")
def approximate_quantile(x: Term, share: Term) -> Term:
    """Exact selection stands in for DuckDB's t-digest. The result has the type of the values."""
    exact = _quantiles(x, share, "linear")
    return convert(exact, types.List(x.type) if isinstance(share.type, types.List) else x.type)


@entry("median")
def median(x: Term) -> Term:
    has_midpoint = calls.is_scalar(x.type) or isinstance(x.type, types.Decimal)
    is_linear = has_midpoint and x.type is not dtypes.bool_
    return _quantiles(x, constant(0.5), "linear" if is_linear else "discrete")


def _of_pairs(name: str, value: Term, other: Term, **options: object) -> Term:
    """An aggregate of `value` over the rows in which `other` is not null either."""
    return aggregate(name, value, where=calls.is_not_null(other), **options)


entry("regr_count")(lambda y, x: _of_pairs("count", y, x))
entry("regr_avgx")(lambda y, x: _of_pairs("mean", x, y))
entry("regr_avgy")(lambda y, x: _of_pairs("mean", y, x))


@entry("regr_slope")
def slope(y: Term, x: Term) -> Term:
    return calls.apply("divide", aggregate("cov", y, x, ddof=0), _of_pairs("var", x, y, ddof=0))


@entry("regr_intercept")
def intercept(y: Term, x: Term) -> Term:
    rise = calls.apply("multiply", slope(y, x), _of_pairs("mean", x, y))
    varies = calls.compare("!=", _of_pairs("var", x, y, ddof=0), constant(0))
    return calls.only_if(calls.apply("subtract", _of_pairs("mean", y, x), rise), varies)
