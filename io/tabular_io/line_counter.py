"""Physical lines, which end in LF, CR LF or CR. They are counted only when a message needs one."""

from __future__ import annotations

import re
from bisect import bisect_right

from tabular.devices.locks import ProcessLock
from tabular.formats.storage.file import File

_BLOCK = 1 << 20


class LineCounter:
    """Gives any thread the line at an offset, counting on from the nearest place that it has been.

    With `newline`, only that byte ends a line.
    """

    def __init__(self, file: File, newline: bytes | None = None) -> None:
        self._file, self._newline = file, newline
        self._offsets, self._lines = [0], [1]
        self._counting = ProcessLock()

    def line_at(self, offset: int) -> int:
        """The number, from 1, of the line that holds this byte."""
        with self._counting:
            known, newline = bisect_right(self._offsets, offset) - 1, self._newline
            at, line = self._offsets[known], self._lines[known]
            for start in range(at, offset, _BLOCK):
                size = min(_BLOCK, offset - start)
                block = self._file.read(start, size + 1)
                line += (
                    block.count(newline, 0, size) if newline else count_line_ends(block, 0, size)
                )
            if offset > at:
                self._offsets.insert(known + 1, offset)
                self._lines.insert(known + 1, line)
            return line


def count_line_ends(text: bytes, start: int, stop: int) -> int:
    """The lines that end in a span. A CR LF ends at its LF, so `text` should reach past `stop`."""
    feeds = text.count(b"\n", start, stop)
    if text.find(b"\r", start, stop) < 0:
        return feeds
    return feeds + text.count(b"\r", start, stop) - text.count(b"\r\n", start, stop + 1)


def skip_lines(file: File, offset: int, count: int) -> int:
    """The offset that is `count` lines further on."""
    while count and offset < file.size:
        block = file.read(offset, _BLOCK + 1)
        size = min(len(block), _BLOCK)
        if (found := count_line_ends(block, 0, size)) >= count:
            ends = re.finditer(rb"\r\n?|\n", block)
            return offset + next(end for k, end in enumerate(ends, 1) if k == count).end()
        offset, count = offset + size, count - found
    return offset
