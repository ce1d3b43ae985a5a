"""External sampling: the rows are spilled to be counted, then read back and picked."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tabular.column import Batch
from tabular.engine.keys.normalisation import numbers
from tabular.engine.operators.sample import choose_sample_rows
from tabular.engine.spill.external_sort import restore_order
from tabular.engine.spill.memory_budget import Quota
from tabular.formats.protocol import Morsel, given_morsel
from tabular.plan import nodes
from tabular.plan.node_builder import unused_name


def external_sample(quota: Quota, node: nodes.Sample, rows: Iterator[Batch]) -> Iterator[Morsel]:
    partition, position = quota.spill(rows), unused_name("position", node.schema)
    chosen = choose_sample_rows(partition.rows, node, row_bytes=16)
    places = np.argsort(chosen, kind="stable")
    chosen = chosen[places]

    def pick_rows() -> Iterator[Morsel]:
        start = 0
        for batch in partition.batches():
            low, high = np.searchsorted(chosen, [start, start + len(batch)])
            some = batch.take(chosen[low:high] - start)
            if node.shuffle:
                some.columns[position] = numbers(places[low:high])
            yield given_morsel(some)
            start += len(batch)

    return restore_order(quota.budget, pick_rows(), position) if node.shuffle else pick_rows()
