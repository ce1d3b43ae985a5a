"""Laying columns of text side by side, as the fields of a record or the items of a list."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tabular.column import BytesColumn, Column, DictionaryColumn, types
from tabular.devices.cpu import empty
from tabular.functions.formatting.digits import SLACK
from tabular.jit import Array, boolean, i32, i64, kernel, u8
from tabular.jit.language import array_at, copy, likely, load_vector, store

_SHORT = 32


class Field(NamedTuple):
    """A column of text, what follows each of its rows, and what stands for a null."""

    text: Column
    after: bytes = b""
    null: bytes = b""


class _Slot(IntEnum):
    """A field's row in the table that drives the kernel. An absent array's address is 0."""

    OFFSETS = 0
    ENTRIES = 1
    DATA = 2
    DATA_SIZE = 3
    CODES = 4
    VALID = 5
    AFTER = 6
    NULL = 7
    END = 8


_SLOTS = len(_Slot)


def join_fields(fields: Sequence[Field], length: int, before: bytes = b"") -> BytesColumn:
    """For each row, `before` and then the fields. The result has no nulls."""
    literals, table, size = bytearray(before), [], length * len(before)
    for text, after, null in fields:
        table += [*_addresses(text), len(literals), len(literals) + len(after)]
        literals += after + null + after
        table.append(len(literals))
        size += _bytes_in_rows(text) + length * len(after) + text.null_count * len(null)
    offsets, data = empty(length + 1, np.int64), empty(size + SLACK, np.uint8)
    padded = np.frombuffer(literals + bytes(_SHORT), np.uint8)
    _join_fields(np.array(table, np.int64), padded, len(before), data, offsets)
    return BytesColumn(types.string, offsets, data)


def join_lists(offsets: Array, items: Column) -> BytesColumn:
    """A JSON array for each span of `items`, which are JSON already. The offsets start at 0."""
    cells = join_fields([Field(items, b",", b"null")], len(items))
    starts = empty(len(offsets), np.int64)
    data = empty(cells.span[1] + 2 * len(offsets) + SLACK, np.uint8)
    _bracket(offsets, cells.offsets.numpy(), cells.data.numpy(), data, starts)
    return BytesColumn(types.string, starts, data)


def _addresses(text: Column) -> list[int]:
    entries, codes = text, None
    if isinstance(text, DictionaryColumn):
        entries, codes = text.dictionary, text.codes.numpy()
    assert isinstance(entries, BytesColumn)
    offsets, data = entries.offsets.numpy(), entries.data.numpy()
    optional = [0 if array is None else array.ctypes.data for array in (codes, text.valid)]
    return [offsets.ctypes.data, len(entries), data.ctypes.data, len(data), *optional]


def _bytes_in_rows(text: Column) -> int:
    if isinstance(text, DictionaryColumn):
        return _total_size(text.dictionary.offsets.numpy(), text.codes.numpy())
    assert isinstance(text, BytesColumn)
    start, stop = text.span
    return stop - start


@kernel
def _total_size(offsets: Array, codes: Array) -> int:
    total = 0
    for i in range(len(codes)):
        total += offsets[codes[i] + 1] - offsets[codes[i]]
    return total


@kernel
def write_bytes(out: Array, position: int, data: Array, start: int, stop: int) -> int:
    """Copy `data[start:stop]`, and return where it ends. `out` needs `SLACK` bytes to spare."""
    if likely((stop - start <= _SHORT) & (start + _SHORT <= len(data))):
        store(out, position, load_vector(data, start, _SHORT))
    else:
        copy(out, position, data, start, stop - start)
    return position + stop - start


@kernel
def _join_fields(table: Array, literals: Array, before: int, out: Array, starts: Array) -> None:
    rows = len(starts) - 1
    position = starts[0] = 0
    for row in range(rows):
        position = write_bytes(out, position, literals, 0, before)
        for at in range(0, len(table), _SLOTS):
            field = table[at : at + _SLOTS]
            first, last = field[_Slot.NULL], field[_Slot.END]
            if not field[_Slot.VALID] or array_at(field[_Slot.VALID], rows, boolean)[row]:
                entry = row
                if field[_Slot.CODES]:
                    entry = i64(array_at(field[_Slot.CODES], rows, i32)[row])
                offsets = array_at(field[_Slot.OFFSETS], field[_Slot.ENTRIES] + 1, i64)
                data = array_at(field[_Slot.DATA], field[_Slot.DATA_SIZE], u8)
                first, last = field[_Slot.AFTER], first
                position = write_bytes(out, position, data, offsets[entry], offsets[entry + 1])
            position = write_bytes(out, position, literals, first, last)
        starts[row + 1] = position


@kernel
def _bracket(spans: Array, offsets: Array, data: Array, out: Array, starts: Array) -> None:
    position = starts[0] = 0
    for row in range(len(spans) - 1):
        first, last = offsets[spans[row]], offsets[spans[row + 1]]
        out[position] = ord("[")
        position = write_bytes(out, position + 1, data, first, max(last - 1, first))
        out[position] = ord("]")
        position = starts[row + 1] = position + 1
