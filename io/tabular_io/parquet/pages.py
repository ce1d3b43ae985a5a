"""The pages of a column chunk: headers parsed, checksums verified, bytes decompressed."""

from __future__ import annotations

import zlib
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tabular.formats.storage.file import File
from tabular.jit import Array, kernel
from tabular_io.arrow.arrow_table import pooled
from tabular_io.parquet import snappy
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
