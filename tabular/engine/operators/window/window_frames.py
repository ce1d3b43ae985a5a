"""Window partitions in their order, with their peer groups and each row's frame bounds."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, floor

import numpy as np

from tabular.caching import cached_property
from tabular.column import Batch, Column
from tabular.column.ordinals import ordinal
from tabular.column.take import gather, take, true_rows
from tabular.devices.cpu import CPU
from tabular.engine.keys.group_ids import arrange
from tabular.engine.keys.normalisation import numbers, numeric_key
from tabular.engine.operators.asof_join import first_above
from tabular.engine.operators.hash_aggregate.materialised import group_rows, invert_order
from tabular.engine.operators.sort.order_by import sort_words
from tabular.engine.operators.sort.radix_sort import order_words
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.jit import Array, Scalar, f64, i128, kernel, u64
from tabular.jit.language import grid, type_of
from tabular.plan.terms import Extent, SortKey, Term


class Partitions:
    """A batch's partitions. A place is a row's position once they are sorted and end to end."""

    def __init__(
        self, batch: Batch, partition_by: Sequence[Term], order_by: Sequence[SortKey]
    ) -> None:
        self.length = len(batch)
        self.order_by = order_by
        self._keys = evaluate([key.term for key in order_by], batch)
        keys = evaluate(partition_by, batch) if partition_by else []
        self.groups, _ = group_rows(keys, len(batch))
        self.partition_count = self.groups.size

    @cached_property
    def _words(self) -> Array:
        by_group = self.order_by[0]._replace(descending=False)
        return sort_words([numbers(self.groups.ids), *self._keys], [by_group, *self.order_by])

    @cached_property
    def _rows(self) -> Array | None:
        """The row at each place; None if no row moves."""
        if self.order_by:
            return order_words(self._words)
        return arrange(self.groups)[1] if self.groups.size > 1 else None

    def in_places(self, batch: Batch) -> Batch:
        return batch if self._rows is None else batch.take(self._rows)

    def in_rows(self, column: Column) -> Column:
        """A column by place as one by row."""
        return column if self._places_of_rows is None else take(column, self._places_of_rows)

    @cached_property
    def _places_of_rows(self) -> Array | None:
        return None if self._rows is None else invert_order(self._rows)

    @cached_property
    def places(self) -> Array:
        return np.arange(self.length)

    @cached_property
    def ids(self) -> Array:
        """The partition at each place."""
        return self.groups.ids if self._rows is None else gather(self.groups.ids, self._rows)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """For each place, where its partition starts and ends."""
        ends = np.cumsum(np.bincount(self.ids, minlength=self.groups.size))
        return gather(np.concatenate([[0], ends]), self.ids), gather(ends, self.ids)

    @cached_property
    def ties(self) -> tuple[Array, Array]:
        """Which run of rows that tie in the order each place is in, and where the runs start."""
        begins = self.places == self.bounds[0]
        if self.order_by and self._rows is not None:
            for word in self._words:
                placed = gather(word, self._rows)
                begins[1:] |= placed[1:] != placed[:-1]
        return np.cumsum(begins) - 1, np.append(true_rows(begins), self.length)

    def extent(self, extent: Extent | None) -> tuple[Array, Array]:
        """For each place, where its window starts and ends. Neither ever moves back."""
        if extent is None:
            return self.bounds
        low = self.bounds[0] if extent.start is None else self._edge(extent.unit, extent.start, 0)
        high = self.bounds[1] if extent.end is None else self._edge(extent.unit, extent.end, 1)
        return np.minimum(low, high), high

    def _edge(self, unit: str, distance: float, beyond: int) -> Array:
        """The first place at `distance` or, if `beyond`, the first past it."""
        if unit == "range" and distance:
            return self._range_edge(distance, bool(beyond))
        steps = int(min(max(distance, -self.length - 1), self.length)) + beyond
        if unit == "rows":
            edge = self.places + steps
        else:
            runs, starts = self.ties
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
