"""The aggregates, `seq.*`, that rearrange a group's values into a list, and the nested one."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.layouts import nulls
from tabular.column.take import gather, take, true_rows
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.functions.aggregate.definition import AnyType, GroupedRows, aggregate, is_ordered
from tabular.functions.aggregate.holistic_aggregates import Collect
from tabular.functions.scalar.arguments import item_type
from tabular.functions.scalar.lists.layout import unpack_lists
from tabular.functions.scalar.spans import offsets_of, parent_rows
from tabular.jit import Array, kernel
from tabular.jit.language import select


@aggregate("seq.nested", order_sensitive=True)
class Nested(AnyType):
    """A formula of other aggregates, given as the lambda `body`."""

    takes_every_row = True

    def __init__(self, body: Any) -> None:
        self.body = body

    def result_type(self, *kinds: DataType) -> Any:
        return self.body.type

    def reduce_rows(self, rows: GroupedRows, *columns: Column) -> Column:
        return rows.evaluate(self.body, columns)


@aggregate("seq.sort", order_sensitive=True)
class Sort(AnyType):
    """A list of the values by some keys. `directions` has each key's (descending, nulls_last)."""

    takes_every_row = True
    lists_values = True

    def __init__(self, directions: tuple[tuple[bool, bool], ...] = ()) -> None:
        self.directions = directions

    def result_type(self, x: DataType, *keys: DataType) -> DataType | None:
        return types.List(x) if all(map(is_ordered, keys)) else None

    def reduce_rows(self, rows: GroupedRows, x: Column, *keys: Column) -> Column:
        return _pack(offsets_of(rows.sizes()), take(x, rows.sort_by(keys, self.directions)))


@aggregate("seq.explode", order_sensitive=True)
class Explode(AnyType):
    """A list of the items of all the lists, with a null for a null or an empty one if asked."""

    takes_nulls = True

    def __init__(self, empty_as_null: bool = False, keep_nulls: bool = True) -> None:
        self.empty_as_null, self.keep_nulls = empty_as_null, keep_nulls

    def result_type(self, x: DataType) -> DataType:
        return types.List(item_type(x))

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        starts, lists = unpack_lists(Collect().reduce_rows(rows, x))
        if lists.type is types.null:
            lists = nulls(types.List(types.null), len(lists))
        offsets, items = unpack_lists(lists)
        if lists.valid is None and not self.empty_as_null:
            return _pack(offsets[starts], items)
        padded, places = empty(len(offsets), np.int64), empty(len(items) + len(lists) + 8, np.int64)
        _pad_lists(offsets, lists.valid, self.empty_as_null, self.keep_nulls, padded, places)
        return _pack(padded[starts], take(items, places[: padded[-1]], nullable=True))


@kernel
def _pad_lists(
    offsets: Array,
    valid: Array | None,
    empty_as_null: bool,
    keep_nulls: bool,
    padded: Array,
    places: Array,
) -> None:
    """The new offsets, and each new item's place among the old, or -1. `places` has 8 to spare."""
    at = padded[0] = 0
    for i in range(len(offsets) - 1):
        start, is_there = offsets[i], valid is None or valid[i]
        size = select(is_there, offsets[i + 1] - start, 0)
        for k in range(8):  # most lists are short, and a loop of their length would mispredict
            places[at + k] = start + k
        for k in range(8, size):
            places[at + k] = start + k
        places[at] = select(size == 0, -1, start)
        at += size + ((size == 0) & select(is_there, empty_as_null, keep_nulls))
        padded[i + 1] = at


@aggregate("seq.unique", order_sensitive=True)
class Unique(AnyType):
    """A list of the first of each value, a null too."""

    takes_nulls = True

    def result_type(self, x: DataType) -> DataType:
        return types.List(x)

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        values, first_rows, _ = rows.distinct(x)
        starts, order = values.arrange()
        return _pack(starts, take(x, gather(first_rows, order)))


@aggregate("seq.value_counts", order_sensitive=True)
class ValueCounts(AnyType):
    """A list of each value, a null too, with its count: as they come, or the commonest first."""

    takes_nulls = True

    def __init__(self, sort: bool = False) -> None:
        self.sort = sort

    def result_type(self, x: DataType) -> DataType:
        return types.List(types.Struct({"value": x, "count": dtypes.int64}))

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        starts, firsts, counts = _tally(rows, x, self.sort)
        fields = {"value": take(x, firsts), "count": FixedColumn(dtypes.int64, counts)}
        return _pack(starts, StructColumn(fields, len(counts)))


@aggregate("seq.modes", order_sensitive=True)
class Modes(AnyType):
    """A list of all the most frequent values, as they come."""

    def result_type(self, x: DataType) -> DataType:
        return types.List(x)

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        starts, firsts, counts = _tally(rows, x, True)
        kept = true_rows(counts == counts[starts[parent_rows(starts)]])
        return _pack(np.searchsorted(kept, starts), take(x, gather(firsts, kept)))


def _tally(rows: GroupedRows, x: Column, sort: bool) -> tuple[Array, Array, Array]:
    """Where each group's distinct values start, and the first row and the count of each."""
    values, first_rows, by_value = rows.distinct(x)
    counts = by_value.sizes()
    starts, order = values.arrange()
    if sort:
        order = values.sort(FixedColumn(dtypes.int64, counts), descending=True)
    return starts, gather(first_rows, order), gather(counts, order)


def _pack(offsets: Array, items: Column) -> Column:
    return ListColumn(types.List(items.type), offsets, items)
