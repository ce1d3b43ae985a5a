"""Partial aggregation: states that can be spilled or sent, and merged later.

Partial states are a batch: the node's keys, any text that states hold, and the states.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, FixedColumn
from tabular.column.dictionary import decode
from tabular.column.take import take_all
from tabular.devices.cpu import zeros
from tabular.devices.pool import parallel_ranges, split_range
from tabular.engine.keys.normalisation import is_word_key
from tabular.engine.operators.hash_aggregate.materialised import MOST_IN_A_LOOP, group_rows
from tabular.engine.operators.hash_aggregate.state_layout import (
    StateLayout,
    merge_states as merge_one,
    portable_columns,
)
from tabular.engine.operators.sort.order_by import sort_order
from tabular.functions.aggregate.held_text import point_at_column
from tabular.jit import Array, Const, i64, kernel
from tabular.plan import nodes
from tabular.plan.node_builder import unused_name
from tabular.plan.terms import Reduce, SortKey

_FIRST_POSITION = Reduce(dtypes.int64, "first_position", ())


def has_partial_states(node: nodes.Aggregate) -> bool:
    """Whether a group's rows can be forgotten once they are added to its state."""
    return (
        all(is_word_key(key.type) for key in node.keys.values())
        and all(reduce.streaming_accumulator for reduce in node.aggregates.values())
        and len(node.keys) + len(node.aggregates) <= 2 * MOST_IN_A_LOOP
    )


def reduces_of(node: nodes.Aggregate) -> list[Reduce]:
    """The node's aggregates, and after them what is needed to put its groups in order."""
    ordering = [_FIRST_POSITION] if node.maintain_order and node.keys else []
    return [*node.aggregates.values(), *ordering]


def rows_of(node: nodes.Aggregate, columns: list[Column]) -> Batch:
    """The node's result, from the columns of its keys and of `reduces_of` it."""
    if len(columns) > len(node.schema):
        columns = take_all(columns[:-1], sort_order(columns[-1:], [SortKey(_FIRST_POSITION)]))
    return Batch(dict(zip(node.schema, columns, strict=True)), len(columns[0]) if columns else 1)


def as_partials(node: nodes.Aggregate, columns: list[Column]) -> Batch:
    added = [unused_name(f"state{k}_", node.keys) for k in range(len(columns) - len(node.keys))]
    return Batch(dict(zip([*node.keys, *added], columns, strict=True)))


def merge_states(node: nodes.Aggregate, batch: Batch) -> Batch:
    """Partial states with one row for each key."""
    layout = _layout(node)
    keys, states, _texts = _merged(batch, layout)
    return as_partials(node, [*keys, *portable_columns(layout, states)])


def finish_states(node: nodes.Aggregate, batch: Batch) -> Batch:
    """The node's rows for the keys of these partial states."""
    return rows_of(node, finished_columns(node, batch))


def finished_columns(node: nodes.Aggregate, batch: Batch) -> list[Column]:
    """The columns of the keys and of `reduces_of` the node, with groups in any order."""
    layout = _layout(node)
    keys, held, _texts = _merged(batch, layout)
    results = layout.results(len(held))

    def fill(start: int, stop: int) -> None:
        for result in results:
            result.fill(held[start:stop].reshape(-1), layout.words, start)

    parallel_ranges(fill, len(held), layout.words)
    return [*keys, *(result.column() for result in results)]


def _layout(node: nodes.Aggregate) -> StateLayout:
    return StateLayout.portable(reduces_of(node))


def _merged(batch: Batch, layout: StateLayout) -> tuple[list[Column], Array, list[Column]]:
    """The distinct keys, their states, and the text that those point into while it is kept."""
    *others, column = batch.columns.values()
    assert isinstance(column, FixedColumn)
    keys, given = others[: len(others) - len(layout.texts)], column.values.numpy()
    texts = [decode(text) for text in others[len(keys) :]]
    given = given.copy() if texts else given
    for at, text in zip(layout.texts, texts, strict=True):
        point_at_column(given[:, at : at + 2], text)
    groups, first_rows = group_rows(keys, len(batch))
    if keys and groups.size == len(batch):
        return keys, given, [*texts]
    merged = zeros((groups.size, layout.words), np.uint64)
    for start, stop in split_range(len(batch), layout.words):
        _merge_rows(start, stop, groups.ids, given, merged, layout.words, layout.merges)
    return take_all(keys, first_rows), merged, [*texts]


@kernel
def _merge_rows(
    start: int,
    stop: int,
    groups: Array,
    given: Array,
    merged: Array,
    words: int,
    merges: Const[Any],
) -> None:
    for i in range(start, stop):
        if given[i * words]:
            merge_one(merged, i64(groups[i]) * words, given, i * words, merges)
