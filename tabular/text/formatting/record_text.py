"""Laying columns side by side as text, as the fields of a record or the items of a list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, DictionaryColumn, FixedColumn, types
from tabular.column.layouts import nulls
from tabular.devices.cpu import CPU, empty
from tabular.dtypes import DataType
from tabular.jit import Array, boolean, f64, i32, i64, kernel, u8
from tabular.jit.language import array_at, likely, load_vector, select, store, view
from tabular.text.formatting.digits import SLACK, write_bytes, write_integer
from tabular.text.formatting.float_text import powers_of_ten, write_float
from tabular.text.formatting.scalar_text import scalar_text
from tabular.thresholds import thresholds

_WIDEST_NUMBER = 24
#: The room for one staged cell, and how many of them fit in the first-level cache.
_CELL, _STAGED_CELLS = 64, 320
#: What may follow a number in its cell.
_SHORT = 32
_LANES = np.arange(_CELL, dtype=np.uint8)
#: The size of a cell that is too long to have been staged.
_UNSTAGED = 255


class TextField(NamedTuple):
    """A column of text or of `is_plain_number`s, what follows each row, and what a null is."""

    column: Column
    after: bytes = b""
    null: bytes = b""


class _Kind(IntEnum):
    TEXT = 0
    INTEGER = 1
    FLOAT = 2


class _KernelField(NamedTuple):
    """A field as the kernel sees it. An array that it lacks is empty."""

    offsets: Array  # or the bits of the numbers
    data: Array
    codes: Array
    valid: Array
    kind: int
    after: int  # these three are places in the literals
    null: int
    end: int


_TABLE_WIDTH = 12


def is_plain_number(kind: DataType) -> bool:
    """Whether a field can be of this type, which spares making a column of its text."""
    return kind is dtypes.float64 or (kind in dtypes.INTEGERS and kind is not dtypes.uint64)


def join_fields(
    fields: Sequence[TextField],
    length: int,
    before: bytes = b"",
    json: bool = False,
    allocate: Callable[[int], Array] = CPU.allocate,
) -> tuple[Array, Array]:
    """The offsets and the bytes of rows that each hold `before` and then the fields."""
    if before:
        fields = [TextField(nulls(types.string, length), null=before), *fields]
    fields = [_stageable(field, json) for field in fields]
    literals, table, size = bytearray(_CELL), [], 0
    for column, after, null in fields:
        table += [*_described(column), len(literals), len(literals) + len(after)]
        literals += after + null + after
        table.append(len(literals))
        size += _most_bytes(column) + length * len(after) + column.null_count * len(null)
    offsets, data = empty(length + 1, np.int64), allocate(size + SLACK)
    staged = max(_STAGED_CELLS // len(fields), 8) * len(fields)
    cells = empty((staged + 1) * _CELL, np.uint8)  # so that each can be one line of the cache
    stage = _Stage(
        np.frombuffer(literals + bytes(_CELL), np.uint8),
        cells[-cells.ctypes.data % _CELL :],
        empty(staged, np.uint8),
        powers_of_ten() if any(is_plain_number(field.column.type) for field in fields) else None,
        json,
    )
    _join_fields(np.array(table, np.int64), stage, data, offsets)
    return offsets, data


def join_lists(offsets: Array, fields: Sequence[TextField], brackets: bytes) -> BytesColumn:
    """Each span of rows of the fields, in brackets and without its last byte, which is a comma."""
    item_offsets, text = join_fields(fields, int(offsets[-1]), json=True)
    starts = empty(len(offsets), np.int64)
    data = empty(int(item_offsets[-1]) + 2 * len(offsets) + SLACK, np.uint8)
    _bracket(offsets, item_offsets, text, tuple(brackets), data, starts)
    return BytesColumn(types.string, starts, data)


def _stageable(field: TextField, json: bool) -> TextField:
    column, fits = field.column, len(field.after) + len(field.null) <= _SHORT
    if isinstance(column, DictionaryColumn) and column.dictionary.span[1] < len(column):
        # Without room after them, the last entries could not be loaded as vectors.
        entries = column.dictionary
        data = np.concatenate([entries.data.numpy()[: entries.span[1]], _LANES])
        padded = BytesColumn(entries.type, entries.offsets, data)
        return field._replace(column=DictionaryColumn(column.codes, padded, column.validity))
    if not isinstance(column, FixedColumn):
        return field
    if not fits or len(column) < thresholds.format_least_fused_rows:
        return field._replace(column=scalar_text(column, json))
    if (values := column.values.numpy()).itemsize < 8:
        column = FixedColumn(dtypes.int64, values.astype(np.int64), column.validity)
    return field._replace(column=column)


def _described(column: Column) -> list[int]:
    """The address and the length of each of a `_KernelField`'s arrays, and its kind."""
    arrays: list[Array | None]
    if isinstance(column, FixedColumn):
        arrays = [column.values.numpy(), None, None]
        kind = _Kind.FLOAT if column.type is dtypes.float64 else _Kind.INTEGER
    else:
        entries, codes, kind = column, None, _Kind.TEXT
        if isinstance(column, DictionaryColumn):
            entries, codes = column.dictionary, column.codes.numpy()
        assert isinstance(entries, BytesColumn)
        arrays = [entries.offsets.numpy(), entries.data.numpy(), codes]
    pairs = ((0, 0) if x is None else (x.ctypes.data, len(x)) for x in (*arrays, column.valid))
    return [*(word for pair in pairs for word in pair), kind]


