"""The sum, mean, least or greatest of a tensor column's cells by group, element by element."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from tabular.column import Column, FixedColumn, types
from tabular.column.ordinals import exact_ordinal
from tabular.devices.cpu import CPU, zeros
from tabular.dtypes import from_numpy_dtype
from tabular.engine.keys.group_ids import Groups, arrange
from tabular.engine.pipeline.op_lowering import kernel_view
from tabular.errors import ComputeError
from tabular.jit import Array, Kernel, Scalar, kernel
from tabular.jit.language import grid, select, type_of
from tabular.plan.explain import show
from tabular.plan.terms import Reduce


def reduce_cells(
    groups: Groups, reduce: Reduce, column: FixedColumn, wanted: Array | None
) -> Column:
    assert isinstance(reduce.type, types.TensorType)
    dtype, values = reduce.type.dtype, column.values.numpy()
    if column.values.dtype.is_small_float:
        values = values.astype(np.float32)
    starts, rows = arrange(groups, wanted)
    sizes = np.diff(starts)
    result = zeros(
        (groups.size, *reduce.type.shape), np.float32 if dtype.is_small_float else dtype.numpy
    )
    width = prod(reduce.type.shape) * (2 if dtype.is_complex else 1)
    source, target = (kernel_view(x, from_numpy_dtype(x.dtype)) for x in (values, result))
    combine = {"min": _lesser, "max": _greater}.get(reduce.function, _sum)
    wraps = zeros(result.shape, np.int64) if combine is _sum and dtype.is_integer else None
    cost = max(width * len(rows) // max(groups.size, 1), 1)
    CPU.launch(_reduce, groups.size, source, width, starts, rows, combine, target, wraps, cost=cost)
    if wraps is not None and wraps.any():
        raise ComputeError(
            f"in {show(reduce)}: the sum does not fit in 64 bits; cast to float64 first"
        )
    if reduce.function == "mean":
        result /= np.maximum(sizes, 1).reshape(-1, *[1] * len(reduce.type.shape))
    return FixedColumn(
        reduce.type, result.astype(dtype.numpy, copy=False), None if sizes.all() else sizes > 0
    )


@kernel
def _sum(total: Scalar, x: Scalar) -> Scalar:
    return total + x


@kernel
def _lesser(best: Scalar, x: Scalar) -> Scalar:
    return select(exact_ordinal(x) < exact_ordinal(best), x, best)


@kernel
def _greater(best: Scalar, x: Scalar) -> Scalar:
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
