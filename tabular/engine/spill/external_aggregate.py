"""External hash aggregation and DISTINCT, by recursive hash partitioning.

Partial states are spilled where the aggregates have them, and otherwise the input rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from tabular import dtypes
from tabular.column import Batch
from tabular.engine.operators.distinct import distinct, first_and_last
from tabular.engine.operators.hash_aggregate.materialised import aggregate_batch
from tabular.engine.operators.hash_aggregate.partial_states import (
    finish_states,
    finished_columns,
    merge_states,
)
from tabular.engine.pipeline.morsels import morsels_of
from tabular.engine.spill.buffering import Shrink, buffer_rows
from tabular.engine.spill.external_sort import add_positions, restore_order
from tabular.engine.spill.memory_budget import Quota
from tabular.engine.spill.spill_files import SpilledPartition
from tabular.formats.protocol import Morsel
from tabular.plan import nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.terms import Reduce, Ref, Term


@dataclass
class PartitionedOperator:
    """Does some `work` on all the rows of each key together. `need` names it in a warning."""

    quota: Quota
    keys: Sequence[Term]
    work: Callable[[Batch], Batch]
    need: str
    shrink: Shrink | None = None

    def morsels(self, batches: Iterator[Batch], position: str | None = None) -> Iterator[Morsel]:
        """The results, in no order unless they have a `position` column, which is then dropped."""
        morsels = self.quota.reserve_for_reading(self._repartition(batches, 0))
        return restore_order(self.quota.budget, morsels, position) if position else morsels

    def _repartition(self, batches: Iterator[Batch], depth: int) -> Iterator[Morsel]:
        partitions = self.quota.spill_by_hash(batches, self.keys, depth)
        rows = sum(x.rows for x in partitions)
        return chain.from_iterable(self._run(x, depth, x.rows < rows) for x in partitions)

    def _run(self, partition: SpilledPartition, depth: int, can_split: bool) -> Iterator[Morsel]:
        quota = self.quota
        if partition.footprint <= quota.morsel_bytes:
            return partition.morsels(2 * quota.morsel_bytes, self.work)
        if partition.footprint <= quota.buffer_bytes:
            return morsels_of(self.work(partition.read()))
        rows = buffer_rows(partition.batches(), quota.buffer_bytes, self.shrink)
        if can_split and not isinstance(rows, Batch):
            return self._repartition(rows, depth + 1)
        return morsels_of(self.work(quota.budget.collect_whole(rows, self.need)))


def aggregate_states(
    quota: Quota, node: nodes.Aggregate, rounds: Iterator[Batch]
) -> Batch | Iterator[Morsel]:
    """Finish an aggregate from its partial states, which spill if they fill the buffer."""
    position = unused_name("position", node.schema, node.input.schema)

    def finish(states: Batch) -> Batch:
        columns = finished_columns(node, states)
        return Batch(dict(zip([*node.schema, position], columns, strict=False)))

    shrink = partial(merge_states, node)
    states = buffer_rows(rounds, quota.buffer_bytes, shrink)
    if isinstance(states, Batch):
        return finish_states(node, states)
    keys = list(node.refs(node.keys).values())
    operator = PartitionedOperator(quota, keys, finish, "a group", shrink)
    return operator.morsels(states, position if node.maintain_order else None)


def aggregate_rows(quota: Quota, node: nodes.Aggregate, rows: Iterator[Batch]) -> Iterator[Morsel]:
    """For an aggregate with keys that has no partial states: the rows themselves are spilled."""
    position = unused_name("position", node.schema, node.input.schema)
    if node.maintain_order:
        rows = add_positions(rows, position)
        first = Reduce(dtypes.int64, "min", (Ref(dtypes.int64, position),))
        node = replace(node, aggregates={**node.aggregates, position: first})
    keys, work = list(node.keys.values()), partial(aggregate_batch, node)
    operator = PartitionedOperator(quota, keys, work, "a group")
    return operator.morsels(rows, position if node.maintain_order else None)


def external_distinct(
    quota: Quota, node: nodes.Distinct, rows: Iterator[Batch], ordered: bool
) -> Iterator[Morsel]:
    keys, shrink = list(node.refs(node.keys).values()), partial(first_and_last, keys=node.keys)
    operator = PartitionedOperator(quota, keys, partial(distinct, node=node), "a row", shrink)
    if not ordered:
        return operator.morsels(rows)
    position = unused_name("position", node.schema)
    return operator.morsels(add_positions(rows, position), position)
