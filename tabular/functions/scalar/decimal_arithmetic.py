"""Exact arithmetic on decimals of up to 38 digits. An integer argument counts as a decimal."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from tabular import dtypes
from tabular.column import Column, types
from tabular.column.broadcast import first_failure, row_count, row_step
from tabular.column.layouts import nulls
from tabular.column.types import Decimal
from tabular.dtypes import DataType
from tabular.errors import ComputeError, SchemaError
from tabular.functions.scalar import bounded
from tabular.functions.scalar.arguments import returning
from tabular.functions.scalar.bounded import Bounded, constant
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.cast.failures import shown
from tabular.functions.scalar.compare import check_test, compare
from tabular.functions.scalar.definition import function
from tabular.functions.scalar.fused import Fused, Lower, Operand, all_hold, run_fused
from tabular.functions.scalar.int128 import (
    MOST_DIGITS,
    Rounding,
    divide,
    magnitude,
    scale_up,
    with_sign,
)
from tabular.functions.supertype import as_decimal, common_type
from tabular.jit import Scalar, i128, kernel, u128
from tabular.jit.language import select
from tabular.ops import arithmetic
from tabular.ops.graph import INT128, Literal, cast as convert, invoke, invoke_for_pair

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


# Declaring


def _arithmetic(
    name: str, result_type: Callable[..., DataType], overflow: str = ""
) -> Callable[[Lower], Callable[..., Column]]:
    """Declare a function by its fused form. `overflow` words the error, given the arguments."""

    def declare(lower: Lower) -> Callable[..., Column]:
        @function(name, result_type, propagates_nulls=True, lower=lower)
        @wraps(lower)
        def apply(*columns: Column, **options: Any) -> Column:
            kind = result_type(*(column.type for column in columns), **options)
            if any(column.type is types.null for column in columns):
                return nulls(kind, row_count(*columns))
            result, fits = run_fused(lower, kind, columns, **options)
            if fits is not None and (row := first_failure(fits, result.valid)) is not None:
                values = (shown(column, row * row_step(column)) for column in columns)
                raise ComputeError(overflow.format(*values, kind=kind, **options))
            return result

        return apply

    return declare


def _overflow(symbol: str) -> str:
    return f"{{}} {symbol} {{}} overflows {{kind}}; cast to float64 to approximate it"


# Functions of two arguments


@_arithmetic("decimal.add", _sum_type, _overflow("+"))
def add(left: Operand, right: Operand) -> Fused:
    a, b = _aligned(left, right)
    # A sum that wraps round lands beyond 38 digits on the other side.
    return a.plus(b).with_digits(MOST_DIGITS).result()


@_arithmetic("decimal.subtract", _sum_type, _overflow("-"))
def subtract(left: Operand, right: Operand) -> Fused:
    a, b = _aligned(left, right)
    return a.plus(b, -1).with_digits(MOST_DIGITS).result()


@_arithmetic("decimal.multiply", _product_type, _overflow("*"))
def multiply(left: Operand, right: Operand) -> Fused:
    return Bounded.of(left).times(Bounded.of(right)).result()


@_arithmetic("decimal.remainder", _aligned_type, _overflow("%"))
def remainder(left: Operand, right: Operand, floored: bool = False) -> Fused:
    """What is left over, with the dividend's sign, or if `floored` the divisor's. Null for 0."""
    a, b = _aligned(left, right)
    rest = invoke(_floored_remainder if floored else _remainder, INT128, a.node, b.node)
    is_defined = bounded.compare("!=", Bounded.of(right), constant(0))
    return Fused(convert(rest, b.node.dtype), all_hold(a.fits, b.fits), is_defined)


def _aligned(left: Operand, right: Operand) -> list[Bounded]:
    """Both sides at the larger of their scales."""
    scales = [_decimal(side.type).scale for side in (left, right)]
    shifts = zip((left, right), (max(scales) - scale for scale in scales), strict=True)
    return [Bounded.of(x).with_digits(MOST_DIGITS - k).times(10**k) for x, k in shifts]


@kernel
def _remainder(a: Scalar, b: Scalar) -> Scalar:
    _, rest = divide(magnitude(i128(a)), max(magnitude(i128(b)), u128(1)))
    return with_sign(rest, a < 0)


@kernel
def _floored_remainder(a: Scalar, b: Scalar) -> Scalar:
    rest = _remainder(a, b)
    return select((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


# Comparison


def _lower_comparison(left: Operand, right: Operand, test: str) -> Fused:
    shift = _decimal(right.type).scale - _decimal(left.type).scale
    if shift < 0:
        return _lower_comparison(right, left, test.translate({ord("<"): ">", ord(">"): "<"}))
    a, b = Bounded.of(left), Bounded.of(right)
    if isinstance(b.node, Literal):
        # The constant comes down to the other side's scale, rounded so that the test holds alike.
        whole, rest = divmod(int(b.node.value.real), 10**shift)
        if rest and test in ("==", "!="):
            return Fused(Literal(dtypes.bool_, test == "!="))
        b = constant(whole + (rest > 0 and test in ("<", ">=")))
    elif (scaled := a.times(10**shift)).fits is None:
        a = scaled
    else:  # if it overflows it is still beyond the other
        node, _ = invoke_for_pair(scale_up, INT128, convert(a.node, INT128), constant(shift).node)
        a = Bounded(node, 10**MOST_DIGITS)
    return Fused(bounded.compare(test, a, b))


@function(
    "decimal.compare",
    _comparison_type,
    propagates_nulls=True,
    is_cheap=True,
    lower=_lower_comparison,
)
def compare_decimals(left: Column, right: Column, test: str) -> Column:
    a, b = _decimal(left.type), _decimal(right.type)
    if max(a.precision, b.precision) > MOST_DIGITS:
        kind = common_type(a, b)
        return compare(cast(left, kind), cast(right, kind), test)
    return run_fused(_lower_comparison, dtypes.bool_, [cast(left, a), cast(right, b)], test=test)[0]


# Functions of one argument


_ROUNDING_OVERFLOW = "rounding {} to {digits} digits overflows {kind}"


@_arithmetic("decimal.negative", _narrow)
def negative(x: Operand) -> Fused:
    return constant(0).plus(Bounded.of(x), -1).result()


@_arithmetic("decimal.abs", _narrow)
def absolute(x: Operand) -> Fused:
    return Bounded.of(x).absolute().result()


@_arithmetic("decimal.sign", returning(dtypes.int8, _narrow))
def sign(x: Operand) -> Fused:
    node = Bounded.of(x).node
    return Fused(convert(invoke(arithmetic.sign, node.dtype, node), dtypes.int8))


@_arithmetic("decimal.floor", _rounded_type)
def floor(x: Operand) -> Fused:
    return _rounded(x, 0, Rounding.DOWN)


@_arithmetic("decimal.ceil", _rounded_type)
def ceil(x: Operand) -> Fused:
    return _rounded(x, 0, Rounding.UP)


@_arithmetic("decimal.trunc", _rounded_type)
def trunc(x: Operand, digits: int = 0) -> Fused:
    return _rounded(x, digits, Rounding.TOWARD_ZERO)


@_arithmetic("decimal.round", _rounded_type, _ROUNDING_OVERFLOW)
def round_to(x: Operand, digits: int = 0, half_away: bool = False) -> Fused:
    """Rounded to `digits` after the point, or to tens, hundreds and so on if that is negative."""
    return _rounded(x, digits, Rounding.HALF_AWAY if half_away else Rounding.HALF_EVEN)


def _rounded(x: Operand, digits: int, rounding: Rounding) -> Fused:
    dropped, zeros = max(_decimal(x.type).scale - digits, 0), max(-digits, 0)
    if dropped > MOST_DIGITS:
        return constant(0).result()
    whole = Bounded.of(x).over(10**dropped, rounding)
    return whole.with_digits(MOST_DIGITS - zeros).times(10**zeros).result()
