"""Window partitions in their order, with their peer groups and each row's frame bounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, floor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.caching import cached_property
from tabular.column import Batch, Column, FixedColumn, types
from tabular.column.ordinals import ordinal
from tabular.column.take import expand_spans, gather, row_numbers, span_holding, take, true_rows
from tabular.devices.cpu import CPU, empty, zeros
from tabular.engine.keys.group_ids import Groups, arrange, group_sizes
from tabular.engine.keys.normalisation import numbers, numeric_key
from tabular.engine.operators.asof_join import first_above_from
from tabular.engine.operators.hash_aggregate.materialised import (
    evaluate_groups,
    group_rows,
    invert_order,
)
from tabular.engine.operators.sort.order_by import sort_words
from tabular.engine.operators.sort.radix_sort import order_words, scatter
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.errors import ComputeError
from tabular.functions.scalar.arguments import values_of
from tabular.functions.scalar.spans import offsets_of, parent_rows
from tabular.jit import Array, Scalar, f64, i128, kernel, u64
from tabular.jit.language import grid, type_of
from tabular.plan.explain import show
from tabular.plan.terms import Extent, Lambda, SortKey, Term
from tabular.thresholds import thresholds

if TYPE_CHECKING:
    from tabular.functions.scalar.temporal.periods import CalendarDistance


class FrameBounds(NamedTuple):
    """Where the partitions start, and each place's frame: by its distances, or else as listed."""

    starts: Array
    back: int
    ahead: int
    low: Array | None = None
    high: Array | None = None


@kernel
def frame_at(bounds: FrameBounds, place: int, first: int, last: int) -> tuple[int, int]:
    """Where the frame starts and ends, of a place in the partition from `first` up to `last`."""
    if bounds.low is not None and bounds.high is not None:
        return bounds.low[place], bounds.high[place]
    high = min(max(place + bounds.ahead, first), last)
    return min(max(place + bounds.back, first), high), high


@dataclass
class Frames:
    """The frame of each place. Its ends move back only where a calendar sets them."""

    bounds: FrameBounds
    #: Whether every frame starts where its partition does.
    grows: bool
    #: Whether every frame ends where its partition does, and starts a number of rows away.
    shrinks: bool = False

    @property
    def length(self) -> int:
        return int(self.bounds.starts[-1])

    @cached_property
    def edges(self) -> tuple[Array, Array]:
        """For each place, where its frame starts and ends."""
        if self.bounds.low is not None and self.bounds.high is not None:
            return self.bounds.low, self.bounds.high
        low, high = empty(self.length, np.int64), empty(self.length, np.int64)
        CPU.launch(_list_edges, self.length, self.bounds, low, high)
        return low, high

    @cached_property
    def widest(self) -> int:
        """No frame has more rows than this."""
        starts, back, ahead, low, high = self.bounds
        if low is not None and high is not None:
            return int((high - low).max(initial=0))
        return min(max(ahead - back, 0), int(np.diff(starts).max()))

    def mirrored(self) -> Frames:
        """Frames that shrink, as they are when the places are counted from the last."""
        starts, back, ahead, _, _ = self.bounds
        return Frames(FrameBounds(self.length - starts[::-1], -ahead, 1 - back), True)

    def shares(self) -> list[tuple[int, int]]:
        """Ranges of places to work on apart, each of which has to take in its first frame anew.

        They do not depend on the number of threads, so neither does the rounding of a sum.
        """
        step, starts = thresholds.window_share_rows, self.bounds.starts
        if self.length <= step:
            return [(0, self.length)]
        if self.grows:
            cuts = np.unique(starts[np.searchsorted(starts, np.arange(0, self.length, step))])
        else:
            cuts = np.arange(0, self.length, max(step, 4 * self.widest))
        return list(pairwise([*cuts[cuts < self.length].tolist(), self.length]))


