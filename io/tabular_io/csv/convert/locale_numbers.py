"""Full parsers for numbers: any length, decimal commas, thousands marks, any sign."""

from __future__ import annotations

from functools import cache

from tabular.jit import Array, Scalar, ScalarType, f32, f64, i64, i128, kernel, u8, u32, u64, u128
from tabular.jit.language import atomic_max, load, select
from tabular.text.parsing import number_lexer
from tabular.text.parsing.float_rounding import FLOAT64, nearest
from tabular_io.csv.convert.cell_loop import Context, Method
from tabular_io.csv.inference.stats import Seen
from tabular_io.csv.settings import Mark

_POINT, _COMMA, _ZERO = b".,0"
_MINUS_SIGN, _NARROW_SPACE, _APOSTROPHE, _HARD_SPACE = (
    int.from_bytes(mark.encode(), "little") for mark in "\u2212\u202f\u2019\u00a0"
)
_INFINITY_BITS = 0x7FF << 52
_PHONE_DIGITS = 8


@kernel
def _thousands_mark(data: Array, position: int) -> tuple[int, int]:
    """The `Mark` bit of the character at a position, or 0, and its size."""
    byte, three = data[position], load(data, position, u32) & 0xFF_FFFF
    if three in (_NARROW_SPACE, _APOSTROPHE):
        return select(three == _APOSTROPHE, Mark.APOSTROPHE, Mark.HARD_SPACE), 3
    if three & 0xFFFF == _HARD_SPACE:
        return Mark.HARD_SPACE, 2
    bit = Mark.COMMA * i64(byte == _COMMA) | Mark.POINT * i64(byte == _POINT)
    bit |= Mark.SPACE * i64(byte == 32) | Mark.APOSTROPHE * i64(byte == 39)
    return bit | Mark.UNDERSCORE * i64(byte == 95), 1


@kernel
def _respell(
    data: Array, start: int, stop: int, point: int, marks: int, out: Array
) -> tuple[int, int, int]:
    """Copy a number without its thousands marks: `(size, the mark, their count)`; no size if wrong.

    Groups have three digits, or two but for the last, as in India, where the mark is a comma.
    """
    size, position = 0, start
    if load(data, start, u32) & 0xFF_FFFF == _MINUS_SIGN:
        out[0], size, position = ord("-"), 1, start + 3
    elif data[start] in (43, 45):
        out[0], size, position = data[start], 1, start + 1
    leading = data[position]
    mark, count, run, longest, shortest = 0, 0, 0, 0, 3
    while position < stop and data[position] != point:
        if data[position] - _ZERO <= 9:
            out[size] = data[position]
            size, position, run = size + 1, position + 1, run + 1
            continue
        found, width = _thousands_mark(data, position)
        if not found & marks:
            break
        if not 1 <= run <= 3 or (count and found != mark):
            return 0, 0, 0
        if count:
            longest, shortest = max(longest, run), min(shortest, run)
        mark, count, run, position = found, count + 1, 0, position + width
    is_indian = longest == shortest == 2 and mark == Mark.COMMA and marks & Mark.INDIAN != 0
    if count and (run != 3 or leading == _ZERO or not (shortest == 3 or is_indian)):
        return 0, 0, 0
    while position < stop:
        if count and data[position] | 32 == ord("e"):
            return 0, 0, 0
        out[size] = data[position]
        size, position = size + 1, position + 1
    return size, mark, count


