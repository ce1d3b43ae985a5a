"""Early writeback: a file that is sent to the disk as it grows."""

from __future__ import annotations

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tabular.thresholds import thresholds

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class WritebackFile(io.BufferedWriter):
    """Has the disk work while later rows are encoded, not all at the final flush."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path, "wb"))
        self._sent = self._unsent = 0

    def write(self, data: ReadableBuffer, /) -> int:
        size = super().write(data)
        self._unsent += size
        if self._unsent >= thresholds.writeback_bytes and hasattr(os, "posix_fadvise"):
            with suppress(OSError):
                os.posix_fadvise(self.fileno(), self._sent, self._unsent, os.POSIX_FADV_DONTNEED)
            self._sent, self._unsent = self._sent + self._unsent, 0
        return size
