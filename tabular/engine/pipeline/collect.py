"""The collect sink: a pipeline's rows as batches, in the order of its source.

Each thread appends its blocks to buffers of its own. Of a table in memory only the row numbers are
kept, and its columns are gathered at the end.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from enum import IntEnum
from math import inf
from typing import Any, NamedTuple

import numpy as np

from tabular.column import Batch, BytesColumn, Column, DictionaryColumn, types
from tabular.column.concat import concat, concat_arrays
from tabular.column.dictionary import DictionaryBuilder, encode
from tabular.column.dictionary_steps import SharedDictionary
from tabular.column.layouts import valid_in_all
from tabular.column.take import take_parts
from tabular.column.vector_columns import append_text, fixed_column, text_bytes
from tabular.column.vectors import Entries, FixedVector, TextVector, vector_layout
from tabular.devices.cpu import empty
from tabular.devices.steps import Flow, ThreadState
from tabular.dtypes import DataType
from tabular.engine.pipeline.builder import PipelineBuilder, Scope
from tabular.engine.pipeline.scheduler import Pipeline
from tabular.engine.pipeline.values import (
    ScannedValue,
    StoredTable,
    StoredValue,
    Value,
    has_vector,
    width_of,
)
from tabular.formats.scan.block_source import Position
from tabular.jit import Array, Register, kernel
from tabular.jit.language import load_vector, prefetch, store, type_of
from tabular.thresholds import thresholds

_MOST_RUNS = 256
_MOST_BUFFER_ROWS = 1 << 20
_USUAL_TEXT_BYTES = 32
# Rows of a build side that are each given this often are worth making compact first.
_MANY_REPEATS = 8


class _Fill(IntEnum):
    """The words that say how full a thread's buffers are."""

    ROWS = 0
    #: The service is called once there are more rows than this.
    LIMIT = 1
    #: How many runs of rows, each from one morsel, have been noted since it last was.
    RUNS = 2


class _Run(NamedTuple):
    """Some rows of one morsel: part of a thread's buffers, or a batch."""

    turn: int
    rows: Any
    start: int
    stop: int
    nbytes: float


class Collector:
    """Collects the columns of a pipeline's scope, about `most_bytes` of them in a round."""

    def __init__(self, pipeline: Pipeline, scope: Scope, most_bytes: float = inf) -> None:
        self._pipeline, builder = pipeline, pipeline.builder
        self._share = most_bytes / pipeline.source.threads
        #: A round also ends once a thread has this many rows.
        self.most_rows: float = inf
        self._buffers: _Buffers | None = None
        if all(map(_outlives_its_block, scope.values())):
            self._buffers = _Buffers(builder, scope, self._when_filled)
            return
        read = builder.batch_reader(scope)
        builder.program.starts_small |= not all(vector_layout(x.type) for x in scope.values())

        def keep(state: ThreadState) -> Flow:
            batch, turn = read(state), int(state[builder.position][Position.TURN])
            nbytes = 8 * len(batch) + sum(map(_gathered_bytes, batch.columns.values()))
            state.local[self].append(_Run(turn, batch, 0, len(batch), nbytes))
            state.grow_blocks(nbytes / len(batch))
            if most_bytes < inf or self.most_rows < inf:
                pipeline.is_stopping |= not self._has_room(state)
            return Flow.NEXT

        builder.program.add_python(keep)

    def batches(self) -> Generator[Batch]:
        """A batch for each round that finishes some rows."""
        with closing(self._pipeline.rounds(self._start, self._has_room)) as rounds:
            for horizon in rounds:
                runs: list[_Run] = []
                for state in self._pipeline.states:
                    own = self._runs(state)
                    runs += (run for run in own if run.turn <= horizon)
                    own[:] = (run for run in own if run.turn > horizon)
                runs.sort(key=lambda run: run.turn)
                if runs:
                    yield self._join(runs)

    def _join(self, runs: list[_Run]) -> Batch:
        """The runs as one batch. They are taken out, so that their memory is free at once."""
        batch = self._buffers.batch(runs) if self._buffers else Batch.concat([x.rows for x in runs])
        runs.clear()
        return batch

    def _start(self, state: ThreadState) -> None:
        state.local[self] = []
        if self._buffers:
            self._buffers.make_room(state, self.most_rows, self._share)

    def _runs(self, state: ThreadState) -> list[_Run]:
        runs: list[_Run] = state.local[self]
        if self._buffers:
            runs += self._buffers.new_runs(state)
        return runs

    def _room(self, state: ThreadState) -> tuple[float, float]:
        """The rows and the bytes that a thread may still take."""
        runs = self._runs(state)
        rows = self.most_rows - sum(x.stop - x.start for x in runs) if self.most_rows < inf else inf
        return rows, self._share - sum(run.nbytes for run in runs)

    def _has_room(self, state: ThreadState) -> bool:
        return min(self._room(state)) > 0

    def _when_filled(self, state: ThreadState) -> Flow:
        assert self._buffers is not None
        room = self._room(state)
        if is_full := min(room) <= 0:
            self._pipeline.is_stopping, room = True, (self.most_rows, self._share)
        self._buffers.make_room(state, *room, afresh=is_full)
        return Flow.NEXT


