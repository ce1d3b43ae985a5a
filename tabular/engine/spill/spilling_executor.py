"""An executor whose operators gather their input up to a limit, and beyond it go to disk.

Whatever is in memory, the whole input or a part of it, is worked on by the usual operators.
"""

from __future__ import annotations

from collections.abc import Iterator

from tabular.column import Batch, Schema
from tabular.engine.physical.properties import unordered_nodes
from tabular.engine.pipeline.executor import Executor, run_on
from tabular.engine.pipeline.morsels import morsels_of, sliced
from tabular.engine.spill import (
    external_aggregate,
    external_distinct,
    external_sort,
    external_window,
    grace_join,
)
from tabular.engine.spill.buffering import Rows, Shrink, gather, weight
from tabular.engine.spill.memory_budget import Budget, Share
from tabular.engine.spill.spill_files import SpilledPartition
from tabular.formats.protocol import Morsel, run_morsels
from tabular.plan import nodes


class SpillingExecutor(Executor):
    """Runs `root` in about `limit` bytes, beside the frames that it reads and the one it makes."""

    def __init__(self, root: nodes.Plan, limit: int, measures: bool = False) -> None:
        super().__init__(measures)
        self.budget = Budget(limit)
        self.unordered = unordered_nodes(root)
        self._kept: dict[nodes.Plan, Batch | SpilledPartition] = {}

    def close(self) -> None:
        self.budget.close()

    def _stream(self, plan: nodes.Plan, whole: bool) -> Iterator[Morsel]:
        result: Batch | Iterator[Morsel]
        match plan:
            case nodes.Sort():
                result = external_sort.sort(self, plan)
            case nodes.Aggregate():
                result = external_aggregate.aggregate(self, plan)
            case nodes.Windows():
                result = external_window.add_windows(self, plan)
            case nodes.Binary():
                result = grace_join.join(self, plan, whole)
            case nodes.Distinct():
                result = external_distinct.distinct(self, plan)
            case nodes.Sample():
                result = external_distinct.sample(self, plan)
            case nodes.Slice() if plan.offset < 0:
                result = external_distinct.tail(self, plan)
            case nodes.Slice():
                result = sliced(self.stream(plan.input), plan.offset, plan.length)
            case nodes.Shared():
                return self._again(plan, whole)
            case nodes.MapBatches(streamable=False):
                rows = self.gather(plan.input)[1]
                result = self.run(plan, self.budget.whole(rows, "a function of the whole frame"))
            case _:
                return super()._stream(plan, whole)
        if isinstance(result, Batch):
            morsels = morsels_of(self._counted(plan, result), whole)
            return self.budget.holding(weight(result), morsels)
        return self._each_measured(plan, result)

    def gather(self, plan: nodes.Plan, shrink: Shrink | None = None) -> tuple[Share, Rows]:
        """An operator's share of the memory that its input leaves, and that input's rows."""
        if isinstance(plan, nodes.Source) and weight(plan.batch) <= self.budget.share().load:
            return self.budget.share(), self._counted(plan, plan.batch)
        return self.gather_morsels(self.stream(plan), plan.schema, shrink)

    def gather_morsels(
        self, morsels: Iterator[Morsel], schema: Schema, shrink: Shrink | None = None
    ) -> tuple[Share, Rows]:
        share = self.budget.share()
        return share, gather(run_morsels(morsels), share.load, shrink, Batch.empty(schema))

    def run(self, node: nodes.Plan, *inputs: Batch) -> Batch:
        """A node's result for inputs in memory."""
        with self.timing(node):
            return run_on(node, *inputs)

    def _again(self, node: nodes.Shared, whole: bool) -> Iterator[Morsel]:
        if node not in self._kept:
            share, rows = self.gather(node.input)
            if isinstance(rows, Batch):
                self.budget.hold(weight(self._counted(node, rows)))
            self._kept[node] = rows if isinstance(rows, Batch) else share.written(rows)
        if isinstance(kept := self._kept[node], Batch):
            return morsels_of(kept, whole)
        return kept.morsels(self.budget.share().morsel)
