"""The steps that put the vectors of a scan in whole columns, and the kernels that finish those.

Values of one width go straight to their rows. Each thread appends its strings to a buffer of its
own, since their place is not known until all the morsels before them have been read.
"""

from __future__ import annotations

from enum import IntEnum

from tabular.column.vectors import Entries
from tabular.devices.steps import Flow
from tabular.formats.scan.block_source import Position
from tabular.jit import Array, Const, i32, i64, kernel, u8, u32
from tabular.jit.language import (
    address_of,
    array_at,
    bitmask,
    copy,
    count_ones,
    grid,
    load_vector,
    select,
    splat,
    store,
    trailing_zeros,
)
from tabular_io.parquet.cursor import bytes_at


class Sink(IntEnum):
    """The words of a column's sink. The first three are where row 0 of the scan would go."""

    #: Values, or codes, or the stops of strings.
    VALUES = 0
    VALID = 1
    #: Two words for each morsel: the thread's number, and where its strings start.
    ORIGINS = 2
    THREAD = 3
    ANY_NULL = 4
    DATA = 5
    DATA_SIZE = 6
    DATA_USED = 7
    #: For text that is kept as codes, the offsets of the strings; otherwise 0.
    OFFSETS = 8
    OFFSETS_SIZE = 9
    ENTRIES = 10
    #: The dictionary that was last appended, and its first entry.
    VERSION = 11
    FIRST_ENTRY = 12
    NEEDED_ENTRIES = 13


#: In a list, an entry is marked 1 for a value, or else with twice its definition level; and with
#: this too if it starts a row.
STARTS_ROW = 8


@kernel
def _first_row(firsts: Array, position: Array) -> int:
    return int(firsts[position[Position.MORSEL]] + position[Position.START])


@kernel
def _store_valid(sink: Array, row: int, count: int, valid: Array) -> None:
    if sink[Sink.VALID]:
        out, both = array_at(sink[Sink.VALID] + row, count, u8), u8(1)
        for k in grid(count):
            out[k], both = valid[k], both & valid[k]
        sink[Sink.ANY_NULL] |= i64(both == 0)


@kernel
def store_fixed(
    sink: Array, firsts: Array, position: Array, valid: Array, values: Array, width: int, own: int
) -> None:
    """A row has `own` bytes in the vector and `width` in the column, which differ for decimals."""
    row, count = _first_row(firsts, position), position[Position.SIZE]
    _store_valid(sink, row, count, valid)
    target, source = sink[Sink.VALUES] + row * width, address_of(values)
    if own == width:
        size = count * width
        copy(array_at(target, size, u8), 0, array_at(source, size, u8), 0, size)
    else:
        out, words = array_at(target, 2 * count, i64), array_at(source, count, i64)
        for k in grid(count):
            out[2 * k], out[2 * k + 1] = words[k], words[k] >> 63


@kernel
def store_text(
    sink: Array, firsts: Array, position: Array, valid: Array, codes: Array, entries: Entries
) -> int:
    row, count = _first_row(firsts, position), position[Position.SIZE]
    used, version, is_coded = sink[Sink.DATA_USED], entries.version[0], sink[Sink.OFFSETS] != 0
    if position[Position.START] == 0:
        origin = array_at(sink[Sink.ORIGINS] + 16 * position[Position.MORSEL], 2, i64)
        origin[0], origin[1] = sink[Sink.THREAD], used
    appended, target = count, sink[Sink.VALUES] + 8 * row
    if is_coded:
        appended = select((version != 0) & (version == sink[Sink.VERSION]), 0, len(entries.stops))
        target = sink[Sink.OFFSETS] + 8 * (sink[Sink.ENTRIES] + 1)
        sink[Sink.NEEDED_ENTRIES] = sink[Sink.ENTRIES] + appended + 1
        if sink[Sink.NEEDED_ENTRIES] > sink[Sink.OFFSETS_SIZE]:
            return Flow.SERVICE
    stops, most = array_at(target, appended, i64), sink[Sink.DATA_SIZE]
    out, has_nulls, k = bytes_at(sink[Sink.DATA], most), ~is_coded & (len(valid) > 0), 0
    while k < appended:
        entry = k if is_coded else i64(codes[k])
        start, size = entries.starts[entry], entries.stops[entry] - entries.starts[entry]
        if has_nulls:
            size *= i64(valid[k] & 1)
        if used + size > most:
            return Flow.SERVICE
        store(out, used, load_vector(entries.data, start, 64))
        if size > 64:
            store(out, used + 64, load_vector(entries.data, start + 64, 64))
            if size > 128:
                copy(out, used, entries.data, start, size)
        used = stops[k] = used + size
        k += 1
    sink[Sink.DATA_USED] = used
    if is_coded:
        if appended:
            sink[Sink.VERSION], sink[Sink.FIRST_ENTRY] = version, sink[Sink.ENTRIES]
            sink[Sink.ENTRIES] += appended
        moved, first = array_at(sink[Sink.VALUES] + 4 * row, count, i32), sink[Sink.FIRST_ENTRY]
        for k in grid(count):
            moved[k] = codes[k] + i32(first)
    _store_valid(sink, row, count, valid)
    return Flow.NEXT


