"""Arithmetic on dates, times, timestamps and durations. A result out of range raises.

Two units meet in the finer one. An integer beside a date counts days, and a time of day wraps
round at midnight.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.column.nested_parts import masked
from tabular.column.types import Duration, Timestamp
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_integer, null_if_any, values_of
from tabular.functions.scalar.bounded import Bounded, compare, constant
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.fused import Fused, Operand, storage_dtype
from tabular.functions.scalar.temporal.ticks import (
    DAY,
    checked,
    fused_ticks,
    is_moment,
    tick_of,
    ticks_of,
    zone_of,
)
from tabular.functions.supertype import finest_unit
from tabular.jit import Array

_LOWEST = -(2**63)


def _is_real(kind: DataType) -> bool:
    is_float = isinstance(kind, DType) and kind.is_float
    return is_float or is_integer(kind) or isinstance(kind, types.Decimal)


def _shifted_type(left: DataType, right: DataType) -> DataType | None:
    """The type of `left` moved by `right`, in either direction."""
    if left is types.date and is_integer(right):
        return left
    if not isinstance(right, Duration) or not types.is_temporal(left):
        return None
    if isinstance(left, Timestamp):
        return Timestamp(finest_unit(left, right), left.tz)
    return Duration(finest_unit(left, right)) if isinstance(left, Duration) else left


def _sum_type(left: DataType, right: DataType) -> DataType:
    if {left, right} == {types.date, types.time}:
        return Timestamp()
    if kind := _shifted_type(left, right) or _shifted_type(right, left):
        return kind
    raise SchemaError(f"cannot add {left} and {right}")


def _difference_type(left: DataType, right: DataType) -> DataType:
    if is_moment(left) and is_moment(right):
        if (zone_of(left) is None) != (zone_of(right) is None):
            raise SchemaError(f"cannot subtract {right} from {left}: only one has a time zone")
        return Duration(finest_unit(left, right))
    if left is right is types.time:
        return Duration("ns")
    if kind := _shifted_type(left, right):
        return kind
    raise SchemaError(f"cannot subtract {right} from {left}")


def _product_type(left: DataType, right: DataType) -> DataType:
    for span, factor in ((left, right), (right, left)):
        if isinstance(span, Duration) and _is_real(factor):
            return span
    raise SchemaError(f"cannot multiply {left} by {right}")


def _quotient_type(ratio: DataType, left: DataType, right: DataType) -> DataType:
    if isinstance(left, Duration) and isinstance(right, Duration):
        return ratio
    if isinstance(left, Duration) and _is_real(right):
        return left
    raise SchemaError(f"cannot divide {left} by {right}")


def _own_type(kind: DataType) -> DataType:
    if not isinstance(kind, Duration):
        raise SchemaError(f"a {kind} has no sign; only a duration has")
    return kind


def _lower_sum(left: Operand, right: Operand, sign: int = 1) -> Fused:
    kind = (_sum_type if sign > 0 else _difference_type)(left.type, right.type)
    total = _in_ticks(kind, left).plus(_in_ticks(kind, right), sign)
    return (total.modulo(DAY) if kind is types.time else total).result(storage_dtype(kind))


def _in_ticks(kind: DataType, x: Operand) -> Bounded:
    ticks, old, new = Bounded.of(x), tick_of(x.type), tick_of(kind)
    if kind is types.time:
        return ticks.modulo(DAY // old).times(old)
    if old >= new:
        return ticks.times(old // new)
    return ticks.over(new // old).requiring(compare("==", ticks.modulo(new // old), constant(0)))


@null_if_any("dt.add", _sum_type, lower=_lower_sum)
def add(left: Column, right: Column) -> Column:
    return _combined(_sum_type(left.type, right.type), left, right, 1)


@null_if_any("dt.subtract", _difference_type, lower=partial(_lower_sum, sign=-1))
def subtract(left: Column, right: Column) -> Column:
    return _combined(_difference_type(left.type, right.type), left, right, -1)


def _combined(kind: DataType, left: Column, right: Column, sign: int) -> Column:
    ticks, fits = fused_ticks(_lower_sum, kind, left, right, sign=sign)
    reason = f"the result falls between two values of {kind}; cast to a finer timestamp first"
    for side in () if fits.all() else (left, right):
        rest = _integers(side, left) % max(tick_of(kind) // tick_of(side.type), 1)
        checked(left, dtypes.int64, rest, np.broadcast_to(rest == 0, len(left)), reason=reason)
    return checked(left, kind, ticks, fits)


def _integers(column: Column, source: Column) -> Array:
    ticks = ticks_of(column)
    if column.type is dtypes.uint64:
        fits = np.broadcast_to(ticks >= 0, len(source))
        checked(source, dtypes.int64, ticks, fits, reason="the result is out of range")
    return ticks


def _lower_product(left: Operand, right: Operand) -> Fused | None:
    if not (is_integer(left.type) or is_integer(right.type)):
        return None
    return Bounded.of(left).times(Bounded.of(right)).result(dtypes.int64)


@null_if_any("dt.multiply", _product_type, can_fail=True, lower=_lower_product)
def multiply(left: Column, right: Column) -> Column:
    span, factor = (left, right) if isinstance(left.type, Duration) else (right, left)
    if not is_integer(factor.type):
        with np.errstate(all="ignore"):
            return _from_floats(left, span.type, np.rint(ticks_of(span) * _floats(factor)))
    ticks, fits = fused_ticks(_lower_product, span.type, left, right)
    if not fits.all():
        _integers(factor, left)
    return checked(left, span.type, ticks, fits)


def _divided(left: Column, right: Column, floor: bool) -> Column:
    """A duration over a number is one, to the nearest tick unless `floor`; over zero, null."""
    kind = _quotient_type(dtypes.int64 if floor else dtypes.float64, left.type, right.type)
    if isinstance(right.type, Duration):
        if not floor:
            with np.errstate(all="ignore"):
                ratio = ticks_of(left) / ticks_of(right) * tick_of(left.type) / tick_of(right.type)
            return FixedColumn(kind, ratio)
        unit = Duration(finest_unit(left.type, right.type))
        left, right = cast(left, unit), cast(right, unit)
    is_exact = is_integer(right.type) or isinstance(right.type, Duration)
    divisor = _integers(right, left) if is_exact else _floats(right)
    defined = np.broadcast_to(divisor != 0, len(left)).copy()
    left, ticks, divisor = masked(left, defined), ticks_of(left), np.where(defined, divisor, 1)
    with np.errstate(all="ignore"):
        if not is_exact:
            rounded = np.floor(ticks / divisor) if floor else np.rint(ticks / divisor)
            return masked(_from_floats(left, kind, rounded), defined)
        whole, rest = np.divmod(ticks, divisor)
    if not floor:  # a half goes to the even tick
        below, above = np.abs(rest), np.abs(divisor - rest)
        whole += (rest != 0) & ((below > above) | ((below == above) & (whole % 2 == 1)))
    return masked(checked(left, kind, whole, (ticks != _LOWEST) | (divisor != -1)), defined)


null_if_any("dt.divide", partial(_quotient_type, dtypes.float64), can_fail=True)(
    partial(_divided, floor=False)
)
null_if_any("dt.floor_divide", partial(_quotient_type, dtypes.int64), can_fail=True)(
    partial(_divided, floor=True)
)


@null_if_any("dt.negative", _own_type, can_fail=True)
def negative(span: Column) -> Column:
    return checked(span, span.type, -ticks_of(span), ticks_of(span) != _LOWEST)


@null_if_any("dt.abs", _own_type, can_fail=True)
def absolute(span: Column) -> Column:
    return checked(span, span.type, np.abs(ticks_of(span)), ticks_of(span) != _LOWEST)


def _floats(column: Column) -> Array:
    return values_of(cast(column, dtypes.float64))


def _from_floats(source: Column, kind: DataType, ticks: Array) -> Column:
    fits = np.abs(ticks) < 2.0**63
    return checked(source, kind, np.where(fits, ticks, 0).astype(np.int64), fits)
