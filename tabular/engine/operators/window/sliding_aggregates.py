"""Sliding-window aggregation by the two-stacks method, for frames that only move forward."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tabular.column import Batch, Column
from tabular.column.concat import concat
from tabular.column.take import gather, take_all
from tabular.devices.cpu import zeros
from tabular.engine.keys.group_ids import Groups
from tabular.engine.operators.hash_aggregate.aggregation import BatchAggregation
from tabular.engine.operators.hash_aggregate.materialised import (
    reduce_holistic,
    reduce_with,
)
from tabular.engine.operators.hash_aggregate.state_layout import merge_states
from tabular.jit import Array, Const, kernel, u64
from tabular.jit.language import copy, local_array
from tabular.plan.terms import Reduce

_ROWS_COPIED_AT_ONCE = 1 << 22


def reduce_windows(
    batch: Batch, reduces: Sequence[Reduce], low: Array, high: Array
) -> list[Column]:
    """Each aggregate of rows `low[i]` up to `high[i]`, for each `i`."""
    return reduce_with(
        batch, reduces, partial(_slide_states, low, high), partial(_reduce_copies, low, high)
    )


def _slide_states(low: Array, high: Array, batch: Batch, reduces: Sequence[Reduce]) -> list[Column]:
    aggregation = BatchAggregation(batch, reduces)
    states = aggregation.states_of_rows()
    windows = zeros(len(states), np.uint64)
    _slide(states, low, high, aggregation.states.words, aggregation.states.merges, windows)
    return aggregation.columns([windows], aggregation.states.words)


def _reduce_copies(
    low: Array, high: Array, reduce: Reduce, columns: Sequence[Column], wanted: Array | None
) -> Column:
    """An aggregate with no accumulator: each window becomes a group, with a copy of its rows."""
    sizes = high - low
    ends = np.cumsum(sizes)
    cuts = np.searchsorted(ends, range(0, int(sizes.sum()), _ROWS_COPIED_AT_ONCE))
    parts = []
    for start, stop in pairwise([0, *np.unique(cuts[cuts > 0]), len(low)]):
        counts = sizes[start:stop]
        ids = np.repeat(np.arange(stop - start, dtype=np.int32), counts)
        rows = np.arange(len(ids)) + gather(low[start:stop] - (np.cumsum(counts) - counts), ids)
        taken = None if wanted is None else gather(wanted, rows)
        parts.append(
            reduce_holistic(Groups(ids, int(stop - start)), reduce, take_all(columns, rows), taken)
        )
    return concat(parts)


@kernel
def _slide(
    states: Array, low: Array, high: Array, words: Const[int], merges: Const[Any], windows: Array
) -> None:
    """A window is a suffix of older rows merged with the newer ones: nothing is subtracted.

    Rows before `middle` have been turned into the merge of themselves and all up to `middle`.
    `newer` is the merge of the rows from `middle` up to `end`.
    """
    newer = local_array(words, u64)
    middle = end = -1
    for i in range(len(low)):
        if low[i] > middle:
            for row in range(high[i] - 2, low[i] - 1, -1):
                merge_states(states, row * words, states, (row + 1) * words, merges)
            middle = end = high[i]
            for word in range(words):
                newer[word] = 0
        while end < high[i]:
            merge_states(newer, 0, states, end * words, merges)
            end += 1
        copy(windows, i * words, newer, 0, words)
        if low[i] < middle:
            merge_states(windows, i * words, states, low[i] * words, merges)
