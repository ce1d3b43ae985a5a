"""Fast readers for values as programs write them. What they refuse, a thorough reader may take."""

from __future__ import annotations

from functools import cache

import numpy as np

from tabular.jit import (
    Array,
    Const,
    Scalar,
    ScalarType,
    boolean,
    f32,
    f64,
    i32,
    i64,
    kernel,
    u32,
    u64,
)
from tabular.jit.language import (
    bitcast,
    bitmask,
    likely,
    load,
    load_vector,
    select,
    trailing_zeros,
    unlikely,
)
from tabular.text.parsing import date_lexer
from tabular.text.parsing.float_rounding import FLOAT32, FLOAT64, nearest
from tabular.text.parsing.number_lexer import parse_bool, parse_non_finite
from tabular_io.csv.convert import simd
from tabular_io.csv.convert.cell_loop import Context, Method
from tabular_io.csv.inference.stats import NEAR_DAYS, Seen

_ZEROS = 0x3030_3030_3030_3030
_PAST_NINE = 0x7676_7676_7676_7676
_TOP_BITS = 0x8080_8080_8080_8080
_POWERS = np.array([10**k for k in range(20)], np.uint64)
_EXACT_POWERS = np.array([float(10**k) for k in range(23)])
_MINUS, _ZERO = b"-0"


@kernel
def _eight_digits(digits: Scalar) -> Scalar:
    """The number in a word that has a digit's value in each byte, the first digit lowest."""
    pairs = (digits * (1 + (10 << 8)) >> 8) & 0x00FF_00FF_00FF_00FF
    fours = (pairs * (1 + (100 << 16)) >> 16) & 0x0000_FFFF_0000_FFFF
    return fours * (1 + (10_000 << 32)) >> 32


@kernel
def _digits(data: Array, start: int, stop: int) -> tuple[bool, Scalar]:
    """Whether 1 to 19 bytes are all digits, and their number."""
    digits = (load(data, start, u64) ^ _ZEROS) << u64(8 * (start - stop) & 63)
    faults, value = (digits + _PAST_NINE) | digits, _eight_digits(digits)
    if stop - start > 8:
        value = _shift_in(data, stop, stop - start > 16, value)
        first, second = (
            load(data, stop - 8, u64) ^ _ZEROS,
            load(data, max(stop - 16, start), u64) ^ _ZEROS,
        )
        faults |= (first + _PAST_NINE) | first | (second + _PAST_NINE) | second
    return faults & _TOP_BITS == 0, value


@kernel
def _shift_in(data: Array, stop: int, two_words: bool, value: Scalar) -> Scalar:
    if two_words:
        value = value * 10**8 + _eight_digits(load(data, stop - 16, u64) ^ _ZEROS)
    return value * 10**8 + _eight_digits(load(data, stop - 8, u64) ^ _ZEROS)


@kernel
def would_round(magnitude: Scalar) -> bool:
    """Whether a float64 cannot hold this uint64."""
    return bool(magnitude >> u64(trailing_zeros(magnitude) & 63) >> 53)


@kernel
def _integer(data: Array, start: int, stop: int, context: Context) -> tuple[bool, int, int]:
    negative = data[start] == _MINUS
    start += i64(negative)
    size = stop - start
    if unlikely(u64(size - 1) > 18):
        return False, 0, 0
    ok, magnitude = _digits(data, start, stop)
    ok &= (data[start] != _ZERO) | (size == 1)
    found = Seen.NUMBER | Seen.NEGATIVE * i64(negative)
    if unlikely(size > 15):
        ok &= magnitude <= i64.max
        found |= Seen.ROUNDED * i64(would_round(magnitude))
    return ok, select(negative, -i64(magnitude), i64(magnitude)), found


@cache
def integer_method(kind: ScalarType) -> Method:
    """Plain integers as a type that the caller chose."""

    @kernel
    def narrow(data: Array, start: int, stop: int, context: Context) -> tuple[bool, Scalar, int]:
        ok, value, found = _integer(data, start, stop, context)
        return ok & (kind(value) == value), kind(value), found

    return Method(narrow, kind)


