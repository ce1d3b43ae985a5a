"""Fast parsers for values as programs write them. What they refuse, a full parser may take.

A *block parser* is a SIMD kernel `(spans, context, values, missed) -> Seen bits` for short cells.
It takes only what the fast parser of its type would, and marks the other cells as missed.
"""

from __future__ import annotations

from functools import cache

from tabular.column.spans import BLOCK, Spans, span_at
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
    u8,
    u32,
    u64,
)
from tabular.jit.language import grid, load, local_array, select, unlikely
from tabular.text.parsing import date_lexer
from tabular.text.parsing.fast_numbers import (
    FLOAT_DIGITS,
    ZEROS,
    digit_pairs,
    eight_digits_simd,
    float_value,
    non_digits,
    parse_short_floats,
    parse_short_integers,
    scan_float,
    scan_integer,
)
from tabular.text.parsing.number_lexer import parse_bool, parse_non_finite, rounds_as_float64
from tabular_io.csv.convert.cell_loop import Context, Method
from tabular_io.csv.inference.stats import NEAR_DAYS, Seen

_ZERO = ord("0")
_DATE, _CLOCK = (int.from_bytes(form, "little") for form in (b"0000-00-", b"00:00:00"))
_MICROSECONDS = 10**6


@kernel
def _integer(data: Array, start: int, stop: int, context: Context) -> tuple[bool, int, int]:
    ok, negative, magnitude = scan_integer(data, start, stop)
    first = start + i64(negative)
    ok &= (data[first] != _ZERO) | (stop - first == 1)
    found = Seen.NUMBER | Seen.NEGATIVE * i64(negative)
    if unlikely(stop - first > FLOAT_DIGITS):
        ok &= magnitude <= i64.max
        found |= Seen.ROUNDED * i64(rounds_as_float64(magnitude))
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
    is_number, token = scan_float(data, start, stop, context.options.point)
    if unlikely(not is_number):
        ok, special = parse_non_finite(data, start, stop)
        found = Seen.NAN if special != special else Seen.NUMBER | Seen.FRACTION | Seen.INFINITY
        return ok, kind(special), found
    negative, first, whole, places, end = token
    has_point = end != first + whole
    found = Seen.NUMBER | Seen.NEGATIVE * i64(negative) | Seen.FRACTION * i64(end != stop)
    if unlikely((_mark_bit(context) | Seen.FRACTION) & ~context.seen) and has_point:
        could_group = (places == 3) & (1 <= whole <= 3) & (data[first] != _ZERO) & (end == stop)
        is_point = context.options.point == ord(".")
        either = select(is_point, Seen.LIKE_1_POINT_234, Seen.LIKE_1_COMMA_234)
        found |= select(could_group, either, _mark_bit(context) | Seen.FRACTION)
    ok, value = float_value(data, token, stop, kind)
    ok &= (data[first] != _ZERO) | (whole == 1)
    # A longer integer may be rounded, which only the full parser records.
    return ok & ((first + whole != stop) | (whole <= FLOAT_DIGITS)), value, found


@kernel
def _mark_bit(context: Context) -> int:
    return int(select(context.options.point == ord("."), Seen.POINT, Seen.COMMA))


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
def datetime_bits(seconds: int, nanoseconds: int, has_clock: bool, zoned: bool) -> int:
    """The `Seen` bits of a date or a timestamp."""
    found = select(zoned, Seen.ZONED, select(has_clock, Seen.NAIVE, Seen.DATE))
    found |= Seen.FAR * i64(abs(seconds) >= NEAR_DAYS * date_lexer.SECONDS_PER_DAY)
    return int(found | Seen.NANOSECONDS * i64(u32(nanoseconds) % 1000 != 0))


@kernel
def _timestamp(data: Array, start: int, stop: int, context: Context) -> tuple[bool, int, int]:
    ok, seconds, nanoseconds, zoned = date_lexer.parse_timestamp(data, start, stop)
    fits, ticks = date_lexer.to_ticks(seconds, nanoseconds, context.options.ticks)
    found = datetime_bits(seconds, nanoseconds, stop - start > 10, zoned)
    return ok & (fits | (context.options.ticks == 0)), ticks, found


@kernel
def _integers_simd(spans: Spans, context: Context, values: Array, missed: Array) -> int:
    any_taken, any_negative = parse_short_integers(spans, values, missed)
    return Seen.NUMBER * int(any_taken) | Seen.NEGATIVE * int(any_negative)


@kernel
def _floats_simd(spans: Spans, context: Context, values: Array, missed: Array) -> int:
    """Only once the column is known to have fractions, since this records nothing of them."""
    known = Seen.FRACTION | select(context.options.point == ord("."), Seen.POINT, Seen.COMMA)
    if context.seen & known == known:
        parse_short_floats(spans, values, missed, context.options.point)
    else:
        for k in range(len(values)):
            missed[k] = 1
    return 0


