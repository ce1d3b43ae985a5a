"""The take (gather) and filter kernels of columns: rows by position or by mask."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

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
)
from tabular.column.take_kernels import FusedGather
from tabular.devices.cpu import CPU, empty
from tabular.devices.pool import parallel_map, parallel_ranges, split_range
from tabular.devices.stack import recursive
from tabular.jit import Array, i64, kernel, u8
from tabular.jit.language import (
    bitmask,
    copy,
    likely,
    load_vector,
    prefetch,
    select,
    store,
    trailing_zeros,
    view,
)
from tabular.thresholds import thresholds

_PREFETCH_DISTANCE = 16
_SIZE_BITS = 20
_LANES = np.arange(8)


def take(column: Column, rows: Array, nullable: bool = False) -> Column:
    """The rows at these int32 or int64 positions; if `nullable`, -1 gives a null."""
    return take_all([column], rows, nullable)[0]


def take_all(columns: Sequence[Column], rows: Array, nullable: bool = False) -> list[Column]:
    """`take` of several columns of one length."""
    if not columns:
        return []
    found = rows >= 0 if nullable else None
    if found is not None and found.all():
        found = None
    if found is not None and not len(columns[0]):
        return [nulls(column.type, len(rows)) for column in columns]
    gathering = FusedGather(rows, found)
    taken = [_take(column, gathering, found) for column in columns]
    gathering.run()
    return taken


def take_parts(columns: Sequence[Column], parts: list[Array]) -> list[Column]:
    """`take_all` of some arrays of rows end to end, which need not be joined first."""
    gathering = FusedGather(parts)
    taken = [_take(column, gathering) for column in columns]
    gathering.run()
    return taken


@recursive
def _take(column: Column, gathering: FusedGather, found: Array | None = None) -> Column:
    """A column that has its rows once `gathering` has run."""
    validity = found if column.valid is None else gathering.of_validity(column.valid)
    match column:
        case FixedColumn():
            return FixedColumn(column.type, gathering.of(column.values.numpy()), validity)
        case DictionaryColumn():
            return DictionaryColumn(gathering.of(column.codes.numpy()), column.dictionary, validity)
        case BytesColumn():
            return take_bytes(column, gathering.rows_in_range, validity)
        case ListColumn():
            rows = gathering.rows_in_range
            offsets = _taken_offsets(column, rows)
            positions = expand_spans(offsets, gather(column.offsets.numpy(), rows), 1)
            return ListColumn(column.type, offsets, take(column.items, positions), validity)
        case StructColumn():
            fields = {name: _take(field, gathering) for name, field in column.fields.items()}
            return StructColumn(fields, len(gathering), validity)
    return NullColumn(len(gathering))


def take_bytes(column: BytesColumn, rows: Array, validity: Array | None = None) -> BytesColumn:
    """The bytes of these rows, under a validity that the caller has worked out."""
    source, data = column.offsets.numpy(), column.data.numpy()
    shares = split_range(len(rows), 4 + (source.item(-1) - source.item(0)) // (8 * len(source)))
    offsets = empty(len(rows) + 1, np.int64)
    sizes = parallel_map(lambda share: _note_spans(*share, source, rows, offsets), shares)
    starts = [0, *accumulate(sizes)]
    out = empty(starts[-1], np.uint8)

    def copy_share(k: int) -> None:
        _copy_spans(*shares[k], source, data, rows, starts[k], offsets, out[: starts[k + 1]])

    parallel_map(copy_share, range(len(shares)))
    offsets[-1] = starts[-1]
    return BytesColumn(column.type, offsets, out, validity)


def gather(values: Array, rows: Array) -> Array:
    """`values[rows]`, in parallel, for any dtype and cell shape."""
    gathering = FusedGather(rows)
    result = gathering.of(values)
    gathering.run()
    return result


def true_rows(mask: Array) -> Array:
    """The int64 positions at which a boolean array is true."""
    if len(mask) < thresholds.least_pooled_bytes // 8:
        return mask.nonzero()[0]
    shares = split_range(len(mask))
    counts = parallel_map(lambda share: int(np.count_nonzero(mask[slice(*share)])), shares)
    rows = empty(sum(counts), np.int64)
    starts = [0, *accumulate(counts)]
    parallel_map(lambda k: _list_true(*shares[k], mask, rows[starts[k] :]), range(len(shares)))
    return rows


def repeat(column: Column, length: int) -> Column:
    """A column of one row, `length` times over."""
    codes = np.zeros(length, np.int32)
    if isinstance(column, BytesColumn) and not column.null_count:
        return DictionaryColumn(codes, column.with_validity(None))
    return take(column, codes)


def expand_spans(offsets: Array, firsts: Array | None, step: int) -> Array:
    """For each span in turn, as many int64 as it has items: from its first, by `step`.

    The offsets start at 0. Without `firsts`, a span's first is its own number.
    """
    out = empty(int(offsets[-1]), np.int64)
    CPU.launch(_expand_spans, len(out), offsets, firsts, step, out)
    return out


def row_numbers(length: int, first: int = 0) -> Array:
    """`np.arange(first, first + length)`, in parallel."""
    return expand_spans(np.array([0, length]), np.array([first]), 1)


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
def _span_sizes(start: int, stop: int, offsets: Array, rows: Array, sizes: Array) -> None:
    for i in range(start, stop):
        row = i64(rows[i])
        assert 0 <= row < len(offsets) - 1, "a row number is out of range"
        sizes[i + 1] = offsets[row + 1] - offsets[row]


@kernel
def _note_spans(start: int, stop: int, offsets: Array, rows: Array, notes: Array) -> int:
    """Note each row's start and size in one word, or -1 if they do not fit. Give the total size."""
    total = 0
    for i in range(start, stop):
        row = i64(rows[i])
        assert 0 <= row < len(offsets) - 1, "a row number is out of range"
        prefetch(offsets, rows[min(i + 2 * _PREFETCH_DISTANCE, stop - 1)])
        source, size = offsets[row], offsets[row + 1] - offsets[row]
        fits = (source >> 63 - _SIZE_BITS == 0) & (size >> _SIZE_BITS == 0)
        notes[i] = select(fits, source << _SIZE_BITS | size, -1)
        total += size
    return total


