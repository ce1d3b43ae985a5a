"""Maths on complex numbers, each a pair of real and imaginary part.

Names are as in C. The inverse functions use Kahan's formulas, so the sign of a zero picks the side
of a branch cut. At infinities and NaN the results are NumPy's, which mostly takes C's.
"""

from __future__ import annotations

from math import inf, log, nan, pi

from tabular.jit import Scalar, f32, f64, kernel
from tabular.jit.language import copysign, fma, select, sqrt, trunc, type_of
from tabular.ops import exponential, logarithm
from tabular.ops.arithmetic import divide_complex, modulus, multiply_complex
from tabular.ops.coefficients import DOUBLE
from tabular.ops.trigonometry import atan2, sin_and_cos

#: Beyond this a 1 is lost beside a number, and up to it a square fits in float32.
_FAR = 1e18
_LOG_4, _LOG_2_60 = log(4), log(2.0**60)


@kernel
def _is_finite(x: Scalar) -> Scalar:
    return abs(x) < inf


@kernel
def _is_far(z: Scalar) -> Scalar:
    return (abs(z[0]) > _FAR) | (abs(z[1]) > _FAR)


@kernel
def _overflows_exp(x: Scalar) -> Scalar:
    return x > (88 if type_of(x) is f32 else 709)


@kernel
def _times(size: Scalar, boost: Scalar, factor: Scalar) -> Scalar:
    """`size * boost³ * factor`, which overflows only if it must. A zero factor always wins."""
    sign = select(size == size, copysign(1, size), type_of(size)(1))
    return select(factor == 0, factor * sign, size * factor * boost * boost * boost)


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
    is_wide, one = abs(z[1]) <= abs(z[0]), type_of(z[0])(1)
    larger, smaller = select(is_wide, z[0], z[1]), select(is_wide, z[1], z[0])
    ratio = smaller / larger
    scale = larger + smaller * ratio
    return select(is_wide, one, ratio) / scale, -select(is_wide, ratio, one) / scale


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
def _from_polar(z: Scalar, size: Scalar, is_root: Scalar, sine: Scalar, cosine: Scalar) -> Scalar:
    """An exponential of `z` from its modulus or, if `is_root`, the fourth root of that."""
    boost = select(is_root, size, type_of(size)(1))
    has_no_angle = (abs(z[0]) == inf) & ~_is_finite(z[1])
    return (
        select(has_no_angle, size, _times(size, boost, cosine)),
        select(has_no_angle & (size == 0), copysign(size, z[1]), _times(size, boost, sine)),
    )


@kernel
def cexp(z: Scalar) -> Scalar:
    is_root = _overflows_exp(z[0])
    sine, cosine = sin_and_cos(z[1])
    size = exponential.exp(select(is_root, 0.25 * z[0], z[0]))
    return _from_polar(z, size, is_root, sine, cosine)


@kernel
def cexp2(z: Scalar) -> Scalar:
    is_root, kind = _overflows_exp(z[0] * DOUBLE.ln2[0]), type_of(z[0])
    sine, cosine = sin_and_cos(f64(z[1]) * DOUBLE.ln2[0])
    size = exponential.exp2(select(is_root, 0.25 * z[0], z[0]))
    return _from_polar(z, size, is_root, kind(sine), kind(cosine))


@kernel
def cexpm1(z: Scalar) -> Scalar:
    grown, size = exponential.expm1(z[0]), exponential.exp(z[0])
    sine, cosine = sin_and_cos(z[1])
    versine = select(cosine > 0, sine * sine / (1 + cosine), 1 - cosine)
    return fma(grown, cosine, -versine), select((sine == 0) & _is_finite(z[0]), sine, size * sine)


