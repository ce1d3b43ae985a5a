"""Aggregates that skip NaN or take weights, as formulas, for numbers and for tensor cells."""

from __future__ import annotations

import math
from typing import Any

from tabular import dtypes
from tabular.column import types
from tabular.plan import calls
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.literals import constant
from tabular.plan.terms import Term


def skipping_nan(x: Term, where: Term | None, statistic: str, **options: Any) -> Term:
    """An aggregate of the values that are not NaN; in cells, element by element."""
    element = x.type.dtype if isinstance(x.type, types.TensorType) else x.type
    if not (isinstance(element, dtypes.DType) and (element.is_float or element.is_complex)):
        return aggregate(statistic, x, where=where, **options)
    present = calls.apply("logical_not", calls.apply("isnan", x))
    if x.type is element:
        return aggregate(statistic, x, where=_both(where, present), **options)
    if statistic not in ("var", "std"):
        return aggregate("tensor.skip_nan", x, where=where, statistic=statistic)
    distance = calls.apply("subtract", x, skipping_nan(x, where, "mean"))
    count = aggregate("sum", present, where=where)
    freedom = calls.apply("subtract", count, constant(float(options["ddof"])))
    is_free = calls.compare_elements(">", freedom, constant(0))
    squares = skipping_nan(calls.apply("square", distance), where, "sum")
    variance = calls.apply("divide", squares, calls.choose(is_free, freedom, constant(math.nan)))
    return variance if statistic == "var" else calls.apply("sqrt", variance)


def weighted(x: Term, weights: Term, where: Term | None, statistic: str, skip_nan: bool) -> Term:
    """The sum or the mean. A value that is left out takes its weight with it."""
    if not isinstance(weights.type, types.TensorType):
        weights = calls.cast(weights, dtypes.float64)
    product = calls.apply("multiply", x, weights)
    where = _both(where, calls.is_not_null(product))

    def total(term: Term) -> Term:
        return skipping_nan(term, where, "sum") if skip_nan else aggregate("sum", term, where=where)

    if statistic == "sum":
        return total(product)
    if skip_nan:
        weights = calls.choose(calls.apply("isnan", product), constant(math.nan), weights)
    return calls.apply("divide", total(product), total(weights))


def _both(where: Term | None, condition: Term) -> Term:
    return condition if where is None else calls.all_of([where, condition])
