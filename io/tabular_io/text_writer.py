"""What the CSV and JSON writers share."""

from __future__ import annotations

import os
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from tabular.column import Batch
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_map
from tabular.errors import ComputeError, SchemaError
from tabular.formats.protocol import Writer
from tabular.functions.formatting.joining import Field, join_fields
from tabular.jit import Array

_ROWS_AT_ONCE = 1 << 16
_WRITEBACK_BYTES = 1 << 23


class TextWriter(Writer):
    """Writes a start, the text of each run of rows, and an ending."""

    def __init__(self, path: Path, start: bytes) -> None:
        self._file = path.open("wb")
        self._file.write(start)
        self._spare: list[Array] = []
        self._sent = 0

    @abstractmethod
    def encode_rows(self, batch: Batch) -> Array:
        """The bytes of one or more rows, from `joined`."""

    def placed(self, rows: Array) -> Array:
        """The same rows as they go at this place in the file."""
        return rows

    def ending(self) -> bytes:
        return b""

    def joined(
        self, fields: Sequence[Field], length: int, before: bytes = b"", json: bool = False
    ) -> Array:
        """`join_fields`, into a buffer that is used again once it has been written."""
        offsets, data = join_fields(fields, length, before, json, self._buffer)
        return data[: offsets[-1]]

    def encode(self, batch: Batch) -> list[Array]:
        starts = range(0, len(batch), _ROWS_AT_ONCE)
        return parallel_map(self.encode_rows, [batch.slice(k, k + _ROWS_AT_ONCE) for k in starts])

    def write(self, encoded: list[Array]) -> None:
        self._file.writelines(self.placed(rows).data for rows in encoded)
        # The file may be on its way to a pipe, whose reader is waiting.
        self._file.flush()
        self._spare += [rows.base for rows in encoded if rows.base is not None]
        self._start_writeback()

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._file.write(self.ending())

    def _buffer(self, size: int) -> Array:
        # Touching fresh pages costs more than filling them does.
        with suppress(IndexError):
            if len(buffer := self._spare.pop()) >= size:
                return buffer
        return empty(size + size // 8, np.uint8)

    def _start_writeback(self) -> None:
        """Have the disk work while later rows are encoded, not all at the final flush."""
        unsent = self._file.tell() - self._sent
        if unsent >= _WRITEBACK_BYTES and hasattr(os, "posix_fadvise"):
            with suppress(OSError):
                os.posix_fadvise(self._file.fileno(), self._sent, unsent, os.POSIX_FADV_DONTNEED)
            self._sent += unsent


@contextmanager
def refusing_binary(name: str, format: str) -> Iterator[None]:
    """Name the column if turning it into text meets bytes that are not text."""
    try:
        yield
    except ComputeError as error:
        raise SchemaError(
            f"{format} cannot hold column {name!r}: {error}\n"
            "Write Parquet or Arrow instead, or pass lossy=True to spell such bytes as \\xNN."
        ) from None
