"""External sampling: the rows are spilled to be counted, then read back and picked."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tabular import dtypes
from tabular.column import Batch
from tabular.engine.keys.normalisation import numbers
from tabular.engine.operators.sample import choose_sample_rows
from tabular.engine.spill.external_sort import external_sort
from tabular.engine.spill.memory_budget import Quota
from tabular.formats.protocol import Morsel, given_morsel
from tabular.plan import nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.terms import Ref, SortKey


def external_sample(quota: Quota, node: nodes.Sample, rows: Iterator[Batch]) -> Iterator[Morsel]:
    """Shuffled rows have one more column, which says where each belongs."""
    partition, position = quota.spill(rows), unused_name("position", node.schema)
    chosen = choose_sample_rows(partition.rows, node, row_bytes=16)
    places = np.argsort(chosen, kind="stable")
    chosen = chosen[places]

    def pick_rows() -> Iterator[Batch]:
        start = 0
        for batch in partition.batches():
            low, high = np.searchsorted(chosen, [start, start + len(batch)])
            some = batch.take(chosen[low:high] - start)
            if node.shuffle:
                some.columns[position] = numbers(places[low:high])
            yield some
            start += len(batch)

    if not (node.shuffle and len(chosen)):
        return map(given_morsel, pick_rows())
    return external_sort(quota, pick_rows(), [SortKey(Ref(dtypes.int64, position))])