@kernel
def _copy_spans(
    start: int,
    stop: int,
    offsets: Array,
    data: Array,
    rows: Array,
    target: int,
    notes: Array,
    out: Array,
) -> None:
    """Copy the noted spans to `out` from `target` on, and turn the notes into their offsets."""
    for i in range(start, stop):
        prefetch(data, notes[min(i + _PREFETCH_DISTANCE, stop - 1)] >> _SIZE_BITS)
        source, size = notes[i] >> _SIZE_BITS, notes[i] & (1 << _SIZE_BITS) - 1
        # A short string is copied as one vector; the rows after it overwrite the excess.
        if likely(size <= 32 and source + 32 <= len(data) and target + 32 <= len(out)):
            store(out, target, load_vector(data, source, 32))
        else:
            if source < 0:
                source, size = offsets[rows[i]], offsets[rows[i] + 1] - offsets[rows[i]]
            copy(out, target, data, source, size)
        notes[i] = target
        target += size


@kernel
def span_holding(offsets: Array, item: int) -> int:
    """The last span that starts at or before an item."""
    low, high = 0, len(offsets) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if offsets[middle] <= item else (low, middle)
    return low


@kernel
def _expand_spans(
    start: int, stop: int, offsets: Array, firsts: Array | None, step: int, out: Array
) -> None:
    span, ramp = span_holding(offsets, start), load_vector(_LANES, 0, 8) * step
    while start < stop:
        end = min(i64(offsets[span + 1]), stop)
        value = (span if firsts is None else i64(firsts[span])) + (start - offsets[span]) * step
        # A short span is written as one vector; the spans after it overwrite the excess.
        if likely(end - start <= 8 and start + 8 <= stop):
            store(out, start, ramp + value)
        else:
            for k in range(end - start):
                out[start + k] = value + k * step
        start, span = end, span + 1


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
