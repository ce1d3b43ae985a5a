"""Coalescing small files: those with one header are read as one, with one sniff and shared splits.

A file joins only if the SIMD scanner finds all of it regular in the first file's dialect. So no
record can run from one file into the next, and a file with anything odd is still read by itself.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from tabular.devices.pool import parallel_ranges
from tabular.errors import FormatError, LimitError
from tabular.formats.protocol import ReadOptions
from tabular.formats.storage.file import File
from tabular.formats.storage.joined_file import Extent, JoinedFile
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.csv.inference.column_plans import parsed_type
from tabular_io.csv.reader import settings_of
from tabular_io.csv.scanner.csv_scanner import Cells, cut_regular, suspect_quotes
from tabular_io.csv.scanner.tokeniser import MARGIN, fill_margins
from tabular_io.csv.sniffer.csv_source import CsvSource, open_source
from tabular_io.text_encoding import UTF_8

_FIRST_LINE = re.compile(rb"[^\r\n]+(?:\r\n|\n|\r(?=.))")
_LONGEST_HEADER = 1 << 14


def join_files(files: Sequence[File], options: ReadOptions) -> Iterator[File]:
    """The same rows in order, with runs of files as one where they can be."""
    # A cast that fails could not say in which file.
    is_parsed = all(parsed_type(kind) == kind for kind in options.schema.values())
    skips = any(options.settings.get(name) for name in ("skip_rows_after_header", "skip_footer"))
    if len(files) < thresholds.csv_least_joined_files or skips or not is_parsed:
        yield from files
        return
    most = min(thresholds.csv_most_joined_bytes, options.limits.record_bytes)
    for header, group in groupby(files, lambda file: file.size <= most and _first_line(file)):
        alike = list(group)
        is_long = header and len(alike) >= thresholds.csv_least_joined_files
        if is_long and (source := _plain_source(alike[0], options)) and source.start == len(header):
            yield from _join_regular(alike, source, options)
        else:
            yield from alike


def _first_line(file: File) -> bytes:
    found = _FIRST_LINE.match(file.read(0, _LONGEST_HEADER))
    return found[0] if found else b""


def _plain_source(file: File, options: ReadOptions) -> CsvSource | None:
    """The file as sniffed, if it is UTF-8 that starts with a name for each of several columns."""
    try:
        source = open_source(file, settings_of(options), options.limits)
    except (FormatError, LimitError):  # reading it will report this
        return None
    is_named = source.has_header and len(source.names) > 1 and not source.unnamed
    is_plain = source.encoding == UTF_8 and source.dialect.is_simple
    return source if is_named and is_plain and not (source.asides or source.doubts) else None


def _join_regular(files: Sequence[File], source: CsvSource, options: ReadOptions) -> Iterator[File]:
    def check(start: int, stop: int) -> list[tuple[int, bool | None]]:
        space = Workspace()
        return [_check_rows(file, source, space) for file in files[start:stop]]

    cost = sum(file.size for file in files) // (64 * len(files)) + 1
    checks = (each for share in parallel_ranges(check, len(files), cost) for each in share)
    for all_quoted, group in groupby(zip(files, checks, strict=True), lambda pair: pair[1][1]):
        first, *rest = extents = [Extent(file, source.start, stop) for file, (stop, _) in group]
        if all_quoted is not None and len(extents) >= thresholds.csv_least_joined_files:
            joined = JoinedFile([first._replace(start=0), *rest], source.line_end)
            # Its first rows are not always those that were sniffed.
            again = _plain_source(joined, options)
            if again and (again.dialect, again.start) == (source.dialect, source.start):
                yield joined
                continue
        yield from (extent.file for extent in extents)


def _check_rows(file: File, source: CsvSource, space: Workspace) -> tuple[int, bool | None]:
    """Where a file's rows stop, and whether every cell is in quotes: None unless it is regular."""
    with space.scope():
        data = space.input(file.size + 2 * MARGIN)
        file.read_each([(0, data[MARGIN:-MARGIN])])
        tail = data[MARGIN:-MARGIN][-MARGIN:].tobytes()
        stop = file.size - len(tail) + len(tail.rstrip(b"\r\n"))
        if stop <= source.start:
            return stop, None
        fill_margins(data := data[: stop + 2 * MARGIN], source.line_end)
        block = cut_regular(source._replace(stop=stop), data, -MARGIN, source.start, stop, space)
        if not block or suspect_quotes(source, block):
            return stop, None
        # Units or a total are only found at the ends of a file that is read by itself.
        cells = block.cells
        if not all(
            source.shape.is_plainly_data(partial(_text, cells, k)) for k in {0, cells.rows - 1}
        ):
            return stop, None
        return stop, source.all_quoted and not block.any_bare


def _text(cells: Cells, row: int, column: int) -> str:
    return cells.text(row, column).decode(errors="replace").strip()
