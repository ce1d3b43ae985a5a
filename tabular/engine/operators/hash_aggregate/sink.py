"""The hash aggregate sink: streams its input into one table for each thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from tabular import dtypes
from tabular.column import Batch, Column, DictionaryColumn, types
from tabular.column.take import take_all
from tabular.devices.pool import parallel_fold, thread_count
from tabular.engine.operators.hash_aggregate.hash_table import DirectTable, HashTable
from tabular.engine.operators.hash_aggregate.materialised import MOST_IN_A_LOOP
from tabular.engine.operators.hash_aggregate.streaming import Aggregation
from tabular.engine.operators.sort.order_by import sort_order
from tabular.engine.pipeline.selection import is_cheap
from tabular.formats.protocol import Morsel
from tabular.functions.aggregate.definition import is_simple_key
from tabular.memory.workspace import Workspace
from tabular.plan import nodes
from tabular.plan.statistics import Origin, largest_input, origin
from tabular.plan.terms import Reduce, SortKey, Term

# A row's position is its morsel's number above this many bits of its place in the morsel.
_MORSEL_BITS = 31
_BYTES_FOR_A_ROW = 128
_FIRST_POSITION = Reduce(dtypes.int64, "first_position", ())

Tables = list[DirectTable | HashTable]


def has_partial_states(node: nodes.Aggregate) -> bool:
    """Whether a group's rows can be forgotten once they are added to its state."""
    return (
        all(is_simple_key(key.type) for key in node.keys.values())
        and all(reduce.accumulator for reduce in node.aggregates.values())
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


def fuse_filter(node: nodes.Aggregate) -> tuple[nodes.Plan, Term | None]:
    """The plan that feeds the sink, and the condition of a filter that can run in its loop."""
    if isinstance(node.input, nodes.Filter) and _joins_the_loop(node.input, node):
        return node.input.input, node.input.condition
    return node.input, None


class AggregateSink:
    """One pass over the numbered morsels of `source`, for the rows that meet `predicate`.

    With `portable`, states are laid out the same whatever is known of the input.
    """

    def __init__(
        self,
        node: nodes.Aggregate,
        source: nodes.Plan,
        predicate: Term | None,
        morsels: Iterator[tuple[int, Morsel]],
        timing: Callable[[], AbstractContextManager[None]],
        portable: bool,
    ) -> None:
        self._node, self._source, self._predicate = node, source, predicate
        self._morsels, self.timing, self._portable = morsels, timing, portable
        self.is_over = False

    def run(self, most_bytes: int | None = None) -> tuple[Aggregation, Tables]:
        """Add the rest of the input to new tables, or as much as fills them to this size."""
        keys, rows = list(self._node.keys.values()), largest_input(self._source)
        if most_bytes is not None:  # or each thread might make a direct table that is too large
            rows = min(rows, most_bytes // (_BYTES_FOR_A_ROW * thread_count()))
        aggregation = Aggregation(keys, reduces_of(self._node), self._origin, rows, self._predicate)
        tables: Tables = []

        def morsels() -> Iterator[tuple[int, Morsel]]:
            for numbered in self._morsels:
                yield numbered
                if most_bytes is not None and aggregation.held_bytes(tables) > most_bytes:
                    return
            self.is_over = True

        def start() -> tuple[DirectTable | HashTable, Workspace]:
            tables.append(table := aggregation.table())
            return table, Workspace()

        def add(
            state: tuple[DirectTable | HashTable, Workspace], numbered: tuple[int, Morsel]
        ) -> None:
            (table, workspace), (number, morsel) = state, numbered
            with workspace.scope():
                batch = morsel(workspace)
                with self.timing():
                    aggregation.add(table, batch, number << _MORSEL_BITS, workspace.working)

        parallel_fold(start, add, morsels())
        return aggregation, tables

    def _origin(self, term: Term) -> Origin | None:
        known = origin(self._source, term)
        return known._replace(nullable=True) if known and self._portable else known


def _joins_the_loop(filtering: nodes.Filter, node: nodes.Aggregate) -> bool:
    """Whether the filter can be left to the aggregate's loop, which sees the failing rows too."""
    arguments = (child for reduce in node.aggregates.values() for child in reduce.children)
    terms = filtering.condition, *node.keys.values(), *arguments
    return all(map(is_cheap, terms)) and has_known_texts(filtering, node)


def has_known_texts(source: nodes.Plan, node: nodes.Aggregate) -> bool:
    """Whether each text key comes from a column with one dictionary."""
    texts = (origin(source, key) for key in node.keys.values() if types.is_text(key.type))
    return all(known and isinstance(known.column, DictionaryColumn) for known in texts)
