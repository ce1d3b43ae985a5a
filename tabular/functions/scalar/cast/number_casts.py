"""Casts between tensor dtypes."""

from __future__ import annotations

import numpy as np

from tabular.column import Column, FixedColumn
from tabular.dtypes import DType, float64, from_numpy_dtype
from tabular.functions.scalar.cast.failures import OUT_OF_RANGE, CastMode, settled
from tabular.functions.scalar.fused import Fused, Operand, run_fused
from tabular.jit import Array
from tabular.ops import graph
from tabular.ops.casts import fits
from tabular.ops.rounding import round_half_even


def lower_number(x: Operand, dtype: DType, mode: CastMode) -> Fused:
    node, source = x.node, x.node.dtype
    if mode.rounding and dtype.is_integer and (source.is_float or source.is_complex):
        node = round_half_even(node)
    if source.is_integer and dtype.is_small_float:
        node = graph.cast(node, float64)
    return Fused(graph.cast(node, dtype), fits(node, dtype))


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
    column, mode = FixedColumn(source, values.reshape(-1)), CastMode(False, rounding)
    result, in_range = run_fused(lower_number, dtype, [column], dtype=dtype, mode=mode)
    converted = result.values.numpy().reshape(values.shape)
    return converted, always if in_range is None else in_range.reshape(values.shape)
