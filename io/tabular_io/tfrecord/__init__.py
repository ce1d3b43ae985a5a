"""TFRecord files of Example or SequenceExample records, without TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tabular.column import Schema
from tabular.formats.protocol import Format, ReadOptions, Table, WriteOptions, Writer
from tabular.formats.storage.file import File
from tabular_io.tfrecord.scanner.checksums import is_header


def _open(files: Sequence[File], options: ReadOptions) -> Sequence[Table]:
    from tabular_io.tfrecord.table import open_tables

    return open_tables(files, options)


def _writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    from tabular_io.tfrecord.writer import ExampleWriter, RawWriter

    return (RawWriter if options.settings.get("raw") else ExampleWriter)(path, schema, options)


FORMATS = (
    Format(
        "tfrecord",
        suffixes=(".tfrecord", ".tfrecords", ".tfrec"),
        recognises=is_header,
        open=_open,
        of_records=True,
        writer=_writer,
        read_settings=("raw",),
        write_settings=("raw",),
    ),
)
