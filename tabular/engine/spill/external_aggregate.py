"""Group-by within a limit. Partial states go to disk where there are any, and else the rows do."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from tabular import dtypes
from tabular.column import Batch
from tabular.engine.operators.distinct import distinct, first_and_last
from tabular.engine.operators.hash_aggregate.group_by import aggregate_batch
from tabular.engine.operators.hash_aggregate.partial_states import (
    as_partials,
    finish_states,
    finished_columns,
    merge_states,
)
from tabular.engine.operators.hash_aggregate.sink import Fold, rows_of
from tabular.engine.partitioning.by_hash import parts_by_hash
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.engine.pipeline.morsels import morsels_of
from tabular.engine.spill.buffering import Shrink, gather
from tabular.engine.spill.external_sort import in_first_order, with_positions
from tabular.engine.spill.memory_budget import Share
from tabular.engine.spill.spill_files import SpilledPartition
from tabular.formats.protocol import Morsel
from tabular.plan import nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.terms import Reduce, Ref, Term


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


def aggregate_states(share: Share, node: nodes.Aggregate, fold: Fold) -> Batch | Iterator[Morsel]:
    """Aggregate through the sink, spilling its partial states whenever they fill the buffer."""
    position = unused_name("position", node.schema, node.input.schema)
    most = share.load // 2 if node.keys else None
    rounds = [fold.run(most)]
    if fold.is_over:
        with fold.timing():
            return rows_of(node, rounds[0][0].finish(rounds[0][1]))

    def next_states() -> Batch | None:
        if not rounds and fold.is_over:
            return None
        aggregation, tables = rounds.pop() if rounds else fold.run(most)
        return as_partials(node, aggregation.partials(tables, merged=False))

    def finish(states: Batch) -> Batch:
        return Batch(
            dict(zip([*node.schema, position], finished_columns(node, states), strict=False))
        )

    shrink = partial(merge_states, node)
    states = gather(iter(next_states, None), share.load, shrink)
    if isinstance(states, Batch):
        return finish_states(node, states)
    keys = list(node.refs(node.keys).values())
    morsels = Grouping(share, keys, finish, "a group", shrink).morsels(states)
    return in_first_order(share.budget, morsels, position) if node.maintain_order else morsels


def aggregate_rows(share: Share, node: nodes.Aggregate, rows: Iterator[Batch]) -> Iterator[Morsel]:
    """For an aggregate with keys that has no partial states: the rows themselves are spilled."""
    position = unused_name("position", node.schema, node.input.schema)
    if node.maintain_order:
        rows = with_positions(rows, position)
        first = Reduce(dtypes.int64, "min", (Ref(dtypes.int64, position),))
        node = replace(node, aggregates={**node.aggregates, position: first})
    keys = list(node.keys.values())
    morsels = Grouping(share, keys, partial(aggregate_batch, node), "a group").morsels(rows)
    return in_first_order(share.budget, morsels, position) if node.maintain_order else morsels


def external_distinct(
    share: Share, node: nodes.Distinct, rows: Iterator[Batch], ordered: bool
) -> Iterator[Morsel]:
    keys, shrink = list(node.refs(node.keys).values()), partial(first_and_last, keys=node.keys)
    grouping = Grouping(share, keys, partial(distinct, node=node), "a row", shrink)
    if not ordered:
        return grouping.morsels(rows)
    position = unused_name("position", node.schema)
    return in_first_order(share.budget, grouping.morsels(with_positions(rows, position)), position)