@kernel
def _log_size(z: Scalar, square_less_one: Scalar) -> Scalar:
    """log|z|. Near the unit circle it comes from |z|² - 1, which the caller has more exactly."""
    kind, near = type_of(z[0]), 0.5 * logarithm.log1p(square_less_one)
    # Scaling keeps the modulus from overflowing or being subnormal.
    is_far, is_tiny = _is_far(z), abs(z[0]) + abs(z[1]) < 1e-30
    scale = select(is_far, kind(0.25), select(is_tiny, kind(2.0**60), kind(1)))
    shift = select(is_far, kind(_LOG_4), select(is_tiny, kind(-_LOG_2_60), kind(0)))
    away = logarithm.log(modulus(_scaled(z, scale))) + shift
    return select(abs(square_less_one) < 0.5, near, away)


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
    if w[0] == 0 and w[1] == 0:
        return kind(1), kind(0)
    if z[0] == 0 and z[1] == 0:
        return (kind(0), kind(0)) if w[0] > 0 else (kind(nan), kind(nan))
    if w[1] == 0 and trunc(w[0]) == w[0] and abs(w[0]) <= 100:
        return _whole_power(z, int(w[0]))
    found = cexp(_multiply_infinite((f64(w[0]), f64(w[1])), clog((f64(z[0]), f64(z[1])))))
    return kind(found[0]), kind(found[1])


@kernel
def _multiply_infinite(x: Scalar, y: Scalar) -> Scalar:
    """C's product, in which an infinite factor gives an infinity even if its other part is NaN."""
    product = multiply_complex(x, y)
    if product[0] == product[0] or product[1] == product[1]:
        return product
    if modulus(x) != inf and modulus(y) != inf:
        return product
    return _scaled(multiply_complex(_direction(x), _direction(y)), inf)


@kernel
def _direction(z: Scalar) -> Scalar:
    """Of an infinity, 1 for each infinite part and 0 for the other. Otherwise just 0 for NaN."""
    kind = type_of(z[0])
    if abs(z[0]) == inf or abs(z[1]) == inf:
        return copysign(kind(abs(z[0]) == inf), z[0]), copysign(kind(abs(z[1]) == inf), z[1])
    return select(z[0] == z[0], z[0], kind(0)), select(z[1] == z[1], z[1], kind(0))


@kernel
def _whole_power(z: Scalar, exponent: int) -> Scalar:
    """By multiplying, so that `1j ** 2` is exactly -1."""
    if 1 <= exponent <= 3:  # a first factor of 1 + 0j would make NaN of an infinity
        return (
            z if exponent == 1 else square(z) if exponent == 2 else multiply_complex(z, square(z))
        )
    one = type_of(z[0])(1), type_of(z[0])(0)
    product, count = one, abs(exponent)
    while count:
        if count & 1:
            product = multiply_complex(product, z)
        z = square(z)
        count >>= 1
    return divide_complex(one, product) if exponent < 0 else product


