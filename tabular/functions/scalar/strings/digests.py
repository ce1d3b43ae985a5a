"""Message digests, `digest.*`: MD5 (RFC 1321), SHA-1 and SHA-256 (FIPS 180-4) of each row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.devices.cpu import empty
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import null_if_any
from tabular.functions.scalar.hashes import rotate_left
from tabular.functions.scalar.strings.encodings import expand_bytes, from_bytes
from tabular.functions.scalar.strings.string_kernels import Text, span, text_of
from tabular.jit import Array, Const, kernel, u8, u32, u64
from tabular.jit.language import copy, load, local_array, splat, store, swap_bytes

_PRIMES = [n for n in range(2, 312) if all(n % k for k in range(2, math.isqrt(n) + 1))]
# The constants are the first 32 bits of the fractions of sines and of roots.
_SINES = np.array([int(abs(math.sin(k + 1)) * 2**32) for k in range(64)], np.uint32)
_CUBE_ROOTS = np.array([int(math.cbrt(n) % 1 * 2**32) for n in _PRIMES], np.uint32)
_SQUARE_ROOTS = np.array([int(math.sqrt(n) % 1 * 2**32) for n in _PRIMES[:8]], np.uint32)
_COUNTING = np.array([0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0], np.uint32)
_MD5_TURNS = np.array([7, 12, 17, 22, 5, 9, 14, 20, 4, 11, 16, 23, 6, 10, 15, 21], np.uint32)


@kernel
def _md5(state: Array, words: Array) -> None:
    a, b, c, d = state[0], state[1], state[2], state[3]
    for stage in (0, 1, 2, 3):
        for k in range(16):
            if stage == 0:
                mixed = (d ^ b & (c ^ d)) + words[k]
            elif stage == 1:
                mixed = (b & d) + (c & ~d) + words[5 * k + 1 & 15]
            elif stage == 2:
                mixed = (b ^ c ^ d) + words[3 * k + 5 & 15]
            else:
                mixed = (c ^ (b | ~d)) + words[7 * k & 15]
            turned = rotate_left(a + _SINES[16 * stage + k] + mixed, _MD5_TURNS[4 * stage + k % 4])
            a, b, c, d = d, b + turned, b, c
    for place, word in enumerate((a, b, c, d)):
        state[place] += word


@kernel
def _sha1(state: Array, words: Array) -> None:
    a, b, c, d, e = state[0], state[1], state[2], state[3], state[4]
    for stage, root in enumerate((0x5A827999, 0x6ED9EBA1, 0x8F1BBCDC, 0xCA62C1D6)):
        for k in range(20 * stage, 20 * stage + 20):
            if k >= 16:
                words[k] = rotate_left(
                    words[k - 3] ^ words[k - 8] ^ words[k - 14] ^ words[k - 16], 1
                )
            mixed = (
                d ^ b & (c ^ d) if stage == 0 else b & c | d & (b | c) if stage == 2 else b ^ c ^ d
            )
            total = e + root + words[k] + mixed + rotate_left(a, 5)
            a, b, c, d, e = total, a, rotate_left(b, 30), c, d
    for place, word in enumerate((a, b, c, d, e)):
        state[place] += word


@kernel
def _sha256(state: Array, words: Array) -> None:
    a, b, c, d = state[0], state[1], state[2], state[3]
    e, f, g, h = state[4], state[5], state[6], state[7]
    for k in range(64):
        if k >= 16:
            x, y = words[k - 15], words[k - 2]
            early = rotate_left(x, 25) ^ rotate_left(x, 14) ^ x >> 3
            late = rotate_left(y, 15) ^ rotate_left(y, 13) ^ y >> 10
            words[k] = words[k - 16] + early + words[k - 7] + late
        first = h + _CUBE_ROOTS[k] + words[k] + (g ^ e & (f ^ g))
        first += rotate_left(e, 26) ^ rotate_left(e, 21) ^ rotate_left(e, 7)
        second = rotate_left(a, 30) ^ rotate_left(a, 19) ^ rotate_left(a, 10)
        second += a & b | c & (a | b)
        a, b, c, d, e, f, g, h = first + second, a, b, c, d + first, e, f, g
    for place, word in enumerate((a, b, c, d, e, f, g, h)):
        state[place] += word


@kernel
def _digest_rows(
    compress: Any, initial: Array, is_big_endian: Const[bool], text: Text, out: Array
) -> None:
    """The Merkle-Damgard construction: blocks of 64 bytes, ended by a set bit and the length."""
    block, words = local_array(64, u8), local_array(80, u32)
    for i in range(len(text.offsets) - 1):
        (start, stop), state = span(text, i), out[i * len(initial) :]
        for k in range(len(initial)):
            state[k] = initial[k]
        for at in range(start, stop + 9, 64):
            store(block, 0, splat(u8(0), 64))
            if at < stop:
                copy(block, 0, text.data, at, min(stop - at, 64))
            if 0 <= stop - at < 64:
                block[stop - at] = 0x80
            if stop - at < 56:
                bits = u64(8 * (stop - start))
                store(block, 56, swap_bytes(bits) if is_big_endian else bits)
            for k in range(16):
                word = load(block, 4 * k, u32)
                words[k] = swap_bytes(word) if is_big_endian else word
            compress(state, words)
        if is_big_endian:
            for k in range(len(initial)):
                state[k] = swap_bytes(state[k])


_ALGORITHMS: dict[str, tuple[Any, Array, bool]] = {
    "md5": (_md5, _COUNTING[:4], False),
    "sha1": (_sha1, _COUNTING, True),
    "sha256": (_sha256, _SQUARE_ROOTS, True),
}


def _digests(text: BytesColumn, algorithm: str) -> Array:
    """A row of bytes for each row."""
    words = empty((len(text), len(_ALGORITHMS[algorithm][1])), np.uint32)
    _digest_rows(*_ALGORITHMS[algorithm], text_of(text), words)
    return words.view(np.uint8)


@null_if_any(
    "digest.hex", from_bytes(types.string), sql={name: {"algorithm": name} for name in _ALGORITHMS}
)
def hex_digest(text: BytesColumn, algorithm: str) -> Column:
    digests = _digests(text, algorithm)
    offsets = np.arange(len(text) + 1) * digests.shape[1]
    return expand_bytes(BytesColumn(types.binary, offsets, digests.reshape(-1)), "hex")


@null_if_any(
    "digest.md5_half",
    from_bytes(dtypes.uint64),
    sql=alias("md5_number_upper", half=0) | alias("md5_number_lower", half=1),
)
def md5_half(text: BytesColumn, half: int) -> Column:
    """Eight bytes of the digest, as a little-endian number."""
    return FixedColumn(dtypes.uint64, _digests(text, "md5").view(np.uint64)[:, half].copy())
