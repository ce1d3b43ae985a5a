"""Opening a Parquet file: its footer, its schema, and pyarrow's reader for the rare columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabular.caching import cached_property
from tabular.column import Batch, Schema
from tabular.errors import SchemaError
from tabular.formats.protocol import Morsel, ReadOptions, Request, Split, Table, runs_of
from tabular.formats.storage.file import File
from tabular_io.arrow.arrow_table import ArrowTable, arrow_source
from tabular_io.parquet.footer import Description, Footer
from tabular_io.parquet.layout import Layout
from tabular_io.parquet.pyarrow_reader import open_reader
from tabular_io.parquet.shards import ParquetShards

_READ_BUFFER_BYTES = 1 << 18
_REQUEST_BYTES = 1 << 21
_NANOSECOND_REACH_MS = (2**63 - 1) // 10**6 - 1


def open_tables(files: Sequence[File], options: ReadOptions) -> list[ParquetTable]:
    layouts: dict[Description, Layout] = {}
    return [ParquetTable(file, options, layouts=layouts) for file in files]


class ParquetTable(ArrowTable):
    """`only` has the numbers of the row groups that make up the table, if not all do.

    The shards of a dataset share `layouts`, so that a schema is decoded once for them all.
    """

    label = "Parquet"
    #: These are set once the schema has been read.
    footer: Footer
    layout: Layout
    group_rows: list[int]

    def __init__(
        self,
        file: File,
        options: ReadOptions,
        only: Sequence[int] | None = None,
        layouts: dict[Description, Layout] | None = None,
    ) -> None:
        super().__init__(file, options)
        self.only = only
        self._layouts = {} if layouts is None else layouts

    def _read_schema(self) -> Schema:
        with self.decoding("footer"):
            self.footer = Footer(self.file)
            layout = self._layouts.get(self.footer.description)
            leaves = layout.leaf_count if layout else self._outline[0].num_columns
            self.group_rows = self.footer.count_rows(leaves)
        if layout is None:
            schema, description = super()._read_schema(), self.footer.description
            layout = Layout(description, self._outline[0], self.stored, schema, self._refused)
            if not self._has_int96:
                self._layouts[description] = layout
        self.layout, self._refused = layout, layout.refused
        return layout.schema

    @cached_property
    def _outline(self) -> tuple[pq.FileMetaData, pa.Schema]:
        """pyarrow's account of the columns. It would take far longer over the row groups too."""
        source = pa.BufferReader(self.footer.description.empty_file())
        with closing(open_reader(source, self.name, self.options.limits.nesting)) as reader:
            return reader.metadata, reader.schema_arrow

    @cached_property
    def _has_int96(self) -> bool:
        """Then the types depend on the values."""
        return bool(_int96_leaves(self._outline[0]))

    def _read_stored_schema(self) -> pa.Schema:
        if not self._has_int96:
            return self._outline[1]
        with self.reader() as reader:
            return reader.schema_arrow

    @cached_property
    def _metadata(self) -> pq.FileMetaData:
        with self.decoding("footer"), closing(self._open(metadata=None)) as reader:
            return reader.metadata

    def _open(self, file: File | None = None, **settings: Any) -> pq.ParquetReader:
        return open_reader(
            arrow_source(file or self.file),
            self.file.name,
            self.options.limits.nesting,
            buffer_size=_REQUEST_BYTES if self.file.url else _READ_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            **settings,
        )

    def reader(
        self, dictionaries: Sequence[int] = (), file: File | None = None
    ) -> closing[pq.ParquetReader]:
        """A reader for one thread, which keeps these leaves as dictionaries."""
        reader = self._open(
            file,
            metadata=self._metadata,
            coerce_int96_timestamp_unit=self._int96_unit,
            read_dictionary=dictionaries,
        )
        return closing(reader)

    @cached_property
    def _int96_unit(self) -> str:
        """INT96 timestamps reach further than 64-bit nanoseconds, and pyarrow lets those wrap."""
        leaves = self._metadata.schema
        old = _int96_leaves(self._metadata)
        far = (abs(ms) > _NANOSECOND_REACH_MS for k in old for ms in self._int96_ticks(k, "ms"))
        if not any(beyond.any() for beyond in far):
            return "ns"
        for k in old:
            for us, ns in zip(self._int96_ticks(k, "us"), self._int96_ticks(k, "ns"), strict=True):
                if (us * 1000 != ns).any():  # both sides wrap alike
                    raise SchemaError(
                        f"{leaves.column(k).path!r} has nanoseconds, and the file has timestamps "
                        "outside the years 1678 to 2261; no one unit holds both"
                    )
        return "us"

    def _int96_ticks(self, leaf: int, unit: str) -> Iterator[Any]:
        opened = self._open(metadata=self._metadata, coerce_int96_timestamp_unit=unit)
        with closing(opened) as reader:
            groups = range(reader.num_row_groups)
            for batch in reader.iter_batches(1 << 18, groups, [leaf], use_threads=False):
                array = batch.column(0)
                while pa.types.is_nested(array.type):
                    array = array.field(0) if isinstance(array, pa.StructArray) else array.values
                if len(array := array.drop_null() if array.null_count else array):
                    yield np.frombuffer(array.buffers()[1], np.int64, len(array), 8 * array.offset)

    @property
    def row_count(self) -> int:
        _ = self.schema
        rows = self.group_rows
        return sum(rows if self.only is None else map(rows.__getitem__, self.only))

    @property
    def notes(self) -> Mapping[str, str]:
        refused = super().notes
        writer = self.footer.description.writer.decode(errors="replace")
        return {"row groups": f"{len(self.group_rows):,}", "written by": writer, **refused}

    def unite(self, tables: Sequence[Table]) -> ParquetShards | None:
        own = [table for table in tables if isinstance(table, ParquetTable)]
        if len(own) < len(tables):
            return None
        layouts = {id(table.schema): table.layout for table in own}
        is_alike = all(x is self.layout or x.is_like(self.layout) for x in layouts.values())
        return ParquetShards(own) if is_alike else None

    def morsels(self, request: Request) -> Iterator[Morsel]:
        return ParquetShards([self]).morsels(request)

    def read(self, request: Request) -> tuple[Schema, Batch]:
        return ParquetShards([self]).read(request)

    def splits(self, request: Request, about_bytes: int | None) -> list[Split]:
        self.select(request)
        sizes = ParquetShards([self]).stored_sizes(request.conditions)
        return [
            Split(
                partial(ParquetTable, only=run),
                sum(sizes[number] for number in run),
                sum(self.group_rows[number] for number in run),
            )
            for run in runs_of(sizes, sizes.__getitem__, about_bytes)
        ]


def _int96_leaves(metadata: pq.FileMetaData) -> list[int]:
    leaves = metadata.schema
    return [k for k in range(len(leaves)) if leaves.column(k).physical_type == "INT96"]
