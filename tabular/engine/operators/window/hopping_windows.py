"""Tumbling and hopping windows over sorted times, each as a slice of its partition's rows.

Window `k` of a partition starts `k` steps from its origin. Those that may hold a row are found from
a step's average length; their edges are then worked out exactly, and looked up among the rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.ordinals import ordinal
from tabular.column.take import expand_spans, gather, take, true_rows
from tabular.devices.cpu import CPU, empty, zeros
from tabular.dtypes import DataType
from tabular.engine.operators.asof_join import first_above_from
from tabular.engine.operators.window.window_frames import FrameBounds, Frames, Partitions
from tabular.errors import ComputeError
from tabular.formats.limits import check_fits_memory
from tabular.functions.scalar.cast.time_zones import from_wall_clock, has_changes
from tabular.functions.scalar.spans import offsets_of
from tabular.functions.scalar.temporal.periods import (
    CLOSED,
    FIRST_MONDAY,
    LIMITS,
    Hopping,
    Step,
    time_column,
)
from tabular.functions.scalar.temporal.ticks import DAY, is_moment, tick_of, ticks_of, wall_ticks
from tabular.functions.scalar.temporal.truncate_offset import truncate
from tabular.jit import Array, f64, i64, i128, kernel
from tabular.jit.language import floor
from tabular.thresholds import thresholds

_BYTES_A_WINDOW = 96


@dataclass
class Slices(Frames):
    """Frames that belong to no row, and may be far fewer than the rows."""

    def shares(self) -> list[tuple[int, int]]:
        low, high = self.edges
        step = max(thresholds.window_share_rows, 0 if self.grows else 4 * self.widest)
        cuts = np.unique(np.searchsorted(low, np.arange(0, high.max(initial=0), step)))
        return list(pairwise([*cuts[cuts < self.length].tolist(), self.length]))


class HoppingWindows:
    """The windows that hold a row, partition by partition and in the order of their starts."""

    def __init__(self, partitions: Partitions, spec: Hopping) -> None:
        partitions.require_sorted()
        self._spec, self._kind = spec, partitions.key.type
        ticks, starts = ticks_of(partitions.key), partitions.starts
        self._firsts = gather(ticks, starts[:-1])
        self._origins = self._find_origins()
        owners, numbers = self._candidates(ticks, starts)
        both = self._start_of(np.tile(owners, 2), np.concatenate([numbers, numbers + 1]))
        lower, following = np.split(both, 2)
        # Windows as long as their step leave no gap, however long the months are.
        upper = following if spec.period == spec.every else spec.period.advance(lower, self._kind)
        has_lower, has_upper = CLOSED[spec.closed]
        low, high = empty((2, len(owners)), np.int64)
        inputs = ticks, starts, owners, lower, upper, has_lower, has_upper
        CPU.launch(_find_rows, len(low), *inputs, low, high, cost=32)
        # Before the origin, windows go back only until one starts ahead of the first row.
        firsts = gather(self._firsts, owners)
        is_needed = (following > firsts if has_lower else following >= firsts) & bool(spec.grid)
        rows = true_rows((low < high) & ((numbers >= 0) | is_needed))
        owners, lower, upper, low, high = (
            gather(x, rows) for x in (owners, lower, upper, low, high)
        )
        self._edges = lower, upper
        are_apart = bool((low[1:] >= high[:-1]).all())
        self.frames = Slices(FrameBounds(np.array([0, len(low)]), 0, 0, low, high), are_apart)
        self._lay_out_lists(partitions, owners)

    def edge(self, upper: bool) -> Column:
        return self._checked(self._edges[upper])

    def as_lists(self, column: Column) -> Column:
        """A value for each window as a list in each partition's first row, and null elsewhere."""
        items = column if self._order is None else take(column, self._order)
        return ListColumn(types.List(column.type), self._offsets, items, self._is_first)

    def _lay_out_lists(self, partitions: Partitions, owners: Array) -> None:
        rows = partitions.rows_at(partitions.starts[:-1])
        by_row = np.argsort(rows)
        sizes = np.bincount(owners, minlength=len(rows))
        ends = offsets_of(sizes[by_row])
        spans = np.concatenate([[0], rows[by_row] + 1, [partitions.length + 1]])
        self._offsets = expand_spans(spans, ends, 0)
        self._order = expand_spans(ends, offsets_of(sizes)[by_row], 1) if len(rows) > 1 else None
        self._is_first = zeros(partitions.length, np.bool_)
        self._is_first[rows] = True

    def _checked(self, ticks: Array) -> FixedColumn:
        column = time_column(ticks, self._kind)
        low, high = (-1, DAY) if self._kind is types.time else (LIMITS.min, LIMITS.max)
        if ((ticks_of(column) != ticks) | (ticks <= low) | (ticks >= high)).any():
            raise ComputeError(f"the edge of a window is out of the range of {self._kind}")
        return column

    @property
    def _clock(self) -> DataType:
        """The type in which windows are counted. Days and months go by the wall clock."""
        by_wall = isinstance(self._kind, types.Timestamp) and not self._spec.every.is_fixed
        return types.Timestamp(getattr(self._kind, "unit", "us")) if by_wall else self._kind

    def _find_origins(self) -> Array:
        kind, firsts, grid = self._clock, self._firsts, self._spec.grid
        if kind != self._kind:
            firsts = wall_ticks(time_column(firsts, self._kind))
        if grid is None:
            return firsts
        if not is_moment(kind):
            return np.asarray(firsts - firsts % grid.ticks)
        length = grid.days * DAY + grid.ticks * tick_of(kind)
        origin = FIRST_MONDAY if self._spec.from_monday else 0
        return ticks_of(truncate(time_column(firsts, kind), grid.months, length, origin))

    def _start_of(self, owners: Array, numbers: Array) -> Array:
        """Where these windows of these partitions start."""
        kind, clock, every, offset = self._kind, self._clock, self._spec.every, self._spec.offset
        if every.months:  # so that "-1d" is the last day of every month
            wall = every.advance(gather(self._origins, owners), clock, numbers)
            wall = offset.advance(wall, clock)
        else:
            wall = gather(offset.advance(self._origins, clock), owners)
            wall = every.advance(wall, clock, numbers)
        if every.is_fixed or not (isinstance(kind, types.Timestamp) and has_changes(kind)):
            return wall
        instants, fits = from_wall_clock(wall, kind)
        if self._spec.grid is None:  # the clocks may have shown the first time once already
            instants = np.where(numbers == 0, gather(self._firsts, owners), instants)
        return np.where(fits & (wall != LIMITS.min) & (wall != LIMITS.max), instants, wall)

    def _candidates(self, ticks: Array, starts: Array) -> tuple[Array, Array]:
        """The partition and the number of each window that is near a row."""
        kind, (every, period, *_), count = self._kind, self._spec, len(starts) - 1
        bases = self._start_of(np.arange(count), np.zeros(count, np.int64))
        if kind is not types.time:
            self._checked(bases)
        lasts, longest = gather(ticks, starts[1:] - 1), period.length(kind, 31)
        reach = max(np.abs(x - bases.astype(np.float64)).max() for x in (self._firsts, lasts))
        if reach + longest >= 2**63 - 2**40:
            raise ComputeError(f"these windows span more than half of the range of {kind}")
        # How far an edge may be from its estimate, by months, by clock changes and by rounding.
        changes = has_changes(kind) and not (every.is_fixed and period.is_fixed)
        drift = 10 * bool(every.months) + 2 * changes
        slack = Step(days=drift).length(kind) + (reach + longest) * 2.0**-50
        runs = empty((3, len(ticks)), np.int64)
        found = _list_runs(ticks, starts, bases, every.length(kind), longest, slack, *runs)
        owners, firsts, sizes = runs[:, :found]
        check_fits_memory(int(sizes.sum(dtype=np.float64)) * _BYTES_A_WINDOW, "the time windows")
        offsets = offsets_of(sizes)
        return expand_spans(offsets, owners, 0), expand_spans(offsets, firsts, 1)


