"""Reading Parquet: only the wanted columns and row groups, with page checksums verified."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabular.column import Batch, Column, Schema, types
from tabular.column.concat import concat
from tabular.devices.pool import parallel_map, thread_count
from tabular.errors import FormatError, SchemaError
from tabular.formats.conditions import rules_out
from tabular.formats.protocol import Condition, Piece, Request, given_piece
from tabular.memory.workspace import Workspace
from tabular_io.arrow.table import (
    PIECE_BYTES,
    ArrowTable,
    Converter,
    children_of,
    least_row_bytes,
)
from tabular_io.parquet.statistics import statistics_of

# A larger row group is decoded a part at a time.
_WHOLE_GROUP_BYTES = 3 * PIECE_BYTES
_READ_BUFFER_BYTES = 1 << 18
_NANOSECOND_REACH_MS = (2**63 - 1) // 10**6 - 1


class ParquetTable(ArrowTable):
    label = "Parquet"

    @cached_property
    def _metadata(self) -> pq.FileMetaData:
        ending = self.file.read(max(self.file.size - 4, 0), 4)
        if ending != b"PAR1":
            cut = "the Parquet footer is missing; the file is cut short, or is not Parquet"
            raise FormatError(self.file.name, "it is encrypted" if ending == b"PARE" else cut)
        with self.decoding("footer"), closing(self._open(metadata=None)) as reader:
            metadata = reader.metadata
            counts = [metadata.row_group(k).num_rows for k in range(metadata.num_row_groups)]
            # Some writers leave the total at zero.
            if min(counts, default=0) < 0 or metadata.num_rows not in (0, sum(counts)):
                raise ValueError("its row groups do not add up to its number of rows")
            return metadata

    def _open(self, **settings: Any) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        reader.open(
            pa.OSFile(str(self.file.path)),
            binary_type=pa.large_binary(),
            buffer_size=_READ_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
            # A list takes two levels of a Parquet schema.
            schema_depth_limit=2 * self.options.limits.nesting + 8,
            **settings,
        )
        return reader

    def _reader(self, dictionaries: Sequence[int] = ()) -> closing[pq.ParquetReader]:
        reader = self._open(
            metadata=self._metadata,
            coerce_int96_timestamp_unit=self._int96_unit,
            read_dictionary=dictionaries,
        )
        return closing(reader)

    def _read_stored_schema(self) -> pa.Schema:
        with self._reader() as reader:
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
    def _leaves(self) -> dict[str, range]:
        """Each column's leaves. They go by number, since a name with a dot is ambiguous."""
        bounds = pairwise(accumulate(map(_leaf_count, self.stored.types), initial=0))
        return {name: range(*pair) for name, pair in zip(self.schema, bounds, strict=True)}

    @property
    def row_count(self) -> int:
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        return sum(group.num_rows for group in groups)

    @property
    def notes(self) -> Mapping[str, str]:
        with self.decoding("footer"):
            groups, writer = self._metadata.num_row_groups, self._metadata.created_by
        return {"row groups": f"{groups:,}", "written by": writer, **super().notes}

    def pieces(self, request: Request) -> Iterator[Piece]:
        converter = Converter(self.wanted(request))
        for number in self._groups(request.conditions):
            group = _RowGroup(self, number, converter)
            if group.nbytes <= _WHOLE_GROUP_BYTES and not group.is_longer_than(request.limit):
                yield group.read
            else:
                yield from map(given_piece, group.parts(request.limit))

    def read(self, request: Request) -> tuple[Schema, Batch]:
        wanted = self.wanted(request)
        if request.limit is not None or self.options.rejects.skipping or not wanted:
            return super().read(request)
        self.check_fits(request)
        converter = Converter(wanted)
        groups = [_RowGroup(self, k, converter) for k in self._groups(request.conditions)]
        if not groups:
            return wanted, Batch.empty(wanted)

        # One column at a time on each thread, so that only those are ever held twice.
        def whole_column(name: str) -> Column:
            return concat(parallel_map(lambda group: group.column(name), groups))

        return wanted, Batch(dict(zip(wanted, parallel_map(whole_column, wanted), strict=True)))

    def _groups(self, conditions: Sequence[Condition]) -> list[int]:
        """The row groups that may hold a row that passes."""
        flat = [c for c in conditions if not children_of(self._stored_type(c.column))]

        def is_ruled_out(group: pq.RowGroupMetaData, condition: Condition) -> bool:
            name = condition.column
            chunk = group.column(self._leaves[name][0])
            known = statistics_of(chunk, group.num_rows, self.schema[name], self._stored_type(name))
            return rules_out(condition, known)

        with self.decoding("footer"):
            groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
            return [
                number
                for number, group in enumerate(groups)
                if group.num_rows and not any(is_ruled_out(group, c) for c in flat)
            ]

    def _stored_type(self, name: str) -> pa.DataType:
        return self.stored.field(self.positions[name]).type


