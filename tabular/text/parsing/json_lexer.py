"""JSON's whitespace and string escapes, for the JSON reader and for casts from text."""

from __future__ import annotations

from tabular.jit import Array, i64, kernel, u32
from tabular.jit.language import select, store

_BACKSLASH = ord("\\")
#: What `read_escape` gives in place of a character.
BAD_ESCAPE, LONE_SURROGATE = -4, -5
#: How many bytes `append_utf8` may overwrite past its character.
UTF8_OVERRUN = 3

_UNESCAPED = bytes(
    dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True)).get(byte, 0) for byte in range(256)
)
_HEX = bytes(int(chr(byte), 16) if byte in b"0123456789abcdefABCDEF" else 16 for byte in range(256))


@kernel
def is_space(byte: int) -> bool:
    return (byte == 32) | (byte == 10) | (byte == 13) | (byte == 9)


@kernel
def read_escape(data: Array, position: int, stop: int) -> tuple[int, int]:
    """The character of the escape at a position, and its size. A byte must follow the backslash."""
    if data[position + 1] != ord("u"):
        plain = i64(_UNESCAPED[data[position + 1]])
        return select(plain == 0, BAD_ESCAPE, plain), 2
    high = _read_code_unit(data, position, stop)
    if high >> 11 != 0xD800 >> 11:
        return high, 6
    low = _read_code_unit(data, position + 6, stop)
    if high >= 0xDC00 or low >> 10 != 0xDC00 >> 10:
        return LONE_SURROGATE, 6
    return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF), 12


@kernel
def _read_code_unit(data: Array, position: int, stop: int) -> int:
    if position + 6 > stop or data[position] != _BACKSLASH or data[position + 1] != ord("u"):
        return BAD_ESCAPE
    number, seen = 0, 0
    for k in range(2, 6):
        digit = i64(_HEX[data[position + k]])
        number, seen = number << 4 | digit, seen | digit
    return int(select(seen > 15, BAD_ESCAPE, number))


@kernel
def append_utf8(out: Array, used: int, character: int) -> int:
    following = i64(character >= 0x80) + i64(character >= 0x800) + i64(character >= 0x10000)
    word = 0
    for _ in range(following):
        word, character = word << 8 | 0x80 | character & 0x3F, character >> 6
    lead = select(following == 0, 0, 0xFF80 >> following & 0xFF)
    store(out, used, u32(word << 8 | lead | character))
    return int(used + following + 1)
