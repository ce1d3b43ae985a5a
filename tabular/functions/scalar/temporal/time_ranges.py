"""`generate_series` of dates and times: a list for each start and end."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.column import Column, ListColumn, types
from tabular.column.take import expand_spans, gather, span_holding, true_rows
from tabular.devices.cpu import CPU, empty
from tabular.devices.system_memory import installed_memory
from tabular.dtypes import DataType
from tabular.errors import ComputeError, LimitError
from tabular.functions.scalar.arguments import null_if_any, require_choice, require_integers
from tabular.functions.scalar.cast.time_zones import has_changes
from tabular.functions.scalar.spans import offsets_of, parent_rows
from tabular.functions.scalar.temporal.periods import CLOSED, time_column
from tabular.functions.scalar.temporal.ticks import DAY, tick_of, ticks_of, wall_ticks
from tabular.functions.scalar.temporal.truncate_offset import months_later, same_offset
from tabular.jit import Array, i64, i128, kernel

# A list and the arrays from which it is made.
_BYTES_AN_ITEM = 24


def _range_type(
    start: DataType, end: DataType, *step: DataType, closed: str, **options: Any
) -> DataType:
    require_integers(*step)
    require_choice("closed", closed, CLOSED)
    return types.List(start)


@null_if_any("calendar.range", _range_type, can_fail=True)
def time_range(
    start: Column,
    end: Column,
    months: Column,
    days: Column,
    ticks: Column,
    closed: str,
    cumulative: bool = False,
) -> Column:
    """The times from `start` to `end`, which have one type, by a step that may be negative.

    A `cumulative` step is added to the last time, so that a short month lowers the later days too.
    """
    kind, first, per_day = start.type, ticks_of(start), DAY // tick_of(start.type)
    last, by_months, by_days, by_ticks = (
        np.broadcast_to(ticks_of(x), len(first)) for x in (end, months, days, ticks)
    )
    is_present = True if start.valid is None else start.valid
    rises = (by_months > 0) | (by_days > 0) | (by_ticks > 0)
    falls = (by_months < 0) | (by_days < 0) | (by_ticks < 0)
    if np.any(rises & falls & is_present):
        raise ComputeError("the step of a series cannot have both positive and negative parts")
    moves = np.where(rises, first <= last, falls & (first >= last)) & is_present
    span = np.where(rises, last - first, first - last).view(np.uint64)
    has_first, has_last = CLOSED[closed]
    if not (by_months.any() or by_days.any()):
        steps, rest = np.divmod(span, np.maximum(np.abs(by_ticks).view(np.uint64), 1))
        offsets = _offsets(np.where(moves, steps + 1.0 - (not has_first), 0), rest, has_last)
        if len(ticks) == 1:
            items = expand_spans(offsets, first + by_ticks * (not has_first), int(by_ticks[0]))
        else:
            rows, counts = _numbered(offsets)
            items = gather(first, rows) + (counts + (not has_first)) * by_ticks[rows]
        return ListColumn(types.List(kind), offsets, time_column(items, kind))
    # More times than can fit are made, and then tested.
    shortest = np.abs((by_months * 28.0 + by_days) * per_day + by_ticks)
    offsets = _offsets(np.where(moves, span // np.maximum(shortest, 1) + 3, 0))
    rows, counts = _numbered(offsets)
    elapses = has_changes(kind) and not cumulative
    on_clock = by_days * per_day + (0 if elapses else by_ticks)
    items, fits = empty(len(rows), np.int64), empty(len(rows), np.bool_)
    inputs = offsets, wall_ticks(start), by_months.copy(), on_clock, per_day, cumulative
    CPU.launch(_step_by_calendar, len(rows), *inputs, items, fits, cost=8)
    starts, ends = gather(first, rows), last[rows]
    moved = same_offset(time_column(starts, kind), items, fits, strict=False)
    items = ticks_of(moved) + (counts * by_ticks[rows] if elapses else 0)
    kept = np.where(items == ends, has_last, (items < ends) == rises[rows])
    kept &= np.where(counts == 0, has_first, (items > starts) == rises[rows])
    places = true_rows(kept if moved.valid is None else kept & moved.valid)
    offsets = np.searchsorted(places, offsets)
    return ListColumn(types.List(kind), offsets, time_column(gather(items, places), kind))


def _offsets(sizes: Array, rest: Array | None = None, has_last: bool = True) -> Array:
    """Those of lists of these sizes, less the last item where no `rest` is left after it."""
    total = sizes.sum()
    if total > 1e6 and total * _BYTES_AN_ITEM > installed_memory():
        raise LimitError(
            f"this series would have {total:.3g} times, more than the memory; take a longer step"
        )
    sizes = sizes if has_last else np.maximum(sizes - (rest == 0), 0)
    return offsets_of(sizes.astype(np.int64))


def _numbered(offsets: Array) -> tuple[Array, Array]:
    """Each item's list, and its place there."""
    return parent_rows(offsets), expand_spans(offsets, np.zeros(len(offsets), np.int64), 1)


@kernel
def _step_by_calendar(
    start: int,
    stop: int,
    offsets: Array,
    firsts: Array,
    months: Array,
    ticks: Array,
    per_day: int,
    cumulative: bool,
    out: Array,
    fits: Array,
) -> None:
    row = span_holding(offsets, start)
    while offsets[row] < stop:
        time, is_exact = firsts[row], True
        for i in range(offsets[row] if cumulative else max(offsets[row], start), stop):
            if i >= offsets[row + 1]:
                break
            base = time if cumulative else firsts[row]
            count = min(i - offsets[row], 1) if cumulative else i - offsets[row]
            day = months_later(base // per_day, count * months[row])
            wide = i128(day) * per_day + base % per_day + i128(count) * ticks[row]
            time, is_exact = i64(wide), is_exact & (i64(wide) == wide)
            if i >= start:
                out[i], fits[i] = time, is_exact
        row += 1
