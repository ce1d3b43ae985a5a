"""Writes npy and npz files. bfloat16 and float8 go as float32, with metadata that restores them."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from tabular.column import Schema
from tabular.errors import SchemaError
from tabular.formats.protocol import WriteOptions, Writer
from tabular.jit import Array
from tabular.tensors.tensor import Tensor
from tabular.thresholds import thresholds
from tabular_io.numpy.header import TRAILER_MAGIC, header_bytes
from tabular_io.tensor_tables import metadata
from tabular_io.tensor_tables.outgoing import (
    Outgoing,
    SpoolingWriter,
    Target,
    as_bytes,
    outgoing_tensors,
)
from tabular_io.tensor_tables.small_floats import WIDENED, widen, widened_dtype


def save_npy(tensors: Mapping[str, Tensor], path: Path, options: WriteOptions) -> None:
    if len(tensors) != 1:
        raise SchemaError(f"an npy file holds one tensor, not {len(tensors)}; write npz instead")
    [array] = outgoing_tensors(tensors, options).values()
    with open(path, "wb") as stream:
        _write_array(stream, array, {})


def save_npz(tensors: Mapping[str, Tensor], path: Path, options: WriteOptions) -> None:
    _write_archive(path, outgoing_tensors(tensors, options), {})


def npy_writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    if "" in schema:
        raise SchemaError("npy cannot hold a column with the empty name ''; rename it")

    def finish(columns: dict[str, Outgoing], frame: dict[str, Any]) -> None:
        with open(path, "wb") as stream:
            _write_array(stream, _records(columns), {"frame": frame})

    target = Target("npy", finish, padded_text=True, datetimes=True)
    return SpoolingWriter(path, schema, options, target)


def npz_writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    def finish(columns: dict[str, Outgoing], frame: dict[str, Any]) -> None:
        _write_archive(path, columns, {"frame": frame})

    target = Target("npz", finish, padded_text=True, datetimes=True)
    return SpoolingWriter(path, schema, options, target)


def _write_archive(path: Path, arrays: dict[str, Outgoing], ours: dict[str, Any]) -> None:
    """`ours` goes with the first array."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            info = zipfile.ZipInfo(f"{name}.npy")
            if info.filename != f"{name}.npy" or len(info.filename.encode()) >= 1 << 16:
                raise SchemaError(f"a zip archive cannot hold the name {name!r:.80}; rename it")
            with archive.open(info, "w", force_zip64=True) as stream:
                _write_array(stream, array, ours)
            ours = {}


def _write_array(stream: IO[bytes], array: Outgoing, ours: dict[str, Any]) -> None:
    if array.dtype.name in WIDENED:
        ours = {**ours, "dtype": array.dtype.name}
    stream.write(header_bytes(widened_dtype(array.dtype), array.shape))
    for chunk in array.chunks():
        stream.write(as_bytes(widen(chunk)))
    if ours:
        stream.write(TRAILER_MAGIC + metadata.dump(ours).encode())


def _records(columns: dict[str, Outgoing]) -> Outgoing:
    """The columns as the fields of one structured array."""
    dtype = np.dtype([(name, widened_dtype(x.dtype), x.shape[1:]) for name, x in columns.items()])
    length = next((column.shape[0] for column in columns.values()), 0)
    step = max(thresholds.tensor_write_bytes // max(dtype.itemsize, 1), 1)

    def chunks() -> Iterator[Array]:
        sources = {name: _in_steps(x.chunks(), step) for name, x in columns.items() if x.nbytes}
        for start in range(0, length if sources else 0, step):
            records = np.zeros(min(step, length - start), dtype)
            for name, source in sources.items():
                records[name] = widen(next(source))
            yield records

    return Outgoing(dtype, (length,), chunks)


def _in_steps(chunks: Iterable[Array], step: int) -> Iterator[Array]:
    """The same rows, `step` at a time but for the last."""
    held: list[Array] = []
    room = step
    for chunk in chunks:
        while len(chunk) >= room:
            yield np.concatenate([*held, chunk[:room]])
            chunk, held, room = chunk[room:], [], step
        held.append(chunk)
        room -= len(chunk)
    if held:
        yield np.concatenate(held)
