"""TFRecord files of Example or SequenceExample records, without TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tabular.column import Schema
from tabular.formats.file import File
from tabular.formats.protocol import Format, ReadOptions, Spread, Table, WriteOptions, Writer
from tabular_io.tfrecord.checksums import is_header

if TYPE_CHECKING:
    from tabular.formats.distant import DistantFile


def _open(files: Sequence[File], options: ReadOptions) -> Sequence[Table]:
    from tabular_io.tfrecord.survey import Passes
    from tabular_io.tfrecord.table import open_tables

    return open_tables(files, Passes(files, options))


def _open_elsewhere(
    files: Sequence[DistantFile], options: ReadOptions, spread: Spread
) -> Sequence[Table]:
    from tabular_io.tfrecord.spreading import DistantPasses
    from tabular_io.tfrecord.table import open_tables

    return open_tables(files, DistantPasses(files, options, spread))


def _writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    from tabular_io.tfrecord.writer import ExampleWriter, RawWriter

    return (RawWriter if options.settings.get("raw") else ExampleWriter)(path, schema, options)


FORMATS = (
    Format(
        "tfrecord",
        suffixes=(".tfrecord", ".tfrecords", ".tfrec"),
        recognises=is_header,
        open=_open,
        open_elsewhere=_open_elsewhere,
        writer=_writer,
        read_settings=("raw",),
        write_settings=("raw",),
    ),
)
