"""Writes a safetensors file."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tabular.column import Schema
from tabular.errors import LimitError, SchemaError
from tabular.formats.protocol import WriteOptions, Writer
from tabular.formats.tensor_files import text_attrs
from tabular.tensors.tensor import Tensor
from tabular_io.safetensors import MOST_HEADER_BYTES
from tabular_io.safetensors.header import DTYPES, METADATA
from tabular_io.tensor_tables import metadata
from tabular_io.tensor_tables.outgoing import (
    Outgoing,
    SpoolingWriter,
    Target,
    as_bytes,
    outgoing_tensors,
)

_CODES = {name: code for code, (name, _) in DTYPES.items()}


def save_safetensors(tensors: Mapping[str, Tensor], path: Path, options: WriteOptions) -> None:
    _write(path, outgoing_tensors(tensors, options), text_attrs(tensors), {})


def safetensors_writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    def finish(columns: dict[str, Outgoing], frame: dict[str, Any]) -> None:
        _write(path, columns, {}, {"frame": frame})

    return SpoolingWriter(path, schema, options, Target("safetensors", finish))


def _write(
    path: Path, arrays: dict[str, Outgoing], notes: dict[str, str], ours: dict[str, Any]
) -> None:
    if METADATA in arrays:
        raise SchemaError(f"safetensors keeps the name {METADATA!r} for itself; rename it")
    if paired := [name for name, array in arrays.items() if array.dtype.name == "complex128"]:
        ours = {**ours, "complex128": paired}
    if ours:
        notes = {**notes, metadata.KEY: metadata.dump(ours)}
    # With the widest elements first, every tensor is aligned although there is no padding.
    layout = sorted(arrays, key=lambda name: -arrays[name].dtype.itemsize)
    header = _header(arrays, layout, notes)
    with open(path, "wb") as stream:
        stream.write(len(header).to_bytes(8, "little") + header)
        for name in layout:
            stream.writelines(map(as_bytes, arrays[name].chunks()))


def _header(arrays: dict[str, Outgoing], layout: list[str], notes: dict[str, str]) -> bytes:
    described: dict[str, Any] = {METADATA: notes} if notes else {}
    described.update(dict.fromkeys(arrays))
    position = 0
    for name in layout:
        array = arrays[name]
        is_paired = array.dtype.name == "complex128"
        described[name] = {
            "dtype": "F64" if is_paired else _CODES[array.dtype.name],
            "shape": (*array.shape, 2) if is_paired else array.shape,
            "data_offsets": [position, position := position + array.nbytes],
        }
    header = json.dumps(described, separators=(",", ":")).encode()
    if len(header) + 8 > MOST_HEADER_BYTES:
        raise LimitError(
            f"the names and attrs take {len(header):,} bytes, too many for safetensors"
        )
    return header + b" " * (-len(header) % 8)
