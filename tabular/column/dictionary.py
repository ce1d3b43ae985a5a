"""Dictionary encoding, by a hash table that threads read without a lock.

Only the strings that are not found are added under one. An entry never moves and is complete
before a slot points to it, and a table that fills is replaced whole. A short string is its own
key, so finding it compares two words.
"""

from __future__ import annotations

import sys
import threading
from typing import NamedTuple

import numpy as np

from tabular.column.hashing import same_bytes, short_word
from tabular.column.layouts import BytesColumn, Column, DictionaryColumn
from tabular.column.spans import BLOCK, Spans, row_spans, span_at
from tabular.column.take import gather, take_bytes
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.errors import LimitError
from tabular.jit import Array, Scalar, i32, i64, kernel, u8, u32, u64
from tabular.jit.language import (
    address_of,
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
from tabular.thresholds import thresholds

#: The code of a string that is not in the dictionary.
UNKNOWN = -1
#: How many words `table_at` takes.
TABLE_WORDS = 9

_MOST_ENTRIES = (1 << 31) - 2
_SHORT = 15
_MASKS = np.array(
    [((1 << 8 * size) - 1 >> half) & u64.max for size in range(_SHORT + 1) for half in (0, 64)],
    np.uint64,
)
# Set in the stored key of a long or an empty string, which leaves it to `resolve_miss`: the bytes
# of the one must be compared, and the other may be a null.
_NEEDS_PROBE = 1 << 63
_MULTIPLIER = 0x9E37_79B9
# Only strings chosen to collide get this far from their slot.
_MOST_PROBES = 200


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


class Table(NamedTuple):
    """Entries count from 1, one more than their codes. Entry 0 matches nothing."""

    slots: Array
    keys: Array  # two words an entry
    offsets: Array  # entry `e` has the bytes `offsets[e - 1]` up to `offsets[e]`
    data: Array
    most_probes: int


class DictionaryBuilder:
    """Numbers distinct strings in the order first seen, across any columns and any threads.

    Given a `budget` of entries and bytes, it is `abandoned` when it would grow past that. The codes
    of the call that abandoned it, and of later ones, mean nothing.
    """

    def __init__(self, kind: DataType, budget: tuple[int, int] | None = None) -> None:
        self.abandoned = False
        self._type, self._budget = kind, budget
        self.count = np.zeros(1, np.int64)  # kept by the kernel, so Ctrl-C cannot leave it behind
        self._adding = threading.Lock()
        self._expects_new = True
        self._column: BytesColumn | None = None
        self._located: tuple[Table, list[int]] | None = None
        self._translated: dict[bool, tuple[BytesColumn, Array]] = {}
        self._table = _new_table(128, 2048, _MOST_PROBES if budget else sys.maxsize)

    def __len__(self) -> int:
        return int(self.count[0])

    @property
    def nbytes(self) -> int:
        """About the memory of the strings so far, with their table and its slack."""
        return 2 * int(
            self._table.offsets[min(len(self), len(self._table.offsets) - 1)]
        ) + 56 * len(self)

    def add(self, column: Column) -> Array:
        """Each row's int32 code, numbering new strings. A null row gets some code in range."""
        self._translated.pop(False, None)
        return self._codes(column, adding=True)

    def find(self, column: Column) -> Array:
        """Each row's int32 code, or -1 for a string that was never added."""
        return self._codes(column, adding=False)

    def add_unknown(self, spans: Spans, codes: Array) -> None:
        """Give a code to each string whose code is `UNKNOWN`."""
        with self._adding:
            row, before = 0, len(self)
            while row < len(codes) and not self.abandoned:
                row, needed = add_unknown(self._table, spans, codes, row, self.count)
                if row < len(codes):
                    self.grow(needed)
            self._expects_new = 4 * (len(self) - before) > len(codes)

    def dictionary(self) -> BytesColumn:
        """The strings so far, by code. It is the same object for as long as none is added."""
        with self._adding:
            if self._column is None or len(self._column) != len(self):
                offsets = self._table.offsets[: len(self) + 1]
                self._column = BytesColumn(self._type, offsets, self._table.data[: offsets[-1]])
            return self._column

    def locate_table(self) -> tuple[Table, list[int]]:
        """The table, and its words for `table_at`, which are good while the table is held."""
        table, located = self._table, self._located
        if located is None or located[0] is not table:
            words = [word for array in table[:4] for word in (address_of(array), len(array))]
            located = self._located = table, [*words, table.most_probes]
        return located

    def _codes(self, column: Column, adding: bool) -> Array:
        if isinstance(column, DictionaryColumn):
            known = self._translated.get(adding)
            if known is None or known[0] is not column.dictionary:
                known = column.dictionary, self._codes(column.dictionary, adding)
                self._translated[adding] = known
            return gather(known[1], column.codes.numpy())
        assert isinstance(column, BytesColumn)
        codes, step = empty(len(column), np.int32), thresholds.dictionary_call_rows
        data, starts, stops, *_ = row_spans(column)
        if adding and column.valid is not None:  # the bytes under a null may not be text
            stops = np.where(column.valid, stops, starts[:-1])
        for row in range(0, len(column), step):
            spans, part = Spans(data, starts[row:], stops[row:], 1, 0), codes[row : row + step]
            if adding and self._expects_new:  # looking first would be wasted
                part.fill(UNKNOWN)
                self.add_unknown(spans, part)
            elif find_codes(self._table, spans, part) and adding:
                self.add_unknown(spans, part)
        return codes

    def grow(self, needed: int) -> None:
        """Make room for one more string, of so many bytes."""
        old, count = self._table, len(self)
        used = int(old.offsets[count])
        if self._budget and (
            needed < 0 or count >= self._budget[0] or used + needed > self._budget[1]
        ):
            self.abandoned = True
            return
        if count >= _MOST_ENTRIES:
            raise LimitError(f"a column has more than {_MOST_ENTRIES:,} distinct strings")
        entries = len(old.offsets) * (4 if count + 1 == len(old.offsets) else 1)
        # One long string says nothing of those to come.
        expected = min((used + needed) * entries // (count + 1), 4 * used + needed + 256 * entries)
        table = _new_table(entries, max(expected, 2 * used + needed), old.most_probes)
        table.keys[: 2 * count + 2] = old.keys[: 2 * count + 2]
        table.offsets[: count + 1] = old.offsets[: count + 1]
        table.data[:used] = old.data[:used]
        _fill_slots(table, count)
        self._table, self._located = table, None


def _new_table(entries: int, nbytes: int, most_probes: int) -> Table:
    # A string that is not in its first slot takes a slower path, so most slots stay free.
    slot_count = max(
        min(4 * entries, 1 << 32), min(8 * entries, 1 << 20), min(64 * entries, 1 << 15)
    )
    # One block for both is large enough, sooner, to get huge pages.
    block, offsets = empty(2 * entries + slot_count // 2, np.uint64), empty(entries, np.int64)
    keys, slots = block[: 2 * entries], block[2 * entries :].view(np.int32)
    keys[:2], slots[:], offsets[0] = u64.max, 0, 0
    return Table(slots, keys, offsets, empty(nbytes, np.uint8), most_probes)


@kernel
def table_at(words: Array) -> Table:
    """A table from `locate_table`, so that one call can take those of any number of columns."""
    return Table(
        array_at(words[0], words[1], i32),
        array_at(words[2], words[3], u64),
        array_at(words[4], words[5], i64),
        array_at(words[6], words[7], u8),
        words[8],
    )


@kernel
def _key(data: Array, start: int, size: int) -> tuple[Scalar, Scalar]:
    """A short string's bytes under its size, or else its CRC and its size."""
    if likely((size <= _SHORT) & (start + 16 <= len(data))):
        low = load(data, start, u64) & _MASKS[2 * size]
        return low, load(data, start + 8, u64) & _MASKS[2 * size + 1] | u64(size) << 56
    if size > _SHORT:
        crc = crc32c(u32(0), load(data, start + size - 8, u64))
        for position in range(start, start + size - 8, 8):
            crc = crc32c(crc, load(data, position, u64))
        return u64(crc), u64(size)
    high = short_word(data, start + 8, max(size - 8, 0))
    return short_word(data, start, min(size, 8)), high | u64(size) << 56


@kernel
def _stored(high: Scalar) -> Scalar:
    return high | select(high >> 56 == 0, u64(_NEEDS_PROBE), u64(0))


@kernel
def _home(low: Scalar, high: Scalar, slots: Array) -> int:
    # A CRC alone is linear, so that similar strings would crowd together.
    return int(u64(crc32c(crc32c(u32(0), low), high) * _MULTIPLIER) * u64(len(slots)) >> 32)


@kernel
def try_first_slots(
    table: Table, spans: Spans, rows: Array | None, codes: Array, keys: Array, missed: Array
) -> int:
    """Code the short strings of a block that are in their first slot, and list the others.

    The block is the first `len(codes)` strings, or `rows`. `keys` gets two words for each.
    """
    for k in range(len(codes)):
        start, stop = span_at(spans, k if rows is None else rows[k])
        low, high = _key(spans.data, start, stop - start)
        keys[2 * k], keys[2 * k + 1] = low, high
        slot = _home(low, high, table.slots)
        codes[k] = i32(slot)
        prefetch(table.slots, slot)
    # Each loop asks for what the next will need, so that the cache misses overlap.
    for k in range(len(codes)):
        entry = table.slots[i64(u32(codes[k]))]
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
def resolve_miss(
    table: Table, tried: Scalar, key: Array, data: Array, start: int, size: int
) -> int:
    """The code of a string that `try_first_slots` listed, given the code that it left."""
    if _matches(table, i64(tried) + 1, key, data, start, size):
        return int(tried)
    return _probe(table, key, data, start, size)[0]


@kernel
def _matches(table: Table, entry: int, key: Array, data: Array, start: int, size: int) -> bool:
    if (table.keys[2 * entry] != key[0]) | (table.keys[2 * entry + 1] != _stored(key[1])):
        return False
    return size <= _SHORT or same_bytes(table.data, table.offsets[entry - 1], data, start, size)


@kernel
def _probe(table: Table, key: Array, data: Array, start: int, size: int) -> tuple[int, int]:
    """A string's code and slot; or `UNKNOWN` and a free slot, which is -1 if none is near."""
    slot, probes = _home(key[0], key[1], table.slots), 0
    while probes < table.most_probes:
        entry = i64(table.slots[slot])
        if entry == 0:
            return UNKNOWN, slot
        if _matches(table, entry, key, data, start, size):
            return entry - 1, slot
        slot, probes = (slot + 1) & (len(table.slots) - 1), probes + 1
    return UNKNOWN, -1


@kernel
def find_codes(table: Table, spans: Spans, codes: Array) -> bool:
    """Fill in the codes, and say whether any is unknown."""
    keys, missed, any_unknown = local_array(2 * BLOCK, u64), local_array(BLOCK, i32), False
    for base in range(0, len(codes), BLOCK):
        block = Spans(spans.data, spans.starts[base:], spans.stops[base:], 1, 0)
        found = codes[base : min(base + BLOCK, len(codes))]
        # Long strings are compared from the cache, which leaves time to fetch the next block's.
        ahead = block.stops[len(found) - 1] - block.starts[0]
        misses = try_first_slots(table, block, None, found, keys, missed)
        for miss in range(misses):
            prefetch(table.offsets, found[missed[miss]])
        for miss in range(misses):
            entry_start = table.offsets[max(found[missed[miss]], 0)]
            prefetch(table.data, entry_start)
            prefetch(table.data, entry_start + 64)
        for miss in range(misses):
            k = i64(missed[miss])
            start, stop = span_at(block, k)
            prefetch(spans.data, start + ahead)
            found[k] = resolve_miss(table, found[k], keys[2 * k :], spans.data, start, stop - start)
            any_unknown |= found[k] == UNKNOWN
    return any_unknown


@kernel
def add_unknown(
    table: Table, spans: Spans, codes: Array, row: int, count: Array
) -> tuple[int, int]:
    """Code the unknown rows until the table is full: `(row to go on from, bytes needed or -1)`."""
    keys, missed = local_array(2 * BLOCK, u64), local_array(BLOCK, i32)
    rows, found = local_array(BLOCK, i64), local_array(BLOCK, i32)
    while row < len(codes):
        listed = 0
        while row < len(codes) and listed < BLOCK:
            rows[listed] = row
            row, listed = row + 1, listed + i64(codes[row] == UNKNOWN)
        for miss in range(try_first_slots(table, spans, rows, found[:listed], keys, missed)):
            k = i64(missed[miss])
            start, stop = span_at(spans, int(rows[k]))
            found[k], slot = _probe(table, keys[2 * k :], spans.data, start, stop - start)
            if found[k] != UNKNOWN:
                continue
            used, entry = table.offsets[count[0]], count[0] + 1
            if slot < 0 or entry == len(table.offsets) or used + stop - start > len(table.data):
                return rows[0], select(slot < 0, -1, stop - start)
            copy(table.data, used, spans.data, start, stop - start)
            table.offsets[entry], count[0], found[k] = used + stop - start, entry, entry - 1
            table.keys[2 * entry], table.keys[2 * entry + 1] = keys[2 * k], _stored(keys[2 * k + 1])
            compare_and_swap(table.slots, slot, 0, entry)  # last, and ordered after the rest
        for k in range(listed):
            codes[rows[k]] = found[k]
    return len(codes), 0


@kernel
def _fill_slots(table: Table, count: int) -> None:
    homes = local_array(BLOCK, i64)
    for base in range(1, count + 1, BLOCK):
        for entry in range(base, min(base + BLOCK, count + 1)):
            high = table.keys[2 * entry + 1] & ~u64(_NEEDS_PROBE)
            homes[entry - base] = _home(table.keys[2 * entry], high, table.slots)
            prefetch(table.slots, homes[entry - base])
        for entry in range(base, min(base + BLOCK, count + 1)):
            slot = homes[entry - base]
            while table.slots[slot]:
                slot = (slot + 1) & (len(table.slots) - 1)
            table.slots[slot] = entry
