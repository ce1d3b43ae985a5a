"""Parquet, through pyarrow, apart from the large flat columns that `chunks` decodes faster."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tabular.column import Schema
from tabular.formats.protocol import Format, ReadOptions, Table, WriteOptions, Writer
from tabular.formats.storage.file import File


def _recognises(head: bytes) -> bool:
    # A CSV can have a column named PAR1, but no control character follows it.
    return head.startswith((b"PAR1", b"PARE")) and any(
        byte < 32 and byte not in b"\t\n\r" for byte in head[4:32]
    )


def _open(files: Sequence[File], options: ReadOptions) -> Sequence[Table]:
    from tabular_io.parquet.reader import ParquetTable

    return [ParquetTable(file, options) for file in files]


def _writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    from tabular_io.parquet.writer import ParquetWriter

    return ParquetWriter(path, schema, options)


FORMATS = (
    Format(
        "parquet",
        suffixes=(".parquet", ".parq", ".pq"),
        recognises=_recognises,
        open=_open,
        writer=_writer,
        write_settings=("compression", "compression_level", "row_group_size"),
    ),
)
