"""The aggregates of SQL that rewrite their arguments, or are formulas of declared ones."""

from __future__ import annotations

import datetime as dt
from functools import partial
from math import copysign, inf
from typing import Any

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_integer
from tabular.functions.supertype import common_type
from tabular.plan import calls
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.literals import constant
from tabular.plan.terms import Term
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
entry("bit_and")(lambda x: aggregate("stats.bit_and", x))
entry("bit_or")(lambda x: aggregate("stats.bit_or", x))
entry("bit_xor")(lambda x: aggregate("stats.bit_xor", x))
entry("entropy")(lambda x: aggregate("stats.entropy", x))
entry("mad")(lambda x: aggregate("stats.mad", x))
entry("fsum", "kahan_sum", "sumkahan")(lambda x: aggregate("stats.fsum", x))
entry("favg")(lambda x: calls.apply("divide", aggregate("stats.fsum", x), aggregate("count", x)))
entry("sem")(
    lambda x: calls.apply(
        "sqrt", calls.apply("divide", aggregate("var", x, ddof=0), aggregate("count", x))
    )
)


@entry("weighted_avg", "wavg")
def weighted_mean(x: Term, weight: Term) -> Term:
    product = calls.apply("multiply", *(convert(each, dtypes.float64) for each in (x, weight)))
    return calls.apply("divide", aggregate("sum", product), _of_pairs("sum", weight, x))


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


def _first_items(items: Term, count: Term) -> Term:
    """The start of a list, or null if it is empty."""
    if (k := constant_of(count, int, "the number of values")) < 1:
        raise SchemaError(f"the number of values must be at least 1, not {k}")
    head = calls.function("list.head", items, constant(k))
    return _unless_none(head, calls.function("list.len", items))


def _ranked(
    descending: bool, keeps_nulls: bool, x: Term, by: Term, count: Term | None = None
) -> Term:
    """The value where `by` is least or greatest, or a list of so many."""
    if count is None and not keeps_nulls:
        return aggregate("max_by" if descending else "min_by", x, by, where=calls.is_not_null(x))
    where = None if keeps_nulls else calls.all_of(map(calls.is_not_null, (x, by)))
    ordered = aggregate("seq.sort", x, by, where=where, directions=((descending, True),))
    return _first_items(ordered, count) if count else SCALARS["list_first"].build(ordered)


entry("arg_min", "argmin", "min_by")(partial(_ranked, False, False))
entry("arg_max", "argmax", "max_by")(partial(_ranked, True, False))
entry("arg_min_nulls_last")(partial(_ranked, False, True))
entry("arg_max_nulls_last")(partial(_ranked, True, True))


@entry("approx_top_k")
def commonest(x: Term, count: Term) -> Term:
    """Exact, with ties in the order in which they come."""
    from tabular.plan.lambdas import map_items

    counted = aggregate("seq.value_counts", x, where=calls.is_not_null(x), sort=True)
    value_of = partial(calls.function, "struct.field", field="value")
    return map_items(value_of, _first_items(counted, count))


def _histogram(exact: bool, x: Term, bins: Term | None = None) -> Term:
    if bins is None:
        return aggregate("stats.histogram", x)
    if not isinstance(bins.type, types.List) or None in constant_of(bins, list, "the bins"):
        raise SchemaError("the bins must be a list with no null")
    kind = common_type(x.type, bins.type.item)
    if isinstance(kind, types.Decimal):
        kind = dtypes.float64
    elif is_integer(kind) and is_integer(x.type):
        narrow = evaluated(convert(bins, types.List(x.type), strict=False)).value
        kind = kind if None in narrow else x.type
    bounds = tuple(sorted(set(evaluated(convert(bins, types.List(kind))).value)))
    options = {"bounds": bounds, "rest": _last_bound(kind), "exact": exact}
    if options["rest"] in bounds and (exact or kind is types.string):
        raise SchemaError(f"{options['rest']!r} is the key of values in no bin, and cannot be one")
    return aggregate("stats.binned_histogram", convert(x, kind), **options)


