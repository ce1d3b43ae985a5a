"""The CSV scanner: reads a split of a file and cuts it into a grid of cells."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tabular.devices.pool import thread_count
from tabular.errors import LimitError
from tabular.formats.scan.record_scanner import (
    Boundary,
    Loaded,
    RecordScanner,
    RecordSplit,
    SniffingDisproved,
)
from tabular.jit import Array, i64, kernel
from tabular.memory.workspace import Workspace
from tabular.text.parsing.utf8 import first_invalid
from tabular.thresholds import thresholds
from tabular_io.csv.scanner.tokeniser import (
    BACKSLASH,
    COMMENT,
    MARGIN,
    MISALIGNED,
    NOT_UTF8,
    REPEATED,
    CsvRecords,
    arrange,
    fill_margins,
    prefixes_of,
    split_records,
)
from tabular_io.csv.sniffer.csv_source import CsvSource, open_source
from tabular_io.text_encoding import UTF_8, detect_8_bit, unicode_encoding

# Positions are uint32, and a grid takes eight bytes a cell.
_MOST_BYTES = (1 << 32) - 4 * MARGIN
_MOST_CELLS = 1 << 28
_SPLIT_CELLS = 1 << 22
# What the blocks of all threads may take together.
_BYTES_AT_ONCE = 1 << 26
# A guess that no neighbour will soon check is judged by the records in this many bytes.
_TRIAL_BYTES = 1 << 16
# A block with more cells in quotes than this has them on purpose.
_MOST_STRAY_QUOTES = 1 << 10
_MOST_SUSPECTS = 32


class Cells(NamedTuple):
    """A grid. The cell at `i = row * stride + column` is between `before[i]` and `after[i]`."""

    data: Array
    before: Array
    after: Array
    stride: int
    rows: int

    def text(self, row: int, column: int) -> bytes:
        cell = row * self.stride + column
        return self.data[int(self.before[cell]) + 1 : self.after[cell]].tobytes()


@kernel
def span(cells: Cells, cell: int) -> tuple[int, int]:
    """The start and the stop of a cell's bytes."""
    return i64(cells.before[cell]) + 1, i64(cells.after[cell])


class CsvBlock(NamedTuple):
    """The records between two offsets of a file. Its arrays belong to a workspace."""

    start: int
    end: int
    cells: Cells
    #: The offset in the file of `cells.data[0]`.
    origin: int
    #: Whether some cell is not in quotes. It is worked out only for a source that is `all_quoted`.
    any_bare: bool
    #: The records, unless the block was regular, and how many of them the grid leaves out as bad.
    records: CsvRecords | None = None
    bad: int = 0
    #: The offsets of the lines that repeat the header.
    repeats: Sequence[int] = ()
    #: False if it surely has no line end in quotes, or no `\N`.
    merges_lines: bool = True
    has_null_marks: bool = True


class Misread(SniffingDisproved):
    """The start of the file misled: it has to be read again as `source`."""

    def __init__(self, source: CsvSource) -> None:
        self.source = source


