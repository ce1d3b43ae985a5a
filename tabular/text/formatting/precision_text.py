"""Numbers as `printf` writes them: integers in any base, and floats to a given precision."""

from __future__ import annotations

from math import inf

import numpy as np

from tabular.column import BytesColumn, types
from tabular.devices.cpu import empty
from tabular.jit import Array, Scalar, i64, kernel, u8, u64
from tabular.jit.language import bitcast, local_array, select, trailing_zeros
from tabular.text.formatting.digits import (
    SLACK,
    word_of,
    write_bytes,
    write_minus,
    write_padded,
    write_word,
)

_DIGITS = b"0123456789abcdefghijklmnopqrstuvwxyz"
_LIMB = 10**8
#: A limb times the last of these fits in a word.
_FIVES = np.array([5**k for k in range(16)], np.uint64)
_NAN, _INF, _CASE_BITS = word_of(b"nan"), word_of(b"inf"), word_of(b"   ")
_ZERO = ord("0")


def radix_text(
    values: Array, base: int, least: int, is_signed: bool, is_upper: bool
) -> BytesColumn:
    """At least so many digits. Unless it `is_signed`, an integer's 64 bits are its size."""
    digits = np.frombuffer((_DIGITS.upper() if is_upper else _DIGITS)[:base], np.uint8)
    room = len(values) * (max(least, 64 // (base.bit_length() - 1) + 1) + 1) + SLACK
    offsets, out = np.zeros(len(values) + 1, np.int64), empty(room, np.uint8)
    _write_integers(values.astype(np.int64, copy=False), digits, least, is_signed, offsets, out)
    return BytesColumn(types.string, offsets, out[: offsets[-1]].copy())


def float_text(
    values: Array, letter: str, precision: int, keeps_zeros: bool, keeps_point: bool
) -> BytesColumn:
    """Each float64's exact value, rounded half to even, in the style `e`, `f` or `g`."""
    widest = precision + 8
    if letter in "fF":
        widest += len(f"{np.abs(values).max(initial=0, where=np.isfinite(values)):.0f}")
    offsets, out = (
        np.zeros(len(values) + 1, np.int64),
        empty(len(values) * widest + SLACK, np.uint8),
    )
    _write_floats(values, ord(letter), precision, keeps_zeros, keeps_point, offsets, out)
    return BytesColumn(types.string, offsets, out[: offsets[-1]].copy())


@kernel
def _write_integers(
    values: Array, digits: Array, least: int, is_signed: bool, offsets: Array, out: Array
) -> None:
    base, spelt, position = u64(len(digits)), local_array(64 + SLACK, u8), 0
    for i in range(len(values)):
        is_negative = is_signed & (values[i] < 0)
        size, first = select(is_negative, -u64(values[i]), u64(values[i])), 64
        while size:
            rest = size // base if base & base - 1 else size >> u64(trailing_zeros(base))
            spelt[first - 1], size, first = digits[i64(size - rest * base)], rest, first - 1
        position = write_minus(out, position, is_negative)
        for _ in range(64 - first, least):
            out[position], position = _ZERO, position + 1
        position = offsets[i + 1] = write_bytes(out, position, spelt, first, 64)


@kernel
def _exact_digits(size: Scalar, limbs: Array, digits: Array) -> tuple[int, int]:
    """Write every digit of a positive float. Say how many there are, and are before the point.

    `m / 2**k` has the digits of `m * 5**k`, which is computed in limbs of eight digits.
    """
    bits = bitcast(size, u64)
    biased = i64(bits >> 52)
    mantissa = bits & (1 << 52) - 1 | u64(biased > 0) << 52
    exponent = max(biased, 1) - 1075 + trailing_zeros(mantissa)
    carry, used, left = mantissa >> u64(trailing_zeros(mantissa)), 0, abs(exponent)
    while True:
        while carry:
            limbs[used], carry, used = carry % _LIMB, carry // _LIMB, used + 1
        if not left:
            break
        step = min(left, len(_FIVES) - 1)
        factor, left = _FIVES[step] if exponent < 0 else u64(1) << u64(step), left - step
        for k in range(used):
            carry += limbs[k] * factor
            limbs[k], carry = carry % _LIMB, carry // _LIMB
    count = 0
    for k in range(used - 1, -1, -1):
        count = write_padded(digits, count, limbs[k], 8 if count else 1)
    return count, count + min(exponent, 0)


@kernel
def _strip(digits: Array, count: int, digit: int) -> int:
    while count > 0 and digits[count - 1] == digit:
        count -= 1
    return count


@kernel
def _round_digits(digits: Array, count: int, point: int, kept: int) -> tuple[int, int]:
    """To so many digits, less any zeros at the end."""
    if kept < 0:
        return 0, point
    if kept < count:
        is_odd = kept > 0 and digits[kept - 1] & 1 != 0
        if digits[kept] + i64(is_odd or _strip(digits, count, _ZERO) > kept + 1) > ord("5"):
            count = _strip(digits, kept, ord("9"))
            digits[max(count - 1, 0)] = digits[count - 1] + 1 if count else ord("1")
            return max(count, 1), point + i64(count == 0)
    return _strip(digits, min(count, kept), _ZERO), point


@kernel
def _write_floats(
    values: Array,
    letter: int,
    precision: int,
    keeps_zeros: bool,
    keeps_point: bool,
    offsets: Array,
    out: Array,
) -> None:
    limbs, digits = local_array(100, u64), local_array(816, u8)
    style, position = letter | 32, 0
    for i in range(len(values)):
        size, count, point = abs(values[i]), 0, 1
        position = write_minus(out, position, (bitcast(values[i], i64) < 0) & (size == size))
        if not size < inf:
            word = select(size == inf, _INF, _NAN) ^ select(letter == style, 0, _CASE_BITS)
            position = offsets[i + 1] = write_word(out, position, word, 3)
            continue
        kept = max(precision, 1) if style == ord("g") else precision + 1
        if size > 0:
            count, point = _exact_digits(size, limbs, digits)
            kept = point + precision if style == ord("f") else kept
            count, point = _round_digits(digits, count, point, kept)
        is_scientific = style == ord("e") or (style == ord("g") and not -4 < point <= kept)
        whole, places = 1 if is_scientific else point, precision
        if style == ord("g"):
            places = max((kept if keeps_zeros else count) - whole, 0)
        for k in range(min(whole - 1, 0), whole + places):
            out[position] = digits[k] if 0 <= k < count else _ZERO
            out[position + 1] = ord(".")
            position += 1 + i64((k == whole - 1) & ((places > 0) | keeps_point))
        if is_scientific:
            out[position] = u8(ord("E") | letter & 32)
            out[position + 1] = ord("-") if point < 1 else ord("+")
            position = write_padded(out, position + 2, abs(point - 1), 2)
        offsets[i + 1] = position
