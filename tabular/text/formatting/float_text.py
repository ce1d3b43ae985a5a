"""The shortest text that reads back to the same float, laid out as Python's `repr` does it.

The digits come from the Schubfach method: scale the float and the two ends of its rounding
interval by one power of ten, so that the interval holds at most one multiple of ten.
"""

from __future__ import annotations

from functools import cache
from math import inf

import numpy as np

from tabular.jit import Array, Scalar, f64, i64, kernel, u8, u32, u64, u128
from tabular.jit.language import bitcast, leading_zeros, rint, select, store, type_of, unlikely
from tabular.text.formatting.digits import (
    ASCII_ZEROS,
    eight_digits,
    word_of,
    write_minus,
    write_padded,
    write_word,
)

_LOWEST_POWER, _HIGHEST_POWER = -292, 324
_MOST_DIGITS = 17
_TENS = np.array([10**k for k in range(_MOST_DIGITS + 2)], np.uint64)
_ZERO, _LEADING_ZEROS = word_of(b"0.0"), word_of(b"0.000000")
_NAN, _INF, _JSON_NAN, _JSON_INF = map(word_of, (b"nan", b"inf", b"NaN", b"Infinity"))
_SIXTEEN_ZEROS = ASCII_ZEROS << 64 | ASCII_ZEROS


@cache
def powers_of_ten() -> Array:
    """The first 128 bits of each power of ten, rounded up, as a low word and a high one."""
    entries = []
    for exponent in range(_LOWEST_POWER, _HIGHEST_POWER + 1):
        power = 10 ** abs(exponent)
        if exponent < 0:
            above, below = 1 << 127 + power.bit_length(), power
        else:
            above, below = power << 128, 1 << power.bit_length()
        entries.append((-(-above // below)).to_bytes(16, "little"))
    return np.frombuffer(b"".join(entries), "<u8")


@kernel
def _scaled(number: Scalar, powers: Array, entry: int) -> Scalar:
    """The whole part of a product with a power of ten, made odd if there is a fraction."""
    product = u128(number) * powers[entry + 1] + (u128(number) * powers[entry] >> 64)
    return u64(product >> 64) | u64(u64(product) > 1)


@kernel
def shortest(size: Scalar, powers: Array) -> tuple[Scalar, int]:
    """A positive finite float as uint64 digits, which may end in zeros, and a power of ten."""
    if type_of(size) is f64:
        bits, fraction_bits, bias = bitcast(size, u64), 52, 1075
    else:
        bits, fraction_bits, bias = u64(bitcast(size, u32)), 23, 150
    fraction, biased = bits & (1 << fraction_bits) - 1, i64(bits >> fraction_bits)
    significand, twos = fraction | u64(biased != 0) << fraction_bits, max(biased, 1) - bias
    # Below a power of two the floats are twice as dense.
    lopsided = (fraction == 0) & (biased > 1)
    # These are log10(2), log10(4 / 3) and log2(10) in fixed point.
    tens = twos * 1_262_611 - select(lopsided, 524_031, 0) >> 22
    shift, entry = u64(twos + (-tens * 1_741_647 >> 19) + 1), 2 * (-tens - _LOWEST_POWER)
    # All three count quarters. An odd significand does not own the ends of its interval.
    middle = _scaled(4 * significand << shift, powers, entry)
    low = _scaled(4 * significand - 2 + u64(lopsided) << shift, powers, entry) + (significand & 1)
    high = _scaled(4 * significand + 2 << shift, powers, entry) - (significand & 1)
    whole = middle >> 2
    coarse = whole // 10 * 10
    below, above = low <= 4 * coarse, 4 * coarse + 40 <= high
    if (whole >= 10) & (below != above):
        return coarse + 10 * u64(above), tens
    below, above = low <= 4 * whole, 4 * whole + 4 <= high
    nearer_above = middle + (whole & 1) > 4 * whole + 2
    return whole + u64(select(below != above, above, nearer_above)), tens


@kernel
def write_float(out: Array, position: int, value: Scalar, powers: Array, json: bool) -> int:
    """A float64 or a float32. With `json`, NaN and the infinities are spelt as `json` does."""
    size = abs(value)
    if unlikely(value != value):
        return write_word(out, position, select(json, _JSON_NAN, _NAN), 3)
    position = write_minus(out, position, bitcast(f64(value), i64) < 0)
    if unlikely(size == inf):
        return write_word(out, position, select(json, _JSON_INF, _INF), select(json, 8, 3))
    if size == 0:
        return write_word(out, position, _ZERO, 3)
    if type_of(size) is f64 and 1e-4 <= size < 1e7:
        # No other number of at most 15 digits reads back to the same float64.
        units = rint(size * 1e8)
        if units / 1e8 == size:
            return _write_fixed(out, position, i64(size), i64(units) - i64(size) * 10**8)
    digits, exponent = shortest(size, powers)
    count = (64 - leading_zeros(digits)) * 1233 >> 12
    count += i64(digits >= _TENS[count])
    return _lay_out(out, position, digits * _TENS[_MOST_DIGITS - count], exponent + count)


@kernel
def _write_fixed(out: Array, position: int, whole: int, fraction: int) -> int:
    """A whole part, and a fraction of eight digits less its trailing zeros."""
    digits = eight_digits(u64(fraction))
    position = write_word(out, write_padded(out, position, whole, 1), ord("."), 1)
    return write_word(out, position, digits | ASCII_ZEROS, 8 - (leading_zeros(digits | 1) >> 3))


@kernel
def _lay_out(out: Array, position: int, digits: Scalar, point: int) -> int:
    """Exactly 17 digits, `point` of which come before the decimal point."""
    upper = digits // 10**8
    first = upper // 10**8
    rest = u128(eight_digits(upper - first * 10**8))
    rest |= u128(eight_digits(digits - upper * 10**8)) << 64
    count = _MOST_DIGITS - (leading_zeros(rest) >> 3)
    rest |= _SIXTEEN_ZEROS
    if -4 < point <= 0:
        position = write_word(out, position, _LEADING_ZEROS, 2 - point)
    out[position] = u8(first) + ord("0")
    store(out, position + 1, rest)
    if -4 < point <= 0:
        return position + count
    is_plain = 0 < point < _MOST_DIGITS
    whole = select(is_plain, point, 1)
    out[position + whole] = ord(".")
    store(out, position + whole + 1, rest >> u128(8 * (whole - 1)))
    if is_plain:
        return int(position + 1 + max(count, whole + 1))
    position += count + i64(count > 1)
    out[position], out[position + 1] = ord("e"), u8(select(point > 0, ord("+"), ord("-")))
    return write_padded(out, position + 2, abs(point - 1), 2)