class CsvScanner(RecordScanner[CsvBlock]):
    """Its records are the rows of the grid, since errors give lines and need no numbers."""

    def __init__(self, source: CsvSource) -> None:
        self._source, self._multiline = source, False
        self.start, self.stop = Boundary(source.start), source.stop
        # Few enough that a grid stays small, and that a middling file still uses every thread.
        share = max((source.stop - source.start) // (4 * thread_count()), 1 << 18)
        share = min(share, max(_BYTES_AT_ONCE // thread_count(), thresholds.csv_split_bytes // 4))
        for_grid = int(_SPLIT_CELLS * source.row_bytes / max(len(source.names), 1))
        self.split_bytes = max(min(thresholds.csv_split_bytes, share, for_grid), 1)

    def find_boundary(self, offset: int, stop: int) -> Boundary | None:
        """After the next line end, unless that seems to be in quotes."""
        source = self._source
        limit = min(offset + _TRIAL_BYTES + int(4 * source.row_bytes), stop)
        with (space := Workspace()).scope():
            trials = [_guess_block(source, offset, limit, minds, space) for minds in (True, False)]
        best = min(filter(None, trials), key=lambda block: block.bad, default=None)
        return Boundary(best.start) if best else None

    def guess(self, offset: int, stop: int, space: Workspace) -> Loaded[CsvBlock] | None:
        block = _guess_block(self._source, offset, stop, self._multiline, space)
        return self._loaded(block) if block else None

    def note_wrong_guess(self) -> None:
        self._multiline = not self._multiline

    def load(
        self, split: RecordSplit, space: Workspace, is_guess: bool = False
    ) -> Loaded[CsvBlock]:
        return self._loaded(load_block(self._source, split.start.offset, split.stop, space))

    def accept(self, block: CsvBlock, split: RecordSplit) -> CsvBlock:
        check_block(self._source, block)
        return block

    def _loaded(self, block: CsvBlock) -> Loaded[CsvBlock]:
        following = Boundary(block.end) if block.end < self.stop else None
        return Loaded(block, Boundary(block.start), following, block.cells.rows)


def load_block(source: CsvSource, start: int, limit: int, space: Workspace) -> CsvBlock:
    """The records that start from `start`, where one does, up to `limit`."""
    overhang = _overhang(source, limit - start)

    def load() -> CsvBlock | None:
        data = _read(source, start, limit + overhang, space)
        return _cut(source, data, start - MARGIN, start, limit, space)

    while (block := space.attempt(load)) is None:
        if overhang > source.limits.record_bytes:
            where = f"{source.file.name}, from line {source.lines.line_at(start)} on"
            source.limits.check("record_bytes", overhang, where)
        overhang = min(max(4 * overhang, (limit - start) // 4), source.limits.record_bytes + 2)
    return block


def _guess_block(
    source: CsvSource, offset: int, limit: int, multiline: bool, space: Workspace
) -> CsvBlock | None:
    """`load_block` from where the first record after `offset` seems to start, if that is easy."""
    from tabular_io.csv.scanner.simd import guess_record_start

    data = _read(source, offset - 1, limit + _overhang(source, limit - offset), space)
    origin, quote = offset - 1 - MARGIN, _quote(source) if multiline else -1
    start = origin + guess_record_start(data, offset - origin, limit - origin, quote)
    try:
        return _cut(source, data, origin, start, limit, space) if start < limit else None
    except LimitError:
        return None


def check_block(source: CsvSource, block: CsvBlock) -> None:
    """Raise if a block, known to start at a record, passes a limit or disproves the sniffing."""
    if source.all_quoted and block.any_bare:
        raise Misread(source._replace(all_quoted=False))
    if suspects := suspect_quotes(source, block):
        from tabular_io.csv.sniffer.quoting import revise_quoting

        if revised := revise_quoting(source, suspects):
            raise Misread(revised)
    if block.records is None:
        return
    if block.end - block.start > source.limits.record_bytes:
        sizes = np.diff(block.records.starts)
        if sizes.max() > source.limits.record_bytes:
            line = source.lines.line_at(block.origin + int(block.records.starts[sizes.argmax()]))
            source.limits.check(
                "record_bytes", int(sizes.max()), f"{source.file.name}, line {line}"
            )
    is_guess = source.encoding == UTF_8 and source.settings.encoding is None
    if is_guess and block.bad and (block.records.flaws == NOT_UTF8).any():
        found = unicode_encoding(source.file.read(0, 3)) or detect_8_bit(source.file)
        if found != UTF_8:
            raise Misread(open_source(source.original, source.settings, source.limits, found))


def suspect_quotes(source: CsvSource, block: CsvBlock) -> list[int]:
    """The offsets of records whose quotes may be escaped by backslashes, or be no quoting."""
    cells, records, quote = block.cells, block.records, _quote(source)
    if quote < 0 or (records is None and (source.trusts_quotes or not block.merges_lines)):
        return []
    data, first = cells.data, block.start - block.origin
    if records is None:
        before, after = cells.before, cells.after
        starts = before[:: cells.stride] + np.uint32(1)
        starts -= data[starts - 1] == quote
    elif (data[first : block.end - block.origin] == quote).any():
        starts, count = records.starts, records.firsts[-1]
        before, after = records.before[:count], records.after[:count]
    else:
        return []
    places, is_quoted = list[int](), data[before] == quote
    if records is not None and not source.dialect.backslash and (data == BACKSLASH).any():
        unquoted = before[~is_quoted & (data[before + 1] == quote)] + 1
        strays = np.concatenate([unquoted, records.flaws[records.flaws > MISALIGNED]])
        escapes = np.flatnonzero((data[first:-1] == BACKSLASH) & (data[first + 1 :] == quote))
        stray, escaped = (starts.searchsorted(at, "right") - 1 for at in (strays, escapes + first))
        places += starts[np.intersect1d(stray, escaped)].tolist()
    if not source.trusts_quotes and np.count_nonzero(is_quoted) <= _MOST_STRAY_QUOTES:
        separator = source.dialect.separator
        for start, stop in zip(before[is_quoted].tolist(), after[is_quoted].tolist(), strict=True):
            text = data[start:stop].tobytes()
            if separator in text and (separator == b"\t" or len(text.splitlines()) > 1):
                places.append(start)
        places += records.flaws[records.flaws > MISALIGNED].tolist() if records else []
    found = sorted({int(starts.searchsorted(np.uint32(at), "right")) - 1 for at in places})
    return [block.origin + int(starts[record]) for record in found[:_MOST_SUSPECTS]]


def _overhang(source: CsvSource, size: int) -> int:
    """How far to read past a range at first. Ranges inside one record must not each read it all."""
    return thresholds.csv_read_ahead_bytes + min(int(2 * source.row_bytes), size)


def _quote(source: CsvSource) -> int:
    return source.dialect.quote[0] if source.dialect.quote else -1


def _read(source: CsvSource, start: int, stop: int, space: Workspace) -> Array:
    size = min(stop, source.stop) - start
    if size > _MOST_BYTES:
        line = source.lines.line_at(start)
        raise LimitError(f"{source.file.name}, from line {line} on: a record is over 4 GiB long")
    data = space.input(size + 2 * MARGIN)
    source.file.read_into(start, data[MARGIN:-MARGIN])
    fill_margins(data, source.line_end)
    return data


def _cut(
    source: CsvSource, data: Array, origin: int, start: int, limit: int, space: Workspace
) -> CsvBlock | None:
    """The block in a buffer, or None if its last record goes on past the buffer."""
    block: CsvBlock | None = None
    # The SIMD scanner reserves five bytes for each byte of the buffer.
    is_short = len(data) <= min(source.limits.record_bytes, thresholds.csv_long_buffer_bytes)
    if (
        source.dialect.is_simple
        and is_short
        and limit - start >= thresholds.csv_least_simd_scan_bytes
    ):
        block = space.attempt(partial(cut_regular, source, data, origin, start, limit, space))
    block = block or _cut_any(source, data, origin, start, limit, space)
    words, quote = source.settings.null_values, -1
    if block and block.has_null_marks and words is None:
        words, quote = ("\\N",), _quote(source)
    if block and words:
        from tabular_io.csv.scanner.null_values import without_words

        return block._replace(cells=without_words(block.cells, words, quote, space))
    return block


def cut_regular(
    source: CsvSource, data: Array, origin: int, start: int, limit: int, space: Workspace
) -> CsvBlock | None:
    """The block by the SIMD scanner, or None unless its records are regular and whole."""
    from tabular_io.csv.scanner import simd

    width, quote, separator = len(source.names), _quote(source), source.dialect.separator[0]
    marks = space.working(len(data), np.uint32)
    escaped = space.working(len(data) // 4, np.uint32)
    found = simd.Marks(*simd.find_marks(data, start - origin, separator, quote, marks, escaped))
    if not found.regular:
        return None
    # A row that is no longer than this may be blank.
    blank_bytes = 0 if width == 1 else 3 * width if source.all_quoted else width
    others = prefixes_of(source.repeatable, source.dialect.comment)
    rows, stride = simd.count_rows(
        data, marks[: found.total], found.line_ends, limit - origin, width, blank_bytes + 1, others
    )
    count, stop = rows * stride, origin + len(data) - MARGIN
    end = origin + int(marks[count]) + 1
    if not rows or (end >= stop - 1 and stop < source.stop):
        return None
    end = min(end, source.stop)
    if not found.is_ascii and first_invalid(data, start - origin, end - origin) >= 0:
        return None
    after, quoted = marks[1 : count + 1], 0
    if found.any_quotes:
        after = space.working(count, np.uint32)
        quoted = simd.strip_quotes(data, marks, quote, escaped[: found.escaped], after)
    cells = Cells(data, marks[:count], after, stride, rows)
    block = CsvBlock(start, end, cells, origin, any_bare=quoted < rows * width)
    return block._replace(merges_lines=found.merges_lines, has_null_marks=found.has_null_marks)


def _cut_any(
    source: CsvSource, data: Array, origin: int, start: int, limit: int, space: Workspace
) -> CsvBlock | None:
    at_end = origin + len(data) - MARGIN == source.stop
    first, last = start - origin, limit - origin
    records, whole = split_records(data, first, last, at_end, source.dialect, space, last - first)
    if not whole:
        return None
    stop, width = int(records.starts[-1]), len(source.names)
    if stop > first and data[first:stop].max() >= 0x80 and first_invalid(data, first, stop) >= 0:
        _mark_invalid(data, records)
    count = len(records.flaws) * width
    if count > _MOST_CELLS:
        where = f"{source.file.name}, from line {source.lines.line_at(start)} on"
        raise LimitError(f"{where}: too many short rows to pad to {width:,} columns")
    grid = space.working(count, np.uint32), space.working(count, np.uint32)
    repeated = prefixes_of(source.repeatable, None), source.drops_repeats
    rows, bad, any_bare = arrange(
        data, records, width, _quote(source), source.all_quoted, *repeated, grid
    )
    repeats = [origin + start for start in records.starts[:-1][records.flaws == REPEATED].tolist()]
    cells = Cells(data, *grid, width, rows)
    block = CsvBlock(start, origin + stop, cells, origin, any_bare, records, bad, repeats)
    return block._replace(has_null_marks=b"\\N" in data[first:stop].tobytes())


@kernel
def _mark_invalid(data: Array, records: CsvRecords) -> None:
    for record in range(len(records.flaws)):
        start, stop = i64(records.starts[record]), i64(records.starts[record + 1])
        if records.flaws[record] != COMMENT and first_invalid(data, start, stop) >= 0:
            records.flaws[record] = NOT_UTF8
