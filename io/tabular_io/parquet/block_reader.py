"""The Parquet scan as a pipeline's source: its morsels, its steps, and what they ask of Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tabular.caching import cached_property
from tabular.column import types
from tabular.column.vectors import FixedVector, TextVector, Vector, new_entries, vector_layout
from tabular.devices.host_memory import empty
from tabular.devices.pool import thread_count
from tabular.devices.steps import StepProgram, ThreadState
from tabular.dtypes import DataType, DType
from tabular.errors import FormatError
from tabular.formats.limits import check_fits_memory
from tabular.formats.scan.block_source import BlockRows, BlockSource
from tabular.formats.storage.descriptor import Descriptor, open_descriptor
from tabular.formats.storage.file import File
from tabular.jit import Array, Kernel, Register
from tabular.jit.compiled import FAULT_WORDS
from tabular.jit.kernels import BoundCall
from tabular.thresholds import thresholds
from tabular_io.parquet import (
    codecs,
    column_reader,
    crc32,
    lz4,
    page_reader,
    rle,
    snappy,
    transcoding,
)
from tabular_io.parquet.cursor import SLACK, At, Buffer, Morsel, Need, Routine
from tabular_io.parquet.levels import index_levels
from tabular_io.parquet.page_reader import Encoding
from tabular_io.parquet.scan import CODECS, Chunk, Group, Physical, Scan, leaf_type

_KERNELS: dict[int, Kernel[..., None]] = {
    Routine.NEXT_PIECE: column_reader.next_piece,
    Routine.OPEN_PAGE: page_reader.open_page,
    Routine.CRC32: crc32.verify_crc32,
    Routine.SNAPPY: snappy.decompress,
    Routine.LZ4: lz4.decompress,
    Routine.INDEX_LEVELS: index_levels,
    Routine.UNPACK: rle.unpack,
    Routine.PICK: rle.pick,
    Routine.PLAIN_TEXT: column_reader.plain_text,
    Routine.SPLIT_TEXT: column_reader.split_text,
    Routine.CHECK_UTF8: column_reader.check_utf8,
    Routine.FROM_INT32: transcoding.from_int32,
    Routine.CHECK_INT64: transcoding.check_int64,
    Routine.TO_DECIMAL: transcoding.to_decimal,
    Routine.DELTA_INTEGERS: transcoding.delta_integers,
    Routine.DELTA_TEXT: transcoding.delta_text,
    Routine.JOIN_STREAMS: transcoding.join_streams,
}
# The routines that have been optimised, which every later cursor starts with.
_optimised: dict[int, BoundCall] = {}
_CURSOR = Register(int(At.SELF), np.dtype(np.int64))
# About what a draft of a routine takes for a byte of a file.
_DRAFT_SECONDS = 5e-9
_CODED = 1 << Encoding.PLAIN_DICTIONARY | 1 << Encoding.RLE_DICTIONARY
# A call of Python costs about as much as copying so many bytes.
_SMALL_BYTES = 1 << 15
# The pages that are decompressed at once stay in the cache.
_BATCH_BYTES = 1 << 18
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
        self._columns: WeakKeyDictionary[StepProgram, _Columns] = WeakKeyDictionary()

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
            self._columns[program] = _Columns(self.scan, self.morsels, program)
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
        words[At.CHUNKS] = chunks.ctypes.data + 8 * len(Chunk) * leaf
        words[At.CHUNKS_STRIDE] = 8 * len(Chunk) * chunks.shape[1]
        words[At.MORSELS] = self.morsels.ctypes.data
        words[At.GROUP] = words[At.WINDOW_GROUP] = words[At.BATCH_GROUP] = -1
        words[At.DESCRIPTOR_FILE] = -1
        words[At.IS_STRING], words[At.BOOLEANS] = kind is types.string, 0x0100
        if layout := vector_layout(kind):
            words[At.WIDTH] = layout[0].itemsize * layout[1]
        if limits := _limits(kind):
            words[At.IS_BOUNDED] = 1
            for at, limit in zip((At.LOWEST, At.HIGHEST), limits, strict=True):
                words[at : at + 2] = (limit + 2**63) % 2**64 - 2**63, limit >> 64
        for routine, call in list(_optimised.items()):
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
    is_coded = scan.chunks[:, column.leaves[0], Chunk.ENCODINGS] & _CODED != 0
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


class _Column(NamedTuple):
    name: str
    leaf: int
    cursor: Register


class _Columns:
    """The columns that one program loads, and the routines that they have needed."""

    def __init__(self, scan: Scan, morsels: Array, program: StepProgram) -> None:
        self.scan, self.morsels = scan, morsels
        self.loaded: list[_Column] = []
        self.scratch = program.vector(np.uint32, column_reader.SCRATCH_WIDTH)
        self.nothing = program.register(np.uint8)
        self._calls = dict(_optimised)

    def add(self, name: str, leaf: int, cursor: Register) -> Callable[[ThreadState], None]:
        """Add a column, and give the service for its step."""
        self.loaded.append(_Column(name, leaf, cursor))
        return partial(self._serve, len(self.loaded) - 1)

    def _serve(self, number: int, state: ThreadState) -> None:
        reader = state.local.get(self)
        if reader is None:
            reader = state.local[self] = _ThreadReader(self, state)
        reader.serve(number)

    @cached_property
    def _chunks(self) -> Array:
        return self.scan.chunks[:, [column.leaf for column in self.loaded]]

    @cached_property
    def codecs(self) -> Array:
        """By row group and column."""
        return self._chunks[..., Chunk.CODEC]

    @cached_property
    def extents(self) -> Array:
        """For each row group and column, where the chunk starts and stops, within its file."""
        limits = np.zeros((len(self.scan.groups), 1), np.int64)
        limits[self.morsels[:, Morsel.GROUP], 0] = self.morsels[:, Morsel.FILE_SIZE]
        starts = np.minimum(np.maximum(self._chunks[..., Chunk.START], 0), limits)
        sizes = np.minimum(np.maximum(self._chunks[..., Chunk.STORED_SIZE], 0), limits - starts)
        return np.stack([starts, starts + sizes], -1)

    @cached_property
    def spare_bytes(self) -> int:
        """About enough for a thread's buffers, if the pages are small."""
        most = thresholds.parquet_window_bytes // 4
        sizes = self._chunks[..., Chunk.PLAIN_SIZE].max(axis=0).tolist()
        return min(sum(min(4 * max(size, 0) + _SMALL_BYTES * 2, most) for size in sizes), 32 * most)

    def routine(self, number: int) -> BoundCall:
        if number not in self._calls:
            rows, group_rows = self.morsels[:, Morsel.ROWS], self.morsels[:, Morsel.GROUP_ROWS]
            sizes = np.diff(self.extents).sum(axis=(1, 2))[self.morsels[:, Morsel.GROUP]]
            nbytes = int(np.maximum(sizes / group_rows, 1) @ rows)
            # That is the slowest to optimise, and runs only once for a page.
            work = nbytes >> 10 if number == Routine.OPEN_PAGE else nbytes
            call = _KERNELS[number].bind((_CURSOR,), work)
            if call.draft:
                call.draft.code_after(work * _DRAFT_SECONDS)
            else:
                _optimised[number] = call
            self._calls[number] = call
        return self._calls[number]