def _last_bound(kind: DataType) -> Any:
    """The key of the values that are past every bin."""
    if isinstance(kind, DType) and (kind.is_integer or kind.is_float):
        return inf if kind.is_float else 2 ** (8 * kind.itemsize - kind.is_signed) - 1
    known = {types.string: "", types.date: dt.date.max, types.Timestamp(): dt.datetime.max}
    if kind not in known:
        raise SchemaError(f"the bins of a histogram cannot be of type {kind}")
    return known[kind]


entry("histogram")(partial(_histogram, False))
entry("histogram_exact")(lambda x, values: _histogram(True, x, values))


def _unless_none(result: Term, count: Term) -> Term:
    return calls.only_if(result, calls.compare(">", count, constant(0)))


@entry("list", "array_agg")
def collected(x: Term) -> Term:
    return _unless_none(aggregate("list", x), aggregate("count", calls.is_null(x)))


@entry("string_agg", "group_concat", "listagg")
def joined(x: Term, separator: Term | None = None) -> Term:
    if separator is not None and evaluated(separator, "the separator").value is None:
        return aggregate("first", constant(None, types.string))
    between = "," if separator is None else constant_of(separator, str, "the separator")
    return aggregate("join", as_text(x), separator=between)


def _quantiles(x: Term, shares: Term, interpolation: str) -> Term:
    """A negative share, and a negative zero, count from the greatest value."""

    def one(share: Term) -> Term:
        quantile = constant_of(share, float, "a quantile")
        if not (-1 <= quantile <= 0 and copysign(1, quantile) < 0):
            return aggregate("quantile", x, quantile=quantile, interpolation=interpolation)
        if interpolation != "discrete":
            return aggregate("quantile", x, quantile=1 + quantile, interpolation=interpolation)
        falling = aggregate(
            "seq.sort", x, x, where=calls.is_not_null(x), directions=((True, True),)
        )
        rank = calls.apply(
            "ceil", calls.apply("multiply", aggregate("count", x), constant(-quantile))
        )
        place = calls.extreme(">", [convert(rank, dtypes.int64), constant(1)])
        return SCALARS["list_extract"].build(falling, place)

    if not isinstance(shares.type, types.List):
        return one(shares)
    each = [constant(share) for share in evaluated(shares, "a quantile").value or ()]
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


@entry("reservoir_quantile")
def sampled_quantile(x: Term, share: Term, sample_size: Term | None = None) -> Term:
    """Exact selection stands in for sampling."""
    exact = _quantiles(x, share, "lower")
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


def _sum_of_products(moment: Term, y: Term, x: Term) -> Term:
    return calls.apply("multiply", moment, _of_pairs("count", y, x))


entry("regr_sxx")(lambda y, x: _sum_of_products(_of_pairs("var", x, y, ddof=0), y, x))
entry("regr_syy")(lambda y, x: _sum_of_products(_of_pairs("var", y, x, ddof=0), y, x))
entry("regr_sxy")(lambda y, x: _sum_of_products(aggregate("cov", y, x, ddof=0), y, x))


def _varies(x: Term, other: Term) -> Term:
    return calls.compare("!=", _of_pairs("var", x, other, ddof=0), constant(0))


@entry("regr_r2")
def determination(y: Term, x: Term) -> Term:
    squared = calls.apply("square", aggregate("corr", y, x))
    return calls.only_if(calls.choose(_varies(y, x), squared, constant(1.0)), _varies(x, y))


@entry("regr_slope")
def slope(y: Term, x: Term) -> Term:
    return calls.apply("divide", aggregate("cov", y, x, ddof=0), _of_pairs("var", x, y, ddof=0))


@entry("regr_intercept")
def intercept(y: Term, x: Term) -> Term:
    rise = calls.apply("multiply", slope(y, x), _of_pairs("mean", x, y))
    return calls.only_if(calls.apply("subtract", _of_pairs("mean", y, x), rise), _varies(x, y))
