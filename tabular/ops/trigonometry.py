"""Circular functions and their inverses, without branches.

An angle is first reduced to a count of quarter turns and a rest, which is a sum of two floats.
"""

from __future__ import annotations

from math import inf

import numpy as np

from tabular.jit import Array, Scalar, f32, f64, i64, kernel, u64
from tabular.jit.language import bitcast, copysign, fma, rint, select, sqrt, type_of
from tabular.ops.coefficients import DOUBLE, TWO_OVER_PI, TWO_OVER_PI_BITS
from tabular.ops.floats import (
    coefficients_of,
    format_of,
    ordered_two_sum,
    polynomial,
    two_product,
    two_sum,
)

Reduced = tuple[Scalar, Scalar, Scalar]


def _quarter_turn_table() -> Array:
    """For every sixteenth power of two, its quarter turns modulo 4 as four floats."""
    pieces = []
    for power in range(-51, 973, 16):
        rest = TWO_OVER_PI >> TWO_OVER_PI_BITS - power - 210
        rest = (rest + (2 << 210)) % (4 << 210) - (2 << 210)
        for place in (159, 106, 53, 0):
            digit = (rest + (1 << place >> 1)) >> place
            pieces.append(digit * 2.0 ** (place - 210))
            rest -= digit << place
    return np.array(pieces)


_QUARTER_TURNS = _quarter_turn_table()


@kernel
def is_huge(x: Scalar) -> Scalar:
    """Whether an angle is beyond what `reduce_moderate` can take."""
    return abs(x) > (2.0**17 if type_of(x) is f32 else 2.0**40)


@kernel
def reduce_moderate(x: Scalar) -> Reduced:
    layout, half_pi = format_of(x), coefficients_of(x).half_pi
    shifted = fma(x, 1 / DOUBLE.half_pi[0], layout.rounder)
    turns = shifted - layout.rounder
    middle, middle_low = two_product(turns, type_of(x)(-half_pi[1]))
    r, lost = ordered_two_sum(fma(turns, -half_pi[0], x), middle)
    return bitcast(shifted, layout.bits), r, fma(turns, -half_pi[2], lost + middle_low)


@kernel
def _modulo_four(x: Scalar) -> Scalar:
    return fma(rint(0.25 * x), -4, x)


@kernel
def _reduce_huge(x: Scalar) -> Reduced:
    """Payne and Hanek's idea: use only those digits of 2/π that matter at this exponent."""
    bits = bitcast(x, u64)
    row = 4 * i64(bits >> 56 & 63)
    whole = bitcast((bits & 0x80FF_FFFF_FFFF_FFFF) + (1075 << 52), f64)
    first, first_low = two_product(whole, _QUARTER_TURNS[row])
    second, second_low = two_product(whole, _QUARTER_TURNS[row + 1])
    third, low = two_product(whole, _QUARTER_TURNS[row + 2])
    total, total_low = two_sum(_modulo_four(first) + _modulo_four(first_low), second)
    shifted = total + format_of(x).rounder
    rest = total - (shifted - format_of(x).rounder)
    low = fma(whole, _QUARTER_TURNS[row + 3], low)
    for term in (total_low, second_low, third):
        rest, lost = two_sum(rest, term)
        low += lost
    r, lost = two_product(rest, f64(DOUBLE.half_pi[0]))
    low = fma(rest, DOUBLE.half_pi[1], fma(low, DOUBLE.half_pi[0], lost))
    return bitcast(shifted, u64), r + (x - x), low  # an infinite angle gives NaN


@kernel
def reduce_any(x: Scalar) -> Reduced:
    """Agrees with `reduce_moderate` wherever that applies."""
    kind, huge = type_of(x), is_huge(x)
    turns, r, low = reduce_moderate(x)
    far_turns, far, far_low = _reduce_huge(f64(x))
    return (
        select(huge, format_of(x).bits(far_turns), turns),
        select(huge, kind(far), r),
        select(huge, kind(far - kind(far) + far_low), low),
    )


@kernel
def _sine_tail(r: Scalar, low: Scalar) -> Scalar:
    """sin(r + low) - r."""
    square = r * r
    return fma(square, fma(r, polynomial(square, coefficients_of(r).sin_terms), -0.5 * low), low)


