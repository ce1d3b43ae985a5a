"""List functions, `list.*`, which also take maps and tensor cells.

A tensor cell counts as a list along its first axis.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.broadcast import first_failure, joint_validity, row_count
from tabular.column.concat import concat
from tabular.column.dictionary import encode
from tabular.column.from_python import from_python
from tabular.column.layouts import nulls
from tabular.column.nested_parts import list_items, masked, struct_fields, tensor_as_list
from tabular.column.ordinals import ordinal
from tabular.column.take import take, true_rows
from tabular.column.to_python import to_python
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import (
    counts_of,
    is_integer,
    item_type,
    null_if_any,
    require,
    require_integers,
    require_string,
    require_text,
    returning,
    spread,
    values_of,
)
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.compare import compare
from tabular.functions.scalar.definition import function
from tabular.functions.scalar.int128 import has_digits, load_decimal, store_decimal
from tabular.functions.scalar.spans import cut, offsets_of, parent_rows
from tabular.functions.scalar.strings.string_construction import concat_texts
from tabular.functions.scalar.strings.string_kernels import copy_spans
from tabular.functions.supertype import common_type
from tabular.jit import Array, i128, kernel, u64
from tabular.jit.language import type_of


def list_type(kind: DataType, **options: Any) -> DataType:
    return types.List(item_type(kind))


def unpack_lists(column: Column) -> tuple[Array, Column]:
    """Offsets from 0, and the items that they span. Those under a null row are null."""
    lists = tensor_as_list(column) if isinstance(column, FixedColumn) else column
    assert isinstance(lists, ListColumn)
    return list_items(lists)


def pack_lists(offsets: Array, items: Column) -> ListColumn:
    return ListColumn(types.List(items.type), offsets, items)


def null_flags(items: Column) -> Array:
    return np.zeros(len(items), np.bool_) if items.valid is None else ~items.valid


def filter_items(offsets: Array, items: Column, mask: Array | None) -> tuple[Array, Column]:
    """The lists with only the items that a mask marks."""
    if mask is None:
        return offsets, items
    places = true_rows(mask)
    return np.searchsorted(places, offsets), take(items, places)


def find_first(offsets: Array, mask: Array) -> Array:
    """The place among all items of each list's first marked one, or -1."""
    places = np.append(true_rows(mask), len(mask))
    firsts = places[np.searchsorted(places, offsets[:-1])]
    return np.where(firsts < offsets[1:], firsts, -1)


# Making lists from values and from other lists, and text from lists


@function("list.pack", lambda *kinds: types.List(common_type(*kinds)), keeps_nulls=False)
def pack(*values: Column) -> Column:
    """A list of each row's values."""
    rows, kind = row_count(*values), common_type(*(value.type for value in values))
    items = concat([spread(cast(value, kind), rows) for value in values])
    places = np.arange(len(items)).reshape(len(values), rows).T.ravel()
    return pack_lists(np.arange(rows + 1) * len(values), take(items, places))


def _concat_type(*kinds: DataType, ignore_nulls: bool = False) -> types.List:
    return types.List(common_type(*map(item_type, kinds)))


@function("list.concat", _concat_type, keeps_nulls=False)
def concat_lists(*lists: Column, ignore_nulls: bool = False) -> Column:
    """Each row's lists end to end. A null makes the row null, unless it is ignored."""
    rows, kind = row_count(*lists), _concat_type(*(each.type for each in lists))
    typed = (nulls(kind, rows) if x.type is types.null else spread(x, rows) for x in lists)
    parts = list(map(_present_items, typed))
    items = concat([cast(items, kind.item) for _, items in parts])
    order = np.argsort(
        np.concatenate([parent_rows(offsets) for offsets, _ in parts]), kind="stable"
    )
    joined = pack_lists(np.sum([offsets for offsets, _ in parts], axis=0), take(items, order))
    return joined if ignore_nulls else masked(joined, joint_validity(*lists))


def _present_items(lists: Column) -> tuple[Array, Column]:
    """As `unpack_lists`, but a null row has no items."""
    offsets, items = unpack_lists(lists)
    return filter_items(
        offsets, items, None if lists.valid is None else lists.valid[parent_rows(offsets)]
    )


