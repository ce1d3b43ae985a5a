"""Casts to and from decimals. Those wider than 38 digits go by way of text."""

from __future__ import annotations

from math import inf

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.column.types import Decimal
from tabular.devices.cpu import CPU, empty
from tabular.dtypes import DataType, DType
from tabular.functions.scalar.bounded import Bounded, constant
from tabular.functions.scalar.cast import convert
from tabular.functions.scalar.cast.failures import CastMode, settled
from tabular.functions.scalar.cast.number_casts import converted_array, lower_number
from tabular.functions.scalar.fused import Fused, Operand, can_carry
from tabular.functions.scalar.int128 import (
    EXACT_FLOAT_POWERS,
    MOST_DIGITS,
    Rounding,
    has_digits,
    rescale,
    store_decimal,
    to_float,
    with_sign,
)
from tabular.jit import Array, Scalar, i64, i128, kernel
from tabular.jit.language import grid, rint
from tabular.ops import graph
from tabular.ops.definition import real_dtype
from tabular.ops.rounding import round_half_away
from tabular.ops.writer import register_type
from tabular.text.formatting.float_text import powers_of_ten, shortest

# Below this, a float64 times a power of ten is within a quarter of the exact product.
_SAFE_PRODUCT = 2.0**50


def lower_from_exact(x: Operand, kind: Decimal, mode: CastMode) -> Fused:
    """From booleans, integers or other decimals."""
    value, shift = Bounded.of(x), kind.scale - getattr(x.type, "scale", 0)
    if shift < 0:
        return value.over(10**-shift, mode.nearest).with_digits(kind.precision).result()
    return value.with_digits(kind.precision - shift).times(10**shift).result()


def lower_to_integer(x: Operand, dtype: DType, mode: CastMode) -> Fused:
    if dtype.is_bool:
        return Fused(graph.cast(x.node, dtype))
    return Bounded.of(x).over(10**x.type.scale, mode.whole()).result(dtype)


def lower_to_float(x: Operand, dtype: DType, mode: CastMode) -> Fused:
    value, scale = Bounded.of(x), x.type.scale
    nearest = dtype if dtype is dtypes.float32 else dtypes.float64
    if nearest is dtypes.float64 and value.bound <= 2**53 and scale < len(EXACT_FLOAT_POWERS):
        # Both sides are exact, so the division is the only rounding.
        node = graph.cast(graph.cast(value.node, dtypes.int64), nearest) / float(10**scale)
    else:
        operands = graph.cast(value.node, graph.INT128), constant(scale).node
        node = graph.invoke(to_float, nearest, *operands, register_type(nearest))
    return lower_number(Operand(node, nearest), dtype, mode)


def from_exact(column: FixedColumn, kind: Decimal, mode: CastMode) -> Column:
    source = column.type
    if source is dtypes.bool_:
        return convert(convert(column, dtypes.uint8, mode), kind, mode)
    if isinstance(source, Decimal) and source.scale == kind.scale:  # noqa: SIM102
        if MOST_DIGITS < source.precision <= kind.precision:
            return FixedColumn(kind, column.values, column.validity)
    return _through_text(column, kind, mode)


def from_float(column: FixedColumn, kind: Decimal, mode: CastMode) -> Column:
    values, _ = converted_array(column.values.numpy(), dtypes.float64)
    if not can_carry(kind):
        return _through_text(FixedColumn(dtypes.float64, values, column.validity), kind, mode)
    words, fits = empty((len(column), 2), np.uint64), empty(len(column), np.bool_)
    steps = powers_of_ten(), kind.scale, mode.nearest, kind.precision
    CPU.launch(_from_floats, len(column), values, *steps, words, fits, cost=4)
    return settled(column, FixedColumn(kind, words, column.validity), fits, mode)


def to_integer(column: FixedColumn, dtype: DType, mode: CastMode) -> Column:
    from tabular.functions.scalar.cast.parse_casts import parse_integers
    from tabular.text.formatting import to_text

    if dtype.is_bool:
        return FixedColumn(dtype, np.asarray(column.values.numpy().any(axis=1)), column.validity)
    values, fits = parse_integers(to_text(column), dtype, mode.whole())
    return settled(column, FixedColumn(dtype, values, column.validity), fits, mode)


def to_inexact(column: FixedColumn, dtype: DType, mode: CastMode) -> Column:
    convert_real = convert if can_carry(column.type) else _through_text
    return convert(convert_real(column, real_dtype(dtype), mode), dtype, mode)


def _through_text(column: Column, kind: DataType, mode: CastMode) -> Column:
    result = convert(convert(column, types.string, mode), kind, mode._replace(strict=False))
    return result if result.valid is None else settled(column, result, result.valid, mode)


@kernel
def _from_floats(
    start: int,
    stop: int,
    values: Array,
    powers: Array,
    scale: int,
    rounding: int,
    precision: int,
    out: Array,
    fits: Array,
) -> None:
    for i in grid(start, stop):
        value, fits[i] = _float_as_decimal(values[i], powers, scale, rounding, precision)
        store_decimal(out, i, value)


@kernel
def _float_as_decimal(
    x: float, powers: Array, scale: int, rounding: int, precision: int
) -> tuple[Scalar, Scalar]:
    if x == 0 or not abs(x) < inf:
        return i128(0), x == 0
    if scale < len(EXACT_FLOAT_POWERS) and abs(x) * EXACT_FLOAT_POWERS[scale] < _SAFE_PRODUCT:
        product = x * EXACT_FLOAT_POWERS[scale]
        whole = round_half_away(product) if rounding == Rounding.HALF_AWAY else rint(product)
        return i128(i64(whole)), has_digits(i128(i64(whole)), precision)
    # Where more digits are wanted than the float has, 0.1 is to stay 0.1.
    digits, exponent = shortest(abs(x), powers)
    return rescale(with_sign(digits, x < 0), exponent + scale, rounding, precision)