class Partitions:
    """A batch's partitions. A place is a row's position once they are sorted and end to end."""

    def __init__(
        self, batch: Batch, partition_by: Sequence[Term], order_by: Sequence[SortKey]
    ) -> None:
        self.length = len(batch)
        self.order_by = order_by
        self._keys = evaluate([key.term for key in order_by], batch) if order_by else []
        self._partition_keys = evaluate(partition_by, batch) if partition_by else []
        self.partition_count = self.groups.size if partition_by else 1

    @cached_property
    def groups(self) -> Groups:
        return group_rows(self._partition_keys, self.length)[0]

    @cached_property
    def _words(self) -> Array:
        if self.partition_count == 1:
            return sort_words(self._keys, self.order_by)
        by_group = self.order_by[0]._replace(descending=False)
        return sort_words([numbers(self.groups.ids), *self._keys], [by_group, *self.order_by])

    @cached_property
    def _arranged(self) -> tuple[Array, Array]:
        return arrange(self.groups)

    @cached_property
    def _rows(self) -> Array | None:
        """The row at each place; None if no row moves."""
        if self._needs_sort:
            return order_words(self._words)
        return self._arranged[1] if self.partition_count > 1 else None

    @cached_property
    def _needs_sort(self) -> bool:
        if len(self.order_by) != 1:
            return bool(self.order_by)
        (key,), descending = self._keys, self.order_by[0].descending
        is_plain = types.is_temporal(key.type) or key.type is dtypes.int64
        return descending or not is_plain or key.null_count > 0 or self._descent[0] >= 0

    @cached_property
    def _descent(self) -> tuple[int, int]:
        """The first row whose key is below the one before it in its partition, and that one."""
        ids = self.groups.ids if self.partition_count > 1 else None
        latest = np.full(self.partition_count, -1)
        return _find_descent(values_of(self._keys[0]), ids, latest)

    def require_sorted(self) -> None:
        """Raise unless each partition's rows came in the order of the one key, with no null."""
        if not self._needs_sort:
            return
        from tabular.functions.scalar.cast.failures import shown

        key, name = self._keys[0], show(self.order_by[0].term)
        if key.null_count:
            raise ComputeError(f"the time key {name} has a null; drop those rows with drop_nulls")
        later, earlier = (shown(key, row) for row in self._descent)
        where = " within each group" * bool(self._partition_keys)
        raise ComputeError(
            f"the time key {name} must be sorted{where}, but {later} comes after {earlier}; "
            "sort the frame by it first"
        )

    @cached_property
    def key(self) -> FixedColumn:
        """The first order key at each place, if it is a number or a time."""
        key = self.in_places(Batch({"key": self._keys[0]}))["key"]
        return key if isinstance(key, FixedColumn) else numeric_key(key)

    def rows_at(self, places: Array) -> Array:
        return places if self._rows is None else gather(self._rows, places)

    @cached_property
    def starts(self) -> Array:
        """Where each partition starts, and where the last ends."""
        if self.partition_count <= 1:
            return np.array([0, self.length])
        return offsets_of(group_sizes(self.groups)) if self._needs_sort else self._arranged[0]

    def in_places(self, batch: Batch) -> Batch:
        return batch if self._rows is None else batch.take(self._rows)

    def evaluate(self, formula: Lambda, columns: Sequence[Column]) -> Column:
        return evaluate_groups(formula, columns, Groups(self.ids, self.partition_count))

    def in_rows(self, column: Column) -> Column:
        """A column by place as one by row."""
        if self._rows is None:
            return column
        if isinstance(column, FixedColumn) and column.valid is None:
            values = column.values.numpy()
            if values.ndim == 1 and values.itemsize == 8:  # no need to invert the order
                out = empty(self.length, values.dtype)
                CPU.launch(
                    scatter, self.length, values.view(np.int64), self._rows, out.view(np.int64)
                )
                return FixedColumn(column.type, out)
        return take(column, self._places_of_rows)

    @cached_property
    def _places_of_rows(self) -> Array:
        return self.places if self._rows is None else invert_order(self._rows)

    @cached_property
    def places(self) -> Array:
        return row_numbers(self.length)

    @cached_property
    def ids(self) -> Array:
        """The partition at each place."""
        return self.groups.ids if self._rows is None else gather(self.groups.ids, self._rows)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """For each place, where its partition starts and ends."""
        return expand_spans(self.starts, self.starts, 0), expand_spans(
            self.starts, self.starts[1:], 0
        )

    @cached_property
    def ties(self) -> tuple[Array, Array]:
        """Which run of rows that tie in the order each place is in, and where the runs start."""
        begins = zeros(self.length + 1, np.bool_)
        begins[self.starts] = True
        for word in self._words if self.order_by else ():
            placed = word if self._rows is None else gather(word, self._rows)
            CPU.launch(_mark_changes, self.length, placed, begins)
        starts = true_rows(begins)
        return parent_rows(starts), starts

    def frames(self, extent: Extent | None) -> list[Frames]:
        """The frames, or where the extent excludes rows the pieces that are left of them."""
        whole = self._whole_frames(extent or Extent("rows", None, None))
        if not (extent and extent.exclude):
            return [whole]
        (low, high), own = whole.edges, (self.places, self.places + 1)
        gap = (
            own if extent.exclude == "current row" else [self._edge("groups", 0, k) for k in (0, 1)]
        )
        pieces = [(low, np.minimum(high, gap[0])), (np.maximum(low, gap[1]), high)]
        if extent.exclude == "ties":
            pieces.insert(1, (np.maximum(low, own[0]), np.minimum(high, own[1])))
        return [self._listed(*piece, whole.grows and not k) for k, piece in enumerate(pieces)]

    def _listed(self, low: Array, high: Array, grows: bool) -> Frames:
        low = np.minimum(low, high, out=empty(self.length, np.int64))
        return Frames(FrameBounds(self.starts, 0, 0, low, high), grows)

    def _whole_frames(self, extent: Extent) -> Frames:
        unit, start, end = extent.unit, extent.start, extent.end
        if unit == "rows":
            assert not isinstance(start, tuple) and not isinstance(end, tuple)
            far = self.length
            back = -far if start is None else int(min(max(start, -far), far))
            ahead = far if end is None else int(min(max(end + 1, -far), far))
            return Frames(FrameBounds(self.starts, back, ahead), start is None, end is None)
        low = self.bounds[0] if start is None else self._edge(unit, start, 0)
        high = self.bounds[1] if end is None else self._edge(unit, end, 1)
        return self._listed(low, high, start is None)

    def _edge(self, unit: str, distance: float | CalendarDistance, beyond: int) -> Array:
        """The first place at `distance` or, if `beyond`, the first past it."""
        if unit == "range" or isinstance(distance, tuple):
            return self._range_edge(distance, bool(beyond))
        steps = int(min(max(distance, -self.length - 1), self.length)) + beyond
        runs, starts = self.ties
        if not distance:  # a peer group lies within its partition
            return gather(starts[beyond:], runs)
        edge = gather(starts, np.clip(runs + steps, 0, len(starts) - 1))
        return np.asarray(np.clip(edge, *self.bounds))

    def _range_edge(self, distance: float | CalendarDistance, beyond: bool) -> Array:
        key, (_, descending, nulls_last) = self.key, self.order_by[0]
        values = origins = numeric_key(key).values.numpy()
        if isinstance(distance, tuple):
            values, origins, distance = values.astype(np.int64, copy=False), distance.edges(key), 0
        low, high, count = self.starts[:-1], self.starts[1:], len(self.starts) - 1
        # The nulls, at one end, are only in each other's range, and so are the NaNs beside them.
        apart = [(~key.valid, nulls_last)] if key.valid is not None else []
        if values.dtype.kind == "f":
            is_nan = np.isnan(values) & (True if key.valid is None else key.valid)
            apart.append((is_nan, not descending))
            size: Scalar = f64(abs(distance))
        else:
            distance = floor(distance) if beyond else ceil(distance)
            size = u64(min(abs(distance), u64.max))
        apart = [(mask, is_last) for mask, is_last in apart if mask.any()]
        for mask, is_last in apart:
            sizes = np.bincount(self.ids[mask], minlength=count)
            low, high = (low, high - sizes) if is_last else (low + sizes, high)
        if descending:
            values, origins = (-x if x.dtype.kind == "f" else ~x for x in (values, origins))
        edge = self._edge("groups", 0, beyond) if apart else empty(self.length, np.int64)
        inputs = self.starts, low, high, values, origins, size, distance < 0, beyond
        CPU.launch(_search_range, self.length, *inputs, edge, cost=4)
        return edge


