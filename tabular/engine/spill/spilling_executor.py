"""The out-of-core executor: buffers each blocking operator's input, and spills what is too large.

What is in memory, the whole input or one partition, goes to the usual operators.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tabular.column import Batch, Schema
from tabular.engine.operators.distinct import first_and_last
from tabular.engine.operators.hash_aggregate.sink import has_partial_states
from tabular.engine.operators.hash_join.hash_join import HashJoin, can_stream_probe
from tabular.engine.operators.sort.order_by import sort_batch
from tabular.engine.physical.properties import unordered_nodes
from tabular.engine.pipeline.executor import Executor
from tabular.engine.pipeline.morsels import map_morsels, morsels_of, slice_morsels
from tabular.engine.spill.buffering import (
    Rows,
    Shrink,
    as_batches,
    buffer_rows,
    buffer_tail,
    footprint,
)
from tabular.engine.spill.external_aggregate import (
    aggregate_rows,
    aggregate_states,
    external_distinct,
)
from tabular.engine.spill.external_sample import external_sample
from tabular.engine.spill.external_sort import external_sort
from tabular.engine.spill.external_window import external_window
from tabular.engine.spill.grace_join import GraceJoin
from tabular.engine.spill.memory_budget import MemoryBudget, Quota
from tabular.engine.spill.spill_files import SpilledPartition
from tabular.formats.protocol import Morsel, run_morsels
from tabular.plan import nodes


class SpillingExecutor(Executor):
    """Runs `root` in about `limit` bytes, beside the frames that it reads and the one it makes."""

    def __init__(self, root: nodes.Plan, limit: int, measures: bool = False) -> None:
        super().__init__(measures)
        self.budget = MemoryBudget(limit)
        self._unordered = unordered_nodes(root)
        self._kept: dict[nodes.Plan, Batch | SpilledPartition] = {}

    def close(self) -> None:
        self.budget.close()

    def _stream(self, plan: nodes.Plan, whole: bool) -> Iterator[Morsel]:
        result: Batch | Iterator[Morsel]
        match plan:
            case nodes.Aggregate() if has_partial_states(plan):
                streaming = plan.replace(small_input=False) if plan.small_input else plan
                sink = self.aggregate_sink(streaming, portable=True)
                result = aggregate_states(self.budget.quota(), plan, sink)
            case nodes.Sort() | nodes.Aggregate() | nodes.Windows() | nodes.Distinct():
                result = self._run_blocking(plan)
            case nodes.Sample() | nodes.MapBatches(streamable=False):
                result = self._run_blocking(plan)
            case nodes.Binary():
                result = self._join(plan, whole)
            case nodes.Slice() if plan.offset < 0:
                batches = run_morsels(self.stream(plan.input))
                result = self._run_in_memory(plan, buffer_tail(batches, plan.schema, -plan.offset))
            case nodes.Slice():
                result = slice_morsels(self.stream(plan.input), plan.offset, plan.length)
            case nodes.Shared():
                return self._stream_shared(plan, whole)
            case _:
                return super()._stream(plan, whole)
        if isinstance(result, Batch):
            morsels = morsels_of(self._count_rows(plan, result), whole)
            return self.budget.reserve_during(footprint(result), morsels)
        return self._measure_each(plan, result)

    def _run_blocking(self, node: nodes.Unary) -> Batch | Iterator[Morsel]:
        """An operator that needs all its input: in memory if that fits, else its external form."""
        if isinstance(node, nodes.Sort) and node.limit is not None:
            top_n = partial(sort_batch, keys=node.keys, limit=node.limit)
            morsels = map_morsels(self.stream(node.input), top_n)
            quota, rows = self._buffer_morsels(morsels, node.schema, top_n)
        elif isinstance(node, nodes.Distinct):
            quota, rows = self._buffer_input(node.input, partial(first_and_last, keys=node.keys))
        else:
            quota, rows = self._buffer_input(node.input)
        if isinstance(rows, Batch):
            return self._run_in_memory(node, rows)
        match node:
            case nodes.Sort():
                return external_sort(quota, node, rows)
            case nodes.Windows():
                return external_window(quota, node, rows, node not in self._unordered)
            case nodes.Distinct():
                return external_distinct(quota, node, rows, node not in self._unordered)
            case nodes.Sample():
                return external_sample(quota, node, rows)
            case nodes.Aggregate() if node.keys:
                return aggregate_rows(quota, node, rows)
            case nodes.Aggregate():
                need = "an aggregate of all the rows"
            case _:
                need = "a function of the whole frame"
        return self._run_in_memory(node, self.budget.collect_whole(rows, need))

    def _join(self, node: nodes.Binary, whole: bool) -> Batch | Iterator[Morsel]:
        budget, left = self.budget, None
        quota, right = self._buffer_input(node.right)
        if not node.right_keys:
            right = budget.collect_whole(right, "the right side of a join without keys")
        if isinstance(right, Batch):
            if isinstance(node, nodes.Join) and can_stream_probe(node):
                return self._stream_probe_side(node, right, whole)
            with budget.reserve(footprint(right)):
                quota, left = self._buffer_input(node.left)
            if isinstance(left, Batch) or not node.left_keys:
                left = budget.collect_whole(left, "the left side of a join without keys")
                return self._run_in_memory(node, left, right)
        right = as_batches(right)  # so that this name does not keep the rows once they are spilled
        join = GraceJoin(quota, node, right, node not in self._unordered)
        if left is None:
            quota, left = self._buffer_input(node.left)
        return join.probe(quota, as_batches(left))

    def _stream_probe_side(self, node: nodes.Join, right: Batch, whole: bool) -> Iterator[Morsel]:
        with self.timing(node):
            join = HashJoin(node, right)
        held = 2 * footprint(right)  # with its hash table
        with self.budget.reserve(held):
            left = self.stream(node.left, whole)
        return self.budget.reserve_during(held, map_morsels(left, join))

    def _buffer_input(self, plan: nodes.Plan, shrink: Shrink | None = None) -> tuple[Quota, Rows]:
        """An operator's quota of the memory that its input leaves, and that input's rows."""
        quota = self.budget.quota()
        if isinstance(plan, nodes.Source) and footprint(plan.batch) <= quota.buffer_bytes:
            return quota, self._count_rows(plan, plan.batch)
        return self._buffer_morsels(self.stream(plan), plan.schema, shrink)

    def _buffer_morsels(
        self, morsels: Iterator[Morsel], schema: Schema, shrink: Shrink | None = None
    ) -> tuple[Quota, Rows]:
        quota, batches = self.budget.quota(), run_morsels(morsels)
        return quota, buffer_rows(batches, quota.buffer_bytes, shrink, Batch.empty(schema))

    def _run_in_memory(self, node: nodes.Plan, *inputs: Batch) -> Batch:
        """A node's result for inputs in memory."""
        sources = (nodes.Source(batch, batch.schema) for batch in inputs)
        with self.timing(node):
            return Executor().collect(node.with_inputs(*sources))

    def _stream_shared(self, node: nodes.Shared, whole: bool) -> Iterator[Morsel]:
        if node not in self._kept:
            quota, rows = self._buffer_input(node.input)
            if isinstance(rows, Batch):
                self.budget.reserve_for_query(footprint(self._count_rows(node, rows)))
            self._kept[node] = rows if isinstance(rows, Batch) else quota.spill(rows)
        if isinstance(kept := self._kept[node], Batch):
            return morsels_of(kept, whole)
        return kept.morsels(self.budget.quota().morsel_bytes)
