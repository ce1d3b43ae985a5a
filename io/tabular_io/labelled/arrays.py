"""Columns as the dense arrays that xarray, netCDF and Zarr hold, and back in a frame's types."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, NullColumn, types
from tabular.column.take import take
from tabular.column.to_python import to_python
from tabular.dtypes import DataType, DType
from tabular.functions.scalar.cast import cast
from tabular.jit import Array
from tabular_io.labelled import times
from tabular_io.tensor_tables.arrays import relabel


def item_type(kind: DataType) -> DataType:
    """The type of one element of a cell."""
    if isinstance(kind, types.List):
        return item_type(kind.item)
    return kind.dtype if isinstance(kind, types.TensorType) else kind


def cell_rank(kind: DataType) -> int:
    if isinstance(kind, types.List):
        return 1 + cell_rank(kind.item)
    return len(kind.shape) if isinstance(kind, types.TensorType) else 0


def dense(column: Column) -> tuple[Array, Array | None]:
    """The values, with an axis for each level of lists, and which of them are valid."""
    kind, valid = column.type, column.valid
    if isinstance(column, ListColumn):
        offsets = column.offsets.numpy()
        sizes = np.diff(offsets) if valid is None else np.diff(offsets)[valid]
        if (sizes != (width := int(sizes.max(initial=0)))).any():
            raise ValueError("its lists differ in length")
        places = offsets[:-1, None] + np.arange(width)
        places = places if valid is None else np.where(valid[:, None], places, -1)
        values, valid = dense(take(column.items, places.reshape(-1), nullable=True))
        shape = (len(column), width, *values.shape[1:])
        return values.reshape(shape), None if valid is None else valid.reshape(shape)
    if isinstance(column, FixedColumn):
        values = column.values.numpy()
    elif kind is types.null:
        values = np.zeros(len(column), np.float32)
    else:
        values = np.array(to_python(column), object)
    if isinstance(kind, types.Timestamp | types.Duration):
        values = values.view(f"{'M' if isinstance(kind, types.Timestamp) else 'm'}8[{kind.unit}]")
    elif types.is_temporal(kind):
        values = (
            values.view("m8[ns]") if kind is types.time else values.astype("M8[D]").astype("M8[s]")
        )
    if valid is None or valid.all():
        return values, None
    return values, np.broadcast_to(valid.reshape(-1, *[1] * (values.ndim - 1)), values.shape)


def as_array(column: Column, calendar: str | None = None) -> Array:
    """A new array as xarray has it: a null is NaN, NaT or None, so integers may become floats."""
    values, valid = dense(column)
    if calendar:
        present = np.ones(values.shape, np.bool_) if valid is None else valid
        dates = np.full(values.shape, None, object)
        dates[present] = times.in_calendar(values[present], calendar)
        return dates
    if valid is None or values.dtype == object:
        return values.copy()
    if (
        values.dtype.kind in "iu"
        and max(int(values[valid].max(initial=0)), -int(values[valid].min(initial=0))) > 2**53
    ):
        raise ValueError("its nulls need NaN, and a float would round its integers")
    filled = values.astype(np.float64 if values.dtype.kind in "iub" else values.dtype)
    filled[~valid] = "NaT" if values.dtype.kind in "Mm" else np.nan
    return filled


def calendar_of(kind: DataType, attrs: Mapping[str, Any]) -> str | None:
    """The calendar whose dates a column of timestamps or of text spells, if it names one."""
    kind, calendar = item_type(kind), attrs.get("calendar")
    is_dates = kind is types.string or kind is types.date or isinstance(kind, types.Timestamp)
    return calendar if is_dates and isinstance(calendar, str) else None


def restored(column: Column, kind: DataType | None) -> Column:
    """The column in the type that it was written from, if its cells are still of that rank."""
    if kind is None or column.type == kind or cell_rank(kind) != cell_rank(column.type):
        return column
    if kind is types.null:
        return NullColumn(len(column)) if column.null_count == len(column) else column
    if isinstance(column, ListColumn) and isinstance(kind, types.List):
        return ListColumn(kind, column.offsets, restored(column.items, kind.item), column.validity)
    if isinstance(kind, types.Timestamp):  # a cast would take the instants for wall-clock times
        return relabel(cast(column, types.Timestamp(kind.unit)), kind)
    if kind is types.time:
        return relabel(cast(column, types.Duration("ns")), kind)
    if isinstance(column, FixedColumn) and isinstance(dtype := item_type(kind), DType):
        is_shaped = column.values.shape[1:] == getattr(kind, "shape", ())
        if is_shaped and (dtype.is_small_float or dtype is dtypes.bool_):
            return FixedColumn(kind, column.values.numpy().astype(dtype.numpy), column.validity)
        return cast(column, kind) if is_shaped else column
    return cast(column, kind)
