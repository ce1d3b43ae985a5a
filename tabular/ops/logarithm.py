"""Logarithms, powers and the inverse hyperbolic functions, without branches."""

from __future__ import annotations

from math import inf, nan

from tabular.jit import Scalar, f32, f64, i32, kernel
from tabular.jit.language import bitcast, copysign, fma, select, sqrt, trunc, type_of
from tabular.ops.coefficients import DOUBLE
from tabular.ops.exponential import exp, exp2, exp_of_sum
from tabular.ops.floats import coefficients_of, format_of, ordered_two_sum, polynomial, two_product

_TWO_THIRDS = (2 / 3, 2.0**-53 / 3)


@kernel
def _split(x: Scalar) -> tuple[Scalar, Scalar]:
    """`k` and `f` such that a positive, finite `x` is 2ᵏ (1 + f), with 1 + f from √½ to √2."""
    kind, layout = type_of(x), format_of(x)
    is_subnormal = x < 2.0 ** (1 - layout.bias)
    normal = select(is_subnormal, x * 2.0**60, x)
    root_half = bitcast(kind(0.5**0.5), layout.bits)
    bits = bitcast(normal, layout.bits) + (bitcast(kind(1), layout.bits) - root_half)
    bias = select(is_subnormal, kind(layout.bias + 60), kind(layout.bias))
    fraction = bits & (1 << layout.fraction_bits) - 1
    return kind(i32(bits >> layout.fraction_bits)) - bias, bitcast(fraction + root_half, kind) - 1


@kernel
def _parts(x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """`k`, `f` and `tail` such that log(x) = k log(2) + f + tail."""
    k, f = _split(x)
    s = f / (2 + f)
    square = s * s
    return k, f, s * fma(square, polynomial(square, coefficients_of(x).log_terms), -f)


@kernel
def _or_special(x: Scalar, logarithm: Scalar) -> Scalar:
    kind = type_of(x)
    not_positive = select(x == 0, kind(-inf), kind(nan))
    return select(x > 0, select(x < inf, logarithm, x), not_positive)


@kernel
def _natural(k: Scalar, f: Scalar, tail: Scalar) -> Scalar:
    ln2 = coefficients_of(f).ln2
    return fma(k, ln2[0], f + fma(k, ln2[1], tail))


@kernel
def log(x: Scalar) -> Scalar:
    return _or_special(x, _natural(*_parts(x)))


@kernel
def log1p(x: Scalar) -> Scalar:
    whole = 1 + x
    k, f, tail = _parts(whole)
    lost = (x - (whole - 1)) / whole
    return select(abs(x) < 2.0**-60, x, _or_special(whole, _natural(k, f, tail + lost)))


@kernel
def log2(x: Scalar) -> Scalar:
    k, f, tail = _parts(x)
    high, low = coefficients_of(x).log2_e
    return _or_special(x, k + fma(f, high, fma(tail, high, f * low)))


@kernel
def log10(x: Scalar) -> Scalar:
    k, f, tail = _parts(x)
    high, low = coefficients_of(x).log10_e
    step = coefficients_of(x).log10_2
    rest = fma(f, high, fma(tail, high, fma(f, low, k * step[1])))
    return _or_special(x, fma(k, step[0], rest))


@kernel
def logaddexp(x: Scalar, y: Scalar) -> Scalar:
    # Equal infinities have no difference.
    gap = select(x == y, type_of(x)(0), -abs(x - y))
    return max(x, y) + log1p(exp(gap))


@kernel
def asinh(x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    return copysign(_log1p_or_log_twice(size + square / (1 + sqrt(1 + square)), size), x)


@kernel
def acosh(x: Scalar) -> Scalar:
    above = x - 1
    found = _log1p_or_log_twice(above + sqrt(fma(above, above, above + above)), x)
    return select(x < 1, type_of(x)(nan), found)


@kernel
def _log1p_or_log_twice(near: Scalar, size: Scalar) -> Scalar:
    """log1p(near); but log(2 size) for a size so large that its square might overflow."""
    kind, is_large = type_of(size), size > 2.0**30
    doubling = select(is_large, kind(DOUBLE.ln2[0]), kind(0))
    return log1p(select(is_large, size - 1, near)) + doubling


@kernel
def atanh(x: Scalar) -> Scalar:
    size = abs(x)
    twice = size + size
    grown = select(size < 0.5, fma(twice, size / (1 - size), twice), twice / (1 - size))
    return copysign(select(size > 1, type_of(x)(nan), 0.5 * log1p(grown)), x)


@kernel
def cbrt(x: Scalar) -> Scalar:
    kind, size = type_of(x), abs(x)
    # Scaling keeps the cube below clear of overflow and of subnormals.
    scaled = size * select(size < 1, kind(2.0**90), kind(2.0**-30))
    rough = exp2(log2(scaled) / 3)
    square, lost = two_product(rough, rough)
    excess = fma(lost, rough, fma(square, rough, -scaled))
    root = (rough - excess / (3 * square)) * select(size < 1, kind(2.0**-30), kind(2.0**10))
    return select((size > 0) & (size < inf), copysign(root, x), x)


@kernel
def _long_log(x: Scalar) -> tuple[Scalar, Scalar]:
    """The logarithm of a positive, finite float64 to 65 bits, as a sum of two."""
    k, f = _split(x)
    bottom, bottom_low = ordered_two_sum(f64(2), f)
    s = f / bottom
    s_low = fma(-s, bottom_low, fma(-s, bottom, f)) / bottom
    square, square_low = two_product(s, s)
    cube, cube_low = two_product(square, s)
    third, third_low = two_product(cube, f64(_TWO_THIRDS[0]))
    low = fma(fma(square_low, s, cube_low), _TWO_THIRDS[0], fma(cube, _TWO_THIRDS[1], third_low))
    low = fma(2 * s_low, 1 + fma(square, square, square), low)
    series, series_low = ordered_two_sum(2 * s, third)
    steps, steps_low = two_product(k, f64(DOUBLE.ln2[0]))
    high, high_low = ordered_two_sum(steps, series)
    low += series_low + high_low + fma(k, DOUBLE.ln2[1], steps_low)
    return ordered_two_sum(high, fma(cube * square, polynomial(square, DOUBLE.long_log_terms), low))


@kernel
def _power_of_size(size: Scalar, y: Scalar) -> Scalar:
    if type_of(size) is f32:
        return f32(exp(f64(y) * log(f64(size))))
    high, low = _long_log(size)
    product, lost = two_product(y, _or_special(size, high))
    return exp_of_sum(product, fma(y, low, lost))


@kernel
def float_power(x: Scalar, y: Scalar) -> Scalar:
    """C's `pow`, with all its special cases."""
    kind, size = type_of(x), abs(x)
    is_whole = trunc(y) == y
    is_odd = is_whole & (trunc(0.5 * y) != 0.5 * y)
    is_one = (y == 0) | (x == 1) | ((size == 1) & (y == y))
    power = select(is_one, kind(1), _power_of_size(size, y))
    power = select(is_odd, copysign(power, x), power)
    return select((x < 0) & (x > -inf) & ~is_whole, kind(nan), power)


@kernel
def integer_power(x: Scalar, y: Scalar) -> Scalar:
    """Wraps like multiplication. A negative power is truncated toward zero."""
    kind = type_of(x)
    if y < 0:
        return select(abs(x) != 1, kind(0), select(y & 1 != 0, x, kind(1)))
    power = kind(1)
    while y != 0:
        power = select(y & 1 != 0, power * x, power)
        x *= x
        y >>= 1
    return power
