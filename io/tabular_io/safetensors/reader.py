"""Reads a safetensors file, or the index of a checkpoint in shards."""

from __future__ import annotations

import re
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from tabular import dtypes
from tabular.column.attrs_merge import merge_attrs
from tabular.errors import FormatError
from tabular.formats.protocol import ReadOptions, Table
from tabular.formats.storage.file import File
from tabular.formats.storage.remote_file import RemoteFile
from tabular.jit import Array
from tabular_io.safetensors import MOST_HEADER_BYTES, is_index
from tabular_io.safetensors.header import TensorEntry, parse_object, read_header
from tabular_io.tensor_tables import metadata
from tabular_io.tensor_tables.side_files import side_file
from tabular_io.tensor_tables.stored import Region, Stored, StoredTensors
from tabular_io.tensor_tables.tables import choose_table

_FLOAT32 = np.dtype(np.float32)


def load_tensors(file: File, options: ReadOptions) -> StoredTensors:
    if is_index(file.read(0, 1 << 16)):
        return _load_shards(file, options)
    return _load_one(file, options)


def open_table(file: File, options: ReadOptions) -> Table:
    return choose_table(load_tensors(file, options), options, as_columns=False)


def keys(file: File, options: ReadOptions) -> list[str]:
    return [] if load_tensors(file, options).frame else ["tensors"]


def _load_one(file: File, options: ReadOptions) -> StoredTensors:
    entries, attrs = read_header(file)
    ours = metadata.parse(file, attrs.pop(metadata.KEY)) if metadata.KEY in attrs else {}
    paired = ours.get("complex128", [])
    if not isinstance(paired, list):
        raise metadata.damaged(file, "complex128 is not a list of names")
    for name, entry in entries.items():
        if name in paired and entry.dtype == "float64" and entry.shape[-1:] == (2,):
            entries[name] = entry._replace(dtype="complex128", shape=entry.shape[:-1])
    mmap = bool(options.settings.get("mmap"))
    arrays = {name: _stored(file, entry, mmap) for name, entry in entries.items()}
    return StoredTensors(file, arrays, attrs, ours.get("frame"))


def _stored(file: File, entry: TensorEntry, mmap: bool) -> Stored:
    if entry.dtype in dtypes.BY_NAME:
        dtype = dtypes.BY_NAME[entry.dtype].numpy
        return Region(file, entry.start, dtype, entry.shape).stored(mmap)
    # float32 holds every value of the small floats that a tensor lacks.
    dtype = np.dtype(getattr(ml_dtypes, entry.dtype))
    if entry.stop - entry.start == prod(entry.shape):
        stored = Region(file, entry.start, dtype, entry.shape).stored()
        return stored.converted(_FLOAT32, lambda array: array.astype(_FLOAT32))

    def unpacked() -> Array:
        pairs = Region(file, entry.start, np.dtype(np.uint8), (entry.stop - entry.start,)).read()
        nibbles = np.stack([pairs & 15, pairs >> 4], axis=1)
        return np.asarray(nibbles.view(dtype), _FLOAT32).reshape(entry.shape)

    return Stored(_FLOAT32, entry.shape, unpacked)


def _load_shards(file: File, options: ReadOptions) -> StoredTensors:
    index: dict[str, Any] = parse_object(file, 0, min(file.size, MOST_HEADER_BYTES))
    if not isinstance(index.get("weight_map"), dict):
        raise FormatError(file.name, "it is JSON, but has no weight_map of tensors to shards")
    shards: dict[str, StoredTensors] = {}
    arrays = {}
    for name, location in index["weight_map"].items():
        if not isinstance(location, str):
            raise FormatError(file.name, f"the shard of tensor {name!r} is not a file name")
        if location not in shards:
            shard = _shard_file(file, location, f"tensor {name!r} is in the shard", options)
            shards[location] = _load_one(shard, options)
        if name not in shards[location]:
            raise FormatError(file.name, f"tensor {name!r} is not in its shard {location!r}")
        arrays[name] = shards[location].arrays[name]
    attrs = merge_attrs([shard.attrs for shard in shards.values()], "these shards")
    return StoredTensors(file, arrays, attrs)


def _shard_file(index: File, location: str, what: str, options: ReadOptions) -> File:
    """The `context` of an index that was found in a folder has the shards found with it."""
    if listed := (index.context or {}).get(location):
        assert isinstance(listed, File)
        return listed
    if not isinstance(index, RemoteFile):
        return side_file(index, location, what, bool(options.settings.get("allow_external")))
    if {"", ".."} & {*re.split(r"[/\\]", location)}:
        raise FormatError(index.name, f"{what} {location!r}, which lies outside the file's folder")
    if (found := index.beside(location)) is None:
        raise FormatError(index.name, f"{what} {location!r}, which is missing")
    return found
