"""Builds aggregate terms: binds a declared aggregate, or expands a formula of declared ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tabular.column import types
from tabular.dtypes import DType, float64
from tabular.functions.aggregate.definition import AGGREGATES
from tabular.functions.scalar.fused import can_carry
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Reduce, Term, as_options


def aggregate(name: str, *arguments: Term, where: Term | None = None, **options: Any) -> Term:
    """An aggregate of the rows for which `where` holds."""
    where = where and calls.as_test(where)
    if name in FORMULAS and (expanded := FORMULAS[name](*arguments, where, **options)):
        return expanded
    declared = AGGREGATES[name](**options)
    arguments = tuple(
        x if (kind := declared.argument_type(x.type)) == x.type else calls.cast(x, kind)
        for x in arguments
    )
    result = declared.bind(*(argument.type for argument in arguments))
    if where is not None and any(x.can_fail for x in arguments):
        arguments = tuple(calls.choose(where, x, constant(None)) for x in arguments)
    if name == "count" and arguments[0].can_fail and can_carry(arguments[0].type):
        where = calls.is_not_null(arguments[0])  # or the fused loop would never compute the value
    return Reduce(result, name, arguments, as_options(options), where)


def as_combinable(term: Term) -> Term | None:
    """An aggregate as a formula of some that `combine_parts` takes, if there is one."""
    if type(term) is not Reduce:
        return None
    if term.function == "mean" and isinstance(kind := term.arguments[0].type, DType):
        is_wide = kind.is_integer and kind.itemsize == 8  # its sum could overflow
        x = calls.cast(term.arguments[0], types.Decimal(20, 0)) if is_wide else term.arguments[0]
        total, count = (aggregate(part, x, where=term.where) for part in ("sum", "count"))
        return calls.apply("divide", calls.cast(total, term.type), count)
    return term if term.declaration.combiner(*term.argument_types) else None


def combine_parts(reduce: Reduce, part: Term) -> Reduce:
    """The aggregate that makes the result of `reduce` from those for some parts of the rows."""
    return Reduce(reduce.type, reduce.declaration.combiner(*reduce.argument_types) or "", (part,))


def _join(text: Term, where: Term | None, separator: str) -> Term:
    text = calls.cast(text, types.string) if text.type is types.null else text
    present = calls.all_of([calls.is_not_null(text), *([where] if where else [])])
    texts, count = aggregate("list", text, where=present), aggregate("len", where=present)
    joined = calls.function("list.join", texts, separator=separator)
    return calls.only_if(joined, calls.compare(">", count, constant(0)))


def _mean_of_decimals(x: Term, where: Term | None) -> Term | None:
    if not isinstance(x.type, types.Decimal):
        return None
    return calls.apply("divide", *(aggregate(part, x, where=where) for part in ("sum", "count")))


def _variance_of_cells(cells: Term, where: Term | None, ddof: int = 1) -> Term | None:
    if not isinstance(cells.type, types.TensorType):
        return None
    distance = calls.apply(
        "abs", calls.apply("subtract", cells, aggregate("mean", cells, where=where))
    )
    freedom = calls.apply("subtract", aggregate("count", cells, where=where), constant(ddof))
    freedom = calls.only_if(freedom, calls.compare(">", freedom, constant(0)))
    return calls.apply(
        "divide", aggregate("sum", calls.apply("square", distance), where=where), freedom
    )


def _skipping_nan(x: Term, where: Term | None, statistic: str, **options: Any) -> Term:
    """An aggregate of the values that are not NaN; in cells, element by element."""
    element = x.type.dtype if isinstance(x.type, types.TensorType) else x.type
    if not (isinstance(element, DType) and (element.is_float or element.is_complex)):
        return aggregate(statistic, x, where=where, **options)
    present = calls.apply("logical_not", calls.apply("isnan", x))
    if x.type is element:
        return aggregate(statistic, x, where=_both(where, present), **options)
    if statistic not in ("var", "std"):
        return aggregate("tensor.skip_nan", x, where=where, statistic=statistic)
    distance = calls.apply("subtract", x, _skipping_nan(x, where, "mean"))
    count = aggregate("sum", present, where=where)
    freedom = calls.apply("subtract", count, constant(float(options["ddof"])))
    is_free = calls.compare_elements(">", freedom, constant(0))
    squares = _skipping_nan(calls.apply("square", distance), where, "sum")
    variance = calls.apply("divide", squares, calls.choose(is_free, freedom, constant(math.nan)))
    return variance if statistic == "var" else calls.apply("sqrt", variance)


def _weighted(x: Term, weights: Term, where: Term | None, statistic: str, skip_nan: bool) -> Term:
    """The sum or the mean. A value that is left out takes its weight with it."""
    if not isinstance(weights.type, types.TensorType):
        weights = calls.cast(weights, float64)
    product = calls.apply("multiply", x, weights)
    where = _both(where, calls.is_not_null(product))

    def total(term: Term) -> Term:
        return (
            _skipping_nan(term, where, "sum") if skip_nan else aggregate("sum", term, where=where)
        )

    if statistic == "sum":
        return total(product)
    if skip_nan:
        weights = calls.choose(calls.apply("isnan", product), constant(math.nan), weights)
    return calls.apply("divide", total(product), total(weights))


def _both(where: Term | None, condition: Term) -> Term:
    return condition if where is None else calls.all_of([where, condition])


#: Aggregates that are formulas of others, and so need no declaration. Each takes its arguments,
#: `where` and its options. None leaves a type to the declaration of the same name.
FORMULAS: dict[str, Callable[..., Term | None]] = {
    "any": lambda x, where: aggregate("max", calls.as_condition(x), where=where),
    "all": lambda x, where: aggregate("min", calls.as_condition(x), where=where),
    "median": lambda x, where: aggregate(
        "quantile", x, where=where, quantile=0.5, interpolation="linear"
    ),
    "std": lambda x, where, ddof=1: calls.apply(
        "sqrt", aggregate("var", x, where=where, ddof=ddof)
    ),
    "join": _join,
    "mean": _mean_of_decimals,
    "var": _variance_of_cells,
    "skip_nan": _skipping_nan,
    "weighted": _weighted,
}
