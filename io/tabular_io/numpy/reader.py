"""Reads npy files, and the members of npz archives with their checksums verified."""

from __future__ import annotations

import warnings
from functools import partial
from math import prod
from pathlib import PurePath
from typing import IO, Any

import numpy as np

from tabular.errors import FormatError, TabularWarning
from tabular.formats.protocol import ReadOptions, Table
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular_io.numpy import MAGIC
from tabular_io.numpy.header import TRAILER_MAGIC, NpyHeader, read_header
from tabular_io.tensor_tables import metadata
from tabular_io.tensor_tables.small_floats import WIDENED, narrow
from tabular_io.tensor_tables.stored import Region, Stored, StoredTensors, blaming
from tabular_io.tensor_tables.tables import choose_table, share_first_axis
from tabular_io.zip_members import ZipMember, open_archive

_MOST_TRAILER_BYTES = 1 << 30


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
    with open_archive(file, "an npz archive") as archive:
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
            arrays[name] = _narrowed(_member_array(ZipMember(file, info), header, mmap), ours)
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


def _member_array(member: ZipMember, header: NpyHeader, mmap: bool) -> Stored:
    def region(place: Region) -> Region:
        start = place.offset + header.length
        return Region(place.file, start, header.dtype, header.shape, header.column_major)

    def read() -> Array:
        if not prod(header.shape) * header.dtype.itemsize:
            return np.zeros(header.shape, header.dtype)
        if mmap and member.is_plain:
            return region(member.in_place()).mapped()
        elements = member.read()[header.length : header.end].view(header.dtype)
        return elements.reshape(header.shape, order="F" if header.column_major else "C")

    def rows(start: int, stop: int) -> Array:
        if stop - start == header.shape[0]:
            return read()
        if start == stop:
            return np.zeros((0, *header.shape[1:]), header.dtype)
        return region(member.checked()).rows(start, stop)

    return Stored(header.dtype, header.shape, read, rows)
