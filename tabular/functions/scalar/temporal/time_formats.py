"""`strftime` and `strptime`, and the formats that they share, such as `%Y-%m-%d`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache, lru_cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.column.from_python import from_python
from tabular.column.nested_parts import masked
from tabular.column.take import take
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import (
    null_if_any,
    require_choice,
    require_string,
    require_text,
    spread,
)
from tabular.functions.scalar.strings.string_construction import concat_texts
from tabular.functions.scalar.strings.string_kernels import Text, span, text_of
from tabular.functions.scalar.temporal.convert_zone import check_zone, replace_zone
from tabular.functions.scalar.temporal.date_parts import count, part_of
from tabular.functions.scalar.temporal.ticks import (
    DAY,
    SECOND,
    checked,
    is_moment,
    require_clock,
    tick_of,
    ticks_of,
    weighted_sum,
    zone_of,
)
from tabular.jit import Array, i64, kernel, u8, u64
from tabular.jit.language import local_array
from tabular.text.parsing.date_lexer import civil_from_days, days_from_civil, parse_offset

MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
#: How many digits each number is padded to.
WIDTHS = dict.fromkeys("CymdHIMSVUWg", 2) | {"Y": 4, "G": 4, "j": 3, "u": 1, "w": 1, "q": 1, "s": 1}
FRACTIONS = ("f", "3f", "6f", "9f", ".f", ".3f", ".6f", ".9f")
OFFSETS = ("z", ":z", "#z")
OF_DATES = frozenset("YCymdjbBaAuwqVUWGgs")
OF_CLOCKS = frozenset([*"HIMSpP", *FRACTIONS])
OF_ZONES = frozenset([*OFFSETS, "Z"])

_SHORTHANDS = {
    "F": "%Y-%m-%d",
    "T": "%H:%M:%S",
    "X": "%H:%M:%S",
    "R": "%H:%M",
    "D": "%m/%d/%y",
    "x": "%m/%d/%y",
    "r": "%I:%M:%S %p",
    "c": "%a %b %e %H:%M:%S %Y",
    "+": "%Y-%m-%dT%H:%M:%S%.f%:z",
    "e": "%_d",
    "k": "%_H",
    "l": "%_I",
    "h": "%b",
}
_CHARACTERS = {"%": "%", "n": "\n", "t": "\t"}
_PIECE = re.compile(r"%([-_0]?)(\.?[369]?f|[:#]z|.?)|[^%]+", re.DOTALL)


class Directive(NamedTuple):
    """`code` follows the `%`. `fill` pads a number: "0", a space or nothing."""

    code: str
    fill: str


def parse_format(format: str) -> list[Directive | str]:
    """The directives, and the text between them."""
    require_string("a format", format)
    found: list[Directive | str] = []
    for piece in _PIECE.finditer(format):
        flag, code = piece.groups()
        if code is None or code in _CHARACTERS:
            found.append(piece[0] if code is None else _CHARACTERS[code])
        elif code in _SHORTHANDS and (not flag or code in "ekl"):
            found += parse_format(_SHORTHANDS[code].replace("_", flag or "_"))
        elif code in OF_DATES | OF_CLOCKS | OF_ZONES:
            found.append(Directive(code, {"-": "", "_": " "}.get(flag, "0")))
        else:
            raise SchemaError(f"the format {format!r} has the unknown directive {piece[0]!r}")
    return found


def codes_in(format: str) -> set[str]:
    return {piece.code for piece in parse_format(format) if isinstance(piece, Directive)}


# strftime: a column for each directive, joined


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
    require_clock(kind)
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


# strptime: the format becomes a table of steps


class _Step(IntEnum):
    BYTE = 0
    SPACES = 1
    NUMBER = 2
    NAME = 3
    FRACTION = 4
    OFFSET = 5


class _Field(IntEnum):
    YEAR = 0
    SHORT_YEAR = 1
    MONTH = 2
    DAY = 3
    ORDINAL_DAY = 4
    WEEKDAY = 5
    HOUR = 6
    HOUR_OF_12 = 7
    HALF_DAY = 8
    MINUTE = 9
    SECOND = 10
    NANOSECOND = 11
    OFFSET = 12
    EPOCH = 13
    NONE = 14


_FIELDS = len(_Field)
_ABSENT = -(2**63)
#: A step is its kind, its field and three settings.
_STEP_SIZE = 5
#: The field of each number, its most digits, and its least and greatest value.
_NUMBERS = {
    "Y": (_Field.YEAR, 4, -9999, 9999),
    "y": (_Field.SHORT_YEAR, 2, 0, 99),
    "m": (_Field.MONTH, 2, 1, 12),
    "d": (_Field.DAY, 2, 1, 31),
    "j": (_Field.ORDINAL_DAY, 3, 1, 366),
    "u": (_Field.WEEKDAY, 1, 1, 7),
    "w": (_Field.WEEKDAY, 1, 0, 6),
    "H": (_Field.HOUR, 2, 0, 23),
    "I": (_Field.HOUR_OF_12, 2, 1, 12),
    "M": (_Field.MINUTE, 2, 0, 59),
    "S": (_Field.SECOND, 2, 0, 59),
    "s": (_Field.EPOCH, 18, -(10**18), 10**18),
}
#: The field of each kind of name, where its names start, and how many there are.
_NAMED = {"b": (_Field.MONTH, 0, 12), "a": (_Field.WEEKDAY, 12, 7), "p": (_Field.HALF_DAY, 19, 2)}
_NAME_SIZE = 10
_NAMES = b"".join(
    name.lower().encode().ljust(_NAME_SIZE, b"\0") for name in (*MONTHS, *WEEKDAYS, "am", "pm")
)


def has_offset(format: str) -> bool:
    return not codes_in(format).isdisjoint(OFFSETS)


def _parsed_type(
    kind: DataType,
    format: str,
    to: DataType,
    strict: bool = True,
    ambiguous: str = "raise",
) -> DataType:
    require_text(kind)
    if not is_moment(to) and to is not types.time:
        raise SchemaError(f"a format reads a date, a time or a timestamp, not {to}")
    check_zone(zone_of(to))
    require_choice("ambiguous", ambiguous, ("raise", "earliest", "latest", "null"))
    _steps(format)
    return to


@null_if_any("dt.strptime", _parsed_type)
def strptime(
    text: BytesColumn, format: str, to: DataType, strict: bool = True, ambiguous: str = "raise"
) -> Column:
    """What the format leaves out is as in 1900-01-01 00:00. Digits finer than `to` are dropped."""
    days, clock, offsets = (np.zeros(len(text), np.int64) for _ in range(3))
    ok = np.empty(len(text), np.bool_)
    _read_rows(text_of(text), _steps(format), days, clock, offsets, ok)
    reason = f"found no real {to} in the format {format!r}; strict=False gives a null for it"
    if not isinstance(to, types.Timestamp):
        return checked(text, to, days if to is types.date else clock, ok, strict, reason)
    ticks, fits = weighted_sum(days, DAY // tick_of(to), (clock - offsets * SECOND) // tick_of(to))
    result = checked(text, to, ticks, ok & fits, strict, reason)
    if to.tz is None or has_offset(format) or "s" in codes_in(format):
        return result
    wall = masked(FixedColumn(types.Timestamp(to.unit), ticks, result.valid), text.valid)
    if not strict and ambiguous == "raise":
        ambiguous = "null"
    zoned = replace_zone(wall, to.tz, ambiguous, "raise" if strict else "null", strict)
    return masked(zoned, wall.valid)


@lru_cache(maxsize=64)
def _steps(format: str) -> Array:
    steps: list[tuple[int, ...]] = []
    for piece in parse_format(format):
        if isinstance(piece, Directive):
            steps += _directive_steps(piece, format)
            continue
        for byte in piece.encode():
            kind = _Step.SPACES if bytes([byte]).isspace() else _Step.BYTE
            steps.append((kind, _Field.NONE, byte, 0, 0))
    if "I" in (codes := codes_in(format)) and codes.isdisjoint("pP"):
        raise SchemaError(f"the format {format!r} has %I but no %p to tell morning from evening")
    return np.array(steps, np.int64).reshape(-1)


def _directive_steps(directive: Directive, format: str) -> list[tuple[int, ...]]:
    code, fill = directive
    if code in _NUMBERS:
        spaces = [(_Step.SPACES, _Field.NONE, 0, 0, 0)] if fill == " " else []
        return [*spaces, (_Step.NUMBER, *_NUMBERS[code])]
    if code.lower() in _NAMED:
        return [(_Step.NAME, *_NAMED[code.lower()], 0)]
    if code in FRACTIONS:
        return [(_Step.FRACTION, _Field.NANOSECOND, int(code.strip(".f") or 9), "." in code, 0)]
    if code in OFFSETS:
        return [(_Step.OFFSET, _Field.OFFSET, 0, 0, 0)]
    raise SchemaError(f"the format {format!r} has %{code}, which can be written but not read")


@kernel
def _read_rows(
    text: Text, steps: Array, days: Array, clock: Array, offsets: Array, ok: Array
) -> None:
    fields = local_array(_FIELDS, i64)
    for i in range(len(ok)):
        for k in range(_FIELDS):
            fields[k] = _ABSENT
        position, stop = span(text, i)
        for k in range(0, len(steps), _STEP_SIZE):
            value, position = _read_step(text.data, position, stop, steps[k : k + _STEP_SIZE])
            if position < 0 or fields[steps[k + 1]] not in (_ABSENT, value):
                position = -1
                break
            fields[steps[k + 1]] = value
        is_real, days[i] = _date_of(fields)
        agrees, clock[i] = _clock_of(fields)
        offsets[i] = _or(fields[_Field.OFFSET], 0) if fields[_Field.EPOCH] == _ABSENT else 0
        ok[i] = position == stop and is_real and agrees


@kernel
def _read_step(data: Array, position: int, stop: int, step: Array) -> tuple[int, int]:
    """A field's value, and where it ends or else -1."""
    if step[0] == _Step.BYTE:
        return 0, position + 1 if position < stop and data[position] == step[2] else -1
    if step[0] == _Step.SPACES:
        while position < stop and (data[position] == 32 or data[position] - 9 < 5):
            position += 1
        return 0, position
    if step[0] == _Step.NAME:
        return _read_name(data, position, stop, step[2], step[3])
    if step[0] == _Step.OFFSET:
        end = min(position + 1, stop)
        while end < min(stop, position + 6) and data[end] - 48 <= 10:  # digits and colons
            end += 1
        is_offset, seconds = parse_offset(data, position, end)
        return seconds, end if is_offset else -1
    is_fraction, first = step[0] == _Step.FRACTION, data[position] if position < stop else 0
    if is_fraction and step[3] and first != ord("."):
        return 0, position
    is_negative = step[3] < 0 and first == ord("-")
    position += i64(is_negative or (is_fraction and step[3] != 0))
    value, end = 0, position
    while end < min(stop, position + step[2]) and data[end] - 48 < 10:
        value, end = 10 * value + i64(data[end] - 48), end + 1
    if is_fraction:
        for _ in range(9 - (end - position)):
            value *= 10
    value = -value if is_negative else value
    return value, end if end > position and (is_fraction or step[3] <= value <= step[4]) else -1


