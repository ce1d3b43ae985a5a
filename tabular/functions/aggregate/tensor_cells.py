"""The sum, mean, least or greatest of a tensor column's cells by group, element by element."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from tabular.column import Column, FixedColumn, types
from tabular.column.ordinals import exact_ordinal
from tabular.devices.cpu import CPU, zeros
from tabular.dtypes import DataType, float64, from_numpy_dtype
from tabular.functions.aggregate.definition import Aggregate, GroupedRows, aggregate
from tabular.jit import Array, Kernel, Scalar, kernel
from tabular.jit.language import grid, select, type_of
from tabular.ops.writer import kernel_dtype


@aggregate("tensor.skip_nan", order_sensitive=False)
class SkipNan(Aggregate):
    """The sum, mean, min or max of cells of floats, of each element's values that are not NaN."""

    def __init__(self, statistic: str = "mean") -> None:
        self.statistic = statistic

    def result_type(self, x: DataType) -> DataType | None:
        if not (isinstance(x, types.TensorType) and x.dtype.is_float):
            return None
        return x if self.statistic in ("min", "max") else types.TensorType(float64, x.shape)

    def reduce_rows(self, rows: GroupedRows, x: FixedColumn) -> Column:
        combine = {"min": lesser, "max": greater}.get(self.statistic, add)
        return reduce_cells(rows, x, self.bind(x.type), combine, self.statistic == "mean", True)


def reduce_cells(
    grouped: GroupedRows,
    column: FixedColumn,
    kind: DataType,
    combine: Kernel[..., Any],
    mean: bool = False,
    skip_nan: bool = False,
) -> Column:
    assert isinstance(kind, types.TensorType)
    dtype, values = kind.dtype, column.values.numpy()
    if column.values.dtype.is_small_float:
        values = values.astype(np.float32)
    starts, rows = grouped.arrange()
    sizes = np.diff(starts)
    result = zeros((len(sizes), *kind.shape), np.float32 if dtype.is_small_float else dtype.numpy)
    width = prod(kind.shape) * (2 if dtype.is_complex else 1)
    source, target = (x.view(kernel_dtype(from_numpy_dtype(x.dtype))) for x in (values, result))
    wraps = zeros(result.shape, np.int64) if combine is add and dtype.is_integer else None
    cost = max(width * len(rows) // max(len(sizes), 1), 1)
    counts = np.maximum(sizes, 1).reshape(-1, *[1] * len(kind.shape))
    given = source, width, starts, rows, combine, target
    if skip_nan:
        counts = zeros(result.shape, np.int64)
        CPU.launch(_reduce_present, len(sizes), *given, counts, cost=cost)
        if mean or combine is not add:
            result[counts == 0] = np.nan
    else:
        CPU.launch(_reduce, len(sizes), *given, wraps, cost=cost)
    if wraps is not None and wraps.any():
        raise OverflowError("the sum does not fit in 64 bits; cast to float64 first")
    if mean:
        result /= counts
    return FixedColumn(
        kind, result.astype(dtype.numpy, copy=False), None if sizes.all() else sizes > 0
    )


@kernel
def add(total: Scalar, x: Scalar) -> Scalar:
    return total + x


@kernel
def lesser(best: Scalar, x: Scalar) -> Scalar:
    return select(exact_ordinal(x) < exact_ordinal(best), x, best)


@kernel
def greater(best: Scalar, x: Scalar) -> Scalar:
    return select(exact_ordinal(x) > exact_ordinal(best), x, best)


@kernel
def _reduce(
    start: int,
    stop: int,
    values: Array,
    width: int,
    starts: Array,
    rows: Array,
    combine: Kernel[..., Any],
    out: Array,
    wraps: Array | None,
) -> None:
    for group in range(start, stop):
        for place in range(starts[group], starts[group + 1]):
            for k in grid(width):
                at, x = group * width + k, type_of(out)(values[rows[place] * width + k])
                new = x if place == starts[group] else combine(out[at], x)
                if wraps is not None:
                    wraps[at] += int((x > 0) & (new < out[at])) - int((x < 0) & (new > out[at]))
                out[at] = new


@kernel
def _reduce_present(
    start: int,
    stop: int,
    values: Array,
    width: int,
    starts: Array,
    rows: Array,
    combine: Kernel[..., Any],
    out: Array,
    counts: Array,
) -> None:
    for group in range(start, stop):
        for place in range(starts[group], starts[group + 1]):
            first = rows[place] * width
            for k in grid(width):
                at, x = group * width + k, type_of(out)(values[first + k])
                new = select(counts[at] == 0, x, combine(out[at], x))
                out[at] = select(x == x, new, out[at])
                counts[at] += int(x == x)
