"""The JSON `RecordScanner`: guesses record boundaries from the bytes nearby, and loads blocks."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from tabular.devices.pool import thread_count
from tabular.errors import FormatError
from tabular.formats.limits import Limits
from tabular.formats.scan.record_scanner import (
    Boundary,
    Loaded,
    RecordScanner,
    RecordSplit,
    Scanned,
    Visit,
    scan_records,
    scan_start,
)
from tabular.jit import Array, i64, kernel
from tabular.memory.workspace import Workspace
from tabular.text.parsing.json_tokens import BACKSLASH, QUOTE
from tabular.thresholds import thresholds
from tabular_io.json.scanner.json_block import JsonBlock, WrongGuess
from tabular_io.json.scanner.walk_plan import WalkPlan
from tabular_io.json.sniffer.json_source import JsonSource

R = TypeVar("R")
Work: TypeAlias = Callable[[JsonBlock, Workspace], R]

_SHORTEST_BLOCK = 1 << 18
# Each column of each block has a cost of its own, so wide records need longer blocks.
_FEWEST_RECORDS = 1024
_WINDOWS = (1 << 12, 1 << 16, 1 << 20)
_ITEMS_SEEN = 8
# Inside a value, a comma would stand between the two brackets.
_BETWEEN_LINES = re.compile(rb"[\]}][ \t]*[\r\n]\s*(?=[\[{])")
_BETWEEN_VALUES = re.compile(rb"\}\s*(?=\{)|\]\s*(?=\[)")
_OUTSIDE_STRINGS = re.compile(rb'[\r\n]|[^\\]"\s*:|[^\\]",\s*(?=")|\A(?=[^"]*+\Z)')


class JsonScanner(RecordScanner[JsonBlock]):
    """A bad record goes to `reject`. Splits may be `scale` times the usual size."""

    def __init__(
        self,
        source: JsonSource,
        plan: WalkPlan,
        limits: Limits,
        skipping: bool,
        reject: Callable[[FormatError, bytes], None],
        record_size: int = 0,
        scale: int = 1,
    ) -> None:
        self._source, self._plan, self._limits = source, plan, limits
        self._skipping, self._reject, self._record_size = skipping, reject, record_size
        # Even a blank file has one block.
        self.start, self.stop = Boundary(source.start), source.size + 1
        shortest = max(_SHORTEST_BLOCK, _FEWEST_RECORDS * record_size)
        share = max(source.size // (4 * thread_count()), shortest)
        self.split_bytes = min(share, scale * thresholds.json_split_bytes)

    def find_boundary(self, offset: int, stop: int) -> Boundary | None:
        if offset >= self._source.size:
            return None
        if in_array := self._plan.in_array:
            found = _guess_item(self._source, offset, self._record_size)
        else:
            found = _guess_value(self._source, offset)
        return Boundary(found, in_array) if found else None

    def align(self, offset: int) -> int:
        return (self.find_boundary(offset, self.stop) or Boundary(offset)).offset

    def guess(self, offset: int, stop: int, space: Workspace) -> Loaded[JsonBlock] | None:
        try:
            return super().guess(offset, stop, space)
        except WrongGuess:
            return None

    def load(
        self, split: RecordSplit, space: Workspace, is_guess: bool = False
    ) -> Loaded[JsonBlock]:
        how = self._limits, self._skipping, space, is_guess
        block = JsonBlock(self._source, self._plan, split, *how)
        records = block.found.rows.count + len(block.damaged)
        return Loaded(block, split.start, block.following, records)

    def scan(self, work: Work[R], extent: RecordSplit | None = None) -> Iterator[Scanned[R]]:
        return scan_records([self], partial(self._visit, work), extent)

    def scan_start(self, work: Work[R], split_bytes: int) -> Iterator[Scanned[R]]:
        return scan_start(self, partial(self._visit, work), split_bytes)

    def read(self, work: Work[R], split: RecordSplit, space: Workspace | None = None) -> R:
        """Work on a split that a scan has found. Any thread may."""
        with (space := space or Workspace()).scope():
            return self._visit(work, Visit(self.load(split, space).block, split, space))

    def _visit(self, work: Work[R], visit: Visit[JsonBlock]) -> R:
        block = visit.block
        result = work(block, visit.space)
        damaged = sorted(block.damaged + block.misfits, key=lambda bad: bad.offset)
        for offset, reason, data, rank in damaged:
            is_numbered = self._plan.in_array and rank is not None
            record = visit.split.before + (rank or 0) + 1 if is_numbered else None
            self._reject(self._source.error(offset, reason, record), data)
        return result


def _guess_value(source: JsonSource, offset: int) -> int | None:
    """The probable start of a top-level value, soon after an offset."""
    for size in _WINDOWS:
        window = source.read(offset, size)
        pattern = _BETWEEN_LINES if b"\n" in window or size < _WINDOWS[1] else _BETWEEN_VALUES
        if match := pattern.search(window):
            return offset + match.end()
    return None


def _guess_item(source: JsonSource, offset: int, item_size: int) -> int | None:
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
