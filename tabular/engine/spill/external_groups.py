"""Operators on groups, on disk: rows are divided by the hash of their keys, so no group is cut."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from tabular.column import Batch
from tabular.engine.partitioning.by_hash import parts_by_hash
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.engine.pipeline.morsels import morsels_of
from tabular.engine.spill.buffering import Shrink, gather
from tabular.engine.spill.memory_budget import Share
from tabular.engine.spill.spill_files import SpilledPartition
from tabular.formats.protocol import Morsel
from tabular.plan.terms import Term


def by_hash(
    share: Share, batches: Iterator[Batch], keys: Sequence[Term], count: int, depth: int
) -> list[SpilledPartition]:
    """The rows in parts. Each `depth` has a hash of its own, which divides a part again."""
    return share.divided(batches, lambda x: parts_by_hash(evaluate(keys, x), count, depth), count)


@dataclass
class Grouping:
    """Does some `work` on all the rows of each key together. `need` names it in a warning."""

    share: Share
    keys: Sequence[Term]
    work: Callable[[Batch], Batch]
    need: str
    shrink: Shrink | None = None

    def morsels(self, batches: Iterator[Batch]) -> Iterator[Morsel]:
        """The results, in no particular order."""
        return self.share.while_reading(self._divided(batches, 0))

    def _divided(self, batches: Iterator[Batch], depth: int) -> Iterator[Morsel]:
        parts = by_hash(self.share, batches, self.keys, self.share.part_count, depth)
        rows = sum(part.rows for part in parts)
        return chain.from_iterable(self._of(part, depth, part.rows < rows) for part in parts)

    def _of(self, part: SpilledPartition, depth: int, can_divide: bool) -> Iterator[Morsel]:
        share = self.share
        if part.weight <= share.morsel:
            return part.morsels(2 * share.morsel, self.work)
        if part.weight <= share.load:
            return morsels_of(self.work(part.read()))
        rows = gather(part.batches(), share.load, self.shrink)
        if isinstance(rows, Batch):
            return morsels_of(self.work(rows))
        if can_divide:
            return self._divided(rows, depth + 1)
        return morsels_of(self.work(share.budget.whole(rows, self.need)))
