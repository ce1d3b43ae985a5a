"""Builds aggregate terms, checking their types.

Aggregates skip nulls, and give null for a group with no values. The exceptions are the counts,
which give 0, and `first`, `last`, `item` and `list`, which take rows as they come.
"""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError, suggestion
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Reduce, Term, as_options

INTERPOLATIONS = ("nearest", "linear", "lower", "higher", "midpoint")
_IN_FLOATS = ("var", "cov", "corr", "product", "quantile")


def aggregate(name: str, *arguments: Term, where: Term | None = None, **options: Any) -> Term:
    """An aggregate of the rows for which `where` holds. It may be a formula of simpler ones.

    | name | arguments | options |
    |---|---|---|
    | len | | |
    | count, n_unique, sum, product, mean, min, max, any, all, median, mode | x | |
    | first, last, item (the only row, or an error), list | x | |
    | var, std | x | ddof |
    | cov, corr | x, y | ddof for cov |
    | min_by, max_by | x, by | |
    | quantile | x | quantile, interpolation (one of `INTERPOLATIONS`, or SQL's "discrete") |
    | top_k | x | k, descending |
    | join | text | separator |
    """
    where = where and calls.as_test(where)
    if name not in ("count", "n_unique", *_KEEPING_TYPE, "list"):
        empty = {"any": dtypes.bool_, "all": dtypes.bool_, "join": types.string}.get(
            name, dtypes.int64
        )
        arguments = tuple(calls.cast(x, empty) if x.type is types.null else x for x in arguments)
    kind = arguments[0].type if arguments else types.null
    if name in ("any", "all"):
        return aggregate(
            "max" if name == "any" else "min", calls.as_condition(arguments[0]), where=where
        )
    if name == "median":
        return aggregate("quantile", *arguments, where=where, quantile=0.5, interpolation="linear")
    if name == "join":
        present = calls.all_of([calls.is_not_null(arguments[0]), *([where] if where else [])])
        joined = calls.function(
            "list.join", aggregate("list", *arguments, where=present), **options
        )
        return calls.only_if(
            joined, calls.compare(">", aggregate("len", where=present), constant(0))
        )
    if name == "std":
        return calls.apply("sqrt", aggregate("var", *arguments, where=where, **options))
    if name == "mean" and kind is types.date:
        return aggregate(name, calls.cast(arguments[0], types.Timestamp()), where=where)
    if name == "var" and isinstance(kind, types.TensorType):
        return _variance_of_cells(arguments[0], where, **options)
    if name == "mean" and isinstance(kind, types.Decimal):
        total, count = (aggregate(part, *arguments, where=where) for part in ("sum", "count"))
        return calls.apply("divide", total, count)
    if name in _IN_FLOATS and options.get("interpolation") != "discrete":
        arguments = tuple(_decimal_as_float(argument) for argument in arguments)
    if name not in _RESULT_TYPES:
        raise SchemaError(f"no aggregate {name!r}{suggestion(name, _RESULT_TYPES)}")
    kinds = [argument.type for argument in arguments]
    result = _RESULT_TYPES[name](*kinds, **options)
    if result is None:
        raise SchemaError(f"{name} does not apply to {' and '.join(map(str, kinds))}")
    if calls.can_fail(calls.all_of(map(calls.is_null, arguments))) and where is not None:
        arguments = tuple(calls.choose(where, x, constant(None)) for x in arguments)
    return Reduce(result, name, arguments, as_options(options), where)


def _variance_of_cells(cells: Term, where: Term | None, ddof: int = 1) -> Term:
    distance = calls.apply(
        "abs", calls.apply("subtract", cells, aggregate("mean", cells, where=where))
    )
    freedom = calls.apply("subtract", aggregate("count", cells, where=where), constant(ddof))
    freedom = calls.only_if(freedom, calls.compare(">", freedom, constant(0)))
    return calls.apply(
        "divide", aggregate("sum", calls.apply("square", distance), where=where), freedom
    )


def _decimal_as_float(term: Term) -> Term:
    return calls.cast(term, dtypes.float64) if isinstance(term.type, types.Decimal) else term


def _is_real(kind: DataType) -> bool:
    return isinstance(kind, DType) and not kind.is_complex


def _of_cells(
    rule: Callable[[DataType], DataType | None], kind: types.TensorType
) -> DataType | None:
    dtype = rule(kind.dtype)
    return types.TensorType(dtype, kind.shape) if isinstance(dtype, DType) else None


def _sum(kind: DataType) -> DataType | None:
    match kind:
        case DType(kind="bool" | "signed"):
            return dtypes.int64
        case DType():
            return dtypes.uint64 if kind.is_unsigned else dtypes.promote(kind, dtypes.float64)
        case types.Decimal() if kind.precision <= types.DECIMAL_DIGITS:
            return types.Decimal(types.DECIMAL_DIGITS, kind.scale)
        case types.TensorType():
            return _of_cells(_sum, kind)
    return kind if isinstance(kind, types.Duration) else None


def _mean(kind: DataType) -> DataType | None:
    if isinstance(kind, types.TensorType):
        return _of_cells(_mean, kind)
    if isinstance(kind, DType):
        return dtypes.promote(kind, dtypes.float64)
    return kind if types.is_temporal(kind) else None


def _ordered(kind: DataType) -> DataType | None:
    element = kind.dtype if isinstance(kind, types.TensorType) else kind
    return None if isinstance(element, DType) and element.is_complex else kind


def _statistic(*kinds: DataType, ddof: int = 1) -> DataType | None:
    if not isinstance(ddof, int) or ddof < 0:
        raise SchemaError(f"ddof must be a whole number from 0 up, not {ddof!r}")
    return dtypes.float64 if all(map(_is_real, kinds)) else None


def _quantile(kind: DataType, quantile: float, interpolation: str) -> DataType | None:
    if not (isinstance(quantile, Real) and 0 <= float(quantile) <= 1):
        raise SchemaError(f"a quantile is between 0 and 1, not {quantile!r}")
    if interpolation == "discrete":
        return _ordered(kind)
    if interpolation not in INTERPOLATIONS:
        hint = suggestion(interpolation, INTERPOLATIONS)
        raise SchemaError(f"no interpolation {interpolation!r}{hint}")
    if types.is_temporal(kind):
        return types.Timestamp() if kind is types.date else kind
    return dtypes.float64 if _is_real(kind) else None


def _top_k(kind: DataType, k: int, descending: bool) -> DataType | None:
    if not isinstance(k, int) or k < 0:
        raise SchemaError(f"k must be a whole number from 0 up, not {k!r}")
    return _ordered(kind) and types.List(kind)


_KEEPING_TYPE = ("first", "last", "item", "mode")
_RESULT_TYPES: dict[str, Callable[..., DataType | None]] = {
    **dict.fromkeys(("len", "count", "n_unique"), lambda *kinds: dtypes.int64),
    **dict.fromkeys(_KEEPING_TYPE, lambda kind: kind),
    **dict.fromkeys(("min", "max"), _ordered),
    **dict.fromkeys(("min_by", "max_by"), lambda kind, by: _ordered(by) and kind),
    **dict.fromkeys(("var", "cov", "corr"), _statistic),
    "sum": _sum,
    "mean": _mean,
    "product": _statistic,
    "quantile": _quantile,
    "top_k": _top_k,
    "list": types.List,
}
