"""Numbering the distinct strings of repetitive columns, straight from their cells.

All threads look cells up in a column's one table without a lock. The few that are not found are
added under one. An entry never moves and is complete before a slot points to it; a table that
fills is replaced whole, and kept for whoever is still looking at it.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tabular.column import BytesColumn, Column, DictionaryColumn
from tabular.column.hashing import hash_bytes, same_bytes
from tabular.column.layouts import nulls
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.jit import Array, Scalar, i32, i64, kernel, u8, u32, u64
from tabular.jit.language import (
    array_at,
    compare_and_swap,
    copy,
    crc32c,
    likely,
    load,
    local_array,
    prefetch,
    select,
)
from tabular_io.csv.convert.buffers import ColumnBuffers, address_of, cut_down
from tabular_io.csv.convert.cell_loop import BLOCK, COLUMN, HAS_NULLS, VALUES, mark_null
from tabular_io.csv.scanner.csv_scanner import Cells, span

_SHORT = 15  # a string of up to this many bytes is its own key
_MASKS = np.array(
    [((1 << 8 * size) - 1 >> half) & u64.max for size in range(_SHORT + 1) for half in (0, 64)],
    np.uint64,
)
_LONG = 0xFF << 56
_MULTIPLIER = 0x9E37_79B9
# Only strings chosen to collide get this far from their slot.
_MOST_PROBES = 200
_UNKNOWN = -1
_JOB_SIZE = HAS_NULLS + 1  # as the start of a reader's job, with codes for values
_TABLE_SIZE = 8


class _Table(NamedTuple):
    """Entries count from 1, one more than their codes. Entry 0 matches nothing."""

    slots: Array
    keys: Array  # two words an entry
    offsets: Array  # entry `e` has the bytes `offsets[e - 1]` up to `offsets[e]`
    data: Array


class Dictionary:
    """The distinct strings of a column. Past its limits it is `abandoned` and takes no more."""

    def __init__(self, kind: DataType, most_entries: int, most_bytes: int) -> None:
        self.abandoned = False
        self._type, self._most_entries, self._most_bytes = kind, most_entries, most_bytes
        self._count = 0
        self._adding = threading.Lock()
        self._tables: list[_Table] = []
        self._column: BytesColumn | None = None
        self._install(_new_table(128, 2048))

    def __len__(self) -> int:
        return self._count

    def _install(self, table: _Table) -> None:
        self._tables.append(table)
        #: The address and the length of each of the table's arrays.
        self.location = tuple(word for array in table for word in (address_of(array), len(array)))

    def add(self, cells: Cells, column: int, codes: Array) -> None:
        """Give a code to each row that has none."""
        with self._adding:
            row = 0
            while row < len(codes) and not self.abandoned:
                table = self._tables[-1]
                row, self._count, needed = _add(cells, column, codes, row, table, self._count)
                if row < len(codes):
                    self._grow(table, needed)

    def number(self, cells: Cells, column: int, wanted: Array) -> Array:
        """The codes of the wanted rows."""
        codes = np.where(wanted, np.int32(_UNKNOWN), np.int32(0))
        self.add(cells, column, codes)
        return codes[wanted]

    def _grow(self, old: _Table, needed: int) -> None:
        count, used = self._count, int(old.offsets[self._count])
        if needed < 0 or count >= self._most_entries or used + needed > self._most_bytes:
            self.abandoned = True
            return
        entries = len(old.offsets) * (4 if count + 1 == len(old.offsets) else 1)
        # One long string says nothing of those to come.
        expected = min((used + needed) * entries // (count + 1), 4 * used + needed + 256 * entries)
        table = _new_table(entries, max(expected, 2 * used + needed))
        table.keys[: 2 * count + 2] = old.keys[: 2 * count + 2]
        table.offsets[: count + 1] = old.offsets[: count + 1]
        table.data[:used] = old.data[:used]
        _fill_slots(table, count)
        self._install(table)

    def strings(self) -> BytesColumn:
        """The strings so far. It is the same object for as long as none is added."""
        with self._adding:
            if self._column is None or len(self._column) != self._count:
                _, _, offsets, data = self._tables[-1]
                offsets = offsets[: self._count + 1]
                self._column = BytesColumn(self._type, offsets, data[: offsets[-1]])
            return self._column


def _new_table(entries: int, size: int) -> _Table:
    # A cell whose string is not in its first slot takes a slower path, so most slots stay free.
    slot_count = max(4 * entries, min(8 * entries, 1 << 20), min(64 * entries, 1 << 15))
    # One block for both is large enough, sooner, to get huge pages.
    block, offsets = empty(2 * entries + slot_count // 2, np.uint64), empty(entries, np.int64)
    keys, slots = block[: 2 * entries], block[2 * entries :].view(np.int32)
    keys[:2], slots[:], offsets[0] = u64.max, 0, 0
    return _Table(slots, keys, offsets, empty(size, np.uint8))


class EncodedColumns:
    """Columns of codes into dictionaries."""

    def __init__(
        self, columns: Sequence[tuple[int, Dictionary]], storage: ColumnBuffers, empty_quote: int
    ) -> None:
        self._columns, self._empty_quote = columns, empty_quote
        self.codes = [storage.values(np.dtype(np.int32)) for _ in columns]
        self._nulls = [storage.null_mask() for _ in columns]
        addresses = zip(map(address_of, self.codes), map(address_of, self._nulls), strict=True)
        jobs = zip(columns, addresses, strict=True)
        self._jobs = np.array([(column, *pair, 0) for (column, _), pair in jobs], np.int64)

    def fill(self, cells: Cells, first_row: int) -> None:
        nowhere = (0,) * _TABLE_SIZE
        tables = np.array(
            [nowhere if d.abandoned else d.location for _, d in self._columns], np.int64
        )
        unknown = np.zeros(len(self._columns), np.bool_)
        if _look_up(cells, self._jobs, tables, first_row, self._empty_quote, unknown):
            for job in np.flatnonzero(unknown).tolist():
                column, dictionary = self._columns[job]
                dictionary.add(cells, column, self.codes[job][first_row : first_row + cells.rows])

    def finish(self, job: int, storage: ColumnBuffers, rows: int) -> Column | None:
        """The column, or None if its dictionary was abandoned."""
        dictionary = self._columns[job][1]
        if dictionary.abandoned:
            return None
        strings = dictionary.strings()
        if not len(strings):
            return nulls(strings.type, rows)
        validity = storage.validity(self._nulls[job], rows, self._jobs[job, HAS_NULLS])
        return DictionaryColumn(cut_down(self.codes[job], rows), strings, validity)


@kernel
def _short_key(data: Array, start: int, size: int) -> tuple[Scalar, Scalar]:
    """The key of a string of 1 to 15 bytes. For any other it matches no entry."""
    masks = 2 * (size & _SHORT)
    low, high = (
        load(data, start, u64) & _MASKS[masks],
        load(data, start + 8, u64) & _MASKS[masks + 1],
    )
    return low, high | u64(min(size, _SHORT + 1)) << 56


@kernel
def _key(data: Array, start: int, size: int) -> tuple[Scalar, Scalar]:
    if 0 < size <= _SHORT:
        return _short_key(data, start, size)
    return hash_bytes(data, start, size), u64(size) | _LONG


@kernel
def _home(low: Scalar, high: Scalar, slots: Array) -> int:
    # A CRC alone is linear, so that similar strings would crowd together.
    return int(u64(crc32c(crc32c(u32(0), low), high) * _MULTIPLIER) * u64(len(slots)) >> 32)


@kernel
def _probe(table: _Table, data: Array, start: int, size: int) -> tuple[int, int, Scalar, Scalar]:
    """A string's entry, or 0 and its free slot (-1 if none is near); and its key."""
    low, high = _key(data, start, size)
    slot, probes = _home(low, high, table.slots), 0
    while probes < _MOST_PROBES:
        entry = i64(table.slots[slot])
        if entry == 0:
            return 0, slot, low, high
        if (table.keys[2 * entry] == low) & (table.keys[2 * entry + 1] == high) and (
            size <= _SHORT or same_bytes(table.data, table.offsets[entry - 1], data, start, size)
        ):
            return entry, slot, low, high
        slot, probes = (slot + 1) & (len(table.slots) - 1), probes + 1
    return 0, -1, low, high


