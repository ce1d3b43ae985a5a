"""The window functions of time series: exponentially weighted averages and interpolation."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from tabular.column import Column, FixedColumn
from tabular.column.take import take
from tabular.devices.cpu import CPU, empty
from tabular.functions.scalar.arguments import spread, values_of
from tabular.functions.window.definition import SortedRows, window_function
from tabular.jit import Array, Const, Kernel, Scalar, f64, i64, i128, kernel, u64
from tabular.jit.language import ceil, floor, likely, rint, type_of
from tabular.ops.exponential import exp2


@window_function("series.sorted_key")
def sorted_key(rows: SortedRows, x: Column) -> Column:
    """`x`, which is the order key, if the rows came in its order and it has no null."""
    rows.require_sorted()
    return spread(x, rows.length)


@window_function("series.window_edge", uses_frame=True)
def window_edge(
    rows: SortedRows, x: Column, upper: bool, frame: Callable[[bool], Column]
) -> Column:
    """Where each hopping window starts or ends. `x` is their key."""
    return frame(upper)


def _by_partition(
    loop: Kernel[..., None], rows: SortedRows, x: Column, *options: Any
) -> FixedColumn:
    """What a loop that runs through whole partitions makes of `x`."""
    values, count = values_of(x := spread(x, rows.length)), len(rows.starts) - 1
    out, valid = empty(rows.length, values.dtype), empty(rows.length, np.bool_)
    cost = 4 + 4 * rows.length // count
    CPU.launch(loop, count, rows.starts, values, x.valid, *options, out, valid, cost=cost)
    return FixedColumn(x.type, out, None if valid.all() else valid)


@window_function("series.ewm", keeps_units=lambda statistic, **_: statistic == "mean")
def ewm(
    rows: SortedRows,
    x: Column,
    statistic: str,
    alpha: float,
    adjust: bool,
    least: int,
    ignore_nulls: bool,
) -> Column:
    """The weighted "mean", "variance" or "biased variance" of the float64 values so far."""
    options = statistic != "mean", statistic == "variance", alpha, adjust, least, ignore_nulls
    return _by_partition(_weigh_by_row, rows, x, *options)


@kernel
def _mix(old: float, new: float, share: float) -> float:
    gap = new - old
    if likely((abs(gap) < inf) & (share != 1)):
        return old + gap * share
    return new if share == 1 else old * (1 - share) + new * share


@kernel
def _weigh_by_row(
    start: int,
    stop: int,
    starts: Array,
    values: Array,
    present: Array | None,
    is_variance: Const[bool],
    is_unbiased: bool,
    alpha: float,
    adjust: bool,
    least: int,
    ignore_nulls: bool,
    out: Array,
    valid: Array,
) -> None:
    """`weight` is that of the past, and `freedom` is 1 less the sum of all squared shares."""
    fresh, decay = 1.0 if adjust else alpha, 1 - alpha
    for partition in range(start, stop):
        mean = variance = freedom = weight = 0.0
        count = 0
        for i in range(starts[partition], starts[partition + 1]):
            if present is not None and not present[i]:
                weight *= 1.0 if ignore_nulls else decay
                out[i], valid[i] = 0.0, False
                continue
            total = weight * decay + fresh
            share, gap = fresh / total, values[i] - mean
            mean, weight, count = _mix(mean, values[i], share), total if adjust else 1.0, count + 1
            out[i], valid[i] = mean, count >= least
            if is_variance:
                rest = 1 - share
                variance = rest * variance + rest * share * gap * gap
                freedom = rest * rest * freedom + 2 * share * rest
                out[i] = variance / freedom if is_unbiased else variance
                valid[i] = (count >= least) & (freedom > 0 or not is_unbiased)


@window_function("series.ewm_by", keeps_ties=False, keeps_units=True)
def ewm_by(rows: SortedRows, x: Column, by: Column, half_life: float) -> Column:
    """The mean in which the past counts half as much for each `half_life` of the ticks `by`."""
    return _by_partition(_weigh_by_time, rows, x, values_of(spread(by, rows.length)), half_life)


@kernel
def _weigh_by_time(
    start: int,
    stop: int,
    starts: Array,
    values: Array,
    present: Array | None,
    times: Array,
    half_life: float,
    out: Array,
    valid: Array,
) -> None:
    rate = -1 / half_life
    for partition in range(start, stop):
        mean, last = 0.0, -1
        for i in range(starts[partition], starts[partition + 1]):
            valid[i] = is_present = present is None or present[i]
            if is_present:
                share = 1.0 if last < 0 else 1 - exp2(f64(u64(times[i] - times[last])) * rate)
                mean, last = _mix(mean, values[i], share), i
            out[i] = mean


@window_function("series.nearest_fill", keeps_units=True)
def nearest_fill(rows: SortedRows, x: Column) -> Column:
    """For a null between two values, the nearer one; the later in a tie."""
    if (x := spread(x, rows.length)).valid is None:
        return x
    sources, valid = empty(rows.length, np.int32), empty(rows.length, np.bool_)
    count = len(rows.starts) - 1
    cost = 1 + rows.length // count
    CPU.launch(_find_nearest, count, rows.starts, x.valid, sources, valid, cost=cost)
    return take(x.with_validity(None), sources).with_validity(valid)


@kernel
def _find_nearest(
    start: int, stop: int, starts: Array, present: Array, sources: Array, valid: Array
) -> None:
    for partition in range(start, stop):
        last = -1
        for i in range(starts[partition], starts[partition + 1]):
            sources[i], valid[i] = i, present[i]
            if present[i]:
                for j in range(i if last < 0 else last + 1, i):
                    sources[j], valid[j] = last if j - last < i - j else i, True
                last = i


@window_function("series.interpolate", keeps_ties=False, keeps_units=True)
def interpolate(
    rows: SortedRows, x: Column, *by: Column, extend: bool = False, truncate: bool = False
) -> Column:
    """For a null, the point on the line between the values around it, by row or along `by`.

    `extend` carries the first and the last line on. Both columns are float64 or int64. An integer
    between two others is rounded to the nearest, or with `truncate` toward zero.
    """
    if not (x := spread(x, rows.length)).null_count:
        return x
    key = spread(by[0], rows.length) if by else None
    positions = (None, None) if key is None else (values_of(key), key.valid)
    return _by_partition(_fill_gaps, rows, x, *positions, extend, truncate)


@kernel
def _gap(low: Scalar, high: Scalar) -> Scalar:
    if type_of(low).is_float:
        return f64(high - low)
    return f64(u64(high - low)) if high >= low else -f64(u64(low - high))


@kernel
def _fill_gaps(
    start: int,
    stop: int,
    starts: Array,
    values: Array,
    present: Array,
    by: Array | None,
    usable: Array | None,
    extend: bool,
    truncate: bool,
    out: Array,
    valid: Array,
) -> None:
    """`a` and `b` are the last two rows that have a value, and the rows before `done` are final."""
    for partition in range(start, stop):
        first, last = starts[partition], starts[partition + 1]
        a = b = -1
        done = first
        for i in range(first, last + 1):
            if i < last:
                out[i], valid[i] = values[i], present[i]
                if not (present[i] and (usable is None or usable[i])):
                    continue
                a, b = b, i
                if a < 0:
                    done = first if extend else i + 1
                    continue
            elif b < 0 or not extend:
                break
            a = b if a < 0 else a
            for j in range(done, i):
                if not present[j] and (usable is None or usable[j]):
                    run = f64(b - a) if by is None else _gap(by[a], by[b])
                    into = f64(j - a) if by is None else _gap(by[a], by[j])
                    share = into / run if run != 0 else 0.0
                    out[j], valid[j] = _on_line(values[a], values[b], share, truncate)
            done = i + 1


@kernel
def _on_line(low: Scalar, high: Scalar, share: float, truncate: bool) -> tuple[Scalar, bool]:
    """The point, and whether its type holds it."""
    if type_of(low).is_float:
        return (low if share == 0 else _mix(low, high, share)), True
    rise = _gap(low, high) * share
    whole = rint(rise)
    if truncate and 0 <= share <= 1:
        whole = floor(rise) if f64(low) + rise >= 0 else ceil(rise)
    half = i64(whole / 2)  # the rise may need 65 bits
    point = i128(low) + 2 * i128(half) + i64(whole - 2 * f64(half))
    return i64(point), bool(i64(point) == point)
