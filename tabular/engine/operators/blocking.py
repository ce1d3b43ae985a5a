"""The blocking operators, on an input that is in memory: all of it, or one partition.

An operator that many plans lack is imported by the first that has it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from tabular.column import Batch
from tabular.engine.operators.hash_aggregate.materialised import aggregate_batch
from tabular.engine.operators.sample import sample
from tabular.engine.operators.sort.order_by import sort_batch
from tabular.plan import nodes


def apply_operator(node: nodes.Plan, batch: Batch) -> Batch:
    match node:
        case nodes.Sort():
            return sort_batch(batch, node.keys, node.limit)
        case nodes.Aggregate():
            return aggregate_batch(node, batch)
        case nodes.Windows():
            from tabular.engine.operators.window.window_functions import add_windows

            return add_windows(batch, node.windows)
        case nodes.Distinct():
            from tabular.engine.operators.distinct import distinct

            return distinct(batch, node)
        case nodes.Sample():
            return sample(batch, node)
        case nodes.Pivot():
            from tabular.engine.operators.pivot import pivot

            return pivot(batch, node)
        case nodes.MapBatches():
            return node.function(batch)
    raise TypeError(f"no operator runs {node}")


def apply_join(node: nodes.Plan, left: Batch, right: Batch, most_bytes: float) -> Iterator[Batch]:
    """The result in batches of about so many bytes, if it can be much larger than the inputs."""
    if isinstance(node, nodes.Join):
        from tabular.engine.operators.hash_join.hash_join import join_batches

        return join_batches(node, left, right, most_bytes)
    from tabular.engine.operators.asof_join import join_asof

    assert isinstance(node, nodes.AsofJoin)
    return iter([join_asof(node, left, right)])


def combiner(node: nodes.Plan) -> Callable[[Batch], Batch] | None:
    """Gives fewer rows, in order, that can stand for some consecutive ones of a node's input."""
    match node:
        case nodes.Distinct(keep="none"):
            from tabular.engine.operators.distinct import first_and_last

            return partial(first_and_last, keys=node.keys)
        case nodes.Distinct() | nodes.Sort(limit=int()):
            return partial(apply_operator, node)
    return None
