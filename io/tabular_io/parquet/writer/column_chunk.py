"""Encoding a column chunk: its pages, compressed and checksummed, their statistics and their index.

Data pages are of version 1, since older readers crash on the run-length booleans of version 2.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from tabular.column import Column
from tabular.devices.pool import parallel_ranges, stop_if_interrupted
from tabular.errors import LimitError
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.parquet.writer.encoders import encode_hybrid
from tabular_io.parquet.writer.shredding import Leaf, Levels, Physical, concat_levels
from tabular_io.parquet.writer.thrift import (
    Value,
    binary,
    boolean,
    int32,
    int64,
    listed,
    optional,
    struct,
    varint,
)
from tabular_io.parquet.writer.values import LONGEST_BOUND, Bounds, Values, encoded_values

#: Each codec's number in the format, and its name in pyarrow.
CODECS = {
    "zstd": (6, "zstd"),
    "snappy": (1, "snappy"),
    "gzip": (2, "gzip"),
    "lz4": (7, "lz4_raw"),
    "brotli": (4, "brotli"),
    "none": (0, None),
}
_PLAIN, _RLE, _RLE_DICTIONARY = int32(0), int32(3), int32(8)
_DATA_PAGE, _DICTIONARY_PAGE = int32(0), int32(2)
_MOST_PAGE_BYTES = (1 << 31) - (1 << 24)
_INDEX_BOUND_BYTES = 64


class Compression(NamedTuple):
    name: str
    level: int | None

    def codec(self) -> pa.Codec | None:
        """A codec for one thread."""
        known = CODECS[self.name][1]
        return pa.Codec(known, self.level) if known else None


class _Cut(NamedTuple):
    """Where a page starts."""

    row: int
    slot: int
    value: int


class _Page(NamedTuple):
    header: bytes
    body: Any
    plain_size: int

    @property
    def size(self) -> int:
        return len(self.header) + len(self.body)


@dataclass
class ColumnChunk:
    """Encoded pages, which can go at any place in the file."""

    leaf: Leaf
    compression: Compression
    dictionary: _Page | None
    pages: list[_Page]
    cuts: list[_Cut]
    statistics: Value
    column_index: bytes | None

    @property
    def all_pages(self) -> list[_Page]:
        return [self.dictionary, *self.pages] if self.dictionary else self.pages

    @property
    def plain_size(self) -> int:
        return sum(len(page.header) + page.plain_size for page in self.all_pages)

    def _data_offset(self, offset: int) -> int:
        return offset + (self.dictionary.size if self.dictionary else 0)

    def metadata(self, offset: int) -> Value:
        """The footer's `ColumnMetaData`, for pages that start at this offset."""
        encodings, kinds = [_PLAIN, _RLE], [(_DATA_PAGE, _PLAIN, len(self.pages))]
        if self.dictionary:
            encodings.append(_RLE_DICTIONARY)
            kinds = [(_DICTIONARY_PAGE, _PLAIN, 1), (_DATA_PAGE, _RLE_DICTIONARY, len(self.pages))]
        return struct(
            {
                1: int32(self.leaf.physical),
                2: listed(encodings),
                3: listed([binary(name.encode()) for name in self.leaf.path]),
                4: int32(CODECS[self.compression.name][0]),
                5: int64(self.cuts[-1].slot),
                6: int64(self.plain_size),
                7: int64(sum(page.size for page in self.all_pages)),
                9: int64(self._data_offset(offset)),
                11: int64(offset) if self.dictionary else None,
                12: self.statistics,
                13: listed([struct({1: kind, 2: how, 3: int32(n)}) for kind, how, n in kinds]),
            }
        )

    def offset_index(self, offset: int) -> bytes:
        sizes = [page.size for page in self.pages]
        starts = accumulate(sizes, initial=self._data_offset(offset))
        places = [
            struct({1: int64(start), 2: int32(size), 3: int64(cut.row)})
            for start, size, cut in zip(starts, sizes, self.cuts, strict=False)
        ]
        return struct({1: listed(places)})[1]


