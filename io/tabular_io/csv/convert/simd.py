"""Reading a block of short, ordinary cells with vector instructions.

A *sweep* is a kernel `(cells, first cell, context, values, missed) -> Seen bits`. One loop gathers
each cell's bytes as words; a second, which has no branch and so vectorises, checks and converts
them. It takes only what the plain reader of its type would, and marks the other cells as missed.
"""

from __future__ import annotations

import numpy as np

from tabular.jit import Array, Scalar, f64, i32, i64, kernel, u8, u32, u64
from tabular.jit.language import (
    bitcast,
    bitmask,
    grid,
    load,
    load_vector,
    local_array,
    select,
    trailing_zeros,
)
from tabular_io.csv.convert.cell_loop import BLOCK, Context
from tabular_io.csv.inference.stats import Seen
from tabular_io.csv.scanner.csv_scanner import Cells, span

_EACH_BYTE = 0x0101_0101_0101_0101
_MINUS = ord("-")
_POWERS = np.array([float(10**k) for k in range(16)])
_DATE, _CLOCK = (int.from_bytes(form, "little") for form in (b"0000-00-", b"00:00:00"))
_MICROSECONDS = 10**6


@kernel
def _non_digits(digits: Scalar) -> Scalar:
    """Not zero if some byte of a word is over 9."""
    return ((digits + 0x76 * _EACH_BYTE) | digits) & 0x80 * _EACH_BYTE


@kernel
def _pairs(digits: Scalar) -> Scalar:
    """In each byte, the number that its digit and the next make."""
    return (digits << 3) + (digits << 1) + (digits >> 8)


@kernel
def _number(digits: Scalar) -> Scalar:
    """The number that eight digits make. Vector units multiply only halves of words."""
    pairs = _pairs(digits) & 0x00FF_00FF_00FF_00FF
    first, second = u64(u32(pairs)) * (1 + (100 << 16)), (pairs >> 32) * (1 + (100 << 16))
    return (first >> 16 & 0xFFFF) * 10_000 + (second >> 16 & 0xFFFF)


@kernel
def integers(cells: Cells, cell: int, context: Context, values: Array, missed: Array) -> int:
    """Up to eight characters."""
    words, sizes = local_array(BLOCK, u64), local_array(BLOCK, u64)
    for k in range(len(values)):
        start, stop = span(cells, cell + k * cells.stride)
        words[k], sizes[k] = load(cells.data, start, u64), u64(stop - start)
    found = u64(0)
    for k in grid(len(values)):
        negative = words[k] & 0xFF == _MINUS
        digits, count = words[k] ^ 0x30 * _EACH_BYTE, sizes[k] - u64(negative)
        digits = select(negative, digits >> 8, digits)
        is_code = (digits & 0xFF == 0) & (count != 1)
        digits <<= (64 - 8 * count) & 63
        ok = (_non_digits(digits) == 0) & (sizes[k] <= 8) & (count - 1 < 8) & ~is_code
        magnitude = i64(_number(digits))
        values[k], missed[k] = select(negative, -magnitude, magnitude), u8(~ok)
        found |= select(ok, select(negative, u64(Seen.NUMBER | Seen.NEGATIVE), Seen.NUMBER), 0)
    return int(found)


@kernel
def floats(cells: Cells, cell: int, context: Context, values: Array, missed: Array) -> int:
    """Up to eight digits on each side of the mark, in a column that is known to have such."""
    wholes, parts = local_array(BLOCK, u64), local_array(BLOCK, u64)
    shapes, scales = local_array(BLOCK, u64), local_array(BLOCK, f64)
    data, point = cells.data, u8(context.options.point)
    for k in range(len(values)):
        start, stop = span(cells, cell + k * cells.stride)
        negative = data[start] == _MINUS
        start += i64(negative)
        whole = min(trailing_zeros(bitmask(load_vector(data, start, 16) == point)), stop - start)
        places = max(stop - start - whole - 1, 0)
        wholes[k], parts[k] = load(data, start, u64), load(data, stop - 8, u64)
        shapes[k], scales[k] = u64(whole | places << 32) | u64(negative) << 63, _POWERS[places & 15]
    known = Seen.FRACTION | select(point == ord("."), Seen.POINT, Seen.COMMA)
    most_digits = u64(select(context.seen & known == known, 15, 0))
    for k in grid(len(values)):
        whole, places = shapes[k] & 0xFFFF_FFFF, shapes[k] >> 32 & 0x7FFF_FFFF
        before = wholes[k] ^ 0x30 * _EACH_BYTE
        is_code = (before & 0xFF == 0) & (whole != 1)
        before <<= 64 - 8 * whole
        after = (parts[k] ^ 0x30 * _EACH_BYTE) & ~u64(0) << 64 - 8 * places
        ok = (whole - 1 < 8) & (places <= 8) & (whole + places <= most_digits) & ~is_code
        ok &= _non_digits(before) | _non_digits(after) == 0
        # Every step but the last is exact, so the quotient is correctly rounded.
        size = (f64(i32(_number(before))) * scales[k] + f64(i32(_number(after)))) / scales[k]
        values[k], missed[k] = bitcast(bitcast(size, u64) | shapes[k] & 1 << 63, f64), u8(~ok)
    return 0


