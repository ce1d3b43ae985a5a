"""What the maths kernels share: float layouts, polynomials, and sums that lose nothing."""

from __future__ import annotations

from typing import NamedTuple

from tabular.jit import Scalar, ScalarType, f32, kernel, u32, u64
from tabular.jit.language import fma, type_of
from tabular.ops.coefficients import DOUBLE, SINGLE, Coefficients, Floats


class FloatFormat(NamedTuple):
    """How a float type spends its bits."""

    bits: ScalarType
    fraction_bits: int
    bias: int
    #: Adding this to a small float rounds it to a whole number, held in the sum's lowest bits.
    rounder: float


_SINGLE_FORMAT = FloatFormat(u32, 23, 127, 1.5 * 2.0**23)
_DOUBLE_FORMAT = FloatFormat(u64, 52, 1023, 1.5 * 2.0**52)


@kernel
def format_of(x: Scalar) -> FloatFormat:
    return _SINGLE_FORMAT if type_of(x) is f32 else _DOUBLE_FORMAT


@kernel
def coefficients_of(x: Scalar) -> Coefficients:
    return SINGLE if type_of(x) is f32 else DOUBLE


@kernel
def polynomial(x: Scalar, coefficients: Floats) -> Scalar:
    total = type_of(x)(coefficients[0])
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


@kernel
def clamp(x: Scalar, low: float, high: float) -> Scalar:
    """`x` brought within the bounds. NaN stays NaN."""
    return min(max(x, type_of(x)(low)), type_of(x)(high))


@kernel
def two_sum(x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    """The rounded sum, and exactly what the rounding lost."""
    total = x + y
    share = total - x
    return total, (x - (total - share)) + (y - share)


@kernel
def ordered_two_sum(larger: Scalar, smaller: Scalar) -> tuple[Scalar, Scalar]:
    """As `two_sum`, where the first term is zero or ends in no lower place than the second."""
    total = larger + smaller
    return total, (larger - total) + smaller


@kernel
def two_product(x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    """The rounded product, and exactly what the rounding lost."""
    product = x * y
    return product, fma(x, y, -product)
