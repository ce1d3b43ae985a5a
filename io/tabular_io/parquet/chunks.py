"""Large flat column chunks in the usual encodings, decoded by our kernels.

That is faster than pyarrow, and puts numbers straight where they end up. Whatever is unusual or
damaged raises `UnusualError`, and is then left to pyarrow to read or to explain.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabular.column import types
from tabular.column.arrow import type_from_arrow
from tabular.dtypes import DataType, DType
from tabular.formats.file import File
from tabular.jit import Array
from tabular_io.arrow.table import pooled
from tabular_io.parquet import decoding
from tabular_io.parquet.pages import CODECS, Page, UnusualError, read_pages

# For fewer values, pyarrow is done before a kernel would have been loaded.
LEAST_VALUES = 1 << 15
_MOST_BYTES = 1 << 28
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


class Chunk:
    """The pages of a simple column in one row group. `valid` is None if no row is null."""

    def __init__(
        self, file: File, chunk: pq.ColumnChunkMetaData, rows: int, is_nullable: bool
    ) -> None:
        is_usual = chunk.compression in CODECS and not chunk.file_path and chunk.num_values == rows
        if not is_usual or rows < LEAST_VALUES or chunk.total_uncompressed_size > _MOST_BYTES:
            raise UnusualError
        self._dictionary, self._pages = read_pages(file, chunk, is_nullable)
        _require(sum(page.rows for page in self._pages) == rows)
        self._table = _page_table(self._pages)
        self.valid: Array | None = None
        if is_nullable:
            valid = pooled((rows,), np.uint8)
            _require(decoding.decode_levels(self._table, valid))
            if self._table[:, decoding.Slot.PRESENT].sum() < rows:
                self.valid = valid.view(np.bool_)

    def put_numbers(self, out: Array) -> None:
        words = out.view(f"u{out.itemsize}")
        entries = np.zeros(0, words.dtype)
        if page := self._dictionary:
            _require(page.rows * out.itemsize <= len(page.values))
            entries = np.frombuffer(page.values, words.dtype, page.rows).copy()
        _put_words(self._table, entries, self.valid, words)

    def text(self, stored: pa.DataType) -> list[pa.Array]:
        """Arrays to be validated: the rows that are codes, then those that are written out."""
        coded = sum(page.is_codes for page in self._pages)
        _require(all(page.is_codes for page in self._pages[:coded]))
        split = sum(page.rows for page in self._pages[:coded])
        early, late = (None, None) if self.valid is None else np.split(self.valid, [split])
        arrays = []
        if coded:
            if self._dictionary is None or not 0 < 4 * self._dictionary.rows <= len(
                self._dictionary.values
            ):
                raise UnusualError
            entries = _plain_text(_page_table([self._dictionary]), None, stored)
            codes = pooled((split,), np.uint32)
            _put_words(self._table[:coded], np.arange(len(entries), dtype=np.uint32), early, codes)
            indices = pa.Array.from_buffers(
                pa.int32(), split, [_bitmap(early), pa.py_buffer(codes)]
            )
            arrays.append(pa.DictionaryArray.from_arrays(indices, entries, safe=False))
        if coded < len(self._pages):
            arrays.append(_plain_text(self._table[coded:], late, stored))
        return arrays


def _require(holds: object) -> None:
    if not holds:
        raise UnusualError


def _page_table(pages: Sequence[Page]) -> Array:
    """The table that the kernels take. It holds addresses, so the pages must outlive it."""
    slots = [
        (rows, is_codes, levels.address, levels.size, values.address, values.size, rows)
        for rows, is_codes, levels, values in pages
    ]
    return np.array(slots, np.int64)


def _put_words(table: Array, entries: Array, valid: Array | None, out: Array) -> None:
    present = table[:, decoding.Slot.PRESENT]
    codes = pooled((int(present.max()),), np.uint32)
    _require(decoding.decode_words(table, entries, codes, out, out.itemsize))
    if valid is not None:
        decoding.spread(out, valid, int(present.sum()))


def _plain_text(table: Array, valid: Array | None, stored: pa.DataType) -> pa.Array:
    rows, nbytes = (int(table[:, k].sum()) for k in (decoding.Slot.ROWS, decoding.Slot.VALUES_SIZE))
    offsets, data = pooled((rows + 1,), np.int64), pooled((nbytes + 32,), np.uint8)
    _require(decoding.decode_text(table, valid, offsets, data))
    buffers = [_bitmap(valid), pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(stored, rows, buffers)


def _bitmap(valid: Array | None) -> pa.Buffer | None:
    return None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
