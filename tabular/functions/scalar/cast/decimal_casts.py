"""Casts to and from decimals. Those wider than 38 digits go by way of text."""

from __future__ import annotations

from math import inf

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.column.types import Decimal
from tabular.devices.cpu import CPU, empty
from tabular.dtypes import DataType, DType
from tabular.functions.scalar.cast import convert
from tabular.functions.scalar.cast.failures import CastMode, settled
from tabular.functions.scalar.cast.number_casts import converted_array
from tabular.functions.scalar.int128 import (
    EXACT_FLOAT_POWERS,
    MOST_DIGITS,
    Rounding,
    has_digits,
    load_decimal,
    rescale,
    scale_down,
    store_decimal,
    to_float,
    with_sign,
)
from tabular.jit import Array, Scalar, i64, i128, kernel
from tabular.jit.language import grid, rint, type_of
from tabular.ops.definition import real_dtype
from tabular.ops.rounding import round_half_away
from tabular.text.formatting.float_text import powers_of_ten, shortest

# Below this, a float64 times a power of ten is within a quarter of the exact product.
_SAFE_PRODUCT = 2.0**50


def from_exact(column: FixedColumn, kind: Decimal, mode: CastMode) -> Column:
    """From booleans, integers or other decimals."""
    source, values = column.type, column.values.numpy()
    if isinstance(source, Decimal) and source.scale == kind.scale:  # noqa: SIM102
        if source.precision <= kind.precision and _is_wide(source) == _is_wide(kind):
            return FixedColumn(kind, column.values, column.validity)
    if source is dtypes.bool_:
        return from_exact(
            FixedColumn(dtypes.uint8, values.view(np.uint8), column.validity), kind, mode
        )
    if _is_wide(source) or _is_wide(kind):
        return _through_text(column, kind, mode)
    words, fits = empty((len(column), 2), np.uint64), empty(len(column), np.bool_)
    if isinstance(source, Decimal):
        steps = kind.scale - source.scale, mode.nearest, kind.precision
        CPU.launch(_rescale, len(column), values, *steps, words, fits, cost=2)
    else:
        CPU.launch(_from_integers, len(column), values, kind.scale, kind.precision, words, fits)
    return settled(column, FixedColumn(kind, words, column.validity), fits, mode)


def from_float(column: FixedColumn, kind: Decimal, mode: CastMode) -> Column:
    values, _ = converted_array(column.values.numpy(), dtypes.float64)
    if _is_wide(kind):
        return _through_text(FixedColumn(dtypes.float64, values, column.validity), kind, mode)
    words, fits = empty((len(column), 2), np.uint64), empty(len(column), np.bool_)
    steps = powers_of_ten(), kind.scale, mode.nearest, kind.precision
    CPU.launch(_from_floats, len(column), values, *steps, words, fits, cost=4)
    return settled(column, FixedColumn(kind, words, column.validity), fits, mode)


def to_integer(column: FixedColumn, dtype: DType, mode: CastMode) -> Column:
    assert isinstance(column.type, Decimal)
    words = column.values.numpy()
    if dtype.is_bool:
        return FixedColumn(dtype, np.asarray(words.any(axis=1)), column.validity)
    if _is_wide(column.type):
        from tabular.functions.scalar.cast.parse_casts import parse_integers
        from tabular.text.formatting import to_text

        values, fits = parse_integers(to_text(column), dtype, mode.whole())
    else:
        values, fits = empty(len(column), dtype.numpy), empty(len(column), np.bool_)
        steps = column.type.scale, mode.whole()
        CPU.launch(_to_integers, len(column), words, *steps, values, fits, cost=4)
    return settled(column, FixedColumn(dtype, values, column.validity), fits, mode)


def to_inexact(column: FixedColumn, dtype: DType, mode: CastMode) -> Column:
    assert isinstance(column.type, Decimal)
    if _is_wide(column.type):
        return convert(_through_text(column, real_dtype(dtype), mode), dtype, mode)
    floats = empty(len(column), np.float32 if real_dtype(dtype) is dtypes.float32 else np.float64)
    CPU.launch(_to_floats, len(column), column.values.numpy(), column.type.scale, floats, cost=2)
    values, fits = converted_array(floats, dtype)
    return settled(column, FixedColumn(dtype, values, column.validity), fits, mode)


def _is_wide(kind: DataType) -> bool:
    return isinstance(kind, Decimal) and kind.precision > MOST_DIGITS


def _through_text(column: Column, kind: DataType, mode: CastMode) -> Column:
    result = convert(convert(column, types.string, mode), kind, mode._replace(strict=False))
    return result if result.valid is None else settled(column, result, result.valid, mode)


@kernel
def _from_integers(
    start: int, stop: int, values: Array, scale: int, precision: int, out: Array, fits: Array
) -> None:
    for i in grid(start, stop):
        value, fits[i] = rescale(i128(values[i]), max(scale, 0), Rounding.TOWARD_ZERO, precision)
        store_decimal(out, i, value)


@kernel
def _rescale(
    start: int,
    stop: int,
    words: Array,
    shift: int,
    rounding: int,
    precision: int,
    out: Array,
    fits: Array,
) -> None:
    for i in grid(start, stop):
        value, fits[i] = rescale(load_decimal(words, i), shift, rounding, precision)
        store_decimal(out, i, value)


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


@kernel
def _to_integers(
    start: int, stop: int, words: Array, scale: int, rounding: int, out: Array, fits: Array
) -> None:
    for i in grid(start, stop):
        whole = scale_down(load_decimal(words, i), scale, rounding)
        out[i] = type_of(out)(whole)
        fits[i] = i128(out[i]) == whole


@kernel
def _to_floats(start: int, stop: int, words: Array, scale: int, out: Array) -> None:
    for i in grid(start, stop):
        out[i] = to_float(load_decimal(words, i), scale, type_of(out))
