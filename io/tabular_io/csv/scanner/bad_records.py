"""Errors for bad records: the line, the cause, a picture of the place, and what to try."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

import numpy as np

from tabular.errors import FormatError
from tabular.formats.rejects import Rejects
from tabular.formats.storage.joined_file import JoinedFile
from tabular.memory.workspace import Workspace
from tabular_io.cell_shapes import may_be_moment, may_be_number
from tabular_io.csv.inference.column_plans import ColumnPlan
from tabular_io.csv.scanner.csv_scanner import CsvBlock
from tabular_io.csv.scanner.tokeniser import (
    MARGIN,
    MISALIGNED,
    NOT_UTF8,
    REPEATED,
    TOO_WIDE,
    CsvRecords,
    fill_margins,
    split_records,
)
from tabular_io.csv.sniffer.csv_source import CsvSource
from tabular_io.line_counter import LineCounter, count_line_ends
from tabular_io.text_encoding import ENCODING_HINT

_SEPARATOR_NAMES = {b",": "comma", b";": "semicolon", b"\t": "tab", b"|": "bar", b" ": "space"}
_SHOWN_BEFORE, _SHOWN_AFTER = 60, 30

#: By row of a block, the column and the plan of a cell that is not of its declared type.
BadCells = Mapping[int, tuple[int, ColumnPlan]]


def report_faults(
    source: CsvSource,
    block: CsvBlock,
    bad_cells: BadCells,
    rejects: Rejects,
    most: int | None = None,
) -> None:
    """Hand to `rejects`, in order, the bad ones of a block's records, or of the first `most`."""
    if block.bad or bad_cells:
        for number, error, record in _Report(source, block).faults(bad_cells):
            if most is not None and number >= most:
                return
            rejects.add(error, record)


class _Report:
    """Positions here are those of the block's buffer."""

    def __init__(self, source: CsvSource, block: CsvBlock) -> None:
        self._source, self._block = source, block
        # The buffer has had its escapes undone, so the bytes are read afresh.
        margin = bytes(block.start - block.origin)
        self._raw = margin + source.file.read(block.start, block.end - block.start) + bytes(MARGIN)
        self._records = block.records or self._split(len(margin))
        self._counted = len(margin), source.lines.line_at(block.start)

    def _split(self, start: int) -> CsvRecords:
        data, stop = np.frombuffer(bytearray(self._raw), np.uint8), len(self._raw) - MARGIN
        fill_margins(data)
        with (space := Workspace()).scope():
            dialect = self._source.dialect
            records, _ = split_records(data, start, stop, True, dialect, space, stop - start)
            return records._replace(starts=records.starts.copy(), flaws=records.flaws.copy())

    def faults(self, bad_cells: BadCells) -> Iterator[tuple[int, FormatError, bytes]]:
        cells, starts = self._block.cells, self._records.starts
        by_record: dict[int, int | None] = dict.fromkeys(
            np.flatnonzero(self._records.flaws > REPEATED).tolist()
        )
        for row, (column, _) in bad_cells.items():
            position = cells.before[row * cells.stride + column] + np.uint32(1)
            by_record[int(starts.searchsorted(position, "right")) - 1] = row
        for record, bad_row in sorted(by_record.items()):
            start, stop = int(starts[record]), int(starts[record + 1])
            if bad_row is not None:
                error = self._wrong_type(bad_row, *bad_cells[bad_row])
            elif (flaw := int(self._records.flaws[record])) == TOO_WIDE:
                error = self._too_wide(record)
            elif flaw == MISALIGNED:
                reason = "this row lacks some cells, and does not line up with the columns"
                error = self._error(start, reason, "", "Write NA in each cell that is blank.")
            else:
                error = self._not_text(start, stop) if flaw == NOT_UTF8 else self._open_quote(flaw)
            yield record, error, self._raw[start:stop].rstrip(b"\r\n")

    def _wrong_type(self, row: int, column: int, plan: ColumnPlan) -> FormatError:
        cells, name = self._block.cells, self._source.names[column]
        text = cells.text(row, column).decode(errors="replace").strip()
        shown = repr(text if len(text) <= 40 else text[:40] + "...")
        hint = "Change its type in schema=, list such a value in null_values=, or skip bad rows."
        if may_be_number(text) and re.search("[0-9][.,'_ ][0-9]", text):
            hint = "If the file spells its numbers so, pass decimal= or thousands=. " + hint
        elif may_be_moment(text) and re.match("[0-9]{1,2}[-./][0-9]", text):
            hint = "Pass dayfirst=True or dayfirst=False to say how such dates are ordered."
        position = int(cells.before[row * cells.stride + column]) + 1
        return self._error(
            position, f"cannot read {shown} as {plan.type} in column {name!r}", "", hint
        )

    def _too_wide(self, record: int) -> FormatError:
        source, records, width = self._source, self._records, len(self._source.names)
        first, last = records.firsts[record : record + 2].tolist()
        position = int(records.before[first + width])
        position -= self._raw[position : position + 1] == source.dialect.quote
        separator = _SEPARATOR_NAMES.get(source.dialect.separator, "separator")
        owner = "the header" if source.has_header else "the first row"
        hint = f"If it is part of column {source.names[-1]!r}, put the value in double quotes."
        if record == 0 and self._block.start == source.start:
            hint += " If the table starts further down, pass skip_rows=."
            if source.has_header and last - first == width + 1:
                hint += " If each row starts with its name, pass skip_rows=1 and header=False."
        reason = f"found {last - first} fields, but {owner} has {width}"
        return self._error(position, reason, f"this {separator} starts field {width + 1}", hint)

    def _open_quote(self, position: int) -> FormatError:
        hint = (
            "Close it and double each quote inside; if quotes are plain text here, pass quote=''."
        )
        reason = "unclosed quote: no closing quote ends this cell"
        return self._error(position, reason, "it opens here", hint)

    def _not_text(self, start: int, stop: int) -> FormatError:
        try:
            self._raw[start:stop].decode()
        except UnicodeDecodeError as error:
            start += error.start
        reason = f"the text is not valid {self._source.encoding}"
        return self._error(start, reason, "this is no character", ENCODING_HINT)

    def _error(self, position: int, reason: str, label: str, hint: str) -> FormatError:
        counted, line = self._counted
        line += count_line_ends(self._raw, counted, position)
        self._counted = position, line
        if isinstance(file := self._source.file, JoinedFile):
            file, offset = file.locate(self._block.origin + position)
            line = LineCounter(file).line_at(offset)
        before, after = self._line_around(position)
        picture = f"  {line} | {before}{after}\n{' ' * len(f'  {line} | {before}')}^ {label}"
        detail = f"{picture.rstrip()}\n{hint}"
        return FormatError(file.name, reason, line=line, detail=detail)

    def _line_around(self, position: int) -> tuple[str, str]:
        first, last = self._block.start - self._block.origin, len(self._raw) - MARGIN
        head = self._raw[max(position - 4 * _SHOWN_BEFORE, first) : position]
        tail = self._raw[position : min(position + 4 * _SHOWN_AFTER, last)]
        before, after = re.split(b"[\r\n]", head)[-1], re.split(b"[\r\n]", tail)[0]
        left, right = _printable(before), _printable(after)
        return (
            left if len(left) <= _SHOWN_BEFORE else "..." + left[-_SHOWN_BEFORE:],
            right if len(right) <= _SHOWN_AFTER else right[:_SHOWN_AFTER] + "...",
        )


def _printable(raw: bytes) -> str:
    """Text that cannot steer a terminal, with a character for each of the file's."""
    text = raw.decode(errors="replace").replace("\t", " ")
    return text if text.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in text)
