"""Text columns: dictionary-encoded where a sample repeats, and otherwise copied into place."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tabular.column import BytesColumn, Column, DictionaryColumn, types
from tabular.column.concat import concat_arrays
from tabular.column.dictionary import (
    TABLE_WORDS,
    UNKNOWN,
    DictionaryBuilder,
    resolve_miss,
    table_at,
    try_first_slots,
)
from tabular.column.layouts import nulls
from tabular.column.repetition import dictionary_if_repetitive
from tabular.column.spans import BLOCK, Spans, span_at
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.formats.scan.record_scanner import Visit
from tabular.jit import Array, i32, i64, kernel, u8, u64
from tabular.jit.language import (
    address_of,
    array_at,
    copy,
    likely,
    load_vector,
    local_array,
    store,
    unlikely,
)
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.csv.convert.buffers import ColumnBuffers, cut_down
from tabular_io.csv.convert.cell_loop import COLUMN, HAS_NULLS, VALUES, column_spans, mark_null
from tabular_io.csv.inference.column_plans import ColumnPlan
from tabular_io.csv.scanner.csv_scanner import Cells, CsvBlock, span

_JOB_SIZE = HAS_NULLS + 1  # as the start of a parser's job, with offsets or codes for values


class TextForm(NamedTuple):
    """How to store a text column: in a dictionary, or else with about so many bytes to a row."""

    row_bytes: float = 0
    dictionary: DictionaryBuilder | None = None


def choose_text_forms(
    sample: Callable[[Workspace], CsvBlock],
    plans: Mapping[int, ColumnPlan],
    rows: int,
    streaming: bool,
) -> dict[int, TextForm]:
    """The forms of text columns of about so many rows. One with no form is sized as it fills."""
    columns = [c for c, plan in plans.items() if types.is_text(plan.type) and not plan.is_void]
    if rows < thresholds.read_least_encoded_rows or not columns:
        return {}
    forms, streamed = {}, len(columns) * streaming
    with (space := Workspace()).scope():
        cells = sample(space).cells
        for column in columns:
            spans = _spans(cells, column).take(np.arange(cells.rows))
            sizes, dictionary = spans.stops - spans.starts - spans.gap, None
            if cells.rows >= thresholds.read_least_sample_rows:
                strings = spans.take(np.flatnonzero(sizes))
                dictionary = dictionary_if_repetitive(plans[column].type, strings, rows, streamed)
            row_bytes = 0 if streaming else 1.1 * int(sizes.sum()) / max(cells.rows, 1) + 1
            forms[column] = TextForm(row_bytes, dictionary)
    return forms


def _spans(cells: Cells, column: int) -> Spans:
    return Spans(cells.data, cells.before[column:], cells.after[column:], cells.stride, 1)


def _job_table(columns: Sequence[int], values: list[Array], null_masks: list[Array]) -> Array:
    jobs = zip(columns, map(address_of, values), map(address_of, null_masks), strict=True)
    return np.array([(*job, 0) for job in jobs], np.int64)


class EncodedColumns:
    """Columns of codes into dictionaries, which are looked up straight from the cells."""

    def __init__(
        self, columns: Mapping[int, DictionaryBuilder], storage: ColumnBuffers, empty_quote: int
    ) -> None:
        self._columns, self._empty_quote = list(columns.items()), empty_quote
        self._codes = [storage.values(np.dtype(np.int32)) for _ in columns]
        self._nulls = [storage.null_mask() for _ in columns]
        self._jobs = _job_table(list(columns), self._codes, self._nulls)

    def fill(self, cells: Cells, first_row: int) -> None:
        nowhere = None, [0] * TABLE_WORDS
        held = [nowhere if d.abandoned else d.locate_table() for _, d in self._columns]
        tables = np.array([words for _, words in held], np.int64)
        unknown = np.zeros(len(self._columns), np.bool_)
        _look_up(cells, self._jobs, tables, first_row, self._empty_quote, unknown)
        for job in np.flatnonzero(unknown).tolist():
            column, dictionary = self._columns[job]
            codes = self._codes[job][first_row : first_row + cells.rows]
            dictionary.add_unknown(_spans(cells, column), codes)

    def finish(self, job: int, storage: ColumnBuffers, rows: int) -> Column | None:
        """The column, or None if its dictionary was abandoned."""
        builder = self._columns[job][1]
        if builder.abandoned:
            return None
        strings = builder.dictionary()
        if not len(strings):
            return nulls(strings.type, rows)
        validity = storage.validity(self._nulls[job], rows, self._jobs[job, HAS_NULLS])
        return DictionaryColumn(cut_down(self._codes[job], rows), strings, validity)


@kernel
def _look_up(
    cells: Cells, jobs: Array, tables: Array, first_row: int, empty_quote: int, unknown: Array
) -> None:
    keys, missed = local_array(2 * BLOCK, u64), local_array(BLOCK, i32)
    for block in range(0, cells.rows, BLOCK):
        count, first = min(BLOCK, cells.rows - block), first_row + block
        for number in range(len(unknown)):
            job = jobs[number * _JOB_SIZE : (number + 1) * _JOB_SIZE]
            table = table_at(tables[number * TABLE_WORDS :])
            if not len(table.slots):
                continue
            codes = array_at(job[VALUES] + 4 * first, count, i32)
            spans = column_spans(cells, block * cells.stride + job[COLUMN])
            for miss in range(try_first_slots(table, spans, None, codes, keys, missed)):
                k = i64(missed[miss])
                start, stop = span_at(spans, k)
                if start == stop and cells.data[start - 1] != empty_quote:
                    mark_null(job, first + k)
                    codes[k] = 0
                    continue
                codes[k] = resolve_miss(
                    table, codes[k], keys[2 * k :], cells.data, start, stop - start
                )
                if codes[k] == UNKNOWN:
                    unknown[number] = True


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
        self._jobs = _job_table(columns, self._offsets, self._nulls)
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