def _outlives_its_block(value: Value) -> bool:
    if isinstance(value, StoredValue):
        return value.table.batch is not None
    return has_vector(value.type)


def _gathered_bytes(column: Column) -> int:
    return column.codes.nbytes if isinstance(column, DictionaryColumn) else column.nbytes


class _Buffers:
    """The steps that append vectors, and the way from what they wrote to columns.

    A thread's buffers are a dictionary of arrays, by the registers that point at them.
    """

    def __init__(self, builder: PipelineBuilder, scope: Scope, when_filled: Any) -> None:
        self._builder, self._scope = builder, scope
        program = builder.program
        self._fill, self._runs = program.record(0, 0, 0), program.array(2 * _MOST_RUNS, np.int64)
        self._widths: dict[Register, int] = {}
        #: For the offsets of each column of plain text, its bytes.
        self._texts: dict[Register, Register] = {}
        self._columns: dict[Value, Any] = {}
        self._tables: dict[StoredTable, dict[str, Column]] = {}
        self._row_bytes = 8.0
        for name, value in scope.items():
            if isinstance(value, StoredValue) and (column := value.column) is not None:
                self._tables.setdefault(value.table, {})[name] = column
                if value.table.home is not builder.levels.current:
                    self._row_bytes += _gathered_bytes(column) / max(len(column), 1)
            elif value not in self._columns:
                self._columns[value] = self._add_column(value)
        #: For each table, the buffers of its row numbers and their validity; none if all are kept.
        self._rows = {
            table: [x and self._add_array(x, 1) for x in builder.fixed(table.rows)]
            for table in self._tables
            if table.home is not builder.levels.current
        }
        self._rows_given = 0
        arguments = builder.position, builder.count, self._fill, self._runs
        program.add(_note_run, *arguments, service=when_filled)

    def _add_column(self, value: Value) -> Any:
        """Add the steps for a value, and give the method, unbound, that makes its column."""
        builder, kind = self._builder, value.type
        vector = builder.vector(value)
        valid = vector.valid and self._add_array(vector.valid, 1)
        if isinstance(vector, FixedVector):
            return _Buffers._fixed, kind, self._add_array(vector.values, width_of(kind)), valid
        if isinstance(value, ScannedValue) and value.source.is_repetitive(value.name):
            shared = SharedDictionary(DictionaryBuilder(kind))
            codes = shared.add_encoding(builder.program, builder.count, vector, adding=True)
            return _Buffers._coded, shared.builder, self._add_array(codes, 1), valid
        return _Buffers._plain, kind, self._add_text(vector), valid

    def _add_array(self, values: Register, width: int) -> Register:
        program = self._builder.program
        self._widths[out := program.register(values.dtype)] = width
        self._row_bytes += width * values.dtype.itemsize
        word = np.dtype(f"i{values.dtype.itemsize}")
        arrays = Register(values.index, word), Register(out.index, word)
        program.add(_append, *arrays, width, self._builder.count, self._fill)
        return out

    def _add_text(self, text: TextVector) -> Register:
        program, count = self._builder.program, self._builder.count
        offsets, data, needed = (
            program.register(np.int64),
            program.register(np.uint8),
            program.record(0),
        )
        self._widths[offsets], self._texts[offsets] = 1, data
        program.starts_small = True

        def grow(state: ThreadState) -> None:
            buffers, fill = state.local[self], state[self._fill]
            used = int(buffers[offsets][fill[_Fill.ROWS]])
            larger = empty(used + 3 * int(state[needed][0]), np.uint8)
            larger[:used] = buffers[data][:used]
            state[data] = buffers[data] = larger
            state.limit_blocks(int(state[needed][0]) - used, count)
            fill[_Fill.LIMIT] = 0  # there may be too many bytes by now

        arguments = text.entries, text.codes, count, self._fill, offsets, data, needed
        program.add(_append_text, *arguments, service=grow)
        return offsets

    def make_room(
        self, state: ThreadState, rows: float, nbytes: float, afresh: bool = False
    ) -> None:
        """Let a thread append a block, and then go on until it has so many more rows or bytes."""
        fill, block = state[self._fill], self._builder.program.block_rows
        used, capacity = int(fill[_Fill.ROWS]), state.local.get((self, "capacity"), 0)
        wanted = int(min(rows, nbytes / self._row_bytes, _MOST_BUFFER_ROWS))
        if afresh or used + block > capacity:
            old = state.local.get(self, {})
            capacity = state.local[self, "capacity"] = block + min(max(8 * used, block), wanted)
            buffers = {x: empty(width * capacity + 1, x.dtype) for x, width in self._widths.items()}
            for offsets, data in self._texts.items():
                size = 1.1 * old[offsets][used] / used if used else _USUAL_TEXT_BYTES
                buffers[offsets][0] = 0
                buffers[data] = empty(int(min(size * capacity, nbytes)), np.uint8)
            for register, array in buffers.items():
                state[register] = array
            state.local[self] = buffers
            state.local[self, "noted"] = used = fill[_Fill.ROWS] = 0
        fill[_Fill.LIMIT] = min(capacity - block, used + wanted - 1)

    def new_runs(self, state: ThreadState) -> list[_Run]:
        fill, buffers = state[self._fill], state.local[self]
        noted = state[self._runs][: 2 * fill[_Fill.RUNS]].tolist()
        start, runs = state.local[self, "noted"], []
        for turn, stop in zip(noted[::2], noted[1::2], strict=True):
            text = sum(int(buffers[x][stop] - buffers[x][start]) for x in self._texts)
            runs.append(_Run(turn, buffers, start, stop, (stop - start) * self._row_bytes + text))
            start = stop
        state.local[self, "noted"], fill[_Fill.RUNS] = start, 0
        return runs

    def batch(self, runs: Sequence[_Run]) -> Batch:
        spans: list[list[Any]] = []
        for _, buffers, start, stop, _ in runs:
            if spans and spans[-1][0] is buffers and spans[-1][2] == start:
                spans[-1][2] = stop
            else:
                spans.append([buffers, start, stop])
        made = {value: make(self, *x, spans) for value, (make, *x) in self._columns.items()}
        columns = {name: made.get(value) for name, value in self._scope.items()}
        length = sum(stop - start for _, start, stop in spans)
        for table in self._tables:
            columns |= self._gather(table, spans, length)
        self._rows_given += length
        return Batch(columns, length)  # type: ignore[arg-type]

    def _gather(self, table: StoredTable, spans: list[list[Any]], length: int) -> dict[str, Column]:
        columns, first = self._tables[table], self._rows_given
        assert table.batch is not None
        if table not in self._rows:
            return {name: x.slice(first, first + length) for name, x in columns.items()}
        numbers, found = self._rows[table]
        parts = [buffers[numbers][start:stop] for buffers, start, stop in spans]
        is_rising = table.home is not None and not self._builder.levels.current.expansions
        if is_rising and parts[-1][-1] - (first := int(parts[0][0])) + 1 == length:
            return {name: x.slice(first, first + length) for name, x in columns.items()}
        if length > _MANY_REPEATS * len(table.batch) + thresholds.join_least_encoded_rows:
            columns |= {name: encode(x) for name, x in columns.items() if types.is_text(x.type)}
        is_fine = length < len(parts) * thresholds.least_morsel_rows
        taken = take_parts(list(columns.values()), [concat_arrays(parts)] if is_fine else parts)
        if (valid := self._validity(found, spans)) is not None:
            taken = [x.with_validity(valid_in_all(x.valid, valid)) for x in taken]
        return dict(zip(columns, taken, strict=True))

    def _array(self, register: Register | None, spans: list[list[Any]]) -> Any:
        if register is None:
            return None
        width = self._widths[register]
        return concat_arrays(
            [x[register][start * width : stop * width] for x, start, stop in spans]
        )

    def _validity(self, register: Register | None, spans: list[list[Any]]) -> Array | None:
        valid: Array | None = self._array(register, spans)
        return None if valid is None or valid.all() else valid

    def _fixed(
        self, kind: DataType, values: Register, valid: Register | None, spans: list[list[Any]]
    ) -> Column:
        return fixed_column(kind, self._array(values, spans), self._array(valid, spans))

    def _coded(
        self,
        builder: DictionaryBuilder,
        codes: Register,
        valid: Register | None,
        spans: list[list[Any]],
    ) -> Column:
        return DictionaryColumn(
            self._array(codes, spans), builder.dictionary(), self._validity(valid, spans)
        )

    def _plain(
        self, kind: DataType, offsets: Register, valid: Register | None, spans: list[list[Any]]
    ) -> Column:
        data = self._texts[offsets]
        parts = [
            BytesColumn(kind, x[offsets][start : stop + 1], x[data]) for x, start, stop in spans
        ]
        return concat(parts).with_validity(self._validity(valid, spans))


