"""The column chunk reader: parses, verifies and decodes the pages of large flat columns.

That is faster than pyarrow, and puts numbers straight where they end up. Whatever is unusual or
damaged raises `UnusualError`, and is then left to pyarrow to read or to explain.
"""

from __future__ import annotations

import zlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabular.column import types
from tabular.column.arrow import type_from_arrow
from tabular.dtypes import DataType, DType
from tabular.formats.storage.file import File
from tabular.jit import Array, kernel
from tabular.thresholds import thresholds
from tabular_io.arrow.arrow_table import pooled
from tabular_io.parquet import encodings, snappy
from tabular_io.parquet.encodings import LEADING, PageField
from tabular_io.parquet.footer import ChunkDetails
from tabular_io.parquet.thrift import ABSENT, pick, wanted_paths

CODECS = _UNCOMPRESSED, _SNAPPY, _ZSTD = 0, 1, 6
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
#: The encodings that are codes, as bits.
CODED = 1 << _PLAIN_DICTIONARY | 1 << _RLE_DICTIONARY
# The ids in `parquet.thrift` of what a page's header says. Each kind of page has its own struct.
_HEADER: dict[str, list[tuple[int, ...]]] = {
    "body": [],
    "plain size": [(2,)],
    "stored size": [(3,)],
    "checksum": [(4,)],
    "kind": [(1,)],
    "rows": [(5, 1), (7, 1), (8, 1)],
    "encoding": [(5, 2), (7, 2), (8, 4)],
    "level encoding": [(5, 3)],
    "size of levels": [(8, 5)],
    "size of repeats": [(8, 6)],
    "is compressed": [(8, 7)],
}
_WANTED, _FIELDS = wanted_paths(_HEADER.values()), len(_HEADER)
_BODY, _PLAIN_SIZE, _STORED_SIZE = range(3)
# Pages are seldom smaller than this; a chunk with more of them is left to pyarrow.
_LEAST_PAGE_VALUES = 256
_WIDTHS = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}


class UnusualError(Exception):
    """The chunk is damaged, or is laid out in a rare way. pyarrow can tell which."""


class Pages(NamedTuple):
    """A row of `PageField`s for each page. They point into `buffers`, which must outlive them."""

    dictionary: Array
    data: Array
    buffers: tuple[Array, Array]


def require(*conditions: Any) -> None:
    if not all(map(np.all, conditions)):
        raise UnusualError


