"""Snappy decompression.

One call takes all the pages of a column chunk, where pyarrow's codec needs a Python call for each.
"""

from __future__ import annotations

import numpy as np

from tabular.jit import Array, i64, kernel, u32
from tabular.jit.language import copy, likely, load, load_vector, select, store
from tabular_io.parquet.varint import read_varint

#: The kernel reads and writes whole vectors, so its buffer needs this much room after each part.
PADDING = 64


def _meaning(tag: int) -> tuple[int, int, int]:
    """A tag's length, the high bits of its distance, and how many bytes follow it."""
    kind, rest = tag & 3, tag >> 2
    if kind == 0:  # a literal; a long one has its length in the bytes that follow
        return rest + 1, 0, max(rest - 59, 0)
    return (4 + rest % 8, rest >> 3 << 8, 1) if kind == 1 else (rest + 1, 0, 2 * kind - 2)


_LENGTHS, _HIGH_BITS, _FOLLOWING = np.array(
    [_meaning(tag) for tag in range(256)], np.int64
).T.copy()
_MASKS = (1 << 8 * _FOLLOWING) - 1
_STEPS = 1 + _FOLLOWING + _LENGTHS * (np.arange(256) % 4 == 0)


@kernel
def decompress_all(buffer: Array, starts: Array, sizes: Array, bounds: Array) -> bool:
    """Decompress each span of the buffer to lie between two `bounds` in it. False if damaged."""
    for k in range(len(starts)):
        size, position = read_varint(buffer, starts[k])
        stop = starts[k] + sizes[k]
        if size != bounds[k + 1] - bounds[k]:
            return False
        if not _decompress(buffer, position, stop, bounds[k], bounds[k + 1]):
            return False
    return True


@kernel
def _decompress(buffer: Array, position: int, stop: int, first: int, last: int) -> bool:
    end = first
    while position < stop and end < last:
        tag = buffer[position]
        length, is_literal = _LENGTHS[tag], tag & 3 == 0
        number = i64(load(buffer, position + 1, u32)) & _MASKS[tag]
        distance = number + _HIGH_BITS[tag]
        # With both sides in one buffer, a literal and a match differ only in where they start.
        source = select(is_literal, position + 1, end - distance)
        position += _STEPS[tag]
        if likely((length <= 16) & (is_literal | (length <= distance) & (source >= first))):
            store(buffer, end, load_vector(buffer, source, 16))
        elif is_literal:
            source += _FOLLOWING[tag]
            length = select(_FOLLOWING[tag] > 0, number + 1, length)
            position = source + length
            if position > stop or end + length > last:
                return False
            copy(buffer, end, buffer, source, length)
        elif source < first or distance == 0:
            return False
        elif length <= distance:
            store(buffer, end, load_vector(buffer, source, PADDING))
        else:
            for i in range(length):
                buffer[end + i] = buffer[source + i]
        end += length
    return position == stop and end == last
