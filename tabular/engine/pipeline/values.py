"""Late materialisation: a pipeline's columns, which are loaded or computed at their first use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import count as counter
from typing import TYPE_CHECKING, Any

import numpy as np

from tabular.column import Batch, BytesColumn, Column, DictionaryColumn, FixedColumn, types
from tabular.column.layouts import valid_in_all
from tabular.column.ordinals import ordinal_range
from tabular.column.take import take
from tabular.column.vector_columns import filled, is_narrow_decimal, read_vector, row_numbers
from tabular.column.vectors import (
    Entries,
    FixedVector,
    TextVector,
    Vector,
    new_entries,
    vector_layout,
)
from tabular.devices.steps import ThreadState
from tabular.dtypes import DataType
from tabular.engine.pipeline.blocks import Level
from tabular.formats.scan.block_source import BlockRows, BlockSource, Position
from tabular.jit import Array, Register, i32, kernel
from tabular.jit.language import grid, point, prefetch

if TYPE_CHECKING:
    from tabular.engine.pipeline.builder import PipelineBuilder

#: Gives a value's rows in a thread's current block, as a column.
Reader = Callable[[ThreadState], Column]

_AHEAD = 32
_versions = counter(1)


def has_vector(kind: DataType) -> bool:
    """Whether compiled steps can see the values of this type, and not only which are null."""
    return types.is_text(kind) or vector_layout(kind) is not None


def width_of(kind: DataType) -> int:
    """The elements for a row of a vector; 0 for a type of which it has only the validity."""
    return layout[1] if (layout := vector_layout(kind)) else int(types.is_text(kind))


class Value:
    """A column of a pipeline. A plain one is just the vector that it is given."""

    def __init__(self, kind: DataType, level: Level | None = None, vector: Vector | None = None):
        self.type = kind
        self.vectors = [(level, vector)] if level and vector else []

    def latest(self) -> tuple[Level, Vector] | None:
        """The last vector made that the current level can still reach."""
        while self.vectors and not self.vectors[-1][0].is_open:
            self.vectors.pop()
        return self.vectors[-1] if self.vectors else None

    def produce(self, builder: PipelineBuilder) -> Vector:
        """Add the steps that make the vector for the current rows."""
        raise NotImplementedError

    def reader(self, builder: PipelineBuilder) -> Reader:
        """Add the steps that Python needs to read the current rows."""
        kind, vector, count = self.type, builder.vector(self), builder.count
        return lambda state: read_vector(state, kind, vector, int(state[count][0]))

    def inputs(self) -> list[Value]:
        """The values that `produce` needs."""
        return []

    def ordinal_range(self) -> tuple[int, int] | None:
        """Likely bounds on the ordinals of a value that is one integer."""
        return None


class ScannedValue(Value):
    """A column of a file, which is decoded only for the rows that are left."""

    def __init__(self, kind: DataType, source: BlockSource, name: str) -> None:
        super().__init__(kind)
        self.source, self.name = source, name

    def produce(self, builder: PipelineBuilder) -> Vector:
        levels, program = builder.levels, builder.program
        assert not levels.current.expansions, "a scan's rows are decoded once, and in order"
        rows = BlockRows(builder.position, levels.places_in(levels.source), builder.count)
        owner, program.owner = program.owner, builder.source_node
        vector = self.source.load(program, self.name, rows)
        program.owner = owner
        return vector

    def ordinal_range(self) -> tuple[int, int] | None:
        if (bounds := self.source.bounds(self.name)) is None or not len(bounds[0]):
            return None
        low, high = int(bounds[0].min()), int(bounds[1].max())
        return (low, high) if 0 <= high - low < (1 << 64) - 1 else None


class StoredTable:
    """Columns in memory, from which a pipeline takes rows: its source, or a join's build side.

    `rows` are the int32 numbers of those rows, and null where there is none. With no `batch`, each
    thread has columns of its own, which a service hands to `hold`. The rows of a `home` level are
    consecutive ones, from the start of the columns or from where `morsel_rows` puts the block.
    """

    def __init__(
        self,
        batch: Batch | None,
        rows: Value,
        home: Level | None = None,
        morsel_rows: int | None = None,
    ) -> None:
        self.batch, self.rows, self.home, self.morsel_rows = batch, rows, home, morsel_rows
        self._registers: dict[str, Vector] = {}

    def values(self, kinds: Mapping[str, DataType]) -> dict[str, Value]:
        return {name: StoredValue(kind, self, name) for name, kind in kinds.items()}

    def whole(self, builder: PipelineBuilder, name: str, kind: DataType) -> Vector:
        """Registers that span all of a column."""
        if name not in self._registers:
            self._registers[name] = (
                _empty_registers(builder, kind)
                if self.batch is None
                else self._shared_registers(builder, self.batch[name])
            )
        return self._registers[name]

    def window(self, builder: PipelineBuilder, whole: Register, stride: int) -> Register:
        """The part of a column that the source's block is; all of it if this is not the source."""
        if self.morsel_rows is None:
            return whole
        window = builder.program.register(whole.dtype)
        builder.program.add(_window, whole, builder.position, self.morsel_rows, stride, window)
        return window

    def _shared_registers(self, builder: PipelineBuilder, column: Column) -> Vector:
        shared = builder.program.shared
        valid = None if column.valid is None else shared(column.valid)
        if not isinstance(column, BytesColumn | DictionaryColumn):
            return FixedVector(shared(_flat_values(column)), valid)
        is_coded = isinstance(column, DictionaryColumn)
        # Each row of a small build side is met many times, as the entry of a dictionary is.
        lasts = is_coded or (self.home is None and 2 * len(column) <= builder.program.rows)
        data, starts, stops = _entries(column)
        if lasts and not is_coded and column.valid is not None:  # every entry must be valid text
            stops = np.where(column.valid, stops, starts)
        entries = Entries(
            shared(data), shared(starts), shared(stops), builder.program.record(lasts)
        )
        codes = column.codes.numpy() if isinstance(column, DictionaryColumn) else row_numbers(0)
        return TextVector(shared(codes), valid, entries)

    def hold(self, state: ThreadState, batch: Batch) -> None:
        earlier, state.local[self] = state.local.get(self), batch
        for name, vector in self._registers.items():
            column = batch[name]
            assert vector.valid is not None
            valid = column.valid
            state[vector.valid] = filled(len(column), True, np.bool_) if valid is None else valid
            if isinstance(vector, FixedVector):
                state[vector.values] = _flat_values(column)
                continue
            version = 0
            if isinstance(column, DictionaryColumn):
                state[vector.codes] = column.codes.numpy()
                if earlier and getattr(earlier[name], "dictionary", None) is column.dictionary:
                    continue
                version = next(_versions)
            else:
                state[vector.codes] = row_numbers(len(column))
            for register, array in zip(vector.entries, _entries(column), strict=False):
                state[register] = array
            state[vector.entries.version][0] = version


