"""`to_numpy`: a whole frame as a matrix or a structured array."""

from __future__ import annotations

import numpy as np

from tabular import dtypes
from tabular.column import Batch
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_ranges
from tabular.dtypes import DType
from tabular.errors import ComputeError, SchemaError
from tabular.frame.series import Series
from tabular.jit import Array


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
