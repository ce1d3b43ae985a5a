"""ISO 8601 dates, times and timestamps from text, and the calendar behind them.

The calendar is the proleptic Gregorian one. A `parse_` kernel's first result says whether the
text is such a value, and a real one: 30 February, 24:00 and leap seconds are not.
"""

from __future__ import annotations

import numpy as np

from tabular.jit import Array, Scalar, i64, i128, kernel, u32
from tabular.jit.language import select

NANOSECONDS = 10**9
SECONDS_PER_DAY = 86_400

_DAYS_PER_ERA = 146_097  # 400 years
_MARCH_OF_YEAR_0 = -719_468  # counting years from March puts the leap day last
_MONTH_LENGTHS = bytes([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_FRACTION_UNITS = np.array([10 ** (9 - digits) for digits in range(10)], np.int64)


@kernel
def days_from_civil(year: int, month: int, day: int) -> int:
    """Days since 1970-01-01. The month and the day count from 1."""
    year -= i64(month <= 2)
    day_of_year = (153 * select(month > 2, month - 3, month + 9) + 2) // 5 + day - 1
    return int(
        365 * year + (year >> 2) - year // 100 + year // 400 + day_of_year + _MARCH_OF_YEAR_0
    )


@kernel
def civil_from_days(days: int) -> tuple[int, int, int]:
    """`(year, month, day)` of a count of days since 1970-01-01.

    Within an era it is Neri and Schneider's method, in 32 bits, so that a loop of dates vectorises.
    """
    era = i64(days // _DAYS_PER_ERA) + -_MARCH_OF_YEAR_0 // _DAYS_PER_ERA
    quarter_days = 4 * (u32(days % _DAYS_PER_ERA) + -_MARCH_OF_YEAR_0 % _DAYS_PER_ERA) + 3
    century, of_century = quarter_days // _DAYS_PER_ERA, quarter_days % _DAYS_PER_ERA | 3
    year, day_of_year = 100 * century + of_century // 1461, of_century % 1461 >> 2
    packed, is_early = 2141 * day_of_year + 197_913, u32(day_of_year >= 306)
    month, day = (packed >> 16) - 12 * is_early, (packed & 0xFFFF) // 2141 + 1
    return 400 * era + i64(year + is_early), i64(month), i64(day)


@kernel
def is_real_date(year: int, month: int, day: int) -> bool:
    """Whether the calendar has this day."""
    if month < 1 or month > 12 or day < 1:
        return False
    if day <= _MONTH_LENGTHS[month]:
        return True
    return month == 2 and day == 29 and year & 3 == 0 and (year % 100 != 0 or year & 15 == 0)


@kernel
def two_digits(data: Array, position: int) -> int:
    """The number in two bytes; unless both are digits, a large negative one."""
    tens, units = data[position] - 48, data[position + 1] - 48
    return int(select((tens > 9) | (units > 9), -100_000, i64(tens) * 10 + i64(units)))


@kernel
def parse_date(data: Array, start: int, stop: int) -> tuple[bool, int]:
    """`(ok, days since 1970)` of `YYYY-MM-DD`."""
    if stop - start != 10 or data[start + 4] != ord("-") or data[start + 7] != ord("-"):
        return False, 0
    year = 100 * two_digits(data, start) + two_digits(data, start + 2)
    month, day = two_digits(data, start + 5), two_digits(data, start + 8)
    return year >= 0 and is_real_date(year, month, day), days_from_civil(year, month, day)


@kernel
def read_fraction(data: Array, position: int, stop: int) -> tuple[int, int]:
    """The nanoseconds in any `.123` at a position, and where it ends.

    It ends early, at a digit, rather than drop one that is finer than a nanosecond.
    """
    if position + 1 >= stop or data[position] not in (46, 44) or data[position + 1] - 48 > 9:
        return 0, position
    nanoseconds, digits = 0, 0
    position += 1
    while position < stop and data[position] - 48 <= select(digits < 9, 9, 0):
        if digits < 9:
            nanoseconds = nanoseconds * 10 + i64(data[position] - 48)
            digits += 1
        position += 1
    return nanoseconds * _FRACTION_UNITS[digits], position


@kernel
def read_clock(data: Array, start: int, stop: int) -> tuple[bool, int, int, int]:
    """`(ok, seconds, nanoseconds, end)` of the `HH:MM[:SS[.fraction]]` that starts the span."""
    if stop - start < 5 or data[start + 2] != ord(":"):
        return False, 0, 0, start
    hour, minute = two_digits(data, start), two_digits(data, start + 3)
    second, nanoseconds, end = 0, 0, start + 5
    if stop - start >= 8 and data[end] == ord(":"):
        second = two_digits(data, start + 6)
        nanoseconds, end = read_fraction(data, start + 8, stop)
    ok = ((hour | minute | second) >= 0) & (hour < 24) & (minute < 60) & (second < 60)
    return ok, 3600 * hour + 60 * minute + second, nanoseconds, end


@kernel
def parse_time(data: Array, start: int, stop: int) -> tuple[bool, int]:
    """`(ok, nanoseconds since midnight)` of `HH:MM[:SS[.fraction]]`."""
    ok, seconds, nanoseconds, end = read_clock(data, start, stop)
    return ok and end == stop, seconds * NANOSECONDS + nanoseconds


@kernel
def parse_offset(data: Array, start: int, stop: int) -> tuple[bool, int]:
    """`(ok, seconds east of UTC)` of `Z`, `+HH`, `+HHMM` or `+HH:MM`."""
    size = stop - start
    if size == 1:
        return data[start] | 32 == ord("z"), 0
    if size not in (3, 5, 6) or data[start] not in (43, 45):
        return False, 0
    hours = two_digits(data, start + 1)
    minutes = two_digits(data, stop - 2) if size > 3 else 0
    ok = 0 <= hours < 24 and 0 <= minutes < 60 and (size < 6 or data[start + 3] == ord(":"))
    return ok, (3600 * hours + 60 * minutes) * select(data[start] == ord("-"), -1, 1)


@kernel
def parse_timestamp(data: Array, start: int, stop: int) -> tuple[bool, int, int, bool]:
    """`(ok, seconds since 1970, nanoseconds, zoned)` of a date, `T` or a space, and a time.

    With an offset it is `zoned`, and the seconds are in UTC. A date alone is its midnight.
    """
    ok, days = parse_date(data, start, min(start + 10, stop))
    if not ok or stop - start == 10:
        return ok, days * SECONDS_PER_DAY, 0, False
    ok, seconds, nanoseconds, end = read_clock(data, start + 11, stop)
    ok &= data[start + 10] in (32, 84, 116)
    if end < stop:
        has_offset, offset = parse_offset(data, end + i64(data[end] == 32), stop)
        ok &= has_offset
        seconds -= offset
    return ok, days * SECONDS_PER_DAY + seconds, nanoseconds, end < stop


@kernel
def to_ticks(seconds: int, nanoseconds: int, ticks_per_second: int) -> tuple[bool, Scalar]:
    """`(ok, ticks)` of a timestamp; not ok if it is finer than a tick, or outside int64."""
    part = nanoseconds * ticks_per_second // NANOSECONDS
    ticks = i128(seconds) * ticks_per_second + part
    return (part * NANOSECONDS == nanoseconds * ticks_per_second) & (ticks == i64(ticks)), i64(
        ticks
    )
