"""TFRecord files of Example or SequenceExample records, without TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tabular.column import Schema
from tabular.formats.file import File
from tabular.formats.protocol import Format, ReadOptions, Table, WriteOptions, Writer
from tabular_io.tfrecord.checksums import is_header


def _open(files: Sequence[File], options: ReadOptions) -> Sequence[Table]:
    if options.settings.get("raw"):
        from tabular_io.tfrecord.raw import RawTable

        return [RawTable(file, options) for file in files]
    from tabular_io.tfrecord.table import open_examples

    return open_examples(files, options)


def _writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    from tabular_io.tfrecord.writer import ExampleWriter, RawWriter

    return (RawWriter if options.settings.get("raw") else ExampleWriter)(path, schema, options)


FORMATS = (
    Format(
        "tfrecord",
        suffixes=(".tfrecord", ".tfrecords", ".tfrec"),
        recognises=is_header,
        open=_open,
        writer=_writer,
        read_settings=("raw",),
        write_settings=("raw",),
    ),
)
