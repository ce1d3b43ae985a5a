"""Sorting the items of each list, and what follows from it: distinct items, sets and maps.

NaN is highest, and so is a null inside an item."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.broadcast import first_failure
from tabular.column.dictionary import encode
from tabular.column.nested_parts import struct_fields
from tabular.column.ordinals import ordinal
from tabular.column.take import expand_spans, take
from tabular.column.to_python import to_python
from tabular.devices.cpu import empty
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import (
    item_type,
    null_if_any,
    returning,
    values_of,
)
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.cast.failures import shown
from tabular.functions.scalar.lists.construction import concat_lists
from tabular.functions.scalar.lists.layout import (
    filter_items,
    is_real,
    list_type,
    null_flags,
    pack_lists,
    present_items,
    unpack_lists,
)
from tabular.functions.scalar.lists.selection import length
from tabular.functions.supertype import common_type
from tabular.jit import Array, Scalar, i64, kernel, u64
from tabular.jit.language import (
    bitmask,
    count_ones,
    load_vector,
    select,
)

# So many keys are compared with one at once.
_RUN = 16
#: The values that each operation keeps. Bit 1 is those in the left list only, bit 2 those in the
#: right only, and bit 3 those in both.
_SETS = {
    "union": 0b1110,
    "intersection": 0b1000,
    "difference": 0b0010,
    "symmetric_difference": 0b0110,
}


@recursive
def _has_order(kind: DataType) -> bool:
    if isinstance(kind, types.Struct):
        return all(_has_order(field) for _, field in kind.fields)
    if isinstance(kind, types.List | types.Map | types.TensorType):
        return _has_order(item_type(kind))
    return is_real(kind) or not isinstance(kind, DType | types.Decimal)


def _ordered_item(kind: DataType, **options: Any) -> DataType:
    if not _has_order(item := item_type(kind)):
        raise SchemaError(f"the items of {kind} cannot be put in order")
    return item


def _ordered_list(kind: DataType, **options: Any) -> DataType:
    _ordered_item(kind)
    return list_type(kind)


@null_if_any(
    "list.extreme",
    _ordered_item,
    sql=alias("list_min", greatest=False) | alias("list_max", greatest=True),
)
def extreme(lists: Column, greatest: bool) -> Column:
    offsets, items = unpack_lists(lists)
    return take(items, _place_extremes(offsets, items, greatest), nullable=True)


@null_if_any("list.arg_extreme", returning(dtypes.int64, _ordered_item))
def arg_extreme(lists: Column, greatest: bool) -> Column:
    """The position, from 0, of the first least or greatest item."""
    offsets, items = unpack_lists(lists)
    places = _place_extremes(offsets, items, greatest)
    return FixedColumn(dtypes.int64, places - offsets[:-1], places >= 0)


def _place_extremes(offsets: Array, items: Column, greatest: bool) -> Array:
    places = empty(len(offsets) - 1, np.int64)
    _find_least(offsets, _keys(items), items.valid, u64(-greatest), places)
    return places


@null_if_any("list.sort", _ordered_list)
def sort(lists: Column, descending: bool = False, nulls_last: bool = True) -> Column:
    offsets, items = unpack_lists(lists)
    order = _order_items(offsets, _keys(items), items.valid, descending, nulls_last)
    return pack_lists(offsets, take(items, order))


@null_if_any("list.arg_sort", returning(types.List(dtypes.int64), _ordered_item))
def arg_sort(lists: Column, descending: bool = False, nulls_last: bool = True) -> Column:
    """The positions, from 0, that put the items in order."""
    offsets, items = unpack_lists(lists)
    order = _order_items(offsets, _keys(items), items.valid, descending, nulls_last)
    order -= expand_spans(offsets, offsets, 0)
    return pack_lists(offsets, FixedColumn(dtypes.int64, order))


@null_if_any("list.unique", _ordered_list)
def unique(lists: Column) -> Column:
    """The first of each value, a null too, in the order that they had."""
    offsets, items = unpack_lists(lists)
    return pack_lists(*filter_items(offsets, items, _mark_firsts(offsets, items)))


def _set_type(left: DataType, right: DataType, operation: str) -> DataType:
    return _ordered_list(types.List(common_type(item_type(left), item_type(right))))


@null_if_any("list.set_operation", _set_type)
def set_operation(left: Column, right: Column, operation: str) -> Column:
    """One of `_SETS`, in the order of the left list and then the right. Null is a value."""
    offsets, items = unpack_lists(concat_lists(left, right, ignore_nulls=True))
    middles = offsets[:-1] + values_of(length(left))
    kept = _mark_firsts(offsets, items, middles, _SETS[operation])
    return pack_lists(*filter_items(offsets, items, kept))


def _map_type(kind: DataType, strict: bool = True) -> DataType:
    pair = item_type(kind)
    if pair is types.null:
        return types.Map(pair, pair)
    if not isinstance(pair, types.Struct) or len(pair.fields) != 2:
        raise SchemaError(f"a map is made from structs of a key and a value, not from {pair}")
    key, value = (field for _, field in pair.fields)
    return types.Map(_ordered_item(types.List(key)), value)


@null_if_any("list.to_map", _map_type, can_fail=True, sql=alias("map_from_entries", strict=True))
def to_map(lists: Column, strict: bool = True) -> Column:
    """Pairs of a key and a value as a map. Unless `strict`, a repeated key takes its last value."""
    kind = _map_type(lists.type)
    assert isinstance(kind, types.Map)
    offsets, pairs = present_items(lists)
    is_struct = isinstance(pairs, StructColumn)
    keys, values = struct_fields(pairs).values() if is_struct else (pairs, pairs)  # type: ignore[arg-type]
    if keys.null_count:
        raise ComputeError("a key of a map cannot be null")
    lasts = empty(len(keys), np.int64)
    is_first = _mark_firsts(offsets, keys, lasts=lasts)
    if (repeat := first_failure(is_first, None)) is not None:
        if strict:
            raise ComputeError(f"a map has the key {shown(keys, repeat)} twice")
        (offsets, keys), values = (
            filter_items(offsets, keys, is_first),
            take(values, lasts[is_first]),
        )
    return ListColumn(kind, offsets, StructColumn({"key": keys, "value": values}, len(keys)))


def _mark_firsts(
    offsets: Array,
    items: Column,
    middles: Array | None = None,
    wanted: int = _SETS["union"],
    lasts: Array | None = None,
) -> Array:
    """Which items are the first of a `wanted` value, if each right list starts at its middle."""
    keys, marks = _keys(items, ordered=False), empty(len(items), np.bool_)
    order = _order_items(offsets, keys, items.valid, False, True)
    _mark_runs(offsets, keys, items.valid, order, middles, wanted, marks, lasts)
    return marks


def _order_items(
    offsets: Array, keys: Array, valid: Array | None, descending: bool, nulls_last: bool
) -> Array:
    """The places of the items, each list's in a stable order."""
    order, room = empty(len(keys), np.int64), int(np.diff(offsets).max(initial=0)) + _RUN
    scratch = tuple(empty((4, room), np.uint64))
    _sort_lists(offsets, keys, valid, u64(-descending), nulls_last, scratch, order)
    return order


