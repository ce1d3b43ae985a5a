"""The members of an npz archive, with their checksums verified."""

from __future__ import annotations

import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

import numpy as np

from tabular.devices.cpu import empty
from tabular.devices.locks import ProcessLock
from tabular.errors import FormatError, LimitError
from tabular.formats.limits import check_fits_memory
from tabular.formats.storage.file import File
from tabular.formats.storage.spool import Spool
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.numpy.header import NpyHeader
from tabular_io.tensor_tables.stored import Region, Stored

_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


@contextmanager
def open_archive(file: File) -> Iterator[zipfile.ZipFile]:
    file.check_unchanged()
    try:
        with zipfile.ZipFile(file.path) as archive:
            yield archive
    except (*_ZIP_FAULTS, ValueError, OverflowError) as error:
        reason = f"it is cut short or damaged, or is not an npz archive: {error}"
        raise FormatError(file.name, reason if file.size else "the file is empty") from error


class Member:
    """One array. Reading a part of it first takes a pass over the whole, for the checksum."""

    def __init__(self, file: File, info: zipfile.ZipInfo, header: NpyHeader) -> None:
        self._file = file
        self._info = info
        self._header = header
        self._lock = ProcessLock()
        self._checked: Region | None = None
        self._is_plain = info.compress_type == zipfile.ZIP_STORED

    def stored(self, mmap: bool) -> Stored:
        read = (lambda: self._in_place().mapped()) if mmap and self._is_plain else self.read
        return Stored(self._header.dtype, self._header.shape, read, self.rows)

    def read(self) -> Array:
        header = self._header
        if not prod(header.shape) * header.dtype.itemsize:
            return np.zeros(header.shape, header.dtype)
        data = self._plain_bytes() if self._is_plain else self._inflated_bytes()
        elements = data[header.length : header.end].view(header.dtype)
        return elements.reshape(header.shape, order="F" if header.column_major else "C")

    def rows(self, start: int, stop: int) -> Array:
        if stop - start == self._header.shape[0]:
            return self.read()
        if start == stop:
            return np.zeros((0, *self._header.shape[1:]), self._header.dtype)
        with self._lock:
            if self._checked is None:
                self._checked = self._check_in_place() if self._is_plain else self._spool()
        return self._checked.rows(start, stop)

    def _start(self) -> int:
        """Where the member's bytes start, after its local header."""
        sizes = self._file.read(self._info.header_offset + 26, 4)
        name, extra = int.from_bytes(sizes[:2], "little"), int.from_bytes(sizes[2:], "little")
        return self._info.header_offset + 30 + name + extra

    def _region(self, file: File, start: int) -> Region:
        header = self._header
        return Region(file, start + header.length, header.dtype, header.shape, header.column_major)

    def _in_place(self) -> Region:
        return self._region(self._file, self._start())

    def _plain_bytes(self) -> Array:
        self._file.check_unchanged()
        whole = Region(self._file, self._start(), np.dtype(np.uint8), (self._info.file_size,))
        data = whole.read()
        if zlib.crc32(data.data) != self._info.CRC:
            reason = f"{self._info.filename!r} is damaged: its CRC-32 does not match"
            raise FormatError(self._file.name, reason, offset=whole.offset)
        return data

    def _inflated_bytes(self) -> Array:
        size = self._info.file_size
        check_fits_memory(size, f"{self._file.name}, {self._info.filename!r}")
        data, position = empty(size, np.uint8), 0
        for block in self._blocks():
            data[position : (position := position + len(block))] = np.frombuffer(block, np.uint8)
        return data

    def _blocks(self) -> Iterator[bytes]:
        """The member's bytes. `zipfile` checks the CRC as the last is read."""
        with open_archive(self._file) as archive, archive.open(self._info) as stream:
            while block := stream.read(thresholds.npz_inflate_bytes):
                yield block
            if stream.tell() != self._info.file_size:
                raise EOFError(f"{self._info.filename!r} is shorter than it declares")

    def _check_in_place(self) -> Region:
        for _ in self._blocks():
            pass
        return self._in_place()

    def _spool(self) -> Region:
        """Inflate into a scratch file, from which rows can be read in any order."""
        if self._info.file_size > shutil.disk_usage(tempfile.gettempdir()).free:
            raise LimitError(
                f"{self._file.name}: {self._info.filename!r} inflates to "
                f"{self._info.file_size:,} bytes, more than the temporary folder has free"
            )
        return self._region(Spool(self._file.name, self._blocks()).file(), 0)