@kernel
def _read_name(data: Array, start: int, stop: int, first: int, count: int) -> tuple[int, int]:
    """The number from 1 of a name in any case, whole or by its first three letters."""
    for k in range(count):
        name, size = (first + k) * _NAME_SIZE, 0
        while start + size < stop and data[start + size] | 32 == _NAMES[name + size]:
            size += 1
        if _NAMES[name + size] == 0:
            return k + 1, start + size
        if size >= 3:
            return k + 1, start + 3
    return 0, -1


@kernel
def _or(value: int, default: int) -> int:
    return default if value == _ABSENT else value


@kernel
def _date_of(fields: Array) -> tuple[bool, int]:
    """Whether there is one day of which all the fields are true, and that day."""
    short = fields[_Field.SHORT_YEAR]
    year = _or(fields[_Field.YEAR], 1900 if short == _ABSENT else (short + 31) % 100 + 1969)
    ordinal, weekday = fields[_Field.ORDINAL_DAY], fields[_Field.WEEKDAY]
    month, day = _or(fields[_Field.MONTH], 1), _or(fields[_Field.DAY], 1)
    days = days_from_civil(year, month if ordinal == _ABSENT else 1, _or(ordinal, day))
    if fields[_Field.EPOCH] != _ABSENT:
        return True, fields[_Field.EPOCH] // 86_400
    real_year, real_month, real_day = civil_from_days(days)
    is_real = real_year == year and _or(fields[_Field.MONTH], real_month) == real_month
    is_real = is_real and _or(fields[_Field.DAY], real_day) == real_day
    names_a_day = fields[_Field.DAY] != _ABSENT or ordinal != _ABSENT
    if weekday != _ABSENT and names_a_day and _or(fields[_Field.YEAR], short) != _ABSENT:
        is_real = is_real and (days + 4 - weekday) % 7 == 0
    return is_real, days


@kernel
def _clock_of(fields: Array) -> tuple[bool, int]:
    """Whether the fields agree on the hour, and the nanoseconds since midnight."""
    half, of_12 = _or(fields[_Field.HALF_DAY], 1) - 1, fields[_Field.HOUR_OF_12]
    hour = _or(fields[_Field.HOUR], _or(of_12, 0) % 12 + 12 * half)
    agrees = fields[_Field.HALF_DAY] == _ABSENT or hour // 12 == half
    seconds = 3600 * hour + 60 * _or(fields[_Field.MINUTE], 0) + _or(fields[_Field.SECOND], 0)
    seconds = _or(fields[_Field.EPOCH], seconds) % 86_400
    return agrees, seconds * SECOND + _or(fields[_Field.NANOSECOND], 0)
