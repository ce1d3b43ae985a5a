"""Maths on complex numbers, each a pair of real and imaginary part.

Names are as in C. The inverse functions use Kahan's formulas, so the sign of a zero picks the side
of a branch cut.
"""

from __future__ import annotations

from math import inf

from tabular.jit import Scalar, f64, kernel
from tabular.jit.language import copysign, fma, select, sqrt, trunc, type_of
from tabular.ops import exponential, logarithm
from tabular.ops.arithmetic import divide_complex, modulus, multiply_complex
from tabular.ops.coefficients import DOUBLE
from tabular.ops.trigonometry import atan2, sin_and_cos


@kernel
def _times(size: Scalar, factor: Scalar) -> Scalar:
    """A product in which a zero factor wins over an infinite size."""
    return select(factor == 0, factor * copysign(1, size), size * factor)


@kernel
def _scaled(z: Scalar, factor: float) -> Scalar:
    return z[0] * factor, z[1] * factor


@kernel
def _turned_left(z: Scalar) -> Scalar:
    return -z[1], z[0]


@kernel
def _turned_right(z: Scalar) -> Scalar:
    return z[1], -z[0]


@kernel
def same(z: Scalar) -> Scalar:
    return z


@kernel
def real(z: Scalar) -> Scalar:
    return z[0]


@kernel
def imag(z: Scalar) -> Scalar:
    return z[1]


@kernel
def square(z: Scalar) -> Scalar:
    return multiply_complex(z, z)


@kernel
def creciprocal(z: Scalar) -> Scalar:
    return divide_complex((type_of(z[0])(1), type_of(z[0])(0)), z)


@kernel
def angle(z: Scalar) -> Scalar:
    return atan2(z[1], z[0])


@kernel
def csqrt(z: Scalar) -> Scalar:
    x, y = z
    kind = type_of(x)
    # Scaling keeps the sum below from overflowing or being subnormal.
    scale = select(max(abs(x), abs(y)) > 1, kind(0.5), kind(2.0**30))
    a, b = abs(x) * scale * scale, y * scale * scale
    larger = sqrt(0.5 * (a + modulus((a, b)))) / scale
    larger = select(abs(y) == inf, kind(inf), larger)
    smaller = select((larger == 0) | (abs(y) == inf), larger, abs(y) / (2 * larger))
    return select(x < 0, smaller, larger), copysign(select(x < 0, larger, smaller), y)


@kernel
def cexp(z: Scalar) -> Scalar:
    size = exponential.exp(z[0])
    sine, cosine = sin_and_cos(select((size == 0) & ~(abs(z[1]) < inf), size, z[1]))
    return size * cosine, _times(size, sine)


@kernel
def cexp2(z: Scalar) -> Scalar:
    size = exponential.exp2(z[0])
    sine, cosine = sin_and_cos(f64(z[1]) * DOUBLE.ln2[0])
    return size * type_of(size)(cosine), _times(size, type_of(size)(sine))


@kernel
def cexpm1(z: Scalar) -> Scalar:
    grown = exponential.expm1(z[0])
    sine, cosine = sin_and_cos(z[1])
    versine = select(cosine > 0, sine * sine / (1 + cosine), 1 - cosine)
    return fma(grown, cosine, -versine), _times(exponential.exp(z[0]), sine)


@kernel
def _log_size(z: Scalar, square_less_one: Scalar) -> Scalar:
    """log|z|. Near the unit circle it comes from |z|² - 1, which the caller has more exactly."""
    near = 0.5 * logarithm.log1p(square_less_one)
    return select(abs(square_less_one) < 0.5, near, logarithm.log(modulus(z)))


@kernel
def clog(z: Scalar) -> Scalar:
    larger, smaller = max(abs(z[0]), abs(z[1])), min(abs(z[1]), abs(z[0]))
    excess = fma(smaller, smaller, fma(larger, larger, -1))
    return _log_size(z, excess), angle(z)


@kernel
def clog1p(z: Scalar) -> Scalar:
    whole = (1 + z[0], z[1])
    return _log_size(whole, fma(z[1], z[1], z[0] * (2 + z[0]))), angle(whole)


