"""The pages of a column chunk: headers parsed, checksums verified, bytes decompressed."""

from __future__ import annotations

import zlib
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabular.formats.file import File
from tabular.jit import Array, i64, kernel
from tabular.jit.language import local_array
from tabular_io.arrow.table import pooled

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
    KIND = 1
    PLAIN_SIZE = 2
    STORED_SIZE = 3


_FIELDS = 16


class Page(NamedTuple):
    """`levels` say which rows are null, and `values` holds the others."""

    rows: int
    is_codes: bool
    levels: pa.Buffer
    values: pa.Buffer


def read_pages(
    file: File, chunk: pq.ColumnChunkMetaData, is_nullable: bool
) -> tuple[Page | None, list[Page]]:
    """The dictionary page, if there is one, and the data pages of a column that is not nested."""
    start, size = chunk.data_page_offset, chunk.total_compressed_size
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
        start = chunk.dictionary_page_offset
    if not 0 < start < start + size <= file.size:
        raise UnusualError
    file.read_into(start, data := pooled((size,), np.uint8))
    table = np.full((chunk.num_values // _LEAST_PAGE_VALUES + 64, _FIELDS), _ABSENT)
    headers = table[: max(_parse_headers(data, table), 0)].tolist()
    if not headers or sum(h[_Field.PLAIN_SIZE] for h in headers) > chunk.total_uncompressed_size:
        raise UnusualError
    codec = None if chunk.compression == "UNCOMPRESSED" else pa.Codec(chunk.compression)
    stored = pa.py_buffer(data)
    pages = [_page(header, stored, codec, is_nullable) for header in headers]
    kinds = [header[_Field.KIND] for header in headers]
    if _DICTIONARY_PAGE in kinds[1:]:
        raise UnusualError
    return (pages[0], pages[1:]) if kinds[0] == _DICTIONARY_PAGE else (None, pages)


def _page(header: list[int], stored: pa.Buffer, codec: pa.Codec | None, is_nullable: bool) -> Page:
    start, kind, size, stored_size, checksum = header[:5]
    # The two versions of a data page give the same ids to different fields.
    count, encoding, level_encoding, encoding_2, split, repeats, is_compressed = header[9:]
    body = stored.slice(start, stored_size)
    if checksum != _ABSENT and zlib.crc32(body) != checksum % 2**32:
        raise UnusualError
    if kind == _DATA_PAGE_2 and not repeats and 0 <= split <= min(size, stored_size):
        values = _plain(body.slice(split), size - split, codec if is_compressed else None)
        levels, encoding = body.slice(0, split), encoding_2
    elif kind == _DATA_PAGE and is_nullable and level_encoding == _RLE:
        plain = _plain(body, size, codec)
        split = int.from_bytes(plain[:4], "little")
        if split + 4 > size:
            raise UnusualError
        levels, values = plain.slice(4, split), plain.slice(4 + split)
    elif kind == _DICTIONARY_PAGE or (kind == _DATA_PAGE and not is_nullable):
        levels, values = body.slice(0, 0), _plain(body, size, codec)
    else:
        raise UnusualError
    if count < 0 or encoding not in (_PLAIN, _PLAIN_DICTIONARY, _RLE_DICTIONARY):
        raise UnusualError
    return Page(count, encoding != _PLAIN, levels, values)


def _plain(body: pa.Buffer, size: int, codec: pa.Codec | None) -> pa.Buffer:
    if codec is None:
        if len(body) == size:
            return body
    elif codec.name != "snappy" or _snappy_size(body[:5].to_pybytes()) == size:
        with suppress(OSError, pa.ArrowException):
            return codec.decompress(body, size)
    raise UnusualError


def _snappy_size(start: bytes) -> int:
    """pyarrow lets Snappy fill less than it was told to, so the size that leads it is checked."""
    size = 0
    for k, byte in enumerate(start):
        size |= (byte & 0x7F) << 7 * k
        if byte < 0x80:
            break
    return size


@kernel
def read_varint(data: Array, position: int) -> tuple[int, int]:
    """A number in base 128, and the position after it, which is past the data if it is cut."""
    value = 0
    for shift in range(0, 70, 7):
        if position >= len(data):
            break
        value |= i64(data[position] & 0x7F) << shift
        position += 1
        if data[position - 1] < 0x80:
            return value, position
    return 0, len(data) + 1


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
        if fields[_Field.PLAIN_SIZE] < 0:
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
