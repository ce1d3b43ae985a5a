"""Columns that are constant in each morsel, such as Hive partitions, beside those of a source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tabular.column import Column, types
from tabular.column.vectors import (
    Entries,
    FixedVector,
    TextVector,
    Vector,
    new_entries,
    vector_layout,
)
from tabular.devices.steps import PADDING, StepProgram
from tabular.formats.scan.block_source import BlockRows, BlockSource, Position
from tabular.formats.scan.pruning import ZoneMap
from tabular.formats.storage.file import File
from tabular.jit import Array, Register, kernel
from tabular.jit.language import point


def path_column(files: Sequence[File]) -> Column:
    """The files' names. A byte of one that is not UTF-8 is spelt `\\xNN`."""
    from tabular.column.from_python import from_python

    names = (file.name.encode(errors="surrogateescape") for file in files)
    return from_python([name.decode(errors="backslashreplace") for name in names], types.string)


class ConstantColumns(BlockSource):
    """`constants` have a zone of one value for each shard, and `shards` is that of each morsel."""

    def __init__(
        self, source: BlockSource, constants: Mapping[str, ZoneMap], shards: Array
    ) -> None:
        self.morsel_rows = source.morsel_rows
        self._source, self._constants, self._shards = source, constants, shards

    def load(self, program: StepProgram, name: str, rows: BlockRows) -> Vector:
        if (zones := self._constants.get(name)) is None:
            return self._source.load(program, name, rows)

        def repeated(values: Array) -> Register:
            vector = program.vector(values.dtype)
            program.add(_repeat, values[self._shards], rows.position, rows.count, vector)
            return vector

        valid = repeated(zones.null_counts == 0) if zones.null_counts.any() else None
        if layout := vector_layout(zones.type):
            return FixedVector(repeated(zones.lowest.astype(layout[0])), valid)
        texts, codes = np.unique(zones.lowest, return_inverse=True)
        data = np.frombuffer(bytearray().join([*texts, bytes(PADDING)]), np.uint8)
        offsets = np.cumsum([0, *map(len, texts)], dtype=np.int64)
        entries = new_entries(program)
        program.add(_point_entries, data, offsets, entries)
        return TextVector(repeated(codes.astype(np.int32)), valid, entries)

    def bounds(self, name: str) -> tuple[Array, Array] | None:
        if (zones := self._constants.get(name)) is None:
            return self._source.bounds(name)
        found = zones.ordinals()
        return found and (found[0][self._shards], found[1][self._shards])

    def is_repetitive(self, name: str) -> bool:
        return name in self._constants or self._source.is_repetitive(name)


@kernel
def _repeat(values: Array, position: Array, count: Array, out: Array) -> None:
    value = values[position[Position.MORSEL]]
    for k in range(count[0]):
        out[k] = value


@kernel
def _point_entries(data: Array, offsets: Array, entries: Entries) -> None:
    point(entries.data, data)
    point(entries.starts, offsets[: len(offsets) - 1])
    point(entries.stops, offsets[1:])
    entries.version[0] = 1
