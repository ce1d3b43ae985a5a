"""External window functions: one hash-partitioned pass for each distinct PARTITION BY."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from tabular.column import Batch
from tabular.engine.operators.sort.order_by import sort_batch
from tabular.engine.operators.window import window_functions
from tabular.engine.pipeline.morsels import map_morsels
from tabular.engine.spill.external_aggregate import PartitionedOperator
from tabular.engine.spill.external_sort import add_positions, by_position, restore_order
from tabular.engine.spill.memory_budget import Quota
from tabular.formats.protocol import Morsel, given_morsel, run_morsels
from tabular.plan import nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.terms import Term, Window, columns_of


def external_window(
    quota: Quota, node: nodes.Windows, rows: Iterator[Batch], ordered: bool
) -> Iterator[Morsel]:
    passes: dict[tuple[Term, ...], dict[str, Window]] = defaultdict(dict)
    for name, window in node.windows.items():
        passes[window.partition_by][name] = window
    if unpartitioned := passes.pop((), None):
        rows = _over_all_rows(quota, rows, unpartitioned)
    position = unused_name("position", node.schema)
    numbered = add_positions(rows, position) if passes else rows
    morsels: Iterator[Morsel] = map(given_morsel, numbered)
    for k, (keys, windows) in enumerate(passes.items()):
        work = partial(_over_partitions, windows, position if k else None)
        operator = PartitionedOperator(quota.budget.quota(), keys, work, "a window's partition")
        morsels = operator.morsels(run_morsels(morsels))
    if passes and ordered:
        morsels = restore_order(quota.budget, morsels, position)
    return map_morsels(morsels, lambda batch: batch.select(node.schema))


def _over_partitions(windows: Mapping[str, Window], position: str | None, rows: Batch) -> Batch:
    """With a `position`, an earlier pass has left the rows out of order."""
    rows = sort_batch(rows, by_position(position)) if position else rows
    return window_functions.add_windows(rows, windows)


def _over_all_rows(
    quota: Quota, rows: Iterator[Batch], windows: Mapping[str, Window]
) -> Iterator[Batch]:
    """Only the columns that the windows read are held in memory. The others wait on disk."""
    partition, read = quota.spill(rows), columns_of(windows.values())
    # Taking every row copies it, which lets go of the rest of its chunk.
    narrow = (x.select(read).take(np.arange(len(x))) for x in partition.batches())
    whole = quota.budget.collect_whole(narrow, "a window without partitions")
    added = window_functions.add_windows(whole, windows).select(windows)

    def attach_results() -> Iterator[Batch]:
        start = 0
        for batch in partition.batches():
            yield Batch(batch.columns | added.slice(start, start := start + len(batch)).columns)

    return attach_results()
