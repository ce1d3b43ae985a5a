"""The record scanner's view of a JSON file: chunks that are walked by one plan."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias, TypeVar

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
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.json.scanner import split_boundary
from tabular_io.json.scanner.json_block import Chunk, WrongGuess
from tabular_io.json.scanner.walk_plan import Plan
from tabular_io.json.sniffer.json_source import Source

R = TypeVar("R")
Work: TypeAlias = Callable[[Chunk, Workspace], R]

_SHORTEST_CHUNK = 1 << 18
# Each column of each chunk has a cost of its own, so wide records need longer chunks.
_FEWEST_RECORDS = 1024


class JsonScanner(RecordScanner[Chunk]):
    """A bad record goes to `reject`. Splits may be `scale` times the usual size."""

    def __init__(
        self,
        source: Source,
        plan: Plan,
        limits: Limits,
        skipping: bool,
        reject: Callable[[FormatError, bytes], None],
        record_size: int = 0,
        scale: int = 1,
    ) -> None:
        self._source, self._plan, self._limits = source, plan, limits
        self._skipping, self._reject, self._record_size = skipping, reject, record_size
        # Even a blank file has one chunk.
        self.start, self.stop = Boundary(source.start), source.size + 1
        shortest = max(_SHORTEST_CHUNK, _FEWEST_RECORDS * record_size)
        share = max(source.size // (4 * thread_count()), shortest)
        self.split_bytes = min(share, scale * thresholds.json_split_bytes)

    def find_boundary(self, offset: int, stop: int) -> Boundary | None:
        if offset >= self._source.size:
            return None
        if in_array := self._plan.in_array:
            found = split_boundary.guess_item(self._source, offset, self._record_size)
        else:
            found = split_boundary.guess_value(self._source, offset)
        return Boundary(found, in_array) if found else None

    def align(self, offset: int) -> int:
        return (self.find_boundary(offset, self.stop) or Boundary(offset)).offset

    def guess(self, offset: int, stop: int, space: Workspace) -> Loaded[Chunk] | None:
        try:
            return super().guess(offset, stop, space)
        except WrongGuess:
            return None

    def load(self, split: RecordSplit, space: Workspace, is_guess: bool = False) -> Loaded[Chunk]:
        how = self._limits, self._skipping, space, is_guess
        chunk = Chunk(self._source, self._plan, split, *how)
        records = chunk.found.rows.count + len(chunk.damaged)
        return Loaded(chunk, split.start, chunk.following, records)

    def scan(self, work: Work[R], extent: RecordSplit | None = None) -> Iterator[Scanned[R]]:
        return scan_records([self], partial(self._visit, work), extent)

    def scan_start(self, work: Work[R], split_bytes: int) -> Iterator[Scanned[R]]:
        return scan_start(self, partial(self._visit, work), split_bytes)

    def read(self, work: Work[R], split: RecordSplit, space: Workspace | None = None) -> R:
        """Work on a split that a scan has found. Any thread may."""
        with (space := space or Workspace()).scope():
            return self._visit(work, Visit(self.load(split, space).block, split, space))

    def _visit(self, work: Work[R], visit: Visit[Chunk]) -> R:
        chunk = visit.block
        result = work(chunk, visit.space)
        damaged = sorted(chunk.damaged + chunk.misfits, key=lambda bad: bad.offset)
        for offset, reason, data, rank in damaged:
            is_numbered = self._plan.in_array and rank is not None
            record = visit.split.before + (rank or 0) + 1 if is_numbered else None
            self._reject(self._source.error(offset, reason, record), data)
        return result
