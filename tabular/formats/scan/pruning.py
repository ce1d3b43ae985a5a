"""Zone maps: the bounds of a column in each file, row group or page, by which a scan skips them."""

from __future__ import annotations

import datetime as dt
import decimal
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.dtypes import DataType, DType
from tabular.formats.protocol import Condition, Statistics
from tabular.jit import Array

_ALL_ONES = np.uint64(2**64 - 1)


class ZoneMap(NamedTuple):
    """An array has an element for each zone. The bounds are in the units of `Statistics`.

    They are int64, uint64, float64, or objects: bytes, and integers that are too wide.
    """

    type: DataType
    rows: Array
    #: Negative where unknown.
    null_counts: Array
    lowest: Array
    highest: Array
    #: Where this is false, the bounds mean nothing.
    is_bounded: Array
    #: For floats, whether a zone may have a NaN, which bounds leave out.
    hides_nan: Array | None = None

    @classmethod
    def of_rows(cls, column: Column) -> ZoneMap:
        """A zone for each row of a column of text or of one number a row."""
        from tabular.column.to_python import to_python

        valid = np.ones(len(column), np.bool_) if column.valid is None else column.valid
        if isinstance(column, FixedColumn):
            values = column.values.numpy()
            values = values if values.dtype.kind == "f" else values.astype(np.int64)
        else:
            values = np.array([(text or "").encode() for text in to_python(column)], object)
        is_nan = values != values if values.dtype.kind == "f" else None
        is_bounded = valid if is_nan is None else valid & ~is_nan
        rows = np.ones(len(column), np.int64)
        return cls(column.type, rows, rows - valid, values, values, is_bounded, is_nan)

    def rules_out(self, condition: Condition) -> Array:
        """For each zone, whether it is certain that no row passes.

        >>> one, no = np.ones(1), np.zeros(1, bool)
        >>> ones = ZoneMap(dtypes.float64, 5 * one, 0 * one, one, one, ~no, hides_nan=~no)
        >>> [ones.rules_out(Condition("x", test, 1.0)).item() for test in ("<", "!=", ">")]
        [True, False, False]
        """
        test = condition.test
        if test == "is_null":
            return np.equal(self.null_counts, 0)
        is_empty: Array = np.equal(self.null_counts, self.rows)
        if (brackets := bracket_values(condition, self.type)) is None:
            return is_empty
        is_out: Array = self.is_bounded & self._is_outside(test, brackets)
        if self.hides_nan is not None and test in ("!=", ">", ">="):
            is_out &= ~self.hides_nan
        is_out |= is_empty
        return is_out

    def _is_outside(self, test: str, brackets: Sequence[tuple[Any, Any]]) -> Any:
        lowest, highest = self.lowest, self.highest
        if test == "in":
            if not brackets:
                return True
            below, above = np.array(sorted(brackets), object).T
            # Of the values that are not under a zone, the least must be over it.
            nearest = np.minimum(np.searchsorted(above, lowest), len(above) - 1)
            return (above[nearest] < lowest) | (below[nearest] > highest)
        # NumPy would drop the zeros at the end of bare bytes.
        below, above = (np.array(x, object) if lowest.dtype == object else x for x in brackets[0])
        match test:
            case "==":
                return (lowest > above) | (highest < below)
            case "!=":
                return (lowest == above) & (highest == below)
            case "<":
                return lowest >= above
            case "<=":
                return lowest > above
            case ">":
                return highest <= below
        return highest < below

    def ordinals(self) -> tuple[Array, Array] | None:
        """The bounds as `BlockSource.bounds` gives them, for a type that has such."""
        kind = self.type
        if self.lowest.dtype == object or getattr(kind, "is_small_float", False):
            return None
        low, high = (_ordinals(bounds, kind) for bounds in (self.lowest, self.highest))
        is_capped = self.is_bounded if self.hides_nan is None else self.is_bounded & ~self.hides_nan
        return low * self.is_bounded, np.where(is_capped, high, _ALL_ONES)

    def summary(self) -> Statistics:
        """All the zones as one. It counts as exact if every zone has bounds, and none hides NaN."""
        rows = int(self.rows.sum())
        nulls = int(self.null_counts.sum()) if self.null_counts.min(initial=0) >= 0 else None
        has_values = self.null_counts != self.rows
        lowest, highest = self.lowest[has_values], self.highest[has_values]
        if not len(lowest) or not self.is_bounded[has_values].all():
            return Statistics(self.type, rows, nulls, is_exact=nulls == rows)
        low, high = lowest.min(keepdims=True).item(), highest.max(keepdims=True).item()
        # Writers widen a bound of zero to both signs.
        is_exact = self.hides_nan is None or bool(
            low and high and not self.hides_nan[has_values].any()
        )
        is_clustered = len(lowest) > 1 and bool((lowest[1:] >= highest[:-1]).all())
        return Statistics(self.type, rows, nulls, low, high, is_exact, None, is_clustered)

    def spread(self, zone: int) -> float:
        """About how many times the range of one zone goes into that of them all."""
        lowest, highest = self.lowest[self.is_bounded], self.highest[self.is_bounded]
        if len(lowest) < 2 or not self.is_bounded[zone]:
            return 1.0
        meeting = (lowest < self.highest[zone]) & (highest > self.lowest[zone])
        if self.lowest[zone] == self.highest[zone]:
            meeting = (lowest == highest) & (lowest == self.lowest[zone : zone + 1])
        rows = self.rows[self.is_bounded]
        return int(rows.sum()) / max(int(rows[meeting].sum()), 1)


