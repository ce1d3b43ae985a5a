"""Decimals of up to 76 digits as text, with every digit of their scale."""

from __future__ import annotations

import numpy as np

from tabular.jit import Array, i64, kernel, u8, u32, u64, u128
from tabular.jit.language import copy, likely, local_array, select, store, view
from tabular.text.formatting.digits import (
    ASCII_ZEROS,
    eight_digits,
    write_minus,
    write_unsigned,
    write_word,
)

_TENS = 10 ** np.arange(9, dtype=np.uint64)
_MOST_WORDS = 4
_ROOM = 80  # 2**255 has 77 digits


@kernel
def write_decimal(out: Array, position: int, words: Array, scale: int) -> int:
    """The two's complement integer in two or four uint64 `words`, over `10 ** scale`."""
    negative = i64(words[len(words) - 1]) < 0
    if likely(len(words) == 2 and words[1] == u64(i64(words[0]) >> 63) and scale < len(_TENS)):
        units = select(negative, -words[0], words[0])
        whole = units // _TENS[scale]
        position = write_unsigned(out, write_minus(out, position, negative), whole)
        fraction = eight_digits(units - whole * _TENS[scale]) | ASCII_ZEROS
        out[position] = ord(".")
        return write_word(out, position + int(scale > 0), fraction >> u64(64 - 8 * scale), scale)
    size, carry = local_array(_MOST_WORDS, u64), u128(negative)
    for k in range(len(words)):
        carry += words[k] ^ -u64(negative)
        size[k] = u64(carry)
        carry >>= 64
    digits = local_array(_ROOM, u8)
    point = _ROOM - scale
    first = min(_spell(view(size, u32)[: 2 * len(words)], digits), point - 1)
    while first < point - 1 and digits[first] == ord("0"):
        first += 1
    position = write_minus(out, position, negative)
    copy(out, position, digits, first, point - first)
    position += point - first
    out[position] = ord(".")
    copy(out, position + 1, digits, point, scale)
    return position + scale + int(scale > 0)


@kernel
def _spell(limbs: Array, digits: Array) -> int:
    """Use up a number to fill `digits` from the right; return where only zeros lie before."""
    for k in range(0, _ROOM, 8):
        store(digits, k, u64(ASCII_ZEROS))
    used, first = len(limbs), _ROOM
    while True:
        while used and limbs[used - 1] == 0:
            used -= 1
        if not used:
            return first
        rest = u64(0)
        for k in range(used - 1, -1, -1):
            rest = rest << 32 | limbs[k]
            limbs[k] = u32(rest // 10**8)
            rest %= 10**8
        first -= 8
        store(digits, first, eight_digits(rest) | ASCII_ZEROS)
