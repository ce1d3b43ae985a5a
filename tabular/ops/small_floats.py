"""float16, bfloat16 and float8 to and from float32, as integer bits so that every target can."""

from __future__ import annotations

from math import inf, nan
from typing import NamedTuple

from tabular import dtypes
from tabular.jit import Scalar, ScalarType, f32, f64, kernel, u8, u16, u32
from tabular.jit.language import bitcast, select, type_of

_INFINITY_BITS = 0x7F80_0000


class Encoding(NamedTuple):
    """How a small float spends its bits. Without infinities, all ones is its only NaN."""

    bits: ScalarType
    fraction_bits: int
    bias: int
    has_infinity: bool


ENCODINGS = {
    dtypes.float16: Encoding(u16, 10, 15, True),
    dtypes.bfloat16: Encoding(u16, 7, 127, True),
    dtypes.float8_e5m2: Encoding(u8, 2, 15, True),
    dtypes.float8_e4m3fn: Encoding(u8, 3, 7, False),
}


@kernel
def decode(bits: Scalar, encoding: Encoding) -> Scalar:
    """The float32 that a small float's bits stand for."""
    if encoding.bias == 127:
        return bitcast(u32(bits) << 16, f32)
    width, dropped = encoding.bits.bits, 23 - encoding.fraction_bits
    all_ones = (1 << width - 1) - 1
    magnitude = u32(bits) & all_ones
    # Multiplying moves the exponent to float32's bias, and makes subnormals normal.
    value = bitcast(magnitude << dropped, f32) * 2.0 ** (127 - encoding.bias)
    if encoding.has_infinity:
        special = magnitude >= all_ones >> encoding.fraction_bits << encoding.fraction_bits
        value = select(special, bitcast(magnitude << dropped | _INFINITY_BITS, f32), value)
    else:
        value = select(magnitude == all_ones, f32(nan), value)
    return bitcast(bitcast(value, u32) | u32(bits) >> width - 1 << 31, f32)


@kernel
def encode(value: Scalar, encoding: Encoding) -> Scalar:
    """The bits of the nearest small float, ties to even. Too large gives infinity, or else NaN."""
    single = _rounded_to_odd(value)
    width, dropped = encoding.bits.bits, 23 - encoding.fraction_bits
    all_ones = (1 << width - 1) - 1
    magnitude = bitcast(single, u32) & 0x7FFF_FFFF
    rebiased = magnitude - ((127 - encoding.bias) << 23)
    bits = (rebiased + ((1 << dropped - 1) - 1) + (rebiased >> dropped & 1)) >> dropped
    if encoding.bias != 127:
        # Beside this power of two, float32's last place is the smallest subnormal.
        aligner = f32(2.0 ** (dropped + 1 - encoding.bias))
        subnormal = bitcast(abs(single) + aligner, u32) - bitcast(aligner, u32)
        bits = select(abs(single) < 2.0 ** (1 - encoding.bias), subnormal, bits)
    overflow = not_a_number = all_ones
    if encoding.has_infinity:
        overflow = all_ones >> encoding.fraction_bits << encoding.fraction_bits
        not_a_number = overflow | 1 << encoding.fraction_bits - 1
    bits = select(magnitude > _INFINITY_BITS, u32(not_a_number), min(bits, u32(overflow)))
    return encoding.bits(bits | bitcast(single, u32) >> 31 << width - 1)


@kernel
def _rounded_to_odd(value: Scalar) -> Scalar:
    """A float32 that rounds to a small float just as `value` itself would."""
    if type_of(value) is f32:
        return value
    exact = f64(value)
    single = f32(exact)
    inexact = (f64(single) != exact) & (abs(single) < inf)
    toward_zero = bitcast(single, u32) - u32(abs(f64(single)) > abs(exact))
    return select(inexact, bitcast(toward_zero | 1, f32), single)
