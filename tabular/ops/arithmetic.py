"""Arithmetic. Integers wrap, and dividing one by zero gives 0."""

from __future__ import annotations

from math import inf, nan

from tabular.jit import Scalar, f64, kernel
from tabular.jit.language import copysign, floor, fma, select, sqrt, trunc, type_of
from tabular.ops import rounding
from tabular.ops.definition import BOOLS, NUMBERS, REALS, elementwise, inexact, magnitude, same
from tabular.ops.graph import Node


@kernel
def _add_complex(x: Scalar, y: Scalar) -> Scalar:
    return x[0] + y[0], x[1] + y[1]


@elementwise(
    same,
    BOOLS | NUMBERS,
    complex=_add_complex,
    gradient=lambda grad, out, x, y: (grad, grad),
    onnx="Add",
)
def add(x: Scalar, y: Scalar) -> Scalar:
    """`x + y`; of booleans, whether either is true."""
    return x | y if type_of(x).is_bool else x + y


@kernel
def _subtract_complex(x: Scalar, y: Scalar) -> Scalar:
    return x[0] - y[0], x[1] - y[1]


@elementwise(
    same,
    NUMBERS,
    complex=_subtract_complex,
    gradient=lambda grad, out, x, y: (grad, -grad),
    onnx="Sub",
)
def subtract(x: Scalar, y: Scalar) -> Scalar:
    """`x - y`."""
    return x - y


@kernel
def multiply_complex(x: Scalar, y: Scalar) -> Scalar:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


@elementwise(
    same,
    BOOLS | NUMBERS,
    complex=multiply_complex,
    gradient=lambda grad, out, x, y: (grad * y, grad * x),
    onnx="Mul",
)
def multiply(x: Scalar, y: Scalar) -> Scalar:
    """`x * y`; of booleans, whether both are true."""
    return x & y if type_of(x).is_bool else x * y


@kernel
def divide_complex(x: Scalar, y: Scalar) -> Scalar:
    # Dividing through by the divisor's larger part keeps its square from overflowing.
    if abs(y[0]) >= abs(y[1]):
        if y[0] == 0:
            return x[0] / abs(y[0]), x[1] / abs(y[0])
        ratio = y[1] / y[0]
        scale = y[0] + y[1] * ratio
        return (x[0] + x[1] * ratio) / scale, (x[1] - x[0] * ratio) / scale
    ratio = y[0] / y[1]
    scale = y[1] + y[0] * ratio
    return (x[0] * ratio + x[1]) / scale, (x[1] * ratio - x[0]) / scale


@elementwise(
    inexact,
    NUMBERS,
    complex=divide_complex,
    gradient=lambda grad, out, x, y: (grad / y, -grad * out / y),
    onnx="Div",
)
def divide(x: Scalar, y: Scalar) -> Scalar:
    """`x / y`, always as a float."""
    return x / y


@kernel
def _float_remainder(x: Scalar, y: Scalar) -> Scalar:
    """C's exact `fmod`, which a GPU lacks."""
    rest, divisor = abs(f64(x)), abs(f64(y))
    if not (rest < inf and divisor > 0):
        return type_of(x)(nan)
    while rest >= divisor:
        step = divisor
        while rest / step >= 2.0**52:
            step *= 2.0**50
        rest = fma(-trunc(rest / step), step, rest)
        if rest < 0:  # the quotient was rounded up to a whole number
            rest += step
    return copysign(type_of(x)(rest), x)


