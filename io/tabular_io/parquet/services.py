"""The services of a Parquet scan: what its cursors ask of Python.

That is to compile a routine, to grow a buffer, to open or fetch a file, and to call a codec.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from tabular.caching import cached_property
from tabular.devices.host_memory import empty
from tabular.devices.pool import parallel_map, thread_count
from tabular.devices.steps import StepProgram, ThreadState
from tabular.errors import FormatError
from tabular.formats.limits import check_fits_memory
from tabular.formats.storage.descriptor import Descriptor, open_descriptor
from tabular.formats.storage.file import File
from tabular.jit import Array, Kernel, Register
from tabular.jit.compiled import FAULT_WORDS
from tabular.jit.kernels import BoundCall
from tabular.jit.language import address_of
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
from tabular_io.parquet.scan import CODECS, CODED, ZSTD, Chunk, Scan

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
optimised_routines: dict[int, BoundCall] = {}
_CURSOR = Register(int(At.SELF), np.dtype(np.int64))
# About what a draft of a routine takes for a byte of a file.
_DRAFT_SECONDS = 5e-9
# A call of Python costs about as much as copying so many bytes.
_SMALL_BYTES = 1 << 15
# The pages that are decompressed at once stay in the cache.
_BATCH_BYTES = 1 << 18
_USUAL_PAGE_BYTES = 1 << 20


class _Column(NamedTuple):
    name: str
    leaf: int
    cursor: Register


class LoadedColumns:
    """The columns that one program loads, and the routines that they have needed."""

    def __init__(self, scan: Scan, morsels: Array, program: StepProgram) -> None:
        self.scan, self.morsels = scan, morsels
        self.loaded: list[_Column] = []
        self.scratch = program.vector(np.uint32, column_reader.SCRATCH_WIDTH)
        self.nothing = program.register(np.uint8)
        self._calls = dict(optimised_routines)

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
    def costly_starts(self) -> list[list[int]]:
        """Each row group's columns whose first page is slow to decompress, and likely needed."""
        chunks = self._chunks
        plain, stored = chunks[..., Chunk.PLAIN_SIZE], chunks[..., Chunk.STORED_SIZE]
        is_needed = (chunks[..., Chunk.ENCODINGS] & CODED != 0) | (plain < _USUAL_PAGE_BYTES)
        is_costly = (self.codecs == ZSTD) & (plain - stored > _BATCH_BYTES // 2)
        return [np.flatnonzero(each).tolist() for each in is_costly & is_needed]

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
                optimised_routines[number] = call
            self._calls[number] = call
        return self._calls[number]


class _ThreadReader:
    """What one thread does for its cursors in Python, and the memory that they point into."""

    def __init__(self, columns: LoadedColumns, state: ThreadState) -> None:
        self._columns, self._scan = columns, columns.scan
        records = [state[column.cursor] for column in columns.loaded]
        self._cursors: list[Any] = [record.data for record in records]
        self._addresses = [address_of(record) for record in records]
        # Kernels take small buffers from here. They need none before the first read.
        self._arena = empty(columns.spare_bytes, np.uint8)
        self._spare = np.array([address_of(self._arena), len(self._arena)], np.int64)
        for cursor in self._cursors:
            cursor[At.SPARE] = address_of(self._spare)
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
            if later := self._columns_ahead(cursor):
                tasks = [partial(self._decompress_ahead, k, cursor[At.GROUP]) for k in later]
                parallel_map(call, [partial(self._decompress, number), *tasks])
            else:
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
        cursor[At.BUFFERS + 2 * which] = address_of(grown)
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
            _set_window(cursors[k], group, start, start + size, address_of(window))
        file.read_each(parts)

    def _read_together(self, number: int, extents: list[list[int]], start: int, stop: int) -> bool:
        """Give the columns of a small row group one window. Say if one call decompressed it too."""
        group, memory = self._group, np.empty(stop - start + SLACK, np.uint8)
        self._scan.files[self._file].read_each([(start, memory[: stop - start])])
        address, packed = address_of(memory), {}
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

    def _columns_ahead(self, cursor: Any) -> list[int]:
        """The later columns for threads that have no morsel: few, until rows pass a filter."""
        group, threads = cursor[At.GROUP], thread_count()
        if len(self._columns.morsels) >= threads or self._scan.file_of(group).url:
            return []
        later = [
            k
            for k in self._columns.costly_starts[group]
            if group not in (self._cursors[k][At.GROUP], self._cursors[k][At.WINDOW_GROUP])
        ]
        return later if cursor[At.SELECTION] else later[:threads]

    def _decompress_ahead(self, number: int, group: int) -> None:
        """Read and decompress the first page of a column that has not reached this row group."""
        cursor, (start, stop) = self._cursors[number], self._columns.extents[group, number].tolist()
        size = min(stop - start, self._window_bytes // 2)
        memory = self._held[number, Need.READ] = empty(size + SLACK, np.uint8)
        cursor[At.GROUP] = cursor[At.WINDOW_GROUP] = -1
        self._scan.file_of(group).read_each([(start, memory[:size])])
        _set_window(cursor, group, start, start + size, address_of(memory))
        with suppress(*codecs.ERRORS):  # a damaged page is reported if it is needed
            self._decompress_frames(group, {number: (start, stop)}, size, 0)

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
        cursor[At.BATCH_GROUP], cursor[At.BATCH_DATA] = group, address_of(memory)
        cursor[At.BATCH_COUNT], cursor[At.BATCH], cursor[At.BATCH + 1] = 1, page, 0

    def _decompress_frames(
        self, group: int, extents: Mapping[int, Sequence[int]], stored: int, budget: int
    ) -> None:
        """Decompress the first pages of each column's extent. They take at most `stored` bytes."""
        frames = empty(stored + codecs.FRAMES_EXTRA, np.uint8)
        jobs: list[int] = []
        for k, extent in extents.items():
            jobs += self._addresses[k], *extent
            self._cursors[k][At.BATCH_GROUP] = -1
        used, size = codecs.join_frames(np.array(jobs, np.int64), budget, frames)
        plain = codecs.decompress_frames(frames[:used], size)
        address = plain.address
        for k in extents:
            self._held[k, Need.DECOMPRESS] = plain
            self._cursors[k][At.BATCH_GROUP], self._cursors[k][At.BATCH_DATA] = group, address


def _set_window(cursor: Any, group: int, start: int, stop: int, address: int) -> None:
    cursor[At.WINDOW_GROUP], cursor[At.ORIGIN] = group, address - start
    cursor[At.WINDOW_START], cursor[At.WINDOW_STOP] = start, stop
