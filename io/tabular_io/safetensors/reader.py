"""Reads a safetensors file, or the index of a checkpoint in shards."""

from __future__ import annotations

from math import prod

import ml_dtypes
import numpy as np

from tabular import dtypes
from tabular.formats.protocol import ReadOptions, Table
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular_io.safetensors.header import TensorEntry, read_header
from tabular_io.shard_index import load_shards
from tabular_io.tensor_tables import metadata
from tabular_io.tensor_tables.stored import Region, Stored, StoredTensors
from tabular_io.tensor_tables.tables import choose_table

_FLOAT32 = np.dtype(np.float32)


def load_tensors(file: File, options: ReadOptions) -> StoredTensors:
    return load_shards(file, options, _load_one)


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
