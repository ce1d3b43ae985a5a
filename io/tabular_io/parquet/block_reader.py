"""The Parquet scan as a pipeline's source: its morsels, and the steps that load a column."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tabular.column import types
from tabular.column.vectors import FixedVector, TextVector, Vector, new_entries, vector_layout
from tabular.devices.pool import thread_count
from tabular.devices.steps import StepProgram
from tabular.dtypes import DataType, DType
from tabular.formats.limits import check_fits_memory
from tabular.formats.scan.block_source import BlockRows, BlockSource
from tabular.jit import Array, Register
from tabular.jit.language import address_of
from tabular.thresholds import thresholds
from tabular_io.parquet import column_reader
from tabular_io.parquet.cursor import At, Morsel
from tabular_io.parquet.scan import CODED, Chunk, Group, Physical, Scan, leaf_type
from tabular_io.parquet.services import LoadedColumns, optimised_routines

_NANOSECONDS_IN_A_DAY = 86_400 * 10**9


class ParquetBlocks(BlockSource):
    """A morsel is a row group, or some rows of one. `bounds` gives a column's by row group."""

    def __init__(
        self,
        scan: Scan,
        bounds: Callable[[str], tuple[Array, Array] | None] | None = None,
        morsels: Array | None = None,
    ) -> None:
        self.scan = scan._replace(chunks=np.ascontiguousarray(scan.chunks))
        self.morsels = cut_into_morsels(scan) if morsels is None else morsels
        self.morsel_rows = self.morsels[:, Morsel.ROWS].copy()
        self.morsel_groups = self.morsels[:, Morsel.GROUP].copy()
        self._bounds = bounds
        self._columns: WeakKeyDictionary[StepProgram, LoadedColumns] = WeakKeyDictionary()

    def bounds(self, name: str) -> tuple[Array, Array] | None:
        found = self._bounds(name) if self._bounds else None
        return found and (found[0][self.morsel_groups], found[1][self.morsel_groups])

    def is_repetitive(self, name: str) -> bool:
        return is_repetitive(self.scan, name)

    def load(self, program: StepProgram, name: str, rows: BlockRows) -> Vector:
        return self.load_leaf(program, name, rows, None)

    def load_leaf(
        self, program: StepProgram, name: str, rows: BlockRows, levels: Register | None
    ) -> Vector:
        """`load`, or for a nested column the same of its entries, with their `levels`."""
        if program not in self._columns:
            self._columns[program] = LoadedColumns(self.scan, self.morsels, program)
        columns = self._columns[program]
        leaf, kind = self.scan.columns[name].leaves[0], leaf_type(self.scan.columns[name].type)
        cursor = program.record(*self._first_words(leaf, kind))
        valid = program.vector(np.bool_) if may_have_nulls(self.scan, leaf) else None
        common = column_reader.Block(
            cursor,
            rows.position,
            as_elements(rows.selection or columns.nothing, np.int32),
            rows.count,
            columns.scratch,
            as_elements(valid or columns.nothing, np.uint8),
            as_elements(levels or columns.nothing, np.uint32),
        )
        service = columns.add(name, leaf, cursor)
        if types.is_text(kind):
            codes, entries = program.vector(np.int32), new_entries(program)
            spans = program.vector(np.int64, 2)
            program.add(column_reader.read_text, common, codes, spans, entries, service=service)
            return TextVector(codes, valid, entries)
        dtype, parts = vector_layout(kind) or (np.dtype(np.uint8), 0)
        values, bits = program.register(dtype), f"u{dtype.itemsize}"
        targets = as_elements(program.vector(dtype, parts), bits), as_elements(values, bits)
        program.add(column_reader.read_fixed, common, *targets, parts, service=service)
        return FixedVector(values, valid)

    def _first_words(self, leaf: int, kind: DataType) -> list[int]:
        chunks, words = self.scan.chunks, [0] * At.END
        words[At.SELF_LENGTH], words[At.ARGUMENTS] = At.END, At.SELF
        words[At.CHUNKS] = address_of(chunks) + 8 * len(Chunk) * leaf
        words[At.CHUNKS_STRIDE] = 8 * len(Chunk) * chunks.shape[1]
        words[At.MORSELS] = address_of(self.morsels)
        words[At.GROUP] = words[At.WINDOW_GROUP] = words[At.BATCH_GROUP] = -1
        words[At.DESCRIPTOR_FILE] = -1
        words[At.IS_STRING], words[At.BOOLEANS] = kind is types.string, 0x0100
        if layout := vector_layout(kind):
            words[At.WIDTH] = layout[0].itemsize * layout[1]
        if limits := _limits(kind):
            words[At.IS_BOUNDED] = 1
            for at, limit in zip((At.LOWEST, At.HIGHEST), limits, strict=True):
                words[at : at + 2] = (limit + 2**63) % 2**64 - 2**63, limit >> 64
        for routine, call in list(optimised_routines.items()):
            words[At.ROUTINES + routine] = call.code.address
        return words


