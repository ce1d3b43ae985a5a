"""Conversions between columns and the vectors of a pipeline."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from tabular.column import types
from tabular.column.dictionary import encode
from tabular.column.layouts import BytesColumn, Column, DictionaryColumn, FixedColumn
from tabular.column.take import gather
from tabular.column.vectors import NARROW_DIGITS, Entries, FixedVector, TextVector, Vector
from tabular.devices.cpu import CPU, empty
from tabular.devices.steps import ThreadState
from tabular.dtypes import DataType
from tabular.jit import Array, kernel
from tabular.jit.language import copy, grid, likely, load_vector, store

# A dictionary lasts for many blocks, so one several times larger than a block is worth copying.
_LARGEST_DICTIONARY_SHARE = 4


def is_narrow_decimal(kind: DataType) -> bool:
    return isinstance(kind, types.Decimal) and kind.precision <= NARROW_DIGITS


def row_numbers(length: int) -> Array:
    """0, 1, 2 and so on as int32, shared by all who ask."""
    return _counting(length.bit_length())[:length]


def filled(length: int, value: bool | int, dtype: Any) -> Array:
    """An array of one value, shared by all who ask."""
    return _filled(length.bit_length(), value, dtype)[:length]


@cache
def _counting(bits: int) -> Array:
    return np.arange(1 << bits, dtype=np.int32)


@cache
def _filled(bits: int, value: bool | int, dtype: Any) -> Array:
    return np.full(1 << bits, value, dtype)


def fixed_column(kind: DataType, values: Array, valid: Array | None) -> FixedColumn:
    """A column from flat values that are laid out as a vector's are."""
    layout = types.fixed_layout(kind)
    assert layout is not None
    if is_narrow_decimal(kind):
        narrow, values = values.view(np.int64), empty(2 * len(values), np.int64)
        CPU.launch(_widen, len(narrow), narrow, values)
    values = values.view(layout[0].numpy).reshape(-1, *layout[1])
    return FixedColumn(kind, values, None if valid is None or valid.all() else valid)


def read_vector(state: ThreadState, kind: DataType, vector: Vector, count: int) -> Column:
    """A copy of the current block's rows."""
    valid = None if vector.valid is None else state[vector.valid][:count].copy()
    if isinstance(vector, FixedVector):
        layout = types.fixed_layout(kind)
        assert layout is not None
        row_bytes = layout[0].itemsize * int(np.prod(layout[1])) // (1 + is_narrow_decimal(kind))
        values = state[vector.values].view(np.uint8)[: count * row_bytes]
        return fixed_column(kind, values.copy().view(vector.values.dtype), valid)
    return _read_text(state, kind, vector, count).with_validity(valid)


def _read_text(state: ThreadState, kind: DataType, vector: TextVector, count: int) -> Column:
    entries, codes = Entries(*(state[x] for x in vector.entries)), state[vector.codes][:count]
    version, size = int(entries.version[0]), len(entries.stops)
    if not version or size > _LARGEST_DICTIONARY_SHARE * count:
        return _copy_entries(kind, entries, codes)
    known = state.local.get(key := (_read_text, vector.entries.version))
    if known is None or known[0] != version:
        # Entries may repeat, which those of a column's dictionary must not.
        known = state.local[key] = version, encode(_copy_entries(kind, entries, row_numbers(size)))
    return DictionaryColumn(gather(known[1].codes.numpy(), codes), known[1].dictionary)


def _copy_entries(kind: DataType, entries: Entries, codes: Array) -> BytesColumn:
    offsets = empty(len(codes) + 1, np.int64)
    data = empty(text_bytes(entries, codes), np.uint8)
    offsets[0] = 0
    append_text(entries, codes, offsets, data)
    return BytesColumn(kind, offsets, data)


@kernel
def text_bytes(entries: Entries, codes: Array) -> int:
    total = 0
    for k in range(len(codes)):
        total += entries.stops[codes[k]] - entries.starts[codes[k]]
    return total


@kernel
def append_text(entries: Entries, codes: Array, offsets: Array, data: Array) -> None:
    """Copy the strings to `data` from `offsets[0]` on, and fill in the offsets after that one."""
    end = offsets[0]
    for k in range(len(codes)):
        start = entries.starts[codes[k]]
        size = entries.stops[codes[k]] - start
        # A short string is copied as one vector; the rows after it overwrite the excess.
        if likely((size <= 32) & (start + 32 <= len(entries.data)) & (end + 32 <= len(data))):
            store(data, end, load_vector(entries.data, start, 32))
        else:
            copy(data, end, entries.data, start, size)
        end += size
        offsets[k + 1] = end


@kernel
def _widen(start: int, stop: int, narrow: Array, wide: Array) -> None:
    for i in grid(start, stop):
        wide[2 * i], wide[2 * i + 1] = narrow[i], narrow[i] >> 63
