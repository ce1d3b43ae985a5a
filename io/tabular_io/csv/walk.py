"""Visiting all the chunks of a file, on all threads.

Each thread takes a range of bytes and guesses where its first record starts. In its turn it learns
where the range before really ended, which settles the guess and gives the number of its first row.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple

from tabular.devices.pool import parallel_map, thread_count
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.csv.chunks import Chunk, check_chunk, guess_chunk, load_chunk
from tabular_io.csv.source import Source

_CHUNK_CELLS = 1 << 22
# What the chunks of all threads may take together.
_BYTES_AT_ONCE = 1 << 26


class Span(NamedTuple):
    """Where a chunk is in its file, and how many rows it has."""

    start: int
    end: int
    rows: int


class Visit(NamedTuple):
    """A chunk in its place. A visitor may call `in_order` once, to run a step in file order."""

    chunk: Chunk
    first_row: int
    in_order: Callable[[Callable[[], None]], None]


def lone_visit(chunk: Chunk) -> Visit:
    return Visit(chunk, 0, lambda step: step())


def walk(source: Source, visitor: Callable[[Visit], None], rows: int | None = None) -> list[Span]:
    """Visit every chunk, or enough for some `rows`. Of several errors, the earliest is raised."""
    return _Walk(source, visitor, rows).run()


class _Abandoned(Exception):
    """An earlier chunk has failed."""


class _Turns:
    """Lets numbered chunks through one at a time, in order."""

    def __init__(self, size: int) -> None:
        self._gates = [threading.Lock() for _ in range(size + 1)]
        self._passed = [False] * size
        for gate in self._gates[1:]:
            gate.acquire()

    def wait(self, number: int) -> None:
        self._gates[number].acquire()

    def pass_on(self, number: int) -> None:
        if not self._passed[number]:
            self._passed[number] = True
            self._gates[number + 1].release()


class _Walk:
    def __init__(self, source: Source, visitor: Callable[[Visit], None], rows: int | None) -> None:
        self._source, self._visitor, self._enough = source, visitor, rows
        self._offsets = range(source.start, source.stop, chunk_bytes(source))
        self._numbers = count()
        self._seams, self._steps = _Turns(len(self._offsets)), _Turns(len(self._offsets))
        self._errors: dict[int, BaseException] = {}
        self._spans: list[Span] = []
        self._end, self._rows = source.start, 0
        self._multiline = False

    def run(self) -> list[Span]:
        parallel_map(self._work, range(min(thread_count(), len(self._offsets))))
        if self._errors:
            raise self._errors.pop(min(self._errors))
        return self._spans

    def _work(self, _: int) -> None:
        space = Workspace()
        while not (self._errors or self._has_enough()):
            if (number := next(self._numbers)) >= len(self._offsets):
                return
            try:
                with space.scope():
                    self._visit(number, space)
            except _Abandoned:
                return
            except BaseException as error:
                self._errors[-1 if isinstance(error, KeyboardInterrupt) else number] = error
            finally:
                self._seams.pass_on(number)
                self._steps.pass_on(number)

    def _visit(self, number: int, space: Workspace) -> None:
        source, offset = self._source, self._offsets[number]
        limit = min(offset + self._offsets.step, source.stop)
        guess = partial(guess_chunk, source, offset, limit, self._multiline, space)
        chunk = space.attempt(guess) if number else None
        self._wait(self._seams, number)
        if self._end >= limit or self._has_enough():  # one long record may cover the range
            self._seams.pass_on(number)
            self._wait(self._steps, number)
            return
        if chunk is None or chunk.start != self._end:
            self._multiline ^= chunk is not None  # the other way of guessing may do better
            chunk = load_chunk(source, self._end, limit, space)
        check_chunk(source, chunk)
        first_row = self._rows
        self._end, self._rows = chunk.end, first_row + chunk.cells.rows
        self._spans.append(Span(chunk.start, chunk.end, chunk.cells.rows))
        self._seams.pass_on(number)

        def in_order(step: Callable[[], None]) -> None:
            self._wait(self._steps, number)
            step()
            self._steps.pass_on(number)

        self._visitor(Visit(chunk, first_row, in_order))

    def _has_enough(self) -> bool:
        return self._enough is not None and self._rows >= self._enough

    def _wait(self, turns: _Turns, number: int) -> None:
        turns.wait(number)
        if self._errors and min(self._errors) < number:
            raise _Abandoned


def chunk_bytes(source: Source) -> int:
    """Few enough that a grid stays small, and that a middling file still uses every thread."""
    share = max((source.stop - source.start) // (4 * thread_count()), 1 << 18)
    share = min(share, max(_BYTES_AT_ONCE // thread_count(), thresholds.csv_split_bytes // 4))
    for_grid = int(_CHUNK_CELLS * source.row_bytes / max(len(source.names), 1))
    return max(min(thresholds.csv_split_bytes, share, for_grid), 1)
