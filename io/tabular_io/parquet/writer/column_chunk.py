"""Encoding a column chunk: its pages, compressed and checksummed, their statistics and their index.

Data pages are of version 1, since older readers crash on the run-length booleans of version 2.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from tabular.column import Column
from tabular.errors import LimitError
from tabular.formats.protocol import runs_of
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.parquet.scan import Physical
from tabular_io.parquet.writer.encoders import encode_hybrid
from tabular_io.parquet.writer.shredding import Leaf, Levels, concat_levels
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
# Pages end where the batches of common readers do.
_READER_BATCH_ROWS = 4096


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


_Spans = Sequence[tuple[_Cut, _Cut]]


class Page(NamedTuple):
    header: bytes
    body: Any
    plain_size: int


class ChunkRecord(NamedTuple):
    """What the end of the file says of a written chunk."""

    metadata: Value
    column_index: bytes | None
    offset_index: bytes
    plain_size: int
    data_pages: int


class ColumnChunk:
    """One leaf in one row group, from what `shred` made of each batch, ready to be encoded."""

    def __init__(
        self, leaf: Leaf, parts: Sequence[tuple[Levels, Column]], compression: Compression
    ) -> None:
        self._leaf, self._compression = leaf, compression
        self._levels = levels = concat_levels([levels for levels, _ in parts])
        self._values = values = encoded_values(leaf, [column for _, column in parts])
        self._spans = spans = list(pairwise(_cut_pages(levels, values)))
        filled = [(start.value, stop.value) for start, stop in spans if stop.value > start.value]
        whole, each = values.page_bounds(filled) if filled else (None, [])
        # Equal floats can differ in their bits.
        entries = None if leaf.physical in (Physical.FLOAT, Physical.DOUBLE) else values.dictionary
        distinct = entries.count if entries else None
        self._statistics = _statistics(levels.slots - values.count, distinct, whole)
        self._column_index = (
            None if values.has_nan or len(spans) == 1 else _column_index(spans, each)
        )
        #: The offset, the size and the plain size of each page so far, with its header.
        self._written: list[tuple[int, int, int]] = []

    def page_runs(self) -> list[_Spans]:
        """The data pages, in runs that are each worth a task."""

        def size(span: tuple[_Cut, _Cut]) -> int:
            start, stop = span
            return self._values.nbytes(start.value, stop.value) + stop.slot - start.slot

        return list(runs_of(self._spans, size, thresholds.parquet_write_page_bytes))

    def encode(self, run: _Spans) -> list[Page]:
        """A run's pages, after any dictionary if it is the first. This runs on any thread."""
        codec, pages = self._compression.codec(), []
        if (entries := self._values.dictionary) and run[0] == self._spans[0]:
            header = struct({1: int32(entries.count), 2: _PLAIN})
            plain = entries.encode(0, entries.count, b"")
            pages.append(_page(_DICTIONARY_PAGE, 7, header, plain, codec))
        return pages + [_data_page(self._levels, self._values, *span, codec) for span in run]

    def note_written(self, offset: int, page: Page) -> ChunkRecord | None:
        """Take the place of the next page. After the last, give the chunk's record."""
        header = len(page.header)
        self._written.append((offset, header + len(page.body), header + page.plain_size))
        has_dictionary = self._values.dictionary is not None
        is_last = len(self._written) == len(self._spans) + has_dictionary
        return self._record(has_dictionary) if is_last else None

    def _record(self, has_dictionary: bool) -> ChunkRecord:
        offsets, sizes, plain_sizes = zip(*self._written, strict=True)
        encodings, kinds = [_PLAIN, _RLE], [(_DATA_PAGE, _PLAIN, count := len(self._spans))]
        if has_dictionary:
            encodings.append(_RLE_DICTIONARY)
            kinds = [(_DICTIONARY_PAGE, _PLAIN, 1), (_DATA_PAGE, _RLE_DICTIONARY, count)]
        metadata = {
            1: int32(self._leaf.physical),
            2: listed(encodings),
            3: listed([binary(name.encode()) for name in self._leaf.path]),
            4: int32(CODECS[self._compression.name][0]),
            5: int64(self._levels.slots),
            6: int64(sum(plain_sizes)),
            7: int64(sum(sizes)),
            9: int64(offsets[-count]),
            11: int64(offsets[0]) if has_dictionary else None,
            12: self._statistics,
            13: listed([struct({1: kind, 2: how, 3: int32(n)}) for kind, how, n in kinds]),
        }
        places = [
            struct({1: int64(offset), 2: int32(size), 3: int64(span[0].row)})
            for (offset, size, _), span in zip(self._written[-count:], self._spans, strict=True)
        ]
        indexes = self._column_index, struct({1: listed(places)})[1]
        return ChunkRecord(struct(metadata), *indexes, sum(plain_sizes), count)


def _cut_pages(levels: Levels, values: Values) -> list[_Cut]:
    """Pages of whole rows, by the mean size of a row. One that comes out far larger is halved."""
    starts, most = levels.row_starts, thresholds.parquet_write_page_bytes
    rows = levels.slots if starts is None else len(starts) - 1
    nbytes = values.nbytes(0, values.count) + levels.slots // 8
    step = min(max(most * rows // (nbytes + 1), 1), thresholds.parquet_write_page_rows)
    step = step & -_READER_BATCH_ROWS or step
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
) -> Page:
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


def _page(kind: Value, field: int, header: Value, plain: Array, codec: pa.Codec | None) -> Page:
    body = codec.compress(plain, asbytes=True) if codec else plain.data
    _check_page_size(len(body))
    checksum = crc32(body)
    signed = int32(checksum - (checksum >> 31 << 32))
    fields = {1: kind, 2: int32(len(plain)), 3: int32(len(body)), 4: signed, field: header}
    return Page(struct(fields)[1], body, len(plain))


def _statistics(null_count: int, distinct: int | None, bounds: Bounds) -> Value:
    fields = {3: int64(null_count), 4: optional(int64, distinct)}
    if bounds and max(len(bound.stored) for bound in bounds) <= LONGEST_BOUND:
        low, high = (binary(bound.stored) for bound in bounds)
        fields |= {5: high, 6: low, 7: boolean(True), 8: boolean(True)}
    return struct(fields)


def _column_index(spans: _Spans, each: Sequence[Bounds]) -> bytes | None:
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
