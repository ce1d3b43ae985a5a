"""Zone-map pruning: statistics show that no row of a row group or file passes a filter."""

from __future__ import annotations

import datetime as dt
import decimal
import math
from fractions import Fraction
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.dtypes import DataType, DType
from tabular.formats.protocol import Condition, Statistics


def rules_out(condition: Condition, known: Statistics) -> bool:
    """Whether it is certain that no row passes.

    >>> ones = Statistics(dtypes.float64, rows=5, null_count=0, lowest=1.0, highest=1.0)
    >>> [rules_out(Condition("x", test, 1.0), ones) for test in ("<", "!=", ">")]  # NaN may hide
    [True, False, False]
    """
    if condition.test == "is_null":
        return known.null_count == 0
    if known.null_count == known.rows:
        return True
    if condition.test == "is_not_null" or known.lowest is None or known.highest is None:
        return False
    if not known.lowest <= known.highest or not (values := _stored_as(condition.value, known.type)):
        return False
    is_float = isinstance(known.type, DType) and known.type.is_float
    if is_float and condition.test in ("!=", ">", ">="):
        return False
    return all(_is_outside(condition.test, value, known) for value in values)


def rules_out_value(condition: Condition, row: Column) -> bool:
    """Whether it is certain that a column of one row does not pass."""
    from tabular.column.to_python import to_python

    [value] = row.values.numpy().tolist() if isinstance(row, FixedColumn) else to_python(row)
    bound = value.encode() if isinstance(value, str) else value
    return rules_out(condition, Statistics(row.type, 1, row.null_count, bound, bound))


def _is_outside(test: str, value: Any, known: Statistics) -> bool:
    outside = {
        "==": value < known.lowest or value > known.highest,
        "!=": value == known.lowest == known.highest,
        "<": known.lowest >= value,
        "<=": known.lowest > value,
        ">": known.highest <= value,
        ">=": known.highest < value,
    }
    return bool(outside[test])


def _stored_as(value: Any, kind: DataType) -> list[Any]:
    """Each way in which the value may be compared with the bounds; none if that is in doubt."""
    if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
        value = value.item()
    match kind, value:
        case DType(is_float=True), int() | float() if abs(value) < 2**1000 or math.isinf(value):
            # A literal may be rounded to the column's dtype, or to the one it is computed in.
            with np.errstate(over="ignore"):
                widths = (kind, dtypes.promote(kind), dtypes.float32, dtypes.float64)
                rounded = [float(np.float64(value).astype(width.numpy)) for width in widths]
            return [] if any(map(math.isnan, rounded)) else [value, *rounded]
        case DType(is_float=False), int():
            return [value]
        case DType(is_integer=True), float() if abs(value) < 2**53:
            return [value]
        case types.Decimal(), int() | decimal.Decimal() if math.isfinite(decimal.Decimal(value)):
            return [Fraction(value) * 10**kind.scale]
        case (types.string, str()) | (types.binary, bytes()):
            return [value.encode(errors="surrogatepass") if isinstance(value, str) else value]
        case types.Timestamp(), dt.datetime() if bool(kind.tz) == (value.utcoffset() is not None):
            elapsed = value - dt.datetime(1970, 1, 1, tzinfo=dt.UTC if kind.tz else None)
            ticks = elapsed // dt.timedelta(microseconds=1) * types.TICKS_PER_SECOND[kind.unit]
            return [Fraction(ticks, 10**6)] if type(value) is dt.datetime else []
        case types.date, dt.date() if not isinstance(value, dt.datetime):
            return [(value - dt.date(1970, 1, 1)).days]
    return []
