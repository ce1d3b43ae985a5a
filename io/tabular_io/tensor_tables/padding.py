"""Takes the trailing NULs off text of a fixed width."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_map, split_range
from tabular.jit import Array, i64, kernel, u64
from tabular.jit.language import copy, leading_zeros, load, select, store


def unpadded(array: Array) -> tuple[Array, Array]:
    """The offsets and the bytes of a flat array of byte strings.

    >>> offsets, data = unpadded(np.array([b"a", b"", b"b\\0c"]))
    >>> offsets.tolist(), data.tobytes()
    ([0, 1, 1, 4], b'ab\\x00c')
    """
    rows, width = len(array), array.itemsize
    if not rows * width:
        return np.zeros(rows + 1, np.int64), np.zeros(0, np.uint8)
    cells, offsets = np.ascontiguousarray(array).view(np.uint8), empty(rows + 1, np.int64)
    offsets[0] = 0
    shares = [
        (cells[a * width : b * width], offsets[a + 1 : b + 1]) for a, b in split_range(rows, width)
    ]
    starts = list(accumulate(parallel_map(lambda x: _measure(*x, width), shares), initial=0))
    is_full = starts[-1] == len(cells)
    data = cells if is_full else empty(starts[-1], np.uint8)

    def pack(k: int) -> None:
        _pack(*shares[k], width, starts[k], None if is_full else data[: starts[k + 1]])

    parallel_map(pack, range(len(shares)))
    return offsets, data


@kernel
def _measure(cells: Array, sizes: Array, width: int) -> int:
    """Find each cell's size, and their sum."""
    total, in_words = 0, width & ~7
    for row in range(len(sizes)):
        size = 0
        for k in range(0, in_words, 8):
            word = load(cells, row * width + k, u64)
            size = select(word != 0, k + 8 - (i64(leading_zeros(word)) >> 3), size)
        for k in range(in_words, width):
            size = select(cells[row * width + k] != 0, k + 1, size)
        sizes[row] = size
        total += size
    return total


@kernel
def _pack(cells: Array, sizes: Array, width: int, end: int, data: Array | None) -> None:
    """Copy the cells to `data[end:]`, and turn each size into the place where its cell ends."""
    for row in range(len(sizes)):
        size = sizes[row]
        if data is not None:
            # Copying a constant size is quicker, and the next cell overwrites what is too much.
            if size <= 16 and end + 16 <= len(data) and row * width + 16 <= len(cells):
                store(data, end, load(cells, row * width, u64))
                store(data, end + 8, load(cells, row * width + 8, u64))
            else:
                copy(data, end, cells, row * width, size)
        end += size
        sizes[row] = end