@null_if_any("list.flatten", lambda kind: list_type(item_type(kind)), sql=["flatten"])
def flatten(lists: Column) -> Column:
    """The items of each row's lists as one list, skipping lists that are null."""
    outer, middle = unpack_lists(lists)
    if middle.type is types.null:
        return pack_lists(np.zeros_like(outer), nulls(types.null, 0))
    inner, items = _present_items(middle)
    return pack_lists(inner[outer], items)


@null_if_any("list.drop_nulls", list_type)
def drop_nulls(lists: Column) -> Column:
    offsets, items = unpack_lists(lists)
    return pack_lists(*filter_items(offsets, items, items.valid))


@null_if_any("list.reverse", list_type, sql=["list_reverse", "array_reverse"])
def reverse(lists: Column) -> Column:
    offsets, items = unpack_lists(lists)
    mirrors = np.repeat(offsets[:-1] + offsets[1:] - 1, np.diff(offsets))
    return pack_lists(offsets, take(items, mirrors - np.arange(len(items))))


def _join_type(kind: DataType, separator: str = "", ignore_nulls: bool = True) -> DataType:
    require_text(item_type(kind))
    require_string("the separator", separator)
    return types.string


@null_if_any("list.join", _join_type)
def join(lists: Column, separator: str = "", ignore_nulls: bool = True) -> Column:
    """The strings of each list end to end. A null makes the row null, unless it is ignored."""
    offsets, items = unpack_lists(lists)
    whole = None if ignore_nulls else find_first(offsets, null_flags(items)) < 0
    offsets, items = filter_items(offsets, items, items.valid)
    followed = concat_texts(items, from_python([separator]))
    bounds = followed.offsets.numpy()[offsets]
    stops = np.maximum(bounds[1:] - len(separator.encode()), bounds[:-1])
    return masked(copy_spans(followed.data.numpy(), bounds[:-1], stops), whole)


# Finding items, by position or by value


@null_if_any("list.len", returning(dtypes.int64, item_type), sql=["array_length", "cardinality"])
def length(lists: Column) -> Column:
    return FixedColumn(dtypes.int64, np.diff(unpack_lists(lists)[0]))


def _get_type(kind: DataType, index: DataType, strict: bool = True) -> DataType:
    require_integers(index)
    return item_type(kind)


@null_if_any("list.get", _get_type)
def get(lists: Column, index: Column, strict: bool = True) -> Column:
    """The item at a position from 0, or from the end if negative."""
    offsets, items = unpack_lists(lists)
    sizes, asked = np.diff(offsets), np.broadcast_to(counts_of(index), len(lists))
    places = np.where(asked < 0, sizes + asked, asked)
    inside = (places >= 0) & (places < sizes)
    if strict and (row := first_failure(inside, lists.valid)) is not None:
        raise ComputeError(
            f"index {asked[row]} is outside a list of {sizes[row]}; null_on_oob=True gives a null"
        )
    return take(items, np.where(inside, offsets[:-1] + places, -1), nullable=True)


def _slice_type(kind: DataType, *counts: DataType, step: int = 1) -> DataType:
    require_integers(*counts)
    if step < 1:
        raise SchemaError(f"the step of a slice must be positive, not {step}")
    return list_type(kind)


