"""CRC-32, the checksum of a page, by Russell's Chorba algorithm.

x^300 + x^155 + x^117 + x^89 + 1 is a multiple of the polynomial, and so is its 64th power. So a
word can be cancelled by adding it to four later ones, which takes vector XORs and no instruction
that only some CPUs have. Tables deal with the 300 words that are left.
"""

from __future__ import annotations

import numpy as np

from tabular.jit import Array, i64, kernel, u8, u32, u64
from tabular.jit.language import array_at, copy, load, load_vector, local_array, store, unroll, view
from tabular_io.parquet.cursor import At

_DEGREE = 300
_DISTANCES = tuple(_DEGREE - power for power in (155, 117, 89, 0))
# The cancelled words that are kept, and those that are cancelled between two moves of them.
_HISTORY, _BATCH = 304, 2048


def _slicing_tables() -> Array:
    """Eight tables: the remainder of each byte when 0 to 7 zero bytes follow it."""
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * np.uint32(0xEDB88320)
    tables = [table]
    for _ in range(7):
        tables.append(tables[-1] >> 8 ^ table[tables[-1] & 255])
    return np.concatenate(tables)


_TABLES = _slicing_tables()


@kernel
def verify_crc32(cursor: Array) -> None:
    """The bytes of `SOURCE` must have the checksum `FIRST`."""
    data = array_at(cursor[At.SOURCE], cursor[At.SOURCE_SIZE], u8)
    words, folded = view(data, u64), local_array(_HISTORY + _BATCH, u64)
    cancelled, state = max(len(words) - _DEGREE, 0) & -8, u32(0xFFFFFFFF)
    if cancelled:
        for k in range(_HISTORY):
            folded[k] = 0
        # The initial state is added to the first word, which is the only one that this reaches.
        folded[_HISTORY - _DEGREE], state = u64(state), u32(0)
    done = 0
    while done < cancelled:
        count, k = min(cancelled - done, _BATCH), 0
        while k < count:
            vector = load_vector(words, done + k, 8)
            for distance in _DISTANCES:
                vector ^= load_vector(folded, _HISTORY + k - distance, 8)
            store(folded, _HISTORY + k, vector)
            k += 8
        copy(folded, 0, folded, count, _HISTORY)
        done += count
    for k in range(len(words) - done):
        word = words[done + k] ^ u64(state)
        for distance in _DISTANCES:
            if k < distance and cancelled:
                word ^= folded[_HISTORY + k - distance]
        state = u32(0)
        for byte in unroll(8):
            state ^= _TABLES[256 * (7 - byte) + i64(word >> 8 * byte & 255)]
    for k in range(8 * len(words), len(data)):
        state = state >> 8 ^ _TABLES[i64(u8(state) ^ load(data, k, u8))]
    assert ~state == u32(cursor[At.FIRST]), "its checksum is wrong"
