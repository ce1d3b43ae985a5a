"""Writing Arrow IPC, with the 32-bit offsets that every reader knows."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tabular.column import Batch, Column, DictionaryColumn, Schema
from tabular.column.arrow import export_batch, schema_to_arrow
from tabular.errors import LimitError, SchemaError, suggestion
from tabular.formats.protocol import WriteOptions, Writer
from tabular.thresholds import thresholds


class IpcWriter(Writer):
    def __init__(self, path: Path, schema: Schema, options: WriteOptions, is_stream: bool) -> None:
        self._stored = checked_nesting(schema_to_arrow(schema, "ipc", as_lists=as_lists(options)))
        codec = checked_codec(options.settings.get("compression", "none"), ("none", "lz4", "zstd"))
        settings = pa.ipc.IpcWriteOptions(compression=None if codec == "none" else codec)
        self._sink = pa.OSFile(str(path), "wb")
        try:
            opener = pa.ipc.new_stream if is_stream else pa.ipc.new_file
            self._writer = opener(self._sink, self._stored, options=settings)
        except BaseException:
            self._sink.close()
            raise

    def encode(self, batch: Batch) -> list[pa.RecordBatch]:
        return exported_in_parts(batch, self._stored)

    def write(self, encoded: list[pa.RecordBatch]) -> None:
        for batch in encoded:
            try:
                self._writer.write_batch(batch)
            except pa.ArrowInvalid as error:
                raise SchemaError(f"Arrow cannot hold this table: {error}") from error

    def close(self) -> None:
        with self._sink:
            self._writer.close()


def as_lists(options: WriteOptions) -> bool:
    if not isinstance(wish := options.settings.get("tensors_as_lists", False), bool):
        raise SchemaError(f"tensors_as_lists is True or False, not {wish!r}")
    return wish


def checked_nesting(stored: pa.Schema) -> pa.Schema:
    """pyarrow writes schemas that are deeper than it reads. Parquet's footer holds one too."""
    for field in stored:
        try:
            if pa.types.is_nested(field.type):
                pa.ipc.read_schema(pa.schema([field]).serialize())
        except (OSError, pa.ArrowException):
            raise LimitError(
                f"column {field.name!r} is nested too deeply for Arrow and Parquet, whose limit is "
                "about 124 levels; write HDF5 or JSON instead"
            ) from None
    return stored


def checked_codec(name: Any, known: Sequence[str]) -> str:
    if name not in known:
        raise SchemaError(f"no compression {name!r} here{suggestion(str(name), known)}")
    return str(name)


def exported_in_parts(batch: Batch, stored: pa.Schema) -> list[pa.RecordBatch]:
    """The batch as record batches that are small enough to read back, and for their offsets."""
    if (
        len(batch) < 2
        or sum(map(_decoded_bytes, batch.columns.values())) <= thresholds.arrow_write_batch_bytes
    ):
        try:
            return [export_batch(batch, stored)]
        except LimitError:
            if len(batch) < 2:
                raise
    halves = batch.slice(0, len(batch) // 2), batch.slice(len(batch) // 2, len(batch))
    return [part for half in halves for part in exported_in_parts(half, stored)]


def _decoded_bytes(column: Column) -> int:
    if isinstance(column, DictionaryColumn):
        return len(column) * column.dictionary.nbytes // max(len(column.dictionary), 1)
    return column.nbytes