@kernel
def _cosine_tail(r: Scalar, low: Scalar) -> Scalar:
    """cos(r + low) - (1 - r²/2)."""
    square = r * r
    return fma(square * square, polynomial(square, coefficients_of(r).cos_terms), -r * low)


@kernel
def _sine(turns: Scalar, r: Scalar, low: Scalar) -> Scalar:
    layout = format_of(r)
    cosine = 1 + fma(-0.5 * r, r, _cosine_tail(r, low))
    size = select(turns & 1 != 0, cosine, r + _sine_tail(r, low))
    sign = turns >> 1 << layout.bits.bits - 1
    return bitcast(bitcast(size, layout.bits) ^ sign, type_of(r))


@kernel
def sin_of(x: Scalar, reduced: Reduced) -> Scalar:
    return select(x == 0, x, _sine(*reduced))


@kernel
def cos_of(reduced: Reduced) -> Scalar:
    turns, r, low = reduced
    return _sine(turns + 1, r, low)


@kernel
def tan_of(x: Scalar, reduced: Reduced) -> Scalar:
    turns, r, low = reduced
    sine, sine_low = two_sum(r, _sine_tail(r, low))
    cosine, cosine_low = ordered_two_sum(type_of(x)(1), fma(-0.5 * r, r, _cosine_tail(r, low)))
    is_odd = turns & 1 != 0
    top, top_low = select(is_odd, -cosine, sine), select(is_odd, -cosine_low, sine_low)
    bottom, bottom_low = select(is_odd, sine, cosine), select(is_odd, sine_low, cosine_low)
    rough = top / bottom
    excess = fma(-rough, bottom_low, fma(-rough, bottom, top) + top_low)
    return select(x == 0, x, rough + excess / bottom)


@kernel
def sin_and_cos(x: Scalar) -> tuple[Scalar, Scalar]:
    reduced = reduce_any(x)
    return sin_of(x, reduced), cos_of(reduced)


@kernel
def _arcsine_parts(size: Scalar) -> tuple[Scalar, Scalar]:
    """As a sum of two: asin(size) up to a half, and above that, acos(size) / 2."""
    is_near = size <= 0.5
    square = select(is_near, size * size, 0.5 - 0.5 * size)
    root = select(is_near, size, sqrt(square))
    zero = type_of(size)(0)
    root_low = select(is_near | (root == 0), zero, fma(-root, root, square) / (root + root))
    return root, fma(root * square, polynomial(square, coefficients_of(size).asin_terms), root_low)


@kernel
def _from_quarter_turns(turns: Scalar, head: Scalar, tail: Scalar) -> Scalar:
    """turns π/2 + head + tail, for 0, 1 or 2 turns."""
    half_pi = coefficients_of(head).half_pi
    total, lost = ordered_two_sum(turns * half_pi[0], head)
    return total + (lost + fma(turns, half_pi[1], tail))


@kernel
def asin(x: Scalar) -> Scalar:
    head, tail = _arcsine_parts(abs(x))
    far = _from_quarter_turns(type_of(x)(1), -2 * head, -2 * tail)
    return copysign(select(abs(x) <= 0.5, head + tail, far), x)


@kernel
def acos(x: Scalar) -> Scalar:
    kind, is_near = type_of(x), abs(x) <= 0.5
    head, tail = _arcsine_parts(abs(x))
    sign = copysign(kind(1), x)
    factor = select(is_near, -sign, 2 * sign)
    return _from_quarter_turns(select(is_near, kind(1), 1 - sign), factor * head, factor * tail)


@kernel
def atan2(y: Scalar, x: Scalar) -> Scalar:
    kind, is_steep = type_of(x), abs(y) > abs(x)
    top, bottom = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    ratio = select(top == bottom, kind(top != 0), top / bottom)
    is_ordinary = (top > 2.0 ** (60 - format_of(x).bias)) & (bottom < inf)
    square = ratio * ratio
    lost = select(is_ordinary, fma(-ratio, bottom, top) / bottom * (1 - 0.5 * square), kind(0))
    tail = fma(ratio * square, polynomial(square, coefficients_of(x).atan_terms), lost)
    side = copysign(kind(1), x)
    factor, turns = select(is_steep, -side, side), select(is_steep, kind(1), 1 - side)
    return copysign(_from_quarter_turns(turns, factor * ratio, factor * tail), y)
