"""The conversion loop over a grid of cells, compiled once for each parser and any columns.

A *parser* is a kernel `(data, start, stop, context) -> (ok, value, Seen bits)` for one cell.
The cell is not empty. It may load past the cell, since a block has margins.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tabular.column.spans import BLOCK, Spans
from tabular.devices.cpu import empty
from tabular.jit import Array, Const, Kernel, ScalarType, boolean, i64, kernel, u8, u64
from tabular.jit.language import (
    array_at,
    bitmask,
    likely,
    load,
    load_vector,
    local_array,
    trailing_zeros,
)
from tabular.text.parsing.number_lexer import trim
from tabular_io.cell_shapes import NULL_WORDS
from tabular_io.csv.inference.stats import ColumnStats, Seen, add_bits
from tabular_io.csv.scanner.csv_scanner import Cells, span

_NULL_WORDS = tuple(int.from_bytes(word, "little") | len(word) << 56 for word in NULL_WORDS)
_NAN, _LOWER_CASE = int.from_bytes(b"nan", "little") | 3 << 56, 0x202020


class CellOptions(NamedTuple):
    """How a column's cells are spelt, and what they become. A parser uses those that apply."""

    point: int = ord(".")
    marks: int = 0  # the thousands marks, as `Mark` bits
    order: int = 0  # `Seen.DAY_FIRST` or `Seen.MONTH_FIRST`, if it is known
    ticks: int = 0  # in a second; 0 only to gather statistics
    precision: int = 0
    scale: int = 0
    declared: int = 0  # 1 if the caller gave the type: leading zeros and the like are then fine


class Method(NamedTuple):
    """A parser, the machine type that it stores, and any block parser that can go first."""

    parser: Kernel[..., Any]
    kind: ScalarType
    block_parser: Kernel[..., Any] | None = None
    #: Whether the parser needs room for a copy of the cell.
    respells: bool = False


class Context(NamedTuple):
    """What a parser knows besides the cell."""

    options: CellOptions
    column: int
    seen: int
    stats: ColumnStats
    scratch: Array


# A job is a row of int64. A job with no address for its values only gathers statistics.
COLUMN, VALUES, NULLS, HAS_NULLS, _MOSTLY_MISSED, OPTIONS = range(6)
_JOB_SIZE = OPTIONS + len(CellOptions._fields)


def job_table(jobs: Sequence[tuple[int, int, int, CellOptions]]) -> Array:
    """Jobs from each one's column, the addresses of its values and its null mask, and options."""
    rows = [(column, values, nulls, 0, 0, *options) for column, values, nulls, options in jobs]
    return np.array(rows, np.int64).reshape(len(rows), _JOB_SIZE)


class CellTask(NamedTuple):
    """What `read_cells` works on besides the cells and the jobs."""

    stats: ColumnStats
    #: Where the block's first row goes.
    first_row: int
    knows_null_words: bool
    #: Whether the file is large enough for block parsers to be worth compiling.
    uses_simd: bool


def run_jobs(
    method: Method, cells: Cells, jobs: Array, task: CellTask, refused: Array | None = None
) -> list[tuple[int, int]]:
    """Read some columns, and return `(job, row)` for each that stopped at a cell it cannot read.

    With `refused` none stops: a row that has such a cell gets its column there, counting from 1.
    """
    stops, refused = np.zeros(len(jobs), np.int64), _NOWHERE if refused is None else refused
    scratch = empty(len(cells.data), np.uint8) if method.respells else cells.data[:0]
    block_parser = method.block_parser if task.uses_simd else None
    if not _read_cells(
        cells, jobs, task, stops, refused, scratch, method.parser, method.kind, block_parser
    ):
        return []
    return [(job, int(stops[job]) - 1) for job in np.flatnonzero(stops).tolist()]


_NOWHERE = np.zeros(0, np.int32)


