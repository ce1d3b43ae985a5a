"""Columns as Arrow arrays, built from buffers: pyarrow's own converters load pandas and round."""

from __future__ import annotations

from math import prod

import numpy as np
import pyarrow as pa

from tabular import dtypes
from tabular.column import types
from tabular.column.arrow_types import WIDENED
from tabular.column.dictionary import decode
from tabular.column.layouts import (
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    SpanColumn,
    StructColumn,
)
from tabular.column.nested_parts import struct_fields
from tabular.column.take import take, true_rows
from tabular.devices.stack import recursive
from tabular.dtypes import DType
from tabular.errors import LimitError, SchemaError
from tabular.jit import Array
from tabular.ops.definition import real_dtype

_MOST_SECONDS = (2**63 - 1) // 1000


@recursive
def export(column: Column, stored: pa.DataType) -> pa.Array:
    """The column as an array of `stored`, which `type_to_arrow` gave, sharing what it can."""
    if isinstance(stored, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(stored, export(column, stored.storage_type))
    match column:
        case FixedColumn() if isinstance(column.type, types.TensorType):
            return _tensors(column, column.type, stored)
        case FixedColumn() if isinstance(column.type, DType):
            return _numbers(column, column.type, stored)
        case FixedColumn():
            return _array(stored, column, ticks_or_words(column, stored))
        case BytesColumn() | DictionaryColumn() if isinstance(stored, pa.FixedSizeBinaryType):
            return _array(stored, column, fixed_width_bytes(column, stored.byte_width))
        case BytesColumn() | DictionaryColumn():
            text = decode(column)
            return _array(
                stored, text, _offsets(text, stored), text.data.numpy()[slice(*text.span)]
            )
        case ListColumn() if isinstance(stored, pa.FixedSizeListType):
            items = take(column.items, _fixed_places(column, stored.list_size), nullable=True)
            return _array(stored, column, children=[export(items, stored.value_type)])
        case ListColumn():
            return _lists(_emptied_under_nulls(column), stored)
        case StructColumn():
            return _structs(column, stored)
    return pa.nulls(len(column))


def _array(
    stored: pa.DataType, column: Column, *buffers: Array, children: list[pa.Array] | None = None
) -> pa.Array:
    null_count = column.null_count
    bitmap = pa.py_buffer(_bits(column.valid)) if column.valid is not None and null_count else None
    wrapped = [pa.py_buffer(buffer.reshape(-1).view(np.uint8)) for buffer in buffers]
    return pa.Array.from_buffers(stored, len(column), [bitmap, *wrapped], null_count, 0, children)


def _bits(flags: Array) -> Array:
    return np.packbits(flags, bitorder="little")


def _numbers(column: FixedColumn, dtype: DType, stored: pa.DataType) -> pa.Array:
    values = column.values.numpy()
    if dtype.is_complex:
        parts = (FixedColumn(real_dtype(dtype), part) for part in (values.real, values.imag))
        return _array(stored, column, children=[export(part, stored[0].type) for part in parts])
    if dtype is dtypes.bfloat16:
        values = values.view(np.uint16).astype(np.uint32) << 16
    elif dtype in WIDENED:
        values = values.astype(np.float32)
    return _array(stored, column, _bits(values) if dtype.is_bool else values)


def _tensors(column: FixedColumn, kind: types.TensorType, stored: pa.DataType) -> pa.Array:
    elements = FixedColumn(kind.dtype, column.values.numpy().reshape(-1))
    children = [export(elements, stored.value_type)]
    if isinstance(stored, pa.FixedSizeListType):
        return _array(stored, column, children=children)
    offsets = np.arange(len(column) + 1, dtype=np.int32) * prod(kind.shape)
    return _array(stored, column, offsets, children=children)


def _fixed_places(column: SpanColumn, size: int) -> Array:
    """The place of each item or byte of rows that have so many; -1 for those of a null."""
    offsets = column.offsets.numpy()
    valid = np.ones(len(column), np.bool_) if column.valid is None else column.valid
    if (np.diff(offsets) != size)[valid].any():
        raise SchemaError(f"its extension type needs each value to have the length {size}")
    return np.where(valid[:, None], offsets[:-1, None] + np.arange(size), -1).reshape(-1)


def fixed_width_bytes(column: Column, width: int) -> Array:
    """Binary values of one width as the rows of a matrix. Under a null they are arbitrary."""
    text = decode(column)
    data = text.data.numpy()
    if (np.diff(text.offsets.numpy()) == width).all():
        return data[slice(*text.span)].reshape(len(text), width)
    return np.append(data, np.uint8(0))[_fixed_places(text, width)].reshape(len(text), width)


def ticks_or_words(column: FixedColumn, stored: pa.DataType) -> Array:
    values = column.values.numpy()
    if not isinstance(column.type, types.Timestamp) or column.type.unit == stored.unit:
        return values
    too_far = (values > _MOST_SECONDS) | (values < -_MOST_SECONDS)
    if (too_far if column.valid is None else too_far & column.valid).any():
        raise SchemaError("a timestamp is too far from 1970 to be stored in milliseconds")
    return values * 1000


def _offsets(column: SpanColumn, stored: pa.DataType) -> Array:
    offsets, (start, stop) = column.offsets.numpy(), column.span
    if start:
        offsets = offsets - start
    if stored in (pa.large_string(), pa.large_binary()) or isinstance(stored, pa.LargeListType):
        return offsets
    if stop - start >= 2**31:
        raise LimitError(f"{stop - start:,} items or bytes do not fit one Arrow {stored} array")
    return offsets.astype(np.int32)


def _emptied_under_nulls(column: ListColumn) -> ListColumn:
    """The same lists with no items under a null, which Parquet refuses and others would show."""
    if column.valid is None:
        return column
    sizes = np.diff(column.offsets.numpy())
    if not sizes[~column.valid].any():
        return column
    items = take(column.items.slice(*column.span), true_rows(np.repeat(column.valid, sizes)))
    offsets = np.concatenate([[0], np.cumsum(sizes * column.valid)])
    return ListColumn(column.type, offsets, items, column.validity)


def _lists(column: ListColumn, stored: pa.DataType) -> pa.Array:
    items = column.items.slice(*column.span)
    is_map = isinstance(column.type, types.Map)
    if is_map and isinstance(items, StructColumn) and struct_fields(items)["key"].null_count:
        raise SchemaError("a map has a null key, which Arrow does not allow")
    children = [export(items, stored.field(0).type)]
    return _array(stored, column, _offsets(column, stored), children=children)


def _structs(column: StructColumn, stored: pa.DataType) -> pa.Array:
    if pa.types.is_boolean(stored):
        return _array(stored, column, _bits(np.ones(len(column), np.bool_)))
    # A field's contents under a null struct are arbitrary, and Arrow would validate them.
    fields = zip(struct_fields(column).values(), stored, strict=True)
    children = [export(field, child.type) for field, child in fields]
    return _array(stored, column, children=children)
