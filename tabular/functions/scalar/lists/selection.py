"""The items of lists and maps, picked by position, by a mask or by value."""

from __future__ import annotations

from functools import partial

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.broadcast import first_failure
from tabular.column.layouts import nulls, valid_in_all
from tabular.column.nested_parts import masked, struct_fields
from tabular.column.take import expand_spans, take
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_ranges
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
    returning,
    spread,
    values_of,
)
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.compare import compare
from tabular.functions.scalar.lists.layout import (
    align_lists,
    filter_items,
    find_first,
    list_type,
    marked_offsets,
    null_flags,
    pack_lists,
    present_items,
    unpack_lists,
)
from tabular.functions.scalar.spans import cut, offsets_of, parent_rows
from tabular.functions.supertype import common_type
from tabular.jit import Array, kernel, u64
from tabular.jit.language import (
    select,
)


@null_if_any(
    "list.len",
    returning(dtypes.int64, item_type),
    sql=["cardinality"],
    is_parallel=True,
)
def length(lists: Column) -> Column:
    offsets = lists.offsets.numpy() if isinstance(lists, ListColumn) else unpack_lists(lists)[0]
    sizes = empty(len(lists), np.int64)
    parallel_ranges(
        lambda a, b: np.subtract(offsets[1:][a:b], offsets[a:b], sizes[a:b]), len(sizes)
    )
    return FixedColumn(dtypes.int64, sizes)


def _get_type(kind: DataType, index: DataType, strict: bool = True) -> DataType:
    require_integers(index)
    return item_type(kind)


@null_if_any("list.get", _get_type)
def get(lists: Column, index: Column, strict: bool = True) -> Column:
    """The item at a position from 0, or from the end if negative."""
    offsets, items = unpack_lists(lists)
    asked, places = counts_of(index), empty(len(lists), np.int64)
    _locate_items(offsets, asked, places)
    if strict and (row := first_failure(places >= 0, lists.valid)) is not None:
        raise _outside(asked[row % len(asked)], offsets, row)
    return take(items, places, nullable=True)


def _gather_type(
    kind: DataType, indices: DataType, strict: bool = True, wrap: bool = True
) -> DataType:
    require_integers(item_type(indices))
    return list_type(kind)


@null_if_any("list.gather", _gather_type)
def gather(lists: Column, indices: Column, strict: bool = True, wrap: bool = True) -> Column:
    """The items at some positions from 0. With `wrap`, a negative one counts from the end."""
    offsets, items = unpack_lists(lists)
    new, asked = present_items(masked(spread(indices, len(lists)), lists.valid))
    if asked.type is types.null:
        asked = nulls(dtypes.int64, len(asked))
    wanted = values_of(asked) if asked.type is dtypes.int64 else counts_of(asked)
    places = empty(len(asked), np.int64)
    _locate_many(offsets, new, wanted, wrap, places)
    if strict and (k := first_failure(places >= 0, asked.valid)) is not None:
        raise _outside(wanted[k], offsets, int(np.searchsorted(new, k, "right")) - 1)
    return pack_lists(new, masked(take(items, places, nullable=True), asked.valid))


def _outside(index: int, offsets: Array, row: int) -> ComputeError:
    size = offsets[row + 1] - offsets[row]
    return ComputeError(f"index {index} is outside a list of {size}; null_on_oob=True gives a null")


def _slice_type(kind: DataType, *counts: DataType) -> DataType:
    require_integers(*counts)
    return list_type(kind)


def _sliced(rule: str, lists: Column, *counts: Column) -> Column:
    offsets, items = unpack_lists(lists)
    starts, stops = cut(rule, np.diff(offsets), *map(counts_of, counts))
    new = offsets_of(stops - starts)
    return pack_lists(new, take(items, expand_spans(new, offsets[:-1] + starts, 1)))


for _rule in ("slice", "head", "tail", "between"):
    null_if_any(f"list.{_rule}", _slice_type)(partial(_sliced, _rule))


@null_if_any("list.reverse", list_type, sql=["list_reverse", "array_reverse"])
def reverse(lists: Column) -> Column:
    offsets, items = unpack_lists(lists)
    return pack_lists(offsets, take(items, expand_spans(offsets, offsets[1:] - 1, -1)))


@null_if_any("list.drop_nulls", list_type)
def drop_nulls(lists: Column) -> Column:
    offsets, items = unpack_lists(lists)
    return pack_lists(*filter_items(offsets, items, items.valid))


@null_if_any("list.filter", lambda kind, masks: list_type(kind))
def keep_marked(lists: Column, masks: Column) -> Column:
    """The items beside which a list of as many booleans is true."""
    offsets, (items, marks) = align_lists([lists, masks], len(lists), lists.valid)
    return pack_lists(*filter_items(offsets, items, valid_in_all(values_of(marks), marks.valid)))


def _check_search(kind: DataType, wanted: DataType) -> None:
    meeting_type(item_type(kind), wanted)


def meeting_type(item: DataType, wanted: DataType) -> DataType:
    if is_integer(item) and is_integer(wanted) and dtypes.uint64 in (item, wanted):
        return types.Decimal(20, 0)
    try:
        return common_type(item, wanted)
    except SchemaError:
        raise SchemaError(f"cannot look for {wanted} among {item}; cast one of them") from None


def _first_equal(offsets: Array, items: Column, wanted: Column) -> Array:
    return find_first(offsets, _mark_equal(offsets, items, wanted))


def _mark_equal(offsets: Array, items: Column, wanted: Column) -> Array:
    if not len(items) or items.type is types.null:
        return np.zeros(len(items), np.bool_)
    kind = meeting_type(items.type, wanted.type)
    beside = wanted if len(wanted) == 1 else take(wanted, parent_rows(offsets))
    equal = compare(cast(items, kind), cast(beside, kind), "==")
    flags = values_of(equal)
    return flags if equal.valid is None else flags & equal.valid


@null_if_any("list.contains", returning(dtypes.bool_, _check_search))
def contains(lists: Column, wanted: Column) -> Column:
    return FixedColumn(dtypes.bool_, _first_equal(*unpack_lists(lists), wanted) >= 0)


@null_if_any("list.count_matches", returning(dtypes.int64, _check_search))
def count_matches(lists: Column, wanted: Column) -> Column:
    offsets, items = unpack_lists(lists)
    before = marked_offsets(offsets, _mark_equal(offsets, items, wanted))
    return FixedColumn(
        dtypes.int64, np.subtract(before[1:], before[:-1], empty(len(lists), np.int64))
    )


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
    meeting_type(_side_type(kind, "key"), key)
    return _side_type(kind, "value")


@null_if_any("list.lookup", _lookup_type)
def lookup(maps: Column, key: Column) -> Column:
    offsets, sides = _sides(maps)
    return take(sides["value"], _first_equal(offsets, sides["key"], key), nullable=True)


@kernel
def _locate_items(offsets: Array, asked: Array, places: Array) -> None:
    for i in range(len(places)):
        index = asked[i if len(asked) > 1 else 0]
        place = select(index < 0, offsets[i + 1], offsets[i]) + index
        places[i] = select((offsets[i] <= place) & (place < offsets[i + 1]), place, -1)


@kernel
def _locate_many(offsets: Array, new: Array, asked: Array, wrap: bool, places: Array) -> None:
    for i in range(len(new) - 1):
        start, size = offsets[i], offsets[i + 1] - offsets[i]
        for k in range(new[i], new[i + 1]):
            index = asked[k] + select(wrap & (asked[k] < 0), size, 0)
            places[k] = select(u64(index) < u64(size), start + index, -1)
