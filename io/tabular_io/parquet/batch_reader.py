"""Reading native columns whole: a program of the scan's steps and sinks, run on some morsels."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from math import prod

import numpy as np

from tabular.column import Column, types
from tabular.column.dictionary import DictionaryBuilder
from tabular.column.layouts import BytesColumn, DictionaryColumn, FixedColumn, ListColumn
from tabular.column.vectors import TextVector, vector_layout
from tabular.devices.host_memory import empty
from tabular.devices.pool import parallel_map, parallel_ranges
from tabular.devices.steps import StepProgram, ThreadState
from tabular.dtypes import DataType
from tabular.errors import FormatError, LimitError
from tabular.formats.limits import check_fits_memory
from tabular.formats.scan.block_source import MorselQueue, Position
from tabular.jit import Array
from tabular.jit.language import address_of
from tabular.progress import Progress
from tabular.thresholds import thresholds
from tabular_io.parquet import sinks
from tabular_io.parquet.block_reader import ParquetBlocks, as_elements, is_repetitive
from tabular_io.parquet.cursor import SLACK, Morsel
from tabular_io.parquet.scan import Chunk, Group, Scan, leaf_type
from tabular_io.parquet.sinks import Sink

# Text that comes to so many times its size in the pages is kept as codes instead.
_MOST_EXPANSION = 3


class _ExpandsError(Exception):
    """A column of text has turned out to be repetitive."""


class BatchReader:
    """Reads runs of `morsels`, from any thread.

    It takes flat columns, or one nested column, for which the morsels count entries and not rows.
    """

    def __init__(self, scan: Scan, names: Sequence[str], morsels: Array) -> None:
        self._source, self._names = ParquetBlocks(scan, morsels=morsels), names
        self._coded = {name for name in names if is_repetitive(scan, name)}
        self._firsts = np.concatenate([[0], np.cumsum(self._source.morsel_rows)])
        # Each has a program of its own, and its threads' cursors where the last read left them.
        self._idle: list[_Run] = []

    def read(self, start: int, stop: int, threads: int) -> dict[str, Column]:
        try:
            run = self._idle.pop()
        except IndexError:
            run = _Run(self._source, self._names, self._firsts)
        while True:
            try:
                columns = run.read(start, stop, min(threads, stop - start), self._coded)
            except _ExpandsError as error:
                self._coded = self._coded | {error.args[0]}
                run = _Run(self._source, self._names, self._firsts)
            else:
                self._idle.append(run)
                return columns


class _Run:
    def __init__(self, source: ParquetBlocks, names: Sequence[str], firsts: Array) -> None:
        self._program = program = StepProgram(int(firsts[-1]))
        self._queue = MorselQueue(program, source.morsel_rows, np.arange(len(source.morsel_rows)))
        self._columns = {name: _Sink(source, name, firsts, program, self._queue) for name in names}
        self._states: list[ThreadState] = []

    def read(self, start: int, stop: int, threads: int, coded: set[str]) -> dict[str, Column]:
        self._states += [ThreadState(self._program) for _ in range(threads - len(self._states))]
        states, claims = self._states[:threads], np.array([start, stop], np.int64)
        for name, column in self._columns.items():
            column.begin(states, start, stop, name in coded)

        def run(state: ThreadState) -> None:
            state[self._queue.claims] = claims
            try:
                state.run()
            except BaseException:
                claims[1] = 0
                raise

        is_whole = stop - start == len(self._queue.order)
        with Progress(total=stop - start if is_whole else 0, done=lambda: int(claims[0]) - start):
            parallel_map(run, states)
        return {name: column.finish() for name, column in self._columns.items()}


class _Sink:
    """A column's steps, and its arrays while some morsels are read."""

    def __init__(
        self,
        source: ParquetBlocks,
        name: str,
        firsts: Array,
        program: StepProgram,
        queue: MorselQueue,
    ) -> None:
        self._scan, self._morsels = source.scan, source.morsels
        self._name, self._firsts = name, firsts
        self._type = kind = source.scan.columns[name].type
        self._leaf_type = leaf = leaf_type(kind)
        self._chunks = source.scan.chunks[:, source.scan.columns[name].leaves[0]]
        self._record, self._position = program.record(*[0] * len(Sink)), queue.rows.position
        levels = None if leaf == kind else program.vector(np.uint32, 2)
        vector = source.load_leaf(program, name, queue.rows, levels)
        valid = as_elements(vector.valid or program.register(np.uint8), np.uint8)
        self._has_validity = vector.valid is not None
        if isinstance(kind, types.TensorType):
            cells = firsts, self._position, levels, valid, prod(kind.shape)
            program.add(sinks.check_cells, *cells, service=self._refuse_cells)
            self._has_validity = False
        elif levels:
            program.add(sinks.mark_rows, self._position, levels, valid)
        common = self._record, firsts, self._position, valid
        if isinstance(vector, TextVector):
            program.add(sinks.store_text, *common, vector.codes, vector.entries, service=self._grow)
            return
        (dtype, shape), (own, parts) = _layout(leaf), vector_layout(leaf) or (np.dtype("u1"), 0)
        widths = dtype.itemsize * prod(shape), own.itemsize * parts
        program.add(sinks.store_fixed, *common, as_elements(vector.values, np.uint8), *widths)

    def begin(self, states: Sequence[ThreadState], start: int, stop: int, is_coded: bool) -> None:
        first, is_text = int(self._firsts[start]), types.is_text(self._leaf_type)
        rows, self._span = int(self._firsts[stop]) - first, slice(start, stop)
        dtype, shape = (
            (np.dtype("i4" if is_coded else "i8"), ()) if is_text else _layout(self._leaf_type)
        )
        width, self._is_coded = dtype.itemsize * prod(shape), is_coded
        check_fits_memory(rows * width, self._place(start))
        # Offsets have one more, and the sink writes the stops.
        extra = int(is_text and not is_coded)
        self._values = empty((rows + extra, *shape), dtype)
        self._valid = empty(rows, np.uint8) if self._has_validity else None
        words = [0] * len(Sink)
        words[Sink.VALUES] = address_of(self._values) + (extra - first) * width
        words[Sink.VALID] = 0 if self._valid is None else address_of(self._valid) - first
        if is_text:
            self._origins = np.empty((stop - start, 2), np.int64)
            words[Sink.ORIGINS] = address_of(self._origins) - 16 * start
        self._words = [state[self._record] for state in states]
        for number, record in enumerate(self._words):
            words[Sink.THREAD] = number
            record[:] = words
        if is_text:
            self._begin_text(len(states))

    def _begin_text(self, threads: int) -> None:
        morsels = self._morsels[self._span]
        sizes = self._chunks[morsels[:, Morsel.GROUP], Chunk.PLAIN_SIZE].clip(0)
        expected = int(np.sum(sizes * (morsels[:, Morsel.ROWS] / morsels[:, Morsel.GROUP_ROWS])))
        self._most_bytes = _MOST_EXPANSION * expected + thresholds.parquet_window_bytes
        # The size is the footer's word, so it is trusted only as far as compression usually goes.
        expected = min(expected, 32 * sum(morsels[:, Morsel.FILE_SIZE].tolist()))
        size = 0 if self._is_coded else expected // threads + expected // 8 * (threads > 1)
        self._data, self._offsets = (
            [np.empty(0, np.uint8)] * threads,
            [np.zeros(1, np.int64)] * threads,
        )
        for thread in range(threads):
            self._resize(
                thread, size + thresholds.parquet_window_bytes // 256, 256 * self._is_coded
            )

    def _resize(self, thread: int, size: int, entries: int) -> None:
        words = self._words[thread]
        check_fits_memory(size + 8 * entries, self._place(self._span.start))
        if size > words[Sink.DATA_SIZE]:
            data, used = empty(size + SLACK, np.uint8), words[Sink.DATA_USED]
            data[:used], self._data[thread] = self._data[thread][:used], data
            words[Sink.DATA], words[Sink.DATA_SIZE] = address_of(data), size
        if entries > words[Sink.OFFSETS_SIZE]:
            if words[Sink.OFFSETS_SIZE] == 1 << 31:
                raise LimitError(f"{self._place(self._span.start)} has too many strings")
            offsets, used = empty(min(entries, 1 << 31), np.int64), words[Sink.ENTRIES] + 1
            offsets[:used], self._offsets[thread] = self._offsets[thread][:used], offsets
            words[Sink.OFFSETS], words[Sink.OFFSETS_SIZE] = address_of(offsets), len(offsets)

    def _grow(self, state: ThreadState) -> None:
        words = state[self._record].tolist()
        size, entries = words[Sink.DATA_SIZE], words[Sink.OFFSETS_SIZE]
        if words[Sink.NEEDED_ENTRIES] > entries:
            self._resize(words[Sink.THREAD], size, 2 * words[Sink.NEEDED_ENTRIES])
        elif not self._is_coded and size >= self._most_bytes:
            raise _ExpandsError(self._name)
        else:
            self._resize(words[Sink.THREAD], 2 * size + 64, entries)

    def finish(self) -> Column:
        values, valid, kind = self._values, self._valid, self._type
        has_nulls = any(words[Sink.ANY_NULL] for words in self._words)
        text = self._finish_text() if types.is_text(self._leaf_type) else None
        del self._values, self._valid
        if isinstance(kind, types.TensorType):
            return FixedColumn(kind, values.reshape(-1, *kind.shape))
        if not isinstance(kind, types.List):
            return self._leaves(values, text, valid if has_nulls else None)
        assert valid is not None
        is_offsets = isinstance(text, np.ndarray)
        offsets, lists_valid, count = self._assemble_lists(values[is_offsets:], valid)
        valid = None if not has_nulls or valid[:count].all() else valid[:count]
        items = self._leaves(values[: count + is_offsets], text, valid)
        return ListColumn(kind, offsets, items, None if lists_valid.all() else lists_valid)

    def _leaves(
        self, values: Array, text: Array | BytesColumn | None, valid: Array | None
    ) -> Column:
        validity = None if valid is None else valid.view(np.bool_)
        if text is None:
            return FixedColumn(self._leaf_type, values, validity)
        if isinstance(text, BytesColumn):
            return DictionaryColumn(values, text, validity)
        return BytesColumn(self._leaf_type, values, text, validity)

    def _finish_text(self) -> Array | BytesColumn:
        """The bytes that the offsets are of, or the dictionary that the codes are of."""
        datas = [d[: w[Sink.DATA_USED]] for d, w in zip(self._data, self._words, strict=True)]
        offsets = [
            o[: w[Sink.ENTRIES] + 1] for o, w in zip(self._offsets, self._words, strict=True)
        ]
        self._data, self._offsets = [], []
        firsts = (
            self._firsts[self._span.start : self._span.stop + 1] - self._firsts[self._span.start]
        )
        threads, starts = self._origins.T
        cost = int(firsts[-1]) // len(threads)
        if self._is_coded:
            builder = DictionaryBuilder(self._leaf_type)
            entries = map(partial(BytesColumn, self._leaf_type), offsets, datas)
            codes = [builder.add(each) for each in entries]
            bases = np.array([0, *accumulate(map(len, codes))], np.int64)[threads]
            if len(builder) < sum(map(len, codes)) or bases.any():
                arguments = firsts, bases, np.concatenate(codes), self._values
                parallel_ranges(lambda a, b: sinks.renumber(a, b, *arguments), len(bases), cost)
            return builder.dictionary()
        self._values[0] = 0
        if len(datas) == 1:
            return datas[0]
        ends = np.concatenate([[0], np.cumsum(self._values[firsts[1:]] - starts)])
        check_fits_memory(int(ends[-1]), self._place(self._span.start))
        data = empty(int(ends[-1]), np.uint8)
        sources = np.array([address_of(each) for each in datas], np.int64)[threads] + starts
        moves = firsts, sources, ends, self._values[1:], data
        parallel_ranges(lambda a, b: sinks.join_text(a, b, *moves), len(threads), cost)
        return data

    def _assemble_lists(self, items: Array, marks: Array) -> tuple[Array, Array, int]:
        """The offsets and the validity of the lists, and the number of their items."""
        morsels = self._morsels[self._span]
        groups = morsels[morsels[:, Morsel.FIRST_ROW] == 0, Morsel.GROUP]
        rows = self._scan.groups[groups, Group.ROWS].tolist()
        chunks = self._chunks[groups][:, [Chunk.VALUES, Chunk.LIST_DEFINITION]].tolist()
        offsets, valid = empty(sum(rows) + 1, np.int64), empty(sum(rows) + 1, np.bool_)
        bits, parts = items.reshape(-1).view(f"u{items.itemsize}"), prod(items.shape[1:])
        row = entry = item = 0
        for group, count, (entries, level) in zip(groups.tolist(), rows, chunks, strict=True):
            places = offsets[row : row + count + 1], valid[row : row + count + 1]
            item = sinks.assemble_lists(marks, entries, level, *places, entry, bits, parts, item)
            if item < 0:
                raise self._damage(group, "its levels do not make the rows that the footer says")
            row, entry = row + count, entry + entries
        return offsets, valid[:-1], item

    def _refuse_cells(self, state: ThreadState) -> None:
        group = self._morsels[state[self._position][Position.MORSEL], Morsel.GROUP]
        raise self._damage(
            group, f"it is marked as {self._type}, which cannot hold all of its values"
        )

    def _damage(self, group: int, reason: str) -> FormatError:
        return self._scan.damage(group, self._name, reason, int(self._chunks[group, Chunk.START]))

    def _place(self, morsel: int) -> str:
        file = self._scan.file_of(self._morsels.item(morsel, Morsel.GROUP))
        return f"{file.name}: column {self._name!r}"


def _layout(kind: DataType) -> tuple[np.dtype[np.generic], tuple[int, ...]]:
    layout = types.fixed_layout(kind)
    assert layout is not None
    return layout[0].numpy, layout[1]
