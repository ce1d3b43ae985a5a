"""A seekable stream over a `File`, for libraries that want one. It fetches only what is read."""

from __future__ import annotations

import io
from typing import Any

from tabular.formats.storage.file import File


class FileStream(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._file.size)[whence]) < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if count := max(min(len(buffer), self._file.size - self._position), 0):
            self._file.read_each([(self._position, memoryview(buffer)[:count])])
        self._position += count
        return count

    def read(self, size: int = -1, /) -> bytes:
        data = self._file.read(self._position, self._file.size if size < 0 else size)
        self._position += len(data)
        return data
