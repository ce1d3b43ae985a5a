"""What the CSV and JSON writers share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tabular.column import Batch
from tabular.devices.pool import parallel_map
from tabular.errors import ComputeError, SchemaError
from tabular.formats.protocol import Writer
from tabular.jit import Array

_ROWS_AT_ONCE = 1 << 16


class TextWriter(Writer):
    """Writes a start, the text of each run of rows, and an ending."""

    def __init__(self, path: Path, start: bytes) -> None:
        self._file = path.open("wb")
        self._file.write(start)

    @abstractmethod
    def encode_rows(self, batch: Batch) -> Array:
        """The bytes of one or more rows."""

    def ending(self) -> bytes:
        return b""

    def encode(self, batch: Batch) -> list[Array]:
        starts = range(0, len(batch), _ROWS_AT_ONCE)
        return parallel_map(self.encode_rows, [batch.slice(k, k + _ROWS_AT_ONCE) for k in starts])

    def write(self, encoded: list[Array]) -> None:
        self._file.writelines(part.data for part in encoded)
        # The file may be on its way to a pipe, whose reader is waiting.
        self._file.flush()

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._file.write(self.ending())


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