def as_elements(register: Register, dtype: Any) -> Register:
    """The register with elements of another type, so that fewer forms of a step are compiled."""
    return Register(register.index, np.dtype(dtype))


def _limits(kind: DataType) -> tuple[int, int] | None:
    """The range of a type that cannot hold all of the integers that it is stored as."""
    if isinstance(kind, types.Decimal):
        return 1 - 10**kind.precision, 10**kind.precision - 1
    if kind is types.time:
        return 0, _NANOSECONDS_IN_A_DAY - 1
    if isinstance(kind, DType) and kind.numpy.kind in "iu" and kind.itemsize < 4:
        return int(np.iinfo(kind.numpy).min), int(np.iinfo(kind.numpy).max)
    return None


def may_have_nulls(scan: Scan, leaf: int) -> bool:
    chunks = scan.chunks[:, leaf]
    is_stated = (chunks[:, Chunk.NULL_COUNT] == 0) & (chunks[:, Chunk.LIST_DEFINITION] == 0)
    return bool(((chunks[:, Chunk.MAX_DEFINITION] > 0) & ~is_stated).any())


def is_repetitive(scan: Scan, name: str) -> bool:
    """Whether a column of text is nearly all codes, with dictionaries well short of its rows.

    A string that is written out takes over 4 bytes.
    """
    column = scan.columns[name]
    chunks = scan.chunks[:, column.leaves[0]].astype(np.float64)
    is_coded = scan.chunks[:, column.leaves[0], Chunk.ENCODINGS] & CODED != 0
    size, values = chunks[:, Chunk.PLAIN_SIZE].sum(), chunks[:, Chunk.VALUES].sum()
    is_coded &= chunks[:, Chunk.PHYSICAL] == Physical.BYTE_ARRAY
    return types.is_text(leaf_type(column.type)) and bool(is_coded.all() and size < 6 * values)


def cut_into_morsels(scan: Scan, steps: Array | None = None) -> Array:
    """A row of `Morsel` words for each, with about so many rows in each row group.

    By default, a row group is cut only if it is huge or if the threads would run out of work.
    """
    rows = scan.groups[:, Group.ROWS]
    groups, starts, stops = (
        (np.arange(len(rows)), np.zeros_like(rows), rows) if scan.ranges is None else scan.ranges.T
    )
    share = int((stops - starts).sum(dtype=np.float64)) // (4 * thread_count())
    # Each cut has two threads decompress the same page and the same dictionary.
    least = thresholds.parquet_least_part_rows
    step = min(max(share, least), 8 * least) if thread_count() > 1 else 8 * least
    counts = np.maximum((stops - starts) // (step if steps is None else steps[groups]), 1)
    check_fits_memory(int(counts.sum(dtype=np.float64)) * 8 * len(Morsel), "the row groups")
    whole = np.repeat(np.arange(len(counts)), counts)
    parts = np.arange(len(whole)) - (np.cumsum(counts) - counts)[whole]
    sizes = ((stops - starts) // counts)[whole]
    morsels = np.empty((len(whole), len(Morsel)), np.int64)
    morsels[:, Morsel.GROUP] = groups = groups[whole]
    morsels[:, Morsel.FIRST_ROW] = firsts = starts[whole] + parts * sizes
    morsels[:, Morsel.ROWS] = np.where(parts + 1 < counts[whole], sizes, stops[whole] - firsts)
    morsels[:, Morsel.GROUP_ROWS] = rows[groups]
    file_sizes = np.array([file.size for file in scan.files], np.int64)
    morsels[:, Morsel.FILE] = files = scan.groups[groups, Group.FILE]
    morsels[:, Morsel.FILE_SIZE] = file_sizes[files]
    return morsels
