"""Dates, times, timestamps and durations as ISO 8601 text. A fraction has no trailing zeros."""

from __future__ import annotations

from tabular.jit import Array, Scalar, i64, kernel, u8, u64
from tabular.jit.language import select
from tabular.text.formatting.digits import (
    ASCII_ZEROS,
    eight_digits,
    word_of,
    write_minus,
    write_unsigned,
    write_word,
)
from tabular.text.parsing.date_lexer import NANOSECONDS, SECONDS_PER_DAY, civil_from_days

_CLOCK, _MONTH_AND_DAY, _UTC = word_of(b"00:00:00"), word_of(b"-00-00"), word_of(b"+00:00")


@kernel
def write_date(out: Array, position: int, days: int) -> int:
    """`YYYY-MM-DD`. A year before 0 or after 9999 has a sign."""
    year, month, day = civil_from_days(days)
    sign = select(year < 0, ord("-"), ord("+"))
    position = write_word(out, position, sign, i64((year < 0) | (year > 9999)))
    position = write_unsigned(out, position, u64(abs(year)), 4)
    digits = eight_digits(u64(1000 * month + day)) >> 16
    return write_word(out, position, digits | _MONTH_AND_DAY, 6)


@kernel
def write_time(out: Array, position: int, nanoseconds: int) -> int:
    """`HH:MM:SS[.fraction]`, given the nanoseconds since midnight."""
    seconds = u64(nanoseconds) // NANOSECONDS
    spread = seconds // 3600 % 100 * 10**6 + seconds // 60 % 60 * 1000 + seconds % 60
    position = write_word(out, position, eight_digits(spread) | _CLOCK, 8)
    return _write_fraction(out, position, u64(nanoseconds) % NANOSECONDS)


@kernel
def write_timestamp(
    out: Array, position: int, ticks: int, per_second: int, separator: int, zoned: bool
) -> int:
    """A date, the separator and a time; if `zoned`, in UTC and with that offset."""
    per_day = per_second * SECONDS_PER_DAY
    position = write_word(out, write_date(out, position, ticks // per_day), separator, 1)
    position = write_time(out, position, ticks % per_day * (NANOSECONDS // per_second))
    return write_word(out, position, _UTC, 6 * i64(zoned))


@kernel
def write_duration(out: Array, position: int, ticks: int, per_second: int) -> int:
    """Such as `P1DT2H3M4.5S`, `-PT30M` or `PT0S`. A day is 24 hours."""
    size, unit = u64(abs(ticks)), u64(per_second)
    seconds, nanoseconds = size // unit, size % unit * (NANOSECONDS // unit)
    position = write_word(out, write_minus(out, position, ticks < 0), ord("P"), 1)
    position = _write_amount(out, position, seconds // SECONDS_PER_DAY, ord("D"))
    if size != 0 and seconds % SECONDS_PER_DAY == 0 and nanoseconds == 0:
        return position
    position = write_word(out, position, ord("T"), 1)
    position = _write_amount(out, position, seconds // 3600 % 24, ord("H"))
    position = _write_amount(out, position, seconds // 60 % 60, ord("M"))
    if size != 0 and seconds % 60 == 0 and nanoseconds == 0:
        return position
    position = _write_fraction(out, write_unsigned(out, position, seconds % 60), nanoseconds)
    return write_word(out, position, ord("S"), 1)


@kernel
def _write_amount(out: Array, position: int, amount: Scalar, letter: int) -> int:
    if amount == 0:
        return position
    return write_word(out, write_unsigned(out, position, amount), letter, 1)


@kernel
def _write_fraction(out: Array, position: int, nanoseconds: Scalar) -> int:
    if nanoseconds == 0:
        return position
    out[position], out[position + 1] = ord("."), u8(nanoseconds // 10**8) + ord("0")
    end = write_word(out, position + 2, eight_digits(nanoseconds % 10**8) | ASCII_ZEROS, 8)
    while out[end - 1] == ord("0"):
        end -= 1
    return end
