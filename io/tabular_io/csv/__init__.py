"""Delimited text: CSV, TSV and their relatives.

A read goes through these modules in order:

    small_files runs of small files with one header, as one file
    sniffer     the dialect, header and footer that the ends of the file show: a `CsvSource`
    scanner     bytes cut into cells
    inference   what the cells of each column are, and so its type
    convert     cells converted into columns
    reader      the passes over one file
    table       the eager, streaming and preview reads made of these
"""

from __future__ import annotations

from tabular.formats.protocol import Format, deferred
from tabular_io.text_encoding import is_text

FORMATS = (
    Format(
        "csv",
        suffixes=(".csv", ".tsv", ".tab", ".psv", ".txt"),
        recognises=is_text,
        open=deferred(f"{__name__}.table", "open_tables"),
        of_records=True,
        join=deferred(f"{__name__}.small_files", "join_files"),
        writer=deferred(f"{__name__}.writer", "CsvWriter"),
        read_settings=(
            "sep",
            "header",
            "skip_rows",
            "skip_rows_after_header",
            "skip_footer",
            "comment",
            "names",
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
