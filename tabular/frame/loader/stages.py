"""The row-by-row nodes at the top of a plan, which the loader runs in an order of its own."""

from __future__ import annotations

from collections.abc import Sequence

from tabular import dtypes
from tabular.column import Batch, FixedColumn, Schema
from tabular.column.take import row_numbers, true_rows
from tabular.engine.operators.explode import explode
from tabular.engine.pipeline.expression_executor import Evaluator, true_flags
from tabular.engine.pipeline.morsels import call_in_batches, cell_bytes
from tabular.engine.pipeline.selection import split_conjuncts
from tabular.jit import Array
from tabular.plan import calls, nodes
from tabular.plan.nodes import Plan
from tabular.plan.terms import Ref

#: A column that projections and filters pass on, by which their rows are traced to their input.
POSITION = "\0position"


def with_numbers(batch: Batch, name: str, first: int) -> Batch:
    column = FixedColumn(dtypes.int64, row_numbers(len(batch), first))
    return Batch(batch.columns | {name: column}, len(batch))


def positions_of(batch: Batch) -> Array:
    column = batch[POSITION]
    assert isinstance(column, FixedColumn)
    return column.values.numpy()


def row_bytes(schema: Schema) -> int:
    return max(sum(map(cell_bytes, schema.values())), 1)


def is_traceable(node: Plan) -> bool:
    return isinstance(node, nodes.Project | nodes.Filter)


def is_row_by_row(node: Plan) -> bool:
    is_function = isinstance(node, nodes.MapBatches) and node.streamable
    return is_function or is_traceable(node) or isinstance(node, nodes.Explode)


def split_late(plan: Plan, with_filters: bool) -> tuple[Plan, list[Plan]]:
    """A plan without the nodes that had better run after a shuffle, and those from the lowest up.

    They start with the first that computes something, which may decode small rows into large ones.
    """
    top: list[Plan] = []
    node, late = plan, 0
    while isinstance(node, nodes.Project) or (with_filters and isinstance(node, nodes.Filter)):
        top.append(node)
        if isinstance(node, nodes.Project) and not all(type(x) is Ref for x in node.terms.values()):
            late, plan = len(top), node.input
        node = node.input
    return plan, top[:late][::-1]


class Stages:
    """Some row-by-row nodes, from the lowest up."""

    def __init__(self, stages: Sequence[Plan]) -> None:
        self.nodes = stages
        #: The size of a row where it is widest, as far as the types tell.
        self.row_bytes = max((row_bytes(node.schema) for node in stages), default=1)
        self.keeps_rows = all(isinstance(node, nodes.Project) for node in stages)
        self._evaluators = [_evaluators(node) for node in stages]

    def run(self, batch: Batch) -> Batch:
        traced = [POSITION] if POSITION in batch.columns else []
        for node, evaluators in zip(self.nodes, self._evaluators, strict=True):
            if isinstance(node, nodes.Filter):
                for evaluator in evaluators:
                    batch = batch.take(true_rows(true_flags(*evaluator.columns(batch))))
                batch = batch.select([*node.schema, *traced])
            elif isinstance(node, nodes.Project):
                columns = dict(zip(node.terms, evaluators[0].columns(batch), strict=True))
                batch = Batch(columns | batch.select(traced).columns, len(batch))
            elif isinstance(node, nodes.Explode):
                batch = explode(batch, node)
            else:
                assert isinstance(node, nodes.MapBatches)
                batch = call_in_batches(node.function, batch)
        return batch


def _evaluators(node: Plan) -> list[Evaluator]:
    if isinstance(node, nodes.Filter):
        cheap, others = split_conjuncts(node.condition)
        return [Evaluator([part]) for part in [calls.all_of(cheap)] * bool(cheap) + others]
    return [Evaluator([*node.terms.values()])] if isinstance(node, nodes.Project) else []
