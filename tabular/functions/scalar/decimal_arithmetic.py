"""Exact arithmetic on decimals of up to 38 digits. An integer argument counts as a decimal."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn
from tabular.column.broadcast import first_failure, joint_validity, row_count, row_step
from tabular.column.layouts import valid_in_all
from tabular.column.types import Decimal
from tabular.devices.cpu import CPU, empty
from tabular.dtypes import DataType
from tabular.errors import ComputeError, SchemaError
from tabular.functions.scalar.arguments import returning
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.cast.failures import shown
from tabular.functions.scalar.compare import check_test, compare, passing
from tabular.functions.scalar.definition import function
from tabular.functions.scalar.int128 import (
    MOST_DIGITS,
    Rounding,
    divide,
    has_digits,
    load_decimal,
    magnitude,
    multiply as checked_product,
    scale_down,
    scale_up,
    store_decimal,
    with_sign,
)
from tabular.functions.supertype import as_decimal, common_type
from tabular.jit import Array, Kernel, Scalar, i8, i128, kernel, u128
from tabular.jit.language import grid, select


class _Operand(NamedTuple):
    words: Array
    step: int
    missing_scale: int


# Result types


def _decimal(kind: DataType) -> Decimal:
    decimal = as_decimal(kind)
    if decimal is None:
        raise SchemaError(f"decimal arithmetic does not apply to {kind}")
    return decimal


def _narrow(kind: DataType) -> Decimal:
    decimal = _decimal(kind)
    if decimal.precision > MOST_DIGITS:
        raise SchemaError(
            f"arithmetic is exact to {MOST_DIGITS} digits, and does not apply to {kind};"
            " cast it to a narrower decimal or to float64"
        )
    return decimal


def _aligned_type(left: DataType, right: DataType, carry: int = 0, **options: bool) -> Decimal:
    a, b = _narrow(left), _narrow(right)
    scale = max(a.scale, b.scale)
    whole_digits = max(a.precision - a.scale, b.precision - b.scale)
    return Decimal(min(whole_digits + scale + carry, MOST_DIGITS), scale)


_sum_type = partial(_aligned_type, carry=1)


def _product_type(left: DataType, right: DataType) -> Decimal:
    a, b = _narrow(left), _narrow(right)
    if a.scale + b.scale > MOST_DIGITS:
        raise SchemaError(
            f"the product of {left} and {right} needs {a.scale + b.scale} digits after the point,"
            f" but {MOST_DIGITS} is the most; round one of them, or cast it to float64"
        )
    return Decimal(min(a.precision + b.precision, MOST_DIGITS), a.scale + b.scale)


def _rounded_type(kind: DataType, digits: int = 0, half_away: bool = False) -> Decimal:
    decimal = _narrow(kind)
    carry = digits < 0 and decimal.scale == 0
    precision = min(decimal.precision + carry, MOST_DIGITS)
    return Decimal(precision, min(max(digits, 0), decimal.scale))


def _comparison_type(left: DataType, right: DataType, test: str) -> DataType:
    _decimal(left)
    _decimal(right)
    check_test(test)
    return dtypes.bool_


# Functions of two arguments


_arithmetic = partial(function, propagates_nulls=True, can_fail=True)


@_arithmetic("decimal.add", _sum_type)
def add(left: Column, right: Column) -> Column:
    return _combined(left, "+", right, _add, _sum_type(left.type, right.type))


@_arithmetic("decimal.subtract", _sum_type)
def subtract(left: Column, right: Column) -> Column:
    return _combined(left, "-", right, _subtract, _sum_type(left.type, right.type))


@_arithmetic("decimal.multiply", _product_type)
def multiply(left: Column, right: Column) -> Column:
    return _combined(left, "*", right, checked_product, _product_type(left.type, right.type))


@_arithmetic("decimal.remainder", _aligned_type)
def remainder(left: Column, right: Column, floored: bool = False) -> Column:
    """What is left over, with the dividend's sign, or if `floored` the divisor's. Null for 0."""
    divisor = _operand(right).words
    right = right.with_validity(valid_in_all((divisor[:, 0] | divisor[:, 1]) != 0, right.valid))
    operation = _floored_remainder if floored else _remainder
    return _combined(left, "%", right, operation, _aligned_type(left.type, right.type))


@function("decimal.compare", _comparison_type, propagates_nulls=True, is_cheap=True)
def compare_decimals(left: Column, right: Column, test: str) -> Column:
    a, b = _decimal(left.type), _decimal(right.type)
    if max(a.precision, b.precision) > MOST_DIGITS:
        kind = common_type(a, b)
        return compare(cast(left, kind), cast(right, kind), test)
    scale = max(a.scale, b.scale)
    order = empty(row_count(left, right), np.int8)
    CPU.launch(_order, len(order), _operand(left, scale), _operand(right, scale), order, cost=2)
    return FixedColumn(dtypes.bool_, passing(order, test), joint_validity(left, right))


def _operand(column: Column, scale: int = 0) -> _Operand:
    """The column for a kernel, which is to bring it up to at least `scale`."""
    kind = _narrow(column.type)
    decimals = cast(column, kind)
    assert isinstance(decimals, FixedColumn)
    return _Operand(decimals.values.numpy(), row_step(column), max(scale - kind.scale, 0))


def _combined(
    left: Column, symbol: str, right: Column, operation: Kernel[..., Any], kind: Decimal
) -> Column:
    length, valid = row_count(left, right), joint_validity(left, right)
    words, fits = empty((length, 2), np.uint64), empty(length, np.bool_)
    operands = (_operand(side, 0 if symbol == "*" else kind.scale) for side in (left, right))
    CPU.launch(_combine, length, operation, *operands, words, fits, cost=2)
    if (row := first_failure(fits, valid)) is not None:
        a, b = (shown(side, row * row_step(side)) for side in (left, right))
        raise ComputeError(f"{a} {symbol} {b} overflows {kind}; cast to float64 to approximate it")
    return FixedColumn(kind, words, valid)


@kernel
def _aligned(operand: _Operand, row: int) -> tuple[Scalar, Scalar]:
    value = load_decimal(operand.words, row * operand.step)
    if operand.missing_scale == 0:
        return value, True
    return scale_up(value, operand.missing_scale)


@kernel
def _combine(
    start: int, stop: int, operation: Any, left: _Operand, right: _Operand, out: Array, fits: Array
) -> None:
    for i in grid(start, stop):
        (a, a_fits), (b, b_fits) = _aligned(left, i), _aligned(right, i)
        value, value_fits = operation(a, b)
        store_decimal(out, i, value)
        fits[i] = a_fits & b_fits & value_fits


@kernel
def _add(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    # A sum that wraps round lands beyond 38 digits on the other side.
    return a + b, has_digits(a + b, MOST_DIGITS)


@kernel
def _subtract(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    return _add(a, -b)


@kernel
def _remainder(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    _, rest = divide(magnitude(a), max(magnitude(b), u128(1)))
    return with_sign(rest, a < 0), True


@kernel
def _floored_remainder(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    rest, _ = _remainder(a, b)
    return select((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest), True


@kernel
def _order(start: int, stop: int, left: _Operand, right: _Operand, order: Array) -> None:
    for i in grid(start, stop):
        # Only one side is scaled, and if it overflows it is still beyond the other.
        a, b = _aligned(left, i)[0], _aligned(right, i)[0]
        order[i] = i8(a > b) - i8(a < b)


# Functions of one argument


@_arithmetic("decimal.negative", _narrow)
def negative(column: Column) -> Column:
    return _sign_changed(column, only_negatives=False)


@_arithmetic("decimal.abs", _narrow)
def absolute(column: Column) -> Column:
    return _sign_changed(column, only_negatives=True)


@_arithmetic("decimal.sign", returning(dtypes.int8, _narrow))
def sign(column: Column) -> Column:
    signs, zero = empty(len(column), np.int8), _Operand(np.zeros(2, np.uint64), 0, 0)
    CPU.launch(_order, len(column), _operand(column), zero, signs)
    return FixedColumn(dtypes.int8, signs, column.validity)


@_arithmetic("decimal.floor", _rounded_type)
def floor(column: Column) -> Column:
    return _rounded(column, 0, Rounding.DOWN)


@_arithmetic("decimal.ceil", _rounded_type)
def ceil(column: Column) -> Column:
    return _rounded(column, 0, Rounding.UP)


@_arithmetic("decimal.trunc", _rounded_type)
def trunc(column: Column, digits: int = 0) -> Column:
    return _rounded(column, digits, Rounding.TOWARD_ZERO)


@_arithmetic("decimal.round", _rounded_type)
def round_to(column: Column, digits: int = 0, half_away: bool = False) -> Column:
    """Rounded to `digits` after the point, or to tens, hundreds and so on if that is negative."""
    return _rounded(column, digits, Rounding.HALF_AWAY if half_away else Rounding.HALF_EVEN)


def _sign_changed(column: Column, only_negatives: bool) -> Column:
    words = empty((len(column), 2), np.uint64)
    CPU.launch(_negate, len(column), _operand(column).words, only_negatives, words)
    return FixedColumn(_narrow(column.type), words, column.validity)


def _rounded(column: Column, digits: int, rounding: Rounding) -> Column:
    kind, dropped = _rounded_type(column.type, digits), _narrow(column.type).scale - digits
    if dropped <= 0:
        return cast(column, kind)
    if dropped > MOST_DIGITS:
        return FixedColumn(kind, np.zeros((len(column), 2), np.uint64), column.validity)
    words, fits = empty((len(column), 2), np.uint64), empty(len(column), np.bool_)
    steps = dropped, int(rounding), max(-digits, 0)
    CPU.launch(_round, len(column), _operand(column).words, *steps, words, fits, cost=4)
    if (row := first_failure(fits, column.valid)) is not None:
        raise ComputeError(f"rounding {shown(column, row)} to {digits} digits overflows {kind}")
    return FixedColumn(kind, words, column.validity)


@kernel
def _negate(start: int, stop: int, words: Array, only_negatives: bool, out: Array) -> None:
    for i in grid(start, stop):
        value = load_decimal(words, i)
        store_decimal(out, i, select(only_negatives, i128(magnitude(value)), -value))


@kernel
def _round(
    start: int,
    stop: int,
    words: Array,
    dropped: int,
    rounding: int,
    zeros: int,
    out: Array,
    fits: Array,
) -> None:
    for i in grid(start, stop):
        value, fits[i] = scale_up(scale_down(load_decimal(words, i), dropped, rounding), zeros)
        store_decimal(out, i, value)
