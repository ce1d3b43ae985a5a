"""Hash functions and comparisons for words and byte strings, for kernels to inline."""

from __future__ import annotations

from tabular.jit import Array, Scalar, kernel, u64, u128
from tabular.jit.language import bitmask, likely, load, load_vector, swap_bytes

_MULTIPLIER = 0x9E37_79B9_7F4A_7C15
_SEED = 0x243F_6A88_85A3_08D3


@kernel
def mix(state: Scalar, word: Scalar) -> Scalar:
    """A uint64 hash advanced by one word. Start from 0; both its ends are well mixed."""
    product = u128(u64(state) ^ u64(word) ^ _SEED) * _MULTIPLIER
    return u64(product) ^ u64(product >> 64)


@kernel
def hash_words(words: Array, start: int, step: int, count: int) -> Scalar:
    """A uint64 hash of `count` words that lie `step` apart."""
    state = u64(0)
    for w in range(count):
        state = mix(state, words[start + w * step])
    return state


@kernel
def short_word(data: Array, start: int, size: int) -> Scalar:
    """Up to eight bytes as a little-endian uint64, with zeros above them."""
    if likely(start + 8 <= len(data)):
        return load(data, start, u64) & ~(~u64(0) << u64(8 * size))
    word = u64(0)
    for k in range(size):
        word |= u64(data[start + k]) << u64(8 * k)
    return word


@kernel
def hash_bytes(data: Array, start: int, size: int) -> Scalar:
    """A uint64 hash of `data[start : start + size]`."""
    state = u64(size) * _MULTIPLIER
    if size <= 8:
        return mix(state, short_word(data, start, size))
    for position in range(start, start + size - 8, 8):
        state = mix(state, load(data, position, u64))
    return mix(state, load(data, start + size - 8, u64))


@kernel
def same_bytes(left: Array, left_start: int, right: Array, right_start: int, size: int) -> bool:
    """Whether two spans of one size hold the same bytes."""
    if size <= 8:
        return bool(short_word(left, left_start, size) == short_word(right, right_start, size))
    if size >= 32:
        for k in range(0, size, 32):
            at = min(k, size - 32)
            ours = load_vector(left, left_start + at, 32)
            if bitmask(ours != load_vector(right, right_start + at, 32)):
                return False
        return True
    for k in range(0, size - 8, 8):
        if load(left, left_start + k, u64) != load(right, right_start + k, u64):
            return False
    return bool(load(left, left_start + size - 8, u64) == load(right, right_start + size - 8, u64))


@kernel
def compare_bytes(
    left: Array, left_start: int, left_size: int, right: Array, right_start: int, right_size: int
) -> int:
    """Negative, zero or positive as the left span sorts before, with or after the right one."""
    shared = min(left_size, right_size)
    for k in range(0, shared, 8):
        a = short_word(left, left_start + k, min(shared - k, 8))
        b = short_word(right, right_start + k, min(shared - k, 8))
        if a != b:
            return -1 if swap_bytes(a) < swap_bytes(b) else 1
    return left_size - right_size
