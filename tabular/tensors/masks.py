"""NumPy's masked arrays. An element of a tensor cannot be null, so a masked one becomes NaN."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from tabular.dtypes import BY_NAME, from_numpy_dtype
from tabular.errors import LimitError, SchemaError
from tabular.jit import Array

MOST_AXES = 64  # NumPy's limit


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
    if isinstance(data, list | tuple) and _holds_masked_array(data):
        return [fill_masks(item, to_float) for item in data]
    if not is_masked_array(data):
        return data
    values, missing = np.asarray(data), np.ma.getmaskarray(data)
    if values.dtype.name not in BY_NAME:  # None among them has the values refused
        return np.array(data.tolist(), object) if values.dtype == object else values
    if to_float and values.dtype.kind in "biu" and missing.any():
        values = values.astype(np.float64)
    return fill_with_nan(values, missing)


def _holds_masked_array(items: Sequence[Any]) -> bool:
    """Searches a level at a time, which costs less than NumPy takes to read the lists."""
    found = False
    for depth in range(MOST_AXES):
        classes = set(map(type, items))
        has_arrays = any(issubclass(each, np.ndarray) for each in classes)
        found = found or (has_arrays and any(map(is_masked_array, items)))
        if not any(issubclass(each, list | tuple) for each in classes):
            return found
        if not classes <= {list, tuple}:
            items = [item for item in items if isinstance(item, list | tuple)]
        if depth > 1:  # a list that holds itself twice would double at each level
            items = list({id(item): item for item in items}.values())
        items = list(chain.from_iterable(items))
    raise LimitError(f"these lists are nested too deeply for a tensor: past {MOST_AXES} levels")
