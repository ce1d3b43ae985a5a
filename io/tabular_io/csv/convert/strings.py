"""Copying text cells to where they end up."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tabular.column import BytesColumn
from tabular.column.concat import concat_arrays
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.formats.scan.record_scanner import Visit
from tabular.jit import Array, i64, kernel, u8
from tabular.jit.language import array_at, copy, likely, load_vector, store, unlikely
from tabular_io.csv.convert.buffers import ColumnBuffers, address_of, cut_down
from tabular_io.csv.convert.cell_loop import BLOCK, COLUMN, HAS_NULLS, VALUES, mark_null
from tabular_io.csv.scanner.csv_scanner import Cells, CsvBlock, span

_JOB_SIZE = HAS_NULLS + 1  # as the start of a reader's job, with offsets for values


class TextColumns:
    """Columns of offsets and bytes. Each block reserves its bytes in order, then fills them."""

    def __init__(
        self, columns: Sequence[int], sizes: Sequence[int], storage: ColumnBuffers, empty_quote: int
    ) -> None:
        """`sizes` are the bytes to expect. `empty_quote` makes `""` a string, unless it is -1."""
        self._columns = list(columns)
        self._empty_quote = empty_quote
        self._offsets = [storage.values(np.dtype(np.int64), extra=1) for _ in columns]
        self._nulls = [storage.null_mask() for _ in columns]
        jobs = zip(
            columns, map(address_of, self._offsets), map(address_of, self._nulls), strict=True
        )
        self._jobs = np.array([(*job, 0) for job in jobs], np.int64)
        # A column that outgrows its buffer goes on in another. Positions count across them.
        self._buffers = [[(0, empty(size, np.uint8))] for size in sizes]
        self._used, self._room = np.zeros(len(sizes), np.int64), np.array(sizes, np.int64)
        self._origins = np.array([address_of(held[0][1]) for held in self._buffers], np.int64)

    def fill(self, visit: Visit[CsvBlock]) -> None:
        cells = visit.block.cells
        sizes, starts, origins = np.zeros((3, len(self._columns)), np.int64)
        _measure(cells, self._jobs, sizes)

        def reserve() -> None:
            while (job := _reserve(sizes, self._used, self._room, starts)) >= 0:
                self._extend(job, int(sizes[job]))
            origins[:] = self._origins

        visit.in_order(reserve)
        _copy_cells(
            cells, self._jobs, visit.split.before, self._empty_quote, origins, starts, sizes
        )

    def _extend(self, job: int, needed: int) -> None:
        used = int(self._used[job])
        buffer = empty(max(needed, 2 * used), np.uint8)
        self._buffers[job].append((used, buffer))
        self._origins[job], self._room[job] = address_of(buffer) - used, used + len(buffer)

    def finish(self, job: int, kind: DataType, storage: ColumnBuffers, rows: int) -> BytesColumn:
        held, self._buffers[job] = self._buffers[job], []
        stops = [start for start, _ in held[1:]] + [int(self._used[job])]
        parts = [
            cut_down(data, stop - start) for (start, data), stop in zip(held, stops, strict=True)
        ]
        parts = [part for part in parts if len(part)] or parts[:1]
        offsets = cut_down(self._offsets[job], rows + 1)
        offsets[0] = 0
        validity = storage.validity(self._nulls[job], rows, self._jobs[job, HAS_NULLS])
        return BytesColumn(kind, offsets, concat_arrays(parts) if parts[1:] else parts[0], validity)


@kernel
def _measure(cells: Cells, jobs: Array, sizes: Array) -> None:
    for block in range(0, cells.rows, BLOCK):
        for number in range(len(sizes)):
            cell, size = block * cells.stride + jobs[number * _JOB_SIZE + COLUMN], 0
            last = cell + min(BLOCK, cells.rows - block) * cells.stride
            while cell < last:
                start, stop = span(cells, cell)
                cell, size = cell + cells.stride, size + stop - start
            sizes[number] += size


@kernel
def _reserve(sizes: Array, used: Array, room: Array, starts: Array) -> int:
    """Take room in every column, or else return one that lacks it."""
    job = 0
    while job < len(sizes) and used[job] + sizes[job] <= room[job]:
        job += 1
    if job < len(sizes):
        return job
    while job:
        job -= 1
        starts[job] = used[job]
        used[job] += sizes[job]
    return -1


@kernel
def _copy_cells(
    cells: Cells,
    jobs: Array,
    first_row: int,
    empty_quote: int,
    origins: Array,
    positions: Array,
    left: Array,
) -> None:
    for block in range(0, cells.rows, BLOCK):
        count, first = min(BLOCK, cells.rows - block), first_row + block
        for number in range(len(left)):
            job = jobs[number * _JOB_SIZE : (number + 1) * _JOB_SIZE]
            offsets = array_at(job[VALUES] + 8 * (first + 1), count, i64)
            base = positions[number]
            out, used = array_at(origins[number] + base, left[number], u8), 0
            for k in range(count):
                start, stop = span(cells, (block + k) * cells.stride + job[COLUMN])
                _copy_bytes(out, used, cells.data, start, stop - start)
                used += stop - start
                offsets[k] = base + used
                if unlikely(start == stop) and cells.data[start - 1] != empty_quote:
                    mark_null(job, first + k)
            positions[number] += used
            left[number] -= used


@kernel
def _copy_bytes(out: Array, used: int, data: Array, start: int, size: int) -> None:
    # Up to 64 bytes go as one vector. The next cells overwrite the excess.
    if likely(size <= 64 and used + 64 <= len(out)):
        store(out, used, load_vector(data, start, 64))
    else:
        copy(out, used, data, start, size)
