"""The disk exchange: rows are partitioned to spill files, and worked on a partition at a time.

A partition that is still too large is divided again. On a join that makes a grace hash join.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np

from tabular.column import Batch
from tabular.engine.operators.blocking import apply_join, apply_operator
from tabular.engine.partitioning import add_row_numbers
from tabular.engine.physical.distribution import (
    ByHash,
    ByRange,
    Exchange,
    Shuffle,
    distribute,
    is_full_join,
)
from tabular.engine.physical.pipelines import has_word_keys
from tabular.engine.pipeline.morsels import map_morsels, morsels_of, slice_morsels
from tabular.engine.spill.buffering import as_batches, buffer_rows, footprint
from tabular.engine.spill.deferred_columns import DeferredColumns
from tabular.engine.spill.external_sample import external_sample
from tabular.engine.spill.external_sort import external_sort
from tabular.engine.spill.memory_budget import MemoryBudget, Quota
from tabular.engine.spill.spill_files import SpilledPartition
from tabular.formats.protocol import Morsel, given_morsel, run_morsels
from tabular.plan import nodes


class DiskExchange(Exchange[Iterator[Batch], Iterator[Morsel]]):
    """An aggregate that has partial states is given those, in place of its input."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget

    def run(
        self, node: nodes.Plan, inputs: Sequence[Iterator[Batch]], ordered: bool
    ) -> Iterator[Morsel]:
        if isinstance(node, nodes.Sample):
            morsels = external_sample(self._budget.quota(), node, inputs[0])
        elif (plan := distribute(node, ordered, can_defer=True)).deferred:
            deferred = DeferredColumns(self._budget.quota(), plan.deferred)
            [(position, _)], moved = plan.positions, plan.shuffles[0].steps[0].inputs[0].schema
            left = deferred.spill_from(inputs[0], [name for name in moved if name != position])
            morsels = deferred.rejoin(self._follow(plan, [left, *inputs[1:]]), position)
        else:
            morsels = self._follow(plan, inputs)
        return map_morsels(morsels, lambda batch: batch.select(node.schema))

    def slice(self, rows: Iterator[Morsel], offset: int, length: int | None) -> Iterator[Morsel]:
        return slice_morsels(rows, offset, length)

    def _add_positions(self, rows: Iterator[Batch], name: str, start: int) -> Iterator[Batch]:
        for batch in rows:
            yield add_row_numbers(name, start, batch)
            start += len(batch)

    def _read(self, rows: Iterator[Morsel]) -> Iterator[Batch]:
        return run_morsels(rows)

    def _shuffle(self, shuffle: Shuffle, inputs: Sequence[Iterator[Batch]]) -> Iterator[Morsel]:
        if len(inputs) == 2:
            return self._shuffle_pair(shuffle, *inputs)
        quota = self._budget.quota()
        if shuffle.partitioning is None and shuffle.reads is not None:
            return _add_columns(quota, shuffle, quota.spill(inputs[0]), shuffle.reads)
        rows = buffer_rows(inputs[0], quota.buffer_bytes, shuffle.combine)
        if isinstance(rows, Batch) and not rows.columns and not len(rows):
            return iter(())
        if isinstance(rows, Batch) or shuffle.partitioning is None:
            result = _apply(shuffle, self._budget.collect_whole(rows, shuffle.need))
            return self._budget.reserve_during(footprint(result), morsels_of(result))
        if isinstance(shuffle.partitioning, ByRange):
            return external_sort(quota, rows, shuffle.partitioning.keys)
        return quota.reserve_for_reading(_HashPartitions(quota, shuffle).of_one(rows, 0))

    def _shuffle_pair(
        self, shuffle: Shuffle, left: Iterator[Batch], right: Iterator[Batch]
    ) -> Iterator[Morsel]:
        """The right input goes first, before the left takes any memory."""
        rights = _HashPartitions(self._budget.quota(), shuffle).spill(right, 1, 0)
        left = as_batches(buffer_rows(left, 0))  # once it has started, we know what it leaves
        quota = self._budget.quota()
        return quota.reserve_for_reading(_HashPartitions(quota, shuffle).of_two(left, rights, 0))


def _apply(shuffle: Shuffle, batch: Batch) -> Batch:
    for step in shuffle.steps:
        batch = apply_operator(step, batch)
    return batch


