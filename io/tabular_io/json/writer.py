"""Writes rows as JSON objects: in one array, or one to a line."""

from __future__ import annotations

from pathlib import Path

from tabular.column import Batch, Schema
from tabular.formats.protocol import WriteOptions
from tabular.functions.formatting.columns import json_objects, json_values
from tabular.jit import Array
from tabular_io.text_writer import TextWriter, refusing_binary

_BETWEEN = b",\n"


class JsonWriter(TextWriter):
    """A null is `null`. NaN and the infinities are as Python writes them, since null is not NaN."""

    def __init__(self, path: Path, schema: Schema, options: WriteOptions, lines: bool) -> None:
        self._lossy, self._lines = options.lossy, lines
        self._has_rows = False
        super().__init__(path, b"" if lines else b"[")

    def encode_rows(self, batch: Batch) -> Array:
        values = {}
        for name, column in batch.columns.items():
            with refusing_binary(name, "JSON"):
                values[name] = json_values(column, self._lossy)
        before, after = (b"", b"\n") if self._lines else (_BETWEEN, b"")
        text = json_objects(values, len(batch), before, after)
        return text.data.numpy()[slice(*text.span)]

    def write(self, encoded: list[Array]) -> None:
        if encoded and not (self._lines or self._has_rows):
            encoded = [encoded[0][1:], *encoded[1:]]  # no comma comes before the first row
            self._has_rows = True
        super().write(encoded)

    def ending(self) -> bytes:
        return b"" if self._lines else b"\n]\n" if self._has_rows else b"]\n"