@kernel
def _probe(data: Array, start: int, stop: int, context: Context) -> tuple[bool, int, int]:
    """Read a cell with each decimal mark that is allowed, to see which of them make sense."""
    options, text = context.options, context.scratch
    is_special, special = number_lexer.parse_non_finite(data, start, stop)
    if is_special:
        infinity = Seen.NUMBER | Seen.FRACTION | Seen.INFINITY
        return is_special, 0, select(special != special, Seen.NAN, infinity)
    with_point = with_comma = whole_digits = places = 0
    for point in range(_COMMA, _POINT + 1, _POINT - _COMMA):
        if options.point not in (0, point):
            continue
        size, mark, count = _respell(data, start, stop, point, options.marks, text)
        number = number_lexer.scan_number(text, 0, size, point)
        is_code = number.digits_start + 1 < size and text[number.digits_start] == _ZERO
        is_code = is_code and text[number.digits_start + 1] - _ZERO <= 9
        if not number.ok or (is_code and not options.declared):
            continue
        found, whole_digits = _number_bits(text, number)
        places = number.places
        found |= Seen.GROUPED * i64(count > 0) | Seen.SPACED * i64(mark == Mark.SPACE)
        if count:
            is_address = mark == Mark.POINT and count == 3 and _are_octets(text, size)
            found |= select(is_address, Seen.ADDRESS, Seen.AMOUNT)
        if mark in (Mark.COMMA, Mark.POINT) or _has_byte(text, size, point):
            found |= select(point == _POINT, Seen.POINT, Seen.COMMA)
        with_point = select(point == _POINT, found, with_point)
        with_comma = select(point == _POINT, with_comma, found)
    found = with_point | with_comma
    if found & Seen.POINT and found & Seen.COMMA:
        either = select(with_point & Seen.GROUPED, Seen.LIKE_1_COMMA_234, Seen.LIKE_1_POINT_234)
        return True, 0, found & (Seen.NUMBER | Seen.NEGATIVE) | either
    if whole_digits > context.stats.whole_digits[context.column]:
        atomic_max(context.stats.whole_digits, context.column, whole_digits)
    if places > context.stats.places[context.column]:
        atomic_max(context.stats.places, context.column, places)
    return found != 0, 0, found


@kernel
def _are_octets(text: Array, size: int) -> bool:
    """Whether this is only digits, and each group of three from the end is at most 255."""
    group = 0
    for k in range(size):
        group = group * 10 + (text[k] - _ZERO)
        if text[k] - _ZERO > 9 or group > 255:
            return False
        if (size - 1 - k) % 3 == 0:
            group = 0
    return True


@kernel
def _has_byte(text: Array, size: int, byte: int) -> bool:
    while size and text[size - 1] != byte:
        size -= 1
    return size > 0


@kernel
def _number_bits(text: Array, number: number_lexer.NumberToken) -> tuple[int, int]:
    """The `Seen` bits of a number's value, and how many digits it has before the point."""
    found = Seen.NUMBER | Seen.NEGATIVE * i64(number.negative)
    whole_digits, rest = number.exponent, number.significand
    while rest:
        whole_digits, rest = whole_digits + 1, rest // 10
    if not number.is_integer:
        overflows = nearest(number.significand + u64(number.cut), number.exponent, FLOAT64)
        found |= Seen.FRACTION | Seen.OVERFLOW * i64(overflows == _INFINITY_BITS)
        return found, select(number.significand == 0, 0, whole_digits)
    found |= Seen.PHONE * i64(text[0] == ord("+") and whole_digits >= _PHONE_DIGITS)
    if whole_digits > 38:
        return found | Seen.PAST_INT64 | Seen.PAST_UINT64 | Seen.ROUNDED, whole_digits
    magnitude = u128(0)
    for position in range(number.digits_start, number.digits_stop):
        magnitude = magnitude * 10 + (text[position] - _ZERO)
    found |= Seen.PAST_INT64 * i64(magnitude > u64(i64.max) + u64(number.negative))
    found |= Seen.PAST_UINT64 * i64(magnitude > u64.max)
    return found | Seen.ROUNDED * i64(number_lexer.rounds_as_float64(magnitude)), whole_digits


PROBE = Method(_probe, u8, respells=True)


@kernel
def _without_marks(data: Array, start: int, stop: int, context: Context) -> tuple[Array, int, int]:
    """A cell as the arguments of a parser, without its thousands marks."""
    options = context.options
    size = _respell(data, start, stop, options.point, options.marks, context.scratch)[0]
    return context.scratch, 0, size


@cache
def converter(kind: ScalarType) -> Method:
    """The full parser of a float type, an integer type or, for `i128`, a decimal."""
    parse_float = number_lexer.parse_float32 if kind is f32 else number_lexer.parse_float64

    @kernel
    def to_float(data: Array, start: int, stop: int, context: Context) -> tuple[bool, Scalar, int]:
        text, first, size = _without_marks(data, start, stop, context)
        ok, value = parse_float(text, first, size, context.options.point)
        overflows = ok and abs(value) == float("inf") and text[size - 1] < ord("A")
        return ok and not overflows, value, 0

    @kernel
    def to_exact(data: Array, start: int, stop: int, context: Context) -> tuple[bool, Scalar, int]:
        options = context.options
        digits = (options.precision, options.scale) if kind is i128 else (20, 0)
        ok, value = number_lexer.parse_decimal(
            *_without_marks(data, start, stop, context), *digits, options.point
        )
        return ok & (kind(value) == value), kind(value), 0

    return Method(to_float if kind in (f32, f64) else to_exact, kind, respells=True)
