"""Stream compaction: the rows that a mask keeps, with no selection vector in between."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from tabular.column import Column, FixedColumn
from tabular.column.take import take, true_rows
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_map, split_range
from tabular.jit import Array, kernel, u8
from tabular.jit.language import (
    bitmask,
    can_permute,
    count_ones,
    load_vector,
    permute,
    store,
    type_of,
    view,
)

# For each byte, the places of its set bits come first.
_PLACES = np.argsort(~(np.arange(256)[:, None] >> np.arange(8)) & 1, kind="stable").astype(np.uint8)


def compress(column: Column, mask: Array) -> Column:
    """The rows of a column of one word each where the mask is true."""
    assert isinstance(column, FixedColumn)
    shares = split_range(len(mask))
    counts = parallel_map(lambda share: int(np.count_nonzero(mask[slice(*share)])), shares)
    starts = [0, *accumulate(counts)]
    if starts[-1] < len(mask) // 16:  # a gather then skips most lines of the cache
        return take(column, true_rows(mask))

    def kept(values: Array) -> Array:
        words, out = values.view(f"u{values.itemsize}"), empty(starts[-1], values.dtype)

        def fill(k: int) -> None:
            rows, part = slice(*shares[k]), out[starts[k] : starts[k + 1]].view(words.dtype)
            _compress(mask[rows], words[rows], _PLACES.reshape(-1), part)

        parallel_map(fill, range(len(shares)))
        return out

    validity = None if column.valid is None else kept(column.valid)
    return FixedColumn(column.type, kept(column.values.numpy()), validity)


@kernel
def _compress(mask: Array, words: Array, places: Array, out: Array) -> None:
    """`out` has just the room for the rows kept, so while it has room there are rows to read."""
    flags, row, count = view(mask, u8), 0, 0
    if can_permute(type_of(words), 8):
        while count + 8 <= len(out):
            byte = bitmask(load_vector(flags, row, 8) != 0)
            order = type_of(words)(load_vector(places, 8 * int(byte), 8))
            store(out, count, permute(load_vector(words, row, 8), order))
            count += count_ones(byte)
            row += 8
    while count < len(out):
        out[count] = words[row]
        count += flags[row] != 0
        row += 1
