"""Reading Parquet: only the wanted columns and row groups, with page checksums verified."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabular.caching import cached_property
from tabular.column import Batch, Schema, types
from tabular.errors import FormatError, SchemaError
from tabular.formats.protocol import (
    Condition,
    Morsel,
    ReadOptions,
    Request,
    Split,
    given_morsel,
    runs_of,
)
from tabular.formats.scan.pruning import rules_out
from tabular.formats.storage.file import File
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.arrow.arrow_table import ArrowTable, Converter, arrow_source, children_of
from tabular_io.parquet.column_chunks import is_simple
from tabular_io.parquet.footer import Footer, statistics_of
from tabular_io.parquet.pyarrow_reader import open_reader
from tabular_io.parquet.row_groups import RowGroup, StoredColumn, read_whole

_READ_BUFFER_BYTES = 1 << 18
_REQUEST_BYTES = 1 << 21
_NANOSECOND_REACH_MS = (2**63 - 1) // 10**6 - 1


class ParquetTable(ArrowTable):
    label = "Parquet"

    def __init__(self, file: File, options: ReadOptions, only: Sequence[int] | None = None) -> None:
        """`only` has the numbers of the row groups that make up the table, if not all do."""
        super().__init__(file, options)
        self._only = only

    @cached_property
    def _metadata(self) -> pq.FileMetaData:
        ending = self.file.read(max(self.file.size - 4, 0), 4)
        if ending != b"PAR1":
            cut = "the Parquet footer is missing; the file is cut short, or is not Parquet"
            raise FormatError(self.file.name, "it is encrypted" if ending == b"PARE" else cut)
        with self.decoding("footer"), closing(self._open(metadata=None)) as reader:
            return reader.metadata

    @cached_property
    def _group_rows(self) -> list[int]:
        metadata = self._metadata
        with self.decoding("footer"):
            groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
            counts = [group.num_rows for group in groups]
            # Some writers leave the total at zero.
            if min(counts, default=0) < 0 or metadata.num_rows not in (0, sum(counts)):
                raise ValueError("its row groups do not add up to its number of rows")
            if any(group.num_columns != metadata.num_columns for group in groups):
                raise ValueError("a row group does not have the columns of the file")
            return counts

    @cached_property
    def footer(self) -> Footer:
        return Footer(self.file, len(self._group_rows), self._metadata.num_columns)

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

    def _read_stored_schema(self) -> pa.Schema:
        _ = self._group_rows  # a shard whose counts are damaged is not opened
        with self.reader() as reader:
            return reader.schema_arrow

    @cached_property
    def _int96_unit(self) -> str:
        """INT96 timestamps reach further than 64-bit nanoseconds, and pyarrow lets those wrap."""
        leaves = self._metadata.schema
        old = [k for k in range(len(leaves)) if leaves.column(k).physical_type == "INT96"]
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

    @cached_property
    def _columns(self) -> dict[str, StoredColumn]:
        bounds = pairwise(accumulate(map(_leaf_count, self.stored.types), initial=0))
        columns = {}
        for (name, kind), (first, stop) in zip(self.schema.items(), bounds, strict=True):
            leaf, stored = self._metadata.schema.column(first), self._stored_type(name)
            simple = kind is not types.null and is_simple(leaf, stored, kind)
            columns[name] = StoredColumn(
                range(first, stop), leaf.physical_type, simple, leaf.max_definition_level > 0
            )
        return columns

    @property
    def row_count(self) -> int:
        return sum(self._group_rows[number] for number in self._groups(()))

    @property
    def notes(self) -> Mapping[str, str]:
        with self.decoding("footer"):
            groups, writer = self._metadata.num_row_groups, self._metadata.created_by
        return {"row groups": f"{groups:,}", "written by": writer, **super().notes}

    def morsels(self, request: Request) -> Iterator[Morsel]:
        converter, nbytes = Converter(self.select(request)), thresholds.arrow_morsel_bytes
        for number in self._groups(request.conditions):
            group = self._row_group(number, converter)
            is_cut_short = request.limit is not None and group.rows > request.limit
            most = nbytes // 8 if is_cut_short else thresholds.parquet_whole_group_bytes
            if group.nbytes <= most:
                yield partial(self._read_group, group)
                continue
            try:
                yield from map(given_morsel, group.parts(nbytes, request.limit))
            except FormatError as error:
                self.options.rejects.add(error)

    def read(self, request: Request) -> tuple[Schema, Batch]:
        wanted = self.select(request)
        if request.limit is not None or self.options.rejects.skipping:
            return super().read(request)
        self.check_fits(request)
        converter = Converter(wanted)
        groups = [self._row_group(k, converter) for k in self._groups(request.conditions)]
        with self.decoding():
            return wanted, read_whole(groups, wanted) if groups else Batch.empty(wanted)

    def splits(self, request: Request, about_bytes: int | None) -> list[Split]:
        self.select(request)
        with self.decoding("footer"):
            sizes = {
                number: self._stored_bytes(number) for number in self._groups(request.conditions)
            }
        return [
            Split(
                partial(ParquetTable, only=run),
                sum(sizes[number] for number in run),
                sum(self._group_rows[number] for number in run),
            )
            for run in runs_of(sizes, sizes.__getitem__, about_bytes)
        ]

    def _stored_bytes(self, group: int) -> int:
        chunks = (self.footer.chunk(group, leaf) for leaf in range(self._metadata.num_columns))
        return sum(max(chunk.stored_size, 0) for chunk in chunks)

    def _row_group(self, number: int, converter: Converter) -> RowGroup:
        with self.decoding("footer"):
            stored = {name: self._columns[name] for name in self.in_file_order(converter.wanted)}
            return RowGroup(self, number, self._group_rows[number], stored, converter)

    def _read_group(self, group: RowGroup, _: Workspace) -> Batch:
        try:
            return group.read()
        except FormatError as error:
            return self.rejected(error, group.wanted)

    def _groups(self, conditions: Sequence[Condition]) -> list[int]:
        """The row groups that may hold a row that passes."""

        def is_ruled_out(number: int, condition: Condition) -> bool:
            name, column = condition.column, self._columns[condition.column]
            chunk = self.footer.chunk(number, column.leaves[0])
            kinds = column.physical_type, self.schema[name], self._stored_type(name)
            return rules_out(condition, statistics_of(self.footer, chunk, *kinds))

        with self.decoding("footer"):
            usable = [c for c in conditions if self._has_usable_statistics(c.column)]
            return [
                number
                for number in (range(len(self._group_rows)) if self._only is None else self._only)
                if self._group_rows[number]
                and not any(is_ruled_out(number, condition) for condition in usable)
            ]

    def _has_usable_statistics(self, name: str) -> bool:
        # Until it joined Arrow, the C++ writer put some decimals in the wrong order.
        is_old = (self._metadata.created_by or "").startswith("parquet-cpp version")
        is_misordered = is_old and isinstance(self.schema[name], types.Decimal)
        return not (children_of(self._stored_type(name)) or is_misordered)

    def _stored_type(self, name: str) -> pa.DataType:
        return self.stored.field(self.positions[name]).type


def _leaf_count(stored: pa.DataType) -> int:
    return sum(map(_leaf_count, children_of(stored))) or 1
