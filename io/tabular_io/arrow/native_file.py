"""A `File` as pyarrow reads one."""

from __future__ import annotations

import io

import pyarrow as pa

from tabular.formats.storage.file import File


def arrow_source(file: File) -> pa.NativeFile:
    """For one reader. A file in a store is read by ranges."""
    if file.url is not None:
        return pa.PythonFile(_Positioned(file), "r")
    try:
        source = pa.OSFile(str(file.path))
    except OSError:
        file.read(0, 1)  # which says why
        raise
    file.check_opened(source.fileno())
    return source


class _Positioned(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        data = self._file.read(self._position, self._file.size if size < 0 else size)
        self._position += len(data)
        return data