def encode_chunk(
    leaf: Leaf, parts: Sequence[tuple[Levels, Column]], compression: Compression
) -> ColumnChunk:
    """One leaf in one row group, from what `shred` made of each batch."""
    levels = concat_levels([levels for levels, _ in parts])
    values = encoded_values(leaf, [column for _, column in parts])
    cuts = _cut_pages(levels, values)
    spans = list(pairwise(cuts))

    def encode_pages(first: int, last: int) -> list[_Page]:
        codec = compression.codec()
        return [_data_page(levels, values, *span, codec) for span in spans[first:last]]

    cost = (values.nbytes(0, values.count) // 4 + levels.slots // 8) // len(spans) + 1
    pages = [page for run in parallel_ranges(encode_pages, len(spans), cost) for page in run]
    dictionary, distinct = None, None
    if entries := values.dictionary:
        header = struct({1: int32(distinct := entries.count), 2: _PLAIN})
        plain = entries.encode(0, entries.count, b"")
        dictionary = _page(_DICTIONARY_PAGE, 7, header, plain, compression.codec())
    filled = [(start.value, stop.value) for start, stop in spans if stop.value > start.value]
    whole, each = values.page_bounds(filled) if filled else (None, [])
    if leaf.physical in (Physical.FLOAT, Physical.DOUBLE):
        distinct = None  # equal floats can differ in their bits
    statistics = _statistics(levels.slots - values.count, distinct, whole)
    index = None if values.has_nan else _column_index(spans, each)
    return ColumnChunk(leaf, compression, dictionary, pages, cuts, statistics, index)


def _cut_pages(levels: Levels, values: Values) -> list[_Cut]:
    """Pages of whole rows, by the mean size of a row. One that comes out far larger is halved."""
    starts, most = levels.row_starts, thresholds.parquet_write_page_bytes
    rows = levels.slots if starts is None else len(starts) - 1
    nbytes = values.nbytes(0, values.count) + levels.slots // 8
    step = min(max(most * rows // (nbytes + 1), 1), thresholds.parquet_write_page_rows)
    cuts, waiting = [_Cut(0, 0, 0)], [rows, *reversed(range(step, rows, step))]
    while waiting:
        last, row = cuts[-1], waiting[-1]
        slot = row if starts is None else int(starts[row])
        count = slot - last.slot
        if levels.definitions is not None:
            count = int(np.count_nonzero(levels.definitions[last.slot : slot] == levels.depth))
        size = values.nbytes(last.value, last.value + count) + slot - last.slot
        if size > 4 * most and row > last.row + 1:
            waiting.append((last.row + row) // 2)
        else:
            cuts.append(_Cut(waiting.pop(), slot, last.value + count))
            _check_page_size(size)
    return cuts


def _check_page_size(size: int) -> None:
    if size > _MOST_PAGE_BYTES:
        raise LimitError(f"a row of {size:,} bytes does not fit a Parquet page, which holds 2 GB")


def _data_page(
    levels: Levels, values: Values, start: _Cut, stop: _Cut, codec: pa.Codec | None
) -> _Page:
    stop_if_interrupted()
    slots, prefix = stop.slot - start.slot, b""
    for each, highest in (levels.repetitions, levels.lists), (levels.definitions, levels.depth):
        if each is not None:
            runs = encode_hybrid(each[start.slot : stop.slot], highest.bit_length()).tobytes()
            prefix += len(runs).to_bytes(4, "little") + runs
        elif highest:
            runs = varint(2 * slots) + bytes([highest])
            prefix += len(runs).to_bytes(4, "little") + runs
    encoding = _RLE_DICTIONARY if values.dictionary else _PLAIN
    header = struct({1: int32(slots), 2: encoding, 3: _RLE, 4: _RLE})
    return _page(_DATA_PAGE, 5, header, values.encode(start.value, stop.value, prefix), codec)


def _page(kind: Value, field: int, header: Value, plain: Array, codec: pa.Codec | None) -> _Page:
    body = codec.compress(plain, asbytes=True) if codec else plain.data
    _check_page_size(len(body))
    checksum = crc32(body)
    signed = int32(checksum - (checksum >> 31 << 32))
    fields = {1: kind, 2: int32(len(plain)), 3: int32(len(body)), 4: signed, field: header}
    return _Page(struct(fields)[1], body, len(plain))


def _statistics(null_count: int, distinct: int | None, bounds: Bounds) -> Value:
    fields = {3: int64(null_count), 4: optional(int64, distinct)}
    if bounds and max(len(bound.stored) for bound in bounds) <= LONGEST_BOUND:
        low, high = (binary(bound.stored) for bound in bounds)
        fields |= {5: high, 6: low, 7: boolean(True), 8: boolean(True)}
    return struct(fields)


def _column_index(spans: Sequence[tuple[_Cut, _Cut]], each: Sequence[Bounds]) -> bytes | None:
    """`each` has the bounds of the pages that hold a value. None if one cannot be stored."""
    known = [bounds for bounds in each if bounds]
    stored = [(_lower(low.stored), _upper(high.stored)) for low, high in known]
    if any(len(high) > LONGEST_BOUND for _, high in stored):
        return None
    steps = [(a[k].key, b[k].key) for a, b in pairwise(known) for k in (0, 1)]
    order = 1 if all(a <= b for a, b in steps) else 2 if all(a >= b for a, b in steps) else 0
    if any(len(bound.stored) > _INDEX_BOUND_BYTES for bounds in known for bound in bounds):
        order = 0  # shortening may not have kept it
    is_null, remaining = [stop.value == start.value for start, stop in spans], iter(stored)
    pairs = [(b"", b"") if null else next(remaining) for null in is_null]
    null_counts = [stop.slot - start.slot - stop.value + start.value for start, stop in spans]
    fields = {
        1: listed(map(boolean, is_null)),
        2: listed([binary(low) for low, _ in pairs]),
        3: listed([binary(high) for _, high in pairs]),
        4: int32(order),
        5: listed(map(int64, null_counts)),
    }
    return struct(fields)[1]


def _lower(bound: bytes) -> bytes:
    """A short lower bound, which ends with a whole character."""
    size = _INDEX_BOUND_BYTES
    while 0 < size < len(bound) and bound[size] >> 6 == 2:
        size -= 1
    return bound[:size]


def _upper(bound: bytes) -> bytes:
    """A short upper bound, made by raising an ASCII character so that it is still UTF-8."""
    if len(bound) > _INDEX_BOUND_BYTES:
        for size in reversed(range(_INDEX_BOUND_BYTES)):
            if bound[size] < 0x7F:
                return bound[:size] + bytes([bound[size] + 1])
    return bound
