"""Plain text with a row for each line. A split has the lines that start in its range of bytes."""

from __future__ import annotations

import codecs
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tabular.caching import cached_property
from tabular.column import Batch, BytesColumn, Schema, types
from tabular.column.take import take_bytes
from tabular.devices.cpu import empty
from tabular.errors import FormatError
from tabular.formats.protocol import Morsel, ReadOptions, Request, Split, Table
from tabular.formats.scan.record_scanner import byte_ranges
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.memory.workspace import Workspace
from tabular.progress import measured
from tabular.text.parsing.utf8 import first_invalid
from tabular.thresholds import thresholds
from tabular_io.line_counter import LineCounter
from tabular_io.text_encoding import (
    ENCODING_HINT,
    SAMPLE_BYTES,
    UTF_8,
    as_utf8,
    check_encoding,
    starting_encoding,
)

_READ_AHEAD_BYTES = 1 << 12


class _Text(NamedTuple):
    """A file in UTF-8, whose first line is at `start`."""

    file: File
    encoding: str
    start: int
    newline: bytes
    lines: LineCounter


class LineTable(Table):
    """The lines that start within `extent`, or all of them."""

    def __init__(
        self, file: File, options: ReadOptions, extent: tuple[int, int] | None = None
    ) -> None:
        self._file, self._options, self._extent = file, options, extent
        asked = options.settings.get("encoding")
        self._encoding = None if asked is None else check_encoding(asked)
        self._type = types.binary if options.schema.get("line") is types.binary else types.string

    @cached_property
    def schema(self) -> Schema:
        return Schema({"line": self._type})

    @property
    def notes(self) -> Mapping[str, str]:
        return {"encoding": self._text.encoding} if self._file.is_readable_here else {}

    @cached_property
    def _text(self) -> _Text:
        is_raw = self._type is types.binary and self._encoding is None
        encoding = UTF_8 if is_raw else starting_encoding(self._file, self._encoding)
        file = as_utf8(self._file, encoding)
        head = file.read(0, SAMPLE_BYTES)
        start = len(codecs.BOM_UTF8) * (head.startswith(codecs.BOM_UTF8) and not is_raw)
        # Elsewhere a lone CR is part of its line, or parallel corpora would fall out of step.
        newline = b"\r" if b"\r" in head[:-1] and b"\n" not in head else b"\n"
        return _Text(file, encoding, start, newline, LineCounter(file, newline))

    def splits(self, request: Request, about_bytes: int | None) -> Sequence[Split] | None:
        if about_bytes is None:
            return None
        ranges = byte_ranges(0, self._file.size, about_bytes)
        return [Split(partial(LineTable, extent=(a, b)), b - a) for a, b in ranges]

    def morsels(self, request: Request) -> Iterator[Morsel]:
        text = self._text
        start, stop = self._extent or (0, text.file.size)
        if text.file is not self._file:  # the offsets are another file's, so one split takes all
            stop = 0 if start else text.file.size
        ranges = byte_ranges(max(start, text.start), stop, thresholds.blob_morsel_bytes)
        for start, stop in measured(ranges, len(ranges)):
            yield partial(self._read, start, stop, self.select(request))

    def _read(self, start: int, stop: int, wanted: Schema, _: Workspace) -> Batch:
        text, is_first = self._text, start == self._text.start
        # The byte before a range says whether a line starts with it.
        offset = start - (not is_first)
        data = empty(min(stop + _READ_AHEAD_BYTES, text.file.size) - offset, np.uint8)
        text.file.read_into(offset, data)
        ends = np.flatnonzero(data == ord(text.newline))
        starts = np.concatenate([np.zeros(int(is_first), np.int64), ends + 1])
        starts, stops = starts[starts < stop - offset], ends[int(not is_first) :]
        if len(stops) < len(starts):
            rest = self._rest_of_line(offset + len(data), offset + int(starts[-1]))
            data = np.concatenate([data, np.frombuffer(rest, np.uint8)])
            stops = np.append(stops, len(data))
        stops = stops[: len(starts)]
        stops = stops - ((stops > starts) & (data[stops - 1] == ord("\r")))
        if not len(starts):
            return Batch.empty(wanted)
        self._options.limits.check("record_bytes", int((stops - starts).max()), text.file.name)
        good = np.arange(len(starts))
        if self._type is types.string:
            good = np.delete(good, list(self._bad_rows(data, starts, stops, offset)))
        if not wanted:
            return Batch({}, len(good))
        # Seen as a column, the buffer has a line in every other row and its end between.
        striped = BytesColumn(self._type, np.stack([starts, stops], axis=1).reshape(-1), data)
        return Batch({"line": take_bytes(striped, 2 * good)})

    def _rest_of_line(self, offset: int, line_start: int) -> bytearray:
        text, rest = self._text, bytearray()
        while chunk := text.file.read(offset + len(rest), max(len(rest), SAMPLE_BYTES)):
            part, newline, _ = chunk.partition(text.newline)
            rest += part
            if newline:
                break
            size, where = offset + len(rest) - line_start, f"{text.file.name}, offset {line_start}"
            self._options.limits.check("record_bytes", size, where)
        return rest

    def _bad_rows(self, data: Array, starts: Array, stops: Array, offset: int) -> Iterator[int]:
        """Those that are not UTF-8, each of which is first raised or listed."""
        text, position = self._text, int(starts[0])
        while (position := first_invalid(data, position, int(stops[-1]))) >= 0:
            row = int(np.searchsorted(starts, position, "right")) - 1
            line, reason = text.lines.line_at(offset + position), f"it is not valid {text.encoding}"
            error = FormatError(text.file.name, reason, line=line, detail=ENCODING_HINT)
            self._options.rejects.add(error, data[starts[row] : stops[row]].tobytes())
            yield row
            position = int(stops[row])
