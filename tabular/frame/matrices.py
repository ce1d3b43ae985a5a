"""`to_numpy`: a whole frame as a matrix or a structured array."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, FixedColumn, types
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_ranges
from tabular.dtypes import DType
from tabular.errors import ComputeError, SchemaError
from tabular.frame.series import Series
from tabular.jit import Array


def as_array(batch: Batch, dtype: Any) -> Array:
    """What `np.asarray(frame, dtype)` gives: a matrix of numbers, or with text one of objects."""
    kinds = batch.schema.values()
    wants_objects = dtype is not None and np.dtype(dtype) == object
    has_others = dtype is None and not all(isinstance(x, DType | types.TensorType) for x in kinds)
    if wants_objects or has_others:
        matrix = np.empty((len(batch), len(batch.columns)), object)
        for position, (name, column) in enumerate(batch.columns.items()):
            matrix[:, position] = np.fromiter(Series(name, column), object, len(batch))
        return matrix
    columns = {name: nulls_as_nan(name, column, dtype) for name, column in batch.columns.items()}
    return np.asarray(as_matrix(Batch(columns, len(batch))), dtype)


def nulls_as_nan(name: str, column: Column, dtype: Any) -> Column:
    """Numbers for a caller who asks for a float dtype, in which a missing value is NaN."""
    if dtype is None or np.dtype(dtype).kind != "f":
        return column
    if isinstance(column.type, types.Decimal):
        column = Series(name, column).cast(dtypes.float64)._column
    if not (isinstance(kind := column.type, DType) and column.null_count) or kind.is_complex:
        return column
    assert isinstance(column, FixedColumn) and column.valid is not None
    values = column.values.numpy()
    if kind.is_integer and kind.itemsize == 8:
        _refuse_rounding(name, values[column.valid], dtypes.float64)
    return FixedColumn(dtypes.float64, np.where(column.valid, values.astype(np.float64), np.nan))


def as_records(batch: Batch) -> Array:
    arrays = _arrays(batch)
    names = list(arrays)
    formats = [(array.dtype, array.shape[1:]) for array in arrays.values()]
    records = np.empty(len(batch), np.dtype({"names": names, "formats": formats}))
    for name, array in arrays.items():
        records[name] = array
    return records


def as_matrix(batch: Batch) -> Array:
    kinds = set()
    for name, kind in batch.schema.items():
        if not isinstance(kind, DType):
            raise SchemaError(
                f"column {name!r} is {kind}, which a matrix of numbers cannot hold; "
                f"leave it out, take frame[{name!r}].to_numpy(), or pass structured=True"
            )
        kinds.add(kind)
    ordered = [dtype for dtype in dtypes.DTYPES if dtype in kinds] or [dtypes.float64]
    dtype = ordered[0] if len(ordered) == 1 else dtypes.promote(*ordered)
    matrix, arrays = empty((len(batch), len(batch.columns)), dtype.numpy), _arrays(batch)

    def fill(start: int, stop: int) -> None:
        for position, array in enumerate(arrays.values()):
            matrix[start:stop, position] = array[start:stop]

    parallel_ranges(fill, len(batch), max(len(arrays), 1))
    for name, array in arrays.items():
        if array.dtype.kind in "iu" and array.itemsize == 8 and not dtype.is_integer:
            _refuse_rounding(name, array, dtype)
    return matrix


def _arrays(batch: Batch) -> dict[str, Array]:
    return {name: Series(name, column, {}).to_numpy() for name, column in batch.columns.items()}


def _refuse_rounding(name: str, integers: Array, dtype: DType) -> None:
    for value in integers[abs(integers.astype(np.float64)) >= 2.0**53].tolist():
        if float(value) != value:
            raise ComputeError(
                f"column {name!r} has {value}, which a matrix of {dtype} would round; "
                "cast the column first, or pass structured=True"
            )