class _ThreadReader:
    """What one thread does for its cursors in Python, and the memory that they point into."""

    def __init__(self, columns: _Columns, state: ThreadState) -> None:
        self._columns, self._scan = columns, columns.scan
        records = [state[column.cursor] for column in columns.loaded]
        self._cursors: list[Any] = [record.data for record in records]
        self._addresses = [record.ctypes.data for record in records]
        self._frames = np.empty(0, np.uint8)
        # Kernels take small buffers from here. They need none before the first read.
        self._arena = empty(columns.spare_bytes, np.uint8)
        self._spare = np.array([self._arena.ctypes.data, len(self._arena)], np.int64)
        for cursor in self._cursors:
            cursor[At.SPARE] = self._spare.ctypes.data
        self._buffers: dict[tuple[int, int], Array] = {}
        # What each column points into besides its buffers.
        self._held: dict[tuple[int, Need], Any] = {}
        self._descriptor: Descriptor | None = None
        self._group = self._file = -1
        share = thresholds.parquet_window_bytes
        self._window_bytes = max(min(share, 32 * share // len(self._cursors)), share // 16)

    def serve(self, number: int) -> None:
        cursor = self._cursors[number]
        need, cursor[At.NEED] = cursor[At.NEED], 0
        if need == Need.READ:
            self._read(number)
        elif need == Need.DECOMPRESS:
            self._decompress(number)
        elif need == Need.ROOM:
            self._grow(number, cursor[At.WHICH], cursor[At.AMOUNT])
        elif need == Need.LINK:
            address = self._columns.routine(routine := cursor[At.WHICH]).code.address
            for each in self._cursors:
                each[At.ROUTINES + routine] = address
        else:
            interface = self._columns.routine(cursor[At.WHICH]).code.interface
            # A failed bounds check is our own mistake, and no fault of the file.
            if (reason := interface.faults[cursor[0] - 1][0]).startswith("an access at index"):
                raise interface.fault(*cursor[:FAULT_WORDS])
            raise self._damage(number, reason)

    def _damage(self, number: int, reason: str) -> FormatError:
        cursor, name = self._cursors[number], self._columns.loaded[number].name
        reason = f"a Parquet page is damaged: {reason}"
        return self._scan.damage(cursor[At.GROUP], name, reason, cursor[At.PAGE])

    def _check_fits(self, number: int, size: int) -> None:
        if size > thresholds.parquet_window_bytes:
            file = self._scan.files[self._file]
            check_fits_memory(size, f"{file.name}: column {self._columns.loaded[number].name!r}")

    def _allocate(self, number: int, size: int) -> Array:
        self._check_fits(number, size)
        return empty(max(size + size // 4, 1 << 12) + SLACK, np.uint8)

    def _grow(self, number: int, which: int, size: int) -> None:
        cursor, grown = self._cursors[number], self._allocate(number, size)
        if which == Buffer.JOINED and (used := cursor[At.JOINED_SIZE]):
            grown[:used] = self._buffers[number, which][:used]
        self._buffers[number, which] = grown
        cursor[At.BUFFERS + 2 * which] = grown.ctypes.data
        cursor[At.BUFFERS + 2 * which + 1] = len(grown) - SLACK

    def _read(self, number: int) -> None:
        """Move a column's window. If they can, the kernels do so for the rest of the file."""
        cursor = self._cursors[number]
        start, stop = cursor[At.PAGE], cursor[At.PAGE] + cursor[At.AMOUNT]
        morsel = self._columns.morsels[cursor[At.MORSEL]].tolist()
        group, index = morsel[Morsel.GROUP], morsel[Morsel.FILE]
        file, extents = self._scan.files[index], self._columns.extents[group].tolist()
        is_new_group, is_new_file = group != self._group, index != self._file
        self._group, self._file = group, index
        low, high = min(extents)[0], max([last for _, last in extents])
        is_small = high - low <= min(_SMALL_BYTES * len(extents), self._window_bytes)
        if is_new_group and is_small and low <= start < stop <= high:
            if self._read_together(number, extents, low, high) or is_new_file:
                return
            self._open(file)
        elif not is_new_file or not self._open(file):
            self._read_windows(number, morsel, extents, is_new_group)
            self._open(file)

    def _open(self, file: File) -> bool:
        """Let the kernels read this file themselves, if they can."""
        self._descriptor = found = open_descriptor(file)
        for cursor in self._cursors:
            cursor[At.DESCRIPTOR_FILE] = self._file if found else -1
            cursor[At.DESCRIPTOR] = found.address if found else 0
        return found is not None

    def _read_windows(
        self, number: int, morsel: list[int], extents: list[list[int]], is_new_group: bool
    ) -> None:
        """From a store, the other columns come in the same requests."""
        cursors, (group, first_row, rows, group_rows, index, _) = self._cursors, morsel
        cursor, file, most = cursors[number], self._scan.files[index], self._window_bytes
        if file.url:
            most = max(thresholds.parquet_most_fetched_bytes // len(cursors), most)
        starts = {number: (cursor[At.PAGE], cursor[At.NEXT_ROW], cursor[At.AMOUNT])}
        for k, other in enumerate(cursors if file.url and is_new_group else ()):
            if other[At.GROUP] != group:
                starts[k], other[At.GROUP] = (extents[k][0], 0, 0), -1
        parts = []
        for k, (start, row, needed) in starts.items():
            first, last = extents[k]
            # About as far as the morsel goes.
            ahead = (first_row + rows - row) * (last - first) // group_rows + _SMALL_BYTES
            stop = last if first_row + rows == group_rows else min(start + ahead, last)
            size = max(min(stop - start, most), needed)
            if size + SLACK > len(self._buffers.get((k, Buffer.WINDOW), ())):
                self._grow(k, Buffer.WINDOW, size)
            parts.append((start, window := self._buffers[k, Buffer.WINDOW][:size]))
            _set_window(cursors[k], group, start, start + size, window.ctypes.data)
        file.read_each(parts)

    def _read_together(self, number: int, extents: list[list[int]], start: int, stop: int) -> bool:
        """Give the columns of a small row group one window. Say if one call decompressed it too."""
        group, memory = self._group, np.empty(stop - start + SLACK, np.uint8)
        self._scan.files[self._file].read_each([(start, memory[: stop - start])])
        address, packed = memory.ctypes.data, {}
        for k, codec in enumerate(self._columns.codecs[group].tolist()):
            if (cursor := self._cursors[k])[At.GROUP] != group:
                cursor[At.GROUP] = -1
            elif k != number:
                continue  # its vector may point into the window that it has
            self._held[k, Need.READ] = memory
            _set_window(cursor, group, start, stop, address)
            if CODECS[codec] == "zstd":
                packed[k] = extents[k]
        if len(packed) > 1:
            with suppress(*codecs.ERRORS):  # a damaged page is reported if it is needed
                self._decompress_frames(group, packed, stop - start, _BATCH_BYTES)
        return bool(packed)

    def _decompress(self, number: int) -> None:
        cursor = self._cursors[number]
        group, page, size = cursor[At.GROUP], cursor[At.PAGE], cursor[At.AMOUNT]
        codec, stored = CODECS[self._columns.codecs.item(group, number)], cursor[At.SOURCE_SIZE]
        self._check_fits(number, size)
        try:
            if codec == "zstd":
                # Under a filter, the pages that follow may not be needed.
                budget = _BATCH_BYTES // 8 if cursor[At.SELECTION] else _BATCH_BYTES
                end = cursor[At.SOURCE] + stored - cursor[At.ORIGIN]
                try:
                    extent = page, self._columns.extents.item(group, number, 1)
                    self._decompress_frames(
                        group, {number: (page, max(*extent, end))}, stored + budget, budget
                    )
                except codecs.ERRORS:  # the damage may be in a later page
                    self._decompress_frames(group, {number: (page, end)}, stored, 0)
                return
            memory = self._held[number, Need.DECOMPRESS] = empty(size + SLACK, np.uint8)
            codecs.decompress_stream(codec, cursor[At.SOURCE], stored, memory[:size])
        except codecs.ERRORS as error:
            raise self._damage(number, f"it cannot be decompressed: {error}") from None
        cursor[At.BATCH_GROUP], cursor[At.BATCH_DATA] = group, memory.ctypes.data
        cursor[At.BATCH_COUNT], cursor[At.BATCH], cursor[At.BATCH + 1] = 1, page, 0

    def _decompress_frames(
        self, group: int, extents: Mapping[int, Sequence[int]], stored: int, budget: int
    ) -> None:
        """Decompress the first pages of each column's extent. They take at most `stored` bytes."""
        if len(self._frames) < stored + codecs.FRAMES_EXTRA:
            self._frames = empty(2 * stored + codecs.FRAMES_EXTRA, np.uint8)
        jobs: list[int] = []
        for k, extent in extents.items():
            jobs += self._addresses[k], *extent
            self._cursors[k][At.BATCH_GROUP] = -1
        used, size = codecs.join_frames(np.array(jobs, np.int64), budget, self._frames)
        plain = codecs.decompress_frames(self._frames[:used], size)
        address = plain.address
        for k in extents:
            self._held[k, Need.DECOMPRESS] = plain
            self._cursors[k][At.BATCH_GROUP], self._cursors[k][At.BATCH_DATA] = group, address


def _set_window(cursor: Any, group: int, start: int, stop: int, address: int) -> None:
    cursor[At.WINDOW_GROUP], cursor[At.ORIGIN] = group, address - start
    cursor[At.WINDOW_START], cursor[At.WINDOW_STOP] = start, stop
