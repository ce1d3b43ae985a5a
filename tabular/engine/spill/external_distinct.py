"""The operators that only pick rows, within a limit: distinct, sample and tail."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tabular.column import Batch
from tabular.engine.keys.normalisation import numbers
from tabular.engine.operators import distinct as in_memory
from tabular.engine.operators.sample import sampled_rows
from tabular.engine.spill.buffering import joined
from tabular.engine.spill.external_groups import Grouping
from tabular.engine.spill.external_sort import in_first_order, with_positions
from tabular.formats.protocol import Morsel, given_morsel, run_morsels
from tabular.plan import nodes
from tabular.plan.node_builder import unused_name

if TYPE_CHECKING:
    from tabular.engine.spill.spilling_executor import SpillingExecutor


def distinct(executor: SpillingExecutor, node: nodes.Distinct) -> Batch | Iterator[Morsel]:
    shrink = partial(in_memory.first_and_last, keys=node.keys)
    share, rows = executor.gather(node.input, shrink)
    if isinstance(rows, Batch):
        return executor.run(node, rows)
    keys, work = list(node.refs(node.keys).values()), partial(in_memory.distinct, node=node)
    grouping = Grouping(share, keys, work, "a row", shrink)
    if node in executor.unordered:
        return grouping.morsels(rows)
    position = unused_name("position", node.schema)
    morsels = grouping.morsels(with_positions(rows, position))
    return in_first_order(executor.budget, morsels, position)


def sample(executor: SpillingExecutor, node: nodes.Sample) -> Batch | Iterator[Morsel]:
    share, rows = executor.gather(node.input)
    if isinstance(rows, Batch):
        return executor.run(node, rows)
    part, position = share.written(rows), unused_name("position", node.schema)
    chosen = sampled_rows(part.rows, node, row_bytes=16)
    places = np.argsort(chosen, kind="stable")
    chosen = chosen[places]

    def picked() -> Iterator[Morsel]:
        start = 0
        for batch in part.batches():
            low, high = np.searchsorted(chosen, [start, start + len(batch)])
            some = batch.take(chosen[low:high] - start)
            if node.shuffle:
                some.columns[position] = numbers(places[low:high])
            yield given_morsel(some)
            start += len(batch)

    return in_first_order(executor.budget, picked(), position) if node.shuffle else picked()


def tail(executor: SpillingExecutor, node: nodes.Slice) -> Batch:
    """A slice that counts from the end. Earlier rows are dropped as later ones come."""
    held, count = deque([Batch.empty(node.schema)]), 0
    for batch in run_morsels(executor.stream(node.input)):
        held.append(batch)
        count += len(batch)
        while count - len(held[0]) >= -node.offset:
            count -= len(held.popleft())
    return executor.run(node, joined(held))