def rules_out_rows(column: Column, condition: Condition) -> Array:
    """For each of a few rows, such as one for each file, whether it certainly fails."""
    if condition.test == "passes":
        passes: Array = condition.value(column)
        return ~passes
    return ZoneMap.of_rows(column).rules_out(condition)


def _ordinals(bounds: Array, kind: DataType) -> Array:
    if not (isinstance(kind, DType) and kind.is_float):
        is_signed = not isinstance(kind, DType) or kind.is_signed
        return bounds.view(np.uint64) ^ np.uint64(is_signed << 63)
    with np.errstate(all="ignore"):
        bits = (bounds + 0.0).astype(kind.numpy).view(f"u{kind.itemsize}")
    sign = 1 << 8 * kind.itemsize - 1
    return np.where(bits >= sign, ~bits, bits | sign).astype(np.uint64)


def bracket_values(condition: Condition, kind: DataType) -> list[tuple[Any, Any]] | None:
    """For each value of a condition, stored values at or below and at or above it, if not in doubt.

    >>> bracket_values(Condition("x", "in", (2.5, None, 7)), dtypes.int8)
    [(2, 3), (7, 7)]
    """
    if condition.test == "in":
        found = [_bracket(value, kind) for value in condition.value if value is not None]
    else:
        found = [None if condition.test.startswith("is_") else _bracket(condition.value, kind)]
    return None if None in found else [pair for pair in found if pair]


def _bracket(value: Any, kind: DataType) -> tuple[Any, Any] | None:
    if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
        value = value.item()
    exact: int | float | Fraction
    match kind, value:
        case DType(is_float=True), int() | float() if (
            abs(value) < 2**1000 or abs(value) == math.inf
        ):
            return _bracket_float(value, kind)
        case DType(is_float=False), int():
            exact = value
        case DType(is_integer=True), float() if abs(value) < 2**53:
            exact = value
        case types.Decimal(), int() | decimal.Decimal() if decimal.Decimal(value).is_finite():
            exact = Fraction(value) * 10**kind.scale
        case (types.string, str()) | (types.binary, bytes()):
            text = value.encode(errors="surrogatepass") if isinstance(value, str) else value
            return text, text
        case types.Timestamp(), dt.datetime() if bool(kind.tz) == (value.utcoffset() is not None):
            if type(value) is not dt.datetime:  # pandas' has nanoseconds
                return None
            elapsed = value - dt.datetime(1970, 1, 1, tzinfo=dt.UTC if kind.tz else None)
            ticks = elapsed // dt.timedelta(microseconds=1) * types.TICKS_PER_SECOND[kind.unit]
            exact = Fraction(ticks, 10**6)
        case types.date, dt.date() if not isinstance(value, dt.datetime):
            exact = (value - dt.date(1970, 1, 1)).days
        case _:
            return None
    return math.floor(exact), math.ceil(exact)


def _bracket_float(value: float, kind: DType) -> tuple[float, float] | None:
    # A literal may be rounded to the column's dtype, or to the one it is computed in.
    widths = {kind, dtypes.promote(kind), dtypes.float32, dtypes.float64}
    with np.errstate(over="ignore"):
        rounded = [float(np.float64(value).astype(width.numpy)) for width in widths]
    if float(value) != value:
        rounded += [math.nextafter(value, -math.inf), math.nextafter(value, math.inf)]
    return None if any(map(math.isnan, rounded)) else (min(rounded), max(rounded))
