"""Guessing where a record starts from the bytes nearby, so that threads can start mid-file.

A wrong guess only costs time: the walk of the block before shows where the record really starts.
"""

from __future__ import annotations

import re

import numpy as np

from tabular.jit import Array, i64, kernel
from tabular_io.json.scanner.lexer import BACKSLASH, QUOTE
from tabular_io.json.sniffer.json_source import JsonSource

_WINDOWS = (1 << 12, 1 << 16, 1 << 20)
_ITEMS_SEEN = 8
# Inside a value, a comma would stand between the two brackets.
_BETWEEN_LINES = re.compile(rb"[\]}][ \t]*[\r\n]\s*(?=[\[{])")
_BETWEEN_VALUES = re.compile(rb"\}\s*(?=\{)|\]\s*(?=\[)")
_OUTSIDE_STRINGS = re.compile(rb'[\r\n]|[^\\]"\s*:|[^\\]",\s*(?=")|\A(?=[^"]*+\Z)')


def guess_value(source: JsonSource, offset: int) -> int | None:
    """The probable start of a top-level value, soon after an offset."""
    for size in _WINDOWS:
        window = source.read(offset, size)
        pattern = _BETWEEN_LINES if b"\n" in window or size < _WINDOWS[1] else _BETWEEN_VALUES
        if match := pattern.search(window):
            return offset + match.end()
    return None


def guess_item(source: JsonSource, offset: int, item_size: int) -> int | None:
    """The probable start of an item, of about this size, of the outermost array at an offset."""
    window = source.read(offset, min(max(_ITEMS_SEEN * item_size, _WINDOWS[1]), _WINDOWS[-1]))
    if match := _OUTSIDE_STRINGS.search(window):
        comma = _outermost_comma(np.frombuffer(window, np.uint8), match.end())
        if comma >= 0:
            return source.skip_space(offset + comma + 1)
    return None


@kernel
def _outermost_comma(data: Array, start: int) -> int:
    """The first of the commas that are in the fewest brackets, or -1."""
    comma, least, depth = -1, len(data), 0
    quoted, escaped = False, False
    for position in range(start, len(data)):
        byte = data[position]
        if not quoted:
            depth += i64(byte | 32 == ord("{")) - i64(byte | 32 == ord("}"))
            if byte == ord(",") and depth < least:
                comma, least = position, depth
        quoted ^= (byte == QUOTE) & (not escaped)
        escaped = (byte == BACKSLASH) & (not escaped)
    return comma
