"""Dates and timestamps of any year, and durations, from text.

A `read_` kernel puts what it finds in `data[start:stop]` into `out[row]`, and says if it could.
"""

from __future__ import annotations

from tabular.functions.parsing.numbers import read_sign
from tabular.functions.parsing.temporal import (
    NANOSECONDS,
    SECONDS_PER_DAY,
    parse_timestamp,
    read_fraction,
)
from tabular.jit import Array, Scalar, i32, i64, i128, kernel, u8
from tabular.jit.language import copy, likely, local_array, select

_LONGEST = 64
_SECONDS_PER_CYCLE = 146_097 * SECONDS_PER_DAY  # the calendar repeats every 400 years
_UNIT_LETTERS = b"WDHMS"
_UNIT_SECONDS = (7 * SECONDS_PER_DAY, SECONDS_PER_DAY, 3600, 60, 1)


@kernel
def read_date(data: Array, start: int, stop: int, out: Array, row: int) -> Scalar:
    """A date, or the date of a timestamp as it is written."""
    text, first, last, cycles = _with_usual_date(data, start, stop)
    ok, seconds = True, 0
    for k in range(2 - i64(last - first == 10)):
        end = select(k == 0, last, min(first + 10, last))
        parsed, seconds, _, _ = parse_timestamp(text, first, end)
        ok &= parsed
    days = seconds // SECONDS_PER_DAY + cycles * (_SECONDS_PER_CYCLE // SECONDS_PER_DAY)
    out[row] = i32(days)
    return ok & (out[row] == days)


@kernel
def read_timestamp(
    data: Array,
    start: int,
    stop: int,
    out: Array,
    row: int,
    per_second: int,
    rounding: bool,
    zoned: Array,
) -> Scalar:
    text, first, last, cycles = _with_usual_date(data, start, stop)
    ok, seconds, nanoseconds, zoned[row] = parse_timestamp(text, first, last)
    whole = i128(cycles) * _SECONDS_PER_CYCLE + seconds
    ticks = _ticks(whole, nanoseconds, per_second, rounding)
    out[row] = i64(ticks)
    return ok & (out[row] == ticks)


@kernel
def read_duration(
    data: Array, start: int, stop: int, out: Array, row: int, per_second: int, rounding: bool
) -> Scalar:
    """ISO 8601 without years and months, which have no one length; or `H:MM[:SS[.fraction]]`."""
    negative, start = read_sign(data, start, stop)
    if start < stop and data[start] == ord("P"):
        ok, seconds, nanoseconds = _iso_duration(data, start + 1, stop)
    else:
        ok, seconds, nanoseconds = _clock_duration(data, start, stop)
    ticks = _ticks(seconds, nanoseconds, per_second, rounding)
    ticks = select(negative, -ticks, ticks)
    out[row] = i64(ticks)
    return ok & (out[row] == ticks)


@kernel
def _ticks(seconds: Scalar, nanoseconds: int, per_second: int, rounding: bool) -> Scalar:
    half = select(rounding, NANOSECONDS // 2 - i64(seconds < 0), 0)
    return seconds * per_second + (nanoseconds * per_second + half) // NANOSECONDS


@kernel
def _digits(data: Array, start: int, stop: int, most: int) -> tuple[int, int]:
    """The number in the first `most` digits of a span, at most 18, and where they end."""
    number, end = 0, start
    while end < min(stop, start + most) and data[end] - 48 < 10:
        number = 10 * number + i64(data[end] - 48)
        end += 1
    return number, end


@kernel
def _with_usual_date(data: Array, start: int, stop: int) -> tuple[Array, int, int, int]:
    """A span that starts with `YYYY-MM-DD`, and how many times 400 years to add to that.

    The year may have had a sign or more digits, and the month and the day only one.
    """
    if likely(stop - start >= 10 and data[start + 7] == data[start + 4] == ord("-")):  # noqa: SIM102
        if data[start] - 48 < 10 and data[start + 9] - 48 < 10:
            return data, start, stop, 0
    negative, first = read_sign(data, start, stop)
    year, year_end = _digits(data, first, stop, 13)
    month, month_end = _digits(data, year_end + 1, stop, 2)
    day, end = _digits(data, month_end + 1, stop, 2)
    if year_end - first < 4 or day == 0 or stop - end > _LONGEST - 10:
        return data, start, start, 0
    year = select(negative, -year, year)
    text, spread = local_array(_LONGEST, u8), (2000 + year % 400) * 10**6 + month * 1000 + day
    for k in range(9, -1, -1):
        text[k] = u8(spread % 10 + 48)
        spread //= 10
    text[4], text[7] = data[year_end], data[month_end]
    copy(text, 10, data, end, stop - end)
    return text, 0, 10 + stop - end, year // 400 - 5


@kernel
def _iso_duration(data: Array, start: int, stop: int) -> tuple[Scalar, Scalar, int]:
    seconds, nanoseconds, position, in_time = i128(0), 0, start, False
    for unit, length in enumerate(_UNIT_SECONDS):
        if length == 3600 and position + 1 < stop and data[position] == ord("T"):
            position, in_time = position + 1, True
        amount, end = _digits(data, position, stop, 18)
        fraction, after = read_fraction(data, end, stop) if length == 1 else (0, end)
        is_allowed = in_time or length > 3600
        if is_allowed and position < end and after < stop and data[after] == _UNIT_LETTERS[unit]:
            seconds, nanoseconds, position = seconds + i128(amount) * length, fraction, after + 1
    return start < position == stop, seconds, nanoseconds


@kernel
def _clock_duration(data: Array, start: int, stop: int) -> tuple[Scalar, Scalar, int]:
    hours, position = _digits(data, start, stop, 18)
    ok, seconds, nanoseconds = start < position < stop, i128(hours) * 3600, 0
    for length in (60, 1):
        if position < stop:
            amount, end = _digits(data, position + 1, stop, 2)
            ok &= (data[position] == ord(":")) & (end == position + 3) & (amount < 60)
            nanoseconds, position = read_fraction(data, end, stop) if length == 1 else (0, end)
            seconds += amount * length
    return ok & (position == stop), seconds, nanoseconds
