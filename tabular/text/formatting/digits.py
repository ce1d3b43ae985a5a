"""Integers, booleans and runs of bytes as text.

A `write_` kernel puts a value at `out[position]` and returns where it ends. It writes whole words,
so `out` needs `SLACK` bytes to spare after that.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.jit import Array, Scalar, i64, kernel, u64
from tabular.jit.language import bitmask, copy, likely, load_vector, select, store, trailing_zeros

#: So many bytes are copied as one vector.
SLACK = 64
ASCII_ZEROS = 0x3030_3030_3030_3030
_EIGHT_DIGITS = 10**8


def word_of(text: bytes) -> int:
    """Up to eight bytes as the integer that `write_word` takes."""
    return int.from_bytes(text, "little")


_TRUE, _FALSE = word_of(b"true"), word_of(b"false")
#: The text of each small number, with its length in the fourth byte.
_SMALL = np.array(
    [word_of(text) | len(text) << 24 for text in map(b"%d".__mod__, range(1000))], "u4"
)


@kernel
def write_word(out: Array, position: int, word: Scalar, size: int) -> int:
    """The first `size` bytes of a little-endian word."""
    store(out, position, u64(word))
    return position + size


@kernel
def write_bytes(out: Array, position: int, data: Array, start: int, stop: int) -> int:
    """A copy of `data[start:stop]`."""
    if likely((stop - start <= SLACK) & (start + SLACK <= len(data))):
        store(out, position, load_vector(data, start, SLACK))
    else:
        copy(out, position, data, start, stop - start)
    return position + stop - start


@kernel
def write_until(
    out: Array, position: int, data: Array, start: int, stop: int, is_special: Any
) -> tuple[int, int]:
    """A copy of `data[start:stop]` up to its first special byte, and where in `data` that is."""
    while likely(start + SLACK <= len(data)):
        block = load_vector(data, start, SLACK)
        store(out, position, block)
        size = min(trailing_zeros(bitmask(is_special(block))), stop - start)
        position, start = position + size, start + size
        if size < SLACK:
            return position, start
    while start < stop and not is_special(data[start]):
        out[position] = data[start]
        position, start = position + 1, start + 1
    return position, start


@kernel
def write_minus(out: Array, position: int, negative: Scalar) -> int:
    return write_word(out, position, ord("-"), i64(negative))


@kernel
def write_bool(out: Array, position: int, value: Scalar) -> int:
    return write_word(out, position, select(value, _TRUE, _FALSE), 5 - i64(value))


@kernel
def eight_digits(number: Scalar) -> Scalar:
    """The digits of a uint64 below 10**8, one to a byte, with the first in the lowest byte."""
    # Each step halves every group of digits at once, dividing by a multiplication and a shift.
    high = number * 109_951_163 >> 40
    fours = high | number - high * 10_000 << 32
    high = fours * 10_486 >> 20 & 0x7F_0000_007F
    twos = high | fours - high * 100 << 16
    high = twos * 103 >> 10 & 0x000F_000F_000F_000F
    return high | twos - high * 10 << 8


@kernel
def write_padded(out: Array, position: int, number: Scalar, width: int) -> int:
    """A number below 10**8, with zeros in front up to a width of 1 to 8."""
    digits = eight_digits(u64(number))
    skipped = min(trailing_zeros(digits) >> 3, 8 - width)
    return write_word(out, position, (digits | ASCII_ZEROS) >> u64(8 * skipped), 8 - skipped)


@kernel
def write_unsigned(out: Array, position: int, number: Scalar, width: int = 1) -> int:
    """A uint64, with zeros in front up to a width of 1 to 8."""
    if likely(number < _EIGHT_DIGITS):
        return write_padded(out, position, number, width)
    upper = number // _EIGHT_DIGITS
    if upper < _EIGHT_DIGITS:
        position = write_padded(out, position, upper, 1)
    else:
        position = write_padded(out, position, upper // _EIGHT_DIGITS, 1)
        position = write_padded(out, position, upper % _EIGHT_DIGITS, 8)
    return write_padded(out, position, number % _EIGHT_DIGITS, 8)


@kernel
def write_integer(out: Array, position: int, value: Scalar) -> int:
    """An integer of up to 64 bits."""
    if u64(value) < len(_SMALL):
        return write_word(out, position, _SMALL[value], i64(_SMALL[value] >> 24))
    size = select(value < 0, -u64(value), u64(value))
    return write_unsigned(out, write_minus(out, position, value < 0), size)