@kernel
def mark_rows(position: Array, levels: Array, valid: Array) -> None:
    definitions, k = levels[len(levels) // 2 :], 0
    while k < position[Position.SIZE]:
        marks = select(load_vector(valid, k, 32), u8(1), 2 * u8(load_vector(definitions, k, 32)))
        store(valid, k, marks | select(load_vector(levels, k, 32) == 0, u8(STARTS_ROW), u8(0)))
        k += 32


@kernel
def check_cells(firsts: Array, position: Array, repetitions: Array, valid: Array, size: int) -> int:
    """Ask for the service unless the entries are lists of `size` values each."""
    count, continued, both = position[Position.SIZE], u32(0), u8(1)
    for k in range(count):
        continued, both = continued + repetitions[k], both & valid[k]
    expected, k = count, -_first_row(firsts, position) % size
    while k < count:
        expected, both, k = expected - 1, both & u8(repetitions[k] == 0), k + size
    return Flow.NEXT if both and continued == expected else Flow.SERVICE


@kernel
def join_text(
    start: int, stop: int, firsts: Array, sources: Array, ends: Array, stops: Array, data: Array
) -> None:
    """Move the strings of some morsels from the addresses `sources` to lie between their `ends`."""
    for morsel in range(start, stop):
        end, size = ends[morsel + 1], ends[morsel + 1] - ends[morsel]
        copy(data, ends[morsel], array_at(sources[morsel], size, u8), 0, size)
        shift = end - stops[firsts[morsel + 1] - 1]
        for row in range(firsts[morsel], firsts[morsel + 1]):
            stops[row] += shift


@kernel
def renumber(start: int, stop: int, firsts: Array, bases: Array, new: Array, codes: Array) -> None:
    """Look up the codes of some morsels, each in its thread's part of `new`."""
    for morsel in range(start, stop):
        table = new[bases[morsel] :]
        for row in range(firsts[morsel], firsts[morsel + 1]):
            store(codes, row, load_vector(table, codes[row], 1))


@kernel
def assemble_lists(
    marks: Array,
    entries: int,
    level: int,
    offsets: Array,
    valid: Array,
    first: int,
    items: Array,
    parts: Const[int],
    item: int,
) -> int:
    """Make the rows of a row group from its `entries` from `first` on, and give the next item.

    An entry is an item from this definition `level` on; the others stand for empty or null lists,
    and are squeezed out of `items` and `marks`. The result is -1 if the levels make no sense.
    """
    row, rows, is_wrong = 0, len(valid) - 1, marks[first] < STARTS_ROW
    entry, stop = first, first + entries
    while entry < stop:
        if entry + 64 <= stop and not bitmask(load_vector(marks, entry, 64) & 1 == 0):
            starts = bitmask(load_vector(marks, entry, 64) >= STARTS_ROW)
            if row + count_ones(starts) > rows:
                return -1
            while starts:
                offsets[row], valid[row] = item + trailing_zeros(starts), True
                row, starts = row + 1, starts & starts - 1
            if item < entry:
                copy(items, item * parts, items, entry * parts, 64 * parts)
            store(marks, item, splat(u8(1), 64))
            entry, item = entry + 64, item + 64
            continue
        pause = min(entry + 64, stop)
        while entry < pause:
            mark, is_start = i64(marks[entry] & STARTS_ROW - 1), marks[entry] >= STARTS_ROW
            is_item = (mark == 1) | (mark >= 2 * level)
            # Only the entry that starts a row leaves anything in these places.
            offsets[row], valid[row] = item, (mark == 1) | (mark + 2 >= 2 * level)
            store(items, item * parts, load_vector(items, entry * parts, parts))
            marks[item] = u8(mark == 1)
            is_wrong |= ~(is_start | is_item) | is_start & (row == rows)
            entry, row, item = entry + 1, min(row + i64(is_start), rows), item + i64(is_item)
    offsets[row] = item
    return -1 if is_wrong or row < rows else item