@kernel
def _look_up(
    cells: Cells, jobs: Array, tables: Array, first_row: int, empty_quote: int, unknown: Array
) -> bool:
    missed, any_unknown = local_array(BLOCK, i32), False
    for block in range(0, cells.rows, BLOCK):
        count, first = min(BLOCK, cells.rows - block), first_row + block
        for number in range(len(unknown)):
            job = jobs[number * _JOB_SIZE : (number + 1) * _JOB_SIZE]
            table = _table_at(tables[number * _TABLE_SIZE :])
            if not len(table.slots):
                continue
            codes, cell = (
                array_at(job[VALUES] + 4 * first, count, i32),
                block * cells.stride + job[COLUMN],
            )
            for miss in range(_try_first_slots(cells, cell, table, codes, missed)):
                k = i64(missed[miss])
                start, stop = span(cells, cell + k * cells.stride)
                if start == stop and cells.data[start - 1] != empty_quote:
                    mark_null(job, first + k)
                    codes[k] = 0
                    continue
                codes[k] = _probe(table, cells.data, start, stop - start)[0] - 1
                if codes[k] == _UNKNOWN:
                    unknown[number] = any_unknown = True
    return any_unknown


@kernel
def _table_at(words: Array) -> _Table:
    return _Table(
        array_at(words[0], words[1], i32),
        array_at(words[2], words[3], u64),
        array_at(words[4], words[5], i64),
        array_at(words[6], words[7], u8),
    )


