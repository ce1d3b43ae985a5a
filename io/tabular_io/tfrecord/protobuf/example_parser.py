"""Kernels that parse Examples into a flat list of entries, one for each Feature.

An Example is a SequenceExample with no feature lists, so one parser reads both:

    SequenceExample { 1: { 1: map<string, Feature> }  2: { 1: map<string, FeatureList> } }
    FeatureList     { 1: repeated Feature }
    Feature         { one of 1: BytesList, 2: FloatList, 3: Int64List }
    each ...List    { 1: repeated value }
"""

from __future__ import annotations

from typing import NamedTuple

from tabular.jit import Array, i32, i64, kernel
from tabular.jit.language import copy, select, unlikely
from tabular_io.tfrecord.protobuf.entries import KINDS, REPLACED, Entries, FeatureKind, count_packed
from tabular_io.tfrecord.protobuf.feature_names import (
    FEATURE_WORDS,
    LATEST_ENTRY,
    FeatureNames,
    keep_as_model,
    number_feature,
    parse_like_models,
)
from tabular_io.tfrecord.protobuf.wire import (
    FIELD_1,
    FIELD_2,
    FIELD_3,
    FIXED_32,
    LONGEST_MESSAGE,
    MALFORMED,
    VARINT,
    next_field,
)

#: These outcomes of parsing a record are negative, as `MALFORMED` is.
ENTRIES_FULL, NAMES_FULL = -2, -3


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
    names: FeatureNames,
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
    names: FeatureNames,
    first: int,
    done: _Progress,
) -> _Progress:
    """Add the entries of a Features or a FeatureLists to those of a record, from `first`."""
    while position < end:
        entry = done.entries
        if not is_list:
            position, entry = parse_like_models(data, position, end, entries, names, first, entry)
            done = _Progress(entry, done.features, done.spare)
            if position == end:
                break
        if entry == len(entries.slots):
            return _failed(ENTRIES_FULL, done)
        pair = position
        tag, start, position = next_field(data, pair, end)
        if tag == MALFORMED:
            return _failed(MALFORMED, done)
        if tag != FIELD_1:
            continue
        key, key_size, feature, done = _parse_pair(
            data, size, start, position, is_list, entries, done
        )
        if done.entries < 0:
            return done
        number = number_feature(data, key, key_size, is_list, names, done.features)
        if number < 0:
            return _failed(NAMES_FULL, done)
        done = _Progress(done.entries, max(done.features, number + 1), done.spare)
        _put_entry(entries, entry, feature)
        _claim_entries(entries, names, number, first, entry, done.entries)
        if not is_list and feature.values > 0:
            keep_as_model(data, pair, position, key, key_size, feature.kind, names, number)
    return done


@kernel
def _parse_pair(
    data: Array, size: int, position: int, end: int, is_list: int, entries: Entries, done: _Progress
) -> tuple[int, int, _Feature, _Progress]:
    """The key and the value of any pair in a map. It takes one entry, and adds one for each step.

    The last key counts, and values merge.
    """
    key, key_size, feature = position, 0, _Feature(FeatureKind.UNSET, 0, 0, 0)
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
                feature = _Feature(FeatureKind.UNSET, 0, 0, 0)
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
        feature = _Feature(FeatureKind.STEPS, count - done.entries - 1, 0, 0)
    return key, key_size, feature, _Progress(count, done.features, spare)


@kernel
def _merge_feature(
    data: Array, size: int, position: int, end: int, feature: _Feature, spare: int
) -> tuple[_Feature, int]:
    """Add to a Feature: a list of its own kind extends it, and one of another replaces it."""
    malformed = _Feature(FeatureKind.UNSET, MALFORMED, 0, 0)
    while position < end:
        list_tag, inner, position = next_field(data, position, end)
        if list_tag == MALFORMED:
            return malformed, spare
        if list_tag not in (FIELD_1, FIELD_2, FIELD_3):
            continue
        kind = list_tag >> 3
        if kind != feature.kind:
            feature = _Feature(kind, 0, 0, 0)
        unpacked_tag = 8 + select(kind == FeatureKind.FLOAT, FIXED_32, VARINT)
        while inner < position:
            tag, start, stop = next_field(data, inner, position)
            if kind == FeatureKind.STRING:
                count, start = i64(tag == FIELD_1), inner
            elif tag == FIELD_1:
                count = count_packed(data, kind, start, stop)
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
def _claim_entries(
    entries: Entries, names: FeatureNames, number: int, first: int, start: int, stop: int
) -> None:
    """Give new entries to a feature, in place of any that it has in the record from `first`."""
    slots, latest = entries.slots, names.features[number * FEATURE_WORDS + LATEST_ENTRY]
    # The entries of a malformed record are used again, so `latest` may be another feature's.
    if unlikely(first <= latest < start) and slots[latest] // KINDS == number:
        steps = entries.counts[latest] if slots[latest] % KINDS == FeatureKind.STEPS else 0
        for entry in range(latest, latest + 1 + steps):
            slots[entry] = REPLACED
    names.features[number * FEATURE_WORDS + LATEST_ENTRY] = start
    for entry in range(start, stop):
        slots[entry] += i32(number * KINDS)
