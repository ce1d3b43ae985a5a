"""Spill files and the partitions in them: Arrow IPC streams in temporary files with no name.

The system takes such a file back when it is closed, even if the process is killed.
"""

from __future__ import annotations

import _thread
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate
from queue import LifoQueue
from typing import Any, NamedTuple

import numpy as np

from tabular.column import Batch
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_map, thread_count
from tabular.engine.spill.buffering import ROW_BYTES
from tabular.errors import LimitError
from tabular.formats.protocol import Morsel
from tabular.jit import Array

# The system lets one thread at a time write to a file.
_MOST_LANES = 8
# Removing a file that has reached the disk takes about a second for each gigabyte.
_CLOSED_IN_THE_BACKGROUND = 64 << 20


class _Lane:
    """One temporary file, made at the first write. One thread appends at a time."""

    def __init__(self) -> None:
        self._file: Any = None
        self._seeking = threading.Lock()
        self.size = 0

    def append(self, stream: Any) -> int:
        """Write the bytes, and say where they start."""
        rest = memoryview(stream)
        with self._seeking, _disk_errors():
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0, prefix="tabular-spill-")  # noqa: SIM115
            offset: int = self._file.seek(self.size)
            self.size += len(rest)
            while rest:
                rest = rest[self._file.write(rest) :]
        return offset

    def fill(self, offset: int, stream: Array) -> None:
        done = 0
        with _disk_errors():
            while done < len(stream):
                if not (count := self._read_at(offset + done, stream[done:].data)):
                    raise OSError("the file ends early")
                done += count

    def _read_at(self, offset: int, buffer: memoryview) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._seeking:
            self._file.seek(offset)
            return int(self._file.readinto(buffer))

    def close(self) -> None:
        if self.size >= _CLOSED_IN_THE_BACKGROUND:
            # This may run in a finaliser, where the locks of `threading` are not safe to take.
            with suppress(RuntimeError):
                _thread.start_new_thread(self._file.close, ())
                return
        if self._file is not None:
            self._file.close()


class SpilledBatch(NamedTuple):
    """Where a batch lies."""

    lane: _Lane
    offset: int
    size: int
    rows: int


class SpillFile:
    """Any thread may write and read. It is closed with the last reference to it, if not sooner."""

    def __init__(self) -> None:
        lanes = [_Lane() for _ in range(min(thread_count(), _MOST_LANES))]
        self._idle: LifoQueue[_Lane] = LifoQueue()
        for lane in lanes:
            self._idle.put(lane)
        self.close = weakref.finalize(self, _close_all, lanes)

    def write(self, batch: Batch, spans: Sequence[tuple[int, int]]) -> list[SpilledBatch]:
        """A chunk for each span of rows."""
        from tabular.engine.partitioning.ipc import IpcSlicer

        rows = IpcSlicer(batch, len(spans))
        return parallel_map(lambda span: self._write(rows.stream(*span), span[1] - span[0]), spans)

    def _write(self, stream: Any, rows: int) -> SpilledBatch:
        lane = self._idle.get()
        try:
            return SpilledBatch(lane, lane.append(stream), len(stream), rows)
        finally:
            self._idle.put(lane)

    def read(self, chunks: Sequence[SpilledBatch]) -> Batch:
        from tabular.engine.partitioning.ipc import from_ipc

        # One block for all, which the pool can use again. Streams are whole numbers of words.
        ends = list(accumulate(chunk.size for chunk in chunks))
        streams = np.split(empty(ends[-1], np.uint8), ends[:-1])
        parallel_map(lambda k: chunks[k].lane.fill(chunks[k].offset, streams[k]), range(len(ends)))
        return from_ipc(*streams)


def _close_all(lanes: Sequence[_Lane]) -> None:
    for lane in lanes:
        lane.close()


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LimitError(
            f"the query is past its memory limit, and cannot spill to {tempfile.gettempdir()}: "
            f"{error.strerror or error}; set TMPDIR to a folder with more room, or raise the limit"
        ) from error


class SpilledPartition:
    """`batch_bytes` is about that of each of its `batches`."""

    def __init__(self, file: SpillFile, batch_bytes: int) -> None:
        self._file, self._batch_bytes = file, batch_bytes
        self._chunks: list[SpilledBatch] = []
        self.rows = self.footprint = 0

    def append(self, batch: Batch) -> None:
        self.add(*self._file.write(batch, [(0, len(batch))]))

    def add(self, chunk: SpilledBatch) -> None:
        self._chunks.append(chunk)
        self.rows += chunk.rows
        self.footprint += _footprint(chunk)

    def read(self) -> Batch:
        """All the rows, of which there must be some."""
        return self._file.read(self._chunks)

    def batches(self) -> Iterator[Batch]:
        return (self._file.read(chunks) for chunks in self._runs(self._batch_bytes))

    def morsels(self, most: int, then: Callable[[Batch], Batch] | None = None) -> Iterator[Morsel]:
        """The rows in morsels that take about so many bytes, or what `then` makes of each."""

        def morsel(chunks: Sequence[SpilledBatch], _: object) -> Batch:
            return then(self._file.read(chunks)) if then else self._file.read(chunks)

        return (partial(morsel, chunks) for chunks in self._runs(most))

    def _runs(self, most: int) -> Iterator[Sequence[SpilledBatch]]:
        start = total = 0
        for stop, chunk in enumerate(self._chunks, 1):
            total += _footprint(chunk)
            if total + _footprint(chunk) > most or stop == len(self._chunks):
                yield self._chunks[start:stop]
                start, total = stop, 0


def _footprint(chunk: SpilledBatch) -> int:
    return chunk.size + ROW_BYTES * chunk.rows