@kernel
def clog2(z: Scalar) -> Scalar:
    return _scaled(clog(z), DOUBLE.log2_e[0])


@kernel
def clog10(z: Scalar) -> Scalar:
    return _scaled(clog(z), DOUBLE.log10_e[0])


@kernel
def power(z: Scalar, w: Scalar) -> Scalar:
    kind = type_of(z[0])
    if w[1] == 0 and trunc(w[0]) == w[0] and abs(w[0]) <= 100:
        return _whole_power(z, int(w[0]))
    if z[0] == 0 and z[1] == 0 and w[0] > 0:
        return kind(0), kind(0)
    found = cexp(multiply_complex((f64(w[0]), f64(w[1])), clog((f64(z[0]), f64(z[1])))))
    return kind(found[0]), kind(found[1])


@kernel
def _whole_power(z: Scalar, exponent: int) -> Scalar:
    """By multiplying, so that `1j ** 2` is exactly -1."""
    product, count = (type_of(z[0])(1), type_of(z[0])(0)), abs(exponent)
    while count:
        if count & 1:
            product = multiply_complex(product, z)
        z = square(z)
        count >>= 1
    return creciprocal(product) if exponent < 0 else product


@kernel
def csinh(z: Scalar) -> Scalar:
    sine, cosine = sin_and_cos(z[1])
    return exponential.sinh(z[0]) * cosine, _times(exponential.cosh(z[0]), sine)


@kernel
def ccosh(z: Scalar) -> Scalar:
    sine, cosine = sin_and_cos(z[1])
    return exponential.cosh(z[0]) * cosine, _times(exponential.sinh(z[0]), sine)


@kernel
def ctanh(z: Scalar) -> Scalar:
    sine, cosine = sin_and_cos(z[1])
    slope, stretch = exponential.tanh(z[0]), exponential.cosh(z[0])
    # Both parts are divided through by cosh², which may be infinite.
    bottom = fma(slope, slope, (cosine / stretch) * (cosine / stretch))
    return slope / bottom, (sine / stretch) * (cosine / stretch) / bottom


@kernel
def csigmoid(z: Scalar) -> Scalar:
    is_left, kind = z[0] < 0, type_of(z[0])
    small = cexp((-abs(z[0]), select(is_left, z[1], -z[1])))
    top = (select(is_left, small[0], kind(1)), select(is_left, small[1], kind(0)))
    return divide_complex(top, (1 + small[0], small[1]))


@kernel
def csin(z: Scalar) -> Scalar:
    return _turned_right(csinh(_turned_left(z)))


@kernel
def ccos(z: Scalar) -> Scalar:
    return ccosh(_turned_left(z))


@kernel
def ctan(z: Scalar) -> Scalar:
    return _turned_right(ctanh(_turned_left(z)))


@kernel
def casin(z: Scalar) -> Scalar:
    a, b = csqrt((1 - z[0], -z[1])), csqrt((1 + z[0], z[1]))
    return atan2(z[0], a[0] * b[0] - a[1] * b[1]), logarithm.asinh(a[0] * b[1] - a[1] * b[0])


@kernel
def cacos(z: Scalar) -> Scalar:
    a, b = csqrt((1 - z[0], -z[1])), csqrt((1 + z[0], z[1]))
    return 2 * atan2(a[0], b[0]), logarithm.asinh(b[0] * a[1] - b[1] * a[0])


@kernel
def casinh(z: Scalar) -> Scalar:
    return _turned_right(casin(_turned_left(z)))


@kernel
def cacosh(z: Scalar) -> Scalar:
    a, b = csqrt((z[0] - 1, z[1])), csqrt((z[0] + 1, z[1]))
    return logarithm.asinh(a[0] * b[0] + a[1] * b[1]), 2 * atan2(a[1], b[0])


@kernel
def catanh(z: Scalar) -> Scalar:
    size, y = abs(z[0]), z[1]
    distance = modulus((1 - size, y))
    across = 0.25 * logarithm.log1p(4 * (size / distance) / distance)
    return copysign(across, z[0]), 0.5 * atan2(y, 0.5 * fma(-y, y, (1 - size) * (1 + size)))


@kernel
def catan(z: Scalar) -> Scalar:
    return _turned_right(catanh(_turned_left(z)))
