"""Casts between tensor dtypes."""

from __future__ import annotations

from functools import cache

import numpy as np

from tabular.column import Column, FixedColumn
from tabular.devices.cpu import CPU, empty
from tabular.dtypes import DType, float64, from_numpy_dtype
from tabular.functions.scalar.cast.failures import OUT_OF_RANGE, CastMode, settled
from tabular.jit import Array
from tabular.ops import graph
from tabular.ops.casts import fits
from tabular.ops.program import Program
from tabular.ops.rounding import round_half_even
from tabular.ops.writer import kernel_dtype


def between_dtypes(column: FixedColumn, dtype: DType, mode: CastMode) -> Column:
    values, in_range = converted_array(column.values.numpy(), dtype, mode.rounding)
    result = FixedColumn(dtype, values, column.validity)
    loses_part = column.values.dtype.is_complex and not dtype.is_complex
    reason = f"it is not real, or {OUT_OF_RANGE}" if loses_part else OUT_OF_RANGE
    return settled(column, result, in_range, mode, reason)


def converted_array(values: Array, dtype: DType, rounding: bool = False) -> tuple[Array, Array]:
    """An array in another dtype, and which elements fit. If all must, that is a single True."""
    source, always = from_numpy_dtype(values.dtype), np.ones(1, np.bool_)
    if source is dtype:
        return values, always
    program = _program(source, dtype, rounding)
    outputs = [empty(values.shape, each.numpy) for each in program.dtypes]
    CPU.run(program, values.size, [_for_kernel(values)], [_for_kernel(x) for x in outputs])
    return outputs[0], outputs[1] if len(outputs) > 1 else always


def _for_kernel(array: Array) -> Array:
    return array.reshape(-1).view(kernel_dtype(from_numpy_dtype(array.dtype)))


@cache
def _program(source: DType, dtype: DType, rounding: bool) -> Program:
    node: graph.Node = graph.Input(source, 0)
    if rounding and dtype.is_integer and (source.is_float or source.is_complex):
        node = round_half_even(node)
    if source.is_integer and dtype.is_small_float:
        node = graph.cast(node, float64)
    in_range = fits(node, dtype)
    return Program([graph.cast(node, dtype), *([] if in_range is None else [in_range])])