@kernel
def _append(values: Array, out: Array, width: int, count: Array, fill: Array) -> None:
    # A loop, since the C library's copy of this size is several times slower on some processors.
    start, size, lanes = fill[_Fill.ROWS] * width, count[0] * width, 64 // type_of(out).size
    for k in range(0, size - lanes + 1, lanes):
        prefetch(out, start + k + 8 * lanes)
        store(out, start + k, load_vector(values, k, lanes))
    for k in range(size - size % lanes, size):
        out[start + k] = values[k]


@kernel
def _append_text(
    entries: Entries,
    codes: Array,
    count: Array,
    fill: Array,
    offsets: Array,
    data: Array,
    needed: Array,
) -> int:
    needed[0] = offsets[fill[_Fill.ROWS]] + text_bytes(entries, codes[: count[0]])
    if needed[0] > len(data):
        return Flow.SERVICE
    append_text(entries, codes[: count[0]], offsets[fill[_Fill.ROWS] :], data)
    return Flow.NEXT


@kernel
def _note_run(position: Array, count: Array, fill: Array, runs: Array) -> int:
    fill[_Fill.ROWS] += count[0]
    last = fill[_Fill.RUNS]
    last -= last > 0 and runs[2 * last - 2] == position[Position.TURN]
    runs[2 * last], runs[2 * last + 1] = position[Position.TURN], fill[_Fill.ROWS]
    fill[_Fill.RUNS] = last + 1
    is_full = fill[_Fill.ROWS] > fill[_Fill.LIMIT] or last + 1 == _MOST_RUNS
    return Flow.SERVICE if is_full else Flow.NEXT
