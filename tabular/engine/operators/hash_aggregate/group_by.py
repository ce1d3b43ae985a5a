"""The hash aggregate operator: streaming where keys and aggregates allow, else in memory."""

from __future__ import annotations

import numpy as np

from tabular.column import Batch, Column
from tabular.column.take import take_all
from tabular.devices.cpu import zeros
from tabular.devices.pool import parallel_map
from tabular.engine.keys.group_ids import Groups, number_groups
from tabular.engine.keys.normalisation import numeric_key
from tabular.engine.operators.hash_aggregate.materialised import reduce_groups
from tabular.engine.operators.hash_aggregate.sink import can_fold, has_known_texts, rows_of
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.plan import nodes


def can_stream(node: nodes.Aggregate) -> bool:
    """Whether the input should go through the sink, rather than be collected first."""
    # Text that is not encoded yet is numbered sooner in one go than batch by batch.
    return can_fold(node) and not (node.small_input and not has_known_texts(node.input, node))


def aggregate_batch(node: nodes.Aggregate, batch: Batch) -> Batch:
    return rows_of(node, _in_memory(batch, node))


def _in_memory(batch: Batch, node: nodes.Aggregate) -> list[Column]:
    reduces = list(node.aggregates.values())
    if not node.keys:
        return reduce_groups(batch, reduces, Groups(zeros(len(batch), np.int32), 1))
    keys = evaluate(list(node.keys.values()), batch)
    groups, first_rows = number_groups(parallel_map(numeric_key, keys), len(batch))
    return [*take_all(keys, first_rows), *reduce_groups(batch, reduces, groups)]
