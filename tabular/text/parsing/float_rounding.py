"""Correctly rounded conversion from decimal to binary floats.

`nearest` is the method of Eisel and Lemire, which is exact for a significand that fits in a word.
`settle_tie` decides the rare longer number by comparing it, in big integers, with a halfway point.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabular.jit import Array, Const, Scalar, i64, kernel, u64, u128
from tabular.jit.language import leading_zeros, local_array, select


class FloatFormat(NamedTuple):
    """A float format. Only a number with an exponent from `first_tie` to `last_tie` can tie."""

    fraction_bits: int
    bias: int
    first_tie: int
    last_tie: int


FLOAT64 = FloatFormat(52, 1023, -4, 23)
FLOAT32 = FloatFormat(23, 127, -17, 10)

_LOWEST_EXPONENT, _HIGHEST_EXPONENT = -342, 308
# No halfway point between two floats has more significant digits than this.
_DECIDING_DIGITS = 770
_LIMBS = 48


def _powers_of_five() -> Array:
    """The first 128 bits of each power, as a low word and a high one."""
    powers, reciprocal, power = [], 1 << 1000, 1 << 128
    for exponent in range(1, 1 - _LOWEST_EXPONENT):
        reciprocal //= 5
        # Where 5**exponent fits in a word, rounding up makes exact quotients come out exact.
        powers.append((reciprocal >> reciprocal.bit_length() - 128) + (exponent <= 27))
    powers.reverse()
    for _ in range(_HIGHEST_EXPONENT + 1):
        powers.append(power >> power.bit_length() - 128)
        power *= 5
    return np.frombuffer(b"".join([bits.to_bytes(16, "little") for bits in powers]), np.uint64)


_POWERS_OF_FIVE = _powers_of_five()


@kernel
def nearest(significand: Scalar, exponent: int, binary: Const[FloatFormat]) -> Scalar:
    """The bits of the float nearest to `significand * 10**exponent`, ties to even, as a uint64."""
    infinity = u64(2 * binary.bias + 1 << binary.fraction_bits)
    if significand == 0 or exponent < _LOWEST_EXPONENT:
        return u64(0)
    if exponent > _HIGHEST_EXPONENT:
        return infinity
    zeros = leading_zeros(significand)
    normal, entry = u128(significand << u64(zeros)), 2 * (exponent - _LOWEST_EXPONENT)
    product = normal * _POWERS_OF_FIVE[entry + 1]
    spare = (1 << 61 - binary.fraction_bits) - 1
    if u64(product >> 64) & spare == spare:
        product += normal * _POWERS_OF_FIVE[entry] >> 64
    high = u64(product >> 64)
    shift = (high >> 63) + (61 - binary.fraction_bits)
    doubled = high >> shift  # the float's significand, and one more bit to round by
    # 217706 / 2**16 is log2(10), near enough for these exponents.
    biased = (217706 * exponent >> 16) + 63 + i64(high >> 63) - zeros + binary.bias
    if biased <= 0:
        return ((doubled >> u64(min(1 - biased, 63))) + 1) >> 1
    if u64(product) <= 1 and binary.first_tie <= exponent <= binary.last_tie:
        doubled -= u64(doubled & 3 == 1 and doubled << shift == high)
    return min((u64(biased - 1) << binary.fraction_bits) + ((doubled + 1) >> 1), infinity)


@kernel
def settle_tie(
    data: Array, start: int, stop: int, exponent: int, below: Scalar, binary: Const[FloatFormat]
) -> Scalar:
    """`below` or the float after it: whichever is nearer to some digits times `10**exponent`.

    The number must lie between the two. A decimal mark among the digits is passed over.
    """
    number, halfway = local_array(_LIMBS, u64), local_array(_LIMBS, u64)
    for limb in range(len(number)):
        number[limb] = halfway[limb] = 0
    count, more = 0, False
    for position in range(start, stop):
        digit = data[position] - 48
        if digit > 9 or (digit == 0 and count == 0):
            continue
        if count < _DECIDING_DIGITS:
            _multiply_add(number, u64(10), u64(digit))
            count += 1
        else:
            exponent += 1
            more |= digit != 0
    biased = max(i64(below >> binary.fraction_bits), 1)
    halfway[0] = 2 * (below - (u64(biased - 1) << binary.fraction_bits)) + 1
    twos = exponent - (biased - binary.bias - binary.fraction_bits - 1)
    for step in range(abs(exponent) + abs(twos)):
        is_five = step < abs(exponent)
        side = number if select(is_five, exponent, twos) > 0 else halfway
        _multiply_add(side, u64(select(is_five, 5, 2)), u64(0))
    for limb in range(_LIMBS - 1, -1, -1):
        if number[limb] != halfway[limb]:
            return below + u64(number[limb] > halfway[limb])
    return below + (u64(more) | below & 1)


@kernel
def _multiply_add(limbs: Array, factor: Scalar, carry: Scalar) -> None:
    used = len(limbs) - 1
    while used and limbs[used - 1] == 0:
        used -= 1
    for limb in range(used + 1):
        product = u128(limbs[limb]) * factor + carry
        limbs[limb], carry = u64(product), u64(product >> 64)
