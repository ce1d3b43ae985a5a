"""Text in an aggregate's state: the address, the size and the capacity of a copy in an arena.

An update takes text as a pair of its bytes and its thread's arena, a record of the next free
address. A state writes over its own copy where that has room, so memory follows the number of
groups and not of rows. Merging copies nothing.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.column import BytesColumn
from tabular.column.hashing import compare_bytes
from tabular.column.take import accumulate_offsets
from tabular.devices.cpu import CPU, empty
from tabular.dtypes import DataType
from tabular.jit import Array, i64, kernel, u8
from tabular.jit.language import array_at, copy

TEXT_WORDS = 3
#: A copy takes at most this many times its size from the arena.
MOST_SLACK = 2


@kernel
def held_bytes(rows: Array, at: int) -> Array:
    return array_at(rows[at], rows[at + 1], u8)


@kernel
def hold_text(rows: Array, at: int, text: Any) -> None:
    data, arena = text
    if len(data) > i64(rows[at + 2]) or not rows[at]:
        capacity = max(len(data), MOST_SLACK * i64(rows[at + 2]))
        rows[at], rows[at + 2] = arena[0], capacity
        arena[0] += capacity
    rows[at + 1] = len(data)
    copy(held_bytes(rows, at), 0, data, 0, len(data))


@kernel
def beats_held(rows: Array, at: int, data: Array, sign: int) -> bool:
    """Whether a state has no text, or this is greater (for `sign` 1) or less (for -1)."""
    held = held_bytes(rows, at)
    return not rows[at] or sign * compare_bytes(data, 0, len(data), held, 0, len(held)) > 0


def held_column(kind: DataType, places: Array, valid: Array | None = None) -> BytesColumn:
    """A copy of the strings at some pairs of address and size."""
    places, offsets = np.ascontiguousarray(places).view(np.int64), empty(len(places) + 1, np.int64)
    offsets[1:] = places[:, 1]
    accumulate_offsets(offsets)
    data = empty(int(offsets[-1]), np.uint8)
    CPU.launch(_copy_held, len(places), places, offsets, data, cost=8)
    return BytesColumn(kind, offsets, data, valid)


def point_at_column(places: Array, column: BytesColumn) -> None:
    """Make the pairs that hold any text hold that of the column's rows instead."""
    offsets = column.offsets.numpy()
    addresses = (column.data.numpy().ctypes.data + offsets[:-1]).view(np.uint64)
    places[:, 0] = np.where(places[:, 0] != 0, np.maximum(addresses, 1), 0)


@kernel
def _copy_held(start: int, stop: int, places: Array, offsets: Array, data: Array) -> None:
    for i in range(start, stop):
        copy(data, offsets[i], held_bytes(places, 2 * i), 0, places[2 * i + 1])
