"""Finds the pickle and the storages of a PyTorch checkpoint."""

from __future__ import annotations

import io
from collections.abc import Callable
from pathlib import PurePath
from typing import IO, Any

import numpy as np

from tabular.errors import FormatError
from tabular.formats.protocol import ReadOptions, Table
from tabular.formats.storage.compression import without_compression_suffix
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular_io.file_stream import FileStream
from tabular_io.pickles import Interpreter, as_text, text_atom
from tabular_io.pytorch import is_legacy
from tabular_io.pytorch.state_dict import Flattener, foreign_names
from tabular_io.pytorch.views import Storage, StorageId, storage_id
from tabular_io.shard_index import load_shards
from tabular_io.tensor_tables.stored import Region, StoredTensors, blaming
from tabular_io.tensor_tables.tables import choose_table
from tabular_io.zip_members import ZipMember, open_archive


def load_tensors(file: File, options: ReadOptions) -> StoredTensors:
    return load_shards(file, options, _load_one)


def open_table(file: File, options: ReadOptions) -> Table:
    return choose_table(load_tensors(file, options), options, as_columns=False)


def _load_one(file: File, options: ReadOptions) -> StoredTensors:
    with blaming(file, "this PyTorch checkpoint"):
        if is_legacy(head := file.read(0, 32)):
            return _load_legacy(file, options)
        if head.startswith(b"PK"):
            return _load_archive(file, options)
    raise FormatError(file.name, f"it is no PyTorch checkpoint: it starts {head[:12]!r}")


def _flatten(
    file: File,
    stream: IO[bytes],
    options: ReadOptions,
    find_storages: Callable[[Interpreter], Callable[[StorageId], Storage]],
) -> StoredTensors:
    saved = (pickle := Interpreter()).run(stream)
    if refusal := foreign_names(file, pickle.names):
        options.rejects.add(refusal)
    size = stream.tell()
    flat = Flattener(file, find_storages(pickle), options, pickle.steps, size)
    flat.add(saved, PurePath(without_compression_suffix(file.name)).stem)
    return StoredTensors(file, flat.arrays, flat.attrs)


def _load_archive(file: File, options: ReadOptions) -> StoredTensors:
    with open_archive(file, "a PyTorch checkpoint") as archive:
        infos = archive.infolist()
    folder = "".join(infos[0].filename.partition("/")[:2]) if infos else ""
    # torch can be told to compute no checksums, and then writes zeros.
    has_crc = any(info.CRC for info in infos)
    members = {x.filename.removeprefix(folder): ZipMember(file, x, has_crc) for x in infos}
    if "constants.pkl" in members:
        detail = "If you trust it, save torch.jit.load(path).state_dict() with torch.save."
        raise FormatError(file.name, "it is a TorchScript archive, which is code", detail=detail)
    if "data.pkl" not in members:
        raise FormatError(
            file.name, "it is a ZIP archive, but not torch.save's: it has no data.pkl"
        )

    def text_of(name: str) -> bytes:
        options.limits.check("record_bytes", members[name].size, f"{file.name}, {name}")
        return members[name].read().tobytes()

    order = text_of("byteorder") if "byteorder" in members else b"little"
    if order not in (b"little", b"big"):
        raise ValueError(f"its byte order is {order!r:.20}")

    def storage_of(stored: StorageId) -> Storage:
        if (member := members.get(f"data/{stored.key}")) is None:
            raise ValueError(f"its storage {stored.key!r:.40} is missing")
        if member.size != stored.nbytes:
            raise ValueError(f"its storage has {member.size:,} bytes, not {stored.nbytes:,}")

        def read(start: int, stop: int) -> Array:
            if options.settings.get("mmap") and member.is_plain:
                return member.in_place().mapped()[start:stop]
            is_whole = stop - start == member.size
            return member.read() if is_whole else member.checked().rows(start, stop)

        return Storage(read, is_big_endian=order == b"big")

    return _flatten(file, io.BytesIO(text_of("data.pkl")), options, lambda _: storage_of)


def _load_legacy(file: File, options: ReadOptions) -> StoredTensors:
    """Three small pickles, the saved one, a list of keys, and each storage after its length."""
    stream = io.BufferedReader(FileStream(file))
    _, version, _ = (Interpreter().run(stream) for _ in range(3))
    if version != 1001:
        raise ValueError("it is of an unknown version")

    def find_storages(pickle: Interpreter) -> Callable[[StorageId], Storage]:
        declared = {x.key: x for x in map(storage_id, pickle.persistent_ids) if x}
        keys: Any = Interpreter().run(stream)
        places, position = {}, stream.tell()
        for key in map(as_text, map(text_atom, keys)) if isinstance(keys, list) else ():
            if key not in declared:
                raise ValueError(f"no tensor says what its storage {key!r:.40} holds")
            places[key] = position
            position += 8 + declared[key].nbytes
        if position > file.size:
            raise ValueError(f"the file is cut short: its storages end at byte {position:,}")

        def storage_of(stored: StorageId) -> Storage:
            if stored.key not in places or stored.nbytes != declared[stored.key].nbytes:
                raise ValueError(f"its storage {stored.key!r:.40} is missing")
            whole = Region(file, places[stored.key] + 8, np.dtype(np.uint8), (stored.nbytes,))

            def read(start: int, stop: int) -> Array:
                if int.from_bytes(file.read(whole.offset - 8, 8), "little") != stored.count:
                    raise ValueError("its storage is not of the length that the pickle declares")
                is_mapped = options.settings.get("mmap")
                return whole.mapped()[start:stop] if is_mapped else whole.rows(start, stop)

            return Storage(read)

        return storage_of

    try:
        return _flatten(file, stream, options, find_storages)
    except TypeError as error:
        raise ValueError(f"its list of storages is damaged: {error}") from None
