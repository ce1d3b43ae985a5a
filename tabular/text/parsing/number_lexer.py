"""The number lexer: integers, decimals, floats and booleans, of any length, from text.

A `parse_` kernel returns `(ok, value)`, and the value means nothing unless `ok`. Numbers may have
a sign and leading zeros; a caller with a stricter grammar checks for those itself.
"""

from __future__ import annotations

from typing import NamedTuple

from tabular.jit import Array, Const, Scalar, f32, f64, i64, i128, kernel, u32, u64, u128
from tabular.jit.language import bitcast, leading_zeros, load, select, trailing_zeros, type_of
from tabular.text.parsing.float_rounding import FLOAT32, FLOAT64, FloatFormat, nearest, settle_tie

_POINT = ord(".")
_ONE_MORE_DIGIT_FITS = 10**18
# Far past any exponent that matters, even beside the longest run of zeros that a file can hold.
_LARGEST_EXPONENT = 10**15
_LOWER_CASE = 0x2020_2020
_TRUE, _FALS, _INF, _NAN, _INFI, _NITY = (
    int.from_bytes(word, "little") for word in (b"true", b"fals", b"inf", b"nan", b"infi", b"nity")
)


@kernel
def trim(data: Array, start: int, stop: int) -> tuple[int, int]:
    """The span without the spaces and tabs at its ends."""
    while start < stop and data[start] in (32, 9):
        start += 1
    while start < stop and data[stop - 1] in (32, 9):
        stop -= 1
    return start, stop


@kernel
def read_sign(data: Array, start: int, stop: int) -> tuple[bool, int]:
    """Whether the span starts with a minus, and where it goes on after any sign."""
    if start == stop:
        return False, start
    negative = data[start] == ord("-")
    return negative, start + i64(negative | (data[start] == ord("+")))


@kernel
def parse_bool(data: Array, start: int, stop: int) -> tuple[bool, bool]:
    """`true` or `false`, in any case."""
    if stop - start == 4:
        return load(data, start, u32) | _LOWER_CASE == _TRUE, True
    if stop - start == 5:
        return load(data, start, u32) | _LOWER_CASE == _FALS and data[stop - 1] | 32 == 101, False
    return False, False


@kernel
def parse_magnitude(data: Array, start: int, stop: int) -> tuple[bool, bool, Scalar]:
    """`(ok, negative, uint64 magnitude)` of an integer; not ok if the magnitude is past uint64."""
    negative, start = read_sign(data, start, stop)
    magnitude = u64(0)
    for position in range(start, stop):
        digit = data[position] - 48
        wide = u128(magnitude) * 10 + digit
        if digit > 9 or wide >> 64:
            return False, negative, magnitude
        magnitude = u64(wide)
    return start < stop, negative, magnitude


@kernel
def parse_int64(data: Array, start: int, stop: int) -> tuple[bool, Scalar]:
    """An integer; not ok if it is outside int64."""
    ok, negative, magnitude = parse_magnitude(data, start, stop)
    fits = magnitude <= u64(i64.max) + u64(negative)
    return ok & fits, select(negative, i64(~magnitude) + 1, i64(magnitude))


@kernel
def rounds_as_float64(magnitude: Scalar) -> bool:
    """Whether an unsigned integer has more significant bits than a float64."""
    return bool(type_of(magnitude).bits - leading_zeros(magnitude) - trailing_zeros(magnitude) > 53)


class NumberToken(NamedTuple):
    """A number as written. Its size is `significand * 10**exponent`, or a bit more if `cut`."""

    ok: bool
    negative: bool
    significand: Scalar  # uint64: the first 19 significant digits
    exponent: int
    cut: bool  # a later digit is not zero
    digits_start: int  # the digits and the point, without the sign and the exponent
    digits_stop: int
    places: int  # digits after the point, less the written exponent: 1.50e-1 has 3, 1e2 has -2
    is_integer: bool  # there is neither a point nor an exponent


@kernel
def scan_number(data: Array, start: int, stop: int, point: int = _POINT) -> NumberToken:
    """The parts of a number such as `-12`, `1.`, `.5` or `1.5E+3`. `point` is the decimal mark."""
    negative, first = read_sign(data, start, stop)
    significand, dropped, cut, point_at = u64(0), 0, False, -1
    position = first
    while position < stop:
        digit = data[position] - 48
        if digit > 9:
            if data[position] != point or point_at >= 0:
                break
            point_at = position
        elif significand < _ONE_MORE_DIGIT_FITS:
            significand = significand * 10 + digit
        else:
            dropped += 1
            cut |= digit != 0
        position += 1
    ok = position - first > i64(point_at >= 0)
    places = select(point_at >= 0, position - point_at - 1, 0)
    if position < stop:
        has_exponent, exponent = _parse_exponent(data, position, stop)
        ok &= has_exponent
        places -= exponent
    is_integer = point_at < 0 and position == stop
    return NumberToken(
        ok, negative, significand, dropped - places, cut, first, position, places, is_integer
    )


