"""The aggregates that collect a group's values, or count each of them."""

from __future__ import annotations

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.take import gather, take
from tabular.dtypes import DataType
from tabular.functions.aggregate.definition import (
    AnyType,
    GroupedRows,
    aggregate,
)
from tabular.jit import Array


@aggregate("list", order_sensitive=True)
class Collect(AnyType):
    """A list of the values in their order, nulls included."""

    takes_nulls = True

    def result_type(self, x: DataType) -> DataType:
        return types.List(x)

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        starts, order = rows.arrange()
        return ListColumn(types.List(x.type), starts, take(x, order))


@aggregate("mode", order_sensitive=True)
class Mode(AnyType):
    """The most frequent value; of several, the one that comes first."""

    def result_type(self, x: DataType) -> DataType:
        return x

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        values, first_rows, by_value = rows.distinct(x)
        order = values.sort(FixedColumn(dtypes.int64, by_value.sizes()), descending=True)
        return take_from_groups(x, gather(first_rows, order), values.sizes(), 0)


def take_from_groups(column: Column, order: Array, sizes: Array, places: Array | int) -> Column:
    """Each group's value at its place, given the rows group by group; null for an empty group."""
    rows, present = np.full(len(sizes), -1), sizes > 0
    rows[present] = order[(np.cumsum(sizes) - sizes + places)[present]]
    return take(column, rows, nullable=True)
