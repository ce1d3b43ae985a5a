"""The tokeniser of JSON: it checks strings, numbers and words, and tags them.

`data` always ends in `PADDING` zero bytes. No token can hold one, so a scan stops there unasked,
and may load a whole vector wherever it stands.
"""

from __future__ import annotations

from enum import IntEnum

from tabular.jit import Array, i8, i64, kernel, u32, u64
from tabular.jit.language import (
    bitmask,
    likely,
    load,
    load_vector,
    select,
    store,
    trailing_zeros,
    unlikely,
    view,
)
from tabular.text.parsing import json_lexer
from tabular.text.parsing.json_lexer import append_utf8, is_space, read_escape
from tabular.text.parsing.utf8 import sequence_size

PADDING = 64
LANES = 32

# A value's tag has one bit for its kind...
NULL, BOOL, INTEGER, FLOAT, STRING, OBJECT, ARRAY = (1 << bit for bit in range(7))
NUMBER = INTEGER | FLOAT
KINDS = 0x7F
# ...some bits for how it is written. EXTREME is a number that may be outside a float's range...
ESCAPED, NEGATIVE, SCIENTIFIC, EXTREME = (1 << bit for bit in range(7, 11))
# ...and, for a number, a byte each for how many digits stand before and after its point.
WHOLE_DIGITS, PLACES = 16, 24

QUOTE, BACKSLASH = b'"\\'
_TRUE, _ALSE, _NULL, _NAN, _INFINITY = (
    int.from_bytes(word, "little") for word in (b"true", b"alse", b"null", b"NaN", b"Infinity")
)


class Fault(IntEnum):
    """Why some bytes are not JSON. A scan returns one in place of a tag, so they are negative."""

    NO_VALUE = -1
    BAD_NUMBER = -2
    CONTROL = -3
    BAD_ESCAPE = json_lexer.BAD_ESCAPE
    LONE_SURROGATE = json_lexer.LONE_SURROGATE
    NOT_UTF8 = -6
    NO_KEY = -7
    NO_COLON = -8
    OBJECT_NOT_CLOSED = -9
    ARRAY_NOT_CLOSED = -10
    NOT_AN_OBJECT = -11
    NOT_AN_ARRAY = -12


@kernel
def skip_space(data: Array, position: int) -> int:
    while unlikely(data[position] <= 32) and is_space(data[position]):
        position += 1
    return position


@kernel
def scan_string(data: Array, start: int) -> tuple[int, int]:
    """The tag and the end of the string whose quote is at `start`, or a fault and its place."""
    signed, tag, position = view(data, i8), STRING, start + 1
    while True:
        # As signed bytes, those past ASCII are below a space too.
        block = load_vector(signed, position, LANES)
        special = bitmask((block == QUOTE) | (block == BACKSLASH) | (block < 32))
        if unlikely(special == 0):
            position += LANES
            continue
        position += trailing_zeros(special)
        if likely(data[position] == QUOTE):
            return tag, position + 1
        if data[position] == BACKSLASH:
            character, size = read_escape(data, position, len(data))
            if character < 0:
                return character, position
            tag |= ESCAPED
            position += size
        elif data[position] < 32:
            return Fault.CONTROL, position
        while data[position] >= 0x80:
            size = sequence_size(data, position, len(data))
            if size == 0:
                return Fault.NOT_UTF8, position
            position += size


@kernel
def unescape(data: Array, start: int, stop: int, out: Array, used: int) -> int:
    """Append the text of a scanned string, quotes and all at `start:stop`; return the new end.

    `out` needs room for the string as written, and `LANES` bytes more.
    """
    position, last = start + 1, stop - 1
    while position < last:
        block = load_vector(data, position, LANES)
        store(out, used, block)
        plain = min(trailing_zeros(bitmask(block == BACKSLASH)), LANES, last - position)
        position, used = position + plain, used + plain
        if data[position] == BACKSLASH:
            character, size = read_escape(data, position, len(data))
            position += size
            used = append_utf8(out, used, character)
    return used


@kernel
def _digits_end(data: Array, position: int) -> int:
    while True:
        run = trailing_zeros(~bitmask(load_vector(data, position, 16) - 48 <= 9))
        position += run
        if likely(run < 16):
            return position


@kernel
def scan_scalar(data: Array, start: int) -> tuple[int, int]:
    """The tag and the end of the number or word at `start`, or a fault and its place."""
    first, sign = start, 0
    if data[start] == ord("-"):
        first, sign = start + 1, NEGATIVE
    if data[first] - 48 > 9:
        return _scan_word(data, start, first)
    end = _digits_end(data, first)
    whole = end - first
    if unlikely((data[first] == ord("0")) & (whole > 1)):
        return Fault.BAD_NUMBER, start
    tag, places = INTEGER, 0
    if data[end] == ord("."):
        tag, places = FLOAT, _digits_end(data, end + 1) - end - 1
        if unlikely(places == 0):
            return Fault.BAD_NUMBER, end
        end += 1 + places
    if unlikely(data[end] | 32 == ord("e")):
        exponent = end + 1 + i64(data[end + 1] in (43, 45))
        end = _digits_end(data, exponent)
        if end == exponent:
            return Fault.BAD_NUMBER, end
        tag = FLOAT | SCIENTIFIC | select(end - exponent > 2, EXTREME, 0)
    if unlikely(whole | places >= 128):
        tag, whole, places = tag | EXTREME, min(whole, 255), min(places, 255)
    return tag | sign | whole << WHOLE_DIGITS | places << PLACES, end


@kernel
def _scan_word(data: Array, start: int, after_sign: int) -> tuple[int, int]:
    word = load(data, start, u32)
    if word == _NULL:
        return NULL, start + 4
    false = i64(data[start] == ord("f"))
    if load(data, start + false, u32) == select(false == 1, _ALSE, _TRUE):
        return BOOL, start + 4 + false
    if word & 0xFF_FFFF == _NAN:
        return FLOAT | SCIENTIFIC, start + 3
    if load(data, after_sign, u64) == _INFINITY:
        return FLOAT | SCIENTIFIC, after_sign + 8
    return Fault.NO_VALUE, start
