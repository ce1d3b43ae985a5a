"""The hash aggregate sink: one generated loop that adds each block to its thread's table.

Keys are packed by what statistics say of their ranges. A thread that meets a key outside them goes
on in a second table, laid out for any key.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from enum import IntEnum
from functools import partial
from math import inf
from typing import Any

import numpy as np

from tabular.caching import cached_property
from tabular.column import Batch, Column, DictionaryColumn, FixedColumn, types
from tabular.column.dictionary import DictionaryBuilder
from tabular.column.dictionary_steps import SharedDictionary
from tabular.column.layouts import nulls
from tabular.column.vector_columns import text_bytes
from tabular.column.vectors import Entries, FixedVector, TextVector, Vector
from tabular.devices.cpu import empty
from tabular.devices.steps import Flow, ThreadState
from tabular.engine.operators.hash_aggregate.aggregation import (
    Aggregation,
    arguments_of,
    code_range,
)
from tabular.engine.operators.hash_aggregate.hash_table import HashTable, Table
from tabular.engine.operators.hash_aggregate.partial_states import (
    as_partials,
    reduces_of,
    rows_of,
)
from tabular.engine.pipeline.op_lowering import explain_fault, leaves_of
from tabular.engine.pipeline.scheduler import Pipeline
from tabular.engine.pipeline.selection import add_filter, first_stage, is_at_hand, is_cheap
from tabular.engine.pipeline.values import StoredValue
from tabular.formats.scan.block_source import Position
from tabular.functions.aggregate.held_text import MOST_SLACK
from tabular.jit import Array, Kernel, Register, kernel
from tabular.plan import calls, nodes
from tabular.plan.statistics import ValueFacts, value_facts
from tabular.plan.terms import Ref, Term
from tabular.thresholds import thresholds

# A row's position is its morsel's number above this many bits of its place in the morsel.
_MORSEL_BITS = 31
_BYTES_FOR_A_ROW = 128
# Clustered keys are not hashed, which pays only if few rows share each.
_MOST_CLUSTERED_REPEATS = 64


class _Progress(IntEnum):
    """The words that say how far a thread has got."""

    #: The next row of the block.
    ROW = 0
    USED = 1
    ROWS_SEEN = 2
    MORSEL = 3
    #: The rows of that morsel that came before the block.
    BEFORE = 4
    ASKS = 5


class _Ask(IntEnum):
    ROOM = 0
    ANY_KEY = 1
    NEW_RUN = 2


class AggregateSink:
    """Ends a pipeline, and takes over its `last` filter, which can often run in the same loop.

    Its tables are emptied as partial states whenever they hold `most_bytes`. The input's morsels
    are numbered from `first_morsel`.
    """

    def __init__(
        self,
        node: nodes.Aggregate,
        pipeline: Pipeline,
        last: nodes.Filter | None,
        most_bytes: float = inf,
        first_morsel: int = 0,
    ) -> None:
        self._node, self._pipeline, self._builder = node, pipeline, pipeline.builder
        self._most_bytes, self._first_morsel = most_bytes if node.keys else inf, first_morsel
        self._keys, self._reduces = list(node.keys.values()), reduces_of(node)
        self._terms = [*self._keys, *arguments_of(self._reduces)]
        self._predicate = self._add_last_filter(last) if last else None
        builder, program = self._builder, self._builder.program
        program.owner = node
        # Or each thread might make a direct table that is too large.
        self._rows = min(
            pipeline.rows, self._most_bytes / (_BYTES_FOR_A_ROW * pipeline.source.threads)
        )
        self._is_full = np.zeros(1, np.bool_)
        if self._most_bytes < inf:
            program.add(_wait_while, self._is_full, service=lambda _: Flow.PAUSE)
        self._texts: dict[Term, SharedDictionary] = {}
        codes = {key: self._add_codes(key) for key in self._keys if types.is_text(key.type)}
        looped = [self._predicate, *self._terms] if self._predicate else self._terms
        self._lowering, self._inputs = builder.lower(looped, builder.scope, codes)
        self._tables: dict[Aggregation, list[Table]] = {}
        self._usual = self._choose_layout()
        self._arenas: list[Array] = []
        self._arena_records: list[Register] = []
        self._held_texts = tuple(map(self._add_arena, self._usual.states.texts.values()))
        self._progress, self._table_rows = (
            program.record(0, 0, 0, -1, 0, 0),
            program.register(np.uint64),
        )
        self._updates = {self._usual: self._usual.update(self._predicate)}
        program.add(
            _add_block,
            *self._arguments(self._usual, self._usual.first_placing),
            service=self._serve,
            explain_fault=partial(explain_fault, looped),
        )

    def _add_last_filter(self, last: nodes.Filter) -> Term | None:
        """A filter's condition, if the loop can test it, packing the failing rows' keys too."""
        builder, terms = self._builder, [last.condition, *self._terms]
        texts = (key for key in self._keys if types.is_text(key.type))
        are_at_hand = (
            isinstance(leaf, Ref) and is_at_hand(builder, builder.scope[leaf.name])
            for leaf in leaves_of(terms)
        )
        if (
            all(map(is_cheap, [last.condition, *self._keys]))
            and first_stage(builder, parts := calls.parts_of(last.condition)) == parts
            and all(are_at_hand)
            and all(map(self._known_dictionary, texts))
        ):
            self._pipeline.count_rows(last, last.condition)
            return last.condition
        builder.program.owner = last
        add_filter(builder, last.condition)
        self._pipeline.count_rows(last)
        return None

    def _known_dictionary(self, key: Term) -> DictionaryColumn | None:
        value = self._builder.value(key)
        column = value.column if isinstance(value, StoredValue) else None
        return column if isinstance(column, DictionaryColumn) and len(column) else None

    def _add_codes(self, key: Term) -> Vector:
        builder = self._builder
        text = builder.vector(builder.value(key))
        assert isinstance(text, TextVector)
        if self._known_dictionary(key):
            return text
        shared = self._texts.setdefault(key, SharedDictionary(DictionaryBuilder(key.type)))
        codes = shared.add_encoding(builder.program, builder.count, text, True, self._check_size)
        return FixedVector(codes, text.valid)

    def _add_arena(self, term: Term) -> tuple[Any, ...]:
        """Add the step that makes room for copies of a block's text."""
        builder = self._builder
        text, arena = builder.vector(builder.value(term)), builder.program.record(0, 0, 0)
        assert isinstance(text, TextVector)

        def grow(state: ThreadState) -> None:
            words = state[arena]
            memory = empty(max(2 * int(words[2]), thresholds.aggregate_arena_bytes), np.uint8)
            self._arenas.append(memory)
            words[:2] = memory.ctypes.data, memory.ctypes.data + len(memory)
            self._check_size()

        builder.program.add(
            _reserve_text, text.codes, text.entries, builder.count, arena, service=grow
        )
        self._arena_records.append(arena)
        return text.codes, text.entries, arena

    def _choose_layout(self) -> Aggregation:
        ranges = list(map(self._likely_range, self._keys))
        is_alone = len(self._keys) == 1 and not types.is_text(self._keys[0].type)
        ascending = is_alone and _is_ascending(value_facts(self._node.input, self._keys[0]))
        likely = self._aggregation(ranges, max(self._rows, 1), ascending)
        if likely.is_direct or not self._texts:
            return likely
        # The number of distinct strings is only a guess, worth relying on if it saves a word.
        safe = self._aggregation(
            [None if x in self._texts else y for x, y in zip(self._keys, ranges, strict=True)], 0
        )
        return likely if likely.layout.words < safe.layout.words else safe

    def _aggregation(
        self, ranges: Sequence[tuple[int, int] | None], rows: float, ascending: bool = False
    ) -> Aggregation:
        return Aggregation(self._lowering, self._keys, ranges, self._reduces, rows, ascending)

    def _likely_range(self, key: Term) -> tuple[int, int] | None:
        value = self._builder.value(key)
        if not types.is_text(key.type):
            return value.ordinal_range() or value_facts(self._node.input, key).ordinal_range
        if known := self._known_dictionary(key):
            return code_range(len(known.dictionary))
        if isinstance(value, StoredValue) and value.column is not None:
            return code_range(len(value.column))
        distinct = value_facts(self._node.input, key).distinct
        return code_range(4 * distinct) if distinct else None

    @cached_property
    def _for_any_key(self) -> Aggregation:
        aggregation = self._aggregation([None] * len(self._keys), 0)
        self._updates[aggregation] = aggregation.update(self._predicate)
        return aggregation

    def _arguments(self, aggregation: Aggregation, placing: Any) -> tuple[Any, ...]:
        update, builder = self._updates[aggregation], self._builder
        loop = self._inputs, self._held_texts, update.literals, tuple(aggregation.layout.fields)
        table = self._table_rows, placing if self._keys else None, aggregation.wants_run_for_morsel
        block = builder.count, builder.position, self._first_morsel, self._progress
        return update.kernel, loop, *table, *block

    def _serve(self, state: ThreadState) -> None:
        """Give a thread its first table, more room, or a table for any key."""
        progress = state[self._progress]
        aggregation, table = state.local.get(self) or (self._usual, None)
        if table:
            table.used, table.rows_seen = progress[_Progress.USED : _Progress.MORSEL].tolist()
        if table is None or progress[_Progress.ASKS] == _Ask.ANY_KEY:
            aggregation = self._for_any_key if table else aggregation
            table = aggregation.table()
            self._tables.setdefault(aggregation, []).append(table)
            state.local[self] = aggregation, table
        else:
            assert isinstance(table, HashTable)
            if progress[_Progress.ASKS] == _Ask.NEW_RUN:
                table.close_run()
            else:
                table.make_room()
            aggregation.compact(table)
            self._check_size()
        progress[_Progress.USED : _Progress.MORSEL] = table.used, table.rows_seen
        state[self._table_rows] = table.rows
        loop, first_loop = (aggregation, table.placing), (self._usual, self._usual.first_placing)
        if loop != state.local.get((self, "loop"), first_loop):
            state.local[self, "loop"] = loop
            state.rebind(_add_block, *self._arguments(*loop))

    def _check_size(self) -> None:
        if self._most_bytes < inf:
            tables = [x for each in list(self._tables.values()) for x in each]
            held = sum(table.nbytes for table in tables if isinstance(table, HashTable))
            held += sum(shared.builder.nbytes for shared in self._texts.values())
            held += sum(
                map(len, self._arenas[len(self._held_texts) * self._pipeline.source.threads :])
            )
            self._is_full |= held > self._most_bytes

    def run(self) -> Iterator[Batch]:
        """The partial states that did not fit. Those that are left go to `finish`."""
        with closing(self._pipeline.rounds(bool)) as rounds:
            for horizon in rounds:
                for state in self._pipeline.states:
                    if self in state.local:
                        state.local[self][1].used = int(state[self._progress][_Progress.USED])
                if self._is_full and horizon < inf:
                    # A thread that failed has left its table half updated.
                    if not self._pipeline.has_failed:
                        yield self.take_states(merged=False)
                    self._start_afresh()

    def _start_afresh(self) -> None:
        self._is_full[0], self._arenas, self._tables = False, [], {}
        for key, shared in self._texts.items():
            shared.restart(DictionaryBuilder(key.type))
        for state in self._pipeline.states:
            state.local.pop(self, None)
            state[self._table_rows] = np.empty(0, np.uint64)
            for arena in self._arena_records:
                state[arena][:] = 0

    def take_states(self, merged: bool) -> Batch:
        """The partial states so far. Unless `merged`, a key may have several rows."""
        aggregation, tables = self._take_tables()
        return as_partials(self._node, self._with_texts(aggregation.partials(tables, merged)))

    def finish(self) -> Batch:
        aggregation, tables = self._take_tables()
        return rows_of(self._node, self._with_texts(aggregation.finish(tables)))

    def _take_tables(self) -> tuple[Aggregation, list[Table]]:
        tables, self._tables = self._tables, {}
        usual = tables.pop(self._usual, [])
        for aggregation, own in tables.items():
            return aggregation, [*own, aggregation.adopt(self._usual, usual)]
        return self._usual, usual

    def _with_texts(self, columns: list[Column]) -> list[Column]:
        """The same columns, with the codes of text keys turned into text."""
        for k, key in enumerate(self._keys):
            if types.is_text(key.type):
                codes, known = columns[k], self._known_dictionary(key)
                assert isinstance(codes, FixedColumn)
                entries = known.dictionary if known else self._texts[key].builder.dictionary()
                columns[k] = (
                    DictionaryColumn(codes.values, entries, codes.validity)
                    if len(entries)
                    else nulls(key.type, len(codes))
                )
        return columns


