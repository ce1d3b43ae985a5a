"""Rows on disk: Arrow IPC streams, end to end, in temporary files that have no name.

The system takes such a file back when it is closed, even if the process is killed.
"""

from __future__ import annotations

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tabular.column import Batch
from tabular.devices.cpu import empty
from tabular.errors import LimitError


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

    def write(self, batch: Batch) -> Chunk:
        from tabular.engine.dividing.ipc import to_ipc

        rest = memoryview(to_ipc(batch))
        with self._lock, _disk_errors():
            chunk = Chunk(self._file.seek(self.size), len(rest), len(batch))
            self.size += len(rest)
            while rest:
                rest = rest[self._file.write(rest) :]
        return chunk

    def read(self, chunk: Chunk) -> Batch:
        from tabular.engine.dividing.ipc import from_ipc

        stream, done = empty(chunk.size, np.uint8), 0
        with _disk_errors():
            while done < chunk.size:
                if not (count := self._read_at(chunk.offset + done, stream[done:].data)):
                    raise OSError("the file ends early")
                done += count
        return from_ipc(stream)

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
