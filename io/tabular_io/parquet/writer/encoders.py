"""The kernels of Parquet's encodings: plain byte arrays, dictionary codes, and RLE hybrid runs."""

from __future__ import annotations

import numpy as np

from tabular.column.hashing import compare_bytes
from tabular.devices.cpu import empty
from tabular.jit import Array, i32, i64, kernel, u8, u32, u64
from tabular.jit.language import (
    bitmask,
    copy,
    likely,
    load,
    load_vector,
    prefetch,
    splat,
    store,
    swap_bytes,
    unlikely,
    unroll,
)

#: Two codes are packed at a time, into a word that may hold seven bits already.
MOST_ENTRIES = 1 << 28
_MULTIPLIER = 0x9E37_79B9_7F4A_7C15
_MOST_PROBES = 200
_VECTOR_BYTES = 64


def encode_hybrid(values: Array, width: int) -> Array:
    """Numbers of `width` bits as repeated and bit-packed runs."""
    # A shorter repeat saves less than the two headers that it brings.
    least_repeat = 32 if width < 4 else 8
    out = np.empty((len(values) // 8 + 1) * (width + 2) + 32, np.uint8)
    return out[: _encode_hybrid(values, width, least_repeat, out)]


@kernel
def _encode_hybrid(values: Array, width: int, least_repeat: int, out: Array) -> int:
    count, start, end = len(values), 0, 0
    while start < count:
        # Bit-packed runs hold whole groups of eight, so a repeat can start only after one.
        stop = repeat = start
        while stop < count:
            repeat = stop
            while repeat + 8 <= count:
                if bitmask(load_vector(values, repeat, 8) != splat(values[stop], 8)):
                    break
                repeat += 8
            if unlikely(repeat - stop >= least_repeat):
                break
            stop = repeat = stop + 8
        if stop > start:
            end = _put_varint(out, end, (stop - start) >> 2 | 1)
            word, bits = u64(0), 0
            for group in range(start, stop - 8 if stop > count else stop, 8):
                for k in unroll(4):
                    low, high = u64(values[group + 2 * k]), u64(values[group + 2 * k + 1])
                    word, bits, end = _put_bits(out, end, word, bits, low, high, width)
            if stop > count:
                for at in range(stop - 8, stop, 2):
                    low = u64(values[min(at, count - 1)])
                    high = u64(values[min(at + 1, count - 1)])
                    word, bits, end = _put_bits(out, end, word, bits, low, high, width)
        if repeat > stop:
            while repeat < count and values[repeat] == values[stop]:
                repeat += 1
            end = _put_varint(out, end, (repeat - stop) << 1)
            store(out, end, u32(values[stop]))
            end += (width + 7) >> 3
        start = repeat
    return end


@kernel
def _put_bits(
    out: Array, end: int, word: int, bits: int, low: int, high: int, width: int
) -> tuple[int, int, int]:
    word |= (low | high << u64(width)) << u64(bits)
    store(out, end, word)
    bits += 2 * width
    return word >> u64(bits & 56), bits & 7, end + (bits >> 3)


@kernel
def _put_varint(out: Array, end: int, number: int) -> int:
    while number > 127:
        out[end], end, number = u8(number | 128), end + 1, number >> 7
    out[end] = u8(number)
    return end + 1


def encode_byte_arrays(offsets: Array, data: Array, prefix: bytes | Array) -> Array:
    """Each string after its length, all after a prefix."""
    size = len(prefix) + 4 * (len(offsets) - 1) + int(offsets[-1] - offsets[0])
    out = empty(size + _VECTOR_BYTES, np.uint8)
    out[: len(prefix)] = np.frombuffer(prefix, np.uint8)
    _encode_byte_arrays(offsets, data, out, len(prefix))
    return out[:size]


@kernel
def _encode_byte_arrays(offsets: Array, data: Array, out: Array, end: int) -> None:
    for k in range(len(offsets) - 1):
        start, size = offsets[k], offsets[k + 1] - offsets[k]
        store(out, end, u32(size))
        if likely((size <= _VECTOR_BYTES) & (start + _VECTOR_BYTES <= len(data))):
            store(out, end + 4, load_vector(data, start, _VECTOR_BYTES))
        else:
            copy(out, end + 4, data, start, size)
        end += 4 + size


def number_values(
    words: Array, most: int, span: tuple[int, int] | None = None
) -> tuple[Array, Array] | None:
    """Codes in the order first seen, and the distinct words; None if there are more than `most`.

    A `span`, the lowest word and how many there are up to the highest, spares the hashing.
    """
    codes, entries = empty(len(words), np.int32), empty(most, words.dtype)
    if span:
        lowest = words.dtype.type(span[0] % (1 << 8 * words.itemsize))
        count = _number_directly(words, lowest, np.zeros(span[1], np.int32), codes, entries)
    else:
        bits = (4 * most).bit_length()
        count = _number_by_hash(words, 64 - bits, np.zeros(1 << bits, np.int32), codes, entries)
    return None if count < 0 else (codes, entries[:count])


@kernel
def _number_directly(words: Array, lowest: int, slots: Array, codes: Array, entries: Array) -> int:
    count = 0
    for k in range(len(words)):
        slot = u64(words[k] - lowest)
        if unlikely(slot >= len(slots)):
            return -1
        entry = slots[i64(slot)]
        if unlikely(entry == 0):
            if count == len(entries):
                return -1
            entries[count], count = words[k], count + 1
            entry = slots[i64(slot)] = i32(count)
        codes[k] = entry - 1
    return count


@kernel
def _number_by_hash(words: Array, shift: int, slots: Array, codes: Array, entries: Array) -> int:
    count = 0
    for k in range(len(words)):
        prefetch(slots, _home(words[min(k + 16, len(words) - 1)], shift))
        word = words[k]
        slot, probes = _home(word, shift), 0
        while unlikely(slots[slot] != 0 and entries[slots[slot] - 1] != word):
            slot, probes = (slot + 1) & (len(slots) - 1), probes + 1
            if probes == _MOST_PROBES:
                return -1
        if unlikely(slots[slot] == 0):
            if count == len(entries):
                return -1
            entries[count], count = word, count + 1
            slots[slot] = i32(count)
        codes[k] = slots[slot] - 1
    return count


@kernel
def _home(word: int, shift: int) -> int:
    # Round floats differ only in their high bits.
    return int((u64(word) ^ u64(word) >> 32) * _MULTIPLIER >> u64(shift))


@kernel
def find_extremes(offsets: Array, data: Array, start: int, stop: int) -> tuple[int, int]:
    """The rows of the least and the greatest of one or more strings."""
    least = greatest = start
    low, high = ~u64(0), u64(0)
    for k in range(start, stop):
        at, size = offsets[k], offsets[k + 1] - offsets[k]
        # Most strings differ from both in their first eight bytes.
        head = u64(0)
        if likely(at + 8 <= len(data)):
            head = swap_bytes(load(data, at, u64)) & ~(~u64(0) >> u64(8 * min(size, 8)))
        else:
            for i in range(min(size, 8)):
                head |= u64(data[at + i]) << u64(56 - 8 * i)
        if head <= low and _compare_rows(offsets, data, k, least) <= 0:
            least, low = k, head
        if head >= high and _compare_rows(offsets, data, k, greatest) >= 0:
            greatest, high = k, head
    return least, greatest


@kernel
def _compare_rows(offsets: Array, data: Array, left: int, right: int) -> int:
    left_size, right_size = offsets[left + 1] - offsets[left], offsets[right + 1] - offsets[right]
    return compare_bytes(data, offsets[left], left_size, data, offsets[right], right_size)
