"""JSON and JSON Lines. One reader serves both, and takes a file's shape from its content.

`scanner` checks a block's syntax and notes its values by path; `inference` finds types from them;
`convert` builds the arrays. `reader` runs those over a file, and `table` over all the shards.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tabular.column import Schema
from tabular.formats.protocol import Format, ReadOptions, Table, WriteOptions, Writer
from tabular.formats.storage.file import File
from tabular_io.json.sniffer.recognition import recognises


def _open(files: Sequence[File], options: ReadOptions, lines: bool) -> Sequence[Table]:
    from tabular_io.json.table import open_tables

    return open_tables(files, options, lines)


def _writer(path: Path, schema: Schema, options: WriteOptions, lines: bool) -> Writer:
    from tabular_io.json.writer import JsonWriter

    return JsonWriter(path, schema, options, lines)


def _format(name: str, suffixes: Sequence[str], lines: bool) -> Format:
    opener, writer = partial(_open, lines=lines), partial(_writer, lines=lines)
    return Format(
        name,
        suffixes,
        recognises,
        open=opener,
        writer=writer,
        of_records=True,
        read_settings=("encoding",),
    )


FORMATS = (
    _format("json", (".json", ".geojson"), lines=False),
    _format("jsonl", (".jsonl", ".ndjson"), lines=True),
)
