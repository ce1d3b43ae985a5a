"""Finding items in lists and maps, by position or by value."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, StructColumn, types
from tabular.column.broadcast import first_failure
from tabular.column.nested_parts import struct_fields
from tabular.column.take import take
from tabular.dtypes import DataType
from tabular.errors import ComputeError, SchemaError
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import (
    counts_of,
    is_integer,
    item_type,
    null_if_any,
    require,
    require_integers,
    values_of,
)
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.compare import compare
from tabular.functions.scalar.lists.items import closed, first_marked, list_type, null_flags, opened
from tabular.functions.scalar.spans import cut, offsets_of, owners_of
from tabular.functions.supertype import common_type
from tabular.jit import Array


def _length_type(kind: DataType) -> DataType:
    item_type(kind)
    return dtypes.int64


@null_if_any("list.len", _length_type, sql=["array_length", "cardinality"])
def length(lists: Column) -> Column:
    return FixedColumn(dtypes.int64, np.diff(opened(lists)[0]))


def _get_type(kind: DataType, index: DataType, strict: bool = True) -> DataType:
    require_integers(index)
    return item_type(kind)


@null_if_any("list.get", _get_type)
def get(lists: Column, index: Column, strict: bool = True) -> Column:
    """The item at a position from 0, or from the end if negative."""
    offsets, items = opened(lists)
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
    offsets, items = opened(lists)
    starts, stops = cut(rule, np.diff(offsets), *map(counts_of, counts))
    new = offsets_of(-((starts - stops) // step))
    owners = owners_of(new)
    places = (offsets[:-1] + starts)[owners] + (np.arange(len(owners)) - new[owners]) * step
    return closed(new, take(items, places))


for _rule in ("slice", "head", "tail", "between"):
    null_if_any(f"list.{_rule}", _slice_type)(partial(_sliced, _rule))


def _search_type(result: DataType) -> Callable[..., DataType]:
    def result_type(kind: DataType, wanted: DataType) -> DataType:
        _meeting_type(item_type(kind), wanted)
        return result

    return result_type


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
    beside = wanted if len(wanted) == 1 else take(wanted, owners_of(offsets))
    equal = compare(cast(items, kind), cast(beside, kind), "==")
    flags = values_of(equal)
    return first_marked(offsets, flags if equal.valid is None else flags & equal.valid)


@null_if_any("list.contains", _search_type(dtypes.bool_))
def contains(lists: Column, wanted: Column) -> Column:
    return FixedColumn(dtypes.bool_, _first_equal(*opened(lists), wanted) >= 0)


@null_if_any("list.find", _search_type(dtypes.int64))
def find(lists: Column, wanted: Column) -> Column:
    """The first position of a value, from 0, or null."""
    offsets, items = opened(lists)
    places = _first_equal(offsets, items, wanted)
    return FixedColumn(dtypes.int64, places - offsets[:-1], places >= 0)


@null_if_any("list.find_null", _length_type)
def find_null(lists: Column) -> Column:
    offsets, items = opened(lists)
    places = first_marked(offsets, null_flags(items))
    return FixedColumn(dtypes.int64, places - offsets[:-1], places >= 0)


def _side_type(kind: DataType, side: str) -> DataType:
    require(kind, isinstance(kind, types.Map), "a map")
    return dict(kind.item.fields)[side] if isinstance(kind, types.Map) else types.null


def _sides(maps: Column) -> tuple[Array, dict[str, Column]]:
    offsets, pairs = opened(maps)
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
    return closed(offsets, sides[side])


def _lookup_type(kind: DataType, key: DataType) -> DataType:
    _meeting_type(_side_type(kind, "key"), key)
    return _side_type(kind, "value")


@null_if_any("list.lookup", _lookup_type)
def lookup(maps: Column, key: Column) -> Column:
    offsets, sides = _sides(maps)
    return take(sides["value"], _first_equal(offsets, sides["key"], key), nullable=True)