@kernel
def _days(date: Scalar, day_digits: Scalar) -> tuple[bool, Scalar]:
    """Whether `YYYY-MM-` and two digits are an ordinary date from 1700 to 2199, and its day."""
    digits = date ^ _DATE
    ok = (non_digits(digits) | non_digits(day_digits) | digits & 0xFF00_00FF_0000_0000) == 0
    pairs = digit_pairs(digits)
    century, year = u32(pairs & 0xFF), u32(pairs >> 16 & 0xFF)
    month, day = u32(pairs >> 40 & 0xFF), u32(digit_pairs(day_digits) & 0xFF)
    length = select(month == 2, u32(28), 30 + ((month + (month >> 3)) & 1))
    ok &= (century - 17 < 5) & (month - 1 < 12) & (day - 1 < length)
    # Years start in March, as in `days_from_civil`. For these years, 5243 / 2**19 is a hundredth.
    year += 100 * century - u32(month <= 2)
    centuries, from_march = year * 5243 >> 19, select(month > 2, month - 3, month + 9)
    leap_days = (year >> 2) - centuries + (centuries >> 2)
    return ok, i32(365 * year + leap_days + ((979 * from_march + 15) >> 5) + day) - 719_469


@kernel
def _dates_simd(spans: Spans, context: Context, values: Array, missed: Array) -> int:
    """`YYYY-MM-DD`."""
    heads, tails = local_array(BLOCK, u64), local_array(BLOCK, u64)
    for k in range(len(values)):
        start, stop = span_at(spans, k)
        heads[k] = select(stop - start == 10, load(spans.data, start, u64), 0)
        tails[k] = load(spans.data, start + 8, u64)
    found = 0
    for k in grid(len(values)):
        ok, values[k] = _days(heads[k], (tails[k] ^ 0x3030) & 0xFFFF)
        missed[k] = u8(~ok)
        found |= select(ok, Seen.DATE, 0)
    return found


@kernel
def _timestamps_simd(spans: Spans, context: Context, values: Array, missed: Array) -> int:
    """`YYYY-MM-DD HH:MM:SS`, perhaps with a `T`, up to six more digits and a `Z`."""
    heads, middles, clocks = (
        local_array(BLOCK, u64),
        local_array(BLOCK, u64),
        local_array(BLOCK, u64),
    )
    tails, shapes = local_array(BLOCK, u64), local_array(BLOCK, u64)
    data, ticks = spans.data, context.options.ticks
    for k in range(len(values)):
        start, stop = span_at(spans, k)
        heads[k], middles[k] = load(data, start, u64), load(data, start + 8, u64)
        clocks[k], tails[k] = load(data, start + 11, u64), load(data, start + 19, u64)
        shapes[k] = u64(stop - start) << 8 | data[stop - 1]
    is_fine_enough, found = ticks == 0 or ticks >= _MICROSECONDS, 0
    for k in grid(len(values)):
        ok, days = _days(heads[k], (middles[k] ^ 0x3030) & 0xFFFF)
        gap, clock = middles[k] >> 16 & 0xFF, clocks[k] ^ _CLOCK
        ok &= ((gap == 32) | (gap == 84)) & (non_digits(clock) | clock & 0xFF00_00FF_0000 == 0)
        pairs = digit_pairs(clock)
        hour, minute, second = pairs & 0xFF, pairs >> 24 & 0xFF, pairs >> 48 & 0xFF
        zoned = shapes[k] & 0xFF == ord("Z")
        extra = (shapes[k] >> 8) - u64(zoned) - 19
        fraction = (tails[k] ^ (ZEROS & ~0xFF | ord("."))) & ~(~u64(0) << 8 * extra)
        ok &= (extra <= 7) & (extra != 1) & (non_digits(fraction) | fraction & 0xFF == 0)
        ok &= (hour < 24) & (minute < 60) & (second < 60) & is_fine_enough
        seconds = i64(days) * 86_400 + i64(3600 * hour + 60 * minute + second)
        microseconds = seconds * _MICROSECONDS + i64(eight_digits_simd(fraction << 8))
        values[k], missed[k] = microseconds * (ticks // _MICROSECONDS), u8(~ok)
        found |= select(ok, select(zoned, Seen.ZONED, Seen.NAIVE), 0)
    return found


INTEGERS = Method(_integer, i64, _integers_simd)
FLOATS = Method(_float64, f64, _floats_simd)
SINGLES = Method(_float32, f32)
BOOLS = Method(_bool, boolean)
DATES = Method(_date, i32, _dates_simd)
TIMES = Method(_time, i64)
TIMESTAMPS = Method(_timestamp, i64, _timestamps_simd)
