"""The table of the features in a block, and the fast way through pairs that look familiar.

Encoders lay out a key and its Feature alike in every record: the same bytes come before the
values, except that four nested sizes grow or shrink together. So each feature keeps one pair as
its model, and one vector comparison with that takes the place of parsing.
"""

from __future__ import annotations

from typing import NamedTuple

from tabular.column.hashing import hash_bytes, same_bytes
from tabular.jit import Array, i32, i64, kernel, u8
from tabular.jit.language import bitmask, load_vector, select, unlikely
from tabular_io.tfrecord.protobuf.entries import KINDS, REPLACED, Entries, FeatureKind, count_packed
from tabular_io.tfrecord.protobuf.wire import SIZED, sound_field

# The words of a row in `FeatureNames.features`. `_FOLLOWER` is the row that came next last time.
KEY_START, KEY_SIZE, IS_LIST, LATEST_ENTRY, _FOLLOWER = range(5)
# Where the model is, its size, where in it the entry starts, and the entry's slot. The masks have
# a bit for each byte before the values, and for the lowest byte of each size among those.
_MODEL, _MODEL_SIZE, _VALUES_AT, _SLOT, _HEAD_MASK, _SIZES_MASK, FEATURE_WORDS = range(5, 12)
_LANES = 64


class FeatureNames(NamedTuple):
    """A hash table of the numbers of features, and a row of words for each. Both start as zeros."""

    table: Array
    features: Array


@kernel
def _probe(data: Array, key: int, size: int, is_list: int, names: FeatureNames) -> int:
    """The position in the hash table that has this key, or would have."""
    table, features = names
    position = int(hash_bytes(data, key, size) >> 32) & (len(table) - 1)
    while table[position] != 0:
        row = i64(table[position]) * FEATURE_WORDS
        alike = features[row + KEY_SIZE] == size and features[row + IS_LIST] == is_list
        if alike and same_bytes(data, features[row + KEY_START], data, key, size):
            break
        position = (position + 1) & (len(table) - 1)
    return position


@kernel
def number_feature(
    data: Array, key: int, size: int, is_list: int, names: FeatureNames, new: int
) -> int:
    """The number of the feature with this key: `new` if there is none, or -1 if none is left."""
    table, features = names
    position, row = _probe(data, key, size, is_list, names), new * FEATURE_WORDS
    if table[position] == 0:
        if row == len(features):
            return -1
        table[position] = i32(new)
        features[row + KEY_START] = key
        features[row + KEY_SIZE] = size
        features[row + IS_LIST] = is_list
        features[row + LATEST_ENTRY] = -1
    return int(table[position])


@kernel
def keep_as_model(
    data: Array,
    pair: int,
    end: int,
    key: int,
    key_size: int,
    kind: int,
    names: FeatureNames,
    number: int,
) -> None:
    """Make a sound pair its feature's model, if it is just a key and one string or packed run."""
    position = field = pair
    sizes_mask = 0
    for depth in range(4):  # the pair, its Feature, that one's list, and the run
        if data[position] & 0x87 != SIZED:
            return
        field, sizes_mask = position, sizes_mask | 1 << position + 1 - pair
        position, size = sound_field(data, field)
        if position + size != end or (depth == 0 and key != position + 2):
            return
        position = select(depth == 0, key + key_size, position)
    if position - pair < _LANES:
        model = names.features[number * FEATURE_WORDS :]
        model[_MODEL], model[_MODEL_SIZE] = pair, end - pair
        model[_VALUES_AT] = select(kind == FeatureKind.STRING, field, position) - pair
        model[_SLOT] = number * KINDS + kind
        model[_HEAD_MASK], model[_SIZES_MASK] = (1 << position - pair) - 1, sizes_mask


@kernel
def _is_like_model(data: Array, pair: int, features: Array, row: int) -> bool:
    model, head_mask = features[row + _MODEL], features[row + _HEAD_MASK]
    ours, theirs = load_vector(data, pair, _LANES), load_vector(data, model, _LANES)
    unchanged = i64(bitmask(ours == theirs))
    grown = i64(bitmask(ours - theirs == u8(data[pair + 1] - data[model + 1])))
    keeps_top_bit = i64(bitmask(ours ^ theirs < 0x80))
    sizes_mask = features[row + _SIZES_MASK]
    alike = unchanged & ~sizes_mask | grown & keeps_top_bit & sizes_mask
    return bool(alike & head_mask == head_mask and head_mask != 0)


@kernel
def parse_like_models(
    data: Array,
    position: int,
    end: int,
    entries: Entries,
    names: FeatureNames,
    first: int,
    entry: int,
) -> tuple[int, int]:
    """Add entries for as long as pairs are like their models; return the next pair and entry.

    The record's entries start at `first`.
    """
    features, previous = names.features, REPLACED
    while position < end and entry < len(entries.slots):
        row = features[previous + _FOLLOWER]
        if unlikely(not _is_like_model(data, position, features, row)):
            key = position + 4 + i64(data[position + 1] >> 7)
            found = _probe(data, key, i64(data[key - 1] & 0x7F), 0, names)
            row = i64(names.table[found]) * FEATURE_WORDS
            if not _is_like_model(data, position, features, row):
                break
            features[previous + _FOLLOWER] = row
        growth = i64(data[position + 1]) - i64(data[features[row + _MODEL] + 1])
        start = position + features[row + _VALUES_AT]
        stop, slot = position + features[row + _MODEL_SIZE] + growth, features[row + _SLOT]
        if unlikely(stop > end or features[row + LATEST_ENTRY] >= first):
            break
        kind = slot & (KINDS - 1)
        count = 1 if kind == FeatureKind.STRING else count_packed(data, kind, start, stop)
        if unlikely(count < 0):
            break
        entries.slots[entry], entries.counts[entry] = i32(slot), i32(count)
        entries.starts[entry] = start
        features[row + LATEST_ENTRY] = entry
        position, previous, entry = stop, row, entry + 1
    return position, entry