@recursive
def _keys(items: Column, ordered: bool = True) -> Array:
    """A uint64 for each item, which compares as the items do, or unless `ordered` just equals."""
    if items.null_count == len(items):
        return np.zeros(len(items), np.uint64)
    if types.is_text(items.type):
        encoded = encode(items)
        if not ordered:
            return encoded.codes.numpy().astype(np.uint64)
        entries = to_python(cast(encoded.dictionary, types.binary))
        ranks = np.argsort(sorted(range(len(entries)), key=entries.__getitem__))
        return ranks.astype(np.uint64)[encoded.codes.numpy()]
    if isinstance(items, StructColumn):
        keys = np.zeros(len(items), np.uint64)
        for field in struct_fields(items).values():
            keys = _dense_ranks(keys * (len(items) + 1) + _inner_keys(field, ordered))
        return keys
    if isinstance(items.type, types.List | types.Map | types.TensorType):
        offsets, inner = unpack_lists(items)
        data = _inner_keys(inner, ordered).astype(">u8").view(np.uint8)
        return _keys(BytesColumn(types.binary, 8 * offsets, data), ordered)
    if isinstance(items.type, types.Decimal):
        return _dense_ranks(values_of(items)[:, ::-1] ^ np.array([1 << 63, 0], np.uint64))
    if getattr(items.type, "is_small_float", False):
        items = cast(items, dtypes.float32)
    keys = empty(len(items), np.uint64)
    _to_ordinals(values_of(items), keys)
    return keys


