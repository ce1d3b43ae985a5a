"""The hash aggregate operator: streaming where keys and aggregates allow, else in memory."""

from __future__ import annotations

from tabular.column import Batch
from tabular.column.take import take_all
from tabular.engine.operators.hash_aggregate.materialised import group_rows, reduce_groups
from tabular.engine.operators.hash_aggregate.sink import (
    has_known_texts,
    has_partial_states,
    rows_of,
)
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.plan import nodes


def can_stream(node: nodes.Aggregate) -> bool:
    """Whether the input should go through the sink, rather than be collected first."""
    # Text that is not encoded yet is numbered sooner in one go than batch by batch.
    return has_partial_states(node) and not (
        node.small_input and not has_known_texts(node.input, node)
    )


def aggregate_batch(node: nodes.Aggregate, batch: Batch) -> Batch:
    keys = evaluate(list(node.keys.values()), batch) if node.keys else []
    groups, first_rows = group_rows(keys, len(batch))
    results = reduce_groups(batch, list(node.aggregates.values()), groups)
    return rows_of(node, [*take_all(keys, first_rows), *results])