def _add_columns(
    quota: Quota, shuffle: Shuffle, rows: SpilledPartition, reads: set[str]
) -> Iterator[Morsel]:
    """Only the columns that are read are held in memory. The others wait on disk."""
    # Taking every row copies it, which lets go of the rest of its chunk.
    narrow = (x.select(reads).take(np.arange(len(x))) for x in rows.batches())
    added = _apply(shuffle, quota.budget.collect_whole(narrow, shuffle.need))
    added = added.select([name for name in added.columns if name not in reads])

    def attach() -> Iterator[Morsel]:
        start = 0
        for batch in rows.batches():
            own = added.slice(start, start := start + len(batch))
            yield given_morsel(Batch(batch.columns | own.columns))

    return attach()


class _HashPartitions:
    """Recursive hash partitioning, with another hash at each depth. Results come in no order."""

    def __init__(self, quota: Quota, shuffle: Shuffle) -> None:
        assert isinstance(shuffle.partitioning, ByHash)
        self._quota, self._shuffle, self._by = quota, shuffle, shuffle.partitioning
        self._node = node = shuffle.steps[0]
        self._streams_left = isinstance(node, nodes.Join) and has_word_keys(node)

    def spill(
        self, rows: Iterator[Batch], side: int, depth: int, count: int | None = None
    ) -> list[SpilledPartition]:
        count = count or self._quota.partition_count
        return self._quota.spill_partitions(rows, self._by.partitioner(side, count, depth), count)

    def of_one(self, rows: Iterator[Batch], depth: int) -> Iterator[Morsel]:
        partitions = self.spill(rows, 0, depth)
        total = sum(x.rows for x in partitions)
        return chain.from_iterable(self._run(x, depth, x.rows < total) for x in partitions)

    def _run(self, partition: SpilledPartition, depth: int, can_split: bool) -> Iterator[Morsel]:
        quota, shuffle = self._quota, self._shuffle
        if partition.footprint <= quota.morsel_bytes:
            return partition.morsels(2 * quota.morsel_bytes, partial(_apply, shuffle))
        if partition.footprint <= quota.buffer_bytes:
            return morsels_of(_apply(shuffle, partition.read()))
        rows = buffer_rows(partition.batches(), quota.buffer_bytes, shuffle.combine)
        if can_split and not isinstance(rows, Batch):
            return self.of_one(rows, depth + 1)
        return morsels_of(_apply(shuffle, quota.budget.collect_whole(rows, shuffle.need)))

    def of_two(
        self, left: Iterator[Batch], rights: list[SpilledPartition], depth: int
    ) -> Iterator[Morsel]:
        pairs = list(zip(self.spill(left, 0, depth, len(rights)), rights, strict=True))
        total = sum(self._held(*x) for x in pairs)
        return chain.from_iterable(self._run_pair(*x, depth, self._held(*x) < total) for x in pairs)

    def _held(self, left: SpilledPartition, right: SpilledPartition) -> int:
        """The footprint of what must be in memory together."""
        return right.footprint + (0 if self._streams_left else left.footprint)

    def _run_pair(
        self, left: SpilledPartition, right: SpilledPartition, depth: int, can_split: bool
    ) -> Iterator[Morsel]:
        quota, node = self._quota, self._node
        if not left.rows and not is_full_join(node):
            return iter(())
        if self._held(left, right) > quota.buffer_bytes and can_split:
            return self.of_two(left.batches(), self.spill(right.batches(), 1, depth + 1), depth + 1)
        built = self._read_whole(right, 1)
        if isinstance(node, nodes.Join) and self._streams_left:
            from tabular.engine.operators.hash_join.hash_join import join_morsels

            morsels = left.morsels(quota.morsel_bytes)
            batches = join_morsels(node, morsels, left.rows, built, quota.round_bytes)
        else:
            batches = apply_join(node, self._read_whole(left, 0), built, quota.round_bytes)
        return chain.from_iterable(map(morsels_of, batches))

    def _read_whole(self, partition: SpilledPartition, side: int) -> Batch:
        if partition.footprint > self._quota.buffer_bytes:
            return self._quota.budget.collect_whole(partition.batches(), self._shuffle.need)
        return partition.read() if partition.rows else Batch.empty(self._node.inputs[side].schema)
