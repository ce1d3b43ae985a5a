"""Speculative parallel scan of a file of records: CSV, JSON or TFRecord.

Only the record before it tells for certain where a record starts. So each task guesses the first
boundary in its range of bytes, and loads from there. In its turn it learns where the range before
really ended, which proves the guess or has the range loaded again, and numbers its records.
"""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from tabular.devices.pool import parallel_stream, stop_if_interrupted
from tabular.errors import TabularError
from tabular.memory.workspace import Workspace, WorkspacePool
from tabular.progress import Progress

B = TypeVar("B")
R = TypeVar("R")


class Boundary(NamedTuple):
    """Where a record starts. In JSON that is at the top level, or `in_array`."""

    offset: int
    in_array: bool = False


class RecordSplit(NamedTuple):
    """The `rows` records that start from a boundary up to an offset, with `before` in front."""

    start: Boundary
    stop: int
    before: int = 0
    rows: int = 0

    @property
    def nbytes(self) -> int:
        return self.stop - self.start.offset


class Loaded(NamedTuple, Generic[B]):
    """A format's `block` of so many records. `following` is the next one, unless there is none."""

    block: B
    start: Boundary
    following: Boundary | None
    records: int


class SniffingDisproved(Exception):
    """A record shows that the start of the file misled, so the pass must start again."""


class RecordScanner(ABC, Generic[B]):
    """What a format knows of a file's bytes. Records start from `start` up to offset `stop`."""

    start: Boundary
    stop: int
    split_bytes: int

    @abstractmethod
    def find_boundary(self, offset: int, stop: int) -> Boundary | None:
        """Where a record seems to start, soon after an offset. A wrong answer only costs time."""

    @abstractmethod
    def load(self, split: RecordSplit, space: Workspace, is_guess: bool = False) -> Loaded[B]:
        """Find the records of a split. On a guess it reports nothing, and may raise instead."""

    def guess(self, offset: int, stop: int, space: Workspace) -> Loaded[B] | None:
        start = self.find_boundary(offset, stop)
        if start is None or start.offset >= stop:
            return None
        return self.load(RecordSplit(start, stop), space, is_guess=True)

    def align(self, offset: int) -> int:
        """Where to end a range so that the next can be guessed, if a guess may pass records by."""
        return offset

    def note_wrong_guess(self) -> None:
        """A chance to guess in another way from now on."""

    def accept(self, block: B, split: RecordSplit) -> B:
        """A block, once it is known to be that of this split."""
        return block


class Visit(NamedTuple, Generic[B]):
    """A block in its place. Work may call `in_order` once, to run a step in the file's order."""

    block: B
    split: RecordSplit
    space: Workspace
    in_order: Callable[[Callable[[], None]], None] = lambda step: step()


class Scanned(NamedTuple, Generic[R]):
    """What some work made of a split."""

    split: RecordSplit
    following: Boundary | None
    result: R


def scan_records(
    scanners: Iterable[RecordScanner[B]],
    work: Callable[[Visit[B]], R],
    extent: RecordSplit | None = None,
    on_threads: bool = True,
) -> Generator[Scanned[R]]:
    """Work on each split of some files, or of an `extent` of one, and give the results in order.

    The work runs on the thread that loaded the block, and only on blocks that are proved right.
    """
    tasks = [task for scanner in scanners for task in _plan_tasks(scanner, extent)]
    with Progress(total=len(tasks)) as ranges:
        run = ranges.counting(partial(_run_task, work, WorkspacePool()))
        if len(tasks) < 2 or not on_threads:
            yield from filter(None, map(run, tasks))
            return
        with closing(parallel_stream(run, tasks)) as results:
            yield from filter(None, results)


def scan_start(
    scanner: RecordScanner[B], work: Callable[[Visit[B]], R], split_bytes: int
) -> Iterator[Scanned[R]]:
    """As `scan_records`, for a caller that wants only the first splits: nothing is read ahead."""
    start: Boundary | None = scanner.start
    before, space = 0, Workspace()
    while start and start.offset < scanner.stop:
        split = RecordSplit(start, min(start.offset + split_bytes, scanner.stop), before)
        with space.scope():
            block, _, start, rows = scanner.load(split, space)
            split = split._replace(rows=rows)
            result = work(Visit(scanner.accept(block, split), split, space))
        yield Scanned(split, start, result)
        before += rows


def byte_ranges(start: int, stop: int, size: int) -> list[tuple[int, int]]:
    return [(offset, min(offset + size, stop)) for offset in range(start, stop, size)]


class _Cancelled(Exception):
    """Ends a task after an earlier one has failed. The caller gets only that earlier error."""


class _Baton:
    """A value that one task hands to the next, once."""

    def __init__(self) -> None:
        self._value: Any = None
        self._is_given = False
        self._waiting = threading.Lock()
        self._waiting.acquire()

    def give(self, value: Any) -> _Baton:
        if not self._is_given:
            self._value, self._is_given = value, True
            self._waiting.release()
        return self

    def take(self) -> Any:
        # Ctrl-C can end the task before at any point, even before it would let go.
        while not self._waiting.acquire(timeout=0.1):
            stop_if_interrupted()
        return self._value


class _Task(NamedTuple):
    scanner: RecordScanner[Any]
    #: Where to guess from; None for the first range.
    offset: int | None
    stop: int
    limit: int
    #: The batons to take and to give: the next record's place, and whether a step may run.
    places: tuple[_Baton, _Baton]
    steps: tuple[_Baton, _Baton]


def _plan_tasks(scanner: RecordScanner[Any], extent: RecordSplit | None) -> Iterator[_Task]:
    extent = extent or RecordSplit(scanner.start, scanner.stop)
    first, limit = extent.start.offset, min(extent.stop, scanner.stop)
    place, step = _Baton().give((extent.start, extent.before)), _Baton().give(True)
    for offset, stop in byte_ranges(first, limit, scanner.split_bytes):
        places, steps = (place, place := _Baton()), (step, step := _Baton())
        yield _Task(scanner, None if offset == first else offset, stop, limit, places, steps)


def _run_task(
    work: Callable[[Visit[Any]], R], spaces: WorkspacePool, task: _Task
) -> Scanned[R] | None:
    try:
        with spaces.borrow() as space:
            scanned = _scan_range(task, work, space)
        task.steps[1].give(True)
        return scanned
    finally:
        # After a failure the later tasks do nothing, and the error reaches the caller first.
        task.places[1].give((None, 0))
        task.steps[1].give(False)


def _scan_range(
    task: _Task, work: Callable[[Visit[Any]], R], space: Workspace
) -> Scanned[R] | None:
    scanner, offset, stop, limit, places, steps = task
    stop = min(scanner.align(stop), limit) if stop < limit else stop
    loaded = None
    if offset is not None:
        with suppress(TabularError):
            loaded = space.attempt(partial(scanner.guess, offset, stop, space))
    start, before = places[0].take()
    if start is None or start.offset >= stop:  # one long record may cover the range
        places[1].give((start, before))
        steps[1].give(steps[0].take())
        return None
    if loaded is None or loaded.start != start:
        if loaded:
            scanner.note_wrong_guess()
        loaded = scanner.load(RecordSplit(start, stop, before), space)
    split = RecordSplit(start, stop, before, loaded.records)
    block = scanner.accept(loaded.block, split)
    places[1].give((loaded.following, before + loaded.records))

    def in_order(step: Callable[[], None]) -> None:
        if not steps[0].take():  # the steps before the failure may still be running
            raise _Cancelled
        step()
        steps[1].give(True)

    return Scanned(split, loaded.following, work(Visit(block, split, space, in_order)))
