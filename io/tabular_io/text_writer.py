"""`TextWriter`: the base of the CSV and JSON writers."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from tabular.column import Batch
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_stream
from tabular.errors import ComputeError, SchemaError
from tabular.formats.protocol import Writer
from tabular.jit import Array
from tabular.text.formatting.record_text import TextField, join_fields
from tabular.thresholds import thresholds
from tabular_io.writeback import WritebackFile


class TextWriter(Writer):
    """Writes a start, the text of each run of rows, and an ending."""

    def __init__(self, path: Path, start: bytes) -> None:
        self._file = WritebackFile(path)
        self._file.write(start)
        self._spare: list[Array] = []

    @abstractmethod
    def encode_rows(self, batch: Batch) -> Array:
        """The bytes of one or more rows, from `joined`."""

    def placed(self, rows: Array) -> Array:
        """The same rows as they go at this place in the file."""
        return rows

    def ending(self) -> bytes:
        return b""

    def joined(
        self, fields: Sequence[TextField], length: int, before: bytes = b"", json: bool = False
    ) -> Array:
        """`join_fields`, into a buffer that is used again once it has been written."""
        offsets, data = join_fields(fields, length, before, json, self._buffer)
        return data[: offsets[-1]]

    def encode(self, batch: Batch) -> tuple[Array | None, Batch]:
        """The first rows as text, and the rest, whose text would take too much memory at once."""
        step = thresholds.text_write_rows
        if len(batch) <= 2 * step:
            return self.encode_rows(batch) if len(batch) else None, batch.slice(0, 0)
        return self.encode_rows(batch.slice(0, step)), batch.slice(step, len(batch))

    def write(self, encoded: tuple[Array | None, Batch]) -> None:
        first, rest = encoded
        if first is not None:
            self._append(first)
        step = thresholds.text_write_rows
        runs = (rest.slice(start, start + step) for start in range(0, len(rest), step))
        with closing(parallel_stream(self.encode_rows, runs)) as texts:
            for rows in texts:
                self._append(rows)
        # The file may be on its way to a pipe, whose reader is waiting.
        self._file.flush()

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._file.write(self.ending())

    def _append(self, rows: Array) -> None:
        self._file.write(self.placed(rows).data)
        if rows.base is not None:
            self._spare.append(rows.base)

    def _buffer(self, size: int) -> Array:
        # Touching fresh pages costs more than filling them does.
        with suppress(IndexError):
            if len(buffer := self._spare.pop()) >= size:
                return buffer
        return empty(size + size // 8, np.uint8)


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
