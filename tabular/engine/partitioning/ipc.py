"""Batch serialisation as an Arrow IPC stream, for a spill file or another worker.

Each column goes as the Arrow type that has its layout, with its own type named beside it. So every
type passes bit for bit, and reading copies nothing. The bytes are our own, and are not checked.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import groupby
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from tabular.column import (
    Batch,
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    StructColumn,
    types,
)
from tabular.column.dictionary import decode
from tabular.column.layouts import NullColumn, SpanColumn
from tabular.dtypes import DataType
from tabular.jit import Array

_type_named = lru_cache(1024)(types.as_type)


class IpcSlicer:
    """A batch in Arrow's form, from which about so many `splits` can be made cheaply."""

    def __init__(self, batch: Batch, slices: int = 1) -> None:
        arrays = [_to_arrow(column, slices) for column in batch.columns.values()]
        fields = [
            pa.field(name, array.type, metadata={"type": column.type.name})
            for (name, column), array in zip(batch.columns.items(), arrays, strict=True)
        ]
        rows = pa.Array.from_buffers(pa.struct(fields), len(batch), [None], children=arrays)
        self._records = pa.RecordBatch.from_struct_array(rows)

    def stream(self, start: int, stop: int) -> pa.Buffer:
        records, sink = self._records.slice(start, stop - start), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, records.schema) as writer:
            writer.write_batch(records)
        return sink.getvalue()


def to_ipc(batch: Batch) -> pa.Buffer:
    return IpcSlicer(batch).stream(0, len(batch))


def from_ipc(*streams: Any) -> Batch:
    """The rows of one or more streams, end to end. The batch may keep their buffers alive."""
    read = (pa.ipc.open_stream(pa.py_buffer(stream)).read_next_batch() for stream in streams)
    # One stream may have a dictionary where the next has plain text.
    return Batch.concat(
        [_concat_records(list(alike)) for _, alike in groupby(read, lambda x: x.schema)]
    )


def _concat_records(records: list[pa.RecordBatch]) -> Batch:
    columns = {}
    for k, field in enumerate(records[0].schema):
        arrays = [each.column(k) for each in records]
        array = pa.concat_arrays(arrays) if len(arrays) > 1 else arrays[0]
        columns[field.name] = _from_arrow(array, _type_named(field.metadata[b"type"].decode()))
    return Batch(columns, sum(each.num_rows for each in records))


def _to_arrow(column: Column, slices: int) -> pa.Array:
    if isinstance(column, DictionaryColumn) and not _is_worth_its_dictionary(column, slices):
        column = decode(column)
    length = len(column)
    valid = None if column.valid is None else _buffer(np.packbits(column.valid, bitorder="little"))
    match column:
        case FixedColumn():
            values = column.values.numpy()
            kind = pa.binary(values.itemsize * prod(values.shape[1:]))
            return pa.Array.from_buffers(kind, length, [valid, _buffer(values)])
        case DictionaryColumn():
            kind = pa.dictionary(pa.int32(), pa.large_binary())
            buffers = [valid, _buffer(column.codes.numpy())]
            return pa.DictionaryArray.from_buffers(
                kind, length, buffers, _to_arrow(column.dictionary, slices)
            )
        case BytesColumn():
            data = _buffer(column.data.numpy()[slice(*column.span)])
            return pa.Array.from_buffers(pa.large_binary(), length, [valid, _offsets(column), data])
        case ListColumn():
            items = _to_arrow(column.items.slice(*column.span), slices)
            buffers = [valid, _offsets(column)]
            return pa.Array.from_buffers(
                pa.large_list(items.type), length, buffers, children=[items]
            )
        case StructColumn():
            fields = [_to_arrow(field, slices) for field in column.fields.values()]
            kind = pa.struct([(str(k), field.type) for k, field in enumerate(fields)])
            return pa.Array.from_buffers(kind, length, [valid], children=fields)
    return pa.nulls(length)


def _is_worth_its_dictionary(column: DictionaryColumn, slices: int) -> bool:
    """Each slice would have the whole dictionary, however few its rows."""
    size = slices * column.dictionary.nbytes
    if size <= 4 * len(column):
        return True
    offsets, codes = column.dictionary.offsets.numpy(), column.codes.numpy()
    return 2 * size <= 8 * len(codes) + int((offsets[1:][codes] - offsets[codes]).sum())


def _offsets(column: SpanColumn) -> pa.Buffer:
    offsets = column.offsets.numpy()
    return _buffer(offsets - offsets[0] if offsets[0] else offsets)


def _buffer(array: Array) -> pa.Buffer:
    return pa.py_buffer(array.reshape(-1).view(np.uint8))


def _from_arrow(array: pa.Array, kind: DataType) -> Column:
    length = len(array)
    if kind is types.null:
        return NullColumn(length)
    bits, *buffers = array.buffers()
    valid = None
    if array.null_count:
        packed = np.frombuffer(bits, np.uint8)
        valid = np.unpackbits(packed, count=length, bitorder="little").view(np.bool_)
    if layout := types.fixed_layout(kind):
        return FixedColumn(kind, _array(buffers[0], layout[0].numpy, length, *layout[1]), valid)
    if isinstance(kind, types.Struct):
        fields = {name: _from_arrow(array.field(k), x) for k, (name, x) in enumerate(kind.fields)}
        return StructColumn(fields, length, valid)
    if isinstance(array, pa.DictionaryArray):
        dictionary = decode(_from_arrow(array.dictionary, kind))
        return DictionaryColumn(_array(buffers[0], np.int32, length), dictionary, valid)
    offsets = _array(buffers[0], np.int64, length + 1) if length else np.zeros(1, np.int64)
    if isinstance(kind, types.List | types.Map):
        return ListColumn(kind, offsets, _from_arrow(array.values, kind.item), valid)
    return BytesColumn(kind, offsets, _array(buffers[1], np.uint8, int(offsets[-1])), valid)


def _array(buffer: pa.Buffer | None, dtype: Any, *shape: int) -> Array:
    if not prod(shape):
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, buffer)
