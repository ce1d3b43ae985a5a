"""Reads npy files, and the members of npz archives with their checksums verified."""

from __future__ import annotations

import lzma
import shutil
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import PurePath
from typing import IO, Any

import numpy as np

from tabular.devices.cpu import empty
from tabular.devices.locks import ProcessLock
from tabular.errors import FormatError, LimitError, TabularWarning
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import ReadOptions, Table
from tabular.formats.storage.file import File
from tabular.formats.storage.spool import Spool
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.numpy import MAGIC
from tabular_io.numpy.header import TRAILER_MAGIC, NpyHeader, read_header
from tabular_io.tensor_tables import metadata
from tabular_io.tensor_tables.small_floats import WIDENED, narrow
from tabular_io.tensor_tables.stored import Region, Stored, StoredTensors, blaming
from tabular_io.tensor_tables.tables import choose_table, share_first_axis

_MOST_TRAILER_BYTES = 1 << 30
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError)


def load_tensors(file: File, options: ReadOptions) -> StoredTensors:
    mmap = bool(options.settings.get("mmap"))
    return _load_npy(file, mmap) if _is_npy(file) else _load_npz(file, mmap)


def open_table(file: File, options: ReadOptions) -> Table:
    stored = load_tensors(file, options)
    return choose_table(stored, options, _is_npy(file) or share_first_axis(stored.arrays))


def keys(file: File, options: ReadOptions) -> list[str]:
    stored = load_tensors(file, options)
    return [] if _is_npy(file) or share_first_axis(stored.arrays) else ["tensors", *stored.arrays]


def _is_npy(file: File) -> bool:
    head = file.read(0, len(MAGIC))
    return head == MAGIC or (not head.startswith(b"PK") and not file.name.endswith(".npz"))


def _load_npy(file: File, mmap: bool) -> StoredTensors:
    with blaming(file, "this npy file"), open(file.path, "rb") as stream:
        header = read_header(stream, file.size)
        ours = _read_trailer(file, stream, header, file.size)
    region = Region(file, header.length, header.dtype, header.shape, header.column_major)
    name = PurePath(file.name).name
    name = name.rpartition(".npy")[0] or PurePath(name).stem
    return StoredTensors(file, {name: _narrowed(region.stored(mmap), ours)}, {}, ours.get("frame"))


def _load_npz(file: File, mmap: bool) -> StoredTensors:
    arrays: dict[str, Stored] = {}
    others: list[str] = []
    frame = None
    with open_archive(file) as archive:
        for info in archive.infolist():
            name = info.filename.removesuffix(".npy")
            if name == info.filename:
                others += [] if name.endswith("/") else [name]
                continue
            if name in arrays:
                raise FormatError(file.name, f"it has two arrays named {name!r}")
            with blaming(file, f"array {name!r}"), archive.open(info) as stream:
                header = read_header(stream, info.file_size)
                ours = _read_trailer(file, stream, header, info.file_size)
            arrays[name] = _narrowed(Member(file, info, header).stored(mmap), ours)
            frame = frame or ours.get("frame")
    if others and not arrays:
        raise FormatError(file.name, "it is a zip archive, but holds no npy arrays")
    if others:
        message = f"{file.name}: members that are no npy arrays are left out: {others!r:.200}"
        warnings.warn(message, TabularWarning, stacklevel=2)
    return StoredTensors(file, arrays, {}, frame)


def _read_trailer(file: File, stream: IO[bytes], header: NpyHeader, size: int) -> dict[str, Any]:
    if size == header.end:
        return {}
    stream.seek(header.end)
    start = stream.read(len(TRAILER_MAGIC))
    if TRAILER_MAGIC.startswith(start):
        return metadata.parse(file, stream.read(min(size - header.end, _MOST_TRAILER_BYTES)))
    if not start.startswith(MAGIC):
        raise ValueError(f"{size - header.end:,} bytes follow the data that its header describes")
    message = f"{file.name}: several arrays were saved one after another; only the first is read"
    warnings.warn(message, TabularWarning, stacklevel=2)
    return {}


def _narrowed(stored: Stored, ours: dict[str, Any]) -> Stored:
    dtype = WIDENED.get(str(ours.get("dtype")))
    return stored if dtype is None else stored.converted(dtype.numpy, partial(narrow, dtype=dtype))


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
