"""TFRecord files of Example or SequenceExample records, without TensorFlow."""

from __future__ import annotations

from pathlib import Path

from tabular.column import Schema
from tabular.formats.protocol import Format, WriteOptions, Writer, deferred
from tabular_io.tfrecord.scanner.checksums import is_header


def _writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    from tabular_io.tfrecord.writer import ExampleWriter, RawWriter

    return (RawWriter if options.settings.get("raw") else ExampleWriter)(path, schema, options)


FORMATS = (
    Format(
        "tfrecord",
        suffixes=(".tfrecord", ".tfrecords", ".tfrec"),
        recognises=is_header,
        open=deferred(f"{__name__}.table", "open_tables"),
        of_records=True,
        writer=_writer,
        read_settings=("raw",),
        write_settings=("raw",),
    ),
)
