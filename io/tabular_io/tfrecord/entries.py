"""Kernels that parse Examples into a flat list of entries, one for each Feature, and tally them.

An Example is a SequenceExample with no feature lists, so one parser reads both:

    SequenceExample { 1: { 1: map<string, Feature> }  2: { 1: map<string, FeatureList> } }
    FeatureList     { 1: repeated Feature }
    Feature         { one of 1: BytesList, 2: FloatList, 3: Int64List }
    each ...List    { 1: repeated value }
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

from tabular.column.hashing import hash_bytes, same_bytes
from tabular.functions.parsing.utf8 import first_invalid
from tabular.jit import Array, i32, i64, kernel, u64
from tabular.jit.language import bitmask, copy, likely, load, load_vector, select, unlikely
from tabular_io.tfrecord.wire import (
    FIELD_1,
    FIELD_2,
    FIELD_3,
    FIXED_32,
    LONGEST_MESSAGE,
    MALFORMED,
    VARINT,
    count_varints,
    next_field,
    sound_field,
)


class Kind(IntEnum):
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
#: These outcomes of parsing a record are negative, as `MALFORMED` is.
ENTRIES_FULL, NAMES_FULL = -2, -3

# The words of a row in `Names.features`, and of a row of tallies.
KEY_START, KEY_SIZE, IS_LIST, _LATEST_ENTRY, FEATURE_WORDS = range(5)
ENTRIES, FILLED, VALUES, BYTES, FEWEST, MOST, FIRST_FILLED, TALLY_WORDS = range(8)


class Entries(NamedTuple):
    """Each entry's slot, its number of values or steps, and where its values start.

    The values lie in one run: packed floats, packed varints, or a sized field for each string.
    """

    slots: Array
    counts: Array
    starts: Array


class Names(NamedTuple):
    """The features met so far: a hash table of their numbers, and a row of words for each."""

    table: Array
    features: Array


class _Feature(NamedTuple):
    kind: int
    values: int
    start: int
    stop: int


class _Progress(NamedTuple):
    entries: int  # or why parsing failed
    features: int
    spare: int  # where the unused part of the buffer starts


@kernel
def parse_records(
    data: Array,
    size: int,
    starts: Array,
    stops: Array,
    entries: Entries,
    names: Names,
    ends: Array,
    malformed: Array,
) -> tuple[int, int, int]:
    """List the entries of each record, up to `ends[row + 1]`. A malformed one gets none.

    Returns the number of entries or what is full, the number of features, and the number of
    records in which no field is an Example's.
    """
    done, foreign = _Progress(0, REPLACED + 1, size), 0
    ends[0] = 0
    for row in range(len(starts)):
        first, position, known = done.entries, starts[row], False
        if stops[row] - position > LONGEST_MESSAGE:
            done = _failed(MALFORMED, done)
        while position < stops[row] and done.entries >= 0:
            tag, start, position = next_field(data, position, stops[row])
            if tag in (FIELD_1, FIELD_2):
                is_list, known = i64(tag == FIELD_2), True
                done = _parse_map(data, size, start, position, is_list, entries, names, first, done)
            elif tag == MALFORMED:
                done = _failed(MALFORMED, done)
        if done.entries < MALFORMED:
            return done.entries, done.features, foreign
        malformed[row] = done.entries == MALFORMED
        if malformed[row]:
            done = _Progress(first, done.features, done.spare)
        foreign += i64(not known and stops[row] > starts[row])
        ends[row + 1] = done.entries
    return done.entries, done.features, foreign


@kernel
def _failed(outcome: int, done: _Progress) -> _Progress:
    return _Progress(outcome, done.features, done.spare)


@kernel
def _parse_map(
    data: Array,
    size: int,
    position: int,
    end: int,
    is_list: int,
    entries: Entries,
    names: Names,
    first: int,
    done: _Progress,
) -> _Progress:
    """Add the entries of a Features or a FeatureLists to those of a record, from `first`."""
    while position < end:
        entry = done.entries
        if unlikely(entry == len(entries.slots)):
            return _failed(ENTRIES_FULL, done)
        key, key_size, feature = _parse_short_pair(data, position, end)
        if likely(feature.values > 0 and not is_list):
            position, done = feature.stop, _Progress(entry + 1, done.features, done.spare)
        else:
            tag, start, position = next_field(data, position, end)
            if tag == MALFORMED:
                return _failed(MALFORMED, done)
            if tag != FIELD_1:
                continue
            key, key_size, feature, done = _parse_pair(
                data, size, start, position, is_list, entries, done
            )
            if done.entries < 0:
                return done
        number = _number_feature(data, key, key_size, is_list, names, done.features)
        if unlikely(number < 0):
            return _failed(NAMES_FULL, done)
        done = _Progress(done.entries, max(done.features, number + 1), done.spare)
        _put_entry(entries, entry, feature)
        _claim_entries(entries, names, number, first, entry, done.entries)
    return done


@kernel
def _parse_short_pair(data: Array, position: int, end: int) -> tuple[int, int, _Feature]:
    """The key and the Feature of a pair of under 128 bytes, laid out as encoders lay it out.

    That is one string or one packed run. For anything else the Feature has no values.
    """
    head = i64(load(data, position, u64))
    pair_size, key_size = head >> 8 & 0x7F, head >> 24 & 0x7F
    key, size = position + 4, pair_size - key_size - 8
    start, stop = key + key_size + 6, position + 2 + pair_size
    if head & 0x80FF_80FF != FIELD_1 << 16 | FIELD_1 or size < 0 or stop > end:
        return key, key_size, _Feature(Kind.UNSET, 0, start, stop)
    headers = i64(load(data, start - 6, u64)) & 0xFFFF_FFFF_FFFF
    kind = headers >> 19 & 3
    tags = FIELD_1 << 32 | (kind << 3 | 2) << 16 | FIELD_2
    count = 0
    if headers == tags + size * 0x0100_0100_0100 + (2 << 24 | 4 << 8):
        if kind == Kind.STRING:
            count, start = 1, start - 2
        elif kind != Kind.UNSET:
            count = _count_packed(data, kind, start, stop)
    return key, key_size, _Feature(kind, count, start, stop)


@kernel
def _count_packed(data: Array, kind: int, start: int, stop: int) -> int:
    if kind == Kind.FLOAT:
        return MALFORMED if (stop - start) & 3 else (stop - start) >> 2
    return count_varints(data, start, stop)


@kernel
def _parse_pair(
    data: Array, size: int, position: int, end: int, is_list: int, entries: Entries, done: _Progress
) -> tuple[int, int, _Feature, _Progress]:
    """The key and the value of any pair in a map. It takes one entry, and adds one for each step.

    The last key counts, and values merge.
    """
    key, key_size, feature = position, 0, _Feature(Kind.UNSET, 0, 0, 0)
    count, spare = done.entries + 1, done.spare
    while position < end:
        tag, inner, position = next_field(data, position, end)
        if tag == MALFORMED:
            return key, key_size, feature, _failed(MALFORMED, done)
        if tag == FIELD_1:
            key, key_size = inner, position - inner
        while tag == FIELD_2 and inner < position:
            step_tag, start, stop = FIELD_1, inner, position
            if is_list:
                step_tag, start, stop = next_field(data, inner, position)
                feature = _Feature(Kind.UNSET, 0, 0, 0)
            inner = stop
            if step_tag == FIELD_1:
                feature, spare = _merge_feature(data, size, start, stop, feature, spare)
            if step_tag == MALFORMED or feature.values == MALFORMED:
                return key, key_size, feature, _failed(MALFORMED, done)
            if is_list and step_tag == FIELD_1:
                if count == len(entries.slots):
                    return key, key_size, feature, _failed(ENTRIES_FULL, done)
                _put_entry(entries, count, feature)
                count += 1
    if is_list:
        feature = _Feature(Kind.STEPS, count - done.entries - 1, 0, 0)
    return key, key_size, feature, _Progress(count, done.features, spare)


@kernel
def _merge_feature(
    data: Array, size: int, position: int, end: int, feature: _Feature, spare: int
) -> tuple[_Feature, int]:
    """Add to a Feature: a list of its own kind extends it, and one of another replaces it."""
    malformed = _Feature(Kind.UNSET, MALFORMED, 0, 0)
    while position < end:
        list_tag, inner, position = next_field(data, position, end)
        if list_tag == MALFORMED:
            return malformed, spare
        if list_tag not in (FIELD_1, FIELD_2, FIELD_3):
            continue
        kind = list_tag >> 3
        if kind != feature.kind:
            feature = _Feature(kind, 0, 0, 0)
        unpacked_tag = 8 + select(kind == Kind.FLOAT, FIXED_32, VARINT)
        while inner < position:
            tag, start, stop = next_field(data, inner, position)
            if kind == Kind.STRING:
                count, start = i64(tag == FIELD_1), inner
            elif tag == FIELD_1:
                count = _count_packed(data, kind, start, stop)
            else:
                count = i64(tag == unpacked_tag)
            if tag == MALFORMED or count == MALFORMED:
                return malformed, spare
            if count:
                feature, spare = _add_run(data, size, start, stop, count, feature, spare)
            inner = stop
    return feature, spare


@kernel
def _add_run(
    data: Array, size: int, start: int, stop: int, count: int, feature: _Feature, spare: int
) -> tuple[_Feature, int]:
    """Append values. Runs that do not adjoin are joined past `size`; no byte goes there twice."""
    kind, values, first, last = feature
    if values == 0 or start == last:
        return _Feature(kind, values + count, start if values == 0 else first, stop), spare
    if first < size:
        copy(data, spare, data, first, last - first)
        first, spare = spare, spare + last - first
    copy(data, spare, data, start, stop - start)
    spare += stop - start
    return _Feature(kind, values + count, first, spare), spare


@kernel
def _put_entry(entries: Entries, entry: int, feature: _Feature) -> None:
    entries.slots[entry] = i32(feature.kind)
    entries.counts[entry] = i32(feature.values)
    entries.starts[entry] = feature.start


@kernel
def _number_feature(data: Array, key: int, size: int, is_list: int, names: Names, new: int) -> int:
    """The number of the feature with this key; `new` if there is none, or -1 if there is no room."""
    table, features = names
    position = i64(hash_bytes(data, key, size) >> 32) & (len(table) - 1)
    while likely(table[position] != 0):
        row = i64(table[position]) * FEATURE_WORDS
        alike = features[row + KEY_SIZE] == size and features[row + IS_LIST] == is_list
        if likely(alike and same_bytes(data, features[row + KEY_START], data, key, size)):
            return i64(table[position])
        position = (position + 1) & (len(table) - 1)
    row = new * FEATURE_WORDS
    if row == len(features):
        return -1
    table[position] = i32(new)
    features[row + KEY_START] = key
    features[row + KEY_SIZE] = size
    features[row + IS_LIST] = is_list
    features[row + _LATEST_ENTRY] = -1
    return new


@kernel
def _claim_entries(
    entries: Entries, names: Names, number: int, first: int, start: int, stop: int
) -> None:
    """Give new entries to a feature, in place of any that it has in the record from `first`."""
    slots, latest = entries.slots, names.features[number * FEATURE_WORDS + _LATEST_ENTRY]
    # The entries of a malformed record are used again, so `latest` may be another feature's.
    if unlikely(first <= latest < start) and slots[latest] // KINDS == number:
        steps = entries.counts[latest] if slots[latest] % KINDS == Kind.STEPS else 0
        for entry in range(latest, latest + 1 + steps):
            slots[entry] = REPLACED
    names.features[number * FEATURE_WORDS + _LATEST_ENTRY] = start
    slots[start] += i32(number * KINDS)
    if unlikely(start + 1 < stop):
        for entry in range(start + 1, stop):
            slots[entry] += i32(number * KINDS)


@kernel
def tally_entries(data: Array, entries: Entries, tallies: Array) -> None:
    """Sum up each slot, and move strings that are not UTF-8 to the slot for `BINARY`.

    `FILLED` counts the entries that have values. `FEWEST` and `MOST` are of those alone.
    """
    for entry in range(len(entries.slots)):
        slot, count, size = i64(entries.slots[entry]), i64(entries.counts[entry]), 0
        if slot & (KINDS - 1) == Kind.STRING:
            size, is_text = _measure_strings(data, entries.starts[entry], count)
            if not is_text:
                slot += Kind.BINARY - Kind.STRING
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
