"""The column builder: decodes the features of an indexed block into one arena."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from math import prod
from typing import Any, TypeAlias

import numpy as np

from tabular.column import BytesColumn, Column, FixedColumn, ListColumn, NullColumn, types
from tabular.column.repetition import TextEncoder
from tabular.devices import host_memory
from tabular.dtypes import DataType
from tabular.formats.limits import check_fits_memory
from tabular.jit import Array
from tabular_io.tfrecord.convert.scatter import (
    BY_STEP,
    DATA,
    ENDS,
    NOWHERE,
    OVERRUN,
    RAGGED,
    SINK_WORDS,
    VALID,
    VALUES,
    WIDTH,
    fill_gaps,
    scatter_values,
)
from tabular_io.tfrecord.inference.feature_usage import FeatureKey
from tabular_io.tfrecord.protobuf.entries import FeatureKind
from tabular_io.tfrecord.protobuf.example_index import Index, Tally

#: Makes a column out of the arena, once that has been filled.
_Maker: TypeAlias = Callable[[Array], Column]


def width_of(kind: DataType) -> int:
    """How many values a row of this type takes from its Feature, or `RAGGED`."""
    if isinstance(kind, types.TensorType):
        return prod(kind.shape)
    return RAGGED if isinstance(kind, types.List) else 1


def decode(
    index: Index,
    wanted: Mapping[FeatureKey, DataType],
    kinds: Collection[int] = tuple(FeatureKind),
    zeros: Callable[[int, Any], Array] = host_memory.zeros,
) -> dict[FeatureKey, Column]:
    """The columns of features that the block has, in types that their usages fit.

    Entries that are not of the given `kinds` count as missing. `zeros` gives the memory.
    """
    layout, makers = _Arena(index), {}
    for key, kind in wanted.items():
        tallies = {found: tally for found, tally in index.tallies[key].items() if found in kinds}
        makers[key] = layout.add(kind, tallies, len(index), by_step=False)
    arena = layout.fill(zeros)
    return {key: make(arena) for key, make in makers.items()}


class _Arena:
    """Places the buffers of all the columns in one arena, so that one kernel call fills them."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._size = 0
        self._sinks: list[int] = []
        self._routes = np.full(index.slot_count, NOWHERE, np.int64)
        self._gaps: list[int] = []

    def add(self, kind: DataType, tallies: dict[int, Tally], rows: int, by_step: bool) -> _Maker:
        """Plan a column whose rows are the records or, if `by_step`, the steps of a list."""
        if kind is types.null:
            return lambda arena: NullColumn(rows)
        steps = tallies.pop(FeatureKind.STEPS, None)
        mine = [steps] if steps else list(tallies.values())
        sink, width = [0] * SINK_WORDS, width_of(kind)
        sink[WIDTH], sink[BY_STEP], sink[VALID] = width, by_step, self._reserve(rows)
        if isinstance(kind, types.List):
            unset = (
                tallies[FeatureKind.UNSET].entries
                if FeatureKind.UNSET in tallies and not steps
                else 0
            )
            has_nulls = sum(tally.entries for tally in mine) - unset < rows
            count = sum(tally.values for tally in mine)
            sink[ENDS] = self._reserve_offsets(rows, has_gaps=has_nulls)
            if steps:
                items = self.add(kind.item, tallies, count, by_step=True)
            else:
                items = self._add_values(kind.item, mine, count, sink, has_gaps=False)
            make = _list_maker(kind, sink[ENDS], rows, items)
        else:
            has_nulls = sum(tally.filled for tally in mine) < rows
            make = self._add_values(kind, mine, rows, sink, has_gaps=has_nulls)
        for tally in mine:
            self._routes[tally.slot] = len(self._sinks)
        self._sinks += sink
        if has_nulls:
            return lambda arena: make(arena).with_validity(
                np.ndarray(rows, bool, arena, sink[VALID])
            )
        return make

    def fill(self, zeros: Callable[[int, Any], Array]) -> Array:
        index = self._index
        check_fits_memory(self._size, index.block.file.name)
        arena = zeros(self._size, np.uint8)
        if self._sinks:
            sinks = np.array(self._sinks, np.int64)
            scatter_values(index.block.data, index.entries, index.ends, self._routes, sinks, arena)
        if self._gaps:
            fill_gaps(arena, np.array(self._gaps, np.int64))
        return arena

    def _add_values(
        self, kind: DataType, tallies: list[Tally], rows: int, sink: list[int], has_gaps: bool
    ) -> _Maker:
        if layout := types.fixed_layout(kind):
            dtype, shape = layout[0], (rows, *layout[1])
            start = sink[VALUES] = self._reserve(prod(shape) * dtype.itemsize)
            return lambda arena: FixedColumn(kind, np.ndarray(shape, dtype.numpy, arena, start))
        if kind is types.null:
            return lambda arena: NullColumn(rows)
        size = sum(tally.nbytes for tally in tallies)
        offsets = sink[VALUES] = self._reserve_offsets(rows, has_gaps)
        data = sink[DATA] = self._reserve(size + OVERRUN)
        return lambda arena: BytesColumn(
            kind, np.ndarray(rows + 1, np.int64, arena, offsets), arena[data : data + size]
        )

    def _reserve(self, size: int) -> int:
        start = self._size
        self._size += -(-size // 64) * 64
        return start

    def _reserve_offsets(self, rows: int, has_gaps: bool) -> int:
        start = self._reserve(8 * (rows + 1))
        if has_gaps:
            self._gaps += start, start + 8 * (rows + 1)
        return start


def _list_maker(kind: types.List, offsets: int, rows: int, items: _Maker) -> _Maker:
    return lambda arena: ListColumn(
        kind, np.ndarray(rows + 1, np.int64, arena, offsets), items(arena)
    )


def encode_strings(encoder: TextEncoder, index: Index, key: FeatureKey, column: Column) -> Column:
    """A feature's column, dictionary-encoded if it is repetitive text."""
    if not isinstance(column, BytesColumn) or column.type is not types.string:
        return column
    return encoder.encode(key, column, index.block.size) or column
