"""Runs a `Windows` node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tabular.column import Batch, Column
from tabular.column.concat import concat
from tabular.column.take import gather, repeat, take, take_all
from tabular.engine.keys.group_ids import Groups
from tabular.engine.keys.normalisation import numbers
from tabular.engine.operators.hash_aggregate.materialised import reduce_groups
from tabular.engine.operators.window.sliding_aggregates import reduce_windows
from tabular.engine.operators.window.window_frames import Partitions
from tabular.engine.pipeline.expression_executor import Evaluator, evaluate
from tabular.plan.terms import Extent, Reduce, Window, columns_of
from tabular.plan.window_terms import FUNCTIONS


def add_windows(batch: Batch, windows: Mapping[str, Window]) -> Batch:
    """The batch with a column for each window. Those over the same partitions share the work."""
    alike: dict[Any, list[Window]] = defaultdict(list)
    for window in dict.fromkeys(windows.values()):
        alike[window.partition_by, window.order_by].append(window)
    done: dict[Window, Column] = {}
    for (partition_by, order_by), some in alike.items():
        done |= _over(Partitions(batch, partition_by, order_by), batch, some)
    return Batch(
        batch.columns | {name: done[window] for name, window in windows.items()}, len(batch)
    )


def _over(partitions: Partitions, batch: Batch, windows: Sequence[Window]) -> dict[Window, Column]:
    done: dict[Window, Column] = {}
    by_extent: dict[Extent | None, list[Window]] = defaultdict(list)
    for window in windows:
        if window.function in FUNCTIONS:
            placed = partitions.in_places(batch.select(columns_of(window.arguments)))
            done[window] = partitions.in_rows(_function(window, partitions, placed))
        else:
            unbounded = window.extent is None or window.extent[1:] == (None, None)
            by_extent[None if unbounded else window.extent].append(window)
    for extent, some in by_extent.items():
        reduces = [Reduce(w.type, w.function, w.arguments, w.options, w.where) for w in some]
        columns = _aggregates(partitions, batch.select(columns_of(reduces)), reduces, extent)
        done.update(zip(some, columns, strict=True))
    return done


def _aggregates(
    partitions: Partitions, batch: Batch, reduces: list[Reduce], extent: Extent | None
) -> list[Column]:
    if extent is not None:
        columns = reduce_windows(partitions.in_places(batch), reduces, *partitions.extent(extent))
        return [partitions.in_rows(column) for column in columns]
    groups = partitions.groups
    if partitions.order_by:
        batch, groups = partitions.in_places(batch), Groups(partitions.ids, groups.size)
    return take_all(reduce_groups(batch, reduces, groups), partitions.groups.ids)


def _function(window: Window, partitions: Partitions, placed: Batch) -> Column:
    options = dict(window.options)
    if window.function == "nth_value":
        low, high = partitions.extent(window.extent)
        rows = low + min(options["n"] - 1, len(placed))
        return take(evaluate(window.arguments, placed)[0], np.where(rows < high, rows, -1), True)
    if window.function == "row_number" and partitions.groups.size == 1:
        return numbers(np.arange(1, len(placed) + 1))
    if window.function != "shift":
        return numbers(_rank(window.function, partitions, **options))
    return _shifted(window, partitions, placed, min(max(options["by"], -len(placed)), len(placed)))


def _shifted(window: Window, partitions: Partitions, placed: Batch, by: int) -> Column:
    column, fill = Evaluator(window.arguments).compact(placed)
    column = column if len(column) == len(placed) else repeat(column, len(placed))
    if partitions.groups.size == len(fill) == 1:
        kept, gap = column.slice(max(-by, 0), len(column) - max(by, 0)), repeat(fill, abs(by))
        return concat([gap, kept] if by > 0 else [kept, gap])
    places, (start, end) = partitions.places, partitions.bounds
    rows = places - by
    inside = (start <= rows) & (rows < end)
    if fill.null_count == len(fill):
        return take(column, np.where(inside, rows, -1), nullable=True)
    fills = len(column) + (places if len(fill) > 1 else 0)
    return take(concat([column, fill]), np.where(inside, rows, fills))


def _rank(name: str, partitions: Partitions, buckets: int = 1) -> Any:
    start, end = partitions.bounds
    before, size = partitions.places - start, end - start
    if name == "row_number":
        return before + 1
    if name == "ntile":
        # The first buckets hold one row more, where the rows do not divide evenly.
        small, extra = np.divmod(size, min(buckets, max(partitions.length, 1)))
        in_large = before < extra * (small + 1)
        return (
            np.where(in_large, before // (small + 1), (before - extra) // np.maximum(small, 1)) + 1
        )
    runs, run_starts = partitions.ties
    if name == "dense_rank":
        return runs - gather(runs, start) + 1
    if name in ("rank", "percent_rank"):
        earlier = gather(run_starts, runs) - start
        return earlier + 1 if name == "rank" else earlier / np.maximum(size - 1, 1)
    through = gather(run_starts, runs + 1) - start
    return through if name == "last_rank" else through / size
