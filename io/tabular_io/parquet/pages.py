"""The pages of a column chunk: headers parsed, checksums verified, bytes decompressed."""

from __future__ import annotations

import zlib
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabular.formats.file import File
from tabular.jit import Array, i64, kernel
from tabular.jit.language import local_array
from tabular_io.arrow.table import pooled
from tabular_io.parquet import snappy
from tabular_io.parquet.decoding import LEADING, Slot
from tabular_io.parquet.snappy import read_varint

CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD")
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_2 = 0, 2, 3
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
_ABSENT = -(2**40)
_DEEPEST = 4
# Pages are seldom smaller than this; a chunk with more of them is left to pyarrow.
_LEAST_PAGE_VALUES = 256


class UnusualError(Exception):
    """The chunk is damaged, or is laid out in a rare way. pyarrow can tell which."""


class _Field(IntEnum):
    """Where a header's fields are put: the page's at their ids, its inner struct's 8 later."""

    BODY = 0
    PLAIN_SIZE = 2
    STORED_SIZE = 3


_FIELDS = 16


class Pages(NamedTuple):
    """A row of `Slot`s for each page. They hold addresses in `buffers`, which must outlive them."""

    dictionary: Array
    data: Array
    buffers: tuple[Array, Array]


def require(*conditions: Any) -> None:
    if not all(map(np.all, conditions)):
        raise UnusualError


def read_pages(file: File, chunk: pq.ColumnChunkMetaData, is_nullable: bool) -> Pages:
    """The dictionary page, if there is one, and the data pages of a column that is not nested."""
    start, size = chunk.data_page_offset, chunk.total_compressed_size
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
        start = chunk.dictionary_page_offset
    require(0 < start < start + size <= file.size, chunk.total_uncompressed_size >= 0)
    room = chunk.total_uncompressed_size if chunk.compression == "SNAPPY" else 0
    stored = pooled((size + room + 2 * snappy.PADDING,), np.uint8)
    file.read_into(start, stored[:size])
    table = np.full((chunk.num_values // _LEAST_PAGE_VALUES + 64, _FIELDS), _ABSENT)
    headers = table[: max(_parse_headers(stored[:size], table), 0)]
    require(len(headers), headers[:, _Field.PLAIN_SIZE].sum() <= chunk.total_uncompressed_size)
    for body, _, _, length, checksum in headers[:, :5].tolist():
        if (
            checksum != _ABSENT
            and zlib.crc32(stored[body : body + length].data) != checksum % 2**32
        ):
            raise UnusualError
    return _located(headers, stored, size, chunk.compression, is_nullable)


def _located(headers: Array, stored: Array, used: int, codec: str, is_nullable: bool) -> Pages:
    body, kind, plain_size, stored_size = headers.T[:4]
    # The two versions of a data page give the same ids to different fields.
    rows, encoding, level_encoding, encoding_2, levels_size, repeats, compressed = headers.T[9:]
    is_first, is_second = kind == _DATA_PAGE, kind == _DATA_PAGE_2
    first_data = int(kind[0] == _DICTIONARY_PAGE)
    encoding = np.where(is_second, encoding_2, encoding)
    levels_size = levels_size * is_second
    is_packed = (~is_second | (compressed != 0)) & (codec != "UNCOMPRESSED")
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
    table = np.empty((len(headers), len(Slot)), np.int64)
    table[:, Slot.ROWS] = table[:, Slot.PRESENT] = rows
    table[:, Slot.IS_CODES] = encoding != _PLAIN
    table[:, Slot.LEVELS] = stored.ctypes.data + body
    table[:, Slot.LEVELS_SIZE] = np.where(is_first, LEADING, levels_size)
    table[:, Slot.VALUES] = stored.ctypes.data + starts
    table[is_packed, Slot.VALUES] = plain.ctypes.data + bounds[:-1]
    table[:, Slot.VALUES_SIZE] = sizes
    return Pages(table[:first_data], table[first_data:], (stored, plain))


def _decompressed(
    stored: Array, used: int, starts: Array, sizes: Array, bounds: Array, codec: str
) -> Array:
    """The plain bytes of these spans, end to end. Snappy's go after the `used` part of `stored`."""
    if not len(starts):
        return stored
    if codec == "SNAPPY":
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
def _parse_headers(data: Array, table: Array) -> int:
    """Fill a row of the table for each page, and return their number, or -1."""
    position = count = 0
    while position < len(data):
        if (count + 1) * _FIELDS > len(table):
            return -1
        fields = table[count * _FIELDS : (count + 1) * _FIELDS]
        position = _parse_header(data, position, fields)
        if position < 0 or not 0 <= fields[_Field.STORED_SIZE] <= len(data) - position:
            return -1
        if not 0 <= fields[_Field.PLAIN_SIZE] < 1 << 31:
            return -1
        fields[_Field.BODY] = position
        position += fields[_Field.STORED_SIZE]
        count += 1
    return count


@kernel
def _parse_header(data: Array, position: int, fields: Array) -> int:
    """Note the numbers of a struct in Thrift's compact form. Returns where it ends, or -1."""
    outer_ids = local_array(_DEEPEST, i64)
    depth = field = 0
    while position < len(data):
        step, kind = i64(data[position] >> 4), i64(data[position] & 15)
        position += 1
        field += step
        if kind == 0:  # the end of a struct
            if depth == 0:
                return position
            depth -= 1
            field = outer_ids[depth]
        elif step == 0:
            return -1
        elif kind == 12 and depth < _DEEPEST:
            outer_ids[depth] = field
            depth, field = depth + 1, 0
        elif kind in (1, 2, 4, 5, 6, 8):
            value = 2 * i64(kind == 1)  # a boolean is told by its kind
            if kind > 2:
                value, position = read_varint(data, position)
            if kind == 8:  # bytes
                position += value if 0 <= value <= len(data) else len(data)
            elif depth < 2 and field < 8:
                fields[8 * depth + field] = (value >> 1) ^ -(value & 1)
        else:
            return -1
    return -1
