"""The window functions that take another row's value: lag, lead and the n-th of a frame."""

from __future__ import annotations

import numpy as np

from tabular.column import Column
from tabular.column.concat import concat
from tabular.column.take import repeat, take
from tabular.dtypes import DataType
from tabular.functions.scalar.arguments import spread
from tabular.functions.window.definition import SortedRows, WindowFunction, window_function
from tabular.jit import Array


@window_function("shift")
class Shift(WindowFunction):
    """`x` from `by` rows earlier, or later if negative; else `fill`, which has the same type."""

    def __init__(self, by: int) -> None:
        self.by = by

    def result_type(self, x: DataType, fill: DataType) -> DataType:
        return x

    def evaluate(self, rows: SortedRows, x: Column, fill: Column) -> Column:
        x, by = spread(x, rows.length), min(max(self.by, -rows.length), rows.length)
        if rows.partition_count == len(fill) == 1:
            kept, gap = x.slice(max(-by, 0), len(x) - max(by, 0)), repeat(fill, abs(by))
            return concat([gap, kept] if by > 0 else [kept, gap])
        sources, (start, end) = rows.places - by, rows.bounds
        inside = (start <= sources) & (sources < end)
        if fill.null_count == len(fill):
            return take(x, np.where(inside, sources, -1), nullable=True)
        fills = len(x) + (rows.places if len(fill) > 1 else 0)
        return take(concat([x, fill]), np.where(inside, sources, fills))


@window_function("nth_value", sql=["nth_value"])
class NthValue(WindowFunction):
    """`x` in the `n`-th row of the frame, from 1."""

    uses_frame = True

    def __init__(self, n: int) -> None:
        self.n = self.require_count(n)

    def result_type(self, x: DataType) -> DataType:
        return x

    def evaluate(self, rows: SortedRows, x: Column, frame: tuple[Array, Array]) -> Column:
        sources = frame[0] + min(self.n - 1, rows.length)
        return take(spread(x, rows.length), np.where(sources < frame[1], sources, -1), True)