@kernel
def _sinh_and_cosh(x: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    """Both, and the `boost` that `_times` needs where they would overflow."""
    is_root = _overflows_exp(abs(x))
    x = select(is_root, 0.25 * x, x)
    cosh = exponential.cosh(x)
    return exponential.sinh(x), cosh, select(is_root, 2 * cosh, type_of(x)(1))


@kernel
def csinh(z: Scalar) -> Scalar:
    sine, cosine = sin_and_cos(z[1])
    sinh, cosh, boost = _sinh_and_cosh(z[0])
    needs_no_angle = ((z[0] == 0) | (abs(z[0]) == inf)) & ~_is_finite(z[1])
    edge = select(z[0] == 0, z[0], abs(z[0]))
    return select(needs_no_angle, edge, _times(sinh, boost, cosine)), _times(cosh, boost, sine)


@kernel
def ccosh(z: Scalar) -> Scalar:
    sine, cosine = sin_and_cos(z[1])
    sinh, cosh, boost = _sinh_and_cosh(z[0])
    size, has_no_angle = abs(z[0]), ~_is_finite(z[1])
    return (
        select(has_no_angle & (size == inf), size, _times(cosh, boost, cosine)),
        select(has_no_angle & (size == 0), size, _times(sinh, boost, sine)),
    )


@kernel
def ctanh(z: Scalar) -> Scalar:
    x, y = z
    sine, cosine = sin_and_cos(select((abs(x) == inf) & ~_is_finite(y), copysign(1, y), y))
    slope, stretch = exponential.tanh(x), exponential.cosh(x)
    # Both parts are divided through by cosh², which may be infinite.
    bottom = fma(slope, slope, (cosine / stretch) * (cosine / stretch))
    across = (sine / stretch) * (cosine / stretch) / bottom
    return select(x == 0, x, slope / bottom), select(y == 0, y, across)


@kernel
def csigmoid(z: Scalar) -> Scalar:
    is_left, kind = z[0] < 0, type_of(z[0])
    small = cexp((-abs(z[0]), select(is_left, z[1], -z[1])))
    top = (select(is_left, small[0], kind(1)), select(is_left, small[1], kind(0)))
    return divide_complex(top, (1 + small[0], small[1]))


@kernel
def csin(z: Scalar) -> Scalar:
    x, y = _turned_right(csinh(_turned_left(z)))
    return x, select((x != x) & (abs(y) == inf), abs(y), y)  # C leaves this sign open


@kernel
def ccos(z: Scalar) -> Scalar:
    return ccosh(_turned_left(z))


@kernel
def ctan(z: Scalar) -> Scalar:
    return _turned_right(ctanh(_turned_left(z)))


@kernel
def _asinh_unless_far(z: Scalar, near: Scalar, sign: Scalar) -> Scalar:
    """asinh(near), or for a far `z`, where `near` may have overflowed, log(2|z|) with a sign."""
    is_far, kind = _is_far(z), type_of(near)
    found = logarithm.asinh(select(is_far, modulus(_scaled(z, 0.25)), near))
    return select(is_far, copysign(found + kind(_LOG_4), sign), found)


@kernel
def _twice_angle(z: Scalar, y: Scalar, half: Scalar) -> Scalar:
    """Twice the angle of `half`; for a far `z`, the angle of its real part and `y`."""
    is_far, kind = _is_far(z), type_of(y)
    found = atan2(select(is_far, y, half[1]), select(is_far, z[0], half[0]))
    return select((z[0] == 0) & (y != y), kind(pi / 2), select(is_far, found, 2 * found))


@kernel
def casin(z: Scalar) -> Scalar:
    x, y = z
    a, b = csqrt((1 - x, -y)), csqrt((1 + x, y))
    turn = atan2(x, select(_is_far(z), abs(y), a[0] * b[0] - a[1] * b[1]))
    return select(x == 0, x, turn), _asinh_unless_far(z, a[0] * b[1] - a[1] * b[0], y)


@kernel
def cacos(z: Scalar) -> Scalar:
    a, b = csqrt((1 - z[0], -z[1])), csqrt((1 + z[0], z[1]))
    turn = _twice_angle(z, abs(z[1]), (b[0], a[0]))
    return turn, _asinh_unless_far(z, b[0] * a[1] - b[1] * a[0], -z[1])


@kernel
def casinh(z: Scalar) -> Scalar:
    return _turned_right(casin(_turned_left(z)))


@kernel
def cacosh(z: Scalar) -> Scalar:
    a, b = csqrt((z[0] - 1, z[1])), csqrt((z[0] + 1, z[1]))
    size = _asinh_unless_far(z, a[0] * b[0] + a[1] * b[1], type_of(z[0])(1))
    return size, _twice_angle(z, z[1], (b[0], a[1]))


@kernel
def catanh(z: Scalar) -> Scalar:
    size, y, kind = abs(z[0]), z[1], type_of(z[0])
    distance = modulus((1 - size, y))
    # Beside a pole the quotient would overflow, so its fourth root is taken first.
    is_at_pole = distance < (1e-18 if kind is f32 else 1e-100)
    quotient = select(is_at_pole, sqrt(kind(2)) / sqrt(distance), 4 * (size / distance) / distance)
    across = select(is_at_pole, kind(1), kind(0.25)) * logarithm.log1p(quotient)
    across = select((size == 0) | (distance == inf), kind(0), across)
    turn = 0.5 * atan2(y, 0.5 * fma(-y, y, (1 - size) * (1 + size)))
    is_upright = (distance > _FAR) & (y == y)
    return copysign(across, z[0]), select(is_upright, copysign(kind(pi / 2), y), turn)


@kernel
def catan(z: Scalar) -> Scalar:
    return _turned_right(catanh(_turned_left(z)))
