"""The filter operator: evaluates a predicate, conjunct by conjunct, into a selection vector."""

from __future__ import annotations

from tabular.column import Batch
from tabular.column.selection_vector import SelectedBatch
from tabular.column.take import gather, true_rows
from tabular.devices.stack import recursive
from tabular.engine.pipeline.expression_executor import Allocator, Evaluator, true_flags
from tabular.engine.pipeline.op_lowering import leaves_of
from tabular.jit import Array
from tabular.plan import calls, nodes
from tabular.plan.terms import Call, Const, Ref, Term


@recursive
def is_cheap(term: Term) -> bool:
    """Whether computing a term for every row costs less than first picking out the rows."""
    return not term.can_fail and all(
        isinstance(leaf, Ref | Const)
        or (
            isinstance(leaf, Call)
            and leaf.declaration is not None
            and leaf.declaration.is_cheap
            and all(map(is_cheap, leaf.arguments))
        )
        for leaf in leaves_of([term])
    )


def split_stages(condition: Term) -> list[Term]:
    """The cheap parts of a condition as one test, then each other part in order."""
    parts = calls.parts_of(condition)
    cheap = list(filter(is_cheap, parts))
    stages = [calls.all_of(cheap)] if cheap else []
    return stages + [calls.as_test(part) for part in parts if part not in cheap]


class Predicate:
    """Tests each stage of a condition on the rows that the earlier ones left."""

    def __init__(self, condition: Term) -> None:
        self._stages = [(Evaluator([x]), sorted(x.columns)) for x in split_stages(condition)]

    def rows(self, batch: Batch, scratch: Allocator) -> Array | None:
        """The positions of the rows that pass, or None if all do."""
        rows = None
        for evaluator, names in self._stages:
            left = batch if rows is None else batch.select(names).take(rows)
            passing = true_rows(true_flags(evaluator.columns(left, scratch)[0]))
            if len(passing) < len(left):
                rows = passing if rows is None else gather(rows, passing)
            if not len(passing):  # a later stage could fail on a constant
                break
        return rows


def apply_selection(node: nodes.Filter, batch: Batch, passing: Array | None) -> Batch:
    """What a filter gives for a batch, of which `Predicate.rows` found these to pass."""
    kept = SelectedBatch.of(batch if node.keep is None else batch.select(node.keep))
    kept = kept if passing is None else kept.select_rows(passing)
    return kept if node.late_materialise else kept.materialise()
