"""A concurrent hash index from a key to its first row; for a small range, a perfect hash.

All threads fill one table at once.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tabular.column import FixedColumn
from tabular.column.hashing import hash_words
from tabular.column.take import true_rows
from tabular.column.vectors import FixedVector
from tabular.devices.cpu import CPU, empty, zeros
from tabular.devices.pool import parallel_ranges
from tabular.devices.steps import StepProgram, over_block
from tabular.engine.keys.packing import KeyLayout, KeyRange, PackedField, field_bits
from tabular.errors import LimitError
from tabular.jit import Array, Const, Register, Scalar, i64, kernel, u64
from tabular.jit.language import (
    atomic_max,
    compare_and_swap,
    grid,
    local_array,
    prefetch,
    select,
)

MOST_ROWS = (1 << 30) - 1
_BLOCK = 128
_ROWS_IN_CACHE = 1 << 15
_ROW_BITS = 0xFFFF_FFFF


class KeyIndex:
    """Indexes the rows of some numeric columns, but not those with a null in a key that takes none.

    Keys of a small enough range index an array directly; others go through a hash table. A slot
    holds `length - row`, so that 0 is free and the greatest entry is the first row. A hashed slot
    has the upper half of the hash above that.

    `lookups` is about how many rows will be looked for. `slots_of_rows` is filled in if given.
    """

    def __init__(
        self,
        columns: Sequence[FixedColumn],
        length: int,
        keys: Sequence[KeyRange],
        lookups: int = 0,
        slots_of_rows: Array | None = None,
    ) -> None:
        if length > MOST_ROWS:
            raise LimitError(f"cannot index {length:,} rows by key; the limit is {MOST_ROWS:,}")
        self._layout = layout = KeyLayout(keys)
        self._length = length
        direct_slots = (
            keys[0].high - keys[0].low + 1
            if len(keys) == 1 and not keys[0].nullable
            else 1 << layout.bits
        )
        # Clearing a slot costs far less than hashing a row, so the array may be mostly empty.
        self._direct = direct_slots <= min(max(16 * length + 2 * lookups, 1024), MOST_ROWS)
        if self._direct:
            self._words = None
            self._slots = zeros(direct_slots, np.int32)
        else:
            self._words = empty((layout.words, length), np.uint64)
            self._slots = zeros(2 << length.bit_length(), np.uint64)
        counts = parallel_ranges(lambda a, b: self._insert(columns, a, b, slots_of_rows), length)
        #: The number of distinct keys, and whether no two indexed rows have the same one.
        self.count = sum(distinct for distinct, _ in counts)
        self.is_unique = self.count == sum(indexed for _, indexed in counts)

    def _insert(
        self, columns: Sequence[FixedColumn], start: int, stop: int, slots_of_rows: Array | None
    ) -> tuple[int, int]:
        distinct = indexed = 0
        for first in range(start, stop, _ROWS_IN_CACHE):
            last = min(first + _ROWS_IN_CACHE, stop)
            inside = np.ones(last - first, np.bool_)
            words = (
                empty((1, last - first), np.uint64)
                if self._words is None
                else self._words[:, first:last]
            )
            self._layout.encode_into(columns, first, last, words, inside)
            if self._words is None:
                distinct += _insert_direct(
                    first, words, inside, self._slots, self._length, slots_of_rows
                )
            else:
                distinct += _insert_hashed(
                    first, self._words, self._layout.words, inside, self._slots, slots_of_rows
                )
            indexed += int(np.count_nonzero(inside))
        return distinct, indexed

    def find(self, columns: Sequence[FixedColumn], length: int) -> Array:
        """For each row of other columns of the same dtypes, the first row with its key, or -1."""
        rows = empty(length, np.int32)
        layout = self._layout
        if self._direct and len(columns) == 1 and layout.places[0].null < 0:
            values, valid = columns[0].values.numpy(), columns[0].valid
            CPU.launch(
                _find_single,
                length,
                values,
                valid,
                layout.fields[0],
                self._slots,
                self._length,
                rows,
            )
            return rows

        def find_share(start: int, stop: int) -> None:
            for first in range(start, stop, _ROWS_IN_CACHE):
                last = min(first + _ROWS_IN_CACHE, stop)
                words, inside = (
                    empty((layout.words, last - first), np.uint64),
                    np.ones(last - first, np.bool_),
                )
                layout.encode_into(columns, first, last, words, inside)
                if self._words is None:
                    _find_direct(words, inside, self._slots, self._length, rows[first:last])
                else:
                    _find_hashed(
                        words, inside, self._words, layout.words, self._slots, rows[first:last]
                    )

        parallel_ranges(find_share, length)
        return rows

    def add_find(
        self, program: StepProgram, count: Register, keys: Sequence[FixedVector]
    ) -> Register:
        """`find`, as steps."""
        rows, layout = program.vector(np.int32), self._layout
        if self._direct and len(keys) == 1 and layout.places[0].null < 0:
            arguments = *keys[0], layout.fields[0], self._slots, self._length, rows
            program.add(over_block, count, _find_single, arguments)
            return rows
        words, inside = layout.add_encoding(program, count, keys)
        if self._words is None:
            program.add(_find_direct_block, count, words, inside, self._slots, self._length, rows)
        else:
            table = self._words, layout.words, self._slots
            program.add(_find_hashed_block, count, words, inside, *table, rows)
        return rows

    def first_rows(self) -> Array:
        """The first row of each key, in ascending order."""
        is_first = zeros(self._length, np.bool_)
        CPU.launch(_mark_rows, len(self._slots), self._slots, is_first)
        return true_rows(is_first)

    def number_slots(self, slots_of_rows: Array, first_rows: Array) -> None:
        """Turn each row's slot into its key's position in `first_rows`. This ends the index."""
        CPU.launch(_number_slots, len(first_rows), first_rows, slots_of_rows, self._slots)
        CPU.launch(_read_slots, len(slots_of_rows), self._slots, slots_of_rows)


@kernel
def _insert_direct(
    first: int, words: Array, inside: Array, slots: Array, length: int, slots_of_rows: Array | None
) -> int:
    distinct = 0
    for k in range(len(inside)):
        if k + 24 < len(inside):
            prefetch(slots, words[k + 24])
        if inside[k]:
            entry = length - first - k
            if slots[words[k]] < entry:
                distinct += atomic_max(slots, words[k], entry) == 0
            if slots_of_rows is not None:
                slots_of_rows[first + k] = words[k]
    return distinct


@kernel
def _holds_key(
    entry: Scalar, hashed: Scalar, own: Array, words: Array, row: int, count: int
) -> bool:
    if entry >> 32 != hashed >> 32:
        return False
    length, step = len(own) // count, len(words) // count
    same = True
    for w in range(count):
        same &= own[w * length + length - i64(entry & _ROW_BITS)] == words[w * step + row]
    return same


@kernel
def _insert_hashed(
    first: int,
    words: Array,
    count: Const[int],
    inside: Array,
    slots: Array,
    slots_of_rows: Array | None,
) -> int:
    length, mask, distinct = len(words) // count, len(slots) - 1, 0
    hashes = local_array(_BLOCK, u64)
    for base in range(0, len(inside), _BLOCK):
        size = min(_BLOCK, len(inside) - base)
        for k in range(size):
            hashes[k] = hash_words(words, first + base + k, length, count)
            prefetch(slots, i64(hashes[k]) & mask)
        for k in range(size):
            if not inside[base + k]:
                continue
            row, position = first + base + k, i64(hashes[k]) & mask
            entry = hashes[k] >> 32 << 32 | u64(length - row)
            while True:
                found = slots[position]
                if found == 0:
                    found = compare_and_swap(slots, position, 0, entry)
                if found == 0:
                    distinct += 1
                    break
                if _holds_key(found, hashes[k], words, words, row, count):
                    if found < entry:
                        atomic_max(slots, position, entry)
                    break
                position = (position + 1) & mask
            if slots_of_rows is not None:
                slots_of_rows[row] = position
    return distinct


@kernel
def _direct_row(slots: Array, word: Scalar, inside: bool, length: int) -> Scalar:
    entry = slots[select(inside, word, 0)]
    return select(inside & (entry != 0), length - entry, -1)


@kernel
def _find_single(
    start: int,
    stop: int,
    values: Array,
    valid: Array | None,
    field: PackedField,
    slots: Array,
    length: int,
    rows: Array,
) -> None:
    for i in grid(start, stop):
        word, _, inside = field_bits(values[i], True if valid is None else valid[i], field, False)
        rows[i] = _direct_row(slots, word, inside, length)


@kernel
def _find_direct(words: Array, inside: Array, slots: Array, length: int, rows: Array) -> None:
    for i in grid(len(rows)):
        rows[i] = _direct_row(slots, words[i], inside[i], length)


@kernel
def _find_hashed(
    words: Array, inside: Array, own: Array, count: Const[int], slots: Array, rows: Array
) -> None:
    length, mask = len(own) // count, len(slots) - 1
    hashes, candidates = local_array(_BLOCK, u64), local_array(_BLOCK, i64)
    for base in range(0, len(rows), _BLOCK):
        size, pending = min(_BLOCK, len(rows) - base), 0
        for k in range(size):
            hashes[k] = hash_words(words, base + k, len(words) // count, count)
            prefetch(slots, i64(hashes[k]) & mask)
        # Rows whose slot is free are weeded out without a branch that could be mispredicted.
        for k in range(size):
            entry = slots[i64(hashes[k]) & mask]
            prefetch(own, length - i64(entry & _ROW_BITS))
            rows[base + k], candidates[pending] = -1, k
            pending += inside[base + k] & (entry != 0)
        for candidate in range(pending):
            k = candidates[candidate]
            position = i64(hashes[k]) & mask
            while slots[position]:
                if _holds_key(slots[position], hashes[k], own, words, base + k, count):
                    rows[base + k] = length - i64(slots[position] & _ROW_BITS)
                    break
                position = (position + 1) & mask


@kernel
def _find_direct_block(
    size: Array, words: Array, inside: Array, slots: Array, length: int, rows: Array
) -> None:
    _find_direct(words, inside, slots, length, rows[: size[0]])


@kernel
def _find_hashed_block(
    size: Array,
    words: Array,
    inside: Array,
    own: Array,
    count: Const[int],
    slots: Array,
    rows: Array,
) -> None:
    _find_hashed(words, inside, own, count, slots, rows[: size[0]])


@kernel
def _mark_rows(start: int, stop: int, slots: Array, is_first: Array) -> None:
    for i in grid(start, stop):
        if slots[i]:
            is_first[len(is_first) - (i64(slots[i]) & _ROW_BITS)] = True


@kernel
def _number_slots(
    start: int, stop: int, first_rows: Array, slots_of_rows: Array, slots: Array
) -> None:
    for number in grid(start, stop):
        slots[slots_of_rows[first_rows[number]]] = number


@kernel
def _read_slots(start: int, stop: int, slots: Array, slots_of_rows: Array) -> None:
    for i in grid(start, stop):
        slots_of_rows[i] = slots[slots_of_rows[i]]