def _empty_registers(builder: PipelineBuilder, kind: DataType) -> Vector:
    program = builder.program
    valid = program.register(np.bool_)
    if types.is_text(kind):
        return TextVector(program.register(np.int32), valid, new_entries(program))
    layout = vector_layout(kind)
    return FixedVector(program.register(layout[0] if layout else np.int32), valid)


def _flat_values(column: Column) -> Array:
    """A column's values as a vector's elements. A narrow decimal still has both its words."""
    if not (layout := vector_layout(column.type)):
        return row_numbers(0)
    assert isinstance(column, FixedColumn)
    return column.values.numpy().reshape(-1).view(layout[0])


def _entries(column: Column) -> tuple[Array, Array, Array]:
    text = column.dictionary if isinstance(column, DictionaryColumn) else column
    assert isinstance(text, BytesColumn)
    offsets = text.offsets.numpy()
    return text.data.numpy(), offsets[:-1], offsets[1:]


class StoredValue(Value):
    def __init__(self, kind: DataType, table: StoredTable, name: str) -> None:
        super().__init__(kind)
        self.table, self.name = table, name

    @property
    def column(self) -> Column | None:
        """The column, if all threads have the same."""
        return None if self.table.batch is None else self.table.batch[self.name]

    def wide_window(self, builder: PipelineBuilder) -> FixedVector | None:
        """For a narrow decimal of which no row is dropped yet, its rows as the column has them."""
        table = self.table
        if table.home is not builder.levels.current or not is_narrow_decimal(self.type):
            return None
        values, valid = table.whole(builder, self.name, self.type)[:2]
        return FixedVector(
            table.window(builder, values, 2), valid and table.window(builder, valid, 1)
        )

    def produce(self, builder: PipelineBuilder) -> Vector:
        table, levels, kind = self.table, builder.levels, self.type
        vector = table.whole(builder, self.name, kind)
        is_narrow, width = is_narrow_decimal(kind), width_of(kind)
        # Plain text needs no gather: its row numbers are its codes.
        is_plain = isinstance(self.column, BytesColumn)
        if table.home is None:
            rows, found = builder.fixed(table.rows)
        else:
            rows, found = levels.places_in(table.home), None  # type: ignore[assignment]

        def load(whole: Register, stride: int) -> Register:
            whole = table.window(builder, whole, stride)
            if is_narrow and stride == 2:
                narrow = builder.program.vector(np.int64)
                builder.program.add(_low_words, whole, rows, builder.count, narrow)
                return narrow
            return whole if rows is None else levels.take(whole, rows, stride, table.home)

        valid = vector.valid and load(vector.valid, 1)
        if found is not None:
            valid = builder.both(found, valid)
        if isinstance(vector, TextVector):
            codes = builder.fixed(table.rows).values if is_plain else load(vector.codes, 1)
            return TextVector(codes, valid, vector.entries)
        if not has_vector(kind):
            return FixedVector(vector.values, valid)
        return FixedVector(load(vector.values, width + is_narrow), valid)

    def reader(self, builder: PipelineBuilder) -> Reader:
        table, name, count = self.table, self.name, builder.count
        rows, found = builder.fixed(table.rows)
        is_slice = table.home is builder.levels.current

        def read(state: ThreadState) -> Column:
            column: Column = (state.local[table] if table.batch is None else table.batch)[name]
            places = state[rows][: (size := int(state[count][0]))]
            if is_slice:
                return column.slice(int(places[0]), int(places[0]) + size)
            column = take(column, places)
            if found is None:
                return column
            return column.with_validity(valid_in_all(column.valid, state[found][:size].copy()))

        return read

    def ordinal_range(self) -> tuple[int, int] | None:
        column = self.column
        if isinstance(column, FixedColumn) and column.values.ndim == 1:
            return ordinal_range(column) if column.values.dtype.is_integer else None
        return None


