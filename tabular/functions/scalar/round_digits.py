"""Rounding to decimal places where the fused loop cannot: in cells, and past 22 places."""

from __future__ import annotations

import decimal
from functools import cache
from math import prod

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.devices.cpu import CPU, empty
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.decimal_arithmetic import round_to
from tabular.jit import Array
from tabular.ops.graph import Input
from tabular.ops.program import Program
from tabular.ops.rounding import MOST_EXACT_PLACES, round_to_places

# Past this many places every float rounds to itself, or the other way to zero.
_MOST_PLACES = 400


def round_integers(cells: Column, digits: int, half_away: bool, **options: bool) -> Column:
    """Each element of integer cells, rounded exactly as a decimal."""
    assert isinstance(cells, FixedColumn)
    values, dtype = cells.values.numpy(), cells.values.dtype
    valid = None if cells.valid is None else np.repeat(cells.valid, prod(values.shape[1:]))
    exact = cast(FixedColumn(dtype, values.reshape(-1), valid), types.Decimal(20, 0))
    rounded = cast(round_to(exact, digits=digits, half_away=half_away), dtype)
    assert isinstance(rounded, FixedColumn)
    return FixedColumn(cells.type, rounded.values.numpy().reshape(values.shape), cells.validity)


def round_floats(column: Column, digits: int, half_away: bool) -> Column:
    """Each float rounded by its exact value. One whose result would overflow stays as it is."""
    assert isinstance(column, FixedColumn)
    values = np.ascontiguousarray(column.values.numpy())
    is_complex = column.values.dtype.is_complex
    parts = values.reshape(-1).view(values.real.dtype) if is_complex else values.reshape(-1)
    with np.errstate(over="ignore", invalid="ignore"):
        wide = parts.astype(np.float64)
        if abs(digits) <= MOST_EXACT_PLACES:
            rounded, scale = empty(len(wide), np.float64), np.array([10.0 ** abs(digits)])
            CPU.run(_program(digits > 0, half_away), len(wide), [wide, scale], [rounded])
        else:
            rounded = _round_as_decimals(wide, digits, half_away)
        narrow = rounded.astype(parts.dtype)
        result = np.where(np.isfinite(narrow), narrow, parts)
    return FixedColumn(
        column.type, result.view(values.dtype).reshape(values.shape), column.validity
    )


@cache
def _program(is_fraction: bool, half_away: bool) -> Program:
    x, scale = Input(dtypes.float64, 0), Input(dtypes.float64, 1, True)
    return Program([round_to_places(is_fraction, half_away)(x, scale)])


def _round_as_decimals(values: Array, digits: int, half_away: bool) -> Array:
    digits = max(min(digits, _MOST_PLACES), -_MOST_PLACES)
    ties = decimal.ROUND_HALF_UP if half_away else decimal.ROUND_HALF_EVEN
    context = decimal.Context(prec=20, rounding=ties)
    unit = decimal.Decimal((0, (1,), -digits))
    # Only a float with at most 17 digits above the unit can change.
    rows = np.flatnonzero(np.abs(values) < float(f"1e{17 - digits}"))
    rounded = values.copy()
    rounded[rows] = [
        float(context.quantize(decimal.Decimal.from_float(x), unit)) for x in values[rows].tolist()
    ]
    return rounded
