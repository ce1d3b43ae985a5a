"""The members of a ZIP archive as bytes that are read by position, with their CRCs verified."""

from __future__ import annotations

import io
import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

import numpy as np
from isal.isal_zlib import crc32

from tabular.devices.cpu import empty
from tabular.devices.locks import ProcessLock
from tabular.errors import FormatError, LimitError
from tabular.formats.limits import check_fits_memory
from tabular.formats.storage.file import File
from tabular.formats.storage.spool import Spool
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.file_stream import FileStream
from tabular_io.tensor_tables.stored import Region

_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)
_BYTE = np.dtype(np.uint8)


@contextmanager
def open_archive(file: File, what: str = "a ZIP archive") -> Iterator[zipfile.ZipFile]:
    file.check_unchanged()
    try:
        with zipfile.ZipFile(io.BufferedReader(FileStream(file))) as archive:
            yield archive
    except (*_FAULTS, ValueError, OverflowError) as error:
        reason = f"it is cut short or damaged, or is not {what}: {error}"
        raise FormatError(file.name, reason if file.size else "the file is empty") from error


class ZipMember:
    """Reading a part of it first takes a pass over the whole, for the checksum if it `has_crc`."""

    def __init__(self, file: File, info: zipfile.ZipInfo, has_crc: bool = True) -> None:
        self._file, self._info, self._has_crc = file, info, has_crc
        self._lock = ProcessLock()
        self._checked: Region | None = None
        self.size = info.file_size
        self.is_plain = info.compress_type == zipfile.ZIP_STORED

    def read(self) -> Array:
        if self.is_plain:
            self._verify(crc32((data := self.in_place().read()).data))
            return data
        check_fits_memory(self.size, f"{self._file.name}, {self._info.filename!r}")
        data, position = empty(self.size, np.uint8), 0
        for block in self.blocks():
            data[position : (position := position + len(block))] = np.frombuffer(block, np.uint8)
        return data

    def in_place(self) -> Region:
        """The bytes of a member that is not compressed, unverified."""
        self._file.check_unchanged()
        at = self._info.header_offset
        header = self._file.read(at, 30) if 0 <= at < self._file.size else b""
        start = at + 30 + sum(int.from_bytes(header[k : k + 2], "little") for k in (26, 28))
        if not header.startswith(b"PK\3\4") or start + self.size > self._file.size:
            reason = f"{self._info.filename!r} is damaged: it is not where the directory says"
            raise FormatError(self._file.name, reason)
        return Region(self._file, start, _BYTE, (self.size,))

    def checked(self) -> Region:
        """The verified bytes: in place, or inflated into a scratch file."""
        with self._lock:
            if self._checked is None:
                self._checked = self._check_in_place() if self.is_plain else self.copy()
        return self._checked

    def copy(self) -> Region:
        """The bytes as a scratch file of their own."""
        if self.size > shutil.disk_usage(tempfile.gettempdir()).free:
            raise LimitError(
                f"{self._file.name}: {self._info.filename!r} inflates to "
                f"{self.size:,} bytes, more than the temporary folder has free"
            )
        return Region(Spool(self._file.name, self.blocks()).file(), 0, _BYTE, (self.size,))

    def blocks(self) -> Iterator[bytes]:
        """The bytes in order. `zipfile` checks the CRC as the last is read."""
        with open_archive(self._file) as archive, archive.open(self._info) as stream:
            while block := stream.read(thresholds.npz_inflate_bytes):
                yield block
            if stream.tell() != self.size:
                raise EOFError(f"{self._info.filename!r} is shorter than it declares")

    def _check_in_place(self) -> Region:
        place, step = self.in_place(), thresholds.npz_inflate_bytes
        blocks = (place.rows(at, min(at + step, self.size)) for at in range(0, self.size, step))
        self._verify(reduce(lambda crc, block: crc32(block.data, crc), blocks, 0))
        return place

    def _verify(self, crc: int) -> None:
        if self._has_crc and crc != self._info.CRC:
            reason = f"{self._info.filename!r} is damaged: its CRC-32 does not match"
            raise FormatError(self._file.name, reason, offset=self.in_place().offset)
