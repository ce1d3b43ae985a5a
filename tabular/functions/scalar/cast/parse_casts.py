"""Casts from text to numbers, booleans, dates and times. Spaces around a value do not count."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.column.spans import BLOCK, Spans
from tabular.devices.cpu import CPU
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.functions.scalar.cast import temporal_text
from tabular.functions.scalar.cast.failures import CastMode, settled
from tabular.functions.scalar.cast.number_casts import converted_array
from tabular.functions.scalar.cast.temporal_text import lower_word
from tabular.functions.scalar.cast.time_zones import from_wall_clock
from tabular.functions.scalar.int128 import MOST_DIGITS, has_digits, magnitude, rounded
from tabular.jit import Array, Kernel, Scalar, f64, i64, i128, kernel, u8, u64, u128
from tabular.jit.language import grid, likely, local_array, select, store, type_of
from tabular.text.formatting.digits import word_of
from tabular.text.parsing import fast_numbers
from tabular.text.parsing.json_lexer import is_space
from tabular.text.parsing.number_lexer import (
    parse_float32,
    parse_float64,
    parse_magnitude,
    parse_scaled,
    scan_number,
)
from tabular.thresholds import thresholds

_TRUE = tuple(map(word_of, (b"true", b"t", b"yes", b"y", b"1")))
_FALSE = tuple(map(word_of, (b"false", b"f", b"no", b"n", b"0")))
#: In place of a `Rounding`: a number with a fraction is no integer.
_EXACTLY = -1


def parse_scalars(text: BytesColumn, kind: DataType, mode: CastMode) -> Column:
    values, ok, expected = _parsed(text, kind, mode)
    return settled(
        text, FixedColumn(kind, values, text.validity), ok, mode, f"it is not {expected}"
    )


def parse_integers(text: BytesColumn, dtype: DType, rounding: int) -> tuple[Array, Array]:
    """The values, and which rows held a number that is in range once rounded."""
    return _run(text, dtype, _read_integer, rounding)


def _parsed(text: BytesColumn, kind: DataType, mode: CastMode) -> tuple[Array, Array, str]:
    """The values, which rows held one, and what those should look like."""
    match kind:
        case DType(is_bool=True):
            return *_run(text, kind, _read_bool), "true or false"
        case DType(is_integer=True):
            rounding = mode.nearest if mode.rounding else _EXACTLY
            return *parse_integers(text, kind, rounding), "a whole number in range"
        case DType():
            wide = kind if kind is dtypes.float32 else dtypes.float64
            floats, ok = _run(text, wide, _read_float)
            values, fits = converted_array(floats, kind)
            return values, ok & fits, "a number in range"
        case types.Decimal():
            read = _read_decimal if kind.precision <= MOST_DIGITS else _read_wide_decimal
            settings = kind.precision, kind.scale, mode.nearest
            return *_run(text, kind, read, *settings), "a number in range"
        case types.Timestamp():
            return *_timestamps(text, kind, mode), "a time in range, such as 2024-03-01 12:30:00"
        case types.Duration():
            per_second = types.TICKS_PER_SECOND[kind.unit]
            values, ok = _run(text, kind, temporal_text.read_duration, per_second, mode.rounding)
            return values, ok, "a duration in range, such as P1DT2H30M or 26:30:00"
    if kind is types.date:
        return *_run(text, kind, temporal_text.read_date), "a date such as 2024-03-01"
    return *_run(text, kind, temporal_text.read_time), "a time such as 12:30:00"


def _timestamps(text: BytesColumn, kind: types.Timestamp, mode: CastMode) -> tuple[Array, Array]:
    zoned, named = np.zeros((2, len(text)), np.bool_)
    # DuckDB cuts text to the microsecond, and rounds only to coarser units.
    settings = types.TICKS_PER_SECOND[kind.unit], mode.rounding and kind.unit != "us", zoned, named
    ticks, ok = _run(text, kind, temporal_text.read_timestamp, *settings)
    if named.any():
        _apply_named_zones(text, np.flatnonzero(named), kind.unit, ticks, ok)
    if kind.tz in (None, "UTC") or zoned.all():
        return ticks, ok
    instants, fits = from_wall_clock(ticks, kind)
    return np.where(zoned, ticks, instants), ok & (zoned | fits)


def _apply_named_zones(text: BytesColumn, rows: Array, unit: str, ticks: Array, ok: Array) -> None:
    """Bring to UTC the rows whose last word is a zone, and fail those where it is not."""
    by_name: defaultdict[bytes, list[int]] = defaultdict(list)
    offsets, data = text.offsets.numpy(), text.data.numpy()
    for row in rows.tolist():
        by_name[data[offsets[row] : offsets[row + 1]].tobytes().split()[-1]].append(row)
    for name, at in by_name.items():
        try:
            ticks[at], fits = from_wall_clock(ticks[at], types.Timestamp(unit, name.decode()))
            ok[at] &= fits
        except SchemaError:
            ok[at] = False


def _run(
    text: BytesColumn, kind: DataType, read: Kernel[..., Any], *settings: Any
) -> tuple[Array, Array]:
    """Call `read(data, start, stop, out, row, *settings)`, which says if it could, for each row."""
    layout = types.fixed_layout(kind)
    assert layout is not None
    out, ok = np.zeros((len(text), *layout[1]), layout[0].numpy), np.zeros(len(text), np.bool_)
    arrays = text.offsets.numpy(), text.data.numpy()
    has_simd = read is _read_integer or kind is dtypes.float64
    if has_simd and len(text) >= thresholds.cast_least_simd_rows:
        CPU.launch(_read_short_numbers, len(text), *arrays, out, ok, cost=2)
    CPU.launch(_read_rows, len(text), read, *arrays, settings, out, ok, cost=8)
    return out, ok


@kernel
def strip_spaces(data: Array, start: int, stop: int) -> tuple[int, int]:
    """A span without the spaces, tabs and line breaks at its ends."""
    while start < stop and is_space(data[start]):
        start += 1
    while start < stop and is_space(data[stop - 1]):
        stop -= 1
    return start, stop


@kernel
def _read_rows(
    start: int,
    stop: int,
    read: Any,
    offsets: Array,
    data: Array,
    settings: Any,
    out: Array,
    ok: Array,
) -> None:
    for row in range(start, stop):
        if not ok[row]:
            span = strip_spaces(data, offsets[row], offsets[row + 1])
            ok[row] = read(data, *span, out, row, *settings)


@kernel
def _has_margins(data: Array, start: int, stop: int) -> bool:
    """Whether some text is not empty, and the fast parsers can load round it."""
    return fast_numbers.MARGIN <= start < stop <= len(data) - fast_numbers.MARGIN


@kernel
def _read_short_numbers(
    start: int, stop: int, offsets: Array, data: Array, out: Array, ok: Array
) -> None:
    is_float = type_of(out) is f64
    parse = fast_numbers.parse_short_floats if is_float else fast_numbers.parse_short_integers
    values, missed = local_array(BLOCK, f64 if is_float else i64), local_array(BLOCK, u8)
    for base in range(start, stop, BLOCK):
        count = min(BLOCK, stop - base)
        if _has_margins(data, offsets[base], offsets[base + count]):
            parse(Spans(data, offsets[base:], offsets[base + 1 :], 1, 0), values[:count], missed)
            for k in grid(count):
                out[base + k] = value = type_of(out)(values[k])
                ok[base + k] = (missed[k] == 0) & (value == values[k])


@kernel
def _read_bool(data: Array, start: int, stop: int, out: Array, row: int) -> Scalar:
    word = lower_word(data, start, stop)
    out[row] = word in _TRUE
    return out[row] | (word in _FALSE)


@kernel
def _read_integer(
    data: Array, start: int, stop: int, out: Array, row: int, rounding: int
) -> Scalar:
    ok, negative, size = False, False, u64(0)
    if likely(_has_margins(data, start, stop)):
        ok, negative, size = fast_numbers.scan_integer(data, start, stop)
    if not likely(ok):
        ok, negative, size = parse_magnitude(data, start, stop)
    value = select(negative, -i128(size), i128(size))
    if not likely(ok):
        ok, value, is_exact = _scaled(data, start, stop, MOST_DIGITS, 0, rounding)
        ok &= is_exact | (rounding != _EXACTLY)
    out[row] = type_of(out)(value)
    return ok & (i128(out[row]) == value)


@kernel
def _read_float(data: Array, start: int, stop: int, out: Array, row: int) -> Scalar:
    if likely(_has_margins(data, start, stop)):
        ok, token = fast_numbers.scan_float(data, start, stop)
        if likely(ok):
            ok, out[row] = fast_numbers.float_value(data, token, stop, type_of(out))
            if likely(ok):
                return True
    parse = parse_float64 if type_of(out).bits == 64 else parse_float32
    ok, out[row] = parse(data, start, stop)
    # An infinity that was written in digits is a finite number which is too large.
    return ok and (abs(out[row]) != float("inf") or data[stop - 1] > ord("9"))


@kernel
def _scaled(
    data: Array, start: int, stop: int, precision: int, scale: int, rounding: int
) -> tuple[Scalar, Scalar, Scalar]:
    """Whether the text is a number that fits, its rounded int128, and whether that is exact."""
    ok, value, next_digit, more = parse_scaled(data, start, stop, precision, scale)
    rest = u64(2 * next_digit + i64(more))
    value = rounded(magnitude(value), rest, u64(20), ok and data[start] == ord("-"), rounding)
    return ok & has_digits(value, precision), value, rest == 0


@kernel
def _read_decimal(
    data: Array,
    start: int,
    stop: int,
    out: Array,
    row: int,
    precision: int,
    scale: int,
    rounding: int,
) -> Scalar:
    ok, value, _ = _scaled(data, start, stop, precision, scale, rounding)
    store(out, 2 * row, value)
    return ok


@kernel
def _read_wide_decimal(
    data: Array,
    start: int,
    stop: int,
    out: Array,
    row: int,
    precision: int,
    scale: int,
    rounding: int,
) -> Scalar:
    number = scan_number(data, start, stop)
    if not number.ok:
        return False
    # Each digit goes to its power of ten, plus 2. Below them are the next digit, and any others.
    digits, power = local_array(2 * MOST_DIGITS + 2, u64), scale - number.places
    for k in range(len(digits)):
        digits[k] = 0
    for position in range(number.digits_stop - 1, number.digits_start - 1, -1):
        if data[position] > ord("0"):
            if power >= precision:
                return False
            digits[max(power + 2, 0)] = data[position] - ord("0")
        power += i64(data[position] != ord("."))
    rest = 2 * digits[1] + u64(digits[0] != 0)
    up = rounded(u128(digits[2]), rest, u64(20), False, rounding) > digits[2]
    words, all_nines = out[4 * row : 4 * row + 4], True
    for k in range(precision + 1, 1, -1):
        all_nines &= digits[k] == 9
        _multiply_add(words, u64(10), digits[k] + u64(up & (k == 2)))
    if number.negative:
        for k in range(4):
            words[k] = ~words[k]
        _multiply_add(words, u64(1), u64(1))
    return not (up & all_nines)


@kernel
def _multiply_add(words: Array, factor: Scalar, term: Scalar) -> None:
    carry = u128(term)
    for k in range(len(words)):
        carry += u128(words[k]) * factor
        words[k] = u64(carry)
        carry >>= 64
