"""Writing Parquet, with a checksum on every page."""

from __future__ import annotations

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tabular.column import Batch, Schema
from tabular.column.arrow import schema_to_arrow
from tabular.errors import LimitError, SchemaError
from tabular.formats.protocol import WriteOptions, Writer
from tabular.thresholds import thresholds
from tabular_io.arrow.writer import checked_codec, checked_nesting, exported_in_parts
from tabular_io.parquet.pyarrow_reader import open_reader

_CODECS = ("zstd", "snappy", "gzip", "lz4", "brotli", "none")
_MOST_NESTING = 1 << 11
# pyarrow reads no longer list from a footer.
_MOST_GROUPS = 1_000_000


class ParquetWriter(Writer):
    """Gathers batches into row groups."""

    def __init__(self, path: Path, schema: Schema, options: WriteOptions) -> None:
        settings = options.settings
        if not schema:
            raise SchemaError("Parquet cannot hold a table with no columns")
        self._group_rows = settings.get("row_group_size", thresholds.parquet_write_group_rows)
        if not isinstance(self._group_rows, int) or self._group_rows < 1:
            raise SchemaError(f"row_group_size must be a count of rows, not {self._group_rows!r}")
        if not isinstance(level := settings.get("compression_level"), int | None):
            raise SchemaError(f"compression_level must be a whole number, not {level!r}")
        self._is_size_chosen = "row_group_size" in settings
        self._stored = checked_nesting(schema_to_arrow(schema, "parquet"))
        self._held: list[pa.RecordBatch] = []
        self._rows = self._bytes = self._groups = 0
        try:
            self._writer = pq.ParquetWriter(
                pa.OSFile(str(path), "wb"),
                self._stored,
                compression=checked_codec(settings.get("compression", "zstd"), _CODECS),
                compression_level=level,
                use_dictionary=_dictionary_leaves(self._stored),
                # Older readers crash on the run-length booleans of version 2 pages.
                data_page_version="1.0",
                write_page_checksum=True,
            )
        except (pa.ArrowException, TypeError) as error:
            raise SchemaError(f"cannot write this table as Parquet: {error}") from error

    def encode(self, batch: Batch) -> list[pa.RecordBatch]:
        return exported_in_parts(batch, self._stored)

    def write(self, encoded: list[pa.RecordBatch]) -> None:
        for batch in encoded:
            self._held.append(batch)
            self._rows += len(batch)
            self._bytes += batch.nbytes
            if self._rows >= self._group_rows:
                self._write_rows(self._rows - self._rows % self._group_rows)
            elif self._bytes >= thresholds.parquet_write_group_bytes and not self._is_size_chosen:
                self._write_rows(self._rows)

    def _write_rows(self, count: int) -> None:
        table, self._held = pa.Table.from_batches(self._held, self._stored), []
        self._rows = self._bytes = 0
        self._groups += -(-count // self._group_rows)
        if self._groups > _MOST_GROUPS:
            raise LimitError(
                f"a Parquet file holds at most {_MOST_GROUPS:,} row groups; raise row_group_size"
            )
        try:
            self._writer.write_table(table.slice(0, count), row_group_size=self._group_rows)
        except pa.ArrowException as error:
            raise SchemaError(f"cannot write this table as Parquet: {error}") from error
        if count < len(table):
            self.write(table.slice(count).to_batches())

    def close(self) -> None:
        with self._writer.where, self._writer:
            if self._rows:
                self._write_rows(self._rows)


def _dictionary_leaves(stored: pa.Schema) -> list[str]:
    """The leaves worth a dictionary: all but floats, which seldom repeat and have two zeros."""
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, stored, store_schema=False).close()
    reader = open_reader(pa.BufferReader(sink.getvalue()), "the table", _MOST_NESTING)
    leaves = reader.metadata.schema
    return [
        leaf.path
        for leaf in map(leaves.column, range(len(leaves)))
        if leaf.physical_type not in ("FLOAT", "DOUBLE") and leaf.logical_type.type != "FLOAT16"
    ]
