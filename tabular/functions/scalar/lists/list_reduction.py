"""Totals of each list's items, and their order. Nulls are skipped, and NaN is highest."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.column.broadcast import first_failure
from tabular.column.dictionary import encode
from tabular.column.ordinals import ordinal
from tabular.column.take import take
from tabular.column.to_python import to_python
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import item_type, null_if_any, require, values_of
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.int128 import has_digits, load_decimal, store_decimal
from tabular.functions.scalar.lists.items import closed, kept, list_type, null_flags, opened
from tabular.functions.scalar.spans import owners_of
from tabular.jit import Array, i128, kernel, u64
from tabular.jit.language import type_of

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
    sums = total(closed(offsets, cast(items, dtypes.float64)))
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
    offsets, items = opened(lists)
    keys = _keys(items)
    late = null_flags(items) if nulls_last else ~null_flags(items)
    order = np.lexsort((~keys if descending else keys, 2 * owners_of(offsets) + late))
    return closed(offsets, take(items, order))


@null_if_any("list.unique", _ordered_list)
def unique(lists: Column) -> Column:
    """The first of each value, a null too, in the order that they had."""
    offsets, items = opened(lists)
    keys, groups = _keys(items) * ~null_flags(items), 2 * owners_of(offsets) + null_flags(items)
    order, is_first = np.lexsort((keys, groups)), np.ones(len(items), np.bool_)
    is_first[order[1:]] = (np.diff(keys[order]) != 0) | (np.diff(groups[order]) != 0)
    return closed(*kept(offsets, items, is_first))


def _present(lists: Column) -> tuple[Array, Column]:
    offsets, items = opened(lists)
    return kept(offsets, items, items.valid)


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