@kernel
def _parse_exponent(data: Array, start: int, stop: int) -> tuple[bool, int]:
    negative, first = read_sign(data, start + 1, stop)
    exponent = 0
    for position in range(first, stop):
        digit = data[position] - 48
        if digit > 9:
            return False, 0
        exponent = min(exponent * 10 + i64(digit), _LARGEST_EXPONENT)
    return data[start] | 32 == ord("e") and first < stop, select(negative, -exponent, exponent)


@kernel
def parse_decimal(
    data: Array, start: int, stop: int, precision: int, scale: int, point: int = _POINT
) -> tuple[bool, Scalar]:
    """A number times `10**scale`, as an int128. `precision` is at most 38.

    It is not ok if it has more than `precision` digits, or if it would have to be rounded.
    """
    ok, value, next_digit, more = parse_scaled(data, start, stop, precision, scale, point)
    return ok and next_digit == 0 and not more, value


@kernel
def parse_scaled(
    data: Array, start: int, stop: int, precision: int, scale: int, point: int = _POINT
) -> tuple[bool, Scalar, int, bool]:
    """`parse_decimal` for a caller that rounds: `(ok, value cut toward zero, next digit, more)`.

    `more` says whether any digit after the next is not zero.
    """
    number = scan_number(data, start, stop, point)
    if not number.ok:
        return False, i128(0), 0, False
    # The power of ten that a digit stands for, starting just above the first.
    power = scale - number.places
    for position in range(number.digits_start, number.digits_stop):
        power += i64(data[position] != point)
    value, next_digit, more = i128(0), 0, False
    for position in range(number.digits_start, number.digits_stop):
        if data[position] == point:
            continue
        digit = i64(data[position]) - 48
        power -= 1
        if digit and power >= precision:
            return False, i128(0), 0, False
        if power >= 0:
            value = value * 10 + digit
        elif power == -1:
            next_digit = digit
        else:
            more |= digit != 0
    for _ in range(min(power, precision)):
        value *= 10
    return True, select(number.negative, -value, value), next_digit, more


@kernel
def parse_non_finite(data: Array, start: int, stop: int) -> tuple[bool, Scalar]:
    """`nan`, `inf` or `infinity`, in any case and with any sign, as a float64."""
    negative, start = read_sign(data, start, stop)
    word = u32(0)
    if stop - start == 3:
        word = (
            u32(data[start]) | u32(data[start + 1]) << 8 | u32(data[start + 2]) << 16
        ) | 0x202020
    elif stop - start == 8 and load(data, start + 4, u32) | _LOWER_CASE == _NITY:
        word = u32(select(load(data, start, u32) | _LOWER_CASE == _INFI, _INF, 0))
    if word == _NAN:
        return True, f64(float("nan"))
    return word == _INF, select(negative, f64(float("-inf")), f64(float("inf")))


@kernel
def float_bits(
    data: Array, number: NumberToken, binary: Const[FloatFormat], thorough: Const[bool] = True
) -> tuple[bool, Scalar]:
    """`(settled, uint64 bits)` of the float nearest to a number, without its sign.

    Only a number of over 19 digits that lies very near a tie needs `thorough` to be settled.
    """
    bits = u64(0)
    # The true value lies between the significand and the one after it.
    for step in range(1 + i64(number.cut)):
        below = bits
        bits = nearest(number.significand + u64(step), number.exponent, binary)
        if step and bits != below:
            if not thorough:
                return False, bits
            span = number.digits_start, number.digits_stop
            return True, settle_tie(data, *span, -number.places, below, binary)
    return True, bits


@kernel
def parse_float64(
    data: Array, start: int, stop: int, point: int = _POINT, thorough: Const[bool] = True
) -> tuple[bool, Scalar]:
    """The float64 nearest to a number of any length, ties to even; or NaN or an infinity by name.

    A number too large for the type is infinite, as in Python's `float`. Without `thorough` the
    kernel compiles sooner, but refuses about one in 500 numbers of over 19 digits.
    """
    number = scan_number(data, start, stop, point)
    if not number.ok:
        return parse_non_finite(data, start, stop)
    ok, bits = float_bits(data, number, FLOAT64, thorough)
    return ok, bitcast(bits | u64(number.negative) << 63, f64)


@kernel
def parse_float32(data: Array, start: int, stop: int, point: int = _POINT) -> tuple[bool, Scalar]:
    """`parse_float64` for float32. It rounds once, where narrowing a float64 would round twice."""
    number = scan_number(data, start, stop, point)
    if not number.ok:
        ok, value = parse_non_finite(data, start, stop)
        return ok, f32(value)
    ok, bits = float_bits(data, number, FLOAT32)
    return ok, bitcast(u32(bits) | u32(number.negative) << 31, f32)
