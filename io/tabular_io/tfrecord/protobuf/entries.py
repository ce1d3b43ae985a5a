"""The parsed form of a block: a flat list of entries, one for each Feature, and their tallies."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from tabular.jit import Array, i32, i64, kernel, u64
from tabular.jit.language import bitmask, load_vector, unlikely
from tabular.text.parsing.utf8 import first_invalid
from tabular_io.tfrecord.protobuf.wire import MALFORMED, count_varints, sound_field


class FeatureKind(IntEnum):
    """What an entry holds. The first four are numbered as the fields of a Feature are."""

    UNSET = 0
    STRING = 1
    FLOAT = 2
    INT = 3
    BINARY = 4  # bytes of which some are not UTF-8
    STEPS = 5  # a feature list; the entries for its steps come next


#: An entry's slot is its feature's number times this, plus its kind.
KINDS = 8
#: Feature 0 has no name. It takes the entries that a repeated key has replaced.
REPLACED = 0

#: The words of a row of tallies.
ENTRIES, FILLED, VALUES, BYTES, FEWEST, MOST, FIRST_FILLED, TALLY_WORDS = range(8)


class Entries(NamedTuple):
    """Each entry's slot, its number of values or steps, and where its values start.

    The values lie in one run: packed floats, packed varints, or a sized field for each string.
    """

    slots: Array
    counts: Array
    starts: Array


@kernel
def count_packed(data: Array, kind: int, start: int, stop: int) -> int:
    """How many floats or integers a packed run holds, or `MALFORMED`."""
    if kind == FeatureKind.FLOAT:
        return MALFORMED if (stop - start) & 3 else (stop - start) >> 2
    return count_varints(data, start, stop)


@kernel
def tally_entries(data: Array, entries: Entries, tallies: Array) -> None:
    """Sum up each slot, and move strings that are not UTF-8 to the slot for `BINARY`.

    `FILLED` counts the entries that have values. `FEWEST` and `MOST` are of those alone.
    """
    for entry in range(len(entries.slots)):
        slot, count, size = i64(entries.slots[entry]), i64(entries.counts[entry]), 0
        if slot & (KINDS - 1) == FeatureKind.STRING:
            size, is_text = _measure_strings(data, entries.starts[entry], count)
            if not is_text:
                slot += FeatureKind.BINARY - FeatureKind.STRING
                entries.slots[entry] = i32(slot)
            tallies[slot * TALLY_WORDS + BYTES] += size
        row = slot * TALLY_WORDS
        tallies[row + ENTRIES] += 1
        if count:
            if unlikely(not tallies[row + FEWEST] <= count <= tallies[row + MOST]):
                if tallies[row + FILLED] == 0:
                    tallies[row + FEWEST], tallies[row + FIRST_FILLED] = count, entry
                tallies[row + FEWEST] = min(tallies[row + FEWEST], count)
                tallies[row + MOST] = max(tallies[row + MOST], count)
            tallies[row + FILLED] += 1
            tallies[row + VALUES] += count


@kernel
def _measure_strings(data: Array, position: int, count: int) -> tuple[int, bool]:
    total, is_text = 0, True
    for _ in range(count):
        start, size = sound_field(data, position)
        position, total = start + size, total + size
        beyond_ascii = bitmask(load_vector(data, start, 32) >= 0x80) | 1 << 32
        if is_text and beyond_ascii & ((u64(1) << u64(min(size, 33))) - 1):
            is_text = first_invalid(data, start, position) < 0
    return total, is_text
