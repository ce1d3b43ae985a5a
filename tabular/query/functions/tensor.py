"""Functions of the tensor in each row: every method of `Expr.tensor`, as `tensor_<method>`."""

from __future__ import annotations

import decimal
from collections.abc import Callable
from inspect import signature
from typing import Any

from tabular.column import Schema, types
from tabular.errors import SchemaError
from tabular.plan import calls
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.expr.base import Named
from tabular.plan.expr.expression import Expr
from tabular.plan.expr.namespaces.tensor_namespace import TensorNamespace
from tabular.plan.terms import Term
from tabular.query.functions.arguments import constant_of, evaluated, is_constant
from tabular.query.functions.registry import AGGREGATES, SCALARS, scalar

SCALARS.deferred += (f"{__package__}.images",)

#: The methods whose names mean nothing else in SQL, and so need no prefix.
_UNPREFIXED = ("softmax", "log_softmax", "logsumexp", "norm", "dot", "cosine", "reshape")
_UNPREFIXED_SIGNALS = ("fft", "ifft", "rfft", "irfft", "convolve", "correlate", "lfilter")


def _as_expr(term: Term) -> Expr:
    return Expr(lambda schema: [Named("", term)], "")


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return float(value) if isinstance(value, decimal.Decimal) else value


def _argument(name: str, term: Term) -> Any:
    if name in ("other", "weights") and not (
        is_constant(term) and isinstance(term.type, types.List)
    ):
        return _as_expr(term)
    if name in ("crop", "offset", "length", "n") and not is_constant(term):
        return _as_expr(term)
    return _plain(evaluated(term, name).value)


def entry_of(
    method: Callable[..., Expr], namespace: type = TensorNamespace, first: str = "tensor"
) -> Callable[..., Term]:
    """The SQL form of a namespace's method, whose first argument has the name `first`."""
    form = signature(method)
    receiver, *parameters = form.parameters.values()

    def build(cells: Term, *terms: Term, **named: Term) -> Term:
        names = [*(each.name for each in parameters), *["shape"] * len(terms)]
        values = map(_argument, names, terms)
        settings = {name: _argument(name, term) for name, term in named.items()}
        return method(namespace(_as_expr(cells)), *values, **settings)._bind(Schema())[0].term

    tensor = receiver.replace(name=first, kind=receiver.POSITIONAL_ONLY)
    vars(build)["__signature__"] = form.replace(parameters=[tensor, *parameters])
    return build


for _name, _method in vars(TensorNamespace).items():
    if not _name.startswith("_"):
        _short = [_name] if _name in (*_UNPREFIXED, *_UNPREFIXED_SIGNALS) else []
        scalar(f"tensor_{_name}", *_short)(entry_of(_method))


def _of_arrays(measure: str) -> Callable[..., Term]:
    """A measure of two vectors, the first of which is a tensor or a list."""
    return lambda x, y: (
        SCALARS[measure].build(x, y)
        if isinstance(x.type, types.TensorType)
        else calls.function("list.distance", x, y, measure=measure)
    )


scalar("array_cosine_similarity")(_of_arrays("cosine"))
scalar("array_inner_product", "array_dot_product")(_of_arrays("dot"))
scalar("matmul", "tensor_matmul")(lambda x, y: calls.function("tensor.matmul", x, y))


def _skipping_nan(statistic: str, x: Term, weights: Term | None = None) -> Term:
    if weights is None:
        return aggregate("skip_nan", x, statistic=statistic)
    return aggregate("weighted", x, weights, statistic=statistic, skip_nan=True)


AGGREGATES.register("nansum")(lambda x, weights=None: _skipping_nan("sum", x, weights))
AGGREGATES.register("nanmean")(lambda x, weights=None: _skipping_nan("mean", x, weights))
AGGREGATES.register("nanmin")(lambda x: _skipping_nan("min", x))
AGGREGATES.register("nanmax")(lambda x: _skipping_nan("max", x))


def _from_zero(position: Term) -> int:
    index = constant_of(position, int, "an index of a tensor")
    if index == 0:
        raise SchemaError("an index in brackets counts from 1")
    return index - (index > 0)


def element(cells: Term, index: Term) -> Term:
    """`cells[index]`, counted as in a list."""
    return calls.function("tensor.index", cells, key=(_from_zero(index),))


def part(cells: Term, first: Term, last: Term, step: Term | None = None) -> Term:
    """`cells[first:last]`, counted as in a list."""
    stride = 1 if step is None else constant_of(step, int, "a step")
    if stride < 1:
        raise SchemaError("the step in a slice of a tensor must be positive")
    bounds = _from_zero(first), _from_zero(last) + 1 or None, stride
    return calls.function("tensor.index", cells, key=(bounds,))
