"""Counts of rows, of values and of distinct values."""

from __future__ import annotations

from collections.abc import Callable

from tabular import dtypes
from tabular.column import Column, FixedColumn
from tabular.dtypes import DataType
from tabular.functions.aggregate.definition import (
    Accumulator,
    AnyType,
    GroupedRows,
    aggregate,
    is_simple_key,
)
from tabular.jit import Array, kernel


@aggregate("len", order_sensitive=False)
class Len(AnyType):
    """The number of rows."""

    of_no_rows = 0

    def result_type(self) -> DataType:
        return dtypes.int64

    def accumulator(self, *kinds: DataType) -> Accumulator:
        return Accumulator(0, None, None, _finish_count)

    def device_form(self, *kinds: DataType) -> Callable[..., Column]:
        return lambda rows, *columns: rows.count()


@aggregate("count", order_sensitive=False)
class Count(Len):
    """The number of values that are not null."""

    def result_type(self, x: DataType) -> DataType:  # type: ignore[override]
        return dtypes.int64

    def combiner(self, x: DataType) -> str:
        return "sum"


@aggregate("n_unique", order_sensitive=False, sql=["approx_count_distinct"])
class CountDistinct(AnyType):
    """The number of distinct values, exactly."""

    duplicate_sensitive = False
    of_no_rows = 0

    def result_type(self, x: DataType) -> DataType:
        return dtypes.int64

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        return FixedColumn(dtypes.int64, rows.distinct(x)[0].sizes())

    def device_form(self, x: DataType) -> Callable[..., Column] | None:
        return (lambda rows, column: rows.count_distinct(column)) if is_simple_key(x) else None


@kernel
def _finish_count(rows: Array, at: int, count: int, out: Array, i: int, option: int) -> bool:
    out[i] = count
    return True
