"""Window partitions in their order, with their peer groups and each row's frame bounds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, floor
from typing import NamedTuple

import numpy as np

from tabular.caching import cached_property
from tabular.column import Batch, Column, FixedColumn
from tabular.column.ordinals import ordinal
from tabular.column.take import expand_spans, gather, row_numbers, span_holding, take, true_rows
from tabular.devices.cpu import CPU, empty, zeros
from tabular.engine.keys.group_ids import Groups, arrange, group_sizes
from tabular.engine.keys.normalisation import numbers, numeric_key
from tabular.engine.operators.asof_join import first_above
from tabular.engine.operators.hash_aggregate.materialised import group_rows, invert_order
from tabular.engine.operators.sort.order_by import sort_words
from tabular.engine.operators.sort.radix_sort import order_words, scatter
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.functions.scalar.spans import offsets_of, parent_rows
from tabular.jit import Array, Scalar, f64, i128, kernel, u64
from tabular.jit.language import grid, type_of
from tabular.plan.terms import Extent, SortKey, Term
from tabular.thresholds import thresholds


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
    """The frame of each place. Neither of its ends ever moves back."""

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
        if self.order_by:
            return order_words(self._words)
        return self._arranged[1] if self.partition_count > 1 else None

    @cached_property
    def starts(self) -> Array:
        """Where each partition starts, and where the last ends."""
        if self.partition_count <= 1:
            return np.array([0, self.length])
        return offsets_of(group_sizes(self.groups)) if self.order_by else self._arranged[0]

    def in_places(self, batch: Batch) -> Batch:
        return batch if self._rows is None else batch.take(self._rows)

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
        if self.order_by and self._rows is not None:
            for word in self._words:
                CPU.launch(_mark_changes, self.length, gather(word, self._rows), begins)
        starts = true_rows(begins)
        return parent_rows(starts), starts

    def frames(self, extent: Extent | None) -> Frames:
        unit, start, end, _ = extent or Extent("rows", None, None)
        if unit == "rows":
            far = self.length
            back = -far if start is None else int(min(max(start, -far), far))
            ahead = far if end is None else int(min(max(end + 1, -far), far))
            return Frames(FrameBounds(self.starts, back, ahead), start is None, end is None)
        low = self.bounds[0] if start is None else self._edge(unit, start, 0)
        high = self.bounds[1] if end is None else self._edge(unit, end, 1)
        return Frames(FrameBounds(self.starts, 0, 0, np.minimum(low, high), high), start is None)

    def _edge(self, unit: str, distance: float, beyond: int) -> Array:
        """The first place at `distance` or, if `beyond`, the first past it."""
        if unit == "range" and distance:
            return self._range_edge(distance, bool(beyond))
        steps = int(min(max(distance, -self.length - 1), self.length)) + beyond
        runs, starts = self.ties
        if not distance:  # a peer group lies within its partition
            return gather(starts[beyond:], runs)
        edge = gather(starts, np.clip(runs + steps, 0, len(starts) - 1))
        return np.asarray(np.clip(edge, *self.bounds))

    def _range_edge(self, distance: float, beyond: bool) -> Array:
        key = self.in_places(Batch({"key": numeric_key(self._keys[0])}))["key"]
        values, descending = numeric_key(key).values.numpy(), self.order_by[0].descending
        (low, high), edge = self.bounds, self._edge("groups", 0, beyond)
        if key.valid is not None:  # the nulls, at one end, are only in each other's range
            nulls = gather(np.bincount(self.ids[~key.valid], minlength=self.groups.size), self.ids)
            low, high = (low, high - nulls) if self.order_by[0].nulls_last else (low + nulls, high)
        if descending:
            values = -values if values.dtype.kind == "f" else ~values
        if values.dtype.kind == "f":
            # Negating leaves NaN, which came first, above the rest; so it too keeps to itself.
            unordered = np.isnan(values) & (True if key.valid is None else key.valid)
            counts = gather(np.bincount(self.ids[unordered], minlength=self.groups.size), self.ids)
            low, high = (low + counts, high) if descending else (low, high - counts)
            size: Scalar = f64(abs(distance))
        else:
            distance = floor(distance) if beyond else ceil(distance)
            size = u64(min(abs(distance), u64.max))
        CPU.launch(
            _search_range, self.length, values, low, high, size, distance < 0, beyond, edge, cost=8
        )
        return edge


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
    values: Array,
    low: Array,
    high: Array,
    size: Scalar,
    back: bool,
    beyond: bool,
    edge: Array,
) -> None:
    for i in grid(start, stop):
        if not low[i] <= i < high[i]:
            continue
        if type_of(values).is_float:
            bound = ordinal(type_of(values)(values[i] - size if back else values[i] + size))
            edge[i] = first_above(values, low[i], high[i], bound, not beyond)
        else:
            wide = i128(ordinal(values[i])) + (-i128(size) if back else i128(size))
            edge[i] = first_above(values, low[i], high[i], wide, not beyond)
