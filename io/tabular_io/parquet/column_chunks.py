"""Large flat column chunks in the usual encodings, decoded by our kernels.

That is faster than pyarrow, and puts numbers straight where they end up. Whatever is unusual or
damaged raises `UnusualError`, and is then left to pyarrow to read or to explain.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabular.column import types
from tabular.column.arrow import type_from_arrow
from tabular.dtypes import DataType, DType
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.arrow.arrow_table import pooled
from tabular_io.parquet import encodings
from tabular_io.parquet.encodings import PageField
from tabular_io.parquet.footer import ChunkDetails
from tabular_io.parquet.pages import CODECS, UnusualError, read_pages, require

_WIDTHS = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}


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