def _sliced(rule: str, lists: Column, *counts: Column, step: int = 1) -> Column:
    offsets, items = unpack_lists(lists)
    starts, stops = cut(rule, np.diff(offsets), *map(counts_of, counts))
    new = offsets_of(-((starts - stops) // step))
    owners = parent_rows(new)
    places = (offsets[:-1] + starts)[owners] + (np.arange(len(owners)) - new[owners]) * step
    return pack_lists(new, take(items, places))


for _rule in ("slice", "head", "tail", "between"):
    null_if_any(f"list.{_rule}", _slice_type)(partial(_sliced, _rule))


def _check_search(kind: DataType, wanted: DataType) -> None:
    _meeting_type(item_type(kind), wanted)


def _meeting_type(item: DataType, wanted: DataType) -> DataType:
    if is_integer(item) and is_integer(wanted) and dtypes.uint64 in (item, wanted):
        return types.Decimal(20, 0)
    try:
        return common_type(item, wanted)
    except SchemaError:
        raise SchemaError(f"cannot look for {wanted} among {item}; cast one of them") from None


def _first_equal(offsets: Array, items: Column, wanted: Column) -> Array:
    if not len(items) or items.type is types.null:
        return np.full(len(offsets) - 1, -1)
    kind = _meeting_type(items.type, wanted.type)
    beside = wanted if len(wanted) == 1 else take(wanted, parent_rows(offsets))
    equal = compare(cast(items, kind), cast(beside, kind), "==")
    flags = values_of(equal)
    return find_first(offsets, flags if equal.valid is None else flags & equal.valid)


@null_if_any("list.contains", returning(dtypes.bool_, _check_search))
def contains(lists: Column, wanted: Column) -> Column:
    return FixedColumn(dtypes.bool_, _first_equal(*unpack_lists(lists), wanted) >= 0)


@null_if_any("list.find", returning(dtypes.int64, _check_search))
def find(lists: Column, wanted: Column) -> Column:
    """The first position of a value, from 0, or null."""
    offsets, items = unpack_lists(lists)
    places = _first_equal(offsets, items, wanted)
    return FixedColumn(dtypes.int64, places - offsets[:-1], places >= 0)


@null_if_any("list.find_null", returning(dtypes.int64, item_type))
def find_null(lists: Column) -> Column:
    offsets, items = unpack_lists(lists)
    places = find_first(offsets, null_flags(items))
    return FixedColumn(dtypes.int64, places - offsets[:-1], places >= 0)


def _side_type(kind: DataType, side: str) -> DataType:
    require(kind, isinstance(kind, types.Map), "a map")
    return dict(kind.item.fields)[side] if isinstance(kind, types.Map) else types.null


def _sides(maps: Column) -> tuple[Array, dict[str, Column]]:
    offsets, pairs = unpack_lists(maps)
    assert isinstance(pairs, StructColumn)
    return offsets, struct_fields(pairs)


@null_if_any(
    "list.map_side",
    lambda kind, side: types.List(_side_type(kind, side)),
    sql=alias("map_keys", side="key") | alias("map_values", side="value"),
)
def map_side(maps: Column, side: str) -> Column:
    """A list of each "key" or each "value"."""
    offsets, sides = _sides(maps)
    return pack_lists(offsets, sides[side])


def _lookup_type(kind: DataType, key: DataType) -> DataType:
    _meeting_type(_side_type(kind, "key"), key)
    return _side_type(kind, "value")


@null_if_any("list.lookup", _lookup_type)
def lookup(maps: Column, key: Column) -> Column:
    offsets, sides = _sides(maps)
    return take(sides["value"], _first_equal(offsets, sides["key"], key), nullable=True)


# Totals and sorting. Nulls are skipped, and NaN is highest.


_DIGITS = types.DECIMAL_DIGITS


def _is_real(kind: DataType) -> bool:
    if isinstance(kind, types.Decimal):
        return kind.precision <= _DIGITS
    return isinstance(kind, DType) and not kind.is_complex


def _sum_type(kind: DataType, strict: bool = True) -> DataType:
    item = item_type(kind)
    require(item, _is_real(item) or isinstance(item, types.Duration), "a list of numbers")
    if isinstance(item, types.Decimal):
        return types.Decimal(_DIGITS, item.scale)
    if isinstance(item, DType):
        return dtypes.float64 if item.is_float else item if item is dtypes.uint64 else dtypes.int64
    return dtypes.int64 if item is types.null else item


@null_if_any("list.sum", _sum_type, sql=alias("list_sum", strict=True))
def total(lists: Column, strict: bool = True) -> Column:
    """Null for a list with nothing to add."""
    kind, (offsets, items) = _sum_type(lists.type), _present(lists)
    values = values_of(cast(items, kind))
    out, fits = np.zeros((len(lists), *values.shape[1:]), values.dtype), np.ones(len(lists), bool)
    add = _add_decimals if isinstance(kind, types.Decimal) else _add_numbers
    add(offsets, values.reshape(-1), out.reshape(-1), fits)
    if strict and first_failure(fits, lists.valid) is not None:
        raise ComputeError(f"the sum of a list is out of the range of {kind}")
    return FixedColumn(kind, out, fits & (np.diff(offsets) > 0))


def _mean_type(kind: DataType) -> DataType:
    require(item_type(kind), _is_real(item_type(kind)), "a list of numbers")
    return dtypes.float64


@null_if_any("list.mean", _mean_type, sql=["list_avg"])
def mean(lists: Column) -> Column:
    offsets, items = _present(lists)
    sums = total(pack_lists(offsets, cast(items, dtypes.float64)))
    return FixedColumn(sums.type, values_of(sums) / np.maximum(np.diff(offsets), 1), sums.valid)


def _ordered_item(kind: DataType, **options: Any) -> DataType:
    item = item_type(kind)
    if not (_is_real(item) or types.is_text(item) or types.is_temporal(item) or item is types.null):
        raise SchemaError(f"the items of {kind} cannot be put in order; explode the list first")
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
    offsets, items = _present(lists)
    keys, places = _keys(items), np.empty(len(lists), np.int64)
    _find_least(offsets, ~keys if greatest else keys, places)
    return take(items, places, nullable=True)


@null_if_any("list.sort", _ordered_list)
def sort(lists: Column, descending: bool = False, nulls_last: bool = True) -> Column:
    offsets, items = unpack_lists(lists)
    keys = _keys(items)
    late = null_flags(items) if nulls_last else ~null_flags(items)
    order = np.lexsort((~keys if descending else keys, 2 * parent_rows(offsets) + late))
    return pack_lists(offsets, take(items, order))


@null_if_any("list.unique", _ordered_list)
def unique(lists: Column) -> Column:
    """The first of each value, a null too, in the order that they had."""
    offsets, items = unpack_lists(lists)
    keys, groups = _keys(items) * ~null_flags(items), 2 * parent_rows(offsets) + null_flags(items)
    order, is_first = np.lexsort((keys, groups)), np.ones(len(items), np.bool_)
    is_first[order[1:]] = (np.diff(keys[order]) != 0) | (np.diff(groups[order]) != 0)
    return pack_lists(*filter_items(offsets, items, is_first))


def _present(lists: Column) -> tuple[Array, Column]:
    offsets, items = unpack_lists(lists)
    return filter_items(offsets, items, items.valid)


def _keys(items: Column) -> Array:
    """A uint64 for each item, which compares as the items do."""
    keys = np.zeros(len(items), np.uint64)
    if items.null_count == len(items):
        return keys
    if types.is_text(items.type):
        encoded = encode(items)
        entries = to_python(cast(encoded.dictionary, types.binary))
        ranks = np.argsort(sorted(range(len(entries)), key=entries.__getitem__))
        return ranks.astype(np.uint64)[encoded.codes.numpy()]
    if isinstance(items.type, types.Decimal):
        words = values_of(items)[:, ::-1] ^ np.array([1 << 63, 0], np.uint64)
        return np.unique(words, axis=0, return_inverse=True)[1].reshape(-1).astype(np.uint64)
    if getattr(items.type, "is_small_float", False):
        items = cast(items, dtypes.float32)
    _to_ordinals(values_of(items), keys)
    return keys


@kernel
def _to_ordinals(values: Array, keys: Array) -> None:
    for i in range(len(keys)):
        keys[i] = ordinal(values[i])


@kernel
def _find_least(offsets: Array, keys: Array, places: Array) -> None:
    for i in range(len(places)):
        place, least = -1, u64(0)
        for k in range(offsets[i], offsets[i + 1]):
            if place < 0 or keys[k] < least:
                place, least = k, keys[k]
        places[i] = place


@kernel
def _add_numbers(offsets: Array, values: Array, out: Array, fits: Array) -> None:
    kind = type_of(values)
    for i in range(len(fits)):
        total = kind(0) if kind.is_float else i128(0)
        for k in range(offsets[i], offsets[i + 1]):
            total += values[k] if kind.is_float else i128(values[k])
        out[i] = kind(total)
        if not kind.is_float:
            fits[i] = i128(out[i]) == total


@kernel
def _add_decimals(offsets: Array, words: Array, out: Array, fits: Array) -> None:
    for i in range(len(fits)):
        total = i128(0)
        for k in range(offsets[i], offsets[i + 1]):
            total += load_decimal(words, k)
            fits[i] &= has_digits(total, _DIGITS)
        store_decimal(out, i, total)