@elementwise(
    same,
    REALS,
    gradient=lambda grad, out, x, y: (grad, -grad * rounding.trunc(x / y)),
    sql=("mod",),
)
def truncated_remainder(x: Scalar, y: Scalar) -> Scalar:
    """What is left of `x` after truncated division, with the sign of `x`, as in SQL."""
    if type_of(x).is_float:
        return _float_remainder(x, y)
    rest = x % y
    return select((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


@elementwise(same, REALS)
def floor_divide(x: Scalar, y: Scalar) -> Scalar:
    """`x / y` rounded down."""
    if not type_of(x).is_float:
        return x // y
    if y == 0:
        return x / y
    # Going through the exact remainder makes 1 // 0.1 be 9, though 1 / 0.1 rounds to 10.
    rest = _float_remainder(x, y)
    quotient = (x - rest) / y
    if rest != 0 and (rest < 0) != (y < 0):
        quotient -= 1
    if quotient == 0:
        return copysign(quotient, x / y)
    whole = floor(quotient)
    return whole + 1 if quotient - whole > 0.5 else whole


@elementwise(same, REALS, gradient=lambda grad, out, x, y: (grad, -grad * floor_divide(x, y)))
def remainder(x: Scalar, y: Scalar) -> Scalar:
    """What is left of `x` after floor division, with the sign of `y`."""
    if not type_of(x).is_float:
        return x % y
    rest = _float_remainder(x, y)
    if rest == 0:
        return copysign(rest, y)
    return rest + y if (rest < 0) != (y < 0) else rest


@elementwise(same, REALS)
def truncated_divide(x: Scalar, y: Scalar) -> Scalar:
    """`x / y` rounded toward zero, as in SQL."""
    if type_of(x).is_float:
        return trunc(x / y)
    return x // y + ((x % y != 0) & ((x < 0) != (y < 0)))


@kernel
def _negative_complex(x: Scalar) -> Scalar:
    return -x[0], -x[1]


@elementwise(
    same, NUMBERS, complex=_negative_complex, gradient=lambda grad, out, x: (-grad,), onnx="Neg"
)
def negative(x: Scalar) -> Scalar:
    """`-x`."""
    return -x


@kernel
def _conj_complex(x: Scalar) -> Scalar:
    return x[0], -x[1]


def _conj_gradient(grad: Node, out: Node, x: Node) -> tuple[Node]:
    return (conj(grad),)


@elementwise(same, BOOLS | NUMBERS, complex=_conj_complex, gradient=_conj_gradient)
def conj(x: Scalar) -> Scalar:
    """The complex conjugate."""
    return x


@kernel
def modulus(x: Scalar) -> Scalar:
    """The length of a complex number, without overflow on the way."""
    a, b = abs(f64(x[0])), abs(f64(x[1]))
    largest = max(a, b)
    scale = select(largest > 2.0**500, 2.0**-600, select(largest < 2.0**-500, 2.0**600, 1.0))
    length = sqrt(fma(a * scale, a * scale, (b * scale) * (b * scale))) / scale
    return type_of(x[0])(select((a == inf) | (b == inf), inf, length))


@kernel
def _sign_complex(x: Scalar) -> Scalar:
    kind = type_of(x[0])
    if abs(x[0]) == inf and abs(x[1]) != inf:
        return copysign(kind(1), x[0]), kind(0)
    if abs(x[1]) == inf and abs(x[0]) != inf:
        return kind(0), copysign(kind(1), x[1])
    # Scaling keeps the length from overflowing or being subnormal.
    size = abs(x[0]) + abs(x[1])
    scale = select(size > 1e30, kind(0.25), select(size < 1e-30, kind(2.0**60), kind(1)))
    a, b = x[0] * scale, x[1] * scale
    length = modulus((a, b))
    return (kind(0), kind(0)) if length == 0 else (a / length, b / length)


def _sign_gradient(grad: Node, out: Node, x: Node) -> tuple[Node | None]:
    if not x.dtype.is_complex:
        return (None,)
    return ((grad - conj(grad * out * out)) / (2 * absolute(x)),)


@elementwise(
    same, NUMBERS, complex=_sign_complex, gradient=_sign_gradient, sql=("sign",), onnx="Sign"
)
def sign(x: Scalar) -> Scalar:
    """-1, 0 or 1, and NaN for NaN; of a complex number, its direction."""
    return select(x != x, x, type_of(x)(x > 0) - type_of(x)(x < 0))


@elementwise(
    magnitude,
    BOOLS | NUMBERS,
    name="abs",
    complex=modulus,
    gradient=lambda grad, out, x: (grad * conj(sign(x)),),
    sql=("abs",),
    onnx="Abs",
)
def absolute(x: Scalar) -> Scalar:
    """The distance of `x` from zero."""
    return abs(x)
