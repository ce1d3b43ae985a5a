"""Casts of lists, maps, structs and tensor cells, part by part."""

from __future__ import annotations

import numpy as np

from tabular.column import Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.layouts import nulls, valid_in_all
from tabular.column.nested_parts import (
    complex_as_struct,
    complex_struct_type,
    list_items,
    struct_fields,
    tensor_as_list,
)
from tabular.column.take import take
from tabular.devices.cpu import empty
from tabular.dtypes import DType
from tabular.functions.scalar.arguments import item_type
from tabular.functions.scalar.cast import convert, match_fields
from tabular.functions.scalar.cast.failures import CastMode, settled
from tabular.functions.scalar.cast.number_casts import converted_array
from tabular.jit import Array


def to_list(
    column: ListColumn | FixedColumn, kind: types.List | types.Map, mode: CastMode
) -> Column:
    lists = tensor_as_list(column) if isinstance(column, FixedColumn) else column
    offsets, items = list_items(lists)
    return assembled_list(column, kind, offsets, convert(items, kind.item, mode), mode)


def assembled_list(
    source: Column, kind: types.List | types.Map, offsets: Array, items: Column, mode: CastMode
) -> Column:
    """The rows of `source` as spans of converted items. A map fails if a key is null."""
    if isinstance(kind, types.List):
        return ListColumn(kind, offsets, items, source.validity)
    assert isinstance(items, StructColumn)
    has_key = valid_in_all(items.valid, items.fields["key"].valid)
    if has_key is None:
        return ListColumn(kind, offsets, items, source.validity)
    # Even under a null row a map may hold no null key, so those entries are left out.
    kept = np.concatenate([[0], np.cumsum(has_key)])[offsets]
    result = ListColumn(kind, kept, take(items, np.flatnonzero(has_key)), source.validity)
    return settled(source, result, np.diff(kept) == np.diff(offsets), mode, "a key is null")


def list_to_tensor(column: ListColumn, kind: types.TensorType, mode: CastMode) -> Column:
    offsets, items = list_items(column)
    return assembled_tensor(column, kind, offsets, convert(items, item_type(kind), mode), mode)


def assembled_tensor(
    source: Column, kind: types.TensorType, offsets: Array, items: Column, mode: CastMode
) -> Column:
    """The rows of `source` as cells, given converted items. Each needs all of its elements."""
    size, rows = kind.shape[0], len(source)
    complete = np.diff(offsets) == size
    if not complete.all():
        positions = np.where(complete[:, None], offsets[:-1, None] + np.arange(size), -1)
        items = take(items, positions.reshape(-1), nullable=True)
    assert isinstance(items, FixedColumn)
    if items.valid is not None:
        complete &= items.valid.reshape(rows, size).all(axis=1)
    result = FixedColumn(kind, items.values.numpy().reshape(rows, *kind.shape), source.validity)
    return settled(source, result, complete, mode, f"it needs {size} items, none of them null")


def between_tensors(column: FixedColumn, kind: types.TensorType, mode: CastMode) -> Column:
    values, fits = converted_array(column.values.numpy(), kind.dtype, mode.rounding)
    whole = np.asarray(fits.all(axis=tuple(range(1, fits.ndim))))
    result = FixedColumn(kind, values, column.validity)
    return settled(column, result, whole, mode, "an element is out of range")


def to_struct(column: StructColumn | FixedColumn, kind: types.Struct, mode: CastMode) -> Column:
    """A field that no old one fills is null."""
    old = struct_fields(complex_as_struct(column) if isinstance(column, FixedColumn) else column)
    source = match_fields(list(old), [name for name, _ in kind.fields])
    fields = {
        name: convert(old[source[name]], field, mode)
        if name in source
        else nulls(field, len(column))
        for name, field in kind.fields
    }
    return StructColumn(fields, len(column), column.validity)


def struct_to_complex(column: StructColumn, dtype: DType, mode: CastMode) -> Column:
    return assembled_complex(
        column, dtype, to_struct(column, complex_struct_type(dtype), mode), mode
    )


def assembled_complex(source: Column, dtype: DType, parts: Column, mode: CastMode) -> Column:
    """The rows of `source` as complex numbers, given a struct of their converted parts."""
    assert isinstance(parts, StructColumn)
    real, imaginary = parts.fields.values()
    assert isinstance(real, FixedColumn) and isinstance(imaginary, FixedColumn)
    values = empty(len(source), dtype.numpy)
    values.real, values.imag = real.values.numpy(), imaginary.values.numpy()
    result = FixedColumn(dtype, values, source.validity)
    whole = valid_in_all(parts.valid, real.valid, imaginary.valid)
    return result if whole is None else settled(source, result, whole, mode, "it needs re and im")