def _is_ascending(facts: ValueFacts) -> bool:
    is_sorted = facts.is_clustered and not facts.nullable and facts.ordinal_range is not None
    return is_sorted and (facts.rows or 0) <= _MOST_CLUSTERED_REPEATS * (facts.distinct or 0)


@kernel
def _wait_while(flag: Array) -> int:
    return Flow.SERVICE if flag[0] else Flow.NEXT


@kernel
def _reserve_text(codes: Array, entries: Entries, count: Array, arena: Array) -> int:
    """The arena is its next free address, its end, and the bytes that this block may need."""
    arena[2] = MOST_SLACK * text_bytes(entries, codes[: count[0]]) + 1
    return Flow.SERVICE if arena[0] + arena[2] > arena[1] else Flow.NEXT


@kernel
def _add_block(
    update: Kernel[..., Any],
    loop: Sequence[Any],
    rows: Array,
    placing: Any,
    wants_run_for_morsel: bool,
    count: Array,
    position: Array,
    first_morsel: int,
    progress: Array,
) -> int:
    if not len(rows):  # there is no table yet, or its last run took all its room
        progress[_Progress.ASKS] = _Ask.ROOM
        return Flow.SERVICE
    if progress[_Progress.MORSEL] != position[Position.MORSEL]:
        progress[_Progress.MORSEL], progress[_Progress.BEFORE] = position[Position.MORSEL], 0
        if wants_run_for_morsel and progress[_Progress.USED]:
            progress[_Progress.ASKS] = _Ask.NEW_RUN
            return Flow.SERVICE
    start, before = progress[_Progress.ROW], progress[_Progress.BEFORE]
    first = (first_morsel + position[Position.MORSEL] << _MORSEL_BITS) + before
    row, used, fits = update(start, count[0], *loop, first, rows, progress[_Progress.USED], placing)
    progress[_Progress.USED] = used
    progress[_Progress.ROWS_SEEN] += row - start
    if row < count[0]:
        progress[_Progress.ROW] = row
        progress[_Progress.ASKS] = _Ask.ROOM if fits else _Ask.ANY_KEY
        return Flow.SERVICE
    progress[_Progress.ROW], progress[_Progress.BEFORE] = 0, before + row
    return Flow.NEXT