@kernel
def _float(
    data: Array, start: int, stop: int, context: Context, kind: Const[ScalarType]
) -> tuple[bool, Scalar, int]:
    negative = data[start] == _MINUS
    first = start + i64(negative)
    # A bit for each byte that ends a run of digits.
    breaks = bitmask(load_vector(data, first, 32) - _ZERO > 9) | u64(1) << u64(stop - first & 31)
    whole = trailing_zeros(breaks)
    has_point = (data[first + whole] == context.options.point) & (first + whole < stop)
    places = select(has_point, trailing_zeros(breaks >> u64(whole + 1 & 63)), 0)
    end = first + whole + i64(has_point) + places
    if unlikely((whole + places == 0) | (stop - first > 31)):
        ok, special = parse_non_finite(data, start, stop)
        found = Seen.NAN if special != special else Seen.NUMBER | Seen.FRACTION | Seen.INFINITY
        return ok, kind(special), found
    ok, exponent = (data[first] != _ZERO) | (whole == 1), -places
    found = Seen.NUMBER | Seen.NEGATIVE * i64(negative)
    if end != stop:
        has_exponent, written = _exponent(data, end, stop)
        ok, exponent, found = ok & has_exponent, exponent + written, found | Seen.FRACTION
    if unlikely((_mark_bit(context) | Seen.FRACTION) & ~context.seen) and has_point:
        could_group = (places == 3) & (1 <= whole <= 3) & (data[first] != _ZERO) & (end == stop)
        is_point = context.options.point == ord(".")
        either = select(is_point, Seen.LIKE_1_POINT_234, Seen.LIKE_1_COMMA_234)
        found |= select(could_group, either, _mark_bit(context) | Seen.FRACTION)
    fits, significand = _significand(data, first, whole, places, end)
    if likely(kind is f64 and whole + places <= 15 and -22 <= exponent <= 0):
        # Both numbers are exact, so their quotient is correctly rounded.
        value = kind(f64(i64(significand)) / _EXACT_POWERS[-exponent])
    else:
        bits = nearest(significand, exponent, FLOAT64 if kind is f64 else FLOAT32)
        value = bitcast(bits, f64) if kind is f64 else bitcast(u32(bits), f32)
        ok &= fits & (value - value == 0) & (has_point | (end != stop) | (whole <= 15))
    return ok, select(negative, -value, value), found


@kernel
def _mark_bit(context: Context) -> int:
    return int(select(context.options.point == ord("."), Seen.POINT, Seen.COMMA))


@kernel
def _exponent(data: Array, start: int, stop: int) -> tuple[bool, int]:
    first = start + 1 + i64(data[start + 1] in (43, _MINUS))
    if data[start] | 32 != ord("e") or not 1 <= stop - first <= 3:
        return False, 0
    ok, exponent = _digits(data, first, stop)
    return ok, select(data[start + 1] == _MINUS, -i64(exponent), i64(exponent))


@kernel
def _significand(data: Array, first: int, whole: int, places: int, end: int) -> tuple[bool, Scalar]:
    """Whether the digits on both sides of the point make a uint64, and that."""
    if unlikely(whole + places > 19):
        while whole + places > 19 and whole and data[first] == _ZERO:
            first, whole = first + 1, whole - 1
        while places > 19 and not whole and data[end - places] == _ZERO:
            places -= 1
        if whole + places > 19:
            return False, u64(0)
    before = select(whole > 0, _digits(data, first, first + whole)[1], u64(0))
    after = select(places > 0, _digits(data, end - places, end)[1], u64(0))
    return True, before * _POWERS[places] + after


@kernel
def _float64(data: Array, start: int, stop: int, context: Context) -> tuple[bool, Scalar, int]:
    return _float(data, start, stop, context, f64)


@kernel
def _float32(data: Array, start: int, stop: int, context: Context) -> tuple[bool, Scalar, int]:
    return _float(data, start, stop, context, f32)


@kernel
def _bool(data: Array, start: int, stop: int, context: Context) -> tuple[bool, bool, int]:
    if context.options.declared and stop - start == 1:
        return data[start] | 1 == ord("1"), data[start] == ord("1"), Seen.BOOL
    ok, value = parse_bool(data, start, stop)
    return ok, value, Seen.BOOL


@kernel
def _date(data: Array, start: int, stop: int, context: Context) -> tuple[bool, Scalar, int]:
    ok, days = date_lexer.parse_date(data, start, stop)
    return ok, i32(days), Seen.DATE | Seen.FAR * i64(abs(days) >= NEAR_DAYS)


@kernel
def _time(data: Array, start: int, stop: int, context: Context) -> tuple[bool, int, int]:
    ok, nanoseconds = date_lexer.parse_time(data, start, stop)
    return ok, nanoseconds, Seen.TIME


@kernel
def moment_bits(seconds: int, nanoseconds: int, has_clock: bool, zoned: bool) -> int:
    """The `Seen` bits of a date or a timestamp."""
    found = select(zoned, Seen.ZONED, select(has_clock, Seen.NAIVE, Seen.DATE))
    found |= Seen.FAR * i64(abs(seconds) >= NEAR_DAYS * date_lexer.SECONDS_PER_DAY)
    return int(found | Seen.NANOSECONDS * i64(u32(nanoseconds) % 1000 != 0))


@kernel
def _timestamp(data: Array, start: int, stop: int, context: Context) -> tuple[bool, int, int]:
    ok, seconds, nanoseconds, zoned = date_lexer.parse_timestamp(data, start, stop)
    fits, ticks = date_lexer.to_ticks(seconds, nanoseconds, context.options.ticks)
    found = moment_bits(seconds, nanoseconds, stop - start > 10, zoned)
    return ok & (fits | (context.options.ticks == 0)), ticks, found


INTEGERS = Method(_integer, i64, simd.integers)
FLOATS = Method(_float64, f64, simd.floats)
SINGLES = Method(_float32, f32)
BOOLS = Method(_bool, boolean)
DATES = Method(_date, i32, simd.dates)
TIMES = Method(_time, i64)
TIMESTAMPS = Method(_timestamp, i64, simd.timestamps)
