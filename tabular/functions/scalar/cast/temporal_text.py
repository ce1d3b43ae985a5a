"""Parsers of dates, times, timestamps and durations, in all the spellings that a cast takes.

These are more than the ISO 8601 of `text.parsing`, which type inference relies on.
A `read_` kernel puts what it finds in `data[start:stop]` into `out[row]`, and says if it could.
"""

from __future__ import annotations

from tabular.jit import Array, Scalar, i32, i64, i128, kernel, u64
from tabular.jit.language import likely, select
from tabular.text.formatting.digits import word_of
from tabular.text.parsing.date_lexer import (
    NANOSECONDS,
    SECONDS_PER_DAY,
    days_from_civil,
    is_real_date,
    parse_date,
    parse_offset,
    read_fraction,
    two_digits,
)
from tabular.text.parsing.number_lexer import read_sign

_UNIT_LETTERS = b"WDHMS"
_UNIT_SECONDS = (7 * SECONDS_PER_DAY, SECONDS_PER_DAY, 3600, 60, 1)
_DATE_SEPARATORS = tuple(b"-/\\ ")
_TIME_SEPARATORS = tuple(b" \tTt")
_EPOCH = word_of(b"epoch")
_UTC_NAMES = tuple(map(word_of, (b"z", b"utc", b"gmt")))


@kernel
def read_date(data: Array, start: int, stop: int, out: Array, row: int) -> Scalar:
    """A date, or the date of a timestamp as it is written."""
    ok, days, _, _, end = _scan_moment(data, start, stop)
    out[row] = i32(days)
    return ok and out[row] == days and (end == stop or _scan_zone(data, end, stop)[0])


@kernel
def read_time(data: Array, start: int, stop: int, out: Array, row: int) -> Scalar:
    """A time of day, or that of a timestamp, as it is written."""
    ok, seconds, nanoseconds, end = _scan_clock(data, start, stop)
    if not likely(ok):
        ok, _, seconds, nanoseconds, end = _scan_moment(data, start, stop)
    if end < stop:
        is_zone, _, is_named = _scan_zone(data, end, stop)
        ok &= is_zone and not is_named  # a name may as well be "PM"
    out[row] = seconds * NANOSECONDS + nanoseconds
    return ok & (seconds < SECONDS_PER_DAY)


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
    named: Array,
) -> Scalar:
    """A `zoned` row is in UTC. A `named` one ends in a word, which should name its zone."""
    ok, days, seconds, nanoseconds, end = _scan_moment(data, start, stop)
    if ok and end < stop:
        ok, offset, is_named = _scan_zone(data, end, stop)
        seconds -= offset
        zoned[row], named[row] = True, ok & is_named
    ticks = _ticks(i128(days) * SECONDS_PER_DAY + seconds, nanoseconds, per_second, rounding)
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
def lower_word(data: Array, start: int, stop: int) -> Scalar:
    """The `word_of` a span in lower case, to compare with words of up to seven letters."""
    word = u64(0)
    for position in range(min(stop, start + 8) - 1, start - 1, -1):
        byte = data[position]
        word = word << 8 | select(byte - 65 < 26, byte + 32, max(byte, 1))
    return word


@kernel
def _skip_blanks(data: Array, position: int, stop: int) -> int:
    while position < stop and data[position] in (32, 9):
        position += 1
    return position


@kernel
def _scan_date(data: Array, start: int, stop: int) -> tuple[bool, int, int]:
    """`(ok, days, end)` of a year, a month and a day, with the same separator twice.

    A year has three digits or more, since `01/02/03` could be in any order.
    """
    is_iso, days = parse_date(data, start, min(start + 10, stop))
    if likely(is_iso):
        return True, days, start + 10
    negative, first = read_sign(data, start, stop)
    year, year_end = _digits(data, first, stop, 13)
    month, month_end = _digits(data, year_end + 1, stop, 2)
    day, end = _digits(data, month_end + 1, stop, 2)
    year = select(negative, -year, year)
    if year_end - first < 3 or not is_real_date(year, month, day):
        return lower_word(data, start, stop) == _EPOCH, 0, stop
    ok = data[year_end] == data[month_end] and data[year_end] in _DATE_SEPARATORS
    return ok, days_from_civil(year, month, day), end


@kernel
def _scan_clock(data: Array, start: int, stop: int) -> tuple[bool, int, int, int]:
    """`(ok, seconds, nanoseconds, end)` of `H:M[:S[.fraction]]`, up to 24:00."""
    hour, end = _digits(data, start, stop, 9)
    if not start < end < stop or data[end] != ord(":"):
        return False, 0, 0, start
    minute_start = end + 1
    minute, end = _digits(data, minute_start, stop, 2)
    ok, second, nanoseconds = end > minute_start or end == stop, 0, 0
    if end < stop and data[end] == ord(":"):
        second_start = end + 1
        second, end = _digits(data, second_start, stop, 2)
        ok &= end > second_start or end == stop
        if end < stop and data[end] in (46, 44):
            is_point = data[end] == 46
            nanoseconds, after = read_fraction(data, end, stop)
            end = max(after, end + i64(is_point))
            while end < stop and data[end] - 48 < 10:  # finer than any unit
                end += 1
    seconds = 3600 * hour + 60 * minute + second
    ok &= (minute < 60) & (second < 60) & (seconds + i64(nanoseconds > 0) <= SECONDS_PER_DAY)
    return ok, seconds, nanoseconds, end


@kernel
def _scan_moment(data: Array, start: int, stop: int) -> tuple[bool, int, int, int, int]:
    """`(ok, days, seconds, nanoseconds, end)` of a date and perhaps a time, before any zone."""
    ok, days, end = _scan_date(data, start, stop)
    if not ok or end == stop:
        return ok, days, 0, 0, stop
    is_apart = data[end] in _TIME_SEPARATORS
    ok, seconds, nanoseconds, end = _scan_clock(data, _skip_blanks(data, end + 1, stop), stop)
    return ok & is_apart, days, seconds, nanoseconds, end


@kernel
def _scan_zone(data: Array, start: int, stop: int) -> tuple[bool, int, bool]:
    """`(ok, seconds east of UTC, is_named)` of an offset, or of a name that is yet to look up."""
    first = _skip_blanks(data, start, stop)
    if lower_word(data, first, stop) in _UTC_NAMES:
        return True, 0, False
    if first < stop and (data[first] | 32) - 97 < 26:
        ok = first > start
        for position in range(first, stop):
            ok &= 32 < data[position] < 127
        return ok, 0, True
    has_seconds = stop - first == 9 and data[first + 6] == ord(":")
    seconds = two_digits(data, first + 7) if has_seconds else 0
    ok, offset = parse_offset(data, first, stop - 3 * i64(has_seconds))
    if not (ok and 0 <= seconds < 60):
        return False, 0, False
    return True, offset + select(data[first] == ord("-"), -seconds, seconds), False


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
