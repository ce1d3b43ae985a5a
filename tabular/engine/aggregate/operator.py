"""Runs an `Aggregate` node, streaming where its keys and aggregates allow."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, DictionaryColumn, types
from tabular.column.gather import take_all
from tabular.devices.cpu import zeros
from tabular.devices.pool import parallel_fold, parallel_map
from tabular.engine.aggregate.in_memory import MOST_IN_A_LOOP, reduce_groups
from tabular.engine.aggregate.states import accumulator_for
from tabular.engine.aggregate.streaming import Aggregation, is_simple_key
from tabular.engine.aggregate.tables import DirectTable, HashTable
from tabular.engine.evaluation import evaluate
from tabular.engine.filtering import is_cheap
from tabular.engine.keys.groups import Groups, number_groups
from tabular.engine.keys.numeric import numeric_key
from tabular.engine.sort.sorting import sort_order
from tabular.formats.protocol import Piece
from tabular.memory.workspace import Workspace
from tabular.plan import nodes
from tabular.plan.statistics import largest_input, origin
from tabular.plan.terms import Reduce, SortKey

if TYPE_CHECKING:
    from tabular.engine.executor import Executor

# A row's position is its piece's number above this many bits of its place in the piece.
_PIECE_BITS = 36
_FIRST_POSITION = Reduce(dtypes.int64, "first_position", ())


def run_aggregate(executor: Executor, node: nodes.Aggregate) -> Batch:
    keys, reduces = list(node.keys.values()), list(node.aggregates.values())
    streams = (
        all(is_simple_key(key.type) for key in keys)
        and all(map(accumulator_for, reduces))
        and len(keys) + len(reduces) <= 2 * MOST_IN_A_LOOP
    )
    # Text that is not encoded yet is numbered sooner in one go than batch by batch.
    if streams and not (node.small_input and not _has_known_texts(node.input, node)):
        columns = _streamed(executor, node)
    else:
        batch = executor.collect(node.input)
        with executor.timing(node):
            columns = _in_memory(batch, node)
    return Batch(dict(zip(node.schema, columns, strict=True)), len(columns[0]) if columns else 1)


def _in_memory(batch: Batch, node: nodes.Aggregate) -> list[Column]:
    reduces = list(node.aggregates.values())
    if not node.keys:
        return reduce_groups(batch, reduces, Groups(zeros(len(batch), np.int32), 1))
    keys = evaluate(list(node.keys.values()), batch)
    groups, first_rows = number_groups(parallel_map(numeric_key, keys), len(batch))
    return [*take_all(keys, first_rows), *reduce_groups(batch, reduces, groups)]


def _streamed(executor: Executor, node: nodes.Aggregate) -> list[Column]:
    source, predicate = node.input, None
    if isinstance(source, nodes.Filter) and _joins_the_loop(source, node) and not executor.measures:
        predicate, source = source.condition, source.input
    if node.small_input:
        source = nodes.Source(executor.collect(source), source.schema)
    ordering = [_FIRST_POSITION] if node.maintain_order and node.keys else []
    keys, reduces = list(node.keys.values()), [*node.aggregates.values(), *ordering]
    pieces = executor.stream(source)
    aggregation = Aggregation(
        keys, reduces, partial(origin, source), largest_input(source), predicate
    )

    def add(state: tuple[DirectTable | HashTable, Workspace], numbered: tuple[int, Piece]) -> None:
        (table, workspace), (number, piece) = state, numbered
        with workspace.scope():
            batch = piece(workspace)
            with executor.timing(node):
                aggregation.add(table, batch, number << _PIECE_BITS, workspace.working)

    states = parallel_fold(lambda: (aggregation.table(), Workspace()), add, enumerate(pieces))
    with executor.timing(node):
        columns = aggregation.finish([table for table, _ in states])
        if ordering:
            order = sort_order([columns.pop()], [SortKey(_FIRST_POSITION)])
            columns = take_all(columns, order)
    return columns


def _joins_the_loop(filtering: nodes.Filter, node: nodes.Aggregate) -> bool:
    """Whether the filter can be left to the aggregate's loop, which sees the failing rows too."""
    arguments = (child for reduce in node.aggregates.values() for child in reduce.children)
    terms = filtering.condition, *node.keys.values(), *arguments
    return all(map(is_cheap, terms)) and _has_known_texts(filtering, node)


def _has_known_texts(source: nodes.Plan, node: nodes.Aggregate) -> bool:
    """Whether each text key comes from a column with one dictionary."""
    texts = (origin(source, key) for key in node.keys.values() if types.is_text(key.type))
    return all(known and isinstance(known.column, DictionaryColumn) for known in texts)
