"""Dictionary encoding: numbering the distinct strings of a column, and undoing that."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabular.column.hashing import hash_bytes, same_bytes
from tabular.column.layouts import BytesColumn, Column, DictionaryColumn
from tabular.column.take import gather, take_bytes
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.errors import LimitError
from tabular.jit import Array, Const, Scalar, i64, kernel, u64
from tabular.jit.language import copy, local_array, prefetch

_BLOCK = 64
_ROWS_PER_CALL = 1 << 20
_MOST_ENTRIES = (1 << 31) - 2


def decode(column: Column) -> BytesColumn:
    """A string or binary column with its bytes written out row by row."""
    if isinstance(column, DictionaryColumn):
        return take_bytes(column.dictionary, column.codes.numpy(), column.valid)
    assert isinstance(column, BytesColumn)
    return column


def encode(column: Column) -> DictionaryColumn:
    """A string or binary column as codes into a dictionary."""
    if isinstance(column, DictionaryColumn):
        return column
    builder = DictionaryBuilder(column.type)
    return DictionaryColumn(builder.add(column), builder.dictionary(), column.validity)


class _Table(NamedTuple):
    slots: Array  # 0 if free, else the upper half of the hash over the code plus 1
    offsets: Array
    data: Array


class DictionaryBuilder:
    """Numbers distinct strings in the order first seen, across any number of columns.

    Only one thread may `add` at a time; any number may `find` once adding is over.
    """

    def __init__(self, kind: DataType) -> None:
        self._type = kind
        self._count = 0
        self._table = _Table(
            np.zeros(256, np.uint64), np.zeros(129, np.int64), empty(1024, np.uint8)
        )
        self._translated: dict[bool, tuple[BytesColumn, Array]] = {}

    def __len__(self) -> int:
        return self._count

    def add(self, column: Column) -> Array:
        """Each row's int32 code, numbering new strings. A null row gets some code in range."""
        self._translated.pop(False, None)
        return self._codes(column, adding=True)

    def find(self, column: Column) -> Array:
        """Each row's int32 code, or -1 for a string that was never added."""
        return self._codes(column, adding=False)

    def dictionary(self) -> BytesColumn:
        """The strings so far, in the order of their codes."""
        offsets = self._table.offsets[: self._count + 1]
        return BytesColumn(self._type, offsets, self._table.data[: offsets[-1]])

    def _codes(self, column: Column, adding: bool) -> Array:
        if isinstance(column, DictionaryColumn):
            known = self._translated.get(adding)
            if known is None or known[0] is not column.dictionary:
                known = column.dictionary, self._codes(column.dictionary, adding)
                self._translated[adding] = known
            return gather(known[1], column.codes.numpy())
        assert isinstance(column, BytesColumn)
        codes = empty(len(column), np.int32)
        offsets, data = column.offsets.numpy(), column.data.numpy()
        row = 0
        while row < len(column):
            stop = min(row + _ROWS_PER_CALL, len(column))
            row, count = _number(row, stop, offsets, data, self._table, self._count, codes, adding)
            if adding:
                self._count = count
            if row < stop:
                self._grow(int(offsets[row + 1] - offsets[row]))
        return codes

    def _grow(self, next_size: int) -> None:
        slots, offsets, data = self._table
        used = int(offsets[self._count])
        if used + next_size > len(data):
            data = _extended(data[:used], 2 * len(data) + next_size)
        if self._count + 1 == len(offsets):
            if self._count >= _MOST_ENTRIES:
                raise LimitError(f"a column has more than {_MOST_ENTRIES:,} distinct strings")
            slots = np.zeros(4 * len(slots), np.uint64)
            offsets = _extended(offsets, min(len(slots) // 2, _MOST_ENTRIES) + 1)
            _move_slots(self._table.slots, slots)
        self._table = _Table(slots, offsets, data)


def _extended(array: Array, length: int) -> Array:
    longer = empty(length, array.dtype)
    longer[: len(array)] = array
    return longer


@kernel
def _home(tagged: Scalar, slots: Array) -> int:
    return int(tagged >> 32) & (len(slots) - 1)


@kernel
def _move_slots(old: Array, new: Array) -> None:
    for i in range(len(old)):
        if old[i]:
            position = _home(old[i], new)
            while new[position]:
                position = (position + 1) & (len(new) - 1)
            new[position] = old[i]


@kernel
def _probe(table: _Table, hashed: Scalar, data: Array, start: int, size: int) -> tuple[int, int]:
    """A string's code, or -1, and the slot in which it is or would be."""
    position = _home(hashed, table.slots)
    while table.slots[position]:
        if table.slots[position] >> 32 == hashed >> 32:
            code = i64(table.slots[position] & 0xFFFF_FFFF) - 1
            known = table.offsets[code]
            if table.offsets[code + 1] - known == size and same_bytes(
                table.data, known, data, start, size
            ):
                return code, position
        position = (position + 1) & (len(table.slots) - 1)
    return -1, position


@kernel
def _number(
    start: int,
    stop: int,
    offsets: Array,
    data: Array,
    table: _Table,
    count: int,
    codes: Array,
    adding: Const[bool],
) -> tuple[int, int]:
    """Fill in codes until the table is full; return the next row and the number of entries."""
    hashes = local_array(_BLOCK, u64)
    for base in range(start, stop, _BLOCK):
        # Hashing a block first lets its cache misses overlap.
        for i in range(base, min(base + _BLOCK, stop)):
            hashes[i - base] = hash_bytes(data, offsets[i], offsets[i + 1] - offsets[i])
            prefetch(table.slots, _home(hashes[i - base], table.slots))
        for i in range(base, min(base + _BLOCK, stop)):
            size = offsets[i + 1] - offsets[i]
            code, position = _probe(table, hashes[i - base], data, offsets[i], size)
            if adding and code < 0:
                used = table.offsets[count]
                if count + 1 == len(table.offsets) or used + size > len(table.data):
                    return i, count
                copy(table.data, used, data, offsets[i], size)
                code, count = count, count + 1
                table.offsets[count] = used + size
                table.slots[position] = hashes[i - base] >> 32 << 32 | u64(count)
            codes[i] = code
    return stop, count
