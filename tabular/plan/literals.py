"""Literals: Python values as terms, and how a weak one takes the type of the other operand."""

from __future__ import annotations

import datetime as dt
import decimal
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, types
from tabular.column.concat import concat
from tabular.column.from_python import from_python
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular.ops.graph import fits_integer
from tabular.plan.terms import Const, Term, has_plain_values

_PLAIN_DATE = re.compile("[0-9]{4}-[0-9]{2}-[0-9]{2}")


def constant(value: Any, kind: DataType | None = None) -> Const:
    """A value as a term. A Python number or string is weak unless its type is given."""
    weak = kind is None and type(value) in (int, float, complex, str, decimal.Decimal)
    # Most literals are adapted to another type, and so never need a column.
    if (plain := _plain_type(value, kind)) is not None:
        return Const(plain, None, weak, value)
    column = from_python([value], kind)
    return Const(column.type, column, weak)


def stack_constants(terms: Sequence[Const]) -> Column:
    """A column with a row for each of some constants of one type."""
    if has_plain_values(kind := terms[0].type):
        return from_python([term.value for term in terms], kind)
    return concat([term.column for term in terms])


def _plain_type(value: Any, kind: DataType | None) -> DataType | None:
    """The type of a value that a column of it would give back just as it is."""
    form = type(value)
    if form is int:
        dtype = kind or dtypes.int64
        fits = isinstance(dtype, DType) and dtype.is_integer and fits_integer(value, dtype)
        return dtype if fits else None
    own: DataType | None = None
    if value is None or form is bool:
        own = kind or types.null if value is None else dtypes.bool_
    elif form is float:
        own = dtypes.float64
    elif form is str and value.isascii():
        own = types.string
    elif form is decimal.Decimal and value.is_finite() and (value or not value.is_signed()):
        _, digits, exponent = value.as_tuple()
        if -types.DECIMAL_DIGITS <= exponent <= 0 and len(digits) <= types.DECIMAL_DIGITS:
            own = types.Decimal(max(len(digits), -exponent), -exponent)
    return own if kind is None or kind == own else None


def adapt_literal(term: Term, other: DataType, exactly: bool = False) -> Term:
    """A weak constant in the type that suits it beside another; any other term as it is.

    `exactly` keeps an integer from being rounded to a float.
    """
    if not isinstance(term, Const):
        return term
    if term.type is types.null:
        return constant(None, other)
    if isinstance(other, types.TensorType) and isinstance(term.type, types.List):
        return _as_cell(term)
    if not term.weak or isinstance(term.type, types.TensorType):
        return term
    if isinstance(other, types.TensorType):
        other = other.dtype
    if term.type is types.string:
        is_parsed = types.is_temporal(other) or other is types.binary
        return _parse_literal(term, other) if is_parsed else term
    if isinstance(other, types.Decimal) and isinstance(term.value, int):
        return constant(decimal.Decimal(term.value))
    if isinstance(other, DType):
        return _as_number(term, other, exactly)
    return term


def _as_cell(term: Const) -> Const:
    """A list of numbers, or of such lists, as a tensor."""
    try:
        cell = np.array(term.value)
    except ValueError:
        return term
    return term if cell.dtype.kind not in "biufc" else constant(cell)


def parse_plain_date(text: Const) -> Const | None:
    """Text such as `1995-03-15` as a date, without the kernels of a cast."""
    try:
        is_plain = _PLAIN_DATE.fullmatch(text.value)
        return constant(dt.date.fromisoformat(text.value), types.date) if is_plain else None
    except ValueError:
        return None


def _parse_literal(text: Const, kind: DataType) -> Const:
    from tabular.functions.scalar.cast import cast

    if kind is types.date and (day := parse_plain_date(text)):
        return day
    # Text with a time of day, or a finer one than the column has, must not be cut to fit.
    finer = [types.Timestamp(unit, getattr(kind, "tz", None)) for unit in ("us", "ns")]
    is_moment = isinstance(kind, types.Timestamp) or (kind is types.date and ":" in text.value)
    if is_moment:
        digits = len(text.value.partition(".")[2].split("+")[0].split("-")[0].rstrip("Z0"))
        if kind is types.date or 10**digits > types.TICKS_PER_SECOND[getattr(kind, "unit", "s")]:
            kind = finer[digits > 6]
    try:
        return Const(kind, cast(text.column, kind))
    except ComputeError:
        raise SchemaError(f"{text.value!r} is not a {kind}; write it in ISO 8601") from None


def _as_number(term: Const, other: DType, exactly: bool) -> Const:
    value = term.value
    if isinstance(value, decimal.Decimal):
        if not (other.is_float or other.is_complex):
            return term
        value = float(value)
    dtype = dtypes.promote_scalar(other, value)
    if dtype.is_integer:
        return constant(value, dtype) if fits_integer(value, dtype) else term
    if dtype is dtypes.float64 and (isinstance(value, float) or abs(value) <= 2**53):
        return constant(float(value), dtype)
    with np.errstate(over="ignore"):
        narrowed = complex(dtype.numpy.type(value if dtype.is_complex else float(value)))
    overflows = np.isfinite(complex(value)) and not np.isfinite(narrowed)
    if exactly and isinstance(value, int) and float(value) != value:
        return term
    if overflows or (exactly and isinstance(value, int) and narrowed != value):
        dtype = dtypes.promote(dtype, dtypes.float64)
    return constant(value, dtype)