@kernel
def _list_runs(
    ticks: Array,
    starts: Array,
    bases: Array,
    every: float,
    period: float,
    slack: float,
    owners: Array,
    firsts: Array,
    sizes: Array,
) -> int:
    """Note runs of window numbers, from only those rows that may be in a window not yet noted."""
    count = 0
    for partition in range(len(bases)):
        row, last, base = starts[partition], starts[partition + 1], bases[partition]
        unseen = i64.min
        # Where windows are fewer than rows, it costs less to list them all.
        is_dense = f64(ticks[last - 1]) - f64(ticks[row]) < every * f64(last - row)
        while row < last:
            time = f64(ticks[row] - base)
            first = max(i64(floor((time - period - slack) / every)), unseen)
            if is_dense:
                row, time = last - 1, f64(ticks[last - 1] - base)
            unseen = max(i64(floor((time + slack) / every)) + 1, first)
            owners[count], firsts[count], sizes[count] = partition, first, unseen - first
            bound = i128(ordinal(base)) + i64(floor(f64(unseen) * every - slack))
            row, count = first_above_from(ticks, row + 1, last, bound, True, row), count + 1
    return count


@kernel
def _find_rows(
    start: int,
    stop: int,
    ticks: Array,
    starts: Array,
    owners: Array,
    lower: Array,
    upper: Array,
    has_lower: bool,
    has_upper: bool,
    low: Array,
    high: Array,
) -> None:
    begin = end = 0
    for i in range(start, stop):
        first, last = starts[owners[i]], starts[owners[i] + 1]
        follows = i > start and lower[i] >= upper[i - 1]
        begin = first_above_from(
            ticks, first, last, ordinal(lower[i]), has_lower, end if follows else begin
        )
        end = first_above_from(
            ticks, first, last, ordinal(upper[i]), not has_upper, max(begin, end)
        )
        low[i], high[i] = begin, end