def _inner_keys(parts: Column, ordered: bool) -> Array:
    """Keys of at most the column's length, which is that of a null."""
    return np.where(null_flags(parts), len(parts), _dense_ranks(_keys(parts, ordered)))


def _dense_ranks(keys: Array) -> Array:
    return np.unique(keys, axis=0, return_inverse=True)[1].reshape(-1).astype(np.uint64)


@kernel
def _to_ordinals(values: Array, keys: Array) -> None:
    for i in range(len(keys)):
        keys[i] = ordinal(values[i])


@kernel
def _find_least(
    offsets: Array, keys: Array, valid: Array | None, flip: Scalar, places: Array
) -> None:
    for i in range(len(places)):
        place, least, k = -1, ~u64(0), offsets[i + 1]
        while k > offsets[i]:  # from the end, so that the first of equals wins
            k -= 1
            wins = (keys[k] ^ flip <= least) & (valid is None or valid[k])
            place, least = select(wins, k, place), select(wins, keys[k] ^ flip, least)
        places[i] = place


@kernel
def _sort_lists(
    offsets: Array,
    keys: Array,
    valid: Array | None,
    flip: Scalar,
    nulls_last: bool,
    scratch: tuple[Array, ...],
    order: Array,
) -> None:
    """A merge sort of each list. In a first run, a key's place is the count of those before it."""
    for i in range(len(offsets) - 1):
        start, stop, size = offsets[i], offsets[i + 1], 0
        words, places, new_words, new_places = scratch
        for k in range(start, stop):
            words[size], places[size] = keys[k] ^ flip, u64(k)
            size += valid is None or valid[k]
        if valid is not None and size < stop - start:
            at = start + size if nulls_last else start
            for k in range(start, stop):
                if not valid[k]:
                    order[at], at = k, at + 1
        for base in range(0, size, _RUN):
            run, count = load_vector(words, base, _RUN), min(size - base, _RUN)
            inside = (u64(1) << u64(count)) - 1
            for k in range(count):
                word, earlier = words[base + k], (u64(1) << u64(k)) - 1
                at = base + count_ones(
                    bitmask(run < word) & inside | bitmask(run == word) & earlier
                )
                new_words[at], new_places[at] = word, places[base + k]
        width = _RUN
        while width < size:
            words, places, new_words, new_places = new_words, new_places, words, places
            for base in range(0, size, 2 * width):
                middle, end = min(base + width, size), min(base + 2 * width, size)
                left, right = base, middle
                for at in range(base, end):
                    is_left = (left < middle) & ((right >= end) | (words[left] <= words[right]))
                    k = select(is_left, left, right)
                    new_words[at], new_places[at] = words[k], places[k]
                    left, right = left + is_left, right + 1 - is_left
            width *= 2
        first = start if nulls_last else stop - size
        for k in range(size):
            order[first + k] = i64(new_places[k])


@kernel
def _mark_runs(
    offsets: Array,
    keys: Array,
    valid: Array | None,
    order: Array,
    middles: Array | None,
    wanted: int,
    marks: Array,
    lasts: Array | None,
) -> None:
    """In a stable order a value's items are a run, from its first one to its last."""
    first, before = 0, 0
    for i in range(len(offsets) - 1):
        middle = offsets[i] if middles is None else middles[i]
        for k in range(offsets[i], offsets[i + 1]):
            item = order[k]
            differs = keys[item] != keys[before]
            if valid is not None:
                differs = (differs & valid[item]) | (valid[item] != valid[before])
            first, before = select(differs | (k == offsets[i]), item, first), item
            marks[item] = False
            marks[first] = wanted >> i64(first < middle) + 2 * i64(item >= middle) & 1 != 0
            if lasts is not None:
                lasts[first] = item
