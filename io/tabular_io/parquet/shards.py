"""Scan planning: the row groups of one or many Parquet files as one table, pruned by conditions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import accumulate, chain, groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from tabular.caching import cached_property
from tabular.column import Batch, Schema
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import (
    Condition,
    Morsel,
    Request,
    Statistics,
    UnitedShards,
)
from tabular.formats.scan.block_source import BlockSource
from tabular.formats.scan.pruning import ZoneMap, bracket_values
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.arrow.arrow_table import least_row_bytes
from tabular_io.parquet.block_reader import ParquetBlocks
from tabular_io.parquet.bloom_filter import lack_all, xxh64
from tabular_io.parquet.footer import Field
from tabular_io.parquet.page_index import page_zones, passing_ranges
from tabular_io.parquet.row_groups import read_scan, scan_morsels
from tabular_io.parquet.scan import CODECS, Chunk, Group, Scan, StoredColumn
from tabular_io.parquet.statistics import (
    are_bounds_attained,
    chunk_zones,
    estimate_distinct,
    plain_bytes,
)

if TYPE_CHECKING:
    from tabular_io.parquet.reader import ParquetTable

# The fields of a `Chunk` that the footer states. The first may give way to the dictionary's offset.
_STATED = [
    *(Field.DATA_OFFSET, Field.STORED_SIZE, Field.PLAIN_SIZE, Field.CODEC),
    *(Field.VALUES, Field.NULL_COUNT, Field.ENCODINGS),
]
# An index or a Bloom filter is given up on once it has been no help for so many row groups.
_MOST_MISSES = 2
_MOST_BLOOM_VALUES = 32


class ParquetShards(UnitedShards):
    """Files whose layouts are alike. A row group goes by its index among those that have rows."""

    def __init__(self, tables: Sequence[ParquetTable]) -> None:
        self._tables, self._first = tables, tables[0]
        self._schema, self._layout = self._first.schema, self._first.layout
        self.name = self._first.name + (f" and {len(tables) - 1} more" if tables[1:] else "")
        self._files = [table.file for table in tables]
        parts = [table.footer.table for table in tables]
        flat = np.concatenate(parts) if parts[1:] else parts[0]
        #: Row groups by leaves by `Field`.
        self._chunks = flat.reshape(-1, self._layout.leaf_count + 1, len(Field))[:, 1:]
        listed = [
            (file, number, rows)
            for file, table in enumerate(tables)
            for number, rows in enumerate(table.group_rows)
        ]
        self._groups = np.fromiter(chain.from_iterable(listed), np.int64).reshape(-1, len(Group))
        is_kept = self._groups[:, Group.ROWS] > 0
        if self._first.only is not None:
            is_kept &= np.isin(self._groups[:, Group.NUMBER], self._first.only)
        if not is_kept.all():
            self._groups, self._chunks = self._groups[is_kept], self._chunks[is_kept]
        self._rows = self._groups[:, Group.ROWS]
        self._zones: dict[str, ZoneMap | None] = {}
        self._statistics: dict[str, Statistics] = {}

    @property
    def schema(self) -> Schema:
        return self._schema

    @property
    def row_count(self) -> int:
        return sum(self._rows.tolist())

    def select(self, request: Request) -> Schema:
        return self._first.select(request)

    # Statistics

    @cached_property
    def _footers(self) -> tuple[bytes, Array]:
        """The footers end to end, and where that of each row group starts."""
        datas = [table.footer.data for table in self._tables]
        starts = np.array([0, *accumulate(map(len, datas))])
        return b"".join(datas), starts[self._groups[:, Group.FILE]]

    def _chunks_of(self, name: str) -> Array:
        return self._chunks[:, self._layout.column(name).leaves[0].number]

    def _zones_of(self, name: str) -> ZoneMap | None:
        if name not in self._zones:
            with self._first.decoding("footer"):
                column = self._layout.column(name)
            self._zones[name] = (
                chunk_zones(column, self._chunks_of(name), self._rows, *self._footers)
                if column.has_statistics
                else None
            )
        return self._zones[name]

    def statistics(self, name: str) -> Statistics:
        if name not in self._statistics:
            zones = self._zones_of(name)
            self._statistics[name] = (
                self._summarise(zones, self._chunks_of(name))
                if zones
                else Statistics(self._schema[name], self.row_count)
            )
        return self._statistics[name]

    def _summarise(self, zones: ZoneMap, chunks: Array) -> Statistics:
        known = zones.summary()
        distinct = known.rows - (known.null_count or 0)
        if isinstance(known.lowest, int):
            distinct = min(distinct, known.highest - known.lowest + 1)
        if distinct > 2:
            fullest = int((zones.rows - np.maximum(zones.null_counts, 0)).argmax())
            file, values = self._file_of(fullest), known.rows - (known.null_count or 0)
            estimate = estimate_distinct(file, chunks[fullest], values, zones, fullest)
            distinct = min(distinct, estimate)
        is_exact = known.is_exact and are_bounds_attained(known, zones, chunks)
        return known._replace(is_exact=is_exact, distinct=distinct)

    def _file_of(self, group: int) -> File:
        return self._files[int(self._groups[group, Group.FILE])]

    # Pruning

    def _prune_groups(self, conditions: Sequence[Condition]) -> Array:
        """The row groups that may hold a row that passes."""
        is_out = np.zeros(len(self._rows), np.bool_)
        for condition in conditions:
            if zones := self._zones_of(condition.column):
                is_out |= zones.rules_out(condition)
        left = np.flatnonzero(~is_out)
        for condition in conditions:
            if condition.test in ("==", "in") and self._zones[condition.column]:
                left = self._prune_by_bloom_filters(left, condition)
        return left

    def _prune_by_bloom_filters(self, left: Array, condition: Condition) -> Array:
        offsets = self._chunks_of(condition.column)[left, Field.BLOOM_OFFSET]
        # In a store, each filter would be a request.
        if offsets.max(initial=0) <= 0 or self._files[0].url:
            return left
        column = self._layout.column(condition.column)
        brackets = bracket_values(condition, column.type) or ()
        encoded = [plain_bytes(column, *bracket) for bracket in brackets[: _MOST_BLOOM_VALUES + 1]]
        if None in encoded or not 0 < len(encoded) <= _MOST_BLOOM_VALUES:
            return left
        hashes = [xxh64(value) for value in encoded if value is not None]
        probes = list(zip(self._groups[left, Group.FILE].tolist(), offsets.tolist(), strict=True))
        is_out: list[bool] = []
        for part in probes[:_MOST_MISSES], probes[_MOST_MISSES:]:
            for file, own in groupby(part, lambda probe: probe[0]):
                is_out += lack_all(self._files[file], [offset for _, offset in own], hashes)
            if not any(is_out):
                return left
        return np.delete(left, np.array(is_out))

    def _prune_pages(self, left: Array, conditions: Sequence[Condition]) -> Array | None:
        """The ranges that may pass, each with its row group; None if no page is ruled out."""
        verdicts: dict[int, list[tuple[Array, Array]]] = {}
        for name in dict.fromkeys(c.column for c in conditions if self._zones[c.column]):
            for group, *verdict in self._judge_pages(left, [c for c in conditions if c[0] == name]):
                verdicts.setdefault(group, []).append((verdict[0], verdict[1]))
        if not verdicts:
            return None
        ranges = [
            (group, *each)
            for group, rows in zip(left.tolist(), self._rows[left].tolist(), strict=True)
            for each in (passing_ranges(verdicts[group]) if group in verdicts else [(0, rows)])
        ]
        return np.array(ranges, np.int64).reshape(-1, 3)

    def _judge_pages(
        self, left: Array, conditions: Sequence[Condition]
    ) -> Iterator[tuple[int, Array, Array]]:
        """Row groups that lose pages to conditions on one column: the pages' rows, and which."""
        column, chunks = self._layout.column(name := conditions[0].column), self._chunks_of(name)
        is_large = self._rows[left] >= thresholds.parquet_least_indexed_rows
        indexed, misses = left[is_large & (chunks[left, Field.COLUMN_INDEX] > 0)].tolist(), 0
        # A range of a sorted column cuts only the first and the last.
        for group in dict.fromkeys(indexed[-1:] + indexed):
            if misses == _MOST_MISSES or (file := self._file_of(group)).url:
                return
            zones = page_zones(file, column, chunks[group].tolist(), int(self._rows[group]))
            if zones and (is_out := np.any([zones.rules_out(c) for c in conditions], 0)).any():
                yield group, zones.rows, is_out
            else:
                misses += 1

    def stored_sizes(self, conditions: Sequence[Condition]) -> dict[int, int]:
        """The bytes of each row group that may pass, by its number, for one file."""
        left = self._prune_groups(conditions)
        sizes = self._chunks[left, :, Field.STORED_SIZE].clip(0, self._files[0].size).sum(axis=1)
        return dict(zip(self._groups[left, Group.NUMBER].tolist(), sizes.tolist(), strict=True))

    # Scanning

    def scan(self, request: Request) -> tuple[Scan, Array]:
        """What is to be decoded, and the indices of its row groups."""
        wanted, limit = self.select(request), request.limit
        left = self._prune_groups(request.conditions)
        ranges = self._prune_pages(left, request.conditions) if request.conditions else None
        if limit is not None and not (limit and request.conditions):
            starts = np.cumsum(self._rows) - self._rows
            left, ranges = np.flatnonzero(starts < limit), None
            if limit < self.row_count:
                stops = np.minimum(self._rows[left], limit - starts[left])
                ranges = np.column_stack([left, 0 * left, stops])
        elif ranges is not None:
            left, ranges[:, 0] = np.unique(ranges[:, 0], return_inverse=True)
        if not (len(left) and wanted):  # the footers alone give the answer
            for file in self._files:
                file.check_unchanged()
        with self._first.decoding("footer"):
            layouts = [self._layout.column(name) for name in wanted]
        leaves = np.array([leaf for column in layouts for leaf in column.leaves], np.int64)
        leaves = leaves.reshape(-1, len(Chunk) - len(_STATED))
        stated = self._chunks[left[:, None], leaves[:, -1]]
        chunks = np.empty((len(left), len(leaves), len(Chunk)), np.int64)
        chunks[..., : len(_STATED)], chunks[..., len(_STATED) :] = stated[..., _STATED], leaves
        dictionary, start = stated[..., Field.DICTIONARY_OFFSET], chunks[..., Chunk.START]
        np.copyto(start, dictionary, where=(dictionary > 0) & (dictionary < start))
        is_usual = (stated[..., Field.CODEC, None] == list(CODECS)).any(axis=2)
        is_usual = (is_usual & (stated[..., Field.IS_ELSEWHERE] < 0)).all(axis=0).tolist()
        columns, first = {}, 0
        for name, column in zip(wanted, layouts, strict=True):
            own = range(first, first := first + len(column.leaves))
            is_native = column.is_decodable and is_usual[own.start]
            columns[name] = StoredColumn(column.type, own, is_native)
        groups = self._groups[left]
        return Scan(columns, self._files, groups, chunks, self._open_reader, ranges), left

    def _open_reader(
        self, number: int, dictionaries: Sequence[int], file: File
    ) -> AbstractContextManager[Any]:
        return self._tables[number].reader(dictionaries, file)

    def _bounds(self, left: Array, name: str) -> tuple[Array, Array] | None:
        zones = self._zones_of(name)
        found = zones and zones.ordinals()
        return (found[0][left], found[1][left]) if found else None

    def blocks(self, request: Request) -> BlockSource | None:
        found = self.shard_blocks(request)
        return found and found[0]

    def shard_blocks(self, request: Request) -> tuple[BlockSource, Array] | None:
        scan, left = self.scan(request)
        if not scan.is_flat or self._first.options.rejects.skipping:
            return None
        source = ParquetBlocks(scan, partial(self._bounds, left))
        return source, scan.groups[source.morsel_groups, Group.FILE]

    def morsels(self, request: Request) -> Iterator[Morsel]:
        wanted, rejects = self.select(request), self._first.options.rejects
        return scan_morsels(self.scan(request)[0], wanted, request.limit, rejects)

    def read(self, request: Request) -> tuple[Schema, Batch]:
        wanted = self.select(request)
        if not request.conditions and request.limit is None:
            row_bytes = sum(map(least_row_bytes, wanted.values()))
            check_fits_memory(self.row_count * row_bytes, self.name)
        if request.limit is not None or self._first.options.rejects.skipping:
            return super().read(request)
        return wanted, read_scan(self.scan(request)[0], wanted)
