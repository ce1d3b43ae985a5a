"""Picking rows of a column, by position or by mask."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from tabular.column.layouts import (
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    NullColumn,
    SpanColumn,
    StructColumn,
    nulls,
    valid_in_all,
)
from tabular.devices.cpu import CPU, empty
from tabular.devices.pool import parallel_map, parallel_ranges, split_range
from tabular.jit import Array, i64, kernel, u8
from tabular.jit.language import (
    bitmask,
    copy,
    grid,
    load_vector,
    prefetch,
    store,
    trailing_zeros,
    view,
)

_PREFETCH_DISTANCE = 16


def take(column: Column, rows: Array, nullable: bool = False) -> Column:
    """The rows at these int32 or int64 positions; if `nullable`, -1 gives a null."""
    return take_all([column], rows, nullable)[0]


def take_all(columns: Sequence[Column], rows: Array, nullable: bool = False) -> list[Column]:
    """`take` of several columns of one length."""
    if not nullable or not columns or (found := rows >= 0).all():
        return [_take(column, rows) for column in columns]
    if not len(columns[0]):
        return [nulls(column.type, len(rows)) for column in columns]
    taken = take_all(columns, np.maximum(rows, 0))
    return [column.with_validity(valid_in_all(column.valid, found)) for column in taken]


def _take(column: Column, rows: Array) -> Column:
    validity = None if column.valid is None else gather(column.valid, rows)
    match column:
        case FixedColumn():
            return FixedColumn(column.type, gather(column.values.numpy(), rows), validity)
        case DictionaryColumn():
            return DictionaryColumn(gather(column.codes.numpy(), rows), column.dictionary, validity)
        case BytesColumn():
            return take_bytes(column, rows, validity)
        case ListColumn():
            offsets = _taken_offsets(column, rows)
            positions = empty(int(offsets[-1]), np.int64)
            CPU.launch(_spread_spans, len(rows), column.offsets.numpy(), rows, offsets, positions)
            return ListColumn(column.type, offsets, _take(column.items, positions), validity)
        case StructColumn():
            fields = {name: _take(field, rows) for name, field in column.fields.items()}
            return StructColumn(fields, len(rows), validity)
    return NullColumn(len(rows))


def take_bytes(column: BytesColumn, rows: Array, validity: Array | None = None) -> BytesColumn:
    """The bytes of these rows, under a validity that the caller has worked out."""
    offsets = _taken_offsets(column, rows)
    data = empty(int(offsets[-1]), np.uint8)
    source = column.offsets.numpy(), column.data.numpy()
    cost = 4 + len(data) // (8 * len(rows) + 1)
    CPU.launch(_copy_spans, len(rows), *source, rows, offsets, data, cost=cost)
    return BytesColumn(column.type, offsets, data, validity)


def gather(values: Array, rows: Array) -> Array:
    """`values[rows]`, in parallel, for any dtype and cell shape."""
    result = empty((len(rows), *values.shape[1:]), values.dtype)
    width = values.itemsize * prod(values.shape[1:])
    if width in (1, 2, 4, 8):
        source, target = (array.reshape(-1).view(f"u{width}") for array in (values, result))
        CPU.launch(_gather, len(rows), source, rows, target)
    elif width:
        source, target = (array.reshape(-1).view(np.uint8) for array in (values, result))
        CPU.launch(_gather_wide, len(rows), source, rows, target, width, cost=1 + width // 8)
    return result


def true_rows(mask: Array) -> Array:
    """The int64 positions at which a boolean array is true."""
    shares = split_range(len(mask))
    counts = parallel_map(lambda share: int(np.count_nonzero(mask[slice(*share)])), shares)
    rows = empty(sum(counts), np.int64)
    outputs = np.split(rows, np.cumsum(counts[:-1])) if len(counts) > 1 else [rows]
    parallel_map(lambda k: _list_true(*shares[k], mask, outputs[k]), range(len(shares)))
    return rows


def repeat(column: Column, length: int) -> Column:
    """A column of one row, `length` times over."""
    codes = np.zeros(length, np.int32)
    if isinstance(column, BytesColumn) and not column.null_count:
        return DictionaryColumn(codes, column.with_validity(None))
    return take(column, codes)


def _taken_offsets(column: SpanColumn, rows: Array) -> Array:
    offsets = empty(len(rows) + 1, np.int64)
    source = column.offsets.numpy()
    parallel_ranges(lambda start, stop: _span_sizes(start, stop, source, rows, offsets), len(rows))
    accumulate_offsets(offsets)
    return offsets


@kernel
def accumulate_offsets(offsets: Array) -> None:
    """Turn sizes, held from `offsets[1]` on, into offsets."""
    total = offsets[0] = 0
    for i in range(1, len(offsets)):
        total += offsets[i]
        offsets[i] = total


@kernel
def _gather(start: int, stop: int, values: Array, rows: Array, result: Array) -> None:
    for i in grid(start, stop):
        row = rows[i]
        assert 0 <= row < len(values), "a row number is out of range"
        result[i] = values[row]


@kernel
def _gather_wide(start: int, stop: int, data: Array, rows: Array, out: Array, width: int) -> None:
    count = len(data) // width
    for i in grid(start, stop):
        row = i64(rows[i])
        assert 0 <= row < count, "a row number is out of range"
        if width == 16:
            store(out, i * 16, load_vector(data, row * 16, 16))
        else:
            copy(out, i * width, data, row * width, width)


@kernel
def _span_sizes(start: int, stop: int, offsets: Array, rows: Array, sizes: Array) -> None:
    for i in range(start, stop):
        row = i64(rows[i])
        assert 0 <= row < len(offsets) - 1, "a row number is out of range"
        sizes[i + 1] = offsets[row + 1] - offsets[row]


@kernel
def _copy_spans(
    start: int, stop: int, offsets: Array, data: Array, rows: Array, new_offsets: Array, out: Array
) -> None:
    end = new_offsets[stop]
    for i in range(start, stop):
        if i + 2 * _PREFETCH_DISTANCE < stop:
            prefetch(offsets, rows[i + 2 * _PREFETCH_DISTANCE])
            prefetch(data, offsets[rows[i + _PREFETCH_DISTANCE]])
        source, target = offsets[rows[i]], new_offsets[i]
        size = new_offsets[i + 1] - target
        # A short string is copied as one vector; the rows after it overwrite the excess.
        if size <= 32 and source + 32 <= len(data) and target + 32 <= end:
            store(out, target, load_vector(data, source, 32))
        else:
            copy(out, target, data, source, size)


@kernel
def _spread_spans(
    start: int, stop: int, offsets: Array, rows: Array, new_offsets: Array, positions: Array
) -> None:
    for i in grid(start, stop):
        shift = offsets[rows[i]] - new_offsets[i]
        for position in range(new_offsets[i], new_offsets[i + 1]):
            positions[position] = position + shift


@kernel
def _list_true(start: int, stop: int, mask: Array, rows: Array) -> None:
    flags, count = view(mask, u8), 0
    whole = stop - (stop - start) % 64
    for base in range(start, whole, 64):
        bits = bitmask(load_vector(flags, base, 64) != 0)
        while bits:
            rows[count] = base + trailing_zeros(bits)
            bits &= bits - 1
            count += 1
    for i in range(whole, stop):
        if mask[i]:
            rows[count] = i
            count += 1
