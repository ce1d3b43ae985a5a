"""The elementwise functions of tensors: each op of `tabular.ops`, with broadcasting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, cast

import numpy as np

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.ops.catalog import OPS
from tabular.ops.definition import Op, inexact
from tabular.ops.graph import Node, integer_range, literal
from tabular.tensors.from_host import as_tensor
from tabular.tensors.graph import Check, Reduce
from tabular.tensors.layout import broadcast_shapes
from tabular.tensors.routines import NextAfter
from tabular.tensors.tensor import Tensor, TensorLike, adopt
from tabular.tensors.trace_cache import TraceCache
from tabular.tensors.tracing import convert, current_trace, record, record_nodes

_OPERANDS = (Tensor, int, float, complex, np.generic)


def as_operand(value: Any) -> Any:
    """A tensor; but a number stays one, so that it adapts to the dtype that it meets."""
    return value if isinstance(value, _OPERANDS) else as_tensor(value)


def apply(op: Op, *operands: TensorLike) -> Tensor:
    """An op on tensors and numbers."""
    result: Tensor = _apply(op, *map(as_operand, operands))
    return result


@TraceCache
def _apply(op: Op, *operands: Any) -> Tensor:
    def build(*given: Any) -> list[Node]:
        values = given[1:] if op is OPS["where"] else given
        if not any(isinstance(value, Node) for value in values):  # there is no dtype to adapt to
            given = (*given[:-1], literal(given[-1]))
        return [op(*given)]

    (result,) = record_nodes(build, *operands)
    assert result is not None
    exponent = operands[-1]
    if op is OPS["pow"] and result.dtype.is_signed and isinstance(exponent, Tensor):
        require(exponent >= 0, "an integer cannot be raised to a negative power; cast to a float")
    return result


def require(condition: Tensor, message: str) -> None:
    """Make the traced function raise `ComputeError` unless the condition holds everywhere."""
    if condition.size:
        every = Reduce(OPS["minimum"], tuple(range(condition.ndim)))
        holds = record(every, [condition], dtypes.bool_, (1,) * condition.ndim)
        current_trace().checks.append(record(Check(message), [holds], dtypes.bool_, ()).value)


class UnaryFunction(Protocol):
    def __call__(self, x: TensorLike, /) -> Tensor: ...


class BinaryFunction(Protocol):
    def __call__(self, x: TensorLike, y: TensorLike, /) -> Tensor: ...


def _named(function: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = OPS[name].summary
    return function


def _unary(name: str) -> UnaryFunction:
    op = OPS[name]
    return cast(UnaryFunction, _named(lambda x, /: _apply(op, as_operand(x)), name))


def _binary(name: str) -> BinaryFunction:
    op = OPS[name]
    return cast(
        BinaryFunction, _named(lambda x, y, /: _apply(op, as_operand(x), as_operand(y)), name)
    )


def where(condition: TensorLike, x: TensorLike, y: TensorLike, /) -> Tensor:
    """`x` where the condition holds, else `y`."""
    return apply(OPS["where"], as_tensor(condition), x, y)


def clip(x: TensorLike, /, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """`x` brought within the bounds, either of which may be left out. NaN stays NaN."""
    x = as_tensor(x)
    if x.dtype.is_integer:  # a bound that no element can reach need not fit the dtype
        least, greatest = integer_range(x.dtype)
        min = None if isinstance(min, int) and min < least else min
        max = None if isinstance(max, int) and max > greatest else max
    if min is None and max is None:
        return x.copy()
    return apply(OPS["clip"], x, _or_end(min, x, 0), _or_end(max, x, 1))


def _or_end(bound: TensorLike | None, x: Tensor, end: int) -> TensorLike:
    if bound is not None:
        return bound
    if x.dtype.is_bool:
        return bool(end)
    return integer_range(x.dtype)[end] if x.dtype.is_integer else (-np.inf, np.inf)[end]


def round(x: TensorLike, /, decimals: int = 0) -> Tensor:
    """The nearest whole number, or multiple of `10 ** -decimals`. Halves go to the even one."""
    x = as_tensor(x)
    if not isinstance(decimals, int) or not 0 <= decimals <= 22:
        raise SchemaError(f"decimals must be a whole number from 0 to 22, not {decimals!r}")
    if decimals == 0 or x.dtype.is_integer or x.dtype.is_bool:
        return apply(OPS["round"], x)
    result: Tensor = _round_to(x, 10.0**decimals)
    return result


@TraceCache
def _round_to(x: Tensor, scale: float) -> Tensor:
    if x.dtype.is_complex:
        return add(_round_to(real(x), scale), 1j * _round_to(imag(x), scale))
    scaled = convert(x, dtypes.float64) * scale
    return where(abs(scaled) < 2.0**52, convert(round(scaled) / scale, x.dtype), x)


def isclose(x: TensorLike, y: TensorLike, /, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    """Whether `abs(x - y) <= atol + rtol * abs(y)`. NaN is close to nothing."""
    result: Tensor = _isclose(as_tensor(x), as_tensor(y), rtol, atol)
    return result


@TraceCache
def _isclose(x: Tensor, y: Tensor, rtol: float, atol: float) -> Tensor:
    return (x == y) | isfinite(y) & (abs(x * 1.0 - y) <= atol + rtol * abs(y * 1.0))


def nextafter(x: TensorLike, y: TensorLike, /) -> Tensor:
    """The float next to `x` in the direction of `y`.

    >>> import tabular as tb
    >>> tb.nextafter(tb.tensor(1, tb.bfloat16), 2).item()
    1.0078125
    """
    result: Tensor = _nextafter(as_operand(x), as_operand(y))
    return result


@TraceCache
def _nextafter(*operands: Any) -> Tensor:
    given = {x.dtype for x in operands if isinstance(x, Tensor)}
    given |= {dtypes.as_dtype(x.dtype) for x in operands if isinstance(x, np.generic)}
    dtype = next(iter(given), dtypes.float64)
    if len(given) > 1 or not dtype.is_float:
        dtype = inexact(*given)[1]
    if dtype.is_complex or any(isinstance(x, complex) for x in operands):
        raise SchemaError("nextafter does not apply to complex numbers")
    pair = [
        convert(x, dtype) if isinstance(x, Tensor) else adopt(np.array(x, dtype.numpy))
        for x in operands
    ]
    pair = [x.to(current_trace().device or x.device) for x in pair]
    return record(NextAfter(), pair, dtype, broadcast_shapes(*(x.shape for x in pair)))


abs = _unary("abs")
acos = _unary("acos")
acosh = _unary("acosh")
angle = _unary("angle")
asin = _unary("asin")
asinh = _unary("asinh")
atan = _unary("atan")
atanh = _unary("atanh")
bitwise_invert = _unary("bitwise_invert")
cbrt = _unary("cbrt")
ceil = _unary("ceil")
conj = _unary("conj")
cos = _unary("cos")
cosh = _unary("cosh")
erf = _unary("erf")
exp = _unary("exp")
exp2 = _unary("exp2")
expm1 = _unary("expm1")
floor = _unary("floor")
imag = _unary("imag")
isfinite = _unary("isfinite")
isinf = _unary("isinf")
isnan = _unary("isnan")
log = _unary("log")
log1p = _unary("log1p")
log2 = _unary("log2")
log10 = _unary("log10")
logical_not = _unary("logical_not")
negative = _unary("negative")
positive = _unary("positive")
real = _unary("real")
reciprocal = _unary("reciprocal")
sigmoid = _unary("sigmoid")
sign = _unary("sign")
signbit = _unary("signbit")
sin = _unary("sin")
sinh = _unary("sinh")
sqrt = _unary("sqrt")
square = _unary("square")
tan = _unary("tan")
tanh = _unary("tanh")
trunc = _unary("trunc")

add = _binary("add")
atan2 = _binary("atan2")
bitwise_and = _binary("bitwise_and")
bitwise_left_shift = _binary("bitwise_left_shift")
bitwise_or = _binary("bitwise_or")
bitwise_right_shift = _binary("bitwise_right_shift")
bitwise_xor = _binary("bitwise_xor")
copysign = _binary("copysign")
divide = _binary("divide")
equal = _binary("equal")
floor_divide = _binary("floor_divide")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
hypot = _binary("hypot")
less = _binary("less")
less_equal = _binary("less_equal")
logaddexp = _binary("logaddexp")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")
maximum = _binary("maximum")
minimum = _binary("minimum")
multiply = _binary("multiply")
not_equal = _binary("not_equal")
pow = _binary("pow")
remainder = _binary("remainder")
subtract = _binary("subtract")
