"""Writes rows as JSON objects: in one array, or one to a line."""

from __future__ import annotations

from pathlib import Path

from tabular.column import Batch, Schema
from tabular.formats.protocol import WriteOptions
from tabular.jit import Array
from tabular.text.formatting.column_text import json_values, object_fields
from tabular_io.names import check_names
from tabular_io.text_writer import TextWriter, refusing_binary

_BETWEEN = b",\n"


class JsonWriter(TextWriter):
    """A null is `null`. NaN and the infinities are as Python writes them, since null is not NaN."""

    def __init__(self, path: Path, schema: Schema, options: WriteOptions, lines: bool) -> None:
        check_names(schema)
        self._lossy, self._lines = options.lossy, lines
        self._has_rows = False
        super().__init__(path, b"" if lines else b"[")

    def encode_rows(self, batch: Batch) -> Array:
        values = {}
        for name, column in batch.columns.items():
            with refusing_binary(name, "JSON"):
                values[name] = json_values(column, self._lossy)
        opening, fields = object_fields(values, b"\n" if self._lines else b"")
        before = opening if self._lines else _BETWEEN + opening
        return self.joined(fields, len(batch), before, json=True)

    def placed(self, rows: Array) -> Array:
        is_first, self._has_rows = not self._has_rows, True
        return rows[1:] if is_first and not self._lines else rows  # without its comma

    def ending(self) -> bytes:
        return b"" if self._lines else b"\n]\n" if self._has_rows else b"]\n"
