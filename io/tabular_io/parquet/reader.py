"""Opening a Parquet file: its footer, its schema, and pyarrow's reader for the rare columns."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabular.caching import cached_property
from tabular.column import Batch, Schema
from tabular.column.arrow_extensions import METADATA, NAME
from tabular.column.arrow_pandas import Decoder, find_decoder
from tabular.errors import SchemaError
from tabular.formats.protocol import Morsel, ReadOptions, Request, Split, runs_of
from tabular.formats.storage.file import File
from tabular_io.arrow.arrow_table import ArrowTable, arrow_source
from tabular_io.arrow.derived_table import DerivedTable
from tabular_io.parquet.footer import Description, Footer
from tabular_io.parquet.layout import Layout
from tabular_io.parquet.pyarrow_reader import open_reader
from tabular_io.parquet.shards import ParquetShards
from tabular_io.parquet.statistics import chunk_zones

_READ_BUFFER_BYTES = 1 << 18
_REQUEST_BYTES = 1 << 21
# Parquet's UUID and JSON are then Arrow's extension types.
_EXTENSIONS = {"arrow_extensions_enabled": True}
_NANOSECOND_REACH_MS = (2**63 - 1) // 10**6 - 1


class _Columns(NamedTuple):
    """What is worked out once for all the files that have one `Description`."""

    layout: Layout
    metadata: Mapping[bytes, bytes] | None
    decoders: dict[str, Decoder]
    #: Those for Spark's calendar, which only a file with early dates needs.
    rebasers: dict[str, Decoder]


def open_tables(files: Sequence[File], options: ReadOptions) -> list[DerivedTable]:
    layouts: dict[Description, _Columns] = {}
    return [DerivedTable(ParquetTable(file, options, layouts=layouts)) for file in files]


class ParquetTable(ArrowTable):
    """`only` has the numbers of the row groups that make up the table, if not all do.

    The shards of a dataset share `layouts`, so that a schema is decoded once for them all.
    """

    label = "Parquet"
    #: These are set once the schema has been read.
    footer: Footer
    layout: Layout
    group_rows: list[int]
    _columns: _Columns

    def __init__(
        self,
        file: File,
        options: ReadOptions,
        only: Sequence[int] | None = None,
        layouts: dict[Description, _Columns] | None = None,
    ) -> None:
        super().__init__(file, options)
        self.only = only
        self._layouts = {} if layouts is None else layouts

    def _read_schema(self) -> Schema:
        with self.decoding("footer"):
            self.footer = Footer(self.file)
            known = self._layouts.get(self.footer.description)
            leaves = known.layout.leaf_count if known else self._outline[0].num_columns
            self.group_rows = self.footer.count_rows(leaves)
        if known is None:
            schema, description = super()._read_schema(), self.footer.description
            layout = Layout(description, self._outline[0], self.stored, schema, self._refused)
            with self.decoding("footer"):
                known = _Columns(layout, self.stored.metadata, *self._find_decoders(schema))
            if not self._has_int96:
                self._layouts[description] = known
        self._columns, self.layout, self._refused = known, known.layout, known.layout.refused
        early = {name: x for name, x in known.rebasers.items() if self._may_be_early(name)}
        self.decoders = known.decoders | early
        return self.layout.schema

    def _find_decoders(self, schema: Schema) -> tuple[dict[str, Decoder], dict[str, Decoder]]:
        """The decoders of periods and intervals, and those of Spark's calendar."""
        outline, decoders, rebasers = self._outline[0], dict(self.decoders), dict[str, Decoder]()
        is_spark = b"org.apache.spark." in self.footer.description.metadata
        if not is_spark and all(x.converted_type != "INTERVAL" for x in self._leaves):
            return decoders, {}
        from tabular_io.parquet.decoders import INTERVAL_PARTS, HybridCalendar, interval_decoder

        calendar = HybridCalendar.of(outline.metadata or {}, self.footer.description.writer)
        leaves, intervals = iter(self._leaves), set()

        def of_leaf(name: str, _: pa.Field) -> Decoder | None:
            if (leaf := next(leaves)).converted_type != "INTERVAL":
                return calendar.decoder(leaf, f"{self.name}: column {name!r}") if calendar else None
            intervals.add(name)
            if (asked := self.options.schema.get(name)) == schema[name]:
                return None
            return interval_decoder(as_parts=INTERVAL_PARTS.name in getattr(asked, "name", ""))

        for name, field in zip(schema, self.stored, strict=True):
            if decode := find_decoder(field, partial(of_leaf, name)):
                (decoders if name in intervals else rebasers)[name] = decode
        return decoders, rebasers

    def _may_be_early(self, name: str) -> bool:
        """False if the statistics show that a column's times are the same in Spark's calendar."""
        from tabular_io.parquet.decoders import least_unchanged

        with self.decoding("footer"):
            if not (column := self.layout.column(name)).has_statistics:
                return True
        chunks = self.footer.table[1 + column.leaves[0].number :: self.layout.leaf_count + 1]
        rows = np.array(self.group_rows, np.int64)
        known = chunk_zones(column, chunks, rows, self.footer.data, 0 * rows).summary()
        if known.lowest is None:
            return known.null_count != known.rows
        return bool(known.lowest < least_unchanged(column.type))

    @property
    def metadata(self) -> Mapping[bytes, bytes] | None:
        return self._columns.metadata

    @cached_property
    def _outline(self) -> tuple[pq.FileMetaData, pa.Schema]:
        """pyarrow's account of the columns. It would take far longer over the row groups too."""
        source = pa.BufferReader(self.footer.description.empty_file())
        nesting = self.options.limits.nesting
        with closing(open_reader(source, self.name, nesting, **_EXTENSIONS)) as reader:
            return reader.metadata, reader.schema_arrow

    @cached_property
    def _leaves(self) -> list[pq.ColumnSchema]:
        return list(self._outline[0].schema)

    @cached_property
    def _has_int96(self) -> bool:
        """Then the types depend on the values."""
        return any(leaf.physical_type == "INT96" for leaf in self._leaves)

    def _read_stored_schema(self) -> pa.Schema:
        stored = self._outline[1]
        if self._has_int96:
            settings: Any = {"coerce_int96_timestamp_unit": self._int96_unit, **_EXTENSIONS}
            with closing(self._open(metadata=self._metadata, **settings)) as reader:
                stored = reader.schema_arrow
        return _with_geometries(stored, self._leaves)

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
    def file_rows(self) -> int:
        return sum(self.group_rows)

    @property
    def first_row(self) -> int:
        return sum(self.group_rows[: self.only[0]]) if self.only else 0

    @property
    def notes(self) -> Mapping[str, str]:
        refused = super().notes
        writer = self.footer.description.writer.decode(errors="replace")
        return {"row groups": f"{len(self.group_rows):,}", "written by": writer, **refused}

    def unite_without(
        self, tables: Sequence[ArrowTable], hidden: Collection[str]
    ) -> ParquetShards | None:
        own = [table for table in tables if isinstance(table, ParquetTable)]
        if len(own) < len(tables):
            return None
        layouts = {id(table.schema): table.layout for table in own}
        is_alike = all(x is self.layout or x.is_like(self.layout) for x in layouts.values())
        return _SomeColumns(own, hidden) if is_alike else None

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