@kernel
def _find_descent(values: Array, ids: Array | None, latest: Array) -> tuple[int, int]:
    if ids is None:
        for start in range(1, len(values), 1024):
            falls = False
            for i in grid(start, min(start + 1024, len(values))):
                falls |= values[i] < values[i - 1]
            if falls:
                row = start
                while values[row] >= values[row - 1]:
                    row += 1
                return row, row - 1
    else:
        for i in range(len(values)):
            before, latest[ids[i]] = latest[ids[i]], i
            if before >= 0 and values[i] < values[before]:
                return i, before
    return -1, -1


@kernel
def _list_edges(start: int, stop: int, bounds: FrameBounds, low: Array, high: Array) -> None:
    partition = span_holding(bounds.starts, start)
    while start < stop:
        first, last = bounds.starts[partition], bounds.starts[partition + 1]
        for place in range(start, min(last, stop)):
            low[place], high[place] = frame_at(bounds, place, first, last)
        start, partition = last, partition + 1


@kernel
def _mark_changes(start: int, stop: int, words: Array, begins: Array) -> None:
    for i in grid(max(start, 1), stop):
        begins[i] |= words[i] != words[i - 1]


@kernel
def _search_range(
    start: int,
    stop: int,
    starts: Array,
    low: Array,
    high: Array,
    values: Array,
    origins: Array,
    size: Scalar,
    back: bool,
    beyond: bool,
    edge: Array,
) -> None:
    """Where each origin plus or less `size` falls, among its partition's `low` up to `high`."""
    partition = span_holding(starts, start)
    while start < stop:
        first, last = low[partition], high[partition]
        found = first
        for i in range(max(start, first), min(stop, last)):
            if type_of(values).is_float:
                bound = ordinal(type_of(values)(origins[i] - size if back else origins[i] + size))
                found = first_above_from(values, first, last, bound, not beyond, found)
            else:
                wide = i128(ordinal(origins[i])) + (-i128(size) if back else i128(size))
                found = first_above_from(values, first, last, wide, not beyond, found)
            edge[i] = found
        start, partition = starts[partition + 1], partition + 1
