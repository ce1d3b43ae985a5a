"""The window operator: window functions, and aggregates over partitions and frames."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tabular.column import Batch, Column, FixedColumn
from tabular.column.layouts import nulls
from tabular.column.take import take_all
from tabular.engine.keys.group_ids import Groups
from tabular.engine.operators.hash_aggregate.materialised import reduce_groups
from tabular.engine.operators.window.sliding_aggregates import reduce_windows
from tabular.engine.operators.window.window_frames import Partitions
from tabular.engine.pipeline.expression_executor import Evaluator
from tabular.functions.scalar.arguments import item_type
from tabular.plan.terms import Extent, Reduce, Window, columns_of

if TYPE_CHECKING:
    from tabular.functions.scalar.temporal.periods import Hopping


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
        if window.extent and window.extent.hopping:
            by_extent[window.extent].append(window)
        elif declared := window.declaration:
            placed = partitions.in_places(batch.select(columns_of(window.arguments)))
            columns = Evaluator(window.arguments).compact(placed) if window.arguments else []
            frame = {}
            if declared.uses_frame:
                frame["frame"] = [piece.edges for piece in partitions.frames(window.extent)]
            values = declared.compute(partitions, *columns, **frame)
            column = FixedColumn(declared.dtype, values) if declared.dtype else values
            done[window] = partitions.in_rows(column)
        else:
            is_whole = window.extent is None or window.extent[1:] == Extent("", None, None)[1:]
            by_extent[None if is_whole else window.extent].append(window)
    for extent, some in by_extent.items():
        if extent and extent.hopping:
            done |= _over_hopping(partitions, batch, some, extent.hopping)
            continue
        reduces = [window.as_aggregate() for window in some]
        columns = _aggregates(partitions, batch.select(columns_of(reduces)), reduces, extent)
        done.update(zip(some, columns, strict=True))
    return done


def _over_hopping(
    partitions: Partitions, batch: Batch, windows: Sequence[Window], spec: Hopping
) -> dict[Window, Column]:
    from tabular.engine.operators.window.hopping_windows import HoppingWindows

    if not len(batch):
        return {window: nulls(window.type, 0) for window in windows}
    found = HoppingWindows(partitions, spec)
    reduces = {
        x: replace(x.as_aggregate(), type=item_type(x.type)) for x in windows if not x.declaration
    }
    placed = partitions.in_places(batch.select(columns_of(reduces.values())))
    columns = reduce_windows(placed, [*reduces.values()], [found.frames], 0)
    done = dict(zip(reduces, columns, strict=True))
    for window in windows:
        if declared := window.declaration:
            done[window] = declared.compute(partitions, partitions.key, frame=found.edge)
    return {window: found.as_lists(column) for window, column in done.items()}


def _aggregates(
    partitions: Partitions, batch: Batch, reduces: list[Reduce], extent: Extent | None
) -> list[Column]:
    if extent is not None:
        columns = reduce_windows(
            partitions.in_places(batch), reduces, partitions.frames(extent), extent.least
        )
        return [partitions.in_rows(column) for column in columns]
    groups = partitions.groups
    if partitions.order_by:
        batch, groups = partitions.in_places(batch), Groups(partitions.ids, groups.size)
    return take_all(reduce_groups(batch, reduces, groups), partitions.groups.ids)
