"""`ParquetWriter`: row groups whose column chunks are encoded on all threads, then the footer."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tabular import __version__
from tabular.column import Batch, Column, DictionaryColumn, Schema
from tabular.column.arrow import naming_column, schema_to_arrow
from tabular.devices.pool import parallel_map, parallel_stream, thread_count
from tabular.errors import LimitError, SchemaError
from tabular.formats.protocol import WriteOptions, Writer
from tabular.thresholds import thresholds
from tabular_io.arrow.writer import as_lists, checked_codec, checked_nesting
from tabular_io.parquet.writer.column_chunk import (
    CODECS,
    ChunkRecord,
    ColumnChunk,
    Compression,
    Page,
)
from tabular_io.parquet.writer.shredding import FileSchema, shred
from tabular_io.parquet.writer.thrift import Value, binary, int32, int64, listed, struct
from tabular_io.writeback import WritebackFile

_MAGIC = b"PAR1"
# pyarrow reads no longer list from a footer.
_MOST_GROUPS = 1_000_000


class _WrittenGroup(NamedTuple):
    rows: int
    start: int
    stop: int
    chunks: list[ChunkRecord]


class ParquetWriter(Writer):
    """Gathers batches into row groups."""

    def __init__(self, path: Path, schema: Schema, options: WriteOptions) -> None:
        settings = options.settings
        if not schema:
            raise SchemaError("Parquet cannot hold a table with no columns")
        self._group_rows = settings.get("row_group_size", thresholds.parquet_write_group_rows)
        if not isinstance(self._group_rows, int) or self._group_rows < 1:
            raise SchemaError(f"row_group_size must be a count of rows, not {self._group_rows!r}")
        self._is_size_chosen = "row_group_size" in settings
        self._compression = _checked_compression(options)
        self._to_arrow = partial(schema_to_arrow, schema, "parquet", as_lists=as_lists(options))
        self._stored = checked_nesting(self._to_arrow())
        self._schema = FileSchema(self._stored)
        self._held: list[Batch] = []
        self._rows = self._bytes = 0
        self._groups: list[_WrittenGroup] = []
        self._leaf_count = sum(map(len, self._schema.leaves.values()))
        self._file = WritebackFile(path)
        self._offset = self._file.write(_MAGIC)

    def write(self, batch: Batch) -> None:
        if len(self._groups) + -(-(self._rows + len(batch)) // self._group_rows) > _MOST_GROUPS:
            raise LimitError(
                f"a Parquet file holds at most {_MOST_GROUPS:,} row groups; raise row_group_size"
            )
        row_bytes = sum(map(_encoded_bytes, batch.columns.values())) // max(len(batch), 1) + 1
        full, start = [], 0
        while start < len(batch):
            room = self._group_rows - self._rows
            if not self._is_size_chosen:
                room = min(
                    room, -((self._bytes - thresholds.parquet_write_group_bytes) // row_bytes)
                )
            self._held.append(part := batch.slice(start, start := start + room))
            self._rows, self._bytes = self._rows + len(part), self._bytes + len(part) * row_bytes
            if len(part) == room:
                full.append(self._take_held())
        self._write_groups(full)

    def _take_held(self) -> list[Batch]:
        held, self._held, self._rows, self._bytes = self._held, [], 0, 0
        return held

    def _write_groups(self, groups: Sequence[Sequence[Batch]]) -> None:
        columns = ((name, batches) for batches in groups for name in self._schema.leaves)
        # Columns are prepared while the pages of those before them are compressed.
        with closing(parallel_stream(self._prepare, columns)) as prepared:
            runs = ((c, run) for chunks in prepared for c in chunks for run in c.page_runs())
            with closing(parallel_stream(_encode, runs, 4 * thread_count())) as encoded:
                records = self._append(encoded)
                for batches in groups:
                    start, chunks = self._offset, list(islice(records, self._leaf_count))
                    rows = sum(map(len, batches))
                    self._groups.append(_WrittenGroup(rows, start, self._offset, chunks))

    def _prepare(self, column: tuple[str, Sequence[Batch]]) -> list[ColumnChunk]:
        name, batches = column
        with naming_column(name):
            parts = zip(*(shred(batch[name]) for batch in batches), strict=True)
            leaves = zip(self._schema.leaves[name], parts, strict=True)
            return parallel_map(lambda leaf: ColumnChunk(*leaf, self._compression), leaves)

    def _append(self, encoded: Iterable[tuple[ColumnChunk, list[Page]]]) -> Iterator[ChunkRecord]:
        """Write pages as far as records are asked for."""
        for chunk, pages in encoded:
            for page in pages:
                record = chunk.note_written(self._offset, page)
                self._offset += self._file.write(page.header) + self._file.write(page.body)
                if record:
                    yield record

    def close(self) -> None:
        with self._file:
            if self._held:
                self._write_groups([self._take_held()])
            footer = self._footer()
            self._file.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)

    def _write_indexes(
        self, indexes: Iterable[bytes | None], field: int
    ) -> list[dict[int, Value | None]]:
        """The offset and the length of each, as the fields of its chunk from this one on."""
        places: list[dict[int, Value | None]] = []
        for index in indexes:
            places.append({})
            if index:
                places[-1] = {field: int64(self._offset), field + 1: int32(len(index))}
                self._offset += self._file.write(index)
        return places

    def _footer(self) -> bytes:
        chunks = [chunk for group in self._groups for chunk in group.chunks]
        # Some readers expect an offset index for every chunk or for none.
        is_paged = any(chunk.data_pages > 1 for chunk in chunks)
        bounds = self._write_indexes((c.column_index if is_paged else None for c in chunks), 6)
        pages = self._write_indexes((c.offset_index if is_paged else None for c in chunks), 4)
        columns = (
            struct({2: int64(0), 3: chunk.metadata, **offset_index, **column_index})
            for chunk, offset_index, column_index in zip(chunks, pages, bounds, strict=True)
        )
        groups = (
            {
                1: listed([next(columns) for _ in group.chunks]),
                2: int64(sum(chunk.plain_size for chunk in group.chunks)),
                3: int64(group.rows),
                5: int64(group.start),
                6: int64(group.stop - group.start),
            }
            for group in self._groups
        )
        stored, rows = self._stored, sum(group.rows for group in self._groups)
        if b"geo" in (stored.metadata or ()):  # its bounds hold if all the rows are still there
            stored = self._to_arrow(rows)
        notes = {**(stored.metadata or {}), b"ARROW:schema": b64encode(stored.serialize())}
        type_order = struct({1: struct({})})
        fields = {
            1: int32(2),
            2: listed(self._schema.elements),
            3: int64(rows),
            4: listed(map(struct, groups)),
            5: listed(struct({1: binary(key), 2: binary(note)}) for key, note in notes.items()),
            6: binary(f"tabular version {__version__}".encode()),
            7: listed([type_order] * self._leaf_count),
        }
        return struct(fields)[1]


def _encode(task: tuple[ColumnChunk, Any]) -> tuple[ColumnChunk, list[Page]]:
    chunk, run = task
    return chunk, chunk.encode(run)


def _checked_compression(options: WriteOptions) -> Compression:
    name = checked_codec(options.settings.get("compression", "zstd"), list(CODECS))
    if not isinstance(level := options.settings.get("compression_level"), int | None):
        raise SchemaError(f"compression_level must be a whole number, not {level!r}")
    try:
        if codec := (compression := Compression(name, level)).codec():
            codec.compress(b"")
    except (pa.ArrowException, OSError, OverflowError) as error:
        raise SchemaError(f"cannot compress with {name} at level {level}: {error}") from error
    return compression


def _encoded_bytes(column: Column) -> int:
    """The memory that holding these rows takes, where a dictionary may be shared with others."""
    if isinstance(column, DictionaryColumn):
        entries = column.dictionary
        used = entries.nbytes * min(len(column), len(entries)) // max(len(entries), 1)
        return column.codes.nbytes + used
    return column.nbytes
