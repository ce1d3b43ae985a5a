"""Dates, times, timestamps and durations as counts of ticks, and exact sums of those."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.column import Column, FixedColumn, types
from tabular.column.broadcast import first_failure, row_count
from tabular.column.nested_parts import masked
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.errors import ComputeError
from tabular.functions.scalar.arguments import require, values_of
from tabular.functions.scalar.bounded import Bounded
from tabular.functions.scalar.cast.failures import shown
from tabular.functions.scalar.cast.time_zones import has_changes, to_wall_clock
from tabular.functions.scalar.fused import Lower, Operand, run_fused
from tabular.jit import Array, i64, i128, kernel
from tabular.jit.language import grid

SECOND = 10**9
DAY = 86_400 * SECOND
#: The nanoseconds in each unit that has one length.
NANOSECONDS_IN = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND}
NANOSECONDS_IN |= {"m": 60 * SECOND, "h": 3600 * SECOND, "d": DAY, "w": 7 * DAY}


def tick_of(kind: DataType) -> int:
    """The nanoseconds in one tick of a type. An integer beside a date counts days."""
    if isinstance(kind, types.Timestamp | types.Duration):
        return NANOSECONDS_IN[kind.unit]
    return 1 if kind is types.time else DAY


def is_moment(kind: DataType) -> bool:
    return kind is types.date or isinstance(kind, types.Timestamp)


def require_moment(kind: DataType) -> None:
    require(kind, is_moment(kind), "a date or a timestamp")


def require_clock(kind: DataType) -> None:
    require(kind, is_moment(kind) or kind is types.time, "a date, a time or a timestamp")


def zone_of(kind: DataType) -> str | None:
    return kind.tz if isinstance(kind, types.Timestamp) else None


def ticks_of(column: Column) -> Array:
    return values_of(column).astype(np.int64, copy=False)


def wall_ticks(column: Column) -> Array:
    """The ticks as the clocks of the column's zone show them."""
    kind, ticks = column.type, ticks_of(column)
    return to_wall_clock(ticks, kind) if isinstance(kind, types.Timestamp) else ticks


def days_and_ticks(x: Operand) -> tuple[Bounded, Bounded]:
    """The days since 1970 and the ticks since midnight, by the clocks of UTC."""
    per_day, ticks = DAY // tick_of(x.type), Bounded.of(x)
    return ticks.over(per_day), ticks.modulo(per_day)


def without_zones(lower: Lower) -> Lower:
    """A fused form that reads the clocks, for only the types whose clocks are those of UTC."""
    return lambda x, *others, **options: (
        None if has_changes(x.type) else lower(x, *others, **options)
    )


def on_wall_clock(
    lower: Lower, kind: DataType, column: Column, *others: Column, **options: Any
) -> tuple[Array, Array]:
    """A fused form of what the clocks of the column's zone show, and where it fits."""
    if has_changes(column.type):
        column = FixedColumn(column.type, wall_ticks(column), column.validity)
    return fused_ticks(lower, kind, column, *others, **options)


def fused_ticks(
    lower: Lower, kind: DataType, *columns: Column, **options: Any
) -> tuple[Array, Array]:
    """A fused form's values, and where they fit. If all must, that is a single True."""
    result, fits = run_fused(lower, kind, columns, **options)
    return values_of(result), np.ones(1, np.bool_) if fits is None else fits


def weighted_sum(left: Array, by: int, right: Array, right_by: int = 1) -> tuple[Array, Array]:
    """`left * by + right * right_by` as int64, and where that is exact."""
    rows = row_count(left, right)
    out, fits = empty(rows, np.int64), empty(rows, np.bool_)
    _weighted_sum(left, int(len(left) != 1), by, right, int(len(right) != 1), right_by, out, fits)
    return out, fits


def checked(
    source: Column,
    kind: DataType,
    ticks: Array,
    fits: Array,
    strict: bool = True,
    reason: str | None = None,
) -> Column:
    """A column of these ticks, once those that do not fit have raised or become null."""
    if kind is types.date and ticks.dtype != np.int32:
        days = ticks.astype(np.int32)
        ticks, fits = days, fits & (days == ticks)
    result = FixedColumn(kind, ticks)
    if (row := first_failure(fits, source.valid)) is None:
        return result
    if strict:
        reason = reason or f"the result is out of the range of {kind}"
        raise ComputeError(f"for {shown(source, row)}, {reason}")
    return masked(result, fits)


@kernel
def _weighted_sum(
    left: Array,
    step: int,
    by: int,
    right: Array,
    right_step: int,
    right_by: int,
    out: Array,
    fits: Array,
) -> None:
    for i in grid(len(out)):
        total = i128(left[i * step]) * by + i128(right[i * right_step]) * right_by
        out[i], fits[i] = i64(total), i64(total) == total
