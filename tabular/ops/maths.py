"""The maths ops: powers, exponentials, logarithms, trigonometry, and parts of complex numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tabular.errors import SchemaError
from tabular.jit import Kernel, Scalar, f64, kernel, language
from tabular.jit.language import select, type_of
from tabular.ops import complex_maths, exponential, logarithm, trigonometry
from tabular.ops.arithmetic import modulus
from tabular.ops.comparison import equal, maximum, minimum
from tabular.ops.definition import (
    BOOLS,
    FLOATS,
    NUMBERS,
    REALS,
    Op,
    Shortcut,
    comparison,
    elementwise,
    inexact,
    inexact_magnitude,
    magnitude,
    same,
)
from tabular.ops.graph import Cast, Literal, Node
from tabular.ops.logic import where
from tabular.ops.trigonometry import cos_of, is_huge, reduce_any, reduce_moderate, sin_of, tan_of

#: Roughly how many plain arithmetic ops a transcendental one takes.
_COSTLY = 20


def _function(
    scalar: Kernel[..., Any], slope: Callable[[Node, Node], Any], summary: str, **details: Any
) -> Op:
    """An op on one float or complex number, whose derivative is `slope(result, x)`."""
    name = scalar.source.name.lstrip("_")
    complex_form = getattr(complex_maths, f"c{name}", None)
    return Op(
        name,
        inexact,
        NUMBERS if complex_form else FLOATS,
        scalar,
        complex_form,
        gradient=lambda grad, out, x: (grad * slope(out, x),),
        summary=summary,
        **{"sql": (name,), "onnx": name.capitalize(), "cost": _COSTLY, **details},
    )


@kernel
def _sqrt(x: Scalar) -> Scalar:
    return language.sqrt(x)


@kernel
def _reciprocal(x: Scalar) -> Scalar:
    return 1 / x


@kernel
def _sin(x: Scalar) -> Scalar:
    return sin_of(x, reduce_any(x))


@kernel
def _cos(x: Scalar) -> Scalar:
    return cos_of(reduce_any(x))


@kernel
def _tan(x: Scalar) -> Scalar:
    return tan_of(x, reduce_any(x))


@kernel
def _moderate_sin(x: Scalar) -> Scalar:
    return sin_of(x, reduce_moderate(x))


@kernel
def _moderate_cos(x: Scalar) -> Scalar:
    return cos_of(reduce_moderate(x))


@kernel
def _moderate_tan(x: Scalar) -> Scalar:
    return tan_of(x, reduce_moderate(x))


@kernel
def _atan(x: Scalar) -> Scalar:
    return trigonometry.atan2(x, type_of(x)(1))


sqrt: Op = _function(_sqrt, lambda out, x: 0.5 / out, "The square root.", cost=2)
cbrt = _function(logarithm.cbrt, lambda out, x: 1 / (3 * out * out), "The cube root.", onnx=None)
reciprocal = _function(_reciprocal, lambda out, x: -out * out, "`1 / x`.", sql=(), cost=1)

exp: Op = _function(
    exponential.exp, lambda out, x: out, "e to the power of `x`.", fast=exponential.fast_exp
)
exp2 = _function(
    exponential.exp2, lambda out, x: out * math.log(2), "2 to the power of `x`.", onnx=None
)
expm1 = _function(
    exponential.expm1, lambda out, x: exp(x), "`exp(x) - 1`, accurate near zero.", onnx=None
)
log: Op = _function(logarithm.log, lambda out, x: 1 / x, "The natural logarithm.", sql=("ln",))
log1p = _function(
    logarithm.log1p, lambda out, x: 1 / (1 + x), "`log(1 + x)`, accurate near zero.", onnx=None
)
log2 = _function(
    logarithm.log2, lambda out, x: math.log2(math.e) / x, "The logarithm to base 2.", onnx=None
)
log10 = _function(
    logarithm.log10,
    lambda out, x: math.log10(math.e) / x,
    "The logarithm to base 10.",
    sql=("log10", "log"),
    onnx=None,
)

sin: Op = _function(
    _sin, lambda out, x: cos(x), "The sine, in radians.", shortcut=Shortcut(_moderate_sin, is_huge)
)
cos: Op = _function(
    _cos,
    lambda out, x: -sin(x),
    "The cosine, in radians.",
    shortcut=Shortcut(_moderate_cos, is_huge),
)
tan = _function(
    _tan,
    lambda out, x: 1 + out * out,
    "The tangent, in radians.",
    shortcut=Shortcut(_moderate_tan, is_huge),
)
asin = _function(trigonometry.asin, lambda out, x: 1 / sqrt((1 - x) * (1 + x)), "The inverse sine.")
acos = _function(
    trigonometry.acos, lambda out, x: -1 / sqrt((1 - x) * (1 + x)), "The inverse cosine."
)
atan = _function(_atan, lambda out, x: 1 / (1 + x * x), "The inverse tangent.")

sinh: Op = _function(exponential.sinh, lambda out, x: cosh(x), "The hyperbolic sine.")
cosh: Op = _function(exponential.cosh, lambda out, x: sinh(x), "The hyperbolic cosine.")
tanh = _function(
    exponential.tanh,
    lambda out, x: (1 - out) * (1 + out),
    "The hyperbolic tangent.",
    fast=exponential.fast_tanh,
)
asinh = _function(logarithm.asinh, lambda out, x: 1 / cosh(out), "The inverse hyperbolic sine.")
acosh = _function(logarithm.acosh, lambda out, x: 1 / sinh(out), "The inverse hyperbolic cosine.")
atanh = _function(
    logarithm.atanh, lambda out, x: 1 / ((1 - x) * (1 + x)), "The inverse hyperbolic tangent."
)

erf = _function(
    exponential.erf, lambda out, x: exp(-x * x) * (2 / math.sqrt(math.pi)), "The error function."
)
sigmoid: Op = _function(
    exponential.sigmoid,
    lambda out, x: out * (1 - out),
    "`1 / (1 + exp(-x))`, without overflow.",
    fast=exponential.fast_sigmoid,
)


@elementwise(
    same, NUMBERS, complex=complex_maths.square, gradient=lambda grad, out, x: (grad * (x + x),)
)
def square(x: Scalar) -> Scalar:
    """`x * x`."""
    return x * x


def _small_power(x: Node, y: Node) -> Node | None:
    """Common constant powers as plain arithmetic."""
    exponent = y.operand if isinstance(y, Cast) and not y.rounds else y
    if not isinstance(exponent, Literal):
        return None
    if x.dtype.is_integer and exponent.value.real < 0:
        raise SchemaError(
            f"{x.dtype} cannot be raised to the negative power {exponent.value}; "
            f"write {float(exponent.value.real)}, or cast to a float first"
        )
    forms: dict[complex, Callable[[Node], Node]] = {
        2: square,
        3: lambda x: square(x) * x,
        0.5: sqrt,
        -1: reciprocal,
    }
    return forms[exponent.value](x) if exponent.value in forms else None


def _power_gradient(grad: Node, out: Node, x: Node, y: Node) -> tuple[Node, Node]:
    by_base = where(equal(y, 0), 0, y * power(x, y - 1))
    return grad * by_base, grad * where(equal(x, 0), 0, out * log(x))


@elementwise(
    same,
    NUMBERS,
    name="pow",
    complex=complex_maths.power,
    gradient=_power_gradient,
    sql=("pow", "power"),
    onnx="Pow",
    cost=3 * _COSTLY,
    simpler=_small_power,
)
def power(x: Scalar, y: Scalar) -> Scalar:
    """`x` to the power of `y`. Integers wrap."""
    return logarithm.float_power(x, y) if type_of(x).is_float else logarithm.integer_power(x, y)


def _atan2_gradient(grad: Node, out: Node, y: Node, x: Node) -> tuple[Node, Node]:
    length = hypot(x, y)
    return grad * (x / length) / length, -grad * (y / length) / length


@elementwise(inexact, FLOATS, gradient=_atan2_gradient, sql=("atan2",), cost=_COSTLY)
def atan2(y: Scalar, x: Scalar) -> Scalar:
    """The angle of the point (x, y), from -π to π. Note that `y` comes first."""
    return trigonometry.atan2(y, x)


def _hypot_gradient(grad: Node, out: Node, *sides: Node) -> list[Node]:
    return [where(equal(out, 0), 0, grad * (side / out)) for side in sides]


@elementwise(inexact, FLOATS, gradient=_hypot_gradient, cost=_COSTLY)
def hypot(x: Scalar, y: Scalar) -> Scalar:
    """`sqrt(x*x + y*y)`, without overflow on the way."""
    return modulus((x, y))


@elementwise(
    inexact,
    FLOATS,
    gradient=lambda grad, out, x, y: (grad * sigmoid(x - y), grad * sigmoid(y - x)),
    cost=2 * _COSTLY,
)
def logaddexp(x: Scalar, y: Scalar) -> Scalar:
    """`log(exp(x) + exp(y))`, without overflow on the way."""
    return logarithm.logaddexp(x, y)


def _copysign_gradient(grad: Node, out: Node, x: Node, y: Node) -> tuple[Node, None]:
    return grad * copysign(1, x) * copysign(1, y), None


@elementwise(inexact, FLOATS, gradient=_copysign_gradient)
def copysign(x: Scalar, y: Scalar) -> Scalar:
    """The size of `x` with the sign of `y`."""
    return language.copysign(x, y)


@elementwise(comparison, BOOLS | REALS, sql=("signbit",))
def signbit(x: Scalar) -> Scalar:
    """Whether the sign bit is set, as it is for -0.0."""
    return language.copysign(f64(1), f64(x)) < 0


def _clip_gradient(grad: Node, out: Node, x: Node, low: Node, high: Node) -> list[Node]:
    above = maximum(x, low) > high
    below = (x < low) & ~above
    return [where(below | above, 0, grad), where(below, grad, 0), where(above, grad, 0)]


@elementwise(same, BOOLS | REALS, gradient=_clip_gradient, cost=2)
def clip(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    """`x` brought within the bounds, or NaN if any of the three is."""
    return minimum(maximum(x, low), high)


@elementwise(same, NUMBERS, complex=complex_maths.same, gradient=lambda grad, out, x: (grad,))
def positive(x: Scalar) -> Scalar:
    """`+x`."""
    return x


@elementwise(
    magnitude, BOOLS | NUMBERS, complex=complex_maths.real, gradient=lambda grad, out, x: (grad,)
)
def real(x: Scalar) -> Scalar:
    """The real part."""
    return x


@elementwise(
    magnitude,
    BOOLS | NUMBERS,
    complex=complex_maths.imag,
    gradient=lambda grad, out, x: (grad * -1j if x.dtype.is_complex else None,),
)
def imag(x: Scalar) -> Scalar:
    """The imaginary part; zero for a real number."""
    return type_of(x)(0)


@elementwise(
    inexact_magnitude,
    NUMBERS,
    complex=complex_maths.angle,
    gradient=lambda grad, out, x: (grad * -1j / x if x.dtype.is_complex else None,),
    cost=_COSTLY,
)
def angle(x: Scalar) -> Scalar:
    """The angle from the positive real axis, from -π to π."""
    kind = type_of(x)
    return select(x != x, x, select(signbit(x), kind(math.pi), kind(0)))
