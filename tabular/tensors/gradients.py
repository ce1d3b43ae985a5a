"""Reverse-mode automatic differentiation: `grad` records the backward pass into the same graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from tabular.errors import SchemaError
from tabular.tensors.creation import filled
from tabular.tensors.derivatives import derivative
from tabular.tensors.elementwise import conj
from tabular.tensors.from_host import as_tensor
from tabular.tensors.fusion import Fused
from tabular.tensors.graph import Reshape, Value, topological_order
from tabular.tensors.layout import as_integers
from tabular.tensors.reductions import sum
from tabular.tensors.tensor import Tensor
from tabular.tensors.tracing import (
    Traced,
    convert,
    current_trace,
    like_sequence,
    map_tensors,
    record,
    tensors_in,
)
from tabular.tensors.views import reshape


def value_and_grad(
    function: Callable[..., Any], /, argnums: int | Sequence[int] = 0, *, fast: bool = False
) -> Fused[..., tuple[Tensor, Any]]:
    """A fused function that gives both the value of `function` and its gradient; see `grad`."""
    chosen = as_integers(argnums, "an argument's position")
    if not callable(function):
        raise SchemaError(f"expected a function, not {type(function).__name__}")

    @wraps(function)
    def both(*arguments: Any, **named: Any) -> tuple[Tensor, Any]:
        given = list(arguments)
        if not all(-len(given) <= position < len(given) for position in chosen):
            raise SchemaError(f"argnums={argnums} is beyond the {len(given)} positional arguments")
        for position in dict.fromkeys(position % len(given) for position in chosen):
            given[position] = _as_parameters(given[position], position)
        loss = _as_loss(function(*given, **named))
        parameters = tuple(given[position] for position in chosen)
        found = _backward(loss, {each.value for each in tensors_in(parameters)})
        gradients = map_tensors(lambda each: _final(found.get(each.value), each), parameters)
        return loss, gradients if isinstance(argnums, Sequence) else gradients[0]

    return Fused(both, fast)


def grad(
    function: Callable[..., Any], /, argnums: int | Sequence[int] = 0, *, fast: bool = False
) -> Fused[..., Any]:
    """A fused function that gives the gradient of `function`, whose result is one real number.

    It is taken with respect to the arguments at `argnums`: tensors, or lists, tuples and dicts of
    them. For a complex one it is the direction of steepest ascent, as in PyTorch.

    >>> import tabular as tb
    >>> tb.grad(lambda x: (x * x).sum())(tb.tensor([1.0, 3.0]))
    tensor([2., 6.], dtype=float64)
    """
    both = value_and_grad(function, argnums)
    return Fused(wraps(function)(lambda *arguments, **named: both(*arguments, **named)[1]), fast)


def _as_parameters(argument: Any, position: int) -> Any:
    """The argument with a value of its own for each tensor, in case one is passed twice."""
    if isinstance(argument, dict):
        return {key: _as_parameters(item, position) for key, item in argument.items()}
    if isinstance(argument, list | tuple):
        return like_sequence(argument, [_as_parameters(item, position) for item in argument])
    x = as_tensor(argument)
    if not _is_inexact(x):
        raise SchemaError(
            f"a gradient needs floats, but argument {position} holds {x.dtype}; convert it first"
        )
    return Traced(record(Reshape(), [x], x.dtype, x.shape).value, is_aliased=True)


def _as_loss(result: Any) -> Tensor:
    if not isinstance(result, Tensor):
        raise SchemaError(f"the function must return a tensor, not {type(result).__name__}")
    if result.shape != () or not result.dtype.is_float:
        raise SchemaError(
            f"the function must return a float of shape (), not {result.dtype} of shape "
            f"{result.shape}; end it with .sum() or .mean()"
        )
    return result


def _is_inexact(x: Tensor | Value) -> bool:
    return x.dtype.is_float or x.dtype.is_complex


def _backward(loss: Tensor, parameters: set[Value]) -> dict[Value, Tensor]:
    end = current_trace().value_of(loss)
    values = topological_order([end], parameters.__contains__)
    varying = set(parameters)
    for value in values:
        if _is_inexact(value) and not varying.isdisjoint(value.inputs):
            varying.add(value)
    found = {end: filled((), 1, end.dtype)}
    for value in reversed(values):
        if value in parameters or value not in varying or value not in found:
            continue
        parts = derivative(value.primitive, found[value], *map(Traced, (value, *value.inputs)))
        for source, part in zip(value.inputs, parts, strict=True):
            if part is not None and source in varying:
                part = _unbroadcast(part, source)
                found[source] = (
                    convert(found[source] + part, source.dtype) if source in found else part
                )
    return found


def _unbroadcast(part: Tensor, source: Value) -> Tensor:
    """A gradient summed over the axes along which its input was broadcast, in that dtype."""
    padded = (1,) * (part.ndim - len(source.shape)) + source.shape
    if stretched := [axis for axis, size in enumerate(padded) if size != part.shape[axis]]:
        part = sum(part, stretched, keepdims=True)
    part = convert(part, source.dtype)
    return part if part.shape == source.shape else reshape(part, source.shape)


def _final(gradient: Tensor | None, parameter: Tensor) -> Tensor:
    if gradient is None:
        return filled(parameter.shape, 0, parameter.dtype)
    return conj(gradient) if parameter.dtype.is_complex else gradient