@kernel
def _read_cells(
    cells: Cells,
    jobs: Array,
    task: CellTask,
    stops: Array,
    refused: Array,
    scratch: Array,
    parser: Const[Kernel[..., Any]],
    kind: Const[ScalarType],
    block_parser: Const[Kernel[..., Any] | None],
) -> bool:
    discarded, listed, any_stopped = local_array(BLOCK, kind), local_array(BLOCK, u8), False
    for block in range(0, cells.rows, BLOCK):
        count, first = min(BLOCK, cells.rows - block), task.first_row + block
        for number in range(len(stops)):
            if stops[number]:
                continue
            job = jobs[number * _JOB_SIZE : (number + 1) * _JOB_SIZE]
            column, options = job[COLUMN], _options(job[OPTIONS:])
            values = discarded[:count]
            if job[VALUES]:
                values = array_at(job[VALUES] + first * kind.size, count, kind)
            seen, cell, left = task.stats.seen[column], block * cells.stride + column, count
            # A block parser that has lately missed most cells is only tried now and then.
            if block_parser is not None and (not job[_MOSTLY_MISSED] or block % (16 * BLOCK) == 0):
                context, missed = (
                    Context(options, column, seen, task.stats, scratch),
                    local_array(BLOCK, u8),
                )
                seen |= block_parser(column_spans(cells, cell), context, values, missed)
                left = _list_missed(missed, count, listed)
                if job[_MOSTLY_MISSED] != i64(2 * left > count):
                    job[_MOSTLY_MISSED] = i64(2 * left > count)
            for turn in range(left):
                k = turn if block_parser is None or left == count else i64(listed[turn])
                start, stop = span(cells, cell + k * cells.stride)
                context = Context(options, column, seen, task.stats, scratch)
                ok, is_null, values[k], found = _read_cell(
                    cells.data, start, stop, context, task, Method(parser, kind)
                )
                seen |= found
                if likely(ok):
                    continue
                if is_null:
                    mark_null(job, first + k)
                elif len(refused):
                    refused[block + k] = column + 1
                else:
                    stops[number], any_stopped = block + k + 1, True
                    break
            add_bits(task.stats.seen, column, seen)
    return any_stopped


@kernel
def _list_missed(missed: Array, count: int, listed: Array) -> int:
    left = 0
    for base in range(0, count, 64):
        bits = bitmask(load_vector(missed, base, 64) != 0) & ~(~u64(0) << u64(count - base))
        while bits:
            listed[left] = base + trailing_zeros(bits)
            left, bits = left + 1, bits & bits - 1
    return left


@kernel
def column_spans(cells: Cells, first: int) -> Spans:
    """The cell at an index of the grid, and those below it."""
    return Spans(cells.data, cells.before[first:], cells.after[first:], cells.stride, 1)


@kernel
def mark_null(job: Array, row: int) -> None:
    """Note a null in a job's mask, if it has one."""
    if job[NULLS]:
        array_at(job[NULLS], row + 1, boolean)[row] = True
        if not job[HAS_NULLS]:  # all threads read this line of the cache
            job[HAS_NULLS] = 1


@kernel
def _options(words: Array) -> CellOptions:
    return CellOptions(words[0], words[1], words[2], words[3], words[4], words[5], words[6])


@kernel
def _read_cell(
    data: Array, start: int, stop: int, context: Context, task: CellTask, method: Method
) -> tuple[bool, bool, Any, int]:
    """`(is a value, is null, value, Seen bits)`, trying again without spaces around the cell."""
    parser, kind = method[:2]
    if start == stop:
        return False, True, kind(0), 0
    while True:
        ok, value, found = parser(data, start, stop, context)
        if likely(ok):
            return True, False, kind(value), i64(found)
        size = stop - start
        start, stop = trim(data, start, stop)
        if start == stop or stop - start == size:
            found = _as_null(data, start, stop - start, task.knows_null_words)
            return False, found != 0, kind(0), found


@kernel
def _as_null(data: Array, start: int, size: int, knows_words: bool) -> int:
    """The `Seen` bit of a cell that is null unless its column is text; 0 for any other."""
    if size == 0:
        return Seen.BLANK
    if size > 7 or not knows_words:
        return 0
    word = load(data, start, u64) & ~(~u64(0) << u64(8 * size & 63)) | u64(size) << 56
    if word in _NULL_WORDS:
        return Seen.NULL_WORD | Seen.QUOTED_WORD * int(data[start - 1] == ord('"'))
    # Among dates and booleans, NaN is how some programs write a null. It makes integers floats.
    return Seen.NAN if word | _LOWER_CASE == _NAN else 0