class _RowGroup:
    """The wanted columns of one row group."""

    def __init__(self, table: ParquetTable, number: int, converter: Converter) -> None:
        self._table = table
        self._number = number
        self._converter = converter
        self._decoding = partial(table.decoding, f"row group {number + 1}")
        self._sizes: dict[str, int] = {}
        self._dictionaries: list[int] = []
        with self._decoding():
            metadata = table._metadata.row_group(number)
            self.rows = metadata.num_rows
            for name, kind in converter.wanted.items():
                chunks = [metadata.column(leaf) for leaf in table._leaves[name]]
                encoded = sum(max(c.total_uncompressed_size, 4 * c.num_values) for c in chunks)
                self._sizes[name] = max(encoded, self.rows * least_row_bytes(kind))
                if types.is_text(kind) and _is_repetitive(chunks[0]):
                    self._dictionaries += table._leaves[name]
        self.nbytes = sum(self._sizes.values())

    def is_longer_than(self, limit: int | None) -> bool:
        return limit is not None and self.rows > limit and self.nbytes > PIECE_BYTES // 8

    def read(self, _: Workspace) -> Batch:
        wanted = self._converter.wanted
        try:
            if not wanted:
                return Batch({}, self.rows)
            return Batch(self._columns(self._table.in_file_order(wanted))).select(wanted)
        except FormatError as error:
            return self._table.rejected(error, wanted)

    def column(self, name: str) -> Column:
        return self._columns([name])[name]

    def _columns(self, names: Sequence[str]) -> dict[str, Column]:
        with self._decoding(), self._table._reader(self._dictionaries) as reader:
            # Batches, unlike one table, get round the 2 GiB that a nested column's offsets reach.
            batches = self._batches(reader, names, self._step(names, 1 << 30))
            arrays = zip(*(batch.columns for batch in batches), strict=True)
            return {
                name: self._converter.column(name, pa.chunked_array(chunks), self.rows)
                for name, chunks in zip(names, arrays, strict=True)
            }

    def parts(self, limit: int | None) -> Iterator[Batch]:
        """The rows a few at a time. A column decodes only in order, so threads take columns."""
        wanted = self._converter.wanted
        step = self._step(list(wanted), 2 * PIECE_BYTES)
        step = step if limit is None else min(step, max(limit, 1 << 12))
        try:
            with self._decoding(), ExitStack() as readers:
                lanes = [
                    (names, self._batches(reader, names, step))
                    for names in self._lanes()
                    for reader in [readers.enter_context(self._table._reader(self._dictionaries))]
                ]
                for start in range(0, self.rows, step):
                    rows = min(step, self.rows - start)
                    found = parallel_map(partial(self._next_columns, rows), lanes)
                    columns = {name: column for lane in found for name, column in lane.items()}
                    yield Batch(columns, rows).select(wanted)
        except FormatError as error:
            self._table.options.rejects.add(error)

    def _next_columns(
        self, rows: int, lane: tuple[Sequence[str], Iterator[pa.RecordBatch]]
    ) -> dict[str, Column]:
        names, batches = lane
        taken: list[pa.RecordBatch] = []
        while sum(map(len, taken)) < rows:
            if (batch := next(batches, None)) is None:
                raise ValueError("it has fewer rows than the footer says")
            taken.append(batch)
        table = pa.Table.from_batches(taken)
        return {n: self._converter.column(n, table.column(k), rows) for k, n in enumerate(names)}

    def _lanes(self) -> list[list[str]]:
        """The columns in sets that threads can take, the largest first."""
        ranked = sorted(self._sizes, key=self._sizes.__getitem__, reverse=True)
        count = min(len(ranked), 4 * thread_count())
        return [
            sorted(ranked[k::count], key=self._table.positions.__getitem__) for k in range(count)
        ]

    def _step(self, names: Sequence[str], nbytes: int) -> int:
        """How many rows of these columns take about so many bytes."""
        size = max(sum(map(self._sizes.__getitem__, names)), 1)
        return int(min(max(self.rows * nbytes // size, 1), self.rows))

    def _batches(
        self, reader: pq.ParquetReader, names: Sequence[str], rows: int
    ) -> Iterator[pa.RecordBatch]:
        leaves = [leaf for name in names for leaf in self._table._leaves[name]]
        return iter(reader.iter_batches(rows, [self._number], leaves, use_threads=False))


def _leaf_count(stored: pa.DataType) -> int:
    return sum(map(_leaf_count, children_of(stored))) or 1


def _is_repetitive(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether nearly all of a chunk is codes: a string that is written out takes over 4 bytes."""
    is_encoded = any("DICTIONARY" in encoding for encoding in chunk.encodings)
    if not is_encoded or chunk.physical_type != "BYTE_ARRAY":
        return False
    return bool(chunk.total_uncompressed_size < 6 * chunk.num_values)