@kernel
def _days(date: Scalar, day_digits: Scalar) -> tuple[bool, Scalar]:
    """Whether `YYYY-MM-` and two digits are an ordinary date from 1700 to 2199, and its day."""
    digits = date ^ _DATE
    ok = (_non_digits(digits) | _non_digits(day_digits) | digits & 0xFF00_00FF_0000_0000) == 0
    pairs = _pairs(digits)
    century, year = u32(pairs & 0xFF), u32(pairs >> 16 & 0xFF)
    month, day = u32(pairs >> 40 & 0xFF), u32(_pairs(day_digits) & 0xFF)
    length = select(month == 2, u32(28), 30 + ((month + (month >> 3)) & 1))
    ok &= (century - 17 < 5) & (month - 1 < 12) & (day - 1 < length)
    # Years start in March, as in `days_from_civil`. For these years, 5243 / 2**19 is a hundredth.
    year += 100 * century - u32(month <= 2)
    centuries, from_march = year * 5243 >> 19, select(month > 2, month - 3, month + 9)
    leap_days = (year >> 2) - centuries + (centuries >> 2)
    return ok, i32(365 * year + leap_days + ((979 * from_march + 15) >> 5) + day) - 719_469


@kernel
def dates(cells: Cells, cell: int, context: Context, values: Array, missed: Array) -> int:
    """`YYYY-MM-DD`."""
    heads, tails = local_array(BLOCK, u64), local_array(BLOCK, u64)
    for k in range(len(values)):
        start, stop = span(cells, cell + k * cells.stride)
        heads[k] = select(stop - start == 10, load(cells.data, start, u64), 0)
        tails[k] = load(cells.data, start + 8, u64)
    found = 0
    for k in grid(len(values)):
        ok, values[k] = _days(heads[k], (tails[k] ^ 0x3030) & 0xFFFF)
        missed[k] = u8(~ok)
        found |= select(ok, Seen.DATE, 0)
    return found


@kernel
def timestamps(cells: Cells, cell: int, context: Context, values: Array, missed: Array) -> int:
    """`YYYY-MM-DD HH:MM:SS`, perhaps with a `T`, up to six more digits and a `Z`."""
    heads, middles, clocks = (
        local_array(BLOCK, u64),
        local_array(BLOCK, u64),
        local_array(BLOCK, u64),
    )
    tails, shapes = local_array(BLOCK, u64), local_array(BLOCK, u64)
    data, ticks = cells.data, context.options.ticks
    for k in range(len(values)):
        start, stop = span(cells, cell + k * cells.stride)
        heads[k], middles[k] = load(data, start, u64), load(data, start + 8, u64)
        clocks[k], tails[k] = load(data, start + 11, u64), load(data, start + 19, u64)
        shapes[k] = u64(stop - start) << 8 | data[stop - 1]
    is_fine_enough, found = ticks == 0 or ticks >= _MICROSECONDS, 0
    for k in grid(len(values)):
        ok, days = _days(heads[k], (middles[k] ^ 0x3030) & 0xFFFF)
        gap, clock = middles[k] >> 16 & 0xFF, clocks[k] ^ _CLOCK
        ok &= ((gap == 32) | (gap == 84)) & (_non_digits(clock) | clock & 0xFF00_00FF_0000 == 0)
        pairs = _pairs(clock)
        hour, minute, second = pairs & 0xFF, pairs >> 24 & 0xFF, pairs >> 48 & 0xFF
        zoned = shapes[k] & 0xFF == ord("Z")
        extra = (shapes[k] >> 8) - u64(zoned) - 19
        fraction = (tails[k] ^ (0x30 * _EACH_BYTE & ~0xFF | ord("."))) & ~(~u64(0) << 8 * extra)
        ok &= (extra <= 7) & (extra != 1) & (_non_digits(fraction) | fraction & 0xFF == 0)
        ok &= (hour < 24) & (minute < 60) & (second < 60) & is_fine_enough
        seconds = i64(days) * 86_400 + i64(3600 * hour + 60 * minute + second)
        microseconds = seconds * _MICROSECONDS + i64(_number(fraction << 8))
        values[k], missed[k] = microseconds * (ticks // _MICROSECONDS), u8(~ok)
        found |= select(ok, select(zoned, Seen.ZONED, Seen.NAIVE), 0)
    return found
