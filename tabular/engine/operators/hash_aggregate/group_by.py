"""Runs an `Aggregate` node, streaming where its keys and aggregates allow."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tabular.column import Batch, Column
from tabular.column.take import take_all
from tabular.devices.cpu import zeros
from tabular.devices.pool import parallel_map
from tabular.engine.keys.group_ids import Groups, number_groups
from tabular.engine.keys.normalisation import numeric_key
from tabular.engine.operators.hash_aggregate.materialised import reduce_groups
from tabular.engine.operators.hash_aggregate.sink import Fold, can_fold, has_known_texts, rows_of
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.plan import nodes

if TYPE_CHECKING:
    from tabular.engine.pipeline.executor import Executor


def run_aggregate(executor: Executor, node: nodes.Aggregate) -> Batch:
    # Text that is not encoded yet is numbered sooner in one go than batch by batch.
    if can_fold(node) and not (node.small_input and not has_known_texts(node.input, node)):
        aggregation, tables = Fold(executor, node).run()
        with executor.timing(node):
            return rows_of(node, aggregation.finish(tables))
    batch = executor.collect(node.input)
    with executor.timing(node):
        return rows_of(node, _in_memory(batch, node))


def _in_memory(batch: Batch, node: nodes.Aggregate) -> list[Column]:
    reduces = list(node.aggregates.values())
    if not node.keys:
        return reduce_groups(batch, reduces, Groups(zeros(len(batch), np.int32), 1))
    keys = evaluate(list(node.keys.values()), batch)
    groups, first_rows = number_groups(parallel_map(numeric_key, keys), len(batch))
    return [*take_all(keys, first_rows), *reduce_groups(batch, reduces, groups)]
