"""Exponentials and the functions built on them, without branches so that their loops vectorise."""

from __future__ import annotations

from math import factorial

from tabular.jit import Scalar, f32, kernel
from tabular.jit.language import bitcast, copysign, fma, select, type_of
from tabular.ops.floats import clamp, coefficients_of, format_of, ordered_two_sum, polynomial

_SINH_SERIES = tuple(1 / factorial(n) for n in range(19, 1, -2))


@kernel
def _whole_and_bits(x: Scalar, factor: float, offset: int) -> tuple[Scalar, Scalar]:
    """The whole number nearest `x * factor`, and a word whose low bits are that plus `offset`."""
    rounder = format_of(x).rounder + offset
    shifted = fma(x, factor, rounder)
    return shifted - rounder, bitcast(shifted, format_of(x).bits)


@kernel
def _reduced(x: Scalar, offset: int) -> tuple[Scalar, Scalar, Scalar]:
    """The bits of `n + offset`, `head` and `tail`, where exp(x) = 2ⁿ (1 + head + tail)."""
    table = coefficients_of(x)
    whole, bits = _whole_and_bits(x, table.log2_e[0], offset)
    head, rest = fma(whole, -table.ln2[0], x), whole * -table.ln2[1]
    r = head + rest
    return bits, head, fma(r * r, polynomial(r, table.exp_terms), rest)


@kernel
def _power_of_two(biased: Scalar, like: Scalar) -> Scalar:
    return bitcast(biased << format_of(like).fraction_bits, type_of(like))


@kernel
def _scaled(x: Scalar, twice_biased: Scalar) -> Scalar:
    """`x` times a power of two, in two steps so that it can overflow or become subnormal."""
    half = twice_biased >> 1
    return x * _power_of_two(half, x) * _power_of_two(twice_biased - half, x)


@kernel
def _within_reach(x: Scalar) -> Scalar:
    """Beyond these bounds, exp(x) and half of it are zero or infinite."""
    return clamp(x, -105, 90) if type_of(x) is f32 else clamp(x, -747, 711)


@kernel
def exp(x: Scalar) -> Scalar:
    bits, head, tail = _reduced(_within_reach(x), 2 * format_of(x).bias)
    return _scaled(1 + (head + tail), bits)


@kernel
def _half_exp(x: Scalar) -> Scalar:
    bits, head, tail = _reduced(_within_reach(x), 2 * format_of(x).bias - 1)
    return _scaled(1 + (head + tail), bits)


@kernel
def exp_of_sum(x: Scalar, rest: Scalar) -> Scalar:
    """exp(x + rest), where `rest` is about the size of the last place of `x`."""
    bounded = _within_reach(x)
    bits, head, tail = _reduced(bounded, 2 * format_of(x).bias)
    tail = select(bounded == x, fma(rest, 1 + (head + tail), tail), tail)
    whole, lost = ordered_two_sum(type_of(x)(1), head)
    return _scaled(whole + (lost + tail), bits)


@kernel
def _moderate_exp(x: Scalar) -> Scalar:
    """exp(x), where that is known to be a normal float."""
    bits, head, tail = _reduced(x, format_of(x).bias)
    return (1 + (head + tail)) * _power_of_two(bits, x)


@kernel
def fast_exp(x: Scalar) -> Scalar:
    table, bounded = coefficients_of(x), _within_reach(x)
    whole, bits = _whole_and_bits(bounded, table.log2_e[0], 2 * format_of(x).bias)
    r = fma(whole, -table.ln2[0], bounded)
    return _scaled(fma(r, polynomial(r, table.fast_exp_terms), 1), bits)


@kernel
def exp2(x: Scalar) -> Scalar:
    table = coefficients_of(x)
    bounded = clamp(x, -152, 129) if type_of(x) is f32 else clamp(x, -1077, 1025)
    whole, bits = _whole_and_bits(bounded, 1.0, 2 * format_of(x).bias)
    fraction = bounded - whole
    r = fraction * table.ln2[0]
    tail = fma(r * r, polynomial(r, table.exp_terms), fraction * table.ln2[1])
    return _scaled(1 + fma(fraction, table.ln2[0], tail), bits)


@kernel
def expm1(x: Scalar) -> Scalar:
    bounded = clamp(x, -40, 89 if type_of(x) is f32 else 710)
    # Working on half the result keeps the largest power of two finite.
    bits, head, tail = _reduced(bounded, format_of(x).bias - 1)
    scale = _power_of_two(bits, x)
    half = fma(scale, tail, fma(scale, head, scale - 0.5))
    return select(abs(x) < 2.0**-60, x, half + half)


@kernel
def sigmoid(x: Scalar) -> Scalar:
    small = exp(-abs(x))
    one = type_of(x)(1)
    top = select(x < 0, small, one)
    bottom, lost = ordered_two_sum(one, small)
    inverse = 1 / bottom
    rough = top * inverse
    return fma(fma(-rough, lost, fma(-rough, bottom, top)), inverse, rough)


@kernel
def fast_sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + fast_exp(-x))


@kernel
def tanh(x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    near = fma(size * square, polynomial(square, coefficients_of(x).tanh_terms), size)
    far = 1 - 2 / (_moderate_exp(min(size + size, type_of(x)(44))) + 1)
    return copysign(select(size < 0.625, near, far), x)


@kernel
def fast_tanh(x: Scalar) -> Scalar:
    return copysign(1 - 2 / (fast_exp(2 * abs(x)) + 1), x)


@kernel
def sinh(x: Scalar) -> Scalar:
    size, square = abs(x), x * x
    near = fma(size * square, polynomial(square, _SINH_SERIES), size)
    half = _half_exp(size)
    return copysign(select(size < 1, near, half - 0.25 / half), x)


@kernel
def cosh(x: Scalar) -> Scalar:
    half = _half_exp(abs(x))
    return half + 0.25 / half


@kernel
def erf(x: Scalar) -> Scalar:
    table, size = coefficients_of(x), abs(x)
    near = fma(size, polynomial(x * x, table.erf_terms), size)
    beyond_one = clamp(size - 1, 0, 3 if type_of(x) is f32 else 5)
    far = 1 - _moderate_exp(polynomial(beyond_one, table.erfc_terms))
    return copysign(select(size < 1, near, far), x)