class _SomeColumns(ParquetShards):
    def __init__(self, tables: Sequence[ParquetTable], hidden: Collection[str]) -> None:
        super().__init__(tables)
        if hidden:
            self._schema = self._schema.select(x for x in self._schema if x not in hidden)


def _with_geometries(stored: pa.Schema, leaves: Sequence[pq.ColumnSchema]) -> pa.Schema:
    """The schema with Parquet's GEOMETRY and GEOGRAPHY as GeoArrow, which keeps their CRS."""
    for leaf in leaves:
        if leaf.physical_type == "BYTE_ARRAY" and str(leaf.logical_type).startswith("Geo"):
            position = stored.get_field_index(leaf.path)
            field = stored.field(position) if position >= 0 else None
            if field is None or field.type != pa.binary() or NAME in (field.metadata or ()):
                continue
            stated = json.loads(leaf.logical_type.to_json())
            about = {"crs": stated.get("crs") or "OGC:CRS84"}
            if stated["Type"] == "Geography":
                about["edges"] = stated.get("algorithm", "spherical")
            marks = {**(field.metadata or {}), NAME: "geoarrow.wkb", METADATA: json.dumps(about)}
            stored = stored.set(position, field.with_metadata(marks))
    return stored


def _int96_leaves(metadata: pq.FileMetaData) -> list[int]:
    leaves = metadata.schema
    return [k for k in range(len(leaves)) if leaves.column(k).physical_type == "INT96"]
