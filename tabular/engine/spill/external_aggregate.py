"""Group-by within a limit. Partial states go to disk where there are any, and else the rows do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tabular import dtypes
from tabular.column import Batch
from tabular.engine.operators.hash_aggregate.partial_states import (
    as_partials,
    finish_states,
    finished_columns,
    merge_states,
)
from tabular.engine.operators.hash_aggregate.sink import Fold, can_fold, rows_of
from tabular.engine.pipeline.executor import run_on
from tabular.engine.spill.buffering import gather
from tabular.engine.spill.external_groups import Grouping
from tabular.engine.spill.external_sort import in_first_order, with_positions
from tabular.formats.protocol import Morsel
from tabular.plan import nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.terms import Reduce, Ref

if TYPE_CHECKING:
    from tabular.engine.spill.spilling_executor import SpillingExecutor


def aggregate(executor: SpillingExecutor, node: nodes.Aggregate) -> Batch | Iterator[Morsel]:
    position = unused_name("position", {*node.schema, *node.input.schema})
    result = (_by_states if can_fold(node) else _by_rows)(executor, node, position)
    if isinstance(result, Batch) or not node.maintain_order:
        return result
    return in_first_order(executor.budget, result, position)


def _by_states(
    executor: SpillingExecutor, node: nodes.Aggregate, position: str
) -> Batch | Iterator[Morsel]:
    fold = Fold(executor, replace(node, small_input=False) if node.small_input else node, True)
    share = executor.budget.share()
    most = share.load // 2 if node.keys else None
    rounds = [fold.run(most)]
    if fold.is_over:
        with executor.timing(node):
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
    return Grouping(share, keys, finish, "a group", shrink).morsels(states)


def _by_rows(
    executor: SpillingExecutor, node: nodes.Aggregate, position: str
) -> Batch | Iterator[Morsel]:
    share, rows = executor.gather(node.input)
    if isinstance(rows, Batch) or not node.keys:
        return executor.run(node, executor.budget.whole(rows, "an aggregate of all the rows"))
    if node.maintain_order:
        rows = with_positions(rows, position)
        first = Reduce(dtypes.int64, "min", (Ref(dtypes.int64, position),))
        node = replace(node, aggregates={**node.aggregates, position: first})
    return Grouping(share, list(node.keys.values()), partial(run_on, node), "a group").morsels(rows)
