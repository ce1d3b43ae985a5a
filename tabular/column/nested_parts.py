"""The parts of nested columns, for functions that work on a value by working on its parts."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.layouts import valid_in_all
from tabular.devices.cpu import empty
from tabular.jit import Array
from tabular.ops.definition import real_dtype

C = TypeVar("C", bound=Column)


def list_items(column: ListColumn) -> tuple[Array, Column]:
    """Offsets from 0, and just the items that they span. Those under a null row are null."""
    start, stop = column.span
    offsets, items = column.offsets.numpy(), column.items.slice(start, stop)
    if start:
        offsets = np.subtract(offsets, start, out=empty(len(offsets), np.int64))
    if column.valid is not None and (sizes := np.diff(offsets))[~column.valid].any():
        items = masked(items, np.repeat(column.valid, sizes))
    return offsets, items


def struct_fields(column: StructColumn) -> dict[str, Column]:
    """The fields, null wherever the struct is."""
    return {name: masked(field, column.valid) for name, field in column.fields.items()}


def masked(column: C, valid: Array | None) -> C:
    """The column with further nulls."""
    return column if valid is None else column.with_validity(valid_in_all(column.valid, valid))


def tensor_as_list(column: FixedColumn) -> ListColumn:
    """Each cell as a list along its first axis, with no copy."""
    assert isinstance(column.type, types.TensorType)
    dtype, (size, *rest) = column.type.dtype, column.type.shape
    item = types.TensorType(dtype, rest) if rest else dtype
    items = FixedColumn(item, column.values.numpy().reshape(len(column) * size, *rest))
    return ListColumn(types.List(item), np.arange(len(column) + 1) * size, items, column.validity)


def complex_struct_type(dtype: dtypes.DType) -> types.Struct:
    """The struct that stands for a complex dtype where there is none."""
    return types.Struct(dict.fromkeys(("re", "im"), real_dtype(dtype)))


def complex_as_struct(column: FixedColumn) -> StructColumn:
    values, dtype = column.values.numpy(), real_dtype(column.values.dtype)
    parts = {"re": FixedColumn(dtype, values.real), "im": FixedColumn(dtype, values.imag)}
    return StructColumn(parts, len(column), column.validity)