@kernel
def _try_first_slots(cells: Cells, cell: int, table: _Table, codes: Array, missed: Array) -> int:
    """Code the short strings that are in their first slot, without a branch; list the rest."""
    keys = local_array(2 * BLOCK, u64)
    for k in range(len(codes)):
        start, stop = span(cells, cell + k * cells.stride)
        low, high = _short_key(cells.data, start, stop - start)
        keys[2 * k], keys[2 * k + 1] = low, high
        codes[k] = _home(low, high, table.slots)
        prefetch(table.slots, codes[k])
    # Each loop asks for what the next will need, so that the cache misses overlap.
    for k in range(len(codes)):
        entry = table.slots[codes[k]]
        codes[k] = entry - 1
        prefetch(table.keys, 2 * i64(entry))
    misses = 0
    for k in range(len(codes)):
        key = 2 * i64(codes[k]) + 2
        missed[misses] = k
        misses += i64(
            (table.keys[key] ^ keys[2 * k]) | (table.keys[key + 1] ^ keys[2 * k + 1]) != 0
        )
    return misses


@kernel
def _add(
    cells: Cells, column: int, codes: Array, first: int, table: _Table, count: int
) -> tuple[int, int, int]:
    """Code the unknown rows until the table is full: `(next row, entries, size of that row)`."""
    for row in range(first, len(codes)):
        if likely(codes[row] != _UNKNOWN):
            continue
        start, stop = span(cells, row * cells.stride + column)
        entry, slot, low, high = _probe(table, cells.data, start, stop - start)
        if entry == 0:
            used, entry = table.offsets[count], count + 1
            if slot < 0 or entry == len(table.offsets) or used + stop - start > len(table.data):
                return row, count, select(slot < 0, -1, stop - start)
            copy(table.data, used, cells.data, start, stop - start)
            table.offsets[entry], count = used + stop - start, entry
            table.keys[2 * entry], table.keys[2 * entry + 1] = low, high
            compare_and_swap(table.slots, slot, 0, entry)  # last, and ordered after the rest
        codes[row] = entry - 1
    return len(codes), count, 0


@kernel
def _fill_slots(table: _Table, count: int) -> None:
    for entry in range(1, count + 1):
        slot = _home(table.keys[2 * entry], table.keys[2 * entry + 1], table.slots)
        while table.slots[slot]:
            slot = (slot + 1) & (len(table.slots) - 1)
        table.slots[slot] = entry
