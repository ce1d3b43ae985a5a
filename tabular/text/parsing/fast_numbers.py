"""Fast paths for numbers as programs write them: SWAR for one, and SIMD for a block of short ones.

They take no plus sign and at most 19 digits, and leave what they refuse to `number_lexer`, with
which they agree. They load up to `MARGIN` bytes on either side of the text.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabular.column.spans import BLOCK, Spans, span_at
from tabular.jit import Array, Const, Scalar, ScalarType, f32, f64, i32, i64, kernel, u8, u32, u64
from tabular.jit.language import (
    bitcast,
    bitmask,
    grid,
    likely,
    load,
    load_vector,
    local_array,
    select,
    trailing_zeros,
    unlikely,
)
from tabular.text.parsing.float_rounding import FLOAT32, FLOAT64, nearest

MARGIN = 40
#: Every integer of so many digits is exact in a float64, and in a uint64.
FLOAT_DIGITS, WORD_DIGITS = 15, 19
ZEROS = 0x3030_3030_3030_3030

_POWERS = np.array([10**k for k in range(WORD_DIGITS + 1)], np.uint64)
_EXACT_POWERS = np.array([float(10**k) for k in range(23)])
_MINUS, _ZERO, _POINT = b"-0."


@kernel
def non_digits(digits: Scalar) -> Scalar:
    """Not zero if some byte of a word is over 9."""
    return ((digits + 0x7676_7676_7676_7676) | digits) & 0x8080_8080_8080_8080


@kernel
def digit_pairs(digits: Scalar) -> Scalar:
    """In each byte, the number that its digit and the next make."""
    return (digits << 3) + (digits << 1) + (digits >> 8)


@kernel
def _eight_digits(digits: Scalar) -> Scalar:
    """The number in a word that has a digit's value in each byte, the first digit lowest."""
    pairs = (digits * (1 + (10 << 8)) >> 8) & 0x00FF_00FF_00FF_00FF
    fours = (pairs * (1 + (100 << 16)) >> 16) & 0x0000_FFFF_0000_FFFF
    return fours * (1 + (10_000 << 32)) >> 32


@kernel
def eight_digits_simd(digits: Scalar) -> Scalar:
    """`_eight_digits` for a loop that vectorises: vector units multiply only halves of words."""
    pairs = digit_pairs(digits) & 0x00FF_00FF_00FF_00FF
    first, second = u64(u32(pairs)) * (1 + (100 << 16)), (pairs >> 32) * (1 + (100 << 16))
    return (first >> 16 & 0xFFFF) * 10_000 + (second >> 16 & 0xFFFF)


@kernel
def parse_digits(data: Array, start: int, stop: int) -> tuple[bool, Scalar]:
    """Whether 1 to 19 bytes are all digits, and their number as a uint64."""
    digits = (load(data, start, u64) ^ ZEROS) << u64(8 * (start - stop) & 63)
    faults, value = non_digits(digits), _eight_digits(digits)
    if stop - start > 8:
        middle = load(data, max(stop - 16, start), u64) ^ ZEROS
        last = load(data, stop - 8, u64) ^ ZEROS
        if stop - start > 16:
            value = value * 10**8 + _eight_digits(middle)
        value = value * 10**8 + _eight_digits(last)
        faults |= non_digits(middle) | non_digits(last)
    return faults == 0, value


@kernel
def scan_integer(data: Array, start: int, stop: int) -> tuple[bool, bool, Scalar]:
    """`(ok, negative, uint64 magnitude)`."""
    negative = data[start] == _MINUS
    start += i64(negative)
    if unlikely(u64(stop - start - 1) >= WORD_DIGITS):
        return False, negative, u64(0)
    ok, magnitude = parse_digits(data, start, stop)
    return ok, negative, magnitude


class FloatToken(NamedTuple):
    """From `first` come `whole` digits, perhaps a point, and `places` digits up to `end`."""

    negative: bool
    first: int
    whole: int
    places: int
    end: int


@kernel
def scan_float(data: Array, start: int, stop: int, point: int = _POINT) -> tuple[bool, FloatToken]:
    """Whether the text, which is not empty, is short and starts with a number; and its digits."""
    negative = data[start] == _MINUS
    first = start + i64(negative)
    # A bit for each byte that ends a run of digits.
    breaks = bitmask(load_vector(data, first, 32) - _ZERO > 9) | u64(1) << u64(stop - first & 31)
    whole = trailing_zeros(breaks)
    has_point = (data[first + whole] == point) & (first + whole < stop)
    places = select(has_point, trailing_zeros(breaks >> u64(whole + 1 & 63)), 0)
    end = first + whole + i64(has_point) + places
    ok = (whole + places != 0) & (stop - first <= 31)
    return ok, FloatToken(negative, first, whole, places, end)