def read_pages(file: File, chunk: ChunkDetails, is_nullable: bool) -> Pages:
    """The dictionary page, if there is one, and the data pages of a column that is not nested."""
    start, size = chunk.bounds[0], chunk.stored_size
    require(0 < start < start + size <= file.size, chunk.plain_size >= 0)
    room = chunk.plain_size if chunk.codec == _SNAPPY else 0
    stored = pooled((size + room + 2 * snappy.PADDING,), np.uint8)
    file.read_into(start, stored[:size])
    table = np.full((chunk.values // _LEAST_PAGE_VALUES + 64, _FIELDS), ABSENT)
    headers = table[: max(_parse_headers(stored[:size], _WANTED, table), 0)]
    require(len(headers), headers[:, _PLAIN_SIZE].sum() <= chunk.plain_size)
    for body, _, length, checksum in headers[:, :4].tolist():
        if checksum != ABSENT and zlib.crc32(stored[body : body + length].data) != checksum % 2**32:
            raise UnusualError
    return _located(headers, stored, size, chunk.codec, is_nullable)


def _located(headers: Array, stored: Array, used: int, codec: int, is_nullable: bool) -> Pages:
    body, plain_size, stored_size, _, kind, rows, encoding = headers.T[:7]
    level_encoding, levels_size, repeats, compressed = headers.T[7:]
    is_first, is_second = kind == _DATA_PAGE, kind == _DATA_PAGE_2
    first_data = int(kind[0] == _DICTIONARY_PAGE)
    levels_size = levels_size * is_second
    is_packed = (~is_second | (compressed != 0)) & (codec != _UNCOMPRESSED)
    require(
        (is_first | is_second)[first_data:],
        (rows >= 0) & (rows < 2**31) & (repeats * is_second == 0),
        (encoding == _PLAIN) | (encoding == _PLAIN_DICTIONARY) | (encoding == _RLE_DICTIONARY),
        (level_encoding[is_first] == _RLE) | (not is_nullable),
        (levels_size >= 0) & (levels_size <= np.minimum(plain_size, stored_size)),
        is_packed | (plain_size == stored_size),
    )
    starts, sizes = body + levels_size, plain_size - levels_size
    bounds = np.concatenate([[0], np.cumsum(sizes[is_packed])])
    spans = starts[is_packed], (stored_size - levels_size)[is_packed]
    plain = _decompressed(stored, used, *spans, bounds, codec)
    table = np.empty((len(headers), len(PageField)), np.int64)
    table[:, PageField.ROWS] = table[:, PageField.PRESENT] = rows
    table[:, PageField.IS_CODES] = encoding != _PLAIN
    table[:, PageField.LEVELS] = stored.ctypes.data + body
    table[:, PageField.LEVELS_SIZE] = np.where(is_first, LEADING, levels_size)
    table[:, PageField.VALUES] = stored.ctypes.data + starts
    table[is_packed, PageField.VALUES] = plain.ctypes.data + bounds[:-1]
    table[:, PageField.VALUES_SIZE] = sizes
    return Pages(table[:first_data], table[first_data:], (stored, plain))


def _decompressed(
    stored: Array, used: int, starts: Array, sizes: Array, bounds: Array, codec: int
) -> Array:
    """The plain bytes of these spans, end to end. Snappy's go after the `used` part of `stored`."""
    if not len(starts):
        return stored
    if codec == _SNAPPY:
        require(snappy.decompress_all(stored, starts, sizes, bounds + used + snappy.PADDING))
        return stored[used + snappy.PADDING :]
    # Zstandard frames can be joined, which makes one call of many.
    frames = np.concatenate(
        [stored[at : at + size] for at, size in zip(starts, sizes, strict=True)]
    )
    try:
        return np.frombuffer(pa.decompress(frames, int(bounds[-1]), "zstd"), np.uint8)
    except (OSError, pa.ArrowException):
        raise UnusualError from None


@kernel
def _parse_headers(data: Array, wanted: Array, table: Array) -> int:
    """Fill a row of the table for each page, and return their number, or -1."""
    position = count = 0
    while position < len(data):
        if (count + 1) * _FIELDS > len(table):
            return -1
        fields = table[count * _FIELDS : (count + 1) * _FIELDS]
        position, _ = pick(data, position, wanted, 0, fields, _FIELDS)
        if position < 0 or not 0 <= fields[_STORED_SIZE] <= len(data) - position:
            return -1
        if not 0 <= fields[_PLAIN_SIZE] < 1 << 31:
            return -1
        fields[_BODY] = position
        position += fields[_STORED_SIZE]
        count += 1
    return count


def is_simple(leaf: pq.ColumnSchema, stored: pa.DataType, kind: DataType) -> bool:
    """Whether the column is text or numbers that are stored just as we hold them."""
    if (
        leaf.max_repetition_level
        or leaf.max_definition_level > 1
        or type_from_arrow(stored) != kind
    ):
        return False
    if types.is_text(kind):
        return bool(leaf.physical_type == "BYTE_ARRAY")
    is_number = isinstance(kind, DType) and kind.is_float == (
        leaf.physical_type in ("FLOAT", "DOUBLE")
    )
    is_ticks = stored == pa.date32() or isinstance(stored, pa.TimestampType | pa.DurationType)
    if not (is_number or is_ticks) or not pa.types.is_primitive(stored):
        return False
    return bool(stored.bit_width == 8 * _WIDTHS.get(leaf.physical_type, 0))


class ColumnChunk:
    """The pages of a simple column in one row group. `valid` is None if no row is null."""

    def __init__(self, file: File, chunk: ChunkDetails, rows: int, is_nullable: bool) -> None:
        is_usual = chunk.codec in CODECS and chunk.other_file < 0 and chunk.values == rows
        if (
            not is_usual
            or rows < thresholds.parquet_least_native_values
            or chunk.plain_size > thresholds.parquet_most_native_bytes
        ):
            raise UnusualError
        self._pages = read_pages(file, chunk, is_nullable)
        table = self._pages.data
        require(table[:, PageField.ROWS].sum() == rows)
        self.valid: Array | None = None
        if is_nullable:
            valid = pooled((rows,), np.uint8)
            require(encodings.decode_levels(table, valid))
            if table[:, PageField.PRESENT].sum() < rows:
                self.valid = valid.view(np.bool_)

    def put_numbers(self, out: Array) -> None:
        words = out.view(f"u{out.itemsize}")
        table, entries = self._dictionary(out.itemsize), np.zeros(0, words.dtype)
        if len(table):
            entries = pooled((int(table[0, PageField.ROWS]),), words.dtype)
            _put_words(table, entries[:0], None, entries)
        _put_words(self._pages.data, entries, self.valid, words)

    def text(self, stored: pa.DataType) -> list[pa.Array]:
        """Arrays to be validated: the rows that are codes, then those that are written out."""
        table = self._pages.data
        coded = int(table[:, PageField.IS_CODES].sum())
        require(table[:coded, PageField.IS_CODES])
        split = int(table[:coded, PageField.ROWS].sum())
        early, late = (None, None) if self.valid is None else np.split(self.valid, [split])
        arrays = []
        if split:
            entries = _plain_text(self._dictionary(4), None, stored)
            codes = pooled((split,), np.uint32)
            _put_words(table[:coded], np.arange(len(entries), dtype=np.uint32), early, codes)
            indices = pa.Array.from_buffers(
                pa.int32(), split, [_bitmap(early), pa.py_buffer(codes)]
            )
            arrays.append(pa.DictionaryArray.from_arrays(indices, entries, safe=False))
        if coded < len(table):
            arrays.append(_plain_text(table[coded:], late, stored))
        return arrays

    def _dictionary(self, least_entry_bytes: int) -> Array:
        """The table of the dictionary page, which is plain whatever encoding it names."""
        table = self._pages.dictionary
        require(table[:, PageField.ROWS] * least_entry_bytes <= table[:, PageField.VALUES_SIZE])
        table[:, PageField.IS_CODES] = False
        return table


def _put_words(table: Array, entries: Array, valid: Array | None, out: Array) -> None:
    present = table[:, PageField.PRESENT]
    codes = pooled((int(present.max()),), np.uint32)
    require(encodings.decode_words(table, entries, codes, out, out.itemsize))
    if valid is not None:
        encodings.spread(out, valid, int(present.sum()))


def _plain_text(table: Array, valid: Array | None, stored: pa.DataType) -> pa.Array:
    rows, nbytes = (int(table[:, k].sum()) for k in (PageField.ROWS, PageField.VALUES_SIZE))
    offsets, data = pooled((rows + 1,), np.int64), pooled((nbytes + 32,), np.uint8)
    require(encodings.decode_text(table, valid, offsets, data))
    buffers = [_bitmap(valid), pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(stored, rows, buffers)


def _bitmap(valid: Array | None) -> pa.Buffer | None:
    return None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
