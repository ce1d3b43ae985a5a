"""Literals: Python values as terms, and how a weak one takes the type of the other operand."""

from __future__ import annotations

import decimal
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import types
from tabular.column.from_python import from_python
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular.ops.graph import fits_integer
from tabular.plan.terms import Const, Term


def constant(value: Any, kind: DataType | None = None) -> Const:
    """A value as a term. A Python number or string is weak unless its type is given."""
    column = from_python([value], kind)
    weak = kind is None and type(value) in (int, float, complex, str, decimal.Decimal)
    return Const(column.type, column, weak)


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


def _parse_literal(text: Const, kind: DataType) -> Const:
    from tabular.functions.scalar.cast import cast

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
    with np.errstate(over="ignore"):
        narrowed = complex(dtype.numpy.type(value if dtype.is_complex else float(value)))
    overflows = np.isfinite(complex(value)) and not np.isfinite(narrowed)
    if exactly and isinstance(value, int) and float(value) != value:
        return term
    if overflows or (exactly and isinstance(value, int) and narrowed != value):
        dtype = dtypes.promote(dtype, dtypes.float64)
    return constant(value, dtype)
