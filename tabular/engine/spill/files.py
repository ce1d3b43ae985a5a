"""Rows on disk: Arrow IPC streams, end to end, in temporary files that have no name.

The system takes such a file back when it is closed, even if the process is killed.
"""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tabular.column import Batch
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_map
from tabular.errors import LimitError
from tabular.jit import Array


class Chunk(NamedTuple):
    """Where a batch lies in a file."""

    offset: int
    size: int
    rows: int


class SpillFile:
    """Any thread may write and read. It is closed with the last reference to it, if not sooner."""

    def __init__(self) -> None:
        with _disk_errors():
            self._file = tempfile.TemporaryFile(buffering=0, prefix="tabular-spill-")  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self.size = 0

    def write(self, batch: Batch, spans: Sequence[tuple[int, int]]) -> list[Chunk]:
        """A chunk for each span of rows."""
        from tabular.engine.dividing.ipc import Sendable

        rows = Sendable(batch, len(spans))
        return parallel_map(lambda span: self._write(rows.stream(*span), span[1] - span[0]), spans)

    def _write(self, stream: Any, rows: int) -> Chunk:
        rest = memoryview(stream)
        with self._lock, _disk_errors():
            chunk = Chunk(self._file.seek(self.size), len(rest), rows)
            self.size += len(rest)
            while rest:
                rest = rest[self._file.write(rest) :]
        return chunk

    def read(self, chunks: Sequence[Chunk]) -> Batch:
        from tabular.engine.dividing.ipc import from_ipc

        # One block for all, which the pool can use again. Streams are whole numbers of words.
        ends = list(accumulate(chunk.size for chunk in chunks))
        streams = np.split(empty(ends[-1], np.uint8), ends[:-1])
        parallel_map(lambda pair: self._fill(*pair), zip(chunks, streams, strict=True))
        return from_ipc(*streams)

    def _fill(self, chunk: Chunk, stream: Array) -> None:
        done = 0
        with _disk_errors():
            while done < chunk.size:
                if not (count := self._read_at(chunk.offset + done, stream[done:].data)):
                    raise OSError("the file ends early")
                done += count

    def _read_at(self, offset: int, buffer: memoryview) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(buffer)


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LimitError(
            f"the query is past its memory limit, and cannot spill to {tempfile.gettempdir()}: "
            f"{error.strerror or error}; set TMPDIR to a folder with more room, or raise the limit"
        ) from error