@kernel
def float_value(
    data: Array, token: FloatToken, stop: int, kind: Const[ScalarType]
) -> tuple[bool, Scalar]:
    """The nearest float to a token, with any exponent up to `stop`. An overflow is not ok."""
    ok, exponent = True, -token.places
    if token.end != stop:
        ok, written = _parse_exponent(data, token.end, stop)
        exponent += written
    fits, significand = _significand(data, token.first, token.whole, token.places, token.end)
    if likely(kind is f64 and token.whole + token.places <= FLOAT_DIGITS and -22 <= exponent <= 0):
        # Both numbers are exact, so their quotient is correctly rounded.
        value = kind(f64(i64(significand)) / _EXACT_POWERS[-exponent])
    else:
        bits = nearest(significand, exponent, FLOAT64 if kind is f64 else FLOAT32)
        value = bitcast(bits, f64) if kind is f64 else bitcast(u32(bits), f32)
        ok &= fits & (value - value == 0)
    return ok, select(token.negative, -value, value)


@kernel
def _parse_exponent(data: Array, start: int, stop: int) -> tuple[bool, int]:
    first = start + 1 + i64(data[start + 1] in (43, _MINUS))
    if data[start] | 32 != ord("e") or not 1 <= stop - first <= 3:
        return False, 0
    ok, exponent = parse_digits(data, first, stop)
    return ok, select(data[start + 1] == _MINUS, -i64(exponent), i64(exponent))


@kernel
def _significand(data: Array, first: int, whole: int, places: int, end: int) -> tuple[bool, Scalar]:
    """Whether the digits on both sides of the point make a uint64, and that."""
    if unlikely(whole + places > WORD_DIGITS):
        while whole + places > WORD_DIGITS and whole and data[first] == _ZERO:
            first, whole = first + 1, whole - 1
        while places > WORD_DIGITS and not whole and data[end - places] == _ZERO:
            places -= 1
        if whole + places > WORD_DIGITS:
            return False, u64(0)
    before = select(whole > 0, parse_digits(data, first, first + whole)[1], u64(0))
    after = select(places > 0, parse_digits(data, end - places, end)[1], u64(0))
    return True, before * _POWERS[places] + after


# Each of the following gathers a block's bytes as words in one loop. A second loop, which has no
# branch and so vectorises, checks and converts them. A number with a leading zero is `missed`.


@kernel
def parse_short_integers(spans: Spans, values: Array, missed: Array) -> tuple[bool, bool]:
    """Up to eight characters, as int64. It says whether it took any, and any with a minus."""
    words, sizes = local_array(BLOCK, u64), local_array(BLOCK, u64)
    for k in range(len(values)):
        start, stop = span_at(spans, k)
        words[k], sizes[k] = load(spans.data, start, u64), u64(stop - start)
    found = u64(0)
    for k in grid(len(values)):
        negative = words[k] & 0xFF == _MINUS
        digits, count = words[k] ^ ZEROS, sizes[k] - u64(negative)
        digits = select(negative, digits >> 8, digits)
        has_leading_zero = (digits & 0xFF == 0) & (count != 1)
        digits <<= (64 - 8 * count) & 63
        ok = (non_digits(digits) == 0) & (sizes[k] <= 8) & (count - 1 < 8) & ~has_leading_zero
        magnitude = i64(eight_digits_simd(digits))
        values[k], missed[k] = select(negative, -magnitude, magnitude), u8(~ok)
        found |= select(ok, select(negative, u64(3), 1), 0)
    return found != 0, found > 1


@kernel
def parse_short_floats(spans: Spans, values: Array, missed: Array, point: int = _POINT) -> None:
    """Up to eight digits on each side of the point, as float64."""
    wholes, parts = local_array(BLOCK, u64), local_array(BLOCK, u64)
    shapes, scales = local_array(BLOCK, u64), local_array(BLOCK, f64)
    data, mark = spans.data, u8(point)
    for k in range(len(values)):
        start, stop = span_at(spans, k)
        negative = data[start] == _MINUS
        start += i64(negative)
        whole = min(trailing_zeros(bitmask(load_vector(data, start, 16) == mark)), stop - start)
        places = max(stop - start - whole - 1, 0)
        wholes[k], parts[k] = load(data, start, u64), load(data, stop - 8, u64)
        shapes[k], scales[k] = (
            u64(whole | places << 32) | u64(negative) << 63,
            _EXACT_POWERS[places & 15],
        )
    for k in grid(len(values)):
        whole, places = shapes[k] & 0xFFFF_FFFF, shapes[k] >> 32 & 0x7FFF_FFFF
        before = wholes[k] ^ ZEROS
        has_leading_zero = (before & 0xFF == 0) & (whole != 1)
        before <<= 64 - 8 * whole
        after = (parts[k] ^ ZEROS) & ~u64(0) << 64 - 8 * places
        ok = (whole - 1 < 8) & (places <= 8) & (whole + places <= FLOAT_DIGITS) & ~has_leading_zero
        ok &= non_digits(before) | non_digits(after) == 0
        # Every step but the last is exact, so the quotient is correctly rounded.
        size = (
            f64(i32(eight_digits_simd(before))) * scales[k] + f64(i32(eight_digits_simd(after)))
        ) / scales[k]
        values[k], missed[k] = bitcast(bitcast(size, u64) | shapes[k] & 1 << 63, f64), u8(~ok)
