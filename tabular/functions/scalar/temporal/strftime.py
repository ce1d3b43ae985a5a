"""Dates, times and timestamps as text in a format: a column for each directive, joined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeAlias

import numpy as np

from tabular.column import BytesColumn, Column, types
from tabular.column.from_python import from_python
from tabular.column.take import take
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import null_if_any, require, spread
from tabular.functions.scalar.strings.string_construction import concat_texts
from tabular.functions.scalar.temporal.date_parts import count, part_of
from tabular.functions.scalar.temporal.directives import (
    FRACTIONS,
    MONTHS,
    OF_DATES,
    OF_ZONES,
    OFFSETS,
    WEEKDAYS,
    WIDTHS,
    Directive,
    codes_in,
    parse_format,
)
from tabular.functions.scalar.temporal.ticks import is_moment, ticks_of, zone_of
from tabular.jit import Array, i64, kernel, u8, u64

Parts: TypeAlias = Callable[[str], Array]

_PARTS = {"Y": "year", "m": "month", "d": "day", "j": "ordinal_day", "q": "quarter"}
_PARTS |= {"H": "hour", "M": "minute", "S": "second", "u": "weekday", "V": "week", "G": "iso_year"}
_DERIVED: dict[str, Callable[[Parts], Array]] = {
    "C": lambda part: part("year") // 100,
    "y": lambda part: part("year") % 100,
    "g": lambda part: part("iso_year") % 100,
    "I": lambda part: (part("hour") + 11) % 12 + 1,
    "w": lambda part: part("weekday") % 7,
    "U": lambda part: (part("ordinal_day") + 6 - part("weekday") % 7) // 7,
    "W": lambda part: (part("ordinal_day") + 7 - part("weekday")) // 7,
}
_WIDEST = 20


def _text_type(kind: DataType, format: str) -> DataType:
    require(kind, is_moment(kind) or kind is types.time, "a date, a time or a timestamp")
    if (lacking := codes_in(format) & (OF_DATES | OF_ZONES)) and kind is types.time:
        raise SchemaError(f"a time of day has no %{min(lacking)}")
    return types.string


@null_if_any("dt.strftime", _text_type)
def strftime(column: Column, format: str) -> Column:
    """A timestamp without a zone has the offset 0, and an empty name for its zone."""
    part = cache(partial(part_of, column))
    texts = [
        from_python([piece]) if isinstance(piece, str) else _written(piece, column, part)
        for piece in parse_format(format) or [""]
    ]
    return spread(concat_texts(*texts), len(column))


def _written(directive: Directive, column: Column, part: Parts) -> Column:
    code, fill = directive
    if code in WIDTHS:
        if code == "s":
            return _digits(ticks_of(count(column, "s")), 1)
        numbers = _DERIVED[code](part) if code in _DERIVED else part(_PARTS[code])
        return _digits(numbers, WIDTHS[code] if fill else 1, fill or "0")
    if code in FRACTIONS:
        return _fraction(code, part("nanosecond"))
    if code in OFFSETS:
        offsets, places = np.unique(part("utc_offset"), return_inverse=True)
        return _named([_offset(code, seconds) for seconds in offsets.tolist()], places)
    if code == "Z":
        return from_python([zone_of(column.type) or ""])
    if code in "pP":
        return _named(("AM", "PM") if code == "p" else ("am", "pm"), part("hour") // 12)
    names, number = (MONTHS, part("month")) if code in "bB" else (WEEKDAYS, part("weekday"))
    return _named([name[:3] for name in names] if code.islower() else names, number - 1)


def _named(names: Sequence[str], places: Array) -> Column:
    return take(from_python(list(names)), places)


def _fraction(code: str, nanoseconds: Array) -> Column:
    if code == ".f":  # as many groups of three digits as it needs
        widths = sum(3 * (nanoseconds % unit != 0) for unit in (10**9, 10**6, 10**3))
    else:
        widths = np.full(len(nanoseconds), int(code.strip(".f") or 9))
    digits = _digits(nanoseconds // 10 ** (9 - widths), widths)
    return concat_texts(_named(("", "."), np.sign(widths)), digits) if "." in code else digits


def _offset(code: str, seconds: int) -> str:
    hours, minutes = divmod(abs(seconds) // 60, 60)
    rest = "" if code == "#z" and not minutes else f"{'' if code == 'z' else ':'}{minutes:02}"
    return f"{'-' if seconds < 0 else '+'}{hours:02}{rest}"


def _digits(numbers: Array, widths: Array | int, fill: str = "0") -> BytesColumn:
    """Numbers padded to a width. With a width of 0, a zero is written as nothing."""
    offsets, out = empty(len(numbers) + 1, np.int64), empty(len(numbers) * _WIDEST, np.uint8)
    _write_digits(numbers, np.full(len(numbers), widths), ord(fill), offsets, out)
    return BytesColumn(types.string, offsets, out[: offsets[-1]])


@kernel
def _write_digits(numbers: Array, widths: Array, fill: int, offsets: Array, out: Array) -> None:
    start = offsets[0] = 0
    for i in range(len(numbers)):
        if numbers[i] < 0:
            out[start] = ord("-")
            start += 1
        rest = size = u64(abs(numbers[i]))
        count = i64(widths[i] > 0 and size == 0)
        while size:
            size, count = size // 10, count + 1
        width = max(count, widths[i])
        for k in range(width):
            out[start + width - 1 - k] = u8(rest % 10 + ord("0")) if k < count else u8(fill)
            rest //= 10
        start += width
        offsets[i + 1] = start