class RowNumbers(Value):
    """The number in a table of each row of the source."""

    def __init__(self, kind: DataType, morsel_rows: int) -> None:
        super().__init__(kind)
        self._morsel_rows = morsel_rows

    def produce(self, builder: PipelineBuilder) -> Vector:
        rows, out = (
            builder.levels.places_in(builder.levels.source),
            builder.program.vector(np.int32),
        )
        builder.program.add(
            _number_rows, builder.position, self._morsel_rows, rows, builder.count, out
        )
        return FixedVector(out, None)


@kernel
def _first_row(position: Array, morsel_rows: int) -> Any:
    return position[Position.MORSEL] * morsel_rows + position[Position.START]


@kernel
def _window(whole: Array, position: Array, morsel_rows: int, stride: int, out: Array) -> None:
    start = _first_row(position, morsel_rows)
    point(out, whole[start * stride : (start + position[Position.SIZE]) * stride])


@kernel
def _number_rows(
    position: Array, morsel_rows: int, rows: Array | None, count: Array, out: Array
) -> None:
    start = i32(_first_row(position, morsel_rows))
    for k in grid(count[0]):
        out[k] = start + (i32(k) if rows is None else rows[k])


@kernel
def _low_words(wide: Array, rows: Array | None, count: Array, out: Array) -> None:
    last = count[0] - 1
    for k in range(count[0]):
        if rows is not None:
            prefetch(wide, 2 * int(rows[min(k + _AHEAD, last)]))
        out[k] = wide[2 * (k if rows is None else int(rows[k]))]
