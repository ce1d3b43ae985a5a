"""The grace hash join: both sides are hash-partitioned to disk, and joined a pair at a time.

A pair that is still too large is partitioned again with another hash.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from tabular import dtypes
from tabular.column import Batch, FixedColumn, Schema
from tabular.engine.keys.normalisation import numbers
from tabular.engine.operators.asof_join import join_asof
from tabular.engine.operators.hash_join.hash_join import HashJoin, join_batches
from tabular.engine.physical.pipelines import has_word_keys
from tabular.engine.pipeline.morsels import map_morsels, morsels_of
from tabular.engine.pipeline.scheduler import Pipeline
from tabular.engine.pipeline.sources import MorselSource
from tabular.engine.spill.deferred_columns import DeferredColumns
from tabular.engine.spill.external_sort import add_positions, restore_order, sort_by_position
from tabular.engine.spill.memory_budget import Quota
from tabular.engine.spill.spill_files import SpilledPartition
from tabular.formats.protocol import Morsel
from tabular.plan import nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.optimiser.rewrite import terms_of
from tabular.plan.terms import columns_of

_AFTER_THE_LEFT = 1 << 62


class GraceJoin:
    """Partitions the build (right) side at once, before the probe side takes any memory."""

    def __init__(
        self, quota: Quota, node: nodes.Binary, right: Iterator[Batch], ordered: bool
    ) -> None:
        self._node = node
        self._ordered = ordered and (not isinstance(node, nodes.Join) or node.keeps_order)
        taken = node.schema, node.left.schema, node.right.schema
        self._position = unused_name("position", *taken)
        self._unmatched = unused_name("unmatched", *taken)
        if self._ordered and _is_full(node):
            right = add_positions(right, self._unmatched, _AFTER_THE_LEFT)
        self._rights = quota.spill_by_hash(right, node.right_keys, 0)

    def probe(self, quota: Quota, left: Iterator[Batch]) -> Iterator[Morsel]:
        node, rights, position = self._node, self._rights, self._position
        if not self._ordered:
            return quota.reserve_for_reading(_PartitionJoiner(quota, node).morsels(left, rights, 0))
        if isinstance(node, nodes.Join) and not _is_full(node) and _has_left_payload(node):
            return _join_keys_only(quota, node, left, rights, position)
        joiner = _PartitionJoiner(quota, _carry_positions(node, position, self._unmatched))
        morsels = joiner.morsels(add_positions(left, position), rights, 0)
        if _is_full(node):
            morsels = map_morsels(morsels, partial(_put_unmatched_last, position, self._unmatched))
        return restore_order(quota.budget, quota.reserve_for_reading(morsels), position)


def _left_columns_read(node: nodes.Join) -> list[str]:
    read = columns_of(terms_of(node))
    return [name for name in node.left.schema if name in read]


def _has_left_payload(node: nodes.Join) -> bool:
    return bool({*node.left.schema} & {*node.schema} - {*_left_columns_read(node)})


def _join_keys_only(
    quota: Quota,
    node: nodes.Join,
    left: Iterator[Batch],
    rights: list[SpilledPartition],
    position: str,
) -> Iterator[Morsel]:
    """A join in the left order, which partitions and sorts only the left columns that it reads."""
    read = _left_columns_read(node)
    deferred = DeferredColumns(quota, [name for name in node.schema if name in node.left.schema])
    schema = Schema({**node.left.schema.select(read), position: dtypes.int64})
    keep = *(name for name in node.schema if name not in node.left.schema), position
    narrow = replace(node, left=nodes.empty_source(schema), keep=keep)
    keys = add_positions(deferred.spill_from(left, read), position)
    morsels = quota.reserve_for_reading(_PartitionJoiner(quota, narrow).morsels(keys, rights, 0))
    morsels = deferred.rejoin(sort_by_position(quota.budget, morsels, position), position)
    return map_morsels(morsels, lambda batch: batch.select(node.schema))


def _is_full(node: nodes.Binary) -> bool:
    return isinstance(node, nodes.Join) and node.kind == "full"


def _carry_positions(node: nodes.Binary, position: str, unmatched: str) -> nodes.Binary:
    """The same join, passing on the positions of the left rows, and if it is full of the right."""

    def with_column(side: nodes.Plan, name: str) -> nodes.Plan:
        return nodes.empty_source(Schema({**side.schema, name: dtypes.int64}))

    if isinstance(node, nodes.Join) and node.keep is not None:
        node = replace(node, keep=(*node.keep, position, *[unmatched] * _is_full(node)))
    right = with_column(node.right, unmatched) if _is_full(node) else node.right
    return node.with_inputs(with_column(node.left, position), right)


def _put_unmatched_last(position: str, unmatched: str, rows: Batch) -> Batch:
    """A right row that matched nothing has no left position, and takes its own."""
    columns = dict(rows.columns)
    left, right = columns[position], columns.pop(unmatched)
    assert isinstance(left, FixedColumn) and isinstance(right, FixedColumn)
    if left.valid is not None:
        columns[position] = numbers(np.where(left.valid, left.values.numpy(), right.values.numpy()))
    return Batch(columns)


@dataclass
class _PartitionJoiner:
    quota: Quota
    node: nodes.Binary

    def morsels(
        self, left: Iterator[Batch], rights: list[SpilledPartition], depth: int
    ) -> Iterator[Morsel]:
        """The joined rows, in no particular order."""
        lefts = self.quota.spill_by_hash(left, self.node.left_keys, depth, len(rights))
        pairs = list(zip(lefts, rights, strict=True))
        total = sum(self._footprint(*pair) for pair in pairs)
        return chain.from_iterable(
            self._join_pair(*x, depth, self._footprint(*x) < total) for x in pairs
        )

    def _footprint(self, left: SpilledPartition, right: SpilledPartition) -> int:
        """The footprint of what must be in memory together."""
        return right.footprint + (0 if self._streams else left.footprint)

    @property
    def _streams(self) -> bool:
        return isinstance(self.node, nodes.Join) and has_word_keys(self.node)

    def _join_pair(
        self, left: SpilledPartition, right: SpilledPartition, depth: int, can_split: bool
    ) -> Iterator[Morsel]:
        quota, node = self.quota, self.node
        if not left.rows and not _is_full(node):
            return iter(())
        if self._footprint(left, right) > quota.buffer_bytes and can_split:
            rights = quota.spill_by_hash(right.batches(), node.right_keys, depth + 1)
            return self.morsels(left.batches(), rights, depth + 1)
        return chain.from_iterable(map(morsels_of, self._join(left, right)))

    def _join(self, left: SpilledPartition, right: SpilledPartition) -> Iterator[Batch]:
        node, most = self.node, self.quota.round_bytes
        built = self._read_whole(right, node.right)
        if isinstance(node, nodes.Join) and self._streams:
            morsels = left.morsels(self.quota.morsel_bytes)
            source = MorselSource(None, node.left.schema, morsels, left.rows, runs_pipelines=False)
            # Its size is not that of the whole input, of which the plan's statistics speak.
            node = node.with_inputs(nodes.empty_source(node.left.schema), node.right)
            return HashJoin(node, built).join(Pipeline(source), most)
        whole = self._read_whole(left, node.left)
        if isinstance(node, nodes.AsofJoin):
            return iter([join_asof(node, whole, built)])
        assert isinstance(node, nodes.Join)
        return join_batches(node, whole, built, most)

    def _read_whole(self, partition: SpilledPartition, side: nodes.Plan) -> Batch:
        if partition.footprint > self.quota.buffer_bytes:
            need = "a join with many rows of one key"
            return self.quota.budget.collect_whole(partition.batches(), need)
        return partition.read() if partition.rows else Batch.empty(side.schema)
