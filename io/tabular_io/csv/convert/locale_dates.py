"""Full parsers for dates, times and timestamps as people write them.

2024/1/31   31.01.2024   1/31/2024   31-Jan-2024   Wed, January 31st, 2024
9:05   9:05:30.25 PM   and after a time: Z, UTC, GMT, +01, +0100, +01:00
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabular.jit import Array, Scalar, i32, i64, kernel, u8
from tabular.jit.language import select
from tabular.text.parsing import date_lexer
from tabular_io.cell_shapes import MONTHS, WEEKDAYS
from tabular_io.csv.convert.cell_loop import Context, Method
from tabular_io.csv.convert.fast import datetime_bits
from tabular_io.csv.inference.stats import DATETIME, Seen


def _code(word: str) -> int:
    """What `_word` gives for these letters."""
    return sum((ord(letter) - 96) << 5 * k for k, letter in enumerate(reversed(word)))


_NAMES = {name[:size]: k for k, name in enumerate(MONTHS, 1) for size in (3, 9)} | {"sept": 9}
_MONTH_CODES, _MONTH_NUMBERS = np.array([(_code(name), k) for name, k in _NAMES.items()]).T.copy()
_WEEKDAYS = tuple(_code(name[:size]) for name in WEEKDAYS for size in (3, 9))
_ORDINALS = tuple(map(_code, ("st", "nd", "rd", "th")))
_UTC = tuple(map(_code, ("z", "utc", "gmt")))
_AM, _PM = _code("am"), _code("pm")
_SPACE, _COMMA, _DASH, _DOT, _SLASH, _COLON = b" ,-./:"
# As in POSIX, a year of two digits lies between 1969 and 2068.
_PIVOT = 69


class _DateField(NamedTuple):
    """A third of a date: a number and how many digits it has, or a month by name and none."""

    value: int
    digits: int


class _DateTime(NamedTuple):
    found: int  # 0 if the cell is none
    seconds: int
    nanoseconds: int


@kernel
def _number(data: Array, position: int, stop: int) -> tuple[int, int]:
    """Up to five digits as a number, and where they end."""
    value, stop = 0, min(stop, position + 5)
    while position < stop and data[position] - 48 <= 9:
        value, position = value * 10 + i64(data[position] - 48), position + 1
    return value, position


@kernel
def _word(data: Array, position: int, stop: int) -> tuple[int, int]:
    """Up to ten letters as one number, whatever their case, and where they end."""
    code, stop = 0, min(stop, position + 10)
    while position < stop and (data[position] | 32) - 97 < 26:
        code, position = code << 5 | i64(data[position] & 31), position + 1
    return code, position


@kernel
def _part(data: Array, start: int, stop: int) -> tuple[_DateField, int]:
    value, end = _number(data, start, stop)
    code, word_end = _word(data, end, stop)
    if end > start:
        is_ordinal = code in _ORDINALS and end - start <= 2
        return _DateField(value, end - start), select(is_ordinal, word_end, end)
    entry = 0
    while entry < len(_MONTH_CODES) and _MONTH_CODES[entry] != code:
        entry += 1
    if entry == len(_MONTH_CODES):
        return _DateField(0, 9), word_end
    return _DateField(_MONTH_NUMBERS[entry], 0), word_end


@kernel
def _gap(data: Array, position: int, stop: int) -> tuple[int, int]:
    """The mark between two parts, or else a space if there is any, and where the gap ends."""
    mark = 0
    if position < stop and data[position] in (_COMMA, _DASH, _DOT, _SLASH):
        mark, position = i64(data[position]), position + 1
    while position < stop and data[position] == _SPACE:
        mark, position = select(mark, mark, _SPACE), position + 1
    return mark, position


@kernel
def _read_date(data: Array, position: int, stop: int, order: int) -> tuple[int, int, int]:
    """`(Seen bits or 0, days, end)` of the date that starts a span."""
    code, end = _word(data, position, stop)
    if code in _WEEKDAYS:
        position = _gap(data, end, stop)[1]
    first = second = third = _DateField(0, 0)
    mark = other_mark = 0
    count = 0
    while count < 3:
        if count:
            other_mark = mark
            mark, position = _gap(data, position, stop)
        first, second = second, third
        third, position = _part(data, position, stop)
        count += 1
    is_named = first.digits == 0 or second.digits == 0
    if not is_named and (mark != other_mark or mark not in (_DASH, _DOT, _SLASH)):
        return 0, 0, position
    found = i64(Seen.DATE)
    year, month, day = third, second, first
    if first.digits == 4:
        year, day = first, third
    elif first.digits == 0:
        month, day = first, second
    elif not is_named:
        found |= _order_bits(first.value, second.value, mark)
        if order == Seen.MONTH_FIRST or (not order and found & Seen.MONTH_FIRST):
            month, day = first, second
    full_year = year.value
    if year.digits == 2 and (mark != _DOT or month.digits == day.digits == 2):
        found |= Seen.SHORT_YEAR
        full_year += select(year.value < _PIVOT, 2000, 1900)
    elif year.digits != 4:
        return 0, 0, position
    is_real = date_lexer.is_real_date(full_year, month.value, day.value)
    if not (is_real and month.digits <= 2 and 1 <= day.digits <= 2):
        return 0, 0, position
    return found, date_lexer.days_from_civil(full_year, month.value, day.value), position


@kernel
def _order_bits(first: int, second: int, mark: int) -> int:
    if first > 12 or second > 12:
        return int(select(first > 12, Seen.DAY_FIRST, Seen.MONTH_FIRST))
    return Seen.EITHER_FIRST * int(first != second) | Seen.SLASHED * int(mark != _DOT)


@kernel
def _read_clock(data: Array, start: int, stop: int) -> tuple[bool, int, int, int]:
    """`(ok, seconds, nanoseconds, end)` of the time that starts a span."""
    hour, end = _number(data, start, stop)
    if not 1 <= end - start <= 2 or end + 3 > stop or data[end] != _COLON:
        return False, 0, 0, start
    minute, second, nanoseconds = date_lexer.two_digits(data, end + 1), 0, 0
    end += 3
    if end + 3 <= stop and data[end] == _COLON:
        second = date_lexer.two_digits(data, end + 1)
        nanoseconds, end = date_lexer.read_fraction(data, end + 3, stop)
    ok = hour < 24 and 0 <= minute < 60 and 0 <= second < 60
    code, word_end = _word(data, end + i64(end < stop and data[end] == _SPACE), stop)
    if code in (_AM, _PM):
        ok &= 1 <= hour <= 12
        hour, end = select(hour == 12, 0, hour) + 12 * i64(code == _PM), word_end
    return ok, 3600 * hour + 60 * minute + second, nanoseconds, end


@kernel
def _read_zone(data: Array, start: int, stop: int) -> tuple[bool, int]:
    start += i64(data[start] == _SPACE)
    code, end = _word(data, start, stop)
    if code in _UTC:
        if end == stop:
            return True, 0
        start = end
    return date_lexer.parse_offset(data, start, stop)


@kernel
def _read_datetime(data: Array, start: int, stop: int, order: int) -> _DateTime:
    is_time = stop - start > 3 and _COLON in (data[start + 1], data[start + 2])
    found, seconds, position = 0, 0, start
    if not is_time:
        found, days, position = _read_date(data, start, stop, order)
        seconds = days * date_lexer.SECONDS_PER_DAY
        if not found or position == stop:
            return _DateTime(
                select(found, found | datetime_bits(seconds, 0, False, False), 0), seconds, 0
            )
        position += i64(data[position] == _COMMA)
        if position == stop or data[position] not in (_SPACE, 84, 116):
            return _DateTime(0, 0, 0)
        position += 1
        while position < stop and data[position] == _SPACE:
            position += 1
    ok, clock, nanoseconds, end = _read_clock(data, position, stop)
    if is_time or not ok:
        return _DateTime(Seen.TIME * i64(ok and end == stop), clock, nanoseconds)
    offset = 0
    if end < stop:
        ok, offset = _read_zone(data, end, stop)
    seconds += clock - offset
    found = found & ~Seen.DATE | datetime_bits(seconds, nanoseconds, True, end < stop)
    return _DateTime(found * i64(ok), seconds, nanoseconds)


@kernel
def _probe(data: Array, start: int, stop: int, context: Context) -> tuple[bool, int, int]:
    found = _read_datetime(data, start, stop, 0).found
    return found != 0, 0, found


PROBE = Method(_probe, u8)


@kernel
def _read_unambiguous(data: Array, start: int, stop: int, context: Context) -> _DateTime:
    """A cell's datetime; none if it depends on an order that is not known."""
    datetime = _read_datetime(data, start, stop, context.options.order)
    is_open = not context.options.order and datetime.found & Seen.EITHER_FIRST != 0
    return _DateTime(datetime.found * i64(not is_open), datetime.seconds, datetime.nanoseconds)


@kernel
def _to_date(data: Array, start: int, stop: int, context: Context) -> tuple[bool, Scalar, int]:
    found, seconds, nanoseconds = _read_unambiguous(data, start, stop, context)
    is_midnight = seconds % date_lexer.SECONDS_PER_DAY == 0 and nanoseconds == 0
    return found & DATETIME != 0 and is_midnight, i32(seconds // date_lexer.SECONDS_PER_DAY), 0


@kernel
def _to_time(data: Array, start: int, stop: int, context: Context) -> tuple[bool, int, int]:
    ok, seconds, nanoseconds, end = _read_clock(data, start, stop)
    return ok and end == stop, seconds * date_lexer.NANOSECONDS + nanoseconds, 0


@kernel
def _to_timestamp(data: Array, start: int, stop: int, context: Context) -> tuple[bool, int, int]:
    found, seconds, nanoseconds = _read_unambiguous(data, start, stop, context)
    fits, ticks = date_lexer.to_ticks(seconds, nanoseconds, context.options.ticks)
    return found & DATETIME != 0 and fits, ticks, 0


DATES = Method(_to_date, i32)
TIMES = Method(_to_time, i64)
TIMESTAMPS = Method(_to_timestamp, i64)
