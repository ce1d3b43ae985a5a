"""Runs the lambda of a higher-order function. To an aggregate or a window, a list is a group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, FixedColumn
from tabular.column.concat import concat
from tabular.column.take import take, true_rows
from tabular.engine.keys.group_ids import Groups
from tabular.engine.pipeline.expression_executor import Evaluator
from tabular.functions.scalar.spans import parent_rows
from tabular.jit import Array
from tabular.plan.terms import Lambda, Reduce, Ref, Window

_LIST = Ref(dtypes.int32, "list")


class LambdaEvaluator:
    """The `Body` that a function of `lists/higher_order.py` calls."""

    def __init__(self, body: Lambda) -> None:
        self.type, self._term = body.type, body.term
        self._evaluator = Evaluator([body.term])

    def __call__(self, columns: Sequence[Column], offsets: Array | None = None) -> Column:
        batch = Batch({Lambda.argument(x.type, k).name: x for k, x in enumerate(columns)})
        if not isinstance(self._term, Reduce | Window):
            return self._evaluator.columns(batch)[0]
        assert offsets is not None
        if isinstance(self._term, Reduce):
            return _aggregate_lists(self._term, batch, offsets)
        return _window_lists(self._term, batch, offsets)


def _aggregate_lists(reduce: Reduce, batch: Batch, offsets: Array) -> Column:
    from tabular.engine.operators.hash_aggregate.materialised import reduce_groups

    # A group has rows, so the empty lists share the aggregate of no rows.
    filled, results = true_rows(np.diff(offsets) > 0), []
    if len(filled):
        ids = parent_rows(np.append(offsets[filled], offsets[-1])).astype(np.int32)
        results += reduce_groups(batch, [reduce], Groups(ids, len(filled)))
    if len(filled) == len(offsets) - 1:
        return results[0]
    results += reduce_groups(batch.slice(0, 0), [reduce], Groups(np.zeros(0, np.int32), 1))
    places = np.full(len(offsets) - 1, len(filled))
    places[filled] = np.arange(len(filled))
    return take(concat(results), places)


def _window_lists(window: Window, batch: Batch, offsets: Array) -> Column:
    from tabular.engine.operators.window.window_functions import add_windows

    ids = FixedColumn(_LIST.type, parent_rows(offsets).astype(np.int32))
    placed = replace(window, partition_by=(_LIST, *window.partition_by))
    return add_windows(Batch(batch.columns | {_LIST.name: ids}), {"": placed})[""]
