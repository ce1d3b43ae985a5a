"""NumPy's masked arrays. An element of a tensor cannot be null, so a masked one becomes NaN."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.dtypes import from_numpy_dtype
from tabular.errors import SchemaError
from tabular.jit import Array


def is_masked_array(value: Any) -> bool:
    """`isinstance`, without the import of `numpy.ma` that a plain value has no need of."""
    is_subclass = isinstance(value, np.ndarray) and type(value) is not np.ndarray
    return is_subclass and isinstance(value, np.ma.MaskedArray)


def fill_with_nan(values: Array, missing: Array) -> Array:
    """The values with NaN where `missing`, as a copy if any is."""
    if not missing.any():
        return values
    dtype = from_numpy_dtype(values.dtype)
    if not (dtype.is_float or dtype.is_complex):
        raise SchemaError(
            f"a tensor has no missing values, and {dtype} has no NaN to stand for them; "
            "fill them, or convert to a float first"
        )
    filled = values.copy()
    filled[missing] = np.nan
    return filled


def fill_masks(data: Any, to_float: bool = False) -> Any:
    """An array, or nested lists, with NaN for what is masked. `to_float` allows it in integers."""
    if is_masked_array(data):
        values, missing = np.asarray(data), np.ma.getmaskarray(data)
        if values.dtype.kind in "OUSTMm" or values.dtype.names:  # no tensor can hold these anyway
            return np.asarray(data.tolist(), object) if values.dtype == object else values
        if to_float and values.dtype.kind in "biu" and missing.any():
            values = values.astype(np.float64)
        return fill_with_nan(values, missing)
    if isinstance(data, list | tuple) and any(
        issubclass(each, list | tuple | np.ndarray) for each in set(map(type, data))
    ):
        return [fill_masks(item, to_float) for item in data]
    return data
