"""128-bit integers and powers of ten, for kernels that work on decimals to inline.

A decimal is an int128 that counts units of `10 ** -scale`, of at most 38 digits.
"""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from tabular.jit import Array, Scalar, ScalarType, f64, i64, i128, kernel, u64, u128
from tabular.jit.language import bitcast, leading_zeros, likely, load, select, store

MOST_DIGITS = 38

_POWERS = np.array([divmod(10**k, 1 << 64)[::-1] for k in range(MOST_DIGITS + 1)], "u8").ravel()
#: The powers of ten that a float64 holds exactly.
EXACT_FLOAT_POWERS = np.array([float(10**k) for k in range(23)])


class Rounding(IntEnum):
    """Where a quotient goes that is not whole."""

    TOWARD_ZERO = 0
    DOWN = 1
    UP = 2
    HALF_EVEN = 3
    HALF_AWAY = 4


@kernel
def load_decimal(words: Array, row: int) -> Scalar:
    """One row of a decimal column's values, as an int128."""
    return load(words, 2 * row, i128)


@kernel
def store_decimal(words: Array, row: int, value: Scalar) -> None:
    store(words, 2 * row, i128(value))


@kernel
def power_of_ten(exponent: int) -> Scalar:
    """`10 ** exponent` as a uint128, for an exponent from 0 to 38."""
    return load(_POWERS, 2 * exponent, u128)


@kernel
def magnitude(value: Scalar) -> Scalar:
    """The size of an int128, as a uint128."""
    return u128(abs(value))


@kernel
def with_sign(size: Scalar, negative: Scalar) -> Scalar:
    """The int128 of this size and sign."""
    return select(negative, -i128(size), i128(size))


@kernel
def has_digits(value: Scalar, digits: int) -> Scalar:
    """Whether an int128 has at most this many digits."""
    return magnitude(value) < power_of_ten(digits)


@kernel
def divide(dividend: Scalar, divisor: Scalar) -> tuple[Scalar, Scalar]:
    """The quotient and the remainder of two uint128s. The divisor must not be 0."""
    if likely((dividend | divisor) >> 64 == 0):
        return u128(u64(dividend) // u64(divisor)), u128(u64(dividend) % u64(divisor))
    quotient = u128(0)
    for shift in range(leading_zeros(divisor) - leading_zeros(dividend), -1, -1):
        part = divisor << u128(shift)
        goes = dividend >= part
        dividend = select(goes, dividend - part, dividend)
        quotient = quotient << 1 | u128(goes)
    return quotient, dividend


@kernel
def multiply(left: Scalar, right: Scalar) -> tuple[Scalar, Scalar]:
    """The product of two int128s, and whether it has at most 38 digits."""
    if likely((i128(i64(left)) == left) & (i128(i64(right)) == right)):
        return i128(i64(left)) * i128(i64(right)), True
    a, b = magnitude(left), magnitude(right)
    # With enough leading zeros between them the product is below 2**128, so that it cannot wrap.
    # One bit short of that it is at least 2**127, and so too large, wrapped or not.
    stays_exact = leading_zeros(a) + leading_zeros(b) >= 128
    return left * right, stays_exact & (a * b < power_of_ten(MOST_DIGITS))


@kernel
def scale_up(value: Scalar, digits: int) -> tuple[Scalar, Scalar]:
    """`value * 10 ** digits`, and whether it has at most 38 digits. If not, it is ±10**38."""
    if likely(has_digits(value, MOST_DIGITS - digits)):
        return value * i128(power_of_ten(digits)), True
    return with_sign(power_of_ten(MOST_DIGITS), value < 0), False


@kernel
def scale_down(value: Scalar, digits: int, rounding: int) -> Scalar:
    """`value / 10 ** digits` as a whole number, for 0 to 38 digits."""
    return rounded_quotient(value, power_of_ten(digits), rounding)


@kernel
def rounded_quotient(value: Scalar, divisor: Scalar, rounding: int) -> Scalar:
    """A signed integer over a positive one, as an int128."""
    quotient, rest = divide(magnitude(i128(value)), u128(divisor))
    return rounded(quotient, rest, u128(divisor), value < 0, rounding)


@kernel
def rounded(
    quotient: Scalar, rest: Scalar, divisor: Scalar, negative: Scalar, rounding: int
) -> Scalar:
    """The int128 result of a division, given the outcome of dividing the sizes."""
    beyond = divisor - rest
    if rounding == Rounding.HALF_AWAY:
        away = rest >= beyond
    elif rounding == Rounding.HALF_EVEN:
        away = rest + u128(quotient & 1) > beyond
    else:
        away = (rest != 0) & (rounding == select(negative, Rounding.DOWN, Rounding.UP))
    return with_sign(quotient + u128(away), negative)


@kernel
def rescale(value: Scalar, shift: int, rounding: int, precision: int) -> tuple[Scalar, Scalar]:
    """The whole number nearest `value * 10 ** shift`, and whether `precision` digits hold it."""
    if abs(shift) > MOST_DIGITS:
        return i128(0), (shift < 0) | (value == 0)
    result = scale_down(value, -shift, rounding) if shift < 0 else scale_up(value, shift)[0]
    return result, has_digits(result, precision)


@kernel
def to_float(value: Scalar, scale: int, kind: ScalarType = f64) -> Scalar:
    """The float64, or float32, nearest to `value / 10 ** scale`."""
    size = magnitude(value)
    exact_bits, exact_scale = (53, 22) if kind is f64 else (24, 10)
    if likely((size >> exact_bits == 0) & (scale <= exact_scale)):
        return kind(i64(value)) / kind(EXACT_FLOAT_POWERS[scale])
    bits, exponent = _leading_quotient_bits(size, power_of_ten(scale))
    result = kind(f64(kind(bits)) * bitcast(u64(1023 + exponent) << 52, f64))
    return select(value < 0, -result, result)


@kernel
def _leading_quotient_bits(dividend: Scalar, divisor: Scalar) -> tuple[Scalar, int]:
    """A quotient as 56 or 57 bits times a power of two. Its last bit is set if it is inexact."""
    up, down = max(leading_zeros(dividend) - 1, 0), leading_zeros(divisor) - 1
    rest, divisor, bits = dividend << u128(up), divisor << u128(down), u64(0)
    for _ in range(57):
        goes = rest >= divisor
        rest = select(goes, rest - divisor, rest) << 1
        bits = bits << 1 | u64(goes)
    return bits | u64(rest != 0), down - up - 56