def _most_bytes(column: Column) -> int:
    if isinstance(column, DictionaryColumn):
        return _total_size(column.dictionary.offsets.numpy(), column.codes.numpy())
    if isinstance(column, BytesColumn):
        return column.span[1] - column.span[0]
    return _WIDEST_NUMBER * len(column)


@kernel
def _total_size(offsets: Array, codes: Array) -> int:
    total = 0
    for i in range(len(codes)):
        total += offsets[codes[i] + 1] - offsets[codes[i]]
    return total


class _Stage(NamedTuple):
    literals: Array  # with `_CELL` bytes to spare at both ends
    cells: Array
    sizes: Array
    powers: Array | None  # None if no field is of numbers
    json: bool


@kernel
def _join_fields(table: Array, stage: _Stage, out: Array, starts: Array) -> None:
    """Stage a block of rows field by field, in cells of one size, and then close up the gaps.

    With fixed places no cell waits for the length of the one before, except to be copied.
    """
    rows, width = len(starts) - 1, len(table) // _TABLE_WIDTH
    block = len(stage.sizes) // width
    position = starts[0] = 0
    for base in range(0, rows, block):
        stop = min(base + block, rows)
        for k in range(width):
            source = _source(table, k)
            if stage.powers is not None and source.kind != _Kind.TEXT:
                _stage_numbers(source, stage, base, stop, k, width)
            else:
                _stage_text(source, stage, base, stop, k, width)
        cell = 0
        for row in range(base, stop):
            for k in range(width):
                size = i64(stage.sizes[cell])
                if likely(size != _UNSTAGED):
                    store(out, position, load_vector(stage.cells, cell * _CELL, _CELL))
                    position += size
                else:
                    position = _write_text(out, position, _source(table, k), stage.literals, row)
                cell += 1
            starts[row + 1] = position


@kernel
def _stage_text(
    source: _KernelField, stage: _Stage, start: int, stop: int, cell: int, step: int
) -> None:
    lanes = load_vector(_LANES, 0, _CELL)
    for row in range(start, stop):
        first, last = _span(source, row)
        size = last - first + source.null - source.after
        if not _is_valid(source, row):
            size = _stage_null(source, stage, cell)
        elif likely((size <= _CELL) & (first + _CELL <= len(source.data))):
            text = load_vector(source.data, first, _CELL)
            after = load_vector(stage.literals, source.after - (last - first), _CELL)
            store(stage.cells, cell * _CELL, select(lanes < u8(last - first), text, after))
        else:
            size = _UNSTAGED
        stage.sizes[cell] = u8(size)
        cell += step


@kernel
def _stage_numbers(
    source: _KernelField, stage: _Stage, start: int, stop: int, cell: int, step: int
) -> None:
    assert stage.powers is not None
    after = load_vector(stage.literals, source.after, _SHORT)
    for row in range(start, stop):
        if _is_valid(source, row):
            room = stage.cells[cell * _CELL :]
            if source.kind == _Kind.FLOAT:
                size = write_float(
                    room, 0, view(source.offsets, f64)[row], stage.powers, stage.json
                )
            else:
                size = write_integer(room, 0, source.offsets[row])
            store(room, size, after)
            size += source.null - source.after
        else:
            size = _stage_null(source, stage, cell)
        stage.sizes[cell] = u8(size)
        cell += step


@kernel
def _stage_null(source: _KernelField, stage: _Stage, cell: int) -> int:
    store(stage.cells, cell * _CELL, load_vector(stage.literals, source.null, _CELL))
    return source.end - source.null if source.end - source.null <= _CELL else _UNSTAGED


@kernel
def _write_text(out: Array, position: int, source: _KernelField, literals: Array, row: int) -> int:
    if not _is_valid(source, row):
        return write_bytes(out, position, literals, source.null, source.end)
    position = write_bytes(out, position, source.data, *_span(source, row))
    return write_bytes(out, position, literals, source.after, source.null)


@kernel
def _source(table: Array, number: int) -> _KernelField:
    words = table[number * _TABLE_WIDTH :]
    offsets, data = array_at(words[0], words[1], i64), array_at(words[2], words[3], u8)
    codes, valid = array_at(words[4], words[5], i32), array_at(words[6], words[7], boolean)
    return _KernelField(offsets, data, codes, valid, words[8], words[9], words[10], words[11])


@kernel
def _is_valid(source: _KernelField, row: int) -> bool:
    return not len(source.valid) or bool(source.valid[row])


@kernel
def _span(source: _KernelField, row: int) -> tuple[int, int]:
    entry = int(source.codes[row]) if len(source.codes) else row
    return source.offsets[entry], source.offsets[entry + 1]


@kernel
def _bracket(
    spans: Array, offsets: Array, data: Array, brackets: tuple[int, ...], out: Array, starts: Array
) -> None:
    position = starts[0] = 0
    for row in range(len(spans) - 1):
        first, last = offsets[spans[row]], offsets[spans[row + 1]]
        out[position] = u8(brackets[0])
        position = write_bytes(out, position + 1, data, first, max(last - 1, first))
        out[position] = u8(brackets[1])
        position = starts[row + 1] = position + 1
