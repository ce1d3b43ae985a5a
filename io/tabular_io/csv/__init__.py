"""Delimited text: CSV, TSV and their relatives.

A read goes through these modules in order:

    sniffer     the dialect and header that the start of the file shows: a `CsvSource`
    scanner     bytes cut into cells
    inference   what the cells of each column are, and so its type
    convert     cells converted into columns
    table       the eager, streaming and preview reads made of these
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tabular.column import Schema
from tabular.formats.protocol import Format, ReadOptions, Table, WriteOptions, Writer
from tabular.formats.storage.file import File
from tabular_io.text_encoding import is_text


def _open(files: Sequence[File], options: ReadOptions) -> Sequence[Table]:
    from tabular_io.csv.table import open_tables

    return open_tables(files, options)


def _writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    from tabular_io.csv.writer import CsvWriter

    return CsvWriter(path, schema, options)


FORMATS = (
    Format(
        "csv",
        suffixes=(".csv", ".tsv", ".tab", ".psv", ".txt"),
        recognises=is_text,
        open=_open,
        of_records=True,
        writer=_writer,
        read_settings=(
            "sep",
            "header",
            "skip_rows",
            "encoding",
            "quote",
            "decimal",
            "thousands",
            "null_values",
            "dayfirst",
        ),
        write_settings=("sep", "header", "excel"),
    ),
)
