"""Delimited text: CSV, TSV and their relatives.

A read goes through these modules in order:

    encoding, sniffing, header   what the start of the file shows: a `Source`
    chunks, walk                 bytes cut into cells, on all threads
    survey, plans                what the cells of each column are, and so its type
    assembly                     cells converted into columns
    table                        the eager, streaming and preview reads made of these
    spreading, cuts              the type pass and the reading, in other processes
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tabular.column import Schema
from tabular.formats.file import File
from tabular.formats.protocol import Format, ReadOptions, Spread, Table, WriteOptions, Writer
from tabular_io.csv.encoding import is_text

if TYPE_CHECKING:
    from tabular.formats.distant import DistantFile


def _open(files: Sequence[File], options: ReadOptions) -> Sequence[Table]:
    from tabular_io.csv.table import open_tables

    return open_tables(files, options)


def _open_elsewhere(
    files: Sequence[DistantFile], options: ReadOptions, spread: Spread
) -> Sequence[Table]:
    from tabular_io.csv.spreading import open_elsewhere

    return open_elsewhere(files, options, spread)


def _writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    from tabular_io.csv.writer import CsvWriter

    return CsvWriter(path, schema, options)


FORMATS = (
    Format(
        "csv",
        suffixes=(".csv", ".tsv", ".tab", ".psv", ".txt"),
        recognises=is_text,
        open=_open,
        open_elsewhere=_open_elsewhere,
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
